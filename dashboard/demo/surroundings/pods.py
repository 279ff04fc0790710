"""Builds pods and their events, as a kubelet and the controllers would write them."""

from collections.abc import Iterator
from datetime import timedelta
from random import Random

from django.utils import timezone

from dashboard.demo.objects import manifest, stable_uid
from dashboard.demo.store import Json, timestamp

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


def ago(**span: float) -> str:
    return timestamp(timezone.now() - timedelta(**span))


def random_suffix(seed: str) -> str:
    return "".join(Random(seed).choices(_LETTERS, k=5))


def new_object(api: str, kind: str, name: str, namespace: str, at: str, **metadata: object) -> Json:
    """Return an object that was created at `at`, with the same UID whenever it is read."""
    new = manifest(api, kind, name, namespace)
    new["metadata"] |= {"uid": stable_uid(f"{kind}/{namespace}/{name}"), "creationTimestamp": at}
    new["metadata"] |= metadata
    return new


def reference(to: Json) -> Json:
    names = {field: to["metadata"][field] for field in ("name", "uid")}
    return {"apiVersion": to["apiVersion"], "kind": to["kind"], **names}


def event(about: Json, reason: str, message: str, at: str, *, warns: bool = False) -> Json:
    name, namespace = about["metadata"]["name"], about["metadata"]["namespace"]
    return new_object("v1", "Event", f"{name}.{about['kind']}.{reason}".lower(), namespace, at) | {
        "involvedObject": reference(about) | {"namespace": namespace},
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


def running(pod: Json) -> Iterator[Json]:
    yield from _placed(pod, "Running", {"running": {}})
    yield event(pod, "Started", "Started container main", pod["metadata"]["creationTimestamp"])


def ended(pod: Json, *, fails: bool) -> Iterator[Json]:
    ending = {"exitCode": 137, "reason": "OOMKilled"} if fails else {"reason": "Completed"}
    yield from _placed(pod, "Failed" if fails else "Succeeded", {"terminated": ending})


def without_image(pod: Json) -> Iterator[Json]:
    image, at = pod["spec"]["containers"][0]["image"], pod["metadata"]["creationTimestamp"]
    back_off = f'Back-off pulling image "{image}"'
    waiting = {"reason": "ImagePullBackOff", "message": back_off}
    yield from _placed(pod, "Pending", {"waiting": waiting})
    failure = f'Failed to pull image "{image}": failed to resolve reference "{image}": not found'
    yield repeated(event(pod, "Failed", failure, at, warns=True), 5)
    yield repeated(event(pod, "BackOff", back_off, at), 21)


def unschedulable(pod: Json, message: str) -> Iterator[Json]:
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    yield pod | {"status": {"phase": "Pending", "conditions": [refusal | {"message": message}]}}
    yield event(pod, "FailedScheduling", message, pod["metadata"]["creationTimestamp"], warns=True)


def _placed(pod: Json, phase: str, state: Json) -> Iterator[Json]:
    """Yield the pod, on a node and with its container in that state, and its Scheduled event."""
    metadata, containers = pod["metadata"], [{"name": "main", "state": state}]
    status = {"phase": phase, "conditions": [{"type": "PodScheduled", "status": "True"}]}
    yield pod | {"status": {**status, "containerStatuses": containers}}
    node = f"node-{Random(metadata['name']).randrange(40):02}"
    message = f"Successfully assigned {metadata['namespace']}/{metadata['name']} to {node}"
    yield event(pod, "Scheduled", message, metadata["creationTimestamp"])
