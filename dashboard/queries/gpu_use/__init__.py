"""This package reads how busy GPUs are, from the sums that were collected from Prometheus."""
