"""Live look-ups ask a cluster while a web request waits. They store nothing."""
