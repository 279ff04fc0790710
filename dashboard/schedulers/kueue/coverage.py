"""Tells which requests a cluster queue has no quota for, and whether Kueue refuses them for it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.queues import Quota
from dashboard.domain.workloads import (
    PodSet,
    WorkloadGroup,
)
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.adjustments import ClusterCounting, is_in_some_release
from dashboard.schedulers.kueue.counting import CountedRequests, RequestCounter


class UncoveredResources(NamedTuple):
    """Names the requested resources that a cluster queue has no quota for."""

    refused: Sequence[str] = ()
    doubtful: Sequence[str] = ()  # Kueue may ignore these, or count them as something else.


class ResourceCoverage:
    """Compares the requests of one cluster queue's workloads with the resources that it covers."""

    def __init__(
        self, quotas: Sequence[Quota], groups: Sequence[WorkloadGroup], cluster: ClusterCounting
    ) -> None:
        self.counter = RequestCounter(quotas, groups, cluster)
        self.covered, self._groups, self._cluster = self.counter.covered, groups, cluster

    def uncovered(self, group: WorkloadGroup) -> UncoveredResources:
        """Tell which of a workload's resources the queue lacks, and whether Kueue minds."""
        counted, cluster = self.counter.count(group), self._cluster
        named = group.scheduling_status.refused_resources
        uncovered = {
            name
            for pod_set in counted.resources.pod_sets
            for name, amount in pod_set.requests.items()
            if name not in self.covered and (amount or name in named or self.counter.refuses_zero)
        }
        if not uncovered or cluster.ignores_undeclared:
            disputed = self.counter.refused_despite_configuration
            return UncoveredResources(sorted(disputed.intersection(named)) if disputed else ())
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

    def added_resources(self, group: WorkloadGroup) -> set[str]:
        """Return the resources that defaults, overhead or transformations add to a workload."""
        added = set(group.scheduling_status.added_resources)
        for written, counted in zip(
            group.resources.pod_sets, self.counter.resources(group).pod_sets, strict=True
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
        may_have_strategy = is_in_some_release(releases.QUOTA_CHECK_STRATEGY, setup)
        statuses = (group.scheduling_status for group in self._groups)
        has_refused_any = any(status.refused_resources for status in statuses)
        return bool(setup.ignored_resources and may_have_strategy) and not has_refused_any

    def is_counted_for_sure(self, group: WorkloadGroup, resource: str) -> bool:
        """Tell whether Kueue counts no less of this resource than we do."""
        return not self.counter.count(group).is_guessed or resource in self._resources_seen_counted

    @cached_property
    def _resources_seen_counted(self) -> set[str]:
        seen = {
            name
            for group in self._groups
            for pod_set in group.resources.pod_sets
            if not pod_set.pod
            for name in pod_set.requests
        }
        return seen - self.counter.ignored_for_unknown_reasons

    def demand(self, group: WorkloadGroup) -> Sequence[PodSet]:
        """Return a pending workload's pod sets, less the resources that Kueue ignores."""
        pod_sets, cluster = self.counter.resources(group).pod_sets, self._cluster
        if not (
            self.counter.quotas and (cluster.ignores_undeclared or cluster.setup.ignored_resources)
        ):
            return pod_sets
        coverage = self.uncovered(group)
        counted = {*self.covered, *coverage.refused, *coverage.doubtful}
        return [
            replace(
                pods, requests={key: pods.requests[key] for key in pods.requests if key in counted}
            )
            for pods in pod_sets
        ]
