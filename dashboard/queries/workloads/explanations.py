"""Explains why a workload waits, which workloads compete with it, and what it has been through.

All of it is for one user: the workloads of other teams are only counted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from difflib import get_close_matches
from functools import cache, partial
from itertools import compress, islice
from operator import itemgetter
from typing import NamedTuple

from django.db.models import Q
from msgspec import json

from dashboard.domain.due_changes import DueTime
from dashboard.domain.explanations import (
    Bottleneck,
    Cause,
    FitDetails,
    HoldingJobs,
    Obstacle,
    Remedy,
    ResourceFit,
    Who,
)
from dashboard.domain.pending_queues import UNCONFIRMED, UNKNOWN, is_same_stage
from dashboard.domain.quantity import ZERO, format_amount, format_number, join_all, pluralize
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.stalls import Stall, StallReason
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import (
    HOLDING_STATES,
    UNSTARTED_STATES,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.models import Workload, past
from dashboard.models.cluster_state import read_members
from dashboard.models.fields import as_text
from dashboard.models.nodes import why_unknown
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import QueueContext
from dashboard.queries.lookups.redaction import Redactor
from dashboard.queries.workloads.estimates import (
    NoEstimate,
    PendingWorkload,
    StartEstimate,
    due_time,
    estimate_start,
)
from dashboard.queries.workloads.pending_queues import StoredPendingQueue
from dashboard.schedulers.node_causes import AWAITS_AUTOSCALER, NODES_FULL
from dashboard.schedulers.stalls import AWAITS_READY_PODS, with_stalls

MAX_NAMED = 5
_JUST_CHANGED = Cause(
    UNCONFIRMED,
    "It has only just come to this state. The next poll will tell why it waits, if it still does.",
)
_RAISE_PRIORITY = Remedy(Who.USER, "Give it a higher priority class, if you may use one.")
_TITLES = {TimelineEvent.RESERVED: "Quota reserved", TimelineEvent.REQUEUED: "Back in line"}
_FINAL_EVENTS = (TimelineEvent.FINISHED, TimelineEvent.DELETED)


class WorkloadTotal(NamedTuple):
    workloads: int
    amount: Decimal | None  # Of the bottleneck's resource, if there is a bottleneck.


class NamedWorkload(NamedTuple):
    workload: Workload
    amount: Decimal | None


class CompetingWorkloads(NamedTuple):
    named: Sequence[NamedWorkload]
    more: WorkloadTotal  # Those that the user may see, but that are not named.
    others: WorkloadTotal  # Those of other teams.

    @property
    def total(self) -> int:
        return len(self.named) + self.more.workloads + self.others.workloads


def quota_holders(
    access: Access, context: QueueContext, bottleneck: Bottleneck
) -> CompetingWorkloads:
    """Return the workloads that hold the bottleneck's quota, the largest first."""
    states = HOLDING_STATES if bottleneck.counts_reserved else [WorkloadState.ADMITTED]
    competing = context.workloads.filter(cluster_queue__in=bottleneck.competing_queues)
    holding = competing.filter(state__in=states)
    rows = holding.values_list("namespace", "cluster_queue", "state", as_text("resources"))
    decode = cache(partial(json.decode, type=WorkloadResources))  # Few values are distinct.
    visible: list[tuple[Decimal, WorkloadGroup]] = []
    hidden: list[tuple[Decimal, WorkloadGroup]] = []
    for (namespace, queue, state, resources), size in sorted(Counter(rows).items()):
        group = WorkloadGroup(namespace, "", queue, state, decode(resources), size)
        if amount := context.explainer.amount_of(bottleneck, group):
            is_visible = access.sees(context.installation.cluster, namespace)
            (visible if is_visible else hidden).append((amount, group))
    visible.sort(key=itemgetter(0), reverse=True)
    largest, selected = Q(pk__in=[]), 0
    for _, group in visible[:MAX_NAMED]:
        if selected < MAX_NAMED:
            in_queue = Q(namespace=group.namespace, cluster_queue=group.cluster_queue)
            largest |= in_queue & Q(resources=group.resources)
            selected += group.size
    oldest = holding.filter(largest).order_by("created_at", "pk")[:100]
    named = _with_amounts(context, bottleneck, list(oldest))
    named = sorted(named, key=lambda holder: -(holder.amount or ZERO))[:MAX_NAMED]
    return CompetingWorkloads(named, _subtract(_total(visible), named), _total(hidden))


