"""Makes up a simulated Workload's job, pods and events, and jobs that get no Workload."""

from collections.abc import Iterator

from dashboard.demo.clusters import MEMBER_NAMESPACE
from dashboard.demo.store import Json
from dashboard.demo.surroundings import pods
from dashboard.demo.webhooks.kueue import PRIORITY_CLASS

_QUEUE = "kueue.x-k8s.io/queue-name"
_MAX_PODS = 64
# The manifest panel must hide these.
_TOKEN = {"name": "TRACKING_TOKEN", "value": "not-for-the-panel"}
_SECRETS = {"command": ["python", "train.py"], "env": [_TOKEN]}


def objects_for_workload(workload: Json) -> Iterator[Json]:
    """Yield the Workload's events, and its job with that job's pods and events."""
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
    job = pods.new_object(*names, at, uid=owner["uid"], labels=labels)
    job["metadata"]["resourceVersion"] = metadata.get("resourceVersion", "1")
    job["spec"] = _job_spec(owner["kind"], pod_set, {"spec": spec}, "Admitted" not in now_true)
    yield job
    message = f"Created Workload: {namespace}/{metadata['name']}"
    yield pods.event(job, "CreatedWorkload", message, at)
    if "Admitted" not in now_true:
        return
    started = now_true["Admitted"]["lastTransitionTime"]
    for index in range(min(pod_set["count"], _MAX_PODS)):
        name, labels = _pod_name_and_labels(owner, pod_set["name"], index)
        owned_by = {"labels": labels, "ownerReferences": [owner]}
        pod = pods.new_object("v1", "Pod", name, namespace, started, **owned_by) | {"spec": spec}
        if "Finished" in now_true:
            has_failed = now_true["Finished"]["reason"] == "Failed"
            yield from pods.ended(pod, fails=has_failed and index == 0)
        elif "PodsReady" in conditions and "PodsReady" not in now_true:
            yield from pods.without_image(pod)
        else:
            yield from pods.running(pod)


def jobs_without_workload(namespace: str, queue: str) -> Iterator[Json]:
    """Yield two Jobs for which Kueue makes no Workload, with their events."""
    if namespace != MEMBER_NAMESPACE:
        return
    container = {"name": "main", "image": "example.com/batch:1"}
    spec = {"suspend": True, "template": {"spec": {"containers": [container]}}}
    misspelt, at = {_QUEUE: queue, PRIORITY_CLASS: "urgnet"}, pods.ago(minutes=25)
    for name, labels in {"finetune-typo": misspelt, "resize-images": {}}.items():
        job = pods.new_object("batch/v1", "Job", name, namespace, at, labels=labels)
        yield job | {"spec": spec}
        yield pods.event(job, "Suspended", "Job suspended", at)


def _workload_events(workload: Json, conditions: dict[str, Json]) -> Iterator[Json]:
    for name, condition in conditions.items():
        is_true = condition["status"] == "True"
        if name == "QuotaReserved" or (is_true and name in ("Admitted", "Evicted", "Preempted")):
            reason = name if is_true else condition["reason"]
            at = condition["lastTransitionTime"]
            yield pods.event(workload, reason, condition["message"], at, warns=not is_true)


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


def _pod_name_and_labels(owner: Json, pod_set: str, index: int) -> tuple[str, Json]:
    job, suffix = owner["name"], pods.random_suffix(f"{owner['uid']}/{index}")
    match owner["kind"]:
        case "JobSet":
            return f"{job}-{pod_set}-0-{index}-{suffix}", {"jobset.sigs.k8s.io/jobset-name": job}
        case "PyTorchJob":
            return f"{job}-worker-{index}", {"training.kubeflow.org/job-name": job}
        case "RayJob":
            cluster = f"{job}-{pods.random_suffix(owner['uid'])}"
            return f"{cluster}-{pod_set}-worker-{suffix}", {"ray.io/cluster": cluster}
    return f"{job}-{suffix}", {"job-name": job}
