"""Works out what an elastic job needs to grow. Kueue makes a new Workload, or slice, for that."""

from collections.abc import Sequence

from msgspec.structs import replace

from dashboard.domain.placement import Taint
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Quota
from dashboard.domain.workloads import (
    PodSet,
    WorkloadResources,
)

_OTHER_FLAVOR = "the job is growing, and must stay on the flavor that it runs on"


def on_same_flavors(
    new: WorkloadResources, running: WorkloadResources, quotas: Sequence[Quota]
) -> WorkloadResources:
    """Return the new slice with the flavors ruled out that the running slice does not have."""
    held_flavors = {allocation.flavor for allocation in running.held}
    held_resources = {allocation.resource for allocation in running.held}
    flavors = (quota.flavor or "" for quota in quotas if quota.resource in held_resources)
    refused: dict[str, str | Taint]
    refused = {flavor: _OTHER_FLAVOR for flavor in flavors if flavor not in held_flavors}
    pod_sets = (replace(pod_set, refused_flavors=refused) for pod_set in new.pod_sets)
    return replace(new, pod_sets=tuple(pod_sets))


def growth(new: WorkloadResources, running: WorkloadResources) -> WorkloadResources:
    """Return the pods and requests that the new slice has beyond the running one."""
    running_pod_sets, pod_sets = {pod_set.name: pod_set for pod_set in running.pod_sets}, []
    for pod_set in new.pod_sets:
        before = running_pod_sets.get(pod_set.name, PodSet(pod_set.name, 0))
        requests = {
            resource: max(ZERO, total - before.requests.get(resource, ZERO))
            for resource, total in pod_set.requests.items()
        }
        count = max(0, pod_set.count - before.count)
        pod_sets.append(replace(pod_set, count=count, requests=requests, min_count=None, pod=None))
    return replace(new, pod_sets=tuple(pod_sets))
