"""Reads the first few workloads of a queue, for its page."""

from collections.abc import Sequence
from itertools import compress, islice
from typing import NamedTuple

from django.db.models import Q
from django.db.models.functions import Coalesce

from dashboard.domain.queues import Level
from dashboard.domain.workloads import HOLDING_STATES, UNSTARTED_STATES, WorkloadState
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.workloads.pending_queues import LARGE_QUEUE, StoredPendingQueue, sql_list

_MAX_WORKLOADS = 8


class FirstWorkloads(NamedTuple):
    waiting: list[Workload]
    holding: list[Workload]
    order: str


class ClosingBlockers(NamedTuple):
    shown: list[Workload]
    more: int


def load_workloads(access: Access, pks: Sequence[int]) -> list[Workload]:
    """Load workloads in the order of these ids, which must come from `access.workloads()`.

    Callers select ids first because those are far quicker to sort and skip than wide rows."""
    clusters = {cluster.pk: cluster for cluster in access.visible_clusters}
    by_pk = Workload.objects.in_bulk(pks)
    for workload in by_pk.values():
        workload.cluster = clusters[workload.cluster_id]
    return [by_pk[pk] for pk in pks]


def workload_filter(queue: Queue) -> dict[str, str]:
    if queue.level == Level.LOCAL_QUEUE:
        columns = {"namespace": queue.namespace, "local_queue": queue.name}
        return columns | {"cluster_queue": queue.parent}  # It may once have had another parent.
    return {"cluster_queue": queue.name}


def read_first_workloads(access: Access, queue: Queue) -> FirstWorkloads:
    """Return the workloads at the front of the queue, and the newest that hold its quota."""
    columns = workload_filter(queue)
    workloads = access.workloads().filter(**queue.installation.columns, **columns)
    pending = StoredPendingQueue(queue.installation, columns["cluster_queue"])
    if (queue.pending or 0) > LARGE_QUEUE:  # Read only as far as the last workload to show.
        queued = pending.queued.filter(scheduling_hash__in=sql_list(pending.record.queued_hashes))
        keys = (queued & workloads).order_by("sort_key").values_list("sort_key", flat=True)
        pending.last_sort_key = keys[_MAX_WORKLOADS - 1 :].first() or ""
    is_shown = {
        scheduling_hash: access.sees(queue.cluster, namespace)
        and (not queue.namespace or (namespace, name) == (queue.namespace, queue.name))
        for scheduling_hash, (namespace, name) in pending.local_queues.items()
    }
    pks, scheduling_hashes = pending.ordered
    front = list(islice(compress(pks, map(is_shown.get, scheduling_hashes)), _MAX_WORKLOADS))
    chosen = Q(pk__in=front)
    if missing := _MAX_WORKLOADS - len(front):  # The workloads with no position follow.
        unplaced = workloads.filter(state__in=UNSTARTED_STATES).exclude(pk__in=front)
        chosen |= Q(pk__in=unplaced.order_by("created_at", "uid").values("pk")[:missing])
    first = list(access.workloads().filter(chosen).order_by("created_at", "uid"))
    first.sort(key=lambda row: front.index(row.pk) if row.pk in front else len(front))
    pending.set_causes_and_positions(first)
    access.links.attach(first)
    newest = Coalesce("reserved_at", "admitted_at", "created_at")
    holding = workloads.filter(state__in=HOLDING_STATES).order_by(newest.desc(), "uid")
    order = queue.adapter.words.orders.get(pending.record.order.rule, "")
    waiting = [workload for workload in first if workload.pending_cause]
    return FirstWorkloads(waiting, list(holding[:_MAX_WORKLOADS]), order)


def closing_blockers(access: Access, queue: Queue) -> ClosingBlockers:
    """Return the workloads that keep a queue from closing. Other teams' are only counted."""
    in_queue = Workload.occupying() & Q(**queue.installation.columns, cluster_queue=queue.name)
    # Workloads that are not running will never go by themselves, so they come first.
    visible = access.workloads().filter(in_queue).alias(runs=Q(state=WorkloadState.ADMITTED))
    shown: list[Workload] = list(visible.order_by("runs", "created_at", "uid")[:_MAX_WORKLOADS])
    return ClosingBlockers(shown, Workload.objects.filter(in_queue).count() - len(shown))
