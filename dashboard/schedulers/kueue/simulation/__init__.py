"""Kueue's admission and preemption, run on the stored state."""
