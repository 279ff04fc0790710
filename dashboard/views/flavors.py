"""Shows the list of flavors, and the page of one."""

from collections import Counter

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from dashboard.domain.queues import Level
from dashboard.queries.access import Access
from dashboard.queries.addresses import lookup
from dashboard.queries.findings import findings_of, marks
from dashboard.queries.queues.quotas import attach_quotas, attach_users, flavor_totals, use_of
from dashboard.schedulers.base import Table
from dashboard.views.charts.data import chart_context
from dashboard.views.frame import asked_clusters, asked_page, historical_page, render_page
from dashboard.views.quotas import bar_of, chosen_row


@historical_page
def flavor_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = asked_clusters(request, access)
    flavors = access.flavors().filter(cluster__in=clusters).order_by("cluster", "name")
    page = asked_page(request, flavors)
    attach_users(access, list(page))
    findings, rows = marks(access, list(page)), []
    for flavor in page:
        tightest = chosen_row(flavor_totals(flavor), "")
        queue_counts = Counter(queue.noun for queue in flavor.used_by).items()
        rows.append((flavor, tightest and bar_of(tightest), queue_counts, findings[flavor]))
    context = {
        "page": page,
        "rows": rows,
        "names_cluster": len(clusters) > 1,
        "sees_all": all(map(access.sees_all, clusters)),
        "are_unread": any(
            source.table == Table.FLAVORS and source.kind in installation.unread_kinds
            for cluster in clusters
            for installation in cluster.installations
            for source in installation.adapter.sources
        ),
    }
    return render_page(request, "flavors.html", clusters, context)


@historical_page
def flavor_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    flavor = get_object_or_404(access.flavors(), **lookup(parts))
    attach_users(access, [flavor])
    totals = flavor_totals(flavor)
    charts = chart_context(request, flavor, totals)
    users = sorted(flavor.used_by, key=lambda queue: queue.level == Level.COHORT)
    page = asked_page(request, users)
    attach_quotas(list(page))
    rows = [(queue, chosen_row(queue.quotas, charts["chart_quota"])) for queue in page]
    findings = marks(access, list(page))
    context = {
        "flavor": flavor,
        "own_findings": findings_of(access, flavor),
        "sees_all": access.sees_all(flavor.cluster),
        "totals": [bar_of(row) for row in totals],
        "page": page,
        "users": [
            (queue, use_of(flavor, queue), bar_of(row) if row else None, findings[queue])
            for queue, row in rows
        ],
        **charts,
    }
    return render_page(request, "flavor.html", [flavor.cluster], context)
