"""Plans the edits of a Queue's spec: setting its quota, pausing it and resuming it.

Volcano has no pause, so a pause sets a capability of next to nothing, and saves the old quota in an
annotation. While a queue is paused, setting its quota changes the saved values."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from dashboard.domain.edits import BadField, Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import as_quantity, join_all, parse_quantity
from dashboard.domain.queues import FlavorResource, Level, QueueRecord
from dashboard.schedulers import changes
from dashboard.schedulers.changes import Availability, BodyType, Json, ObjectRef, PlannedChange
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import hierarchy_check
from dashboard.schedulers.volcano.actions import validation
from dashboard.schedulers.volcano.configuration import CAPACITY_POLICIES, Policy
from dashboard.schedulers.volcano.kinds import QUEUE, ROOT
from dashboard.schedulers.volcano.parsing.queues import (
    PAUSING_CAPS,
    SAVED_QUOTA,
    amounts_in,
    has_pausing_caps,
    with_quota,
)
from dashboard.schedulers.volcano.releases import HAS_CAPACITY_PLUGIN
from dashboard.schedulers.volcano.specs import Excess, QueueTree, quota_in_force

FieldValues = Mapping[str, str | None]  # Quantities by the name of a field. None is unset.
EditableQuota = dict[FlavorResource, dict[str, Decimal | None]]

TITLES = {"capability": "Capability", "deserved": "Deserved", "guarantee": "Guarantee"}
WEIGHT = "weight"
_MAX_WEIGHT = 65535
_SAVED_EFFECT = "It is paused, so this changes the saved quota, which the resume puts in force."
_RESUME_EFFECT = "Its saved quota is put back, and jobs start again."
_PAUSE_EFFECTS = (
    "Running jobs carry on. Nothing is evicted.",
    "New jobs are accepted, and wait. So do Inqueue ones.",
    "Its capability is set to next to nothing. Its quota is saved in an annotation, and is shown.",
)


def quota_offers(queue: QueueRecord) -> dict[str, Availability]:
    why_not = "Volcano refuses any quota on the root queue." if queue.name == ROOT else ""
    return {Operation.SET_QUOTA: Availability(not why_not, why_not)}


def editable_quota(queue: QueueRecord, state: ClusterState) -> EditableQuota:
    """Return each resource that can be set, with the amount that each field has for it."""
    written = amounts_in(queue.raw_fields["quota"])
    listed = (bounds.resource for bounds in queue.bounds)
    return {
        (None, resource): {
            field: parse_quantity(written[field][resource]) if resource in written[field] else None
            for field in TITLES
        }
        for resource in (*_extended_resources(queue, state), "cpu", "memory", *listed)
    }


def _extended_resources(queue: QueueRecord, state: ClusterState) -> list[str]:
    """Return the extended resources that a node offers, or that any queue lists or holds."""
    names = set(state.setup.capacity or ())
    for other in queue, *state.queues.values():
        names.update(bounds.resource for bounds in other.bounds)
        names.update(allocation.resource for allocation in other.reported.allocated or ())
    return sorted(name for name in names if "/" in name)


def validate_edit(edit: Edit, queue: QueueRecord, state: ClusterState) -> Edit:
    """Return the edit with its values as Kubernetes would write them, or raise BadField."""
    if edit.flavor:
        raise BadField("flavor", "Volcano has no flavors.")
    given = dict(edit.values)
    if "nominal" in given and "deserved" not in given:
        given["deserved"] = given.pop("nominal")
    weight = {WEIGHT: _validate_weight(given.pop(WEIGHT))} if WEIGHT in given else {}
    if not (given or weight):
        raise BadField("capability", "Give a value to set.")
    if given or edit.resource:
        # Volcano would accept a misspelt resource without a word, and ignores `pods`.
        known = {name for _, name in editable_quota(queue, state)}.union(state.setup.capacity or ())
        message = "No node offers {}, and no queue names it."
        changes.require_known("resource", edit.resource, known - {"pods"}, message)
    try:
        values = changes.read_values(edit.resource, given, TITLES)
    except BadField as error:
        raise BadField(error.name if error.name in edit.values else "nominal", str(error)) from None
    if values.get("deserved") and HAS_CAPACITY_PLUGIN.applies(state) is False:
        name = "deserved" if "deserved" in edit.values else "nominal"
        raise BadField(name, "A Queue has no `deserved` before Volcano v1.9. Set its capability.")
    if values.get("capability") == "0" and (resource := edit.resource) in PAUSING_CAPS:
        message = f"To Volcano, a {resource} of 0 is no limit. To start nothing, pause the queue."
        raise BadField("capability", message)
    return replace(edit, resource=edit.resource if values else "", values=values | weight)


def _validate_weight(text: str | None) -> str:
    if not (text and text.isascii() and text.isdecimal() and 1 <= int(text) <= _MAX_WEIGHT):
        raise BadField(WEIGHT, f"Give a whole number from 1 to {_MAX_WEIGHT}.")
    return str(int(text))


def _plan_set_quota(edit: Edit, queue: QueueRecord, state: ClusterState) -> PlannedChange:
    """Plan a patch of the queue's spec or, if it is paused, of the annotation with its saved quota.

    For a paused queue, the resume is dry-run too, so that Volcano's webhook checks the quota."""
    resource, old_quota = edit.resource, queue.raw_fields["quota"]
    amounts = {field: text for field, text in edit.values.items() if field != WEIGHT}
    written = amounts_in(old_quota)
    before = {field: _canonical(resource, written[field].get(resource)) for field in amounts}
    after = {field: _canonical(resource, text) for field, text in amounts.items()}
    changed = {field: text for field, text in amounts.items() if before[field] != after[field]}
    quota_patch, weight_patch = _spec_fields(resource, changed), {}
    new_quota = _apply_merge_patch(old_quota, quota_patch)
    if WEIGHT in edit.values:
        before[WEIGHT], after[WEIGHT] = str(queue.weight), edit.values[WEIGHT]
        weight_patch = {WEIGHT: int(after[WEIGHT] or 1)}
    edited = with_quota(queue, new_quota, weight_patch.get(WEIGHT, queue.weight))
    patch: Json = {"spec": quota_patch | weight_patch}
    trial_resume = None
    if not (saved_in := queue.is_paused and queue.raw_fields.get("saved_in")):
        # The record must be what the parser makes of pausing caps that were written by hand.
        if is_paused := has_pausing_caps(new_quota["capability"]):
            by_hand = {"saved_in": "", "capped": sorted(new_quota["capability"])}
            edited = replace(edited, raw_fields=edited.raw_fields | by_hand)
        edited = replace(edited, is_paused=is_paused)
    elif changed:
        patch = _save_patch(saved_in, new_quota) | ({"spec": weight_patch} if weight_patch else {})
        trial_resume = _patch_request(queue, _restore_patch(queue, new_quota))
    refusal = denial = ""
    if before != after:
        refusal = validation.stall_refusal(queue, edited, state)
        refusal = refusal or validation.blocked_resume_refusal(queue, edited, state)
        validated = _resumed(queue, new_quota) if trial_resume else edited
        denial = validation.expected_denial(queue, validated, state)
    settings = [f"{', '.join(amounts)} of {resource}"] if amounts else []
    warnings = tuple(_quota_warnings(before, after, edited, state))
    return PlannedChange(
        setting=", and ".join([*settings, *weight_patch]),
        before=changes.format_values(before),
        after=changes.format_values(after),
        is_in_force=before == after,
        result="changed",
        request=_patch_request(queue, patch),
        proposed_change=ProposedChange({queue.key: edited}),
        effects=(_SAVED_EFFECT,) if trial_resume else (),
        warnings=(*warnings, denial) if denial else warnings,
        refusal=refusal,
        is_harmful=bool(refusal),
        expected_denial=denial,
        trial=trial_resume,
        manifest={"spec": _spec_fields(resource, amounts) | weight_patch},
    )


