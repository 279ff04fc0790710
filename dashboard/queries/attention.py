"""The workloads that someone should look at, and a queue's waiting work by cause."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from django.conf import settings
from django.db.models import Count, Q
from django.utils import timezone

from dashboard.domain.lines import NOT_RETRIED, Tally
from dashboard.domain.queues import Level
from dashboard.domain.workloads import COUNTED_STATES, UNSTARTED_STATES, WorkloadState
from dashboard.models import Installation, Line, Queue
from dashboard.queries.access import Access
from dashboard.queries.lines import judged

UNREADY_AFTER = timedelta(minutes=10)
MANY_EVICTIONS = 3


class Concern(StrEnum):
    LONG_WAIT = "long-wait"
    NOT_READY = "not-ready"
    EVICTED_OFTEN = "evicted-often"


class CauseCount(NamedTuple):
    cause: str
    title: str
    size: int
    is_blocked: bool = False


class Worries(NamedTuple):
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
    now = installation.cluster.polled_at or timezone.now()
    if concern == Concern.LONG_WAIT:
        lines = Line.objects.filter(**installation.columns)
        found = judged(lambda verdict: not verdict.is_blocked, lines) & Q(
            waiting_since__lt=now - long_wait()
        )
    elif concern == Concern.NOT_READY:
        found = Q(state=WorkloadState.ADMITTED, waiting_since__lt=now - UNREADY_AFTER)
    else:
        found = Q(state__in=COUNTED_STATES, eviction_count__gte=MANY_EVICTIONS)
    return found & Q(**installation.columns)


def worries(access: Access, installation: Installation) -> Worries:
    """Of the workloads that the user sees."""
    stored = Line.objects.filter(**installation.columns).values_list("tallies", flat=True)
    tallies = [
        each for own in stored for each in own if access.sees(installation.cluster, each.namespace)
    ]
    workloads = access.workloads().filter(
        **installation.columns, deleted_at=None, state__in={*COUNTED_STATES, *UNSTARTED_STATES}
    )
    sizes = workloads.aggregate(
        **{each.name: Count("pk", filter=of_concern(each, installation)) for each in Concern}
    )
    return Worries(
        _by_cause(installation, (each for each in tallies if each.is_blocked)),
        sum(each.size for each in tallies if each.cause == NOT_RETRIED),
        *(sizes[each.name] for each in Concern),
    )


def waiting_by_cause(queue: Queue) -> list[CauseCount]:
    """Every team's, as the queue's other counts are."""
    if queue.level == Level.COHORT:
        sizes = (queue.figures.causes or {}).items()
        return _by_cause(
            queue.installation, (Tally("", "", cause, False, size) for cause, size in sizes)
        )
    line = Line.objects.filter(
        **queue.installation.columns, name=queue.parent if queue.namespace else queue.name
    )
    tallies = line.values_list("tallies", flat=True).first() or []
    own = (
        each for each in tallies if not queue.namespace or each[:2] == (queue.namespace, queue.name)
    )
    return _by_cause(queue.installation, own)


def _by_cause(installation: Installation, tallies: Iterable[Tally]) -> list[CauseCount]:
    sizes: Counter[tuple[str, bool]] = Counter()
    for each in tallies:
        sizes[each.cause, each.is_blocked] += each.size
    title = installation.rules.words.cause
    found = (
        CauseCount(cause, title(cause), size, is_blocked)
        for (cause, is_blocked), size in sizes.items()
    )
    return sorted(found, key=lambda each: (-each.size, each.cause))
