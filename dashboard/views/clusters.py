"""What spans clusters: their overview, and the search."""

from django.http import HttpRequest, HttpResponse

from dashboard.models import past
from dashboard.queries.access import Access
from dashboard.queries.filters import MOST_SEARCH
from dashboard.queries.findings import open_in
from dashboard.queries.queues.clusters import summaries
from dashboard.queries.search import job_addresses, search
from dashboard.views.bars import bar_of, chosen_row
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


@page_in_time
def search_page(request: HttpRequest, access: Access) -> HttpResponse:
    words = request.GET.get("search", "").replace("\x00", "").strip()[:MOST_SEARCH]
    found = search(access, words) if words else None
    rows = [(queue, chosen_row(queue.quotas, "")) for queue in found.queues] if found else []
    context = {
        "words": words,
        "found": found,
        "guesses": job_addresses(access, words),
        "queues": [(queue, row and not queue.namespace and bar_of(row)) for queue, row in rows],
    }
    return render_page(request, "search.html", access.visible_clusters, context)
