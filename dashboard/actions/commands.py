"""The same change as a kubectl command, and as YAML to commit."""

import json
import shlex

import yaml

from dashboard.schedulers.changes import Form, Json, ObjectRef, WriteRequest

_TYPES = {Form.MERGE_PATCH: "merge", Form.JSON_PATCH: "json"}


def kubectl(request: WriteRequest, context: str) -> str:
    kind, namespace, name = request.place
    body = json.dumps(request.body, separators=(",", ":"))
    has_context = context not in ("", "in-cluster")
    start = ["kubectl", *["--context", context] * has_context, *["-n", namespace] * bool(namespace)]
    if request.form in _TYPES:
        return shlex.join(
            [*start, "patch", kind.full_plural, name, "--type", _TYPES[request.form], "-p", body]
        )
    verb = ["create"]
    if request.form == Form.APPLY_STATUS:
        verb = ["apply", "--server-side", "--subresource", "status", "--force-conflicts"]
        verb += ["--field-manager", request.field_manager]
    return f"printf %s {shlex.quote(body)} | {shlex.join([*start, *verb, '-f', '-'])}"


def manifest(place: ObjectRef, version: str, fields: Json) -> str:
    """Only the fields that change. A null is one to remove."""
    kind, namespace, name = place
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    head = {"apiVersion": f"{kind.group}/{version}", "kind": kind.name}
    document = head | {"metadata": metadata | fields.get("metadata", {})}
    document |= {"spec": fields["spec"]} if "spec" in fields else {}
    return yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False)
