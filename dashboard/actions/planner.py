"""Turns an action's steps into edits and requests, and simulates how timed changes will expire.

Each step is planned on the state that the earlier steps leave. Nothing here writes anything."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.collect.intents import current_settings
from dashboard.domain import intents
from dashboard.domain.edits import BadField, Edit, Operation, TargetRecord
from dashboard.domain.intents import CLOSED, Intent, IntentOrigin, QueueSettings, SettingKey
from dashboard.domain.quantity import format_time
from dashboard.domain.queues import FlavorResource, QueueKey, QueueRecord
from dashboard.models import ActionStep, AuditEntry, Installation, Queue, QueueIntents
from dashboard.models.audit import Target
from dashboard.models.cluster_state import read_cluster_state
from dashboard.queries.access import Access
from dashboard.queries.audit import describe_action
from dashboard.queries.lookups.redaction import Redactor
from dashboard.schedulers.changes import PlannedChange, WriteRequest
from dashboard.schedulers.cluster_state import ClusterState


class StepSpec(NamedTuple):
    """Describes a step that an action wants to take."""

    target: Target
    desired: Intent | Edit  # An intent for a queue. A fixed edit for a workload, or for a wait.
    is_required: bool = True  # If the step fails, the whole action is rolled back.
    reverts: ActionStep | int | None = None  # A step of an earlier action, or an index in this one.


class PlannedStep(NamedTuple):
    spec: StepSpec
    edit: Edit
    change: PlannedChange | None  # None for a wait.
    requests: list[WriteRequest]  # All that it sends, including those of a workaround.
    before: QueueSettings  # The queue's settings before the step.
    after: QueueSettings
    origin: IntentOrigin

    @property
    def is_main(self) -> bool:
        """Tell whether the step is an edit, and does not revert an earlier step of its action."""
        return self.change is not None and not isinstance(self.spec.reverts, int)

    @property
    def is_needless(self) -> bool:
        """Tell whether the step only rewrites a setting that already has the right value."""
        is_in_force = self.change is not None and self.change.is_in_force
        return is_in_force and isinstance(self.spec.desired, intents.Reconcile)

    @property
    def keys(self) -> list[SettingKey]:
        return [] if isinstance(self.spec.desired, Edit) else list(self.spec.desired.keys)

    @property
    def overridden_steps(self) -> list[int]:
        """Return the steps of the other holds and timed values that this step overrides."""
        overridden = []
        for key in self.keys:
            layers = self.before[key].timed_layers if key.is_quota else self.before[key].holds
            kept = {self.origin.step, *(layer.step for layer in self.after[key].layers_in_force)}
            overridden += [layer.step for layer in layers if layer.step not in kept]
        return sorted(overridden)

    @property
    def is_obsolete(self) -> bool:
        """Tell whether the step withdraws an intent that is no longer in force."""
        return self.origin.is_withdrawn and not _is_in_force(self.before, self.origin.step)


@dataclass
class PlanningContext:
    """Holds a scheduler's queues as stored, updated with those that were read from the cluster."""

    installation: Installation
    access: Access | None = None  # The requesting user's access. It is None in the background.
    live_records: dict[Target, TargetRecord] = field(default_factory=dict)

    @cached_property
    def rows(self) -> dict[QueueKey, Queue]:
        queues = list(Queue.objects.filter(**self.installation.columns, deleted_at=None))
        for queue in queues:
            queue.cluster = self.installation.cluster
        return {queue.key: queue for queue in queues}

    @cached_property
    def records(self) -> dict[QueueKey, QueueRecord]:
        return {key: row.record for key, row in self.rows.items()}

    @cached_property
    def cluster_state(self) -> ClusterState:
        installation = self.installation
        stored = read_cluster_state(installation, ())
        setup = replace(stored.setup, options=installation.cluster.options(installation.adapter))
        return dataclasses.replace(stored, setup=setup, queues=self.records)

    @cached_property
    def changed_since_poll(self) -> list[Queue]:
        """Return the queues that an action has changed since they were polled, the latest first."""
        installation, rows = self.installation, {row.pk: row for row in self.rows.values()}
        stored = QueueIntents.objects.filter(queue__in=Queue.objects.filter(**installation.columns))
        return [
            rows[pk]
            for pk, version in stored.order_by("-version").values_list("pk", "version")
            if pk in rows and version > installation.polled_version(rows[pk].record)
        ]

    def is_visible(self, queue: Queue) -> bool:
        return self.access is None or self.access.sees_queue(queue)

    def without_hidden_queues(self, text: str) -> str:
        return self._redactor.without_queues(text) if self._redactor else text

    @cached_property
    def _redactor(self) -> Redactor | None:
        return Redactor(self.access, self.installation.cluster, "") if self.access else None

    def record(self, target: Target) -> TargetRecord:
        return self.live_records.get(target) or target.record

    def remember(self, target: Target, record: TargetRecord) -> TargetRecord:
        """Keep a live record. A queue keeps its stored level: one object shows no children."""
        if isinstance(target, Queue) and isinstance(record, QueueRecord):
            record = self.records[target.key] = replace(record, level=target.record.level)
        self.live_records[target] = record
        return record

    def queue(self, row: Queue) -> QueueRecord:
        record = self.record(row)
        return record if isinstance(record, QueueRecord) else row.record

    def quota(self, queue: Queue) -> dict[FlavorResource, dict[str, Decimal | None]]:
        """Return the current value of each quota field, by flavor and resource."""
        return queue.adapter.actor.editable_quota(self.queue(queue), self.cluster_state)

    def check(self, target: Target, edit: Edit) -> Edit:
        """Return what the user typed as a complete edit. Raise BadField if it is invalid."""
        return target.adapter.actor.check(edit, self.record(target), self.cluster_state)

    def stored_intents(self, only: Target | None = None) -> dict[int, QueueIntents]:
        """Read the intents of all queues, or of `only`, by the queue's primary key."""
        queues = Queue.objects.filter(**self.installation.columns)
        rows = QueueIntents.objects.filter(queue__in=queues.filter(pk=only.pk) if only else queues)
        return {row.pk: row for row in rows}


