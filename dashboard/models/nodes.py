"""Defines the tables of nodes and pods, which all schedulers of a cluster share."""

from collections.abc import Collection
from decimal import Decimal
from functools import cache, partial
from typing import NamedTuple, cast

from django.db import models
from msgspec import json
from msgspec.structs import replace

from dashboard.domain.devices import DeviceRecord
from dashboard.domain.nodes import ClusterNodes, NodeInfo, NodeRecord, NodeUsage, PodRecord
from dashboard.kube.kinds import NODE, POD
from dashboard.models import past
from dashboard.models.clusters import Cluster, Installation
from dashboard.models.fields import as_text, record_field
from dashboard.models.past import TimeAwareModel
from dashboard.models.workloads import Workload
from dashboard.schedulers.registry import SCHEDULERS

POD_COLUMNS = PodRecord.__struct_fields__
# A pod that two schedulers queue has its workloads in this order. Sums by queue use only the first.
LINK_ORDER = sorted(SCHEDULERS, key=lambda name: SCHEDULERS[name].follow_pods is None)
_MAX_UIDS = 500  # In one query.
_decode_amounts = json.Decoder(dict[str, Decimal]).decode


class Node(TimeAwareModel):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    name = models.TextField()
    record = record_field(NodeRecord)
    usage = record_field(NodeUsage, default=NodeUsage)

    # These are not stored. `queries.capacity` sets them.
    flavors: list[str]
    info: NodeInfo | None  # It is None while pods are unknown.
    pods: "list[PodOnNode] | None"

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("cluster", "name"), name="one_node_per_name"),
        )

    def __str__(self) -> str:
        return self.name

    @property
    def requested(self) -> dict[str, Decimal] | None:
        return self._of_every_resource(self.usage.requested)

    @property
    def outside_queues(self) -> dict[str, Decimal] | None:
        if not self.cluster.knows_owners_of_pods:
            return None
        return self._of_every_resource(self.usage.outside_queues)

    def _of_every_resource(self, amounts: dict[str, Decimal]) -> dict[str, Decimal] | None:
        return dict.fromkeys(self.record.allocatable, Decimal(0)) | amounts if self.info else None


class PodOnNode(NamedTuple):
    pod: PodRecord
    workload: Workload | None


class Pod(TimeAwareModel):
    """Holds a pod until it ends. Its columns are the fields of `PodRecord`. It has no history."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    namespace = models.TextField()
    name = models.TextField()
    node = models.TextField()
    requests = record_field(dict[str, Decimal])
    phase = models.TextField()
    is_ready = models.BooleanField()
    is_terminating = models.BooleanField()
    owners = models.TextField()
    pod_set = models.TextField()
    refusal = models.TextField()
    refused_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField(null=True)
    priority = models.IntegerField()
    is_preemptable = models.BooleanField()
    workload_uid = models.TextField()  # It is empty for a pod outside any queue.
    second_workload_uid = models.TextField()
    bound_at = models.BigIntegerField(null=True)
    started_at = models.BigIntegerField(null=True)
    stopped_at = models.BigIntegerField(null=True)
    released_at = models.BigIntegerField(null=True)
    submitter = models.TextField(default="", db_default="")
    submitter_key = models.TextField(default="", db_default="")
    # This is no field of the record. It counts the DRA devices that this pod alone has claimed.
    claimed = record_field(dict[str, Decimal], default=dict)

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=("cluster", "name", "namespace"), name="one_pod_per_name"
            ),
        )
        indexes = (
            models.Index(fields=("cluster", "node"), name="pods_of_node"),
            models.Index(fields=("cluster", "workload_uid"), name="pods_of_workload"),
            models.Index(fields=("cluster", "second_workload_uid"), name="pods_of_second_workload"),
        )

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class DeviceObject(TimeAwareModel):
    """Holds a DeviceClass or a ResourceSlice, or a ResourceClaim once for each of its pools."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    kind = models.TextField()
    namespace = models.TextField()
    name = models.TextField()
    pool = models.TextField()
    node = models.TextField()  # Only a slice has one.
    record = record_field(cast(type[DeviceRecord], DeviceRecord))

    class Meta:
        indexes = (
            models.Index(fields=("cluster", "kind", "name"), name="devices_by_name"),
            models.Index(fields=("cluster", "pool"), name="devices_of_pool"),
            models.Index(fields=("cluster", "node", "kind"), name="devices_of_node"),
        )

    def __str__(self) -> str:
        return self.name


def pods_of_workloads(clusters: Collection[int], uids: Collection[str]) -> "models.QuerySet[Pod]":
    """Select the pods of these workloads, whichever scheduler has them.

    For an OR, or a further condition on the cluster, SQLite would read all the cluster's pods."""
    pks = Pod.objects.filter(cluster__in=clusters).values("pk")
    linked = pks.filter(workload_uid__in=uids).union(pks.filter(second_workload_uid__in=uids))
    return Pod.objects.filter(pk__in=linked)


