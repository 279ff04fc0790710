"""Tells whether a job that has no quota yet would find nodes, where Kueue does not choose them.

Kueue chooses nodes only on a flavor with a topology whose lowest level is the hostname."""

import dataclasses
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice, product

from msgspec.structs import replace

from dashboard.domain.explanations import AdmissionResult, FitDetails, Obstacle
from dashboard.domain.node_fit import PodsToPlace, placeable_pods
from dashboard.domain.node_shortage import NodeShortage, lasting_shortage, scarcest_first
from dashboard.domain.placement import Toleration
from dashboard.domain.quantity import format_amount, join_all, pluralize
from dashboard.domain.queues import FlavorResource
from dashboard.domain.workloads import PodSet, WorkloadGroup
from dashboard.schedulers import node_causes
from dashboard.schedulers.kueue import causes, node_scope
from dashboard.schedulers.kueue.admission import Assignment, Attempts, try_admit
from dashboard.schedulers.kueue.flavors import FlavorRequest, smallest
from dashboard.schedulers.kueue.pod_placer import Placed, PodPlacer
from dashboard.schedulers.kueue.snapshot import ClusterQueueSnapshot, IncomingWorkload
from dashboard.schedulers.kueue.workload_pods import assigned_pods, pods_to_place

Batches = Sequence[tuple[Assignment, int]]  # Each has the number of copies that are admitted so.

_MAX_CHOICES = 64  # So many combinations of flavors are tried for one pod set.
_ONLY_QUOTA = "The nodes have room for its pods. Only quota is checked."
_ONLY_SIZES = (
    "Its nodes have enough free. Only their sizes, and what admitted jobs request, are checked."
)
_PLUGIN = "the admission plugin ExtendedResourceToleration"


