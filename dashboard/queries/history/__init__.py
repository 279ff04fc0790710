"""Reads the past: single moments, time series, and the changes to queues."""
