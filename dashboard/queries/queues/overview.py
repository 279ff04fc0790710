"""What stands above the cascade: the totals, and what needs attention."""

from dataclasses import dataclass

from django.db.models import Count, Q

from dashboard.domain.figures import WorkloadCounts
from dashboard.domain.queues import QueueKey, QueueState
from dashboard.domain.workloads import COUNTED_STATES
from dashboard.models import Installation, Queue, UnreadableObject
from dashboard.queries.access import Access
from dashboard.queries.consistency import per_data_version
from dashboard.queries.findings import Mark, open_in
from dashboard.queries.outline import (
    outline_of,
    own_rows,
)
from dashboard.queries.workloads import misplaced
from dashboard.queries.workloads.attention import Concerns, concerns
from dashboard.queries.workloads.lines import listed

MOST_LISTED = 8
_WORST_FIRST = [
    *(QueueState.BROKEN, QueueState.TERMINATING, QueueState.PAUSED),
    *(QueueState.CLOSING, QueueState.CLOSED, QueueState.UNKNOWN),
]


@dataclass(frozen=True)
class Attention:
    queues: list[Queue]
    more_queues: int
    with_no_queue: int
    has_unconfirmed: bool  # The next poll adds to those, even if it finds no change.
    in_a_cohort: int
    unreadable: list[UnreadableObject]
    more_unreadable: int
    work: Concerns
    findings: Mark | None

    def __bool__(self) -> bool:
        return bool(
            self.queues
            or self.with_no_queue
            or self.in_a_cohort
            or self.unreadable
            or self.findings
            or any(self.work)
        )


def totals(access: Access, installation: Installation) -> WorkloadCounts:
    """Of the workloads that the user sees."""
    if not installation.knows_workloads:
        return WorkloadCounts()
    workloads = access.workloads_now(installation)
    if not access.sees_all(installation.cluster):
        sizes = dict(workloads.values_list("state").annotate(size=Count("*")))
        return WorkloadCounts(*(sizes.get(state, 0) for state in COUNTED_STATES))
    # For so many, grouping would take three times as long.
    return WorkloadCounts(*(workloads.filter(state=state).count() for state in COUNTED_STATES))


def attention(access: Access, installation: Installation) -> Attention:
    cluster, scope = installation.cluster, installation.columns
    visible = access.outline(installation)
    troubled = [key for key in _troubled(installation) if key in visible]
    queues = own_rows(installation, troubled[:MOST_LISTED])

    lost = access.workloads().filter(misplaced.with_no_queue([installation]))
    # Its queue may have been made just after we listed those.
    is_new = Q(pk__in=[]) if cluster.is_dump else Q(changed_at=cluster.polled_at)
    sizes = lost.aggregate(all=Count("pk"), new=Count("pk", filter=is_new))
    unreadable = UnreadableObject.objects.none()
    if _has_unreadable(installation):
        unreadable = access.unreadable().filter(**scope).order_by("kind", "namespace", "name")
    unreadable_count = unreadable.count()
    return Attention(
        queues=[queues[key] for key in troubled[:MOST_LISTED]],
        more_queues=len(troubled) - len(queues),
        with_no_queue=sizes["all"] - sizes["new"],
        has_unconfirmed=bool(sizes["new"]),
        in_a_cohort=access.workloads().filter(misplaced.in_a_cohort([installation])).count(),
        unreadable=list(unreadable[:MOST_LISTED]) if unreadable_count else [],
        more_unreadable=max(0, unreadable_count - MOST_LISTED),
        work=concerns(access, installation),
        findings=open_in(access, installation),
    )


@per_data_version
def _troubled(installation: Installation) -> tuple[QueueKey, ...]:
    """The queues that are not open for a reason of their own, the worst first."""
    keys = {
        entry.pk: key
        for key, entry in outline_of(installation).items()
        if entry.state in _WORST_FIRST
    }
    rows = Queue.objects.filter(pk__in=listed(keys)).values_list("pk", "name", "stats")
    ranked = sorted(
        (_WORST_FIRST.index(stats.state), name, pk)
        for pk, name, stats in rows
        if not stats.is_inherited
    )
    return tuple(keys[pk] for *_, pk in ranked)


@per_data_version
def _has_unreadable(installation: Installation) -> bool:
    return UnreadableObject.objects.filter(**installation.columns).exists()
