"""The first few of a queue's workloads."""

from itertools import islice
from typing import NamedTuple

from django.db.models import Q
from django.db.models.functions import Coalesce

from dashboard.domain.queues import Level
from dashboard.domain.workloads import HOLDING_STATES, UNSTARTED_STATES, WorkloadState
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.lines import place_in
from dashboard.queries.situations import StoredLine

_MOST_WORKLOADS = 8


class Work(NamedTuple):
    waiting: list[Workload]
    holding: list[Workload]
    order: str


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
    line = StoredLine(queue.installation, workload_filter(queue)["cluster_queue"])
    own = (
        each
        for each in line.entries
        if not queue.namespace or each[1:3] == (queue.namespace, queue.name)
    )
    front = list(
        islice(
            (each.pk for each in own if access.sees(queue.cluster, each.namespace)), _MOST_WORKLOADS
        )
    )
    # Those that are not in line follow.
    waiting = workloads.filter(state__in=UNSTARTED_STATES).alias(is_in_front=Q(pk__in=front or [0]))
    first = list(waiting.order_by("-is_in_front", "created_at", "uid")[:_MOST_WORKLOADS])
    first.sort(key=lambda each: front.index(each.pk) if each.pk in front else len(front))
    place_in(first, {line.name: line.record}, {line.name: line.entries})
    newest = Coalesce("reserved_at", "admitted_at", "created_at")
    holding = workloads.filter(state__in=HOLDING_STATES).order_by(newest.desc(), "uid")
    order = queue.rules.words.orders.get(line.record.order.rule, "")
    return Work([each for each in first if each.verdict], list(holding[:_MOST_WORKLOADS]), order)


def occupants(access: Access, queue: Queue) -> Occupants:
    """What keeps a queue from closing. Of other teams' workloads, only their number."""
    in_it = Workload.occupying() & Q(**queue.installation.columns, cluster_queue=queue.name)
    # Those that will never go by themselves come first.
    visible = access.workloads().filter(in_it).alias(runs=Q(state=WorkloadState.ADMITTED))
    shown: list[Workload] = list(visible.order_by("runs", "created_at", "uid")[:_MOST_WORKLOADS])
    return Occupants(shown, Workload.objects.filter(in_it).count() - len(shown))
