"""Builds Nodes and Pods, as the API server lists them."""

import uuid

from tests.support.builders import CREATED, GPU
from tests.support.jobs import named

HOSTNAME = "kubernetes.io/hostname"
REFUSED_AT = "2026-03-01T08:06:00Z"


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def node(
    name, gpus=8, *, labels=None, taints=(), ready=True, cordoned=False, capacity=None, **offered
):
    """Return a node with 64 CPUs, 512Gi and 110 pods, unless `offered` gives other amounts."""
    amounts = {"cpu": 64, "memory": "512Gi", "pods": 110} | ({GPU: gpus} if gpus else {}) | offered
    spec = {"taints": list(taints)} if taints else {}
    if cordoned:
        spec["unschedulable"] = True
    readiness = {"type": "Ready", "status": str(ready), "lastHeartbeatTime": CREATED}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "uid": str(uuid.uuid5(uuid.NAMESPACE_URL, f"Node/{name}")),
            "creationTimestamp": CREATED,
            "labels": {HOSTNAME: name} | (labels or {}),
        },
        "spec": spec,
        "status": {
            "allocatable": _as_text(amounts),
            "capacity": _as_text(amounts | (capacity or {})),
            "conditions": [readiness],
        },
    }


def pod(
    name,
    node="",
    gpus=0,
    *,
    namespace="ours",
    workload=None,
    owner=None,
    labels=None,
    annotations=None,
    phase=None,
    ready=None,
    refusal="",
    spec=None,
    **requests,
):
    """Return a pod that runs on the node of that name or, with no node, is pending.

    `workload` is the Workload or PodGroup that its annotation names, and `owner` is the object
    that controls it. `refusal` is the scheduler's message on why it has found no node."""
    annotations = dict(annotations or {})
    if workload:
        namespace = workload["metadata"]["namespace"]
        is_kueues = workload["kind"] == "Workload"
        key = "kueue.x-k8s.io/workload" if is_kueues else "scheduling.k8s.io/group-name"
        annotations[key] = workload["metadata"]["name"]
    phase = phase or ("Running" if node else "Pending")
    conditions = []
    if node:
        is_ready = phase == "Running" if ready is None else ready
        conditions = [_condition("PodScheduled", True), _condition("Ready", is_ready)]
    elif refusal:
        conditions = [_condition("PodScheduled", False, reason="Unschedulable", message=refusal)]
    amounts = _as_text(({GPU: gpus} if gpus else {}) | requests)
    resources = {"requests": amounts, "limits": amounts}
    container = {"name": "main", "image": "example.com/train:1", "resources": resources}
    return named("Pod", name, namespace, owner, labels=labels or {}, annotations=annotations) | {
        "spec": {"containers": [container]} | ({"nodeName": node} if node else {}) | (spec or {}),
        "status": {"phase": phase, "conditions": conditions},
    }


def _condition(kind, holds, **fields):
    return {"type": kind, "status": str(holds), "lastTransitionTime": REFUSED_AT, **fields}


def _as_text(amounts):
    return {name: str(amount) for name, amount in amounts.items()}
