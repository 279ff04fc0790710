"""Tells which of a queue's flavors a run could have had, where it was not seen to get one."""

from collections import defaultdict
from decimal import Decimal
from functools import cached_property

from django.db.models import Q
from msgspec import json

from dashboard.domain.history.runs import RunSpec
from dashboard.domain.nodes import PODS
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Allocation, FlavorResource, Level, Quota
from dashboard.domain.records import FlavorRecord
from dashboard.domain.workloads import PodSet
from dashboard.models.clusters import Installation
from dashboard.models.queues import Queue
from dashboard.models.revisions import ObjectRevision, QueueRevision
from dashboard.models.spans import in_force_during
from dashboard.models.support import Flavor
from dashboard.schedulers.base import SuitsFlavor, Table
from dashboard.schedulers.cluster_state import ClusterState


class FlavorChoices:
    """Goes by the queues and flavors of one moment. It makes no query until it is used."""

    def __init__(self, installation: Installation, moment: int | None = None) -> None:
        """Take the present, or a moment in microseconds. What that lacks is as last read."""
        self._installation, self._moment = installation, moment
        self._matchers: dict[str, SuitsFlavor] = {}
        self._suiting: dict[tuple[str, str, bytes], list[str | None]] = {}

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
        key = queue, resource, json.encode(pod_set.placement)
        if key in self._suiting:
            return self._suiting[key]
        quotas = self._quotas.get(queue, ())
        if queue not in self._matchers:
            self._matchers[queue] = flavor_matcher(quotas, self._state)
        flavors = (quota.flavor for quota in quotas if quota.resource == resource)
        suits = self._matchers[queue]
        self._suiting[key] = [name for name in flavors if suits(name, resource, pod_set.placement)]
        return self._suiting[key]

    @cached_property
    def _quotas(self) -> dict[str, tuple[Quota, ...]]:
        of_level = self._installation.columns | {"level": Level.CLUSTER_QUEUE}
        revisions = QueueRevision.objects.filter(self._at_moment, **of_level)
        records = dict(revisions.values_list("name", "record"))
        others = Queue.objects.filter(**of_level).exclude(pk__in=revisions.values("row_id"))
        records.update(others.values_list("name", "record"))
        return {name: record.quotas for name, record in records.items()}

    @cached_property
    def _state(self) -> ClusterState:
        columns, sources = self._installation.columns, self._installation.adapter.sources
        flavors = dict(Flavor.objects.filter(**columns).values_list("name", "record"))
        kinds = [source.kind.name for source in sources if source.table == Table.FLAVORS]
        revisions = ObjectRevision.objects.filter(self._at_moment, kind__in=kinds, **columns)
        for name, record in revisions.values_list("name", "record"):
            flavors[name] = json.decode(record, type=FlavorRecord)
        return ClusterState({}, flavors=flavors, setup=self._installation.setup)

    @property
    def _at_moment(self) -> Q:
        if self._moment is None:
            return Q(pk__in=[])
        return in_force_during(self._installation.cluster.pk, self._moment, self._moment)


def with_pod_count(pod_set: PodSet) -> dict[str, Decimal]:
    return pod_set.requests | {PODS: Decimal(pod_set.count)}
