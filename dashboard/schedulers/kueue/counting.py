"""Counts a workload's requests as Kueue does, which is often not as its pods have them.

Kueue adds a namespace's defaults and a runtime's overhead, drops the excluded resources, applies
its transformations, and adds DRA devices. It writes the result into a Workload only once it has
tried and failed, so for most of a long queue, and for a fit check, that is worked out here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.placement import Taint
from dashboard.domain.quantity import ZERO, add_up, join_all
from dashboard.domain.queues import Quota
from dashboard.domain.records import Setup
from dashboard.domain.workloads import (
    HOLDING_STATES,
    ContainerResources,
    PodResources,
    PodSet,
    WorkloadGroup,
    WorkloadResources,
)
from dashboard.kube.kinds import LIMIT_RANGE, RESOURCE_CLAIM_TEMPLATE, RUNTIME_CLASS
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.configuration import Configuration, configuration_of
from dashboard.schedulers.kueue.parsing.pod_sets import pod_digest
from dashboard.schedulers.kueue.parsing.workloads import PendingReason
from dashboard.schedulers.kueue.refusals import RefusedFlavors
from dashboard.schedulers.kueue.rounding import rounded
from dashboard.schedulers.limit_ranges import NamespaceLimits
from dashboard.schedulers.pods import Amounts, total_requests

_MAX_REMEMBERED_NAMES = 100
_MAX_CACHED = 5000  # In a long simulation, every new workload has resources of its own.
_OTHER_FLAVOR = "the job is growing, and must stay on the flavor that it runs on"


class CountedRequests(NamedTuple):
    """Holds what Kueue counts of a workload, and what is wrong or unknown about that."""

    resources: WorkloadResources
    violation: str = ""  # The bound of a LimitRange that it breaks.
    device_fault: str = ""  # Why Kueue refuses its DRA claims.
    unknown: str = ""  # Why Kueue may count more than `resources`.
    is_guessed: bool = False  # Kueue may count other resources altogether.
    whole: WorkloadResources | None = None  # For an elastic job's slice, `resources` is its growth.


class UncoveredResources(NamedTuple):
    """Names the requested resources that a cluster queue has no quota for."""

    refused: Sequence[str] = ()
    doubtful: Sequence[str] = ()  # Kueue may ignore these, or count them as something else.


def note_rewritten_resources(cluster_state: ClusterState) -> Setup:
    """Return the setup with what the workloads show of a configuration that cannot be read.

    That holds for the whole cluster, and also after those workloads have gone."""
    setup = cluster_state.setup
    if setup.configuration:
        return replace(setup, ignored_resources=(), added_resources=(), unchanged_resources=())
    ignored, added = set(setup.ignored_resources), set(setup.added_resources)
    for group in cluster_state.workloads:
        if (status := group.scheduling_status).counted_pods or status.ignored_resources:
            ignored.update(status.ignored_resources)
            added.update(filter(_is_extended, status.added_resources))
    unchanged = {*setup.unchanged_resources, *_seen_unchanged(cluster_state)} if added else set()
    return replace(
        setup,
        ignored_resources=tuple(sorted(ignored)[:_MAX_REMEMBERED_NAMES]),
        added_resources=tuple(sorted(added)[:_MAX_REMEMBERED_NAMES]),
        unchanged_resources=tuple(sorted(unchanged - ignored)[:_MAX_REMEMBERED_NAMES]),
    )


def _seen_unchanged(cluster_state: ClusterState) -> Iterator[str]:
    """Yield the resources of the pods that Kueue has counted exactly as they are written."""
    for group in cluster_state.workloads:
        if not group.scheduling_status.counted_pods:
            for pod_set in group.resources.pod_sets:
                if pod_set.count and not pod_set.pod:
                    yield from (name for name, amount in pod_set.requests.items() if amount)


def _is_extended(resource: str) -> bool:
    """Tell the resources that a transformation adds from those that defaults and overhead do."""
    return resource not in ("cpu", "memory", "ephemeral-storage")


def _is_in_some_release(behavior: releases.Behavior, setup: Setup) -> bool:
    """Tell whether the cluster may do this, if its feature gates were set for it."""
    return any(releases.possible_releases(setup) & span for span in behavior.releases)


class ClusterCounting:
    """Holds how requests are counted in all the queues of a cluster."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self.cluster_state, self.setup = cluster_state, note_rewritten_resources(cluster_state)
        self.configuration = configuration_of(self.setup)
        self._settings = settings = self.configuration or Configuration()
        self.has_rules = bool(settings.excluded_prefixes or settings.transformations)
        self.ignores_undeclared = settings.ignores_undeclared
        self.device_resources = set(settings.device_resources.values())
        self._limits: dict[str, NamespaceLimits] = {}

    def _does(self, behavior: releases.Behavior) -> bool:
        return behavior in self._behaviors

    @cached_property
    def _behaviors(self) -> releases.Behaviors:
        return releases.assumed_behaviors(self.setup)

    @cached_property
    def refuses_zero(self) -> bool:
        return self._does(releases.REFUSES_ZERO_REQUEST)

    @property
    def rewrites_unseen(self) -> bool:
        """Tell whether requests are rewritten here, by a configuration that cannot be read."""
        return bool(self.setup.ignored_resources or self.setup.added_resources)

    def limits_in(self, namespace: str) -> NamespaceLimits:
        if namespace not in self._limits:
            self._limits[namespace] = NamespaceLimits(self.cluster_state, namespace)
        return self._limits[namespace]

    def pod_requests(self, pod: PodResources) -> Amounts:
        """Return what Kueue counts of a pod that has its defaults, apart from DRA devices."""
        if pod.pod_level.requests or pod.pod_level.limits:
            pod = replace(pod, pod_level=self._counted_pod_level(pod.pod_level))
        written, prefixes = total_requests(pod), self._settings.excluded_prefixes
        kept = {name: amount for name, amount in written.items() if not name.startswith(prefixes)}
        rules = self._settings.transformations
        inputs = written if self._transforms_excluded else kept
        if rules.keys().isdisjoint(inputs) or not self._does(releases.TRANSFORMATIONS):
            return kept
        retained, generated = dict(kept), defaultdict[str, Decimal](Decimal)
        for name in sorted(rules.keys() & inputs.keys()):
            rule, amount = rules[name], inputs[name]
            if rule.multiply_by in inputs and self._does(releases.MULTIPLY_BY):
                amount *= self._as_factor(inputs[rule.multiply_by])
            if rule.replaces:
                retained.pop(name, None)
            elif self._does(releases.MULTIPLIES_RETAINED):
                retained[name] = amount
            for output, factor in rule.outputs.items():
                generated[output] += self._as_factor(amount) * factor
        return add_up([retained, {name: max(ZERO, total) for name, total in generated.items()}])

    def _as_factor(self, amount: Decimal) -> Decimal:
        return Decimal(ceil(amount)) if self._does(releases.ROUNDS_INPUT_UP) else amount

    # The next two charge more. They are followed only where that is known, so that no job is
    # told that it can never start because of them.
    @cached_property
    def _transforms_excluded(self) -> bool:
        return releases.TRANSFORMS_EXCLUDED.applies(self.setup) is True

    @cached_property
    def takes_limits_first(self) -> bool:
        return releases.LIMIT_BEFORE_DEFAULT.applies(self.setup) is True

    def release_assumptions(self, pod: PodResources, namespace: str) -> Iterator[str]:
        """Yield what the pod's defaults and transformations assume about an unknown release."""
        limits, settings, setup = self.limits_in(namespace), self._settings, self.setup
        requests = total_requests(limits.with_defaults(pod, limits_first=False))
        if requests != total_requests(limits.with_defaults(pod, limits_first=True)):
            yield releases.LIMIT_BEFORE_DEFAULT.assumption(setup, only_if_known=True)
        for name in sorted(settings.transformations.keys() & requests.keys()):
            rule = settings.transformations[name]
            inputs = requests.keys() & {name, rule.multiply_by}
            if any(resource.startswith(settings.excluded_prefixes) for resource in inputs):
                yield releases.TRANSFORMS_EXCLUDED.assumption(setup, only_if_known=True)
            if any(requests[resource] != ceil(requests[resource]) for resource in inputs):
                yield releases.ROUNDS_INPUT_UP.assumption(setup)
            if rule.multiply_by in requests and not rule.replaces:
                yield releases.MULTIPLIES_RETAINED.assumption(setup)

    def _counted_pod_level(self, resources: ContainerResources) -> ContainerResources:
        if not self._does(releases.POD_LEVEL_RESOURCES):
            return ContainerResources()
        if not self._does(releases.POD_LEVEL_DEFAULTS):
            return ContainerResources(resources.requests)
        return resources

    def devices(self, pod: PodResources, namespace: str) -> "_ClaimedDevices":
        """Count the devices of a pod's DRA claims, under the names that quota has for them."""
        counts_devices = releases.COUNTS_DRA.applies(self.setup)
        is_possible = not self.configuration and _is_in_some_release(
            releases.COUNTS_DRA, self.setup
        )
        if counts_devices is False and not is_possible:
            return _ClaimedDevices({})
        if not self.configuration:
            return _ClaimedDevices({}, unknown="how Kueue counts its DRA devices cannot be read")
        if not (counts_devices or self._settings.device_resources):
            return _ClaimedDevices({}, unknown="only some releases of Kueue refuse its DRA claims")
        templates = self.cluster_state.support.get(RESOURCE_CLAIM_TEMPLATE.name, {})
        amounts: defaultdict[str, Decimal] = defaultdict(Decimal)
        for name in pod.claim_templates:
            if not name:
                return _ClaimedDevices({}, "it names a ResourceClaim, and not a template for one")
            template = templates.get(f"{namespace}/{name}")
            if not (template or self._may_hide_template(name, namespace)):
                return _ClaimedDevices({}, f"the ResourceClaimTemplate {name} does not exist")
            if not template or template.facts["devices"] is None:
                unknown = f"the devices of the ResourceClaimTemplate {name} cannot be counted"
                return _ClaimedDevices({}, unknown=unknown)
            for device_class, count in template.facts["devices"].items():
                if not (resource := self._settings.device_resources.get(device_class)):
                    fault = f"Kueue's `deviceClassMappings` lack the DeviceClass {device_class}"
                    return _ClaimedDevices({}, fault)
                if device_class in self._settings.measured_device_classes:
                    unknown = f"Kueue charges devices of the class {device_class} by their size"
                    return _ClaimedDevices({}, unknown=unknown)
                amounts[resource] += count
        return _ClaimedDevices(dict(amounts))

    def _may_hide_template(self, name: str, namespace: str) -> bool:
        return self.cluster_state.may_hide(RESOURCE_CLAIM_TEMPLATE, name, namespace)


