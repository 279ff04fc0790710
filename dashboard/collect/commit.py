"""Stores the readings of one poll, with their cursors, in the caller's transaction."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from dashboard.collect import snapshots
from dashboard.collect.named import store_plain, store_queues, store_unreadable
from dashboard.collect.readings import Reading, Scope
from dashboard.collect.workloads import follow_local_queues, store_workloads
from dashboard.domain.queues import QueueKey
from dashboard.models import Cluster, Flavor, KindState, SupportObject
from dashboard.schedulers.protocol import Table


def commit(
    cluster: Cluster, readings: Sequence[Reading], at: datetime, *, observed: bool = False
) -> None:
    """`observed` vouches for the time since the last poll, however long that is."""
    look_again, cluster.has_unconfirmed = cluster.has_unconfirmed, False
    schedulers = {reading.scheduler.name: reading.scheduler for reading in readings}
    for scheduler in schedulers.values():
        own = [reading for reading in readings if reading.scheduler is scheduler]
        _store(Scope(cluster, scheduler, at), own, look_again)
    cluster.schedulers = sorted({*cluster.schedulers, *schedulers})
    _record_health(cluster, readings, at, observed)
    cluster.save()


def _store(scope: Scope, readings: list[Reading], look_again: bool) -> None:
    touched: set[QueueKey] = set()
    has_moves = False
    affects_all = look_again
    for reading in sorted(readings, key=lambda each: each.source.table == Table.WORKLOADS):
        affects_all |= _advance(scope, reading)
        if not reading.changes:
            continue
        store_unreadable(scope, reading)
        match reading.source.table:
            case Table.QUEUES:
                changes = store_queues(scope, reading)
                touched |= changes.touched
                has_moves |= bool(changes.moved)
                follow_local_queues(scope, changes.moved)
            case Table.WORKLOADS:
                touched |= store_workloads(scope, reading)
            case Table.FLAVORS:
                affects_all |= store_plain(scope, reading, Flavor)
            case Table.SUPPORT:
                store_plain(scope, reading, SupportObject)
    if has_moves:
        snapshots.settle_existence(scope)
    if affects_all:
        snapshots.refresh_all(scope)
    elif touched:
        snapshots.refresh_trees(scope, touched)


def _advance(scope: Scope, reading: Reading) -> bool:
    """Moves the kind's cursor. Tells whether the kind has become readable, or ceased to be."""
    earlier = _state(scope.cluster, reading)
    if reading.refusal:
        state = replace(earlier, refused_since=earlier.refused_since or scope.at)
    else:
        state = KindState(earlier.was_read or reading.changes.complete, reading.cursor)
    scope.cluster.set_kind_state(reading.scheduler, reading.source.kind, state)
    return state.is_current != earlier.is_current


def _state(cluster: Cluster, reading: Reading) -> KindState:
    return cluster.kind_state(reading.scheduler, reading.source.kind)


def _record_health(
    cluster: Cluster, readings: Sequence[Reading], at: datetime, observed: bool
) -> None:
    refused = [reading for reading in readings if reading.refusal]
    vital = [reading for reading in refused if reading.source.bears_on_figures]
    states = [_state(cluster, reading) for reading in vital]
    since = min((each.refused_since or at for each in states if each.was_read), default=None)
    age = f"rest on what was read before {since:%Y-%m-%d %H:%M} UTC" if since else "are unknown"
    cluster.error = _refusals(vital, f"Figures that need them {age}.")
    minor = _refusals([each for each in refused if each not in vital], "The rest is up to date.")
    cluster.warnings = [minor] if minor else []
    if any(each.source.required and _state(cluster, each).was_read for each in vital):
        cluster.is_interrupted = True
        return
    if (
        cluster.polled_at
        and not observed
        and (cluster.is_interrupted or cluster.was_silent_until(at))
    ):
        cluster.gaps.create(start=cluster.polled_at, end=at)
    cluster.first_polled_at = cluster.first_polled_at or at
    cluster.polled_at = at
    cluster.is_interrupted = False


def _refusals(readings: list[Reading], consequence: str) -> str:
    if not readings:
        return ""
    kinds = ", ".join(reading.source.kind.plural for reading in readings)
    return f"Cannot read {kinds}. {consequence} {readings[0].refusal}"
