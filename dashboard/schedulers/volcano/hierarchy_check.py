"""The capacity plugin's check of the tree. From v1.11 to v1.13, it starts nothing if that fails.

This follows `checkHierarchicalQueue` in pkg/scheduler/plugins/capacity/capacity.go of each tag.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dashboard.domain.quantity import ENDLESS, ZERO, add_up
from dashboard.domain.queues import QueueRecord
from dashboard.domain.records import Releases, Setup, before, since
from dashboard.kube.kinds import NODE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import versions
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.specs import (
    ALWAYS_LISTED,
    CAPABILITY,
    DESERVED,
    GUARANTEE,
    Amounts,
    Excess,
    QueueQuota,
    QueueTree,
    excesses,
    larger,
)

STALLING = since(1, 11) & before(1, 14)
_VGPU = tuple(f"volcano.sh/vgpu-{part}" for part in ("memory", "memory-percentage", "cores"))


@dataclass(frozen=True)
class HierarchyCheck:
    """It tells how some releases make the check."""

    releases: Releases
    # A child takes over all of its parent's caps, and the root may have a quota of its own.
    # Without this, only cpu and memory are inherited, and `deserved` is first cut to the real cap.
    inherits_all: bool = False
    drops_zeroes: bool = False  # A parent's `deserved` of 0 counts as unlisted.
    # `deserved` is also cut to what the queue's pods request, and guarantees above the parent's
    # real cap crash the scheduler.
    goes_by_demand: bool = False
    ignored: tuple[str, ...] = _VGPU


_CHECKS = (
    HierarchyCheck(since(1, 11) & before(1, 12), drops_zeroes=True, goes_by_demand=True),
    HierarchyCheck(since(1, 12) & before(1, 12, 3), drops_zeroes=True),
    HierarchyCheck(since(1, 12, 3) & before(1, 13)),
    HierarchyCheck(since(1, 13) & before(1, 14), inherits_all=True, ignored=()),
)


class HierarchyCheckResult(NamedTuple):
    excesses: list[Excess]  # Each stalls a release that is possible.
    caveat: str  # It tells why Volcano may be scheduling all the same.


def possible_checks(cluster_state: ClusterState) -> list[HierarchyCheck]:
    """An unknown plugin may be capacity with hierarchy."""
    if cluster_state.setup.policy not in (Policy.CAPACITY_TREE, None):
        return []
    releases = versions.possible(cluster_state)
    return [check for check in _CHECKS if check.releases & releases]


def describe_unknowns(cluster_state: ClusterState) -> str:
    """Say what is unknown that decides whether the check is made, and how to make it known."""
    missing = []
    if not versions.possible(cluster_state).are_all(STALLING):
        missing.append(
            "Volcano's release is unknown. Let Queuedeck read the scheduler's Deployment, which "
            "QUEUEDECK_VOLCANO_DEPLOYMENT names."
        )
    if cluster_state.setup.policy is None:
        missing.append("Volcano's plugin is unknown. QUEUEDECK_VOLCANO_PLUGIN can name it.")
    return " ".join(missing)


def check_hierarchy(cluster_state: ClusterState) -> HierarchyCheckResult:
    tree, setup = QueueTree(cluster_state.queues), cluster_state.setup
    failed = {check: failures(check, tree, setup) for check in possible_checks(cluster_state)}
    found = {excess.place: excess for own in failed.values() for excess in own}
    caveats = (_caveat(check, own, cluster_state) for check, own in failed.items())
    caveat = describe_unknowns(cluster_state) or next(filter(None, caveats), "")
    return HierarchyCheckResult([found[place] for place in sorted(found)], caveat if found else "")


def _caveat(check: HierarchyCheck, found: list[Excess], cluster_state: ClusterState) -> str:
    if not found:
        return (
            "Not all of those releases do, and the exact one is unknown. Let Queuedeck read the "
            "scheduler's Deployment, which QUEUEDECK_VOLCANO_DEPLOYMENT names."
        )
    if check.goes_by_demand and all(
        excess.field == DESERVED and excess.limit is not None for excess in found
    ):
        return "In v1.11 that happens only while their pods request as much."
    if all(excess.parent == ROOT for excess in found) and (
        any(kind == NODE.name for kind, *_ in cluster_state.unreadable)
        # Before v1.13, the root's `deserved` is always the nodes' total.
        or (check.inherits_all and not cluster_state.setup.capacity)
    ):
        return "Not all nodes can be read, so their total is unknown."
    return ""


def failures(
    check: HierarchyCheck,
    tree: QueueTree,
    setup: Setup,
    visits: Callable[[QueueRecord], bool] = lambda queue: True,
) -> list[Excess]:
    """Return all that fails the check at the root, and at the queues that `visits` leads to."""
    total = _nodes_total(tree, setup)
    root = _Limits(ROOT, _root_capability(check, tree, total), total, total, None)
    found: list[Excess] = []
    parents = [root]
    for parent in parents:
        found += _failed_sums(check, tree, parent)
        for child in filter(visits, tree.children(parent.name)):
            own = tree.quota(child)
            found += excesses(
                CAPABILITY, child.name, parent.name, own.capability, parent.capability
            )
            if tree.children(child.name):
                capability = _inherited(check, own.capability, parent.capability)
                real = _real_capability(check, tree, parent, own)
                deserved = own.deserved if check.inherits_all else _share(check, own, real)
                parents.append(_Limits(child.name, capability, real, deserved, own.guarantee))
    return [excess for excess in found if excess.resource not in check.ignored]


def capability_failures(
    check: HierarchyCheck, tree: QueueTree, setup: Setup, leaf: QueueRecord
) -> list[Excess]:
    """Return those of one queue's own capability. This reads its ancestors alone."""
    above = tree.ancestors(leaf)
    if (above[-1] if above else leaf).parent not in ("", ROOT):
        return []
    limits = _root_capability(check, tree, _nodes_total(tree, setup))
    for ancestor in reversed(above):
        limits = _inherited(check, tree.quota(ancestor).capability, limits)
    found = excesses(
        CAPABILITY, leaf.name, leaf.parent or ROOT, tree.quota(leaf).capability, limits
    )
    return [excess for excess in found if excess.resource not in check.ignored]


