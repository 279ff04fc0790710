"""What a Workload asks for and holds."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct, json

from dashboard.domain.placement import Placement
from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Allocation
from dashboard.domain.workloads import PodSet, SchedulingStatus, WorkloadResources
from dashboard.schedulers.kueue.parsing.workload_fields import (
    Admission,
    PodSetAssignment,
    PodSetRequest,
    PodSetSpec,
    Reclaimable,
    WorkloadManifest,
    WorkloadStatus,
)
from dashboard.schedulers.kueue.rounding import amount_of, counted, grain
from dashboard.schedulers.pods import placement_of, pod_requests
from dashboard.schedulers.wire import find_condition

# The scheduler's reasons for refusing quota. All but the first need a feature gate.
_TRIED = (
    "Pending",
    "WaitingForQuota",
    "ExceedsMaxQuota",
    "NoMatchingFlavor",
    "TopologyPlacementFailed",
    "WaitingForPreemptedWorkloads",
)


class _Sizes(Struct, array_like=True):
    """All that a claim depends on. Many workloads have the same."""

    pod_sets: tuple[PodSetSpec, ...]
    reclaimable: tuple[Reclaimable, ...]
    time_limit: int | None
    totals: tuple[PodSetRequest, ...]
    are_totals_current: bool
    assignments: tuple[PodSetAssignment, ...] | None
    holds: bool


def resources_of(
    workload: WorkloadManifest, status: WorkloadStatus, admission: Admission | None, *, holds: bool
) -> tuple[WorkloadResources, SchedulingStatus]:
    """With the part of its standing that tells how Kueue has counted its requests."""
    sizes = _Sizes(
        workload.spec.pod_sets,
        status.reclaimable_pods,
        workload.spec.maximum_execution_time_seconds,
        status.resource_requests,
        _was_tried_as_it_is(workload.metadata.generation, status),
        admission.pod_set_assignments if admission else None,
        holds,
    )
    return _worked_out(json.encode(sizes))


@lru_cache(maxsize=256)
def _worked_out(encoded: bytes) -> tuple[WorkloadResources, SchedulingStatus]:
    sizes = json.decode(encoded, type=_Sizes)
    done = {entry.name: entry.count for entry in sizes.reclaimable}
    left = {each.name: max(0, each.count - done.get(each.name, 0)) for each in sizes.pod_sets}
    if sizes.assignments is None:
        resources = WorkloadResources(tuple(_asked(sizes, left)), time_limit=sizes.time_limit)
    else:
        resources = _granted(sizes, left)
    return resources, _adjustments(sizes, resources)


def _granted(sizes: _Sizes, left: dict[str, int]) -> WorkloadResources:
    counts = {each.name: each.count for each in sizes.pod_sets}
    specs = {each.name: each for each in sizes.pod_sets}
    granted, held = [], []
    for assignment in sizes.assignments or ():
        count = counts.get(assignment.name, 0) if assignment.count is None else assignment.count
        usage = {name: amount_of(name, total) for name, total in assignment.resource_usage.items()}
        requests = {name: amount for name, amount in usage.items() if name != "pods"}
        asked = specs.get(assignment.name) if sizes.holds else None
        placement = placement_of(asked.template.spec) if asked else Placement()
        granted.append(PodSet(assignment.name, count, requests, placement))
        # The admission does not shrink as pods finish, but the quota that it takes does.
        if (running := left.get(assignment.name, 0)) < count:
            usage = {
                name: amount // grain(name) // count * running * grain(name)
                for name, amount in usage.items()
            }
        held.append(
            {
                (flavor, name): usage[name]
                for name, flavor in assignment.flavors.items()
                if name in usage
            }
        )
    holdings = tuple(
        Allocation(*flavor_resource, amount)
        for flavor_resource, amount in sorted(add_up(held).items())
    )
    if sizes.holds:
        return WorkloadResources(tuple(granted), holdings, time_limit=sizes.time_limit)
    flavors = sorted({each.flavor or "" for each in holdings})
    return WorkloadResources(
        tuple(granted), final_flavors=tuple(flavors), time_limit=sizes.time_limit
    )


def _asked(sizes: _Sizes, left: dict[str, int]) -> Iterator[PodSet]:
    # Kueue's own totals include LimitRange defaults, but exist only once it has tried and failed.
    totals = {entry.name: entry.resources for entry in sizes.totals}
    for pod_set in sizes.pod_sets:
        pod, count = pod_set.template.spec, left[pod_set.name]
        requests = {
            name: counted(name, counted(name, amount) * count)
            for name, amount in sorted(pod_requests(pod).items())
        }
        if pod_set.name in totals:
            told = {name: amount_of(name, total) for name, total in totals[pod_set.name].items()}
            agrees = all(told.get(name, own) == own for name, own in requests.items())
            if sizes.are_totals_current or agrees:
                requests = told
        requests.pop("pods", None)
        topology = pod_set.topology_request
        yield PodSet(
            pod_set.name,
            count,
            requests,
            placement_of(pod),
            pod_set.min_count,
            topology.level,
            topology.pod_set_group_name,
        )


def _was_tried_as_it_is(generation: int, status: WorkloadStatus) -> bool:
    """A job that is resized while it waits keeps the totals of its last try."""
    refusal = find_condition(status.conditions, "QuotaReserved")
    return generation <= 1 or bool(
        refusal and refusal.reason in _TRIED and refusal.observed_generation == generation
    )


def _adjustments(sizes: _Sizes, resources: WorkloadResources) -> SchedulingStatus:
    ignored_resources: set[str] = set()
    adjusted = []
    by_name = {each.name: each.per_pod_requests for each in resources.pod_sets if each.count}
    for pod_set in (each for each in sizes.pod_sets if each.name in by_name):
        asked = pod_requests(pod_set.template.spec).items()
        written = {name: counted(name, amount) for name, amount in asked if amount > 0}
        if written != by_name[pod_set.name]:
            ignored_resources |= written.keys() - by_name[pod_set.name].keys()
            adjusted.append((written, by_name[pod_set.name]))
    return SchedulingStatus(
        ignored_resources=tuple(sorted(ignored_resources)), adjusted=tuple(adjusted)
    )
