"""What `queuedeck doctor` checks."""
