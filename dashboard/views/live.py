"""A workload's live panel: a part of its page that is fetched apart, or a page of its own."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from dashboard.queries.addresses import lookup
from dashboard.queries.lookups.panel import live_panel
from dashboard.views.frame import access_of, render_page


# Not a `page`, whose transaction would stay open while the cluster answers.
@require_safe
@never_cache
def panel(request: HttpRequest, **parts: str) -> HttpResponse:
    access = access_of(request)
    workload = get_object_or_404(access.workloads(), **lookup(parts))
    context = {"workload": workload, "panel": live_panel(access, workload)}
    if "HX-Request" in request.headers:
        return render(request, "parts/live/panel.html", context)
    return render_page(request, "live.html", [workload.cluster], context)
