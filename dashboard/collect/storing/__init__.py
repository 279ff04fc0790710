"""Turns readings into the rows of queues, workloads and other objects."""
