from collections.abc import Iterable, Iterator, Sequence
from math import inf

from msgspec.structs import replace

from dashboard.domain.explanations import Cause, Obstacle
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.workloads import PodSet, SchedulingStatus, WorkloadGroup, WorkloadResources
from dashboard.kube.kinds import NAMESPACE, Kind
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes, kinds
from dashboard.schedulers.kueue.flavors import Offer
from dashboard.schedulers.kueue.parsing.conditions import MessageHint, PendingReason
from dashboard.schedulers.kueue.policies import weight_of
from dashboard.schedulers.kueue.rounding import counted
from dashboard.schedulers.kueue.stats import STOPPED

_HOLDS: dict[str, Cause] = {
    PendingReason.REJECTED: causes.REJECTED,
    PendingReason.DEACTIVATED: causes.DEACTIVATED,
    PendingReason.RETRY: causes.RETRY,
    PendingReason.CHECKS: causes.CHECKS,
    PendingReason.RESERVED: causes.RESERVED,
    PendingReason.GATED: causes.GATED,
    PendingReason.BACKOFF: causes.BACKOFF,
    PendingReason.SET_ASIDE: causes.SET_ASIDE,
    PendingReason.LACKS_PODS: causes.LACKS_PODS,
}
# The reasons of a ClusterQueue's Active condition.
_REPORTED = {
    "FlavorNotFound": causes.NO_FLAVOR,
    "AdmissionCheckNotFound": causes.NO_CHECK,
    "AdmissionCheckInactive": causes.INACTIVE_CHECK,
    "TopologyNotFound": causes.NO_TOPOLOGY,
}


def of_workload(scheduling_status: SchedulingStatus) -> Iterator[Obstacle]:
    if cause := _HOLDS.get(scheduling_status.hold):
        names = scheduling_status.subject
        why = causes.WHY_DEACTIVATED.get(names, "")
        yield cause(names=names, in_brackets=f" ({names})" * bool(names), why=why)
    if scheduling_status.hint == MessageHint.LIMIT_RANGE:
        yield causes.LIMIT_RANGE()


def of_route(group: WorkloadGroup, cluster_state: ClusterState) -> Iterator[Obstacle]:
    """Through its local queue, to its cluster queue."""
    local = cluster_state.queues.get(
        QueueKey(Level.LOCAL_QUEUE, group.local_queue, group.namespace)
    )
    is_told = group.scheduling_status.hint == MessageHint.NO_QUEUE
    if local is None:
        if cluster_state.may_hide(kinds.LOCAL_QUEUE, group.local_queue, group.namespace):
            yield causes.UNPLACED(what="its local queue cannot be read")
        else:
            yield causes.NO_LOCAL_QUEUE(
                name=group.local_queue, namespace=group.namespace, is_sure=is_told
            )
        return
    if local.stop_policy in STOPPED:
        yield causes.LOCAL_QUEUE_STOPPED(name=local.name)
    if QueueKey(Level.CLUSTER_QUEUE, local.parent) in cluster_state.queues:
        return
    if local.reported.reason == "ClusterQueueDoesNotExist":
        yield causes.NO_CLUSTER_QUEUE(name=local.parent)
    elif cluster_state.may_hide(kinds.CLUSTER_QUEUE, local.parent):
        is_inactive = local.reported.reason == "ClusterQueueIsInactive"
        told = ", though Kueue says that it is paused or broken" * is_inactive
        yield causes.UNREAD(what=f"its cluster queue cannot be read{told}")
    else:
        yield causes.NO_CLUSTER_QUEUE(name=local.parent, is_sure=is_told)


def of_queue(
    queue: QueueRecord, cluster_state: ClusterState, is_under_cycle: bool
) -> Iterator[Obstacle]:
    if queue.terminating:
        yield causes.TERMINATING(name=queue.name)
    elif queue.stop_policy in STOPPED:
        yield causes.CLUSTER_QUEUE_STOPPED(name=queue.name)
    if is_under_cycle:
        yield causes.CYCLE()
    if queue.reported.active:
        return
    # Kueue's reason names only the first fault, and none beside a stop.
    found = {cause: names for cause, names in _references(queue, cluster_state) if names}
    reason = queue.reported.reason
    for cause in _REPORTED.values():
        if cause in found or cause is _REPORTED.get(reason):
            names = f" ({', '.join(found[cause])})" if cause in found else ""
            yield cause(names=names, is_sure=queue.reported.active is not None)
    if queue.reported.active is False and reason not in (*_REPORTED, "Stopped", "Terminating"):
        yield causes.INACTIVE(reason=reason)


