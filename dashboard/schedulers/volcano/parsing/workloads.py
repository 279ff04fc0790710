"""PodGroups and vcjobs, from the wire to parts, and the workload that these make up."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal

from msgspec import Raw, json
from msgspec.structs import replace

from dashboard.domain.lines import line_key
from dashboard.domain.quantity import LARGEST, ZERO
from dashboard.domain.setup import Setup
from dashboard.domain.timeline import Event, Step
from dashboard.domain.workloads import (
    LACKS_PODS,
    UNSTARTED_STATES,
    Claim,
    Gang,
    PodSet,
    Progress,
    Standing,
    WorkloadPart,
    WorkloadRecord,
    WorkloadState,
    spaced,
)
from dashboard.kube.kinds import Name, Time
from dashboard.schedulers.pods import PodTemplate, placement_of, pod_requests
from dashboard.schedulers.protocol import Part
from dashboard.schedulers.volcano.kinds import JOB, POD_GROUP
from dashboard.schedulers.volcano.parsing.conditions import Hold, hint_of
from dashboard.schedulers.wire import (
    MOST_MESSAGE,
    Condition,
    Count,
    Metadata,
    OwnedMetadata,
    Owner,
    Quantity,
    Wire,
    find_condition,
    in_utc,
    parse_amounts,
)

DEFAULT_QUEUE = "default"
STAGES = {WorkloadState.RESERVED: 0, WorkloadState.PENDING: 1}  # No Pending job passes an Inqueue.
_GROUP_STATES = {
    "Inqueue": WorkloadState.RESERVED,
    "Running": WorkloadState.ADMITTED,
    "Unknown": WorkloadState.ADMITTED,  # It runs, with fewer pods than its gang needs.
    "Completed": WorkloadState.FINISHED,
}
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
_HOLDS = {"aborted": Hold.ABORTED, "restarting": Hold.RESTARTING, "no-pod-group": Hold.NO_POD_GROUP}
_EVENTS = {
    "Pending": Event.REQUEUED,
    "Running": Event.ADMITTED,
    "Restarting": Event.EVICTED,
    "Aborted": Event.EVICTED,
}
# A Deployment's ReplicaSet ends in a 32-bit hash, each digit written as one of these characters.
_OF_DEPLOYMENT = re.compile(r"(.+)-[4-9bcdf]{6,10}")


class _GroupSpec(Wire, frozen=True):
    queue: Name = ""
    min_member: Count = 0
    min_resources: dict[str, Quantity] | None = None
    priority_class_name: Name = ""


class _GroupStatus(Wire, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] | None = None
    running: Count = 0
    succeeded: Count = 0
    failed: Count = 0


class _PodGroup(Wire, frozen=True):
    metadata: OwnedMetadata
    spec: _GroupSpec | None = None
    status: _GroupStatus | None = None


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


_decode_pod_group = json.Decoder(_PodGroup).decode
_decode_job = json.Decoder(_Job).decode


def parse_pod_group(raw: bytes | Raw) -> WorkloadPart:
    group = _decode_pod_group(raw)
    metadata, spec, status = (
        group.metadata,
        group.spec or _GroupSpec(),
        group.status or _GroupStatus(),
    )
    owner = _owner(metadata)
    is_of_vcjob = (owner.group, owner.kind) == (JOB.group, JOB.name) and bool(owner.uid)
    state = _GROUP_STATES.get(status.phase, WorkloadState.PENDING)
    # Its time is that of the last change of status, so it tells only when the last pod ended.
    scheduled = find_condition(status.conditions or (), "Scheduled")
    minimum = None if spec.min_resources is None else _minimum(spec.min_resources)
    progress = _group_progress(metadata.name, spec, status)
    workload = WorkloadRecord(
        uid=owner.uid if is_of_vcjob else metadata.uid,
        namespace=metadata.namespace,
        name=owner.name if is_of_vcjob else metadata.name,
        job_group=owner.group,
        job_kind=owner.kind,
        job_name=owner.name,
        cluster_queue=spec.queue or DEFAULT_QUEUE,
        state=state,
        priority=None,
        priority_class=spec.priority_class_name,
        created_at=in_utc(metadata.creation_timestamp),
        finished_at=in_utc(scheduled.last_transition_time)
        if scheduled and state == WorkloadState.FINISHED
        else None,
        claim=Claim(
            (PodSet("minimum", spec.min_member, minimum or {}),),
            knows_requests=minimum is not None,
            knows_held=False,
            is_minimum=minimum is not None,
            minimum=minimum,
        ),
        progress=replace(progress, leaves_at_end=is_of_vcjob),
        occupies_queue=True,
        standing=Standing(
            hint=hint_of(progress.message, spec.min_member) if state in STAGES else "",
            priority_class=spec.priority_class_name if state in STAGES else "",
            gang=(_placed(spec, status), spec.min_member),
        ),
        other_names=spaced([metadata.name] if is_of_vcjob else [owner.name]),
    )
    return _part(metadata, workload)


def parse_job(raw: bytes | Raw) -> WorkloadPart:
    job = _decode_job(raw)
    metadata, spec, status = job.metadata, job.spec, job.status or _JobStatus()
    state, detail = _JOB_STATES.get(status.state.phase, (WorkloadState.PENDING, "no-pod-group"))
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
        admitted_at=_last_start(status),
        finished_at=in_utc(status.state.last_transition_time)
        if state == WorkloadState.FINISHED
        else None,
        claim=Claim(tuple(map(_pod_set, spec.tasks)), knows_held=False),
        progress=Progress(
            detail, reason=status.state.reason, message=status.state.message[:MOST_MESSAGE]
        ),
        standing=Standing(
            hold=_HOLDS.get(detail, "") if state in UNSTARTED_STATES else "",
            subject=spec.priority_class_name if state in UNSTARTED_STATES else "",
        ),
        timeline=tuple(_steps(status)),
    )
    return _part(metadata, workload)


def assemble(parts: Sequence[Part], setup: Setup) -> WorkloadRecord:
    job = next((part.workload for part in parts if part.kind == JOB.name), None)
    # A restart replaces a vcjob's PodGroup, and one poll may see both.
    groups = [part for part in parts if part.kind == POD_GROUP.name and not (job and part.is_gone)]
    group = min(groups, key=lambda part: part.is_gone).workload if groups else None
    whole = _joined(job, group) if job and group else job or group or parts[0].workload
    if whole.state in (WorkloadState.PENDING, WorkloadState.RESERVED):
        whole = replace(whole, admitted_at=None)
    known = setup.priorities
    priority = known.by_class.get(whole.priority_class, known.default) if known else None
    key = ""
    if group and whole.state in STAGES:
        name = f"{group.namespace}/{group.progress.member_of}"
        key = line_key(priority or 0, group.created_at, name, STAGES[whole.state])
    ends = (Event.SUBMITTED, whole.created_at), (Event.FINISHED, whole.finished_at)
    first, last = ([Step(event, at)] if at else [] for event, at in ends)
    return replace(
        whole, priority=priority, line_key=key, timeline=(*first, *whole.timeline, *last)
    )


def _joined(job: WorkloadRecord, group: WorkloadRecord) -> WorkloadRecord:
    """Only the job tells that it has ended. Until then its own phase says less than the group's."""
    progress = group.progress
    if job.state in (WorkloadState.FINISHED, WorkloadState.INACTIVE):
        return replace(
            job, occupies_queue=True, progress=replace(job.progress, member_of=progress.member_of)
        )
    state = group.state
    if state == WorkloadState.FINISHED:  # Its placed pods have ended, but others may still wait.
        state, progress = WorkloadState.ADMITTED, replace(progress, detail="")
    return replace(
        job,
        state=state,
        cluster_queue=group.cluster_queue,
        priority_class=group.priority_class,
        progress=replace(
            progress, gang=progress.gang and replace(progress.gang, size=job.claim.pods)
        ),
        occupies_queue=True,
        claim=replace(job.claim, minimum=group.claim.minimum),
        standing=replace(group.standing, subject=job.standing.subject),
        other_names=group.other_names,
    )


