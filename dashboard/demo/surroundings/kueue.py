"""Makes up a simulated Workload's job and events, and jobs that get no Workload."""

from collections.abc import Iterator

from dashboard.demo.store import Json
from dashboard.demo.submitters import MEMBER_NAMESPACE
from dashboard.demo.surroundings import events
from dashboard.demo.webhooks.kueue import PRIORITY_CLASS

_QUEUE = "kueue.x-k8s.io/queue-name"
# The manifest panel must hide these.
_TOKEN = {"name": "TRACKING_TOKEN", "value": "not-for-the-panel"}
_SECRETS = {"command": ["python", "train.py"], "env": [_TOKEN]}


def objects_for_workload(workload: Json) -> Iterator[Json]:
    """Yield the Workload's events, and its job with that job's events."""
    metadata, pod_set = workload["metadata"], workload["spec"]["podSets"][0]
    conditions = {entry["type"]: entry for entry in workload["status"].get("conditions", ())}
    now_true = {name: entry for name, entry in conditions.items() if entry["status"] == "True"}
    yield from _workload_events(workload, conditions)
    owners = metadata.get("ownerReferences", ())
    if not (owner := next((owner for owner in owners if owner.get("controller")), None)):
        return
    namespace, at = metadata["namespace"], metadata["creationTimestamp"]
    spec = pod_set["template"]["spec"]
    spec = spec | {"containers": [container | _SECRETS for container in spec["containers"]]}
    names = owner["apiVersion"], owner["kind"], owner["name"], namespace
    labels = {_QUEUE: workload["spec"]["queueName"]}
    if priority_class := workload["spec"].get("priorityClassRef"):
        labels[PRIORITY_CLASS] = priority_class["name"]
    job = events.new_object(*names, at, uid=owner["uid"], labels=labels)
    job["metadata"]["resourceVersion"] = metadata.get("resourceVersion", "1")
    job["spec"] = _job_spec(owner["kind"], pod_set, {"spec": spec}, "Admitted" not in now_true)
    yield job
    message = f"Created Workload: {namespace}/{metadata['name']}"
    yield events.event(job, "CreatedWorkload", message, at)


def jobs_without_workload(namespace: str, queue: str) -> Iterator[Json]:
    """Yield two Jobs for which Kueue makes no Workload, with their events."""
    if namespace != MEMBER_NAMESPACE:
        return
    container = {"name": "main", "image": "example.com/batch:1"}
    spec = {"suspend": True, "template": {"spec": {"containers": [container]}}}
    misspelt, at = {_QUEUE: queue, PRIORITY_CLASS: "urgnet"}, events.ago(minutes=25)
    for name, labels in {"finetune-typo": misspelt, "resize-images": {}}.items():
        job = events.new_object("batch/v1", "Job", name, namespace, at, labels=labels)
        yield job | {"spec": spec}
        yield events.event(job, "Suspended", "Job suspended", at)


def _workload_events(workload: Json, conditions: dict[str, Json]) -> Iterator[Json]:
    for name, condition in conditions.items():
        is_true = condition["status"] == "True"
        if name == "QuotaReserved" or (is_true and name in ("Admitted", "Evicted", "Preempted")):
            reason = name if is_true else condition["reason"]
            at = condition["lastTransitionTime"]
            yield events.event(workload, reason, condition["message"], at, warns=not is_true)


def _job_spec(kind: str, pod_set: Json, template: Json, is_suspended: bool) -> Json:
    name, count, suspend = pod_set["name"], pod_set["count"], {"suspend": is_suspended}
    job = {"parallelism": count, "completions": count, "template": template}
    replicas = {"replicas": count, "template": template}
    match kind:
        case "JobSet":
            return suspend | {"replicatedJobs": [{"name": name, "template": {"spec": job}}]}
        case "PyTorchJob":
            return {"runPolicy": suspend, "pytorchReplicaSpecs": {"Worker": replicas}}
        case "RayJob":
            cluster = {"workerGroupSpecs": [{"groupName": name, **replicas}]}
            return suspend | {"entrypoint": "python train.py", "rayClusterSpec": cluster}
    return suspend | job
