"""Lists the runs that a user may see."""
