"""Finds the queues that wait for room in a topology, which workloads of any tree can take."""

from functools import cache

from msgspec import json

from dashboard.collect.bulk import batched
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.pending_queues import RequestRange
from dashboard.domain.placement import Placement
from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Capacity, Flavor, Node, PendingQueue
from dashboard.models.fields import as_text


def queues_waiting_on_changed_nodes(scope: PollScope, changes: ChangeSet) -> set[QueueKey]:
    """Return the cluster queues in which a cause depends on room that has been taken or freed."""
    if not (flavors := _with_new_assignments(scope, changes) | _with_new_pods(scope, changes)):
        return set()
    watched = set(map(RequestRange.for_nodes_of, flavors))

    @cache  # Many queues have the same ranges.
    def is_watching(ranges: str) -> bool:
        return not watched.isdisjoint(json.decode(ranges, type=list[RequestRange]))

    rows = scope.rows(PendingQueue).values_list("name", as_text("request_ranges"))
    return {QueueKey(Level.CLUSTER_QUEUE, name) for name, ranges in rows if is_watching(ranges)}


def _with_new_assignments(scope: PollScope, changes: ChangeSet) -> set[str]:
    """Return the flavors on which assignments have changed, and those that share their nodes."""
    if not (flavors := changes.flavors_with_new_assignments):
        return set()
    records = scope.rows(Capacity).filter(flavor__in=flavors).values_list("record", flat=True)
    return flavors.union(*(record.flavor.shares_nodes_with for record in records))


def _with_new_pods(scope: PollScope, changes: ChangeSet) -> set[str]:
    """Return the flavors with a topology on whose nodes a pod has come or gone."""
    if not (changes.nodes_with_new_usage and scope.adapter.topology_levels):
        return set()
    flavors = scope.rows(Flavor).values_list("record", flat=True)
    selectors = {
        flavor.name: Placement(flavor.node_labels) for flavor in flavors if flavor.topology
    }
    if not selectors:
        return set()
    rows = Node.objects.filter(cluster=scope.cluster).values_list("record", flat=True)
    nodes = [
        node
        for names in batched(changes.nodes_with_new_usage)
        for node in rows.filter(name__in=names)
    ]
    return {
        name
        for name, selector in selectors.items()
        if any(node.is_selected_by(selector) for node in nodes)
    }
