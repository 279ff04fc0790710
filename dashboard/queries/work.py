"""The first few of a queue's workloads, and what was done to it."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import Q
from django.db.models.functions import Coalesce

from dashboard.domain.queues import Level, QueueState
from dashboard.domain.workloads import HOLDING_STATES, WorkloadState
from dashboard.models import AuditEntry, Outcome, Queue, Snapshot, Workload
from dashboard.queries.access import Access

BY_PRIORITY_THEN_AGE = ("-priority", "created_at", "uid")
_MOST_WORKLOADS = 8
_MOST_ENTRIES = 5


class Work(NamedTuple):
    waiting: list[Workload]
    holding: list[Workload]


class Occupants(NamedTuple):
    shown: list[Workload]
    more: int


def workload_filter(queue: Queue) -> dict[str, str]:
    if queue.level == Level.LOCAL_QUEUE:
        own = {"namespace": queue.namespace, "local_queue": queue.name}
        return own | {"cluster_queue": queue.parent}  # It may once have led to another.
    return {"cluster_queue": queue.name}


def work_in(access: Access, queue: Queue) -> Work:
    workloads = access.workloads().filter(
        cluster=queue.cluster_id, scheduler=queue.scheduler, **workload_filter(queue)
    )
    waiting = workloads.filter(state=WorkloadState.PENDING).order_by(*BY_PRIORITY_THEN_AGE)
    newest = Coalesce("reserved_at", "admitted_at", "created_at")
    holding = workloads.filter(state__in=HOLDING_STATES).order_by(newest.desc(), "uid")
    return Work(list(waiting[:_MOST_WORKLOADS]), list(holding[:_MOST_WORKLOADS]))


def occupants(access: Access, queue: Queue) -> Occupants:
    """What keeps a queue from closing. Of other teams' workloads, only their number."""
    in_it = Workload.occupying() & Q(**queue.installation.columns, cluster_queue=queue.name)
    # Those that will never go by themselves come first.
    visible = access.workloads().filter(in_it).alias(runs=Q(state=WorkloadState.ADMITTED))
    shown: list[Workload] = list(visible.order_by("runs", "created_at", "uid")[:_MOST_WORKLOADS])
    return Occupants(shown, Workload.objects.filter(in_it).count() - len(shown))


def recent_actions(access: Access, queue: Queue, above: list[Queue]) -> list[AuditEntry]:
    """On the queue, or on one above it: those stop its work too."""
    entries = access.audit().filter(queue__in=[queue, *above])
    return list(entries.order_by("-pk")[:_MOST_ENTRIES])


def pauses(access: Access, queues: list[Queue]) -> list[AuditEntry]:
    """For each paused queue, our last change to it, if that still holds."""
    done = access.audit().filter(outcome=Outcome.SUCCEEDED).order_by("-pk")
    return [
        entry
        for queue in queues
        if queue.state == QueueState.PAUSED and not queue.figures.is_inherited
        for entry in done.filter(queue=queue)[:1]
        if entry.after == queue.stop_policy and not _was_lifted(queue, entry.when)
    ]


def _was_lifted(queue: Queue, paused_at: datetime) -> bool:
    """Someone may have resumed it, and paused it again, with kubectl."""
    is_paused = Snapshot.is_paused()
    # A poll that was under way can still store the state from before.
    first = queue.snapshots.filter(is_paused, at__gte=paused_at).order_by("at").values("at")[:1]
    return queue.snapshots.filter(~is_paused, at__gt=first).exists()
