"""Finds the quota edits that would stall Volcano, block a resume, or be denied by its webhook.

The webhooks follow pkg/webhooks/admission/queues/validate/validate_queue.go of each tag. Before
v1.13, the webhook compares no amounts. `old` and `new` are a queue before and after an edit."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dashboard.domain.quantity import ZERO, join_few
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import Releases
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import hierarchy_check, specs
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.releases import (
    WEBHOOK_COMPARES_FIELDS,
    possible_releases,
    webhook_releases,
)
from dashboard.schedulers.volcano.specs import CAPABILITY, DESERVED, GUARANTEE, Excess, QueueTree

_STALL = "Volcano v1.11 to v1.13 accepts that, and then starts no job in any queue."
_ORDER = "it needs guarantee ≤ deserved ≤ capability"


class Webhook(NamedTuple):
    """Holds the checks that the Queue webhook makes in a range of releases."""

    releases: Releases
    title: str
    order_errors: Callable[[specs.QueueQuota], Iterable[str]]  # It checks one queue's three fields.
    tree_excesses: Callable[[QueueTree, QueueRecord], Iterable[Excess]]


def stall_refusal(old: QueueRecord, new: QueueRecord, state: ClusterState) -> str:
    """Say why the edit would stall a release that may be running, or return an empty string."""
    stall = _describe_new_stall(old, new, state, is_resumed=False)
    return f"This would leave {stall}" if stall else ""


def blocked_resume_refusal(old: QueueRecord, new: QueueRecord, state: ClusterState) -> str:
    """Say why the edit would keep a paused queue from getting its saved quota back."""
    paused = [queue for queue in state.queues.values() if specs.shows_saved_quota(queue)]
    if not (paused or specs.shows_saved_quota(new)):
        return ""
    if stall := _describe_new_stall(old, new, state, is_resumed=True):
        return f"Once its paused queues are resumed, the tree would have {stall}"
    old_tree, new_tree = (QueueTree(state.queues, queue, is_resumed=True) for queue in (old, new))
    # If only the edited queue's own resume would be denied, the webhook itself says so.
    others = [queue for queue in paused if queue.name != new.name]
    # The webhook compares a parent's capability with only some descendants', so check each of them.
    below = [queue for queue in others if new.name in _ancestor_names(new_tree, queue)]
    for webhook in _possible_webhooks(state):
        earlier, later = (
            [excess for queue in (edited, *below) for excess in webhook.tree_excesses(tree, queue)]
            for tree, edited in ((old_tree, old), (new_tree, new))
        )
        for excess in _new_or_larger(earlier, later):
            if blocked := [queue.name for queue in others if _adds_to(excess, queue, new_tree)]:
                return (
                    f"Volcano would then refuse to resume {join_few(sorted(blocked))}: with the "
                    f"saved quota, there would be {excess.text}. Lower the saved quota first, or "
                    "move from it."
                )
    return ""


def _describe_new_stall(
    old: QueueRecord, new: QueueRecord, state: ClusterState, *, is_resumed: bool
) -> str:
    """Describe the first excess with which the edit would fail the scheduler's hierarchy check."""
    old_tree = QueueTree(state.queues, old, is_resumed=is_resumed)
    new_tree = QueueTree(state.queues, new, is_resumed=is_resumed)
    old_quota, new_quota = old_tree.quota(old), new_tree.quota(new)
    if old_quota == new_quota:
        return ""
    path = {new.name, *_ancestor_names(new_tree, new)}

    def is_affected(queue: QueueRecord) -> bool:
        if new.level == Level.COHORT or new.name == ROOT or queue.name in path:
            return True
        # A guarantee is taken from the real capabilities of the other queues.
        return queue.level == Level.COHORT and old_quota.guarantee != new_quota.guarantee

    for check in hierarchy_check.possible_checks(state):
        if later := hierarchy_check.failures(check, new_tree, state.setup, is_affected):
            earlier = hierarchy_check.failures(check, old_tree, state.setup, is_affected)
            # A repair may take several edits and uncover the next fault, so allow any improvement.
            is_improvement = bool(_new_or_larger(later, earlier))
            if not is_improvement and (worse := _new_or_larger(earlier, later)):
                unknowns = hierarchy_check.describe_unknowns(state)
                return f"{worse[0].text}. {_STALL} {unknowns}".strip()
    return ""


def _new_or_larger(earlier: Iterable[Excess], later: Iterable[Excess]) -> list[Excess]:
    """Return the excesses in `later` that `earlier` lacks, or has at a smaller size."""
    sizes = {excess.key: excess.size for excess in earlier}
    unique = {excess.key: excess for excess in later}.values()
    return [new for new in unique if new.key not in sizes or new.size > sizes[new.key]]


def _adds_to(excess: Excess, queue: QueueRecord, tree: QueueTree) -> bool:
    """Tell whether the queue's own amount is the excess, or is part of its sum."""
    if excess.child:
        return queue.name == excess.child
    amounts = tree.quota(queue).of(excess.field)
    return queue.parent == excess.parent and bool(amounts.get(excess.resource))


def _ancestor_names(tree: QueueTree, queue: QueueRecord) -> list[str]:
    return [ancestor.name for ancestor in tree.ancestors(queue)]


