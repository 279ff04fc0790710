"""Finishes or rolls back what a crash or a lost answer has left half done."""

from contextlib import suppress

from django.db import transaction
from django.db.models import QuerySet

from dashboard.actions.errors import ActionError
from dashboard.actions.live import LiveCluster
from dashboard.actions.planner import PlanningContext
from dashboard.actions.running import ActionRunner
from dashboard.collect.lease import Lease
from dashboard.models import ActionOutcome, AuditEntry, Cluster, Step


def recover(cluster: Cluster, lease: Lease) -> None:
    """Call it with the cluster's lease, before an action starts. It waits for no job or refusal."""
    unanswered = Step.objects.filter(
        entry__cluster=cluster, is_watched=True, outcome=ActionOutcome.UNKNOWN
    )
    for step in unanswered.order_by("pk"):
        # If that fails, the step is settled by whatever next reads its object.
        with suppress(ActionError), LiveCluster(step.entry.installation, lease) as live:
            if step.target:
                ActionRunner(
                    step.entry, live, lease, PlanningContext(step.entry.installation)
                ).read(step.target, step.uid)
    close_interrupted(cluster)
    for entry in AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.RUNNING).order_by(
        "pk"
    ):
        following = entry.steps.filter(outcome=ActionOutcome.SCHEDULED).order_by("position").first()
        if following is None or not following.is_urgent:
            continue
        if following.is_in_detour or entry.has_changed_something:
            with LiveCluster(entry.installation, lease) as live:
                ActionRunner(entry, live, lease, PlanningContext(entry.installation)).advance(
                    only_urgent=True
                )


def has_interrupted(cluster: Cluster) -> bool:
    return _between_steps(cluster).exists() or _unprepared(cluster).exists()


def close_interrupted(cluster: Cluster) -> None:
    """Give each action whose process has died the outcome that its steps show."""
    for entry in _between_steps(cluster):
        entry.sum_up()
    for entry in _unprepared(cluster):
        _drop(entry)


def _between_steps(cluster: Cluster) -> QuerySet[AuditEntry]:
    unknown = AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.UNKNOWN)
    return unknown.exclude(steps__outcome=ActionOutcome.UNKNOWN)


def _unprepared(cluster: Cluster) -> QuerySet[AuditEntry]:
    """Once it is prepared, a window is `scheduled`, and any other action takes its first step."""
    running = AuditEntry.objects.filter(cluster=cluster, outcome=ActionOutcome.RUNNING)
    return running.exclude(steps__outcome__in=set(ActionOutcome) - {ActionOutcome.SCHEDULED})


@transaction.atomic
def _drop(entry: AuditEntry) -> None:
    """Whoever asked for it got no answer, and may have done something else since."""
    entry.outcome, entry.awaits_undo = ActionOutcome.FAILED, False
    entry.message = "Queuedeck stopped before it had changed anything."
    entry.save()
    entry.steps.update(outcome=ActionOutcome.SKIPPED)
