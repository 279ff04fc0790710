"""Changes to a cluster: plan, check, apply, read back, audit."""