def knows_nodes(installation: Installation) -> bool:
    return installation.state_of(NODE).is_usable


def knows_pods(installation: Installation) -> bool:
    """Tell whether the stored pods are those of the time that is shown."""
    return installation.state_of(POD).is_current and not past.shown()


def why_unknown(installation: Installation) -> str:
    """Say why the nodes, or else the pods, are unknown, and how to make them known.

    The text is empty if both are known. This makes no query."""
    cluster = installation.cluster
    if knows_nodes(installation) and knows_pods(installation):
        return ""
    kind = POD if knows_nodes(installation) else NODE
    state, unknown = installation.state_of(kind), f"{kind.name}s are unknown"
    if past.shown():
        why = "no history of them is kept" if kind == POD else "they were not read at that time"
        return f"{unknown}, since {why}."
    if cluster.is_dump:
        lacking = "nodes" if kind == NODE else "pods of all namespaces"
        return (
            f"{unknown}, since the dump does not have the {lacking}. Load it together with the "
            "output of `kubectl get nodes,pods -A -o json`."
        )
    if kind == NODE and cluster.namespace:
        return f"{unknown}, since only the namespace {cluster.namespace} is read."
    if kind == POD and not cluster.reads_pods:
        return (
            f"{unknown}, since reading them is switched off. Set the chart's value "
            "`readPods=true` or, without the chart, `QUEUEDECK_READ_PODS=true`."
        )
    if state.is_forbidden:
        by_chart = "the chart's value `readPods=true`" if kind == POD else "the chart"
        return (
            f"{unknown}, since Queuedeck may not read them. Grant it list and watch on "
            f"{kind.plural}, as {by_chart} does."
        )
    if state.refused_since:
        return f"{unknown}, since the last poll could not read them. `queuedeck doctor` says why."
    return f"{unknown} until the next poll has read them."


def cluster_nodes(installation: Installation) -> ClusterNodes:
    """Return the cluster's nodes and pods. This makes no query until they are used."""
    if installation.stored_nodes is not None:
        return installation.stored_nodes
    cluster_id, has_pods = installation.cluster.pk, knows_pods(installation)
    return ClusterNodes(
        partial(_read_nodes, cluster_id, has_pods) if knows_nodes(installation) else tuple,
        partial(_read_pods, installation) if has_pods else None,
        partial(_read_unbound_pods, installation),
    )


def _read_nodes(cluster_id: int, with_usage: bool) -> list[NodeInfo]:
    rows = Node.objects.filter(cluster_id=cluster_id)
    columns = ("record", "usage") if with_usage else ("record",)
    return [NodeInfo(*row) for row in rows.values_list(*columns)]


def _read_pods(
    installation: Installation, workload_uids: Collection[str] | None
) -> list[PodRecord]:
    rows = Pod.objects.filter(cluster_id=installation.cluster.pk)
    if workload_uids is None:
        return _with_own_workloads(installation, rows.exclude(workload_uid=""))
    uids, pods = list(workload_uids), []
    for start in range(0, len(uids), _MAX_UIDS):
        batch = pods_of_workloads([installation.cluster.pk], uids[start : start + _MAX_UIDS])
        pods += _with_own_workloads(installation, batch)
    return pods


def _read_unbound_pods(installation: Installation) -> list[PodRecord]:
    rows = Pod.objects.filter(cluster_id=installation.cluster.pk, node="")
    return _with_own_workloads(installation, rows.exclude(workload_uid=""))


def _with_own_workloads(
    installation: Installation, rows: "models.QuerySet[Pod]"
) -> list[PodRecord]:
    """Read pods. One that both schedulers queue has this scheduler's workload as its first."""
    if installation.adapter.name == LINK_ORDER[0]:
        return pod_records(rows)
    return [
        replace(pod, workload_uid=pod.second_workload_uid) if pod.second_workload_uid else pod
        for pod in pod_records(rows)
    ]


def pod_records(rows: "models.QuerySet[Pod]") -> list[PodRecord]:
    """Read pods, with the devices that they have claimed among their requests."""
    return _decode_pods(rows, as_text("claimed"))


def stored_pod_records(rows: "models.QuerySet[Pod]") -> list[PodRecord]:
    """Read pods as they were parsed and linked."""
    return _decode_pods(rows, models.Value("{}"))


def _decode_pods(rows: "models.QuerySet[Pod]", claimed: models.Expression) -> list[PodRecord]:
    """Read pods. Those with equal requests share one mapping, which saves time and memory."""

    @cache
    def merged(requests: str, devices: str) -> dict[str, Decimal]:
        return _decode_amounts(requests) | _decode_amounts(devices)

    columns = (as_text(name) if name == "requests" else name for name in POD_COLUMNS)
    return [
        PodRecord(namespace, name, node, merged(requests, devices), *rest)
        for devices, namespace, name, node, requests, *rest in rows.values_list(claimed, *columns)
    ]
