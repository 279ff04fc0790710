"""Volcano's scheduling cycle, run on the stored state."""
