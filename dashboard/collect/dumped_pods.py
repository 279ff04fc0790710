"""Decides whether a dump has all of a cluster's pods and claims. If not, they become unknown.

Some of the pods would make nodes look emptier than they are, and an earlier dump's pods would
contradict newer workloads."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from msgspec import DecodeError, Raw, json

from dashboard.collect.readings import Reading
from dashboard.domain.nodes import PodRecord
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.workloads import WorkloadPart, WorkloadRecord, WorkloadState
from dashboard.kube.documents import DumpedObject
from dashboard.kube.kinds import NODE, POD, RESOURCE_CLAIM, Kind
from dashboard.kube.sync import KindChanges
from dashboard.schedulers.wire import Wire


class _Fields(Wire, frozen=True):
    images: tuple[Raw, ...] | None = None  # Of a node's status.
    resource_claims: tuple[Raw, ...] | None = None  # Of a pod's spec.


class _NodeOrPod(Wire, frozen=True):
    spec: _Fields = _Fields()
    status: _Fields = _Fields()


@dataclass
class PodSigns:
    """Collects what a dump's nodes and pods show of objects that it may lack."""

    has_kubelets: bool = False  # Real nodes run pods of the system, in namespaces of their own.
    uses_claims: bool = False

    def notice(self, dumped: DumpedObject) -> None:
        if not dumped.group and dumped.kind in (NODE.name, POD.name):
            with suppress(DecodeError, RecursionError):  # Parsing reports that.
                fields = json.decode(dumped.json, type=_NodeOrPod)
                self.has_kubelets |= bool(fields.status.images)
                self.uses_claims |= bool(fields.spec.resource_claims)


def only_namespace_of_pods(readings: Sequence[Reading], signs: PodSigns) -> str:
    """Return the namespace of all the dump's pods, if it shows that others have pods too."""
    pods = next((reading for reading in readings if reading.source.kind == POD), None)
    namespaces = {pod.namespace for pod in pods.changes.present.of(PodRecord)} if pods else set()
    if len(namespaces) != 1:
        return ""
    admitted, runs_elsewhere = 0, False
    for workload in _workloads(readings):
        if workload.state == WorkloadState.ADMITTED:
            admitted += 1
            # A bare Workload has no pods, and those of a dispatched one are on another cluster.
            has_pods = workload.job_kind != "Workload" and not workload.progress.worker_cluster
            runs_elsewhere |= has_pods and workload.namespace not in namespaces
    queues = (queue for reading in readings for queue in reading.changes.present.of(QueueRecord))
    cluster_queues = (queue for queue in queues if queue.level == Level.CLUSTER_QUEUE)
    lacks_workloads = sum(queue.reported.admitted or 0 for queue in cluster_queues) > admitted
    return min(namespaces) if signs.has_kubelets or runs_elsewhere or lacks_workloads else ""


def _workloads(readings: Sequence[Reading]) -> Iterator[WorkloadRecord]:
    for reading in readings:
        yield from reading.changes.present.of(WorkloadRecord)
        yield from (part.workload for part in reading.changes.present.of(WorkloadPart))


def with_all_pods_or_none(
    readings: Sequence[Reading], signs: PodSigns, has_some_namespaces: bool
) -> list[Reading]:
    """Return the readings, with pods and claims that are either complete or unknown."""
    complete = {reading.source.kind for reading in readings if reading.changes.complete}
    has_pods = POD in complete and not has_some_namespaces
    if not (has_pods or any(reading.source.is_workload for reading in readings)):
        # The stored workloads stay as they are, and so do their pods.
        return [reading for reading in readings if reading.source.kind not in (POD, RESOURCE_CLAIM)]
    replaced = {} if has_pods else {POD: _unknown(readings[0], POD)}
    if RESOURCE_CLAIM not in complete:
        claims = _unknown(readings[0], RESOURCE_CLAIM)
        has_no_claims = has_pods and not signs.uses_claims
        replaced[RESOURCE_CLAIM] = replace(claims, refusal="") if has_no_claims else claims
    kept = (reading for reading in readings if reading.source.kind not in replaced)
    return [*kept, *replaced.values()]


def _unknown(beside: Reading, kind: Kind) -> Reading:
    (source,) = (source for source in beside.scheduler.sources if source.kind == kind)
    return Reading(
        beside.scheduler, source, KindChanges(complete=True), refusal="It is not dumped."
    )
