"""Simulates the last two weeks, with their admins' edits, and stores them as polls would have."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from datetime import datetime, timedelta
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import msgspec
from django.conf import settings
from msgspec.structs import replace

from dashboard.collect.commit import commit
from dashboard.collect.readings import Parsed, Reading
from dashboard.demo.clusters import Controller
from dashboard.demo.objects import GPU
from dashboard.demo.store import Store, StoredEvent
from dashboard.demo.writes import with_managed_fields
from dashboard.domain.timeline import merge_timelines
from dashboard.domain.workloads import WorkloadRecord
from dashboard.models import Cluster
from dashboard.schedulers.base import Scheduler, Source
from dashboard.schedulers.readers import parse_object

_GPU_QUOTA = ("resourceGroups", 0, "flavors", 0, "resources", 0, "nominalQuota")
# Late on a Sunday, last week began 14 days ago, or an hour earlier if the clocks have gone back.
HISTORY = timedelta(days=14, hours=2)
# Each pair is an age, and the interval of polls up to that age. So every chart has enough points.
# Storing these polls takes most of the time that the demo needs to start.
_STEPS = (
    (timedelta(hours=1), timedelta(minutes=6)),
    (timedelta(days=1), timedelta(minutes=90)),
    (timedelta(days=7), timedelta(hours=7)),
    (timedelta.max, timedelta(hours=56)),
)


class PastEdit(NamedTuple):
    """Describes a period in which one field of a spec had another value than today."""

    kind: str
    name: str
    path: tuple[str | int, ...]
    value: Any
    from_hours_ago: int
    until_hours_ago: int
    manager: str = "kubectl-edit"  # The field manager that made the edit.


EDITS = (
    PastEdit("ClusterQueue", "vision", _GPU_QUOTA, "16", 999, 110),
    PastEdit("ClusterQueue", "vision", ("stopPolicy",), "Hold", 86, 78, "kubectl-patch"),
    PastEdit("ClusterQueue", "search", _GPU_QUOTA, "24", 999, 110, "argocd-controller"),
    PastEdit("ClusterQueue", "pretraining", _GPU_QUOTA, "80", 136, 100),
    PastEdit("ClusterQueue", "alignment", _GPU_QUOTA, "8", 136, 100),
    PastEdit("ClusterQueue", "evals", ("cohortName",), "research", 999, 124, "helm"),
    PastEdit("ClusterQueue", "etl", ("stopPolicy",), "HoldAndDrain", 20, 17, "kubectl-patch"),
    PastEdit("ClusterQueue", "ads", ("preemption", "withinClusterQueue"), "LowerPriority", 150, 96),
    PastEdit("Queue", "perception", ("capability", GPU), "28", 999, 104),
    PastEdit("Queue", "molecules", ("deserved", GPU), "12", 140, 90, "kustomize-controller"),
    PastEdit("Queue", "climate", ("reclaimable",), False, 130, 70),
)


class Editor:
    """Makes each past edit when its time comes, and reverts it when its time is over."""

    def __init__(self, store: Store, today: datetime) -> None:
        self._store, self._today = store, today
        self._originals: dict[PastEdit, Any] = {}  # The value that each edit in force has replaced.

    def edit_until(self, time: datetime) -> None:
        hours_ago = (self._today - time) / timedelta(hours=1)
        for edit in EDITS:
            is_due = edit.until_hours_ago < hours_ago <= edit.from_hours_ago
            old = self._store.get(edit.kind, "", edit.name)
            if old and is_due != (edit in self._originals):
                new = deepcopy(old)
                *parent_path, field = edit.path
                parent = reduce(getitem, parent_path, new["spec"])
                if is_due:
                    self._originals[edit], parent[field] = parent[field], edit.value
                else:
                    parent[field] = self._originals.pop(edit)
                self._store.replace(with_managed_fields(edit.manager, old, new, time))


def store_past(
    cluster: Cluster, scheduler: Scheduler, controller: Controller, today: datetime
) -> None:
    """Simulate the history, and commit a poll at each poll time."""
    version, editor = 0, Editor(controller.store, today)
    for at in poll_times(today):
        controller.run_until(at)
        editor.edit_until(at)
        readings = list(readings_since(scheduler, controller.store, version))
        commit(cluster, readings, at, observed=True)
        version = controller.store.version


def poll_times(today: datetime) -> Iterator[datetime]:
    """Yield the times of the history's polls, oldest first."""
    ages = [timedelta()]
    while ages[-1] < HISTORY:
        interval = next(interval for age, interval in _STEPS if ages[-1] < age)
        ages.append(min(HISTORY, ages[-1] + interval))
    return (today - age for age in reversed(ages))


def readings_since(scheduler: Scheduler, store: Store, version: int) -> Iterator[Reading]:
    """Yield what a poll would read of each kind, if the last poll had ended at `version`."""
    for source in scheduler.sources:
        reading = Reading(scheduler, source)
        reading.changes.complete = not version
        by_uid: defaultdict[str, list[StoredEvent]] = defaultdict(list)
        for event in store.events_after(source.kind.name, version) or ():
            by_uid[event.object["metadata"]["uid"]].append(event)
        for events in by_uid.values():
            changes, is_gone = reading.changes, events[-1].type == "DELETED"
            record = _last_record(scheduler, source, events)
            (changes.gone if is_gone else changes.present).append(record)
        yield reading


def _last_record(scheduler: Scheduler, source: Source, events: Sequence[StoredEvent]) -> Parsed:
    """Parse an object's last state. An evicted workload gets the timeline of all its states.

    Polls every few seconds would have seen each of its runs, and these polls are hours apart."""

    def parse(event: StoredEvent) -> Parsed:
        raw = msgspec.json.encode(event.object)
        return parse_object(scheduler, source.kind, raw, settings.SUBMITTER_KEYS)

    last = parse(events[-1])
    if not (isinstance(last, WorkloadRecord) and last.progress.evictions):
        return last
    records = [*map(parse, events[:-1]), last]
    timelines = (record.timeline for record in records if isinstance(record, WorkloadRecord))
    return replace(last, timeline=reduce(merge_timelines, timelines))
