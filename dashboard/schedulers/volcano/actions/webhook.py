"""What Volcano's webhook refuses in a Queue's quota. Before v1.13 it compares nothing.

This follows pkg/webhooks/admission/queues/validate/validate_queue.go of each tag.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import Releases, before, since
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import configuration
from dashboard.schedulers.volcano.specs import (
    CAPABILITY,
    DESERVED,
    GUARANTEE,
    Excess,
    QueueQuota,
    QueueTree,
    excesses,
)

_ORDER = "it needs guarantee ≤ deserved ≤ capability"


class Webhook(NamedTuple):
    releases: Releases
    title: str
    disorder: Callable[[QueueQuota], Iterable[str]]  # It checks one queue's three fields.
    tree_excesses: Callable[[QueueTree, QueueRecord], Iterable[Excess]]


def possible_webhooks(around: ClusterState) -> list[Webhook]:
    releases = configuration.possible_releases(around)
    return [webhook for webhook in _WEBHOOKS if webhook.releases & releases]


def expected_denial(old: QueueRecord, new: QueueRecord, around: ClusterState) -> str:
    """Say why a possible release would refuse the write that makes `old` into `new`."""
    earlier, later = QueueTree(around.queues, old), QueueTree(around.queues, new)
    is_changed = earlier.quota(old) != later.quota(new)

    def objections(webhook: Webhook, tree: QueueTree, queue: QueueRecord) -> list[str]:
        found = webhook.tree_excesses(tree, queue) if is_changed else ()
        return [
            *webhook.disorder(tree.quota(queue)),
            *(f"there would be {excess.text}" for excess in found),
        ]

    found = {webhook: objections(webhook, later, new) for webhook in possible_webhooks(around)}
    is_unanimous = all(found.values()) and configuration.possible_releases(around).is_within(
        since(1, 13)
    )
    for webhook, reasons in found.items():
        if reasons and is_unanimous:
            return f"Volcano refuses this: {reasons[0]}."
        # A webhook that would not have let the present state in is unlikely to be the one.
        if reasons and not objections(webhook, earlier, old):
            return f"{webhook.title} refuses this: {reasons[0]}."
    return ""


def _above(quota: QueueQuota, low: str, high: str, only_listed: bool = False) -> Iterator[str]:
    for excess in excesses(low, "", "", quota.of(low), quota.of(high)):
        if excess.resource in quota.of(high):
            yield f"{_ORDER}, and the {low} for {excess.resource} would be above the {high}"
        elif not only_listed:
            yield f"{_ORDER}, and {excess.resource} would have a {low} but no {high}"


def _disorder_v1_13(quota: QueueQuota) -> Iterator[str]:
    for low, high in (DESERVED, CAPABILITY), (GUARANTEE, CAPABILITY), (GUARANTEE, DESERVED):
        if quota.of(high):
            yield from _above(quota, low, high)


def _disorder_v1_14_0(quota: QueueQuota) -> Iterator[str]:
    yield from _disorder_v1_13(quota)
    yield from _above(quota, GUARANTEE, DESERVED)


def _disorder(quota: QueueQuota) -> Iterator[str]:
    yield from _above(quota, GUARANTEE, DESERVED)
    yield from _above(quota, DESERVED, CAPABILITY, only_listed=True)


def _families(tree: QueueTree, queue: QueueRecord) -> list[QueueRecord]:
    """Return the parents whose children are added up when that queue is written."""
    return tree.ancestors(queue)[:1] + ([queue] if queue.level == Level.COHORT else [])


def _tree_excesses_v1_14_0(tree: QueueTree, queue: QueueRecord) -> Iterator[Excess]:
    for parent in _families(tree, queue):
        limits = tree.quota(parent)
        for child in tree.children(queue.name) if parent is queue else [queue]:
            caps = tree.quota(child).capability
            yield from excesses(CAPABILITY, child.name, parent.name, caps, limits.capability)
        for field in GUARANTEE, DESERVED:
            if most := limits.of(field) or limits.capability:
                yield from excesses(field, "", parent.name, tree.total(parent.name, field), most)


def _tree_excesses(tree: QueueTree, queue: QueueRecord) -> Iterator[Excess]:
    """A capability of 0 is passed over here, as if it were not listed."""
    ancestors = tree.ancestors(queue)
    for resource, cap in tree.quota(queue).capability.items():
        if not cap:
            continue
        for ancestor in ancestors:
            if limit := tree.quota(ancestor).capability.get(resource):
                if cap > limit:
                    yield Excess(CAPABILITY, resource, queue.name, ancestor.name, cap, limit)
                break
        is_parent = queue.level == Level.COHORT
        below = list(tree.children(queue.name)) if is_parent else []
        for descendant in below:
            theirs = tree.quota(descendant).capability.get(resource, ZERO)
            if theirs > cap:
                yield Excess(CAPABILITY, resource, descendant.name, queue.name, theirs, cap)
            elif not theirs:  # The queue's own cap ends this in a cycle.
                below += tree.children(descendant.name)
    for parent in _families(tree, queue):
        for field in GUARANTEE, DESERVED:
            total, most = tree.total(parent.name, field), tree.quota(parent).of(field)
            yield from excesses(field, "", parent.name, total, most)


_WEBHOOKS = (
    Webhook(since(1, 14, 2), "From v1.14.2, Volcano", _disorder, _tree_excesses),
    Webhook(
        since(1, 14) & before(1, 14, 2),
        "In v1.14.0 and v1.14.1, Volcano",
        _disorder_v1_14_0,
        _tree_excesses_v1_14_0,
    ),
    Webhook(
        since(1, 13) & before(1, 14), "In v1.13, Volcano", _disorder_v1_13, lambda tree, queue: ()
    ),
)
