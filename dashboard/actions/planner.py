"""Turns the parts of an action into edits and requests, each on what the earlier ones leave."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.collect.intents import settings_of
from dashboard.domain.edits import BadField, Edit, Operation, Subject
from dashboard.domain.intents import (
    CLOSED,
    IntendedSetting,
    Intent,
    IntentOrigin,
    Release,
    SettingKey,
    Settings,
    SetValues,
    Transfer,
    edit_for,
)
from dashboard.domain.quantity import say_time
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.models import AuditEntry, Installation, Queue, QueueIntents, Step
from dashboard.models.audit import Target
from dashboard.models.cluster_state import read_cluster_state
from dashboard.queries.access import Access
from dashboard.queries.audit import say_action
from dashboard.queries.lookups.redaction import Discretion
from dashboard.schedulers.changes import PlannedChange, WriteRequest
from dashboard.schedulers.cluster_state import ClusterState


class StepSpec(NamedTuple):
    """A step to be. A queue's has an intent; a workload's, and a wait, have a fixed edit."""

    target: Target
    desired: Intent | Edit
    is_vital: bool = True
    answers: Step | int | None = None  # A step of an earlier action, or a place in this one.


class PlannedStep(NamedTuple):
    spec: StepSpec
    edit: Edit
    change: PlannedChange | None  # None for a wait.
    requests: list[WriteRequest]  # With those of a detour.
    before: Settings  # The queue's intents.
    after: Settings
    origin: IntentOrigin

    @property
    def is_main(self) -> bool:
        """Tell whether it does more than put back what an earlier step of the action needed."""
        return self.change is not None and not isinstance(self.spec.answers, int)

    @property
    def keys(self) -> list[SettingKey]:
        return [] if isinstance(self.spec.desired, Edit) else list(self.spec.desired.keys)

    @property
    def overridden_steps(self) -> list[int]:
        """Return the steps of the other holds and timed values that it overrides."""
        return sorted(
            layer.step
            for key in self.keys
            for layer in (self.before[key].timed_layers if key.is_quota else self.before[key].holds)
            if layer.step != self.origin.step
            and layer.step not in {kept.step for kept in self.after[key].layers_in_force}
        )

    @property
    def is_obsolete(self) -> bool:
        """Tell whether it withdraws an intent that is no longer in force."""
        return self.origin.is_withdrawn and not _has(self.before, self.origin.step)


@dataclass
class PlanningContext:
    """A scheduler's queues as stored, and as last read for those that have been."""

    installation: Installation
    access: Access | None = None  # Of the user who asks, while there is one.
    read: dict[Target, Subject] = field(default_factory=dict)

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
        return self._discretion.without_queues(text) if self._discretion else text

    @cached_property
    def _discretion(self) -> Discretion | None:
        return Discretion(self.access, self.installation.cluster, "") if self.access else None

    def record(self, target: Target) -> Subject:
        return self.read.get(target) or target.record

    def take(self, target: Target, record: Subject) -> Subject:
        """Note what was read. An object alone does not tell its level, so that is kept."""
        if isinstance(target, Queue) and isinstance(record, QueueRecord):
            record = self.records[target.key] = replace(record, level=target.record.level)
        self.read[target] = record
        return record

    def queue(self, row: Queue) -> QueueRecord:
        record = self.record(row)
        return record if isinstance(record, QueueRecord) else row.record

    def stored_intents(self, only: Target | None = None) -> dict[int, QueueIntents]:
        """Read those of all queues, or of one. They come by the queue's primary key."""
        queues = Queue.objects.filter(**self.installation.columns)
        rows = QueueIntents.objects.filter(queue__in=queues.filter(pk=only.pk) if only else queues)
        return {row.pk: row for row in rows}


@dataclass
class Planner:
    """Remembers what it has planned, and changes nothing."""

    context: PlanningContext
    stored: dict[int, QueueIntents]
    reason: str = ""
    records: dict[QueueKey, QueueRecord] = field(default_factory=dict)
    settings: dict[Queue, Settings] = field(default_factory=dict)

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

    def settings_of(self, queue: Queue, keys: list[SettingKey]) -> Settings:
        found = settings_of(queue, self.context.queue(queue), self.stored.get(queue.pk), keys)
        return {**found, **self.settings.get(queue, {})}

    def plan_all(self, specs: list[StepSpec], is_timed: bool) -> list[PlannedStep]:
        return [
            self.plan(spec, origin_of(spec, place, is_timed)) for place, spec in enumerate(specs)
        ]

    def plan(self, spec: StepSpec, origin: IntentOrigin) -> PlannedStep:
        target, desired = spec.target, spec.desired
        before: Settings = {}
        after: Settings = {}
        if isinstance(desired, Edit):
            edit = desired
        else:
            assert isinstance(target, Queue)
            before = self.settings_of(target, list(desired.keys))
            is_obsolete = origin.is_withdrawn and not _has(before, origin.step)
            after = self.settings[target] = before if is_obsolete else desired.apply(before, origin)
            is_asked_to_open = isinstance(desired, Release) and not origin.is_withdrawn
            edit = edit_for([after[key] for key in desired.keys])
            if CLOSED in desired.keys:
                edit = self._closing_edit(target, after[CLOSED], origin, is_asked_to_open)
        if edit.is_wait:
            return PlannedStep(spec, edit, None, [], before, after, origin)
        actor, cluster_state = target.adapter.actor, self.cluster_state
        record = self.record(target) if isinstance(target, Queue) else self.context.record(target)
        change = actor.plan(edit, record, cluster_state)
        if overdrawn := _overdrawn(target, edit):
            change = dataclasses.replace(change, refusal=overdrawn)
        requests = [change.request]
        if change.detour:
            first, *then = (
                actor.plan(extra, record, cluster_state).request
                for extra in (change.detour.first, *change.detour.then)
            )
            requests = [first, *requests, *then]
        self.records.update(change.proposed_change.queues)
        return PlannedStep(spec, edit, change, requests, before, after, origin)

    def _closing_edit(
        self, queue: Queue, setting: IntendedSetting, origin: IntentOrigin, is_asked_to_open: bool
    ) -> Edit:
        """Its users are told the reason of its oldest close. With none, it follows its parent."""
        if setting.holds:
            oldest = setting.holds[0].step
            reasons = Step.objects.filter(pk=oldest).values_list("entry__why", flat=True)
            is_new = oldest == origin.step and not origin.is_restored
            return Edit(
                Operation.CLOSE.value, note=self.reason if is_new else reasons.first() or ""
            )
        parent_key = self.record(queue).parent_key
        parent = self.records.get(parent_key) if parent_key else None
        if parent and queue.adapter.actor.refuses_jobs(parent) and not is_asked_to_open:
            return Edit(Operation.CLOSE.value, note=parent.closed_reason, is_part=True)
        return Edit(Operation.OPEN.value)


