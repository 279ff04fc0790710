"""The arithmetic of charts, reports and the feed of changes."""
