"""The first few of a queue's workloads."""

from collections.abc import Sequence
from itertools import compress, islice
from typing import NamedTuple

from django.db.models import Q
from django.db.models.functions import Coalesce

from dashboard.domain.queues import Level
from dashboard.domain.workloads import HOLDING_STATES, UNSTARTED_STATES, WorkloadState
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.workloads.pending_queues import CROWD, StoredPendingQueue, listed

_MOST_WORKLOADS = 8


class FirstWorkloads(NamedTuple):
    waiting: list[Workload]
    holding: list[Workload]
    order: str


class ClosingBlockers(NamedTuple):
    shown: list[Workload]
    more: int


def whole_workloads(access: Access, pks: Sequence[int]) -> list[Workload]:
    """Of ids from `access.workloads()`, which are far quicker to sort and skip than wide rows."""
    clusters = {each.pk: each for each in access.visible_clusters}
    by_pk = Workload.objects.in_bulk(pks)
    for each in by_pk.values():
        each.cluster = clusters[each.cluster_id]
    return [by_pk[pk] for pk in pks]


def workload_filter(queue: Queue) -> dict[str, str]:
    if queue.level == Level.LOCAL_QUEUE:
        own = {"namespace": queue.namespace, "local_queue": queue.name}
        return own | {"cluster_queue": queue.parent}  # It may once have led to another.
    return {"cluster_queue": queue.name}


def work_in(access: Access, queue: Queue) -> FirstWorkloads:
    workloads = access.workloads().filter(
        cluster=queue.cluster_id, scheduler=queue.scheduler, **workload_filter(queue)
    )
    line = StoredPendingQueue(queue.installation, workload_filter(queue)["cluster_queue"])
    if (queue.pending or 0) > CROWD:
        in_line = line.queued.filter(scheduling_hash__in=listed(line.record.hashes_in_line))
        keys = (in_line & workloads).order_by("sort_key").values_list("sort_key", flat=True)
        line.up_to = keys[_MOST_WORKLOADS - 1 :].first() or ""
    is_own = {
        scheduling_hash: access.sees(queue.cluster, home[0])
        and (not queue.namespace or home == (queue.namespace, queue.name))
        for scheduling_hash, home in line.local_queues.items()
    }
    pks, scheduling_hashes = line.ordered
    front = list(islice(compress(pks, map(is_own.get, scheduling_hashes)), _MOST_WORKLOADS))
    chosen = Q(pk__in=front)
    if lacking := _MOST_WORKLOADS - len(front):  # Those that are not in line follow.
        rest = workloads.filter(state__in=UNSTARTED_STATES).exclude(pk__in=front)
        chosen |= Q(pk__in=rest.order_by("created_at", "uid").values("pk")[:lacking])
    first = list(access.workloads().filter(chosen).order_by("created_at", "uid"))
    first.sort(key=lambda each: front.index(each.pk) if each.pk in front else len(front))
    line.place(first)
    newest = Coalesce("reserved_at", "admitted_at", "created_at")
    holding = workloads.filter(state__in=HOLDING_STATES).order_by(newest.desc(), "uid")
    order = queue.adapter.words.orders.get(line.record.order.rule, "")
    return FirstWorkloads(
        [each for each in first if each.verdict], list(holding[:_MOST_WORKLOADS]), order
    )


def occupants(access: Access, queue: Queue) -> ClosingBlockers:
    """What keeps a queue from closing. Of other teams' workloads, only their number."""
    in_it = Workload.occupying() & Q(**queue.installation.columns, cluster_queue=queue.name)
    # Those that will never go by themselves come first.
    visible = access.workloads().filter(in_it).alias(runs=Q(state=WorkloadState.ADMITTED))
    shown: list[Workload] = list(visible.order_by("runs", "created_at", "uid")[:_MOST_WORKLOADS])
    return ClosingBlockers(shown, Workload.objects.filter(in_it).count() - len(shown))
