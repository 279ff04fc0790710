"""Lays out the collapsible tree from cohorts down to workloads, as the rows that are in view."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from itertools import product, takewhile
from typing import Any, NamedTuple

from django.db.models import Count, QuerySet

from dashboard.domain.queues import Hierarchy, Level, QueueKey
from dashboard.domain.stats import WorkloadCounts
from dashboard.domain.workloads import COUNTED_STATES, WorkloadState
from dashboard.models import Installation, Queue, Workload
from dashboard.models.queue_pods import allocated_by_namespace, counts_pods
from dashboard.queries.access import Access
from dashboard.queries.queue_index import QueueIndex, hierarchy_above, queue_copies
from dashboard.queries.queues.first_workloads import load_workloads
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.queries.workloads.holdings import attach_holdings
from dashboard.queries.workloads.pending_queues import LARGE_QUEUE, attach_causes_and_positions

ROW_BUDGET = 60  # Rows open by themselves only while the tree stays this short.
MAX_CHILDREN = 50
MAX_MATCHES = 30
MAX_WORKLOADS = 5  # For each state, under one local queue.
TOP = "0"  # The row id that stands for the top of the tree.
_LEVELS = list(Level)
# A queue is (depth, key, 0). A row for the children that are left out is (depth, parent, count).
_PlannedRow = tuple[int, QueueKey | None, int]
_Unread = Mapping[QueueKey, int]  # How many cluster queues of each cohort are not among the nodes.


def ancestors(access: Access, target: Queue | Workload) -> list[Queue]:
    """Return the visible queues above a queue or a workload, from the root down."""
    installation = target.installation
    visible = access.visible_queue_index(installation)
    parent: QueueKey | None
    if isinstance(target, Workload):
        local_queue = QueueKey(Level.LOCAL_QUEUE, target.local_queue, target.namespace)
        levels = *target.adapter.named_levels, Level.CLUSTER_QUEUE
        named = (QueueKey(level, target.cluster_queue) for level in levels)
        parent = next((key for key in named if key in visible), None)
    else:
        local_queue, parent = None, target.key.above(target.parent)
    path: list[QueueKey] = []
    if parent and parent in visible:
        hierarchy = hierarchy_above(installation, [parent])
        path += takewhile(visible.__contains__, hierarchy.path(parent))
    keys = [key for key in [*reversed(path), local_queue] if key and key in visible]
    rows = queue_copies(installation, keys)
    return [rows[key] for key in keys if rows[key] != target]


@dataclass(frozen=True)
class TreeState:
    """Holds the ids of the rows that the user has expanded or collapsed, and their search."""

    expanded: frozenset[str] = frozenset()
    collapsed: frozenset[str] = frozenset()
    unlimited: frozenset[str] = frozenset()  # These show all their children, however many.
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
    allocated: Mapping[str, Decimal] | None  # What its pods hold. It is None if they are unknown.


class WorkloadRow(NamedTuple):
    depth: int
    workload: Workload


class MoreQueues(NamedTuple):
    depth: int
    hidden: int
    under: str


class WorkloadListFilter(NamedTuple):
    namespace: str
    local_queue: str
    cluster_queue: str


class MoreWorkloads(NamedTuple):
    depth: int
    hidden: int
    workload_filter: WorkloadListFilter


Row = QueueRow | NamespaceRow | WorkloadRow | MoreQueues | MoreWorkloads


class _TreeNode(NamedTuple):
    pk: int  # A namespace's node has the primary key of the queue above it.
    parent: QueueKey | None
    counts: WorkloadCounts
    namespace: str = ""

    @property
    def id(self) -> str:
        return f"{self.pk}-{self.namespace}" if self.namespace else str(self.pk)

    def workload_filter(self, key: QueueKey) -> WorkloadListFilter:
        local_queue = "" if self.namespace else key.name
        cluster_queue = self.parent.name if self.parent else ""
        return WorkloadListFilter(key.namespace, local_queue, cluster_queue)


_Nodes = dict[QueueKey, _TreeNode]


@dataclass
class _TreeLayout:
    """Decides which rows of one scheduler's tree are in view, before any full row is read."""

    nodes: _Nodes
    hierarchy: Hierarchy
    tree_state: TreeState
    tops: list[QueueKey]
    kept: set[QueueKey]  # The nodes that the search has not ruled out.
    unread: _Unread
    open: set[QueueKey] = field(default_factory=set)
    more_matches: int = 0

    def children(self, key: QueueKey | None) -> tuple[list[QueueKey], int]:
        """Return the children that are shown, and how many more there are. None is the top."""
        children = self.hierarchy.children[key] if key else self.tops
        keys = sorted((child for child in children if child in self.kept), key=_sort_key)
        if (self.nodes[key].id if key else TOP) in self.tree_state.unlimited:
            return keys, 0
        return keys[:MAX_CHILDREN], max(0, len(keys) - MAX_CHILDREN)

    def child_count(self, key: QueueKey) -> int:
        children = self.hierarchy.children[key]
        return sum(child in self.kept for child in children) + self.unread.get(key, 0)

    def expand(self, leading_to_matches: set[QueueKey], deepest: Level) -> None:
        """Open whole generations while they fit, and then apply the user's choices.

        The user's choices come last, so that opening or closing one row moves no other."""
        generation = self.children(None)[0][:MAX_CHILDREN]
        rows, expandable = len(generation), _LEVELS[: _LEVELS.index(deepest) + 1]
        while generation:
            generation = [key for key in generation if key.level in expandable]
            below = [child for key in generation for child in self.children(key)[0][:MAX_CHILDREN]]
            rows += sum(min(MAX_CHILDREN, self.child_count(key)) for key in generation)
            if rows > ROW_BUDGET:
                break
            self.open.update(generation)
            generation = below
        self.open |= leading_to_matches
        self.open |= self._keys_with_ids(self.tree_state.expanded)
        self.open -= self._keys_with_ids(self.tree_state.collapsed)

    def _keys_with_ids(self, ids: frozenset[str]) -> set[QueueKey]:
        return {key for key, node in self.nodes.items() if node.id in ids} if ids else set()

    def walk(self) -> list[_PlannedRow]:
        """List the rows in view from the top, as (depth, queue, number of children left out)."""
        planned = []
        stack = self._child_rows(None, 0)
        while stack:
            depth, key, hidden = row = stack.pop()
            planned.append(row)
            if key in self.open and not hidden:
                stack += self._child_rows(key, depth + 1)
        return [*planned, (0, None, self.more_matches)] if self.more_matches else planned

    def _child_rows(self, key: QueueKey | None, depth: int) -> list[_PlannedRow]:
        shown, hidden = self.children(key)
        more = [(depth, key, hidden)] if hidden else []
        return [*more, *((depth, child, 0) for child in reversed(shown))]


