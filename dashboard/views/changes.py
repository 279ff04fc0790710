"""The feed of changes to queues."""

from django.http import HttpRequest, HttpResponse

from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.queries.access import Access
from dashboard.queries.filters import ChangeFilters
from dashboard.queries.history.changes import attach_actions, feed
from dashboard.queries.times import BadParameters
from dashboard.views.frame import asked_clusters, asked_page, page_in_time, render_page


@page_in_time
def change_list(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = asked_clusters(request, access)
    filters = ChangeFilters(request.GET, feed(access))
    if not filters.is_valid():
        raise BadParameters(filters.errors)
    shown = asked_page(request, filters.qs)
    attach_actions(access, shown)
    context = {
        "page": shown,
        "topics": list(SettingTopic),
        "names_cluster": len(clusters) > 1,
        "is_narrowed": any(
            request.GET.get(name) for name in ("search", "topic", "name", "from", "to")
        ),
    }
    return render_page(request, "changes.html", clusters, context)
