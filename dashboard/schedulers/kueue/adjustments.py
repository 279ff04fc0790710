"""Turns what a pod requests into what Kueue counts, by the rules that hold in a whole cluster.

Kueue adds a namespace's defaults and a runtime's overhead, drops the excluded resources, applies
its transformations, and adds DRA devices."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.records import Setup
from dashboard.domain.workloads import (
    ContainerResources,
    PodResources,
)
from dashboard.kube.kinds import RESOURCE_CLAIM_TEMPLATE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.configuration import Configuration, configuration_of
from dashboard.schedulers.kueue.parsing.pod_sets import is_extended
from dashboard.schedulers.limit_ranges import NamespaceLimits
from dashboard.schedulers.pods import Amounts, total_requests

_MAX_REMEMBERED_NAMES = 100


class ClaimedDevices(NamedTuple):
    """Holds the devices of a pod's DRA claims, or says why there is no such count."""

    amounts: Amounts
    fault: str = ""  # Why Kueue refuses the claims.
    unknown: str = ""  # Why we cannot tell what Kueue counts.


def note_rewritten_resources(cluster_state: ClusterState) -> Setup:
    """Return the setup with what the workloads show of a configuration that cannot be read.

    That holds for the whole cluster, and also after those workloads have gone."""
    setup = cluster_state.setup
    if setup.configuration:
        return replace(setup, ignored_resources=(), added_resources=(), unchanged_resources=())
    ignored, added = set(setup.ignored_resources), set(setup.added_resources)
    for group in cluster_state.workloads:
        if (status := group.scheduling_status).added_resources or status.ignored_resources:
            ignored.update(status.ignored_resources)
            added.update(filter(is_extended, status.added_resources))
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
        if not (group.scheduling_status.counted_pods or group.scheduling_status.has_old_totals):
            for pod_set in group.resources.pod_sets:
                if pod_set.count and not pod_set.pod:
                    yield from (name for name, amount in pod_set.requests.items() if amount)


def is_in_some_release(behavior: releases.Behavior, setup: Setup) -> bool:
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
        # Requests are rewritten here, by a configuration that cannot be read.
        self.rewrites_unseen = bool(self.setup.ignored_resources or self.setup.added_resources)
        self._limits: dict[str, NamespaceLimits] = {}

    def _does(self, behavior: releases.Behavior) -> bool:
        return behavior in self._behaviors

    @cached_property
    def _behaviors(self) -> releases.Behaviors:
        return releases.assumed_behaviors(self.setup)

    @cached_property
    def refuses_zero(self) -> bool:
        return self._does(releases.REFUSES_ZERO_REQUEST)

    def drops(self, resource: str) -> bool:
        """Tell whether the configuration excludes a resource, or replaces it with others."""
        rules = self._settings.transformations
        if any(resource in rule.outputs for rule in rules.values()):
            return False
        is_replaced = resource in rules and rules[resource].replaces
        return is_replaced or resource.startswith(self._settings.excluded_prefixes)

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

    def devices(self, pod: PodResources, namespace: str) -> ClaimedDevices:
        """Count the devices of a pod's DRA claims, under the names that quota has for them."""
        counts_devices = releases.COUNTS_DRA.applies(self.setup)
        is_possible = not self.configuration and is_in_some_release(releases.COUNTS_DRA, self.setup)
        if counts_devices is False and not is_possible:
            return ClaimedDevices({})
        if not self.configuration:
            return ClaimedDevices({}, unknown="how Kueue counts its DRA devices cannot be read")
        if not (counts_devices or self._settings.device_resources):
            return ClaimedDevices({}, unknown="only some releases of Kueue refuse its DRA claims")
        templates = self.cluster_state.support.get(RESOURCE_CLAIM_TEMPLATE.name, {})
        amounts: defaultdict[str, Decimal] = defaultdict(Decimal)
        for name in pod.claim_templates:
            if not name:
                return ClaimedDevices({}, "it names a ResourceClaim, and not a template for one")
            template = templates.get(f"{namespace}/{name}")
            if not (template or self._may_hide_template(name, namespace)):
                return ClaimedDevices({}, f"the ResourceClaimTemplate {name} does not exist")
            if not template or template.facts["devices"] is None:
                unknown = f"the devices of the ResourceClaimTemplate {name} cannot be counted"
                return ClaimedDevices({}, unknown=unknown)
            for device_class, count in template.facts["devices"].items():
                if not (resource := self._settings.device_resources.get(device_class)):
                    fault = f"Kueue's `deviceClassMappings` lack the DeviceClass {device_class}"
                    return ClaimedDevices({}, fault)
                if device_class in self._settings.measured_device_classes:
                    unknown = f"Kueue charges devices of the class {device_class} by their size"
                    return ClaimedDevices({}, unknown=unknown)
                amounts[resource] += count
        return ClaimedDevices(dict(amounts))

    def _may_hide_template(self, name: str, namespace: str) -> bool:
        return self.cluster_state.may_hide(RESOURCE_CLAIM_TEMPLATE, name, namespace)
