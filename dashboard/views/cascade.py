"""The cascade of one cluster, with a part for each of its schedulers."""

from typing import NamedTuple

from django.http import HttpRequest, HttpResponse

from dashboard.domain.figures import Counts
from dashboard.models import Installation
from dashboard.queries.access import Access
from dashboard.queries.queues.overview import Attention, attention, totals
from dashboard.queries.workloads.attention import MANY_EVICTIONS, UNREADY_AFTER, long_wait
from dashboard.views.bars import slot_choices
from dashboard.views.frame import one_cluster, page_in_time, render_page
from dashboard.views.tree import TreeRow, tree_rows, workloads_link


class Section(NamedTuple):
    installation: Installation
    totals: Counts
    attention: Attention
    tree: list[TreeRow]
    workloads_link: str

    @property
    def has_nominal(self) -> bool:
        return any(row.bar and row.bar.row.nominal is not None for row in self.tree)


@page_in_time
def cascade_page(request: HttpRequest, access: Access) -> HttpResponse:
    cluster = one_cluster(request, access)
    if cluster is None:
        return render_page(request, "errors/no_cluster.html", [], {})
    sections = [
        Section(
            each,
            totals(access, each),
            attention(access, each),
            tree_rows(request, access, each),
            workloads_link(each),
        )
        for each in cluster.installations
    ]
    queues = (row.queue for section in sections for row in section.tree if row.queue)
    context = {
        "cluster": cluster,
        "sees_all": access.sees_all(cluster),
        "sections": sections,
        "limits": {"wait": long_wait(), "unready": UNREADY_AFTER, "evictions": MANY_EVICTIONS},
        "tree_quotas": slot_choices(quota for queue in queues for quota in queue.quotas),
    }
    lasts = not any(section.attention.has_unconfirmed for section in sections)
    return render_page(request, "cascade.html", [cluster], context, lasts=lasts)
