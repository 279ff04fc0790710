"""Stores nodes and pods, links each pod to its workload, and sums the requests on each node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cache

from django.db.models import Count, Q
from msgspec import json
from msgspec.structs import astuple, replace

from dashboard.collect.bulk import Writer, batched, larger_page_cache, upsert
from dashboard.collect.history.revisions import revise_nodes
from dashboard.collect.readings import ChangeSet, Parsed
from dashboard.domain.nodes import PODS, NodeRecord, NodeUsage, PodRecord
from dashboard.domain.quantity import add_up
from dashboard.domain.records import UnparsedObject
from dashboard.domain.workloads import ENDED_STATES
from dashboard.kube.sync import KindChanges
from dashboard.models import Cluster, Node, Pod, Workload
from dashboard.models.fields import as_text
from dashboard.models.nodes import POD_COLUMNS, pod_records
from dashboard.schedulers.pod_owners import job_key, name_in, workload_key

_PodName = tuple[str, str]  # Its namespace and name.


def store_nodes(cluster: Cluster, changes: KindChanges[Parsed], at: datetime) -> ChangeSet:
    """Write the nodes that differ. A heartbeat changes nothing that we keep."""
    rows = Node.objects.filter(cluster=cluster)
    present = {node.name: node for node in changes.present.of(NodeRecord)}
    gone = {node.name for node in changes.gone}
    batches = (rows.filter(name__in=names) for names in batched(gone | present.keys()))
    stored = {
        name: record
        for batch in ([rows] if changes.complete else batches)
        for name, record in batch.values_list("name", "record")
    }
    unparsed = {node.name for node in changes.present.of(UnparsedObject)}
    gone = stored.keys() - present.keys() - unparsed
    changed = {name: node for name, node in present.items() if stored.get(name) != node}
    for names in batched(gone):
        rows.filter(name__in=names).delete()
    new_rows = (
        {"cluster_id": cluster.pk, "name": name, "record": changed[name]} for name in changed
    )
    upsert(Node, new_rows, unique=("cluster_id", "name"))
    revise_nodes(cluster, dict.fromkeys(gone) | changed, at)
    # Pods may have been bound to a node before a poll saw that node.
    sum_requests(cluster, changed.keys() - stored.keys())
    return ChangeSet(nodes=gone | changed.keys())


def store_pods(
    cluster: Cluster, changes: KindChanges[Parsed], has_new_workloads: bool
) -> ChangeSet:
    """Write the pods that differ, and delete those that have ended. Workloads are stored first."""
    writer = _PodWriter(cluster)
    with larger_page_cache():
        gone = writer.stored_names() if changes.complete else set(map(_name_of, changes.gone))
        gone.difference_update(map(_name_of, changes.present.of(UnparsedObject)))
        for pods in batched(changes.present.of(PodRecord)):
            gone.update(_name_of(pod) for pod in pods if pod.has_ended)
            gone.difference_update(_name_of(pod) for pod in pods if not pod.has_ended)
            writer.save([pod for pod in pods if not pod.has_ended])
        for names in batched(gone):
            writer.delete(names)
        if has_new_workloads and not changes.complete:
            writer.link_strays()
    writer.changes.earlier_node_usage = sum_requests(cluster, writer.nodes - {""})
    writer.changes.nodes_with_new_usage = set(writer.changes.earlier_node_usage)
    writer.changes.workloads_with_new_pods.discard("")
    return writer.changes


def _name_of(pod: Parsed) -> _PodName:
    return getattr(pod, "namespace", ""), pod.name


class _PodWriter:
    """Writes a cluster's pods, and notes which nodes and workloads that concerns."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._rows = cluster, Pod.objects.filter(cluster=cluster)
        self._writer = Writer(Pod, POD_COLUMNS, cluster_id=cluster.pk)
        self.nodes: set[str] = set()
        self.changes = ChangeSet()

    def stored_names(self) -> set[_PodName]:
        return set(self._rows.values_list("namespace", "name").iterator())

    def save(self, pods: Sequence[PodRecord]) -> None:
        stored = self._stored([_name_of(pod) for pod in pods])
        changed = [
            pod for pod in _with_workloads(self._cluster, pods) if stored.get(_name_of(pod)) != pod
        ]
        self._note([*changed, *filter(None, (stored.get(_name_of(pod)) for pod in changed))])
        rows = [self._writer.row(astuple(pod)) for pod in changed]
        self._writer.upsert(rows, unique=("cluster_id", "name", "namespace"))

    def delete(self, names: Collection[_PodName]) -> None:
        stored = self._stored(names)
        self._note(stored.values())
        candidates = self._rows.filter(name__in={name for _, name in stored})
        rows = candidates.values_list("pk", "namespace", "name") if stored else ()
        if pks := [pk for pk, namespace, name in rows if (namespace, name) in stored]:
            Pod.objects.filter(pk__in=pks).delete()

    def link_strays(self) -> None:
        """Try again the pods that were read before their workload."""
        for pods in batched(pod_records(self._rows.filter(workload_uid="").exclude(owners=""))):
            self.save(pods)

    def _stored(self, names: Collection[_PodName]) -> dict[_PodName, PodRecord]:
        rows = self._rows.filter(name__in={name for _, name in names})
        by_name = {_name_of(pod): pod for pod in pod_records(rows)}
        return {name: by_name[name] for name in names if name in by_name}

    def _note(self, pods: Iterable[PodRecord]) -> None:
        for pod in pods:
            self.nodes.add(pod.node)
            self.changes.workloads_with_new_pods.add(pod.workload_uid)
            self.changes.namespaces_with_new_pods.add(pod.namespace)


