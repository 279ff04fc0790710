"""Works out from a Workload's pod sets what it requests and what it holds."""

from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct, json
from msgspec.structs import replace

from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Allocation
from dashboard.domain.workloads import PodResources, PodSet, SchedulingStatus, WorkloadResources
from dashboard.schedulers.kueue.parsing import topology
from dashboard.schedulers.kueue.rounding import parse_rounded, rounded, smallest_unit
from dashboard.schedulers.pods import (
    Amounts,
    PodTemplate,
    placement_of,
    resources_of,
    total_requests,
)
from dashboard.schedulers.wire import Count, Quantity, Wire


class PodSetSpec(Wire, frozen=True):
    name: str = "main"
    count: Count = 1
    min_count: Count | None = None
    template: PodTemplate = PodTemplate()
    topology_request: topology.RequestSpec = topology.RequestSpec()


class AssignedPodSet(Wire, frozen=True):
    name: str = "main"
    count: Count | None = None
    flavors: dict[str, str] = {}
    resource_usage: dict[str, Quantity] = {}
    topology_assignment: topology.AssignmentSpec | None = None
    delayed_topology_request: str | None = None


class ReclaimablePods(Wire, frozen=True):
    name: str
    count: Count


class PodSetTotals(Wire, frozen=True):
    name: str
    resources: dict[str, Quantity] = {}


class PodSetFields(Struct, array_like=True):
    """Holds all the fields of a Workload that its resources depend on."""

    pod_sets: tuple[PodSetSpec, ...]
    reclaimable: tuple[ReclaimablePods, ...]
    time_limit: int | None
    totals: tuple[PodSetTotals, ...]  # Kueue writes these in `status.resourceRequests`.
    are_totals_current: bool
    assignments: tuple[AssignedPodSet, ...] | None
    holds_quota: bool


@lru_cache(maxsize=256)
def count_resources(encoded_fields: bytes) -> tuple[WorkloadResources, SchedulingStatus]:
    """Return a workload's resources, and a status that says only how Kueue has adjusted them.

    The `PodSetFields` come as JSON, which can key the cache. Many workloads have the same."""
    fields = json.decode(encoded_fields, type=PodSetFields)
    finished = {pods.name: pods.count for pods in fields.reclaimable}
    left = {spec.name: max(0, spec.count - finished.get(spec.name, 0)) for spec in fields.pod_sets}
    if fields.assignments is not None:
        resources = _assigned(fields, left)
        return resources, _adjustments(fields, resources)
    resources = WorkloadResources(tuple(_requested(fields, left)), time_limit=fields.time_limit)
    # Totals from before an edit, or from before pods finished, would pass for an adjustment.
    if fields.totals and (any(finished.values()) or not fields.are_totals_current):
        return resources, SchedulingStatus(has_old_totals=True)
    return resources, _adjustments(fields, resources)


def pod_set_totals(per_pod: Amounts, count: int) -> Amounts:
    """Return what that many pods request together. Kueue rounds each pod's amounts first."""
    return {
        name: rounded(name, rounded(name, amount) * count)
        for name, amount in sorted(per_pod.items())
        if name != "pods"
    }


def is_extended(resource: str) -> bool:
    """Tell the resources that a transformation adds from those that defaults and overhead do."""
    return resource not in ("cpu", "memory", "ephemeral-storage")


def _requested(fields: PodSetFields, pods_left: dict[str, int]) -> Iterator[PodSet]:
    # Kueue's own totals include LimitRange defaults, but exist only once it has tried and failed.
    totals = {entry.name: entry.resources for entry in fields.totals}
    for spec in fields.pod_sets:
        pod, count = spec.template.spec, pods_left[spec.name]
        pod_resources = resources_of(pod)
        requests = pod_set_totals(total_requests(pod_resources), count)
        written: PodResources | None = pod_resources
        if (reported := totals.get(spec.name)) is not None:
            by_kueue = {name: parse_rounded(name, total) for name, total in reported.items()}
            agrees = all(by_kueue.get(name, amount) == amount for name, amount in requests.items())
            if fields.are_totals_current or agrees:
                requests, written = by_kueue, None
        requests.pop("pods", None)
        pods = PodSet(spec.name, count, requests, placement_of(pod), spec.min_count, pod=written)
        pods = topology.with_request(pods, spec.topology_request)
        yield pods if written else _with_written_pod(pods, pod_resources)


def _with_written_pod(pod_set: PodSet, pod: PodResources) -> PodSet:
    """Keep the pod beside Kueue's totals, unless those tell all that it needs of a node."""
    as_written = pod_set_totals(total_requests(pod), pod_set.count)
    if as_written == pod_set.requests and not pod.runtime_class:
        return pod_set
    return replace(pod_set, written_pod=pod)


