"""This package holds the arithmetic of charts, reports and the feed of changes."""
