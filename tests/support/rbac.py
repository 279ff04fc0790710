"""Binds roles on a real API server, in the same way as the benchmarks."""

from benchmarks.servers.access import Binding, rule

__all__ = ["Binding", "rule"]
