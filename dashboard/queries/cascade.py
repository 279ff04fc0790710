"""The folding tree from cohorts down to workloads, as the rows that are in view."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import Q, QuerySet, Window
from django.db.models.functions import RowNumber

from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import COUNTED_STATES, WorkloadState
from dashboard.models import Cluster, Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.quotas import attach_quotas
from dashboard.queries.work import BY_PRIORITY_THEN_AGE

ROW_BUDGET = 60  # Rows open by themselves only while the tree stays this short.
MOST_CHILDREN = 50
MOST_WORKLOADS = 5  # Of each state, under one local queue.

_LEVELS = list(Level)


@dataclass(frozen=True)
class Folding:
    """What the user chose, by queue id. In `whole`, 0 stands for the top."""

    opened: frozenset[int] = frozenset()
    shut: frozenset[int] = frozenset()
    whole: frozenset[int] = frozenset()
    search: str = ""


@dataclass
class QueueRow:
    depth: int
    queue: Queue
    can_open: bool
    is_open: bool


class WorkloadRow(NamedTuple):
    depth: int
    workload: Workload


class MoreRow(NamedTuple):
    depth: int
    hidden: int
    under: Queue | None


Row = QueueRow | WorkloadRow | MoreRow


class _Node(NamedTuple):
    pk: int
    parent: str
    workloads: int


@dataclass
class _Plan:
    """The shape of one scheduler's tree, worked out before any full row is read."""

    nodes: dict[QueueKey, _Node]
    hierarchy: Hierarchy
    folding: Folding
    tops: list[QueueKey]
    kept: set[QueueKey]
    open: set[QueueKey] = field(default_factory=set)

    def children(self, key: QueueKey | None) -> tuple[list[QueueKey], int]:
        """Those that are shown, and how many more there are."""
        keys = [
            each
            for each in (self.hierarchy.children[key] if key else self.tops)
            if each in self.kept
        ]
        keys.sort(key=lambda each: (_LEVELS.index(Level(each.level)), each.namespace, each.name))
        if (self.nodes[key].pk if key else 0) in self.folding.whole:
            return keys, 0
        return keys[:MOST_CHILDREN], max(0, len(keys) - MOST_CHILDREN)

    def unfold(self, leading_to_matches: set[QueueKey], deepest: Level) -> None:
        """Opens whole generations while they fit. The user's choices move no other row."""
        generation = self.children(None)[0][:MOST_CHILDREN]
        rows = len(generation)
        while generation:
            generation = [
                key
                for key in generation
                if _LEVELS.index(Level(key.level)) <= _LEVELS.index(deepest)
            ]
            below = [child for key in generation for child in self.children(key)[0][:MOST_CHILDREN]]
            rows += len(below)
            if rows > ROW_BUDGET:
                break
            self.open.update(generation)
            generation = below
        self.open |= leading_to_matches
        self.open |= {key for key, node in self.nodes.items() if node.pk in self.folding.opened}
        self.open -= {key for key, node in self.nodes.items() if node.pk in self.folding.shut}

    def walk(self) -> list[tuple[int, QueueKey | None, int]]:
        """Depth, queue and 0; or depth, parent and the number of its children left out."""
        steps = []
        stack = self._below(None, 0)
        while stack:
            depth, key, hidden = step = stack.pop()
            steps.append(step)
            if key in self.open and not hidden:
                stack += self._below(key, depth + 1)
        return steps

    def _below(self, key: QueueKey | None, depth: int) -> list[tuple[int, QueueKey | None, int]]:
        shown, hidden = self.children(key)
        more = [(depth, key, hidden)] if hidden else []
        return [*more, *((depth, child, 0) for child in reversed(shown))]


def cascade(
    access: Access, cluster: Cluster, folding: Folding, top: Queue | None = None
) -> list[Row]:
    """All of a cluster's trees, or only what is under `top`."""
    schedulers = [top.scheduler] if top else cluster.schedulers
    return [
        row for scheduler in schedulers for row in _rows(access, cluster, scheduler, folding, top)
    ]


