"""Simulates how busy the jobs keep their GPUs, now and in the past."""
