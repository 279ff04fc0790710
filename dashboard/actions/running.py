"""Takes the steps of an action, from wherever it has got to. Each is noted before it is sent."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta

from django.db import transaction

from dashboard.actions import plans, rights
from dashboard.actions.catalog.undo import Undo
from dashboard.actions.errors import (
    ActionError,
    Busy,
    Changed,
    Conflict,
    Gone,
    OutcomeUnknown,
    Reverted,
    Unavailable,
)
from dashboard.actions.live import LiveCluster, LiveRecord, PreparedRequest
from dashboard.actions.planner import Planner, PlanningContext, StepSpec
from dashboard.actions.steps import (
    change_columns,
    check_wait,
    free_positions,
    is_worth_retrying,
    move_after_workaround,
)
from dashboard.collect import intents
from dashboard.collect.assessing.action_outcomes import Observation, complete, observe
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.collect.poll import poll
from dashboard.database import clock
from dashboard.domain.intents import SettingKey, Transfer
from dashboard.kube.errors import Outdated
from dashboard.kube.kinds import Kind
from dashboard.models import ActionLease, ActionOutcome, AuditEntry, Cluster, Step
from dashboard.models.audit import IN_DOUBT, OPEN, UNDER_WAY, SentRequest, Target
from dashboard.models.data_versions import changing_data_version
from dashboard.queries.audit import undoable
from dashboard.schedulers.changes import Detour, PlannedChange
from dashboard.schedulers.cluster_state import ClusterState

CONTROLLER_SECONDS = 5  # One that is well takes a fraction of a second.
_MAX_RUN_SECONDS = 20  # The steps that are left by then follow after the next poll.
_ATTEMPTS = 8
_WAIT_FOR_RUNNING_POLL = timedelta(seconds=10)
_POLL_BUDGET_SECONDS = 30  # Someone may be waiting for the answer.
_MAX_REQUESTS_KEPT = 40  # Of one step, which may be tried for days.


@dataclass
class ActionRunner:
    """One stint of work on one action, under the cluster's lease."""

    entry: AuditEntry
    live: LiveCluster
    lease: Lease
    context: PlanningContext
    error: ActionError | None = None  # The first that made a step fail, or left it in doubt.
    versions: dict[Kind, int] = field(default_factory=dict)  # Those that we have read or written.
    needs_poll: bool = False  # A poll would find something that we have not stored.
    has_sent: bool = False  # Something other than a dry run.
    postponed: set[int] = field(default_factory=set)  # The steps that wait for the next stint.

    def advance(self, *, only_urgent: bool = False) -> None:
        stop, entry = time.monotonic() + _MAX_RUN_SECONDS, self.entry
        steps = entry.steps.order_by("position")
        in_doubt = steps.filter(is_watched=True, outcome__in=IN_DOUBT)
        try:
            while not in_doubt.exists():
                step = (
                    steps.filter(outcome=ActionOutcome.SCHEDULED)
                    .exclude(pk__in=self.postponed)
                    .first()
                )
                may_wait = only_urgent or time.monotonic() >= stop
                if step is None or (may_wait and not step.is_urgent):
                    break
                ahead = steps.filter(pk__in=self.postponed, position__lt=step.position)
                if ahead.filter(is_vital=True).exists() or not self._run_step(step):
                    break
        finally:
            entry.refresh_from_db()
            entry.sum_up()
            if entry.is_timed_undo and entry.concerns and entry.outcome not in OPEN:
                intents.keep(entry.concerns)  # Nothing will put back what it has failed to.

    def read(self, target: Target, uid: str, keys: Iterable[SettingKey] = ()) -> LiveRecord:
        """Read the object, and note what it tells of lost requests and of other people's edits."""
        found, seen = self._look(target, uid)
        with transaction.atomic():
            self.lease.renew()
            observe(seen, keys)
        return found

    def send(self, step: Step, call: PreparedRequest) -> None:
        sent = SentRequest(call.method, call.path, call.body, clock.now(), call.is_dry)
        step.requests = [*step.requests[1 - _MAX_REQUESTS_KEPT :], sent]
        was_watched = step.is_watched  # For an earlier request, which may yet arrive.
        if not call.is_dry:
            step.outcome, step.is_watched = ActionOutcome.UNKNOWN, True
        with transaction.atomic():
            self.lease.renew()
            step.end(ActionOutcome(step.outcome), step.message)
            if not call.is_dry:
                AuditEntry.objects.filter(pk=step.entry_id).update(outcome=ActionOutcome.UNKNOWN)
        self.has_sent |= not call.is_dry
        try:
            self.live.send(call)
            sent.outcome = ActionOutcome.SUCCEEDED
        except OutcomeUnknown as error:
            sent.message = str(error)
            raise
        except (ActionError, Outdated) as error:
            sent.outcome, sent.message = ActionOutcome.FAILED, str(error)
            step.outcome, step.is_watched = ActionOutcome.SCHEDULED, was_watched
            raise
        finally:
            step.save()

    def _run_step(self, step: Step) -> bool:
        """Tell whether to go on."""
        if step.edit.is_wait:
            return check_wait(step, self.context)
        try:
            if step.is_watched or not self._skip_if_moot(step):
                self._carry_out(step)
                self.needs_poll = True
        except OutcomeUnknown as error:
            self.error = self.error or error
            step.end(ActionOutcome.UNKNOWN, str(error))
        except ActionError as error:
            if is_worth_retrying(step, error):
                step.end(ActionOutcome.SCHEDULED, f"{error} It is tried again after each poll.")
                self.postponed.add(step.pk)
                if isinstance(error, Unavailable) or step.is_detour:
                    return False
                if step.is_in_detour:
                    move_after_workaround(step)
                return True
            is_left_alone = isinstance(error, Changed | Gone) and (
                step.answers or not step.is_vital
            )
            self.error = self.error or (None if is_left_alone else error)
            step.give_up(
                ActionOutcome.SKIPPED if is_left_alone else ActionOutcome.FAILED, str(error)
            )
        return True

    def _skip_if_moot(self, step: Step) -> bool:
        """Skip a step that takes back what no longer stands, and tell whether it is one."""
        answered = step.answers
        if answered is None or answered.stands:
            return False
        message = answered.ended_because
        if not message and answered.outcome in (ActionOutcome.SUCCEEDED, ActionOutcome.UNCHANGED):
            message = f"{step.setting} of {step.target} has been changed or put back meanwhile."
        step.give_up(ActionOutcome.SKIPPED, message)
        return True

    def _carry_out(self, step: Step) -> None:
        """A new status is no conflict, so it tries again; a new value of the setting is one."""
        if (target := step.target) is None:
            raise Conflict("Its workload is no longer stored.")
        self._note_identity()
        for _ in range(_ATTEMPTS):
            found = self.read(target, step.uid, step.intent.keys if step.intent else ())
            if step.is_vital and isinstance(step.intent, Transfer) and not step.is_watched:
                self._try_out_return(step)
            step.refresh_from_db()
            if step.outcome != ActionOutcome.SCHEDULED or self._skip_if_moot(step):
                return None
            change = self._plan(step, target)
            if change.is_in_force:
                return self._complete(step, self._seen(target, found), ActionOutcome.UNCHANGED)
            if change.refusal:
                raise Conflict(change.refusal)
            if change.detour:
                return self._go_round(step, target, change.detour, found)
            if change.trial:
                self.send(step, self.live.prepare(change.trial))
            step.undo, step.message = None if step.intent else change.undo, ""
            version = self.live.patched_metadata(change.request, found).resource_version
            try:
                self.send(step, self.live.prepare(change.request, version))
            except Outdated:
                continue
            return self._read_back(step, target, change)
        raise Busy(f"{target} changed each time that the patch was sent. Try again.")

    def _plan(self, step: Step, target: Target) -> PlannedChange:
        """Derive the step's edit from the object as it was just read, and from its intents."""
        spec = StepSpec(target, step.intent or step.edit)
        plans.read_neighbours(self.context, self.live, [spec])
        planner = Planner(self.context, self.context.stored_intents(target), self.entry.why)
        planned = planner.plan(spec, step.origin)
        assert planned.change is not None
        rights.require_for_step(step, planned.requests)
        change, answered = planned.change, step.answers
        expected = step.expected
        if answered and not step.intent and answered.setting == change.setting:
            expected = answered.left
        if expected not in (None, change.mark):
            raise Changed(plans.changed_meanwhile(target, change))
        step.edit = planned.edit
        step.setting, step.before, step.after = change.setting, change.before, change.after
        return change

    def _try_out_return(self, step: Step) -> None:
        """Take a loan from the borrower only if the cluster would give it to the lender."""
        entry, loan = self.entry, self.entry.concerns
        if not (loan and entry.is_timed_undo) or entry.has_changed_something:
            return
        for side in entry.steps.filter(is_vital=True).exclude(pk=step.pk):
            if side.target:
                self.read(side.target, side.uid)
        if undoable(AuditEntry.objects.get(pk=loan.pk)):
            plan = plans.plan_from_cluster(
                plans.build_plan(Undo(loan), self.context), self.live, self.read
            )
            if plan.step_refusal:
                raise Conflict(plan.step_refusal)
            plans.dry_run_requests(plan, self.live, lambda _, call: self.live.send(call))

    def _note_identity(self) -> None:
        if not self.entry.identity:
            self.entry.identity = self.live.identity
            self.entry.save(update_fields=["identity"])

    def _look(self, target: Target, uid: str) -> tuple[LiveRecord, Observation]:
        found = self.live.read(target, uid)
        kind = self.live.adapter.actor.place(self.context.take(target, found.record)).kind
        self.versions[kind] = max(found.version, self.versions.get(kind, 0))
        return found, self._seen(target, found)

    def _seen(self, target: Target, found: LiveRecord) -> Observation:
        return Observation(target, self.context.record(target), found.version, clock.now())

    @transaction.atomic
    def _complete(self, step: Step, seen: Observation, outcome: ActionOutcome) -> None:
        self.lease.renew()
        # The message of an earlier try no longer holds, but one from the preview does.
        is_first_try = (
            not self.entry.starts_at and outcome == ActionOutcome.UNCHANGED and step.is_vital
        )
        complete(step, seen, outcome, step.message if is_first_try else "")

    def _read_back(self, step: Step, target: Target, sent: PlannedChange) -> None:
        give_up_at = time.monotonic() + CONTROLLER_SECONDS
        while True:
            try:
                _, seen = self._look(target, step.uid)
            except Conflict:
                step.is_watched = False
                raise
            except ActionError as error:
                raise OutcomeUnknown(
                    f"The change was accepted, but could not be read back. {error}"
                ) from error
            change = self.live.adapter.actor.plan(step.edit, seen.record, ClusterState({}))
            if change.is_in_force or sent.shows_nothing:
                return self._complete(step, seen, ActionOutcome.SUCCEEDED)
            if not sent.is_delayed:
                step.is_watched = False
                raise Reverted(
                    f"The change was accepted, but {change.setting} is {change.before}: "
                    "something has put it back."
                )
            if time.monotonic() >= give_up_at:
                return step.end(
                    ActionOutcome.PENDING,
                    f"The cluster took the request, but {target} is not {change.result} yet: its "
                    f"{change.setting} is still {change.before}. That can follow later. If it does "
                    f"not, check that {self.live.adapter.title}'s controller is running.",
                )
            time.sleep(0.2)

    @transaction.atomic
    def _go_round(self, step: Step, target: Target, detour: Detour, found: LiveRecord) -> None:
        earlier = self.entry.steps.filter(position=step.position - 1).first()
        if earlier and earlier.edit == detour.first:
            if earlier.outcome == ActionOutcome.FAILED:
                return step.give_up(ActionOutcome.SKIPPED, "")
            raise Conflict(f"{target} has gone back to a state in which it cannot be edited.")
        start, last = free_positions(step, 1, len(detour.then)), None
        for offset, edit in [(0, detour.first), *enumerate(detour.then, 2)]:
            change = self.live.adapter.actor.plan(edit, found.record, self.context.cluster_state)
            last = self.entry.add_step(
                start + offset,
                target,
                edit,
                is_vital=False,
                is_detour=True,
                answers=last,
                expected=None if last else change.mark,
                **change_columns(change),
            )
        return None


