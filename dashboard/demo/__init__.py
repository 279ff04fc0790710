"""Simulated clusters. The rest of Queuedeck polls and changes them as it would real ones."""
