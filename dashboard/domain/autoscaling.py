"""Defines what is known of the autoscalers that may add nodes to a cluster."""

from collections.abc import Mapping
from decimal import Decimal

from msgspec import Struct

from dashboard.domain.placement import Placement


class Autoscaling(Struct, frozen=True, omit_defaults=True):
    has_cluster_autoscaler: bool = False

    def __bool__(self) -> bool:
        return self.has_cluster_autoscaler

    def could_add(self, placement: Placement, requests: Mapping[str, Decimal]) -> str:
        """Name the autoscaler that may add a node for such a pod, or return an empty string."""
        return "the cluster autoscaler" if self.has_cluster_autoscaler else ""
