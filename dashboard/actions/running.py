"""Runs an action's remaining steps. Each request is recorded before it is sent."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta

from django.db import transaction

from dashboard.actions import errors, plans, rights, steps
from dashboard.actions.catalog.undo import Undo
from dashboard.actions.errors import ActionError, Conflict, OutcomeUnknown
from dashboard.actions.live import LiveCluster, LiveRecord, PreparedRequest
from dashboard.actions.planner import Planner, PlanningContext, StepSpec
from dashboard.collect import intents
from dashboard.collect.assessing.action_outcomes import Observation, complete, observe
from dashboard.collect.assessing.due_changes import find_due_changes
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.collect.poll import poll
from dashboard.database import clock
from dashboard.domain.intents import SettingKey, Transfer
from dashboard.kube.errors import VersionConflict
from dashboard.kube.kinds import Kind
from dashboard.models import (
    ActionLease,
    ActionOutcome,
    ActionStep,
    AuditEntry,
    Cluster,
    Installation,
)
from dashboard.models.audit import IN_DOUBT, OPEN, UNDER_WAY, SentRequest, Target
from dashboard.models.data_versions import changing_data_version
from dashboard.queries.audit import undoable_steps
from dashboard.schedulers.changes import PlannedChange, Workaround
from dashboard.schedulers.cluster_state import ClusterState

CONTROLLER_SECONDS = 5  # The wait for a controller. A healthy one takes under a second.
_MAX_RUN_SECONDS = 20  # The steps that are left by then run after the next poll.
_ATTEMPTS = 8
_WAIT_FOR_OTHER_POLL = timedelta(seconds=10)
_POLL_SECONDS = 30  # This is short, because a user may be waiting for the answer.
_MAX_REQUESTS_KEPT = 40  # For each step, since a step may be retried for days.


@dataclass
class ActionRunner:
    """Runs as many steps of one action as it can now, while holding the cluster's action lease."""

    entry: AuditEntry
    live: LiveCluster
    lease: Lease
    context: PlanningContext
    error: ActionError | None = None  # The first that made a step fail, or left it in doubt.
    versions: dict[Kind, int] = field(default_factory=dict)  # The latest resourceVersions seen.
    needs_poll: bool = False  # The cluster has changed since the last poll.
    has_sent: bool = False  # It has sent a request that was not a dry run.
    postponed: set[int] = field(default_factory=set)  # The steps to retry in a later run.

    def advance(self, *, only_urgent: bool = False) -> None:
        """Run steps in order, until one has to wait, an outcome is in doubt, or time is up."""
        deadline, entry = time.monotonic() + _MAX_RUN_SECONDS, self.entry
        ordered = entry.steps.order_by("position")
        in_doubt = ordered.filter(is_watched=True, outcome__in=IN_DOUBT)
        scheduled = ordered.filter(outcome=ActionOutcome.SCHEDULED)
        try:
            while not in_doubt.exists():
                step = scheduled.exclude(pk__in=self.postponed).first()
                urgent_steps_only = only_urgent or time.monotonic() >= deadline
                if step is None or (urgent_steps_only and not step.is_urgent):
                    break
                passed_over = ordered.filter(pk__in=self.postponed, position__lt=step.position)
                if passed_over.filter(is_required=True).exists() or not self._run_step(step):
                    break
        finally:
            entry.refresh_from_db()
            entry.sum_up()
            if entry.is_timed_undo and entry.concerns and entry.outcome not in OPEN:
                intents.keep(entry.concerns)  # What the undo failed to revert is now permanent.

    def read(self, target: Target, uid: str, keys: Iterable[SettingKey] = ()) -> LiveRecord:
        """Read the object, and record what it shows of unanswered requests and outside edits."""
        current, observation = self._fetch(target, uid)
        with transaction.atomic():
            self.lease.renew()
            observe(observation, keys)
        return current

    def send(self, step: ActionStep, call: PreparedRequest) -> None:
        """Record the request on its step, send it, and record the answer."""
        sent = SentRequest(call.method, call.path, call.body, clock.now(), call.is_dry)
        step.requests = [*step.requests[1 - _MAX_REQUESTS_KEPT :], sent]
        was_watched = step.is_watched  # An earlier request may still arrive.
        if not call.is_dry:
            step.outcome, step.is_watched = ActionOutcome.UNKNOWN, True
        with transaction.atomic():
            self.lease.renew()
            step.end(ActionOutcome(step.outcome), step.message)
            if not call.is_dry:
                AuditEntry.objects.filter(pk=step.entry_id).update(outcome=ActionOutcome.UNKNOWN)
        if not call.is_dry:
            self.has_sent = True
        try:
            self.live.send(call)
            sent.outcome = ActionOutcome.SUCCEEDED
        except OutcomeUnknown as error:
            sent.message = str(error)
            raise
        except (ActionError, VersionConflict) as error:
            sent.outcome, sent.message = ActionOutcome.FAILED, str(error)
            step.outcome, step.is_watched = ActionOutcome.SCHEDULED, was_watched
            raise
        finally:
            step.save()

    def _run_step(self, step: ActionStep) -> bool:
        """Run a step, and postpone, skip or fail it on an error. Tell whether the next may run."""
        if step.edit.is_wait:
            return steps.check_wait(step, self.context)
        try:
            if step.is_watched or not self._skip_if_obsolete(step):
                self._apply_step(step)
                self.needs_poll = True
        except OutcomeUnknown as error:
            self.error = self.error or error
            step.end(ActionOutcome.UNKNOWN, str(error))
        except ActionError as error:
            if steps.is_worth_retrying(step, error):
                step.end(ActionOutcome.SCHEDULED, f"{error} It is tried again after each poll.")
                self.postponed.add(step.pk)
                if isinstance(error, errors.Unavailable) or step.is_workaround:
                    return False
                if step.is_in_workaround:
                    steps.move_after_workaround(step)
                return True
            is_skippable = step.reverts or not step.is_required
            if is_skippable and isinstance(error, errors.Changed | errors.Gone):
                step.give_up(ActionOutcome.SKIPPED, str(error))
            else:
                self.error = self.error or error
                step.give_up(ActionOutcome.FAILED, str(error))
        return True

    def _skip_if_obsolete(self, step: ActionStep) -> bool:
        """Skip the step if it reverts a change that is no longer in force. Tell whether it did."""
        reverted = step.reverts
        if reverted is None or reverted.stands:
            return False
        message = reverted.ended_because
        if not message and reverted.outcome in (ActionOutcome.SUCCEEDED, ActionOutcome.UNCHANGED):
            message = f"{step.setting} of {step.target} has been changed or put back meanwhile."
        step.give_up(ActionOutcome.SKIPPED, message)
        return True

    def _apply_step(self, step: ActionStep) -> None:
        """Read the object, patch it at that resourceVersion, and verify the result.

        If only the status has changed in between, try again. If the setting has, raise Changed."""
        if (target := step.target) is None:
            raise Conflict("Its workload is no longer stored.")
        if not self.entry.identity:
            self.entry.identity = self.live.identity
            self.entry.save(update_fields=["identity"])
        for _ in range(_ATTEMPTS):
            current = self.read(target, step.uid, step.intent.keys if step.intent else ())
            if step.is_required and isinstance(step.intent, Transfer) and not step.is_watched:
                self._dry_run_loan_return(step)
            step.refresh_from_db()
            if step.outcome != ActionOutcome.SCHEDULED or self._skip_if_obsolete(step):
                return None
            change = self._plan(step, target)
            if change.is_in_force:
                observation = self._observation(target, current)
                return self._complete(step, observation, ActionOutcome.UNCHANGED)
            if change.refusal:
                raise Conflict(change.refusal)
            if change.workaround:
                return self._insert_workaround(step, target, change.workaround, current)
            if change.trial:
                self.send(step, self.live.prepare(change.trial))
            step.undo, step.message = None if step.intent else change.undo, ""
            version = self.live.patched_metadata(change.request, current).resource_version
            try:
                self.send(step, self.live.prepare(change.request, version))
            except VersionConflict:
                continue
            return self._read_back(step, target, change)
        raise errors.Busy(f"{target} changed each time that the patch was sent. Try again.")

    def _plan(self, step: ActionStep, target: Target) -> PlannedChange:
        """Derive the step's edit from the live object. Raise Changed if its value is unexpected."""
        spec = StepSpec(target, step.intent or step.edit)
        plans.read_related_queues(self.context, self.live, [spec])
        planner = Planner(self.context, self.context.stored_intents(target), self.entry.why)
        planned = planner.plan(spec, step.origin)
        assert planned.change is not None
        rights.require_for_step(step, planned.requests)
        change, reverted, expected = planned.change, step.reverts, step.expected
        if reverted and not step.intent and reverted.setting == change.setting:
            expected = reverted.left
        if expected not in (None, change.mark):
            raise errors.Changed(plans.say_changed_meanwhile(target, change))
        step.edit = planned.edit
        step.setting, step.before, step.after = change.setting, change.before, change.after
        return change

    def _dry_run_loan_return(self, step: ActionStep) -> None:
        """Before a loan is taken from the borrower, check that the lender can get it back."""
        entry, loan = self.entry, self.entry.concerns
        if not (loan and entry.is_timed_undo) or entry.has_changed_something:
            return
        for other_step in entry.steps.filter(is_required=True).exclude(pk=step.pk):
            if other_step.target:
                self.read(other_step.target, other_step.uid)
        if undoable_steps(AuditEntry.objects.get(pk=loan.pk)):
            plan = plans.build_plan(Undo(loan), self.context)
            plan = plans.plan_from_cluster(plan, self.live, self.read)
            if plan.step_refusal:
                raise Conflict(plan.step_refusal)
            plans.dry_run_requests(plan, self.live, lambda _, call: self.live.send(call))

    def _fetch(self, target: Target, uid: str) -> tuple[LiveRecord, Observation]:
        current = self.live.read(target, uid)
        kind = self.live.adapter.actor.ref(self.context.remember(target, current.record)).kind
        self.versions[kind] = max(current.version, self.versions.get(kind, 0))
        return current, self._observation(target, current)

    def _observation(self, target: Target, current: LiveRecord) -> Observation:
        return Observation(target, self.context.record(target), current.version, clock.now())

    @transaction.atomic
    def _complete(self, step: ActionStep, observation: Observation, outcome: ActionOutcome) -> None:
        self.lease.renew()
        # A message from an earlier attempt is outdated, but a warning from the preview is not.
        is_previewed = step.is_required and not self.entry.starts_at
        keeps_message = is_previewed and outcome == ActionOutcome.UNCHANGED
        complete(step, observation, outcome, step.message if keeps_message else "")

    def _read_back(self, step: ActionStep, target: Target, sent: PlannedChange) -> None:
        """Verify that the change took effect. If a controller applies it, wait briefly for that."""
        give_up_at = time.monotonic() + CONTROLLER_SECONDS
        while True:
            try:
                _, observation = self._fetch(target, step.uid)
            except Conflict:
                step.is_watched = False
                raise
            except ActionError as error:
                message = f"The change was accepted, but could not be read back. {error}"
                raise OutcomeUnknown(message) from error
            change = self.live.adapter.actor.plan(step.edit, observation.record, ClusterState({}))
            if change.is_in_force or sent.shows_nothing:
                return self._complete(step, observation, ActionOutcome.SUCCEEDED)
            if not sent.is_delayed:
                step.is_watched = False
                raise errors.Reverted(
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
    def _insert_workaround(
        self, step: ActionStep, target: Target, workaround: Workaround, current: LiveRecord
    ) -> None:
        """Add steps before and after this one, so that the scheduler accepts its edit."""
        earlier = self.entry.steps.filter(position=step.position - 1).first()
        if earlier and earlier.edit == workaround.first:  # The workaround was already tried.
            if earlier.outcome == ActionOutcome.FAILED:
                return step.give_up(ActionOutcome.SKIPPED, "")
            raise Conflict(f"{target} has gone back to a state in which it cannot be edited.")
        start, previous = steps.free_positions(step, 1, len(workaround.then)), None
        # Offset 1 is the step itself. Each clean-up step reverts the step added before it.
        for offset, edit in [(0, workaround.first), *enumerate(workaround.then, 2)]:
            change = self.live.adapter.actor.plan(edit, current.record, self.context.cluster_state)
            previous = self.entry.add_step(
                start + offset,
                target,
                edit,
                is_required=False,
                is_workaround=True,
                reverts=previous,
                expected=None if previous else change.mark,
                **steps.change_columns(change),
            )
        return None


@contextmanager
def action_lease(cluster: Cluster, wait: timedelta) -> Iterator[Lease | None]:
    """Hold the cluster's action lease. Yield None if another action keeps it beyond `wait`."""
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


@contextmanager
def open_runner(
    entry: AuditEntry, lease: Lease, context: PlanningContext | None = None
) -> Iterator[ActionRunner]:
    """Yield a runner for the action, and close its connection to the cluster afterwards."""
    with LiveCluster(entry.installation, lease) as live:
        yield ActionRunner(entry, live, lease, context or PlanningContext(entry.installation))


def continue_action(entry: AuditEntry) -> None:
    """Run the action's next steps if the lease is free. If not, they run after the next poll."""
    with suppress(LeaseLost), action_lease(entry.cluster, timedelta()) as lease:
        entry = AuditEntry.objects.get(pk=entry.pk)
        if lease is None or entry.outcome not in UNDER_WAY:
            return
        with open_runner(entry, lease) as runner:
            runner.advance()
        lease.release()
        poll_if_changed(runner)


def poll_if_changed(runner: ActionRunner) -> bool:
    """Poll if a step was run, and tell whether the stored state now shows its result."""
    if not runner.needs_poll:
        poll_if_due_changes_differ(runner.entry)
        return False
    return poll_now(runner.entry.cluster, runner.versions)


def poll_if_due_changes_differ(entry: AuditEntry) -> None:
    """Poll if a step was planned, failed or was cancelled, since that can change what blocks."""
    installation = Installation(Cluster.objects.get(pk=entry.cluster_id), entry.adapter)
    if installation.cluster.is_interrupted:  # The poll would only keep the user waiting.
        return
    if find_due_changes(installation) != installation.setup.due_changes:
        poll_now(installation.cluster)


def poll_now(cluster: Cluster, at_least: dict[Kind, int] | None = None) -> bool:
    """Poll briefly, up to the resourceVersions in `at_least`. Tell whether the poll worked."""
    polled = poll(cluster, wait=_WAIT_FOR_OTHER_POLL, at_least=at_least, budget=_POLL_SECONDS)
    return polled and not cluster.is_interrupted
