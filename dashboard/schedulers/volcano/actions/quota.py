"""Capability, deserved, guarantee and weight. While a queue is paused, its saved values."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from dashboard.domain import records
from dashboard.domain.edits import BadField, Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import as_quantity, parse_quantity
from dashboard.domain.queues import FlavorResource, QueueRecord
from dashboard.schedulers.changes import (
    EVICTS_NOBODY,
    Availability,
    Form,
    Json,
    ObjectRef,
    PlannedChange,
    WriteRequest,
    read_values,
    require_known,
    say_values,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import configuration, hierarchy_check
from dashboard.schedulers.volcano.actions import harm
from dashboard.schedulers.volcano.actions.pausing import devices, restoring, resumed, saving
from dashboard.schedulers.volcano.actions.webhook import expected_denial
from dashboard.schedulers.volcano.configuration import CAPACITY, Policy
from dashboard.schedulers.volcano.kinds import QUEUE, ROOT
from dashboard.schedulers.volcano.parsing.queues import (
    PAUSING_CAPS,
    amounts_in,
    has_pausing_caps,
    with_quota,
)

TITLES = {"capability": "Capability", "deserved": "Deserved", "guarantee": "Guarantee"}
WEIGHT = "weight"
_MAX_WEIGHT = 65535


def offers(queue: QueueRecord) -> dict[str, Availability]:
    why_not = "Volcano refuses any quota on the root queue." if queue.name == ROOT else ""
    return {Operation.SET_QUOTA: Availability(not why_not, why_not)}


def of(queue: QueueRecord, around: ClusterState) -> dict[FlavorResource, dict[str, Decimal | None]]:
    written = amounts_in(queue.written["quota"])
    own = (each.resource for each in queue.bounds)
    return {
        (None, resource): {
            name: parse_quantity(written[name][resource]) if resource in written[name] else None
            for name in TITLES
        }
        for resource in (*devices(queue, around), "cpu", "memory", *own)
    }


def check(edit: Edit, queue: QueueRecord, around: ClusterState) -> Edit:
    if edit.flavor:
        raise BadField("flavor", "Volcano has no flavors.")
    given = dict(edit.values)
    if "nominal" in given and "deserved" not in given:
        given["deserved"] = given.pop("nominal")
    weight = {WEIGHT: _read_weight(given.pop(WEIGHT))} if WEIGHT in given else {}
    if not (given or weight):
        raise BadField("capability", "Give a value to set.")
    if given or edit.resource:
        # Volcano would accept a misspelt one without a word, and ignores `pods`.
        known = {name for _, name in of(queue, around)}.union(around.setup.capacity or ()) - {
            "pods"
        }
        require_known("resource", edit.resource, known, "No node offers {}, and no queue names it.")
    try:
        values = read_values(edit.resource, given, TITLES)
    except BadField as error:
        raise BadField(error.name if error.name in edit.values else "nominal", str(error)) from None
    if values.get("deserved") and configuration.possible_releases(around).is_within(
        records.before(1, 9)
    ):
        name = "deserved" if "deserved" in edit.values else "nominal"
        raise BadField(name, "A Queue has no `deserved` before Volcano v1.9. Set its capability.")
    if values.get("capability") == "0" and edit.resource in PAUSING_CAPS:
        raise BadField(
            "capability",
            f"To Volcano, a {edit.resource} of 0 is no limit. To start nothing, pause the queue.",
        )
    return replace(edit, resource=edit.resource if values else "", values=values | weight)


def plan(edit: Edit, queue: QueueRecord, around: ClusterState) -> PlannedChange:
    resource, old = edit.resource, queue.written["quota"]
    amounts = {name: text for name, text in edit.values.items() if name != WEIGHT}
    written = amounts_in(old)
    before = {name: _spelt(resource, written[name].get(resource)) for name in amounts}
    after = {name: _spelt(resource, text) for name, text in amounts.items()}
    fields = _fields(
        resource, {name: text for name, text in amounts.items() if before[name] != after[name]}
    )
    new, weight = _merged(old, fields), {}
    if WEIGHT in edit.values:
        before[WEIGHT], after[WEIGHT] = str(queue.weight), edit.values[WEIGHT]
        weight = {WEIGHT: int(after[WEIGHT] or 1)}
    altered = with_quota(queue, new, weight.get(WEIGHT, queue.weight))
    place, trial = ObjectRef(QUEUE, name=queue.name), None
    patch: Json = {"spec": fields | weight}
    if not (saved_in := queue.is_paused and queue.written.get("saved_in")):
        # With these caps written by hand, the parser finds no saved quota either.
        if is_paused := has_pausing_caps(new["capability"]):
            by_hand = {"saved_in": "", "capped": sorted(new["capability"])}
            altered = replace(altered, written=altered.written | by_hand)
        altered = replace(altered, is_paused=is_paused)
    elif fields:
        patch = saving(saved_in, new) | ({"spec": weight} if weight else {})
        trial = WriteRequest(Form.MERGE_PATCH, place, restoring(queue, new))
    refusal = denial = ""
    if before != after:
        refusal = harm.stall(queue, altered, around) or harm.lost_resume(queue, altered, around)
        denial = expected_denial(queue, resumed(queue, new) if trial else altered, around)
    names = [", ".join(amounts) + f" of {resource}"] * bool(amounts) + list(weight)
    return PlannedChange(
        setting=", and ".join(names),
        before=say_values(before),
        after=say_values(after),
        is_in_force=before == after,
        result="changed",
        request=WriteRequest(Form.MERGE_PATCH, place, patch),
        proposed_change=ProposedChange({queue.key: altered}),
        effects=("It is paused, so this changes the saved quota, which the resume puts in force.",)
        if trial
        else (),
        warnings=(*_warnings(resource, before, after, altered, around), *filter(None, [denial])),
        refusal=refusal,
        is_harmful=bool(refusal),
        expected_denial=denial,
        trial=trial,
        manifest={"spec": _fields(resource, amounts) | weight},
    )


def _read_weight(text: str | None) -> str:
    if not (text and text.isascii() and text.isdecimal() and 1 <= int(text) <= _MAX_WEIGHT):
        raise BadField(WEIGHT, f"Give a whole number from 1 to {_MAX_WEIGHT}.")
    return str(int(text))


def _spelt(resource: str, quantity: str | float | None) -> str | None:
    """Volcano's controllers may write a quantity back in another form."""
    return None if quantity is None else as_quantity(resource, parse_quantity(quantity))