def workloads_ahead(
    access: Access, context: QueueContext, pending: PendingWorkload, bottleneck: Bottleneck | None
) -> CompetingWorkloads:
    """Return the workloads that come before this one in its pending queue."""
    cluster, queue = context.installation.cluster, pending.queue
    groups = {group.scheduling_hash: group for group in context.cluster_state.workloads}
    hashes = queue.ordered.scheduling_hashes[: (pending.position or 1) - 1]
    sizes = Counter(hashes)
    visible = {key for key in sizes if access.sees(cluster, queue.local_queues[key][0])}
    first = list(islice(compress(queue.ordered.pks, map(visible.__contains__, hashes)), MAX_NAMED))
    rows = context.workloads.in_bulk(first)
    for workload in rows.values():
        workload.pending_cause = queue.record.cause_for(workload.scheduling_hash, workload.sort_key)
    named = _with_amounts(context, bottleneck, [rows[pk] for pk in first])

    def total(keys: set[int]) -> WorkloadTotal:
        workloads = sum(sizes[key] for key in keys)
        if bottleneck is None:
            return WorkloadTotal(workloads, None)
        amount_of = partial(context.explainer.amount_of, bottleneck)
        amounts = (amount_of(groups[key]) * sizes[key] for key in keys)
        return WorkloadTotal(workloads, sum(amounts, ZERO))

    return CompetingWorkloads(named, _subtract(total(visible), named), total(set(sizes) - visible))


def workloads_by_uid(
    access: Access, context: QueueContext, uids: Sequence[str], bottleneck: Bottleneck | None
) -> CompetingWorkloads:
    def total(entries: Sequence[NamedWorkload]) -> WorkloadTotal:
        amount = sum((entry.amount or ZERO for entry in entries), ZERO)
        return WorkloadTotal(len(entries), amount if bottleneck else None)

    cluster, rows = context.installation.cluster, context.workloads.filter(uid__in=uids)
    entries = _with_amounts(context, bottleneck, list(rows.order_by("pk")))
    visible = [entry for entry in entries if access.sees(cluster, entry.workload.namespace)]
    named, others = visible[:MAX_NAMED], _subtract(total(entries), visible)
    return CompetingWorkloads(named, _subtract(total(visible), named), others)


def _with_amounts(
    context: QueueContext, bottleneck: Bottleneck | None, workloads: list[Workload]
) -> list[NamedWorkload]:
    """Pair each workload with the amount of the bottleneck's resource that it holds or asks for."""
    named = []
    for workload in workloads:
        workload.cluster = context.installation.cluster
        amount = context.explainer.amount_of(bottleneck, workload.group) if bottleneck else None
        named.append(NamedWorkload(workload, amount))
    return named


def _total(amounts: Sequence[tuple[Decimal, WorkloadGroup]]) -> WorkloadTotal:
    """Add up groups, each of which comes with the amount of one of its workloads."""
    workloads = sum(group.size for _, group in amounts)
    return WorkloadTotal(workloads, sum((amount * group.size for amount, group in amounts), ZERO))


def _subtract(total: WorkloadTotal, named: Sequence[NamedWorkload]) -> WorkloadTotal:
    named_amount = sum(entry.amount or ZERO for entry in named)
    rest = None if total.amount is None else total.amount - named_amount
    return WorkloadTotal(total.workloads - len(named), rest)


class SchedulerMessage(NamedTuple):
    reason: str
    text: str
    read_at: datetime


