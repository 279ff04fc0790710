"""Defines what is kept of a flavor's capacity: its quota, and what its nodes have of a resource."""

from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from dashboard.domain.placement import Taint
from dashboard.domain.quantity import is_in_bytes


def counts_devices(resource: str) -> bool:
    """Tell a device from the resources of Kubernetes itself. DRA's may have no domain."""
    is_native = resource in ("cpu", "pods") or resource.startswith("attachable-volumes-")
    return not (is_native or is_in_bytes(resource))


class NodeAmounts(Struct, frozen=True, omit_defaults=True):
    """Says how much of one resource a flavor's nodes have. None is unknown."""

    installed: Decimal | None = None
    usable: Decimal | None = None  # This is on the nodes that take the flavor's new pods.
    requested: Decimal | None = None
    outside_queues: Decimal | None = None
    free: Decimal | None = None  # This and the rest are of the usable nodes.
    largest_free: Decimal | None = None
    stranded: Decimal | None = None  # These free GPUs lack the cpu or memory to go with them.
    # This is the room on the best node: how much of the resource, and its cpu and memory.
    largest_pod: dict[str, Decimal] | None = None
    # Pods are unknown, and what is free rests on the topology assignments of workloads alone.
    is_upper_bound: bool = False
    # These nodes give `largest_free` and `largest_pod`. While they lose no room, a poll need not
    # read the other nodes.
    roomiest_nodes: tuple[str, str] = ("", "")


class TaintVerdict(StrEnum):
    TOLERATED = "tolerated"  # A workload of the flavor has named it in a toleration.
    PRESUMED = "presumed"  # The whole pool has it, and no workload has told more.
    UNTOLERATED = "untolerated"


class JudgedTaint(Struct, frozen=True, array_like=True):
    """Tells whether a flavor's pods tolerate a taint that the flavor itself does not mention."""

    taint: Taint
    verdict: TaintVerdict


class FlavorFacts(Struct, frozen=True, omit_defaults=True):
    """Holds what is the same for all resources of a flavor."""

    nodes: int | None = None
    usable_nodes: int | None = None
    shares_nodes_with: tuple[str, ...] = ()  # These flavors select some of its nodes too.
    taints: tuple[JudgedTaint, ...] = ()
    topology_levels: tuple[str, ...] = ()  # A node that lacks one of these labels gets no pod.
    dispatches: bool = False  # A queue that lists it runs its jobs on worker clusters.
    only_dispatches: bool = False  # They all do, so this cluster's nodes say nothing about it.


class CapacityRecord(Struct, frozen=True, omit_defaults=True):
    quota: Decimal | None = None
    allocated: Decimal | None = None
    on_nodes: NodeAmounts = NodeAmounts()
    flavor: FlavorFacts = FlavorFacts()

    @property
    def figures(self) -> dict[str, Decimal | None]:
        """Return the amounts that metrics and history have, by the names in `FIGURES`."""
        on_nodes = {name: getattr(self.on_nodes, name) for name in FIGURES[2:]}
        return {"quota": self.quota, "allocated": self.allocated} | on_nodes


class NodeLimit(NamedTuple):
    """Says that the nodes have less of a resource than a queue's quota suggests."""

    text: str
    brief: str  # This goes beside the queue's bar. It is empty unless the quota itself is too high.


FIGURES = (
    *("quota", "allocated", "installed", "usable", "requested"),
    *("outside_queues", "free", "largest_free", "stranded"),
)