def read_cascade(
    access: Access, installation: Installation, tree_state: TreeState, top: Queue | None = None
) -> list[Row]:
    """Return the rows of all of a scheduler's trees, or only of those under `top`.

    The caller must have attached the quotas of `top`."""
    queues = access.visible_queue_index(installation)
    counted = access.workloads().filter(**installation.columns, state__in=COUNTED_STATES)
    # An admin starts from the totals, and a member from their own workloads.
    sees_all = access.sees_all(installation.cluster) and not installation.cluster.namespace
    deepest = Level.COHORT if sees_all or top else Level.LOCAL_QUEUE
    namespace_nodes = partial(_namespace_nodes, counted, installation.adapter.named_levels)
    if deepest == Level.COHORT and not tree_state.search:
        layout = _lay_out_from_cohorts(queues, namespace_nodes, tree_state, top)
    else:
        nodes = _queue_nodes(queues, queues)
        layout = _lay_out(nodes | namespace_nodes(nodes), tree_state, top, deepest, {})
    nodes, plan = layout.nodes, layout.walk()
    queue_by_pk = {top.pk: top} if top else {}
    unloaded = {key: nodes[key] for _, key, _ in plan if key and nodes[key].pk not in queue_by_pk}
    keys = (node.parent if node.namespace else key for key, node in unloaded.items())
    loaded = queue_copies(installation, filter(None, keys)).values()
    attach_quotas(list(loaded))
    queue_by_pk |= {queue.pk: queue for queue in loaded}
    opened = [key for _, key, _ in plan if key in layout.open and key.level == Level.LOCAL_QUEUE]
    filters = {key: nodes[key].workload_filter(key) for key in opened}
    counts = {workload_filter: nodes[key].counts for key, workload_filter in filters.items()}
    workloads = _first_workloads(access, counted, counts)
    namespaces = [key for _, key, _ in plan if key and nodes[key].namespace]
    allocated = _allocated_in(installation, namespaces)

    rows: list[Row] = []
    for depth, key, hidden in plan:
        if hidden or not key:
            rows.append(MoreQueues(depth, hidden, nodes[key].id if key else TOP))
            continue
        node, is_open = nodes[key], key in layout.open
        total = sum(filter(None, node.counts)) if key.level == Level.LOCAL_QUEUE else 0
        can_open = bool(total or layout.hierarchy.children[key] or key in layout.unread)
        queue = queue_by_pk[node.pk]
        if node.namespace:
            place = depth, node.id, queue, node.namespace
            rows.append(NamespaceRow(*place, node.counts, is_open, allocated.get(key)))
        else:
            rows.append(QueueRow(depth, node.id, queue, can_open, can_open and is_open))
        if key in filters and (listed := workloads.get(filters[key])):
            rows += (WorkloadRow(depth + 1, workload) for workload in listed)
            if total > len(listed):
                rows.append(MoreWorkloads(depth + 1, total - len(listed), filters[key]))
    return rows


