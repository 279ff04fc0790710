"""Stores the readings of one poll, and recomputes what follows, in the caller's transaction."""

import dataclasses
from collections.abc import Iterable
from datetime import datetime
from functools import reduce
from operator import or_

from msgspec.structs import replace

from dashboard.collect.assessing import (
    findings,
    node_changes,
    pod_changes,
    queues,
    stalls,
    topologies,
)
from dashboard.collect.assessing.action_outcomes import observe_poll
from dashboard.collect.assessing.capacity import store_capacity
from dashboard.collect.assessing.due_changes import store_due_changes
from dashboard.collect.assessing.unplaced import store_node_causes
from dashboard.collect.history import revisions
from dashboard.collect.history.run_sizes import store_run_sizes
from dashboard.collect.readings import ChangeSet, PollScope, Reading, parser_version
from dashboard.collect.storing import objects, workloads
from dashboard.collect.storing.nodes import store_node_usage, store_nodes
from dashboard.collect.storing.submitters import store_pod_submitters
from dashboard.domain.queues import QueueRecord
from dashboard.domain.records import Setup, SupportRecord
from dashboard.kube.kinds import NAMESPACE, NODE
from dashboard.models import Cluster, Flavor, KindState, SupportObject
from dashboard.models.cluster_state import read_finished_statuses
from dashboard.models.data_versions import renew_data_version
from dashboard.models.nodes import cluster_nodes
from dashboard.models.planning import refresh_statistics
from dashboard.models.revisions import ClusterFacts
from dashboard.schedulers.autoscalers import autoscaling_in
from dashboard.schedulers.base import Table
from dashboard.schedulers.nodes import POD_SOURCE
from dashboard.schedulers.registry import SCHEDULERS

_REST_IS_FINE = "The rest is up to date."


def commit(
    cluster: Cluster,
    readings: list[Reading],
    at: datetime,
    observed: bool = False,
    is_dated: bool = True,
) -> None:
    """Store a poll and save the cluster. With `observed`, no time since the last poll is a gap."""
    store(cluster, readings, at, observed, is_dated)
    cluster.save()


def store(
    cluster: Cluster,
    readings: list[Reading],
    at: datetime,
    observed: bool = False,
    is_dated: bool = True,
) -> None:
    """Store a poll, but leave the cluster's own row for the caller to save."""
    installed, earlier_facts = set(cluster.schedulers), ClusterFacts.of(cluster)
    knew_owners_of_pods = cluster.knows_owners_of_pods
    every_reading, readings = readings, [reading for reading in readings if not reading.is_left_out]
    shared = {reading.source.kind: reading for reading in readings if reading.source.is_shared}
    scopes = []
    for scheduler in SCHEDULERS.values():
        own_readings = [reading for reading in readings if reading.scheduler is scheduler]
        # The nodes and pods in one scheduler's dump are the other's too.
        if own_readings or (shared and scheduler.name in installed):
            scopes.append((PollScope(cluster, scheduler, at, is_dated), own_readings))
    # A scheduler's setup needs the nodes, pods need their workloads, and assessing needs all.
    changes = _advance_shared_cursors(cluster, shared.values(), at)
    if (nodes := shared.get(NODE)) and nodes.changes:
        changes |= store_nodes(cluster, nodes.changes)
    stored = [_store_scheduler(scope, own_readings, changes) for scope, own_readings in scopes]
    schedulers = [scope.adapter for scope, _ in scopes]
    changed_pods = store_node_usage(cluster, schedulers, shared, reduce(or_, stored, changes), at)
    if cluster.knows_owners_of_pods != knew_owners_of_pods:
        changed_pods.readability.add(POD_SOURCE)
    for (scope, own_readings), own_changes in zip(scopes, stored, strict=True):
        required = [reading for reading in own_readings if reading.source.required]
        if required and not any(reading.is_served for reading in required):
            installed.discard(scope.adapter.name)
        elif scope.was_read or not required:
            installed.add(scope.adapter.name)
        is_installed = scope.adapter.name in installed
        changes |= _assess_scheduler(scope, own_changes | changed_pods, is_installed)
    cluster.schedulers = sorted(installed)
    cluster.has_unconfirmed = bool(changes.unconfirmed_queues)
    if (facts := ClusterFacts.of(cluster)) != earlier_facts:
        revisions.revise_cluster(cluster, facts, at)
    if changes.has_writes or facts != earlier_facts:
        renew_data_version(cluster)
    if any(source.is_workload for source in changes.listed):
        refresh_statistics()
    _record_health(cluster, every_reading, at, observed)