def expected_denial(old: QueueRecord, new: QueueRecord, state: ClusterState) -> str:
    """Say why the webhook of a release that may be running would deny the edit."""
    old_tree, new_tree = QueueTree(state.queues, old), QueueTree(state.queues, new)
    is_changed = old_tree.quota(old) != new_tree.quota(new)

    def errors(webhook: Webhook, tree: QueueTree, queue: QueueRecord) -> list[str]:
        excesses = webhook.tree_excesses(tree, queue) if is_changed else ()
        tree_errors = (f"there would be {excess.text}" for excess in excesses)
        return [*webhook.order_errors(tree.quota(queue)), *tree_errors]

    denials = {webhook: errors(webhook, new_tree, new) for webhook in _possible_webhooks(state)}
    is_unanimous = all(denials.values()) and WEBHOOK_COMPARES_FIELDS.applies(state)
    for webhook, reasons in denials.items():
        if reasons and is_unanimous:
            return f"Volcano refuses this: {reasons[0]}."
        # A webhook that would have denied the present spec is unlikely to be the one that runs.
        if reasons and not errors(webhook, old_tree, old):
            return f"{webhook.title} refuses this: {reasons[0]}."
    return ""


def _possible_webhooks(state: ClusterState) -> list[Webhook]:
    releases = possible_releases(state)
    return [webhook for webhook in _WEBHOOKS if webhook.releases & releases]


def _compare_fields(
    quota: specs.QueueQuota, low: str, high: str, only_listed: bool = False
) -> Iterator[str]:
    """Yield an error for each resource of the field `low` that is above `high`, or is not in it."""
    for excess in specs.excesses(low, "", "", quota.of(low), quota.of(high)):
        if excess.resource in quota.of(high):
            yield f"{_ORDER}, and the {low} for {excess.resource} would be above the {high}"
        elif not only_listed:
            yield f"{_ORDER}, and {excess.resource} would have a {low} but no {high}"


def _order_errors_v1_13(quota: specs.QueueQuota) -> Iterator[str]:
    for low, high in (DESERVED, CAPABILITY), (GUARANTEE, CAPABILITY), (GUARANTEE, DESERVED):
        if quota.of(high):
            yield from _compare_fields(quota, low, high)


def _order_errors_v1_14_0(quota: specs.QueueQuota) -> Iterator[str]:
    yield from _order_errors_v1_13(quota)
    yield from _compare_fields(quota, GUARANTEE, DESERVED)


def _order_errors(quota: specs.QueueQuota) -> Iterator[str]:
    yield from _compare_fields(quota, GUARANTEE, DESERVED)
    yield from _compare_fields(quota, DESERVED, CAPABILITY, only_listed=True)


def _checked_parents(tree: QueueTree, queue: QueueRecord) -> list[QueueRecord]:
    """Return the parents whose children are added up by the webhook when the queue is written."""
    return tree.ancestors(queue)[:1] + ([queue] if queue.level == Level.COHORT else [])


def _tree_excesses_v1_14_0(tree: QueueTree, queue: QueueRecord) -> Iterator[Excess]:
    for parent in _checked_parents(tree, queue):
        quota = tree.quota(parent)
        for child in tree.children(queue.name) if parent is queue else [queue]:
            caps = tree.quota(child).capability
            yield from specs.excesses(CAPABILITY, child.name, parent.name, caps, quota.capability)
        for field in GUARANTEE, DESERVED:
            if limits := quota.of(field) or quota.capability:
                total = tree.total(parent.name, field)
                yield from specs.excesses(field, "", parent.name, total, limits)


def _tree_excesses(tree: QueueTree, queue: QueueRecord) -> Iterator[Excess]:
    """Check the tree as from v1.14.2, which treats a capability of 0 as if it were not listed."""
    ancestors = tree.ancestors(queue)
    for resource, cap in tree.quota(queue).capability.items():
        if not cap:
            continue
        for ancestor in ancestors:
            if limit := tree.quota(ancestor).capability.get(resource):
                if cap > limit:
                    yield Excess(CAPABILITY, resource, queue.name, ancestor.name, cap, limit)
                break
        below = list(tree.children(queue.name)) if queue.level == Level.COHORT else []
        for descendant in below:  # The list grows as the loop goes down the tree.
            its_cap = tree.quota(descendant).capability.get(resource, ZERO)
            if its_cap > cap:
                yield Excess(CAPABILITY, resource, descendant.name, queue.name, its_cap, cap)
            elif not its_cap:  # If the parents form a cycle, the queue's own cap ends the walk.
                below += tree.children(descendant.name)
    for parent in _checked_parents(tree, queue):
        for field in GUARANTEE, DESERVED:
            total, limits = tree.total(parent.name, field), tree.quota(parent).of(field)
            yield from specs.excesses(field, "", parent.name, total, limits)


_V1_13, _V1_14_0, _V1_14_2 = webhook_releases()
_WEBHOOKS = (
    Webhook(_V1_14_2, "From v1.14.2, Volcano", _order_errors, _tree_excesses),
    Webhook(
        _V1_14_0, "In v1.14.0 and v1.14.1, Volcano", _order_errors_v1_14_0, _tree_excesses_v1_14_0
    ),
    Webhook(_V1_13, "In v1.13, Volcano", _order_errors_v1_13, lambda tree, queue: ()),
)
