"""The simulated organisation and its jobs, as Kueue's v1beta2 objects."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import groupby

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
from dashboard.demo.kueue.policies import closing_policies
from dashboard.demo.objects import GPU, manifest, quantity
from dashboard.demo.store import Json, timestamp
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import Quota

API_VERSION = "kueue.x-k8s.io/v1beta2"
_object = partial(manifest, API_VERSION)
_ACCELERATOR = "example.com/accelerator"
_SPOT = {"key": "example.com/spot", "value": "true", "effect": "NoSchedule"}
_JOB_APIS = {
    "Job": "batch/v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "PyTorchJob": "kubeflow.org/v1",
    "RayJob": "ray.io/v1",
}


def fixed_objects(at: datetime) -> Iterator[Json]:
    yield from closing_policies()
    for name, label in ACCELERATORS.items():
        yield _object("ResourceFlavor", name, spec={"nodeLabels": {_ACCELERATOR: label}})
    for name in CPU_FLAVORS:
        taints = {"nodeTaints": [_SPOT]} if name == "spot" else {}
        yield _object(
            "ResourceFlavor", name, spec={"nodeLabels": {"example.com/capacity": name}, **taints}
        )
    for name, value in PRIORITIES.items():
        yield _object("WorkloadPriorityClass", name, value=value)
    active = {"conditions": [_condition("Active", True, "Active", "The check is ready", at)]}
    yield _object(
        "AdmissionCheck", CHECK, spec={"controllerName": "example.com/provisioner"}, status=active
    )
    for name, (parent, share) in COHORTS.items():
        above = {"parentName": parent} if parent else {}
        yield _object(
            "Cohort", name, spec={**above, "resourceGroups": _resource_groups(share.quotas())}
        )
    for team in TEAMS:
        yield {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": team.name, "labels": {"team": team.name}},
        }


def cluster_queue(
    team: Team, jobs: Sequence[Job], stop_policy: str, is_broken: bool, since: datetime
) -> Json:
    quotas = team.share.quotas()
    active = True, "Ready", "Can admit new workloads"
    if is_broken:
        quotas.insert(0, Quota(team.missing_flavor, GPU, Decimal(8)))
        active = (
            False,
            "FlavorNotFound",
            f"Can't admit new workloads: "
            f"references missing ResourceFlavor(s): {team.missing_flavor}.",
        )
    if stop_policy != "None":
        active = False, "Stopped", "Can't admit new workloads: is stopped."
    spec = {
        **({"cohortName": team.cohort} if team.cohort else {}),
        **(
            {"admissionChecksStrategy": {"admissionChecks": [{"name": CHECK}]}}
            if team.is_checked
            else {}
        ),
        "namespaceSelector": {"matchLabels": {"team": team.name}},
        "queueingStrategy": "StrictFIFO" if team.is_strict else "BestEffortFIFO",
        "preemption": {
            "reclaimWithinCohort": "Any" if team.reclaims and team.cohort else "Never",
            "withinClusterQueue": "Never",
        },
        "resourceGroups": _resource_groups(quotas),
        "stopPolicy": stop_policy,
    }
    return _object(
        "ClusterQueue",
        team.name,
        spec=spec,
        status=_status(quotas, jobs, _condition("Active", *active, since)),
    )


def local_queue(
    team: Team, name: str, jobs: Sequence[Job], stop_policy: str, leads_on: bool, since: datetime
) -> Json:
    active = True, "Ready", "Can submit new workloads to localQueue"
    if stop_policy != "None":
        active = False, "Stopped", "LocalQueue is stopped"
    elif not leads_on:
        active = False, "ClusterQueueIsInactive", "Can't submit new workloads to clusterQueue"
    status = _status(team.share.quotas(), jobs, _condition("Active", *active, since))
    return _object(
        "LocalQueue",
        name,
        team.name,
        spec={"clusterQueue": team.name, "stopPolicy": stop_policy},
        status=status,
    )


def workload(job: Job) -> Json:
    kind = "Job" if job.is_quick else job.team.job_kind
    requests = {name: quantity(name, amount // job.pods) for name, amount in job.requests.items()}
    placement = (
        {
            "nodeSelector": {
                _ACCELERATOR: "nvidia-h200"
                if job.flaw is Flaw.WRONG_POOL
                else ACCELERATORS[job.accelerator]
            }
        }
        if job.accelerator
        else {"tolerations": [_SPOT]}
    )
    pod = {
        "containers": [
            {"name": "main", "image": "example.com/batch:1", "resources": {"requests": requests}}
        ],
        **placement,
    }
    spec = {
        "queueName": job.local_queue,
        "active": job.flaw is not Flaw.SWITCHED_OFF,
        "priority": job.priority,
        "priorityClassRef": {
            "group": "kueue.x-k8s.io",
            "kind": "WorkloadPriorityClass",
            "name": job.priority_class,
        },
        "podSets": [{"name": "main", "count": job.pods, "template": {"spec": pod}}],
    }
    made = _object(
        "Workload",
        f"{kind.lower()}-{job.name}-{job.uid[-5:]}",
        job.team.name,
        spec=spec,
        status=_workload_status(job),
    )
    owner = {
        "apiVersion": _JOB_APIS[kind],
        "kind": kind,
        "name": job.name,
        "uid": job.uid[::-1],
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
        yield _condition(
            "QuotaReserved",
            True,
            "QuotaReserved",
            f"Quota reserved in ClusterQueue {job.team.name}",
            job.reserved_at,
        )
    elif job.message:
        reason = "Inadmissible" if job.message.endswith("inactive") else "Pending"
        yield _condition("QuotaReserved", False, reason, job.message, job.created_at)
    if job.evicted:
        yield from _eviction(job, *job.evicted)
    if job.admitted_at:
        yield _condition("Admitted", True, "Admitted", "The workload is admitted", job.admitted_at)
        is_ready = job.flaw is not Flaw.BAD_IMAGE
        yield _condition(
            "PodsReady", is_ready, "Started" if is_ready else "WaitForStart", "", job.admitted_at
        )
    if job.finished_at:
        reason, message = (
            ("Failed", "Job has reached the specified backoff limit")
            if job.fails
            else ("Succeeded", "Job finished successfully")
        )
        yield _condition("Finished", True, reason, message, job.finished_at)


def _eviction(job: Job, at: datetime, reason: str) -> Iterator[Json]:
    message = "The workload was evicted"
    if job.preemptor:
        message = (
            f"Preempted to accommodate a workload (UID: {job.preemptor.uid}, JobUID: "
            f"{job.preemptor.uid[::-1]}) due to reclamation within the cohort"
        )
    if job.reserved_at:
        yield _condition(
            "Evicted", False, "QuotaReserved", f"Previously: {message}", job.reserved_at
        )
    else:
        yield _condition("Evicted", True, reason, message, at)
    yield _condition("Requeued", True, reason, message, at)


def _status(quotas: Iterable[Quota], jobs: Sequence[Job], active: Json) -> Json:
    holding = [job for job in jobs if job.reserved_at and not job.finished_at]
    held = add_up(job.held for job in holding)
    reservation = [
        {
            "name": flavor,
            "resources": [
                {
                    "name": each.resource,
                    "total": quantity(each.resource, held.get((flavor, each.resource), ZERO)),
                }
                for each in lines
            ],
        }
        for flavor, lines in groupby(quotas, lambda quota: quota.flavor)
    ]
    return {
        "conditions": [active],
        "pendingWorkloads": sum(not job.reserved_at for job in jobs),
        "reservingWorkloads": len(holding),
        "admittedWorkloads": sum(bool(job.admitted_at) for job in holding),
        "flavorsReservation": reservation,
    }


def _resource_groups(quotas: Iterable[Quota]) -> list[Json]:
    return [
        {
            "coveredResources": [GPU] if is_gpu else ["cpu", "memory"],
            "flavors": [
                {"name": flavor, "resources": list(map(_resource_quota, lines))}
                for flavor, lines in groupby(group, lambda quota: quota.flavor)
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
        name: quantity(quota.resource, each) for name, each in amounts.items() if each is not None
    }


def _condition(name: str, holds: bool, reason: str, message: str, at: datetime) -> Json:
    return {
        "type": name,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "lastTransitionTime": timestamp(at),
    }
