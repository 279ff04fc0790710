"""Writes the simulated organisation and its jobs as Kueue's v1beta2 objects."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import groupby
from typing import NamedTuple

from dashboard.demo import pods
from dashboard.demo.hardware import ACCELERATOR, RACK
from dashboard.demo.kueue.jobs import Flaw, Job
from dashboard.demo.kueue.nodes import ACCELERATORS, FLAVORS, SPOT, TOPOLOGY
from dashboard.demo.kueue.organisation import CHECK, COHORTS, PRIORITIES, TEAMS, Team
from dashboard.demo.objects import GPU, manifest, namespace, quantity
from dashboard.demo.store import Json, timestamp
from dashboard.demo.submitters import submitter_labels
from dashboard.domain.nodes import HOSTNAME
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import QueueRecord, Quota
from dashboard.kube.kinds import Kind

_CLOSED = "queuedeck/closed"
_GROUP = "admissionregistration.k8s.io"
_POLICY = Kind(_GROUP, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", ("v1",))
_BINDING = Kind(_GROUP, f"{_POLICY.name}Binding", "validatingadmissionpolicybindings", ("v1",))
KINDS = {_POLICY: "v1", _BINDING: "v1"}
_JOBS = {
    "batch": ["jobs"],
    "jobset.x-k8s.io": ["jobsets"],
    "ray.io": ["rayjobs", "rayclusters", "rayservices"],
    "kubeflow.org": ["pytorchjobs", "tfjobs", "xgboostjobs", "paddlejobs", "jaxjobs", "mpijobs"],
    "trainer.kubeflow.org": ["trainjobs"],
    "workload.codeflare.dev": ["appwrappers"],
    "sparkoperator.k8s.io": ["sparkapplications"],
    "leaderworkerset.x-k8s.io": ["leaderworkersets"],
    "apps": ["deployments", "statefulsets", "replicasets", "daemonsets"],
    "": ["pods", "replicationcontrollers"],
}
API_VERSION = "kueue.x-k8s.io/v1beta2"
_object = partial(manifest, API_VERSION)
JOB_APIS = {
    "Job": "batch/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "PyTorchJob": "kubeflow.org/v1",
    "RayJob": "ray.io/v1",
}


class Activity(NamedTuple):
    is_active: bool
    reason: str
    message: str


def cluster_queue_activity(queue: QueueRecord) -> Activity:
    if queue.is_stopped:
        return Activity(False, "Stopped", "Can't admit new workloads: is stopped.")
    if missing := {quota.flavor or "" for quota in queue.quotas} - FLAVORS.keys():
        fault = f"references missing ResourceFlavor(s): {', '.join(sorted(missing))}"
        return Activity(False, "FlavorNotFound", f"Can't admit new workloads: {fault}.")
    return Activity(True, "Ready", "Can admit new workloads")


def local_queue_activity(queue: QueueRecord, cluster_queue: Activity) -> Activity:
    if queue.is_stopped:
        return Activity(False, "Stopped", "LocalQueue is stopped")
    if not cluster_queue.is_active:
        message = "Can't submit new workloads to clusterQueue"
        return Activity(False, "ClusterQueueIsInactive", message)
    return Activity(True, "Ready", "Can submit new workloads to localQueue")


def queue_status(
    cluster_queue: QueueRecord, jobs: Sequence[Job], activity: Activity, since: datetime
) -> Json:
    """Return the status of a cluster queue or of a local one in it, given its unfinished jobs."""
    holding = [job for job in jobs if job.reserved_at]
    held = add_up(job.held for job in holding)

    def total(quota: Quota) -> Json:
        amount = held.get((quota.flavor, quota.resource), ZERO)
        return {"name": quota.resource, "total": quantity(quota.resource, amount)}

    reservation = [
        {"name": flavor, "resources": list(map(total, quotas))}
        for flavor, quotas in groupby(cluster_queue.quotas, lambda quota: quota.flavor)
    ]
    return {
        "conditions": [condition("Active", *activity, since)],
        "pendingWorkloads": sum(job.is_active and not job.reserved_at for job in jobs),
        "reservingWorkloads": len(holding),
        "admittedWorkloads": sum(bool(job.admitted_at) for job in holding),
        "flavorsReservation": reservation,
    }


def condition(name: str, holds: bool, reason: str, message: str, at: datetime) -> Json:
    texts = {"type": name, "status": str(holds), "reason": reason, "message": message}
    return texts | {"lastTransitionTime": timestamp(at)}


def fixed_objects(at: datetime) -> Iterator[Json]:
    """Yield the objects that the cluster starts with: all but its Workloads, nodes and pods."""
    yield from _closing_policy("local", _JOBS, ["CREATE", "UPDATE"])
    yield from _closing_policy("cluster", {"kueue.x-k8s.io": ["localqueues"]}, ["CREATE"])
    levels = [{"nodeLabel": label} for label in (RACK, HOSTNAME)]
    yield _object("Topology", TOPOLOGY, spec={"levels": levels})
    for name, flavor in FLAVORS.items():
        yield _object("ResourceFlavor", name, spec=flavor)
    for name, value in PRIORITIES.items():
        yield _object("WorkloadPriorityClass", name, value=value)
    active = {"conditions": [condition("Active", True, "Active", "The check is ready", at)]}
    controller = {"controllerName": "example.com/provisioner"}
    yield _object("AdmissionCheck", CHECK, spec=controller, status=active)
    for name, (parent, share) in COHORTS.items():
        groups = {"resourceGroups": _resource_groups(share.quotas())}
        yield _object("Cohort", name, spec={"parentName": parent, **groups} if parent else groups)
    for team in TEAMS:
        department = "research" if team.cohort in ("language", "") else team.cohort
        yield namespace(team.name, team=team.name, department=department)
        yield cluster_queue(team)
        for name in team.local_queues:
            spec = {"clusterQueue": team.name, "stopPolicy": "None"}
            yield _object("LocalQueue", name, team.name, spec=spec)
    defaults = {"type": "Container", "defaultRequest": {"cpu": "1", "memory": "4Gi"}}
    yield manifest("v1", "LimitRange", "defaults", "vision", spec={"limits": [defaults]})


def _closing_policy(level: str, refused: dict[str, list[str]], verbs: list[str]) -> Iterator[Json]:
    """Yield a closed-queue policy and its binding, with no CEL: the controller refuses jobs."""
    name = f"queuedeck-closed-{level}-queues"
    rules = [
        {"apiGroups": [group], "resources": plurals, "apiVersions": ["*"], "operations": verbs}
        for group, plurals in refused.items()
    ]
    policy = {
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": API_VERSION, "kind": f"{level.title()}Queue"},
        "matchConstraints": {"resourceRules": rules},
    }
    closed = {"selector": {"matchLabels": {_CLOSED: "true"}}, "parameterNotFoundAction": "Allow"}
    binding = {"policyName": name, "validationActions": ["Deny"], "paramRef": closed}
    yield manifest(f"{_GROUP}/v1", _POLICY.name, name, spec=policy)
    yield manifest(f"{_GROUP}/v1", _BINDING.name, name, spec=binding)


def cluster_queue(team: Team, *, is_broken: bool = False) -> Json:
    quotas = team.share.quotas()
    if is_broken:
        quotas.insert(0, Quota(team.missing_flavor, GPU, Decimal(8)))
    reclaim = "Any" if team.reclaims and team.cohort else "Never"
    spec: Json = {
        "namespaceSelector": {"matchLabels": {"team": team.name}},
        "queueingStrategy": "StrictFIFO" if team.is_strict else "BestEffortFIFO",
        "preemption": {"reclaimWithinCohort": reclaim, "withinClusterQueue": "Never"},
        "resourceGroups": _resource_groups(quotas),
        "stopPolicy": "None",
    }
    if team.cohort:
        spec["cohortName"] = team.cohort
    if team.is_checked:
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": CHECK}]}
    if team.weight != 1:
        spec["fairSharing"] = {"weight": str(team.weight)}
    queue_manifest = _object("ClusterQueue", team.name, spec=spec)
    if team.is_in_git:
        tracking = f"queues:kueue.x-k8s.io/ClusterQueue:argocd/{team.name}"
        queue_manifest["metadata"]["annotations"] = {"argocd.argoproj.io/tracking-id": tracking}
    return queue_manifest


def _resource_groups(quotas: Iterable[Quota]) -> list[Json]:
    """Put the flavors that have the same resources in one group."""
    flavors = [
        {"name": flavor, "resources": list(map(_resource_quota, of_flavor))}
        for flavor, of_flavor in groupby(quotas, lambda quota: quota.flavor)
    ]

    def resource_names(flavor: Json) -> list[str]:
        return [resource["name"] for resource in flavor["resources"]]

    groups = groupby(flavors, resource_names)
    return [{"coveredResources": names, "flavors": list(group)} for names, group in groups]


def _resource_quota(quota: Quota) -> Json:
    amounts = {
        "nominalQuota": quota.nominal,
        "borrowingLimit": quota.borrowing_limit,
        "lendingLimit": quota.lending_limit,
    }
    name = quota.resource
    written = {key: quantity(name, amount) for key, amount in amounts.items() if amount is not None}
    return {"name": name} | written


def pod_spec(job: Job) -> Json:
    pod = pods.spec(job.pod_requests)
    if job.flaw is Flaw.WRONG_POOL:
        pod["nodeSelector"] = {ACCELERATOR: "nvidia-h200"}
    elif job.accelerator:
        pod["nodeSelector"] = {ACCELERATOR: ACCELERATORS[job.accelerator]}
    else:
        pod["tolerations"] = [SPOT]
    if job.rack:
        pod["nodeSelector"][RACK] = job.rack
    return pod


def owner_reference(job: Job) -> Json:
    owner = {"apiVersion": JOB_APIS[job.kind], "kind": job.kind, "name": job.name}
    return {**owner, "uid": job.owner_uid, "controller": True}


def workload(job: Job) -> Json:
    metadata = {"labels": submitter_labels(job.team.name, job.name)}
    template = {"metadata": metadata, "spec": pod_spec(job)}
    pod_set: Json = {"name": "main", "count": job.pods, "template": template}
    if job.needs_one_rack:
        metadata["annotations"] = {"kueue.x-k8s.io/podset-required-topology": RACK}
        pod_set["topologyRequest"] = {"required": RACK}
    priority_class = {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass"}
    spec = {
        "queueName": job.local_queue,
        "active": job.is_active,
        "priority": job.priority,
        "priorityClassRef": priority_class | {"name": job.priority_class},
        "podSets": [pod_set],
    }
    workload_manifest = _object("Workload", job.workload_name, job.team.name, spec=spec)
    workload_manifest["metadata"] |= {
        "uid": job.uid,
        "creationTimestamp": timestamp(job.created_at),
        "ownerReferences": [owner_reference(job)],
    }
    return workload_manifest | {"status": _workload_status(job)}


def _workload_status(job: Job) -> Json:
    evictions = [{"reason": reason, "count": count} for reason, count in job.evictions.items()]
    conditions = list(_workload_conditions(job))
    status: Json = {"schedulingStats": {"evictions": evictions}, "conditions": conditions}
    if seconds := int(job.past_execution_time.total_seconds()):
        status["accumulatedPastExecutionTimeSeconds"] = seconds
    if job.reserved_at:
        flavors = {resource: flavor for flavor, resource in job.held}
        usage = {resource: quantity(resource, amount) for (_, resource), amount in job.held.items()}
        assignment = {"name": "main", "count": job.pods, "flavors": flavors, "resourceUsage": usage}
        if job.assigned_nodes:
            assignment["topologyAssignment"] = _topology_assignment(job.assigned_nodes)
        status["admission"] = {"clusterQueue": job.team.name, "podSetAssignments": [assignment]}
    if job.team.is_checked:
        check = {"name": CHECK, "state": "Ready" if job.admitted_at else "Pending"}
        if job.reserved_at and not job.admitted_at:
            eta = timestamp(job.reserved_at + job.check_takes)
            check["message"] = f"Waiting for resources. ETA: {eta}"
        status["admissionChecks"] = [check]
    return status


def _topology_assignment(pods_by_node: Mapping[str, int]) -> Json:
    only_slice = {
        "domainCount": len(pods_by_node),
        "valuesPerLevel": [{"individual": {"roots": list(pods_by_node)}}],
        "podCounts": {"individual": list(pods_by_node.values())},
    }
    return {"levels": [HOSTNAME], "slices": [only_slice]}


def _workload_conditions(job: Job) -> Iterator[Json]:
    if job.reserved_at:
        message = f"Quota reserved in ClusterQueue {job.team.name}"
        yield condition("QuotaReserved", True, "QuotaReserved", message, job.reserved_at)
    elif job.message:
        since = job.evicted[0] if job.evicted else job.created_at
        reason = "Inadmissible" if job.message.endswith("inactive") else "Pending"
        yield condition("QuotaReserved", False, reason, job.message, since)
    if job.evicted:
        yield from _eviction(job, *job.evicted)
    if job.admitted_at:
        yield condition("Admitted", True, "Admitted", "The workload is admitted", job.admitted_at)
        if job.placed_at and job.flaw is not Flaw.BAD_IMAGE:
            yield condition("PodsReady", True, "Started", "", job.placed_at)
        else:
            yield condition("PodsReady", False, "WaitForStart", "", job.admitted_at)
    if job.finished_at and job.fails:
        message = "Job has reached the specified backoff limit"
        yield condition("Finished", True, "Failed", message, job.finished_at)
    elif job.finished_at:
        yield condition("Finished", True, "Succeeded", "Job finished successfully", job.finished_at)


def _eviction(job: Job, at: datetime, reason: str) -> Iterator[Json]:
    message = "The workload was evicted"
    if job.preemptor:
        is_own = job.preemptor.team is job.team
        why = "prioritization in the ClusterQueue" if is_own else "reclamation within the cohort"
        uids = f"UID: {job.preemptor.uid}, JobUID: {job.preemptor.owner_uid}"
        message = f"Preempted to accommodate a workload ({uids}) due to {why}"
    if since := job.reserved_at:
        yield condition("Evicted", False, "QuotaReserved", f"Previously: {message}", since)
    else:
        yield condition("Evicted", True, reason, message, at)
    yield condition("Requeued", job.is_active, reason, message, at)
