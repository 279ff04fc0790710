"""Tells why pods that a workload needs have no node, although it holds quota."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from dashboard.domain.explanations import Obstacle
from dashboard.domain.node_fit import PodsToPlace, as_countable, as_scheduler_counts, hardest_first
from dashboard.domain.node_shortage import NodeFault, NodeShortage, NodeShortages
from dashboard.domain.nodes import ClusterNodes, PodRecord
from dashboard.domain.placement import Placement, Toleration
from dashboard.domain.workloads import STOPPING, WorkloadGroup, WorkloadProgress, WorkloadState
from dashboard.schedulers import node_causes
from dashboard.schedulers.base import Model, NeededPods
from dashboard.schedulers.cluster_state import ClusterState

# Both schedulers count the nodes by reason, as in "0/6 nodes are available: 2 Insufficient cpu."
_REASONS = re.compile(r"nodes are (?:un)?available: (.*?)(?:\. |\.?$)", re.DOTALL)
_NO_ROOM = re.compile(r"Insufficient \S|Too many pods|resource fit failed|pod number exceeded")
_RULED_OUT = re.compile(
    r"Pod's node affinity|node selector|\[NodeAffinity\]|taint|were unschedulable|were not ready"
)
# Some releases of kube-scheduler do not say which taints those are.
_UNNAMED_TAINTS = re.compile(r"\b(\d{1,9}) node\(s\) had untolerated taint\(s\)")
_SOME_PODS = "It holds quota, but pods that it needs have no node"


class Unplaced(NamedTuple):
    """Describes a workload that holds quota, and of which some pods have no node."""

    obstacles: Sequence[Obstacle]  # The first is the cause. A `refusal` may name other teams.
    missing: int  # So many of its pods find no node.
    is_overdue: bool = True  # If False, they never will, but the scheduler has yet to say so.
    refusal: str = ""  # The scheduler's message.
    refused_at: datetime | None = None


class UnplacedFinder:
    """Examines the workloads that hold quota on one cluster."""

    def __init__(self, scheduler: Model, state: ClusterState) -> None:
        self._scheduler, self._state = scheduler, state
        self._shortages, self._unbound = NodeShortages(state.nodes), UnboundPods(state.nodes)

    def examine(
        self, group: WorkloadGroup, progress: WorkloadProgress, pods: Sequence[PodRecord]
    ) -> Unplaced | None:
        """Return why one workload lacks nodes, or None if it does not, as far as is known.

        One that is not admitted yet gets no reason here, since it has a pending cause."""
        if progress.detail == STOPPING:
            return None
        if not (needed := self._scheduler.needed_pods(group, progress, self._state)):
            return None
        is_admitted = group.state == WorkloadState.ADMITTED
        if not self._state.nodes.knows_pods:
            lasting = self._by_nodes_alone(needed, progress) if is_admitted else []
            if not (obstacles := lasting or _quoted(needed.refusal, _SOME_PODS)):
                return None
            return Unplaced(obstacles, group.resources.pods, refusal=needed.refusal)
        live = [pod for pod in pods if not pod.is_terminating]
        unbound = [pod for pod in live if not pod.node]
        missing = len(unbound)
        if needed.gang is not None:
            placed = len(live) - len(unbound) + progress.succeeded_pods
            missing = min(missing, needed.gang - placed)
        if missing <= 0:
            return None
        refused = [pod for pod in unbound if pod.refusal or needed.refusal]
        # Volcano gives the nodes' reasons on only some pods of a gang.
        messages = sorted({needed.refusal, *(pod.refusal for pod in refused)}, reverse=True)
        refusal = max(messages, key=lambda message: bool(_REASONS.search(message)))
        waiting = self._easiest(refused or unbound, missing, needed, refusal)
        missing = sum(pod_set.count for pod_set in waiting)
        lead = _lead(missing, len(live))
        if not refused:
            lasting = list(self._never_placed(waiting, needed, lead)) if is_admitted else []
            return Unplaced(lasting, missing, is_overdue=False) if lasting else None
        obstacles = _quoted(refusal, lead)
        if is_admitted and self._state.nodes:
            obstacles = self._explain(waiting, needed, refusal, lead)
        refused_at = min(filter(None, (pod.refused_at for pod in refused)), default=None)
        return Unplaced(obstacles, missing, True, refusal, refused_at)

    def _by_nodes_alone(self, needed: NeededPods, progress: WorkloadProgress) -> list[Obstacle]:
        """Return what shows that pods have no node, although the pods cannot be read.

        That nodes are down shows nothing, since the pods may have been there before."""
        may_have_had_nodes = progress.reports_running_pods or progress.succeeded_pods
        if may_have_had_nodes or not needed.needs_all:
            return []
        pod_sets = list(needed.pod_sets.values())
        never_placed = list(self._never_placed(pod_sets, needed, _SOME_PODS))
        return never_placed or self._too_few_nodes(needed, _SOME_PODS)

    def _never_placed(
        self, pod_sets: Sequence[PodsToPlace], needed: NeededPods, lead: str
    ) -> Iterator[Obstacle]:
        for pods in pod_sets if self._state.nodes and not needed.may_run_elsewhere else ():
            if pods.count and (shortage := self._shortages.lasting(replace(pods, count=1))):
                yield self._obstacle(shortage, pods, needed, lead)
                return

    def _too_few_nodes(self, needed: NeededPods, lead: str) -> list[Obstacle]:
        can_tell = self._state.nodes and needed.needs_all and not needed.may_run_elsewhere
        for pods in needed.pod_sets.values() if can_tell else ():
            shortage = self._shortages.lasting(pods)
            if shortage and shortage.fault is NodeFault.TOO_FEW:
                return [self._obstacle(shortage, pods, needed, lead)]
        return []

    def _explain(
        self, waiting: Sequence[PodsToPlace], needed: NeededPods, refusal: str, lead: str
    ) -> list[Obstacle]:
        """Give the reason in numbers, after the scheduler's message if that tells of another."""
        found = [(self._shortages.present(pods), pods) for pods in waiting]
        shortages = [(shortage, pods) for shortage, pods in found if shortage]
        quote = node_causes.UNSCHEDULABLE(lead=lead, refusal=refusal)
        if not shortages:
            return [quote]
        shortage, pods = min(shortages, key=lambda entry: entry[0].fault.value)
        obstacles = [self._obstacle(shortage, pods, needed, lead)]
        if shortage.fault is NodeFault.TOO_FEW:
            obstacles = self._too_few_nodes(needed, lead) or obstacles
        elif not obstacles[0].blocks:
            obstacles += self._too_few_nodes(needed, "Its pods cannot all run at once")
        reasons = _reasons_in(refusal)
        denies_full_nodes = not (shortage.fault.outlasts_jobs or _NO_ROOM.search(refusal))
        if reasons and (denies_full_nodes or not all(map(_is_modelled, reasons))):
            obstacles.insert(0, quote)
        return sorted(obstacles, key=lambda obstacle: not obstacle.blocks)

    def _obstacle(
        self, shortage: NodeShortage, pods: PodsToPlace, needed: NeededPods, lead: str
    ) -> Obstacle:
        autoscaler = node_causes.autoscaler_for(pods, self._state, needed.is_provisioned)
        is_gang = needed.gang is not None
        return node_causes.node_obstacle(shortage, lead, autoscaler, is_gang=is_gang)

    def _easiest(
        self, pods: Sequence[PodRecord], most: int, needed: NeededPods, refusal: str
    ) -> list[PodsToPlace]:
        """Group equal pods, and keep only so many. A gang may do without its largest."""
        kept = []
        for pod_set in reversed(hardest_first(self._unbound.grouped(pods, needed.pod_sets))):
            if count := min(most, pod_set.count):
                kept.append(self._with_likely_tolerations(replace(pod_set, count=count), refusal))
                most -= count
        return kept

    def _with_likely_tolerations(self, pods: PodsToPlace, refusal: str) -> PodsToPlace:
        """Let pods tolerate their devices' taints, unless the scheduler says that they do not."""
        devices = [name for name in pods.requests if f"taint {{{name}:" not in refusal]
        tolerating = node_causes.with_device_tolerations(pods, devices)
        if not (unnamed := _UNNAMED_TAINTS.search(refusal)):
            return tolerating
        # The scheduler counts a cordoned node under another reason.
        records = (node.record for node in self._state.nodes.all if not node.record.is_cordoned)
        repelling = sum(bool(record.untolerated_taints(tolerating.placement)) for record in records)
        return pods if int(unnamed[1]) > repelling else tolerating


