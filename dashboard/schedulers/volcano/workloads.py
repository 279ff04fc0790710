"""PodGroups and vcjobs, from the wire to parts, and the workload that these make up."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from msgspec import Raw, json
from msgspec.structs import replace

from dashboard.domain.quantity import LARGEST, ZERO
from dashboard.domain.setup import Setup
from dashboard.domain.workloads import (
    Claim,
    Gang,
    PodSet,
    Progress,
    WorkloadPart,
    WorkloadRecord,
    WorkloadState,
)
from dashboard.kube.kinds import Name, Time
from dashboard.schedulers.pods import PodTemplate, placement_of, pod_requests
from dashboard.schedulers.protocol import Part
from dashboard.schedulers.volcano.kinds import JOB, POD_GROUP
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

_DEFAULT_QUEUE = "default"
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
    workload = WorkloadRecord(
        uid=owner.uid if is_of_vcjob else metadata.uid,
        namespace=metadata.namespace,
        name=owner.name if is_of_vcjob else metadata.name,
        job_group=owner.group,
        job_kind=owner.kind,
        job_name=owner.name,
        cluster_queue=spec.queue or _DEFAULT_QUEUE,
        state=state,
        priority=None,
        priority_class=spec.priority_class_name,
        created_at=in_utc(metadata.creation_timestamp),
        finished_at=in_utc(scheduled.last_transition_time)
        if scheduled and state == WorkloadState.FINISHED
        else None,
        claim=Claim(
            (PodSet("minimum", spec.min_member, _minimum(spec.min_resources or {})),),
            knows_requests=spec.min_resources is not None,
            knows_held=False,
            is_minimum=spec.min_resources is not None,
        ),
        progress=replace(_group_progress(metadata.name, spec, status), leaves_at_end=is_of_vcjob),
        occupies_queue=True,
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
        cluster_queue=spec.queue or _DEFAULT_QUEUE,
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
    if setup.priorities is None:
        return whole
    priority = setup.priorities.by_class.get(whole.priority_class, setup.priorities.default)
    return replace(whole, priority=priority)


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
    detail = "waiting-for-pods" if status.phase == "Unknown" else ""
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


def _last_start(status: _JobStatus) -> datetime | None:
    times = [
        each.last_transition_time for each in status.conditions or () if each.status == "Running"
    ]
    return in_utc(times[-1]) if times else None
