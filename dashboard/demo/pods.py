"""Builds pods as their controllers, a scheduler and a kubelet would write them, and stores them."""

from collections.abc import Sequence
from datetime import datetime
from random import Random

from dashboard.demo.objects import GPU, Amounts, manifest, quantities, stable_uid
from dashboard.demo.store import Json, Store, timestamp

IMAGE = "example.com/batch:1"
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class PodPublisher:
    """Keeps each job's pods in the store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored: dict[str, Sequence[Json]] = {}  # By the job's uid.

    def publish(self, job_uid: str, pods: Sequence[Json]) -> None:
        """Store these pods, and delete the job's others."""
        uids = {pod["metadata"]["uid"] for pod in pods}
        for earlier in self._stored.pop(job_uid, ()):
            if earlier["metadata"]["uid"] not in uids:
                self._store.delete(earlier)
        for pod in pods:
            self._store.put(pod)
        if pods:
            self._stored[job_uid] = pods

    def has_pods(self, job_uid: str) -> bool:
        return job_uid in self._stored

    def delete(self, job_uid: str, at: datetime) -> None:
        """Delete the job's pods. Their last state says when that was."""
        for pod in self._stored.pop(job_uid, ()):
            deletion = {"deletionTimestamp": timestamp(at), "deletionGracePeriodSeconds": 0}
            self._store.delete(pod | {"metadata": pod["metadata"] | deletion})


def random_suffix(seed: str) -> str:
    return "".join(Random(seed).choices(_LETTERS, k=5))


def spec(requests: Amounts) -> Json:
    resources = {"requests": quantities(requests)}
    if GPU in requests:
        resources["limits"] = quantities({GPU: requests[GPU]})
    return {"containers": [{"name": "main", "image": IMAGE, "resources": resources}]}


def new_pod(name: str, namespace: str, at: str, pod_spec: Json, **metadata: object) -> Json:
    """Return a pod that no scheduler has tried. A namesake from another time has another UID."""
    pod = manifest("v1", "Pod", name, namespace, spec=pod_spec, status={"phase": "Pending"})
    pod["metadata"] |= {"uid": stable_uid(f"{namespace}/{name}/{at}"), "creationTimestamp": at}
    pod["metadata"] |= metadata
    return pod


def running(pod: Json, node: str, at: str) -> Json:
    return _bound(pod, node, at, "Running", {"running": {"startedAt": at}}, at)


def ended(pod: Json, node: str, at: str, finished_at: str, *, fails: bool) -> Json:
    ending = {"exitCode": 137, "reason": "OOMKilled"} if fails else {"reason": "Completed"}
    state = {"terminated": {**ending, "startedAt": at, "finishedAt": finished_at}}
    return _bound(pod, node, at, "Failed" if fails else "Succeeded", state, finished_at)


def without_image(pod: Json, node: str, at: str) -> Json:
    waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{IMAGE}"'}
    return _bound(pod, node, at, "Pending", {"waiting": waiting}, at)


def unschedulable(pod: Json, message: str) -> Json:
    refusal = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": message,
        "lastTransitionTime": pod["metadata"]["creationTimestamp"],
    }
    return pod | {"status": {"phase": "Pending", "conditions": [refusal]}}


def _bound(pod: Json, node: str, at: str, phase: str, state: Json, state_since: str) -> Json:
    """Return the pod as bound to a node at the time `at`, with its container in that state."""
    conditions = [
        {"type": "PodScheduled", "status": "True", "lastTransitionTime": at},
        {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": state_since},
    ]
    containers = [{"name": "main", "state": state}]
    status = {"phase": phase, "conditions": conditions, "containerStatuses": containers}
    return pod | {"spec": pod["spec"] | {"nodeName": node}, "status": status}
