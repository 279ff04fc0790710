"""Defines the tables of nodes and pods, which all schedulers of a cluster share."""

from collections.abc import Collection
from decimal import Decimal
from functools import cache, partial
from typing import NamedTuple

from django.db import models
from msgspec import json

from dashboard.domain.nodes import ClusterNodes, NodeInfo, NodeRecord, NodeUsage, PodRecord
from dashboard.kube.kinds import NODE, POD
from dashboard.models import past
from dashboard.models.clusters import Cluster, Installation
from dashboard.models.fields import as_text, record_field
from dashboard.models.past import TimeAwareModel
from dashboard.models.workloads import Workload

POD_COLUMNS = PodRecord.__struct_fields__
_MAX_UIDS = 500  # In one query.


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
    workload_uid = models.TextField()  # It is empty for a pod outside any queue.

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=("cluster", "name", "namespace"), name="one_pod_per_name"
            ),
        )
        indexes = (
            models.Index(fields=("cluster", "node"), name="pods_of_node"),
            models.Index(fields=("cluster", "workload_uid"), name="pods_of_workload"),
        )

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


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
    cluster_id, has_pods = installation.cluster.pk, knows_pods(installation)
    return ClusterNodes(
        partial(_read_nodes, cluster_id, has_pods) if knows_nodes(installation) else tuple,
        partial(_read_pods, cluster_id) if has_pods else None,
        partial(_read_unbound_pods, cluster_id),
    )


def _read_nodes(cluster_id: int, with_usage: bool) -> list[NodeInfo]:
    rows = Node.objects.filter(cluster_id=cluster_id)
    columns = ("record", "usage") if with_usage else ("record",)
    return [NodeInfo(*row) for row in rows.values_list(*columns)]


def _read_pods(cluster_id: int, workload_uids: Collection[str] | None) -> list[PodRecord]:
    rows = Pod.objects.filter(cluster_id=cluster_id)
    if workload_uids is None:
        return pod_records(rows.exclude(workload_uid=""))
    uids = list(workload_uids)
    batches = (uids[start : start + _MAX_UIDS] for start in range(0, len(uids), _MAX_UIDS))
    return [pod for batch in batches for pod in pod_records(rows.filter(workload_uid__in=batch))]


def _read_unbound_pods(cluster_id: int) -> list[PodRecord]:
    return pod_records(Pod.objects.filter(cluster_id=cluster_id, node="").exclude(workload_uid=""))


def pod_records(rows: "models.QuerySet[Pod]") -> list[PodRecord]:
    """Read pods. Those with equal requests share one mapping, which saves time and memory."""
    decode = cache(json.Decoder(dict[str, Decimal]).decode)
    columns = (as_text(name) if name == "requests" else name for name in POD_COLUMNS)
    return [
        PodRecord(namespace, name, node, decode(requests), *rest)
        for namespace, name, node, requests, *rest in rows.values_list(*columns)
    ]
