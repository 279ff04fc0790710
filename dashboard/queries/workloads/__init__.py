"""Workloads: their places, causes, estimates and timelines."""
