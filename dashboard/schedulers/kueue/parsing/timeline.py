"""What a Workload's conditions tell of its life: its present round, and its last eviction."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime

from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.schedulers.kueue.parsing.workload_fields import WorkloadManifest, WorkloadStatus
from dashboard.schedulers.wire import Condition, in_utc

_PREEMPTOR = re.compile(r"Preempted to accommodate a workload \(UID: ([\w-]{1,100})")
_ROUND = {
    "QuotaReserved": TimelineEvent.RESERVED,
    "Admitted": TimelineEvent.ADMITTED,
    "PodsReady": TimelineEvent.PODS_READY,
}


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
    by = match[1] if (match := _PREEMPTOR.search(evicted.message)) else ""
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
