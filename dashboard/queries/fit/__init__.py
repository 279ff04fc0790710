"""The fit check: what would become of a job that has not been submitted."""
