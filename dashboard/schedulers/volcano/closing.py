"""Close and open, through a Command. Volcano answers none, so the queue's state must tell."""

from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.kube.kinds import Right
from dashboard.schedulers.protocol import Change, Command, Inventory, Option, Options
from dashboard.schedulers.volcano.kinds import COMMAND, QUEUE, ROOT

COMMAND_NAMESPACE = Option("command_namespace", "default", r"[a-z0-9][-a-z0-9]*", "a namespace")

_NOWHERE = "QUEUEDECK_VOLCANO_COMMAND_NAMESPACE must name a namespace that exists."
_SHUT = ("Closing", "Closed")
_CLOSING = (
    "New jobs are refused.",
    "Running jobs carry on. Nothing is evicted.",
    "Pending and Inqueue jobs stay, and do not start. Before Volcano v1.12, they do start.",
    "A queue is Closing until its last PodGroup has gone, pending and completed ones included. "
    "Until then Volcano refuses every edit of it.",
)
_OPENING = ("New jobs are accepted again, and waiting ones start where quota and nodes let them.",)


def actions(queue: QueueRecord) -> dict[str, bool]:
    is_shut = _is_shut(queue)
    return {"close": not is_shut and queue.name != ROOT, "open": is_shut}


def rights(options: Options) -> dict[Right, str]:
    needed = Right("get", QUEUE), Right("create", COMMAND, options[COMMAND_NAMESPACE.name])
    return dict.fromkeys(needed, "closing and opening a Queue")


def plan(action: str, queue: QueueRecord, around: Inventory) -> Change:
    closes = action == "close"
    state = queue.reported.state
    is_in_force = _is_shut(queue) if closes else state == "Open"
    namespace = around.setup.options.get(COMMAND_NAMESPACE.name, COMMAND_NAMESPACE.default)
    return Change(
        kind=QUEUE,
        setting="status.state",
        before=state or "not set",
        after="Closed" if closes else "Open",
        is_in_force=is_in_force,
        result=state.lower() if is_in_force else "closed" if closes else "open",
        request=Command(
            COMMAND, namespace, _command(f"{action.capitalize()}Queue", queue), _NOWHERE
        ),
        effects=_CLOSING if closes else _OPENING,
        reaches=() if is_in_force else _reached(queue, around, closes),
        refusal="" if is_in_force else _refusal(queue, around, closes),
    )


def _is_shut(queue: QueueRecord) -> bool:
    return queue.reported.state in _SHUT


def _command(action: str, queue: QueueRecord) -> dict[str, object]:
    """As vcctl sends it."""
    target = {
        "apiVersion": f"{QUEUE.group}/{QUEUE.versions[0]}",
        "kind": QUEUE.name,
        "name": queue.name,
        "uid": queue.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    # Kubernetes keeps only 58 characters of a prefix, but refuses one longer than a name.
    prefix = f"{queue.name[:200].rstrip('.')}-{action.lower()}-"
    return {
        "apiVersion": f"{COMMAND.group}/{COMMAND.versions[0]}",
        "kind": COMMAND.name,
        "metadata": {"generateName": prefix, "ownerReferences": [target]},
        "target": target,
        "action": action,
    }


def _reached(queue: QueueRecord, around: Inventory, closes: bool) -> tuple[QueueKey, ...]:
    """Closing reaches the children that are open; opening, those that it had closed."""
    top = QueueKey(Level.COHORT, queue.name)
    moving = {
        key: each.parent_key
        for key, each in sorted(around.queues.items(), key=lambda item: item[0].name)
        if (not _is_shut(each) if closes else _is_shut(each) and each.follows_parent)
    }
    return tuple(Hierarchy(moving | {top: None}).below([top])[1:])


def _refusal(queue: QueueRecord, around: Inventory, closes: bool) -> str:
    if closes:
        return "Volcano never closes the root queue." if queue.name == ROOT else ""
    parent = around.queues.get(QueueKey(Level.COHORT, queue.parent))
    if parent and _is_shut(parent):
        return f"Its parent {parent.name} is {parent.reported.state}. Open that first."
    return ""
