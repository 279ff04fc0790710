"""From readings to the rows of queues, workloads and other objects."""
