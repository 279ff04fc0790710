"""Carries an action out, and leaves an audit entry however that ends."""

import time
from datetime import timedelta
from typing import NamedTuple

from dashboard.actions.errors import ActionError, ClusterFailed, Conflict
from dashboard.actions.live import LiveQueue, open_live
from dashboard.actions.plans import Plan, live_plan, stored_plan
from dashboard.collect.poll import poll
from dashboard.kube.errors import KubeError, NoAnswer, Outdated, ServerFailed
from dashboard.models import AuditEntry, Outcome, Queue
from dashboard.queries.access import Access
from dashboard.schedulers.protocol import Change, Command

MOST_REASON = 500
_WAIT_FOR_RUNNING_POLL = timedelta(seconds=10)
_POLL_BUDGET_SECONDS = 30  # Someone is waiting for the answer.
_ATTEMPTS = 8
CONTROLLER_SECONDS = 5  # One that is well takes a fraction of a second.


class Result(NamedTuple):
    plan: Plan
    entry: AuditEntry
    found: Change  # Planned anew from the object as it was read back.
    is_polled: bool  # What we store shows the result.


class _OutcomeUnknown(ClusterFailed):
    pass


def apply(
    access: Access, queue: Queue, action: str, reason: str, expected: str | None = None
) -> Result:
    plan = stored_plan(access, queue, action)
    if plan.obstacle:
        raise plan.obstacle
    entry = AuditEntry.objects.create(
        queue=queue,
        who=access.user.get_username(),
        what=action,
        why=reason,
        setting=plan.change.setting,
        before=plan.change.before,
        after=plan.change.after,
    )
    try:
        with open_live(queue, plan.change.kind) as live:
            entry.identity = live.identity
            plan, _ = live_plan(plan, live, expected)
            entry.before = plan.change.before
            live.try_out(plan.change)
            if not plan.changes_nothing:
                _send(plan, live)
            found, version = _read_back(plan, live)
        if found.is_in_force:
            entry.outcome = Outcome.UNCHANGED if plan.changes_nothing else Outcome.SUCCEEDED
            entry.after = found.before
            if plan.changes_nothing:
                entry.message = " ".join(plan.warnings)
        else:
            entry.outcome = Outcome.PENDING
            entry.message = (
                f"The cluster took the request, but {queue} is not {found.result} yet: its "
                f"{found.setting} is still {found.before}. That can follow later. If it does not, "
                f"check that {queue.rules.title}'s controller is running."
            )
    except ActionError as error:
        entry.outcome = Outcome.UNKNOWN if isinstance(error, _OutcomeUnknown) else Outcome.FAILED
        entry.message = str(error)
        raise
    finally:
        entry.save()
    polled = poll(
        queue.cluster,
        wait=_WAIT_FOR_RUNNING_POLL,
        at_least={plan.change.kind: version},
        budget=_POLL_BUDGET_SECONDS,
    )
    return Result(plan, entry, found, polled and not queue.cluster.is_interrupted)


def _send(plan: Plan, live: LiveQueue) -> None:
    """A new status is no conflict, so it tries again; a new value of the setting is one."""
    for _ in range(_ATTEMPTS):
        _same, version = live_plan(plan, live, plan.expected)
        try:
            return live.send(plan.change, version)
        except Outdated:
            continue
        except (NoAnswer, ServerFailed) as error:
            raise _OutcomeUnknown(f"The change may or may not have arrived. {error}") from error
    raise Conflict(f"{plan.queue} changed each time that the patch was sent. Try again.")


def _read_back(plan: Plan, live: LiveQueue) -> tuple[Change, int]:
    """With the object's version."""
    awaits_controller = isinstance(plan.change.request, Command) and not plan.changes_nothing
    give_up = time.monotonic() + CONTROLLER_SECONDS
    while True:
        try:
            record, version = live.read()
        except KubeError as error:
            raise _OutcomeUnknown(
                f"The change was accepted, but could not be read back. {error}"
            ) from error
        found = plan.change_from(record)
        if not (found.is_in_force or awaits_controller):
            raise Conflict(
                f"The change was accepted, but {found.setting} is {found.before}: "
                "something has put it back."
            )
        if found.is_in_force or time.monotonic() >= give_up:
            return found, version
        time.sleep(0.2)
