"""Models Kueue's topology-aware scheduling, which admits a workload only if nodes have room."""
