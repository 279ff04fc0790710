"""Reads a Workload's timeline from its conditions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.schedulers.wire import Condition, in_utc

_EVENTS_OF_A_RUN = {
    "QuotaReserved": TimelineEvent.RESERVED,
    "Admitted": TimelineEvent.ADMITTED,
    "PodsReady": TimelineEvent.PODS_READY,
    "WaitingForReplacementPods": TimelineEvent.PODS_LOST,
}
_DEACTIVATIONS = "Deactivated", "InactiveWorkload"
_PREEMPTOR_UID = re.compile(r"Preempted to accommodate a workload \(UID: ([\w-]{1,100})")


def timeline_of(
    created_at: datetime | None,
    conditions: Mapping[str, Condition],
    evictions: Mapping[str, int],
    admitted_seconds: int,
) -> tuple[TimelineEntry, ...]:
    """Return what the conditions still tell: the current run, and the last eviction.

    `conditions` are by type, and `evictions` are counted by reason. Kueue adds a run's length to
    `admitted_seconds` when it takes the admission back."""
    times = {
        name: at
        for name, condition in conditions.items()
        if condition.holds and (at := in_utc(condition.last_transition_time))
    }
    created = in_utc(created_at)
    entries = [TimelineEntry(TimelineEvent.SUBMITTED, created)] if created else []
    events = _EVENTS_OF_A_RUN.items()
    run = [TimelineEntry(event, times[name]) for name, event in events if name in times]
    eviction = list(_last_eviction(conditions, times, evictions))
    is_stopping = "Evicted" in times and "QuotaReserved" in times
    if "QuotaReserved" in times:
        # Old releases count no evictions, but the first leaves its condition behind.
        earlier = max(sum(evictions.values()), "Evicted" in conditions) - is_stopping
        run[0] = replace(run[0], admitted_seconds=admitted_seconds, earlier_evictions=earlier)
    if eviction and is_stopping:
        eviction[0] = replace(eviction[0], keeps_quota=True)
    elif eviction:
        eviction[0] = replace(
            eviction[0],
            released_at=_release_time(conditions, eviction),
            admitted_seconds=admitted_seconds,
            was_pending=_was_pending(conditions, eviction[0]),
            was_unadmitted=eviction[0].reason == "AdmissionCheck" and not admitted_seconds,
        )
    entries += run + eviction if is_stopping else eviction + run
    if ended := times.get("Finished"):
        reason = conditions["Finished"].reason
        entries.append(TimelineEntry(TimelineEvent.FINISHED, ended, reason=reason))
    return tuple(entries)


def _was_pending(conditions: Mapping[str, Condition], evicted: TimelineEntry) -> bool:
    """Tell whether this is the deactivation of a workload that held no quota.

    Whenever Kueue takes quota back, it sets Requeued, and QuotaReserved becomes false."""
    if not evicted.deactivates:
        return False
    if not evicted.is_exact:
        return "Requeued" not in conditions
    refusal = conditions.get("QuotaReserved")
    refused_at = in_utc(refusal.last_transition_time) if refusal else None
    if refused_at is None or refused_at < evicted.at:
        return True
    return refused_at > evicted.at and "Requeued" not in conditions


def _release_time(
    conditions: Mapping[str, Condition], eviction: Sequence[TimelineEntry]
) -> datetime | None:
    """Return when the evicted workload gave up its quota, if its conditions still tell."""
    evicted, *requeued = eviction
    if evicted.is_exact:
        refusal = conditions.get("QuotaReserved")
        released_at = in_utc(refusal.last_transition_time) if refusal else None
        return max(evicted.at, released_at or evicted.at)
    # A preempted workload is requeued as it gives up its quota. Any other may back off first.
    is_requeued_at_once = evicted.reason == "Preempted" and requeued[0].is_exact
    return requeued[0].at if is_requeued_at_once else None


def _last_eviction(
    conditions: Mapping[str, Condition], times: Mapping[str, datetime], evictions: Mapping[str, int]
) -> Iterator[TimelineEntry]:
    """Yield the last eviction and its requeue. `times` says when conditions became true."""
    evicted = conditions.get("Evicted")
    if not (evicted and (at := in_utc(evicted.last_transition_time))):
        return
    number = sum(evictions.values())
    preemptor = match[1] if (match := _PREEMPTOR_UID.search(evicted.message)) else ""
    if evicted.holds:
        is_final = evicted.reason.startswith(_DEACTIVATIONS)
        details = evicted.reason, preemptor, number
        yield TimelineEntry(TimelineEvent.EVICTED, at, True, *details, deactivates=is_final)
        if "Requeued" in times and "QuotaReserved" not in times:
            # After a second preemption Requeued is still true from the first.
            refusal = conditions.get("QuotaReserved")
            released = in_utc(refusal.last_transition_time) if refusal else None
            requeued = max(at, times["Requeued"], released or at)
            yield TimelineEntry(TimelineEvent.REQUEUED, requeued, eviction=number)
    elif number:
        # It has quota again, and Evicted has lost its reason and its time.
        reasons = {"Preempted"} if preemptor else set(evictions)
        reason = reasons.pop() if len(reasons) == 1 else ""
        requeue = conditions.get("Requeued")
        was_reactivated = bool(requeue and requeue.reason == "Reactivated" and not preemptor)
        reason = reason or ("Deactivated" if was_reactivated else "")
        is_exact = (number == 1 or was_reactivated) and "Requeued" in times
        # Kueue reads its clock anew for each condition, so this one may be a second late.
        at = min(at, times.get("QuotaReserved", at), times["Requeued"] if is_exact else at)
        details, is_final = (reason, preemptor, number), reason.startswith(_DEACTIVATIONS)
        yield TimelineEntry(TimelineEvent.EVICTED, at, False, *details, deactivates=is_final)
        event = TimelineEvent.REQUEUED
        yield TimelineEntry(event, at, is_exact, eviction=number, is_vague=not is_exact)