def _fields(resource: str, amounts: Mapping[str, str | None]) -> Json:
    return {
        name: {"resource": {resource: text}} if name == "guarantee" else {resource: text}
        for name, text in amounts.items()
    }


def _merged(old: Mapping[str, Any] | None, patch: Json) -> Json:
    new = dict(old or {})
    for name, value in patch.items():
        if value is None:
            new.pop(name, None)
        else:
            new[name] = _merged(new.get(name), value) if isinstance(value, dict) else value
    return new


def _warnings(
    resource: str,
    before: Mapping[str, str | None],
    after: Mapping[str, str | None],
    queue: QueueRecord,
    around: ClusterState,
) -> Iterator[str]:
    policy = around.setup.policy
    changed = {name for name in after if before[name] != after[name]}
    lowered = {
        name
        for name in changed - {WEIGHT}
        if parse_quantity(after[name] or _if_absent(name))
        < parse_quantity(before[name] or _if_absent(name))
    }
    if lowered:
        yield EVICTS_NOBODY
    if (
        "deserved" in lowered
        and policy in CAPACITY
        and "reclaim" in around.setup.tuning.get("actions", "")
    ):
        yield "What it holds above its deserved share can be reclaimed by other queues."
    if "deserved" in changed and policy == Policy.PROPORTION:
        yield "This cluster's proportion plugin ignores `deserved`. It shares by weight."
    if WEIGHT in changed and policy in CAPACITY:
        yield "This cluster's capacity plugin ignores `weight`. It shares by `deserved`."
    is_at_top = queue.parent in ("", ROOT) and around.setup.capacity is None
    if changed - lowered - {WEIGHT} and is_at_top and hierarchy_check.possible_checks(around):
        yield (
            "The nodes cannot be read. A quota above their total stops all scheduling in Volcano "
            "v1.11 to v1.13, under the capacity plugin with hierarchy."
        )


def _if_absent(name: str) -> str:
    return "8Ei" if name == "capability" else "0"
