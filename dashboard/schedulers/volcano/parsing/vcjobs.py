"""Volcano Jobs, from the wire to parts of workloads."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from msgspec import Raw, json

from dashboard.domain.quantity import MAX_QUANTITY, ZERO
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import (
    UNSTARTED_STATES,
    PodSet,
    SchedulingStatus,
    WorkloadPart,
    WorkloadProgress,
    WorkloadRecord,
    WorkloadResources,
    WorkloadState,
)
from dashboard.kube.kinds import Name, Time
from dashboard.schedulers.pods import PodTemplate, placement_of, pod_requests
from dashboard.schedulers.volcano.kinds import JOB
from dashboard.schedulers.volcano.parsing.workloads import DEFAULT_QUEUE, PendingReason, part_of
from dashboard.schedulers.wire import (
    MAX_MESSAGE,
    Count,
    Metadata,
    Wire,
    in_utc,
)

_JOB_STATES = {
    "Running": (WorkloadState.ADMITTED, "no-pod-group"),
    "Restarting": (WorkloadState.PENDING, "restarting"),
    "Aborting": (WorkloadState.INACTIVE, "aborted"),
    "Aborted": (WorkloadState.INACTIVE, "aborted"),
    "Completing": (WorkloadState.FINISHED, "succeeded"),
    "Completed": (WorkloadState.FINISHED, "succeeded"),
    "Terminating": (WorkloadState.FINISHED, "terminated"),
    "Terminated": (WorkloadState.FINISHED, "terminated"),
    "Failed": (WorkloadState.FINISHED, "failed"),
}
_HOLDS = {
    "aborted": PendingReason.ABORTED,
    "restarting": PendingReason.RESTARTING,
    "no-pod-group": PendingReason.NO_POD_GROUP,
}
_EVENTS = {
    "Pending": TimelineEvent.REQUEUED,
    "Running": TimelineEvent.ADMITTED,
    "Restarting": TimelineEvent.EVICTED,
    "Aborted": TimelineEvent.EVICTED,
}


class _Task(Wire, frozen=True):
    name: str = "main"
    replicas: Count = 0
    template: PodTemplate = PodTemplate()


class _JobSpec(Wire, frozen=True):
    tasks: tuple[_Task, ...]
    queue: Name = ""
    priority_class_name: Name = ""


class _JobState(Wire, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


class _Phase(Wire, frozen=True):
    status: str = ""
    last_transition_time: Time | None = None


class _JobStatus(Wire, frozen=True):
    state: _JobState = _JobState()
    conditions: tuple[_Phase, ...] | None = None  # The phases that it went through, in order.


class _Job(Wire, frozen=True):
    metadata: Metadata
    spec: _JobSpec
    status: _JobStatus | None = None


_decode_job = json.Decoder(_Job).decode


def parse_job(raw: bytes | Raw) -> WorkloadPart:
    job = _decode_job(raw)
    metadata, spec, status = job.metadata, job.spec, job.status or _JobStatus()
    state, detail = _JOB_STATES.get(status.state.phase, (WorkloadState.PENDING, "no-pod-group"))
    steps = tuple(_steps(status))
    workload = WorkloadRecord(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        job_group=JOB.group,
        job_kind=JOB.name,
        job_name=metadata.name,
        cluster_queue=spec.queue or DEFAULT_QUEUE,
        state=state,
        priority=None,
        priority_class=spec.priority_class_name,
        created_at=in_utc(metadata.creation_timestamp),
        admitted_at=_last_start(steps),
        finished_at=in_utc(status.state.last_transition_time)
        if state == WorkloadState.FINISHED
        else None,
        resources=WorkloadResources(tuple(map(_pod_set, spec.tasks)), knows_held=False),
        progress=WorkloadProgress(
            detail, reason=status.state.reason, message=status.state.message[:MAX_MESSAGE]
        ),
        scheduling_status=SchedulingStatus(
            hold=_HOLDS.get(detail, "") if state in UNSTARTED_STATES else "",
            subject=spec.priority_class_name if state in UNSTARTED_STATES else "",
        ),
        timeline=steps,
    )
    return part_of(metadata, workload)


def _pod_set(task: _Task) -> PodSet:
    pod = task.template.spec
    requests = {
        name: max(ZERO, min(amount * task.replicas, MAX_QUANTITY))
        for name, amount in sorted(pod_requests(pod).items())
    }
    return PodSet(task.name, task.replicas, requests, placement_of(pod))


def _steps(status: _JobStatus) -> Iterator[TimelineEntry]:
    """A vcjob that goes from Running to Pending has lost pods, but keeps its place.

    Whenever one of its pods changes, Volcano repeats its phase, or from v1.15.1 dates it anew."""
    last: TimelineEvent | None = None
    for phase in status.conditions or ():
        event, at = _EVENTS.get(phase.status), in_utc(phase.last_transition_time)
        if (
            event
            and at
            and event != last
            and (event != TimelineEvent.REQUEUED or last == TimelineEvent.EVICTED)
        ):
            is_current = at == status.state.last_transition_time and status.state.reason
            reason = status.state.reason if is_current else phase.status
            reason = reason if event == TimelineEvent.EVICTED else ""
            yield TimelineEntry(
                event, at, reason=reason, deactivates=phase.status == "Aborted", time_may_move=True
            )
            last = event


def _last_start(steps: Sequence[TimelineEntry]) -> datetime | None:
    return next((step.at for step in reversed(steps) if step.event == TimelineEvent.ADMITTED), None)
