"""This package makes the measurements."""
