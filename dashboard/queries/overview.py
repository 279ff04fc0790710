"""What stands above the cascade: the totals, and what needs attention."""

from dataclasses import dataclass

from django.db.models import Count, Q

from dashboard.domain.figures import Counts
from dashboard.domain.queues import Level, QueueState
from dashboard.domain.workloads import COUNTED_STATES
from dashboard.models import Cluster, Queue, UnreadableObject
from dashboard.queries.access import Access
from dashboard.queries.filters import NO_QUEUE
from dashboard.schedulers.protocol import Table

MOST_LISTED = 6
_WORST_FIRST: list[str] = [QueueState.BROKEN, QueueState.TERMINATING, QueueState.PAUSED]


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
    if not cluster.has_read(Table.WORKLOADS):
        return Counts()
    workloads = access.workloads().filter(cluster=cluster, state__in=COUNTED_STATES)
    found = dict(workloads.values_list("state").annotate(size=Count("*")))
    return Counts(*(found.get(state, 0) for state in COUNTED_STATES))


def attention(access: Access, cluster: Cluster) -> Attention:
    troubled = access.queues().filter(cluster=cluster).exclude(state=QueueState.OPEN)
    places = list(troubled.values_list("pk", "level", "name", "parent", "state", "stop_policy"))
    # A local queue that only shares its cluster queue's trouble adds nothing.
    above = {name for _, level, name, *_ in places if level == Level.CLUSTER_QUEUE}
    own_trouble = sorted(
        (_WORST_FIRST.index(state) if state in _WORST_FIRST else len(_WORST_FIRST), name, pk)
        for pk, level, name, parent, state, stop_policy in places
        if level != Level.LOCAL_QUEUE or parent not in above or stop_policy not in ("", "None")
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
        workloads_with_no_queue=lost.count() if cluster.has_read(Table.QUEUES) else 0,
        unreadable=list(unreadable[:MOST_LISTED]) if unreadable_count else [],
        more_unreadable=max(0, unreadable_count - MOST_LISTED),
    )
