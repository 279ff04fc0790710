"""The flavor list, and a flavor's page."""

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
from dashboard.views.frame import asked_clusters, asked_page, page_in_time, render_page
from dashboard.views.quotas import bar_of, chosen_row


@page_in_time
def flavor_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = asked_clusters(request, access)
    rows = access.flavors().filter(cluster__in=clusters).order_by("cluster", "name")
    shown = asked_page(request, rows)
    flavors = list(shown)
    attach_users(access, flavors)
    tightest = [chosen_row(flavor_totals(flavor), "") for flavor in flavors]
    found = marks(access, flavors)
    context = {
        "page": shown,
        "lines": [
            (
                flavor,
                bar_of(row) if row else None,
                Counter(each.noun for each in flavor.used_by).items(),
                found[flavor],
            )
            for flavor, row in zip(flavors, tightest, strict=True)
        ],
        "names_cluster": len(clusters) > 1,
        "sees_all": all(map(access.sees_all, clusters)),
        "are_unread": any(
            source.table == Table.FLAVORS and source.kind in each.unread_kinds
            for cluster in clusters
            for each in cluster.installations
            for source in each.adapter.sources
        ),
    }
    return render_page(request, "flavors.html", clusters, context)


@page_in_time
def flavor_page(request: HttpRequest, access: Access, **parts: str) -> HttpResponse:
    flavor = get_object_or_404(access.flavors(), **lookup(parts))
    attach_users(access, [flavor])
    totals = flavor_totals(flavor)
    charts = chart_context(request, flavor, totals)
    users = sorted(flavor.used_by, key=lambda queue: queue.level == Level.COHORT)
    shown = asked_page(request, users)
    attach_quotas(list(shown))
    rows = [(queue, chosen_row(queue.quotas, charts["chart_quota"])) for queue in shown]
    found = marks(access, list(shown))
    context = {
        "flavor": flavor,
        "own_findings": findings_of(access, flavor),
        "sees_all": access.sees_all(flavor.cluster),
        "totals": [bar_of(row) for row in totals],
        "page": shown,
        "users": [
            (queue, use_of(flavor, queue), bar_of(row) if row else None, found[queue])
            for queue, row in rows
        ],
        **charts,
    }
    return render_page(request, "flavor.html", [flavor.cluster], context)
