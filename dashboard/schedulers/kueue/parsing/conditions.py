"""What a Workload itself says of its wait, and of its place in line."""

import re
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache

from dashboard.domain.lines import line_key
from dashboard.domain.records import storable
from dashboard.domain.workloads import ENDED_STATES, Standing, WorkloadState
from dashboard.schedulers.kueue.parsing.workload_fields import Annotations, Status, Workload
from dashboard.schedulers.wire import Condition

Conditions = Mapping[str, Condition]

# These send a workload to the back of its priority. After any other, it keeps its place.
_LOSES_PLACE = ("PodsReadyTimeout", "AdmissionCheck")
_MOST_SUBJECT = 300


class Hold(StrEnum):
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


class Hint(StrEnum):
    """Only what no object that we read shows. The rest of a message can flap without end."""

    PREEMPTING = "preempting"
    LIMIT_RANGE = "limit-range"
    NAMESPACE = "namespace"
    TOPOLOGY = "topology"
    UNREADY_PODS = "unready-pods"
    NO_QUEUE = "no-queue"
    OTHER = "other"


_HINTS = {
    Hint.PREEMPTING: re.compile(
        "WaitingForPreemptedWorkloads|Pending the preemption of|after these preemptions complete"
    ),
    Hint.LIMIT_RANGE: re.compile("resources validation failed|satisfy LimitRange constraints"),
    Hint.NAMESPACE: re.compile("namespace doesn't match ClusterQueue selector"),
    Hint.TOPOLOGY: re.compile(
        r'TopologyPlacementFailed|topology "\S+" .*to fit|no topology domains'
    ),
    Hint.UNREADY_PODS: re.compile("waiting for all admitted workloads to be in PodsReady"),
    Hint.NO_QUEUE: re.compile(r"Queue \S* doesn't exist"),
}


def standing_of(
    workload: Workload, state: WorkloadState, counting: Standing, conditions: Conditions
) -> Standing:
    if state in ENDED_STATES:
        return Standing()
    hold, subject = _hold(workload, state, conditions)
    return Standing(
        hold=hold,
        subject=storable(subject, _MOST_SUBJECT),
        hint=_hint(conditions.get("QuotaReserved")) if state == WorkloadState.PENDING else "",
        uncounted=counting.uncounted,
        adjusted=counting.adjusted,
    )


def key_in_line(workload: Workload, true: Conditions) -> str:
    evicted, since = true.get("Evicted"), workload.metadata.creation_timestamp
    if evicted and evicted.reason in _LOSES_PLACE:
        since = evicted.last_transition_time
    return line_key(workload.spec.priority or 0, since, workload.metadata.uid)


def _hold(workload: Workload, state: WorkloadState, conditions: Conditions) -> tuple[str, str]:
    status = workload.status or Status()
    evicted, requeued = conditions.get("Evicted"), conditions.get("Requeued")
    eviction = evicted.reason if evicted and evicted.holds else ""
    kept_out = requeued.reason if requeued and not requeued.holds else ""
    is_off = workload.spec.active is False

    def checks(in_state: str) -> str:
        return ", ".join(each.name for each in status.admission_checks if each.state == in_state)

    if state == WorkloadState.ADMITTED:
        return "", ""
    if checks("Rejected") or (is_off and eviction == "DeactivatedDueToAdmissionCheck"):
        return Hold.REJECTED, ""
    if state == WorkloadState.INACTIVE:
        return Hold.DEACTIVATED if is_off else Hold.NOT_WAITING, eviction
    if checks("Retry") or kept_out == "AdmissionCheck":
        return Hold.RETRY, checks("Retry")
    if state == WorkloadState.RESERVED:
        return Hold.CHECKS if checks("Pending") else Hold.RESERVED, checks("Pending")
    if gates := (workload.metadata.annotations or Annotations()).gates:
        return Hold.GATED, gates
    if kept_out == "PodsReadyTimeout":
        return Hold.BACKOFF, ""
    if (lacks_pods := conditions.get("WaitingForReplacementPods")) and lacks_pods.holds:
        return Hold.LACKS_PODS, ""
    return Hold.SET_ASIDE if kept_out == "Inadmissible" else Hold.DRAINED if kept_out else "", ""


def _hint(refusal: Condition | None) -> str:
    if refusal is None or refusal.reason == "PendingEvaluation":
        return ""
    return _hint_in(f"{refusal.reason} {refusal.message}")


@lru_cache(maxsize=256)
def _hint_in(words: str) -> str:
    return next((hint for hint, pattern in _HINTS.items() if pattern.search(words)), Hint.OTHER)