@dataclass(frozen=True)
class Explanation:
    title: str
    obstacles: Sequence[Obstacle]  # The first is the cause.
    remedies: Sequence[Remedy]
    start: StartEstimate | NoEstimate
    fits: Sequence[ResourceFit] = ()
    uncovered: Sequence[tuple[str, Decimal]] = ()
    bottleneck: Bottleneck | None = None
    holders: CompetingWorkloads | None = None
    ahead: CompetingWorkloads | None = None  # None unless it has a known position.
    line_length: int | None = None  # None where only one namespace is read.
    order: str = ""
    notes: Sequence[str] = ()
    lacks_nodes: bool = False  # Whatever the quota, the nodes have no room for it now.
    autoscaler: str = ""  # This may add the nodes that it lacks, once it has quota.
    pod_message: SchedulerMessage | None = None  # Why the scheduler has refused its pods.

    @property
    def text(self) -> str:
        return self.obstacles[0].text

    @property
    def is_blocked(self) -> bool:
        return any(obstacle.cause.blocks for obstacle in self.obstacles)

    @property
    def due(self) -> DueTime | None:
        """Return when Queuedeck will have ended all that would otherwise block the workload."""
        return None if self.is_blocked else due_time(self.obstacles)

    @property
    def available_now(self) -> Bottleneck | None:
        """Return what is available for a smaller job, if this one does not fit.

        A pod set gets one flavor, so this is the amount of the flavor that takes the largest part
        of the job, and of any flavors that are as good."""
        if _needs_other_nodes(self.obstacles) and not self.is_blocked:
            return None
        eligible = [fit for fit in self.fits if not fit.ruled_out]
        if not (self.bottleneck and any(fit.is_short for fit in eligible)):
            return None
        scores = {
            fit.flavor: (_fraction_that_fits(eligible, fit.flavor), fit.for_smaller_job)
            for fit in eligible
            if fit.resource == self.bottleneck.resource and fit.flavor in self.bottleneck.flavors
        }
        best = max(scores.values())
        flavors = tuple(flavor for flavor, score in scores.items() if score == best)
        return self.bottleneck._replace(flavors=flavors, available=best[1])

    @property
    def is_in_line(self) -> bool:
        causes = (obstacle.cause for obstacle in self.obstacles)
        return not any(cause.has_no_position or cause.label == UNCONFIRMED for cause in causes)

    @property
    def estimate(self) -> StartEstimate | None:
        return self.start if isinstance(self.start, StartEstimate) else None

    @property
    def no_estimate(self) -> NoEstimate | None:
        return self.start if isinstance(self.start, NoEstimate) else None


def explain(access: Access, workload: Workload) -> Explanation | None:
    """Explain why the workload waits, or return None. Also set its pending cause and positions."""
    if workload.state not in UNSTARTED_STATES or not workload.scheduling_hash:
        return None
    queue = StoredPendingQueue(workload.installation, workload.cluster_queue)
    queue.set_causes_and_positions([workload])
    if workload.pending_cause is None:
        return None
    local_queue = QueueKey(Level.LOCAL_QUEUE, workload.local_queue, workload.namespace)
    context = QueueContext(workload.installation, [workload.cluster_queue], local_queue)
    possible = context.explainer.obstacles(workload.group, workload.sort_key)
    sees = partial(access.sees, workload.cluster)
    possible = with_stalls(possible, workload.group, _stalls_for(workload), sees)
    is_confirmed = workload.pending_cause.is_confirmed
    confirmed = [obstacle for obstacle in possible if obstacle.is_sure or is_confirmed]
    obstacles = [_quoting(access, workload, obstacle) for obstacle in confirmed] or [
        _JUST_CHANGED()
    ]
    priority, since = workload.priority or 0, workload.waiting_since
    position, pk = workload.position, workload.pk
    pending = PendingWorkload(workload.group, priority, since, queue, obstacles, position, pk)
    has_no_queue = bool(workload.local_queue) and local_queue not in context.cluster_state.queues
    hints = _typo_hints(access, workload) if has_no_queue and workload.cause else []
    explanation = build_explanation(access, context, pending, hints)
    awaits_room = workload.state == WorkloadState.RESERVED and obstacles[0].cause.waits_for_capacity
    if awaits_room and (missing := why_unknown(workload.installation)):
        explanation = replace(explanation, notes=[*explanation.notes, missing])
    return _with_pods_refusal(access, context, workload, explanation)


