"""Arranges a flavor's nodes in the domains of its topology, and tells what each domain has."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cache, cached_property

from msgspec import json, structs

from dashboard.domain.node_shortage import NodeShortages, repaired_amounts
from dashboard.domain.nodes import HOSTNAME, PODS, ClusterNodes, NodeInfo, NodeState
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ZERO
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.capacity import nodes_of
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.topology.usage import (
    AssignedRoom,
    Units,
    topology_levels,
    units_in,
)

UNLIMITED = 2**62
_MAX_PLACEMENTS = 1000  # The cache starts afresh at this size.

Column = list[int]  # This has the amount of one resource for each leaf.


class FlavorDomains:
    """Holds the tree of one flavor's domains. A leaf is a domain of the lowest level.

    The domains of each level are numbered in the order of their label values, by which Kueue
    breaks ties. So the children of a domain are a range."""

    def __init__(
        self, name: str, levels: Sequence[str], nodes: Iterable[NodeInfo], cluster: "ClusterDomains"
    ) -> None:
        self.name, self.levels, self._cluster = name, levels, cluster
        self.is_by_host = levels[-1] == HOSTNAME
        by_path: defaultdict[tuple[str, ...], list[NodeInfo]] = defaultdict(list)
        for node in nodes:
            labels = node.record.labels or {}
            if all(level in labels for level in levels):
                by_path[tuple(labels[level] for level in levels)].append(node)
        paths = sorted(by_path)
        self.leaves = [by_path[path] for path in paths]  # Each has its nodes, also the broken ones.
        self.leaf_names = [path[-1] if self.is_by_host else ",".join(path) for path in paths]
        self.leaf_numbers = {name: number for number, name in enumerate(self.leaf_names)}
        self.parents: list[list[int]] = [[] for _ in levels]  # By level and domain, as is the next.
        self.children: list[list[range]] = [[] for _ in levels]
        self.widths = [len(paths) for _ in levels]  # How many domains each level has.
        for level in reversed(range(len(levels) - 1)):
            above: list[tuple[str, ...]] = []
            starts = []
            for number, path in enumerate(paths):
                if not above or above[-1] != path[:-1]:
                    above.append(path[:-1])
                    starts.append(number)
                self.parents[level + 1].append(len(above) - 1)
            self.children[level] = list(map(range, starts, [*starts[1:], len(paths)]))
            self.widths[level], paths = len(above), above
        self._open_leaves: dict[tuple[bytes, bool], list[int]] = {}
        self._columns: dict[tuple[str, str], Column] = {}

    @cached_property
    def nodes(self) -> ClusterNodes:
        """Return the flavor's nodes that have a label for every level."""
        return ClusterNodes(lambda: [node for leaf in self.leaves for node in leaf])

    @cached_property
    def has_broken_nodes(self) -> bool:
        """Tell whether a node is cordoned or not ready, or has Kubernetes' taint for a fault."""
        taints = (taint for node in self.nodes.all for taint in node.record.repelling_taints)
        return any(taint.key.startswith("node.kubernetes.io/") for taint in taints)

    @cached_property
    def shortages(self) -> NodeShortages:
        return NodeShortages(self.nodes)

    def open_leaves(self, placement: Placement, *, ignores_taints: bool = False) -> list[int]:
        """Return the leaves that such pods may use. Kueue checks only those that are one node."""
        key = json.encode(placement, order="sorted"), ignores_taints
        if key not in self._open_leaves:
            if len(self._open_leaves) >= _MAX_PLACEMENTS:
                self._open_leaves.clear()
            if releases.TOPOLOGY_CHECKS_AFFINITY not in self._cluster.behaviors:
                placement = structs.replace(placement, affinity=())
            self._open_leaves[key] = [
                number
                for number, (node, *_) in enumerate(self.leaves)
                if not self.is_by_host or _takes(node, placement, ignores_taints)
            ]
        return self._open_leaves[key]

    def if_repaired(self, resource: str) -> Column:
        """Return what each leaf would have with no pod on it, and with every node in order."""

        def compute() -> Column:
            records = [node.record for node in self.nodes.all]
            amounts = dict(
                zip(self.nodes.by_name, repaired_amounts(records, resource), strict=True)
            )
            if resource == PODS:
                amounts = {name: amount or Decimal(UNLIMITED) for name, amount in amounts.items()}
            totals = (sum((amounts[node.name] for node in leaf), ZERO) for leaf in self.leaves)
            return [units_in(resource, total) for total in totals]

        return self._cached("repaired", resource, compute)

    def if_idle(self, resource: str) -> Column:
        """Return what each leaf offers. Kueue leaves out nodes that are cordoned or not ready."""
        default = Decimal(UNLIMITED) if resource == PODS else ZERO

        def compute() -> Column:
            return self._sums(resource, lambda node: node.record.allocatable.get(resource, default))

        return self._cached("idle", resource, compute)

    def if_all_preempted(self, resource: str) -> Column:
        """Return what each leaf has beside the pods that Kueue has not placed by topology."""

        def compute() -> Column:
            offered = self.if_idle(resource)
            if not self._cluster.knows_pods:
                return offered
            # A node's sum does not tell which of its pods have an assignment, and the pods of an
            # assignment may not be bound yet. So the others take at least these two amounts.
            outside = self._sums(resource, lambda node: node.usage.outside_queues.get(resource))
            requested = self._sums(resource, lambda node: node.usage.requested.get(resource))
            assigned = self._column_of(resource, self._cluster.assigned.on_hosts_of_any_flavor)
            if not self.is_by_host:
                own = self._assigned_to_leaves(resource)
                assigned = [sum(pair) for pair in zip(assigned, own, strict=True)]
            return [
                amount - max(outside[leaf], requested[leaf] - assigned[leaf])
                for leaf, amount in enumerate(offered)
            ]

        return self._cached("preempted", resource, compute)

    def free(self, resource: str) -> Column:
        """Return what Kueue takes to be free in each leaf. An amount can be negative."""

        def compute() -> Column:
            pairs = zip(
                self.if_all_preempted(resource), self._assigned_to_leaves(resource), strict=True
            )
            return [amount - assigned for amount, assigned in pairs]

        return self._cached("free", resource, compute)

    @property
    def counts_other_flavors(self) -> bool:
        """Tell whether Kueue subtracts what other flavors' workloads have on the same nodes."""
        return self.is_by_host and releases.FLAVORS_SHARE_NODES in self._cluster.behaviors

    def _assigned_to_leaves(self, resource: str) -> Column:
        assigned = self._cluster.assigned
        by_domain = assigned.by_flavor.get(self.name, {})
        if self.counts_other_flavors:
            by_domain = assigned.on_hosts_of_any_flavor
        return [by_domain.get(name, {}).get(resource, 0) for name in self.leaf_names]

    def _column_of(self, resource: str, by_host: Mapping[str, Units]) -> Column:
        hosts = (
            ((node.record.labels or {}).get(HOSTNAME, "") for node in leaf)
            for leaf in self._usable_nodes
        )
        return [sum(by_host.get(host, {}).get(resource, 0) for host in leaf) for leaf in hosts]

    def _sums(self, resource: str, amount_on: Callable[[NodeInfo], Decimal | None]) -> Column:
        totals = (sum(filter(None, map(amount_on, leaf)), ZERO) for leaf in self._usable_nodes)
        return [units_in(resource, total) for total in totals]

    @cached_property
    def _usable_nodes(self) -> list[list[NodeInfo]]:
        return [
            [node for node in leaf if node.record.state == NodeState.READY] for leaf in self.leaves
        ]

    def _cached(self, name: str, resource: str, compute: Callable[[], Column]) -> Column:
        if (name, resource) not in self._columns:
            self._columns[name, resource] = compute()
        return self._columns[name, resource]


