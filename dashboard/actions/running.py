"""Takes the steps of an action, from wherever it has got to. Each is noted before it is sent."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from dashboard.actions.errors import (
    ActionError,
    Busy,
    Changed,
    Conflict,
    Gone,
    OutcomeUnknown,
    PutBack,
    Unavailable,
)
from dashboard.actions.live import Call, Found, Live
from dashboard.actions.plans import changed_meanwhile
from dashboard.actions.recipes import Surroundings
from dashboard.actions.shrink_wait import watch
from dashboard.actions.steps import (
    add_step,
    give_up,
    is_worth_retrying,
    left_alone,
    make_room,
    take_over,
    words_of,
)
from dashboard.collect.lease import Lease, LeaseLost
from dashboard.collect.poll import poll
from dashboard.domain.edits import Action
from dashboard.kube.errors import Outdated
from dashboard.kube.kinds import Kind
from dashboard.models import ActionLease, AuditEntry, Cluster, Outcome, Step
from dashboard.models.audit import UNDER_WAY, Sent, Target
from dashboard.models.editions import changing_edition
from dashboard.schedulers.changes import Change, Detour

CONTROLLER_SECONDS = 5  # One that is well takes a fraction of a second.
_STINT_SECONDS = 20  # The steps that are left by then follow after the next poll.
_ATTEMPTS = 8
_WAIT_FOR_RUNNING_POLL = timedelta(seconds=10)
_POLL_BUDGET_SECONDS = 30  # Someone may be waiting for the answer.
_MOST_REQUESTS = 40  # Of one step, which may be tried for days.


@dataclass
class Run:
    """One stint of work on one action, under the cluster's lease."""

    entry: AuditEntry
    live: Live
    lease: Lease
    around: Surroundings
    error: ActionError | None = None  # The first that made a step fail, or left it in doubt.
    versions: dict[Kind, int] = field(default_factory=dict)  # Those that we have read or written.
    has_news: bool = False  # A poll would find something that we have not stored.
    has_sent: bool = False  # Something other than a dry run.
    put_off: set[int] = field(default_factory=set)  # The steps that wait for the next stint.

    def advance(self) -> None:
        stop = time.monotonic() + _STINT_SECONDS
        steps = self.entry.steps.order_by("position")
        in_doubt = steps.filter(is_watched=True, outcome__in=(Outcome.UNKNOWN, Outcome.PENDING))
        try:
            while time.monotonic() < stop and not in_doubt.exists():
                step = steps.filter(outcome=Outcome.SCHEDULED).exclude(pk__in=self.put_off).first()
                if step is None or not self._take(step):
                    break
        finally:
            self.entry.refresh_from_db()
            self.entry.sum_up()

    def send(self, step: Step, call: Call) -> None:
        sent = Sent(call.method, call.path, call.body, timezone.now(), call.is_dry)
        step.requests = [*step.requests[1 - _MOST_REQUESTS :], sent]
        if not call.is_dry:
            step.outcome, step.is_watched = Outcome.UNKNOWN, True
        with transaction.atomic():
            self.lease.renew()
            step.end(Outcome(step.outcome), step.message)
            if not call.is_dry:
                AuditEntry.objects.filter(pk=step.entry_id).update(outcome=Outcome.UNKNOWN)
        self.has_sent |= not call.is_dry
        try:
            self.live.send(call)
            sent.outcome = Outcome.SUCCEEDED
        except OutcomeUnknown as error:
            sent.message = str(error)
            raise
        except (ActionError, Outdated) as error:
            sent.outcome, sent.message = Outcome.FAILED, str(error)
            step.outcome, step.is_watched = Outcome.SCHEDULED, False
            raise
        finally:
            step.save()

    def _take(self, step: Step) -> bool:
        """Tells whether to go on."""
        if step.answers and not step.answers.stands:
            is_moot = step.tidies_up and step.answers.outcome != Outcome.SUCCEEDED
            give_up(step, Outcome.SKIPPED, "" if is_moot else left_alone(step))
            return True
        if step.edit.action == Action.WAIT:
            return watch(step, self.around)
        try:
            self._carry_out(step)
            self.has_news = True
        except OutcomeUnknown as error:
            self.error = self.error or error
            step.end(Outcome.UNKNOWN, str(error))
        except ActionError as error:
            if is_worth_retrying(step, error):
                step.is_watched = False
                step.end(Outcome.SCHEDULED, f"{error} It is tried again after each poll.")
                self.put_off.add(step.pk)
                return not (isinstance(error, Unavailable) or step.is_vital or step.is_in_detour)
            is_left_alone = isinstance(error, Changed | Gone) and (
                step.answers or not step.is_vital
            )
            self.error = self.error or (None if is_left_alone else error)
            step.is_watched = False
            give_up(step, Outcome.SKIPPED if is_left_alone else Outcome.FAILED, str(error))
        return True

    def _carry_out(self, step: Step) -> None:
        """A new status is no conflict, so it tries again; a new value of the setting is one."""
        if (target := step.target) is None:
            raise Conflict("Its workload is no longer stored.")
        self._note_identity()
        for _ in range(_ATTEMPTS):
            found, change = self._look(step, target)
            step.setting, step.before, step.after = change.setting, change.before, change.after
            if change.is_in_force and step.may_have_arrived:
                return step.succeed(change, found.version)
            answered = (
                step.answers if step.answers and step.answers.setting == change.setting else None
            )
            expected = answered.left if answered else step.expected
            if expected not in (None, change.mark):
                raise Changed(changed_meanwhile(target, change))
            if change.is_in_force:
                return take_over(step)
            if change.refusal:
                raise Conflict(change.refusal)
            if change.detour:
                return self._go_round(step, target, change.detour, found)
            if change.trial:
                self.send(step, self.live.prepare(change.trial))
            step.undo, step.message = change.undo, ""
            version = self.live.written_to(change.request, found).resource_version
            try:
                self.send(step, self.live.prepare(change.request, version))
            except Outdated:
                continue
            return self._read_back(step, target, change)
        raise Busy(f"{target} changed each time that the patch was sent. Try again.")

    def _note_identity(self) -> None:
        if not self.entry.identity:
            self.entry.identity = self.live.identity
            self.entry.save(update_fields=["identity"])

    def _look(self, step: Step, target: Target) -> tuple[Found, Change]:
        found = self.live.read(target, step.uid)
        actor, record = self.live.adapter.actor, self.around.take(target, found.record)
        kind = actor.place(record).kind
        self.versions[kind] = max(found.version, self.versions.get(kind, 0))
        return found, actor.plan(step.edit, record, self.around.inventory)

    def _read_back(self, step: Step, target: Target, sent: Change) -> None:
        give_up_at = time.monotonic() + CONTROLLER_SECONDS
        while True:
            try:
                found, change = self._look(step, target)
            except Conflict:
                raise
            except ActionError as error:
                raise OutcomeUnknown(
                    f"The change was accepted, but could not be read back. {error}"
                ) from error
            if change.is_in_force or sent.shows_nothing:
                return step.succeed(change, found.version)
            if not sent.is_delayed:
                raise PutBack(
                    f"The change was accepted, but {change.setting} is {change.before}: "
                    "something has put it back."
                )
            if time.monotonic() >= give_up_at:
                return step.end(
                    Outcome.PENDING,
                    f"The cluster took the request, but {target} is not {change.result} yet: its "
                    f"{change.setting} is still {change.before}. That can follow later. If it does "
                    f"not, check that {self.live.adapter.title}'s controller is running.",
                )
            time.sleep(0.2)

    @transaction.atomic
    def _go_round(self, step: Step, target: Target, detour: Detour, found: Found) -> None:
        earlier = self.entry.steps.filter(position=step.position - 1).first()
        if earlier and earlier.edit == detour.first:
            if earlier.outcome == Outcome.FAILED:
                return give_up(step, Outcome.SKIPPED, "")
            raise Conflict(f"{target} has gone back to a state in which it cannot be edited.")
        start, last = make_room(step, 1, len(detour.then)), None
        for offset, edit in [(0, detour.first), *enumerate(detour.then, 2)]:
            change = self.live.adapter.actor.plan(edit, found.record, self.around.inventory)
            last = add_step(
                self.entry,
                start + offset,
                target,
                edit,
                is_vital=False,
                is_detour=True,
                answers=last,
                expected=None if last else change.mark,
                **words_of(change),
            )
        return None