def _with_pods_refusal(
    access: Access, context: QueueContext, workload: Workload, explanation: Explanation
) -> Explanation:
    """Quote why the scheduler has refused a pod, if neither its job's message nor the nodes tell.

    Before Volcano v1.10, only the pod's own condition names a taint or an unbound volume."""
    first, *others = explanation.obstacles
    is_vague = first.cause.label in (UNKNOWN, NODES_FULL.label) and not first.cause.quotes_message
    if workload.state != WorkloadState.RESERVED or not is_vague or explanation.lacks_nodes:
        return explanation
    refusals = {pod.refusal for pod in context.cluster_state.nodes.pods([workload.uid])}
    untold = sorted(refusal for refusal in refusals if refusal not in workload.progress.message)
    if not untold:
        return explanation
    refusal = redacted_message(access, workload, untold[0])
    cause = replace(first.cause, text=first.cause.text + " Its pod says: “{refusal}”")
    first = first._replace(cause=cause, facts={**first.facts, "refusal": refusal})
    return replace(explanation, obstacles=[first, *others])


def _quoting(access: Access, workload: Workload, obstacle: Obstacle) -> Obstacle:
    """Add the scheduler's message to the text of an obstacle that only that message explains."""
    if not (obstacle.cause.quotes_message and (message := scheduler_message(access, workload))):
        return obstacle
    cause = replace(obstacle.cause, text=obstacle.cause.text + " It says: “{message}”")
    return obstacle._replace(cause=cause, facts={**obstacle.facts, "message": message.text})


def _stalls_for(workload: Workload) -> Sequence[Stall]:
    """Return the scheduler's stalls. History keeps a brief one only as the workload's cause."""
    if past.shown() and workload.cause == AWAITS_READY_PODS.label:
        text = "Kueue was waiting for the pods of another job to be ready."
        return [Stall(StallReason.UNREADY_WORKLOADS, "", text, "", counts_from=past.now())]
    return workload.installation.setup.stalls


def build_explanation(
    access: Access, context: QueueContext, pending: PendingWorkload, hints: Sequence[Remedy] = ()
) -> Explanation:
    """Add the numbers, the competing workloads, the remedies and an estimate to the obstacles."""
    queue, position = pending.queue, pending.position
    obstacles = [_with_holders_named(access, context, obstacle) for obstacle in pending.obstacles]
    words, cause = context.installation.adapter.words, obstacles[0].cause
    details = context.explainer.fit_details(pending.group)
    bottleneck = details.bottleneck
    needs_other_nodes = _needs_other_nodes(obstacles)
    if lacks_nodes := _tells_of_nodes(obstacles) or details.node_shortage is not None:
        obstacles = [obstacle.without_room() for obstacle in obstacles]
    remedies = [*hints, *_remedies_that_help(obstacles, details)]
    is_behind_head = queue.record.order.head and (position or 1) > 1
    if cause.waits_for_capacity and not (is_behind_head or needs_other_nodes):
        remedies += details.remedies
    holders = ahead = length = None
    if bottleneck and any(obstacle.cause.waits_for_capacity for obstacle in obstacles):
        holders = quota_holders(access, context, bottleneck)
    if not context.installation.cluster.namespace:
        length = len(queue.ordered.pks)
        if pending.pk is None:  # The job of a fit check would join the queue.
            length += 1
        if position:
            ahead = workloads_ahead(access, context, pending, bottleneck)
            hashes_ahead = set(queue.ordered.scheduling_hashes[: position - 1])
            groups = context.cluster_state.workloads
            firsts = (group.sort_key for group in groups if group.scheduling_hash in hashes_ahead)
            in_same_stage = (is_same_stage(first, pending.group.sort_key) for first in firsts)
            # Going first does not help against quota that is never freed.
            is_order_decisive = cause.waits_for_capacity and (is_behind_head or not cause.blocks)
            if is_order_decisive and not needs_other_nodes and any(in_same_stage):
                remedies.append(_RAISE_PRIORITY)
    return Explanation(
        title=words.cause(cause.label),
        obstacles=[*obstacles, *_nodes_beside_quota(obstacles, details)],
        fits=details.fits,
        uncovered=details.uncovered,
        bottleneck=bottleneck,
        holders=holders,
        ahead=ahead,
        line_length=length,
        order=words.orders.get(context.explainer.order(queue.cluster_queue).rule, ""),
        remedies=sorted(dict.fromkeys(remedies), key=lambda remedy: remedy.who != Who.USER),
        notes=details.notes,
        start=estimate_start(context, pending, details),
        lacks_nodes=lacks_nodes,
        autoscaler=details.autoscaler,
    )


def _needs_other_nodes(obstacles: Sequence[Obstacle]) -> bool:
    return any(obstacle.cause.needs_other_nodes for obstacle in obstacles)


