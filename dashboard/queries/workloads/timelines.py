"""A workload's timeline, as one user may be told."""

from datetime import datetime, timedelta
from typing import NamedTuple

from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import WorkloadState
from dashboard.models import Workload, past
from dashboard.queries.access import Access

_TITLES = {TimelineEvent.RESERVED: "Quota reserved", TimelineEvent.REQUEUED: "Back in line"}
_ENDS = (TimelineEvent.FINISHED, TimelineEvent.DELETED)


class Stage(NamedTuple):
    step: TimelineEntry
    title: str
    reason: str  # In words.
    spent: timedelta | None  # Until the next, or until the last poll. None at the end.
    is_current: bool
    preemptor: Workload | None
    preemptor_note: str  # Why it is not named.

    @property
    def seconds(self) -> float | None:
        return None if self.spent is None else self.spent.total_seconds()


def timeline(access: Access, workload: Workload) -> list[Stage]:
    steps, words = workload.steps, workload.adapter.words
    uids = {step.by for step in steps if step.by}
    with past.showing(None):  # It may have been deleted by then.
        rows = Workload.objects.filter(cluster=workload.cluster, uid__in=uids)
        preemptors = {each.uid: each for each in rows}
    ends: list[datetime | None] = [*(step.at for step in steps[1:]), workload.cluster.polled_at]
    titles = _TITLES | {TimelineEvent.ADMITTED: words.state(WorkloadState.ADMITTED)}
    stages = []
    for step, end in zip(steps, ends, strict=False):
        preemptor, note = preemptors.get(step.by), ""
        if preemptor and access.sees(workload.cluster, preemptor.namespace, step.at):
            preemptor.cluster = workload.cluster
        elif step.by:
            preemptor, note = (
                None,
                "another team's workload" if preemptor else "a workload that is not stored",
            )
        reason = ""
        if step.event == TimelineEvent.EVICTED:
            reason = words.evictions.get(step.reason, step.reason)
        elif step.event == TimelineEvent.FINISHED:
            reason = workload.detail_words
        is_over = step.event in _ENDS
        stages.append(
            Stage(
                step,
                titles.get(step.event, step.event.replace("-", " ").capitalize()),
                reason,
                None if is_over or end is None else max(timedelta(), end - step.at),
                step is steps[-1] and not is_over,
                preemptor,
                note,
            )
        )
    return stages
