"""Why a Workload waits, and where it stands in line."""