def _rows(
    access: Access, cluster: Cluster, scheduler: str, folding: Folding, top: Queue | None
) -> list[Row]:
    queues = access.queues().filter(cluster=cluster, scheduler=scheduler)
    # An admin starts from the totals; a member from their own work.
    deepest = Level.COHORT if access.sees_all(cluster) or top else Level.LOCAL_QUEUE
    plan = _plan(queues, folding, top, deepest)
    steps = plan.walk()
    shown = queues.in_bulk([plan.nodes[key].pk for _, key, _ in steps if key])
    attach_quotas(list(shown.values()))
    unfolded = [key for _, key, _ in steps if key in plan.open and key.level == Level.LOCAL_QUEUE]
    workloads = _first_workloads(
        access.workloads().filter(cluster=cluster, scheduler=scheduler), unfolded
    )

    rows: list[Row] = []
    for depth, key, hidden in steps:
        queue = shown[plan.nodes[key].pk] if key else None
        if hidden or not (key and queue):
            rows.append(MoreRow(depth, hidden, queue))
            continue
        total = plan.nodes[key].workloads if key.level == Level.LOCAL_QUEUE else 0
        can_open = bool(total or plan.hierarchy.children[key])
        rows.append(QueueRow(depth, queue, can_open, can_open and key in plan.open))
        if listed := workloads.get((key, queue.parent)):
            rows += (WorkloadRow(depth + 1, workload) for workload in listed)
            if total > len(listed):
                rows.append(MoreRow(depth + 1, total - len(listed), queue))
    return rows


def _plan(queues: QuerySet[Queue], folding: Folding, top: Queue | None, deepest: Level) -> _Plan:
    nodes = {
        QueueKey(level, name, namespace): _Node(pk, parent, sum(filter(None, counts)))
        for pk, level, name, namespace, parent, *counts in queues.values_list(
            "pk", "level", "name", "namespace", "parent", "pending", "reserved", "admitted"
        )
    }
    hierarchy = Hierarchy({key: key.above(node.parent) for key, node in nodes.items()})
    kept, leading = set(nodes), set[QueueKey]()
    if wanted := folding.search.lower().strip():
        matches = [key for key in nodes if wanted in f"{key.namespace}/{key.name}".lower()]
        leading = hierarchy.above(
            hierarchy.parent[key] for key in matches if key in hierarchy.parent
        )
        kept = leading | set(hierarchy.below(_topmost(matches, hierarchy)))
    plan = _Plan(
        nodes, hierarchy, folding, hierarchy.children[top.key] if top else hierarchy.roots, kept
    )
    plan.unfold(leading if len(leading) <= ROW_BUDGET else set(), deepest)
    return plan


def _topmost(keys: list[QueueKey], hierarchy: Hierarchy) -> list[QueueKey]:
    among = set(keys)
    return [key for key in keys if among.isdisjoint(hierarchy.path(key)[1:])]


def _first_workloads(
    workloads: QuerySet[Workload], local_queues: Iterable[QueueKey]
) -> dict[tuple[QueueKey, str], list[Workload]]:
    """By local queue and cluster queue."""
    wanted = set(local_queues)
    rank = Window(
        RowNumber(),
        partition_by=("namespace", "local_queue", "cluster_queue", "state"),
        order_by=BY_PRIORITY_THEN_AGE,
    )
    first = (
        workloads.filter(
            Q(
                namespace__in={key.namespace for key in wanted},
                local_queue__in={key.name for key in wanted},
            ),
            state__in=COUNTED_STATES,
        )
        .annotate(rank=rank)
        .filter(rank__lte=MOST_WORKLOADS)
    )
    found: defaultdict[tuple[QueueKey, str], list[Workload]] = defaultdict(list)
    for workload in sorted(
        first, key=lambda each: (COUNTED_STATES.index(WorkloadState(each.state)), each.rank)
    ):
        if (key := QueueKey(Level.LOCAL_QUEUE, workload.local_queue, workload.namespace)) in wanted:
            found[key, workload.cluster_queue].append(workload)
    return found
