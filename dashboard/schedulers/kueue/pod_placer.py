"""Places the pods of newly admitted workloads on nodes, as kube-scheduler would after Kueue.

Kueue itself looks at nodes only on a flavor with a topology. On any other, a workload gets its
quota whether or not its pods can then find a node."""

from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.node_fit import NodeRoom, PodsToPlace, hardest_first, pods_that_fit
from dashboard.domain.node_shortage import NodeFault, NodeShortage, present_shortage, scarcest_first
from dashboard.domain.nodes import PODS, ClusterNodes, PodRecord
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ZERO, add_into, add_up, format_amount
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.device_tolerations import DeviceTolerations
from dashboard.schedulers.kueue.node_scope import runs_elsewhere
from dashboard.schedulers.kueue.workload_pods import held_pods


class Placed(NamedTuple):
    """Says how many of a workload's pods find a node, and why the first of the others does not."""

    pods: int
    lacking: PodsToPlace | None = None
    shortage: NodeShortage | None = None


class PodPlacer:
    """Keeps the room on the nodes while workloads start.

    While pods are unknown, it goes by the nodes' sizes and by what admitted workloads request."""

    def __init__(
        self,
        state: ClusterState,
        holders: Sequence[WorkloadInfo] | None = None,
        leaving: Collection[str] = (),
    ) -> None:
        """`holders` hold quota, and the pods of those whose uids are in `leaving` are gone first.

        Without `holders`, only the pods that have a node count."""
        self._state, self._nodes = state, state.nodes
        self._holders, self._leaving = holders, frozenset(leaving)
        self.tolerations = DeviceTolerations(state, holders)

    def try_to_place(self, pod_sets: Sequence[PodsToPlace]) -> Placed:
        """Tell how many of the pods find a node if they are packed well. This changes nothing."""
        return self._try([self.tolerations.added_to(pods) for pods in pod_sets])

    def doubtful_taints(self, pod_sets: Sequence[PodsToPlace]) -> list[str]:
        """Return the taints that decide how many pods fit, and that they only may tolerate."""
        needed = self.tolerations.needed_by(pod_sets)
        taints = [device for device, is_added in needed.items() if is_added is None]
        if taints and self._try(pod_sets).pods < self.try_to_place(pod_sets).pods:
            return taints
        return []

    def _try(self, pod_sets: Sequence[PodsToPlace]) -> Placed:
        room, totals, placed = self._room, self._totals, Placed(0)
        packed = room.pack([pods for pods in pod_sets if pods.count])
        counts = []
        for pods, by_node in packed:
            count, shortage = sum(by_node.values()), None
            if totals and (in_sum := totals.fitting(pods)) < count:
                count, shortage = in_sum, totals.shortage(pods)
            if count < pods.count and not placed.lacking:
                placed = Placed(placed.pods, pods, shortage or present_shortage(room, pods))
            placed = placed._replace(pods=placed.pods + count)
            counts.append(count)
            room.add_all(by_node, pods.requests)
            if totals:
                totals.take(pods, count)
        for (pods, by_node), count in zip(packed, counts, strict=True):
            room.add_all(by_node, pods.requests, -1)
            if totals:
                totals.take(pods, -count)
        return placed

    def start(self, pod_sets: Sequence[PodsToPlace]) -> bool:
        """Put a workload's pods on the nodes, and tell whether all have found one."""
        are_all_placed = True
        for pods in hardest_first(map(self.tolerations.added_to, pod_sets)):
            if totals := self._totals:
                count = min(totals.fitting_if_empty(pods), totals.fitting(pods))
                totals.take(pods, count)
            else:
                count = self._room.spread(pods)
            are_all_placed &= count == pods.count
        return are_all_placed

    def most_of(self, resource: str, pods: PodsToPlace) -> Decimal:
        """Return how much of a resource fewer of these pods could get, or else one smaller pod."""
        if fitting := self.try_to_place([pods]).pods:
            return fitting * pods.requests[resource]
        pods = self.tolerations.added_to(pods)
        rest = {name: amount for name, amount in pods.requests.items() if name != resource}
        rooms = map(self._room.free, self._room.open_to(pods.placement))
        amounts = (room.get(resource, ZERO) for room in rooms if pods_that_fit(room, rest, 1))
        most = max(amounts, default=ZERO)
        if self._totals:
            most = min(most, self._totals.left_for(pods).get(resource, ZERO))
        return max(ZERO, most)

    @cached_property
    def _room(self) -> NodeRoom:
        """Return the room once the leaving pods have gone, and those that wait have had a turn."""
        room = NodeRoom(self._nodes)
        if not (self._nodes.knows_pods and self._holders):
            return room
        # A refused pod that seems to fit already is kept out by something that is not modelled.
        waiting = [
            pods
            for pods, is_refused in self._waiting_pods()
            if not (is_refused and room.find(pods))
        ]
        for pod in self._nodes.pods(self._leaving):
            if pod.node in self._nodes.by_name:
                room.add(pod.node, pod.requests, -1)
        for pods in waiting:
            room.spread(pods)
        return room

    def _waiting_pods(self) -> list[tuple[PodsToPlace, bool]]:
        """Return the admitted workloads' pods that have no node, and whether they were refused."""
        groups = {info.uid: info.group for info in self._staying}
        sizes: Counter[bytes] = Counter()
        alike = {}
        for pod in self._nodes.unbound_pods:
            if (group := groups.get(pod.workload_uid)) and not pod.is_terminating:
                key = json.encode((id(group), pod.pod_set, pod.requests, bool(pod.refusal)))
                sizes[key] += 1
                alike[key] = pod, group
        waiting = []
        for key, (pod, group) in alike.items():
            pods = PodsToPlace(sizes[key], pod.requests, self._placement(pod, group))
            waiting.append((self.tolerations.added_to(pods), bool(pod.refusal)))
        return waiting

    def _placement(self, pod: PodRecord, group: WorkloadGroup) -> Placement:
        """Return the constraints of the pod set that one of a workload's pods belongs to."""
        pod_sets = held_pods(group, self._state)
        names = [pod_set.name for pod_set in group.resources.pod_sets]
        if pod.pod_set in names:
            return pod_sets[names.index(pod.pod_set)].placement
        alike = [pods for pods in pod_sets if pods.requests == pod.requests] or pod_sets
        return alike[0].placement if alike else Placement()

    @property
    def _staying(self) -> list[WorkloadInfo]:
        staying = (info for info in self._holders or () if info.uid not in self._leaving)
        return [info for info in staying if self._runs_here(info.group)]

    def _runs_here(self, group: WorkloadGroup) -> bool:
        return group.state == WorkloadState.ADMITTED and group.cluster_queue in self._local_queues

    @cached_property
    def _local_queues(self) -> set[str]:
        """Return the cluster queues whose jobs run on this cluster's nodes."""
        queues = self._state.queues.items()
        return {
            key.name
            for key, queue in queues
            if key == QueueKey(Level.CLUSTER_QUEUE, key.name)
            and not runs_elsewhere(queue, self._state)
        }

    @cached_property
    def _totals(self) -> "_FreeInSum | None":
        """Return what the quota in use tells of the nodes, or None if their pods tell more."""
        if self._nodes.knows_pods:
            return None
        groups = [group for group in self._state.workloads if self._runs_here(group)]
        sizes = {id(group): group.size for group in groups}
        if self._holders is not None:
            staying = [info.group for info in self._staying]
            groups = list({id(group): group for group in staying}.values())
            sizes = Counter(map(id, staying))
        alike: dict[bytes, PodsToPlace] = {}
        for group in groups:
            held = add_up({entry.resource: entry.amount} for entry in group.resources.held)
            for pods in held_pods(group, self._state):
                # A workload gives back the quota of the pods that have finished.
                charged = {name: pods.requests[name] for name in pods.requests.keys() & held.keys()}
                count = pods_that_fit(held, charged, pods.count) * sizes[id(group)]
                key = json.encode((pods.requests, pods.placement))
                alike[key] = replace(pods, count=count + (alike[key].count if key in alike else 0))
        return _FreeInSum(self._nodes, list(map(self.tolerations.added_to, alike.values())))


