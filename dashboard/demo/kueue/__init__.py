"""A simulated Kueue cluster."""
