"""A quota and its limits, through a JSON patch: a merge patch would replace every quota."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import islice

from msgspec.structs import replace

from dashboard.domain.edits import BadField, Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import as_quantity, parse_quantity
from dashboard.domain.queues import FlavorResource, Level, QueueRecord, Quota
from dashboard.schedulers.changes import (
    EVICTS_NOBODY,
    Availability,
    Form,
    Json,
    PlannedChange,
    WriteRequest,
    read_values,
    require_known,
    say_values,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.actions.workloads import place
from dashboard.schedulers.rules import suspect_unit

TITLES = {
    "nominal": "Nominal quota",
    "borrowing_limit": "Borrowing limit",
    "lending_limit": "Lending limit",
}
_FIELDS = {
    "nominal": "nominalQuota",
    "borrowing_limit": "borrowingLimit",
    "lending_limit": "lendingLimit",
}


def offers(queue: QueueRecord) -> dict[str, Availability]:
    why_not = ""
    if queue.level == Level.LOCAL_QUEUE:
        why_not = "A local queue has no quota. Its cluster queue has."
    elif not queue.quotas:
        why_not = "It has no quota of its own to edit. That is set in `spec.resourceGroups`."
    return {Operation.SET_QUOTA: Availability(not why_not, why_not)}


def of(queue: QueueRecord) -> dict[FlavorResource, dict[str, Decimal | None]]:
    return {
        (each.flavor, each.resource): {name: getattr(each, name) for name in _FIELDS}
        for each in queue.quotas
    }


def check(edit: Edit, queue: QueueRecord) -> Edit:
    flavor = edit.flavor
    if flavor:
        flavors = {each.flavor or "" for each in queue.quotas}
        require_known("flavor", flavor, flavors, f"{queue.name} has no flavor {{}}.")
    lines = [each for each in queue.quotas if not flavor or each.flavor == flavor]
    resources = {each.resource for each in lines}
    require_known("resource", edit.resource, resources, f"{queue.name} has no quota of {{}} there.")
    lines = [each for each in lines if each.resource == edit.resource]
    if not flavor and len(lines) > 1:
        require_known("flavor", None, [each.flavor or "" for each in lines], "")
    values = read_values(edit.resource, edit.values, _FIELDS)
    if not values:
        raise BadField("nominal", "Give a value to set.")
    if values.get("nominal", "") is None:
        raise BadField("nominal", "It cannot be removed. Set it to 0.")
    for name in ("borrowing_limit", "lending_limit"):
        if values.get(name) and not queue.parent:
            raise BadField(name, f"{queue.name} has no cohort above it, so it can have no limit.")
    edit = replace(edit, flavor=lines[0].flavor, values=values)
    if fault := _lending_fault(queue, _edited(lines[0], edit)):
        raise BadField("lending_limit" if "lending_limit" in values else "nominal", fault)
    return edit


def plan(edit: Edit, queue: QueueRecord, around: ClusterState) -> PlannedChange:
    flavor_resources = [(each.flavor, each.resource) for each in queue.quotas]
    is_listed = edit.flavor_resource in flavor_resources
    index = flavor_resources.index(edit.flavor_resource) if is_listed else 0
    old = queue.quotas[index] if is_listed else Quota(*edit.flavor_resource, Decimal())
    new = _edited(old, edit)
    before, after = ({name: _text(line, name) for name in edit.values} for line in (old, new))
    quotas = (*queue.quotas[:index], new, *queue.quotas[index + 1 :]) if is_listed else queue.quotas
    odd_amounts = _odd_amounts(queue, index, new.resource, after)
    altered = replace(queue, quotas=quotas, written=queue.written | {"odd_amounts": odd_amounts})
    fields = ", ".join(_FIELDS[name] for name in edit.values)
    return PlannedChange(
        setting=f"{fields} of {edit.resource} on {edit.flavor}",
        before=say_values(before) if is_listed else "not listed",
        after=say_values(after),
        is_in_force=is_listed and old == new,
        result="changed",
        request=WriteRequest(
            Form.JSON_PATCH,
            place(queue),
            list(_operations(queue, index, before, after)) if is_listed else [],
        ),
        proposed_change=ProposedChange({queue.key: altered}),
        warnings=tuple(_warnings(queue, old, new)),
        refusal=""
        if is_listed
        else f"{queue.name} no longer lists {edit.resource} on {edit.flavor}.",
        expected_denial=_lending_fault(queue, new),
        manifest={"spec": {"resourceGroups": list(_resource_groups(altered))}},
    )


def _lending_fault(queue: QueueRecord, line: Quota) -> str:
    # A Cohort may also lend what its members pool.
    if queue.level != Level.CLUSTER_QUEUE or (line.lending_limit or 0) <= line.nominal:
        return ""
    return (
        f"The lending limit of {_text(line, 'lending_limit')} would be above the nominal quota "
        f"of {_text(line, 'nominal')}."
    )


def _odd_amounts(
    queue: QueueRecord, index: int, resource: str, texts: dict[str, str | None]
) -> list[list[object]]:
    """Return what parsing would note of the edited object, for the rule on units."""
    edited = {_FIELDS[name]: text for name, text in texts.items()}
    kept = [
        [line, field, text]
        for line, field, text in queue.written.get("odd_amounts", ())
        if line != index or field not in edited
    ]
    return kept + [
        [index, field, text]
        for field, text in edited.items()
        if text and suspect_unit(resource, text)
    ]


def _edited(line: Quota, edit: Edit) -> Quota:
    amounts = {
        name: None if text is None else parse_quantity(text) for name, text in edit.values.items()
    }
    return replace(line, **amounts)


def _text(line: Quota, name: str) -> str | None:
    amount = getattr(line, name)
    return None if amount is None else as_quantity(line.resource, amount)


def _operations(
    queue: QueueRecord, index: int, before: dict[str, str | None], after: dict[str, str | None]
) -> Iterator[Json]:
    flavor_path, position = [
        (f"/spec/resourceGroups/{group}/flavors/{flavor}", resource)
        for group, sizes in enumerate(queue.written["layout"])
        for flavor, size in enumerate(sizes)
        for resource in range(size)
    ][index]
    path, line = f"{flavor_path}/resources/{position}", queue.quotas[index]
    yield {"op": "test", "path": f"{flavor_path}/name", "value": line.flavor}
    yield {"op": "test", "path": f"{path}/name", "value": line.resource}
    for name, text in after.items():
        if text is not None:
            yield {"op": "add", "path": f"{path}/{_FIELDS[name]}", "value": text}
        elif before[name] is not None:
            yield {"op": "remove", "path": f"{path}/{_FIELDS[name]}"}


def _resource_groups(queue: QueueRecord) -> Iterator[Json]:
    lines = iter(queue.quotas)
    for sizes in queue.written.get("layout", ()):
        flavors = [own for size in sizes if (own := list(islice(lines, size)))]
        yield {
            "coveredResources": list(
                dict.fromkeys(each.resource for own in flavors for each in own)
            ),
            "flavors": [
                {"name": own[0].flavor, "resources": list(map(_written, own))} for own in flavors
            ],
        }


def _written(line: Quota) -> Json:
    amounts = {field: _text(line, name) for name, field in _FIELDS.items()}
    return {"name": line.resource} | {field: text for field, text in amounts.items() if text}


def _warnings(queue: QueueRecord, old: Quota, new: Quota) -> Iterator[str]:
    limits = (old.borrowing_limit, new.borrowing_limit), (old.lending_limit, new.lending_limit)
    if new.nominal < old.nominal:
        yield EVICTS_NOBODY
        if queue.level == Level.CLUSTER_QUEUE and queue.parent:
            yield (
                "What it holds above its nominal quota counts as borrowed, "
                f"and queues that reclaim can evict that{' after the resume' * queue.is_stopped}."
            )
    elif any(now is not None and (was is None or now < was) for was, now in limits):
        yield "Lowering a limit evicts nobody: what is already borrowed or lent stays so."
