"""Turns Kueue's objects into records."""
