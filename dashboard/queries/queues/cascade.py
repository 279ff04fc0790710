"""The folding tree from cohorts down to workloads, as the rows that are in view."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product, takewhile
from typing import NamedTuple

from django.db.models import Count, QuerySet

from dashboard.domain.queues import Hierarchy, Level, QueueKey
from dashboard.domain.stats import WorkloadCounts
from dashboard.domain.workloads import COUNTED_STATES, WorkloadState
from dashboard.models import Installation, Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.outline import (
    QueueIndex,
    hierarchy_above,
    own_rows,
)
from dashboard.queries.queues.first_workloads import whole_workloads
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.queries.workloads.pending_queues import CROWD, attach_lines

ROW_BUDGET = 60  # Rows open by themselves only while the tree stays this short.
MAX_CHILDREN = 50
MAX_MATCHES = 30
MAX_WORKLOADS = 5  # Of each state, under one local queue.
TOP = "0"
_LEVELS = list(Level)


def ancestors(access: Access, of: Queue | Workload) -> list[Queue]:
    """From the root down."""
    if isinstance(of, Workload):
        local = QueueKey(Level.LOCAL_QUEUE, of.local_queue, of.namespace)
        start: QueueKey | None = QueueKey(Level.CLUSTER_QUEUE, of.cluster_queue)
    else:
        local, start = None, of.key.above(of.parent)
    visible = access.outline(of.installation)
    if isinstance(of, Workload):
        named = (QueueKey(level, of.cluster_queue) for level in of.adapter.named_levels)
        start = next((key for key in named if key in visible), start)
    path = []
    if start and start in visible:
        path = list(
            takewhile(visible.__contains__, hierarchy_above(of.installation, [start]).path(start))
        )
    keys = [key for key in [*reversed(path), local] if key and key in visible]
    rows = own_rows(of.installation, keys)
    return [rows[key] for key in keys if rows[key] != of]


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
    counts: WorkloadCounts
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
    place: "WorkloadListFilter"


Row = QueueRow | NamespaceRow | WorkloadRow | MoreQueues | MoreWorkloads


class WorkloadListFilter(NamedTuple):
    namespace: str
    local_queue: str
    cluster_queue: str


class _TreeNode(NamedTuple):
    pk: int  # A namespace has that of the queue above.
    parent: QueueKey | None
    counts: WorkloadCounts
    namespace: str = ""

    @property
    def id(self) -> str:
        return f"{self.pk}-{self.namespace}" if self.namespace else str(self.pk)

    def place(self, key: QueueKey) -> WorkloadListFilter:
        local_queue = "" if self.namespace else key.name
        return WorkloadListFilter(
            key.namespace, local_queue, self.parent.name if self.parent else ""
        )


@dataclass
class _TreeLayout:
    """The shape of one scheduler's tree, worked out before any full row is read."""

    nodes: dict[QueueKey, _TreeNode]
    hierarchy: Hierarchy
    folding: Folding
    tops: list[QueueKey]
    kept: set[QueueKey]
    unread: Mapping[QueueKey, int]  # How many cluster queues of a cohort are not among the nodes.
    open: set[QueueKey] = field(default_factory=set)
    more_matches: int = 0

    def children(self, key: QueueKey | None) -> tuple[list[QueueKey], int]:
        """Those that are shown, and how many more there are."""
        keys = [
            each
            for each in (self.hierarchy.children[key] if key else self.tops)
            if each in self.kept
        ]
        keys.sort(key=_order)
        if (self.nodes[key].id if key else TOP) in self.folding.whole:
            return keys, 0
        return keys[:MAX_CHILDREN], max(0, len(keys) - MAX_CHILDREN)

    def size(self, key: QueueKey) -> int:
        children = self.hierarchy.children[key]
        return sum(each in self.kept for each in children) + self.unread.get(key, 0)

    def unfold(self, leading_to_matches: set[QueueKey], deepest: Level) -> None:
        """Opens whole generations while they fit. The user's choices move no other row."""
        generation = self.children(None)[0][:MAX_CHILDREN]
        rows = len(generation)
        while generation:
            generation = [
                key
                for key in generation
                if _LEVELS.index(Level(key.level)) <= _LEVELS.index(deepest)
            ]
            below = [child for key in generation for child in self.children(key)[0][:MAX_CHILDREN]]
            rows += sum(min(MAX_CHILDREN, self.size(key)) for key in generation)
            if rows > ROW_BUDGET:
                break
            self.open.update(generation)
            generation = below
        self.open |= leading_to_matches
        self.open |= self._named(self.folding.opened)
        self.open -= self._named(self.folding.shut)

    def _named(self, ids: frozenset[str]) -> set[QueueKey]:
        return {key for key, node in self.nodes.items() if node.id in ids} if ids else set()

    def walk(self) -> list[tuple[int, QueueKey | None, int]]:
        """Depth, queue and 0; or depth, parent and the number of its children left out."""
        steps = []
        stack = self._below(None, 0)
        while stack:
            depth, key, hidden = step = stack.pop()
            steps.append(step)
            if key in self.open and not hidden:
                stack += self._below(key, depth + 1)
        return [*steps, (0, None, self.more_matches)] if self.more_matches else steps

    def _below(self, key: QueueKey | None, depth: int) -> list[tuple[int, QueueKey | None, int]]:
        shown, hidden = self.children(key)
        more = [(depth, key, hidden)] if hidden else []
        return [*more, *((depth, child, 0) for child in reversed(shown))]


