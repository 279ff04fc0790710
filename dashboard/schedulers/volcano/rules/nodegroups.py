"""Finds the queues that the nodegroup plugin gives no node."""

from collections.abc import Collection, Iterator

from dashboard.domain.findings import FindingRecord, Severity
from dashboard.domain.quantity import join_few
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import Releases, releases_for_tag
from dashboard.kube.kinds import CONFIG_MAP, NODE
from dashboard.schedulers.rules import Rule, RuleContext
from dashboard.schedulers.volcano.kinds import QUEUE, ROOT
from dashboard.schedulers.volcano.nodegroups import NODE_GROUP_LABEL, AllowedNodes, allowed_nodes
from dashboard.schedulers.volcano.parsing.workloads import DEFAULT_QUEUE
from dashboard.schedulers.volcano.releases import possible_releases
from dashboard.schedulers.volcano.rules.quotas import queue_ref

_AFFINITY = ("spec", "affinity")


@Rule(
    "nodegroup-gives-no-node",
    Severity.ERROR,
    "The nodegroup plugin gives a queue no node",
    "The plugin allows a queue only the node groups that its affinity names, so a queue with no "
    "affinity, or with only a required anti-affinity, starts no job. From v1.13, `strict: false` "
    "gives a queue with no affinity the nodes that are in no group, and `enableHierarchy` its "
    "nearest ancestor's affinity. It is a warning for the queue `default`, which may be unused, "
    "and if the allowed groups only have no node at present and no autoscaler could add one. Files "
    "tell that only if they have Nodes.",
    f"List a value of the nodes' label `{NODE_GROUP_LABEL}` under "
    "`spec.affinity.nodeGroupAffinity`.",
    needs=(QUEUE,),
    needs_once_read=(CONFIG_MAP, NODE),
)
def nodegroup_gives_no_node(context: RuleContext) -> Iterator[FindingRecord]:
    state = context.cluster_state
    releases = releases_for_tag(state.setup.release) or Releases()
    allowed = allowed_nodes(state, possible_releases(state) if context.is_live else releases)
    existing = _groups_of_nodes(context) if allowed else None
    for queue in context.queues(Level.CLUSTER_QUEUE):
        nodes = allowed.get(queue.name)
        if queue.name == ROOT or not nodes or state.may_hide(QUEUE, nodes.affinity_of or ROOT):
            continue
        if not nodes.groups:
            yield _allowed_no_group(queue, nodes)
        elif existing and nodes.groups.isdisjoint(existing) and not _can_be_added(context, nodes):
            yield _groups_without_nodes(context, queue, nodes, existing)


def _can_be_added(context: RuleContext, nodes: AllowedNodes) -> bool:
    labels = ({NODE_GROUP_LABEL: group} if group else {} for group in nodes.groups)
    return any(map(context.cluster_state.setup.autoscaling.could_add_nodes, labels))


def _groups_of_nodes(context: RuleContext) -> set[str] | None:
    """Return the groups that have a node, with "" for no group, or None if that is unknown."""
    nodes = [node.record for node in context.cluster_state.nodes.all]
    if not context.has_all(NODE) or any(node.labels is None for node in nodes):
        return None
    return {(node.labels or {}).get(NODE_GROUP_LABEL, "") for node in nodes}


def _allowed_no_group(queue: QueueRecord, nodes: AllowedNodes) -> FindingRecord:
    is_inherited = nodes.affinity_of not in ("", queue.name)
    affinity = (
        f"The affinity of its ancestor {nodes.affinity_of}" if is_inherited else "Its affinity"
    )
    cause = f"{affinity} names no node group" if nodes.affinity_of else "It has no affinity"
    if nodes.refused:
        cause = f"{affinity} rules out {join_few(sorted(nodes.refused))}, and allows no other group"
    message = f"{cause}, so the nodegroup plugin refuses every node, and its jobs wait for ever."
    may_be_unused = queue.name == DEFAULT_QUEUE and nodes.affinity_of != queue.name
    severity = Severity.WARNING if may_be_unused else None
    return FindingRecord(queue_ref(queue.name), _AFFINITY, message, severity=severity)


def _groups_without_nodes(
    context: RuleContext, queue: QueueRecord, nodes: AllowedNodes, existing: Collection[str]
) -> FindingRecord:
    cause, fix, aside = "that are in no group, and every node is in one", "", ""
    if groups := sorted(nodes.groups - {""}):
        cause = f"whose label `{NODE_GROUP_LABEL}` is {join_few(groups)}, and there is none"
        fix = "Correct the name, or label the nodes. If they are scaled to zero, nothing is wrong."
        aside = context.suggestion("node group", groups[0], existing)
    message = f"The nodegroup plugin allows it only nodes {cause}. Its jobs cannot start."
    about = queue_ref(queue.name)
    return FindingRecord(about, _AFFINITY, message, fix, aside, severity=Severity.WARNING)
