"""Keeps the room in all of a cluster's topologies, which the workloads of every tree share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from msgspec import json, structs

from dashboard.domain.node_shortage import scarcest_first
from dashboard.domain.queues import QueueRecord
from dashboard.domain.workloads import PodSet, TopologyRequest, WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.node_scope import provisions_nodes, runs_elsewhere
from dashboard.schedulers.kueue.topology.domains import ClusterDomains, Column, FlavorDomains
from dashboard.schedulers.kueue.topology.placement import DomainRoom, Leader, TopologyPods
from dashboard.schedulers.kueue.topology.usage import DomainUsage, Units, pod_units
from dashboard.schedulers.kueue.workload_pods import pods_to_place

_MAX_COPIES = 2000  # No more copies of a job of several pods are placed, which bounds the time.
_MAX_CACHED = 2000  # The cache of pod sets starts afresh at this size.


class Rooms:
    """Holds one `DomainRoom` for each flavor, all of which start from the same kind of amounts."""

    def __init__(
        self, cluster: ClusterDomains, start: Callable[[FlavorDomains, str], Column]
    ) -> None:
        self._cluster, self._start = cluster, start
        self._rooms: dict[str, DomainRoom] = {}
        self._affected: dict[tuple[str, bool], list[DomainRoom]] = {}

    def of(self, domains: FlavorDomains) -> DomainRoom:
        if domains.name not in self._rooms:
            start = self._start
            ignores_taints = start is FlavorDomains.if_repaired
            room = DomainRoom(domains, lambda resource: start(domains, resource), ignores_taints)
            self._rooms[domains.name] = room
        return self._rooms[domains.name]

    def add(self, usages: Iterable[DomainUsage], times: int = 1) -> None:
        """Put pods in their domains or, with -1, take them out."""
        for usage in usages:
            if (key := (usage.flavor, usage.is_by_host)) not in self._affected:
                self._affected[key] = [
                    self.of(domains)
                    for domains in self._cluster.sharing_nodes_with(usage.flavor)
                    if domains.name == usage.flavor
                    or (usage.is_by_host and domains.counts_other_flavors)
                ]
            for room in self._affected[key]:
                room.add(usage, times)

    def place(self, pod_sets: Sequence[TopologyPods]) -> list[DomainUsage] | None:
        """Return where all the pod sets would go, or None if one does not fit. Nothing changes."""
        unplaced, usages = self._try(pod_sets, needs_domains=True)
        return None if unplaced else usages

    def are_free(self, usages: Sequence[DomainUsage]) -> bool:
        """Tell whether the domains that were found for pods still have room for them."""
        self.add(usages)
        rooms = ((usage, self._rooms[usage.flavor]) for usage in usages)
        are_free = all(
            room.free(resource)[room.domains.leaf_numbers[domain]] >= 0
            for usage, room in rooms
            for resource in usage.requests
            for domain in usage.pods
        )
        self.add(usages, -1)
        return are_free

    def fit(self, pod_sets: Sequence[TopologyPods]) -> bool:
        return self._try(pod_sets, needs_domains=False)[0] is None

    def first_unplaced(
        self, pod_sets: Sequence[TopologyPods]
    ) -> tuple[TopologyPods | None, list[DomainUsage]]:
        """Return the first pod set that does not fit, if any, and where those before it go."""
        return self._try(pod_sets, needs_domains=False)

    def _try(
        self, pod_sets: Sequence[TopologyPods], *, needs_domains: bool
    ) -> tuple[TopologyPods | None, list[DomainUsage]]:
        earlier: list[DomainUsage] = []
        last: list[DomainUsage] = []
        unplaced = None
        for pods in pod_sets:
            self.add(last)
            earlier, last = earlier + last, []
            capacity = self.of(pods.domains).capacity(pods)
            if capacity.most(pods) < pods.needed:
                unplaced = pods
                break
            if needs_domains or pods is not pod_sets[-1]:
                last = capacity.choose(pods)
        self.add(earlier, -1)
        return unplaced, earlier + last

    def take_copies(
        self, pod_sets: Sequence[TopologyPods], wanted: int
    ) -> tuple[int, list[DomainUsage]]:
        """Put as many of the wanted copies of a workload in their domains as fit whole."""
        first = pod_sets[0]
        if len(pod_sets) == first.pods.count == first.needed == 1 and not first.leader:
            # Single pods fit wherever there is room, so all are placed in one step.
            request, pods = TopologyRequest(), structs.replace(first.pods, count=wanted)
            many = first._replace(pods=pods, request=request, level=first.slice_level)
            number = self.of(first.domains).most(many)
            many = many._replace(pods=structs.replace(pods, count=number))
            taken = self.place([many]) or []
            self.add(taken)
            return number, taken
        number, taken = 0, []
        while number < min(wanted, _MAX_COPIES) and (usages := self.place(pod_sets)):
            self.add(usages)
            taken += usages
            number += 1
        return number, taken

    def placeable_pods(self, pod_sets: Sequence[TopologyPods], copies: int) -> int:
        """Count the pods of a workload's copies that fit, as closely together as they must."""
        number, taken = self.take_copies(pod_sets, copies)
        count = number * sum(pods.pods.count + bool(pods.leader) for pods in pod_sets)
        for pods in pod_sets if number < copies else ():
            if (most := self.of(pods.domains).most(pods)) >= 0:
                usages = self.place([pods._replace(pods=structs.replace(pods.pods, count=most))])
                self.add(usages or ())
                taken += usages or ()
                count += most + bool(pods.leader)
        self.add(taken, -1)
        return count


