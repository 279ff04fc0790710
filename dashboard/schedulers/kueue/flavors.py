"""Matches a workload's requests with ResourceFlavors, and says what deleting a flavor does."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from dashboard.domain.explanations import Bottleneck
from dashboard.domain.placement import Placement, Taint
from dashboard.domain.quantity import ZERO, add_up, pluralize
from dashboard.domain.queues import FlavorResource, Level, QueueKey, Quota
from dashboard.domain.records import FlavorRecord
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import PodSet, WorkloadResources
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds, releases
from dashboard.schedulers.kueue.configuration import configuration_of
from dashboard.schedulers.kueue.releases import Behaviors
from dashboard.schedulers.kueue.rounding import rounded

Amounts = dict[FlavorResource, Decimal]

_MAX_CACHED = 500  # In a long simulation, ever new pods may each have their own constraints.
_LACKS_LABEL = "this release of Kueue requires that label of it, because another flavor has it"


class FlavorMismatch(NamedTuple):
    """Says why a pod set cannot use a flavor."""

    taint: Taint | None = None  # A taint that it does not tolerate.
    reason: str = ""  # Any other reason, which a toleration would not cure.

    def __str__(self) -> str:
        tainted = f"its nodes have the taint {self.taint}, which the job does not tolerate"
        return self.reason or tainted


_Mismatches = dict[str, FlavorMismatch | None]  # By flavor, in the order in which Kueue tries them.


class FlavorRequest:
    """Holds what one pod set requests of one resource group. It must all come from one flavor."""

    def __init__(self, pod_set: str, amounts: dict[str, Decimal], flavors: _Mismatches) -> None:
        self.pod_set, self.amounts, self.flavors = pod_set, amounts, flavors
        # This is the quota that it would use on each flavor that matches.
        self.options: dict[str, Amounts] = {
            flavor: {(flavor, resource): amount for resource, amount in amounts.items()}
            for flavor, mismatch in flavors.items()
            if mismatch is None
        }

    def matching(self, flavor: str) -> "FlavorRequest":
        """Return the request as it would be if its pods matched that flavor too."""
        flavors = {name: None if name == flavor else why for name, why in self.flavors.items()}
        return FlavorRequest(self.pod_set, self.amounts, flavors)

    def only_on(self, is_wanted: Callable[[str], bool]) -> "FlavorRequest":
        """Return the request as it would be if its pods matched no flavors but the wanted ones."""
        flavors = dict.fromkeys(filter(is_wanted, self.options))
        return FlavorRequest(self.pod_set, self.amounts, flavors)


class ResourceGroups:
    """Matches pod sets with the resource groups of a cluster queue, and caches the results."""

    def __init__(
        self, quotas: Sequence[Quota], cluster_state: ClusterState, behaviors: Behaviors
    ) -> None:
        self._flavors, self._behaviors = cluster_state.flavors, behaviors
        self._setup = cluster_state.setup
        self._topologies = cluster_state.support.get(kinds.TOPOLOGY.name, {})
        self.covered: dict[str, tuple[str, ...]] = {}  # The flavors of each covered resource.
        for quota in quotas:
            earlier = self.covered.get(quota.resource, ())
            self.covered[quota.resource] = (*earlier, quota.flavor or "")
        self.flavors = {quota.flavor or "" for quota in quotas}
        has_only_topologies = all(map(self.has_topology, self.flavors))
        self._implies_topology = has_only_topologies and releases.IMPLICIT_TOPOLOGY in behaviors
        self._matches_any: dict[bytes, bool] = {}
        self._mismatches: dict[tuple[bytes, tuple[str, ...]], _Mismatches] = {}
        # Resources cannot be hashed. They are kept here, so that no others get their id.
        self._smallest: dict[int, tuple[WorkloadResources, list[FlavorRequest]]] = {}

    def has_topology(self, flavor: str | None) -> bool:
        record = self._flavors.get(flavor or "")
        is_on = releases.TOPOLOGY_AWARE_SCHEDULING in self._behaviors
        return bool(is_on and record and record.topology)

    def suits(self, name: str | None, resource: str, pods: Placement) -> bool:
        """Tell whether the pods select and tolerate a flavor. One that is unknown may suit them."""
        if (flavor := self._flavors.get(name or "")) is None:
            return True
        keys = self._compared_keys(flavor, resource)
        return not (label_mismatch(flavor, pods, keys) or untolerated_taint(flavor, pods))

    def requests(self, pod_sets: Sequence[PodSet]) -> list[FlavorRequest]:
        """Return a request for each pod set and resource group, without uncovered resources."""
        pod_set_groups: defaultdict[str, list[PodSet]] = defaultdict(list)
        for pod_set in pod_sets:
            pod_set_groups[pod_set.group or pod_set.name].append(pod_set)
        if len(self._mismatches) > _MAX_CACHED:
            self._mismatches.clear()
        requests = []
        for name, members in pod_set_groups.items():
            total = add_up(map(with_pod_count, members)) if len(members) > 1 else None
            by_flavors: defaultdict[tuple[str, ...], dict[str, Decimal]] = defaultdict(dict)
            for resource, amount in (total or with_pod_count(members[0])).items():
                if resource in self.covered:
                    by_flavors[self.covered[resource]][resource] = amount
            selections = [(*_selection(part), list(part.requests)) for part in members]
            constraints = json.encode(selections)
            for flavors, amounts in by_flavors.items():
                if (constraints, flavors) not in self._mismatches:
                    self._mismatches[constraints, flavors] = {
                        flavor: self._mismatch(flavor, members, amounts) for flavor in flavors
                    }
                mismatches = self._mismatches[constraints, flavors]
                requests.append(FlavorRequest(name, amounts, mismatches))
        return requests

    def placement_fault(self, pod_sets: Sequence[PodSet]) -> str:
        """Say which pod set needs a topology and cannot get exactly one flavor with it, if any."""
        for pod_set in pod_sets:
            is_placed = self._implies_topology or pod_set.topology is not None
            if not (is_placed and pod_set.count and any(map(self.has_topology, self.flavors))):
                continue
            requested = with_pod_count(pod_set).keys() & self.covered.keys()
            groups = {self.covered[resource] for resource in requested}
            # A pod set in a group may get the flavor of the others.
            if not (groups or pod_set.group):
                return f"the pod set {pod_set.name} requests nothing that the queue covers"
            if sum(all(map(self.has_topology, flavors)) for flavors in groups) > 1:
                return f"the pod set {pod_set.name} gets one in each of several resource groups"
        return ""

    def smallest_requests(self, resources: WorkloadResources) -> list[FlavorRequest]:
        """Return the requests for the fewest pods that the workload would start with."""
        if id(resources) not in self._smallest:
            self._smallest[id(resources)] = resources, self.requests(smallest(resources.pod_sets))
        return self._smallest[id(resources)][1]

    def demand_for(self, bottleneck: Bottleneck, resources: WorkloadResources) -> Decimal:
        """Add up the bottleneck's resource over the pod sets that match one of its flavors."""
        total = ZERO
        for pod_set in smallest(resources.pod_sets):
            key = json.encode((*_selection(pod_set), bottleneck.flavors))
            if key not in self._matches_any:
                self._matches_any[key] = any(
                    self._mismatch(flavor or "", [pod_set], [bottleneck.resource]) is None
                    for flavor in bottleneck.flavors
                )
            if self._matches_any[key]:
                total += with_pod_count(pod_set).get(bottleneck.resource, ZERO)
        return total

    def _mismatch(
        self, name: str, pod_sets: Sequence[PodSet], resources: Collection[str]
    ) -> FlavorMismatch | None:
        if (flavor := self._flavors.get(name)) is None:
            return _refusal(name, pod_sets)
        taint, reason = None, ""
        keys = self._compared_keys(flavor, next(iter(resources)))
        for pod_set in pod_sets:
            taint = taint or untolerated_taint(flavor, pod_set.placement)
            if flavor.topology or not self._is_quota_only(pod_set, resources):
                reason = reason or self._topology_mismatch(flavor, pod_set.topology)
            reason = label_mismatch(flavor, pod_set.placement, keys) or reason
        return FlavorMismatch(taint, reason) if taint or reason else _refusal(name, pod_sets)

    def _compared_keys(self, flavor: FlavorRecord, resource: str) -> Collection[str]:
        """Return the label keys on which Kueue compares selectors and affinity with the flavor."""
        if releases.MATCHES_GROUP_LABELS not in self._behaviors:
            return flavor.node_labels
        group = filter(None, map(self._flavors.get, self.covered.get(resource, ())))
        return {key for member in (flavor, *group) for key in member.node_labels}

    def _is_quota_only(self, pod_set: PodSet, resources: Collection[str]) -> bool:
        """Tell whether the resources need no topology, since no node has to provide them.

        That holds for the count of pods, and for the outputs of transformations, such as credits.
        An output that a flavor with a topology offers is taken to be a real resource."""
        if pod_set.topology is None:
            return True
        if releases.QUOTA_ONLY_FLAVORS not in self._behaviors:
            return False
        configuration = configuration_of(self._setup)
        transformations = configuration.transformations.values() if configuration else ()
        outputs = {name for transformation in transformations for name in transformation.outputs}
        return all(
            name in outputs and not any(map(self.has_topology, self.covered.get(name, ())))
            for name in resources
            if name in pod_set.requests
        )

    def _topology_mismatch(self, flavor: FlavorRecord, level: str | None) -> str:
        if releases.TOPOLOGY_AWARE_SCHEDULING not in self._behaviors:
            return ""
        if level is None:
            is_refused = flavor.topology and not self._implies_topology
            return "it takes only jobs that ask for a topology" if is_refused else ""
        if not flavor.topology:
            return "the job asks for a topology, and it has none"
        topology = self._topologies.get(flavor.topology)
        levels = topology.facts.get("levels") if topology else None
        is_missing = level and levels and level not in levels
        return f"its topology has no level {level}" if is_missing else ""