def _advance_shared_cursors(
    cluster: Cluster, readings: Iterable[Reading], at: datetime
) -> ChangeSet:
    """Move the cursors of nodes and pods for every scheduler, since all share their rows."""
    changes = ChangeSet()
    for reading in readings:
        for scheduler in SCHEDULERS.values():
            changes |= _advance_cursor(PollScope(cluster, scheduler, at), reading)
    return changes


def _store_scheduler(scope: PollScope, readings: list[Reading], shared: ChangeSet) -> ChangeSet:
    """Store one scheduler's readings, then update its hierarchy and history."""
    never_read = {kind.name for kind in scope.unread_kinds}
    changes = _store_readings(scope, readings, shared)
    if changes.moved_queues:
        changes |= queues.update_hierarchy(scope)
    if changes.reconfigured_queues:
        only_reparsed = _only_read_anew(readings, changes)
        edits = revisions.revise_queues(scope)
        real_edits = [edit for edit in edits if edit.queue.record.uid not in only_reparsed]
        revisions.note_settings(scope, real_edits, never_read)
    return changes


def _assess_scheduler(scope: PollScope, changes: ChangeSet, is_installed: bool) -> ChangeSet:
    """Update one scheduler's runs, submitters, stats, causes, capacity, findings and actions."""
    scope = dataclasses.replace(scope, stored_nodes=cluster_nodes(scope))
    changes |= store_due_changes(scope)
    changes |= store_node_causes(scope, changes)
    changes |= store_run_sizes(scope, changes)
    if is_installed:
        changes |= store_pod_submitters(scope, changes)
    changes |= _reassess(scope, changes, is_installed)
    changes |= observe_poll(scope, changes.edited_queues)
    # A request whose answer was lost may have brought a timed change about, or have ended one.
    if changes.observed_steps and (due := store_due_changes(scope)).has_writes:
        changes |= due | queues.refresh_all(scope)
    return changes


def _only_read_anew(readings: list[Reading], changes: ChangeSet) -> set[str]:
    """Return the uids of queues that a new parser has listed, and that the watch found unedited."""
    uids: set[str] = set()
    for reading in readings:
        if reading.source in changes.reparsed and (watched := reading.changes.watched) is not None:
            uids.update(queue.uid for queue in reading.changes.present.of(QueueRecord))
            uids.difference_update(queue.uid for queue in watched.of(QueueRecord))
    return uids


def _store_readings(scope: PollScope, readings: list[Reading], changes: ChangeSet) -> ChangeSet:
    """Store each kind's objects and cursor, then update the scheduler's setup and workloads.

    The result includes `changes`, which are those of the nodes."""
    new_namespaces: list[SupportRecord] = []
    for reading in readings:
        if not reading.source.is_shared:
            changes |= _advance_cursor(scope, reading)
        if reading.changes and not reading.source.is_workload:
            if reading.source.kind == NAMESPACE:
                new_namespaces = objects.note_deleted_namespaces(scope, reading)
            changes |= objects.store_unreadable(scope, reading)
            changes |= _store_objects(scope, reading)
    earlier_setup, options = scope.setup, scope.cluster.options(scope.adapter)
    is_current = (scope.setup.options, scope.setup.api_versions) == (options, scope.api_versions)
    if changes.may_affect_setup or not is_current:
        scope.cluster.setups[scope.adapter.name] = _work_out_setup(scope, options)
    # Workloads come last, since they need the setup, and to know where their local queues lead.
    for reading in readings:
        if reading.changes and reading.source.is_workload:
            changes |= objects.store_unreadable(scope, reading) | _store_objects(scope, reading)
    if any(source.is_workload for source in changes.listed):
        _learn_from_finished(scope)
    if scope.setup != earlier_setup:
        changes.shared_objects.add("setup")
    changes |= workloads.assemble(scope, changes, earlier_setup.priorities)
    changes |= workloads.follow_requeuing_order(scope, changes, earlier_setup)
    objects.note_recreated_namespaces(scope, new_namespaces)
    return changes


