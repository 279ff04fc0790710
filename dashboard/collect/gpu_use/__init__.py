"""This package collects GPU utilization from Prometheus, apart from the poll."""
