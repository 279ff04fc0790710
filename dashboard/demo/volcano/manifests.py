"""Writes the simulated settings, queues, jobs and pods as objects of a Volcano v1.15 cluster."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from dashboard.demo import pods
from dashboard.demo.objects import manifest, namespace, quantities, stable_uid
from dashboard.demo.store import Json, timestamp
from dashboard.demo.submitters import submitter_labels
from dashboard.demo.volcano import organisation
from dashboard.demo.volcano.organisation import PRIORITIES, QUEUES, ROOT, DemoJob, PodGroupOwner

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


def fixed_objects() -> Iterator[Json]:
    data = {"volcano-scheduler.conf": _CONFIGURATION}
    yield manifest("v1", "ConfigMap", "volcano-scheduler-configmap", "volcano-system", data=data)
    for name, value in PRIORITIES.items():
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


def pod_without_queue(at: datetime) -> Json:
    """Return a pod that gets no PodGroup, since the queue that it names does not exist."""
    queue = {"scheduling.volcano.sh/queue-name": "sandbx"}
    spec = pods.spec({"cpu": 1}) | {"schedulerName": "volcano"}
    return pods.new_pod("notebook", "vision", timestamp(at), spec, annotations=queue)


def pod_spec(job: DemoJob) -> Json:
    selector = {"nodeSelector": dict(job.node_selector)} if job.node_selector else {}
    return pods.spec(job.pod) | selector


def vcjob(job: DemoJob) -> Json:
    task = {
        "name": _TASK,
        "replicas": job.replicas,
        "minAvailable": job.min_available,
        "template": {"spec": pod_spec(job) | {"restartPolicy": "Never"}},
    }
    spec = {
        "queue": job.queue,
        "schedulerName": "volcano",
        "priorityClassName": job.priority_class,
        "minAvailable": job.min_available,
        "tasks": [task],
    }
    written = manifest(_BATCH, "Job", job.name, job.namespace, spec=spec, status=_job_status(job))
    written["metadata"] |= {
        "uid": job.uid,
        "creationTimestamp": timestamp(job.created_at),
        "labels": submitter_labels(job.namespace, job.name),
    }
    return written


def group_name(job: DemoJob) -> str:
    return f"{job.name if job.owner is PodGroupOwner.VCJOB else 'podgroup'}-{job.uid}"


def pod_group(job: DemoJob) -> Json:
    is_vcjob = job.owner is PodGroupOwner.VCJOB
    minimum, count = quantities(job.requests(job.min_available)), str(job.min_available)
    spec = {
        "queue": job.queue,
        "priorityClassName": job.priority_class,
        "minMember": job.min_available,
        "minResources": minimum
        | {f"requests.{resource}": amount for resource, amount in minimum.items()}
        | {"pods": count, "count/pods": count},
        **({"minTaskMember": {_TASK: job.min_available}} if is_vcjob else {}),
    }
    details = {
        "conditions": list(_group_conditions(job)),
        "succeeded" if job.finished_at else "running": job.placed,
    }
    status = {"phase": job.phase} | {field: value for field, value in details.items() if value}
    name = group_name(job)
    written = manifest(_SCHEDULING, "PodGroup", name, job.namespace, spec=spec, status=status)
    written["metadata"] |= {
        "uid": stable_uid(name),
        "creationTimestamp": timestamp(job.created_at),
        "labels": submitter_labels(job.namespace, job.name),
        "ownerReferences": [_owner_reference(job)],
    }
    return written


def pods_of(job: DemoJob) -> Iterator[Json]:
    """Yield the job's pods. A vcjob has none until it is Inqueue."""
    is_vcjob, owner = job.owner is PodGroupOwner.VCJOB, _owner_reference(job)
    if not (created_at := job.enqueued_at if is_vcjob else job.created_at):
        return
    spec = pod_spec(job) | {"schedulerName": "volcano"}
    metadata: Json = {"annotations": {"scheduling.k8s.io/group-name": group_name(job)}}
    metadata |= {"uid": job.uid} if job.owner is PodGroupOwner.POD else {"ownerReferences": [owner]}
    if is_vcjob:
        metadata["labels"] = {"volcano.sh/job-name": job.name, "volcano.sh/task-spec": _TASK}
    for index in range(job.replicas):
        name = _pod_name(job, index)
        pod = pods.new_pod(name, job.namespace, timestamp(created_at), spec, **metadata)
        if job.finished_at:
            # A pod that had no node gets one when the others end, and finds nothing left to do.
            node, at = job.bindings.get(index, (job.bindings[0][0], job.finished_at))
            times = timestamp(at), timestamp(job.finished_at)
            yield pods.ended(pod, node, *times, fails=job.fails and index == 0)
        elif index in job.bindings:
            node, at = job.bindings[index]
            yield pods.running(pod, node, timestamp(at))
        else:
            yield pods.unschedulable(pod, job.refusal or "pod group is not ready")


def _pod_name(job: DemoJob, index: int) -> str:
    match job.owner:
        case PodGroupOwner.VCJOB:
            return f"{job.name}-{_TASK}-{index}"
        case PodGroupOwner.DEPLOYMENT:
            return f"{_owner_reference(job)['name']}-{pods.random_suffix(f'{job.uid}/{index}')}"
    return job.name


def _owner_reference(job: DemoJob) -> Json:
    api_version, kind, suffix = _OWNERS[job.owner]
    owner = {"apiVersion": api_version, "kind": kind, "name": job.name + suffix, "uid": job.uid}
    return owner | {"controller": True, "blockOwnerDeletion": True}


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
        by_phase = {phase: count for phase, count in counts.items() if count}
        status |= {phase.lower(): count for phase, count in by_phase.items()}
        status["taskStatusCount"] = {_TASK: {"phase": by_phase}}
    return status


def _group_conditions(job: DemoJob) -> Iterator[Json]:
    """Yield a PodGroup's conditions. Unschedulable stays true after the gang has started."""
    if job.enqueued_at and job.enqueued_at != job.started_at:
        origin = f". Origin reason is {_pod_name(job, 0)}: {job.refusal}" if job.refusal else ""
        yield {
            "type": "Unschedulable",
            "status": "True",
            "reason": "NotEnoughResources",
            "message": f"{job.min_available}/{job.replicas} tasks in gang unschedulable: "
            f"pod group is not ready, {job.replicas} Pending, {job.min_available} minAvailable; "
            f"Pending: {job.replicas} Unschedulable{origin}",
            "lastTransitionTime": timestamp(job.enqueued_at),
        }
    if job.started_at:
        yield {
            "type": "Scheduled",
            "status": "True",
            "reason": "tasks in gang are ready to be scheduled",
            "lastTransitionTime": timestamp(job.finished_at or job.started_at),
        }
