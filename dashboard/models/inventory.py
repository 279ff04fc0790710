"""From rows to the plain records that a scheduler's rules take."""

from collections import defaultdict
from collections.abc import Iterable

from django.db.models import Count, Min, Q, QuerySet

from dashboard.domain.queues import QueueKey
from dashboard.domain.records import SupportRecord
from dashboard.domain.workloads import ENDED_STATES, WorkloadGroup, WorkloadState
from dashboard.models.clusters import Installation
from dashboard.models.queues import Queue
from dashboard.models.support import Flavor, SupportObject, UnreadableObject
from dashboard.models.workloads import Workload
from dashboard.schedulers.protocol import Inventory

_UNFINISHED = [state for state in WorkloadState if state not in ENDED_STATES]


def queue_places(
    installation: Installation, **where: str
) -> dict[QueueKey, tuple[int, QueueKey | None]]:
    """The row and the parent of each queue that exists."""
    rows = Queue.objects.filter(**installation.columns, **where, deleted_at=None)
    return {
        (key := QueueKey(level, name, namespace)): (pk, key.above(parent))
        for pk, level, name, namespace, parent in rows.values_list(
            "pk", "level", "name", "namespace", "parent"
        )
    }


def read_inventory(installation: Installation, queues: Iterable[Queue], work: Q) -> Inventory:
    own = installation.columns
    states = {each.kind: installation.state_of(each.kind) for each in installation.rules.sources}
    support: defaultdict[str, dict[str, SupportRecord]] = defaultdict(dict)
    for kind, record in SupportObject.objects.filter(**own).values_list("kind", "record"):
        support[kind][record.name] = record
    flavors = Flavor.objects.filter(**own).values_list("name", "record")
    unreadable = UnreadableObject.objects.filter(**own).values_list("kind", "namespace", "name")
    return Inventory(
        queues={row.key: row.record for row in queues},
        workloads=groups_of(Workload.objects.filter(work, **own, state__in=_UNFINISHED)),
        flavors=dict(flavors),
        support=support,
        setup=installation.setup,
        unread=frozenset(kind for kind, state in states.items() if not state.was_read),
        outdated=frozenset(kind for kind, state in states.items() if not state.is_current),
        unreadable=frozenset(unreadable),
    )


def groups_of(workloads: QuerySet[Workload]) -> list[WorkloadGroup]:
    fields = ("namespace", "local_queue", "cluster_queue", "state", "claim", "standing", "shape")
    rows = workloads.values_list(*fields).annotate(size=Count("*"), first=Min("line_key"))
    return [
        WorkloadGroup(space, local, queue, state, claim, size, standing, shape, first)
        for space, local, queue, state, claim, standing, shape, size, first in rows
    ]
