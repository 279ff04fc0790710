"""Finds the faults in the tree of queues at which the capacity plugin stops all scheduling.

From v1.11 to v1.13, these include a failure of its `checkHierarchicalQueue`, which this follows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from dashboard.domain.explanations import Obstacle
from dashboard.domain.quantity import ENDLESS, ZERO, add_up
from dashboard.domain.queues import Hierarchy, Level, QueueRecord
from dashboard.domain.records import Releases, Setup
from dashboard.domain.workloads import WorkloadState
from dashboard.kube.kinds import NODE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes, releases, specs
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.specs import Amounts, Excess, QueueQuota, QueueTree, excesses

# Members read these, so they name no queue.
_ABOVE_PARENT = "a queue's quota is above its parent's, or above what the nodes have"
_LOWER_IT = "Correct the quota that the finding `scheduler-stalled` names."


@dataclass(frozen=True)
class HierarchyCheck:
    """Describes how some releases make the check."""

    releases: Releases
    # A child takes over all of its parent's caps, and the root may have a quota of its own.
    # Without this, only cpu and memory are inherited, and `deserved` is first cut to the real cap.
    inherits_all: bool
    drops_zeroes: bool  # A parent's `deserved` of 0 counts as unlisted.
    # `deserved` is also cut to what the queue's pods request, and guarantees above the parent's
    # real cap crash the scheduler.
    goes_by_demand: bool
    ignored: frozenset[str]


def _check_of(span: Releases) -> HierarchyCheck:
    return HierarchyCheck(
        span,
        inherits_all=bool(releases.TREE_CHECK_INHERITS_ALL.applies_in(span)),
        drops_zeroes=bool(releases.TREE_CHECK_DROPS_ZEROES.applies_in(span)),
        goes_by_demand=bool(releases.TREE_CHECK_GOES_BY_DEMAND.applies_in(span)),
        ignored=releases.VGPU_RESOURCES if releases.IGNORES_VGPU.applies_in(span) else frozenset(),
    )


_CHECKS = tuple(map(_check_of, releases.tree_check_releases()))


class HierarchyCheckResult(NamedTuple):
    excesses: list[Excess]  # Each stalls a release that is possible.
    caveat: str  # It tells why Volcano may be scheduling all the same.


def possible_checks(cluster_state: ClusterState) -> list[HierarchyCheck]:
    """Return the check of each release that may be running. An unknown plugin may make it."""
    if cluster_state.setup.policy not in (Policy.CAPACITY_TREE, None):
        return []
    possible = releases.possible_releases(cluster_state)
    return [check for check in _CHECKS if check.releases & possible]


def describe_unknowns(cluster_state: ClusterState) -> str:
    """Say what is unknown that decides whether the check is made, and how to make it known."""
    missing = []
    if not releases.STALLS_ON_BAD_QUOTA.applies(cluster_state):
        missing.append(
            "Volcano's release is unknown. Let Queuedeck read the scheduler's Deployment, which "
            "QUEUEDECK_VOLCANO_DEPLOYMENT names."
        )
    if cluster_state.setup.policy is None:
        missing.append("Volcano's plugin is unknown. QUEUEDECK_VOLCANO_PLUGIN can name it.")
    return " ".join(missing)


def check_hierarchy(cluster_state: ClusterState) -> HierarchyCheckResult:
    """Return the quotas that exceed their parent's, and why Volcano may not stall on them."""
    tree, setup = QueueTree(cluster_state.queues), cluster_state.setup
    failed = {check: failures(check, tree, setup) for check in possible_checks(cluster_state)}
    by_key = {excess.key: excess for of_check in failed.values() for excess in of_check}
    caveats = (_caveat(check, failed[check], cluster_state) for check in failed)
    caveat = describe_unknowns(cluster_state) or next(filter(None, caveats), "")
    return HierarchyCheckResult([by_key[key] for key in sorted(by_key)], caveat if by_key else "")