def _part(metadata: Metadata, workload: WorkloadRecord) -> WorkloadPart:
    if not (metadata.uid and metadata.namespace):
        raise ValueError("it has no uid or no namespace")
    return WorkloadPart(metadata.uid, metadata.namespace, metadata.name, workload)


def _owner(metadata: OwnedMetadata) -> Owner:
    itself = Owner(POD_GROUP.name, metadata.name, f"{POD_GROUP.group}/")
    owner = max(metadata.owner_references, key=lambda each: each.controller, default=itself)
    if (owner.group, owner.kind) == ("apps", "ReplicaSet") and (
        match := _OF_DEPLOYMENT.fullmatch(owner.name)
    ):
        return replace(owner, kind="Deployment", name=match[1])
    return owner


def _minimum(quantities: dict[str, Quantity]) -> dict[str, Decimal]:
    """`minResources` repeats itself under the names that a ResourceQuota uses."""
    return {
        name: max(ZERO, amount)
        for name, amount in sorted(parse_amounts(quantities).items())
        if name != "pods" and not name.startswith(("requests.", "limits.", "count/"))
    }


def _group_progress(name: str, spec: _GroupSpec, status: _GroupStatus) -> Progress:
    # The condition stays true after the gang has started.
    is_over = status.phase in ("Running", "Completed")
    refusal = None if is_over else find_condition(status.conditions or (), "Unschedulable")
    detail = LACKS_PODS if status.phase == "Unknown" else ""
    if status.phase == "Completed":
        detail = "succeeded" if not status.failed else "ended" if status.succeeded else "failed"
    return Progress(
        detail,
        reason=refusal.reason if refusal and refusal.holds else "",
        message=refusal.message[:MOST_MESSAGE] if refusal and refusal.holds else "",
        gang=Gang(status.running + status.succeeded, spec.min_member),
        member_of=name,
    )


def _pod_set(task: _Task) -> PodSet:
    pod = task.template.spec
    requests = {
        name: max(ZERO, min(amount * task.replicas, LARGEST))
        for name, amount in sorted(pod_requests(pod).items())
    }
    return PodSet(task.name, task.replicas, requests, placement_of(pod))


def _placed(spec: _GroupSpec, status: _GroupStatus) -> int:
    """Of the pods that it needs. One that is on a node may not count as running yet."""
    starting = spec.min_member - status.succeeded if status.phase == "Running" else 0
    return min(spec.min_member, max(status.running, starting))


def _steps(status: _JobStatus) -> Iterator[Step]:
    """A vcjob that goes from Running to Pending has lost pods, but keeps its place."""
    last: Event | None = None
    for phase in status.conditions or ():
        event, at = _EVENTS.get(phase.status), in_utc(phase.last_transition_time)
        if event and at and event != last and (event != Event.REQUEUED or last == Event.EVICTED):
            is_current = at == status.state.last_transition_time and status.state.reason
            reason = status.state.reason if is_current else phase.status
            reason = reason if event == Event.EVICTED else ""
            yield Step(event, at, reason=reason, deactivates=phase.status == "Aborted")
            last = event


def _last_start(status: _JobStatus) -> datetime | None:
    times = [
        each.last_transition_time for each in status.conditions or () if each.status == "Running"
    ]
    return in_utc(times[-1]) if times else None
