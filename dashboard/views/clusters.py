"""The overview of all clusters."""

from django.http import HttpRequest, HttpResponse

from dashboard.models import past
from dashboard.queries.access import Access
from dashboard.queries.findings import open_in
from dashboard.queries.queues.clusters import summaries
from dashboard.views.bars import bar_of
from dashboard.views.frame import page_in_time, render_page


@page_in_time
def overview(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = access.visible_clusters
    if not clusters:
        return render_page(request, "errors/no_cluster.html", [], {})
    lines = [
        {
            "cluster": cluster,
            "error": access.poll_error(cluster),
            "warnings": access.poll_warnings(cluster),
            "sees_all": access.sees_all(cluster),
            "parts": [
                (
                    each,
                    each.tightest and bar_of(each.tightest.row),
                    open_in(access, each.installation),
                )
                for each in parts
            ],
        }
        for cluster, parts in summaries(access, clusters).items()
    ]
    # Each line tells its own health.
    return render_page(request, "clusters.html", clusters if past.shown() else [], {"lines": lines})
