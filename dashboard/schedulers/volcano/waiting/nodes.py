"""Whether a gang would fit on the nodes that it selects, if they were empty.

Taints are left out: a pod can gain tolerations as it is created, which its job does not show."""

from collections import Counter
from collections.abc import Collection, Mapping
from decimal import Decimal

from msgspec import json

from dashboard.domain.explanations import Obstacle
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import say_all, say_amounts
from dashboard.domain.records import SupportRecord
from dashboard.domain.workloads import PodSet, WorkloadGroup
from dashboard.schedulers.volcano import causes

Amounts = Mapping[str, Decimal]
Sizes = list[tuple[Amounts, int]]  # What a node offers, and how many are like it.


class Nodes:
    def __init__(self, nodes: Collection[SupportRecord]) -> None:
        self._nodes = nodes
        self._offered = {
            name for node in nodes for name, amount in node.facts.items() if Decimal(amount)
        }
        self._sizes: dict[bytes, Sizes] = {}
        self._places: dict[bytes, int] = {}

    def obstacle(self, group: WorkloadGroup) -> Obstacle | None:
        needed = (
            group.scheduling_status.gang[1]
            if group.scheduling_status.gang
            else group.resources.pods
        )
        pod_sets = [each for each in group.resources.pod_sets if each.count]
        if not (self._nodes and pod_sets):
            return None
        places = list(map(self._places_for, pod_sets))
        # A PodGroup gives only its pods' sum. If their mean fits nowhere, the largest does not.
        if sum(places) >= (1 if group.resources.is_minimum else min(needed, group.resources.pods)):
            return None
        if all(places):
            return causes.GANG_TOO_LARGE(needed=needed, most=sum(places))
        pod_set = pod_sets[places.index(0)]
        pod, sizes = self._pod(pod_set), self._selected(pod_set.placement)
        if not sizes:
            selector = ", ".join(map("=".join, pod_set.placement.node_selector.items()))
            return causes.NO_LABEL(
                wanted=selector if not pod_set.placement.affinity else "node affinity"
            )
        largest = {name: max(offered.get(name, Decimal()) for offered, _ in sizes) for name in pod}
        beyond = {name: each for name, each in pod.items() if each > largest[name]}
        most = say_all(say_amounts({name: largest[name] for name in beyond}))
        return causes.POD_TOO_LARGE(
            needed=say_all(say_amounts(beyond or pod)), most=f" The most is {most}." * bool(most)
        )

    def _pod(self, pod_set: PodSet) -> Amounts:
        return {name: amount for name, amount in pod_set.each.items() if name in self._offered}

    def _selected(self, placement: Placement) -> Sizes:
        if (key := json.encode(placement)) not in self._sizes:
            alike = Counter(
                tuple(node.facts.items())
                for node in self._nodes
                if node.labels is None or placement.selects(node.labels)
            )
            self._sizes[key] = [
                ({name: Decimal(amount) for name, amount in offered}, count)
                for offered, count in alike.items()
            ]
        return self._sizes[key]

    def _places_for(self, pod_set: PodSet) -> int:
        if (key := json.encode(pod_set)) not in self._places:
            pod = self._pod(pod_set).items()
            self._places[key] = sum(
                count
                * min(
                    (int(offered.get(name, 0) / each) for name, each in pod), default=pod_set.count
                )
                for offered, count in self._selected(pod_set.placement)
            )
        return min(pod_set.count, self._places[key])
