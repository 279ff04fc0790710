"""A simulated job, as a vcjob and a PodGroup."""

from collections.abc import Iterator

from dashboard.demo.objects import GPU, manifest, uid_of
from dashboard.demo.store import Json, timestamp
from dashboard.demo.volcano.jobs import Job, Owner
from dashboard.demo.volcano.manifests import SCHEDULING, quantities
from dashboard.demo.volcano.organisation import NODES

_BATCH = "batch.volcano.sh/v1alpha1"
_TASK = "worker"
# The API version and kind, and what follows the job's name.
_OWNERS = {
    Owner.VCJOB: (_BATCH, "Job", ""),
    Owner.POD: ("v1", "Pod", ""),
    Owner.DEPLOYMENT: ("apps/v1", "ReplicaSet", "-7c9d5b6f84"),
}


def vcjob(job: Job) -> Json:
    requests = quantities(job.pod)
    limits = {"limits": {GPU: requests[GPU]}} if GPU in requests else {}
    container = {
        "name": "main",
        "image": "example.com/batch:1",
        "resources": {"requests": requests, **limits},
    }
    task = {
        "name": _TASK,
        "replicas": job.replicas,
        "minAvailable": job.needed,
        "template": {"spec": {"containers": [container], "restartPolicy": "Never"}},
    }
    spec = {
        "queue": job.queue,
        "schedulerName": "volcano",
        "priorityClassName": job.priority_class,
        "minAvailable": job.needed,
        "tasks": [task],
    }
    made = manifest(_BATCH, "Job", job.name, job.namespace, spec=spec, status=_job_status(job))
    made["metadata"] |= {"uid": job.uid, "creationTimestamp": timestamp(job.created_at)}
    return made


def group_name(job: Job) -> str:
    return f"{job.name if job.owner is Owner.VCJOB else 'podgroup'}-{job.uid}"


def pod_group(job: Job) -> Json:
    is_vcjob = job.owner is Owner.VCJOB
    minimum, pods = quantities(job.requests(job.needed)), str(job.needed)
    spec = {
        "queue": job.queue,
        "priorityClassName": job.priority_class,
        "minMember": job.needed,
        "minResources": minimum
        | {f"requests.{resource}": amount for resource, amount in minimum.items()}
        | {"pods": pods, "count/pods": pods},
        **({"minTaskMember": {_TASK: job.needed}} if is_vcjob else {}),
    }
    details = {
        "conditions": list(_group_conditions(job)),
        "succeeded" if job.finished_at else "running": job.placed,
    }
    status = {"phase": job.phase} | {field: value for field, value in details.items() if value}
    name = group_name(job)
    api_version, kind, suffix = _OWNERS[job.owner]
    owner = {"apiVersion": api_version, "kind": kind, "name": job.name + suffix, "uid": job.uid}
    made = manifest(SCHEDULING, "PodGroup", name, job.namespace, spec=spec, status=status)
    made["metadata"] |= {
        "uid": uid_of(name),
        "creationTimestamp": timestamp(job.created_at),
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }
    return made


def _job_status(job: Job) -> Json:
    times = {
        "Pending": job.created_at,
        "Running": job.started_at,
        "Failed" if job.fails else "Completed": job.finished_at,
    }
    phases = [(phase, timestamp(at)) for phase, at in times.items() if at]
    status: Json = {
        "conditions": [{"status": phase, "lastTransitionTime": at} for phase, at in phases],
        "minAvailable": job.needed,
        "state": {"phase": phases[-1][0], "lastTransitionTime": phases[-1][1]},
    }
    if job.enqueued_at and not job.finished_at:  # Only then has it pods.
        counts = {"Running": job.placed, "Pending": job.replicas - job.placed}
        pods = {phase: count for phase, count in counts.items() if count}
        status |= {phase.lower(): count for phase, count in pods.items()}
        status["taskStatusCount"] = {_TASK: {"phase": pods}}
    return status


def _group_conditions(job: Job) -> Iterator[Json]:
    """A Pending one has none, and Unschedulable stays true after the gang has started."""
    if job.enqueued_at and job.enqueued_at != job.started_at:
        origin = (
            f". Origin reason is {job.name}-{_TASK}-0: 0/{len(NODES)} nodes are unavailable: "
            f"{len(NODES)} Insufficient {job.lacks}."
        )
        yield {
            "type": "Unschedulable",
            "status": "True",
            "reason": "NotEnoughResources",
            "message": f"{job.needed}/{job.replicas} tasks in gang unschedulable: pod group is "
            f"not ready, {job.replicas} Pending, {job.needed} minAvailable; "
            f"Pending: {job.replicas} Unschedulable{origin if job.lacks else ''}",
            "lastTransitionTime": timestamp(job.enqueued_at),
        }
    if job.started_at:
        yield {
            "type": "Scheduled",
            "status": "True",
            "reason": "tasks in gang are ready to be scheduled",
            "lastTransitionTime": timestamp(job.finished_at or job.started_at),
        }