class _Limits(NamedTuple):
    """These are what the plugin holds a queue's children against."""

    name: str
    capability: Amounts
    real_capability: Amounts
    deserved: Amounts
    guarantee: Amounts | None  # The root's follows its children's.


def _failed_sums(check: HierarchyCheck, tree: QueueTree, parent: _Limits) -> Iterator[Excess]:
    name = parent.name
    guaranteed = tree.total(name, GUARANTEE)
    if parent.guarantee is not None:
        yield from excesses(GUARANTEE, "", name, guaranteed, parent.guarantee)
    if check.goes_by_demand:
        promised = {resource: amount for resource, amount in guaranteed.items() if amount}
        yield from excesses(GUARANTEE, "", name, promised, parent.real_capability)
    deserved = tree.total(name, DESERVED)
    if check.inherits_all:
        # The root keeps the `deserved` that it once got. A failed check clears that, and the next
        # cycle takes the nodes' total. So both must be too small.
        kept = tree.quota(tree.get(ROOT)).deserved if name == ROOT else {}
        if _is_empty(kept) or any(excesses(DESERVED, "", name, deserved, kept)):
            yield from excesses(DESERVED, "", name, deserved, parent.deserved)
        return
    children = tree.quotas_under(name)
    if guaranteed:
        deserved = add_up(larger(child.deserved, child.guarantee) for child in children)
    if any(excesses(DESERVED, "", name, deserved, parent.deserved)):  # Cutting only lowers it.
        shares = add_up(
            _share(check, child, _real_capability(check, tree, parent, child)) for child in children
        )
        listed = dict.fromkeys(tree.total(name, DESERVED), ZERO)
        yield from excesses(DESERVED, "", name, listed | shares, parent.deserved)


def _nodes_total(tree: QueueTree, setup: Setup) -> Amounts:
    """Without the nodes, the root's `deserved` tells it. Without that too, nothing exceeds it."""
    if setup.capacity:
        return dict.fromkeys(setup.listed_at_zero, ZERO) | setup.capacity
    written = tree.quota(tree.get(ROOT)).deserved
    return dict.fromkeys(tree.resources, ENDLESS) if _is_empty(written) else written


def _root_capability(check: HierarchyCheck, tree: QueueTree, total: Amounts) -> Amounts:
    own = tree.quota(tree.get(ROOT)).capability
    return own if check.inherits_all and not _is_empty(own) else total


def _inherited(check: HierarchyCheck, own: Amounts, parent: Amounts) -> Amounts:
    cpu_and_memory = {
        resource: own[resource] if own.get(resource, ZERO) > 0 else parent.get(resource, ZERO)
        for resource in ALWAYS_LISTED
    }
    return {**(parent if check.inherits_all else {}), **own, **cpu_and_memory}


def _real_capability(
    check: HierarchyCheck, tree: QueueTree, parent: _Limits, child: QueueQuota
) -> Amounts:
    """From v1.12, a device that is all guaranteed drops out of it, and so limits nothing."""
    guaranteed = tree.total(parent.name, GUARANTEE)
    spare = {
        resource: max(ZERO, left)
        for resource, amount in parent.real_capability.items()
        if (left := amount - guaranteed.get(resource, ZERO)) > 0
        or resource in ALWAYS_LISTED
        or check.goes_by_demand
    }
    caps = _inherited(check, child.capability, parent.capability)
    return _cut(add_up([spare, child.guarantee]), caps)


def _share(check: HierarchyCheck, quota: QueueQuota, real_capability: Amounts) -> Amounts:
    share = larger(_cut(quota.deserved, real_capability), quota.guarantee)
    return {name: amount for name, amount in share.items() if amount or not check.drops_zeroes}


def _cut(amounts: Amounts, limits: Amounts) -> Amounts:
    return {name: min(amount, limits.get(name, ENDLESS)) for name, amount in amounts.items()}


def _is_empty(amounts: Amounts) -> bool:
    return not any(amount for resource, amount in amounts.items() if resource != "pods")
