"""Reads workloads with their positions, pending causes, estimates and timelines."""
