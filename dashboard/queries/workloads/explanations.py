"""Why a workload waits, as one user may be told."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from typing import NamedTuple

from dashboard.domain.explanations import Bottleneck, Cause, Obstacle, Remedy, ResourceFit, Who
from dashboard.domain.pending_queues import UNKNOWN, UNSETTLED, is_same_stage
from dashboard.domain.quantity import ZERO, say_all, say_amount, say_count, say_number
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import UNSTARTED_STATES, WorkloadState
from dashboard.models import Workload, past
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import QueueContext
from dashboard.queries.lookups.redaction import Discretion
from dashboard.queries.workloads import competing
from dashboard.queries.workloads.competing import CompetingWorkloads
from dashboard.queries.workloads.estimates import (
    NoEstimate,
    PendingWorkload,
    StartEstimate,
    estimate_start,
)
from dashboard.queries.workloads.pending_queues import StoredPendingQueue

_JUST_CHANGED = Cause(
    UNSETTLED,
    "It has only just come to this state. The next poll will tell why it waits, if it still does.",
)
_NOT_READ = Cause(
    UNKNOWN, "It was stored by an earlier release. The next poll or load tells why it waits."
)
_RAISE_PRIORITY = Remedy(Who.USER, "Give it a higher priority class, if you may use one.")
_TITLES = {TimelineEvent.RESERVED: "Quota reserved", TimelineEvent.REQUEUED: "Back in line"}
_ENDS = (TimelineEvent.FINISHED, TimelineEvent.DELETED)


@dataclass(frozen=True)
class Explanation:
    title: str
    obstacles: Sequence[Obstacle]  # The first is the cause.
    fits: Sequence[ResourceFit]
    bottleneck: Bottleneck | None
    holders: CompetingWorkloads | None
    ahead: CompetingWorkloads | None  # None unless it has a known place in line.
    line_length: int | None  # None where only one namespace is read.
    order: str
    remedies: Sequence[Remedy]
    notes: Sequence[str]
    start: StartEstimate | NoEstimate

    @property
    def text(self) -> str:
        return self.obstacles[0].text

    @property
    def is_blocked(self) -> bool:
        return any(each.cause.blocks for each in self.obstacles)

    @property
    def room(self) -> Bottleneck | None:
        """For a smaller job, if this one lacks room. A pod set gets one flavor, so it is that of
        the flavor that takes the largest part of the job, and of any that are as good."""
        suiting = [fit for fit in self.fits if not fit.ruled_out]
        if not (self.bottleneck and any(fit.is_short for fit in suiting)):
            return None
        rooms = {
            fit.flavor: (_part_that_fits(suiting, fit.flavor), fit.available or ZERO)
            for fit in suiting
            if fit.resource == self.bottleneck.resource and fit.flavor in self.bottleneck.flavors
        }
        best = max(rooms.values())
        flavors = tuple(flavor for flavor, room in rooms.items() if room == best)
        return self.bottleneck._replace(flavors=flavors, available=best[1])

    @property
    def is_in_line(self) -> bool:
        return not any(
            each.cause.leaves_line or each.cause.label == UNSETTLED for each in self.obstacles
        )

    @property
    def estimate(self) -> StartEstimate | None:
        return self.start if isinstance(self.start, StartEstimate) else None

    @property
    def no_estimate(self) -> NoEstimate | None:
        return self.start if isinstance(self.start, NoEstimate) else None


def explain(access: Access, workload: Workload) -> Explanation | None:
    """Also sets its verdict and its positions. None unless it waits."""
    if workload.state not in UNSTARTED_STATES:
        return None
    line = StoredPendingQueue(workload.installation, workload.cluster_queue)
    line.place([workload])
    if workload.verdict is None:
        return None
    local = QueueKey(Level.LOCAL_QUEUE, workload.local_queue, workload.namespace)
    context = QueueContext(workload.installation, [workload.cluster_queue], local)
    obstacles = [_NOT_READ()]
    if workload.scheduling_hash:
        found = context.explainer.obstacles(workload.group, workload.sort_key)
        counted = [each for each in found if each.is_sure or workload.verdict.is_confirmed]
        obstacles = counted or [_JUST_CHANGED()]
    waiter = PendingWorkload(
        workload.group, workload.priority or 0, workload.waiting_since, workload.pk
    )
    is_lost = bool(workload.local_queue) and local not in context.cluster_state.queues
    guess = _near_queue(access, workload) if is_lost and workload.cause else []
    return build_explanation(access, context, line, waiter, obstacles, workload.position, guess)


def build_explanation(
    access: Access,
    context: QueueContext,
    line: StoredPendingQueue,
    waiter: PendingWorkload,
    obstacles: Sequence[Obstacle],
    position: int | None,
    remedies: Sequence[Remedy] = (),
) -> Explanation:
    words = context.installation.adapter.words
    fit_details = context.explainer.fit_details(waiter.group)
    needs_room = any(each.cause.needs_room for each in obstacles)
    bottleneck = fit_details.bottleneck
    own = [remedy for each in obstacles for remedy in each.remedies]
    is_next = obstacles[0].cause.needs_room and not (line.record.order.head and (position or 1) > 1)
    helps = [*remedies, *own, *(fit_details.remedies if is_next else ())]
    is_whole = not context.installation.cluster.namespace
    before = position - 1 if position and is_whole else None
    scheduling_hashes = set(line.ordered.scheduling_hashes[: before or 0])
    if obstacles[0].cause.needs_room and any(
        is_same_stage(each.first, waiter.group.first)
        for each in context.cluster_state.workloads
        if each.scheduling_hash in scheduling_hashes
    ):
        helps.append(_RAISE_PRIORITY)
    return Explanation(
        title=words.cause(obstacles[0].cause.label),
        obstacles=obstacles,
        fits=fit_details.fits,
        bottleneck=bottleneck,
        holders=competing.quota_holders(access, context, bottleneck)
        if bottleneck and needs_room
        else None,
        ahead=None
        if before is None
        else competing.workloads_ahead(access, context, line, before, bottleneck),
        line_length=len(line.ordered.pks) + (waiter.pk is None) if is_whole else None,
        order=words.orders.get(context.explainer.order(line.cluster_queue).rule, ""),
        remedies=sorted(dict.fromkeys(helps), key=lambda each: each.who != Who.USER),
        notes=fit_details.notes,
        start=estimate_start(context, line, waiter, obstacles, bottleneck, position),
    )


def _near_queue(access: Access, workload: Workload) -> list[Remedy]:
    own = access.queues().filter(**workload.installation.columns, namespace=workload.namespace)
    near = get_close_matches(workload.local_queue, own.values_list("name", flat=True), n=1)
    return [Remedy(Who.USER, f"Check for a typo: there is a queue “{name}”.") for name in near]


def _part_that_fits(fits: Sequence[ResourceFit], flavor: str | None) -> Decimal:
    short = (fit for fit in fits if fit.flavor == flavor and fit.is_short)
    return min(((fit.available or ZERO) / fit.needed for fit in short), default=Decimal(1))


def as_plain_text(workload: Workload, explanation: Explanation, link: str) -> str:
    return "\n".join([*_lines(workload, explanation), link]).replace("`", "")


def _lines(workload: Workload, explanation: Explanation) -> Iterator[str]:
    polled_at = workload.cluster.polled_at
    when = f" ({polled_at:%Y-%m-%d %H:%M} UTC)" if polled_at else ""
    yield (
        f"{workload.job_title} {workload.namespace}/{workload.job_name} on {workload.cluster}: "
        f"{explanation.title}{when}"
    )
    yield explanation.text
    yield from (f"Also: {each.text}" for each in explanation.obstacles[1:])
    if retry_at := workload.progress.retry_at:
        yield f"Its next try is due at {retry_at:%Y-%m-%d %H:%M} UTC."
    if workload.position:
        length = f" of {explanation.line_length}" if explanation.line_length else ""
        yield f"Place {workload.position}{length} in {workload.cluster_queue}. {explanation.order}"
    yield f"{'Start' if explanation.estimate else 'No estimate'}: {explanation.start.text}"
    for fit in explanation.fits:
        where = " ".join(
            filter(None, [fit.pod_set, fit.resource, fit.flavor and f"on {fit.flavor}"])
        )
        if fit.is_short and not fit.ruled_out:
            numbers = (
                _number(fit.resource, each) for each in (fit.needed, fit.available, fit.maximum)
            )
            yield "- {}: needed {}, available {}, maximum {}".format(where, *numbers)
    ruled_out = {fit.flavor: fit.ruled_out for fit in explanation.fits if fit.ruled_out}
    yield from (f"- {flavor} is ruled out: {why}" for flavor, why in ruled_out.items())
    for title, others in (("Held by", explanation.holders), ("Ahead", explanation.ahead)):
        if others and others.total:
            yield f"{title}: {say_all(_rivals(others, explanation.bottleneck))}"
    for remedy in explanation.remedies:
        yield f"{'Its owner' if remedy.who == Who.USER else 'An admin'} can: {remedy.text}"


def _number(resource: str, amount: Decimal | None) -> str:
    return "unknown" if amount is None else say_number(resource, amount)


def _rivals(rivals: CompetingWorkloads, bottleneck: Bottleneck | None) -> Iterator[str]:
    def with_amount(who: str, amount: Decimal | None) -> str:
        if amount == 0:
            return f"{who} (for other quota)"
        return (
            f"{who} ({say_amount(bottleneck.resource, amount)})" if bottleneck and amount else who
        )

    for workload, amount in rivals.named:
        yield with_amount(f"{workload.namespace}/{workload.job_name}", amount)
    if rivals.more.workloads:
        yield with_amount(f"{rivals.more.workloads:,} more", rivals.more.amount)
    if rivals.others.workloads:
        yield with_amount(
            f"{say_count(rivals.others.workloads, 'job')} of other teams", rivals.others.amount
        )


class SchedulerMessage(NamedTuple):
    reason: str
    text: str
    read_at: datetime


def message_of(access: Access, workload: Workload) -> SchedulerMessage | None:
    told = workload.progress
    if not told.message:
        return None
    text = Discretion(access, workload.cluster, workload.namespace).say(
        told.message, [workload.uid]
    )
    return SchedulerMessage(told.reason, text, told.read_at or workload.changed_at)


class TimelineStage(NamedTuple):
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


def timeline(access: Access, workload: Workload) -> list[TimelineStage]:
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
            TimelineStage(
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
