"""Writes a simulated job as a Workload."""

from collections.abc import Iterator
from datetime import datetime

from dashboard.demo.kueue.jobs import Flaw, Job
from dashboard.demo.kueue.manifests import ACCELERATOR, API_VERSION, SPOT, condition
from dashboard.demo.kueue.organisation import ACCELERATORS, CHECK
from dashboard.demo.objects import manifest, quantity
from dashboard.demo.store import Json, timestamp

JOB_APIS = {
    "Job": "batch/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "PyTorchJob": "kubeflow.org/v1",
    "RayJob": "ray.io/v1",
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
