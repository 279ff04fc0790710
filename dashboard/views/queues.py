"""The page of a cohort, cluster queue or local queue."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from dashboard.domain.figures import Counts
from dashboard.domain.queues import Level
from dashboard.domain.workloads import HOLDING_STATES
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.queries.addresses import address, lookup
from dashboard.queries.lineage import ancestors
from dashboard.queries.quotas import attach_quotas
from dashboard.queries.work import pauses, recent_actions, work_in
from dashboard.views.bars import bar_of
from dashboard.views.charts import chart_context
from dashboard.views.frame import page, render_page
from dashboard.views.tree import tree_context, workloads_link


@page
def queue_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    queue = get_object_or_404(access.queues(), **lookup(parts))
    attach_quotas([queue])
    offered = queue.rules.actions(queue.record) if access.may_act(queue.cluster) else {}
    above = ancestors(access, queue)
    flavor_urls = _flavor_urls(access, queue)
    context = {
        "queue": queue,
        "ancestors": above,
        "sees_all": access.sees_all(queue.cluster),
        "quota_lines": [(bar_of(row), flavor_urls.get(row.flavor)) for row in queue.quotas],
        "pauses": pauses(access, [queue, *above]),
        "differences": _differences(queue),
        "actions": [action for action, is_due in offered.items() if is_due],
        "action_url": address(queue, suffix="-action"),
        **chart_context(request, queue, queue.quotas),
    }
    if queue.level != Level.LOCAL_QUEUE:
        context |= tree_context(request, access, queue.cluster, queue)
    if queue.level != Level.COHORT:
        links = {state: workloads_link(queue, state) for state in Counts._fields}
        context |= {
            **work_in(access, queue)._asdict(),
            "links": links | {"holding": workloads_link(queue, *HOLDING_STATES)},
            "audit": recent_actions(access, queue, above),
        }
    return render_page(request, "queue.html", [queue.cluster], context)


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