def _selection(pod_set: PodSet) -> tuple[object, ...]:
    """Return all that decides which flavors a pod set matches."""
    return pod_set.placement, pod_set.topology, pod_set.refused_flavors


def untolerated_taint(flavor: FlavorRecord, placement: Placement) -> Taint | None:
    """Return the first taint that keeps the pods away. Kueue adds the flavor's own tolerations."""
    tolerations = placement.tolerations + flavor.tolerations
    for taint in flavor.taints:
        if taint.repels and not any(toleration.tolerates(taint) for toleration in tolerations):
            return taint
    return None


def _refusal(flavor: str, pod_sets: Sequence[PodSet]) -> FlavorMismatch | None:
    """Return Kueue's own reason to refuse the flavor to one of the pod sets, if it gave one."""
    for pod_set in pod_sets:
        if refusal := pod_set.refused_flavors.get(flavor):
            if isinstance(refusal, Taint):
                return FlavorMismatch(taint=refusal)
            return FlavorMismatch(reason=refusal)
    return None


def label_mismatch(flavor: FlavorRecord, placement: Placement, keys: Collection[str]) -> str:
    """Say why the pods do not select the flavor, if so. Only these label keys count."""
    labels = flavor.node_labels
    for key, value in placement.node_selector.items():
        if key in labels and labels[key] != value:
            return f"the job selects {key}={value}, and its nodes have {labels[key]}"
        if key in keys and key not in labels:
            return f"the job selects {key}={value}, and {_LACKS_LABEL}"
    terms = [[rule for rule in term if rule.key in keys] for term in placement.affinity]
    if not terms or any(all(rule.matches(labels) for rule in term) for term in terms):
        return ""
    unmet = sorted({rule.key for term in terms for rule in term if not rule.matches(labels)})
    if lacking := [key for key in unmet if key not in labels]:
        return f"the job's node affinity needs {lacking[0]}, and {_LACKS_LABEL}"
    used = sorted({rule.key for term in terms for rule in term if rule.key in labels})
    return f"the job's node affinity excludes {', '.join(f'{key}={labels[key]}' for key in used)}"