def _allocated_in(
    installation: Installation, keys: Collection[QueueKey]
) -> dict[QueueKey, Mapping[str, Decimal]]:
    """Return what the pods of each namespace hold in its queue, or nothing if that is unknown."""
    if not (keys and counts_pods(installation)):
        return {}
    workloads = Workload.objects.filter(
        **installation.columns,
        cluster_queue__in={key.name for key in keys},
        namespace__in={key.namespace for key in keys},
    )
    sums = allocated_by_namespace(installation, workloads)
    return {key: sums.get((key.name, key.namespace), {}) for key in keys}


def _lay_out_from_cohorts(
    queues: QueueIndex, by_namespace: Callable[..., _Nodes], state: TreeState, top: Queue | None
) -> _TreeLayout:
    """Lay out a tree in which only cohorts open by themselves.

    It builds nodes only down to one level below what is in view, since there may be thousands."""
    below: defaultdict[QueueKey | None, list[QueueKey]] = defaultdict(list)
    for key, entry in queues.items():
        below[entry.parent if entry.parent in queues else None].append(key)
    cohorts = [key for key in queues if key.level == Level.COHORT]
    nodes = _queue_nodes(queues, [*cohorts, *([top.key] if top else below[None])])
    nodes |= by_namespace(nodes, cluster_queue__in=[key.name for key in cohorts])
    members = {
        cohort: [key for key in below[cohort] if key.level != Level.COHORT] for cohort in cohorts
    }
    unread = {key: len(children) for key, children in members.items() if children}
    expanded = _lay_out(nodes, state, top, Level.COHORT, unread).open
    if top:
        expanded.add(top.key)

    nodes |= _queue_nodes(queues, (child for key in expanded for child in members.get(key, ())))
    unread = {key: size for key, size in unread.items() if key not in expanded}
    shown = [key for _, key, _ in _lay_out(nodes, state, top, Level.COHORT, unread).walk()]

    in_view = [key for key in (*shown, *expanded) if key and key.level == Level.CLUSTER_QUEUE]
    nodes |= by_namespace(nodes, cluster_queue__in=[key.name for key in in_view])
    nodes |= _queue_nodes(queues, (child for key in in_view for child in below[key]))
    return _lay_out(nodes, state, top, Level.COHORT, unread)


def _queue_nodes(queues: QueueIndex, keys: Iterable[QueueKey]) -> _Nodes:
    return {key: _TreeNode((entry := queues[key]).pk, entry.parent, entry.counts) for key in keys}


