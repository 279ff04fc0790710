"""What a cluster queue makes of the workloads that are sent to it, whatever quota is free."""

from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from dashboard.domain.explanations import Obstacle
from dashboard.domain.queues import QueueRecord
from dashboard.domain.workloads import Claim, PodSet, WorkloadGroup
from dashboard.schedulers.inventory import Inventory
from dashboard.schedulers.kueue.parsing.conditions import Hint
from dashboard.schedulers.kueue.policies import weight_of
from dashboard.schedulers.kueue.quota.flavor_fit import Offer
from dashboard.schedulers.kueue.rounding import counted
from dashboard.schedulers.kueue.waiting import faults


class Intake:
    def __init__(
        self,
        queue: QueueRecord,
        groups: Sequence[WorkloadGroup],
        inventory: Inventory,
        offer: Offer | None = None,
    ) -> None:
        self._queue, self._groups, self._inventory = queue, groups, inventory
        self.offer = offer or Offer(queue, inventory)
        self.is_strict = queue.policies.get("queueingStrategy") == "StrictFIFO"
        # Kueue's configuration can exempt resources. One workload that shows it speaks for all.
        self._uncounted = {name for group in groups for name in group.standing.uncounted}
        # Kueue tries one workload of a shape, and leaves the rest without a message.
        self.unplaceable = [each.claim for each in groups if each.standing.hint == Hint.TOPOLOGY]
        self._adjusted = {
            (group.namespace, frozenset(written.items())): each
            for group in groups
            for written, each in group.standing.adjusted
        }
        self._of_namespaces: dict[str, Obstacle | None] = {}

    def of_namespace(self, name: str) -> Obstacle | None:
        if name not in self._of_namespaces:
            found = faults.of_namespace(name, self._queue, self._inventory, self._groups)
            self._of_namespaces[name] = found
        return self._of_namespaces[name]

    def uncovered(self, claim: Claim) -> set[str]:
        return self.offer.uncovered(claim) - self._uncounted

    def claim_of(self, group: WorkloadGroup) -> Claim:
        """With the defaults and overhead that Kueue has added to others like it."""
        if not self._adjusted or group.standing.adjusted:
            return group.claim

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

        return replace(group.claim, pod_sets=tuple(map(as_counted, group.claim.pod_sets)))

    def turns(self) -> dict[str, int]:
        """Local queues report their use only while admission fair sharing is on."""
        if not (self._queue.admission and self._queue.admission.goes_by_usage):
            return {}
        members = [
            each
            for each in self._inventory.queues.values()
            if each.namespace and each.parent == self._queue.name
        ]
        if all(each.reported.recent_use is None for each in members):
            return {}
        uses = {f"{each.namespace}/{each.name}": _weighted_use(each) for each in members}
        turns = {use: turn for turn, use in enumerate(sorted(set(uses.values())))}
        return {name: turns[use] for name, use in uses.items()}


def _weighted_use(queue: QueueRecord) -> float:
    return (queue.reported.recent_use or 0) / weight if (weight := weight_of(queue)) else inf
