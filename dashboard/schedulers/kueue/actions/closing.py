"""Close and open, through a label. It does something only where admission policies read it."""

from msgspec.structs import replace

from dashboard.domain.edits import Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import storable
from dashboard.schedulers.changes import Availability, Form, PlannedChange, WriteRequest
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.actions.closing_policies import IN_FORCE
from dashboard.schedulers.kueue.actions.workloads import place


def offers(queue: QueueRecord) -> dict[str, Availability]:
    if queue.level == Level.COHORT:
        why = "No job names a cohort. Close its cluster queues."
        return dict.fromkeys((Operation.CLOSE, Operation.OPEN), Availability(why_not=why))
    return {
        Operation.CLOSE: Availability(not queue.is_closed),
        Operation.OPEN: Availability(queue.is_closed),
    }


def plan(edit: Edit, queue: QueueRecord, around: ClusterState) -> PlannedChange:
    closes = edit.action == Operation.CLOSE
    reason = storable(" ".join(edit.note.split()), 1000) or queue.closed_reason if closes else ""
    after = replace(
        queue, is_closed=closes, closed_reason=reason, follows_parent=closes and edit.is_part
    )
    labels = {kinds.CLOSED_LABEL: "true" if closes else None}
    annotations = {
        kinds.CLOSED_REASON: reason or None,
        kinds.CLOSED_WITH_PARENT: "true" if after.follows_parent else None,
    }
    parent = around.queues.get(queue.parent_key) if queue.parent_key else None
    is_held_shut = parent and parent.is_closed and queue.is_closed and not closes
    return PlannedChange(
        setting=f"the label {kinds.CLOSED_LABEL}",
        before=_say_label(queue),
        after=_say_label(after),
        is_in_force=queue == after,
        result="closed" if closes else "open",
        request=WriteRequest(
            Form.MERGE_PATCH,
            place(queue),
            {"metadata": {"labels": labels, "annotations": annotations}},
        ),
        proposed_change=ProposedChange({queue.key: after}),
        effects=_effects(closes, queue),
        refusal=f"Its cluster queue {queue.parent} is closed. Open that first."
        if is_held_shut
        else "",
        prerequisite=IN_FORCE if closes and not edit.is_part else None,
        manifest={"metadata": {"labels": labels}},
    )


def followers(queue: QueueRecord, around: ClusterState) -> list[QueueKey]:
    """Return its local queues, since a job names only those."""
    return [key for key, other in sorted(around.queues.items()) if other.parent_key == queue.key]


def _say_label(queue: QueueRecord) -> str:
    if queue.follows_parent:
        return "true, with its cluster queue"
    return "true" if queue.is_closed else "not set"


def _effects(closes: bool, queue: QueueRecord) -> tuple[str, ...]:
    if not closes:
        return ("New jobs are accepted again.",)
    of_members = ("Each of its local queues is closed too, and no new one can name it.",)
    return (
        "New jobs are refused, and their owners are shown your reason.",
        "Running jobs carry on, and waiting ones still start. To stop those, pause it as well.",
        *(of_members if queue.level == Level.CLUSTER_QUEUE else ()),
    )
