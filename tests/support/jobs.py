"""Builds jobs, pods and events, as the controllers and the kubelet write them."""

import uuid

from tests.support.builders import CREATED

QUEUE = "kueue.x-k8s.io/queue-name"
APIS = {
    "Job": "batch/v1",
    "CronJob": "batch/v1",
    "Pod": "v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "RayJob": "ray.io/v1",
    "RayCluster": "ray.io/v1",
    "PyTorchJob": "kubeflow.org/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
}


def reference(to):
    names = {field: to["metadata"][field] for field in ("name", "uid")}
    return {"apiVersion": to["apiVersion"], "kind": to["kind"], **names}


def named(kind, name, namespace="ours", owner=None, **metadata):
    uid = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{kind}/{namespace}/{name}"))
    own = {"name": name, "namespace": namespace, "uid": uid, "creationTimestamp": CREATED}
    if owner:
        own["ownerReferences"] = [reference(owner) | {"controller": True}]
    return {"apiVersion": APIS[kind], "kind": kind, "metadata": own | metadata}


def pod_spec(**fields):
    container = {"name": "main", "image": "example.com/train:1"}
    return {"containers": [container], "restartPolicy": "Never"} | fields


def job(name, kind="Job", *, suspend=True, pod=None, status=None, **metadata):
    spec = {"suspend": suspend, "template": {"spec": pod_spec(**pod or {})}}
    return named(kind, name, **metadata) | {"spec": spec, "status": status or {}}


def pod(name, status=None, spec=None, **metadata):
    fields = {"spec": pod_spec(**spec or {}), "status": status or {"phase": "Running"}}
    return named("Pod", name, **metadata) | fields


def waiting(reason, message="", phase="Pending", field="containerStatuses", **container):
    state = {"waiting": {"reason": reason, "message": message}}
    return {"phase": phase, field: [{"name": "main", "state": state, **container}]}


def event(about, reason, message="", at="2026-03-01T08:10:00Z", **fields):
    namespace = about["metadata"]["namespace"]
    name = f"{about['metadata']['name']}.{uuid.uuid4().hex[:16]}"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": namespace},
        "involvedObject": reference(about) | {"namespace": namespace},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "lastTimestamp": at,
    } | fields


def owned(workload, by, *pod_sets):
    """Return the Workload of that job, with pod sets of these names."""
    workload["metadata"]["ownerReferences"] = [reference(by) | {"controller": True}]
    (one,) = workload["spec"]["podSets"]
    workload["spec"]["podSets"] = [one | {"name": name} for name in pod_sets or ["main"]]
    return workload


def panel(client, workload):
    answer = client.get(f"/api/v1/workloads/prod/{workload['metadata']['uid']}/live/")
    assert answer.status_code == 200
    return answer.json()


def panel_page(client, workload):
    url = f"/workloads/prod/{workload['metadata']['uid']}/live/"
    return client.get(url, headers={"HX-Request": "true"})
