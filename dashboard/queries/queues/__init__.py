"""Clusters and queues, with what depends on their neighbours."""
