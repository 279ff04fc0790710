"""From Kueue's objects to our records."""
