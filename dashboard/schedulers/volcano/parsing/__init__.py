"""Turns Volcano's objects, as the API server sends them, into records."""
