"""Divides the nodes among queues by weight, as Volcano's proportion plugin does.

Volcano works in rounds. The first gives each queue its part by weight, but no more than it can use
and no less than its guarantee. Each later round shares what is left among the queues that want
more, again by weight. This module computes where those rounds end, for one resource at a time."""

from bisect import bisect_left
from collections.abc import Hashable, Mapping
from decimal import Decimal
from itertools import accumulate
from math import inf
from typing import Generic, NamedTuple, TypeVar

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import QueueKey
from dashboard.domain.stats import QueueStats
from dashboard.schedulers.volcano.model import from_volcano_units, to_volcano_units

Key = TypeVar("Key", bound=Hashable)
_DIGITS = 2  # Rounding to this many removes the error of floats, which Volcano ignores too.


def is_shared_by_weight(resource: str) -> bool:
    """Tell whether the plugin sees a resource. It knows nothing of the devices that pods claim."""
    return "deviceclass/" not in resource


class QueueRequest(NamedTuple):
    """Describes what a queue asks for of one resource."""

    weight: int
    guarantee: float
    ceiling: float  # The lesser of its real capability and what its pods request.


class WeightedShares(Generic[Key]):
    """Gives one resource's `deserved` for the queues that have a PodGroup, in Volcano's units."""

    def __init__(self, total: float, requests: Mapping[Key, QueueRequest]) -> None:
        self._total, self._requests = total, requests
        self._total_weight = sum(request.weight for request in requests.values())
        self._first = {key: self._first_round(request) for key, request in requests.items()}
        self._left = total - sum(self._first.values())
        # Later rounds give every queue the same amount for each unit of weight, until it is met.
        unmet = sorted(
            (lacking / request.weight, lacking, request.weight)
            for key, request in requests.items()
            if (lacking := request.ceiling - self._first[key]) > 0
        )
        self._met_at = [per_weight for per_weight, _, _ in unmet]
        self._given_to_met = [0.0, *accumulate(lacking for _, lacking, _ in unmet)]
        self._unmet_weight = [0, *accumulate(weight for _, _, weight in reversed(unmet))][::-1]
        self._per_weight = self._spread(self._left)
        self._with_newcomer: dict[int, WeightedShares[Key | None]] = {}  # By its weight.

    def deserved(self, key: Key) -> float:
        if not (request := self._requests.get(key)):
            return 0
        first = self._first[key]
        later = min(max(0, request.ceiling - first), self._per_weight * request.weight)
        return round(first + later, _DIGITS)

    def deserved_if(self, key: Key, larger: QueueRequest) -> float:
        """Return what a queue would deserve if its pods asked for more, and no other's did."""
        if key not in self._requests:
            return self._joined_by(larger.weight).deserved_if(None, larger)
        lacking = max(0, self._requests[key].ceiling - self._first[key])
        first = self._first_round(larger)
        left = self._left - (first - self._first[key])
        later = self._spread(left + lacking, larger.weight) * larger.weight
        if later < lacking:  # It does not even get what it asks for now.
            return self.deserved(key)
        return round(max(first, min(first + later, larger.ceiling)), _DIGITS)

    def _joined_by(self, weight: int) -> "WeightedShares[Key | None]":
        """Return the shares once another queue has a PodGroup. That queue's key is None."""
        if weight not in self._with_newcomer:
            requests: dict[Key | None, QueueRequest] = {None: QueueRequest(weight, 0, 0)}
            requests.update(self._requests.items())
            self._with_newcomer[weight] = WeightedShares(self._total, requests)
        return self._with_newcomer[weight]

    def _first_round(self, request: QueueRequest) -> float:
        by_weight = self._total * request.weight / self._total_weight
        return max(request.guarantee, min(by_weight, request.ceiling))

    def _spread(self, amount: float, further_weight: int = 0) -> float:
        """Return what each unit of weight gets of this amount, among the queues that want more.

        `further_weight` is that of one more queue, which takes all that it is offered."""

        def needed_to_meet(number: int) -> float:
            weight = self._unmet_weight[number] + further_weight
            return self._given_to_met[number] + self._met_at[number] * weight

        met = bisect_left(range(len(self._met_at)), amount, key=needed_to_meet)
        weight = self._unmet_weight[met] + further_weight
        return max(0, amount - self._given_to_met[met]) / weight if weight else inf


class ProportionShares:
    """Gives the `WeightedShares` of queues by their stats, in cores, bytes and devices."""

    def __init__(
        self,
        resource: str,
        total: Decimal,
        stats: Mapping[QueueKey, QueueStats],
        real_capabilities: Mapping[QueueKey, Decimal],
        guarantees: Mapping[QueueKey, Decimal],
    ) -> None:
        self._resource, self._stats = resource, stats
        self._real_capabilities, self._guarantees = real_capabilities, guarantees
        requests = {
            key: self._request(key, self._requested_by(queue))
            for key, queue in stats.items()
            if queue.pods and queue.pods.has_workloads
        }
        self._shares = WeightedShares(to_volcano_units(resource, total), requests)

    def deserved(self, key: QueueKey) -> Decimal:
        return from_volcano_units(self._resource, self._shares.deserved(key))

    def most(self, key: QueueKey) -> Decimal:
        """Return what the queue would deserve if it asked for all that it may have."""
        request = self._request(key, self._real_capabilities[key])
        return from_volcano_units(self._resource, self._shares.deserved_if(key, request))

    def _requested_by(self, queue: QueueStats) -> Decimal:
        sums = (queue.pods.allocated, queue.pods.unbound) if queue.pods else ()
        return sum((amounts.get(self._resource, ZERO) for amounts in sums), ZERO)

    def _request(self, key: QueueKey, requested: Decimal) -> QueueRequest:
        guarantee = to_volcano_units(self._resource, self._guarantees.get(key, ZERO))
        ceiling = to_volcano_units(self._resource, min(requested, self._real_capabilities[key]))
        return QueueRequest(self._stats[key].weight, guarantee, ceiling)
