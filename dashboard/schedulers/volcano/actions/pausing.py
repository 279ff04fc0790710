"""Volcano has no pause. A cap of next to nothing is one; an annotation keeps the old quota."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from dashboard.domain.edits import Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import join_all
from dashboard.domain.queues import Level, QueueRecord
from dashboard.schedulers.changes import (
    Availability,
    Form,
    Json,
    ObjectRef,
    PlannedChange,
    WriteRequest,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import hierarchy_check
from dashboard.schedulers.volcano.actions import harm
from dashboard.schedulers.volcano.actions.webhook import expected_denial
from dashboard.schedulers.volcano.kinds import QUEUE, ROOT
from dashboard.schedulers.volcano.parsing.queues import PAUSING_CAPS, SAVED_QUOTA, with_quota
from dashboard.schedulers.volcano.specs import Excess, QueueTree, quota_in_force

_NO_DRAIN = (
    "Volcano cannot drain a queue: it has no way to stop jobs and keep them in line. "
    "Pause the queue, and let its jobs end."
)
_OF_PAUSING = (
    "Running jobs carry on. Nothing is evicted.",
    "New jobs are accepted, and wait. So do Inqueue ones.",
    "Its capability is set to next to nothing. Its quota is saved in an annotation, and is shown.",
)


def offers(queue: QueueRecord) -> dict[str, Availability]:
    pause = Availability(not queue.is_paused)
    if queue.level == Level.COHORT or queue.name == ROOT:
        pause = Availability(
            why_not="Volcano refuses a cap below those of the queues under it. "
            "A maintenance window pauses each of those."
        )
    return {
        Operation.PAUSE: pause,
        Operation.RESUME: Availability(queue.is_paused or "unpaused" in queue.written),
        Operation.DRAIN: Availability(why_not=_NO_DRAIN),
    }


def plan(edit: Edit, queue: QueueRecord, around: ClusterState) -> PlannedChange:
    pauses, saved_in = edit.action == Operation.PAUSE, queue.written.get("saved_in")
    has_remains = "unpaused" in queue.written
    quota = queue.written["unpaused" if has_remains else "quota"]
    uncapped: list[str] = []
    if pauses and not queue.is_paused:
        zeroed = devices(queue, around)
        too_high = _caps_too_high(_paused(queue, quota, zeroed), around)
        added = set(zeroed) - quota_in_force(queue)["capability"].keys()
        uncapped = sorted(added.intersection(excess.resource for excess in too_high))
        zeroed = [name for name in zeroed if name not in uncapped]
        caps = PAUSING_CAPS | dict.fromkeys(zeroed, "0")
        patch = saving(SAVED_QUOTA, quota) | {
            # While it is reclaimable, other queues evict all that it runs.
            "spec": {"capability": caps, "deserved": None, "guarantee": None, "reclaimable": False}
        }
        altered = _paused(queue, quota, zeroed)
    else:
        patch = restoring(queue, quota) if saved_in and not pauses else {}
        altered = queue if pauses else resumed(queue, quota)
    stall = denial = ""
    # A pause lowers the sums. But without its guarantee, its siblings' real caps rise.
    has_guarantee = any(bounds.guarantee for bounds in queue.bounds)
    if patch and (not pauses or has_guarantee or _caps_too_high(altered, around)):
        stall = harm.stall(queue, altered, around)
    if patch and not pauses:
        denial = expected_denial(queue, altered, around)
    return PlannedChange(
        setting="pause by capability",
        before="partly paused" if has_remains else _words(queue.is_paused),
        after=_words(pauses),
        is_in_force=queue.is_paused == pauses and not has_remains,
        result="paused" if pauses else "resumed",
        request=WriteRequest(Form.MERGE_PATCH, ObjectRef(QUEUE, name=queue.name), patch),
        proposed_change=ProposedChange({queue.key: altered}),
        effects=_OF_PAUSING if pauses else ("Its saved quota is put back, and jobs start again.",),
        warnings=tuple(_warnings(queue, uncapped, around) if pauses else filter(None, [denial])),
        refusal="Its cap was set by other means, and no old quota was saved. Set its quota."
        if queue.is_paused and not (pauses or saved_in)
        else stall,
        is_harmful=bool(stall),
        expected_denial=denial,
        manifest=patch,
    )


def resumed(queue: QueueRecord, quota: Mapping[str, Any]) -> QueueRecord:
    return with_quota(replace(queue, is_paused=False, written={}), quota, queue.weight)


def _paused(queue: QueueRecord, quota: Mapping[str, Any], zeroed: Iterable[str]) -> QueueRecord:
    """A merge patch keeps the keys of the capability that it does not name."""
    capped = sorted({*PAUSING_CAPS, *zeroed, *quota_in_force(queue)["capability"]})
    written = {"saved_in": SAVED_QUOTA, "capped": capped}
    return with_quota(replace(queue, is_paused=True, written=written), quota, queue.weight)


def _caps_too_high(queue: QueueRecord, around: ClusterState) -> list[Excess]:
    """Return the caps of that queue which stall a possible release."""
    tree = QueueTree(around.queues, queue)
    return [
        excess
        for check in hierarchy_check.possible_checks(around)
        for excess in hierarchy_check.capability_failures(check, tree, around.setup, queue)
    ]


def saving(key: str, quota: Mapping[str, Any]) -> Json:
    return {"metadata": {"annotations": {key: json.dumps(quota)}}}


def restoring(queue: QueueRecord, quota: Mapping[str, Any]) -> Json:
    """A merge patch keeps the keys of a map that it does not name, so it names the added ones."""
    caps = quota["capability"]
    added = dict.fromkeys(queue.written["capped"])
    return {
        "metadata": {"annotations": {queue.written["saved_in"]: None}},
        "spec": {**quota, "capability": None if caps is None else added | caps},
    }


def devices(queue: QueueRecord, around: ClusterState) -> list[str]:
    """The extended resources that the nodes offer, or that a queue names while no node does."""
    named = {
        each.resource
        for other in (queue, *around.queues.values())
        for lines in (other.bounds, other.reported.allocated or ())
        for each in lines
    }
    return sorted(name for name in named.union(around.setup.capacity or ()) if "/" in name)


def _words(is_paused: bool) -> str:
    return "paused" if is_paused else "not paused"


def _warnings(queue: QueueRecord, uncapped: list[str], around: ClusterState) -> Iterator[str]:
    if uncapped:
        yield (
            f"A pod that requests only {join_all(uncapped, 'or')}, and neither cpu nor memory, can "
            "still start. The pause sets no cap on what the queue's parent does not list, since "
            "that can stop all scheduling before Volcano v1.14."
        )
    if too_high := _caps_too_high(resumed(queue, queue.written["quota"]), around):
        yield (
            f"Its resume will be refused until its saved quota is corrected: {too_high[0].text}, "
            "stops all scheduling in Volcano v1.11 to v1.13."
        )
    yield (
        "A paused queue still lends: others can use its idle share. It cannot be reclaimed from, "
        "so it also keeps what it has borrowed."
    )
    yield "A running job that loses a pod gets no new one until the resume."
    if around.setup.capacity is None:
        yield "The nodes cannot be read, so a pod that asks only for a device may still start."
    if queue.parent not in ("", ROOT) and any(
        each.deserved or each.guarantee for each in queue.bounds
    ):
        yield (
            "If a sibling is given its deserved share meanwhile, outside Queuedeck, the resume is "
            "refused."
        )
