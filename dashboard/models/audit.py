"""Defines the audit trail. It also lists what is still to be done, so that survives a restart."""

from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models, transaction
from django.db.models import Max, Q
from django.utils import timezone
from msgspec import Struct

from dashboard.database import clock
from dashboard.domain.edits import Edit
from dashboard.domain.intents import Intent, IntentOrigin, Transfer
from dashboard.models.clusters import Cluster, ClusterObject
from dashboard.models.fields import as_stored, record_field
from dashboard.models.past import TimeAwareModel
from dashboard.models.queues import Queue
from dashboard.models.workloads import Workload

Target = Queue | Workload


class ActionOutcome(models.TextChoices):
    SCHEDULED = "scheduled"  # Its turn has not come.
    RUNNING = "running"
    UNKNOWN = "unknown"  # It stays so until the answer is in, or a poll tells.
    PENDING = "pending"  # The cluster took the request, and has not yet acted on it.
    SUCCEEDED = "succeeded"
    UNCHANGED = "unchanged"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    PARTIAL = "partial"  # Some steps failed, and others stand.
    FAILED = "failed"


UNDER_WAY = (ActionOutcome.SCHEDULED, ActionOutcome.RUNNING)
IN_DOUBT = (ActionOutcome.UNKNOWN, ActionOutcome.PENDING)
OPEN = (*UNDER_WAY, *IN_DOUBT)
_HAS_EFFECT = Q(outcome=ActionOutcome.SUCCEEDED) | Q(stands=True)


class SentRequest(Struct, omit_defaults=True):
    """Records one request to the API server, and how it ended."""

    method: str
    path: str
    body: Any
    at: datetime
    dry_run: bool = False
    outcome: str = ActionOutcome.UNKNOWN.value
    message: str = ""

    @property
    def body_text(self) -> str:
        return as_stored(self.body)


class _OnTarget(TimeAwareModel):
    """Has the columns that an action and its steps share: which setting of which object changes."""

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
    """Records one action. It is written before the first request that could change the cluster."""

    who = models.TextField()  # A name, so that the entry outlives the user.
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    when = models.DateTimeField(default=timezone.now)
    what = models.TextField()
    why = models.TextField()
    identity = models.TextField(default="")  # Who the cluster took us for.
    kubernetes_user = models.TextField(default="")  # Whose RBAC rights allowed it, if no grant did.
    outcome = models.TextField(choices=ActionOutcome, default=ActionOutcome.RUNNING, db_index=True)
    starts_at = models.DateTimeField(null=True)  # Set if a timer starts it, and not a user.
    until = models.DateTimeField(null=True)
    awaits_undo = models.BooleanField(default=False, db_index=True)
    # An undo or a cancellation names the action that it is about.
    concerns = models.ForeignKey("self", models.SET_NULL, null=True, related_name="sequels")
    request_id = models.TextField(default="")
    # A move of quota names the queue that receives it.
    to_queue = models.ForeignKey(Queue, models.PROTECT, null=True, related_name="+")
    evicted = record_field(list[str], default=list)  # What a drain evicted, as NAMESPACE/NAME.

    class Meta:
        verbose_name_plural = "audit entries"

    def __str__(self) -> str:
        return f"{self.who}: {self.what} {self.subject}"

    @property
    def subject(self) -> str:
        return super().__str__()

    @property
    def noun(self) -> str:
        return "loan" if self.to_queue_id and self.until else self.what

    @property
    def is_under_way(self) -> bool:
        return self.outcome in UNDER_WAY

    @property
    def next_at(self) -> datetime | None:
        """Return when a timer is next to start it or undo it."""
        if self.outcome == ActionOutcome.SCHEDULED:
            return self.starts_at
        return self.until if self.awaits_undo else None

    @property
    def is_overdue(self) -> bool:
        limit = timedelta(seconds=settings.STALE_SECONDS)
        return self.next_at is not None and clock.now() - self.next_at > limit

    @property
    def is_timed_undo(self) -> bool:
        return bool(self.concerns_id and self.starts_at)

    @property
    def has_changed_something(self) -> bool:
        """Tell whether a step had an effect. A workaround has none: it ends where it began."""
        return self.steps.filter(_HAS_EFFECT, is_workaround=False).exists()

    @property
    def has_begun(self) -> bool:
        """Tell whether it must now be finished, so that a passing fault only delays it."""
        return bool(self.starts_at) or self.steps.filter(_HAS_EFFECT).exists()

    def sum_up(self) -> None:
        """Take the outcome and the message from its steps."""
        steps = list(self.steps.order_by("position").defer("requests"))
        self.outcome = _overall_outcome(steps, self.starts_at is not None)
        self.message = _overall_message(steps)
        self.save(update_fields=["outcome", "message"])

    def append_step(self, target: Target, edit: Edit, **columns: object) -> "ActionStep":
        last = self.steps.aggregate(last=Max("position"))["last"]
        return self.add_step(0 if last is None else last + 1, target, edit, **columns)

    def add_step(
        self, position: int, target: Target, edit: Edit, **columns: object
    ) -> "ActionStep":
        columns = {"uid": target.record.uid, **target_columns(target), **columns}
        return ActionStep.objects.create(entry=self, position=position, edit=edit, **columns)


