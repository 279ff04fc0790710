"""Valid Kueue objects, so that a test spells out only what matters to it."""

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
    line = {"name": resource, "nominalQuota": nominal}
    return flavor, line | {name: limit for name, limit in limits.items() if limit is not None}


def _resource_groups(quotas):
    return [
        {"coveredResources": [line["name"]], "flavors": [{"name": flavor, "resources": [line]}]}
        for flavor, line in quotas
    ]


def _status(status):
    return {
        "status": {"conditions": [condition("Active", reason="Ready")]}
        if status is None
        else status
    }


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


def kube_system(uid):
    """The namespace whose UID tells one cluster from another."""
    metadata = {"name": "kube-system", "uid": uid}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def deployment(*containers, name="kueue-system/kueue-controller-manager"):
    """Each container is a name and an image."""
    namespace, name = name.split("/")
    pod = {"containers": [{"name": own, "image": image} for own, image in containers]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"template": {"spec": pod}},
    }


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
        given = {each["type"] for each in conditions}
        status["conditions"] += [
            condition(kind) for kind in ("QuotaReserved", "Admitted") if kind not in given
        ]
    spec = {"queueName": queue, "podSets": pod_sets, **spec}
    made = kueue_object("Workload", f"job-{name}", namespace, spec=spec, status=status)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": "1", "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    return made


def two_teams():
    """Ours borrows 1 of the 4 cpu of the other, everything of whose has `secret` in its name."""
    return [
        flavor(),
        flavor("secret-flavor"),
        cohort("root"),
        cohort("secret-cohort", parent="root"),
        cluster_queue("research", quota(2), cohort="root"),
        cluster_queue(
            "secret-queue", quota(4), quota(1, GPU, "secret-flavor"), cohort="secret-cohort"
        ),
        local_queue("ours", "main", "research"),
        local_queue("secret-space", "secret-local", "secret-queue"),
        local_queue("secret-space", "secret-guest", "research"),
        workload("running", requests={"cpu": "3"}, admitted_in="research"),
        workload("waiting", requests={"cpu": "5"}, priority=7),
        workload("secret-running", "secret-space", "secret-local", admitted_in="secret-queue"),
        workload("secret-waiting", "secret-space", "secret-guest", {"cpu": "4"}),
        workload("secret-lost", "secret-space", "secret-nowhere"),
    ]