def _canonical(resource: str, quantity: str | float | None) -> str | None:
    """Return one spelling of the quantity, as Volcano's controllers may write it in another."""
    return None if quantity is None else as_quantity(resource, parse_quantity(quantity))


def _spec_fields(resource: str, amounts: FieldValues) -> Json:
    return {
        field: {"resource": {resource: text}} if field == "guarantee" else {resource: text}
        for field, text in amounts.items()
    }


def _apply_merge_patch(old: Mapping[str, Any] | None, patch: Json) -> Json:
    new = dict(old or {})
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = _apply_merge_patch(new.get(key), value) if isinstance(value, dict) else value
    return new


def _quota_warnings(
    before: FieldValues, after: FieldValues, queue: QueueRecord, state: ClusterState
) -> Iterator[str]:
    """Yield a warning for each changed field that may not do what the user expects."""
    policy, actions = state.setup.policy, state.setup.tuning.get("actions", "")
    changed = {field for field in after if before[field] != after[field]}
    lowered = set()
    for field in changed - {WEIGHT}:
        if_unset = "8Ei" if field == "capability" else "0"  # No capability is no limit.
        if parse_quantity(after[field] or if_unset) < parse_quantity(before[field] or if_unset):
            lowered.add(field)
    if lowered:
        yield changes.EVICTS_NOBODY
    if "deserved" in lowered and policy in CAPACITY_POLICIES and "reclaim" in actions:
        yield "What it holds above its deserved share can be reclaimed by other queues."
    if "deserved" in changed and policy == Policy.PROPORTION:
        yield "This cluster's proportion plugin ignores `deserved`. It shares by weight."
    if WEIGHT in changed and policy in CAPACITY_POLICIES:
        yield "This cluster's capacity plugin ignores `weight`. It shares by `deserved`."
    raised = changed - lowered - {WEIGHT}
    limit_is_unknown = queue.parent in ("", ROOT) and state.setup.capacity is None
    if raised and limit_is_unknown and hierarchy_check.possible_checks(state):
        yield (
            "The nodes cannot be read. A quota above their total stops all scheduling in Volcano "
            "v1.11 to v1.13, under the capacity plugin with hierarchy."
        )