def origin_of(spec: StepSpec, place: int, is_timed: bool) -> IntentOrigin:
    """A step that is only planned has no primary key, so a negative number stands for it."""
    if isinstance(spec.answers, Step):
        return spec.answers.reversed_origin
    if spec.answers is None:
        return IntentOrigin(-1 - place, is_timed)
    return IntentOrigin(-1 - spec.answers, is_timed, is_withdrawn=True)


def _has(settings: Settings, step: int) -> bool:
    return any(step in setting.steps_in_force for setting in settings.values())


def _overdrawn(target: Target, edit: Edit) -> str:
    for name, text in edit.values.items():
        if text and text.startswith("-"):
            title = SettingKey(name, edit.flavor, edit.resource).title
            return f"With its loans, {title} of {target} would be {text}."
    return ""


class Timer(NamedTuple):
    at: datetime
    entry: AuditEntry | None  # None for the action that is being planned.
    specs: list[tuple[StepSpec, int]]  # Each comes with the step that it takes back.


class Expiry(NamedTuple):
    timer: Timer
    steps: list[PlannedStep]
    problem: str  # Why it could not be put back.


def stored_timers(planner: Planner) -> list[Timer]:
    """Return one for each action that has a loan or a timed value in force."""
    timed = {
        step
        for stored in planner.stored.values()
        for setting in stored.settings
        if setting.key.is_quota
        # An undo can bring back one that is overridden now.
        for step in (*setting.loans, *(one.step for one in setting.layers if not one.is_final))
    }
    rows = {row.pk: row for row in planner.context.rows.values()}
    timers: dict[int, Timer] = {}
    for step in Step.objects.filter(pk__in=timed).select_related("entry").order_by("-position"):
        entry = step.entry
        if entry.until and step.intent and step.queue_id in rows:
            timer = timers.setdefault(entry.pk, Timer(entry.until, entry, []))
            timer.specs.append((StepSpec(rows[step.queue_id], step.intent), step.pk))
    return list(timers.values())


def planned_timers(steps: Sequence[PlannedStep], until: datetime | None) -> list[Timer]:
    """Return the timer that an action with these steps would set, if it has one for a quota."""
    specs = [
        (step.spec, -1 - place)
        for place, step in enumerate(steps)
        if isinstance(step.spec.desired, SetValues | Transfer)
    ]
    return [Timer(until, None, specs[::-1])] if until and specs else []


def simulate_expiries(planner: Planner, timers: Sequence[Timer]) -> Iterator[Expiry]:
    """Play the timers in their order, from what the planner has planned."""
    for timer in sorted(timers, key=lambda timer: timer.at):
        if not any(_is_timed(planner, spec, step) for spec, step in timer.specs):
            continue
        trial = planner.copy()
        steps, problem = [], ""
        for spec, step in timer.specs:
            steps.append(trial.plan(spec, IntentOrigin(step, is_timed=True, is_withdrawn=True)))
            problem = problem or _revert_problem(trial, steps[-1])
        yield Expiry(timer, steps, problem)
        planner = planner if problem else trial


def new_expiry_problem(before: Planner, after: Sequence[Expiry]) -> str:
    """Tell why an action would keep something from coming back that otherwise would."""
    failing = [expiry for expiry in after if expiry.problem]
    if not failing:
        return ""
    earlier = simulate_expiries(before, stored_timers(before))
    known = {expiry.timer.entry for expiry in earlier if expiry.problem}
    for (at, entry, _), _, problem in failing:
        if entry is None:
            return f"It could not be put back at {say_time(at)}. {problem}"
        if entry not in known:
            return (
                f"After that, {say_action(entry)} could not be put back. {problem} "
                "Undo or cancel that one first."
            )
    return ""


def _is_timed(planner: Planner, spec: StepSpec, step: int) -> bool:
    assert isinstance(spec.target, Queue)
    return any(
        step in setting.timed_steps for setting in planner.settings_of(spec.target, []).values()
    )


def _revert_problem(planner: Planner, step: PlannedStep) -> str:
    change, queue = step.change, step.spec.target
    assert change is not None
    assert isinstance(queue, Queue)
    if change.is_in_force:
        return ""
    if problem := change.refusal or change.expected_denial:
        return problem
    if isinstance(step.spec.desired, Transfer):  # A sum can be a value that nobody may type.
        try:
            queue.adapter.actor.check(step.edit, planner.record(queue), planner.cluster_state)
        except BadField as error:
            return str(error)
    return ""
