"""Answers Queuedeck's queries as a Prometheus would that scrapes NVIDIA's exporter.

It evaluates no PromQL, and so knows only the queries that Queuedeck sends."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from dashboard.collect.gpu_use import exporters
from dashboard.demo.gpu_use.profiles import profile_of
from dashboard.demo.objects import GPU, stable_uid
from dashboard.demo.store import Json, Store
from dashboard.demo.writes import StatusError
from dashboard.domain.gpu_use import STEP_SECONDS
from dashboard.domain.history.series import to_epoch
from dashboard.models import Cluster

MAX_STEPS = 300
_COUNTS = [f"count({metric}{{}})" for metric in (exporters.ENGINE_ACTIVE, exporters.GPU_UTIL)]


def answer_query(store: Store, endpoint: str, parameters: Mapping[str, str]) -> Json:
    """Answer a request to `query` or to `query_range`."""
    query, is_range = parameters.get("query"), endpoint == "query_range"
    names = ("start", "end", "step") if is_range else ("time", "time", "time")
    start, end, step = (int(parameters.get(name, "")) for name in names)
    if step <= 0 or not 0 <= (end - start) // step < MAX_STEPS:
        raise StatusError(400, f"the simulated Prometheus answers for 1 to {MAX_STEPS} steps")
    times = range(start, end + 1, step)
    if query == exporters.utilization_query(Cluster()):
        result = list(utilization_series(store, times))
    elif query == exporters.newest_sample_query(Cluster()):
        result = [{"metric": {}, "values": [(at, str(at)) for at in times]}]
    elif query in _COUNTS:
        values = [(at, str(count)) for at in times if (count := _count_gpus(store, at))]
        result = [{"metric": {}, "values": values}] if values else []
    else:
        raise StatusError(400, "the simulated Prometheus answers only Queuedeck's own queries")
    if not is_range:
        result = [{"metric": series["metric"], "value": series["values"][0]} for series in result]
    data = {"resultType": "matrix" if is_range else "vector", "result": result}
    return {"status": "success", "data": data}


def utilization_series(store: Store, times: Sequence[int]) -> Iterator[Json]:
    """Yield the mean, peak and coverage of each GPU that a pod has had at these Unix times."""
    for pod in store.all("Pod")[0]:
        requests = pod["spec"]["containers"][0]["resources"]["requests"]
        if GPU not in requests or not (statistics := _statistics(pod, times)):
            continue
        metadata = pod["metadata"]
        for index in range(int(requests[GPU])):
            labels = {
                "Hostname": pod["spec"]["nodeName"],
                "UUID": f"GPU-{stable_uid(metadata['uid'] + str(index))}",
                "exported_namespace": metadata["namespace"],
                "exported_pod": metadata["name"],
            }
            for name, values in statistics.items():
                yield {"metric": labels | {exporters.STATISTIC: name}, "values": values}


def _count_gpus(store: Store, at: int) -> int:
    return len({series["metric"]["UUID"] for series in utilization_series(store, [at])})


def _statistics(pod: Json, times: Sequence[int]) -> dict[str, list[tuple[int, str]]]:
    """Return the points of each statistic, for the steps in which the pod's container ran."""
    state = pod["status"].get("containerStatuses", [{"state": {}}])[0]["state"]
    if not (container := state.get("running") or state.get("terminated")):
        return {}
    started_at = _unix_time(container["startedAt"])
    ended_at = _unix_time(container["finishedAt"]) if "finishedAt" in container else times[-1]
    owner = pod["metadata"].get("ownerReferences", [pod["metadata"]])[0]
    profile = profile_of(owner["name"])
    statistics: dict[str, list[tuple[int, str]]] = {}
    for at in times:
        if (seconds := min(at, ended_at) - max(at - STEP_SECONDS, started_at)) > 0:
            mean = profile.utilization(at, started_at)
            point = {"mean": mean, "peak": min(1, mean * 1.3), "coverage": seconds / STEP_SECONDS}
            for name, value in point.items():
                statistics.setdefault(name, []).append((at, str(value)))
    return statistics


def _unix_time(timestamp: str) -> int:
    return to_epoch(datetime.fromisoformat(timestamp))
