"""The jobs, pods and events around the simulated workloads, worked out whenever they are read."""

from collections.abc import Iterator

from dashboard.demo.store import Json, Store
from dashboard.demo.surroundings import kueue, volcano
from dashboard.kube.kinds import DEPLOYMENT, EVENT, POD, PRIORITY_CLASS, Kind
from dashboard.schedulers.lookups import COMMON_KINDS

_JOBS = ("Job", "JobSet", "PyTorchJob", "RayJob")
KINDS = {
    kind: kind.versions[0]
    for kind in (POD, EVENT, DEPLOYMENT, PRIORITY_CLASS, *(job.kind for job in COMMON_KINDS))
    if kind.is_built_in or kind.name in _JOBS
}


def surroundings(store: Store, kind: Kind, namespace: str) -> list[Json]:
    if not (namespace and kind in KINDS):
        return []
    made = {
        each["metadata"]["name"]: each
        for each in _all(store, namespace)
        if (each["kind"], each["metadata"]["namespace"]) == (kind.name, namespace)
    }
    return list(made.values())


def _all(store: Store, namespace: str) -> Iterator[Json]:
    def own(kind: str) -> list[Json]:
        return [each for each in store.all(kind)[0] if each["metadata"]["namespace"] == namespace]

    for workload in own("Workload"):
        yield from kueue.objects_for_workload(workload)
    for queue in own("LocalQueue")[:1]:
        yield from kueue.jobs_without_workload(namespace, queue["metadata"]["name"])
    for group in own("PodGroup"):
        owner: Json = next(iter(group["metadata"].get("ownerReferences", ())), {})
        yield from volcano.around(group, store.get("Job", namespace, owner.get("name", "")))
    if store.all("Queue")[0]:
        yield from volcano.strays(namespace)
