"""This package reads and writes Kubernetes objects, on a live API server or in a dump of one."""
