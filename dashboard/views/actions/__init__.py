"""Serves the pages of actions: their forms, their previews, and the audit trail."""