class NodeOutlook:
    """Places the pods of one workload, or of its copies, on the flavors of one cluster queue."""

    def __init__(
        self,
        queue: ClusterQueueSnapshot,
        group: WorkloadGroup,
        pod_sets: Sequence[PodSet],
        placer: PodPlacer,
    ) -> None:
        """`pod_sets` are the workload's as Kueue counts them, and `placer` has the present room."""
        self._queue, self._group, self._pod_sets, self._placer = queue, group, pod_sets, placer
        self._state = state = queue.snapshot.cluster_state
        self._requests = queue.resource_groups.requests(pod_sets)
        self._knows_nodes = bool(state.nodes) and not node_scope.runs_elsewhere(queue.record, state)

    def with_counts(self, details: FitDetails) -> FitDetails:
        """Add how many pods the nodes have room for, now and ever, on the flavor with the most."""
        flavors = [flavor for request in self._requests for flavor in request.options]
        has_topology = any(map(self._queue.resource_groups.has_topology, flavors))
        if has_topology or not self._can_judge(flavors):
            return details
        choices = [self._choices(pod_set) for pod_set in self._pod_sets]
        roomiest = [max(options, key=self._fitting) for options in choices]
        details = details._replace(placeable_pods=self._placeable(roomiest))
        if any(map(self._may_provision, flavors)):
            return details
        ever = sum(map(self._most_ever, choices))
        most = self._group.resources.pods * self._group.size
        if ever < (most if details.pods_ever is None else details.pods_ever):
            return details._replace(pods_ever=ever)
        return details

    def with_shortage(self, details: FitDetails) -> FitDetails:
        """Add why quota would not give its pods nodes now, and which autoscaler may add some."""
        choices = []
        for pod_set in smallest(self._pod_sets):
            flavors = [name for request in self._requests_of(pod_set) for name in request.options]
            if flavors and self._can_judge(flavors) and not any(map(self._may_provision, flavors)):
                choices.append(self._choices(pod_set))
        if not choices:
            return details
        roomiest = [max(options, key=self._fitting) for options in choices]
        if not (placed := self._placer.try_to_place(roomiest)).shortage:
            return details
        autoscalers = (self._autoscaler(pods) for options in choices for pods in options)
        return details._replace(node_shortage=placed.shortage, autoscaler=max(autoscalers))

    def placed(
        self, result: AdmissionResult, batches: Batches, afterwards: PodPlacer
    ) -> AdmissionResult | Obstacle:
        """Correct an admission for the pods that would find no node once its victims had gone."""
        if has_topology := any(map(self._queue.resource_groups.has_topology, result.flavors)):
            has_domains = all(assignment.domains for assignment, _ in batches)
            if not (has_domains and self._admitted_pods(batches)):
                return result
        elif not self._can_judge(result.flavors):
            return result._replace(assumptions=[_ONLY_QUOTA, *result.assumptions])
        pod_sets = self._admitted_pods(batches)
        placed = afterwards.try_to_place(pod_sets)
        if not placed.lacking and (taints := afterwards.doubtful_taints(pod_sets)):
            return causes.UNREAD(
                what=f"there is quota, but its pods do not tolerate the taint {join_all(taints)} "
                f"of its nodes, and nothing shows whether {_PLUGIN} adds that toleration"
            )
        whole = self._admitted_pods(batches, in_full=True)
        result = result._replace(
            placeable_pods=None if has_topology else self._placeable(whole),
            assumptions=[*self._assumptions(pod_sets, placed), *result.assumptions],
        )
        if not (placed.lacking and placed.shortage):
            return result
        admitted = result.pods_now or self._group.resources.pods * self._group.size
        pods_now = admitted - sum(pods.count for pods in pod_sets) + placed.pods
        lack = self._lack(placed.lacking, placed.shortage, result, pods_now)
        return result._replace(pods_now=pods_now, lack_of_nodes=lack, lacking_pods=placed.lacking)

    def has_room_on(self, flavor: str) -> bool:
        """Tell whether the pods may find nodes on a flavor, once they select and tolerate it."""
        if self._has_domains_on(flavor) is False:
            return False
        if not self._can_judge([flavor]) or self._may_provision(flavor):
            return True
        pod_sets = self._moved_to(flavor)
        lacking = self._placer.try_to_place(pod_sets).lacking
        return not lacking or bool(self._autoscaler(lacking))

    def most_on(self, flavor_resource: FlavorResource, quota: Decimal) -> Decimal:
        """Return how much of this free quota a smaller job could at most find on the nodes."""
        flavor, resource = flavor_resource
        if not flavor or self.has_room_on(flavor):
            return quota
        pod_sets = [pods for pods in self._moved_to(flavor) if resource in pods.requests]
        amounts = (self._placer.most_of(resource, pods) for pods in pod_sets)
        return min(quota, max(amounts, default=quota))

    def _has_domains_on(self, flavor: str) -> bool | None:
        """Tell whether the flavor's topology has room, or return None if it has no known one."""
        topologies, record = self._queue.snapshot.topologies, self._queue.record
        if not (topologies and topologies.domains_for(record, flavor)):
            return None
        pod_sets = smallest(self._matching(flavor))
        flavors = [(pod_set.group or pod_set.name, flavor) for pod_set in pod_sets]
        return topologies.now.fit(
            topologies.pods_to_place(record, self._group.namespace, pod_sets, flavors)
        )

    def _can_judge(self, flavors: Sequence[str]) -> bool:
        return self._knows_nodes and all(map(self._is_left_to_kube_scheduler, flavors))

    def _is_left_to_kube_scheduler(self, flavor: str) -> bool:
        """Tell whether Kueue is known to choose no node for the pods on a flavor."""
        if not self._queue.resource_groups.has_topology(flavor):
            return flavor in self._state.flavors
        topologies = self._queue.snapshot.topologies
        domains = topologies.domains_for(self._queue.record, flavor) if topologies else None
        return bool(domains and not domains.is_by_host)

    def _may_provision(self, flavor: str) -> bool:
        return node_scope.provisions_nodes(self._queue.record, flavor, self._state)

    def _autoscaler(self, pods: PodsToPlace) -> str:
        return node_causes.autoscaler_for(pods, self._state)

    def _pods(self, pod_set: PodSet, flavors: Sequence[str]) -> PodsToPlace:
        return pods_to_place(pod_set, flavors, self._group.namespace, self._state)

    def _requests_of(self, pod_set: PodSet) -> list[FlavorRequest]:
        owner = pod_set.group or pod_set.name
        return [request for request in self._requests if request.pod_set == owner]

    def _choices(self, pod_set: PodSet) -> list[PodsToPlace]:
        """Return a pod set's pods, of all copies, on each choice of flavors that it may get."""
        options = (request.options for request in self._requests_of(pod_set) if request.options)
        count = pod_set.count * self._group.size
        combinations = islice(product(*options), _MAX_CHOICES)
        return [replace(self._pods(pod_set, flavors), count=count) for flavors in combinations]

    def _moved_to(self, name: str) -> list[PodsToPlace]:
        return [self._pods(pod_set, [name]) for pod_set in self._matching(name)]

    def _matching(self, name: str) -> list[PodSet]:
        """Return the pod sets that the flavor has quota for, changed so that they match it."""
        flavor, moved = self._state.flavors[name], []
        tolerations = tuple(Toleration(taint.key, "Exists") for taint in flavor.taints)
        for pod_set in self._pod_sets:
            requests = [entry for entry in self._requests_of(pod_set) if name in entry.flavors]
            if requests and name not in requests[0].options:
                placement = replace(pod_set.placement, node_selector={}, affinity=())
                pod_set = replace(pod_set, placement=placement.extended({}, tolerations))
            if requests:
                moved.append(pod_set)
        return moved

    def _fitting(self, pods: PodsToPlace) -> int:
        return self._placer.try_to_place([pods]).pods

    def _placeable(self, pod_sets: Sequence[PodsToPlace]) -> int | None:
        """Count the pods that have room now, or return None if only a bound of that is known."""
        if self._placer.doubtful_taints(pod_sets):
            return None
        created = [self._placer.tolerations.added_to(pods) for pods in pod_sets]
        return placeable_pods(self._state.nodes, created)

    def _most_ever(self, choices: Sequence[PodsToPlace]) -> int:
        """Count the pods that could run together on empty and sound nodes."""
        counts = []
        for pods in choices:
            shortage = lasting_shortage(self._state.nodes.selected_by(pods.placement), pods)
            is_limited = shortage and not self._autoscaler(pods)
            counts.append(shortage.fitting if shortage and is_limited else pods.count)
        # The pods of one workload share a flavor, while each copy gets its own.
        return min(choices[0].count, sum(counts) if self._group.size > 1 else max(counts))

    def _admitted_pods(self, batches: Batches, *, in_full: bool = False) -> list[PodsToPlace]:
        """Return the pods that get quota or, `in_full`, the others too, on the last flavors."""
        pod_sets = []
        without_quota = self._group.size - sum(copies for _, copies in batches)
        for index, (assignment, copies) in enumerate(batches):
            if in_full:
                assignment = assignment._replace(pod_counts=())
                copies += without_quota if index == len(batches) - 1 else 0
            if copies > 1:  # The domains are those of only the first copy.
                assignment = assignment._replace(domains=())
            namespace = self._group.namespace
            for pods in assigned_pods(self._pod_sets, assignment, namespace, self._state):
                pod_sets.append(replace(pods, count=pods.count * copies))
        return pod_sets

    def _assumptions(self, pod_sets: Sequence[PodsToPlace], placed: Placed) -> Iterator[str]:
        knows_pods = self._state.nodes.knows_pods
        if not (knows_pods or placed.lacking):
            yield _ONLY_SIZES
        for device, is_added in self._placer.tolerations.needed_by(pod_sets).items():
            if is_added:
                sign = "run on such nodes" if knows_pods else "were admitted"
                yield (
                    f"The cluster lets its pods tolerate the taint {device}, since other jobs "
                    f"that lack the toleration {sign}."
                )
            elif is_added is False and placed.lacking:
                yield (
                    f"Its pods do not tolerate the taint {device}. They would if {_PLUGIN} were "
                    "on, but no running job shows that it is."
                )

    def _lack(
        self, pods: PodsToPlace, shortage: NodeShortage, result: AdmissionResult, placed: int
    ) -> Obstacle:
        """Word the lack of nodes. It never blocks, as the job could be given another flavor."""
        flavors = f" on {join_all(result.flavors)}" if result.flavors else ""
        evicted = pluralize(len(result.victims), "running job")
        by_evicting = f" by evicting {evicted}" if result.victims else ""
        which = "not all of its pods would find a" if placed else "it would find no"
        lead = f"It would get quota{flavors}{by_evicting}, but {which} node"
        obstacle = node_causes.node_obstacle(shortage, lead, self._autoscaler(pods))
        remedies = [*self._other_flavor(result.flavors), *self._smaller_job(pods, placed)]
        cause = dataclasses.replace(
            obstacle.cause,
            text=f"{obstacle.cause.text} It would hold that quota while it waits.",
            user="{remedies}" if remedies else obstacle.cause.user if obstacle.blocks else "",
            blocks=False,
            has_no_position=True,
            is_admitted_anyway=True,
        )
        return obstacle._replace(
            cause=cause, facts={**obstacle.facts, "remedies": " ".join(remedies)}
        )

    def _other_flavor(self, given: Sequence[str]) -> Iterator[str]:
        """Advise a flavor that Kueue passes over, if it has both quota and nodes for the job."""
        flavors = dict.fromkeys(name for request in self._requests for name in request.options)
        for name in flavors if self._group.size == 1 else ():
            if name in given or self._queue.resource_groups.has_topology(name):
                continue
            if not (self._can_judge([name]) and self._state.flavors[name].node_labels):
                continue
            requests = [
                request.only_on(name.__eq__) if name in request.options else request
                for request in self._requests
            ]
            assignment = try_admit(
                IncomingWorkload(self._queue, requests), Attempts.WITHOUT_PREEMPTION
            )
            pod_sets = self._admitted_pods([(assignment, 1)])
            if assignment.is_admissible and not self._placer.try_to_place(pod_sets).lacking:
                labels = self._state.flavors[name].node_labels.items()
                selector = ", ".join(f"{key}={value}" for key, value in labels)
                yield f"Select `{selector}`, so that it gets {name}, which has quota and nodes."
                return

    def _smaller_job(self, pods: PodsToPlace, placed: int) -> Iterator[str]:
        if not self._state.nodes.knows_pods or len(self._pod_sets) > 1 or not pods.requests:
            return
        resource = min(pods.requests, key=scarcest_first)
        if placed and self._group.resources.pods * self._group.size > pods.count:
            return  # These are the pods of only one domain or flavor.
        if fitting := self._fitting(pods) if placed else 0:
            yield f"Ask for no more than {pluralize(fitting, 'pod')}: the nodes have room for that."
        elif 0 < (most := self._placer.most_of(resource, pods)) < pods.requests[resource]:
            amount = format_amount(resource, most)
            yield f"Ask for no more than {amount} in a pod: a node has room for that."
