"""Selects the workloads that someone should look at, and counts a queue's pending ones by cause."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

from django.conf import settings
from django.db.models import Case, Count, Exists, OuterRef, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Concat
from django.db.models.lookups import In
from django.utils import timezone
from msgspec import json

from dashboard.domain.pending_queues import NOT_RETRIED, CauseTally, PendingCause
from dashboard.domain.quantity import ZERO, is_gpu
from dashboard.domain.queues import Level
from dashboard.domain.workloads import (
    COUNTED_STATES,
    ENDED_STATES,
    HOLDING_STATES,
    UNSTARTED_STATES,
    WAITING_STATES,
    WorkloadResources,
    WorkloadState,
)
from dashboard.models import Finding, Installation, PendingQueue, Queue, UnreadableObject, Workload
from dashboard.models.fields import as_text
from dashboard.models.queues import is_worrying
from dashboard.queries.access import Access
from dashboard.queries.consistency import per_data_version
from dashboard.queries.gpu_use.idle import IdleJob, IdleTotal, find_idle_jobs
from dashboard.queries.workloads.links import WorkloadLinks
from dashboard.queries.workloads.pending_queues import sql_list, with_pending_cause

UNREADY_AFTER = timedelta(minutes=10)
MANY_EVICTIONS = 3


def with_no_queue(installations: Iterable[Installation]) -> Q:
    """Select the unfinished workloads that name a queue which does not exist."""
    condition = Q(pk__in=[])
    for installation in installations:
        if installation.knows_named_queues:
            levels = installation.adapter.named_levels
            names_none = (_names_no_queue(installation, level) for level in levels)
            condition |= Q(*names_none, **installation.columns)
    return condition


def _names_no_queue(installation: Installation, level: Level) -> Q:
    """Select workloads whose queue at this level is missing, and not merely unreadable."""
    if level == Level.LOCAL_QUEUE:
        is_missing = Q(cluster_queue="", state__in=WAITING_STATES)
        named = Q(namespace=OuterRef("namespace"), name=OuterRef("local_queue"))
    else:
        is_missing = Q(~_names_existing_queue(installation, level), ~Q(state__in=ENDED_STATES))
        named = Q(namespace="", name=OuterRef("cluster_queue"))
    kinds = [source.kind.name for source in installation.adapter.sources if source.is_named_by_jobs]
    unreadable = UnreadableObject.objects.filter(named, kind__in=kinds, **installation.columns)
    return Q(is_missing, ~Exists(unreadable))


def in_a_cohort(installations: Iterable[Installation]) -> Q:
    """Select the workloads that name a cohort as their queue, where none can run."""
    condition = Q(pk__in=[])
    for installation in installations:
        if Level.COHORT in installation.adapter.named_levels:
            names_cohort = _names_existing_queue(installation, Level.COHORT)
            condition |= Q(names_cohort, Workload.occupying(), **installation.columns)
    return condition


def _names_existing_queue(installation: Installation, level: Level) -> Q:
    queues = Queue.objects.filter(**installation.columns, level=level, deleted_at=None)
    return Q(cluster_queue__in=queues.values("name"))


class Concern(StrEnum):
    LONG_WAIT = "long-wait"
    NOT_READY = "not-ready"
    EVICTED_OFTEN = "evicted-often"
    IDLE = "idle"


class CauseCount(NamedTuple):
    cause: str
    title: str
    size: int
    is_blocked: bool = False


class UnplacedTotal(NamedTuple):
    """Sums up the workloads that hold quota while pods that they need have no node."""

    workloads: int
    gpus: Decimal
    is_lower_bound: bool  # The requests of some are unknown.


class Concerns(NamedTuple):
    blocked: list[CauseCount]
    not_retried: int
    long_wait: int
    not_ready: int  # Without those of `unplaced` and `idle`.
    unplaced: UnplacedTotal | None
    idle: IdleTotal | None
    evicted_often: int

    @property
    def blocked_size(self) -> int:
        return sum(count.size for count in self.blocked)


def long_wait() -> timedelta:
    return timedelta(seconds=settings.LONG_WAIT_SECONDS)


def with_concern(concern: str, installation: Installation, access: Access) -> Q:
    """Select the workloads that have this concern. A blocked one does not count as a long wait."""
    if concern == Concern.IDLE:
        return _is_among(find_idle_jobs(access, [installation]))
    condition = _row_suggests(concern, installation) & Q(**installation.columns)
    if concern == Concern.LONG_WAIT:
        pending_queues = PendingQueue.objects.filter(**installation.columns)
        condition &= _could_start(pending_queues, access.links)
    return condition


def _is_among(jobs: Iterable[IdleJob]) -> Q:
    return Q(pk__in=sql_list(job.workload_id for job in jobs))


def _could_start(pending_queues: QuerySet[PendingQueue], links: WorkloadLinks) -> Q:
    def is_unblocked(cause: PendingCause) -> bool:
        return not cause.is_blocked

    return links.with_worker_causes(with_pending_cause(is_unblocked, pending_queues), is_unblocked)


def _row_suggests(concern: str, installation: Installation) -> Q:
    """Select the workloads that have this concern, as far as their own rows tell."""
    now = installation.cluster.polled_at or timezone.now()
    if concern == Concern.LONG_WAIT:
        return Q(state__in=UNSTARTED_STATES, waiting_since__lt=now - long_wait())
    if concern == Concern.NOT_READY:
        is_unready = Q(waiting_since__lt=now - UNREADY_AFTER) | _found_not_ready(installation)
        is_late = Q(is_unready, state=WorkloadState.ADMITTED)
        return Q(is_late | _is_unplaced(installation), state__in=HOLDING_STATES)
    # SQLite takes a partial index only if the query repeats its condition.
    return Q(state__in=COUNTED_STATES, eviction_count__gt=0, eviction_count__gte=MANY_EVICTIONS)


def _is_unplaced(installation: Installation) -> Q:
    return Workload.lacking_nodes(unplaced_since__isnull=False, **installation.columns)


def _found_not_ready(installation: Installation) -> Q:
    """Select the workloads that a rule has found to lack pods, which their own rows do not show."""
    rules = [rule.name for rule in installation.adapter.rulebook.rules if rule.marks_not_ready]
    if not rules:
        return Q(pk__in=[])
    of_rules = Finding.objects.filter(**installation.columns, rule__in=rules)
    confirmed = of_rules.filter(resolved_at=None, first_seen_at__isnull=False)
    full_name = Concat("namespace", Value("/"), "name", output_field=TextField())
    found = confirmed.annotate(full_name=full_name).values("full_name")
    # A finding names the PodGroup, and that of a vcjob has the vcjob's uid after its name.
    with_uid = Concat(full_name, Value("-"), "uid", output_field=TextField())
    return Q(In(full_name, found)) | Q(In(with_uid, found))


def count_concerns(access: Access, installation: Installation) -> Concerns:
    """Count the concerns among the workloads that the user sees."""
    worrying, cluster = _worrying_tallies(installation), installation.cluster
    namespaces = worrying if access.sees_all(cluster) else access.member_namespaces(cluster)
    tallies = [tally for namespace in namespaces for tally in worrying.get(namespace, ())]
    tallies += (tally for _, tally in access.links.tally_corrections(installation))
    workloads = access.workloads_to_count(installation)
    long_waiting = workloads.filter(_row_suggests(Concern.LONG_WAIT, installation))
    could_start = None
    if long_waiting.exists():
        pending_queues = PendingQueue.objects.filter(**installation.columns)
        if not access.sees_all(cluster):
            pending_queues = pending_queues.filter(name__in=long_waiting.values("cluster_queue"))
        could_start = _could_start(pending_queues, access.links)
    is_evicted_often = with_concern(Concern.EVICTED_OFTEN, installation, access)
    evicted = access.workloads().filter(is_evicted_often)
    idle = find_idle_jobs(access, [installation])
    not_ready = workloads.filter(_row_suggests(Concern.NOT_READY, installation), ~_is_among(idle))
    if_unplaced = When(_is_unplaced(installation), then=as_text("resources"))
    alike = not_ready.values_list(Case(if_unplaced, output_field=TextField()))
    sizes = dict(alike.annotate(size=Count("*")))
    return Concerns(
        _count_by_cause(installation, (tally for tally in tallies if tally.is_blocked)),
        sum(tally.size for tally in tallies if tally.cause == NOT_RETRIED),
        long_wait=long_waiting.filter(could_start).count() if could_start else 0,
        not_ready=sizes.pop(None, 0),
        unplaced=_total_unplaced(sizes) if sizes else None,
        idle=IdleTotal.of(idle) if idle else None,
        evicted_often=evicted.count(),
    )


def _total_unplaced(sizes: Mapping[str, int]) -> UnplacedTotal:
    """Add up the GPUs of workloads, given how many have each stored record of resources."""
    gpus, is_lower_bound = ZERO, False
    for stored, size in sizes.items():
        resources = json.decode(stored, type=WorkloadResources)
        held = [(allocation.resource, allocation.amount) for allocation in resources.held]
        amounts = held or (resources.minimum or resources.requests).items()
        gpus += size * sum(amount for resource, amount in amounts if is_gpu(resource))
        is_lower_bound |= not resources.knows_requests
    return UnplacedTotal(sum(sizes.values()), gpus, is_lower_bound)


@per_data_version
def _worrying_tallies(installation: Installation) -> Mapping[str, Sequence[CauseTally]]:
    """Return the tallies of workloads that are blocked or not retried, by namespace."""
    queues = PendingQueue.objects.filter(**installation.columns, needs_attention=True)
    by_namespace: dict[str, list[CauseTally]] = {}
    for tally in filter(is_worrying, chain.from_iterable(queues.values_list("tallies", flat=True))):
        by_namespace.setdefault(tally.namespace, []).append(tally)
    return by_namespace


def waiting_by_cause(access: Access, queue: Queue) -> list[CauseCount]:
    """Count the queue's pending workloads by cause, every team's as in its other counts."""
    if queue.level == Level.COHORT:
        sizes = (queue.stats.causes or {}).items()
        totals = (CauseTally("", "", cause, False, size) for cause, size in sizes)
        return _count_by_cause(queue.installation, totals)
    name = queue.parent if queue.namespace else queue.name
    pending_queue = PendingQueue.objects.filter(**queue.installation.columns, name=name)
    tallies = pending_queue.values_list("tallies", flat=True).first() or []
    corrections = access.links.tally_corrections(queue.installation)
    tallies += (tally for cluster_queue, tally in corrections if cluster_queue == name)
    if queue.namespace:
        names = queue.namespace, queue.name
        tallies = [tally for tally in tallies if (tally.namespace, tally.local_queue) == names]
    return _count_by_cause(queue.installation, tallies)


def _count_by_cause(installation: Installation, tallies: Iterable[CauseTally]) -> list[CauseCount]:
    sizes: Counter[tuple[str, bool]] = Counter()
    for tally in tallies:
        sizes[tally.cause, tally.is_blocked] += tally.size
    title = installation.adapter.words.cause
    counts = (
        CauseCount(cause, title(cause), size, is_blocked)
        for (cause, is_blocked), size in sizes.items()
        if size > 0
    )
    return sorted(counts, key=lambda count: (-count.size, count.cause))
