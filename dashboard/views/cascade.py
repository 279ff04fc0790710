"""The cascade of one cluster, with a part for each of its schedulers."""

from typing import NamedTuple

from django.http import HttpRequest, HttpResponse

from dashboard.domain.figures import WorkloadCounts
from dashboard.models import Installation, Queue
from dashboard.queries.access import Access
from dashboard.queries.queues.overview import Attention, attention, totals
from dashboard.queries.temporary import temporary_changes
from dashboard.queries.workloads.attention import MANY_EVICTIONS, UNREADY_AFTER, long_wait
from dashboard.schedulers.sources import Table
from dashboard.views.actions.words import Shortcut, restarts
from dashboard.views.bars import flavor_resource_choices
from dashboard.views.frame import one_cluster, page_in_time, render_page
from dashboard.views.tree import TreeRow, tree_rows, workloads_link


class CascadeSection(NamedTuple):
    installation: Installation
    totals: WorkloadCounts
    attention: Attention
    tree: list[TreeRow]
    workloads_link: str
    stopped: list[tuple[Queue, list[Shortcut], bool]]  # The queues that need attention.

    @property
    def links(self) -> dict[str, str]:
        return {state: workloads_link(self.installation, state) for state in WorkloadCounts._fields}

    @property
    def has_nominal(self) -> bool:
        return any(row.bar and row.bar.row.nominal is not None for row in self.tree)


@page_in_time
def cascade_page(request: HttpRequest, access: Access) -> HttpResponse:
    cluster = one_cluster(request, access)
    if cluster is None:
        return render_page(request, "errors/no_cluster.html", [], {})
    sections = [_section(request, access, each) for each in cluster.installations]
    queues = (row.queue for section in sections for row in section.tree if row.queue)
    context = {
        "cluster": cluster,
        "sees_all": access.sees_all(cluster),
        "sections": sections,
        "has_flavors": any(
            source.table == Table.FLAVORS
            for each in cluster.installations
            for source in each.adapter.sources
        ),
        "limits": {"wait": long_wait(), "unready": UNREADY_AFTER, "evictions": MANY_EVICTIONS},
        "tree_quotas": flavor_resource_choices(quota for queue in queues for quota in queue.quotas),
    }
    lasts = not any(section.attention.has_unconfirmed for section in sections)
    return render_page(request, "cascade.html", [cluster], context, lasts=lasts)


def _section(request: HttpRequest, access: Access, installation: Installation) -> CascadeSection:
    needs = attention(access, installation)
    temporary = temporary_changes(access, needs.queues)
    return CascadeSection(
        installation,
        totals(access, installation),
        needs,
        tree_rows(request, access, installation),
        workloads_link(installation),
        [
            (queue, restarts(access, queue, temporary), temporary.of(queue).is_shrinking)
            for queue in needs.queues
        ],
    )
