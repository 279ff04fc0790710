"""Keeps the capacity rows up to date, and reads no more nodes for that than it must."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, partial, reduce
from operator import or_

from django.db.models import Q
from msgspec.structs import replace

from dashboard.collect.bulk import BATCH_SIZE, upsert
from dashboard.collect.history.revisions import revise_capacity
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.capacity import CapacityRecord, FlavorFacts, NodeAmounts, TaintVerdict
from dashboard.domain.nodes import NodeInfo, NodeUsage
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import FlavorRecord, storable
from dashboard.domain.workloads import HOLDING_STATES, UNFINISHED_STATES, PodSet
from dashboard.models import Capacity, Flavor, Node, Queue, Workload
from dashboard.models.cluster_state import read_cluster_state, read_nodes_with_assignments
from dashboard.models.nodes import knows_nodes, knows_pods
from dashboard.schedulers import capacity, pool_taints
from dashboard.schedulers.cluster_state import ClusterState

_Key = tuple[str, str]  # A flavor, which may be empty, and a resource.
_Records = dict[_Key, CapacityRecord]
_MAX_NAME = 600  # Kubernetes allows no longer flavor and resource, and an index takes this much.


def store_capacity(scope: PollScope, changes: ChangeSet, is_installed: bool) -> ChangeSet:
    """Write the rows that differ, and a revision of each. A quiet poll makes no query."""
    is_reshaped = changes.may_affect_setup or changes.reconfigured_queues or changes.moved_queues
    has_new_use = changes.reassessed_queues or changes.workload_queues or changes.earlier_node_usage
    if not (is_reshaped or (is_installed and has_new_use)):
        return ChangeSet()
    rows = scope.rows(Capacity).values_list("flavor", "resource", "record")
    stored = {(flavor, resource): record for flavor, resource, record in rows}
    records: _Records = {}
    if is_installed:
        sums = _CapacitySums(scope, changes, stored)
        records = (not is_reshaped and sums.updated()) or sums.afresh()
    return _write(scope, stored, records)


def _write(scope: PollScope, stored: _Records, records: _Records) -> ChangeSet:
    gone = [Capacity.row_name(*key) for key in stored.keys() - records.keys()]
    changed = {
        Capacity.row_name(*key): {"flavor": key[0], "resource": key[1], "record": record}
        for key, record in sorted(records.items())
        if stored.get(key) != record
    }
    if gone:
        scope.rows(Capacity).filter(name__in=gone).delete()
    rows = (scope.columns | {"kind": "", "name": name} | changed[name] for name in changed)
    upsert(Capacity, rows, unique=("cluster_id", "scheduler", "name"))
    revise_capacity(scope, dict.fromkeys(gone) | changed)
    kept = stored.keys() & records.keys()
    judged = {key[0] for key in kept if stored[key].flavor.taints != records[key].flavor.taints}
    return ChangeSet(capacity_rows={*gone, *changed}, flavors_with_new_tolerations=judged)


class _CapacitySums:
    """Computes one scheduler's rows, either from the stored ones or afresh."""

    def __init__(self, scope: PollScope, changes: ChangeSet, stored: _Records) -> None:
        self._scope, self._changes, self._stored = scope, changes, stored
        self._facts = {flavor: record.flavor for (flavor, _), record in stored.items()}
        self._queues = scope.rows(Queue).filter(deleted_at=None, namespace="")

    def updated(self) -> _Records | None:
        """Correct the stored rows by what has changed. Return None if that cannot be done."""
        if self._changes.workload_queues and self._may_workloads_matter():
            return None
        records = dict(self._stored)
        if self._changes.reassessed_queues:
            with_quota = {key for key, record in records.items() if not record.on_nodes.installed}
            if not with_quota <= self._quotas.keys() <= records.keys():
                return None
            records = {key: self._with_quota(key, record) for key, record in records.items()}
        if earlier := self._changes.earlier_node_usage:
            return self._with_new_usage(records, earlier)
        return records

    def _may_workloads_matter(self) -> bool:
        """Tell whether the changed workloads may bear on what is usable or free."""
        bounded = {key: row for key, row in self._stored.items() if row.on_nodes.is_upper_bound}
        if bounded:
            # One that has given up its assignment shows in what is allocated.
            holders = (Workload.holds_quota_on(name) for name in {name for name, _ in bounded})
            changed = self._scope.rows(Workload).filter(
                reduce(or_, holders), changed_at=self._scope.at
            )
            if changed.exists() or any(
                self._with_quota(key, row) != row for key, row in bounded.items()
            ):
                return True
        return any(
            pool_taints.is_news(facts.taints, self._changed_pod_sets[flavor])
            for flavor, facts in self._facts.items()
            if _has_open_verdict(facts)
        )

    def _with_new_usage(
        self, records: _Records, earlier: Mapping[str, NodeUsage]
    ) -> _Records | None:
        """Read only the nodes whose pods have changed, and those that had the most room."""
        roomiest = {name for record in records.values() for name in record.on_nodes.roomiest_nodes}
        if len(names := roomiest | earlier.keys()) > BATCH_SIZE or not knows_pods(self._scope):
            return None
        rows = Node.objects.filter(cluster=self._scope.cluster, name__in=names)
        now = [NodeInfo(*row) for row in rows.values_list("record", "usage")]
        before = [NodeInfo(node.record, earlier.get(node.name, node.usage)) for node in now]
        for (name, resource), record in records.items():
            if record.on_nodes.installed is not None:
                flavor = capacity.with_facts(self._flavors[name], record.flavor)
                amounts = capacity.with_new_usage(record.on_nodes, flavor, resource, before, now)
                if amounts is None:
                    return None
                records[name, resource] = replace(record, on_nodes=amounts)
        return records

    def afresh(self) -> _Records:
        resources = defaultdict(list)
        for name, resource in self._quotas:
            resources[name].append(resource)
        records, knows_owners = {}, self._scope.cluster.knows_owners_of_pods
        for name in {*resources, *self._flavors}:
            facts, amounts = self._dispatching(name), dict.fromkeys(resources[name], NodeAmounts())
            if name in self._flavors_on_nodes:
                facts, amounts = self._on_nodes(self._flavors[name], facts, resources[name])
            for resource, on_nodes in amounts.items():
                if not knows_owners:
                    on_nodes = replace(on_nodes, outside_queues=None)
                row_name = Capacity.row_name(name, resource)
                if storable(row_name, _MAX_NAME) == row_name:
                    record = CapacityRecord(on_nodes=on_nodes, flavor=facts)
                    records[name, resource] = self._with_quota((name, resource), record)
        return records

    def _on_nodes(
        self, flavor: FlavorRecord, facts: FlavorFacts, with_quota: Sequence[str]
    ) -> tuple[FlavorFacts, dict[str, NodeAmounts]]:
        """Return what the flavor's nodes tell of it, and what they have of each resource."""
        nodes, name = self._state.nodes, flavor.name
        its_nodes = [node.record for node in capacity.nodes_of(flavor, nodes)]
        earlier = self._facts.get(name, FlavorFacts())
        read_pod_sets = partial(self._all_pod_sets_on, name)
        taints = pool_taints.judge_taints(flavor, its_nodes, earlier.taints, read_pod_sets)
        if self._changes.workload_queues and _has_open_verdict(earlier):
            taints = pool_taints.with_evidence(taints, its_nodes, self._changed_pod_sets[name])
        levels_of = self._scope.adapter.topology_levels
        levels = tuple(levels_of(flavor, self._state)) if levels_of else ()
        facts = replace(facts, taints=taints, topology_levels=levels)
        flavor = capacity.with_facts(flavor, facts)
        own_names, others = self._flavors_on_nodes[name], self._flavors_on_nodes.items()
        sharing = (other for other, names in others if not names.isdisjoint(own_names))
        facts = replace(
            facts,
            nodes=len(its_nodes),
            usable_nodes=sum(capacity.takes_new_pods(node, flavor) for node in its_nodes),
            shares_nodes_with=tuple(sorted(other for other in sharing if other != name)),
        )
        assigned = self._nodes_with_assignments if flavor.topology else None
        return facts, {
            resource: capacity.amounts_on_nodes(flavor, resource, nodes, assigned)
            for resource in {*with_quota, *capacity.devices_on(its_nodes)}
        }

    def _with_quota(self, key: _Key, record: CapacityRecord) -> CapacityRecord:
        nothing = ZERO if key[0] and self._scope.knows_queues else None
        quota, allocated = self._quotas.get(key, (nothing, nothing))
        return replace(record, quota=quota, allocated=allocated)

    @cached_property
    def _quotas(self) -> dict[_Key, tuple[Decimal | None, Decimal | None]]:
        """Return all quota and all that is allocated. A cohort's sums stand for its members'."""
        adapter, setup, queues = self._scope.adapter, self._scope.setup, self._queues
        if not adapter.total_quota:
            cohorts = queues.filter(level=Level.COHORT).values("name")
            queues = queues.filter(Q(level=Level.COHORT) | ~Q(parent__in=cohorts))
        rows = queues.values_list("level", "name", "stats")
        stats = {QueueKey(level, name): queue_stats for level, name, queue_stats in rows}
        own_sums = adapter.total_quota(stats, setup) if adapter.total_quota else None
        return {
            (row.flavor or "", row.resource): (
                row.nominal if own_sums is None else own_sums.get(row.resource),
                row.allocated,
            )
            for row in adapter.totals(stats, setup)
        }

    @cached_property
    def _flavors(self) -> dict[str, FlavorRecord]:
        if not capacity.has_flavors(self._scope.adapter):
            return {"": capacity.NO_FLAVOR}
        return dict(self._scope.rows(Flavor).values_list("name", "record"))

    @cached_property
    def _state(self) -> ClusterState:
        return read_cluster_state(self._scope, ())

    @cached_property
    def _nodes_with_assignments(self) -> Mapping[str, NodeInfo] | None:
        return read_nodes_with_assignments(self._scope, self._state)

    @cached_property
    def _flavors_on_nodes(self) -> dict[str, set[str]]:
        """Return the names of the nodes of each flavor whose jobs run on this cluster."""
        if not (knows_nodes(self._scope) and self._state.nodes):
            return {}
        return {
            name: {node.name for node in capacity.nodes_of(flavor, self._state.nodes)}
            for name, flavor in self._flavors.items()
            if not self._dispatching(name).only_dispatches
        }

    def _dispatching(self, flavor: str) -> FlavorFacts:
        answers = self._runs_elsewhere.get(flavor, set())
        return FlavorFacts(dispatches=True in answers, only_dispatches=answers == {True})

    @cached_property
    def _runs_elsewhere(self) -> dict[str, set[bool]]:
        """Tell for the cluster queues that list each flavor whether they run jobs elsewhere."""
        answers = defaultdict(set)
        if runs_elsewhere := self._scope.adapter.runs_elsewhere:
            for queue in self._cluster_queues(Q()):
                is_remote = bool(queue.admission and queue.admission.checks)
                is_remote = is_remote and runs_elsewhere(queue, self._state)
                for quota in queue.quotas:
                    answers[quota.flavor or ""].add(is_remote)
        return answers

    def _cluster_queues(self, condition: Q) -> Iterable[QueueRecord]:
        rows = self._queues.filter(condition, level=Level.CLUSTER_QUEUE)
        return rows.values_list("record", flat=True)

    def _all_pod_sets_on(self, flavor: str) -> list[PodSet]:
        return self._all_pod_sets[flavor]

    @cached_property
    def _all_pod_sets(self) -> defaultdict[str, list[PodSet]]:
        return self._pod_sets(Q(), Q())

    @cached_property
    def _changed_pod_sets(self) -> defaultdict[str, list[PodSet]]:
        touched = self._changes.workload_queues
        names = {key.name for key in touched if key.level != Level.LOCAL_QUEUE}
        is_changed = Q(changed_at=self._scope.at)
        if len(touched) > BATCH_SIZE:
            return self._pod_sets(is_changed, Q())
        local_names = {key.name for key in touched} - names
        local = self._scope.rows(Queue).filter(level=Level.LOCAL_QUEUE, name__in=local_names)
        names.update(local.values_list("parent", flat=True))
        return self._pod_sets(is_changed & Q(cluster_queue__in=names), Q(name__in=names))

    def _pod_sets(self, workloads: Q, queues: Q) -> defaultdict[str, list[PodSet]]:
        """Return the pod sets of these workloads, by the flavors that they hold or wait for."""
        listed = {
            queue.name: {quota.flavor or "" for quota in queue.quotas} or {""}
            for queue in self._cluster_queues(queues)
        }
        rows = self._scope.rows(Workload).filter(workloads, state__in=UNFINISHED_STATES)
        columns = "cluster_queue", "state", "resources"
        by_flavor = defaultdict[str, list[PodSet]](list)
        for queue, state, resources in rows.values_list(*columns).distinct().iterator():
            held = {part.flavor or "" for part in resources.held if state in HOLDING_STATES}
            for flavor in held or listed.get(queue, set()):
                by_flavor[flavor] += resources.pod_sets
        return by_flavor


def _has_open_verdict(facts: FlavorFacts) -> bool:
    return any(entry.verdict != TaintVerdict.TOLERATED for entry in facts.taints)
