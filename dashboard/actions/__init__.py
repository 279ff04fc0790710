"""Changes a cluster: an action is planned, checked, applied, read back and audited."""
