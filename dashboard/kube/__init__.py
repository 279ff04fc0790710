"""Everything that reads or writes Kubernetes objects: a live API server, or a dump of one."""