class _ClaimedDevices(NamedTuple):
    amounts: Amounts
    fault: str = ""
    unknown: str = ""


class RequestCounter:
    """Counts the requests of one cluster queue's workloads."""

    def __init__(
        self, quotas: Sequence[Quota], groups: Sequence[WorkloadGroup], cluster: ClusterCounting
    ) -> None:
        self._groups, self._cluster, self._state = groups, cluster, cluster.cluster_state
        self.quotas, self.covered = quotas, dict.fromkeys(quota.resource for quota in quotas)
        self._refusals = RefusedFlavors(groups, self._state.flavors)
        # Kueue counts the same for a pod whose resources, runtime and claims are all the same.
        self._counted_pods = {
            (group.namespace, digest): requests
            for group in groups
            for digest, requests in group.scheduling_status.counted_pods.items()
        }
        # A group cannot be hashed. It is kept here, so that no other gets its id.
        self._cache: dict[int, tuple[WorkloadGroup, CountedRequests]] = {}

    def count(self, group: WorkloadGroup) -> CountedRequests:
        """Return what Kueue counts of a workload that does not hold quota."""
        if id(group) not in self._cache:
            if len(self._cache) == _MAX_CACHED:
                self._cache.clear()
            counted = self._count_pod_sets(group)
            if slice_name := group.scheduling_status.replaces_slice:
                counted = self._growth(counted, group.namespace, slice_name)
            if (
                resources := self._refusals.applied_to(counted.resources, group)
            ) is not counted.resources:
                counted = counted._replace(resources=resources)
            self._cache[id(group)] = group, counted
        return self._cache[id(group)][1]

    def resources(self, group: WorkloadGroup) -> WorkloadResources:
        return self.count(group).resources

    def _count_pod_sets(self, group: WorkloadGroup) -> CountedRequests:
        resources, cluster = group.resources, self._cluster
        pods = [pod_set.pod for pod_set in resources.pod_sets if pod_set.pod]
        if not pods or all(self._is_counted_as_written(pod, group.namespace) for pod in pods):
            return CountedRequests(resources)  # The same object keeps the flavors' caches warm.
        pod_sets, faults = [], []
        for pod_set in resources.pod_sets:
            if pod_set.pod:
                per_pod, fault = self._count_pod(pod_set.pod, group.namespace)
                totals = {
                    name: rounded(name, rounded(name, amount) * pod_set.count)
                    for name, amount in sorted(per_pod.items())
                    if name != "pods"
                }
                pod_sets.append(replace(pod_set, requests=totals, pod=None))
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

    def _is_counted_as_written(self, pod: PodResources, namespace: str) -> bool:
        cluster = self._cluster
        return not (
            cluster.has_rules
            or cluster.rewrites_unseen
            or self._counted_pods
            or cluster.limits_in(namespace).has_limit_ranges
            or pod.runtime_class
            or pod.claim_templates
            or pod.pod_level.requests
            or pod.pod_level.limits
        )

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

    def _count_pod(self, written: PodResources, namespace: str) -> tuple[Amounts, "_PodFaults"]:
        cluster, limits = self._cluster, self._cluster.limits_in(namespace)
        pod = limits.with_defaults(written, limits_first=cluster.takes_limits_first)
        devices = cluster.devices(pod, namespace) if pod.claim_templates else _ClaimedDevices({})
        violation = limits.violation(pod)
        is_all_read = cluster.configuration and not (
            devices.unknown or self._has_unread_inputs(pod)
        )
        if self._counted_pods and not is_all_read:
            counted = self._counted_pods.get((namespace, pod_digest(written)))
            if counted is not None:
                return counted, _PodFaults(violation)
        requests = add_up([cluster.pod_requests(pod), devices.amounts])
        if not cluster.setup.added_resources:
            requests = {name: requests[name] for name in requests.keys() - self._ignored_here}
        unknown = (
            devices.unknown
            or self._unseen_transformation(pod)
            or self._unseen_default(written, namespace)
        )
        if pod.claim_templates and (namespace, pod.claim_templates) in self._refused_claims:
            # Kueue reads its mappings only when it starts, so the ConfigMap may be newer.
            unknown = "Kueue has refused another job with the same DRA claims"
        return requests, _PodFaults(violation, devices.fault, unknown, is_guessed=True)

    @cached_property
    def _ignored_here(self) -> set[str]:
        """Return the resources that this queue was seen not to count, for unknown reasons."""
        statuses = (group.scheduling_status for group in self._groups)
        ignored = {name for status in statuses for name in status.ignored_resources}
        return set() if self._cluster.configuration else ignored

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
        if not (inputs if covered else any(map(_is_extended, inputs))):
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
                or (name in status.refused_resources and not _is_extended(name))
            )
        return {namespace: sorted(names[namespace]) for namespace in names}

    def _growth(self, counted: CountedRequests, namespace: str, name: str) -> CountedRequests:
        """Subtract what the slice that it replaces holds, and keep it on that one's flavors."""
        if not (old := self._running_slices.get((namespace, name))):
            return counted
        held = {allocation.flavor for allocation in old.held}
        held_resources = {allocation.resource for allocation in old.held}
        flavors = (quota.flavor or "" for quota in self.quotas if quota.resource in held_resources)
        refused: dict[str, str | Taint]
        refused = {flavor: _OTHER_FLAVOR for flavor in flavors if flavor not in held}
        old_pod_sets, pod_sets = {pod_set.name: pod_set for pod_set in old.pod_sets}, []
        for pod_set in counted.resources.pod_sets:
            before = old_pod_sets.get(pod_set.name, PodSet(pod_set.name, 0))
            growth = {
                resource: max(ZERO, total - before.requests.get(resource, ZERO))
                for resource, total in pod_set.requests.items()
            }
            count = max(0, pod_set.count - before.count)
            grown = replace(pod_set, count=count, requests=growth, min_count=None, pod=None)
            pod_sets.append(replace(grown, refused_flavors=refused))
        whole = [replace(pods, refused_flavors=refused) for pods in counted.resources.pod_sets]
        return counted._replace(
            resources=replace(counted.resources, pod_sets=tuple(pod_sets)),
            whole=replace(counted.resources, pod_sets=tuple(whole)),
        )

    @cached_property
    def _running_slices(self) -> dict[tuple[str, str], WorkloadResources]:
        return {
            (group.namespace, group.scheduling_status.slice_name): group.resources
            for group in self._groups
            if group.scheduling_status.slice_name and group.state in HOLDING_STATES
        }

    def coverage(self, group: WorkloadGroup) -> UncoveredResources:
        """Tell which of a workload's resources the queue lacks, and whether Kueue minds."""
        counted, cluster = self.count(group), self._cluster
        named = group.scheduling_status.refused_resources
        uncovered = {
            name
            for pod_set in counted.resources.pod_sets
            for name, amount in pod_set.requests.items()
            if name not in self.covered and (amount or name in named or self._refuses_zero)
        }
        if not uncovered or cluster.ignores_undeclared:
            return UncoveredResources()
        refused, doubtful = [], []
        for name in sorted(uncovered):
            if name in named:
                refused.append(name)
            elif name in cluster.setup.ignored_resources and not cluster.setup.added_resources:
                continue
            elif self._may_be_rewritten(name, group, counted):
                doubtful.append(name)
            else:
                refused.append(name)
        return UncoveredResources(refused, doubtful)

    @cached_property
    def _refuses_zero(self) -> bool:
        """Tell whether a request of 0 needs quota. A refusal shows that on any release."""
        return self._cluster.refuses_zero or any(
            group.resources.requests.get(name) == 0
            and all(pod_set.count and not pod_set.pod for pod_set in group.resources.pod_sets)
            for group in self._groups
            for name in group.scheduling_status.refused_resources
        )

    def added_resources(self, group: WorkloadGroup) -> set[str]:
        """Return the resources that defaults, overhead or transformations add to a workload."""
        added = set(group.scheduling_status.added_resources)
        for written, counted in zip(
            group.resources.pod_sets, self.resources(group).pod_sets, strict=True
        ):
            if written.pod and not written.pod.claim_templates:
                added |= counted.requests.keys() - written.requests.keys()
        return added

    def _may_be_rewritten(self, name: str, group: WorkloadGroup, counted: CountedRequests) -> bool:
        """Tell whether an uncovered resource may count as another, or not at all."""
        if counted.is_guessed:
            return True
        if any(pod_set.pod for pod_set in group.resources.pod_sets):
            # A DeviceClass can stand behind an extended resource, and be mapped to another name.
            is_mapped = not self._cluster.device_resources.isdisjoint(self.covered)
            if is_mapped and "/" in name and name not in self._cluster.device_resources:
                return True
        # Kueue's own totals also list what `quotaCheckStrategy: IgnoreUndeclared` then skips.
        return self._skips_uncovered

    @cached_property
    def _skips_uncovered(self) -> bool:
        """Tell whether Kueue may be set to ignore all that a queue does not cover."""
        setup = self._cluster.setup
        may_have_strategy = _is_in_some_release(releases.QUOTA_CHECK_STRATEGY, setup)
        statuses = (group.scheduling_status for group in self._groups)
        has_refused_any = any(status.refused_resources for status in statuses)
        return bool(setup.ignored_resources and may_have_strategy) and not has_refused_any

    def is_counted_for_sure(self, group: WorkloadGroup, resource: str) -> bool:
        """Tell whether Kueue counts no less of this resource than `count` has."""
        return not self.count(group).is_guessed or resource in self._resources_seen_counted

    @cached_property
    def _resources_seen_counted(self) -> set[str]:
        seen = {
            name
            for group in self._groups
            for pod_set in group.resources.pod_sets
            if not pod_set.pod
            for name in pod_set.requests
        }
        return seen - self._ignored_here

    def demand(self, group: WorkloadGroup) -> Sequence[PodSet]:
        """Return a pending workload's pod sets, less the resources that Kueue ignores."""
        pod_sets, cluster = self.resources(group).pod_sets, self._cluster
        if not (self.quotas and (cluster.ignores_undeclared or cluster.setup.ignored_resources)):
            return pod_sets
        coverage = self.coverage(group)
        counted = {*self.covered, *coverage.refused, *coverage.doubtful}
        return [
            replace(
                pods, requests={key: pods.requests[key] for key in pods.requests if key in counted}
            )
            for pods in pod_sets
        ]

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
        if has_zero and self._refuses_zero == cluster.refuses_zero:  # Otherwise it was seen.
            behaviors.append(releases.REFUSES_ZERO_REQUEST)
        if any(pod.pod_level != ContainerResources() for pod in pods):
            behaviors += releases.POD_LEVEL_RESOURCES, releases.POD_LEVEL_DEFAULTS
        sentences = [behavior.assumption(cluster.setup) for behavior in behaviors]
        for pod in pods:
            sentences += cluster.release_assumptions(pod, group.namespace)
        yield from filter(None, dict.fromkeys(sentences))


class _PodFaults(NamedTuple):
    violation: str = ""
    device_fault: str = ""
    unknown: str = ""
    is_guessed: bool = False
