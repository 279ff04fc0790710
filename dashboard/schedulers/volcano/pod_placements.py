"""Works out on which nodes Volcano's predicates let a job's pods run.

A pod can gain tolerations as it is created, and the pods of most jobs have no template that we
read. So this adds what the pods that already run prove."""

from collections.abc import Iterable
from functools import cached_property

from msgspec.structs import replace

from dashboard.domain.node_fit import PodsToPlace
from dashboard.domain.nodes import NodeRecord
from dashboard.domain.placement import Placement, Taint, Toleration
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.node_causes import with_device_tolerations
from dashboard.schedulers.pool_taints import marks_a_fault
from dashboard.schedulers.volcano import releases
from dashboard.schedulers.volcano.nodegroups import AllowedNodes, allowed_nodes


def is_out_of_service(node: NodeRecord) -> bool:
    return any(map(marks_a_fault, node.repelling_taints))


def has_templates(group: WorkloadGroup) -> bool:
    """Tell whether the group's pod sets describe real pods, and not just a PodGroup's sum."""
    return group.resources.knows_requests and not group.resources.is_minimum


def tolerating(placement: Placement, nodes: Iterable[NodeRecord]) -> Placement:
    """Add a toleration for each taint that reserves one of these nodes for some kind of work."""
    return _with_tolerations(placement, _reserving_taints(nodes))


def _reserving_taints(nodes: Iterable[NodeRecord]) -> set[Taint]:
    taints = {taint for node in nodes for taint in node.taints if taint.repels}
    return {taint for taint in taints if not marks_a_fault(taint)}


def _with_tolerations(placement: Placement, taints: Iterable[Taint]) -> Placement:
    keys = sorted({taint.key for taint in taints if not placement.tolerates(taint)})
    added = tuple(Toleration(key, "Exists") for key in keys)
    return replace(placement, tolerations=placement.tolerations + added) if added else placement


class PodPlacements:
    """Gives the `Placement` that a job's pods have, with its queue's node groups as affinity."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state = cluster_state
        self._taints_by_resource: dict[str, set[Taint]] = {}

    def of(self, group: WorkloadGroup, pod_set: PodSet) -> Placement:
        """Return the likeliest placement. A pod with no template tolerates its devices' nodes."""
        placement, devices = pod_set.placement, [name for name in pod_set.requests if "/" in name]
        taints: list[Taint] = []
        if has_templates(group):
            in_the_way = {taint.key for taint in self.device_taints(pod_set)}
            added = sorted(name for name in in_the_way if name in self._tolerated_devices)
            placement = with_device_tolerations(PodsToPlace(1, {}, placement), added).placement
        else:
            taints = [taint for name in devices for taint in self._taints_with(name)]
            if not (devices or self._has_untainted_node):
                taints = [*self._all_taints]
        if allowed := self.node_groups_of(group):
            placement = allowed.restrict(placement)
        return _with_tolerations(placement, taints)

    def at_best(self, group: WorkloadGroup, pod_set: PodSet) -> Placement:
        """Return the placement if a webhook adds all tolerations that sound nodes call for."""
        return _with_tolerations(self.of(group, pod_set), self._all_taints)

    def device_taints(self, pod_set: PodSet) -> list[Taint]:
        """Return the NoSchedule taints named after the pods' devices that they do not tolerate."""
        return [
            taint
            for name in pod_set.requests
            if "/" in name
            for taint in self._taints_with(name)
            if (taint.key, taint.effect) == (name, "NoSchedule")
            and not pod_set.placement.tolerates(taint)
        ]

    def node_groups_of(self, group: WorkloadGroup) -> AllowedNodes | None:
        return self._node_groups.get(group.cluster_queue)

    def _taints_with(self, resource: str) -> set[Taint]:
        """Return the taints of the nodes that offer a resource."""
        if resource not in self._taints_by_resource:
            offering = (node for node in self._nodes if resource in node.allocatable)
            self._taints_by_resource[resource] = _reserving_taints(offering)
        return self._taints_by_resource[resource]

    @cached_property
    def _nodes(self) -> list[NodeRecord]:
        return [node.record for node in self._cluster_state.nodes.all]

    @cached_property
    def _all_taints(self) -> set[Taint]:
        return _reserving_taints(self._nodes)

    @cached_property
    def _has_untainted_node(self) -> bool:
        return any(not _reserving_taints([node]) for node in self._nodes)

    @cached_property
    def _node_groups(self) -> dict[str, AllowedNodes]:
        # Older releases do not apply the plugin to every kind of job.
        has_options = releases.NODEGROUP_HAS_OPTIONS
        by_queue = allowed_nodes(self._cluster_state, has_options.span)
        return by_queue if by_queue and has_options.applies(self._cluster_state) else {}

    @cached_property
    def _tolerated_devices(self) -> set[str]:
        """Return the devices for whose taint Kubernetes' ExtendedResourceToleration seems to be on.

        Every node with the device has the taint that is named after it, and yet a job runs with
        the device whose template does not tolerate that."""
        tolerated = {
            taint.key
            for group in self._cluster_state.workloads
            if group.state == WorkloadState.ADMITTED and has_templates(group)
            for pod_set in group.resources.pod_sets
            for taint in self.device_taints(pod_set)
        }
        for node in self._nodes:
            tolerated -= node.allocatable.keys() - {taint.key for taint in node.taints}
        return tolerated
