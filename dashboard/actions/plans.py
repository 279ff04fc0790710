"""What an action would send, and whether it can be done. Nothing here changes anything."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

from django.conf import settings

from dashboard.actions import catalog, planner, rights
from dashboard.actions.catalog.base import Action
from dashboard.actions.errors import ActionError, Changed, Conflict, Denied, Gone, NotAllowed
from dashboard.actions.live import LiveCluster, LiveRecord, PreparedRequest
from dashboard.actions.planner import Expiry, PlannedStep, Planner, PlanningContext, StepSpec
from dashboard.domain.edits import Edit
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.intents import CLOSED, Reconcile, Transfer
from dashboard.models import Cluster, Queue, Step
from dashboard.models.audit import Target
from dashboard.queries.access import Access
from dashboard.schedulers.changes import PlannedChange

# Of an action on many queues, the rest are read when their turn comes.
MAX_DRY_RUNS = 10
EVICTIONS_SEPARATOR = "|"  # In `expected`, after the settings' marks.


@dataclass
class ActionPlan:
    action: Action
    context: PlanningContext
    steps: list[PlannedStep]
    planners: tuple[Planner, Planner]  # Before and after the steps.
    # These are known only once the cluster has been asked.
    server: str | None = None
    identity: str | None = None
    found: dict[Target, LiveRecord] = field(default_factory=dict)
    managers: dict[Target, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @property
    def cluster(self) -> Cluster:
        return self.action.obj.cluster

    @cached_property
    def changes(self) -> list[tuple[Target, PlannedChange]]:
        return [
            (step.spec.target, step.change) for step in self.steps if step.change and step.is_main
        ]

    @property
    def change(self) -> PlannedChange:
        """Return the one that stands for all."""
        own = [change for target, change in self.changes if target == self.action.target]
        return own[-1] if own else self.changes[0][1]

    @property
    def changes_nothing(self) -> bool:
        return all(change.is_in_force for _, change in self.changes)

    @property
    def expected(self) -> str:
        """Differs once an object is replaced, a setting changed, or another change is ended."""
        marks = [_mark(step, step.change) for step in self.steps if step.change and step.is_main]
        return marks[0] if len(marks) == 1 else sha256("\n".join(marks).encode()).hexdigest()

    @cached_property
    def expiries(self) -> list[Expiry]:
        """Return what the loans and timed values would then do as they end."""
        if self.steps and not any(key.is_quota for step in self.steps for key in step.keys):
            return []
        after = self.planners[1]
        timers = planner.stored_timers(after) + planner.planned_timers(self.steps, self.action.end)
        return list(planner.simulate_expiries(after, timers))

    @property
    def obstacle(self) -> ActionError | None:
        return obstacle(self.cluster) or self.refusal

    @cached_property
    def refusal(self) -> Conflict | None:
        problem = self.step_refusal
        # Where the action itself will be denied, the cluster's own words say more.
        if not (problem or any(change.expected_denial for _, change in self.changes)):
            problem = planner.new_expiry_problem(self.planners[0], self.expiries)
        return Conflict(self.context.without_hidden_queues(problem)) if problem else None

    @property
    def step_refusal(self) -> str:
        refusals = (change.refusal for _, change in self.changes if not change.is_in_force)
        return next(filter(None, refusals), "")

    @cached_property
    def proposed_change(self) -> ProposedChange:
        all_of = [change.proposed_change for _, change in self.changes if not change.is_in_force]
        return ProposedChange(
            {key: record for one in all_of for key, record in one.queues.items()},
            {uid: value for one in all_of for uid, value in one.priorities.items()},
            {uid: value for one in all_of for uid, value in one.active.items()},
        )

    @property
    def affected_queues(self) -> list[Queue]:
        """Return the other queues that change with it, of those that the user sees."""
        rows = (self.context.rows[key] for key in self.proposed_change.queues)
        return [row for row in rows if row != self.action.target and self.context.is_visible(row)]

    @cached_property
    def kubernetes_user(self) -> str:
        """Return whose RBAC rights it rests on. It is empty where a grant allows it."""
        access, action = self.context.access, self.action
        if access is None or catalog.has_role_for(access, action.obj, action.name):
            return ""
        user = access.kubernetes_user(self.cluster)
        return user.username if user else ""


def obstacle(cluster: Cluster) -> ActionError | None:
    """Tell why nothing can be applied there."""
    if cluster.is_dump:
        return Conflict(f"{cluster} was loaded from a dump, so it cannot be changed.")
    if not settings.ALLOW_ACTIONS:
        rights = (
            " It also takes rights that Kueue's `batch-user` lacks." if cluster.namespace else ""
        )
        return NotAllowed(
            "Queuedeck only reads. To let it change queues, start it with "
            f"`queuedeck serve --allow-actions`, or set QUEUEDECK_ALLOW_ACTIONS=true.{rights}"
        )
    if cluster.context not in settings.SERVED_CONTEXTS:
        return NotAllowed(
            f"Queuedeck was not started for {cluster}, so it only shows what is stored. "
            "To change its queues, name its context in `--context` or QUEUEDECK_CONTEXTS."
        )
    return None


def plan_from_database(access: Access, action: Action) -> ActionPlan:
    """Plan it from our copy alone. Raise BadField, Conflict or NotAllowed."""
    action.validate()
    return build_plan(action, PlanningContext(action.obj.installation, access))


def build_plan(action: Action, context: PlanningContext) -> ActionPlan:
    before = Planner(context, context.stored_intents(), action.reason)
    after = before.copy()
    action.prepare(after)
    steps = after.plan_all(action.step_specs(context), is_timed=action.end is not None)
    plan = ActionPlan(action, context, steps, (before, after))
    if context.access and plan.kubernetes_user:
        rights.require_visible(context.access, (step.spec.target for step in steps))
        needed = (request.right for step in steps for request in step.requests)
        rights.require(context.access, plan.cluster, needed)
    return plan


def plan_from_cluster(
    plan: ActionPlan, live: LiveCluster, read: Callable[[Target, str], LiveRecord]
) -> ActionPlan:
    """Plan it again from the objects as they are now. `read` takes an object and its UID."""
    specs = [step.spec for step in plan.steps]
    vital = dict.fromkeys(spec.target for spec in specs if spec.is_vital)
    found = {target: read(target, target.record.uid) for target in vital}
    for target in [spec.target for spec in specs if spec.target not in vital][:MAX_DRY_RUNS]:
        with suppress(Gone):
            found[target] = read(target, target.record.uid)
    for target, one in found.items():
        plan.context.take(target, one.record)
    read_neighbours(plan.context, live, specs)
    plan = build_plan(plan.action, plan.context)
    plan.server, plan.identity, plan.found = live.server, live.identity, found
    return plan


def read_neighbours(context: PlanningContext, live: LiveCluster, specs: Iterable[StepSpec]) -> None:
    """Read the other queues on which these parts depend, where our copy may be out of date."""
    actor, wanted = context.installation.adapter.actor, list[Queue]()
    for target, desired, *_ in specs:
        if isinstance(target, Queue) and not isinstance(desired, Edit):
            wanted += context.changed_since_poll[:MAX_DRY_RUNS]
            parent = context.rows.get(target.record.parent_key or target.key)
            if CLOSED in desired.keys and parent and actor.refuses_jobs(parent.record):
                wanted.append(parent)
    for queue in dict.fromkeys(wanted):
        if queue not in context.read:
            with suppress(Gone):
                context.take(queue, live.read(queue, queue.record.uid).record)


def require_as_expected(plan: ActionPlan) -> None:
    expected = plan.action.expected
    if expected is not None and expected.partition(EVICTIONS_SEPARATOR)[0] != plan.expected:
        (target, first), *others = plan.changes
        if others:
            raise Changed("A queue of this action has changed since you looked.")
        if expected.partition(";")[0] == plan.expected.partition(";")[0]:
            raise Changed(
                f"The loans, timed values or holds of {target} make this differ from the preview "
                "that you saw."
            )
        raise Changed(
            f"{target} has changed since you looked: its {first.setting} is now {first.before}."
        )
    for step in plan.steps:
        spec, change = step.spec, step.change
        if change and spec.is_vital and isinstance(spec.answers, Step):
            has_moved = step.is_obsolete if step.keys else change.mark != spec.answers.left
            if has_moved:
                raise Conflict(changed_meanwhile(spec.target, change))


def changed_meanwhile(target: Target | None, change: PlannedChange) -> str:
    return f"Someone has changed {change.setting} of {target} meanwhile. It is now {change.before}."


def dry_run_requests(
    plan: ActionPlan, live: LiveCluster, send: Callable[[int, PreparedRequest], None]
) -> None:
    """`send` takes the place of a step, and one of its requests as a dry run."""
    for place, step in enumerate(plan.steps):
        target, change = step.spec.target, step.change
        found = plan.found.get(target)
        if not (change and found and step.is_main):
            continue
        is_asked_for = not (step.spec.answers or isinstance(step.spec.desired, Reconcile))
        if change.prerequisite and (is_asked_for or not change.is_in_force):
            judgement = live.check_prerequisite(change.prerequisite)
            if judgement.refusal:
                raise Conflict(judgement.refusal)
            plan.warnings += judgement.warnings
        plan.managers[target] = live.patched_metadata(change.request, found).manager
        trials = [change.trial, change.request]
        if change.detour:
            plan.caveats.append("The edit cannot be tried out before the queue is marked Closed.")
            trials = [step.requests[0]]
        for request in filter(None, trials):
            try:
                send(place, live.prepare(request))
            except Denied:
                if not _takes_from_sibling(plan, place):
                    raise
                plan.caveats.append(
                    f"{target} can be raised only once its sibling has been lowered, so that "
                    "could not be tried out. If it is refused then, the sibling is put back."
                )
    if untried := len({step.spec.target for step in plan.steps} - plan.found.keys()):
        plan.caveats.append(f"The requests for {untried} more queues have not been tried out.")


def dry_run(plan: ActionPlan) -> ActionPlan:
    """Where we only read, not even a dry run is sent."""
    if harms := [change.refusal for _, change in plan.changes if change.is_harmful]:
        raise Conflict(harms[0])
    if plan.obstacle:
        require_as_expected(plan)
        return plan
    with LiveCluster(plan.action.obj.installation) as live:
        plan = plan_from_cluster(plan, live, live.read)
        require_as_expected(plan)
        if plan.refusal:
            raise plan.refusal
        dry_run_requests(plan, live, lambda _, call: live.send(call))
    return plan


def _mark(step: PlannedStep, change: PlannedChange) -> str:
    mark = f"{step.spec.target.record.uid}:{change.mark}"
    has_loans = any(step.before[key].loans for key in step.keys)
    if step.overridden_steps or has_loans:
        return (
            f"{mark};{change.after}:{sha256(repr(step.overridden_steps).encode()).hexdigest()[:12]}"
        )
    return mark


def _takes_from_sibling(plan: ActionPlan, place: int) -> bool:
    """Their parent may have no room for it while the first step is only a dry run."""
    first, own = plan.steps[0].spec.target, plan.steps[place].spec.target
    is_second_half = place == 1 and isinstance(plan.steps[place].spec.desired, Transfer)
    return is_second_half and getattr(first, "parent", "") == getattr(own, "parent", "")
