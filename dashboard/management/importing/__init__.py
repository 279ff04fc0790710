"""Copies a SQLite file into the configured database, for `queuedeck import`."""
