"""Says in numbers why a topology has no room for a pod set. No text names a node or a domain."""

import re

from dashboard.domain.node_fit import NodeRoom
from dashboard.domain.node_shortage import NodeFault, NodeShortage, present_shortage
from dashboard.domain.nodes import HOSTNAME
from dashboard.domain.quantity import pluralize
from dashboard.schedulers.kueue.topology.placement import DomainRoom, TopologyPods
from dashboard.schedulers.kueue.topology.usage import to_amounts

_LEVEL_NOUN = re.compile(r"(?:.*[-_./])?((?:sub|super)?block|rack|row|zone|region|host|clique)")


def lasting_shortage(repaired: DomainRoom, pods: TopologyPods) -> NodeShortage | None:
    """Return why the pods would not fit even if every node were empty and in order."""
    domains, most = pods.domains, repaired.most_while_unchanged(pods)
    if not domains.leaves:
        text = "no node has the labels of its flavor and a label for every level of the topology"
        return NodeShortage(NodeFault.NONE_SELECTED, text)
    if most >= pods.needed and domains.is_by_host:
        return None
    # Kueue may add up the nodes of a rack, but a pod that fits on none of them never runs.
    if (shortage := domains.shortages.lasting(pods.pods)) and not shortage.fitting:
        return shortage
    if most >= pods.needed:
        return None
    if shortage and not pods.request.is_required:
        return shortage
    text = f"{_too_far_apart(pods, most, 'could hold')}, even if empty"
    return NodeShortage(NodeFault.TOO_FEW, text, max(0, most))


def shortage_if_idle(idle: DomainRoom, pods: TopologyPods) -> NodeShortage | None:
    """Return why the pods would not fit if every other pod ended, and no node were repaired."""
    if (most := idle.most_while_unchanged(pods)) >= pods.needed:
        return None
    shortage = pods.domains.shortages.if_idle(pods.pods)
    if shortage and shortage.fault is NodeFault.UNAVAILABLE:
        return shortage._replace(fitting=max(0, most))
    text = (
        f"{_too_far_apart(pods, most, 'could hold')} while nodes are cordoned, not ready or tainted"
    )
    return NodeShortage(NodeFault.UNAVAILABLE, text, max(0, most))


def shortage_now(room: DomainRoom, pods: TopologyPods) -> NodeShortage:
    """Return why pods that do not fit now do not."""
    capacity, domains = room.capacity(pods), pods.domains
    most, has_enough_in_all = capacity.most(pods), capacity.in_all_leaves >= pods.needed
    if domains.is_by_host and not has_enough_in_all:
        as_kueue_counts = NodeRoom(domains.nodes)
        for leaf, (node, *_) in enumerate(domains.leaves):
            free = {resource: room.free(resource)[leaf] for resource in pods.requests}
            as_kueue_counts.free(node.name).update(to_amounts(free))
        if shortage := present_shortage(as_kueue_counts, pods.pods):
            return shortage._replace(fitting=max(0, most))
    fault = NodeFault.FRAGMENTED if has_enough_in_all else NodeFault.FULL
    return NodeShortage(fault, _too_far_apart(pods, most, "has room for"), max(0, most))


def _too_far_apart(pods: TopologyPods, most: int, verb: str) -> str:
    """Say how few of the pods fit as closely together as they must."""
    levels, count = pods.domains.levels, pods.pods.count
    its_pods = "its pod" if count == 1 else f"its {count:,} pods"
    if pods.leader:
        its_pods = f"its leader and {pluralize(count, 'worker')}"
    if pods.request.is_required:
        subject = f"no {_noun(levels[pods.level])}"
        part = f"more than {most:,} of " if most > 0 else "any of " if count > 1 else ""
    else:
        subject = "the topology"
        part = f"only {most:,} of " if most > 0 else "none of "
    if pods.leader:
        part = "" if pods.request.is_required else "only a part of "
    text = f"{subject} {verb} {part}{its_pods}"
    if pods.slice_sizes[0] > 1:
        text += f", in slices of {pods.slice_sizes[0]:,} on one {_noun(levels[pods.slice_level])}"
    return text


def _noun(level: str) -> str:
    """Return the word for a domain of this level, which is a node label."""
    if level == HOSTNAME:
        return "node"
    return match[1] if (match := _LEVEL_NOUN.fullmatch(level)) else f"domain of `{level}`"