def _learn_from_finished(scope: PollScope) -> None:
    """Add to the setup what finished workloads show of it. Assessing reads only the others."""
    if (observed_setup := scope.adapter.observed_setup) and not scope.setup.configuration:
        scope.cluster.setups[scope.adapter.name] = observed_setup(read_finished_statuses(scope))


def _store_objects(scope: PollScope, reading: Reading) -> ChangeSet:
    match reading.source.table:
        case Table.QUEUES:
            changes = objects.store_queues(scope, reading)
            workloads.follow_local_queues(scope, changes.moved_queues)
            return changes
        case Table.WORKLOADS:
            return workloads.store_workloads(scope, reading)
        case Table.WORKLOAD_PARTS:
            return workloads.store_parts(scope, reading)
        case Table.FLAVORS:
            return objects.store_by_name(scope, reading, Flavor)
        case Table.SUPPORT | Table.SETUP:
            return objects.store_by_name(scope, reading, SupportObject)
        case Table.NODES | Table.PODS | Table.DEVICES:
            return ChangeSet()  # These are stored once for all schedulers.


def _reassess(scope: PollScope, changes: ChangeSet, is_installed: bool) -> ChangeSet:
    """Recompute the stats, pending causes, capacity and findings that may have changed.

    Whatever only one poll has seen is unconfirmed, or suspected, and so is looked at again."""
    is_due = scope.cluster.has_unconfirmed or not scope.is_reviewed  # The rules have never run.
    has_parse_errors = any(not source.is_workload for source in changes.parse_errors)
    affects_all = is_due or has_parse_errors or changes.affects_all_queues
    if affects_all or node_changes.outdate_causes(scope, changes):
        results = queues.refresh_all(scope)
        results |= store_capacity(scope, changes | results, is_installed)
        return results | findings.review_settings(scope)
    relabelled = objects.local_queues_in(scope, changes.namespaces)  # Their namespace changed.
    suspected = findings.suspected(scope)
    touched = changes.edited_queues | changes.workload_queues | relabelled
    touched |= workloads.queues_with_unstarted(scope, changes.namespaces_with_new_limits)
    touched |= queues.with_unconfirmed_causes(scope) | findings.queues_behind(scope, suspected)
    touched |= topologies.queues_waiting_on_changed_nodes(scope, changes)
    touched |= stalls.queues_to_read_again(scope, has_changes=bool(touched))
    if touched:
        results = queues.refresh_trees(scope, touched, changes)
    elif pod_changes.outdate_causes(scope, changes):
        results = queues.refresh_all(scope)
    else:
        results = pod_changes.refresh_usage(scope, changes)
    results |= store_capacity(scope, changes | results, is_installed)
    # The rules that compare queues are costly, so a change of counts alone does not run them.
    rules_have_new_input = changes.reconfigured_queues or changes.parse_errors or changes.listed
    about_nodes = changes.nodes_with_new_unqueued_devices or results.flavors_with_new_tolerations
    may_alter_findings = suspected or results.findings or about_nodes
    if rules_have_new_input or changes.nodes or relabelled or may_alter_findings or results.stalls:
        results |= findings.review_settings(scope)
    return results


def _work_out_setup(scope: PollScope, options: dict[str, str]) -> Setup:
    rows = scope.rows(SupportObject)
    records = {
        source.kind: list(rows.filter(kind=source.kind.name).values_list("record", flat=True))
        for source in scope.adapter.sources
        if source.table == Table.SETUP and scope.state_of(source.kind).is_usable
    }
    forbidden = [
        source.kind for source in scope.sources if scope.state_of(source.kind).is_forbidden
    ]
    setup = scope.adapter.set_up(options, records)
    setup = replace(setup, autoscaling=autoscaling_in(records, forbidden))
    if with_nodes := scope.adapter.with_nodes:
        setup = with_nodes(
            setup, [node.record.without_devices() for node in cluster_nodes(scope).all]
        )
    if not setup.configuration:  # Only workloads show these, and they may have gone since.
        setup = replace(
            setup,
            ignored_resources=scope.setup.ignored_resources,
            added_resources=scope.setup.added_resources,
            unchanged_resources=scope.setup.unchanged_resources,
        )
    setup = replace(setup, due_changes=scope.setup.due_changes)
    setup = replace(setup, stalls=scope.setup.stalls)
    return replace(setup, options=options, api_versions=scope.api_versions)


