"""Tells which of a queue's flavors a run could have had, where it was not seen to get one."""

from collections import defaultdict
from decimal import Decimal
from functools import cached_property

from dashboard.domain.history.runs import RunSpec
from dashboard.domain.nodes import PODS
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Allocation, FlavorResource, Level, Quota
from dashboard.domain.workloads import PodSet
from dashboard.models.cluster_state import read_shared_objects
from dashboard.models.clusters import Installation
from dashboard.models.queues import Queue
from dashboard.schedulers.base import SuitsFlavor
from dashboard.schedulers.cluster_state import ClusterState


class FlavorChoices:
    """Goes by the queues and flavors as they were last read. It makes no query until it is used."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._matchers: dict[str, SuitsFlavor] = {}

    def demand(
        self, queue: str, spec: RunSpec, adds_flavors: bool = False
    ) -> dict[FlavorResource, Decimal]:
        """Return a pending run's requests, on every flavor that its pods select and tolerate.

        With `adds_flavors`, each request counts once, on the flavor None."""
        demand: defaultdict[FlavorResource, Decimal] = defaultdict(Decimal)
        for pod_set in spec.pod_sets:
            for resource, amount in with_pod_count(pod_set).items():
                flavors = self._flavors(queue, pod_set, resource) if amount else []
                for flavor in [None] if flavors and adds_flavors else flavors:
                    demand[flavor, resource] += amount
        return demand

    def likely_holds(self, queue: str, spec: RunSpec) -> tuple[Allocation, ...]:
        """Return what a run held whose admission nobody saw. One of several flavors is None."""
        held: dict[FlavorResource, Decimal] = {}
        is_known = queue in self._quotas
        for pod_set in spec.pod_sets:
            for resource, amount in (
                with_pod_count(pod_set) if is_known else pod_set.requests
            ).items():
                flavors = self._flavors(queue, pod_set, resource)
                if amount and (flavors or not is_known):
                    key = flavors[0] if len(flavors) == 1 else None, resource
                    held[key] = held.get(key, ZERO) + amount
        order = sorted(held, key=lambda key: (key[0] or "", key[1]))
        return tuple(Allocation(*key, held[key]) for key in order)

    def _flavors(self, queue: str, pod_set: PodSet, resource: str) -> list[str | None]:
        if (flavor_matcher := self._installation.adapter.flavor_matcher) is None:
            return [None]
        quotas = self._quotas.get(queue, ())
        if queue not in self._matchers:
            self._matchers[queue] = flavor_matcher(quotas, self._state)
        flavors = (quota.flavor for quota in quotas if quota.resource == resource)
        suits = self._matchers[queue]
        return [flavor for flavor in flavors if suits(flavor, resource, pod_set.placement)]

    @cached_property
    def _quotas(self) -> dict[str, tuple[Quota, ...]]:
        queues = Queue.objects.filter(**self._installation.columns, level=Level.CLUSTER_QUEUE)
        return {name: record.quotas for name, record in queues.values_list("name", "record")}

    @cached_property
    def _state(self) -> ClusterState:
        return read_shared_objects(self._installation)


def with_pod_count(pod_set: PodSet) -> dict[str, Decimal]:
    return pod_set.requests | {PODS: Decimal(pod_set.count)}