def cascade(
    access: Access, installation: Installation, folding: Folding, top: Queue | None = None
) -> list[Row]:
    """All of a scheduler's trees, or only what is under `top`, which has its quotas."""
    queues = access.outline(installation)
    work = access.workloads().filter(**installation.columns, state__in=COUNTED_STATES)
    # An admin starts from the totals; a member from their own work.
    sees_all = access.sees_all(installation.cluster) and not installation.cluster.namespace
    deepest = Level.COHORT if sees_all or top else Level.LOCAL_QUEUE
    namespace_nodes = partial(_namespace_nodes, work, installation.adapter.named_levels)
    if deepest == Level.COHORT and not folding.search:
        plan = _plan_from_above(queues, namespace_nodes, folding, top)
    else:
        nodes = _queue_nodes(queues, queues)
        plan = _plan(nodes | namespace_nodes(nodes), folding, top, deepest, {})
    nodes = plan.nodes
    steps = plan.walk()
    shown = {top.pk: top} if top else {}
    keys = (
        node.parent if node.namespace else key
        for _, key, _ in steps
        if key and (node := nodes[key]).pk not in shown
    )
    others = own_rows(installation, filter(None, keys)).values()
    attach_quotas(list(others))
    shown |= {each.pk: each for each in others}
    places = {
        key: nodes[key].place(key)
        for _, key, _ in steps
        if key in plan.open and key.level == Level.LOCAL_QUEUE
    }
    workloads = _first_workloads(
        access, work, {place: nodes[key].counts for key, place in places.items()}
    )

    rows: list[Row] = []
    for depth, key, hidden in steps:
        if hidden or not key:
            rows.append(MoreQueues(depth, hidden, nodes[key].id if key else TOP))
            continue
        node, is_open = nodes[key], key in plan.open
        total = sum(filter(None, node.counts)) if key.level == Level.LOCAL_QUEUE else 0
        can_open = bool(total or plan.hierarchy.children[key] or key in plan.unread)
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


def _plan_from_above(
    queues: QueueIndex,
    namespace_nodes: Callable[..., dict[QueueKey, _TreeNode]],
    folding: Folding,
    top: Queue | None,
) -> _TreeLayout:
    """Where only cohorts open by themselves, it looks one level below what is in view."""
    below: defaultdict[QueueKey | None, list[QueueKey]] = defaultdict(list)
    for key, entry in queues.items():
        below[entry.parent if entry.parent in queues else None].append(key)
    cohorts = [key for key in queues if key.level == Level.COHORT]
    nodes = _queue_nodes(queues, [*cohorts, *([top.key] if top else below[None])])
    nodes |= namespace_nodes(nodes, cluster_queue__in=[key.name for key in cohorts])
    members = {key: [each for each in below[key] if each.level != Level.COHORT] for key in cohorts}
    unread = {key: len(own) for key, own in members.items() if own}
    opened = _plan(nodes, folding, top, Level.COHORT, unread).open | ({top.key} if top else set())

    nodes |= _queue_nodes(queues, (each for key in opened for each in members.get(key, ())))
    unread = {key: size for key, size in unread.items() if key not in opened}
    shown = [key for _, key, _ in _plan(nodes, folding, top, Level.COHORT, unread).walk()]

    near = [key for key in (*shown, *opened) if key and key.level == Level.CLUSTER_QUEUE]
    nodes |= namespace_nodes(nodes, cluster_queue__in=[key.name for key in near])
    nodes |= _queue_nodes(queues, (each for key in near for each in below[key]))
    return _plan(nodes, folding, top, Level.COHORT, unread)


def _queue_nodes(queues: QueueIndex, keys: Iterable[QueueKey]) -> dict[QueueKey, _TreeNode]:
    return {key: _TreeNode((each := queues[key]).pk, each.parent, each.counts) for key in keys}