def pause_offers(queue: QueueRecord) -> dict[str, Availability]:
    pause = Availability(not queue.is_paused)
    if queue.level == Level.COHORT or queue.name == ROOT:
        pause = Availability(
            why_not="Volcano refuses a cap below those of the queues under it. "
            "A maintenance window pauses each of those."
        )
    resume = Availability(queue.is_paused or "unpaused" in queue.raw_fields)
    drain = Availability(
        why_not="Volcano cannot drain a queue: it has no way to stop jobs and keep them in line. "
        "Pause the queue, and let its jobs end."
    )
    return {Operation.PAUSE: pause, Operation.RESUME: resume, Operation.DRAIN: drain}


def _plan_pause_or_resume(edit: Edit, queue: QueueRecord, state: ClusterState) -> PlannedChange:
    """Plan a patch that saves the quota and caps the queue, or one that restores the quota."""
    pauses, is_partly_paused = edit.action == Operation.PAUSE, "unpaused" in queue.raw_fields
    quota = queue.raw_fields["unpaused" if is_partly_paused else "quota"]
    patch: Json = {}
    uncapped: list[str] = []
    edited = queue if pauses else _resumed(queue, quota)
    stall = denial = refusal = ""
    if pauses and not queue.is_paused:
        # A new cap of 0 is left out where it would stall the scheduler.
        devices = _extended_resources(queue, state)
        stalling = {cap.resource for cap in _stalling_caps(_paused(queue, quota, devices), state)}
        uncapped = sorted(stalling.intersection(devices) - set(quota_in_force(queue)["capability"]))
        zeroed = [name for name in devices if name not in uncapped]
        caps = PAUSING_CAPS | dict.fromkeys(zeroed, "0")
        # If it stayed reclaimable, other queues would evict all that it runs.
        spec = {"capability": caps, "deserved": None, "guarantee": None, "reclaimable": False}
        patch = _save_patch(SAVED_QUOTA, quota) | {"spec": spec}
        edited = _paused(queue, quota, zeroed)
        # A pause lowers the sums. But without its guarantee, its siblings' real capabilities rise.
        if any(bounds.guarantee for bounds in queue.bounds) or _stalling_caps(edited, state):
            stall = validation.stall_refusal(queue, edited, state)
    elif not pauses and queue.raw_fields.get("saved_in"):
        patch = _restore_patch(queue, quota)
        stall = validation.stall_refusal(queue, edited, state)
        denial = validation.expected_denial(queue, edited, state)
    elif not pauses and queue.is_paused:
        refusal = "Its cap was set by other means, and no old quota was saved. Set its quota."
    before = "paused" if queue.is_paused else "not paused"
    warnings = tuple(_pause_warnings(queue, uncapped, state)) if pauses else ()
    return PlannedChange(
        setting="pause by capability",
        before="partly paused" if is_partly_paused else before,
        after="paused" if pauses else "not paused",
        is_in_force=queue.is_paused == pauses and not is_partly_paused,
        result="paused" if pauses else "resumed",
        request=_patch_request(queue, patch),
        proposed_change=ProposedChange({queue.key: edited}),
        effects=_PAUSE_EFFECTS if pauses else (_RESUME_EFFECT,),
        warnings=(denial,) if denial else warnings,
        refusal=refusal or stall,
        is_harmful=bool(stall),
        expected_denial=denial,
        manifest=patch,
    )


