"""Shows the pages of queues and flavors, and the feed of their changes."""

from collections import Counter
from functools import partial

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.domain.queues import Level, QueueState
from dashboard.domain.stats import WorkloadCounts
from dashboard.domain.workloads import HOLDING_STATES, UNSTARTED_STATES
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.queries.audit import recent_actions, scheduled_windows
from dashboard.queries.filters import ChangeFilters
from dashboard.queries.findings import object_findings, severity_counts
from dashboard.queries.history.changes import attach_actions, change_feed, recent_changes
from dashboard.queries.queues import first_workloads, quotas
from dashboard.queries.queues.cascade import ancestors
from dashboard.queries.routes import route_filter
from dashboard.queries.temporary import temporary_changes
from dashboard.queries.times import BadParameters
from dashboard.queries.workloads.attention import waiting_by_cause
from dashboard.schedulers.base import Table
from dashboard.views.actions.buttons import toolbar
from dashboard.views.base import historical_page, paginate, render_page, requested_clusters
from dashboard.views.cascade import tree_rows, workloads_link
from dashboard.views.charts.data import chart_context
from dashboard.views.quotas import capacity_bar, choose_quota_row, quota_table


@historical_page
def change_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = requested_clusters(request, access)
    filters = ChangeFilters(request.GET, change_feed(access))
    if not filters.is_valid():
        raise BadParameters(filters.errors)
    page = paginate(request, filters.qs)
    attach_actions(access, page)
    is_narrowed = any(map(request.GET.get, ("search", "topic", "name", "from", "to")))
    context = {"page": page, "topics": list(SettingTopic), "is_narrowed": is_narrowed}
    return render_page(request, "changes.html", clusters, context)


@historical_page
def queue_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    queue = get_object_or_404(access.queues(), **route_filter(parts))
    quotas.attach_quotas([queue])
    parents = ancestors(access, queue)
    context = {
        "queue": queue,
        "words": queue.adapter.words,
        "ancestors": parents,
        "quota": quota_table(access, queue),
        "temporary": temporary_changes(access, [queue, *parents]),
        "windows": scheduled_windows([queue, *parents]),
        "audit": recent_actions(access, [queue, *parents]),
        "changes": recent_changes(access, queue),
        "own_findings": object_findings(access, queue, parents),
        "shares": quotas.fair_shares_in(access, queue),
        "differences": _count_mismatches(queue),
        "toolbar": toolbar(access, queue),
        "takes_jobs": queue.level == queue.adapter.named_levels[0],
        **chart_context(request, queue, queue.quotas),
    }
    if shares := context["shares"]:
        context["sharers"] = shares.members if request.GET.get("shares") else shares.at_the_ends
    link = partial(workloads_link, queue.installation, **first_workloads.workload_filter(queue))
    causes = context["causes"] = []
    for tally in waiting_by_cause(queue):
        url = link(cause=tally.cause, blocked=str(tally.is_blocked).lower())
        causes.append((tally, "" if queue.level == Level.COHORT else url))
    if queue.level != Level.LOCAL_QUEUE:
        context["tree"] = tree_rows(request, access, queue.installation, queue)
    if queue.level != Level.COHORT:
        links = {state: link(state) for state in WorkloadCounts._fields}
        context |= first_workloads.read_first_workloads(access, queue)._asdict()
        context["links"] = links | {
            "holding": link(*HOLDING_STATES),
            "waiting": link(*UNSTARTED_STATES, ordering="position"),
        }
    may_hold_misplaced_jobs = queue.level == Level.COHORT and queue.is_named_by_jobs
    if queue.state == QueueState.CLOSING or may_hold_misplaced_jobs:
        context["occupants"] = first_workloads.closing_blockers(access, queue)
        context["all_occupants"] = link(occupies_queue="true")
    return render_page(request, "queue.html", [queue.cluster], context)


def _count_mismatches(queue: Queue) -> list[tuple[str, int]]:
    """Return the states for which the queue's status reports another count than we find."""
    status, words = queue.record.reported, queue.adapter.words
    mismatches = []
    for state, counted in queue.stats.counts._asdict().items():
        reported = getattr(status, state)
        if counted is not None and reported is not None and counted != reported:
            mismatches.append((words.state(state).lower(), reported))
    return mismatches


@historical_page
def flavor_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = requested_clusters(request, access)
    flavors = access.flavors().filter(cluster__in=clusters).order_by("cluster", "name")
    page = paginate(request, flavors)
    quotas.attach_users(access, list(page))
    findings, rows = severity_counts(access, list(page)), []
    for flavor in page:
        tightest = choose_quota_row(quotas.flavor_totals(flavor), "")
        queue_counts = Counter(queue.noun for queue in flavor.used_by).items()
        rows.append((flavor, tightest and capacity_bar(tightest), queue_counts, findings[flavor]))
    are_unread = any(
        source.table == Table.FLAVORS and source.kind in installation.unread_kinds
        for cluster in clusters
        for installation in cluster.installations
        for source in installation.adapter.sources
    )
    context = {"page": page, "rows": rows, "are_unread": are_unread}
    return render_page(request, "flavors.html", clusters, context)


@historical_page
def flavor_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    flavor = get_object_or_404(access.flavors(), **route_filter(parts))
    quotas.attach_users(access, [flavor])
    totals = quotas.flavor_totals(flavor)
    charts = chart_context(request, flavor, totals)
    users = sorted(flavor.used_by, key=lambda queue: queue.level == Level.COHORT)
    page = paginate(request, users)
    quotas.attach_quotas(list(page))
    findings, rows = severity_counts(access, list(page)), []
    for queue in page:
        row = choose_quota_row(queue.quotas, charts["chart_quota"])
        bar = capacity_bar(row) if row else None
        rows.append((queue, quotas.flavor_usage(flavor, queue), bar, findings[queue]))
    context = {
        "flavor": flavor,
        "own_findings": object_findings(access, flavor),
        "totals": [capacity_bar(row) for row in totals],
        "page": page,
        "users": rows,
        **charts,
    }
    return render_page(request, "flavor.html", [flavor.cluster], context)