class ActionStep(_OnTarget):
    """Records one edit of one object, as a part of an action."""

    entry = models.ForeignKey(AuditEntry, models.CASCADE, related_name="steps")
    position = models.IntegerField()
    uid = models.TextField()  # An object that is made again under its name is not touched.
    # With an intent, the edit is derived anew from all the queue's intents before it is sent.
    intent: Intent | None = record_field(Intent, null=True)  # type: ignore[arg-type]
    edit = record_field(Edit)
    is_required = models.BooleanField(default=True)  # If it fails, the action is taken back.
    is_workaround = models.BooleanField(default=False)  # It only clears the way for another.
    # This step takes that one back, and is skipped unless that one is still in force.
    reverts = models.ForeignKey("self", models.SET_NULL, null=True, related_name="reverted_by")
    # If this is set, the setting must still have this value for the step to be sent.
    expected = models.TextField(null=True)  # noqa: DJ001
    outcome = models.TextField(choices=ActionOutcome, default=ActionOutcome.SCHEDULED)
    changed_at = models.DateTimeField(default=timezone.now)
    requests = record_field(list[SentRequest], default=list)
    # A request was sent that may have arrived, or still may. The next look at the object tells.
    is_watched = models.BooleanField(default=False, db_index=True)
    undo: Edit | None = record_field(Edit, null=True)  # What takes back a step with no intent.
    left = models.TextField(default="")  # The value in which it left the setting.
    version = models.BigIntegerField(default=0)  # The object's resourceVersion afterwards.
    stands = models.BooleanField(default=False, db_index=True)  # It is in force, and can be undone.
    ended_because = models.TextField(default="")  # Why a temporary change will not come back.

    def __str__(self) -> str:
        return f"{self.edit.action} {self.target}"

    @property
    def origin(self) -> IntentOrigin:
        """Return which step an intent belongs to, and whether this one withdraws or restores it."""
        if self.reverts:
            return self.reverts.reversed_origin
        is_timed = AuditEntry.objects.filter(pk=self.entry_id, awaits_undo=True).exists()
        return IntentOrigin(self.pk, is_timed)

    @property
    def reversed_origin(self) -> IntentOrigin:
        """Return the origin of a step that takes this one back."""
        origin = self.origin
        was_withdrawn = origin.is_withdrawn
        return origin._replace(is_withdrawn=not was_withdrawn, is_restored=was_withdrawn)

    @property
    def is_temporary(self) -> bool:
        """Tell whether a timer, or a step that is still to come, is to take it back."""
        return self.entry.awaits_undo or self.reverted_by.filter(outcome__in=OPEN).exists()

    @property
    def tidies_up(self) -> bool:
        """Tell whether it takes back another step of the same action."""
        return self.reverts is not None and self.reverts.entry_id == self.entry_id

    @property
    def is_in_workaround(self) -> bool:
        workarounds = self.entry.steps.filter(is_workaround=True, reverts=None)
        return self.is_workaround or workarounds.filter(position=self.position - 1).exists()

    @property
    def is_urgent(self) -> bool:
        """Tell whether the cluster is left in a state that nobody asked for until it is taken."""
        return self.is_required or self.rolls_back_a_move or self.is_in_workaround

    @property
    def rolls_back_a_move(self) -> bool:
        return self.tidies_up and isinstance(self.intent, Transfer)

    @property
    def can_act_late(self) -> bool:
        """Tell whether it has created an object, which a controller may act on at any time."""
        return any(sent.method == "POST" and not sent.dry_run for sent in self.requests)

    @property
    def is_gone(self) -> bool:
        """Tell whether the last poll found its object deleted, or made anew."""
        target = self.target
        return not target or bool(target.deleted_at) or target.record.uid != self.uid

    def on_same_object(self) -> models.QuerySet["ActionStep"]:
        on_target = ActionStep.objects.filter(queue=self.queue_id, workload=self.workload_id)
        return on_target.filter(uid=self.uid).exclude(pk=self.pk)

    def end(self, outcome: ActionOutcome, message: str = "") -> None:
        self.outcome, self.message, self.changed_at = outcome, message, clock.now()
        self.save()

    @transaction.atomic
    def give_up(self, outcome: ActionOutcome, message: str) -> None:
        """End the step. If it is required, skip the later ones and take back the earlier ones."""
        self.end(outcome, message)
        if not self.is_required:
            return
        steps = ActionStep.objects.filter(entry=self.entry_id)
        later = steps.filter(outcome=ActionOutcome.SCHEDULED).exclude(reverts__entry=self.entry_id)
        later.update(outcome=ActionOutcome.SKIPPED)
        in_force = steps.filter(is_required=True, stands=True).order_by("-position")
        for earlier in in_force.exclude(reverted_by__entry=self.entry_id):
            earlier.add_reversal(earlier.entry)

    def add_reversal(self, entry: AuditEntry) -> "ActionStep | None":
        """Append to `entry` a step that reverts this one. Return None if nothing can revert it."""
        if not (self.target and (self.intent or self.undo)):
            return None
        same = {"intent": self.intent, "uid": self.uid, "setting": self.setting}
        columns = {**same, "before": self.after, "after": self.before}
        edit = self.undo or self.edit
        return entry.append_step(self.target, edit, is_required=False, reverts=self, **columns)


