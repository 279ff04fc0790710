"""Works out what an action would send, and whether it can be done. It sends only dry runs."""

from collections.abc import Callable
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
from dashboard.models import ActionStep, Cluster, Queue
from dashboard.models.audit import Target
from dashboard.queries.access import Access
from dashboard.schedulers.changes import PlannedChange

# An action on many queues reads and dry-runs this many up front, and reads the rest step by step.
MAX_DRY_RUNS = 10
EVICTIONS_SEPARATOR = "|"  # In `expected`, it precedes the digests of the evicted workloads.
ObjectReader = Callable[[Target, str], LiveRecord]  # It takes an object and its UID.
StepSender = Callable[[int, PreparedRequest], None]  # It takes the index of a step and a request.


@dataclass
class ActionPlan:
    action: Action
    context: PlanningContext
    steps: list[PlannedStep]
    planners: tuple[Planner, Planner]  # The state before the steps, and after them.
    # These are known only once the cluster has been asked.
    server: str | None = None
    identity: str | None = None
    live_records: dict[Target, LiveRecord] = field(default_factory=dict)
    managers: dict[Target, str] = field(default_factory=dict)  # Tools such as Helm or Argo CD.
    warnings: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @property
    def cluster(self) -> Cluster:
        return self.action.obj.cluster

    @cached_property
    def changes(self) -> list[tuple[Target, PlannedChange]]:
        main_steps = (step for step in self.steps if step.is_main)
        return [(step.spec.target, step.change) for step in main_steps if step.change]

    @property
    def change(self) -> PlannedChange:
        """Return the change that sums the action up: its target's last one, or else the first."""
        of_target = [change for target, change in self.changes if target == self.action.target]
        return of_target[-1] if of_target else self.changes[0][1]

    @property
    def changes_nothing(self) -> bool:
        return all(change.is_in_force for _, change in self.changes)

    @property
    def expected(self) -> str:
        """Return a token of the state that the plan rests on, for optimistic concurrency.

        It changes when an object is replaced, a setting changes, or the action would override other
        changes than before."""
        main_steps = (step for step in self.steps if step.is_main)
        tokens = [_state_token(step, step.change) for step in main_steps if step.change]
        return tokens[0] if len(tokens) == 1 else sha256("\n".join(tokens).encode()).hexdigest()

    @cached_property
    def expiries(self) -> list[Expiry]:
        """Simulate how the loans and timed values would expire after this action."""
        if self.steps and not any(key.is_quota for step in self.steps for key in step.keys):
            return []
        _, after = self.planners
        timers = planner.stored_timers(after) + planner.planned_timers(self.steps, self.action.end)
        return list(planner.simulate_expiries(after, timers))

    @property
    def obstacle(self) -> ActionError | None:
        """Return why the action cannot be applied, if it cannot."""
        return obstacle(self.cluster) or self.refusal

    @cached_property
    def refusal(self) -> Conflict | None:
        """Return why a step must not be sent, or why a timer would fail after the action."""
        problem = self.step_refusal
        # If a webhook is going to deny the action itself, its message is the more useful one.
        if not (problem or any(change.expected_denial for _, change in self.changes)):
            problem = planner.new_expiry_problem(self.planners[0], self.expiries)
        return Conflict(self.context.without_hidden_queues(problem)) if problem else None

    @property
    def step_refusal(self) -> str:
        refusals = (change.refusal for _, change in self.changes if not change.is_in_force)
        return next(filter(None, refusals), "")

    @cached_property
    def proposed_change(self) -> ProposedChange:
        proposals = [change.proposed_change for _, change in self.changes if not change.is_in_force]
        return ProposedChange(
            {key: record for proposal in proposals for key, record in proposal.queues.items()},
            {uid: value for proposal in proposals for uid, value in proposal.priorities.items()},
            {uid: value for proposal in proposals for uid, value in proposal.active.items()},
        )

    @property
    def affected_queues(self) -> list[Queue]:
        """Return the other queues that the action changes, among those that the user sees."""
        rows = (self.context.rows[key] for key in self.proposed_change.queues)
        return [row for row in rows if row != self.action.target and self.context.is_visible(row)]

    @cached_property
    def kubernetes_user(self) -> str:
        """Return the user whose RBAC rights allow the action. It is empty if a role allows it."""
        access, action = self.context.access, self.action
        if access is None or catalog.has_role_for(access, action.obj, action.name):
            return ""
        user = access.kubernetes_user(self.cluster)
        return user.username if user else ""


