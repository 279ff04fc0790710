"""Lists the kinds that describe a cluster's nodes and pods, and parses them.

These are read and stored once for a cluster, whichever schedulers it has."""

from collections.abc import Callable

from msgspec import Raw, json

from dashboard.domain.nodes import NodeRecord, PodRecord
from dashboard.domain.placement import Taint
from dashboard.domain.quantity import ZERO
from dashboard.domain.records import Record, storable
from dashboard.kube.kinds import NODE, POD, Kind, Name
from dashboard.schedulers.base import Source, Table
from dashboard.schedulers.pod_owners import PodMetadata, owners_of
from dashboard.schedulers.pods import PodSpec, pod_requests
from dashboard.schedulers.wire import (
    MAX_MESSAGE,
    Condition,
    Metadata,
    Quantity,
    Wire,
    find_condition,
    in_utc,
    parse_amounts,
)

NODE_SOURCE = Source(
    NODE,
    Table.NODES,
    "capacity, and whether a pod can find a node",
    is_quiet=True,
    is_optional_in_dumps=True,
)
POD_SOURCE = Source(
    POD,
    Table.PODS,
    "what is free on each node, and which jobs' pods have no node",
    is_quiet=True,
    is_optional_in_dumps=True,
)


class _NodeMetadata(Metadata, frozen=True):
    labels: dict[str, str] | None = None


class _NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class _NodeCondition(Wire, frozen=True):
    type: str
    status: str


class _NodeStatus(Wire, frozen=True):
    allocatable: dict[str, Quantity] = {}
    capacity: dict[str, Quantity] = {}
    conditions: tuple[_NodeCondition, ...] | None = None


class _Node(Wire, frozen=True):
    metadata: _NodeMetadata
    spec: _NodeSpec | None = None
    status: _NodeStatus | None = None


def parse_node(raw: bytes | Raw) -> NodeRecord:
    node = json.decode(raw, type=_Node)
    spec, status = node.spec or _NodeSpec(), node.status or _NodeStatus()
    # The API server gives a node that states no allocatable amounts those of its capacity.
    amounts = parse_amounts(status.allocatable or status.capacity)
    allocatable = {name: amount for name, amount in amounts.items() if amount >= 0}
    unhealthy = {
        name: amount - allocatable.get(name, ZERO)
        for name, amount in parse_amounts(status.capacity).items()
        if "/" in name and amount > allocatable.get(name, ZERO)
    }
    readiness = (entry.status for entry in status.conditions or () if entry.type == "Ready")
    return NodeRecord(
        node.metadata.name,
        allocatable,
        node.metadata.labels or {},
        spec.taints or (),
        is_ready=next(readiness, "True") == "True",
        is_cordoned=spec.unschedulable,
        unhealthy=unhealthy,
    )


class _BoundPodSpec(PodSpec, frozen=True):
    node_name: Name = ""


class _PodStatus(Wire, frozen=True):
    phase: Name = "Pending"
    conditions: tuple[Condition, ...] | None = None


class _Pod(Wire, frozen=True):
    metadata: PodMetadata
    spec: _BoundPodSpec = _BoundPodSpec()
    status: _PodStatus | None = None


_decode_pod = json.Decoder(_Pod).decode


def parse_pod(raw: bytes | Raw) -> PodRecord:
    pod = _decode_pod(raw)
    metadata, status = pod.metadata, pod.status or _PodStatus()
    ready = find_condition(status.conditions or (), "Ready")
    scheduled = find_condition(status.conditions or (), "PodScheduled")
    is_refused = scheduled and scheduled.reason == "Unschedulable" and not pod.spec.node_name
    refusal = scheduled if is_refused else None
    return PodRecord(
        metadata.namespace,
        metadata.name,
        pod.spec.node_name,
        {name: amount for name, amount in sorted(pod_requests(pod.spec).items()) if amount > 0},
        status.phase,
        is_ready=bool(ready and ready.holds),
        is_terminating=metadata.deletion_timestamp is not None,
        owners=owners_of(metadata),
        pod_set=metadata.pod_set,
        refusal=storable(refusal.message or refusal.reason, MAX_MESSAGE) if refusal else "",
        refused_at=in_utc(refusal.last_transition_time) if refusal else None,
    )


PARSERS: dict[Kind, Callable[[bytes | Raw], Record]] = {NODE: parse_node, POD: parse_pod}
