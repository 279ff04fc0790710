"""Why a job waits, and where it stands in line."""
