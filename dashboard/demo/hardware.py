"""Builds the simulated nodes, and the pods that run on them outside any queue."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

from msgspec import convert, json

from dashboard.demo import pods
from dashboard.demo.objects import GPU, Amounts, manifest, namespace, quantities
from dashboard.demo.store import Json, Store, timestamp
from dashboard.domain.node_fit import NodeRoom, PodsToPlace
from dashboard.domain.nodes import HOSTNAME, PODS, ClusterNodes, NodeInfo, NodeUsage
from dashboard.domain.placement import Placement, Toleration
from dashboard.domain.quantity import add_into
from dashboard.schedulers.nodes import parse_node

ACCELERATOR = "example.com/accelerator"
RACK = "example.com/rack"
_MAX_PODS = 110  # On one node. This is the kubelet's default.


class Fault(Enum):
    CORDONED = auto()
    NOT_READY = auto()
    IN_REPAIR = auto()
    UNHEALTHY_GPUS = auto()  # The device plugin reports a fault in a quarter of them.


_FAULT_TAINTS = {
    Fault.CORDONED: "node.kubernetes.io/unschedulable",
    Fault.NOT_READY: "node.kubernetes.io/not-ready",
    Fault.IN_REPAIR: "example.com/repair",
}


@dataclass(frozen=True)
class Pool:
    """Describes equal nodes. The third node in the second rack of `a100` is named `a100-r2-3`."""

    name: str
    racks: tuple[int, ...]  # How many nodes each rack has.
    size: Amounts
    labels: Mapping[str, str]
    taints: Sequence[Json] = ()
    faults: Mapping[str, Fault] = field(default_factory=dict)  # By the name of the node.


class UnqueuedPods(NamedTuple):
    """Describes pods that no queue knows of. One runs on each node that takes them."""

    namespace: str
    name: str
    requests: Amounts
    constraints: Json  # These are the `nodeSelector` and the `tolerations` of their spec.


def install(
    store: Store, pools: Iterable[Pool], unqueued: Iterable[UnqueuedPods], at: datetime
) -> ClusterNodes:
    """Put nodes and unqueued pods in the store. Return the nodes, with what those pods request."""
    records = []
    for node in (node for pool in pools for node in _nodes(pool)):
        store.put(node)
        records.append(parse_node(json.encode(node)))
    room = NodeRoom(ClusterNodes.of(records))
    requested: defaultdict[str, dict[str, Decimal]] = defaultdict(dict)
    for group in unqueued:
        store.put(namespace(group.namespace))
        spec = pods.spec(group.requests) | group.constraints
        one_pod = pods_to_place(1, group.requests, spec)
        for index, node_name in enumerate(sorted(room.open_to(one_pod.placement))):
            add_into(requested[node_name], one_pod.requests | {PODS: Decimal(1)})
            pod = pods.new_pod(f"{group.name}-{index}", group.namespace, timestamp(at), spec)
            store.put(pods.running(pod, node_name, timestamp(at)))
    nodes = [NodeInfo(node, NodeUsage(*[requested[node.name]] * 2)) for node in records]
    return ClusterNodes(lambda: nodes, read_pods=lambda _workload_uids: ())


def pods_to_place(count: int, requests: Amounts, spec: Json) -> PodsToPlace:
    tolerations = convert(spec.get("tolerations", ()), tuple[Toleration, ...])
    placement = Placement().extended(spec.get("nodeSelector", {}), tolerations)
    amounts = {name: Decimal(amount) for name, amount in requests.items()}
    return PodsToPlace(count, amounts, placement)


def say_why_no_node(
    nodes: ClusterNodes, placement: Placement, lacking_on: Callable[[str], Iterable[str]]
) -> str:
    """Count the nodes by why they do not take a pod, in the words that both schedulers use."""
    reasons: Counter[str] = Counter()
    for node in nodes.all:
        if node.record.is_cordoned:
            reasons["node(s) were unschedulable"] += 1
        elif node.record.untolerated_taints(placement):
            reasons["node(s) had untolerated taint(s)"] += 1
        elif not node.record.is_selected_by(placement):
            reasons["node(s) didn't match Pod's node affinity/selector"] += 1
        else:
            reasons.update(f"Insufficient {resource}" for resource in lacking_on(node.name))
    return ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))


def _nodes(pool: Pool) -> Iterator[Json]:
    for rack_number, node_count in enumerate(pool.racks, start=1):
        rack = f"{pool.name}-r{rack_number}"
        for number in range(1, node_count + 1):
            yield _node(pool, rack, f"{rack}-{number}")


def _node(pool: Pool, rack: str, name: str) -> Json:
    fault, capacity = pool.faults.get(name), pool.size | {PODS: _MAX_PODS}
    allocatable, taints = dict(capacity), list(pool.taints)
    if fault is Fault.UNHEALTHY_GPUS:
        allocatable[GPU] -= capacity[GPU] // 4
    elif fault:
        taints.append({"key": _FAULT_TAINTS[fault], "effect": "NoSchedule"})
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    if fault is Fault.NOT_READY:
        ready |= {"status": "False", "reason": "KubeletNotReady"}
    spec = {"taints": taints, "unschedulable": fault is Fault.CORDONED}
    sizes = {"capacity": quantities(capacity), "allocatable": quantities(allocatable)}
    node = manifest("v1", "Node", name, spec=spec, status={**sizes, "conditions": [ready]})
    node["metadata"]["labels"] = {HOSTNAME: name, RACK: rack, **pool.labels}
    return node
