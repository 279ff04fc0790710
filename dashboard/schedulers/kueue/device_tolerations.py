"""Finds out whether the API server lets a pod tolerate the taints named after its devices.

The admission plugin ExtendedResourceToleration does that. It is off by default, some clouds turn it
on, and no object says so."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.node_fit import NodeRoom, PodsToPlace
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.workload_pods import held_pods
from dashboard.schedulers.node_causes import with_device_tolerations

_MAX_WITNESSES = 200  # The pods of this many workloads are read.


class DeviceTolerations:
    """Learns from the admitted workloads. Only with `holders` can it look at their pods."""

    def __init__(self, state: ClusterState, holders: Sequence[WorkloadInfo] | None) -> None:
        self._state, self._holders, self._room = state, holders, NodeRoom(state.nodes)
        self._is_added: dict[str, bool | None] = {}

    def needed_by(self, pod_sets: Iterable[PodsToPlace]) -> dict[str, bool | None]:
        """Tell for each toleration that would open more nodes to the pods whether it is added.

        None means that nothing shows it."""
        devices = [device for pods in pod_sets for device in self._in_the_way(pods)]
        for device in set(devices) - self._is_added.keys():
            self._is_added[device] = self._learn(device)
        return {device: self._is_added[device] for device in devices}

    def added_to(self, pods: PodsToPlace) -> PodsToPlace:
        """Give the pods the tolerations that are added, and those that may be."""
        needed = self.needed_by([pods])
        added = [device for device in needed if needed[device] is not False]
        return with_device_tolerations(pods, added)

    @cached_property
    def _tainted_nodes(self) -> dict[str, set[str]]:
        by_device: dict[str, set[str]] = {}
        for node in self._state.nodes.all:
            for taint in node.record.taints:
                if "/" in taint.key and taint.effect == "NoSchedule":
                    by_device.setdefault(taint.key, set()).add(node.name)
        return by_device

    def _in_the_way(self, pods: PodsToPlace) -> list[str]:
        open_to = self._room.open_to
        return [
            device
            for device in sorted(pods.requests.keys() & self._tainted_nodes.keys())
            if open_to(with_device_tolerations(pods, [device]).placement) != open_to(pods.placement)
        ]

    def _untolerating_pods(self, group: WorkloadGroup, device: str) -> list[PodsToPlace]:
        """Return an admitted workload's pods that use the device, if none has the toleration."""
        if group.state != WorkloadState.ADMITTED:
            return []
        using = [pods for pods in held_pods(group, self._state) if device in pods.requests]
        return using if all(device in self._in_the_way(pods) for pods in using) else []

    def _learn(self, device: str) -> bool | None:
        """Look for a job that lacks the toleration, and is on a tainted node all the same."""
        nodes, holders = self._state.nodes, self._holders
        groups = self._state.workloads if holders is None else [info.group for info in holders]
        distinct = {id(group): group for group in groups}
        lacking = {key: self._untolerating_pods(group, device) for key, group in distinct.items()}
        if not nodes.knows_pods:
            # A job that was admitted, and could have no other node, is the best sign there is.
            pod_sets = (pods for its_pods in lacking.values() for pods in its_pods)
            return True if any(not self._room.find(pods) for pods in pod_sets) else None
        if holders is None:
            return None if any(lacking.values()) else False
        uids = [info.uid for info in holders if lacking[id(info.group)]][:_MAX_WITNESSES]
        tainted = self._tainted_nodes[device]
        return any(pod.node in tainted and device in pod.requests for pod in nodes.pods(uids))
