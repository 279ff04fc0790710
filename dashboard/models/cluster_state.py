"""From rows to the plain records that a scheduler's rules take."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from django.db.models import Count, Min, Q, QuerySet
from msgspec import json

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.queues import QueueKey
from dashboard.domain.records import SupportRecord
from dashboard.domain.workloads import (
    HOLDING_STATES,
    UNFINISHED_STATES,
    SchedulingStatus,
    WorkloadGroup,
    WorkloadResources,
)
from dashboard.models.clusters import Installation
from dashboard.models.fields import as_text
from dashboard.models.queues import Queue
from dashboard.models.support import Flavor, SupportObject, UnreadableObject
from dashboard.models.workloads import Workload
from dashboard.schedulers.cluster_state import ClusterState

_GROUPED_BY = (
    "namespace",
    "local_queue",
    "cluster_queue",
    "state",
    "resources",
    "scheduling_status",
    "scheduling_hash",
)


def queue_places(installation: Installation) -> dict[QueueKey, tuple[int, QueueKey | None]]:
    """The row and the parent of each queue that exists."""
    rows = Queue.objects.filter(**installation.columns, deleted_at=None)
    return {
        (key := QueueKey(level, name, namespace)): (pk, key.above(parent))
        for pk, level, name, namespace, parent in rows.values_list(
            "pk", "level", "name", "namespace", "parent"
        )
    }


def read_cluster_state(
    installation: Installation, queues: Iterable[Queue], work: Q | None = None
) -> ClusterState:
    """With these queues, and the unfinished workloads that `work` selects, if it is given."""
    return with_queues(read_shared(installation), installation, queues, work)


def read_shared(installation: Installation) -> ClusterState:
    """Only the flavors, and the supporting and unreadable objects."""
    own = installation.columns
    support: defaultdict[str, dict[str, SupportRecord]] = defaultdict(dict)
    for kind, record in SupportObject.objects.filter(**own).values_list("kind", "record"):
        support[kind][record.name] = record
    flavors = Flavor.objects.filter(**own).values_list("name", "record")
    unreadable = UnreadableObject.objects.filter(**own).values_list("kind", "namespace", "name")
    return ClusterState(
        {}, flavors=dict(flavors), support=dict(support), unreadable=frozenset(unreadable)
    )


def with_queues(
    shared: ClusterState, installation: Installation, queues: Iterable[Queue], work: Q | None
) -> ClusterState:
    unfinished = Workload.objects.filter(**installation.columns, state__in=UNFINISHED_STATES)
    return replace(
        shared,
        queues={row.key: row.record for row in queues},
        workloads=[] if work is None else _groups_of(unfinished.filter(work)),
        setup=installation.setup,
        unread=installation.unread_kinds,
        outdated=installation.outdated_kinds,
    )


def _groups_of(workloads: QuerySet[Workload]) -> list[WorkloadGroup]:
    """Groups with equal claims get the same object, which saves much work on them later."""
    columns = (
        as_text(each) if each in ("resources", "scheduling_status") else each
        for each in _GROUPED_BY
    )
    rows = workloads.values_list(*columns).annotate(size=Count("*"), first=Min("sort_key"))
    claims, scheduling_statuses = (
        cache(json.Decoder(WorkloadResources).decode),
        cache(json.Decoder(SchedulingStatus).decode),
    )
    return [
        WorkloadGroup(
            space,
            local,
            queue,
            state,
            claims(resources),
            size,
            scheduling_statuses(own),
            scheduling_hash,
            first,
        )
        for space, local, queue, state, resources, own, scheduling_hash, size, first in rows
    ]


def read_holders(installation: Installation, work: Q) -> list[WorkloadInfo]:
    """Read the workloads that hold quota, among those that `work` selects."""
    work &= Q(state__in=HOLDING_STATES)
    groups = _groups_of(Workload.objects.filter(work, **installation.columns))
    return read_workload_infos(installation, groups, work)


def read_workload_infos(
    installation: Installation, groups: Sequence[WorkloadGroup], work: Q
) -> list[WorkloadInfo]:
    """The members of the groups that `read_inventory` has given for the same `work`."""

    def columns_of(group: WorkloadGroup) -> bytes:
        return json.encode([getattr(group, name) for name in _GROUPED_BY])

    by_columns = {columns_of(each): each for each in groups}
    rows = Workload.objects.filter(work, **installation.columns, state__in=UNFINISHED_STATES)
    own = ("uid", "sort_key", "priority", "created_at", "reserved_at", "admitted_at", "is_stopping")
    return [
        WorkloadInfo(
            uid,
            by_columns[json.encode(shared)],
            key,
            priority or 0,
            made,
            reserved,
            admitted,
            stops,
        )
        for uid, key, priority, made, reserved, admitted, stops, *shared in rows.values_list(
            *own, *_GROUPED_BY
        )
    ]
