"""Defines the rules about nodes that both schedulers have, and the checks that they share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from dashboard.domain.capacity import FlavorFacts, counts_devices
from dashboard.domain.findings import FieldPath, FindingRecord, ObjectName, Severity
from dashboard.domain.nodes import NodeInfo, NodeRecord, NodeState
from dashboard.domain.quantity import (
    ZERO,
    add_up,
    format_amount,
    format_amounts,
    is_gpu,
    join_all,
    join_few,
    pluralize,
)
from dashboard.domain.records import FlavorRecord
from dashboard.kube.kinds import NODE, POD
from dashboard.schedulers.capacity import with_facts
from dashboard.schedulers.pool_taints import blocking_taints, marks_a_fault
from dashboard.schedulers.rules import Rule, RuleContext

# An autoscaler or a cloud provider has these taints on a node that it is adding or removing.
_PASSING_TAINTS = (
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "karpenter.sh/unregistered",
    "node.cloudprovider.kubernetes.io/uninitialized",
)
_STATE_WORDS = {NodeState.CORDONED: "cordoned", NodeState.NOT_READY: "not ready"}
_NOTABLE_SHARE = 0.1  # In a large cluster, some nodes are always down.
_MAX_MEANT_RATIO = 10  # A quota of cpu or memory above this many times the nodes means no limit.

QUOTA_ABOVE_NODES = Rule(
    "quota-above-nodes",
    Severity.WARNING,
    "There is more quota than the nodes have",
    "The nominal quotas of a flavor, or under Volcano's capacity plugin the deserved amounts, add "
    "up to more than is allocatable on the nodes. Jobs then get quota and find no node. Flavors "
    "that select the same nodes count together. Cpu and memory count only where there is no quota "
    "of a device, and not above ten times the nodes, which stands for no limit. It is silent where "
    "an autoscaler could add the nodes. Files tell this only if they have Nodes.",
    "Lower the quotas, or add nodes.",
    needs_once_read=(NODE,),
)
NODES_UNAVAILABLE = Rule(
    "nodes-unavailable",
    Severity.ERROR,
    "Nodes are cordoned, not ready, tainted or short of devices",
    "Quota goes on counting what they have, so jobs get quota and find no node. It is an error if "
    "all are cordoned or not ready and no autoscaler could add one, a warning from a tenth of the "
    "nodes on, and a note below that. A taint counts if it marks a fault or, on a cluster, if it "
    "leaves no usable node. Nodes that an autoscaler is adding or removing do not count.",
    "Repair, uncordon or untaint the nodes, or lower the quotas until they are back.",
    needs_once_read=(NODE,),
)
GPUS_OUTSIDE_QUEUES = Rule(
    "gpus-outside-queues",
    Severity.WARNING,
    "Pods that are in no queue hold GPUs",
    "Only where pods are read. No quota counts these GPUs, so the queues promise them to other "
    "jobs as well.",
    "Submit those pods through a queue, or lower the quotas by what they hold.",
    needs_once_read=(NODE, POD),
)
NODE_RULES = (QUOTA_ABOVE_NODES, NODES_UNAVAILABLE, GPUS_OUTSIDE_QUEUES)


def node_ref(node: NodeInfo) -> ObjectName:
    return ObjectName(NODE.name, "", node.name)


def knows_all_nodes(context: RuleContext) -> bool:
    return bool(context.cluster_state.nodes) and context.has_all(NODE)


def unseen_autoscaler(context: RuleContext) -> str:
    """Say in a sentence for a finding's aside that an autoscaler cannot be ruled out, if so."""
    forbidden = context.cluster_state.setup.autoscaling.forbidden
    return forbidden and f"An autoscaler may add nodes unseen, since Queuedeck may not {forbidden}."


def quotas_above(
    quotas: dict[str, Decimal], nodes: Sequence[NodeInfo]
) -> Iterator[tuple[str, Decimal]]:
    """Yield each resource of which the nodes have some but less than the quota, with how much.

    A node in a file may state no amounts, and then nothing is known."""
    if not all(node.record.allocatable for node in nodes):
        return
    sizes = (size for node in nodes for size in (node.record.allocatable, node.record.unhealthy))
    installed = add_up(sizes)
    has_devices = any(quota and counts_devices(name) for name, quota in quotas.items())
    for name, quota in sorted(quotas.items()):
        offered = installed.get(name, ZERO)
        is_a_limit = not has_devices and name in ("cpu", "memory")
        is_meant = counts_devices(name) or (is_a_limit and quota <= offered * _MAX_MEANT_RATIO)
        if is_meant and 0 < offered < quota:
            yield name, offered


