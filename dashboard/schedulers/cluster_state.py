"""The stored state, as a scheduler's functions take it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.records import FlavorRecord, Setup, SupportRecord
from dashboard.domain.workloads import COUNTED_STATES, WorkloadGroup
from dashboard.kube.kinds import Kind

if TYPE_CHECKING:  # `lint` starts sooner without it.
    from dashboard.domain.stats import QueueStats


@dataclass(frozen=True)
class ClusterState:
    """Whole trees of queues, and the unfinished work in them."""

    queues: Mapping[QueueKey, QueueRecord]
    workloads: Sequence[WorkloadGroup] = ()
    flavors: Mapping[str, FlavorRecord] = field(default_factory=dict)
    support: Mapping[str, Mapping[str, SupportRecord]] = field(default_factory=dict)  # By kind.
    setup: Setup = field(default_factory=Setup)
    unread: frozenset[Kind] = frozenset()  # Never read in full.
    outdated: frozenset[Kind] = frozenset()  # Unread, or refused now: absence proves nothing.
    unreadable: frozenset[tuple[str, str, str]] = frozenset()  # Kind, namespace and name.
    # Cluster queues of those trees that are left out, with their work, as neither has changed.
    # Only a queue that has a `quota_root` can be among them.
    settled: Mapping[QueueKey, QueueStats] = field(default_factory=dict)

    @property
    def counted(self) -> list[WorkloadGroup]:
        return [group for group in self.workloads if group.state in COUNTED_STATES]

    def may_hide(self, kind: Kind, name: str, namespace: str = "") -> bool:
        """Whether an object that we lack may exist all the same."""
        return kind in self.outdated or (kind.name, namespace, name) in self.unreadable
