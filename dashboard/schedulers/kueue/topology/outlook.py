"""Tells what the topologies of a queue's flavors make of a workload, whatever quota is free."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

from msgspec import structs

from dashboard.domain.explanations import FitDetails, Obstacle
from dashboard.domain.node_fit import NodeRoom, count_if_known, placeable_pods
from dashboard.domain.node_shortage import NodeShortage
from dashboard.domain.quantity import add_up
from dashboard.domain.records import Setup
from dashboard.domain.workloads import PodSet, WorkloadGroup
from dashboard.schedulers.kueue import causes, releases
from dashboard.schedulers.kueue.flavors import Amounts, smallest
from dashboard.schedulers.kueue.parsing.messages import MessageHint
from dashboard.schedulers.kueue.snapshot import ClusterQueueSnapshot
from dashboard.schedulers.kueue.topology import shortage as shortages
from dashboard.schedulers.kueue.topology.placement import TopologyPods
from dashboard.schedulers.kueue.topology.rooms import TopologyRooms
from dashboard.schedulers.kueue.workload_pods import pods_to_place
from dashboard.schedulers.node_causes import autoscaler_for

_UNKNOWN_PODS = (
    "Only what Kueue has assigned counts as taken on the nodes of a topology. Kueue also subtracts "
    "other pods, which cannot be read."
)
_ONLY_SUMS = (
    "The lowest level of the topology is not the hostname, so only the sums of its domains are "
    "checked. From 0.20, Kueue checks each node too."
)
_BALANCED = "Kueue's balanced placement is not modelled, so it may choose other domains."
_ODD_SLICES = "Slices in a group of pod sets, and a last slice that is not full, are not modelled."
_MAX_CHOICES = 64  # Of more combinations of flavors than this, nothing is claimed.
HINTS_ON_NODES = MessageHint.TOPOLOGY, MessageHint.NO_DOMAINS, MessageHint.NO_NODE_MATCHES


class _Choice(NamedTuple):
    """Describes one combination of flavors that a workload could get."""

    flavors: Sequence[tuple[str, str]]  # As in an `Assignment`.
    usage: Amounts
    pods: Sequence[TopologyPods]  # Without any, nothing is known to stand in its way.


class TopologyOutlook:
    """Looks at one workload on each combination of flavors that suits it."""

    def __init__(
        self,
        queue: ClusterQueueSnapshot,
        group: WorkloadGroup,
        pod_sets: Sequence[PodSet],
        topologies: TopologyRooms,
    ) -> None:
        self._queue, self._group, self._pod_sets = queue, group, pod_sets
        self._topologies, self._state = topologies, queue.snapshot.cluster_state
        self._choices = self._choices_for(smallest(pod_sets))

    @classmethod
    def of(
        cls, queue: ClusterQueueSnapshot, group: WorkloadGroup, pod_sets: Sequence[PodSet]
    ) -> "TopologyOutlook | None":
        """Return None unless Kueue needs domains for it on some flavor, and those are known."""
        topologies, groups = queue.snapshot.topologies, queue.resource_groups
        if not (topologies and any(map(groups.has_topology, groups.flavors))):
            return None
        outlook = cls(queue, group, pod_sets, topologies)
        choices = outlook._choices
        is_known = len(choices) <= _MAX_CHOICES and any(choice.pods for choice in choices)
        return outlook if is_known else None

    def _choices_for(self, pod_sets: Sequence[PodSet]) -> list[_Choice]:
        requests, choices = self._queue.resource_groups.requests(pod_sets), []
        record, namespace = self._queue.record, self._group.namespace
        for names in islice(product(*(request.options for request in requests)), _MAX_CHOICES + 1):
            chosen = list(zip(requests, names, strict=True))
            flavors = [(request.pod_set, name) for request, name in chosen]
            usage = add_up(request.options[name] for request, name in chosen)
            pods = self._topologies.pods_to_place(record, namespace, pod_sets, flavors)
            choices.append(_Choice(flavors, usage, pods))
        return choices

    @property
    def flavors(self) -> set[str]:
        return {pods.domains.name for choice in self._choices for pods in choice.pods}

    @property
    def may_get_nodes(self) -> bool:
        """Tell whether some of its flavors' nodes are out of service, or more may be added."""
        all_pods = [pods for choice in self._choices for pods in choice.pods]
        return any(self._autoscaler(pods) or pods.domains.has_broken_nodes for pods in all_pods)

    @cached_property
    def fits_now(self) -> bool:
        return any(self._topologies.now.fit(choice.pods) for choice in self._choices)

    def outranks(self, hint: str) -> bool:
        """Tell whether a new attempt goes as our model says, though Kueue found no domain before.

        A message can be old, as Kueue tries no workload again when another tree frees nodes."""
        if hint not in HINTS_ON_NODES:
            return False
        is_exact = hint == MessageHint.TOPOLOGY and not self.assumptions()
        return is_exact or not self.fits_now

    def lasting_obstacle(self) -> Obstacle | None:
        """Return why it would find no domains even if every other pod ended."""
        limits = self._queue.limits
        within_quota = [
            choice
            for choice in self._choices
            if all(amount <= limits.maximum(key) for key, amount in choice.usage.items())
        ]
        lacks = list(map(self._lack_if_idle, within_quota or self._choices))
        if not all(lacks):
            return None
        obstacle = min(filter(None, lacks), key=lambda lack: lack.blocks)
        if any(not self._lack_if_idle(choice) for choice in self._choices):
            # More quota on another flavor would help.
            return obstacle._replace(cause=replace(obstacle.cause, needs_other_nodes=False))
        return obstacle

    def _lack_if_idle(self, choice: _Choice) -> Obstacle | None:
        topologies, obstacles = self._topologies, []
        for pods in choice.pods:
            repaired = topologies.if_repaired.of(pods.domains)
            shortage = shortages.shortage_if_idle(topologies.if_idle.of(pods.domains), pods)
            if shortage or not pods.domains.is_by_host:
                shortage = shortages.lasting_shortage(repaired, pods) or shortage
            if not shortage:
                continue
            cause = causes.LASTING_TOPOLOGY_CAUSES[shortage.fault]
            if not pods.domains.leaves:
                cause = replace(cause, user="", admin=causes.NO_DOMAINS.admin)
            elif cause is causes.TOO_MANY_FOR_TOPOLOGY and self._fits_if_spread(pods):
                cause = replace(cause, user=causes.NO_DOMAIN.user)
            if autoscaler := self._autoscaler(pods):
                cause = causes.TOPOLOGY_MAY_GROW
            facts = {"flavor": pods.domains.name, "reason": shortage.text, "autoscaler": autoscaler}
            obstacles.append(Obstacle(cause, facts, is_sure=True))
        return max(obstacles, key=lambda obstacle: obstacle.blocks, default=None)

    def _fits_if_spread(self, pods: TopologyPods) -> bool:
        spread = pods._replace(request=structs.replace(pods.request, is_required=False))
        return (
            self._topologies.if_repaired.of(pods.domains).most_while_unchanged(spread)
            >= pods.needed
        )

    def _autoscaler(self, pods: TopologyPods) -> str:
        return autoscaler_for(pods.pods, self._state)

    def present_obstacle(self) -> Obstacle:
        """Return the obstacle of a workload that has quota on some flavors, but no room there."""
        cause = causes.NO_ROOM_IN_TOPOLOGY
        if not (unplaced := self._unplaced):
            return causes.NO_DOMAIN()
        now, request = self._topologies.now, structs.replace(unplaced.request, is_required=False)
        spread = [
            pods._replace(request=request) if pods is unplaced else pods
            for pods in self._nearest.pods
        ]
        if unplaced.request.is_required and now.fit(spread):
            cause = replace(cause, user=causes.PREFER_LEVEL)
        return cause(flavor=unplaced.domains.name, reason=self)

    def __format__(self, _: str) -> str:
        """Work out the numbers only when someone reads them, as a poll needs just the label."""
        return self._shortage.text if self._shortage else ""

    @cached_property
    def _nearest(self) -> _Choice:
        """Return the first choice that has no room, of those with quota and large enough nodes."""

        def rank(choice: _Choice) -> tuple[bool, ...]:
            is_hopeless = len(self._choices) > 1 and bool(self._lack_if_idle(choice))
            return (
                self._topologies.now.fit(choice.pods),
                is_hopeless,
                not self._queue.fits(choice.usage),
            )

        return min(self._choices, key=rank)

    @cached_property
    def _unplaced(self) -> TopologyPods | None:
        return self._topologies.now.first_unplaced(self._nearest.pods)[0]

    @cached_property
    def _shortage(self) -> NodeShortage | None:
        now = self._topologies.now
        unplaced, earlier = now.first_unplaced(self._nearest.pods)
        if not unplaced:
            return None
        now.add(earlier)
        shortage = shortages.shortage_now(now.of(unplaced.domains), unplaced)
        now.add(earlier, -1)
        if len(self._pod_sets) > 1 + bool(unplaced.leader):
            return shortage._replace(text=f"for its pod set {unplaced.pod_set}, {shortage.text}")
        return shortage

    def added_to(self, details: FitDetails) -> FitDetails:
        """Add what the answer rests on, why the nodes have no room, and a new job's pod counts."""
        details = details._replace(
            assumptions=[*details.assumptions, *self.assumptions()],
            node_shortage=None if self.fits_now else self._shortage,
        )
        if self._group.scheduling_hash:
            return details
        choices, copies = self._choices_for(self._pod_sets), self._group.size
        combine = sum if copies > 1 else max  # Each copy gets its own flavors.
        total = self._group.resources.pods * copies
        counts = [self._placeable(choice) for choice in choices if choice.pods]
        if counts and None not in counts:
            details = details._replace(
                placeable_pods=min(total, combine(count or 0 for count in counts))
            )
        may_grow = any(not choice.pods or self._autoscaler(choice.pods[0]) for choice in choices)
        if len(self._pod_sets) == 1 and not may_grow:
            repaired = self._topologies.if_repaired
            ever = combine(repaired.placeable_pods(choice.pods, copies) for choice in choices)
            if ever < (total if details.pods_ever is None else details.pods_ever):
                details = details._replace(pods_ever=ever)
        return details

    def _placeable(self, choice: _Choice) -> int | None:
        """Count the pods that have room now, with those of pod sets that need no topology."""
        copies, owners = self._group.size, {pods.owner for pods in choice.pods}
        others = []
        for pod_set in self._pod_sets:
            if (owner := pod_set.group or pod_set.name) not in owners and pod_set.count:
                flavors = [flavor for name, flavor in choice.flavors if name == owner]
                pods = pods_to_place(pod_set, flavors, self._group.namespace, self._state)
                others.append(structs.replace(pods, count=pods.count * copies))
        elsewhere = placeable_pods(self._state.nodes, others) if others else 0
        if elsewhere is None:
            return None
        nodes, count = self._state.nodes, self._topologies.now.placeable_pods(choice.pods, copies)
        pod_sets = [
            structs.replace(entry.pods, count=entry.pods.count * copies) for entry in choice.pods
        ]
        if not all(pods.domains.is_by_host for pods in choice.pods):
            # Kueue adds up the nodes of a domain, but each pod must fit on one of them.
            on_nodes = sum(sum(by_node.values()) for _, by_node in NodeRoom(nodes).pack(pod_sets))
            count = min(count, on_nodes + copies * sum(bool(pods.leader) for pods in choice.pods))
        known = count_if_known(count, nodes, pod_sets)
        return None if known is None else known + elsewhere

    def assumptions(self) -> list[str]:
        all_pods = (pods for choice in self._choices for pods in choice.pods)
        return topology_assumptions(all_pods, self._topologies, self._state.setup)