def _tells_of_nodes(obstacles: Sequence[Obstacle]) -> bool:
    causes = (obstacle.cause for obstacle in obstacles)
    return any(cause.needs_other_nodes or cause.is_admitted_anyway for cause in causes)


def _remedies_that_help(obstacles: Sequence[Obstacle], details: FitDetails) -> Iterator[Remedy]:
    """Leave out the remedies about quota after which the workload would still find no node.

    If too little quota blocks it, that must be raised even though the nodes are busy now."""
    has_no_room = details.node_shortage and not details.autoscaler
    for obstacle in obstacles:
        is_in_vain = _needs_other_nodes(obstacles) or (has_no_room and not obstacle.blocks)
        if not (obstacle.cause.is_about_quota and is_in_vain):
            yield from obstacle.remedies


def _nodes_beside_quota(obstacles: Sequence[Obstacle], details: FitDetails) -> Iterator[Obstacle]:
    """Yield that the nodes are full too. Polls leave that out, as it changes with every pod."""
    causes = [obstacle.cause for obstacle in obstacles]
    is_told = _tells_of_nodes(obstacles) or NODES_FULL.label in (cause.label for cause in causes)
    if details.node_shortage and not is_told and any(cause.is_about_quota for cause in causes):
        lead = "Quota alone would not give all its pods a node"
        cause = (
            replace(NODES_FULL, text=AWAITS_AUTOSCALER.text) if details.autoscaler else NODES_FULL
        )
        yield cause(lead=lead, reason=details.node_shortage.text, autoscaler=details.autoscaler)


def _with_holders_named(access: Access, context: QueueContext, obstacle: Obstacle) -> Obstacle:
    """Name the jobs that an obstacle blames, as far as the user may see them."""
    if not isinstance(holders := obstacle.facts.get("holders"), HoldingJobs):
        return obstacle
    cluster = context.installation.cluster
    visible = [group for group in holders.groups if access.sees(cluster, group.namespace)]
    members = read_members(context.installation, visible)
    names = [f"{member.group.namespace}/{member.job_name}" for member in members[:MAX_NAMED]]
    if more := len(members) - len(names):
        names.append(f"{more:,} more")
    if others := sum(group.size for group in holders.groups) - sum(group.size for group in visible):
        names.append(f"{pluralize(others, 'job')} of other teams")
    return obstacle._replace(facts={**obstacle.facts, "holders": join_all(names) or holders})


def _typo_hints(access: Access, workload: Workload) -> list[Remedy]:
    queues = access.queues().filter(**workload.installation.columns, namespace=workload.namespace)
    similar = get_close_matches(workload.local_queue, queues.values_list("name", flat=True), n=1)
    return [Remedy(Who.USER, f"Check for a typo: there is a queue “{name}”.") for name in similar]


def _fraction_that_fits(fits: Sequence[ResourceFit], flavor: str | None) -> Decimal:
    short = (fit for fit in fits if fit.flavor == flavor and fit.is_short)
    return min(((fit.available or ZERO) / fit.needed for fit in short), default=Decimal(1))


def as_plain_text(workload: Workload, explanation: Explanation, link: str) -> str:
    return "\n".join([*_text_lines(workload, explanation), link]).replace("`", "")


def _text_lines(workload: Workload, explanation: Explanation) -> Iterator[str]:
    """Yield the explanation of a pending workload as lines of plain text."""
    polled_at = workload.cluster.polled_at
    when = f" ({polled_at:%Y-%m-%d %H:%M} UTC)" if polled_at else ""
    job = f"{workload.job_title} {workload.namespace}/{workload.job_name}"
    yield f"{job} on {workload.cluster}: {explanation.title}{when}"
    yield explanation.text
    yield from (f"Also: {obstacle.text}" for obstacle in explanation.obstacles[1:])
    if retry_at := workload.progress.retry_at:
        yield f"Its next try is due at {retry_at:%Y-%m-%d %H:%M} UTC."
    if workload.position:
        length = f" of {explanation.line_length}" if explanation.line_length else ""
        yield f"Place {workload.position}{length} in {workload.cluster_queue}. {explanation.order}"
    yield f"{'Start' if explanation.estimate else 'No estimate'}: {explanation.start.text}"
    for fit in explanation.fits:
        if fit.is_short and not fit.ruled_out:
            where = filter(None, [fit.pod_set, fit.resource, fit.flavor and f"on {fit.flavor}"])
            numbers = (
                "unknown" if amount is None else format_number(fit.resource, amount)
                for amount in (fit.needed, fit.available, fit.maximum)
            )
            yield "- {}: needed {}, available {}, maximum {}".format(" ".join(where), *numbers)
    ruled_out = {fit.flavor: fit.ruled_out for fit in explanation.fits if fit.ruled_out}
    yield from (f"- {flavor} is ruled out: {why}" for flavor, why in ruled_out.items())
    for title, rivals in (("Held by", explanation.holders), ("Ahead", explanation.ahead)):
        if rivals and rivals.total:
            yield f"{title}: {join_all(_describe_competing(rivals, explanation.bottleneck))}"
    for remedy in explanation.remedies:
        yield f"{'Its owner' if remedy.who == Who.USER else 'An admin'} can: {remedy.text}"


