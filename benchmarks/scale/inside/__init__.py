"""These programs run as Queuedeck, in the environment of an installation."""
