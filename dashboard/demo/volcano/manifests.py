"""Writes the simulated nodes, settings, queues and jobs as objects of a Volcano v1.15 cluster."""

from collections.abc import Iterator, Mapping

from dashboard.demo.objects import GPU, manifest, namespace, quantity, stable_uid
from dashboard.demo.store import Json, timestamp
from dashboard.demo.volcano import organisation
from dashboard.demo.volcano.organisation import NODES, QUEUES, ROOT, DemoJob, PodGroupOwner

_SCHEDULING = "scheduling.volcano.sh/v1beta1"
_CONFIGURATION = """\
actions: "enqueue, allocate, backfill"
tiers:
- plugins:
  - name: priority
  - name: gang
- plugins:
  - name: overcommit
  - name: predicates
  - name: capacity
    enableHierarchy: true
  - name: nodeorder
"""
_BATCH = "batch.volcano.sh/v1alpha1"
_TASK = "worker"
# Each owner has an API version, a kind, and a suffix for the job's name.
_OWNERS = {
    PodGroupOwner.VCJOB: (_BATCH, "Job", ""),
    PodGroupOwner.POD: ("v1", "Pod", ""),
    PodGroupOwner.DEPLOYMENT: ("apps/v1", "ReplicaSet", "-7c9d5b6f84"),
}


def quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: quantity(resource, amount) for resource, amount in amounts.items()}


def fixed_objects() -> Iterator[Json]:
    data = {"volcano-scheduler.conf": _CONFIGURATION}
    yield manifest("v1", "ConfigMap", "volcano-scheduler-configmap", "volcano-system", data=data)
    for name, amounts in NODES.items():
        offered = quantities(amounts | {"pods": 110})
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
        status = {"allocatable": offered, "capacity": offered, "conditions": [ready]}
        yield manifest("v1", "Node", name, spec={}, status=status)
    for name, value in organisation.PRIORITIES.items():
        yield manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
    yield from map(namespace, ("default", "serving"))
    for team in reversed(organisation.TEAMS):
        yield namespace(team.namespace, team=team.namespace, department=QUEUES[team.queue].parent)
    yield from map(_queue, QUEUES)


def queue_status(state: str, allocated: Mapping[str, int]) -> Json:
    held = {"cpu": 0, "memory": 0} | {key: amount for key, amount in allocated.items() if amount}
    return {"allocated": quantities(held), "reservation": {}, "state": state}


def _queue(name: str) -> Json:
    queue = QUEUES[name]
    optional = {
        "parent": queue.parent,
        "deserved": quantities(queue.deserved),
        "capability": quantities(queue.capability),
        "guarantee": {"resource": quantities(queue.guarantee)} if queue.guarantee else {},
    }
    spec: Json = {"dequeueStrategy": "traverse", "reclaimable": name != ROOT, "weight": 1}
    spec |= {field: value for field, value in optional.items() if value}
    written = manifest(_SCHEDULING, "Queue", name, spec=spec, status=queue_status("Open", {}))
    if queue.is_in_git:
        flux = "kustomize.toolkit.fluxcd.io"
        labels = {f"{flux}/name": "queues", f"{flux}/namespace": "flux-system"}
        written["metadata"]["labels"] = labels
    return written


def vcjob(job: DemoJob) -> Json:
    requests = quantities(job.pod)
    limits = {"limits": {GPU: requests[GPU]}} if GPU in requests else {}
    resources = {"requests": requests, **limits}
    container = {"name": "main", "image": "example.com/batch:1", "resources": resources}
    task = {
        "name": _TASK,
        "replicas": job.replicas,
        "minAvailable": job.min_available,
        "template": {"spec": {"containers": [container], "restartPolicy": "Never"}},
    }
    spec = {
        "queue": job.queue,
        "schedulerName": "volcano",
        "priorityClassName": job.priority_class,
        "minAvailable": job.min_available,
        "tasks": [task],
    }
    written = manifest(_BATCH, "Job", job.name, job.namespace, spec=spec, status=_job_status(job))
    written["metadata"] |= {"uid": job.uid, "creationTimestamp": timestamp(job.created_at)}
    return written


def group_name(job: DemoJob) -> str:
    return f"{job.name if job.owner is PodGroupOwner.VCJOB else 'podgroup'}-{job.uid}"


def pod_group(job: DemoJob) -> Json:
    is_vcjob = job.owner is PodGroupOwner.VCJOB
    minimum, pods = quantities(job.requests(job.min_available)), str(job.min_available)
    spec = {
        "queue": job.queue,
        "priorityClassName": job.priority_class,
        "minMember": job.min_available,
        "minResources": minimum
        | {f"requests.{resource}": amount for resource, amount in minimum.items()}
        | {"pods": pods, "count/pods": pods},
        **({"minTaskMember": {_TASK: job.min_available}} if is_vcjob else {}),
    }
    details = {
        "conditions": list(_group_conditions(job)),
        "succeeded" if job.finished_at else "running": job.placed,
    }
    status = {"phase": job.phase} | {field: value for field, value in details.items() if value}
    name = group_name(job)
    api_version, kind, suffix = _OWNERS[job.owner]
    owner = {"apiVersion": api_version, "kind": kind, "name": job.name + suffix, "uid": job.uid}
    written = manifest(_SCHEDULING, "PodGroup", name, job.namespace, spec=spec, status=status)
    written["metadata"] |= {
        "uid": stable_uid(name),
        "creationTimestamp": timestamp(job.created_at),
        "ownerReferences": [owner | {"controller": True, "blockOwnerDeletion": True}],
    }
    return written


def _job_status(job: DemoJob) -> Json:
    final_phase = "Failed" if job.fails else "Completed"
    times = {"Pending": job.created_at, "Running": job.started_at, final_phase: job.finished_at}
    phases = [(phase, timestamp(at)) for phase, at in times.items() if at]
    status: Json = {
        "conditions": [{"status": phase, "lastTransitionTime": at} for phase, at in phases],
        "minAvailable": job.min_available,
        "state": {"phase": phases[-1][0], "lastTransitionTime": phases[-1][1]},
    }
    if job.enqueued_at and not job.finished_at:  # Only then has it pods.
        counts = {"Running": job.placed, "Pending": job.replicas - job.placed}
        pods = {phase: count for phase, count in counts.items() if count}
        status |= {phase.lower(): count for phase, count in pods.items()}
        status["taskStatusCount"] = {_TASK: {"phase": pods}}
    return status


def _group_conditions(job: DemoJob) -> Iterator[Json]:
    """Yield a PodGroup's conditions. Unschedulable stays true after the gang has started."""
    if job.enqueued_at and job.enqueued_at != job.started_at:
        origin = (
            f". Origin reason is {job.name}-{_TASK}-0: 0/{len(NODES)} nodes are unavailable: "
            f"{len(NODES)} Insufficient {job.lacking_resource}."
        )
        yield {
            "type": "Unschedulable",
            "status": "True",
            "reason": "NotEnoughResources",
            "message": f"{job.min_available}/{job.replicas} tasks in gang unschedulable: "
            f"pod group is not ready, {job.replicas} Pending, {job.min_available} minAvailable; "
            f"Pending: {job.replicas} Unschedulable{origin if job.lacking_resource else ''}",
            "lastTransitionTime": timestamp(job.enqueued_at),
        }
    if job.started_at:
        yield {
            "type": "Scheduled",
            "status": "True",
            "reason": "tasks in gang are ready to be scheduled",
            "lastTransitionTime": timestamp(job.finished_at or job.started_at),
        }