def _caveat(check: HierarchyCheck, failed: list[Excess], cluster_state: ClusterState) -> str:
    """Say why Volcano may be scheduling all the same, given what fails this check."""
    if not failed:
        return (
            "Not all of those releases do, and the exact one is unknown. Let Queuedeck read the "
            "scheduler's Deployment, which QUEUEDECK_VOLCANO_DEPLOYMENT names."
        )
    are_shares = all(over.field == specs.DESERVED and over.limit is not None for over in failed)
    if check.goes_by_demand and are_shares:
        return "In v1.11 that happens only while their pods request as much."
    lacks_a_node = any(kind == NODE.name for kind, *_ in cluster_state.unreadable)
    # Before v1.13, the root's `deserved` is always the nodes' total.
    lacks_total = lacks_a_node or (check.inherits_all and not cluster_state.setup.capacity)
    if lacks_total and all(excess.parent == ROOT for excess in failed):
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
    failed: list[Excess] = []
    parents = [_ParentQuota(ROOT, _root_capability(check, tree, total), total, total, None)]
    for parent in parents:  # The list grows as the loop goes down the tree.
        failed += _failed_sums(check, tree, parent)
        for child in filter(visits, tree.children(parent.name)):
            name, quota, limits = child.name, tree.quota(child), parent.capability
            failed += excesses(specs.CAPABILITY, name, parent.name, quota.capability, limits)
            if tree.children(name):
                capability = _inherited(check, quota.capability, limits)
                real = _real_capability(check, tree, parent, quota)
                deserved = quota.deserved if check.inherits_all else _deserved(check, quota, real)
                parents.append(_ParentQuota(name, capability, real, deserved, quota.guarantee))
    return [excess for excess in failed if excess.resource not in check.ignored]


def capability_failures(
    check: HierarchyCheck, tree: QueueTree, setup: Setup, leaf: QueueRecord
) -> list[Excess]:
    """Return the failures of one queue's own capability. This reads its ancestors alone."""
    ancestors = tree.ancestors(leaf)
    if (ancestors[-1] if ancestors else leaf).parent not in ("", ROOT):
        return []
    limits = _root_capability(check, tree, _nodes_total(tree, setup))
    for ancestor in reversed(ancestors):
        limits = _inherited(check, tree.quota(ancestor).capability, limits)
    capability = tree.quota(leaf).capability
    failed = excesses(specs.CAPABILITY, leaf.name, leaf.parent or ROOT, capability, limits)
    return [excess for excess in failed if excess.resource not in check.ignored]


class _ParentQuota(NamedTuple):
    """Holds the amounts that the plugin compares a queue's children with."""

    name: str
    capability: Amounts
    real_capability: Amounts
    deserved: Amounts
    guarantee: Amounts | None  # The root's follows its children's.


def _failed_sums(check: HierarchyCheck, tree: QueueTree, parent: _ParentQuota) -> Iterator[Excess]:
    """Yield where the children's guarantees or `deserved` add up to more than the parent's."""
    name = parent.name
    guaranteed = tree.total(name, specs.GUARANTEE)
    if parent.guarantee is not None:
        yield from excesses(specs.GUARANTEE, "", name, guaranteed, parent.guarantee)
    if check.goes_by_demand:
        promised = {resource: amount for resource, amount in guaranteed.items() if amount}
        yield from excesses(specs.GUARANTEE, "", name, promised, parent.real_capability)
    deserved = tree.total(name, specs.DESERVED)
    if check.inherits_all:
        # The root keeps the `deserved` that it once got. A failed check clears that, and the next
        # cycle takes the nodes' total. So both must be too small.
        kept = tree.quota(tree.get(ROOT)).deserved if name == ROOT else {}
        if _is_empty(kept) or any(excesses(specs.DESERVED, "", name, deserved, kept)):
            yield from excesses(specs.DESERVED, "", name, deserved, parent.deserved)
        return
    children = tree.quotas_under(name)
    if guaranteed:
        deserved = add_up(_larger(child.deserved, child.guarantee) for child in children)
    if any(excesses(specs.DESERVED, "", name, deserved, parent.deserved)):  # A cut only lowers it.
        real = partial(_real_capability, check, tree, parent)
        shares = add_up(_deserved(check, child, real(child)) for child in children)
        listed = dict.fromkeys(tree.total(name, specs.DESERVED), ZERO)
        yield from excesses(specs.DESERVED, "", name, listed | shares, parent.deserved)


