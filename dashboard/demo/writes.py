"""Applies or refuses a write as an API server does, and records it in `managedFields`."""

from copy import deepcopy
from datetime import datetime
from decimal import Decimal
from typing import Any

from dashboard.demo.store import Json, timestamp
from dashboard.domain.quantity import parse_quantity

MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY = "application/apply-patch+yaml"


class StatusError(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.code = code
        failure = {"apiVersion": "v1", "kind": "Status", "status": "Failure"}
        self.status = {**failure, "code": code, "message": message}


def denial(code: int, webhook: str, reason: str) -> StatusError:
    return StatusError(code, f'admission webhook "{webhook}" denied the request: {reason}')


def invalid_value(field: str, value: object, reason: str) -> str:
    return f'{field}: Invalid value: "{value}": {reason}'


def parse_amount(field: str, quantity: Any) -> Decimal:
    """Parse a field's value. The schemas take a whole number or the text of a quantity."""
    if not isinstance(quantity, int | str):
        raise StatusError(422, invalid_value(field, quantity, "must be an integer or a string"))
    try:
        return parse_quantity(quantity)
    except ValueError as error:
        raise StatusError(422, invalid_value(field, quantity, "must be a quantity")) from error


def apply_patch(old: Json, media_type: str, patch: Any, *, of_status: bool) -> Json:
    """Return the patched object. A patch changes either the status or all the rest."""
    if media_type == JSON_PATCH:
        new = _apply_json_patch(old, patch)
    elif media_type == MERGE or (media_type == APPLY and of_status):
        new = _apply_merge_patch(old, patch)
    else:
        raise StatusError(415, f"the simulated cluster takes no patch of type {media_type!r} here")
    _check_identity(old["metadata"], new.get("metadata", {}))
    rest, status_source = (old, new) if of_status else (new, old)
    status = {"status": status_source["status"]} if "status" in status_source else {}
    metadata = {key: value for key, value in rest["metadata"].items() if value != {}}
    return {key: rest[key] for key in rest if key != "status"} | status | {"metadata": metadata}


def _check_identity(old: Json, new: Json) -> None:
    if new.get("resourceVersion") not in (None, "", old.get("resourceVersion")):
        raise StatusError(409, f"{old['name']!r} has been modified since that version was read")
    for field in ("uid", "name", "namespace"):
        if new.get(field) != old.get(field):
            message = invalid_value(f"metadata.{field}", new.get(field), "field is immutable")
            raise StatusError(422, message)


def _apply_merge_patch(old: Any, patch: Any) -> Any:
    """Follow RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    new = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = _apply_merge_patch(new.get(key), value)
    return new


def _apply_json_patch(old: Json, operations: list[Json]) -> Json:
    """Follow RFC 6902, but for `move` and `copy`."""
    new = deepcopy(old)
    try:
        for operation in operations:
            _apply_operation(new, operation)
    except (LookupError, ValueError) as error:  # A real server gives no more detail.
        message = "the server rejected our request due to an error in our request"
        raise StatusError(422, message) from error
    return new


def _apply_operation(node: Any, operation: Json) -> None:
    escaped = operation["path"].split("/")[1:]
    *parent_path, last = (step.replace("~1", "/").replace("~0", "~") for step in escaped)
    for step in parent_path:
        node = node[_key(node, step)]
    key = _key(node, last)
    match operation["op"]:
        case "test":
            # To Kubernetes, a missing member equals null.
            actual = node.get(key) if isinstance(node, dict) else node[key]
            if actual != operation["value"]:
                raise ValueError("the test failed")
        case "add" if isinstance(node, list):
            node.insert(int(key), operation["value"])
        case "add" | "replace":
            node[key] = operation["value"]
        case "remove":
            del node[key]
        case other:
            raise ValueError(f"{other!r} is no operation")


def _key(node: Any, step: str) -> int | str:
    """Return the index or key in `node` that one step of a JSON pointer names."""
    if isinstance(node, list):
        return len(node) if step == "-" else int(step)
    if not isinstance(node, dict):
        raise LookupError(step)
    return step


def with_managed_fields(manager: str, old: Json, new: Json, at: datetime) -> Json:
    """Return `new` with `managedFields` in which the manager owns the fields that it changed."""
    before, after = old.get("spec", {}), new.get("spec", {})
    changed = {f"f:{name}" for name in {*before, *after} if before.get(name) != after.get(name)}
    fields_by_owner = {
        (entry["manager"], entry["time"]): entry["fieldsV1"]["f:spec"].keys() - changed
        for entry in old["metadata"].get("managedFields", ())
    }
    written = changed & {f"f:{name}" for name in after}
    fields_by_owner.setdefault((manager, timestamp(at)), set()).update(written)
    entries = []
    for (name, time), fields in fields_by_owner.items():
        if fields:
            entry = {"manager": name, "operation": "Update", "time": time, "fieldsType": "FieldsV1"}
            spec: Json = {field: {} for field in sorted(fields)}
            entries.append({**entry, "fieldsV1": {"f:spec": spec}})
    return new | {"metadata": new["metadata"] | {"managedFields": entries}}
