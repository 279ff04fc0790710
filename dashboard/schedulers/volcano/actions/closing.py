"""Closes and opens a Queue with a Command. Only the Queue's state tells whether that worked."""

from msgspec.structs import replace

from dashboard.domain.edits import Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.queues import Hierarchy, Level, QueueKey, QueueRecord
from dashboard.schedulers import changes
from dashboard.schedulers.base import Option
from dashboard.schedulers.changes import BodyType, Json, ObjectRef, PlannedChange, WriteRequest
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.kinds import CLOSED_STATES, COMMAND, QUEUE, ROOT
from dashboard.schedulers.volcano.parsing.queues import CLOSED_BY_PARENT
from dashboard.schedulers.volcano.releases import REOPENS_CLOSING

COMMAND_NAMESPACE = Option("command_namespace", "default", r"[a-z0-9][-a-z0-9]*", "a namespace")
OPEN, CLOSING, CLOSED = "Open", "Closing", "Closed"

# The webhook refuses every edit of a Closing queue. Opening it for a moment would let jobs start.
_MARKED_STATES = {"mark-closed": CLOSED, "mark-closing": CLOSING}
_CLOSE_AGAIN = "close-again"  # Without this step, a queue that has emptied meanwhile stays Closing.
ACTIONS = (Operation.CLOSE, Operation.OPEN, *_MARKED_STATES, _CLOSE_AGAIN)
WORKAROUND = changes.Workaround(Edit("mark-closed"), (Edit("mark-closing"), Edit(_CLOSE_AGAIN)))
WORKAROUND_EFFECT = (
    "Volcano refuses every edit of a Closing queue, so it is marked Closed for a moment, and then "
    "Closing again. It is never Open."
)
_OPEN_WORKAROUND_EFFECT = (
    "Before v1.11, Volcano's webhook keeps its own controller from opening a Closing queue, so it "
    "is marked Closed first."
)
# After a write under any other name, the controller can no longer open the queue.
_FIELD_MANAGER = "queue-controller"

_QUEUE_TYPE_META = {"apiVersion": f"{QUEUE.group}/{QUEUE.versions[0]}", "kind": QUEUE.name}
_NO_NAMESPACE = "QUEUEDECK_VOLCANO_COMMAND_NAMESPACE must name a namespace that exists."
_CLOSE_EFFECTS = (
    "New jobs are refused.",
    "Running jobs carry on. Nothing is evicted.",
    "Pending and Inqueue jobs stay, and do not start. Before Volcano v1.12, they do start.",
    "A queue is Closing until its last PodGroup has gone, pending and completed ones included.",
)
_OPEN_EFFECT = "New jobs are accepted again, and waiting ones start where quota and nodes let them."


def is_closed(queue: QueueRecord) -> bool:
    """Tell whether the queue is Closed or Closing."""
    return queue.reported.state in CLOSED_STATES


def operations_for(queue: QueueRecord) -> dict[str, changes.Availability]:
    close = changes.Availability(not is_closed(queue) and queue.name != ROOT)
    return {Operation.CLOSE: close, Operation.OPEN: changes.Availability(is_closed(queue))}


def plan(edit: Edit, queue: QueueRecord, cluster_state: ClusterState) -> PlannedChange:
    """Plan a close, an open, or one step of the workaround for a Closing queue."""
    if edit.action in _MARKED_STATES:
        return _plan_status_write(queue, _MARKED_STATES[edit.action])
    state = queue.reported.state
    if edit.action == _CLOSE_AGAIN:
        return PlannedChange(
            setting="status.state, checked again",
            before=state,
            after=f"{CLOSING} or {CLOSED}",
            is_in_force=state != CLOSING,
            result="checked again",
            request=_command("CloseQueue", queue, cluster_state),
            shows_nothing=True,
        )
    closes = edit.action == Operation.CLOSE
    if closes and is_closed(queue) and queue.follows_parent != edit.is_part:
        return _plan_closed_by_parent(queue, edit.is_part)
    is_in_force = is_closed(queue) if closes else state == OPEN
    after = CLOSED if closes else OPEN
    changed = [] if is_in_force else [queue, *_affected_descendants(queue, cluster_state, closes)]
    effects = _CLOSE_EFFECTS if closes else (_OPEN_EFFECT,)
    opens_closing = not closes and state == CLOSING
    is_stuck = opens_closing and REOPENS_CLOSING.applies(cluster_state) is False
    return PlannedChange(
        setting="status.state",
        before=state or "not set",
        after=after,
        is_in_force=is_in_force,
        result=(state if is_in_force else after).lower(),
        request=_command("CloseQueue" if closes else "OpenQueue", queue, cluster_state),
        proposed_change=ProposedChange({old.key: _with_state(old, after) for old in changed}),
        compared=CLOSED if is_closed(queue) else "",
        effects=(*effects, _OPEN_WORKAROUND_EFFECT) if is_stuck else effects,
        refusal="" if is_in_force else _refusal(queue, cluster_state, closes),
        is_delayed=True,
        workaround=changes.Workaround(WORKAROUND.first, ()) if is_stuck else None,
    )


