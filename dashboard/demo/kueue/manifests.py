"""Writes the simulated organisation as Kueue's v1beta2 objects, and the status of its queues."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import groupby
from typing import NamedTuple

from dashboard.demo.kueue.jobs import Job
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
from dashboard.demo.objects import GPU, manifest, namespace, quantity
from dashboard.demo.store import Json, timestamp
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import QueueRecord, Quota

API_VERSION = "kueue.x-k8s.io/v1beta2"
_object = partial(manifest, API_VERSION)
ACCELERATOR = "example.com/accelerator"
SPOT = {"key": "example.com/spot", "value": "true", "effect": "NoSchedule"}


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
