"""Turns the parts of an action into edits and requests, each on what the earlier ones leave."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.collect.intents import settings_of
from dashboard.domain.edits import Edit, Operation, Subject
from dashboard.domain.intents import (
    CLOSED,
    IntendedSetting,
    Intent,
    IntentOrigin,
    Release,
    SettingKey,
    Settings,
    edit_for,
)
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.models import Installation, Queue, QueueIntents, Step
from dashboard.models.audit import Target
from dashboard.models.cluster_state import read_cluster_state
from dashboard.queries.access import Access
from dashboard.queries.lookups.redaction import Discretion
from dashboard.schedulers.changes import PlannedChange, WriteRequest
from dashboard.schedulers.cluster_state import ClusterState


class StepSpec(NamedTuple):
    """A step to be. A queue's has an intent; a workload's, and a wait, have a fixed edit."""

    target: Target
    work: Intent | Edit
    is_vital: bool = True
    answers: Step | int | None = None  # A step of an earlier action, or a place in this one.


class PlannedStep(NamedTuple):
    part: StepSpec
    edit: Edit
    change: PlannedChange | None  # None for a wait.
    requests: list[WriteRequest]  # With those of a detour.
    before: Settings  # The queue's intents.
    after: Settings
    origin: IntentOrigin

    @property
    def is_main(self) -> bool:
        """Tell whether it does more than put back what an earlier step of the action needed."""
        return self.change is not None and not isinstance(self.part.answers, int)

    @property
    def keys(self) -> list[SettingKey]:
        return [] if isinstance(self.part.work, Edit) else list(self.part.work.keys)

    @property
    def ended(self) -> list[int]:
        """Return the steps of the other holds and timed values that it overrides."""
        return sorted(
            layer.step
            for key in self.keys
            for layer in (self.before[key].timed_layers if key.is_quota else self.before[key].holds)
            if layer.step != self.origin.step
            and layer.step not in {kept.step for kept in self.after[key].layers_in_force}
        )

    @property
    def is_moot(self) -> bool:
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

    def is_seen(self, queue: Queue) -> bool:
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

    around: PlanningContext
    stored: dict[int, QueueIntents]
    reason: str = ""
    records: dict[QueueKey, QueueRecord] = field(default_factory=dict)
    settings: dict[Queue, Settings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.records = dict(self.records or self.around.records)
        self.settings = dict(self.settings)

    def copy(self) -> "Planner":
        return dataclasses.replace(self)

    @cached_property
    def cluster_state(self) -> ClusterState:
        return dataclasses.replace(self.around.cluster_state, queues=self.records)

    def record(self, queue: Queue) -> QueueRecord:
        return self.records.get(queue.key) or self.around.queue(queue)

    def settings_of(self, queue: Queue, keys: list[SettingKey]) -> Settings:
        found = settings_of(queue, self.around.queue(queue), self.stored.get(queue.pk), keys)
        return {**found, **self.settings.get(queue, {})}

    def plan_all(self, parts: list[StepSpec], is_timed: bool) -> list[PlannedStep]:
        return [
            self.plan(part, origin_of(part, place, is_timed)) for place, part in enumerate(parts)
        ]

    def plan(self, part: StepSpec, origin: IntentOrigin) -> PlannedStep:
        target, work = part.target, part.work
        before: Settings = {}
        after: Settings = {}
        if isinstance(work, Edit):
            edit = work
        else:
            assert isinstance(target, Queue)
            before = self.settings_of(target, list(work.keys))
            is_moot = origin.is_withdrawn and not _has(before, origin.step)
            after = self.settings[target] = before if is_moot else work.apply(before, origin)
            is_asked_to_open = isinstance(work, Release) and not origin.is_withdrawn
            edit = edit_for([after[key] for key in work.keys])
            if CLOSED in work.keys:
                edit = self._closing_edit(target, after[CLOSED], origin, is_asked_to_open)
        if edit.is_wait:
            return PlannedStep(part, edit, None, [], before, after, origin)
        actor, cluster_state = target.adapter.actor, self.cluster_state
        record = self.record(target) if isinstance(target, Queue) else self.around.record(target)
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
        return PlannedStep(part, edit, change, requests, before, after, origin)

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


def origin_of(part: StepSpec, place: int, is_timed: bool) -> IntentOrigin:
    """A step that is only planned has no primary key, so a negative number stands for it."""
    if isinstance(part.answers, Step):
        return part.answers.reversed_origin
    if part.answers is None:
        return IntentOrigin(-1 - place, is_timed)
    return IntentOrigin(-1 - part.answers, is_timed, is_withdrawn=True)


def _has(settings: Settings, step: int) -> bool:
    return any(step in setting.steps_in_force for setting in settings.values())


def _overdrawn(target: Target, edit: Edit) -> str:
    for name, text in edit.values.items():
        if text and text.startswith("-"):
            title = SettingKey(name, edit.flavor, edit.resource).title
            return f"With its loans, {title} of {target} would be {text}."
    return ""
