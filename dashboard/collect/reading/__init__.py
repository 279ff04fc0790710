"""From a cluster or a dump to readings."""
