"""Volcano, from v1.5 to v1.15."""