class TopologyRooms:
    """Turns pod sets into what Kueue places in topologies, and keeps the room there."""

    def __init__(self, state: ClusterState, groups: Iterable[WorkloadGroup]) -> None:
        self._state, self.cluster = state, ClusterDomains.of(state, groups)
        self._known_pods: dict[bytes, TopologyPods | None] = {}
        self.now = Rooms(self.cluster, FlavorDomains.free)
        self.if_all_preempted = Rooms(self.cluster, FlavorDomains.if_all_preempted)
        self.if_idle = Rooms(self.cluster, FlavorDomains.if_idle)
        self.if_repaired = Rooms(self.cluster, FlavorDomains.if_repaired)

    @classmethod
    def of(cls, state: ClusterState, groups: Iterable[WorkloadGroup]) -> "TopologyRooms | None":
        """Return None if no flavor has a topology, so that other clusters pay nothing."""
        has_topology = any(flavor.topology for flavor in state.flavors.values())
        if has_topology and releases.TOPOLOGY_AWARE_SCHEDULING.is_assumed(state.setup):
            return cls(state, groups)
        return None

    def domains_for(self, queue: QueueRecord, flavor: str) -> FlavorDomains | None:
        """Return the domains that Kueue searches before it gives quota on a flavor, if known.

        It searches none for a job that a worker cluster may run, or for which nodes are ordered."""
        record, state = self._state.flavors.get(flavor), self._state
        if not (record and record.topology):
            return None
        if runs_elsewhere(queue, state) or provisions_nodes(queue, flavor, state):
            return None
        return self.cluster.of_flavor(flavor)

    def pods_to_place(
        self,
        queue: QueueRecord,
        namespace: str,
        pod_sets: Sequence[PodSet],
        flavors: Iterable[tuple[str, str]],
    ) -> list[TopologyPods]:
        """Return the pod sets that need domains on these flavors, in the order of their placement.

        Each of `flavors` has a pod set or a group of them, and a flavor."""
        groups: defaultdict[str, list[PodSet]] = defaultdict(list)
        for pod_set in pod_sets:
            if pod_set.count:
                groups[pod_set.group or pod_set.name].append(pod_set)
        if len(self._known_pods) >= _MAX_CACHED:
            self._known_pods.clear()
        placed = []
        for name, flavor in flavors:
            if domains := self.domains_for(queue, flavor):
                members = sorted(groups.pop(name, ()), key=lambda pod_set: -pod_set.count)
                has_leader = len(members) == 2 and members[1].count == 1
                leader = members.pop() if has_leader else None
                for pod_set in members:
                    if (
                        key := json.encode((pod_set, leader, flavor, namespace))
                    ) not in self._known_pods:
                        self._known_pods[key] = self._pods(pod_set, leader, domains, namespace)
                    placed.append(self._known_pods[key])
        known = [pods for pods in placed if pods]
        return sorted(known, key=lambda pods: pods.domains.name) if known == placed else []

    def _pods(
        self, pod_set: PodSet, leader_pod_set: PodSet | None, domains: FlavorDomains, namespace: str
    ) -> TopologyPods | None:
        """Return None if the request does not suit the topology, or has devices that DRA hides."""
        levels, request = domains.levels, pod_set.topology_request
        slices = () if leader_pod_set else request.slices  # Kueue refuses the two together.
        named = [pod_set.topology or levels[-1], *(level for level, _ in slices)]
        if not set(named) <= set(levels) or not all(size for _, size in slices):
            return None
        level, *slice_levels = map(levels.index, named)
        if [level, *slice_levels] != sorted([level, *slice_levels]):
            return None
        is_unconstrained = not (request.is_required or request.is_preferred)
        layers = [(at, size) for at, (_, size) in zip(slice_levels, slices, strict=True)]
        sizes = tuple(
            next((size for at, size in layers if at >= depth), 1) for depth in range(len(levels))
        )
        slice_level = slice_levels[0] if slices else len(levels) - 1
        pods = pods_to_place(pod_set, [domains.name], namespace, self._state)
        if not all(map(self._state.nodes.is_countable, pods.requests)):
            return None
        requests, leader = _scarcest_first(pod_units(pods.requests)), None
        if leader_pod_set:
            leader_pod = pods_to_place(leader_pod_set, [domains.name], namespace, self._state)
            placement = pods.placement
            if releases.CHECKS_LEADERS_NODE in self.cluster.behaviors:
                placement = leader_pod.placement
            leader = Leader(leader_pod_set.name, pod_units(leader_pod.requests), placement)
        takes_fullest_first = (
            is_unconstrained and releases.FILLS_FULLEST_DOMAINS in self.cluster.behaviors
        )
        return TopologyPods(
            pod_set.name,
            pod_set.group or pod_set.name,
            domains,
            pods,
            requests,
            request,
            0 if is_unconstrained and slices else level,
            slice_level,
            sizes,
            leader,
            takes_fullest_first,
            json.encode((requests, pods.placement, slice_level, sizes, leader)),
        )


def _scarcest_first(requests: Units) -> Units:
    return {name: requests[name] for name in sorted(requests, key=scarcest_first)}