def _plan_closed_by_parent(queue: QueueRecord, follows_parent: bool) -> PlannedChange:
    """Set the annotation that tells the controller to open this closed queue with its parent."""
    by_parent, by_itself = "closed with its parent", "closed by itself"
    patch = {"metadata": {"annotations": {CLOSED_BY_PARENT: str(follows_parent).lower()}}}
    effect = "It stays closed when its parent opens."
    if follows_parent:
        effect = "It opens with its parent."
    is_closing = queue.reported.state == CLOSING
    return PlannedChange(
        setting=f"the annotation {CLOSED_BY_PARENT}",
        before=by_parent if queue.follows_parent else by_itself,
        after=by_parent if follows_parent else by_itself,
        is_in_force=False,
        result="closed",
        request=WriteRequest(BodyType.MERGE_PATCH, ObjectRef(QUEUE, name=queue.name), patch),
        proposed_change=ProposedChange({queue.key: replace(queue, follows_parent=follows_parent)}),
        effects=(effect, WORKAROUND_EFFECT) if is_closing else (effect,),
        workaround=WORKAROUND if is_closing else None,
    )


def _plan_status_write(queue: QueueRecord, state: str) -> PlannedChange:
    """Plan to write a closed queue's `status.state` directly, under the controller's name."""
    body: Json = {**_QUEUE_TYPE_META, "metadata": {"name": queue.name}, "status": {"state": state}}
    target = ObjectRef(QUEUE, name=queue.name)
    return PlannedChange(
        setting="status.state, written directly",
        before=queue.reported.state,
        after=state,
        is_in_force=queue.reported.state == state,
        result=state.lower(),
        request=WriteRequest(BodyType.APPLY_STATUS, target, body, _FIELD_MANAGER),
        proposed_change=ProposedChange({queue.key: _with_state(queue, state)}),
        refusal="" if is_closed(queue) else f"{queue.name} has been opened meanwhile.",
    )


def _with_state(queue: QueueRecord, state: str) -> QueueRecord:
    return replace(queue, reported=replace(queue.reported, state=state))


def _command(action: str, queue: QueueRecord, cluster_state: ClusterState) -> WriteRequest:
    """Build the Command that vcctl sends, but without `blockOwnerDeletion`.

    Under OwnerReferencesPermissionEnforcement, that field needs `update` on `queues/finalizers`."""
    namespace = cluster_state.setup.options.get(COMMAND_NAMESPACE.name, COMMAND_NAMESPACE.default)
    target = {**_QUEUE_TYPE_META, "name": queue.name, "uid": queue.uid, "controller": True}
    # Kubernetes keeps only 58 characters of a prefix, but refuses one longer than a name.
    prefix = f"{queue.name[:200].rstrip('.')}-{action.lower()}-"
    body = {
        "apiVersion": f"{COMMAND.group}/{COMMAND.versions[0]}",
        "kind": COMMAND.name,
        "metadata": {"generateName": prefix, "ownerReferences": [target]},
        "target": target,
        "action": action,
    }
    commands = ObjectRef(COMMAND, namespace)
    return WriteRequest(BodyType.CREATE, commands, body, if_not_found=_NO_NAMESPACE)


def _affected_descendants(top: QueueRecord, state: ClusterState, closes: bool) -> list[QueueRecord]:
    """Return the open queues that close with `top`, or those that it had closed and now opens."""
    top_key = QueueKey(Level.COHORT, top.name)
    parents = {
        key: queue.parent_key
        for key, queue in sorted(state.queues.items(), key=lambda entry: entry[0].name)
        if (not is_closed(queue) if closes else is_closed(queue) and queue.follows_parent)
    }
    return [state.queues[key] for key in Hierarchy(parents | {top_key: None}).below([top_key])[1:]]


def _refusal(queue: QueueRecord, cluster_state: ClusterState, closes: bool) -> str:
    if closes:
        return "Volcano never closes the root queue." if queue.name == ROOT else ""
    parent = cluster_state.queues.get(QueueKey(Level.COHORT, queue.parent))
    if parent and is_closed(parent):
        return f"Its parent {parent.name} is {parent.reported.state}. Open that first."
    return ""