@contextmanager
def turn(cluster: Cluster, wait: timedelta) -> Iterator[Lease | None]:
    """None if another action keeps the cluster for longer than that."""
    ActionLease.objects.get_or_create(cluster=cluster)
    lease = Lease(ActionLease.objects.filter(cluster=cluster))
    try:
        if lease.acquire(wait):
            with changing_edition(cluster):
                yield lease
        else:
            yield None
    finally:
        lease.release()


def go_on(entry: AuditEntry) -> None:
    """With nobody waiting. If it cannot now, it can after the next poll."""
    with suppress(LeaseLost), turn(entry.cluster, timedelta()) as lease:
        entry = AuditEntry.objects.get(pk=entry.pk)
        if lease is None or entry.outcome not in UNDER_WAY:
            return
        with Live(entry.installation, lease) as live:
            run = Run(entry, live, lease, Surroundings(entry.installation))
            run.advance()
        lease.release()
        show_result(run)


def show_result(run: Run) -> bool:
    """Polls if a step was taken, and tells whether what we store now shows it."""
    if not run.has_news:
        return False
    cluster = run.entry.cluster
    polled = poll(
        cluster, wait=_WAIT_FOR_RUNNING_POLL, at_least=run.versions, budget=_POLL_BUDGET_SECONDS
    )
    return polled and not cluster.is_interrupted