def _describe_competing(rows: CompetingWorkloads, bottleneck: Bottleneck | None) -> Iterator[str]:
    def with_amount(who: str, amount: Decimal | None) -> str:
        if amount == 0:
            return f"{who} (for other quota)"
        if bottleneck and amount:
            return f"{who} ({format_amount(bottleneck.resource, amount)})"
        return who

    named, more, others = rows
    for workload, amount in named:
        yield with_amount(f"{workload.namespace}/{workload.job_name}", amount)
    if more.workloads:
        yield with_amount(f"{more.workloads:,} more", more.amount)
    if others.workloads:
        yield with_amount(f"{pluralize(others.workloads, 'job')} of other teams", others.amount)


def scheduler_message(access: Access, workload: Workload) -> SchedulerMessage | None:
    """Return the scheduler's last message about the workload, without other teams' names."""
    progress = workload.progress
    if not progress.message:
        return None
    text = redacted_message(access, workload, progress.message)
    return SchedulerMessage(progress.reason, text, progress.read_at or workload.changed_at)


def redacted_message(access: Access, workload: Workload, message: str) -> str:
    redactor = Redactor(access, workload.cluster, workload.namespace)
    return redactor.without_nodes(redactor.redact(message, [workload.uid]))


class TimelineStage(NamedTuple):
    step: TimelineEntry
    title: str
    reason: str
    spent: timedelta | None  # Until the next stage or the last poll. None for a final stage.
    is_current: bool
    preemptor: Workload | None
    preemptor_note: str  # Stands in for a preemptor that cannot be named.

    @property
    def seconds(self) -> float | None:
        return None if self.spent is None else self.spent.total_seconds()


def timeline(access: Access, workload: Workload) -> list[TimelineStage]:
    """Return the workload's stages with their durations. Name only preemptors that are visible."""
    steps, words = workload.steps, workload.adapter.words
    uids = {step.by for step in steps if step.by}
    with past.showing(None):  # A preemptor may have been deleted by then.
        rows = Workload.objects.filter(cluster=workload.cluster, uid__in=uids)
        preemptors = {row.uid: row for row in rows}
    ends: list[datetime | None] = [*(step.at for step in steps[1:]), workload.cluster.polled_at]
    titles = _TITLES | {TimelineEvent.ADMITTED: words.state(WorkloadState.ADMITTED)}
    stages = []
    for step, end in zip(steps, ends, strict=False):
        preemptor, note = preemptors.get(step.by), ""
        if preemptor and access.sees(workload.cluster, preemptor.namespace, step.at):
            preemptor.cluster = workload.cluster
        elif step.by:
            note = "another team's workload" if preemptor else "a workload that is not stored"
            preemptor = None
        reason = ""
        if step.event == TimelineEvent.EVICTED:
            reason = words.evictions.get(step.reason, step.reason)
        elif step.event == TimelineEvent.FINISHED:
            reason = workload.detail_words
        is_over = step.event in _FINAL_EVENTS
        title = titles.get(step.event, step.event.replace("-", " ").capitalize())
        spent = None if is_over or end is None else max(timedelta(), end - step.at)
        is_current = step is steps[-1] and not is_over
        stages.append(TimelineStage(step, title, reason, spent, is_current, preemptor, note))
    return stages
