"""Asks the nodes about a gang: whether it fits on them ever, while they are as they are, or now."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from math import inf

from msgspec import structs

from dashboard.domain.explanations import Obstacle
from dashboard.domain.node_fit import PodsToPlace, as_scheduler_counts, placeable_pods
from dashboard.domain.node_shortage import NodeFault, NodeShortage, NodeShortages, repaired_amounts
from dashboard.domain.nodes import NodeRecord
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ZERO
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadResources
from dashboard.schedulers import node_causes
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes
from dashboard.schedulers.volcano.nodes import stored_nodes
from dashboard.schedulers.volcano.parsing.messages import MessageHint
from dashboard.schedulers.volcano.pod_placements import PodPlacements, has_templates
from dashboard.schedulers.volcano.snapshot import Snapshot

_FindShortage = Callable[[PodsToPlace], NodeShortage | None]


@dataclass(frozen=True)
class _Deferred:
    """Stands in an obstacle's facts for a text that takes long to find, and no poll reads."""

    find: Callable[[], str]

    def __str__(self) -> str:
        return self.find()


class NodeObstacles:
    """Finds nothing while the nodes are unknown. Only `present` depends on what runs on them."""

    def __init__(self, cluster_state: ClusterState, snapshot: Snapshot) -> None:
        self._cluster_state, self._snapshot = cluster_state, snapshot
        self._shortages = NodeShortages(cluster_state.nodes)
        self._placements = PodPlacements(cluster_state)
        self._once_repaired: dict[str, Decimal] = {}

    def lasting(self, group: WorkloadGroup) -> Obstacle | None:
        """Return why the gang could not be placed even on empty and sound nodes."""
        pod_sets = self._gang_pods(group, self._placements.of)
        needed = self._fewest_pods(group, is_claim=True)
        if not (shortage := _shortage_of_gang(pod_sets, needed, self._shortages.lasting)):
            return self._device_obstacle(group, pod_sets)
        if shortage.fault is NodeFault.TOO_FEW:
            most = sum(_fitting(pods, self._shortages.lasting) for pods in pod_sets)
            return causes.GANG_TOO_LARGE(needed=needed, most=most)
        is_too_large = shortage.fault is NodeFault.POD_TOO_LARGE
        return (causes.POD_TOO_LARGE if is_too_large else causes.NO_LABEL)(reason=shortage.text)

    def unavailable(self, group: WorkloadGroup) -> Obstacle | None:
        """Return the obstacle of a gang whose nodes are cordoned, broken or tainted.

        The pods of a stored job may have more tolerations than we see, so only Volcano's message
        can blame a taint for it."""
        is_new = group.scheduling_status.message_hint == MessageHint.UNSUBMITTED
        place = self._placements.of if is_new else self._placements.at_best
        pod_sets, needed = self._gang_pods(group, place), self._fewest_pods(group, is_claim=True)
        shortage = _shortage_of_gang(pod_sets, needed, self._shortages.if_idle)
        if not shortage or shortage.fault is not NodeFault.UNAVAILABLE:
            return None
        return node_causes.node_obstacle(shortage, "It cannot be placed", self.autoscaler(group))

    def present(self, group: WorkloadGroup) -> NodeShortage | None:
        """Return why the nodes have no room for the gang now."""
        pod_sets = self._gang_pods(group, self._placements.of)
        return _shortage_of_gang(pod_sets, self._fewest_pods(group), self._shortages.present)

    def resources_of(self, group: WorkloadGroup) -> set[str]:
        """Return the resources that `present` compares. There are none if it cannot tell."""
        pod_sets = self._gang_pods(group, self._placements.of)
        return {name for pods in pod_sets for name in pods.requests}

    def with_numbers(self, obstacle: Obstacle, group: WorkloadGroup) -> Obstacle:
        """Add to an obstacle about full nodes what they lack, and who may add others."""

        def explain() -> str:
            text = obstacle.text
            if (shortage := self.present(group)) and shortage.fitting:
                needed = self._fewest_pods(group)
                text = f"It starts only with {needed:,} pods at once: {shortage.text}."
            elif shortage:
                which = "any of its pods" if group.resources.pods > 1 else "its pod"
                text = f"No node has room for {which} now: {shortage.text}."
            if autoscaler := self.autoscaler(group):
                text += f" More nodes may be added by {autoscaler}."
            return text

        cause = replace(obstacle.cause, text="{explanation}")
        facts = {**obstacle.facts, "explanation": _Deferred(explain)}
        return obstacle._replace(cause=cause, facts=facts)

    def autoscaler(self, group: WorkloadGroup) -> str:
        """Name the autoscaler that may add nodes for each pod set that the nodes cannot hold."""
        if not (autoscaling := self._cluster_state.setup.autoscaling) and not autoscaling.forbidden:
            return ""
        pod_sets = [self._pods(group, pod_set) for pod_set in self._resources(group).pod_sets]
        lacking = [pods for pods in pod_sets if self._shortages.if_idle(pods)] or pod_sets
        names = [node_causes.autoscaler_for(pods, self._cluster_state) for pods in lacking]
        return names[0] if names and all(names) else ""

    def pods_ever(self, group: WorkloadGroup, pod_set: PodSet) -> int:
        """Count how many pods of the pod set would fit on its nodes, all empty and sound."""
        if not self._records:
            return pod_set.count
        return _fitting(self._pods(group, pod_set), self._shortages.lasting)

    def placeable_pods(self, group: WorkloadGroup) -> int | None:
        """Count how many of the job's pods the nodes have room for now, whatever the quota."""
        pod_sets = [self._pods(group, pod_set) for pod_set in group.resources.pod_sets]
        return placeable_pods(self._cluster_state.nodes, pod_sets)

    def may_come_back(self, resource: str, needed: Decimal) -> bool:
        """Tell whether the nodes may have that much of a device once they are repaired."""
        if resource not in self._once_repaired:
            self._once_repaired[resource] = sum(repaired_amounts(self._records, resource), ZERO)
        return self._once_repaired[resource] >= needed

    def assumptions(self, group: WorkloadGroup) -> Iterator[str]:
        """Yield what is taken for granted about the taints that are named after a job's devices."""
        plugin = "the admission plugin ExtendedResourceToleration"
        for pod_set in group.resources.pod_sets if has_templates(group) else ():
            for taint in self._placements.device_taints(pod_set):
                if self._placements.of(group, pod_set).tolerates(taint):
                    yield f"Its pods get a toleration of {taint.key} from {plugin}, as others have."
                else:
                    yield (
                        f"Its pods do not tolerate the taint {taint.key}. They would if {plugin} "
                        "were on, but no running job shows that it is."
                    )

    @cached_property
    def _records(self) -> list[NodeRecord]:
        return stored_nodes(self._cluster_state)

    def _resources(self, group: WorkloadGroup) -> WorkloadResources:
        """Return what the group requests or, if it has no templates, what its real pods do.

        Those count only if all of its workloads have the same, and enough for their gang."""
        if has_templates(group) or not (members := self._cluster_state.unbound_pods_of(group)):
            return group.resources
        real = WorkloadResources(members[0])
        _, needed = group.scheduling_status.gang or (0, 0)
        are_alike = members.count(members[0]) == group.size
        return real if are_alike and real.pods >= needed else group.resources

    def _fewest_pods(self, group: WorkloadGroup, *, is_claim: bool = False) -> int:
        """Return how many pods the gang needs on nodes.

        A PodGroup gives only its pods' sum. All that this proves is that if their mean fits on no
        node, the largest does not."""
        resources = self._resources(group)
        if is_claim and resources.is_minimum:
            return 1
        _, needed = group.scheduling_status.gang or (0, resources.pods)
        return min(needed, resources.pods)

    def _gang_pods(
        self, group: WorkloadGroup, place: Callable[[WorkloadGroup, PodSet], Placement]
    ) -> list[PodsToPlace]:
        """Return the pod sets of a gang, or none if the nodes or the pods' sizes are unknown."""
        resources = self._resources(group)
        if resources.covers_later_pods or not self._cluster_state.setup.capacity:
            return []
        if not self._cluster_state.nodes:
            return []
        pod_sets = (pod_set for pod_set in resources.pod_sets if pod_set.count)
        return [self._pods(group, pod_set, place(group, pod_set)) for pod_set in pod_sets]

    def _pods(
        self, group: WorkloadGroup, pod_set: PodSet, placement: Placement | None = None
    ) -> PodsToPlace:
        """Describe a pod set, without the resources that Volcano does not ask the nodes for."""
        counted = dict(self._snapshot.pod_requests(pod_set))
        requests = {
            name: amount
            for name, amount in pod_set.per_pod_requests.items()
            if name in counted and self._snapshot.total[name] < inf
        }
        requests = self._cluster_state.nodes.countable(requests)
        if not self._resources(group).is_minimum:  # A mean of several pods must not be rounded up.
            requests = as_scheduler_counts(requests)
        return PodsToPlace(
            pod_set.count, requests, placement or self._placements.of(group, pod_set)
        )

    def _device_obstacle(
        self, group: WorkloadGroup, pod_sets: Sequence[PodsToPlace]
    ) -> Obstacle | None:
        """Tell that the nodes which lack room now are just those that are always too small.

        Volcano tries a node's resources first, so the nodes that it rules out are large enough."""
        if not (pod_sets and (ruled_out := group.scheduling_status.ruled_out_nodes)):
            return None
        for pods in pod_sets:
            large_enough = (
                all(node.allocatable.get(name, 0) >= need for name, need in pods.requests.items())
                for node in self._records
            )
            if sum(large_enough) > ruled_out:
                return None
        return causes.NO_DEVICE()


def _fitting(pods: PodsToPlace, find: _FindShortage) -> int:
    return shortage.fitting if (shortage := find(pods)) else pods.count


def _shortage_of_gang(
    pod_sets: Sequence[PodsToPlace], needed: int, find: _FindShortage
) -> NodeShortage | None:
    """Return the shortage of the pod set that fits worst, unless `needed` pods fit in all."""
    fitting = [_fitting(pods, find) for pods in pod_sets]
    if not pod_sets or (missing := needed - sum(fitting)) <= 0:
        return None
    short = [
        (fits, pods) for fits, pods in zip(fitting, pod_sets, strict=True) if fits < pods.count
    ]
    fits, pods = min(short, key=lambda entry: entry[0])
    return find(structs.replace(pods, count=min(pods.count, fits + missing)))
