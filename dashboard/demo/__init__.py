"""This package simulates clusters, which Queuedeck polls and changes as it would real ones."""