def scaled_to(pod_set: PodSet, count: int | None) -> PodSet:
    """Return the pod set with no more than that many pods."""
    if count is None or count >= pod_set.count:
        return pod_set
    totals, full = pod_set.requests, pod_set.count
    requests = {name: rounded(name, total * count / full) for name, total in totals.items()}
    return replace(pod_set, count=count, requests=requests)


def smallest(pod_sets: Sequence[PodSet]) -> list[PodSet]:
    """Return the pod sets with the fewest pods that partial admission would start."""
    return [scaled_to(pod_set, pod_set.min_count) for pod_set in pod_sets]


def optional_pods(pod_sets: Sequence[PodSet]) -> list[int]:
    """Return how many pods partial admission may take from each pod set."""
    counts = ((pod_set.count, pod_set.min_count) for pod_set in pod_sets)
    return [0 if least is None else max(0, count - least) for count, least in counts]


def with_pod_count(pod_set: PodSet) -> dict[str, Decimal]:
    """Return a pod set's requests plus the resource `pods`, which a queue may cover too."""
    return pod_set.requests | {"pods": Decimal(pod_set.count)}


def flavor_deletion(flavor: FlavorRecord, users: Mapping[QueueKey, QueueStats]) -> str:
    """Describe the deletion, given the queues that list the flavor or hold some of it."""
    listing = [
        key.level
        for key, stats in users.items()
        if any(row.flavor == flavor.name and row.own_nominal is not None for row in stats.usage)
    ]
    if queues := listing.count(Level.CLUSTER_QUEUE):
        held = f"Terminating until it is taken out of {pluralize(queues, 'cluster queue')}"
        if flavor.terminating:
            return f"It stays {held}. Jobs are still admitted to it, and none is evicted."
        effect = f"It would stay {held}. Jobs would still be admitted to it, and none evicted."
        return f"{effect} The deletion could not be taken back."
    if flavor.terminating:
        return "No cluster queue lists it, so it goes as soon as Kueue's controller notices."
    effects = []
    if cohorts := len(listing):
        verb = "sets" if cohorts == 1 else "set"
        quota = f"The quota that {pluralize(cohorts, 'cohort')} {verb} on it"
        effects.append(f"{quota}, which no cluster queue can use now, would stay unusable.")
    if len(users) > len(listing):
        effects.append("Workloads that still hold it would run on.")
    rest = " ".join(effects) or "No queue or job would notice."
    return f"It would go at once, since no cluster queue lists it. {rest}"
