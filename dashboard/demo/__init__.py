"""A simulated Kueue cluster. The rest of Queuedeck polls and patches it as it would a real one."""
