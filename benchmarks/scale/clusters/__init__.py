"""Made-up clusters on a real API server."""
