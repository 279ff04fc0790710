"""Places the pods of newly admitted workloads on nodes, as kube-scheduler would after Kueue.

Kueue itself chooses nodes only on a flavor whose topology ends at the hostname. On any other, a
workload gets its quota whether or not its pods can then find a node."""

from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.node_fit import NodeRoom, PodsToPlace, hardest_first, pods_that_fit
from dashboard.domain.node_shortage import NodeShortage, present_shortage
from dashboard.domain.nodes import PodRecord
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.kube.kinds import LIMIT_RANGE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.device_tolerations import DeviceTolerations
from dashboard.schedulers.kueue.node_scope import runs_elsewhere
from dashboard.schedulers.kueue.room_without_pods import RoomWithoutPods
from dashboard.schedulers.kueue.workload_pods import held_pods, held_pods_by_name
from dashboard.schedulers.unplaced import UnboundPods


class Placed(NamedTuple):
    """Says how many of a workload's pods find a node, and what the worst off of the others lack."""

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
            shortage = (shortage or present_shortage(room, pods)) if count < pods.count else None
            worst = placed.shortage
            if shortage and not (worst and worst.fault.value <= shortage.fault.value):
                placed = Placed(placed.pods, pods, shortage)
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
            most = min(most, self._totals.most_in_one_pod(resource, pods))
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
        by_group: dict[tuple[int, bool], list[PodRecord]] = {}
        for pod in self._nodes.unbound_pods:
            if (group := groups.get(pod.workload_uid)) and not pod.is_terminating:
                by_group.setdefault((id(group), bool(pod.refusal)), []).append(pod)
        unbound = UnboundPods(self._nodes)
        by_refusal: dict[bool, list[PodsToPlace]] = {True: [], False: []}
        for (_, is_refused), pods in by_group.items():
            templates = held_pods_by_name(groups[pods[0].workload_uid], self._state)
            by_refusal[is_refused] += unbound.grouped(pods, templates)
        return [
            (self.tolerations.added_to(pods), is_refused)
            for is_refused, pod_sets in by_refusal.items()
            for pods in _merged(pod_sets)
        ]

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
    def _totals(self) -> RoomWithoutPods | None:
        """Return what the quota in use tells of the nodes, or None if their pods tell more."""
        if self._nodes.knows_pods:
            return None
        admitted = []
        for group, size in self._admitted_groups():
            held = add_up({entry.resource: entry.amount} for entry in group.resources.held)
            for pods in held_pods(group, self._state):
                # A workload gives back the quota of the pods that have finished.
                charged = {name: pods.requests[name] for name in pods.requests.keys() & held.keys()}
                count = pods_that_fit(held, charged, pods.count) * size
                admitted.append(replace(pods, count=count))
        return RoomWithoutPods(self._nodes, list(map(self.tolerations.added_to, _merged(admitted))))

    def _admitted_groups(self) -> list[tuple[WorkloadGroup, int]]:
        """Return one of each kind of admitted workload that stays, and how many there are.

        Queues that share no quota still share nodes, so this takes in those of all queues."""
        state = self._state
        if self._holders is None:
            known = {group.cluster_queue for group in state.workloads}
            sized = [(group, group.size) for group in state.workloads if self._runs_here(group)]
        else:
            known = {info.group.cluster_queue for info in self._holders}
            sized = [(info.group, 1) for info in self._staying]
        everywhere = state.admitted_here() if state.admitted_here else ()
        sized += ((group, group.size) for group in everywhere if group.cluster_queue not in known)
        alike: dict[tuple[int, str], tuple[WorkloadGroup, int]] = {}
        for group, size in sized:
            has_defaults = state.in_namespace(LIMIT_RANGE, group.namespace)
            key = id(group.resources), group.namespace if has_defaults else ""
            alike[key] = group, size + (alike[key][1] if key in alike else 0)
        return list(alike.values())


def _merged(pod_sets: Iterable[PodsToPlace]) -> list[PodsToPlace]:
    """Add up the pod sets of equal pods, since placing each one costs a look at every node."""
    alike: dict[bytes, PodsToPlace] = {}
    for pods in pod_sets:
        key = json.encode((pods.requests, pods.placement))
        alike[key] = replace(pods, count=pods.count + (alike[key].count if key in alike else 0))
    return list(alike.values())
