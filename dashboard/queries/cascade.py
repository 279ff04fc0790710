"""The folding tree from cohorts down to workloads, as the rows that are in view."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import Count, QuerySet, Window
from django.db.models.functions import RowNumber

from dashboard.domain.figures import Counts
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import COUNTED_STATES, WorkloadState
from dashboard.models import Installation, Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.lines import attach_lines
from dashboard.queries.quotas import attach_quotas

ROW_BUDGET = 60  # Rows open by themselves only while the tree stays this short.
MOST_CHILDREN = 50
MOST_WORKLOADS = 5  # Of each state, under one local queue.
TOP = "0"

_LEVELS = list(Level)


@dataclass(frozen=True)
class Folding:
    """What the user chose, by row id. In `whole`, TOP stands for the top."""

    opened: frozenset[str] = frozenset()
    shut: frozenset[str] = frozenset()
    whole: frozenset[str] = frozenset()
    search: str = ""


class QueueRow(NamedTuple):
    depth: int
    id: str
    queue: Queue
    can_open: bool
    is_open: bool


class NamespaceRow(NamedTuple):
    """Stands in for a local queue where there are none."""

    depth: int
    id: str
    queue: Queue
    namespace: str
    counts: Counts
    is_open: bool


class WorkloadRow(NamedTuple):
    depth: int
    workload: Workload


class MoreQueues(NamedTuple):
    depth: int
    hidden: int
    under: str


class MoreWorkloads(NamedTuple):
    depth: int
    hidden: int
    place: "Place"


Row = QueueRow | NamespaceRow | WorkloadRow | MoreQueues | MoreWorkloads


class Place(NamedTuple):
    namespace: str
    local_queue: str
    cluster_queue: str


class _Node(NamedTuple):
    pk: int  # A namespace has that of the queue above.
    parent: QueueKey | None
    counts: Counts
    namespace: str = ""

    @property
    def id(self) -> str:
        return f"{self.pk}-{self.namespace}" if self.namespace else str(self.pk)

    def place(self, key: QueueKey) -> Place:
        local_queue = "" if self.namespace else key.name
        return Place(key.namespace, local_queue, self.parent.name if self.parent else "")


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
        if (self.nodes[key].id if key else TOP) in self.folding.whole:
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
        self.open |= {key for key, node in self.nodes.items() if node.id in self.folding.opened}
        self.open -= {key for key, node in self.nodes.items() if node.id in self.folding.shut}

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
    access: Access, installation: Installation, folding: Folding, top: Queue | None = None
) -> list[Row]:
    """All of a scheduler's trees, or only what is under `top`."""
    queues = access.queues().filter(**installation.columns)
    work = access.workloads().filter(**installation.columns, state__in=COUNTED_STATES)
    nodes = _queue_nodes(queues)
    if installation.rules.direct_levels:
        nodes |= _namespace_nodes(work, nodes)
    # An admin starts from the totals; a member from their own work.
    sees_all = access.sees_all(installation.cluster) and not installation.cluster.namespace
    plan = _plan(nodes, folding, top, Level.COHORT if sees_all or top else Level.LOCAL_QUEUE)
    steps = plan.walk()
    shown = queues.in_bulk({nodes[key].pk for _, key, _ in steps if key})
    attach_quotas(list(shown.values()))
    places = {
        key: nodes[key].place(key)
        for _, key, _ in steps
        if key in plan.open and key.level == Level.LOCAL_QUEUE
    }
    workloads = _first_workloads(work, set(places.values()))

    rows: list[Row] = []
    for depth, key, hidden in steps:
        if hidden or not key:
            rows.append(MoreQueues(depth, hidden, nodes[key].id if key else TOP))
            continue
        node, is_open = nodes[key], key in plan.open
        total = sum(filter(None, node.counts)) if key.level == Level.LOCAL_QUEUE else 0
        can_open = bool(total or plan.hierarchy.children[key])
        rows.append(
            NamespaceRow(depth, node.id, shown[node.pk], node.namespace, node.counts, is_open)
            if node.namespace
            else QueueRow(depth, node.id, shown[node.pk], can_open, can_open and is_open)
        )
        if key in places and (listed := workloads.get(places[key])):
            rows += (WorkloadRow(depth + 1, workload) for workload in listed)
            if total > len(listed):
                rows.append(MoreWorkloads(depth + 1, total - len(listed), places[key]))
    return rows


def _queue_nodes(queues: QuerySet[Queue]) -> dict[QueueKey, _Node]:
    return {
        (key := QueueKey(level, name, namespace)): _Node(pk, key.above(parent), Counts(*counts))
        for pk, level, name, namespace, parent, *counts in queues.values_list(
            "pk", "level", "name", "namespace", "parent", "pending", "reserved", "admitted"
        )
    }


def _namespace_nodes(
    work: QuerySet[Workload], queues: dict[QueueKey, _Node]
) -> dict[QueueKey, _Node]:
    by_name = {key.name: key for key in queues}
    sizes: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for queue, namespace, state, size in work.values_list(
        "cluster_queue", "namespace", "state"
    ).annotate(size=Count("*")):
        sizes[queue, namespace][state] = size
    return {
        QueueKey(Level.LOCAL_QUEUE, queue, namespace): _Node(
            queues[above].pk,
            above,
            Counts(*(found.get(state, 0) for state in COUNTED_STATES)),
            namespace,
        )
        for (queue, namespace), found in sizes.items()
        if (above := by_name.get(queue))
    }


def _plan(
    nodes: dict[QueueKey, _Node], folding: Folding, top: Queue | None, deepest: Level
) -> _Plan:
    hierarchy = Hierarchy({key: node.parent for key, node in nodes.items()})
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


def _first_workloads(work: QuerySet[Workload], places: set[Place]) -> dict[Place, list[Workload]]:
    rank = Window(
        RowNumber(),
        partition_by=(*Place._fields, "state"),
        order_by=("line_key", "-priority", "created_at", "uid"),
    )
    near = {f"{field}__in": {getattr(place, field) for place in places} for field in Place._fields}
    first = work.filter(**near).annotate(rank=rank).filter(rank__lte=MOST_WORKLOADS)
    found: defaultdict[Place, list[Workload]] = defaultdict(list)
    for each in sorted(
        first, key=lambda each: (COUNTED_STATES.index(WorkloadState(each.state)), each.rank)
    ):
        found[Place(each.namespace, each.local_queue, each.cluster_queue)].append(each)
    attach_lines(each for own in found.values() for each in own)
    return found
