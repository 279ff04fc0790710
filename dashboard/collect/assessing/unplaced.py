"""Stores which workloads hold quota while their pods have no node, and for what cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from django.db.models import Count, Q, QuerySet
from msgspec import json

from dashboard.collect.bulk import BATCH_SIZE, batched
from dashboard.collect.history.revisions import revise_workloads
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.history.series import micros
from dashboard.domain.nodes import PodRecord
from dashboard.domain.pending_queues import CauseTally
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import (
    HOLDING_STATES,
    SchedulingStatus,
    WorkloadGroup,
    WorkloadProgress,
    WorkloadResources,
    WorkloadState,
)
from dashboard.models import Pod, Workload
from dashboard.models.cluster_state import read_shared_objects
from dashboard.models.fields import as_text
from dashboard.models.nodes import cluster_nodes, knows_pods
from dashboard.models.workloads import HAS_NODE_CAUSE
from dashboard.schedulers.node_causes import NODES_FULL, UNSCHEDULABLE
from dashboard.schedulers.unplaced import Unplaced, UnplacedFinder

_RECORDS = "resources", "scheduling_status", "progress"
_DEPEND_ON_USAGE = NODES_FULL.label, UNSCHEDULABLE.label
_WRITTEN = "node_cause", "node_cause_blocks", "unplaced_since", "unchanged_since"


class _Label(NamedTuple):
    cause: str = ""
    blocks: bool = False
    is_overdue: bool = False


def store_node_causes(scope: PollScope, changes: ChangeSet) -> ChangeSet:
    """Examine the workloads that these changes can have given a node, or left without one."""
    concerns_all = changes.may_affect_setup
    has_new_pods = changes.workloads_with_new_pods or changes.nodes_with_new_usage
    if not (concerns_all or changes.workload_queues or has_new_pods):
        return ChangeSet()
    rows, now = scope.rows(Workload), micros(scope.at)
    stored: dict[str, _Label] = {}
    outdated = set()
    columns = "uid", "state", "unchanged_since", "node_cause", "node_cause_blocks", "unplaced_since"
    for uid, state, written, cause, blocks, since in rows.filter(HAS_NODE_CAUSE).values_list(
        *columns
    ):
        stored[uid] = _Label(cause, blocks, since is not None)
        has_changed = written == now or uid in changes.workloads_with_new_pods
        rests_on_usage = state == WorkloadState.ADMITTED and cause in _DEPEND_ON_USAGE
        may_have_room = rests_on_usage and changes.nodes_with_new_usage
        if concerns_all or has_changed or may_have_room or state not in HOLDING_STATES:
            outdated.add(uid)
    holding = rows.filter(deleted_at=None, state__in=HOLDING_STATES)
    changed = holding if concerns_all else holding.filter(unchanged_since=now)
    examiner = _Examiner(scope)
    found: dict[str, Unplaced | None] = {}
    if knows_pods(scope):
        unbound = Pod.objects.filter(cluster=scope.cluster, node="")
        # With DISTINCT, SQLite would read all pods in the order of their workloads.
        owners = unbound.values_list("workload_uid", "second_workload_uid")
        uids = set(chain.from_iterable(owners)) - {""}
        outdated |= uids if concerns_all else uids & changes.workloads_with_new_pods
        if uids - outdated and changes.workload_queues:
            outdated |= uids.intersection(changed.values_list("uid", flat=True))
    else:
        found.update(examiner.examine(changed))
    for batch in batched(outdated - found.keys()):
        found.update(examiner.examine(rows.filter(uid__in=batch)))
    differing = {
        uid: unplaced
        for uid, unplaced in found.items()
        if _label_of(unplaced) != stored.get(uid, _Label())
    }
    return _write(scope, differing)


class _Examiner:
    """Reads workloads and their pods, and the nodes only once there is a workload to examine."""

    def __init__(self, scope: PollScope) -> None:
        self._scope, self._nodes = scope, cluster_nodes(scope)
        self._examine_without_pods = cache(self._examine)  # Many workloads are alike.

    def examine(self, workloads: QuerySet[Workload]) -> Iterator[tuple[str, Unplaced | None]]:
        records = map(as_text, _RECORDS)
        rows = workloads.values_list("uid", "deleted_at", "state", "namespace", *records)
        for batch in batched(rows.iterator()):
            pods = defaultdict(list)
            for pod in self._nodes.pods([row[0] for row in batch]):
                pods[pod.workload_uid].append(pod)
            for uid, deleted_at, *facts in batch:
                # In the query, this would have SQLite take another index, and read every workload.
                if deleted_at or facts[0] not in HOLDING_STATES:
                    yield uid, None
                elif uid in pods:
                    yield uid, self._examine(tuple(facts), pods[uid])
                else:
                    yield uid, self._examine_without_pods(tuple(facts))

    def _examine(self, facts: tuple[str, ...], pods: Iterable[PodRecord] = ()) -> Unplaced | None:
        state, namespace, resources, status, progress = facts
        requests = json.decode(resources, type=WorkloadResources)
        scheduling_status = json.decode(status, type=SchedulingStatus)
        group = WorkloadGroup(namespace, "", "", state, requests, 1, scheduling_status)
        return self._finder.examine(group, json.decode(progress, type=WorkloadProgress), [*pods])

    @cached_property
    def _finder(self) -> UnplacedFinder:
        state = replace(read_shared_objects(self._scope), setup=self._scope.setup)
        return UnplacedFinder(self._scope.adapter, state)


def _label_of(unplaced: Unplaced | None) -> _Label:
    if unplaced is None:
        return _Label()
    cause = unplaced.obstacles[0].cause
    return _Label(cause.label, cause.blocks, unplaced.is_overdue)


def _write(scope: PollScope, by_uid: dict[str, Unplaced | None]) -> ChangeSet:
    changes = ChangeSet(workloads_with_new_node_causes=set(by_uid))
    for uids in batched(by_uid):
        rows = list(scope.rows(Workload).filter(uid__in=uids))
        existing = [row for row in rows if not row.deleted_at]
        revise_workloads(scope, [(row.pk, row.unchanged_since) for row in existing])
        for row in existing:
            row.unchanged_since = micros(scope.at)
        for row in rows:
            unplaced = by_uid[row.uid]
            row.node_cause, row.node_cause_blocks, is_overdue = _label_of(unplaced)
            since = row.unplaced_since or (unplaced and unplaced.refused_at) or scope.at
            row.unplaced_since = since if is_overdue else None
            if row.state == WorkloadState.ADMITTED:  # Its queue counts it by this cause.
                changes.workload_queues.add(QueueKey(Level.CLUSTER_QUEUE, row.cluster_queue))
        Workload.objects.bulk_update(rows, _WRITTEN, batch_size=BATCH_SIZE)
    return changes


def node_cause_tallies(scope: PollScope, in_queues: Q) -> dict[str, list[CauseTally]]:
    """Count the admitted workloads that lack nodes, by cluster queue."""
    lacks_nodes = Workload.lacking_nodes(**scope.columns)
    rows = Workload.objects.filter(lacks_nodes, in_queues, state=WorkloadState.ADMITTED)
    columns = "cluster_queue", "namespace", "local_queue", "node_cause", "node_cause_blocks"
    tallies = defaultdict(list)
    for queue, *tally in rows.values_list(*columns).annotate(size=Count("*")):
        tallies[queue].append(CauseTally(*tally))
    return tallies
