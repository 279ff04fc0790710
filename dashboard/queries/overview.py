"""What stands above the cascade: the totals, and what needs attention."""

from dataclasses import dataclass

from django.db.models import Count, Q

from dashboard.domain.figures import Counts
from dashboard.domain.queues import QueueState
from dashboard.domain.workloads import COUNTED_STATES
from dashboard.models import Cluster, Queue, UnreadableObject
from dashboard.queries.access import Access
from dashboard.queries.filters import NO_QUEUE

MOST_LISTED = 8
_WORST_FIRST = [
    *(QueueState.BROKEN, QueueState.TERMINATING, QueueState.PAUSED),
    *(QueueState.CLOSING, QueueState.CLOSED, QueueState.UNKNOWN),
]


@dataclass(frozen=True)
class Attention:
    queues: list[Queue]
    more_queues: int
    workloads_with_no_queue: int
    unreadable: list[UnreadableObject]
    more_unreadable: int

    def __bool__(self) -> bool:
        return bool(self.queues or self.workloads_with_no_queue or self.unreadable)


def totals(access: Access, cluster: Cluster) -> Counts:
    """Of the workloads that the user sees."""
    if not cluster.knows_workloads:
        return Counts()
    workloads = access.workloads().filter(cluster=cluster, state__in=COUNTED_STATES)
    found = dict(workloads.values_list("state").annotate(size=Count("*")))
    return Counts(*(found.get(state, 0) for state in COUNTED_STATES))


def attention(access: Access, cluster: Cluster) -> Attention:
    troubled = access.queues().filter(cluster=cluster).exclude(state=QueueState.OPEN)
    own_trouble = sorted(
        (_WORST_FIRST.index(figures.state), name, pk)
        for pk, name, figures in troubled.values_list("pk", "name", "figures")
        if not figures.is_inherited
    )
    first = [pk for *_, pk in own_trouble[:MOST_LISTED]]
    queues = troubled.in_bulk(first)

    lost = access.workloads().filter(NO_QUEUE, cluster=cluster)
    if not cluster.is_dump:  # Its local queue may have been made just after we listed those.
        lost = lost.filter(~Q(changed_at=cluster.polled_at))
    unreadable = access.unreadable().filter(cluster=cluster).order_by("kind", "namespace", "name")
    unreadable_count = unreadable.count()
    return Attention(
        queues=[queues[pk] for pk in first],
        more_queues=len(own_trouble) - len(first),
        workloads_with_no_queue=lost.count() if cluster.knows_local_queues else 0,
        unreadable=list(unreadable[:MOST_LISTED]) if unreadable_count else [],
        more_unreadable=max(0, unreadable_count - MOST_LISTED),
    )
