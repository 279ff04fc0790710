"""What a cluster queue makes of the workloads that are sent to it, whatever quota is free."""

from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from dashboard.domain.explanations import Obstacle
from dashboard.domain.queues import QueueRecord
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadResources
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.parsing.conditions import MessageHint
from dashboard.schedulers.kueue.policies import weight_of
from dashboard.schedulers.kueue.quota.flavor_fit import Offer
from dashboard.schedulers.kueue.rounding import counted
from dashboard.schedulers.kueue.waiting import faults


class QueueRules:
    def __init__(
        self,
        queue: QueueRecord,
        groups: Sequence[WorkloadGroup],
        cluster_state: ClusterState,
        offer: Offer | None = None,
    ) -> None:
        self._queue, self._groups, self._cluster_state = queue, groups, cluster_state
        self.offer = offer or Offer(queue, cluster_state)
        self.is_strict = queue.policies.get("queueingStrategy") == "StrictFIFO"
        # Kueue's configuration can exempt resources. One workload that shows it speaks for all.
        self._uncounted = {name for group in groups for name in group.scheduling_status.uncounted}
        # Kueue tries one workload of a shape, and leaves the rest without a message.
        self.unplaceable = [
            each.resources for each in groups if each.scheduling_status.hint == MessageHint.TOPOLOGY
        ]
        self._adjusted = {
            (group.namespace, frozenset(written.items())): each
            for group in groups
            for written, each in group.scheduling_status.adjusted
        }
        self._of_namespaces: dict[str, Obstacle | None] = {}

    def of_namespace(self, name: str) -> Obstacle | None:
        if name not in self._of_namespaces:
            found = faults.of_namespace(name, self._queue, self._cluster_state, self._groups)
            self._of_namespaces[name] = found
        return self._of_namespaces[name]

    def uncovered(self, resources: WorkloadResources) -> set[str]:
        return self.offer.uncovered(resources) - self._uncounted

    def resources_of(self, group: WorkloadGroup) -> WorkloadResources:
        """With the defaults and overhead that Kueue has added to others like it."""
        if not self._adjusted or group.scheduling_status.adjusted:
            return group.resources

        def as_counted(pod_set: PodSet) -> PodSet:
            each = self._adjusted.get(
                (group.namespace, frozenset(pod_set.each.items())), pod_set.each
            )
            return replace(
                pod_set,
                requests={
                    name: counted(name, amount * pod_set.count) for name, amount in each.items()
                },
            )

        return replace(group.resources, pod_sets=tuple(map(as_counted, group.resources.pod_sets)))

    def turns(self) -> dict[str, int]:
        """Local queues report their use only while admission fair sharing is on."""
        if not (self._queue.admission and self._queue.admission.goes_by_usage):
            return {}
        members = [
            each
            for each in self._cluster_state.queues.values()
            if each.namespace and each.parent == self._queue.name
        ]
        if all(each.reported.recent_use is None for each in members):
            return {}
        uses = {f"{each.namespace}/{each.name}": _weighted_use(each) for each in members}
        turns = {use: turn for turn, use in enumerate(sorted(set(uses.values())))}
        return {name: turns[use] for name, use in uses.items()}


def _weighted_use(queue: QueueRecord) -> float:
    return (queue.reported.recent_use or 0) / weight if (weight := weight_of(queue)) else inf
