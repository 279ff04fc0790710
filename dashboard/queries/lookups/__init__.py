"""Live look-ups: the only reads that ask a cluster while a request waits. They store nothing."""
