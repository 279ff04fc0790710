"""The edits that must not be sent: those that stall Volcano, or keep a queue from resuming."""

from collections.abc import Callable, Iterable

from dashboard.domain.quantity import join_few
from dashboard.domain.queues import Level, QueueRecord
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import hierarchy_check, specs
from dashboard.schedulers.volcano.actions.webhook import possible_webhooks
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.specs import Excess, QueueTree

_STALL = "Volcano v1.11 to v1.13 accepts that, and then starts no job in any queue."


def stall(old: QueueRecord, new: QueueRecord, around: ClusterState) -> str:
    """Say why the edit that makes `old` into `new` would stall a possible release."""
    earlier, later = QueueTree(around.queues, old), QueueTree(around.queues, new)
    if found := _stalling(earlier, later, old, new, around):
        unknowns = hierarchy_check.describe_unknowns(around)
        return f"This would leave {found[0].text}. {_STALL} {unknowns}".strip()
    return ""


def lost_resume(old: QueueRecord, new: QueueRecord, around: ClusterState) -> str:
    """Say why the edit would keep a paused queue from getting its saved quota back."""
    paused = [queue for queue in around.queues.values() if specs.shows_saved_quota(queue)]
    if not (paused or specs.shows_saved_quota(new)):
        return ""
    earlier = QueueTree(around.queues, old, is_resumed=True)
    later = QueueTree(around.queues, new, is_resumed=True)
    if found := _stalling(earlier, later, old, new, around):
        return (
            f"Once its paused queues are resumed, the tree would have {found[0].text}. {_STALL} "
            f"{hierarchy_check.describe_unknowns(around)}"
        ).strip()
    # If only the edited queue's own resume would be refused, the webhook itself tells.
    others = [queue for queue in paused if queue.name != new.name]
    for webhook in possible_webhooks(around):
        # The webhook compares a parent's capability with some of its descendants' alone.
        below = [queue for queue in others if new.name in _names(later.ancestors(queue))]
        ahead, behind = (
            [excess for one in (queue, *below) for excess in webhook.tree_excesses(tree, one)]
            for tree, queue in ((later, new), (earlier, old))
        )
        for excess in _worsened(behind, ahead):
            if stuck := [queue.name for queue in others if _has_part(queue, excess, later)]:
                return (
                    f"Volcano would then refuse to resume {join_few(sorted(stuck))}: with the "
                    f"saved quota, there would be {excess.text}. Lower the saved quota first, or "
                    "move from it."
                )
    return ""


def _stalling(
    earlier: QueueTree, later: QueueTree, old: QueueRecord, new: QueueRecord, around: ClusterState
) -> list[Excess]:
    if earlier.quota(old) == later.quota(new):
        return []
    visits = _reach(later, new, earlier.quota(old).guarantee != later.quota(new).guarantee)
    for check in hierarchy_check.possible_checks(around):
        if ahead := hierarchy_check.failures(check, later, around.setup, visits):
            behind = hierarchy_check.failures(check, earlier, around.setup, visits)
            # A repair may take several edits, and uncover the next fault on the way.
            if not _worsened(ahead, behind) and (found := _worsened(behind, ahead)):
                return found
    return []


def _reach(
    tree: QueueTree, edited: QueueRecord, moves_guarantee: bool
) -> Callable[[QueueRecord], bool]:
    """Tell which queues the edit bears on. A guarantee takes from the real caps of the others."""
    if edited.level == Level.COHORT or edited.name == ROOT:
        return lambda queue: True
    path = {edited.name, *_names(tree.ancestors(edited))}
    return lambda queue: queue.name in path or (moves_guarantee and queue.level == Level.COHORT)


def _worsened(earlier: Iterable[Excess], later: Iterable[Excess]) -> list[Excess]:
    sizes = {excess.key: excess.size for excess in earlier}
    sized = {excess.key: excess for excess in later}
    return [
        excess
        for place, excess in sized.items()
        if place not in sizes or excess.size > sizes[place]
    ]


def _has_part(queue: QueueRecord, excess: Excess, tree: QueueTree) -> bool:
    if excess.child:
        return queue.name == excess.child
    return queue.parent == excess.parent and bool(
        tree.quota(queue).of(excess.field).get(excess.resource)
    )


def _names(queues: Iterable[QueueRecord]) -> list[str]:
    return [queue.name for queue in queues]
