"""Stores the readings of one poll, with their cursors, in the caller's transaction."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from dashboard.collect.assessing import queues
from dashboard.collect.assessing.action_outcomes import observe_poll
from dashboard.collect.assessing.findings import review_settings, suspected
from dashboard.collect.assessing.queues import unsettled_lines
from dashboard.collect.history.revisions import note_settings, revise_cluster, revise_queues
from dashboard.collect.readings import PollScope, Reading
from dashboard.collect.storing import workload_parts
from dashboard.collect.storing.objects import (
    local_queues_in,
    note_deletions,
    note_successors,
    store_plain,
    store_queues,
    store_unreadable,
)
from dashboard.collect.storing.workloads import follow_local_queues, store_workloads
from dashboard.domain.queues import QueueKey
from dashboard.domain.records import Setup, SupportRecord
from dashboard.kube.kinds import NAMESPACE
from dashboard.models import Cluster, Flavor, KindState, SupportObject
from dashboard.models.data_versions import renewing_data_version
from dashboard.models.planning import refresh_statistics
from dashboard.models.revisions import ClusterFacts
from dashboard.schedulers.base import Table
from dashboard.schedulers.registry import SCHEDULERS


def record_health(
    cluster: Cluster,
    readings: Sequence[Reading],
    left_out: list[Reading],
    at: datetime,
    observed: bool,
) -> None:
    refused = [reading for reading in readings if reading.refusal and not reading.source.is_quiet]
    vital = [each for each in refused if each.source.is_vital]
    states = [_state(cluster, reading) for reading in vital]
    since = min((each.refused_since or at for each in states if each.was_read), default=None)
    age = f"rest on what was read before {since:%Y-%m-%d %H:%M} UTC" if since else "are unknown"
    cluster.error = _refusals(vital, f"Figures that need them {age}.")
    # One object needs a far smaller right than a whole kind, and so advice of its own.
    minor = (
        [each for each in refused if each not in vital and bool(each.source.named_by) == is_one]
        for is_one in (False, True)
    )
    cluster.warnings = [_refusals(each, "The rest is up to date.") for each in minor if each]
    if left_out:
        cluster.warnings.append(_refusals(left_out, f"{left_out[0].scheduler.title} is left out."))
    if any(each.source.required and _state(cluster, each).was_read for each in vital):
        cluster.is_interrupted = True
        return
    if cluster.polled_at and not observed and cluster.has_gap_before(at):
        cluster.gaps.create(start=cluster.polled_at, end=at)
    cluster.first_polled_at = cluster.first_polled_at or at
    cluster.polled_at = at
    cluster.is_interrupted = False


def _refusals(readings: list[Reading], consequence: str) -> str:
    if not readings:
        return ""
    kinds = ", ".join(reading.source.kind.plural for reading in readings)
    return f"Cannot read {kinds}. {consequence} {readings[0].refusal}"


def _state(cluster: Cluster, reading: Reading) -> KindState:
    return cluster.kind_state(reading.scheduler, reading.source.kind)


def commit(
    cluster: Cluster, readings: Sequence[Reading], at: datetime, *, observed: bool = False
) -> None:
    """`observed` vouches for the time since the last poll, however long that is."""
    store(cluster, readings, at, observed=observed)
    cluster.save()


def store(
    cluster: Cluster, readings: Sequence[Reading], at: datetime, *, observed: bool = False
) -> None:
    """Leaves the cluster's own row for the caller to save."""
    look_again, cluster.has_unconfirmed = cluster.has_unconfirmed, False
    installed, earlier = set(cluster.schedulers), ClusterFacts.of(cluster)
    left_out = [reading for reading in readings if reading.is_left_out]
    readings = [reading for reading in readings if not reading.is_left_out]
    for scheduler in SCHEDULERS.values():
        if own := [reading for reading in readings if reading.scheduler is scheduler]:
            scope = PollScope(cluster, scheduler, at)
            with renewing_data_version(cluster):
                observe_poll(scope, _store_readings(scope, own, look_again))
            required = [reading for reading in own if reading.source.required]
            if required and not any(each.is_served for each in required):
                installed.discard(scheduler.name)
            elif scope.was_read or not required:
                installed.add(scheduler.name)
    cluster.schedulers = sorted(installed)
    revise_cluster(cluster, earlier, at)
    work = (each.changes for each in readings if each.source.is_work and each.is_served)
    if any(each and each.complete for each in work):
        refresh_statistics()
    record_health(cluster, readings, left_out, at, observed)


