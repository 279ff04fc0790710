"""Plain data and arithmetic: no Django, no I/O."""