def _references(
    queue: QueueRecord, cluster_state: ClusterState
) -> Iterator[tuple[Cause, list[str]]]:
    def missing(kind: Kind, names: Iterable[str], present: Iterable[str]) -> list[str]:
        absent = set(names).difference(present, [""])
        return sorted(name for name in absent if not cluster_state.may_hide(kind, name))

    flavors = {quota.flavor or "" for quota in queue.quotas}
    wanted = queue.admission.checks if queue.admission else ()
    checks = cluster_state.support.get(kinds.ADMISSION_CHECK.name, {})
    topologies = (
        cluster_state.flavors[name].topology for name in flavors & cluster_state.flavors.keys()
    )
    yield causes.NO_FLAVOR, missing(kinds.FLAVOR, flavors, cluster_state.flavors)
    yield causes.NO_CHECK, missing(kinds.ADMISSION_CHECK, wanted, checks)
    yield (
        causes.INACTIVE_CHECK,
        [name for name in wanted if name in checks and not checks[name].facts["active"]],
    )
    yield (
        causes.NO_TOPOLOGY,
        missing(kinds.TOPOLOGY, topologies, cluster_state.support.get(kinds.TOPOLOGY.name, {})),
    )


def of_namespace(
    name: str, queue: QueueRecord, cluster_state: ClusterState, groups: Iterable[WorkloadGroup]
) -> Obstacle | None:
    """Where the namespace cannot be read, what Kueue did with its other workloads may tell."""
    namespace = cluster_state.support.get(NAMESPACE.name, {}).get(name)
    wanted = queue.admission.namespaces if queue.admission else None
    if queue.admission and not wanted:
        return causes.NO_SELECTOR() if wanted is None else None
    if wanted and namespace:
        labels = {"kubernetes.io/metadata.name": name} | namespace.facts["labels"]
        is_selected = all(requirement.matches(labels) for requirement in wanted)
        return None if is_selected else causes.NOT_SELECTED(namespace=name)
    own = [each for each in groups if each.namespace == name]
    if any(each.scheduling_status.hint == MessageHint.NAMESPACE for each in own):
        return causes.NOT_SELECTED(namespace=name)
    if any(each.resources.held for each in own):
        return None
    return causes.UNREAD(what="whether its queue takes jobs from its namespace cannot be read")


class QueueRules:
    def __init__(
        self,
        queue: QueueRecord,
        groups: Sequence[WorkloadGroup],
        cluster_state: ClusterState,
        offer: Offer | None = None,
    ) -> None:
        self._queue, self._groups, self._cluster_state = queue, groups, cluster_state
        self.offer = offer or Offer(queue, cluster_state)
        self.is_strict = queue.policies.get("queueingStrategy") == "StrictFIFO"
        # Kueue's configuration can exempt resources. One workload that shows it speaks for all.
        self._uncounted = {name for group in groups for name in group.scheduling_status.uncounted}
        # Kueue tries one workload of a shape, and leaves the rest without a message.
        self.unplaceable = [
            each.resources for each in groups if each.scheduling_status.hint == MessageHint.TOPOLOGY
        ]
        self._adjusted = {
            (group.namespace, frozenset(written.items())): each
            for group in groups
            for written, each in group.scheduling_status.adjusted
        }
        self._of_namespaces: dict[str, Obstacle | None] = {}

    def of_namespace(self, name: str) -> Obstacle | None:
        if name not in self._of_namespaces:
            found = of_namespace(name, self._queue, self._cluster_state, self._groups)
            self._of_namespaces[name] = found
        return self._of_namespaces[name]

    def uncovered(self, resources: WorkloadResources) -> set[str]:
        return self.offer.uncovered(resources) - self._uncounted

    def resources_of(self, group: WorkloadGroup) -> WorkloadResources:
        """With the defaults and overhead that Kueue has added to others like it."""
        if not self._adjusted or group.scheduling_status.adjusted:
            return group.resources

        def as_counted(pod_set: PodSet) -> PodSet:
            each = self._adjusted.get(
                (group.namespace, frozenset(pod_set.each.items())), pod_set.each
            )
            return replace(
                pod_set,
                requests={
                    name: counted(name, amount * pod_set.count) for name, amount in each.items()
                },
            )

        return replace(group.resources, pod_sets=tuple(map(as_counted, group.resources.pod_sets)))

    def turns(self) -> dict[str, int]:
        """Local queues report their use only while admission fair sharing is on."""
        if not (self._queue.admission and self._queue.admission.goes_by_usage):
            return {}
        members = [
            each
            for each in self._cluster_state.queues.values()
            if each.namespace and each.parent == self._queue.name
        ]
        if all(each.reported.recent_use is None for each in members):
            return {}
        uses = {f"{each.namespace}/{each.name}": _weighted_use(each) for each in members}
        turns = {use: turn for turn, use in enumerate(sorted(set(uses.values())))}
        return {name: turns[use] for name, use in uses.items()}


def _weighted_use(queue: QueueRecord) -> float:
    return (queue.reported.recent_use or 0) / weight if (weight := weight_of(queue)) else inf
