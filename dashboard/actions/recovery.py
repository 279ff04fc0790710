"""Finishes or rolls back what a crash or a lost answer has left half done."""

from contextlib import suppress

from django.db import transaction
from django.db.models import QuerySet

from dashboard.actions.errors import ActionError
from dashboard.actions.live import Live
from dashboard.actions.planner import Surroundings
from dashboard.actions.running import Run
from dashboard.collect.lease import Lease
from dashboard.models import AuditEntry, Cluster, Outcome, Step


def recover(cluster: Cluster, lease: Lease) -> None:
    """Call it with the cluster's lease, before an action starts. It waits for no job or refusal."""
    unanswered = Step.objects.filter(
        entry__cluster=cluster, is_watched=True, outcome=Outcome.UNKNOWN
    )
    for step in unanswered.order_by("pk"):
        # If that fails, the step is settled by whatever next reads its object.
        with suppress(ActionError), Live(step.entry.installation, lease) as live:
            if step.target:
                Run(step.entry, live, lease, Surroundings(step.entry.installation)).read(
                    step.target, step.uid
                )
    close_interrupted(cluster)
    for entry in AuditEntry.objects.filter(cluster=cluster, outcome=Outcome.RUNNING).order_by("pk"):
        following = entry.steps.filter(outcome=Outcome.SCHEDULED).order_by("position").first()
        if following is None or not following.is_urgent:
            continue
        if following.is_in_detour or entry.has_changed_something:
            with Live(entry.installation, lease) as live:
                Run(entry, live, lease, Surroundings(entry.installation)).advance(only_urgent=True)


def has_interrupted(cluster: Cluster) -> bool:
    return _between_steps(cluster).exists() or _unprepared(cluster).exists()


def close_interrupted(cluster: Cluster) -> None:
    """Give each action whose process has died the outcome that its steps show."""
    for entry in _between_steps(cluster):
        entry.sum_up()
    for entry in _unprepared(cluster):
        _drop(entry)


def _between_steps(cluster: Cluster) -> QuerySet[AuditEntry]:
    unknown = AuditEntry.objects.filter(cluster=cluster, outcome=Outcome.UNKNOWN)
    return unknown.exclude(steps__outcome=Outcome.UNKNOWN)


def _unprepared(cluster: Cluster) -> QuerySet[AuditEntry]:
    """Once it is prepared, a window is `scheduled`, and any other action takes its first step."""
    running = AuditEntry.objects.filter(cluster=cluster, outcome=Outcome.RUNNING)
    return running.exclude(steps__outcome__in=set(Outcome) - {Outcome.SCHEDULED})


@transaction.atomic
def _drop(entry: AuditEntry) -> None:
    """Whoever asked for it got no answer, and may have done something else since."""
    entry.outcome, entry.awaits_undo = Outcome.FAILED, False
    entry.message = "Queuedeck stopped before it had changed anything."
    entry.save()
    entry.steps.update(outcome=Outcome.SKIPPED)
