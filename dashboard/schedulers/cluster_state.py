"""Defines the stored state of a cluster, in the form that a scheduler's functions take."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dashboard.domain.nodes import ClusterNodes
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.records import FlavorRecord, Setup, SupportRecord
from dashboard.domain.workloads import COUNTED_STATES, PodSet, WorkloadGroup, WorkloadState
from dashboard.kube.kinds import Kind

if TYPE_CHECKING:  # `lint` starts sooner without it.
    from dashboard.domain.stats import QueuePods, QueueStats


@dataclass(frozen=True)
class ClusterState:
    """Holds whole trees of queues, and the unfinished workloads in them."""

    queues: Mapping[QueueKey, QueueRecord]
    workloads: Sequence[WorkloadGroup] = ()
    flavors: Mapping[str, FlavorRecord] = field(default_factory=dict)
    support: Mapping[str, Mapping[str, SupportRecord]] = field(default_factory=dict)  # By kind.
    setup: Setup = field(default_factory=Setup)
    unread: frozenset[Kind] = frozenset()  # These kinds were never listed in full.
    outdated: frozenset[Kind] = frozenset()  # These are unread, or refused at present.
    unreadable: frozenset[tuple[str, str, str]] = frozenset()  # Each is kind, namespace, name.
    # These cluster queues of the trees are left out with their workloads, as neither has changed.
    # Only a queue that has a `quota_root` can be among them.
    unchanged: Mapping[QueueKey, QueueStats] = field(default_factory=dict)
    nodes: ClusterNodes = field(default_factory=ClusterNodes)
    # This reads the sums of each queue's pods, if those are known and the scheduler counts them.
    queue_pods: Callable[[], Mapping[str, QueuePods]] | None = None
    # Likewise, this reads each reserved workload's pods that have no node, by scheduling hash.
    unbound_pods: Callable[[], Mapping[int, Sequence[tuple[PodSet, ...]]]] | None = None
    # This reads the workloads of all trees that hold quota on a flavor with a topology. Without
    # it, they are all among `workloads`.
    topology_holders: Callable[[], Sequence[WorkloadGroup]] | None = None
    # This reads the admitted workloads of all trees whose pods are surely on this cluster's nodes.
    admitted_here: Callable[[], Sequence[WorkloadGroup]] | None = None
    # A scheduler keeps here what it has worked out from those and the nodes. Copies share it.
    shared_results: dict[object, Any] = field(default_factory=dict, compare=False)

    @property
    def counted(self) -> list[WorkloadGroup]:
        return [group for group in self.workloads if group.state in COUNTED_STATES]

    def unbound_pods_of(self, group: WorkloadGroup) -> Sequence[tuple[PodSet, ...]]:
        """Return the pods without a node of each of these reserved workloads that has some."""
        if not self.unbound_pods or group.state != WorkloadState.RESERVED:
            return ()
        return self.unbound_pods().get(group.scheduling_hash, ())

    def in_namespace(self, kind: Kind, namespace: str) -> list[SupportRecord]:
        """Return a namespace's objects of one kind, such as its LimitRanges, sorted by name."""
        return self._by_namespace.get((kind.name, namespace), [])

    @cached_property
    def _by_namespace(self) -> dict[tuple[str, str], list[SupportRecord]]:
        records: dict[tuple[str, str], list[SupportRecord]] = {}
        for kind, by_name in self.support.items():
            for name in sorted(name for name in by_name if "/" in name):
                records.setdefault((kind, name.partition("/")[0]), []).append(by_name[name])
        return records

    def may_hide(self, kind: Kind, name: str, namespace: str = "") -> bool:
        """Tell whether an object that we lack may exist all the same, because it was not read."""
        return kind in self.outdated or (kind.name, namespace, name) in self.unreadable
