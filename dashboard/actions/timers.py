"""Runs the steps that fall due later, and cancels those whose owner has lost the right to them."""

from datetime import timedelta
from functools import cache

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet

from dashboard.actions import apply, plans, rights, running
from dashboard.actions.catalog.undo import Cancel, Undo
from dashboard.actions.planner import PlanningContext
from dashboard.actions.steps import cancel_remaining, change_columns, save_planned_steps
from dashboard.collect import intents
from dashboard.domain.intents import Transfer
from dashboard.models import ActionOutcome, AuditEntry, Cluster
from dashboard.models.audit import UNDER_WAY, target_columns
from dashboard.queries.access import Access
from dashboard.queries.audit import undoable_steps


def unauthorized_entries(entries: QuerySet[AuditEntry]) -> list[AuditEntry]:
    """Return the scheduled actions whose users are no longer allowed to do them.

    An action that has begun is not among them: it is finished and undone, whoever requested it."""
    access_for = cache(Access)

    def is_authorized(entry: AuditEntry) -> bool:
        if entry.user is None:
            return False
        access = access_for(entry.user)
        if access.may_act(entry.cluster):
            return True
        if not entry.kubernetes_user:
            return False
        needed = (right for _, right in Cancel.needed_rights(entry))  # These cover all its steps.
        return not rights.lacks_rights(access, entry.cluster, needed)

    not_begun = entries.filter(outcome=ActionOutcome.SCHEDULED, concerns=None)
    return [
        entry
        for entry in not_begun.select_related("user", "cluster")
        if not is_authorized(entry) and not entry.steps.filter(is_watched=True).exists()
    ]


def cancel_unauthorized(cluster: Cluster) -> bool:
    """Cancel the scheduled actions whose users have lost the right to them.

    Return False if another action holds the lease, so that they are left for the next poll."""
    entries = AuditEntry.objects.filter(cluster=cluster)
    if not unauthorized_entries(entries):
        return True
    with running.action_lease(cluster, timedelta()) as lease:
        if lease is None:
            return False
        for entry in unauthorized_entries(entries):
            _cancel(entry)
        return True


@transaction.atomic
def _cancel(entry: AuditEntry) -> None:
    why = f"{entry.who} no longer has the right to do it."
    AuditEntry.objects.create(
        **entry.naming_columns,
        **target_columns(entry.target),
        who="Queuedeck itself",
        what=Cancel.name,
        why=why,
        concerns=entry,
        **cancel_remaining(entry, why),
    )


def run_due_actions(cluster: Cluster) -> None:
    """Run the steps and timed undos that are due, after each poll. If none is, write nothing."""
    if not (settings.ALLOW_ACTIONS and cancel_unauthorized(cluster)):
        return
    now, entries = cluster.now_for_actions(), AuditEntry.objects.filter(cluster=cluster)
    unfinished = entries.filter(outcome__in=UNDER_WAY).exclude(starts_at__gt=now)
    is_idle = ~Q(outcome__in=UNDER_WAY) & ~Q(steps__is_watched=True)
    # The timer also waits for a manual undo that is under way, since that may be rolled back.
    is_idle &= ~Q(sequels__outcome__in=UNDER_WAY) & ~Q(sequels__steps__is_watched=True)
    expired = entries.filter(awaits_undo=True, until__lte=now)
    if not (unfinished.exists() or expired.exists() or apply.has_interrupted(cluster)):
        return
    with running.action_lease(cluster, timedelta()) as lease:
        if lease is None:
            return
        apply.close_interrupted(cluster)
        for entry in unfinished.all():
            _skip_if_expired(entry)
    # Steps go before undos, so that queues stay paused if one window begins as another ends.
    for entry in unfinished.order_by("pk"):
        running.continue_action(entry)
    for pk in expired.filter(is_idle).order_by("until", "pk").values_list("pk", flat=True):
        with running.action_lease(cluster, timedelta()) as lease:
            due = expired.filter(is_idle, pk=pk).first() if lease else None
            undo = _create_undo(due) if due else None
        if undo:
            running.continue_action(undo)


@transaction.atomic
def _skip_if_expired(entry: AuditEntry) -> None:
    """Skip an expired action's steps, except a loan's, which can only return as a whole."""
    if entry.until and entry.until <= entry.cluster.now_for_actions():
        waiting = entry.steps.filter(outcome=ActionOutcome.SCHEDULED).exclude(reverts__entry=entry)
        late = [step.pk for step in waiting if not isinstance(step.intent, Transfer)]
        message = "Its time was over before this could be done."
        waiting.filter(pk__in=late).update(outcome=ActionOutcome.SKIPPED, message=message)
        entry.sum_up()


def _create_undo(entry: AuditEntry) -> AuditEntry | None:
    """Create the audit entry of a timed undo, with a skipped step for what cannot be reverted."""
    with intents.locked(entry.cluster_id):
        entry.awaits_undo = False
        entry.save(update_fields=["awaits_undo"])
        intents.forget_overridden(entry)
        plan = None
        if undoable_steps(entry):
            context = PlanningContext(entry.installation)
            plan = plans.build_plan(Undo(entry, reason=entry.why), context)
        else:
            intents.keep(entry)
        overridden_steps = list(entry.steps.exclude(ended_because="").order_by("-position"))
        if not (plan or overridden_steps):
            return None
        reversal = {"setting": entry.setting, "before": entry.after, "after": entry.before}
        undo = AuditEntry.objects.create(
            **entry.naming_columns,
            queue=entry.queue,
            to_queue=entry.to_queue,
            who=entry.who,
            user_id=entry.user_id,
            what=Undo.name,
            why=f"Its time was up: {entry.why}",
            starts_at=entry.until,
            concerns=entry,
            **(change_columns(plan.change) if plan else reversal),
        )
        steps = save_planned_steps(undo, plan.steps if plan else [])
        reverted = {step.reverts_id for step in steps}
        for step in overridden_steps:
            if step.pk not in reverted and (skipped := step.add_reversal(undo)):
                skipped.end(ActionOutcome.SKIPPED, step.ended_because)
        undo.sum_up()
        return undo