def _store_readings(scope: PollScope, readings: list[Reading], look_again: bool) -> set[QueueKey]:
    """Gives the queues whose own objects have changed."""
    edited: set[QueueKey] = set()
    touched, is_reconfigured = suspected(scope)
    touched |= unsettled_lines(scope)
    to_assemble: set[str] = set()
    new_namespaces: list[SupportRecord] = []
    first_read = {kind.name for kind in scope.unread_kinds}
    has_moves = has_new_settings = False
    affects_all = look_again or not scope.is_reviewed
    has_new_setup = scope.setup.options != scope.cluster.options(scope.adapter)
    for reading in sorted(readings, key=lambda each: each.source.is_work):
        has_turned = _advance(scope, reading)
        affects_all |= has_turned
        has_new_setup |= has_turned
        if has_turned and reading.source.is_extra_part:
            to_assemble |= workload_parts.all_assembled(scope)
        if not reading.changes:
            continue
        has_unreadable = store_unreadable(scope, reading)
        affects_all |= has_unreadable and not reading.source.is_work
        is_reconfigured |= has_unreadable or reading.changes.complete
        match reading.source.table:
            case Table.QUEUES:
                changes = store_queues(scope, reading)
                touched |= changes.touched
                edited |= changes.touched
                has_new_settings |= changes.is_reconfigured
                has_moves |= bool(changes.moved)
                follow_local_queues(scope, changes.moved)
            case Table.WORKLOADS:
                touched |= store_workloads(scope, reading)
            case Table.WORKLOAD_PARTS:
                to_assemble |= workload_parts.store_parts(scope, reading)
            case Table.FLAVORS:
                affects_all |= bool(store_plain(scope, reading, Flavor))
            case Table.SUPPORT if reading.source.kind == NAMESPACE:
                new_namespaces = note_deletions(scope, reading)
                relabelled = local_queues_in(scope, store_plain(scope, reading, SupportObject))
                touched |= relabelled
                is_reconfigured |= bool(relabelled)
            case Table.SUPPORT:
                affects_all |= bool(store_plain(scope, reading, SupportObject))
            case Table.SETUP:
                if store_plain(scope, reading, SupportObject):
                    has_new_setup = affects_all = True
    if has_new_setup or scope.setup.api_versions != scope.api_versions:
        earlier = scope.setup
        scope.cluster.setups[scope.adapter.name] = _setup(scope)
        affects_all |= scope.setup != earlier
        to_assemble |= workload_parts.with_another_priority(scope, earlier.priorities)
    touched |= workload_parts.assemble(scope, to_assemble)
    note_successors(scope, new_namespaces)
    if has_moves:
        affects_all |= queues.settle_existence(scope)
    if has_new_settings:
        note_settings(scope, revise_queues(scope), first_read)
    if affects_all:
        queues.refresh_all(scope)
    elif touched:
        is_reconfigured |= queues.refresh_trees(scope, touched, has_new_settings=has_new_settings)
    if affects_all or is_reconfigured or has_new_settings:
        review_settings(scope)
        scope.cluster.reviewed = sorted({*scope.cluster.reviewed, scope.adapter.name})
    return edited


def _setup(scope: PollScope) -> Setup:
    options, rows = scope.cluster.options(scope.adapter), scope.rows(SupportObject)
    found = {
        source.kind: list(rows.filter(kind=source.kind.name).values_list("record", flat=True))
        for source in scope.adapter.sources
        if source.table == Table.SETUP and scope.state_of(source.kind).stands
    }
    return replace(
        scope.adapter.set_up(options, found), options=options, api_versions=scope.api_versions
    )


def _advance(scope: PollScope, reading: Reading) -> bool:
    """Moves the kind's cursor. Tells whether the kind has become readable, or ceased to be."""
    earlier = scope.state_of(reading.source.kind)
    if reading.refusal:
        state = replace(
            earlier,
            refused_since=earlier.refused_since or scope.at,
            is_forbidden=earlier.is_forbidden or reading.is_forbidden,
        )
    else:
        state = KindState(earlier.was_read or reading.changes.complete, reading.cursor)
    scope.cluster.set_kind_state(reading.scheduler, reading.source.kind, state)
    return (state.is_current, state.stands) != (earlier.is_current, earlier.stands)