def _assigned(fields: PodSetFields, pods_left: dict[str, int]) -> WorkloadResources:
    specs = {spec.name: spec for spec in fields.pod_sets}
    pod_sets, usage_by_pod_set, assigned_by_pod_set = [], [], []
    for assignment in fields.assignments or ():
        spec, count = specs.get(assignment.name), assignment.count
        if count is None:
            count = spec.count if spec else 0
        totals = assignment.resource_usage.items()
        usage = {name: parse_rounded(name, total) for name, total in totals}
        requests = {name: amount for name, amount in usage.items() if name != "pods"}
        pod_set = PodSet(assignment.name, count, requests)
        if spec:
            pod_set = replace(pod_set, placement=placement_of(spec.template.spec))
            pod_set = topology.with_request(pod_set, spec.topology_request)
        if spec and fields.holds_quota:
            pod_set = _with_written_pod(pod_set, resources_of(spec.template.spec))
            if domains := assignment.topology_assignment:
                pod_set = replace(pod_set, topology_assignment=topology.parse_assignment(domains))
            if len(specs) > 1:
                pod_set = replace(pod_set, flavors=tuple(sorted({*assignment.flavors.values()})))
        pod_sets.append(pod_set)
        flavors = {name: flavor for name, flavor in assignment.flavors.items() if name in usage}
        assigned_by_pod_set.append({(flavors[name], name): usage[name] for name in flavors})
        # The admission does not shrink as pods finish, but the quota that it takes does.
        if (running := pods_left.get(assignment.name, 0)) < count:
            for name, amount in usage.items():
                usage[name] = amount // smallest_unit(name) // count * running * smallest_unit(name)
        usage_by_pod_set.append({(flavors[name], name): usage[name] for name in flavors})
    amounts, time_limit = add_up(usage_by_pod_set), fields.time_limit
    if fields.holds_quota:
        held = tuple(Allocation(*key, amount) for key, amount in sorted(amounts.items()))
        resources = WorkloadResources(tuple(pod_sets), held, time_limit=time_limit)
    else:
        final = tuple(sorted({flavor for flavor, _ in amounts}))
        resources = WorkloadResources(tuple(pod_sets), final_flavors=final, time_limit=time_limit)
    in_full = sorted(add_up(assigned_by_pod_set).items())
    assigned = tuple(Allocation(*key, amount) for key, amount in in_full if amount)
    return resources if assigned == resources.reserved else replace(resources, assigned=assigned)


def _adjustments(fields: PodSetFields, resources: WorkloadResources) -> SchedulingStatus:
    """Note where Kueue counts a pod's requests otherwise than its template has them."""
    ignored: set[str] = set()
    added: set[str] = set()
    counted_pods = {}
    by_kueue = (pods for pods in resources.pod_sets if pods.count and not pods.pod)
    as_counted = {pods.name: pods.per_pod_requests for pods in by_kueue}
    for spec in fields.pod_sets:
        if spec.name not in as_counted:
            continue
        pod, counted = resources_of(spec.template.spec), as_counted[spec.name]
        requests = total_requests(pod).items()
        written = {name: rounded(name, amount) for name, amount in requests if amount > 0}
        if written != counted:
            counted_pods[pod_digest(pod)] = counted
            missing = written.keys() - counted.keys()
            ignored |= missing
            more = {name for name in counted if counted[name] > written.get(name, 0)}
            # Devices and overhead are this pod's own, and tell nothing about other pods. But what
            # has come in place of a missing resource may be the output of a transformation.
            if missing or not pod.claim_templates:
                added.update(filter(is_extended, more) if pod.runtime_class else more)
    return SchedulingStatus(
        ignored_resources=tuple(sorted(ignored)),
        added_resources=tuple(sorted(added)),
        counted_pods=counted_pods,
    )


def pod_digest(pod: PodResources) -> str:
    """Identify all of a pod's spec that Kueue's count depends on.

    A limit matters only where there is no request."""
    containers = [
        (
            {name: float(amount) for name, amount in container.requests.items()},
            {
                name: float(container.limits[name])
                for name in container.limits.keys() - container.requests
            },
            container.is_init,
            container.is_sidecar,
        )
        for container in (pod.pod_level, *pod.containers)
    ]
    facts = containers, pod.overhead, pod.runtime_class, pod.claim_templates
    return blake2b(json.encode(facts, order="sorted"), digest_size=8).hexdigest()
