"""Builds jobs and pods as they are at any minute of their lives, and adds up the stored runs."""

from itertools import pairwise
from typing import NamedTuple

from dashboard.domain.history.runs import RunFlag, SizeChange
from dashboard.domain.history.series import MICRO, micros
from dashboard.models import Run
from tests.support import builders as b
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import minute, stamp

NEVER = float("inf")


class Life(NamedTuple):
    """Says at which minutes things happen to a pod. It is gone once it is deleted."""

    bound: float = NEVER
    ready: float = NEVER
    succeeded: float = NEVER
    created: float = 0
    deleted: float = NEVER
    gpus: int = 2


def pods_at(now, workload, lives):
    """Return the pods of a Workload or PodGroup, with the times that the kubelet writes."""
    pods = []
    for number, life in enumerate(lives):
        if not life.created <= now < life.deleted:
            continue
        name = f"{workload['metadata']['name']}-{number}"
        pod = n.pod(name, "node" if life.bound <= now else "", life.gpus, workload=workload, cpu=1)
        pod["metadata"]["creationTimestamp"] = stamp(life.created)
        pod["status"] = _pod_status(now, life)
        pods.append(pod)
    return pods


def _pod_status(now, life):
    if now < life.bound:
        return {"phase": "Pending"}
    phase, changed, state = "Pending", life.bound, {"waiting": {"reason": "ContainerCreating"}}
    if life.succeeded <= now:
        times = {"startedAt": stamp(life.ready), "finishedAt": stamp(life.succeeded)}
        phase, changed, state = "Succeeded", life.succeeded, {"terminated": times}
    elif life.ready <= now:
        phase, changed, state = "Running", life.ready, {"running": {"startedAt": stamp(life.ready)}}
    return {
        "phase": phase,
        "startTime": stamp(life.bound),
        "conditions": [
            b.condition("PodScheduled", at=stamp(life.bound)),
            b.condition("Ready", phase == "Running", at=stamp(changed)),
        ],
        "containerStatuses": [{"name": "main", "state": state}],
    }


def kueue_job_at(now, lives, pods=None, conditions=(), finished=NEVER):
    """Return a Workload that is admitted at minute 0. Its pods have 2 GPUs each."""
    count = pods or len(lives)
    starts = [b.condition(kind, at=stamp(0)) for kind in ("QuotaReserved", "Admitted")]
    if finished <= now:
        starts.append(b.condition("Finished", reason="Succeeded", at=stamp(finished)))
    totals = {GPU: str(2 * count), "cpu": str(count)}
    workload = b.workload(
        "train", requests=totals, admitted_in="team", count=count, conditions=[*starts, *conditions]
    )
    container = workload["spec"]["podSets"][0]["template"]["spec"]["containers"][0]
    container["resources"] = {"requests": {GPU: "2", "cpu": "1"}}
    if reclaimed := min(count - 1, sum(life.succeeded <= now for life in lives)):
        workload["status"]["reclaimablePods"] = [{"name": "main", "count": reclaimed}]
    return workload


def pod_group_at(now, lives, gang, job=None, **spec):
    """Return a PodGroup as v1.15.1 writes it: each new count dates its condition anew."""
    present = [life for life in lives if life.bound <= now < life.deleted]
    succeeded = sum(life.succeeded <= now for life in present)
    running = sum(life.ready <= now for life in present) - succeeded
    phase, status = "Inqueue", {"running": running, "succeeded": succeeded}
    if len(present) >= gang:
        phase = "Completed" if succeeded == len(present) else "Running"
        start = sorted(life.bound for life in lives)[gang - 1]
        changed = max(start, _last_change(now, lives))
        status["conditions"] = [b.condition("Scheduled", at=stamp(changed))]
    spec = {"minMember": gang, "minResources": {GPU: str(2 * gang)}, "status": status} | spec
    group = (
        v.with_group(job, phase, **spec)[1] if job else v.pod_group("bare", "team", phase, **spec)
    )
    group["metadata"]["creationTimestamp"] = stamp(0)
    return group


def vcjob_at(now, lives, gang):
    """Return a vcjob as v1.15.1 writes it: each change of its pods dates its phase anew."""
    job = v.vcjob("train", "team", replicas=len(lives), requests={GPU: "2", "cpu": "1"})
    job["spec"]["minAvailable"], job["metadata"]["creationTimestamp"] = gang, stamp(0)
    end, phases = max(life.succeeded for life in lives), {"Pending": 0}
    if sum(life.ready <= now for life in lives) >= gang:
        phases["Running"] = _last_change(min(now, end - 0.001), lives)
    if end <= now:
        phases["Completed"] = end
    conditions = [{"status": name, "lastTransitionTime": stamp(at)} for name, at in phases.items()]
    job["status"] = {
        "state": {"phase": [*phases][-1], "lastTransitionTime": stamp([*phases.values()][-1])},
        "conditions": conditions,
        "succeeded": sum(life.succeeded <= now for life in lives),
    }
    return job


def _last_change(now, lives):
    times = (at for life in lives for at in (life.ready, life.succeeded, life.deleted))
    return max((at for at in times if at <= now), default=0)


class GpuMinutes(NamedTuple):
    held: float
    running: float
    unknown: float = 0  # In this part of `held`, it is unknown whether pods ran.


def gpu_minutes(until):
    """Add up all stored runs to that minute, by the rules in docs/runs.md."""
    held = running = unknown = 0
    for run in Run.objects.exclude(admitted_at=None):
        spec, changes = run.template.spec, run.size_changes or ()
        start = run.admitted_at if spec.holds_from_admission else run.reserved_at
        end = min(run.until, micros(minute(until)))
        by_time = {run.reserved_at + change.after * MICRO: change for change in changes}
        edges = {start, end, run.ready_at or start, *by_time}
        for since, to in pairwise(sorted(at for at in edges if start <= at <= end)):
            change = [SizeChange(0), *(by_time[at] for at in by_time if at <= since)][-1]
            amount = held_amounts(run, change).get(GPU, 0) * (to - since) / (60 * MICRO)
            share = change.running
            if share is None and (run.ready_at or run.flags & RunFlag.KNOWS_PODS):
                share = bool(run.ready_at and run.ready_at <= since)
            held += amount
            if share is None or share < 0:
                unknown += amount
            else:
                running += amount * share
    return GpuMinutes(*(round(total, 3) for total in (held, running, unknown)))


def held_amounts(run, change):
    holds = enumerate(run.template.spec.holds or ())
    return {held.resource: float(held.amount) * change.held_share(index) for index, held in holds}
