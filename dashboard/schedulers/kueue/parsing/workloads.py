"""Workloads, from the wire to records."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from enum import StrEnum
from functools import lru_cache

from msgspec import Raw, json

from dashboard.domain.pending_queues import sort_key
from dashboard.domain.records import storable
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import (
    ENDED_STATES,
    HOLDING_STATES,
    STOPPING,
    VARIANT,
    WAITING_FOR_PODS,
    SchedulingStatus,
    WorkloadProgress,
    WorkloadRecord,
    WorkloadState,
    join_for_search,
)
from dashboard.schedulers.kueue.parsing.claims import resources_of
from dashboard.schedulers.kueue.parsing.workload_fields import (
    Annotations,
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

Conditions = Mapping[str, Condition]

# These send a workload to the back of its priority. After any other, it keeps its place.
_LOSES_PLACE = ("PodsReadyTimeout", "AdmissionCheck")
_MAX_SUBJECT = 300
_PREEMPTOR_UID = re.compile(r"Preempted to accommodate a workload \(UID: ([\w-]{1,100})")
_ROUND = {
    "QuotaReserved": TimelineEvent.RESERVED,
    "Admitted": TimelineEvent.ADMITTED,
    "PodsReady": TimelineEvent.PODS_READY,
}
_ENDINGS = {"Succeeded": "succeeded", "Failed": "failed", "WorkloadSliceReplaced": "replaced"}
# A preemption's message identifies the preemptor, which may be another team's.
_PREEMPTOR = re.compile(r" \(UID: [^()]*\)|; preemptor path: .*")


_decode = json.Decoder(WorkloadManifest).decode


class PendingReason(StrEnum):
    NOT_WAITING = "not-waiting"
    REJECTED = "rejected"
    DEACTIVATED = "deactivated"
    RETRY = "retry"
    CHECKS = "checks"
    RESERVED = "reserved"
    GATED = "gated"
    BACKOFF = "backoff"
    SET_ASIDE = "set-aside"
    LACKS_PODS = "lacks-pods"
    DRAINED = "drained"  # Its queue tells why it waits.


class MessageHint(StrEnum):
    """Only what no object that we read shows. The rest of a message can flap without end."""

    PREEMPTING = "preempting"
    LIMIT_RANGE = "limit-range"
    NAMESPACE = "namespace"
    TOPOLOGY = "topology"
    UNREADY_PODS = "unready-pods"
    NO_QUEUE = "no-queue"
    OTHER = "other"


_HINTS = {
    MessageHint.PREEMPTING: re.compile(
        "WaitingForPreemptedWorkloads|Pending the preemption of|after these preemptions complete"
    ),
    MessageHint.LIMIT_RANGE: re.compile(
        "resources validation failed|satisfy LimitRange constraints"
    ),
    MessageHint.NAMESPACE: re.compile("namespace doesn't match ClusterQueue selector"),
    MessageHint.TOPOLOGY: re.compile(
        r'TopologyPlacementFailed|topology "\S+" .*to fit|no topology domains'
    ),
    MessageHint.UNREADY_PODS: re.compile("waiting for all admitted workloads to be in PodsReady"),
    MessageHint.NO_QUEUE: re.compile(r"Queue \S* doesn't exist"),
}


def scheduling_status_of(
    workload: WorkloadManifest,
    state: WorkloadState,
    counting: SchedulingStatus,
    conditions: Conditions,
) -> SchedulingStatus:
    if state in ENDED_STATES:
        return SchedulingStatus()
    hold, subject = _hold(workload, state, conditions)
    return SchedulingStatus(
        hold=hold,
        subject=storable(subject, _MAX_SUBJECT),
        hint=_hint(conditions.get("QuotaReserved")) if state == WorkloadState.PENDING else "",
        ignored_resources=counting.ignored_resources,
        adjusted=counting.adjusted,
    )


def key_in_line(workload: WorkloadManifest, true: Conditions) -> str:
    evicted, since = true.get("Evicted"), workload.metadata.creation_timestamp
    if evicted and evicted.reason in _LOSES_PLACE:
        since = evicted.last_transition_time
    return sort_key(workload.spec.priority or 0, since, workload.metadata.uid)


def _hold(
    workload: WorkloadManifest, state: WorkloadState, conditions: Conditions
) -> tuple[str, str]:
    status = workload.status or WorkloadStatus()
    evicted, requeued = conditions.get("Evicted"), conditions.get("Requeued")
    eviction = evicted.reason if evicted and evicted.holds else ""
    kept_out = requeued.reason if requeued and not requeued.holds else ""
    is_off = workload.spec.active is False

    def checks(in_state: str) -> str:
        return ", ".join(each.name for each in status.admission_checks if each.state == in_state)

    if state == WorkloadState.ADMITTED:
        return "", ""
    if checks("Rejected") or (is_off and eviction == "DeactivatedDueToAdmissionCheck"):
        return PendingReason.REJECTED, ""
    if state == WorkloadState.INACTIVE:
        return PendingReason.DEACTIVATED if is_off else PendingReason.NOT_WAITING, eviction
    if checks("Retry") or kept_out == "AdmissionCheck":
        return PendingReason.RETRY, checks("Retry")
    if state == WorkloadState.RESERVED:
        return PendingReason.CHECKS if checks("Pending") else PendingReason.RESERVED, checks(
            "Pending"
        )
    if gates := (workload.metadata.annotations or Annotations()).gates:
        return PendingReason.GATED, gates
    if kept_out == "PodsReadyTimeout":
        return PendingReason.BACKOFF, ""
    if (lacks_pods := conditions.get("WaitingForReplacementPods")) and lacks_pods.holds:
        return PendingReason.LACKS_PODS, ""
    return (
        PendingReason.SET_ASIDE
        if kept_out == "Inadmissible"
        else PendingReason.DRAINED
        if kept_out
        else "",
        "",
    )


def _hint(refusal: Condition | None) -> str:
    if refusal is None or refusal.reason == "PendingEvaluation":
        return ""
    return _hint_in(f"{refusal.reason} {refusal.message}")


@lru_cache(maxsize=256)
def _hint_in(words: str) -> str:
    return next(
        (hint for hint, pattern in _HINTS.items() if pattern.search(words)), MessageHint.OTHER
    )


def steps_of(
    workload: WorkloadManifest, conditions: Mapping[str, Condition]
) -> tuple[TimelineEntry, ...]:
    true = {
        name: at
        for name, condition in conditions.items()
        if condition.holds and (at := in_utc(condition.last_transition_time))
    }
    created = in_utc(workload.metadata.creation_timestamp)
    first = [TimelineEntry(TimelineEvent.SUBMITTED, created)] if created else []
    present = [TimelineEntry(event, true[name]) for name, event in _ROUND.items() if name in true]
    if lost := true.get("WaitingForReplacementPods"):
        present.append(TimelineEntry(TimelineEvent.PODS_LOST, lost))
    eviction = list(_eviction(workload.status or WorkloadStatus(), conditions, true))
    is_stopping = "Evicted" in true and "QuotaReserved" in true
    middle = present + eviction if is_stopping else eviction + present
    end = true.get("Finished")
    last = (
        [TimelineEntry(TimelineEvent.FINISHED, end, reason=conditions["Finished"].reason)]
        if end
        else []
    )
    return (*first, *middle, *last)


def _eviction(
    status: WorkloadStatus, conditions: Mapping[str, Condition], true: Mapping[str, datetime]
) -> Iterator[TimelineEntry]:
    evicted, requeued = conditions.get("Evicted"), conditions.get("Requeued")
    if not (evicted and (at := in_utc(evicted.last_transition_time))):
        return
    stats = status.scheduling_stats.evictions
    number = sum(each.count for each in stats)
    by = match[1] if (match := _PREEMPTOR_UID.search(evicted.message)) else ""
    if evicted.holds:
        is_final = evicted.reason.startswith(("Deactivated", "InactiveWorkload"))
        yield TimelineEntry(
            TimelineEvent.EVICTED, at, True, evicted.reason, by, number, deactivates=is_final
        )
        if "Requeued" in true and "QuotaReserved" not in true:
            # After a second preemption Requeued is still true from the first.
            refusal = conditions.get("QuotaReserved")
            released = in_utc(refusal.last_transition_time) if refusal else None
            yield TimelineEntry(
                TimelineEvent.REQUEUED, max(at, true["Requeued"], released or at), eviction=number
            )
    elif number:
        # It has quota again, and Evicted has lost its reason and its time.
        reasons = {each.reason for each in stats}
        reason = "Preempted" if by else reasons.pop() if len(reasons) == 1 else ""
        back = true.get("Requeued") if requeued and number == 1 else None
        yield TimelineEntry(TimelineEvent.EVICTED, min(back or at, at), False, reason, by, number)
        yield TimelineEntry(
            TimelineEvent.REQUEUED,
            min(back or at, at),
            bool(back),
            eviction=number,
            is_vague=not back,
        )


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