def _nodes_total(tree: QueueTree, setup: Setup) -> Amounts:
    """Return the nodes' total, or else the root's `deserved`, or else an endless amount."""
    if setup.capacity:
        return dict.fromkeys(setup.listed_at_zero, ZERO) | setup.capacity
    written = tree.quota(tree.get(ROOT)).deserved
    return dict.fromkeys(tree.resources, ENDLESS) if _is_empty(written) else written


def _root_capability(check: HierarchyCheck, tree: QueueTree, total: Amounts) -> Amounts:
    written = tree.quota(tree.get(ROOT)).capability
    return written if check.inherits_all and not _is_empty(written) else total


def _inherited(check: HierarchyCheck, child: Amounts, parent: Amounts) -> Amounts:
    """Return a child's capability, with what it takes over from its parent's."""
    cpu_and_memory = {
        resource: child[resource] if child.get(resource, ZERO) > 0 else parent.get(resource, ZERO)
        for resource in specs.ALWAYS_LISTED
    }
    return {**(parent if check.inherits_all else {}), **child, **cpu_and_memory}


def _real_capability(
    check: HierarchyCheck, tree: QueueTree, parent: _ParentQuota, child: QueueQuota
) -> Amounts:
    """Return each `realCapability`. From v1.12, a device that is all guaranteed has none."""
    guaranteed, real = tree.total(parent.name, specs.GUARANTEE), {}
    caps = _inherited(check, child.capability, parent.capability)
    for name in {**parent.real_capability, **child.guarantee}:
        whole, kept = parent.real_capability.get(name, ZERO), guaranteed.get(name, ZERO)
        stays_listed = check.goes_by_demand or name in (*specs.ALWAYS_LISTED, *child.guarantee)
        if whole > kept or stays_listed:
            guarantee = child.guarantee.get(name, ZERO)
            real[name] = specs.real_capability(whole, kept - guarantee, guarantee, caps.get(name))
    return real


def _deserved(check: HierarchyCheck, quota: QueueQuota, limits: Amounts) -> Amounts:
    """Return a queue's `deserved`, cut to `limits` and then raised to its guarantee."""
    cut = {name: min(amount, limits.get(name, ENDLESS)) for name, amount in quota.deserved.items()}
    share = _larger(cut, quota.guarantee)
    return {name: amount for name, amount in share.items() if amount or not check.drops_zeroes}


def _larger(first: Amounts, second: Amounts) -> Amounts:
    return {**first, **{name: max(first.get(name, ZERO), second[name]) for name in second}}


def _is_empty(amounts: Amounts) -> bool:
    return not any(amount for resource, amount in amounts.items() if resource != "pods")


def certain_stall(cluster_state: ClusterState, hierarchy: Hierarchy) -> Obstacle | None:
    """Return what stops Volcano, provided that it runs the capacity plugin with hierarchy."""
    queues, is_plugin_known = cluster_state.queues, bool(cluster_state.setup.policy)
    parents = {key.name for key in queues if key.level == Level.COHORT}
    strays = [group for group in cluster_state.workloads if group.cluster_queue in parents]
    states = {group.state for group in strays if group.scheduling_status.gang}
    if WorkloadState.PENDING in states or (states and is_plugin_known):
        return causes.STALLED(
            why="a job has been put in a queue that has queues below it",
            cure="Delete the PodGroup that is in a parent queue. The cascade lists it.",
        )
    is_orphaned = any(queue.parent and queue.parent not in parents for queue in queues.values())
    if is_plugin_known and (is_orphaned or hierarchy.under_cycle):
        return causes.STALLED(
            why="a queue's parent is missing, or parents form a cycle",
            cure="Repair the queue that the cascade shows as broken.",
            is_sure=False,
        )
    result = check_hierarchy(cluster_state)
    if result.excesses and not result.caveat:
        return causes.STALLED(why=_ABOVE_PARENT, cure=_LOWER_IT)
    return None


def possible_stall(cluster_state: ClusterState) -> Obstacle | None:
    """Return a stall that depends on something unknown, such as the release."""
    if not (caveat := check_hierarchy(cluster_state).caveat):
        return None
    return causes.MAY_BE_STALLED(why=_ABOVE_PARENT, caveat=caveat, cure=_LOWER_IT, is_sure=False)
