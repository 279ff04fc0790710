"""Workloads that name a queue in which they cannot run."""

from collections.abc import Iterable

from django.db.models import Exists, OuterRef, Q

from dashboard.domain.queues import Level
from dashboard.domain.workloads import ENDED_STATES, WAITING_STATES
from dashboard.models import Installation, Queue, UnreadableObject, Workload
from dashboard.schedulers.sources import Table


def with_no_queue(installations: Iterable[Installation]) -> Q:
    found = Q(pk__in=[])
    for each in installations:
        if not each.knows_named_queues:
            continue
        if levels := each.adapter.direct_levels:
            lost = Q(~_names_one(each, levels), ~Q(state__in=ENDED_STATES))
            named = Q(namespace="", name=OuterRef("cluster_queue"))
        else:
            lost = Q(cluster_queue="", state__in=WAITING_STATES)
            named = Q(namespace=OuterRef("namespace"), name=OuterRef("local_queue"))
        kinds = [
            source.kind.name for source in each.adapter.sources if source.table == Table.QUEUES
        ]
        unreadable = UnreadableObject.objects.filter(named, kind__in=kinds, **each.columns)
        found |= Q(lost, ~Exists(unreadable), **each.columns)
    return found


def in_a_cohort(installations: Iterable[Installation]) -> Q:
    found = Q(pk__in=[])
    for each in installations:
        if Level.COHORT in each.adapter.direct_levels:
            found |= Q(_names_one(each, [Level.COHORT]), Workload.occupying(), **each.columns)
    return found


def _names_one(installation: Installation, levels: Iterable[Level]) -> Q:
    queues = Queue.objects.filter(**installation.columns, level__in=levels, deleted_at=None)
    return Q(cluster_queue__in=queues.values("name"))