def _namespace_nodes(
    workloads: QuerySet[Workload], named_levels: Container[Level], queues: _Nodes, **where: Any
) -> _Nodes:
    """Group by namespace the workloads of the cluster-wide queues that jobs name themselves."""
    by_name = {key.name: key for key in queues if key.level in named_levels and not key.namespace}
    if not by_name:
        return {}
    sizes: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    rows = workloads.filter(**where).values_list("cluster_queue", "namespace", "state")
    for queue, namespace, state, size in rows.annotate(size=Count("*")):
        sizes[queue, namespace][state] = size
    nodes = {}
    for (queue, namespace), by_state in sizes.items():
        if parent := by_name.get(queue):
            counts = WorkloadCounts(*(by_state.get(state, 0) for state in COUNTED_STATES))
            key = QueueKey(Level.LOCAL_QUEUE, queue, namespace)
            nodes[key] = _TreeNode(queues[parent].pk, parent, counts, namespace)
    return nodes


def _lay_out(
    nodes: _Nodes, tree_state: TreeState, top: Queue | None, deepest: Level, unread: _Unread
) -> _TreeLayout:
    hierarchy = Hierarchy({key: node.parent for key, node in nodes.items()})
    tops = hierarchy.children[top.key] if top else hierarchy.roots
    layout = _TreeLayout(nodes, hierarchy, tree_state, tops, set(nodes), unread)
    layout.expand(_apply_search(layout) if tree_state.search.strip() else set(), deepest)
    return layout


def _apply_search(layout: _TreeLayout) -> set[QueueKey]:
    """Keep only the first matches of the search, and return the rows that lead to them."""
    hierarchy, wanted = layout.hierarchy, layout.tree_state.search.lower().strip()
    in_view = hierarchy.below(layout.tops)
    matches = [key for key in in_view if wanted in f"{key.namespace}/{key.name}".lower()]
    matching = set(matches)
    topmost = [key for key in matches if matching.isdisjoint(hierarchy.path(key)[1:])]
    topmost.sort(key=_sort_key)
    shown = topmost if TOP in layout.tree_state.unlimited else topmost[:MAX_MATCHES]
    layout.kept = hierarchy.above(shown) | set(hierarchy.below(shown))
    layout.more_matches = len(topmost) - len(shown)

    def leading_to(keys: Iterable[QueueKey]) -> set[QueueKey]:
        return hierarchy.above(hierarchy.parent[key] for key in keys if key in hierarchy.parent)

    # A match opens for the matches inside it only within the budget of rows.
    leading = leading_to(key for key in matches if key in layout.kept)
    return leading if sum(map(layout.child_count, leading)) <= ROW_BUDGET else leading_to(shown)


def _sort_key(key: QueueKey) -> tuple[int, str, str]:
    return _LEVELS.index(Level(key.level)), key.namespace, key.name


def _first_workloads(
    access: Access, workloads: QuerySet[Workload], counts: dict[WorkloadListFilter, WorkloadCounts]
) -> dict[WorkloadListFilter, list[Workload]]:
    """Read each local queue's first workloads of each state. Small queues share one query."""
    if not counts:
        return {}
    columns = WorkloadListFilter._fields
    workloads = workloads.order_by("sort_key", "-priority", "created_at", "uid")
    large = {queue for queue in counts if sum(filter(None, counts[queue])) > LARGE_QUEUE}
    small = counts.keys() - large
    in_small = {f"{column}__in": {getattr(queue, column) for queue in small} for column in columns}
    seen: Counter[tuple[str, ...]] = Counter()
    pks = []
    for pk, *group in workloads.filter(**in_small).values_list("pk", *columns, "state"):
        seen[tuple(group)] += 1
        if seen[tuple(group)] <= MAX_WORKLOADS:
            pks.append(pk)
    for queue, state in product(large, COUNTED_STATES):
        in_state = workloads.filter(**queue._asdict(), state=state)
        pks += in_state.values_list("pk", flat=True)[:MAX_WORKLOADS]
    first = load_workloads(access, list(dict.fromkeys(pks)))
    attach_causes_and_positions(first)
    access.links.attach(first)
    attach_holdings(first)
    by_queue: defaultdict[WorkloadListFilter, list[Workload]] = defaultdict(list)
    for row in sorted(first, key=lambda row: COUNTED_STATES.index(WorkloadState(row.state))):
        by_queue[WorkloadListFilter(row.namespace, row.local_queue, row.cluster_queue)].append(row)
    return by_queue