class ActionLease(TimeAwareModel):
    """Actions on a cluster take turns. One that is under way while this is free has crashed."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    lease_holder = models.TextField(default="")
    lease_ends_at = models.DateTimeField(null=True)


def _overall_outcome(steps: list[ActionStep], is_timed: bool) -> ActionOutcome:
    """Derive an action's outcome from its steps. Workarounds and rollbacks count as no effect."""
    outcomes = {step.outcome for step in steps}
    for outcome in IN_DOUBT:
        if outcome in outcomes:
            return outcome
    if ActionOutcome.SCHEDULED in outcomes:
        return ActionOutcome.SCHEDULED if is_timed and len(outcomes) == 1 else ActionOutcome.RUNNING
    step_ids = {step.pk for step in steps}
    # An undo has done its work even where another change keeps the object as it is.
    undos = (step for step in steps if step.outcome == ActionOutcome.UNCHANGED and step.reverts_id)
    done = [*undos, *(step for step in steps if step.outcome == ActionOutcome.SUCCEEDED)]
    taken_back = {step.reverts_id for step in done}
    effects = (step for step in done if not step.is_workaround and step.reverts_id not in step_ids)
    has_lasting_effect = any(step.pk not in taken_back for step in effects)
    if ActionOutcome.FAILED in outcomes:
        return ActionOutcome.PARTIAL if has_lasting_effect else ActionOutcome.FAILED
    if ActionOutcome.CANCELLED in outcomes:
        return ActionOutcome.CANCELLED
    if has_lasting_effect:
        return ActionOutcome.SUCCEEDED
    return ActionOutcome.UNCHANGED if ActionOutcome.UNCHANGED in outcomes else ActionOutcome.SKIPPED


def _overall_message(steps: list[ActionStep]) -> str:
    """Return the message of the first failed step, or else of the first that did not succeed."""
    failures = [step for step in steps if step.outcome == ActionOutcome.FAILED and step.message]
    others = [step for step in steps if step.outcome != ActionOutcome.SUCCEEDED and step.message]
    if not (failures or others):
        reasons = (step.ended_because for step in steps if step.ended_because)
        return next(reasons, steps[0].message)
    first = (failures or others)[0]
    has_several_targets = len({(step.queue_id, step.workload_id) for step in steps}) > 1
    # The reason for a skip names its own queue, which may be that of another step.
    if has_several_targets and first.outcome != ActionOutcome.SKIPPED:
        return f"{first.target}: {first.message}"
    return first.message