def topology_assumptions(
    pod_sets: Iterable[TopologyPods], topologies: TopologyRooms, setup: Setup
) -> list[str]:
    """Say what Kueue may take into account when it places these pods, and our model does not."""
    behaviors, assumptions = topologies.cluster.behaviors, []
    for pods in pod_sets:
        domains, request = pods.domains, pods.request
        if not topologies.cluster.knows_pods:
            assumptions.append(_UNKNOWN_PODS)
        if releases.CHECKS_NODES_AT_ALL_LEVELS in behaviors and not domains.is_by_host:
            assumptions.append(_ONLY_SUMS)
        if releases.BALANCES_PLACEMENT in behaviors and request.is_preferred:
            assumptions.append(_BALANCED)
        if request.slices and (pods.leader or pods.needed != pods.pods.count):
            assumptions.append(_ODD_SLICES)
        if domains.is_by_host and pods.pods.placement.affinity:
            assumptions.append(releases.TOPOLOGY_CHECKS_AFFINITY.assumption(setup))
        if domains.is_by_host and pods.leader and pods.leader.placement != pods.pods.placement:
            assumptions.append(releases.CHECKS_LEADERS_NODE.assumption(setup))
        sharing = releases.FLAVORS_SHARE_NODES.assumption(setup) if domains.is_by_host else ""
        if sharing and len(topologies.cluster.sharing_nodes_with(domains.name)) > 1:
            assumptions.append(sharing)
    return list(dict.fromkeys(filter(None, assumptions)))
