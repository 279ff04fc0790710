"""Makes up the jobs and events of the simulated workloads whenever they are read."""

from collections.abc import Iterator

from dashboard.demo.store import Json, Store
from dashboard.demo.surroundings import events, kueue, volcano
from dashboard.kube.kinds import DEPLOYMENT, EVENT, POD, PRIORITY_CLASS, Kind
from dashboard.schedulers.lookups import COMMON_KINDS

_JOBS = ("Job", "JobSet", "PyTorchJob", "RayJob")
KINDS = {
    kind: kind.versions[0]
    for kind in (POD, EVENT, DEPLOYMENT, PRIORITY_CLASS, *(job.kind for job in COMMON_KINDS))
    if kind.is_built_in or kind.name in _JOBS
}


def surroundings(store: Store, kind: Kind, namespace: str) -> list[Json]:
    """Return the objects of one kind in a namespace. Of namesakes, the last one counts."""
    if not (namespace and kind in KINDS) or kind == POD:
        return []
    by_name = {}
    for candidate in _objects_in(store, namespace):
        if (candidate["kind"], candidate["metadata"]["namespace"]) == (kind.name, namespace):
            by_name[candidate["metadata"]["name"]] = candidate
    return list(by_name.values())


def _objects_in(store: Store, namespace: str) -> Iterator[Json]:
    def stored(kind: str) -> list[Json]:
        return [item for item in store.all(kind)[0] if item["metadata"]["namespace"] == namespace]

    for workload in stored("Workload"):
        yield from kueue.objects_for_workload(workload)
    for queue in stored("LocalQueue")[:1]:
        yield from kueue.jobs_without_workload(namespace, queue["metadata"]["name"])
    for group in stored("PodGroup"):
        owner: Json = next(iter(group["metadata"].get("ownerReferences", ())), {})
        yield from volcano.around(group, store.get("Job", namespace, owner.get("name", "")))
    for pod in stored("Pod"):
        yield from events.of_pod(pod)
