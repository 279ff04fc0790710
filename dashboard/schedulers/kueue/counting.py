"""Counts a workload's requests as Kueue does, which is often not as its pods have them.

Kueue writes its count into a Workload only once it has tried and failed. For most of a long queue,
and for a fit check, it is worked out here: by the rules of `adjustments.py`, and from what the
queue's other workloads show where those rules cannot be read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.quantity import add_up, join_all
from dashboard.domain.queues import Quota
from dashboard.domain.workloads import (
    HOLDING_STATES,
    ContainerResources,
    PodResources,
    PodSet,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.kube.kinds import LIMIT_RANGE, RUNTIME_CLASS
from dashboard.schedulers.kueue import releases, slices
from dashboard.schedulers.kueue.adjustments import (
    ClaimedDevices,
    ClusterCounting,
    is_in_some_release,
)
from dashboard.schedulers.kueue.parsing.messages import FLAVOR_HINTS
from dashboard.schedulers.kueue.parsing.pod_sets import is_extended, pod_digest, pod_set_totals
from dashboard.schedulers.kueue.parsing.workloads import PendingReason
from dashboard.schedulers.kueue.refusals import RefusedFlavors
from dashboard.schedulers.pods import Amounts, total_requests

_MAX_CACHED = 5000  # In a long simulation, every new workload has resources of its own.


class CountedRequests(NamedTuple):
    """Holds what Kueue counts of a workload, and what is wrong or unknown about that."""

    resources: WorkloadResources
    violation: str = ""  # The bound of a LimitRange that it breaks.
    device_fault: str = ""  # Why Kueue refuses its DRA claims.
    unknown: str = ""  # Why Kueue may count more than `resources`.
    is_guessed: bool = False  # Kueue may count other resources altogether.
    whole: WorkloadResources | None = None  # For an elastic job's slice, `resources` is its growth.


class _PodFaults(NamedTuple):
    """Holds the like-named fields of `CountedRequests` for one pod."""

    violation: str = ""
    device_fault: str = ""
    unknown: str = ""
    is_guessed: bool = False


def _counted_pods_of(groups: Sequence[WorkloadGroup]) -> dict[tuple[str, str], Amounts]:
    """Return what Kueue has counted for a pod, by its namespace and the digest of its resources.

    Where counts differ, a pending workload's is likely the newer one. The amounts break a tie, so
    that the order in which the database gives the groups does not matter."""
    counts = sorted(
        (group.state == WorkloadState.PENDING, sorted(requests.items()), group.namespace, digest)
        for group in groups
        for digest, requests in group.scheduling_status.counted_pods.items()
    )
    return {(namespace, digest): dict(amounts) for _, amounts, namespace, digest in counts}


class RequestCounter:
    """Counts the requests of one cluster queue's workloads."""

    def __init__(
        self, quotas: Sequence[Quota], groups: Sequence[WorkloadGroup], cluster: ClusterCounting
    ) -> None:
        self._groups, self._cluster, self._state = groups, cluster, cluster.cluster_state
        self.quotas, self.covered = quotas, dict.fromkeys(quota.resource for quota in quotas)
        self._refusals = RefusedFlavors(groups, self._state.flavors, quotas)
        # Kueue counts the same for a pod whose resources, runtime and claims are all the same.
        self._counted_pods = _counted_pods_of(groups)
        self._seen_ignored = {
            name for group in groups for name in group.scheduling_status.ignored_resources
        }
        # Totals that still list one of these are older than the configuration.
        self._dropped_since = set(filter(cluster.drops, self._seen_ignored))
        self.refused_despite_configuration = self._find_refused_despite_configuration()
        self._may_rewrite_any_pod = bool(
            cluster.has_rules
            or cluster.rewrites_unseen
            or self._counted_pods
            or self.refused_despite_configuration
        )
        # A group cannot be hashed. It is kept here, so that no other gets its id.
        self._cache: dict[int, tuple[WorkloadGroup, CountedRequests]] = {}

    def count(self, group: WorkloadGroup) -> CountedRequests:
        """Return what Kueue counts of a workload that does not hold quota."""
        if id(group) not in self._cache:
            if len(self._cache) == _MAX_CACHED:
                self._cache.clear()
            counted = self._count_pod_sets(group)
            slice_name = group.scheduling_status.replaces_slice
            if slice_name and (running := self._running_slices.get((group.namespace, slice_name))):
                whole = slices.on_same_flavors(counted.resources, running, self.quotas)
                counted = counted._replace(resources=slices.growth(whole, running), whole=whole)
            if self._refusals.by_selection:
                resources = self._refusals.applied_to(counted.resources, group)
                counted = counted._replace(resources=resources)
            self._cache[id(group)] = group, counted
        return self._cache[id(group)][1]

    def resources(self, group: WorkloadGroup) -> WorkloadResources:
        return self.count(group).resources

    def _count_pod_sets(self, group: WorkloadGroup) -> CountedRequests:
        resources, cluster = group.resources, self._cluster
        if self._dropped_since and not self._dropped_since.isdisjoint(resources.requests):
            current = tuple(map(self._with_current_totals, resources.pod_sets))
            resources = replace(resources, pod_sets=current)
        if self._is_counted_as_stored(resources, group.namespace):
            return CountedRequests(resources)  # The same object keeps the flavors' caches warm.
        pod_sets, faults = [], []
        for pod_set in resources.pod_sets:
            if pod_set.pod:
                per_pod, fault = self._count_pod(pod_set.pod, group.namespace)
                totals = pod_set_totals(per_pod, pod_set.count)
                counted = replace(pod_set, requests=totals, pod=None, written_pod=pod_set.pod)
                pod_sets.append(counted)
                faults.append(fault)
            else:
                pod_sets.append(pod_set)
        return CountedRequests(
            replace(resources, pod_sets=tuple(pod_sets)),
            violation=max(fault.violation for fault in faults),
            device_fault=max(fault.device_fault for fault in faults),
            unknown=max(fault.unknown for fault in faults),
            is_guessed=cluster.rewrites_unseen and any(fault.is_guessed for fault in faults),
        )

    def _is_counted_as_stored(self, resources: WorkloadResources, namespace: str) -> bool:
        """Tell whether each pod set has Kueue's own totals, or a pod that no rule applies to."""
        for pod_set in resources.pod_sets:
            if (pod := pod_set.pod) and (
                self._may_rewrite_any_pod
                or self._cluster.limits_in(namespace).has_limit_ranges
                or pod.runtime_class
                or pod.claim_templates
                or pod.pod_level.requests
                or pod.pod_level.limits
            ):
                return False
        return True

    def _with_current_totals(self, pod_set: PodSet) -> PodSet:
        """Apply the configuration to those of Kueue's totals that it wrote without it."""
        per_pod = pod_set.per_pod_requests
        outdated = {name: per_pod.pop(name) for name in self._dropped_since & per_pod.keys()}
        if pod_set.pod or not outdated:
            return pod_set
        instead = self._cluster.pod_requests(PodResources((ContainerResources(outdated),)))
        return replace(pod_set, requests=pod_set_totals(add_up([per_pod, instead]), pod_set.count))

    def _find_refused_despite_configuration(self) -> set[str]:
        """Return the resources for which Kueue refuses jobs, though its ConfigMap ignores them.

        Kueue reads that only when it starts. After a restart it tries the first such job again,
        and may leave the others with their old messages, so the first one decides."""
        cluster = self._cluster
        if not (cluster.has_rules or cluster.ignores_undeclared):
            return set()
        tried = [
            group for group in self._groups if group.scheduling_status.message_hint in FLAVOR_HINTS
        ]
        named = {name for group in tried for name in group.scheduling_status.refused_resources}
        refused = set()
        for name in named - self._seen_ignored - self.covered.keys():
            if cluster.ignores_undeclared or cluster.drops(name):
                asking = (group for group in tried if name in group.resources.requests)
                first = min(asking, key=lambda group: group.sort_key, default=None)
                if first and name in first.scheduling_status.refused_resources:
                    refused.add(name)
        return refused

    @cached_property
    def _refused_claims(self) -> set[tuple[str, tuple[str, ...]]]:
        """Return the namespace and the claim templates of the pods that Kueue has set aside."""
        return {
            (group.namespace, pod_set.pod.claim_templates)
            for group in self._groups
            if group.scheduling_status.pending_reason == PendingReason.SET_ASIDE
            for pod_set in group.resources.pod_sets
            if pod_set.pod and pod_set.pod.claim_templates
        }

    def _count_pod(self, written: PodResources, namespace: str) -> tuple[Amounts, _PodFaults]:
        cluster, limits = self._cluster, self._cluster.limits_in(namespace)
        pod = limits.with_defaults(written, limits_first=cluster.takes_limits_first)
        devices = cluster.devices(pod, namespace) if pod.claim_templates else ClaimedDevices({})
        violation = limits.violation(pod)
        forgets_defaults = violation and releases.FORGETS_DEFAULTS.applies(cluster.setup)
        if forgets_defaults and not limits.violation(written):
            doubt = f"this release of Kueue may or may not refuse it, since {violation}"
            return cluster.pod_requests(pod), _PodFaults(unknown=doubt, is_guessed=True)
        # Another pod's count may be older than the namespace's defaults, so it is the last resort.
        lacks_inputs = cluster.rewrites_unseen or devices.unknown or self._has_unread_inputs(pod)
        if self._counted_pods and lacks_inputs:
            counted = self._counted_pods.get((namespace, pod_digest(written)))
            if counted is not None:
                return counted, _PodFaults(violation, unknown=self._newly_covered(pod))
        requests = add_up([cluster.pod_requests(pod), devices.amounts])
        if not cluster.setup.added_resources:
            requests = {
                name: requests[name] for name in requests.keys() - self.ignored_for_unknown_reasons
            }
        unknown = (
            devices.unknown
            or self._newly_covered(pod)
            or self._unseen_transformation(pod)
            or self._unseen_default(written, namespace)
        )
        if pod.claim_templates and (namespace, pod.claim_templates) in self._refused_claims:
            # Kueue reads its mappings only when it starts, so the ConfigMap may be newer.
            unknown = "Kueue has refused another job with the same DRA claims"
        refused = self.refused_despite_configuration
        if refused and (names := sorted(refused & total_requests(pod).keys())):
            unknown = (
                f"Kueue has refused another job for {join_all(names)}, which needs no quota by its "
                "ConfigMap. Kueue reads that only when it starts"
            )
        return requests, _PodFaults(violation, devices.fault, unknown, is_guessed=True)

    @property
    def ignored_for_unknown_reasons(self) -> set[str]:
        """Return what this queue was seen not to count, while the configuration is unknown."""
        return set() if self._cluster.configuration else self._seen_ignored

    def may_forget_default(self, group: WorkloadGroup, resource: str) -> bool:
        """Tell whether an untried workload has a default that Kueue leaves out on a second try."""
        limits = self._cluster.limits_in(group.namespace)
        for pod in filter(None, (pod_set.pod for pod_set in group.resources.pod_sets)):
            with_defaults = total_requests(limits.with_defaults(pod, limits_first=False))
            if with_defaults.get(resource, 0) > total_requests(pod).get(resource, 0):
                return bool(releases.FORGETS_DEFAULTS.applies(self._cluster.setup))
        return False

    def _newly_covered(self, pod: PodResources) -> str:
        """Say why Kueue may count a resource of this pod that it has left out for running jobs."""
        if names := sorted(self._ignored_only_on_admission & total_requests(pod).keys()):
            return (
                f"Kueue has not counted {join_all(names)} for running jobs, which may only be "
                "because the queue had no quota for that then"
            )
        return ""

    @cached_property
    def _ignored_only_on_admission(self) -> set[str]:
        """Return the covered resources that `IgnoreUndeclared` alone may have left uncounted.

        Under that strategy the totals of a pending workload list every resource, so one that they
        lack is excluded."""
        if not is_in_some_release(releases.QUOTA_CHECK_STRATEGY, self._cluster.setup):
            return set()
        pending = (group for group in self._groups if group.state == WorkloadState.PENDING)
        excluded = {name for group in pending for name in group.scheduling_status.ignored_resources}
        return (self.ignored_for_unknown_reasons & self.covered.keys()) - excluded

    def _has_unread_inputs(self, pod: PodResources) -> bool:
        unread = self._state.unread
        return LIMIT_RANGE in unread or (bool(pod.runtime_class) and RUNTIME_CLASS in unread)

    def _unseen_transformation(self, pod: PodResources) -> str:
        """Say why Kueue may add to this pod what it has added to others, if it may.

        An output that the queue does not cover would stop the pod too. That is feared only of an
        extended resource, since a transformation of cpu or memory would make the queue useless."""
        setup = self._cluster.setup
        if not (added := setup.added_resources):
            return ""
        inputs = total_requests(pod).keys() - setup.unchanged_resources
        covered = [name for name in added if name in self.covered]
        if not (inputs if covered else any(map(is_extended, inputs))):
            return ""
        names = join_all(covered or added)
        return f"Kueue counts {names} for some jobs, by rules that cannot be read"

    def _unseen_default(self, pod: PodResources, namespace: str) -> str:
        """Say why the pod may get a default that others of its namespace have got, if it may."""
        if LIMIT_RANGE in self._state.unread:
            for name in self._defaulted_resources.get(namespace, ()):
                if any(name not in container.requests for container in pod.containers):
                    return f"its namespace seems to have a default for {name}, which cannot be read"
        return ""

    @cached_property
    def _defaulted_resources(self) -> dict[str, list[str]]:
        """Return what Kueue has added to other pods of each namespace, if the queue minds it."""
        names: defaultdict[str, set[str]] = defaultdict(set)
        for group in self._groups:
            status = group.scheduling_status
            names[group.namespace].update(
                name
                for name in status.added_resources
                if name in self.covered
                or (name in status.refused_resources and not is_extended(name))
            )
        return {namespace: sorted(names[namespace]) for namespace in names}

    @cached_property
    def _running_slices(self) -> dict[tuple[str, str], WorkloadResources]:
        return {
            (group.namespace, group.scheduling_status.slice_name): group.resources
            for group in self._groups
            if group.scheduling_status.slice_name and group.state in HOLDING_STATES
        }

    @cached_property
    def refuses_zero(self) -> bool:
        """Tell whether a request of 0 needs quota. A refusal shows that on any release."""
        return self._cluster.refuses_zero or any(
            group.resources.requests.get(name) == 0
            and all(pod_set.count and not pod_set.pod for pod_set in group.resources.pod_sets)
            for group in self._groups
            for name in group.scheduling_status.refused_resources
        )

    def assumptions(self, group: WorkloadGroup) -> Iterator[str]:
        """Yield what the count of a workload that Kueue has not tried takes for granted."""
        cluster, unread = self._cluster, self._state.unread
        pods = [pod_set.pod for pod_set in group.resources.pod_sets if pod_set.pod]
        if not pods:
            return
        if not cluster.configuration:
            assumed = "Kueue is taken to count its requests as they are written."
            yield f"{assumed} {cluster.setup.configuration_fault}".rstrip()
        if LIMIT_RANGE in unread:
            yield "LimitRanges cannot be read, so its namespace is taken to have none."
        if RUNTIME_CLASS in unread and any(pod.runtime_class for pod in pods):
            yield "RuntimeClasses cannot be read, so its runtime is taken to add no overhead."
        behaviors = []
        requests = self.resources(group).requests
        has_zero = any(not amount and name not in self.covered for name, amount in requests.items())
        if has_zero and self.refuses_zero == cluster.refuses_zero:  # Otherwise it was seen.
            behaviors.append(releases.REFUSES_ZERO_REQUEST)
        if any(pod.pod_level != ContainerResources() for pod in pods):
            behaviors += releases.POD_LEVEL_RESOURCES, releases.POD_LEVEL_DEFAULTS
        sentences = [behavior.assumption(cluster.setup) for behavior in behaviors]
        for pod in pods:
            sentences += cluster.release_assumptions(pod, group.namespace)
        yield from filter(None, dict.fromkeys(sentences))
