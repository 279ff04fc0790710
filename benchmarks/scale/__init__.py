"""This package benchmarks large clusters. README.md describes its method."""
