"""Counts the pods that each domain has room for, and chooses domains as Kueue does.

It follows Kueue's `tas_flavor_snapshot.go`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import floordiv
from typing import NamedTuple

from msgspec import json

from dashboard.domain.node_fit import PodsToPlace
from dashboard.domain.placement import Placement
from dashboard.domain.workloads import TopologyRequest
from dashboard.schedulers.kueue.topology.domains import UNLIMITED, Column, FlavorDomains
from dashboard.schedulers.kueue.topology.usage import DomainUsage, Units

_MAX_CAPACITIES = 200  # A room forgets them all at this number,
_MAX_CHANGES = 20_000  # and when it has noted this many changes.
_NO_LEADER = -1
_NO_ROOM_FOR_LEADER = UNLIMITED**2

_Shares = dict[int, int]  # These are numbers of pods, by domain.


class Leader(NamedTuple):
    """Describes the single pod that must share a domain with the other pod set of its group."""

    pod_set: str
    requests: Units
    placement: Placement  # Older releases go by that of the other pod set, and ignore this one's.


class TopologyPods(NamedTuple):
    """Describes a pod set that Kueue places in the topology of one flavor."""

    pod_set: str
    owner: str  # The name of its group, or else its own.
    domains: FlavorDomains
    pods: PodsToPlace
    requests: Units  # Of one pod. The resource that is most often lacking comes first.
    request: TopologyRequest
    level: int  # The search begins here. The widest level is 0.
    slice_level: int  # Without slices, this is the lowest level.
    slice_sizes: tuple[int, ...]  # A domain of each level gets a multiple of this many pods.
    leader: Leader | None
    takes_fullest_first: bool  # This is Kueue's LeastFreeCapacity, in place of BestFit.
    key: bytes  # It is equal for pod sets of which each domain has room for equally many pods.

    @property
    def identity(self) -> tuple[object, ...]:
        """Return a key that is equal for pod sets of which either all fit or none."""
        return self.domains.name, self.key, self.pods.count, self.level, self.request

    @property
    def needed(self) -> int:
        """Return how many pods must fit, apart from a leader. Kueue places only whole slices."""
        return self.pods.count - self.pods.count % self.slice_sizes[0]


class DomainRoom:
    """Keeps what is free in the leaves of one flavor, while pods are placed and removed."""

    def __init__(
        self, domains: FlavorDomains, start: Callable[[str], Column], ignores_taints: bool = False
    ) -> None:
        self.domains, self._start, self.ignores_taints = domains, start, ignores_taints
        self._columns: dict[str, Column] = {}
        self._changed_leaves: list[int] = []
        # Each has the number of changes that it has taken in.
        self._capacities: dict[bytes, tuple[DomainCapacity, int]] = {}
        self._sizes: dict[tuple[str, ...], set[tuple[int, ...]]] = {}
        self._answers: dict[bytes, int] = {}

    def free(self, resource: str) -> Column:
        if resource not in self._columns:
            self._columns[resource] = list(self._start(resource))
        return self._columns[resource]

    def add(self, usage: DomainUsage, times: int) -> None:
        """Put the pods in their domains or, with a negative number, take them out."""
        if len(self._changed_leaves) >= _MAX_CHANGES:
            self._changed_leaves.clear()
            self._capacities.clear()
        for name, count in usage.pods.items():
            if (leaf := self.domains.leaf_numbers.get(name)) is not None:
                for resource, amount in usage.requests.items():
                    self.free(resource)[leaf] -= amount * count * times
                self._changed_leaves.append(leaf)

    def capacity(self, pods: TopologyPods) -> "DomainCapacity":
        if pods.key in self._capacities:
            capacity, seen = self._capacities[pods.key]
            capacity.recount(self._changed_leaves[seen:])
        else:
            if len(self._capacities) >= _MAX_CAPACITIES:
                self._capacities.clear()
            capacity = DomainCapacity(self, pods)
        self._capacities[pods.key] = capacity, len(self._changed_leaves)
        return capacity

    def most(self, pods: TopologyPods) -> int:
        """Count the pods that fit as closely as they must, or return -1 if the leader does not."""
        return self.capacity(pods).most(pods)

    def most_while_unchanged(self, pods: TopologyPods) -> int:
        """Answer as `most` does, for a room in which nothing stays.

        Empty nodes come in few sizes. Pods of which each size holds equally many get one answer."""
        if pods.leader:
            return self.most(pods)
        if (resources := tuple(pods.requests)) not in self._sizes:
            self._sizes[resources] = set(zip(*map(self._start, resources), strict=True))
        requests = pods.requests.values()
        counts = [
            min(pods.needed, *map(floordiv, size, requests)) for size in self._sizes[resources]
        ]
        key = json.encode(
            (resources, counts, pods.needed, pods.level, pods.request, pods.pods.placement)
        )
        if key not in self._answers:
            self._answers[key] = self.most(pods)
        return self._answers[key]


class DomainCapacity:
    """Holds, by level and domain, how many pods of one kind there is room for."""

    def __init__(self, room: DomainRoom, pods: TopologyPods) -> None:
        self._domains, self._slice_sizes = room.domains, pods.slice_sizes
        self._slice_level, self._has_leader = pods.slice_level, bool(pods.leader)
        leader = pods.leader.requests if pods.leader else {}
        # Each has what is free of a resource, and what a pod and the leader request of it.
        self._needs = [
            (room.free(name), pods.requests.get(name, 0), leader.get(name, 0))
            for name in pods.requests | leader
        ]
        widths = self._domains.widths
        self._pods = [[0] * width for width in widths]
        self._usable = [[0] * width for width in widths]  # These are the pods in whole slices.
        # A domain has room for this many fewer pods if it also gets the leader.
        self._leader_cost = [[_NO_ROOM_FOR_LEADER] * width for width in widths] if leader else []
        placement, domains = pods.pods.placement, self._domains
        leaves = domains.open_leaves(placement, ignores_taints=room.ignores_taints)
        self._open_to_pods = self._open_to_leader = self._open = set(leaves)
        if pods.leader:
            own = domains.open_leaves(pods.leader.placement, ignores_taints=room.ignores_taints)
            self._open_to_leader = set(own)
            self._open = self._open_to_pods | self._open_to_leader
            leaves = list(self._open)
        if not leader:  # Where workloads wait, few leaves have room, and only those are counted.
            free, request, _ = self._needs[0]
            leaves = [leaf for leaf in leaves if free[leaf] >= request]
        self.recount(leaves)

    def recount(self, leaves: Iterable[int]) -> None:
        """Count these leaves anew, and the domains above them."""
        if not (changed := self._open.intersection(leaves)):
            return
        needs = [need for need in self._needs if need[1]]
        for leaf in changed:
            count = 0
            if leaf in self._open_to_pods:
                count = max(0, min([free[leaf] // request for free, request, _ in needs]))
            self._pods[-1][leaf] = count
            self._usable[-1][leaf] = count - count % self._slice_sizes[-1]
            if self._has_leader:
                self._leader_cost[-1][leaf] = self._cost_of_leader(leaf, count)
        for level in reversed(range(len(self._pods) - 1)):
            changed = set(map(self._domains.parents[level + 1].__getitem__, changed))
            for domain in changed:
                children = self._domains.children[level][domain]
                below = slice(children.start, children.stop)
                count = sum(self._usable[level + 1][below])
                self._usable[level][domain] = count - count % self._slice_sizes[level]
                if level < self._slice_level:
                    count = sum(self._pods[level + 1][below])
                self._pods[level][domain] = count
                if self._has_leader:
                    self._leader_cost[level][domain] = min(self._leader_cost[level + 1][below])

    def _cost_of_leader(self, leaf: int, count: int) -> int:
        is_full = any(leader > free[leaf] for free, _, leader in self._needs if leader)
        if is_full or leaf not in self._open_to_leader:
            return _NO_ROOM_FOR_LEADER
        beside = (
            (free[leaf] - leader) // request for free, request, leader in self._needs if request
        )
        return max(0, count - max(0, min(beside)))

    @property
    def in_all_leaves(self) -> int:
        """Return how many pods would fit if they could be anywhere."""
        return sum(self._pods[-1])

    def most(self, pods: TopologyPods) -> int:
        if pods.request.is_required:
            count = max(self._room_at(pods.level), default=-1 if self._has_leader else 0)
        elif self._has_leader:
            count = sum(self._usable[0]) - min(self._leader_cost[0], default=1)
        else:
            count = sum(self._usable[0])
        return max(-1, min(count, pods.needed))

    def choose(self, pods: TopologyPods) -> list[DomainUsage]:
        """Return where the pods and their leader go. They must fit."""
        level, candidates = self._first_domains(pods)
        shares, leader = self._fill(pods, level, candidates, pods.needed, self._has_leader)
        for children in self._domains.children[level:-1]:
            level += 1
            if level <= self._slice_level:
                # Kueue chooses among the children of all these domains, whatever each was given.
                pooled = [child for domain in sorted(shares) for child in children[domain]]
                shares, leader = self._fill(pods, level, pooled, pods.needed, self._has_leader)
            else:
                given, shares = shares, {}
                for domain, count in given.items():
                    shares |= self._fill(pods, level, children[domain], count, False)[0]
        usages = [self._usage(pods.pod_set, pods.requests, shares)]
        if pods.leader:
            usages.append(self._usage(pods.leader.pod_set, pods.leader.requests, {leader: 1}))
        return usages

    def _usage(self, pod_set: str, requests: Units, shares: Mapping[int, int]) -> DomainUsage:
        domains = self._domains
        by_name = {
            domains.leaf_names[leaf]: shares[leaf] for leaf in sorted(shares) if shares[leaf]
        }
        return DomainUsage(pod_set, domains.name, domains.is_by_host, requests, by_name)

    def _room_at(self, level: int) -> Sequence[int]:
        """Return how many pods each domain of a level takes, beside the leader if there is one."""
        if not self._has_leader:
            return self._usable[level]
        pairs = zip(self._usable[level], self._leader_cost[level], strict=True)
        return [count - cost for count, cost in pairs]

    def _first_domains(self, pods: TopologyPods) -> tuple[int, Sequence[int]]:
        """Return the tightest domain that takes all pods, or else all of the last level tried."""
        level, needed = pods.level, pods.needed
        while True:
            room = self._room_at(level)
            ties = room if self._has_leader else self._pods[level]
            fitting = [
                (count, ties[domain], domain)
                for domain, count in enumerate(room)
                if count >= needed
            ]
            if fitting:
                return level, [min(fitting)[-1]]
            if not (level and pods.request.is_preferred):
                return level, range(len(room))
            level -= 1

    def _fill(
        self, pods: TopologyPods, level: int, domains: Sequence[int], count: int, with_leader: bool
    ) -> tuple[_Shares, int]:
        """Share out pods among domains of one level. Return the leader's domain too."""
        usable, unrounded = self._usable[level], self._pods[level]
        order = sorted(domains, key=unrounded.__getitem__)
        if level <= self._slice_level:
            order.sort(key=usable.__getitem__, reverse=not pods.takes_fullest_first)
        shares: _Shares = {}
        leader = _NO_LEADER
        if with_leader:
            room, cost = self._room_at(level), self._leader_cost[level]
            spare = sum(map(usable.__getitem__, order)) - count
            leader = next(domain for domain in order if cost[domain] <= spare)
            if room[leader] >= count and not pods.takes_fullest_first:
                leader = _best_fit(order, room, count)
            shares[leader] = min(count, room[leader])
            count -= shares[leader]
            order.remove(leader)
        for position, domain in enumerate(order):
            if not count:
                break
            if usable[domain] >= count and not pods.takes_fullest_first:
                shares[_best_fit(order[position:], usable, count)] = count
                break
            if taken := min(count, usable[domain]):
                shares[domain] = taken
                count -= taken
        return shares, leader


def _best_fit(domains: Iterable[int], room: Sequence[int], count: int) -> int:
    """Return the first of the domains with the least room that is enough."""
    return min((domain for domain in domains if room[domain] >= count), key=room.__getitem__)
