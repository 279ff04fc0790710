"""Runs a simulation through the last week, and stores it as polls would have."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from dashboard.collect.commit import commit
from dashboard.collect.readings import Reading
from dashboard.demo.clusters import Controller
from dashboard.demo.edits import Editor
from dashboard.demo.store import Store
from dashboard.models import Cluster
from dashboard.schedulers.base import Scheduler
from dashboard.schedulers.readers import parse_object

WEEK = timedelta(days=7, hours=1)
# Each pair is an age, and the interval of polls up to that age. So every chart has enough points.
_STEPS = (
    (timedelta(hours=1), timedelta(minutes=3)),
    (timedelta(days=1), timedelta(minutes=30)),
    (WEEK, timedelta(hours=2)),
)
_OUTAGE = timedelta(hours=52), timedelta(hours=54)  # Between these ages, no poll came through.


def store_past(
    cluster: Cluster, scheduler: Scheduler, controller: Controller, today: datetime
) -> None:
    version, editor, was_down = 0, Editor(controller.store, today), False
    for at in times(today):
        controller.run_until(at)
        editor.edit_until(at)
        if _OUTAGE[0] < today - at < _OUTAGE[1]:
            was_down = True
        else:
            readings = list(readings_since(scheduler, controller.store, version))
            commit(cluster, readings, at, observed=not was_down)
            version, was_down = controller.store.version, False


def times(today: datetime) -> Iterator[datetime]:
    """Yield the times of last week's polls, oldest first."""
    ago = WEEK
    while ago > timedelta():
        yield today - ago
        ago -= next(interval for age, interval in _STEPS if ago <= age)
    yield today


def readings_since(scheduler: Scheduler, store: Store, version: int) -> Iterator[Reading]:
    """Yield what a poll would read of each kind, if the last one had ended at that version."""
    for source in scheduler.sources:
        reading = Reading(scheduler, source)
        reading.changes.complete = not version
        events = store.events_after(source.kind.name, version) or ()
        # As in a poll, only the last event of each object counts.
        for event in {event.object["metadata"]["uid"]: event for event in events}.values():
            record = parse_object(scheduler, source.kind, msgspec.json.encode(event.object))
            changes = reading.changes
            (changes.gone if event.type == "DELETED" else changes.present).append(record)
        yield reading
