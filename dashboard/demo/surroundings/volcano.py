"""Makes up a simulated PodGroup's events, and the Deployment that it belongs to."""

from collections.abc import Iterator

from dashboard.demo.store import Json
from dashboard.demo.surroundings import events

_CONTAINER = {"name": "main", "image": "example.com/batch:1"}
_SPEC = {"schedulerName": "volcano", "containers": [_CONTAINER]}


def around(group: Json, vcjob: Json | None) -> Iterator[Json]:
    """Yield the events and Deployment that a PodGroup in its phase would have."""
    status, at = group.get("status", {}), group["metadata"]["creationTimestamp"]
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    for owner in group["metadata"].get("ownerReferences", ()):
        if owner["kind"] == "ReplicaSet":
            names = owner["name"].rpartition("-")[0], group["metadata"]["namespace"]
            spec = {"template": {"spec": _SPEC}}
            yield events.new_object("apps/v1", "Deployment", *names, at) | {"spec": spec}
    if status.get("phase", "Pending") == "Pending":
        needed = group["spec"]["minMember"]
        message = f"0/0 tasks in gang unschedulable: pod group is not ready, {needed} minAvailable"
        yield events.repeated(events.event(group, "Unschedulable", message, at, warns=True), 25)
        return
    if not conditions:
        message = "Error creating pods: pods are forbidden: exceeded quota: compute"
        yield events.repeated(
            events.event(vcjob or group, "FailedCreate", message, at, warns=True), 9
        )
        return
    last = conditions.get("Scheduled") or conditions["Unschedulable"]
    at, refusal = last["lastTransitionTime"], last.get("message", "")
    yield events.event(
        group, last["type"], refusal or "pod group is ready", at, warns=bool(refusal)
    )