def unavailable_nodes(
    context: RuleContext,
    flavor: FlavorRecord,
    nodes: Sequence[NodeInfo],
    about: ObjectName,
    path: FieldPath,
    *,
    can_grow: bool,
) -> Iterator[FindingRecord]:
    """Yield a finding if some of a flavor's nodes cannot give what they have."""
    facts = context.flavor_facts.get(flavor.name)
    flavor = with_facts(flavor, facts or FlavorFacts())
    staying = [node.record for node in nodes if not _is_coming_or_going(node.record)]
    closed = {node.name: fault for node in staying if (fault := _why_broken(node, flavor))}
    # Other taints set nodes aside on purpose. Only a cluster's workloads show who tolerates them.
    others = [node for node in staying if node.name not in closed]
    if facts and not can_grow and all(blocking_taints(node, flavor) for node in others):
        closed |= {node.name: "tainted against these queues' jobs" for node in others}
    broken = [node for node in staying if node.name in closed or node.unhealthy]
    if not broken:
        return
    lost = add_up(
        amounts
        for node in broken
        for amounts in (node.unhealthy, node.allocatable if node.name in closed else {})
    )
    devices = {name: amount for name, amount in lost.items() if is_gpu(name)}
    faults = Counter(closed.get(node.name, "short of healthy devices") for node in broken)
    counts = join_all(
        f"{count:,} {'is' if count == 1 else 'are'} {fault}"
        for fault, count in sorted(faults.items())
    )
    message = f"Of {pluralize(len(staying), 'node')}, {counts}."
    if amounts := format_amounts(devices):
        message += f" That takes away {join_all(amounts)}."
    down = [node for node in broken if node.state != NodeState.READY]
    if len(down) == len(nodes) and not can_grow:
        severity, message = Severity.ERROR, f"{message} No new pod can be placed."
    else:
        is_notable = len(broken) >= _NOTABLE_SHARE * len(staying)
        severity = Severity.WARNING if is_notable else Severity.INFO
    aside = say_nodes(node.name for node in broken)
    ready = (node for node in broken if node.name in closed and node.state == NodeState.READY)
    if taints := sorted({str(taint) for node in ready for taint in blocking_taints(node, flavor)}):
        aside += f" Neither a flavor nor a job is known to tolerate {join_few(taints)}."
    yield FindingRecord(about, path, message, aside=aside, severity=severity, is_sure=False)


def _why_broken(node: NodeRecord, flavor: FlavorRecord) -> str:
    if node.state != NodeState.READY:
        return _STATE_WORDS[node.state]
    return "tainted as faulty" if any(map(marks_a_fault, blocking_taints(node, flavor))) else ""


def _is_coming_or_going(node: NodeRecord) -> bool:
    return any(taint.key in _PASSING_TAINTS for taint in node.taints)


def gpus_outside(
    nodes: Sequence[NodeInfo], resources: Iterable[str], about: ObjectName, path: FieldPath
) -> Iterator[FindingRecord]:
    """Yield a finding for each of these devices that pods of no workload hold on the nodes."""
    for name in sorted(filter(is_accelerator, resources)):
        holding = [node for node in nodes if node.usage.outside_queues.get(name)]
        if holding:
            held = sum((node.usage.outside_queues[name] for node in holding), ZERO)
            amount = format_amount(name, held)
            message = f"Pods that are in no queue hold {amount}, which quota counts as free."
            aside = say_nodes(node.name for node in holding)
            # A poll may read a pod a moment before its workload.
            yield FindingRecord(about, path, message, aside=aside, topic=name, is_sure=False)


def is_accelerator(resource: str) -> bool:
    """Tell GPUs, their slices and their like from devices such as network cards."""
    kind = resource.rpartition("/")[2]
    beginnings = "gpu", "mig-", "tpu", "neuron", "gaudi", "Ascend"
    return kind.startswith(beginnings) or kind.endswith(("-gpu", "-gpus"))


def say_nodes(names: Iterable[str]) -> str:
    """Name nodes in a sentence for a finding's aside, which members do not see."""
    return f"See {join_few(list(names))}."
