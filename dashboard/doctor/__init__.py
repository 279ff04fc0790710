"""This package has the checks of `queuedeck doctor`."""