def obstacle(cluster: Cluster) -> ActionError | None:
    """Return why no action can be applied to this cluster, if none can."""
    if cluster.is_dump:
        return Conflict(f"{cluster} was loaded from a dump, so it cannot be changed.")
    if not settings.ALLOW_ACTIONS:
        hint = " It also takes rights that Kueue's `batch-user` lacks." if cluster.namespace else ""
        return NotAllowed(
            "Queuedeck only reads. To let it change queues, start it with "
            f"`queuedeck serve --allow-actions`, or set QUEUEDECK_ALLOW_ACTIONS=true.{hint}"
        )
    if cluster.context not in settings.SERVED_CONTEXTS:
        return NotAllowed(
            f"Queuedeck was not started for {cluster}, so it only shows what is stored. "
            "To change its queues, name its context in `--context` or QUEUEDECK_CONTEXTS."
        )
    return None


def plan_from_database(access: Access, action: Action) -> ActionPlan:
    """Plan the action from stored state alone. Raise BadField, Conflict or NotAllowed."""
    action.validate()
    return build_plan(action, PlanningContext(action.obj.installation, access))


def build_plan(action: Action, context: PlanningContext) -> ActionPlan:
    """Plan the action's steps. If it is RBAC that allows the action, review every request."""
    before = Planner(context, context.stored_intents(), action.reason)
    after = before.copy()
    action.prepare(after)
    steps = after.plan_all(action.step_specs(context), is_timed=action.end is not None)
    plan = ActionPlan(action, context, steps, (before, after))
    if context.access and plan.kubernetes_user:
        rights.require_visible(context.access, (step.spec.target for step in steps))
        needed = (request.right for step in steps for request in step.requests)
        rights.require_rbac(context.access, plan.cluster, needed)
    return plan


def plan_from_cluster(plan: ActionPlan, live: LiveCluster, read: ObjectReader) -> ActionPlan:
    """Plan again from live objects: all required ones, and the first few optional ones."""
    specs = [step.spec for step in plan.steps]
    required = dict.fromkeys(spec.target for spec in specs if spec.is_required)
    live_records = {target: read(target, target.record.uid) for target in required}
    for target in [spec.target for spec in specs if spec.target not in required][:MAX_DRY_RUNS]:
        with suppress(Gone):
            live_records[target] = read(target, target.record.uid)
    for target, live_record in live_records.items():
        plan.context.remember(target, live_record.record)
    read_related_queues(plan.context, live, specs)
    plan = build_plan(plan.action, plan.context)
    plan.server, plan.identity, plan.live_records = live.server, live.identity, live_records
    return plan


def read_related_queues(context: PlanningContext, live: LiveCluster, specs: list[StepSpec]) -> None:
    """Read the queues that actions have changed since the poll, and any closed parent queue."""
    actor, related = context.installation.adapter.actor, list[Queue]()
    for target, desired, *_ in specs:
        if isinstance(target, Queue) and not isinstance(desired, Edit):
            related += context.changed_since_poll[:MAX_DRY_RUNS]
            parent = context.rows.get(target.record.parent_key or target.key)
            if CLOSED in desired.keys and parent and actor.refuses_jobs(parent.record):
                related.append(parent)
    for queue in dict.fromkeys(related):
        if queue not in context.live_records:
            with suppress(Gone):
                context.remember(queue, live.read(queue, queue.record.uid).record)


