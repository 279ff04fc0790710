"""The page of a cohort, cluster queue or local queue."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from dashboard.domain.figures import Counts
from dashboard.domain.queues import Level
from dashboard.domain.workloads import HOLDING_STATES, WorkloadState
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.queries.addresses import address, lookup
from dashboard.queries.lineage import ancestors
from dashboard.queries.quotas import attach_quotas
from dashboard.views.bars import bar_of
from dashboard.views.charts import chart_context
from dashboard.views.frame import page, render_page
from dashboard.views.tree import tree_context, workloads_link

_MOST_WORKLOADS = 8
_MOST_ENTRIES = 5


@page
def queue_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    queue = get_object_or_404(access.queues(), **lookup(parts))
    attach_quotas([queue])
    offered = queue.rules.actions(queue.record) if access.may_act(queue.cluster) else {}
    flavor_urls = _flavor_urls(access, queue)
    context = {
        "queue": queue,
        "ancestors": ancestors(access, queue),
        "sees_all": access.sees_all(queue.cluster),
        "quota_lines": [(bar_of(row), flavor_urls.get(row.flavor)) for row in queue.quotas],
        "differences": _differences(queue),
        "actions": [action for action, is_due in offered.items() if is_due],
        "action_url": address(queue, suffix="-action"),
        **chart_context(request, queue, queue.quotas),
    }
    if queue.level != Level.LOCAL_QUEUE:
        context |= tree_context(request, access, queue.cluster, queue)
    if queue.level != Level.COHORT:
        context |= _work(access, queue)
    return render_page(request, "queue.html", [queue.cluster], context)


def _work(access: Access, queue: Queue) -> dict[str, Any]:
    workloads = access.workloads().filter(cluster=queue.cluster_id, scheduler=queue.scheduler)
    if queue.level == Level.LOCAL_QUEUE:
        workloads = workloads.filter(namespace=queue.namespace, local_queue=queue.name)
    else:
        workloads = workloads.filter(cluster_queue=queue.name)
    waiting = workloads.filter(state=WorkloadState.PENDING).order_by(
        "-priority", "created_at", "uid"
    )
    holding = workloads.filter(state__in=HOLDING_STATES).order_by("-reserved_at", "uid")
    return {
        "waiting": list(waiting[:_MOST_WORKLOADS]),
        "holding": list(holding[:_MOST_WORKLOADS]),
        "links": {
            "holding": workloads_link(queue, *HOLDING_STATES),
            **{state: workloads_link(queue, state) for state in Counts._fields},
        },
        "audit": list(queue.audit.order_by("-pk")[:_MOST_ENTRIES]),
    }


def _differences(queue: Queue) -> list[tuple[str, int]]:
    """Where the scheduler's own status gives another count than its workloads do."""
    reported = queue.record.reported
    theirs = Counts(reported.pending, reported.reserved, reported.admitted)
    return [
        (name, their_count)
        for name, ours, their_count in zip(
            Counts._fields, queue.figures.counts, theirs, strict=True
        )
        if ours is not None and their_count is not None and ours != their_count
    ]


def _flavor_urls(access: Access, queue: Queue) -> dict[str | None, str]:
    flavors = access.flavors().filter(
        cluster=queue.cluster_id,
        scheduler=queue.scheduler,
        name__in={row.flavor for row in queue.quotas},
    )
    return {flavor.name: address(flavor) for flavor in flavors}