def _namespace_nodes(
    work: QuerySet[Workload],
    named_levels: Container[Level],
    queues: dict[QueueKey, _TreeNode],
    **where: list[str],
) -> dict[QueueKey, _TreeNode]:
    """Group by namespace the workloads of the cluster-wide queues that jobs name themselves."""
    by_name = {key.name: key for key in queues if key.level in named_levels and not key.namespace}
    if not by_name:
        return {}
    sizes: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for queue, namespace, state, size in (
        work.filter(**where)
        .values_list("cluster_queue", "namespace", "state")
        .annotate(size=Count("*"))
    ):
        sizes[queue, namespace][state] = size
    return {
        QueueKey(Level.LOCAL_QUEUE, queue, namespace): _TreeNode(
            queues[above].pk,
            above,
            WorkloadCounts(*(found.get(state, 0) for state in COUNTED_STATES)),
            namespace,
        )
        for (queue, namespace), found in sizes.items()
        if (above := by_name.get(queue))
    }


def _plan(
    nodes: dict[QueueKey, _TreeNode],
    folding: Folding,
    top: Queue | None,
    deepest: Level,
    unread: Mapping[QueueKey, int],
) -> _TreeLayout:
    hierarchy = Hierarchy({key: node.parent for key, node in nodes.items()})
    tops = hierarchy.children[top.key] if top else hierarchy.roots
    plan = _TreeLayout(nodes, hierarchy, folding, tops, set(nodes), unread)
    plan.unfold(_narrow(plan) if folding.search.strip() else set(), deepest)
    return plan


def _narrow(plan: _TreeLayout) -> set[QueueKey]:
    """Keeps the first matches of the search, and gives the rows that lead to them."""
    hierarchy, wanted = plan.hierarchy, plan.folding.search.lower().strip()
    in_view = hierarchy.below(plan.tops)
    matches = [key for key in in_view if wanted in f"{key.namespace}/{key.name}".lower()]
    topmost = sorted(_topmost(matches, hierarchy), key=_order)
    shown = topmost if TOP in plan.folding.whole else topmost[:MAX_MATCHES]
    plan.kept = hierarchy.above(shown) | set(hierarchy.below(shown))
    plan.more_matches = len(topmost) - len(shown)

    def leading_to(keys: Iterable[QueueKey]) -> set[QueueKey]:
        return hierarchy.above(hierarchy.parent[key] for key in keys if key in hierarchy.parent)

    # A match opens for the matches inside it only if there is room.
    leading = leading_to(key for key in matches if key in plan.kept)
    return leading if sum(map(plan.size, leading)) <= ROW_BUDGET else leading_to(shown)


def _order(key: QueueKey) -> tuple[int, str, str]:
    return _LEVELS.index(Level(key.level)), key.namespace, key.name


def _topmost(keys: list[QueueKey], hierarchy: Hierarchy) -> list[QueueKey]:
    among = set(keys)
    return [key for key in keys if among.isdisjoint(hierarchy.path(key)[1:])]


def _first_workloads(
    access: Access, work: QuerySet[Workload], places: Mapping[WorkloadListFilter, WorkloadCounts]
) -> dict[WorkloadListFilter, list[Workload]]:
    if not places:
        return {}
    order = "sort_key", "-priority", "created_at", "uid"
    crowded = {place for place, counts in places.items() if sum(filter(None, counts)) > CROWD}
    near = {
        f"{field}__in": {getattr(place, field) for place in places.keys() - crowded}
        for field in WorkloadListFilter._fields
    }
    sizes: Counter[tuple[str, ...]] = Counter()
    pks = []
    for pk, *group in (
        work.filter(**near).order_by(*order).values_list("pk", *WorkloadListFilter._fields, "state")
    ):
        sizes[tuple(group)] += 1
        if sizes[tuple(group)] <= MAX_WORKLOADS:
            pks.append(pk)
    for place, state in product(crowded, COUNTED_STATES):
        own = work.filter(**place._asdict(), state=state).order_by(*order)
        pks += own.values_list("pk", flat=True)[:MAX_WORKLOADS]
    first = whole_workloads(access, list(dict.fromkeys(pks)))
    attach_lines(first)
    found: defaultdict[WorkloadListFilter, list[Workload]] = defaultdict(list)
    for each in sorted(first, key=lambda each: COUNTED_STATES.index(WorkloadState(each.state))):
        found[WorkloadListFilter(each.namespace, each.local_queue, each.cluster_queue)].append(each)
    return found
