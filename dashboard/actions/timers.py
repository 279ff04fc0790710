"""What falls due while nobody waits: windows, undos, and the rest of longer actions."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from dashboard.actions import running
from dashboard.actions.steps import add_reversal, left_alone
from dashboard.actions.withdrawal import withdraw
from dashboard.domain.edits import Action
from dashboard.models import AuditEntry, Cluster, Outcome
from dashboard.models.audit import UNDER_WAY
from dashboard.queries.audit import undoable


def catch_up(cluster: Cluster) -> None:
    """To be called after each poll. It writes nothing unless something is due."""
    if not (settings.ALLOW_ACTIONS and withdraw(cluster)):
        return
    now, entries = timezone.now(), AuditEntry.objects.filter(cluster=cluster)
    unfinished = entries.filter(outcome__in=UNDER_WAY).exclude(starts_at__gt=now)
    is_at_rest = ~Q(outcome__in=UNDER_WAY) & ~Q(steps__is_watched=True)
    expired = entries.filter(awaits_undo=True, until__lte=now)
    cut_off = entries.filter(outcome=Outcome.UNKNOWN).exclude(steps__outcome=Outcome.UNKNOWN)
    # Once it is prepared, a window is `scheduled`, and any other action takes its first step.
    taken = set(Outcome) - {Outcome.SCHEDULED}
    unprepared = entries.filter(outcome=Outcome.RUNNING).exclude(steps__outcome__in=taken)
    due = (unfinished, expired, cut_off, unprepared)
    if not any(each.exists() for each in due):
        return
    with running.turn(cluster, timedelta()) as lease:
        if lease is None:
            return
        for entry in cut_off.all():  # Between two steps.
            entry.sum_up()
        for entry in unprepared.all():
            _drop(entry)
        for entry in unfinished.all():
            _drop_if_too_late(entry)
    # These go first: a window that begins as another ends takes its queues over, still paused.
    for entry in unfinished.order_by("pk"):
        running.go_on(entry)
    with running.turn(cluster, timedelta()) as lease:
        undos = (
            [_open_undo(each) for each in expired.filter(is_at_rest).order_by("until")]
            if lease
            else []
        )
    for entry in filter(None, undos):
        running.go_on(entry)


@transaction.atomic
def _drop(entry: AuditEntry) -> None:
    """Whoever asked for it got no answer, and may have done something else since."""
    entry.outcome, entry.awaits_undo = Outcome.FAILED, False
    entry.message = "Queuedeck stopped before it had changed anything."
    entry.save()
    entry.steps.update(outcome=Outcome.SKIPPED)


@transaction.atomic
def _drop_if_too_late(entry: AuditEntry) -> None:
    waiting = entry.steps.filter(outcome=Outcome.SCHEDULED)
    if entry.until and entry.until <= timezone.now() and entry.what != Action.MOVE:
        waiting.exclude(answers__entry=entry).update(
            outcome=Outcome.SKIPPED, message="Its time was over before this could be done."
        )
        entry.sum_up()


@transaction.atomic
def _open_undo(entry: AuditEntry) -> AuditEntry | None:
    entry.awaits_undo = False
    entry.save()
    made = entry.steps.filter(Q(outcome=Outcome.SUCCEEDED) | Q(stands=True), undo__isnull=False)
    is_undone = entry.sequels.filter(what=Action.UNDO, outcome=Outcome.SUCCEEDED).exists()
    if is_undone or not (steps := list(made.order_by("-position"))):
        return None
    own = AuditEntry.objects.create(
        **entry.naming_columns,
        queue=entry.queue,
        who=entry.who,
        user_id=entry.user_id,
        what=Action.UNDO,
        why=f"Its time was up: {entry.why}",
        setting=entry.setting,
        before=entry.after,
        after=entry.before,
        starts_at=entry.until,
        concerns=entry,
    )
    to_undo = undoable(entry)
    changed = next((each for each in steps if not each.stands), steps[0])
    for position, step in enumerate(steps):
        if (reversal := add_reversal(own, position, step)) and step not in to_undo:
            reversal.end(Outcome.SKIPPED, left_alone(changed if step.stands else step))
    own.sum_up()
    return own
