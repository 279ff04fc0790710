"""The audit trail. It is also the list of what is still to be done, so that outlives a restart."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models, transaction
from django.utils import timezone
from msgspec import Struct

from dashboard.domain.edits import Edit
from dashboard.models.clusters import Cluster, ClusterObject
from dashboard.models.fields import as_stored, record_field
from dashboard.models.queues import Queue
from dashboard.models.workloads import Workload
from dashboard.schedulers.changes import Change

Target = Queue | Workload


class Outcome(models.TextChoices):
    SCHEDULED = "scheduled"  # Of a step: its turn has not come.
    RUNNING = "running"
    UNKNOWN = "unknown"  # Until the answer is in, or a poll tells.
    PENDING = "pending"  # The cluster took the request, and has not yet acted on it.
    SUCCEEDED = "succeeded"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    PARTIAL = "partial"  # Some steps failed, and others stand.
    FAILED = "failed"


UNDER_WAY = (Outcome.SCHEDULED, Outcome.RUNNING)


class Sent(Struct, omit_defaults=True):
    """One request."""

    method: str
    path: str
    body: Any
    at: datetime
    dry_run: bool = False
    outcome: str = Outcome.UNKNOWN.value
    message: str = ""

    @property
    def body_text(self) -> str:
        return as_stored(self.body)


class _OnTarget(models.Model):
    queue = models.ForeignKey(Queue, models.PROTECT, null=True, related_name="+")
    workload = models.ForeignKey(Workload, models.SET_NULL, null=True, related_name="+")
    setting = models.TextField()
    before = models.TextField()
    after = models.TextField()
    message = models.TextField(default="")

    class Meta:
        abstract = True

    @property
    def target(self) -> Target | None:
        return self.queue or self.workload


def target_columns(target: Target | None) -> dict[str, Any]:
    return {"queue" if isinstance(target, Queue) else "workload": target}


class AuditEntry(ClusterObject, _OnTarget):
    """One attempt to change a cluster. It is written before the first request that could."""

    who = models.TextField()  # A name, so that the entry outlives the user.
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    when = models.DateTimeField(default=timezone.now)
    what = models.TextField()
    why = models.TextField()
    identity = models.TextField(default="")  # Who the cluster took us for.
    outcome = models.TextField(choices=Outcome, default=Outcome.RUNNING, db_index=True)
    starts_at = models.DateTimeField(null=True)  # Where nobody waits for its start.
    until = models.DateTimeField(null=True)
    awaits_undo = models.BooleanField(default=False, db_index=True)
    concerns = models.ForeignKey("self", models.SET_NULL, null=True, related_name="sequels")
    request_id = models.TextField(default="")

    class Meta:
        verbose_name_plural = "audit entries"

    def __str__(self) -> str:
        return f"{self.who}: {self.what} {self.subject}"

    @property
    def subject(self) -> str:
        return super().__str__()

    @property
    def is_under_way(self) -> bool:
        return self.outcome in UNDER_WAY

    @property
    def next_at(self) -> datetime | None:
        """When it is next due by the clock."""
        return (
            self.starts_at
            if self.outcome == Outcome.SCHEDULED
            else self.until
            if self.awaits_undo
            else None
        )

    @property
    def is_overdue(self) -> bool:
        return (
            self.next_at is not None
            and (timezone.now() - self.next_at).total_seconds() > settings.STALE_SECONDS
        )

    @property
    def has_begun(self) -> bool:
        """From then on, a passing fault only delays it."""
        return bool(self.starts_at) or self.steps.filter(outcome=Outcome.SUCCEEDED).exists()

    def sum_up(self) -> None:
        """Takes its outcome from its steps."""
        steps = list(self.steps.order_by("position").defer("requests"))
        self.outcome = _overall(steps, self.starts_at is not None)
        failures = [each for each in steps if each.outcome == Outcome.FAILED and each.message]
        telling = (each for each in steps if each.outcome != Outcome.SUCCEEDED and each.message)
        first = next(iter(failures or telling), None) or steps[0]
        is_of_several = len({(each.queue_id, each.workload_id) for each in steps}) > 1
        self.message = f"{first.target}: " * bool(is_of_several and first.message) + first.message
        self.save(update_fields=["outcome", "message"])


class Step(_OnTarget):
    """One edit of one object."""

    entry = models.ForeignKey(AuditEntry, models.CASCADE, related_name="steps")
    position = models.IntegerField()
    uid = models.TextField()  # An object that is made again under its name is not touched.
    edit = record_field(Edit)
    is_vital = models.BooleanField(default=True)  # If it fails, the action is taken back.
    is_detour = models.BooleanField(default=False)  # It only clears the way for another.
    # It is taken only while that step stands.
    answers = models.ForeignKey("self", models.SET_NULL, null=True, related_name="answered_by")
    expected = models.TextField(null=True)  # noqa: DJ001  The setting's mark, if that is to be checked.
    outcome = models.TextField(choices=Outcome, default=Outcome.SCHEDULED)
    changed_at = models.DateTimeField(default=timezone.now)
    requests = record_field(list[Sent], default=list)
    is_watched = models.BooleanField(default=False, db_index=True)  # A poll may settle it.
    undo: Edit | None = record_field(Edit, null=True)
    left = models.TextField(default="")  # The setting's mark afterwards.
    version = models.BigIntegerField(default=0)  # The object's, by then.
    stands = models.BooleanField(default=False, db_index=True)  # Nobody has changed it since.

    def __str__(self) -> str:
        return f"{self.edit.action} {self.target}"

    @property
    def tidies_up(self) -> bool:
        """After another step of the same action."""
        return self.answers is not None and self.answers.entry_id == self.entry_id

    @property
    def is_in_detour(self) -> bool:
        before = self.entry.steps.filter(position=self.position - 1, is_detour=True, answers=None)
        return self.is_detour or before.exists()

    @property
    def is_gone(self) -> bool:
        """By the last poll."""
        target = self.target
        return not target or bool(target.deleted_at) or target.record.uid != self.uid

    @property
    def may_have_arrived(self) -> bool:
        return any(not each.dry_run and each.outcome != Outcome.FAILED for each in self.requests)

    def rivals(self) -> models.QuerySet["Step"]:
        """Those that stand for the same setting of the same object."""
        same = Step.objects.filter(stands=True, uid=self.uid, setting=self.setting)
        return same.filter(queue=self.queue_id, workload=self.workload_id).exclude(pk=self.pk)

    def end(self, outcome: Outcome, message: str = "") -> None:
        self.outcome, self.message, self.changed_at = outcome, message, timezone.now()
        self.save()

    @transaction.atomic
    def succeed(self, found: Change, version: int, message: str = "") -> None:
        """`found` is planned anew from the object as it has become."""
        self.rivals().filter(entry=self.entry_id).update(undo=None)
        self.rivals().update(stands=False)
        self.after, self.left, self.version = found.before, found.mark, version
        self.stands, self.is_watched = True, False
        if self.tidies_up:
            self.undo = None
        self.end(Outcome.SUCCEEDED, message)
        if not self.tidies_up:
            same = {"queue": self.queue_id, "setting": self.setting}
            AuditEntry.objects.filter(pk=self.entry_id, **same).update(after=self.after)


class ActionLease(models.Model):
    """Actions on a cluster take turns. One that is under way while this is free has crashed."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    lease_holder = models.TextField(default="")
    lease_ends_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.lease_holder


def _overall(steps: list[Step], is_timed: bool) -> Outcome:
    outcomes = {each.outcome for each in steps}
    for doubt in (Outcome.UNKNOWN, Outcome.PENDING):
        if doubt in outcomes:
            return doubt
    if Outcome.SCHEDULED in outcomes:
        return Outcome.SCHEDULED if is_timed and len(outcomes) == 1 else Outcome.RUNNING
    own = {each.pk for each in steps}
    done = [each for each in steps if each.outcome == Outcome.SUCCEEDED]
    taken_back = {each.answers_id for each in done}
    has_lasting = any(
        not (each.is_detour or each.pk in taken_back or each.answers_id in own) for each in done
    )
    if Outcome.FAILED in outcomes:
        return Outcome.PARTIAL if has_lasting else Outcome.FAILED
    if Outcome.CANCELLED in outcomes:
        return Outcome.CANCELLED
    if has_lasting:
        return Outcome.SUCCEEDED
    return Outcome.UNCHANGED if Outcome.UNCHANGED in outcomes else Outcome.SKIPPED
