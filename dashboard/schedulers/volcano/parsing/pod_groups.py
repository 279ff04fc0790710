"""PodGroups, from the wire to parts of workloads."""

import re
from decimal import Decimal

from msgspec import Raw, json
from msgspec.structs import replace

from dashboard.domain.quantity import ZERO
from dashboard.domain.workloads import (
    WAITING_FOR_PODS,
    Gang,
    PodSet,
    SchedulingStatus,
    WorkloadPart,
    WorkloadProgress,
    WorkloadRecord,
    WorkloadResources,
    WorkloadState,
    join_for_search,
)
from dashboard.kube.kinds import Name
from dashboard.schedulers.volcano.kinds import JOB, POD_GROUP
from dashboard.schedulers.volcano.parsing.workloads import DEFAULT_QUEUE, STAGES, hint_of, part_of
from dashboard.schedulers.wire import (
    MAX_MESSAGE,
    Condition,
    Count,
    OwnedMetadata,
    OwnerReference,
    Quantity,
    Wire,
    find_condition,
    in_utc,
    parse_amounts,
)

_GROUP_STATES = {
    "Inqueue": WorkloadState.RESERVED,
    "Running": WorkloadState.ADMITTED,
    "Unknown": WorkloadState.ADMITTED,  # It runs, with fewer pods than its gang needs.
    "Completed": WorkloadState.FINISHED,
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


_decode_pod_group = json.Decoder(_PodGroup).decode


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
        resources=WorkloadResources(
            (PodSet("minimum", spec.min_member, minimum or {}),),
            knows_requests=minimum is not None,
            knows_held=False,
            is_minimum=minimum is not None,
            minimum=minimum,
        ),
        progress=replace(progress, leaves_at_end=is_of_vcjob),
        occupies_queue=True,
        scheduling_status=SchedulingStatus(
            hint=hint_of(progress.message, spec.min_member) if state in STAGES else "",
            priority_class=spec.priority_class_name if state in STAGES else "",
            gang=(_placed(spec, status), spec.min_member),
        ),
        other_names=join_for_search([metadata.name] if is_of_vcjob else [owner.name]),
    )
    return part_of(metadata, workload)


def _owner(metadata: OwnedMetadata) -> OwnerReference:
    itself = OwnerReference(POD_GROUP.name, metadata.name, f"{POD_GROUP.group}/")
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


def _group_progress(name: str, spec: _GroupSpec, status: _GroupStatus) -> WorkloadProgress:
    # The condition stays true after the gang has started.
    is_over = status.phase in ("Running", "Completed")
    refusal = None if is_over else find_condition(status.conditions or (), "Unschedulable")
    detail = WAITING_FOR_PODS if status.phase == "Unknown" else ""
    if status.phase == "Completed":
        detail = "succeeded" if not status.failed else "ended" if status.succeeded else "failed"
    return WorkloadProgress(
        detail,
        reason=refusal.reason if refusal and refusal.holds else "",
        message=refusal.message[:MAX_MESSAGE] if refusal and refusal.holds else "",
        gang=Gang(status.running + status.succeeded, spec.min_member),
        member_of=name,
    )


def _placed(spec: _GroupSpec, status: _GroupStatus) -> int:
    """Of the pods that it needs. One that is on a node may not count as running yet."""
    starting = spec.min_member - status.succeeded if status.phase == "Running" else 0
    return min(spec.min_member, max(status.running, starting))
