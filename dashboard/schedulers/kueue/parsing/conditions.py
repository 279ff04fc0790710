"""What a Workload itself says of its wait, and of its place in line."""

import re
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache

from dashboard.domain.pending_queues import sort_key
from dashboard.domain.records import storable
from dashboard.domain.workloads import ENDED_STATES, SchedulingStatus, WorkloadState
from dashboard.schedulers.kueue.parsing.workload_fields import (
    Annotations,
    WorkloadManifest,
    WorkloadStatus,
)
from dashboard.schedulers.wire import Condition

Conditions = Mapping[str, Condition]

# These send a workload to the back of its priority. After any other, it keeps its place.
_LOSES_PLACE = ("PodsReadyTimeout", "AdmissionCheck")
_MAX_SUBJECT = 300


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
