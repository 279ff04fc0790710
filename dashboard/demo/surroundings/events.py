"""Builds events, as a kubelet and the controllers would write them."""

from collections.abc import Iterator
from datetime import timedelta

from django.utils import timezone

from dashboard.demo.objects import manifest, stable_uid
from dashboard.demo.store import Json, timestamp


def ago(**span: float) -> str:
    return timestamp(timezone.now() - timedelta(**span))


def new_object(api: str, kind: str, name: str, namespace: str, at: str, **metadata: object) -> Json:
    """Return an object that was created at `at`, with the same UID whenever it is read."""
    new = manifest(api, kind, name, namespace)
    new["metadata"] |= {"uid": stable_uid(f"{kind}/{namespace}/{name}"), "creationTimestamp": at}
    new["metadata"] |= metadata
    return new


def event(about: Json, reason: str, message: str, at: str, *, warns: bool = False) -> Json:
    names = {field: about["metadata"][field] for field in ("name", "namespace", "uid")}
    name = f"{names['name']}.{about['kind']}.{reason}".lower()
    return new_object("v1", "Event", name, names["namespace"], at) | {
        "involvedObject": {"apiVersion": about["apiVersion"], "kind": about["kind"], **names},
        "type": "Warning" if warns else "Normal",
        "reason": reason,
        "message": message,
        "count": 1,
        "firstTimestamp": at,
        "lastTimestamp": at,
    }


def repeated(once: Json, times: int) -> Json:
    """Return the event as if it had happened so many times, and last a moment ago."""
    return once | {"count": times, "lastTimestamp": max(once["lastTimestamp"], ago(seconds=40))}


def of_pod(pod: Json) -> Iterator[Json]:
    """Yield the events that have led to a stored pod's status."""
    if not (conditions := pod["status"].get("conditions")):
        return
    scheduled, metadata = conditions[0], pod["metadata"]
    at = scheduled["lastTransitionTime"]
    if not (node := pod["spec"].get("nodeName")):
        yield event(pod, "FailedScheduling", scheduled["message"], at, warns=True)
        return
    message = f"Successfully assigned {metadata['namespace']}/{metadata['name']} to {node}"
    yield event(pod, "Scheduled", message, at)
    if waiting := pod["status"]["containerStatuses"][0]["state"].get("waiting"):
        image = pod["spec"]["containers"][0]["image"]
        failure = (
            f'Failed to pull image "{image}": failed to resolve reference "{image}": not found'
        )
        yield repeated(event(pod, "Failed", failure, at, warns=True), 5)
        yield repeated(event(pod, "BackOff", waiting["message"], at), 21)
    else:
        yield event(pod, "Started", "Started container main", at)
