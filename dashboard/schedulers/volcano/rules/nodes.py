"""Checks the nodes, and the queues' deserved amounts against them."""

from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord, ObjectName
from dashboard.domain.quantity import add_up, format_amount
from dashboard.schedulers import node_rules
from dashboard.schedulers.capacity import NO_FLAVOR, devices_on
from dashboard.schedulers.rules import RuleContext
from dashboard.schedulers.volcano.configuration import CAPACITY_POLICIES, Policy
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.rules.quotas import (
    amount_path,
    field_amounts,
    non_root_queues,
    queue_ref,
)


@node_rules.QUOTA_ABOVE_NODES
def quota_above_nodes(context: RuleContext) -> Iterator[FindingRecord]:
    setup = context.cluster_state.setup
    if setup.policy not in CAPACITY_POLICIES or not node_rules.knows_all_nodes(context):
        return
    is_flat = setup.policy == Policy.CAPACITY_FLAT
    queues = [queue for queue in non_root_queues(context) if is_flat or queue.parent in ("", ROOT)]
    deserved = {queue.name: field_amounts(queue, "deserved") for queue in queues}
    guaranteed = add_up(field_amounts(queue, "guarantee") for queue in queues)
    totals = add_up(deserved.values())
    nodes, doubt = context.cluster_state.nodes, node_rules.unseen_autoscaler(context)
    for resource, installed in node_rules.quotas_above(totals, nodes.all):
        if not nodes.is_countable(resource):
            continue
        is_told = guaranteed.get(resource, 0) > installed  # By `guarantees-beyond-cluster`.
        if is_told or setup.autoscaling.could_add_nodes({}, resource):
            continue
        message = (
            f"The queues deserve {format_amount(resource, totals[resource])} in all, but the nodes "
            f"have {format_amount(resource, installed)}. A queue may be unable to reclaim what it "
            "deserves."
        )
        for name in (name for name, amounts in deserved.items() if amounts.get(resource)):
            path = amount_path("deserved", resource)
            yield FindingRecord(queue_ref(name), path, message, aside=doubt, topic=resource)


def _whole_cluster(context: RuleContext) -> ObjectName:
    """Return the object on which to report all nodes: the root queue, or else the first node."""
    has_root = any(queue.name == ROOT for queue in context.queues())
    return queue_ref(ROOT) if has_root else node_rules.node_ref(context.cluster_state.nodes.all[0])


@node_rules.NODES_UNAVAILABLE
def nodes_unavailable(context: RuleContext) -> Iterator[FindingRecord]:
    state = context.cluster_state
    if state.queues and node_rules.knows_all_nodes(context):
        can_grow = state.setup.autoscaling.could_add_nodes({})
        about = _whole_cluster(context)
        yield from node_rules.unavailable_nodes(
            context, NO_FLAVOR, state.nodes.all, about, (), can_grow=can_grow
        )


@node_rules.GPUS_OUTSIDE_QUEUES
def gpus_outside_queues(context: RuleContext) -> Iterator[FindingRecord]:
    state = context.cluster_state
    if state.queues and state.nodes:
        resources = devices_on([node.record for node in state.nodes.all])
        yield from node_rules.gpus_outside(state.nodes.all, resources, _whole_cluster(context), ())
