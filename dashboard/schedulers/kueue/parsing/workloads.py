"""Workloads, from the wire to records."""

import re
from datetime import datetime

from msgspec import Raw, json

from dashboard.domain.workloads import (
    HOLDING_STATES,
    STOPPING,
    VARIANT,
    WAITING_FOR_PODS,
    WorkloadProgress,
    WorkloadRecord,
    WorkloadState,
    join_for_search,
)
from dashboard.schedulers.kueue.parsing.claims import resources_of
from dashboard.schedulers.kueue.parsing.conditions import key_in_line, scheduling_status_of
from dashboard.schedulers.kueue.parsing.timeline import steps_of
from dashboard.schedulers.kueue.parsing.workload_fields import (
    WorkloadManifest,
    WorkloadSpec,
    WorkloadStatus,
)
from dashboard.schedulers.wire import (
    MAX_MESSAGE,
    Condition,
    OwnedMetadata,
    OwnerReference,
    in_utc,
)

_ENDINGS = {"Succeeded": "succeeded", "Failed": "failed", "WorkloadSliceReplaced": "replaced"}
# A preemption's message identifies the preemptor, which may be another team's.
_PREEMPTOR = re.compile(r" \(UID: [^()]*\)|; preemptor path: .*")


_decode = json.Decoder(WorkloadManifest).decode


def parse_workload(raw: bytes | Raw) -> WorkloadRecord:
    workload = _decode(raw)
    metadata, spec, status = workload.metadata, workload.spec, workload.status or WorkloadStatus()
    if not (metadata.uid and metadata.namespace):
        raise ValueError("it has no uid or no namespace")
    conditions = {condition.type: condition for condition in status.conditions}
    true = {name: condition for name, condition in conditions.items() if condition.holds}
    job = _job(metadata)
    is_variant = any(owner.kind == "Workload" for owner in metadata.owner_references)
    state = _state(spec, conditions, true, is_variant)
    had_quota = state in (*HOLDING_STATES, WorkloadState.FINISHED)
    admission = status.admission if had_quota else None
    detail = _detail(state, spec, conditions, true, is_variant)

    resources, counting = resources_of(workload, status, admission, holds=state in HOLDING_STATES)
    scheduling_status = scheduling_status_of(workload, state, counting, conditions)
    is_pending = state == WorkloadState.PENDING
    pods = (owner.name for owner in metadata.owner_references if owner.kind == "Pod")

    def since(name: str) -> datetime | None:
        return in_utc(true[name].last_transition_time) if name in true else None

    return WorkloadRecord(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        job_group=job.group,
        job_kind=job.kind,
        job_name=job.name,
        local_queue=spec.queue_name,
        cluster_queue=admission.cluster_queue if admission else "",
        state=state,
        priority=spec.priority or 0,
        priority_class=spec.priority_class_ref.name or spec.priority_class_name,
        created_at=in_utc(metadata.creation_timestamp),
        reserved_at=since("QuotaReserved"),
        admitted_at=since("Admitted"),
        finished_at=since("Finished"),
        resources=resources,
        progress=_progress(state, detail, spec, status, conditions, true),
        scheduling_status=scheduling_status,
        sort_key=key_in_line(workload, true) if is_pending else "",
        timeline=steps_of(workload, conditions),
        other_names=join_for_search(sorted(pods)),
    )


def _state(
    spec: WorkloadSpec,
    conditions: dict[str, Condition],
    true: dict[str, Condition],
    is_variant: bool,
) -> WorkloadState:
    # Kueue frees the quota of a finished or deactivated workload, though it is still Admitted.
    if "Finished" in true:
        return WorkloadState.FINISHED
    if spec.active is False:
        return WorkloadState.INACTIVE
    # Concurrent admission makes one for each flavor. The parent stands for them, except that it
    # does not mirror a reservation until that is admitted.
    if is_variant and ("Admitted" in true or "QuotaReserved" not in true):
        return WorkloadState.INACTIVE
    if "Admitted" in true:
        return WorkloadState.ADMITTED
    if "QuotaReserved" in true:
        return WorkloadState.RESERVED
    # Kueue does not queue what is on hold, such as a StatefulSet that is scaled to zero.
    on_hold = "QuotaReserved" in conditions and conditions["QuotaReserved"].reason == "OnHold"
    return WorkloadState.INACTIVE if on_hold else WorkloadState.PENDING


def _job(metadata: OwnedMetadata) -> OwnerReference:
    owners = metadata.owner_references
    for owner in owners:
        if owner.controller:
            return owner
    jobs = [owner for owner in owners if owner.kind != "Pod"]
    if jobs:
        return jobs[0]
    # Every pod of a group owns the Workload, which is named after the group.
    return OwnerReference("Pod group" if owners else "Workload", metadata.name)


def _progress(
    state: WorkloadState,
    detail: str,
    spec: WorkloadSpec,
    status: WorkloadStatus,
    conditions: dict[str, Condition],
    true: dict[str, Condition],
) -> WorkloadProgress:
    evictions: dict[str, int] = {}
    for eviction in status.scheduling_stats.evictions:
        evictions[eviction.reason] = evictions.get(eviction.reason, 0) + eviction.count
    if state == WorkloadState.FINISHED:
        telling: Condition | None = true["Finished"]
    elif state in HOLDING_STATES:
        telling = true.get("Evicted")
    else:
        telling = conditions.get("QuotaReserved")
    return WorkloadProgress(
        detail=detail,
        evictions=evictions,
        checks={check.name: check.state for check in status.admission_checks},
        reason=telling.reason if telling else "",
        message=_PREEMPTOR.sub("", telling.message)[:MAX_MESSAGE] if telling else "",
        retry_at=in_utc(status.requeue_state.requeue_at),
        has_pod_class=spec.priority_class_ref.kind == "PriorityClass"
        or spec.priority_class_source.endswith("/priorityclass"),
    )


def _detail(
    state: WorkloadState,
    spec: WorkloadSpec,
    conditions: dict[str, Condition],
    true: dict[str, Condition],
    is_variant: bool,
) -> str:
    lacks_pods = "WaitingForReplacementPods" in true or (
        "PodsReady" in conditions and "PodsReady" not in true
    )
    match state:
        case WorkloadState.FINISHED:
            return _ENDINGS.get(true["Finished"].reason, "ended")
        case WorkloadState.INACTIVE if is_variant:
            return VARIANT
        case WorkloadState.INACTIVE if "Admitted" in true:
            return "deactivating"
        case WorkloadState.INACTIVE:
            return "deactivated" if spec.active is False else "on-hold"
        case WorkloadState.PENDING if "Evicted" in true:
            return "preempted" if true["Evicted"].reason == "Preempted" else "evicted"
        case WorkloadState.PENDING:
            return ""
        case _ if "Evicted" in true:
            return STOPPING
        case WorkloadState.RESERVED:
            return "waiting-for-checks"
    return WAITING_FOR_PODS if lacks_pods else ""
