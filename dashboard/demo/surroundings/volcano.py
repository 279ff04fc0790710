"""Makes up a simulated PodGroup's pods and events, and a pod that gets no PodGroup."""

from collections.abc import Iterator

from dashboard.demo.clusters import MEMBER_NAMESPACE
from dashboard.demo.store import Json
from dashboard.demo.surroundings import pods

_CONTAINER = {"name": "main", "image": "example.com/batch:1"}
_SPEC = {"schedulerName": "volcano", "containers": [_CONTAINER]}


def around(group: Json, vcjob: Json | None) -> Iterator[Json]:
    """Yield the pods, events and Deployment that a PodGroup in its phase would have."""
    status, at = group.get("status", {}), group["metadata"]["creationTimestamp"]
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    for owner in group["metadata"].get("ownerReferences", ()):
        if owner["kind"] == "ReplicaSet":
            names = owner["name"].rpartition("-")[0], group["metadata"]["namespace"]
            spec = {"template": {"spec": _SPEC}}
            yield pods.new_object("apps/v1", "Deployment", *names, at) | {"spec": spec}
    if status.get("phase", "Pending") == "Pending":
        needed = group["spec"]["minMember"]
        message = f"0/0 tasks in gang unschedulable: pod group is not ready, {needed} minAvailable"
        yield pods.repeated(pods.event(group, "Unschedulable", message, at, warns=True), 25)
        return
    if not conditions:
        message = "Error creating pods: pods are forbidden: exceeded quota: compute"
        yield pods.repeated(pods.event(vcjob or group, "FailedCreate", message, at, warns=True), 9)
        return
    last = conditions.get("Scheduled") or conditions["Unschedulable"]
    at, refusal = last["lastTransitionTime"], last.get("message", "")
    yield pods.event(group, last["type"], refusal or "pod group is ready", at, warns=bool(refusal))
    for index, pod in enumerate(_pods(group, vcjob, at)):
        if status["phase"] == "Completed":
            yield from pods.ended(pod, fails=False)
        elif index < status.get("running", 0):
            yield from pods.running(pod)
        else:
            node_reasons = refusal.partition("Origin reason is ")[2].partition(": ")[2]
            yield from pods.unschedulable(pod, node_reasons or "pod group is not ready")


def strays(namespace: str) -> Iterator[Json]:
    if namespace == MEMBER_NAMESPACE:
        queue = {"scheduling.volcano.sh/queue-name": "sandbx"}
        at = pods.ago(minutes=12)
        pod = pods.new_object("v1", "Pod", "notebook", namespace, at, annotations=queue)
        yield pod | {"spec": _SPEC, "status": {"phase": "Pending"}}


def _pods(group: Json, vcjob: Json | None, at: str) -> Iterator[Json]:
    metadata = group["metadata"]
    owner = next(iter(metadata.get("ownerReferences", ())), {"kind": "", "name": metadata["name"]})
    metadata_fields: Json = {"annotations": {"scheduling.k8s.io/group-name": metadata["name"]}}
    if vcjob:
        metadata_fields["labels"] = {"volcano.sh/job-name": owner["name"]}
        metadata_fields["ownerReferences"] = [owner]
        tasks = vcjob["spec"]["tasks"]
        suffixes = [f"-{task['name']}-{i}" for task in tasks for i in range(task["replicas"])]
    elif owner["kind"] == "Pod":
        metadata_fields["uid"], suffixes = owner["uid"], [""]
    else:
        size = max(group["status"].get("running", 0), group["spec"]["minMember"])
        suffixes = ["-" + pods.random_suffix(f"{owner['name']}/{number}") for number in range(size)]
    for suffix in suffixes:
        names = owner["name"] + suffix, metadata["namespace"]
        yield pods.new_object("v1", "Pod", *names, at, **metadata_fields) | {"spec": _SPEC}