def _with_workloads(cluster: Cluster, pods: Sequence[PodRecord]) -> list[PodRecord]:
    """Give each pod the uid of its workload. One that has not ended goes before one that has."""
    names = {name_in(key) for pod in pods for key in pod.owners.split()}
    rows = Workload.objects.filter(
        Q(name__in=names) | Q(job_name__in=names),
        cluster=cluster,
        namespace__in={pod.namespace for pod in pods if pod.owners},
    )
    columns = "state", "uid", "namespace", "scheduler", "name", "job_group", "job_kind", "job_name"
    uids = {}
    for _, uid, namespace, scheduler, name, *job in sorted(
        rows.values_list(*columns), key=lambda row: row[0] not in ENDED_STATES
    ):
        uids[namespace, workload_key(scheduler, name)] = uids[namespace, job_key(*job)] = uid
    linked = []
    for pod in pods:
        found = (uids.get((pod.namespace, key)) for key in pod.owners.split())
        linked.append(replace(pod, workload_uid=next(filter(None, found), "")))
    return linked


def sum_requests(cluster: Cluster, nodes: Collection[str]) -> dict[str, NodeUsage]:
    """Store the usage of these nodes. Return the earlier usage of those on which it has changed."""
    decode = cache(json.Decoder(dict[str, Decimal]).decode)
    changed: dict[str, NodeUsage] = {}
    for names in batched(nodes):
        pods = Pod.objects.filter(cluster=cluster, node__in=names)
        alike = pods.annotate(is_outside=Q(workload_uid=""))
        counted = alike.values_list("node", "is_outside", as_text("requests")).annotate(
            size=Count("*")
        )
        requested, outside = defaultdict(list), defaultdict(list)
        for node, is_outside, requests, count in counted:
            total = {name: amount * count for name, amount in decode(requests).items()}
            requested[node].append(total | {PODS: Decimal(count)})
            if is_outside:
                outside[node].append(requested[node][-1])
        rows = Node.objects.filter(cluster=cluster, name__in=names).only("name", "usage")
        outdated = []
        for row in rows:
            usage = NodeUsage(add_up(requested[row.name]), add_up(outside[row.name]))
            if usage != row.usage:
                changed[row.name], row.usage = row.usage, usage
                outdated.append(row)
        Node.objects.bulk_update(outdated, ["usage"])
    return changed