def _takes(node: NodeInfo, placement: Placement, ignores_taints: bool) -> bool:
    record = node.record
    if not record.is_selected_by(placement):
        return False
    return ignores_taints or not (record.taints and record.untolerated_taints(placement))


class ClusterDomains:
    """Gives the domains of all flavors that have a topology, as they are stored. It reads nodes
    and assignments only when it is asked about such a flavor, and nothing changes it."""

    def __init__(self, state: ClusterState, holders: Callable[[], Iterable[WorkloadGroup]]) -> None:
        # It may outlive the request, so it does not keep that request's queues and workloads.
        self._state = replace(state, queues={}, workloads=(), unchanged={}, shared_results={})
        self._holders, self.knows_pods = holders, state.nodes.knows_pods
        self.behaviors = releases.assumed_behaviors(state.setup)
        self.of_flavor = cache(self._of_flavor)

    @classmethod
    def of(cls, state: ClusterState, groups: Iterable[WorkloadGroup]) -> "ClusterDomains":
        """`groups` stand for the workloads of all trees, if the state cannot read those."""
        if not state.topology_holders:
            return cls(state, list(groups).copy)
        key = cls, releases.assumed_behaviors(state.setup)
        if key not in state.shared_results:
            state.shared_results[key] = cls(state, state.topology_holders)
        domains: ClusterDomains = state.shared_results[key]
        return domains

    @cached_property
    def assigned(self) -> AssignedRoom:
        return AssignedRoom(self._holders(), self._state)

    @cached_property
    def flavors(self) -> list[FlavorDomains]:
        return list(filter(None, map(self.of_flavor, self._state.flavors)))

    def sharing_nodes_with(self, name: str) -> list[FlavorDomains]:
        """Return the flavors that have a topology and some node of this flavor, and itself too."""
        if not (own := self.of_flavor(name)):
            return []
        names = own.nodes.by_name.keys()
        others = (flavor for flavor in self.flavors if flavor is not own)
        return [own, *(flavor for flavor in others if not names.isdisjoint(flavor.nodes.by_name))]

    def _of_flavor(self, name: str) -> FlavorDomains | None:
        """Return None if the flavor has no topology, or if that or the nodes are unknown."""
        state, flavor = self._state, self._state.flavors.get(name)
        if not (flavor and (levels := topology_levels(flavor, state)) and state.nodes):
            return None
        nodes = nodes_of(flavor, state.nodes)
        if any(node.record.labels is None for node in nodes):
            return None
        return FlavorDomains(name, levels, nodes, self)
