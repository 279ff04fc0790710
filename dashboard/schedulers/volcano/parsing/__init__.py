"""From Volcano's objects to our records."""
