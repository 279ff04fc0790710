"""Lets Kueue's own refusal of a flavor outrank our model, where the two disagree."""

from collections.abc import Iterable, Mapping

from msgspec import json
from msgspec.structs import replace

from dashboard.domain.placement import Taint
from dashboard.domain.queues import Quota
from dashboard.domain.records import FlavorRecord, Setup
from dashboard.domain.workloads import (
    FlavorRefusal,
    PodSet,
    SchedulingStatus,
    WorkloadGroup,
    WorkloadRecord,
    WorkloadResources,
)
from dashboard.schedulers.kueue.configuration import configuration_of
from dashboard.schedulers.kueue.flavors import label_mismatch, untolerated_taint
from dashboard.schedulers.kueue.parsing.messages import FLAVOR_HINTS, RefusalReason

_Flavors = Mapping[str, FlavorRecord]
_REASONS: dict[str, str] = {
    RefusalReason.AFFINITY: "Kueue says that it does not match the job's node selector or affinity",
    RefusalReason.ONLY_TOPOLOGY: "Kueue says that it takes only jobs that ask for a topology",
}


class RefusedFlavors:
    """Holds the refusals in one cluster queue that our model would not have made by itself.

    Kueue tries only the first of several equal workloads. The others have an older message or
    none, so the first speaks for them all."""

    def __init__(
        self, groups: Iterable[WorkloadGroup], flavors: _Flavors, quotas: Iterable[Quota]
    ) -> None:
        tried = [group for group in groups if group.scheduling_status.message_hint in FLAVOR_HINTS]
        listed = {quota.flavor or "" for quota in quotas}
        flavors = {name: flavors[name] for name in listed if name in flavors}
        self.by_selection: dict[bytes, list[FlavorRefusal]] = {}
        if not any(disputed(group.resources, group.scheduling_status, flavors) for group in tried):
            return
        # A message says nothing about the flavors of resources that its workload does not request.
        firsts: dict[tuple[bytes, frozenset[str]], WorkloadGroup] = {}
        for group in sorted(tried, key=lambda group: group.sort_key):
            firsts.setdefault((_selection(group), frozenset(group.resources.requests)), group)
        for (selection, _), group in firsts.items():
            refusals = disputed(group.resources, group.scheduling_status, flavors)
            self.by_selection.setdefault(selection, []).extend(refusals)

    def applied_to(self, resources: WorkloadResources, group: WorkloadGroup) -> WorkloadResources:
        """Return the group's `resources` with the flavors that Kueue has refused ruled out."""
        if not (refusals := self.by_selection.get(_selection(group))):
            return resources
        pod_sets = []
        for pod_set in resources.pod_sets:
            reasons = {
                refusal.flavor: _REASONS.get(refusal.reason)
                or Taint(refusal.taint, effect="NoSchedule")
                for refusal in refusals
                if refusal.pod_set == pod_set.name
            }
            pod_sets.append(replace(pod_set, refused_flavors=pod_set.refused_flavors | reasons))
        return replace(resources, pod_sets=tuple(pod_sets))


def _selection(group: WorkloadGroup) -> bytes:
    """Return all that decides which flavors a workload matches."""
    pod_sets = group.resources.pod_sets
    return json.encode([(pods.name, pods.placement, pods.topology) for pods in pod_sets])


def disputed(
    resources: WorkloadResources, status: SchedulingStatus, flavors: _Flavors
) -> list[FlavorRefusal]:
    """Return the refusals of flavors that match by our model, and that still can be true."""
    return [
        refusal
        for refusal in status.refused_flavors
        for pod_set in resources.pod_sets
        if pod_set.name == refusal.pod_set and _is_disputed(refusal, pod_set, flavors)
    ]


def _is_disputed(refusal: FlavorRefusal, pod_set: PodSet, flavors: _Flavors) -> bool:
    if (flavor := flavors.get(refusal.flavor)) is None:
        return False  # A flavor that is missing or unreadable is a cause by itself.
    placement, labels = pod_set.placement, flavor.node_labels
    if label_mismatch(flavor, placement, labels) or untolerated_taint(flavor, placement):
        return False
    if refusal.reason == RefusalReason.ONLY_TOPOLOGY:
        return bool(flavor.topology) and pod_set.topology is None
    # A message has no date. If the flavor was ever edited, and no release of Kueue would refuse it
    # as it is now, the message is taken to be older than that edit.
    if refusal.reason == RefusalReason.TAINT:
        has_taint = any(taint.key == refusal.taint and taint.repels for taint in flavor.taints)
        return has_taint and not flavor.was_edited
    if flavor.was_edited:
        all_keys = {key for other in flavors.values() for key in other.node_labels}
        return bool(label_mismatch(flavor, placement, all_keys))
    return bool(placement.node_selector or placement.affinity)


def with_steady_refusals(
    workload: WorkloadRecord, stored: SchedulingStatus, flavors: _Flavors, setup: Setup
) -> WorkloadRecord:
    """Return the workload with its stored refusals, if its new ones tell nothing else.

    A message is about one resource group, which Kueue picks at random. So at the head of a
    StrictFIFO queue it changes several times a second."""
    status, resources = workload.scheduling_status, workload.resources
    if disputed(resources, status, flavors) != disputed(resources, stored, flavors):
        return workload
    configuration = configuration_of(setup)
    may_ignore = configuration.ignores_undeclared if configuration else setup.ignored_resources
    if may_ignore and status.refused_resources != stored.refused_resources:
        return workload  # Kueue may have been restarted, and no longer mind those resources.
    uncovered = stored.refused_resources or status.refused_resources
    status = replace(status, refused_flavors=stored.refused_flavors, refused_resources=uncovered)
    return replace(workload, scheduling_status=status)
