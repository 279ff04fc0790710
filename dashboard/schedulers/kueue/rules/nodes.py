"""Checks the flavors and their quotas against the nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from dashboard.domain.capacity import counts_devices
from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.nodes import NodeInfo
from dashboard.domain.quantity import (
    add_into,
    add_up,
    format_amount,
    is_gpu,
    join_all,
    join_few,
    pluralize,
)
from dashboard.domain.queues import Level
from dashboard.domain.records import FlavorRecord
from dashboard.kube.kinds import NODE
from dashboard.schedulers import node_rules
from dashboard.schedulers.capacity import nodes_of
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.node_scope import provisions_nodes, runs_elsewhere
from dashboard.schedulers.rules import Rule, RuleContext

_NODE_LABELS = ("spec", "nodeLabels")


class _FlavorOnNodes(NamedTuple):
    """Joins a flavor that a queue of this cluster runs jobs on to its quota and its nodes."""

    record: FlavorRecord
    quotas: dict[str, Decimal]  # The nominal quotas of all queues and cohorts.
    nodes: Sequence[NodeInfo]
    is_provisioned: bool  # A queue asks an autoscaler for its nodes.

    @property
    def about(self) -> ObjectName:
        return ObjectName(kinds.FLAVOR.name, "", self.record.name)

    def can_grow(self, context: RuleContext, resource: str = "cpu") -> bool:
        autoscaling = context.cluster_state.setup.autoscaling
        return self.is_provisioned or autoscaling.could_add_nodes(self.record.node_labels, resource)


def _flavors_on_nodes(context: RuleContext) -> list[_FlavorOnNodes]:
    """Return the flavors to check. MultiKueue's quota is for the nodes of other clusters."""
    state, hierarchy = context.cluster_state, context.hierarchy
    if not node_rules.knows_all_nodes(context):
        return []
    cluster_queues = context.queues(Level.CLUSTER_QUEUE)
    elsewhere = {queue.key for queue in cluster_queues if runs_elsewhere(queue, state)}
    elsewhere = hierarchy.above(elsewhere)
    quotas: defaultdict[str, dict[str, Decimal]] = defaultdict(dict)
    provisioned = set()
    for queue in context.queues(Level.CLUSTER_QUEUE, Level.COHORT):
        for quota in () if queue.key in elsewhere else queue.quotas:
            add_into(quotas[quota.flavor or ""], {quota.resource: quota.nominal})
            if provisions_nodes(queue, quota.flavor, state):
                provisioned.add(quota.flavor)
    return [
        _FlavorOnNodes(flavor, quotas[name], nodes_of(flavor, state.nodes), name in provisioned)
        for name, flavor in sorted(state.flavors.items())
        if name in quotas
    ]


@node_rules.QUOTA_ABOVE_NODES
def quota_above_nodes(context: RuleContext) -> Iterator[FindingRecord]:
    by_nodes: defaultdict[tuple[str, ...], list[_FlavorOnNodes]] = defaultdict(list)
    for flavor in _flavors_on_nodes(context):
        by_nodes[tuple(node.name for node in flavor.nodes)].append(flavor)
    for flavors in by_nodes.values():
        quotas, nodes = add_up(flavor.quotas for flavor in flavors), flavors[0].nodes
        above = dict(node_rules.quotas_above(quotas, nodes))
        above |= dict.fromkeys(_gpus_on_other_nodes(context, quotas, nodes), Decimal(0))
        for resource, installed in above.items():
            sharing = [flavor for flavor in flavors if flavor.quotas.get(resource)]
            can_grow = any(flavor.can_grow(context, resource) for flavor in sharing)
            if can_grow or not context.cluster_state.nodes.is_countable(resource):
                continue
            whose = "Its quotas" if len(sharing) == 1 else "The quotas of the flavors on its nodes"
            message = (
                f"{whose} add up to {format_amount(resource, quotas[resource])}, but its nodes "
                f"have {format_amount(resource, installed)}. Jobs can get quota and find no node."
            )
            names = join_few(flavor.record.name for flavor in sharing)
            aside = f"Those flavors are {names}." if len(sharing) > 1 else ""
            if unhealthy := add_up(node.record.unhealthy for node in nodes).get(resource):
                aside += f" The nodes' total includes {format_amount(resource, unhealthy)} that "
                aside += "they report as unhealthy."
            aside = f"{aside} {node_rules.unseen_autoscaler(context)}".strip()
            for flavor in sharing:
                yield FindingRecord(
                    flavor.about, _NODE_LABELS, message, aside=aside, topic=resource
                )


def _gpus_on_other_nodes(
    context: RuleContext, quotas: dict[str, Decimal], nodes: Sequence[NodeInfo]
) -> Iterator[str]:
    """Yield the GPUs with quota that none of these nodes has, although it is a node's resource.

    A name that no node of the cluster lists may exist only in Kueue's configuration."""
    if not nodes or not all(node.record.allocatable for node in nodes):
        return
    for name in (name for name, quota in quotas.items() if quota and is_gpu(name)):
        is_listed = any(name in node.record.allocatable for node in context.cluster_state.nodes.all)
        offers = (
            node.record.allocatable.get(name) or node.record.unhealthy.get(name) for node in nodes
        )
        if (is_listed or name == "nvidia.com/gpu") and not any(offers):
            yield name


@node_rules.NODES_UNAVAILABLE
def nodes_unavailable(context: RuleContext) -> Iterator[FindingRecord]:
    for flavor in _flavors_on_nodes(context):
        devices = set(filter(counts_devices, flavor.quotas))
        with_devices = [node for node in flavor.nodes if devices & node.record.allocatable.keys()]
        yield from node_rules.unavailable_nodes(
            context,
            flavor.record,
            with_devices or flavor.nodes,
            flavor.about,
            _NODE_LABELS,
            can_grow=flavor.can_grow(context),
        )


