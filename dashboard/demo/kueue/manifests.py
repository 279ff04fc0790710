"""Writes the simulated organisation and its jobs as Kueue's v1beta2 objects.

The controller keeps jobs out by itself, so their expressions are left out.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import groupby
from typing import NamedTuple

from dashboard.demo.kueue.jobs import Flaw, Job
from dashboard.demo.kueue.organisation import (
    ACCELERATORS,
    CHECK,
    COHORTS,
    CPU_FLAVORS,
    PRIORITIES,
    TEAMS,
    Team,
)
from dashboard.demo.objects import GPU, manifest, namespace, quantity
from dashboard.demo.store import Json, timestamp
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import QueueRecord, Quota
from dashboard.kube.kinds import Kind

_CLOSED = "queuedeck/closed"
_GROUP = "admissionregistration.k8s.io"
_POLICY = Kind(_GROUP, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", ("v1",))
_BINDING = Kind(
    _GROUP, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", ("v1",)
)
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
ACCELERATOR = "example.com/accelerator"
SPOT = {"key": "example.com/spot", "value": "true", "effect": "NoSchedule"}
JOB_APIS = {
    "Job": "batch/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "PyTorchJob": "kubeflow.org/v1",
    "RayJob": "ray.io/v1",
}


def closing_policies() -> Iterator[Json]:
    yield from _policy_and_binding(
        "queuedeck-closed-local-queues", "LocalQueue", _JOBS, ["CREATE", "UPDATE"]
    )
    local_queues = {"kueue.x-k8s.io": ["localqueues"]}
    yield from _policy_and_binding(
        "queuedeck-closed-cluster-queues", "ClusterQueue", local_queues, ["CREATE"]
    )


def _policy_and_binding(
    name: str, queue_kind: str, refused: dict[str, list[str]], operations: list[str]
) -> Iterator[Json]:
    rules = [
        {"apiGroups": [group], "resources": plurals, "apiVersions": ["*"], "operations": operations}
        for group, plurals in refused.items()
    ]
    policy = {
        "failurePolicy": "Ignore",
        "paramKind": {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": queue_kind},
        "matchConstraints": {"resourceRules": rules},
    }
    closed = {"selector": {"matchLabels": {_CLOSED: "true"}}, "parameterNotFoundAction": "Allow"}
    binding = {"policyName": name, "validationActions": ["Deny"], "paramRef": closed}
    yield manifest(f"{_GROUP}/v1", _POLICY.name, name, spec=policy)
    yield manifest(f"{_GROUP}/v1", _BINDING.name, name, spec=binding)


class Activity(NamedTuple):
    """Holds the Active condition of a queue."""

    is_active: bool
    reason: str
    message: str


def cluster_queue_activity(queue: QueueRecord) -> Activity:
    if queue.is_stopped:
        return Activity(False, "Stopped", "Can't admit new workloads: is stopped.")
    if missing := {quota.flavor or "" for quota in queue.quotas} - {*ACCELERATORS, *CPU_FLAVORS}:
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
    return {
        "type": name,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "lastTransitionTime": timestamp(at),
    }


def fixed_objects(at: datetime) -> Iterator[Json]:
    yield from closing_policies()
    for name, label in ACCELERATORS.items():
        yield _object("ResourceFlavor", name, spec={"nodeLabels": {ACCELERATOR: label}})
    for name in CPU_FLAVORS:
        taints = {"nodeTaints": [SPOT]} if name == "spot" else {}
        yield _object(
            "ResourceFlavor", name, spec={"nodeLabels": {"example.com/capacity": name}, **taints}
        )
    for name, value in PRIORITIES.items():
        yield _object("WorkloadPriorityClass", name, value=value)
    active = {"conditions": [condition("Active", True, "Active", "The check is ready", at)]}
    yield _object(
        "AdmissionCheck", CHECK, spec={"controllerName": "example.com/provisioner"}, status=active
    )
    for name, (parent, share) in COHORTS.items():
        above = {"parentName": parent} if parent else {}
        yield _object(
            "Cohort", name, spec={**above, "resourceGroups": _resource_groups(share.quotas())}
        )
    for team in TEAMS:
        yield namespace(team.name, team=team.name, department=_department(team))
        yield cluster_queue(team)
        for name in team.local_queues:
            spec = {"clusterQueue": team.name, "stopPolicy": "None"}
            yield _object("LocalQueue", name, team.name, spec=spec)


def _department(team: Team) -> str:
    return {"language": "research", "": "research"}.get(team.cohort, team.cohort)


def cluster_queue(team: Team, *, is_broken: bool = False) -> Json:
    quotas = team.share.quotas()
    if is_broken:
        quotas.insert(0, Quota(team.missing_flavor, GPU, Decimal(8)))
    spec: Json = {
        "namespaceSelector": {"matchLabels": {"team": team.name}},
        "queueingStrategy": "StrictFIFO" if team.is_strict else "BestEffortFIFO",
        "preemption": {
            "reclaimWithinCohort": "Any" if team.reclaims and team.cohort else "Never",
            "withinClusterQueue": "Never",
        },
        "resourceGroups": _resource_groups(quotas),
        "stopPolicy": "None",
    }
    if team.cohort:
        spec["cohortName"] = team.cohort
    if team.is_checked:
        spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": CHECK}]}
    if team.weight != 1:
        spec["fairSharing"] = {"weight": str(team.weight)}
    made = _object("ClusterQueue", team.name, spec=spec)
    if team.is_in_git:
        tracking = f"queues:kueue.x-k8s.io/ClusterQueue:argocd/{team.name}"
        made["metadata"]["annotations"] = {"argocd.argoproj.io/tracking-id": tracking}
    return made


def _resource_groups(quotas: Iterable[Quota]) -> list[Json]:
    return [
        {
            "coveredResources": [GPU] if is_gpu else ["cpu", "memory"],
            "flavors": [
                {"name": flavor, "resources": list(map(_resource_quota, of_flavor))}
                for flavor, of_flavor in groupby(group, lambda quota: quota.flavor)
            ],
        }
        for is_gpu, group in groupby(quotas, lambda quota: quota.resource == GPU)
    ]


def _resource_quota(quota: Quota) -> Json:
    amounts = {
        "nominalQuota": quota.nominal,
        "borrowingLimit": quota.borrowing_limit,
        "lendingLimit": quota.lending_limit,
    }
    return {"name": quota.resource} | {
        name: quantity(quota.resource, amount)
        for name, amount in amounts.items()
        if amount is not None
    }


def workload(job: Job) -> Json:
    requests = {name: quantity(name, amount // job.pods) for name, amount in job.requests.items()}
    container = {
        "name": "main",
        "image": "example.com/batch:1",
        "resources": {"requests": requests},
    }
    pod: Json = {"containers": [container]}
    if job.flaw is Flaw.WRONG_POOL:
        pod["nodeSelector"] = {ACCELERATOR: "nvidia-h200"}
    elif job.accelerator:
        pod["nodeSelector"] = {ACCELERATOR: ACCELERATORS[job.accelerator]}
    else:
        pod["tolerations"] = [SPOT]
    spec = {
        "queueName": job.local_queue,
        "active": job.is_active,
        "priority": job.priority,
        "priorityClassRef": {
            "group": "kueue.x-k8s.io",
            "kind": "WorkloadPriorityClass",
            "name": job.priority_class,
        },
        "podSets": [{"name": "main", "count": job.pods, "template": {"spec": pod}}],
    }
    made = manifest(
        API_VERSION,
        "Workload",
        job.workload_name,
        job.team.name,
        spec=spec,
        status=_workload_status(job),
    )
    owner = {
        "apiVersion": JOB_APIS[job.kind],
        "kind": job.kind,
        "name": job.name,
        "uid": job.owner_uid,
        "controller": True,
    }
    made["metadata"] |= {
        "uid": job.uid,
        "creationTimestamp": timestamp(job.created_at),
        "ownerReferences": [owner],
    }
    return made


def _workload_status(job: Job) -> Json:
    evictions = [{"reason": reason, "count": count} for reason, count in job.evictions.items()]
    status: Json = {
        "schedulingStats": {"evictions": evictions},
        "conditions": list(_workload_conditions(job)),
    }
    if job.reserved_at:
        assignment = {
            "name": "main",
            "count": job.pods,
            "flavors": {resource: flavor for flavor, resource in job.held},
            "resourceUsage": {
                resource: quantity(resource, amount) for (_, resource), amount in job.held.items()
            },
        }
        status["admission"] = {"clusterQueue": job.team.name, "podSetAssignments": [assignment]}
    if job.team.is_checked:
        status["admissionChecks"] = [
            {"name": CHECK, "state": "Ready" if job.admitted_at else "Pending"}
        ]
    return status


def _workload_conditions(job: Job) -> Iterator[Json]:
    if job.reserved_at:
        message = f"Quota reserved in ClusterQueue {job.team.name}"
        yield condition("QuotaReserved", True, "QuotaReserved", message, job.reserved_at)
    elif job.message:
        reason = "Inadmissible" if job.message.endswith("inactive") else "Pending"
        yield condition("QuotaReserved", False, reason, job.message, job.created_at)
    if job.evicted:
        yield from _eviction(job, *job.evicted)
    if job.admitted_at:
        yield condition("Admitted", True, "Admitted", "The workload is admitted", job.admitted_at)
        is_ready = job.flaw is not Flaw.BAD_IMAGE
        yield condition(
            "PodsReady", is_ready, "Started" if is_ready else "WaitForStart", "", job.admitted_at
        )
    if job.finished_at:
        reason, message = (
            ("Failed", "Job has reached the specified backoff limit")
            if job.fails
            else ("Succeeded", "Job finished successfully")
        )
        yield condition("Finished", True, reason, message, job.finished_at)


def _eviction(job: Job, at: datetime, reason: str) -> Iterator[Json]:
    message = "The workload was evicted"
    if job.preemptor:
        is_own = job.preemptor.team is job.team
        why = "prioritization in the ClusterQueue" if is_own else "reclamation within the cohort"
        message = (
            f"Preempted to accommodate a workload (UID: {job.preemptor.uid}, JobUID: "
            f"{job.preemptor.owner_uid}) due to {why}"
        )
    if job.reserved_at:
        yield condition(
            "Evicted", False, "QuotaReserved", f"Previously: {message}", job.reserved_at
        )
    else:
        yield condition("Evicted", True, reason, message, at)
    yield condition("Requeued", job.is_active, reason, message, at)