def _advance_cursor(scope: PollScope, reading: Reading) -> ChangeSet:
    """Note in the cluster how far the kind has been read, or since when it is refused."""
    source, changes = reading.source, ChangeSet()
    earlier = scope.state_of(source.kind)
    if reading.refusal:
        since = earlier.refused_since or scope.at
        is_forbidden = earlier.is_forbidden or reading.is_forbidden
        kept = KindState() if reading.changes.complete else earlier  # Its rows are deleted.
        state = replace(kept, refused_since=since, is_forbidden=is_forbidden)
    elif reading.changes.complete:
        state = KindState(True, reading.cursor, parser_version=parser_version())
        if reading.is_served and not source.named_by:  # The others are complete in every poll.
            changes.listed.add(source)
    else:
        state = KindState(earlier.was_read, reading.cursor, parser_version=earlier.parser_version)
    scope.cluster.set_kind_state(scope.adapter, source.kind, state)
    if state.parser_version != earlier.parser_version:
        changes.reparsed.add(source)
    if (state.is_current, state.is_usable) != (earlier.is_current, earlier.is_usable):
        changes.readability.add(source)
    return changes


def _record_health(cluster: Cluster, readings: list[Reading], at: datetime, observed: bool) -> None:
    """Set the cluster's error and warnings and, if the poll counts as a good one, its time."""
    left_out = [reading for reading in readings if reading.is_left_out]
    refused = [reading for reading in readings if reading.refusal and not reading.is_left_out]
    refused = [reading for reading in refused if not _is_quiet(cluster, reading)]
    vital = [reading for reading in refused if reading.source.is_vital]
    read_before = {
        reading.source: state
        for reading in vital
        if (state := cluster.kind_state(reading.scheduler, reading.source.kind)).was_read
    }
    since = min((state.refused_since or at for state in read_before.values()), default=None)
    basis = f"rest on what was read before {since:%Y-%m-%d %H:%M} UTC" if since else "are unknown"
    cluster.error = _say_refusals(vital, f"Figures that need them {basis}.") if vital else ""
    # One object needs a far smaller right than a whole kind, and so advice of its own.
    minor = [reading for reading in refused if not reading.source.is_vital]
    whole_kinds = [reading for reading in minor if not reading.source.named_by]
    minor_groups = whole_kinds, [reading for reading in minor if reading.source.named_by]
    cluster.warnings = [_say_refusals(kinds, _REST_IS_FINE) for kinds in minor_groups if kinds]
    if left_out:
        title = left_out[0].scheduler.title
        cluster.warnings.append(_say_refusals(left_out, f"{title} is left out."))
    if any(source.required for source in read_before):
        cluster.is_interrupted = True
        return
    if cluster.polled_at and not observed and cluster.has_gap_before(at):
        cluster.gaps.create(start=cluster.polled_at, end=at)
    cluster.first_polled_at = cluster.first_polled_at or at
    cluster.polled_at = at
    cluster.is_interrupted = False


def _is_quiet(cluster: Cluster, reading: Reading) -> bool:
    """Tell whether a refusal needs no warning. A namespace's users often lack the lesser rights."""
    is_lesser = reading.source.table == Table.SUPPORT
    return reading.source.is_quiet or bool(cluster.namespace and is_lesser and reading.is_forbidden)


def _say_refusals(readings: list[Reading], consequence: str) -> str:
    kinds = ", ".join(dict.fromkeys(reading.source.kind.plural for reading in readings))
    return f"Cannot read {kinds}. {consequence} {readings[0].refusal}"