@Rule(
    "flavor-selects-no-node",
    Severity.ERROR,
    "A flavor selects no node",
    "No node has all of its `nodeLabels`, so jobs that get its quota never find a node. It is "
    "silent where an autoscaler could add such a node. Files tell this only if they have Nodes, "
    "and then it is a warning, since they may have only some.",
    "Correct the labels, or label the nodes.",
    needs_once_read=(NODE, kinds.FLAVOR),
)
def flavor_selects_no_node(context: RuleContext) -> Iterator[FindingRecord]:
    for flavor in _flavors_on_nodes(context):
        if flavor.nodes or flavor.can_grow(context):
            continue
        labels = sorted(flavor.record.node_labels.items())
        written = join_all(f"`{key}={value}`" for key, value in labels)
        message = f"No node has {written}, so jobs that get this flavor's quota never find a node."
        nodes = context.cluster_state.nodes.all
        known = {
            f"{key}={value}" for node in nodes for key, value in (node.record.labels or {}).items()
        }
        missing = (label for label in map("=".join, labels) if label not in known)
        suggestions = (context.suggestion("node label", label, known) for label in missing)
        doubt = node_rules.unseen_autoscaler(context)
        aside = " ".join(filter(None, [*suggestions, doubt]))
        severity = None if context.is_live and not doubt else Severity.WARNING
        yield FindingRecord(
            flavor.about, _NODE_LABELS, message, aside=aside, severity=severity, is_sure=False
        )


@Rule(
    "nodes-lack-topology-label",
    Severity.ERROR,
    "Nodes lack a label of their flavor's topology",
    "Topology-aware scheduling leaves out each node that lacks the label of a level. It is a "
    "warning if other nodes of the flavor have them all. Files tell this only if they have Nodes.",
    "Label the nodes, or correct the levels of the Topology.",
    needs_once_read=(NODE, kinds.FLAVOR, kinds.TOPOLOGY),
)
def nodes_lack_topology_label(context: RuleContext) -> Iterator[FindingRecord]:
    topologies = context.cluster_state.support.get(kinds.TOPOLOGY.name, {})
    for flavor in _flavors_on_nodes(context):
        if not (topology := topologies.get(flavor.record.topology)):
            continue
        levels = topology.facts["levels"]
        lacking = {
            node.name: missing
            for node in flavor.nodes
            if (missing := set(levels).difference(node.record.labels or ()))
        }
        if not lacking:
            continue
        all_missing = set().union(*lacking.values())
        labels = join_all((f"`{level}`" for level in levels if level in all_missing), "or")
        is_every_node = len(lacking) == len(flavor.nodes)
        harm = "no job is admitted on it" if is_every_node else "Kueue places no pod there"
        message = (
            f"The label {labels} of its topology is missing on {len(lacking):,} of its "
            f"{pluralize(len(flavor.nodes), 'node')}, so {harm}."
        )
        yield FindingRecord(
            flavor.about,
            ("spec", "topologyName"),
            message,
            aside=node_rules.say_nodes(lacking),
            severity=None if is_every_node else Severity.WARNING,
            is_sure=False,
        )


@node_rules.GPUS_OUTSIDE_QUEUES
def gpus_outside_queues(context: RuleContext) -> Iterator[FindingRecord]:
    for flavor in _flavors_on_nodes(context):
        yield from node_rules.gpus_outside(flavor.nodes, flavor.quotas, flavor.about, _NODE_LABELS)


@Rule(
    "gpu-nodes-without-flavor",
    Severity.WARNING,
    "No flavor selects some GPU nodes",
    "No queue has GPU quota on a flavor that selects these nodes, so no queued job can use their "
    "GPUs. The finding is on the first of them. It is silent if no queue has any GPU quota. Files "
    "tell this only if they have Nodes.",
    "Add a ResourceFlavor with their labels, and give a queue quota on it.",
    needs_once_read=(NODE, kinds.FLAVOR),
)
def gpu_nodes_without_flavor(context: RuleContext) -> Iterator[FindingRecord]:
    state = context.cluster_state
    flavors = _flavors_on_nodes(context)
    # Quota may have a name that Kueue's configuration derives from a GPU, so any device counts.
    with_devices = [flavor for flavor in flavors if any(map(counts_devices, flavor.quotas))]
    named = {quota.flavor for queue in context.queues() for quota in queue.quotas}
    knows_quotas = context.has_all(kinds.CLUSTER_QUEUE, kinds.COHORT)
    if not (with_devices and knows_quotas and named <= state.flavors.keys()):
        return
    selected = {node.name for flavor in with_devices for node in flavor.nodes}
    unselected = [node for node in state.nodes.all if node.name not in selected]
    for resource in sorted({name for node in unselected for name in node.record.allocatable}):
        nodes = [node for node in unselected if node.record.allocatable.get(resource)]
        if nodes and node_rules.is_accelerator(resource):
            total = add_up(node.record.allocatable for node in nodes)[resource]
            message = (
                f"No flavor with GPU quota selects {pluralize(len(nodes), 'node')} with "
                f"{format_amount(resource, total)}, so no queued job can use them."
            )
            aside = node_rules.say_nodes(node.name for node in nodes) if len(nodes) > 1 else ""
            about, path = node_rules.node_ref(nodes[0]), ("metadata", "labels")
            yield FindingRecord(about, path, message, aside=aside, topic=resource, is_sure=False)
