"""The benchmark of large clusters. README.md has its method."""
