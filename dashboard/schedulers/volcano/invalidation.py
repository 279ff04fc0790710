"""Tells how far the pods on the nodes can change before some waiting job has another cause."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from math import floor, inf

from dashboard.domain.pending_queues import RequestRange
from dashboard.domain.quantity import ENDLESS, ZERO
from dashboard.domain.queues import QueueKey
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.base import Invalidation
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.admission import allocate_checks, enqueue_checks
from dashboard.schedulers.volcano.model import from_volcano_units
from dashboard.schedulers.volcano.snapshot import Snapshot


class NodeUsageRanges(Invalidation):
    """Gives, for each resource, the range of the nodes' usage in which no check changes its result.

    The ranges of the checks are the same for all queues, so they are stored only with the first
    that has a waiting job."""

    def __init__(self, cluster_state: ClusterState, snapshot: Snapshot) -> None:
        self._cluster_state, self._snapshot = cluster_state, snapshot
        self._waiting = [
            group
            for group in cluster_state.workloads
            if group.scheduling_hash and group.cluster_queue in snapshot.queues
        ]
        self._of_single_nodes: defaultdict[str, set[RequestRange]] = defaultdict(set)  # By queue.

    def watch_room(self, group: WorkloadGroup, resources: Iterable[str], has_room: bool) -> None:
        """Note a cause that rests on what single nodes have free, which no sum tells.

        It is looked at again when more is requested or, if the job has no room, when less is."""
        totals = self._cluster_state.nodes.totals
        for resource in resources:
            requested = totals.requested.get(resource, ZERO) if totals else ZERO
            bounds = (ZERO, requested) if has_room else (requested, ENDLESS)
            self._of_single_nodes[group.cluster_queue].add(RequestRange((None, resource), *bounds))

    def request_ranges(self, cluster_queue: str) -> tuple[RequestRange, ...]:
        is_first = cluster_queue == self._first_queue and self._cluster_state.nodes.totals
        of_checks = self._ranges_of_checks() if is_first else ()
        return (*of_checks, *sorted(self._of_single_nodes[cluster_queue]))

    def _ranges_of_checks(self) -> tuple[RequestRange, ...]:
        snapshot = self._snapshot
        least: dict[str, float] = {}
        most: dict[str, float] = {}
        for group in {id(snapshot.gang_of(group)): group for group in self._waiting}.values():
            job = snapshot.job_like(group)
            for check in (*enqueue_checks(snapshot, job), *allocate_checks(snapshot, job)):
                if check.queue is not None:
                    continue
                resource = check.resource
                passes_up_to = check.maximum - check.inqueue - check.needed
                if not check.fails:
                    most[resource] = min(most.get(resource, inf), floor(passes_up_to))
                elif check.needed <= check.available + snapshot.outside[resource]:
                    least[resource] = max(least.get(resource, 0), floor(passes_up_to) + 1)
        return tuple(
            RequestRange(
                (None, resource),
                from_volcano_units(resource, least[resource]) if resource in least else ZERO,
                from_volcano_units(resource, most[resource]) if resource in most else ENDLESS,
            )
            for resource in sorted(least.keys() | most.keys())
        )

    def invalidated(
        self, earlier: Mapping[QueueKey, QueueStats], ranges: Mapping[str, Sequence[RequestRange]]
    ) -> set[str]:
        return set(ranges)  # All queues compete with each other.

    @cached_property
    def _first_queue(self) -> str | None:
        return min((group.cluster_queue for group in self._waiting), default=None)
