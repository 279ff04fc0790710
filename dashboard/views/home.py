from django.http import Http404, HttpRequest, HttpResponse

from dashboard.queries.access import Access
from dashboard.queries.overview import attention, totals
from dashboard.views.frame import page, render_page
from dashboard.views.tree import tree_context


@page
def home(request: HttpRequest, access: Access) -> HttpResponse:
    clusters = access.visible_clusters
    name = request.GET.get("cluster")
    candidates = [each for each in clusters if name in (None, "", each.name)]
    if name and not candidates:
        raise Http404
    if not clusters:
        return render_page(request, "empty.html", [], {"has_role": bool(access.grants)})
    # By default one that is alive, and has something to show.
    cluster = min(candidates, key=lambda each: (not each.polled_at, each.is_stale, each.is_dump))
    context = {
        "cluster": cluster,
        "clusters": clusters,
        "sees_all": access.sees_all(cluster),
        "totals": totals(access, cluster),
        "attention": attention(access, cluster),
        **tree_context(request, access, cluster),
    }
    return render_page(request, "cascade.html", [cluster], context)
