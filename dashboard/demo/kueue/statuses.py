"""The status that Kueue gives a queue."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from dashboard.demo.kueue.jobs import Job
from dashboard.demo.objects import quantity
from dashboard.demo.store import Json, timestamp
from dashboard.domain.quantity import ZERO, add_up
from dashboard.domain.queues import Quota


class Activity(NamedTuple):
    is_active: bool
    reason: str
    message: str


def cluster_queue_activity(is_stopped: bool, missing_flavor: str) -> Activity:
    if is_stopped:
        return Activity(False, "Stopped", "Can't admit new workloads: is stopped.")
    if missing_flavor:
        fault = f"references missing ResourceFlavor(s): {missing_flavor}"
        return Activity(False, "FlavorNotFound", f"Can't admit new workloads: {fault}.")
    return Activity(True, "Ready", "Can admit new workloads")


def local_queue_activity(is_stopped: bool, above: Activity) -> Activity:
    if is_stopped:
        return Activity(False, "Stopped", "LocalQueue is stopped")
    if not above.is_active:
        message = "Can't submit new workloads to clusterQueue"
        return Activity(False, "ClusterQueueIsInactive", message)
    return Activity(True, "Ready", "Can submit new workloads to localQueue")


def queue_status(
    quotas: Iterable[Quota], jobs: Sequence[Job], activity: Activity, since: datetime
) -> Json:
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