class UnboundPods:
    """Tells where pods that have no node may run. That is not stored, so their templates tell."""

    def __init__(self, nodes: ClusterNodes) -> None:
        self._nodes = nodes

    def grouped(
        self, pods: Iterable[PodRecord], templates: Mapping[str, PodsToPlace]
    ) -> Iterator[PodsToPlace]:
        """Yield each group of equal pods, given their workload's pod sets by name."""
        alike: dict[bytes, list[PodRecord]] = {}
        for pod in pods:
            alike.setdefault(json.encode((pod.pod_set, pod.requests)), []).append(pod)
        for first, *others in alike.values():
            requests = as_scheduler_counts(first.requests)
            placement = self._placement(first.pod_set, requests, templates)
            yield as_countable(PodsToPlace(1 + len(others), requests, placement), self._nodes)

    def _placement(
        self, pod_set: str, requests: Mapping[str, Decimal], templates: Mapping[str, PodsToPlace]
    ) -> Placement:
        if named := templates.get(pod_set):
            return named.placement
        all_templates = list(templates.values())
        possible = [pods for pods in all_templates if pods.requests == requests] or all_templates
        if possible and all(pods.placement == possible[0].placement for pods in possible):
            return possible[0].placement
        return self._anywhere

    @cached_property
    def _anywhere(self) -> Placement:
        """Return the placement of a pod that may use any node that is in service."""
        keys = {taint.key for node in self._nodes.all for taint in node.record.taints}
        tolerated = sorted(key for key in keys if not key.startswith("node.kubernetes.io/"))
        return Placement(tolerations=tuple(Toleration(key, "Exists") for key in tolerated))


def _lead(missing: int, pods: int) -> str:
    if missing < pods:
        lack = f"{missing:,} of its {pods:,} pods {'has' if missing == 1 else 'have'} no node"
    else:
        lack = "its pod has no node" if pods == 1 else f"none of its {pods:,} pods has a node"
    return f"It holds quota, but {lack}"


def _quoted(refusal: str, lead: str) -> list[Obstacle]:
    """Give the scheduler's message as the reason, where the nodes or the pods are unknown."""
    reasons = _reasons_in(refusal)
    is_about_room = _NO_ROOM.search(refusal) and reasons and all(map(_is_modelled, reasons))
    cause = node_causes.SAID_TO_BE_FULL if is_about_room else node_causes.UNSCHEDULABLE
    return [cause(lead=lead, refusal=refusal)] if refusal else []


def _reasons_in(refusal: str) -> list[str]:
    match = _REASONS.search(refusal)
    return re.split(r", (?=\d+ )", match[1]) if match else []


def _is_modelled(reason: str) -> bool:
    return bool(_NO_ROOM.search(reason) or _RULED_OUT.search(reason))
