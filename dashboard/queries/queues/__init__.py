"""Reads clusters and queues, with the numbers that depend on the queues around them."""
