"""Stores nodes, each with its devices and with the sum of what its pods request."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cache

from django.db.models import Count, Q
from msgspec import json

from dashboard.collect.bulk import BATCH_SIZE, batched, upsert
from dashboard.collect.history.revisions import revise_nodes
from dashboard.collect.readings import ChangeSet, Parsed, Reading
from dashboard.collect.storing.devices import DeviceStore
from dashboard.collect.storing.pods import PodStore
from dashboard.domain.capacity import counts_devices
from dashboard.domain.devices import NodeDevices
from dashboard.domain.nodes import PODS, NodeRecord, NodeUsage
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.records import UnparsedObject
from dashboard.kube.kinds import POD, Kind
from dashboard.kube.sync import KindChanges
from dashboard.models import Cluster, Node, Pod
from dashboard.models.fields import as_stored, as_text
from dashboard.schedulers.base import Scheduler, Table
from dashboard.schedulers.nodes import POD_SOURCE

_Amounts = dict[str, Decimal]
_NO_DEVICES = NodeDevices({}, {}, [], set())
_CLAIMANT_COLUMNS = "node", "namespace", "name", "workload_uid", "claimed"


def store_nodes(cluster: Cluster, changes: KindChanges[Parsed]) -> ChangeSet:
    """Write the nodes that differ. A heartbeat changes nothing that we keep.

    `store_node_usage` must follow, which also writes their revisions."""
    rows = Node.objects.filter(cluster=cluster)
    present = {node.name: node for node in changes.present.of(NodeRecord)}
    gone = {node.name for node in changes.gone}
    batches = (rows.filter(name__in=names) for names in batched(gone | present.keys()))
    stored = {
        name: record
        for batch in ([rows] if changes.complete else batches)
        for name, record in batch.values_list("name", "record")
    }
    for name in present.keys() & stored.keys():
        earlier = stored[name]
        present[name] = present[name].with_devices(earlier.dra_devices, earlier.uncounted)
    unparsed = {node.name for node in changes.present.of(UnparsedObject)}
    gone = stored.keys() - present.keys() - unparsed
    changed = {name: node for name, node in present.items() if stored.get(name) != node}
    for names in batched(gone):
        rows.filter(name__in=names).delete()
    new_rows = (
        {"cluster_id": cluster.pk, "name": name, "record": changed[name]} for name in changed
    )
    upsert(Node, new_rows, unique=("cluster_id", "name"))
    touched = gone | changed.keys()
    replaced = {as_stored(stored[name]) for name in touched & stored.keys()}
    return ChangeSet(nodes=touched, replaced_node_records=replaced)


def store_node_usage(
    cluster: Cluster,
    schedulers: Collection[Scheduler],
    readings: Mapping[Kind, Reading],
    earlier: ChangeSet,
    at: datetime,
) -> ChangeSet:
    """Store pods and devices, and add them up again for the nodes that this concerns.

    `earlier` has what the poll has changed so far, which includes nodes, setups and workloads."""
    pods, devices = PodStore(cluster), DeviceStore(cluster, schedulers)
    for kind, reading in readings.items():
        if reading.changes and kind == POD:
            pods.store(reading.changes, were_read=POD_SOURCE not in earlier.readability)
        elif reading.changes and reading.source.table == Table.DEVICES:
            devices.store(reading)
    were_all_linked = POD in readings and readings[POD].changes.complete
    if earlier.workload_queues and cluster.shared_kind_state(POD).was_read and not were_all_linked:
        pods.follow_workloads(at)
    rows, changes = Node.objects.filter(cluster=cluster), pods.changes
    names = earlier.nodes | pods.changed_nodes | devices.changed_nodes
    may_rename_devices = "setup" in earlier.shared_objects or earlier.reparsed
    if devices.affects_all_nodes or earlier.readability or may_rename_devices:
        names.update(rows.values_list("name", flat=True))
    for batch in batched(names):
        nodes = list(rows.filter(name__in=batch))
        changes |= _add_up(cluster, nodes, devices) if nodes else ChangeSet()
        revised = (earlier.nodes | changes.nodes).intersection(batch)
        records = {node.name: node.record for node in nodes if node.name in revised}
        revise_nodes(cluster, dict.fromkeys(revised) | records, at)
    return changes


def _add_up(cluster: Cluster, nodes: Sequence[Node], store: DeviceStore) -> ChangeSet:
    """Write the devices and the usage of these nodes, where they differ."""
    names, changes = [node.name for node in nodes], ChangeSet()
    requests, on_nodes = _sum_requests(cluster, names), store.on_nodes(names)
    had_devices = [node.name for node in nodes if node.record.dra_devices]
    outside = _assign_claims(cluster, dict.fromkeys(had_devices, _NO_DEVICES) | on_nodes)
    for node in nodes:
        devices = on_nodes.get(node.name, _NO_DEVICES)
        uncounted = store.uncounted_resources | devices.inexact
        record = node.record.without_devices().with_devices(devices.installed, uncounted)
        of_pods = requests.get(node.name, NodeUsage())
        usage = NodeUsage(
            _with_claims(of_pods.requested, devices.taken, record),
            _with_claims(of_pods.outside_queues, outside.get(node.name, {}), record),
        )
        if record != node.record:
            changes.nodes.add(node.name)
            changes.replaced_node_records.add(as_stored(node.record))
        if usage != node.usage:
            changes.nodes_with_new_usage.add(node.name)
            changes.earlier_node_usage[node.name] = node.usage
        if _only_devices(usage.outside_queues) != _only_devices(node.usage.outside_queues):
            changes.nodes_with_new_unqueued_devices.add(node.name)
        node.record, node.usage = record, usage
    outdated = changes.nodes | changes.nodes_with_new_usage
    rows = (
        {"cluster_id": cluster.pk, "name": node.name, "record": node.record, "usage": node.usage}
        for node in nodes
        if node.name in outdated
    )
    upsert(Node, rows, unique=("cluster_id", "name"))
    return changes


def _sum_requests(cluster: Cluster, nodes: Collection[str]) -> dict[str, NodeUsage]:
    decode = cache(json.Decoder(_Amounts).decode)
    pods = Pod.objects.filter(cluster=cluster, node__in=nodes)
    alike = pods.annotate(is_outside=Q(workload_uid=""))
    counted = alike.values_list("node", "is_outside", as_text("requests")).annotate(size=Count("*"))
    requested, outside = defaultdict(list), defaultdict(list)
    for node, is_outside, requests, count in counted:
        total = {name: amount * count for name, amount in decode(requests).items()}
        requested[node].append(total | {PODS: Decimal(count)})
        if is_outside:
            outside[node].append(requested[node][-1])
    return {node: NodeUsage(add_up(requested[node]), add_up(outside[node])) for node in requested}


def _assign_claims(cluster: Cluster, devices: Mapping[str, NodeDevices]) -> dict[str, _Amounts]:
    """Give each pod the devices that it alone has claimed. Return those that no workload has."""
    pods = list(Pod.objects.filter(cluster=cluster, node__in=devices).only(*_CLAIMANT_COLUMNS))
    by_name = {(pod.node, pod.namespace, pod.name): pod for pod in pods}
    claimed, outside = defaultdict(list), defaultdict(list)
    for node, on_node in devices.items():
        for claim, amounts in on_node.by_claim:
            found = (by_name.get((node, claim.namespace, name)) for name in claim.pods)
            claimants = list(filter(None, found))
            if len(claimants) == 1:
                claimed[claimants[0]].append(amounts)
            # A claim is allocated a moment before its pod is bound, and then it is nobody's yet.
            if claimants and not any(pod.workload_uid for pod in claimants):
                outside[node].append(amounts)
    outdated = [pod for pod in pods if pod.claimed != add_up(claimed[pod])]
    for pod in outdated:
        pod.claimed = add_up(claimed[pod])
    Pod.objects.bulk_update(outdated, ["claimed"], batch_size=BATCH_SIZE)
    return {node: add_up(amounts) for node, amounts in outside.items()}


def _with_claims(requested: _Amounts, claimed: _Amounts, node: NodeRecord) -> _Amounts:
    """Add claimed devices. Where only DRA supplies one, a pod's request for it is a claim too."""
    total = add_up([requested, {name: amount for name, amount in claimed.items() if amount}])
    for name in node.dra_devices.keys() & total.keys():
        total[name] = max(requested.get(name, ZERO), claimed.get(name, ZERO))
    return total


def _only_devices(amounts: _Amounts) -> _Amounts:
    return {name: amount for name, amount in amounts.items() if counts_devices(name)}
