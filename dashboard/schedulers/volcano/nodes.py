"""Whether a gang would fit on the nodes if they were empty. Labels and taints are not looked at."""

from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal

from dashboard.domain.explanations import Obstacle
from dashboard.domain.records import SupportRecord
from dashboard.domain.units import say_all, say_amounts
from dashboard.domain.workloads import PodSet, WorkloadGroup
from dashboard.schedulers.volcano import causes


class Nodes:
    def __init__(self, nodes: Iterable[SupportRecord]) -> None:
        alike = Counter(tuple(node.facts.items()) for node in nodes)
        self._sizes = [
            ({name: Decimal(amount) for name, amount in offered}, count)
            for offered, count in alike.items()
        ]
        self._offered = {name for offered, _ in self._sizes for name in offered}
        self._places: dict[tuple[tuple[str, Decimal], ...], int] = {}

    def obstacle(self, group: WorkloadGroup) -> Obstacle | None:
        needed = group.standing.gang[1] if group.standing.gang else group.claim.pods
        pods = [(each, self._pod(each)) for each in group.claim.pod_sets if each.count]
        if not (self._sizes and pods):
            return None
        places = [self._places_for(pod, each.count) for each, pod in pods]
        # A PodGroup gives only its pods' sum. If their mean fits nowhere, the largest does not.
        is_short = (
            not places[0] if group.claim.is_minimum else sum(places) < min(needed, group.claim.pods)
        )
        if not is_short:
            return None
        if all(places):
            return causes.GANG_TOO_LARGE(needed=needed, most=sum(places))
        pod = pods[places.index(0)][1]
        alone = {name: each for name, each in pod.items() if not self._places_for({name: each}, 1)}
        return causes.POD_TOO_LARGE(needed=say_all(say_amounts(alone or pod)))

    def _pod(self, pod_set: PodSet) -> dict[str, Decimal]:
        return {
            name: amount / pod_set.count
            for name, amount in pod_set.requests.items()
            if amount and name in self._offered
        }

    def _places_for(self, pod: Mapping[str, Decimal], wanted: int) -> int:
        if not pod:
            return wanted
        key = tuple(pod.items())
        if key not in self._places:
            self._places[key] = sum(
                count * min(int(offered.get(name, 0) / amount) for name, amount in key)
                for offered, count in self._sizes
            )
        return min(wanted, self._places[key])
