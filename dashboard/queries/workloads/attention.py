"""The workloads that someone should look at, and a queue's waiting work by cause."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from django.conf import settings
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from dashboard.domain.pending_queues import NOT_RETRIED, CauseTally
from dashboard.domain.queues import Level
from dashboard.domain.workloads import (
    COUNTED_STATES,
    ENDED_STATES,
    UNSTARTED_STATES,
    WAITING_STATES,
    WorkloadState,
)
from dashboard.models import Installation, PendingQueue, Queue, UnreadableObject, Workload
from dashboard.models.queues import is_worrying
from dashboard.queries.access import Access
from dashboard.queries.consistency import per_data_version
from dashboard.queries.workloads.pending_queues import judged

UNREADY_AFTER = timedelta(minutes=10)
MANY_EVICTIONS = 3


def with_no_queue(installations: Iterable[Installation]) -> Q:
    """Select the unfinished workloads that name a queue which does not exist."""
    found = Q(pk__in=[])
    for installation in installations:
        if installation.knows_named_queues:
            named_levels, own = installation.adapter.named_levels, installation.columns
            found |= Q(*(_names_no_queue(installation, level) for level in named_levels), **own)
    return found


def _names_no_queue(installation: Installation, level: Level) -> Q:
    if level == Level.LOCAL_QUEUE:
        is_missing = Q(cluster_queue="", state__in=WAITING_STATES)
        named = Q(namespace=OuterRef("namespace"), name=OuterRef("local_queue"))
    else:
        is_missing = Q(~_names_one(installation, [level]), ~Q(state__in=ENDED_STATES))
        named = Q(namespace="", name=OuterRef("cluster_queue"))
    kinds = [source.kind.name for source in installation.adapter.sources if source.is_named_by_jobs]
    unreadable = UnreadableObject.objects.filter(named, kind__in=kinds, **installation.columns)
    return Q(is_missing, ~Exists(unreadable))


def in_a_cohort(installations: Iterable[Installation]) -> Q:
    found = Q(pk__in=[])
    for each in installations:
        if Level.COHORT in each.adapter.named_levels:
            found |= Q(_names_one(each, [Level.COHORT]), Workload.occupying(), **each.columns)
    return found


def _names_one(installation: Installation, levels: Iterable[Level]) -> Q:
    queues = Queue.objects.filter(**installation.columns, level__in=levels, deleted_at=None)
    return Q(cluster_queue__in=queues.values("name"))


class Concern(StrEnum):
    LONG_WAIT = "long-wait"
    NOT_READY = "not-ready"
    EVICTED_OFTEN = "evicted-often"


class CauseCount(NamedTuple):
    cause: str
    title: str
    size: int
    is_blocked: bool = False


class Concerns(NamedTuple):
    blocked: list[CauseCount]
    not_retried: int
    long_wait: int
    not_ready: int
    evicted_often: int

    @property
    def blocked_size(self) -> int:
        return sum(each.size for each in self.blocked)


def long_wait() -> timedelta:
    return timedelta(seconds=settings.LONG_WAIT_SECONDS)


def of_concern(concern: str, installation: Installation) -> Q:
    found = _suspected(concern, installation) & Q(**installation.columns)
    if concern == Concern.LONG_WAIT:
        lines = PendingQueue.objects.filter(**installation.columns)
        return found & judged(lambda verdict: not verdict.is_blocked, lines)
    return found


def _suspected(concern: str, installation: Installation) -> Q:
    """As far as a workload's own row tells."""
    now = installation.cluster.polled_at or timezone.now()
    if concern == Concern.LONG_WAIT:
        return Q(state__in=UNSTARTED_STATES, waiting_since__lt=now - long_wait())
    if concern == Concern.NOT_READY:
        return Q(state=WorkloadState.ADMITTED, waiting_since__lt=now - UNREADY_AFTER)
    # SQLite takes a partial index only if the query repeats its condition.
    return Q(state__in=COUNTED_STATES, eviction_count__gt=0, eviction_count__gte=MANY_EVICTIONS)


def concerns(access: Access, installation: Installation) -> Concerns:
    """Of the workloads that the user sees."""
    worrying, cluster = _worrying(installation), installation.cluster
    seen = worrying if access.sees_all(cluster) else access.namespaces_on(cluster)
    tallies = [each for namespace in seen for each in worrying.get(namespace, ())]
    workloads = access.workloads_now(installation)
    old = workloads.filter(_suspected(Concern.LONG_WAIT, installation))
    could_start = None
    if old.exists():
        lines = PendingQueue.objects.filter(**installation.columns)
        if not access.sees_all(cluster):
            lines = lines.filter(name__in=old.values("cluster_queue"))
        could_start = judged(lambda verdict: not verdict.is_blocked, lines)
    evicted = access.workloads().filter(of_concern(Concern.EVICTED_OFTEN, installation))
    return Concerns(
        _by_cause(installation, (each for each in tallies if each.is_blocked)),
        sum(each.size for each in tallies if each.cause == NOT_RETRIED),
        long_wait=old.filter(could_start).count() if could_start else 0,
        not_ready=workloads.filter(_suspected(Concern.NOT_READY, installation)).count(),
        evicted_often=evicted.count(),
    )


@per_data_version
def _worrying(installation: Installation) -> Mapping[str, Sequence[CauseTally]]:
    """Return the tallies of workloads that are blocked or not retried, by namespace."""
    queues = PendingQueue.objects.filter(**installation.columns, needs_attention=True)
    by_namespace: dict[str, list[CauseTally]] = {}
    for tally in filter(is_worrying, chain.from_iterable(queues.values_list("tallies", flat=True))):
        by_namespace.setdefault(tally.namespace, []).append(tally)
    return by_namespace


def waiting_by_cause(queue: Queue) -> list[CauseCount]:
    """Every team's, as the queue's other counts are."""
    if queue.level == Level.COHORT:
        sizes = (queue.stats.causes or {}).items()
        return _by_cause(
            queue.installation, (CauseTally("", "", cause, False, size) for cause, size in sizes)
        )
    line = PendingQueue.objects.filter(
        **queue.installation.columns, name=queue.parent if queue.namespace else queue.name
    )
    tallies = line.values_list("tallies", flat=True).first() or []
    own = (
        each for each in tallies if not queue.namespace or each[:2] == (queue.namespace, queue.name)
    )
    return _by_cause(queue.installation, own)


def _by_cause(installation: Installation, tallies: Iterable[CauseTally]) -> list[CauseCount]:
    sizes: Counter[tuple[str, bool]] = Counter()
    for each in tallies:
        sizes[each.cause, each.is_blocked] += each.size
    title = installation.adapter.words.cause
    found = (
        CauseCount(cause, title(cause), size, is_blocked)
        for (cause, is_blocked), size in sizes.items()
    )
    return sorted(found, key=lambda each: (-each.size, each.cause))
