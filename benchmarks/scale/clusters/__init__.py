"""This package puts made-up clusters on a real API server."""
