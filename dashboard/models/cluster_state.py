"""Reads rows into the plain records that a scheduler's functions take."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from operator import attrgetter, or_

from django.db.models import Count, Min, Q, QuerySet
from msgspec import json

from dashboard.domain import workloads as workload_records
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.nodes import NodeInfo, NodeUsage
from dashboard.domain.queues import QueueKey
from dashboard.domain.records import SupportRecord
from dashboard.domain.workloads import (
    HOLDING_STATES,
    UNFINISHED_STATES,
    GroupMember,
    WorkloadGroup,
    WorkloadState,
)
from dashboard.models.clusters import Installation
from dashboard.models.fields import as_text
from dashboard.models.nodes import cluster_nodes
from dashboard.models.queue_pods import counts_pods, read_queue_pods, read_unbound_pods
from dashboard.models.queues import Queue
from dashboard.models.support import Flavor, SupportObject, UnreadableObject
from dashboard.models.workloads import MAY_BE_DISPATCHED, Workload
from dashboard.schedulers.cluster_state import ClusterState

_IdAndParent = tuple[int, QueueKey | None]
_GROUPED_BY = (
    *("namespace", "local_queue", "cluster_queue", "state"),
    *("resources", "scheduling_status", "scheduling_hash"),
)


def queue_ids_and_parents(installation: Installation) -> dict[QueueKey, _IdAndParent]:
    """Return the primary key and the parent of each queue that exists."""
    queues = Queue.objects.filter(**installation.columns, deleted_at=None)
    rows = queues.values_list("pk", "level", "name", "namespace", "parent")
    return {
        (key := QueueKey(level, name, namespace)): (pk, key.above(parent))
        for pk, level, name, namespace, parent in rows
    }


def read_cluster_state(
    installation: Installation, queues: Iterable[Queue], workload_filter: Q | None = None
) -> ClusterState:
    """Read the state with these queues, and with the unfinished workloads that pass the filter."""
    return with_queues(read_shared_objects(installation), installation, queues, workload_filter)


def read_shared_objects(installation: Installation) -> ClusterState:
    """Read a state that has only flavors, nodes, and the supporting and unreadable objects."""
    columns = installation.columns
    support: defaultdict[str, dict[str, SupportRecord]] = defaultdict(dict)
    for kind, record in SupportObject.objects.filter(**columns).values_list("kind", "record"):
        support[kind][record.name] = record
    flavors = dict(Flavor.objects.filter(**columns).values_list("name", "record"))
    on_topology = [name for name, flavor in flavors.items() if flavor.topology]
    unreadable = UnreadableObject.objects.filter(**columns).values_list("kind", "namespace", "name")
    queue_pods = cache(partial(read_queue_pods, installation))
    unbound_pods = cache(partial(read_unbound_pods, installation))
    return ClusterState(
        {},
        flavors=flavors,
        support=dict(support),
        unreadable=frozenset(unreadable),
        nodes=cluster_nodes(installation),
        queue_pods=queue_pods if counts_pods(installation) else None,
        unbound_pods=unbound_pods if counts_pods(installation) else None,
        topology_holders=partial(_read_holders_on, installation, on_topology),
        admitted_here=cache(partial(_read_admitted_here, installation)),
    )


def _read_admitted_here(installation: Installation) -> list[WorkloadGroup]:
    rows = Workload.objects.filter(**installation.columns, state=WorkloadState.ADMITTED)
    if not installation.setup.dispatch.is_known_not_to_dispatch:
        rows = rows.exclude(MAY_BE_DISPATCHED)
    return _read_groups(rows)


def _read_holders_on(installation: Installation, flavors: Iterable[str]) -> list[WorkloadGroup]:
    holders = reduce(or_, map(Workload.holds_quota_on, flavors), Q(pk__in=[]))
    return _read_groups(Workload.objects.filter(holders, **installation.columns))


def read_nodes_with_assignments(
    installation: Installation, shared: ClusterState
) -> Mapping[str, NodeInfo] | None:
    """Return each node by name, with what topology assignments put on it as its usage.

    Return None where pods are known, since they tell more, or where nothing tells."""
    assigned_usage = installation.adapter.assigned_usage
    if not assigned_usage or shared.nodes.knows_pods or not installation.knows_workloads:
        return None
    usage = assigned_usage(shared)
    return {
        node.name: NodeInfo(node.record, NodeUsage(usage.get(node.name, {})))
        for node in shared.nodes.all
    }


def with_queues(
    shared: ClusterState, installation: Installation, queues: Iterable[Queue], workloads: Q | None
) -> ClusterState:
    """Add these queues, and the unfinished ones of these workloads, to the shared objects."""
    unfinished = Workload.objects.filter(**installation.columns, state__in=UNFINISHED_STATES)
    return replace(
        shared,
        queues={row.key: row.record for row in queues},
        workloads=[] if workloads is None else _read_groups(unfinished.filter(workloads)),
        setup=installation.setup,
        unread=installation.unread_kinds,
        outdated=installation.outdated_kinds,
    )


def _read_groups(workloads: QuerySet[Workload]) -> list[WorkloadGroup]:
    """Count the workloads that are alike. Equal records become one object, which saves time."""
    columns = (*_GROUPED_BY[:4], as_text("resources"), as_text("scheduling_status"))
    rows = workloads.values_list(*columns, "scheduling_hash")
    decode_resources = cache(json.Decoder(workload_records.WorkloadResources).decode)
    decode_status = cache(json.Decoder(workload_records.SchedulingStatus).decode)
    groups = []
    for row in rows.annotate(size=Count("*"), first=Min("sort_key")):
        namespace, local_queue, queue, state, resources, status, scheduling_hash, size, first = row
        shared = decode_resources(resources), size, decode_status(status), scheduling_hash, first
        groups.append(WorkloadGroup(namespace, local_queue, queue, state, *shared))
    return groups


def read_finished_statuses(installation: Installation) -> ClusterState:
    """Read a state with one empty group for each scheduling status that finished workloads have."""
    state, resources = workload_records.WorkloadState.FINISHED, workload_records.WorkloadResources()
    finished = Workload.objects.filter(**installation.columns, state=state)
    statuses = finished.values_list("scheduling_status", flat=True).order_by().distinct()
    groups = [WorkloadGroup("", "", "", state, resources, 1, status) for status in statuses]
    return ClusterState({}, groups, setup=installation.setup)


def read_members(installation: Installation, groups: Sequence[WorkloadGroup]) -> list[GroupMember]:
    """Name the workloads of these groups, the oldest first. No groups cost no query."""
    if not groups:
        return []
    by_columns = {json.encode(attrgetter(*_GROUPED_BY)(group)): group for group in groups}
    rows = Workload.objects.filter(
        **installation.columns,
        state__in={group.state for group in groups},
        cluster_queue__in={group.cluster_queue for group in groups},
    )
    columns = ("uid", "name", "job_name", "progress", "timeline", *_GROUPED_BY)
    oldest_first, members = rows.order_by("created_at", "pk").values_list(*columns), []
    for uid, name, job_name, progress, timeline, *key in oldest_first:
        if group := by_columns.get(json.encode(key)):
            names = name, job_name, progress.member_of or name
            dated = (step.at for step in timeline if step.is_exact or not step.is_vague)
            last_event_at = max(dated, default=None)
            members.append(GroupMember(group, uid, *names, last_event_at))
    return members


def read_holders(installation: Installation, workload_filter: Q) -> list[WorkloadInfo]:
    """Read the workloads that hold quota, among those that `workload_filter` selects."""
    workload_filter &= Q(state__in=HOLDING_STATES)
    groups = _read_groups(Workload.objects.filter(workload_filter, **installation.columns))
    return read_workload_infos(installation, groups, workload_filter)


def read_workload_infos(
    installation: Installation, groups: Sequence[WorkloadGroup], workload_filter: Q
) -> list[WorkloadInfo]:
    """Read the members of the groups that `read_cluster_state` has given for the same filter."""
    by_columns = {json.encode(attrgetter(*_GROUPED_BY)(group)): group for group in groups}
    unfinished = Workload.objects.filter(**installation.columns, state__in=UNFINISHED_STATES)
    rows = unfinished.filter(workload_filter)
    columns = ("uid", "sort_key", "priority", "created_at", "reserved_at", "admitted_at")
    infos = []
    for row in rows.values_list(*columns, "is_stopping", *_GROUPED_BY):
        uid, sort_key, priority, created_at, reserved_at, admitted_at, is_stopping, *key = row
        group, times = by_columns[json.encode(key)], (created_at, reserved_at, admitted_at)
        infos.append(WorkloadInfo(uid, group, sort_key, priority or 0, *times, is_stopping))
    return infos
