"""Takes one poll or one dump from its start to its commit."""