def require_as_expected(plan: ActionPlan) -> None:
    """Raise Changed if the plan differs from the confirmed preview.

    Raise Conflict if the action undoes a step whose setting someone has changed since."""
    expected = plan.action.expected
    if expected is not None and expected.partition(EVICTIONS_SEPARATOR)[0] != plan.expected:
        (target, first_change), *other_changes = plan.changes
        if other_changes:
            raise Changed("A queue of this action has changed since you looked.")
        if expected.partition(";")[0] == plan.expected.partition(";")[0]:  # The value is the same.
            raise Changed(
                f"The loans, timed values or holds of {target} make this differ from the preview "
                "that you saw."
            )
        difference = f"its {first_change.setting} is now {first_change.before}"
        raise Changed(f"{target} has changed since you looked: {difference}.")
    for step in plan.steps:
        spec, change = step.spec, step.change
        if change and spec.is_required and isinstance(spec.reverts, ActionStep):
            has_changed = step.is_obsolete if step.keys else change.mark != spec.reverts.left
            if has_changed:
                raise Conflict(say_changed_meanwhile(spec.target, change))


def say_changed_meanwhile(target: Target | None, change: PlannedChange) -> str:
    return f"Someone has changed {change.setting} of {target} meanwhile. It is now {change.before}."


def dry_run_requests(plan: ActionPlan, live: LiveCluster, send: StepSender) -> None:
    """Check the prerequisites, dry-run the requests, and add warnings and caveats to the plan."""
    for index, step in enumerate(plan.steps):
        target, change = step.spec.target, step.change
        live_record = plan.live_records.get(target)
        if not (change and live_record and step.is_main):
            continue
        is_asked_for = not (step.spec.reverts or isinstance(step.spec.desired, Reconcile))
        if change.prerequisite and (is_asked_for or not change.is_in_force):
            result = live.check_prerequisite(change.prerequisite)
            if result.refusal:
                raise Conflict(result.refusal)
            plan.warnings += result.warnings
        plan.managers[target] = live.patched_metadata(change.request, live_record).manager
        trials = [change.trial, change.request]
        if change.workaround:
            plan.caveats.append("The edit cannot be tried out before the queue is marked Closed.")
            trials = [step.requests[0]]
        for request in filter(None, trials):
            try:
                send(index, live.prepare(request))
            except Denied:
                if not _takes_from_sibling(plan, index):
                    raise
                plan.caveats.append(
                    f"{target} can be raised only once its sibling has been lowered, so that "
                    "could not be tried out. If it is refused then, the sibling is put back."
                )
    if untried := len({step.spec.target for step in plan.steps} - plan.live_records.keys()):
        plan.caveats.append(f"The requests for {untried} more queues have not been tried out.")


def dry_run(plan: ActionPlan) -> ActionPlan:
    """Return the plan as checked against the cluster. With actions off, nothing is sent."""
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


def _state_token(step: PlannedStep, change: PlannedChange) -> str:
    """Return `UID:VALUE`, and a suffix after `;` if the step meets loans or overrides changes."""
    token = f"{step.spec.target.record.uid}:{change.mark}"
    if step.overridden_steps or any(step.before[key].loans for key in step.keys):
        overridden = sha256(repr(step.overridden_steps).encode()).hexdigest()[:12]
        return f"{token};{change.after}:{overridden}"
    return token


def _takes_from_sibling(plan: ActionPlan, index: int) -> bool:
    """Tell whether the step raises a sibling, whose dry run can exceed the parent's quota.

    A dry run does not see the first half of a move, which lowers the other sibling."""
    giver, recipient = plan.steps[0].spec.target, plan.steps[index].spec.target
    is_second_half = index == 1 and isinstance(plan.steps[index].spec.desired, Transfer)
    return is_second_half and getattr(giver, "parent", "") == getattr(recipient, "parent", "")
