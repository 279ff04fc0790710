"""Builds valid Kueue objects, so that a benchmark or test spells out only what matters to it."""

import uuid

API = "kueue.x-k8s.io/v1beta2"
GPU = "nvidia.com/gpu"
CREATED = "2026-03-01T08:00:00Z"


def kueue_object(kind, name, namespace="", **fields):
    uid = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{kind}/{namespace}/{name}"))
    metadata = {"name": name, "uid": uid, "creationTimestamp": CREATED}
    if namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": API, "kind": kind, "metadata": metadata, **fields}


def condition(kind, holds=True, reason=None, message="", at="2026-03-01T08:05:00Z"):
    return {
        "type": kind,
        "status": str(holds),
        "reason": reason or kind,
        "message": message,
        "lastTransitionTime": at,
    }


def quota(nominal, resource="cpu", flavor="default", borrow=None, lend=None):
    limits = {"borrowingLimit": borrow, "lendingLimit": lend}
    entry = {"name": resource, "nominalQuota": nominal}
    return flavor, entry | {name: limit for name, limit in limits.items() if limit is not None}


def _resource_groups(quotas):
    return [
        {"coveredResources": [entry["name"]], "flavors": [{"name": flavor, "resources": [entry]}]}
        for flavor, entry in quotas
    ]


def _status(status):
    ready = {"conditions": [condition("Active", reason="Ready")]}
    return {"status": ready if status is None else status}


def cohort(name, *quotas, parent=None):
    spec = {"resourceGroups": _resource_groups(quotas)} | ({"parentName": parent} if parent else {})
    return kueue_object("Cohort", name, spec=spec)


def cluster_queue(name, *quotas, cohort=None, stop="None", status=None):
    spec = {"resourceGroups": _resource_groups(quotas), "stopPolicy": stop, "namespaceSelector": {}}
    if cohort:
        spec["cohortName"] = cohort
    return kueue_object("ClusterQueue", name, spec=spec, **_status(status))


def local_queue(namespace, name, cluster_queue, stop="None", status=None):
    spec = {"clusterQueue": cluster_queue, "stopPolicy": stop}
    return kueue_object("LocalQueue", name, namespace, spec=spec, **_status(status))


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def flavor(name="default", **spec):
    return kueue_object("ResourceFlavor", name, spec=spec)


def workload(
    name,
    namespace="ours",
    queue="main",
    requests=None,
    *,
    admitted_in=None,
    on="default",
    conditions=(),
    pod=None,
    count=1,
    **spec,
):
    """`requests` are those of one pod; give an admitted workload one pod."""
    requests = {"cpu": "1"} if requests is None else requests
    template = {"containers": [{"name": "main", "resources": {"requests": requests}}]} | (pod or {})
    pod_sets = [{"name": "main", "count": count, "template": {"spec": template}}]
    status = {"conditions": list(conditions)}
    if admitted_in:
        assignment = {
            "name": "main",
            "count": count,
            "flavors": dict.fromkeys(requests, on),
            "resourceUsage": requests,
        }
        status["admission"] = {"clusterQueue": admitted_in, "podSetAssignments": [assignment]}
        given = {entry["type"] for entry in conditions}
        status["conditions"] += [
            condition(kind) for kind in ("QuotaReserved", "Admitted") if kind not in given
        ]
    spec = {"queueName": queue, "podSets": pod_sets, **spec}
    manifest = kueue_object("Workload", f"job-{name}", namespace, spec=spec, status=status)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "1", "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest
