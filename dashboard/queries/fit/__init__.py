"""Tells what would become of a job if it were submitted now, from what is stored."""