def _paused(queue: QueueRecord, quota: Json, zeroed: Iterable[str]) -> QueueRecord:
    """Return the record after a pause, whose merge patch keeps the caps that it does not name."""
    capped = sorted({*PAUSING_CAPS, *zeroed, *quota_in_force(queue)["capability"]})
    written = {"saved_in": SAVED_QUOTA, "capped": capped}
    return with_quota(replace(queue, is_paused=True, raw_fields=written), quota, queue.weight)


def _resumed(queue: QueueRecord, quota: Json) -> QueueRecord:
    return with_quota(replace(queue, is_paused=False, raw_fields={}), quota, queue.weight)


def _stalling_caps(queue: QueueRecord, state: ClusterState) -> list[Excess]:
    """Return the queue's capabilities that would stall a release which may be running."""
    tree = QueueTree(state.queues, queue)
    return [
        excess
        for check in hierarchy_check.possible_checks(state)
        for excess in hierarchy_check.capability_failures(check, tree, state.setup, queue)
    ]


def _patch_request(queue: QueueRecord, patch: Json) -> changes.WriteRequest:
    return changes.WriteRequest(BodyType.MERGE_PATCH, ObjectRef(QUEUE, name=queue.name), patch)


def _save_patch(annotation: str, quota: Json) -> Json:
    return {"metadata": {"annotations": {annotation: json.dumps(quota)}}}


def _restore_patch(queue: QueueRecord, quota: Json) -> Json:
    """Return the merge patch that puts the quota back, with null for each cap the pause added."""
    caps, removals = quota["capability"], dict.fromkeys(queue.raw_fields["capped"])
    spec = {**quota, "capability": None if caps is None else removals | caps}
    return {"metadata": {"annotations": {queue.raw_fields["saved_in"]: None}}, "spec": spec}


def _pause_warnings(queue: QueueRecord, uncapped: list[str], state: ClusterState) -> Iterator[str]:
    if uncapped:
        yield (
            f"A pod that requests only {join_all(uncapped, 'or')}, and neither cpu nor memory, can "
            "still start. The pause sets no cap on what the queue's parent does not list, since "
            "that can stop all scheduling before Volcano v1.14."
        )
    if too_high := _stalling_caps(_resumed(queue, queue.raw_fields["quota"]), state):
        yield (
            f"Its resume will be refused until its saved quota is corrected: {too_high[0].text}, "
            "stops all scheduling in Volcano v1.11 to v1.13."
        )
    yield (
        "A paused queue still lends: others can use its idle share. It cannot be reclaimed from, "
        "so it also keeps what it has borrowed."
    )
    yield "A running job that loses a pod gets no new one until the resume."
    if state.setup.capacity is None:
        yield "The nodes cannot be read, so a pod that asks only for a device may still start."
    has_share = any(bounds.deserved or bounds.guarantee for bounds in queue.bounds)
    if has_share and queue.parent not in ("", ROOT):
        yield (
            "If a sibling is given its deserved share meanwhile, outside Queuedeck, the resume is "
            "refused."
        )


PLANNERS: dict[str, Callable[[Edit, QueueRecord, ClusterState], PlannedChange]] = {
    Operation.SET_QUOTA: _plan_set_quota,
    Operation.PAUSE: _plan_pause_or_resume,
    Operation.RESUME: _plan_pause_or_resume,
}
