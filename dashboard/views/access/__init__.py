"""Signing in, one's own account, and the pages on which admins manage access."""