@contextmanager
def action_lease(cluster: Cluster, wait: timedelta) -> Iterator[Lease | None]:
    """None if another action keeps the cluster for longer than that."""
    ActionLease.objects.get_or_create(cluster=cluster)
    lease = Lease(ActionLease.objects.filter(cluster=cluster))
    try:
        if lease.acquire(wait):
            with changing_data_version(cluster):
                yield lease
        else:
            yield None
    finally:
        lease.release()


def continue_action(entry: AuditEntry) -> None:
    """With nobody waiting. If it cannot now, it can after the next poll."""
    with suppress(LeaseLost), action_lease(entry.cluster, timedelta()) as lease:
        entry = AuditEntry.objects.get(pk=entry.pk)
        if lease is None or entry.outcome not in UNDER_WAY:
            return
        with LiveCluster(entry.installation, lease) as live:
            run = ActionRunner(entry, live, lease, PlanningContext(entry.installation))
            run.advance()
        lease.release()
        poll_if_changed(run)


def poll_if_changed(run: ActionRunner) -> bool:
    """Poll if a step was taken, and tell whether what we store now shows it."""
    return run.needs_poll and poll_now(run.entry.cluster, run.versions)


def poll_now(cluster: Cluster, at_least: dict[Kind, int] | None = None) -> bool:
    """Poll while someone waits, and tell whether that worked."""
    polled = poll(
        cluster, wait=_WAIT_FOR_RUNNING_POLL, at_least=at_least, budget=_POLL_BUDGET_SECONDS
    )
    return polled and not cluster.is_interrupted
