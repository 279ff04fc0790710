"""Kueue, in its API versions v1beta2 and v1beta1."""