@dataclass
class Planner:
    """Plans steps one after another, and keeps the queues' records and settings as they result."""

    context: PlanningContext
    stored: dict[int, QueueIntents]  # By the queue's primary key.
    reason: str = ""
    records: dict[QueueKey, QueueRecord] = field(default_factory=dict)
    settings: dict[Queue, QueueSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.records = dict(self.records or self.context.records)
        self.settings = dict(self.settings)

    def copy(self) -> "Planner":
        return dataclasses.replace(self)

    @cached_property
    def cluster_state(self) -> ClusterState:
        return dataclasses.replace(self.context.cluster_state, queues=self.records)

    def record(self, queue: Queue) -> QueueRecord:
        return self.records.get(queue.key) or self.context.queue(queue)

    def settings_of(self, queue: Queue, keys: list[SettingKey]) -> QueueSettings:
        """Return the queue's settings after the steps planned so far, including those of `keys`."""
        stored = current_settings(queue, self.context.queue(queue), self.stored.get(queue.pk), keys)
        return {**stored, **self.settings.get(queue, {})}

    def plan_all(self, specs: list[StepSpec], is_timed: bool) -> list[PlannedStep]:
        return [self.plan(spec, _origin(spec, index, is_timed)) for index, spec in enumerate(specs)]

    def plan(self, spec: StepSpec, origin: IntentOrigin) -> PlannedStep:
        """Apply the step's intent to the queue's settings, and derive its edit and requests."""
        target, desired = spec.target, spec.desired
        before: QueueSettings = {}
        after: QueueSettings = {}
        if isinstance(desired, Edit):
            edit = desired
        else:
            assert isinstance(target, Queue)
            before = self.settings_of(target, list(desired.keys))
            is_obsolete = origin.is_withdrawn and not _is_in_force(before, origin.step)
            after = self.settings[target] = before if is_obsolete else desired.apply(before, origin)
            edit = intents.edit_for([after[key] for key in desired.keys])
            if CLOSED in desired.keys:
                edit = self._closing_edit(target, desired, origin)
        if edit.is_wait:
            return PlannedStep(spec, edit, None, [], before, after, origin)
        actor, state = target.adapter.actor, self.cluster_state
        record = self.record(target) if isinstance(target, Queue) else self.context.record(target)
        change = actor.plan(edit, record, state)
        if refusal := _negative_quota_refusal(target, edit):
            change = dataclasses.replace(change, refusal=refusal)
        requests = [change.request]
        if change.workaround:
            edits = (change.workaround.first, *change.workaround.then)
            preparation, *clean_up = (actor.plan(extra, record, state).request for extra in edits)
            requests = [preparation, *requests, *clean_up]
        self.records.update(change.proposed_change.queues)
        return PlannedStep(spec, edit, change, requests, before, after, origin)

    def _closing_edit(self, queue: Queue, intent: Intent, origin: IntentOrigin) -> Edit:
        """Return the edit that closes or opens the queue.

        Users see the reason of its oldest close. If it has no close, it follows its parent."""
        if holds := self.settings[queue][CLOSED].holds:
            oldest = holds[0].step
            reasons = ActionStep.objects.filter(pk=oldest).values_list("entry__why", flat=True)
            is_new = oldest == origin.step and not origin.is_restored
            note = self.reason if is_new else reasons.first()
            return Edit(Operation.CLOSE.value, note=note or "")
        parent_key = self.record(queue).parent_key
        parent = self.records.get(parent_key) if parent_key else None
        is_asked_to_open = isinstance(intent, intents.Release) and not origin.is_withdrawn
        if parent and queue.adapter.actor.refuses_jobs(parent) and not is_asked_to_open:
            return Edit(Operation.CLOSE.value, note=parent.closed_reason, is_part=True)
        return Edit(Operation.OPEN.value)


def _origin(spec: StepSpec, index: int, is_timed: bool) -> IntentOrigin:
    """Return which step's intent the step at `index` adds or, if it reverts one, withdraws."""
    if isinstance(spec.reverts, ActionStep):
        return spec.reverts.reversed_origin
    if spec.reverts is None:
        return IntentOrigin(_placeholder_pk(index), is_timed)
    return IntentOrigin(_placeholder_pk(spec.reverts), is_timed, is_withdrawn=True)


def _placeholder_pk(index: int) -> int:
    """Return the negative number that stands for a planned step, which has no primary key yet."""
    return -1 - index


def _is_in_force(settings: QueueSettings, step: int) -> bool:
    return any(step in setting.steps_in_force for setting in settings.values())


def _negative_quota_refusal(target: Target, edit: Edit) -> str:
    for name, text in edit.values.items():
        if text and text.startswith("-"):
            title = SettingKey(name, edit.flavor, edit.resource).title
            return f"With its loans, {title} of {target} would be {text}."
    return ""


class Timer(NamedTuple):
    """A timer reverts the loans and timed quota values of one action."""

    at: datetime
    entry: AuditEntry | None  # None for the action that is being planned.
    specs: list[tuple[StepSpec, int]]  # Each with the primary key of the step that it reverts.


class Expiry(NamedTuple):
    """An expiry is the simulated result of a timer."""

    timer: Timer
    steps: list[PlannedStep]
    problem: str  # Why the change could not be reverted. It is empty if it can be.


def stored_timers(planner: Planner) -> list[Timer]:
    """Return a timer for each action that has a loan or a timed quota value."""
    step_pks: set[int] = set()
    for stored in planner.stored.values():
        for setting in stored.settings:
            if setting.key.is_quota:
                # Overridden layers count too, because an undo can bring them back.
                step_pks.update(layer.step for layer in setting.layers if not layer.is_final)
                step_pks.update(setting.loans)
    queues_by_pk = {row.pk: row for row in planner.context.rows.values()}
    timers: dict[int, Timer] = {}
    timed_steps = ActionStep.objects.filter(pk__in=step_pks).select_related("entry")
    for step in timed_steps.order_by("-position"):  # The last step is reverted first.
        entry = step.entry
        if entry.until and step.intent and step.queue_id in queues_by_pk:
            timer = timers.setdefault(entry.pk, Timer(entry.until, entry, []))
            timer.specs.append((StepSpec(queues_by_pk[step.queue_id], step.intent), step.pk))
    return list(timers.values())


def planned_timers(steps: Sequence[PlannedStep], until: datetime | None) -> list[Timer]:
    """Return the timer that reverts the steps' quota changes at `until`, last step first."""
    specs = [
        (step.spec, _placeholder_pk(index))
        for index, step in enumerate(steps)
        if isinstance(step.spec.desired, intents.SetValues | intents.Transfer)
    ]
    return [Timer(until, None, specs[::-1])] if until and specs else []


def simulate_expiries(planner: Planner, timers: Sequence[Timer]) -> Iterator[Expiry]:
    """Run the timers in order of time, starting from the state that the planner has reached."""
    for timer in sorted(timers, key=lambda timer: timer.at):
        if not any(_is_timed(planner, spec, step_pk) for spec, step_pk in timer.specs):
            continue
        trial, steps, problem = planner.copy(), [], ""
        for spec, step_pk in timer.specs:
            steps.append(trial.plan(spec, IntentOrigin(step_pk, is_timed=True, is_withdrawn=True)))
            problem = problem or _revert_problem(trial, steps[-1])
        yield Expiry(timer, steps, problem)
        if not problem:
            planner = trial


def new_expiry_problem(before: Planner, after: Sequence[Expiry]) -> str:
    """Return why the action would make a timer fail that works without it, or an empty string."""
    if not (failing := [expiry for expiry in after if expiry.problem]):
        return ""
    earlier = simulate_expiries(before, stored_timers(before))
    already_failing = {expiry.timer.entry for expiry in earlier if expiry.problem}
    for (at, entry, _), _, problem in failing:
        if entry is None:
            return f"It could not be put back at {format_time(at)}. {problem}"
        if entry not in already_failing:
            return (
                f"After that, {describe_action(entry)} could not be put back. {problem} "
                "Undo or cancel that one first."
            )
    return ""


def _is_timed(planner: Planner, spec: StepSpec, step_pk: int) -> bool:
    assert isinstance(spec.target, Queue)
    settings = planner.settings_of(spec.target, [])
    return any(step_pk in setting.timed_steps for setting in settings.values())


def _revert_problem(planner: Planner, step: PlannedStep) -> str:
    """Return why the cluster would refuse this step of a timer, or an empty string."""
    change, queue = step.change, step.spec.target
    assert change is not None
    assert isinstance(queue, Queue)
    if change.is_in_force:
        return ""
    if problem := change.refusal or change.expected_denial:
        return problem
    if isinstance(step.spec.desired, intents.Transfer):  # A sum of loans can be an invalid value.
        try:
            queue.adapter.actor.check(step.edit, planner.record(queue), planner.cluster_state)
        except BadField as error:
            return str(error)
    return ""
