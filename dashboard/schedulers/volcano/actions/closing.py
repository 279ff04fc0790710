"""Close and open, through a Command. Volcano answers none, so the queue's state must tell."""

from msgspec.structs import replace

from dashboard.domain import records
from dashboard.domain.edits import Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord
from dashboard.schedulers.base import Option
from dashboard.schedulers.changes import (
    Availability,
    Form,
    ObjectRef,
    PlannedChange,
    Workaround,
    WriteRequest,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.configuration import possible_releases
from dashboard.schedulers.volcano.kinds import COMMAND, QUEUE, ROOT, SHUT_STATES
from dashboard.schedulers.volcano.parsing.queues import CLOSED_BY_PARENT

COMMAND_NAMESPACE = Option("command_namespace", "default", r"[a-z0-9][-a-z0-9]*", "a namespace")
OPEN, CLOSING, CLOSED = "Open", "Closing", "Closed"

# The webhook refuses every edit of a Closing queue. Opening it for a moment would let jobs start.
_STATES = {"mark-closed": CLOSED, "mark-closing": CLOSING}
_CLOSE_AGAIN = "close-again"  # Else a queue that has emptied meanwhile stays Closing.
ACTIONS = (Operation.CLOSE, Operation.OPEN, *_STATES, _CLOSE_AGAIN)
DETOUR = Workaround(Edit("mark-closed"), (Edit("mark-closing"), Edit(_CLOSE_AGAIN)))
OF_DETOUR = (
    "Volcano refuses every edit of a Closing queue, so it is marked Closed for a moment, and then "
    "Closing again. It is never Open."
)
_OPENING_DETOUR = Workaround(DETOUR.first, ())
_OF_OPENING_DETOUR = (
    "Before v1.11, Volcano's webhook keeps its own controller from opening a Closing queue, so it "
    "is marked Closed first."
)
# After a write under any other name, the controller can no longer open the queue.
_FIELD_MANAGER = "queue-controller"

_API = {"apiVersion": f"{QUEUE.group}/{QUEUE.versions[0]}", "kind": QUEUE.name}
_NOWHERE = "QUEUEDECK_VOLCANO_COMMAND_NAMESPACE must name a namespace that exists."
_OF_CLOSING = (
    "New jobs are refused.",
    "Running jobs carry on. Nothing is evicted.",
    "Pending and Inqueue jobs stay, and do not start. Before Volcano v1.12, they do start.",
    "A queue is Closing until its last PodGroup has gone, pending and completed ones included.",
)
_OF_OPENING = (
    "New jobs are accepted again, and waiting ones start where quota and nodes let them.",
)


def offers(queue: QueueRecord) -> dict[str, Availability]:
    is_shut = _is_shut(queue)
    return {
        Operation.CLOSE: Availability(not is_shut and queue.name != ROOT),
        Operation.OPEN: Availability(is_shut),
    }


def plan(edit: Edit, queue: QueueRecord, around: ClusterState) -> PlannedChange:
    if edit.action in _STATES:
        return _mark(_STATES[edit.action], queue)
    state = queue.reported.state
    if edit.action == _CLOSE_AGAIN:
        return PlannedChange(
            "status.state, checked again",
            state,
            f"{CLOSING} or {CLOSED}",
            is_in_force=state != CLOSING,
            result="checked again",
            request=_command("CloseQueue", queue, around),
            shows_nothing=True,
        )
    closes = edit.action == Operation.CLOSE
    if closes and _is_shut(queue) and queue.follows_parent != edit.is_part:
        return _change_closer(queue, edit.is_part)
    is_in_force = _is_shut(queue) if closes else state == OPEN
    after = CLOSED if closes else OPEN
    moving = [] if is_in_force else [queue, *_reached(queue, around, closes)]
    is_stuck = (
        not closes
        and state == CLOSING
        and possible_releases(around).is_within(records.before(1, 11))
    )
    of_opening = (*_OF_OPENING, _OF_OPENING_DETOUR) if is_stuck else _OF_OPENING
    return PlannedChange(
        setting="status.state",
        before=state or "not set",
        after=after,
        is_in_force=is_in_force,
        result=(state if is_in_force else after).lower(),
        request=_command("CloseQueue" if closes else "OpenQueue", queue, around),
        proposed_change=ProposedChange({each.key: _in_state(each, after) for each in moving}),
        compared=CLOSED if _is_shut(queue) else "",
        effects=_OF_CLOSING if closes else of_opening,
        refusal="" if is_in_force else _refusal(queue, around, closes),
        is_delayed=True,
        detour=_OPENING_DETOUR if is_stuck else None,
    )


def _change_closer(queue: QueueRecord, follows_parent: bool) -> PlannedChange:
    """The controller opens a closed queue with its parent only while this annotation is true."""
    words = {True: "closed with its parent", False: "closed by itself"}
    patch = {"metadata": {"annotations": {CLOSED_BY_PARENT: str(follows_parent).lower()}}}
    effect = (
        "It opens with its parent." if follows_parent else "It stays closed when its parent opens."
    )
    is_closing = queue.reported.state == CLOSING
    return PlannedChange(
        setting=f"the annotation {CLOSED_BY_PARENT}",
        before=words[queue.follows_parent],
        after=words[follows_parent],
        is_in_force=False,
        result="closed",
        request=WriteRequest(Form.MERGE_PATCH, ObjectRef(QUEUE, name=queue.name), patch),
        proposed_change=ProposedChange({queue.key: replace(queue, follows_parent=follows_parent)}),
        effects=(effect, OF_DETOUR) if is_closing else (effect,),
        detour=DETOUR if is_closing else None,
    )


def _mark(state: str, queue: QueueRecord) -> PlannedChange:
    body = _API | {"metadata": {"name": queue.name}, "status": {"state": state}}
    return PlannedChange(
        setting="status.state, written directly",
        before=queue.reported.state,
        after=state,
        is_in_force=queue.reported.state == state,
        result=state.lower(),
        request=WriteRequest(
            Form.APPLY_STATUS, ObjectRef(QUEUE, name=queue.name), dict(body), _FIELD_MANAGER
        ),
        proposed_change=ProposedChange({queue.key: _in_state(queue, state)}),
        refusal="" if _is_shut(queue) else f"{queue.name} has been opened meanwhile.",
    )


def _in_state(queue: QueueRecord, state: str) -> QueueRecord:
    return replace(queue, reported=replace(queue.reported, state=state))


def _is_shut(queue: QueueRecord) -> bool:
    return queue.reported.state in SHUT_STATES


def _command(action: str, queue: QueueRecord, around: ClusterState) -> WriteRequest:
    """Build the Command that vcctl sends, but without `blockOwnerDeletion`.

    Under OwnerReferencesPermissionEnforcement, that field needs `update` on `queues/finalizers`.
    """
    namespace = around.setup.options.get(COMMAND_NAMESPACE.name, COMMAND_NAMESPACE.default)
    target = {**_API, "name": queue.name, "uid": queue.uid, "controller": True}
    # Kubernetes keeps only 58 characters of a prefix, but refuses one longer than a name.
    prefix = f"{queue.name[:200].rstrip('.')}-{action.lower()}-"
    body = {
        "apiVersion": f"{COMMAND.group}/{COMMAND.versions[0]}",
        "kind": COMMAND.name,
        "metadata": {"generateName": prefix, "ownerReferences": [target]},
        "target": target,
        "action": action,
    }
    return WriteRequest(Form.CREATE, ObjectRef(COMMAND, namespace), body, if_not_found=_NOWHERE)


def _reached(queue: QueueRecord, around: ClusterState, closes: bool) -> list[QueueRecord]:
    """Closing reaches the children that are open; opening, those that it had closed."""
    top = QueueKey(Level.COHORT, queue.name)
    moving = {
        key: each.parent_key
        for key, each in sorted(around.queues.items(), key=lambda item: item[0].name)
        if (not _is_shut(each) if closes else _is_shut(each) and each.follows_parent)
    }
    return [around.queues[key] for key in Hierarchy(moving | {top: None}).below([top])[1:]]


def _refusal(queue: QueueRecord, around: ClusterState, closes: bool) -> str:
    if closes:
        return "Volcano never closes the root queue." if queue.name == ROOT else ""
    parent = around.queues.get(QueueKey(Level.COHORT, queue.parent))
    if parent and _is_shut(parent):
        return f"Its parent {parent.name} is {parent.reported.state}. Open that first."
    return ""
