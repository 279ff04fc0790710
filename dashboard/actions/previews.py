"""What an action would do: a simulation on the stored state, and what may surprise."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from dashboard.actions import commands
from dashboard.actions.plans import Plan
from dashboard.domain.edits import Action
from dashboard.domain.forecasts import Alteration
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.units import say_amount, say_count, say_some
from dashboard.models import Outcome, Queue, Step
from dashboard.queries.access import Access
from dashboard.queries.forecasts import Outlook, foresee
from dashboard.schedulers.gitops import HELM

_MOST_NAMED = 6
_TO_REACT = timedelta(seconds=3)


@dataclass(frozen=True)
class Preview:
    outlook: Outlook
    as_of: datetime | None
    effects: Sequence[str]
    warnings: Sequence[str]
    doubts: Sequence[str]
    commands: Sequence[str]
    manifest: str  # Where a tool would put the change back.
    unsettled: str  # Of an earlier action that can still take effect.
    would_evict: str  # Why a shrink cannot be done safely.


def preview(access: Access, plan: Plan) -> Preview:
    cluster, outlook = plan.addressee.cluster, _outlook(access, plan)
    changes = [change for _, change in plan.changes if not change.is_in_force] or [plan.change]
    managers = _managers(plan)
    unsettled, would_evict = _unsettled(plan), ""
    if plan.order.action == Action.SHRINK and outlook.evicts.size:
        would_evict = (
            f"This would get {say_count(outlook.evicts.size, 'running workload')} evicted, which a "
            "shrink never does. Set the quota instead, if that is what you want."
        )
    warnings = [
        unsettled,
        would_evict,
        *_of_managers(managers),
        *plan.findings,
        *(each for change in changes for each in change.warnings),
        *_of_outlook(plan, outlook),
        *_of_timers(plan),
    ]
    return Preview(
        outlook,
        cluster.polled_at,
        effects=list(dict.fromkeys(each for change in changes for each in change.effects)),
        warnings=list(dict.fromkeys(filter(None, warnings))),
        doubts=list(dict.fromkeys([*_doubts(plan), *outlook.doubts, *plan.doubts])),
        commands=list(_commands(plan, cluster.context if access.sees_all(cluster) else "")),
        manifest="---\n".join(_manifests(plan, managers)),
        unsettled=unsettled,
        would_evict=would_evict,
    )


def _commands(plan: Plan, context: str) -> Iterator[str]:
    """They may be pasted whole, so what follows a wait is a comment."""
    start = ""
    for part, change, requests in () if plan.refusal else plan.steps:
        if part.edit.action == Action.WAIT:
            start = "# "
            yield "# Wait until the queue holds no more than its new quota."
        elif change and not change.is_in_force:
            yield from (start + commands.kubectl(each, context) for each in requests)


def _manifests(plan: Plan, managed: Container[str]) -> Iterator[str]:
    for target, change in dict(plan.changes).items():
        if change.manifest and str(target) in managed:
            place = change.request.place
            version = target.cluster.api_version(target.adapter, place.kind)
            yield commands.manifest(place, version, change.manifest)


def _outlook(access: Access, plan: Plan) -> Outlook:
    around = {
        QueueKey(Level.CLUSTER_QUEUE, target.cluster_queue)
        if not isinstance(target, Queue)
        else QueueKey(Level.CLUSTER_QUEUE, target.parent)
        if target.namespace
        else target.key
        for target, _ in plan.changes
    }
    newer = [each for each in plan.around.read.values() if isinstance(each, QueueRecord)]
    alteration = Alteration() if plan.refusal else plan.alteration
    return foresee(access, plan.addressee.installation, around, newer, alteration)


def _managers(plan: Plan) -> dict[str, str]:
    """By the name of each object that would be put back."""
    found = {
        str(target): plan.managers.get(target)
        or (plan.around.queue(target).manager if isinstance(target, Queue) else "")
        for target, change in plan.changes
        if change.manifest and not change.is_in_force
    }
    return {name: manager for name, manager in found.items() if manager}


def _of_managers(managers: dict[str, str]) -> Iterator[str]:
    for tool in sorted(set(managers.values())):
        names = [name for name, each in managers.items() if each == tool]
        when = "upgrade" if tool == HELM else "sync"
        yield (
            f"{say_some(names, _MOST_NAMED)} {'is' if len(names) == 1 else 'are'} managed by "
            f"{tool}. If the manifest sets this field, the next {when} will put it back. "
            "Commit the YAML instead."
        )


def _of_outlook(plan: Plan, outlook: Outlook) -> Iterator[str]:
    for queue, before, after in outlook.shifts:
        for name in ("nominal", "capability"):
            old, new, held = getattr(before, name), getattr(after, name), after.allocated
            is_own = queue.key in plan.alteration.queues
            if is_own and new is not None and held and new < held and (old is None or new < old):
                yield (
                    f"{queue} would hold {say_amount(after.resource, held)}, which is "
                    f"{say_amount(after.resource, held - new)} above its new "
                    f"{queue.adapter.words.figures[name].title.lower()} value."
                )
    if plan.addressee.cluster.namespace:
        yield "Who would start is unknown, as only one namespace is read."
    if outlook.is_cut_short:
        yield "The simulation stopped early. Far more may start or be evicted than is shown."
    if size := outlook.stranded.size:
        yield f"{say_count(size, 'waiting workload')} would no longer ever fit."
    if size := outlook.unwoken.size:
        yield (
            f"{say_count(size, 'waiting workload')} would fit, but may not be woken until the "
            "queue's quota is edited or another job ends."
        )


def _standing(plan: Plan) -> Iterator[Step]:
    settings = {
        (target.pk, change.setting) for target, change in plan.changes if isinstance(target, Queue)
    }
    steps = Step.objects.filter(stands=True, entry__awaits_undo=True, undo__isnull=False)
    for step in steps.filter(entry__cluster=plan.addressee.cluster).select_related("entry"):
        if (step.queue_id, step.setting) in settings and step.entry != plan.addressee:
            yield step


def _of_timers(plan: Plan) -> Iterator[str]:
    order, standing = plan.order, list(_standing(plan))
    if order.starts_at:
        return
    for step in standing:
        entry = step.entry
        undo = (
            f"The {entry.what} by {entry.who} is to be undone at {entry.until:%Y-%m-%d %H:%M} UTC."
        )
        is_sooner = order.until and entry.until and order.until <= entry.until
        if order.action == Action.SHRINK and step.edit.action == Action.PAUSE:
            yield f"{undo} That also ends the wait of this shrink."
        elif plan.changes_nothing and (is_sooner or entry.what == Action.MOVE):
            yield f"{undo} That still holds."
        elif plan.changes_nothing:
            yield f"{undo} This takes its place."
        else:
            yield f"{undo} After this change, that will not happen."
    if order.until and plan.changes_nothing and not standing:
        yield "It is already so, and not by a change with an end. So nothing will be undone."


def _unsettled(plan: Plan) -> str:
    own = Step.objects.filter(
        is_watched=True, outcome=Outcome.PENDING, uid=plan.changes[0][0].record.uid
    )
    step = own.filter(entry__cluster=plan.addressee.cluster).order_by("-pk").first()
    if step is None:
        return ""
    return (
        f"The {step.edit.action} that {step.entry.who} asked for at {step.entry.when:%H:%M} UTC "
        "has not taken effect yet, and still can."
    )


def _doubts(plan: Plan) -> Iterator[str]:
    cluster = plan.addressee.cluster
    if cluster.is_stale or cluster.is_interrupted:
        yield "The last polls have failed, so the stored state may be far out of date."
    done = Step.objects.filter(entry__cluster=cluster, stands=True)
    if cluster.polled_at and done.filter(changed_at__gt=cluster.polled_at - _TO_REACT).exists():
        yield (
            "The last poll came right after another action, so it may lack what the scheduler "
            "then did. Preview again after the next."
        )
    if plan.order.starts_at:
        yield "This shows what would happen now. By the start, other work will run and wait."
    if plan.order.action == Action.SHRINK:
        yield "This shows the queue as it is paused. What starts at the resume is not known yet."
    for _, change in plan.changes:
        if change.prerequisite and not plan.identity:
            yield f"The cluster was not asked {change.prerequisite.what}."