class _FreeInSum:
    """Tells the most that can be free on a set of nodes in all, while pods are unknown.

    Only the admitted pods that can run nowhere else count, and only as many as could fit."""

    def __init__(self, nodes: ClusterNodes, admitted: Sequence[PodsToPlace]) -> None:
        self._empty, self._admitted = NodeRoom(nodes), hardest_first(admitted)
        self._left: dict[frozenset[str], dict[str, Decimal]] = {}  # Before any pod was taken.
        self._taken: dict[frozenset[str], dict[str, Decimal]] = {}  # By the nodes of those pods.
        self._fitting: dict[bytes, int] = {}

    def left_for(self, pods: PodsToPlace) -> dict[str, Decimal]:
        open_to = self._empty.open_to
        if (nodes := open_to(pods.placement)) not in self._left:
            room = NodeRoom(self._empty.nodes)
            for others in self._admitted:
                if open_to(others.placement) <= nodes:
                    room.place(others)
            self._left[nodes] = add_up(map(room.free, nodes))
        taken = add_up(amounts for its_nodes, amounts in self._taken.items() if its_nodes <= nodes)
        left = self._left[nodes].items()
        return {name: amount - taken.get(name, ZERO) for name, amount in left if name != PODS}

    def fitting(self, pods: PodsToPlace) -> int:
        return pods_that_fit(self.left_for(pods), pods.requests, pods.count)

    def fitting_if_empty(self, pods: PodsToPlace) -> int:
        if (key := json.encode(pods)) not in self._fitting:
            self._fitting[key] = sum(self._empty.find(pods).values())
        return self._fitting[key]

    def take(self, pods: PodsToPlace, count: int) -> None:
        """Count so many of the pods as running or, with a negative count, no longer."""
        taken = self._taken.setdefault(self._empty.open_to(pods.placement), {})
        add_into(taken, {name: amount * count for name, amount in pods.requests.items()})

    def shortage(self, pods: PodsToPlace) -> NodeShortage:
        """Say which resource runs out, for pods of which `fitting` is not all."""
        left, requests = self.left_for(pods), pods.requests
        short = (name for name in requests if left.get(name, ZERO) < requests[name] * pods.count)
        name = min(short, key=scarcest_first)
        usable = add_up(map(self._empty.free, self._empty.open_to(pods.placement)))[name]
        rest = f"at most {format_amount(name, left[name])}" if left[name] > 0 else "none"
        text = f"admitted jobs leave {rest} of the {format_amount(name, usable)} on its nodes"
        return NodeShortage(NodeFault.FULL, text, self.fitting(pods))
