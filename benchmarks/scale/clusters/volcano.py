"""Turns teams into Volcano's objects, for capacity. A quarter of a fill's jobs are vcjobs."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

from benchmarks.scale.clusters.teams import (
    SIZES,
    Job,
    Team,
    identity,
    owned_by,
    resources,
    usual_template,
)
from benchmarks.servers.control_plane import Json
from dashboard.demo.objects import manifest, namespace, stable_uid
from dashboard.demo.store import timestamp

_SCHEDULING = "scheduling.volcano.sh/v1beta1"
_BATCH = "batch.volcano.sh/v1alpha1"
_PHASES = {"pending": "Pending", "admitted": "Running", "finished": "Completed"}
_CONFIGURATION = """\
actions: enqueue, allocate, backfill
tiers:
- plugins: [{name: priority}, {name: gang}]
- plugins: [{name: predicates}, {name: capacity, enableHierarchy: true}, {name: nodeorder}]
"""


class Volcano:
    scheduler: ClassVar[str] = "volcano"
    tables: ClassVar[dict[str, list[str]]] = {"workload": ["PodGroup"], "queue": ["Queue"]}

    def shared(self, teams: Sequence[Team]) -> Iterator[Json]:
        home, data = "volcano-system", {"volcano-scheduler.conf": _CONFIGURATION}
        yield namespace(home)
        yield manifest("v1", "ConfigMap", "volcano-scheduler-configmap", home, data=data)
        for name, size in SIZES.items():
            yield manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=size.priority)
        yield _queue("root", "", teams)
        for name in sorted({team.cohort for team in teams}):
            yield _queue(name, "root", [team for team in teams if team.cohort == name])

    def queues(self, team: Team) -> list[Json]:
        return [_queue(team.queue, team.cohort, [team])]

    def job_objects(self, team: Team, job: Job) -> list[Json]:
        group = _pod_group(team, job, _group_name(job))
        group["metadata"] |= _owner(job)
        if not _is_vcjob(job):
            return [group]
        group["metadata"]["uid"] = stable_uid(job.uid)
        return [_vcjob(team, job), group]

    def pod_template(self, job: Job, template: Json) -> Json:
        metadata = template["metadata"] | _owner(job)
        group = {"scheduling.k8s.io/group-name": _group_name(job)}
        metadata["annotations"] = metadata["annotations"] | group
        return {"metadata": metadata, "spec": template["spec"] | {"schedulerName": "volcano"}}


def _is_vcjob(job: Job) -> bool:
    # The server gives a new vcjob its UID, so its PodGroup could not be written beforehand.
    return job.is_from_fill and job.name[-1] in "0123"


def _group_name(job: Job) -> str:
    return f"{job.name}-{job.uid}" if _is_vcjob(job) else f"podgroup-{stable_uid(job.name)}"


def _owner(job: Job) -> Json:
    if _is_vcjob(job):
        return owned_by(_BATCH, "Job", job.name, job.uid)
    return owned_by("batch/v1", "Job", job.name, stable_uid(job.name))


def _queue(name: str, parent: str, teams: Sequence[Team]) -> Json:
    spec: Json = {"reclaimable": bool(parent), "weight": 1}
    if parent:
        spec |= {"parent": parent, "deserved": resources(sum(team.nominal for team in teams))}
    status = {"state": "Open", "allocated": resources(sum(team.load.pods for team in teams))}
    return manifest(_SCHEDULING, "Queue", name, spec=spec, status=status)


def _pod_group(team: Team, job: Job, name: str) -> Json:
    spec = {
        "queue": team.queue,
        "priorityClassName": job.size,
        "minMember": job.pods,
        "minResources": resources(job.pods),
    }
    document = manifest(_SCHEDULING, "PodGroup", name, team.namespace, spec=spec)
    document["metadata"] |= identity(job)
    status = {"phase": _PHASES[job.state], **_pod_counts(job)}
    if at := job.finished_at or job.admitted_at:
        scheduled = {"type": "Scheduled", "status": "True", "lastTransitionTime": timestamp(at)}
        status["conditions"] = [scheduled]
    return document | {"status": status}


def _vcjob(team: Team, job: Job) -> Json:
    spec = {
        "queue": team.queue,
        "schedulerName": "volcano",
        "priorityClassName": job.size,
        "minAvailable": job.pods,
        "tasks": [{"name": "worker", "replicas": job.pods, "template": usual_template(job)}],
    }
    since = timestamp(job.finished_at or job.admitted_at or job.created_at)
    status = {"state": {"phase": _PHASES[job.state], "lastTransitionTime": since}}
    document = manifest(_BATCH, "Job", job.name, team.namespace, spec=spec)
    document["metadata"] |= identity(job)
    return document | {"status": status | _pod_counts(job)}


def _pod_counts(job: Job) -> Json:
    return {
        "running": job.pods if job.state == "admitted" else 0,
        "succeeded": job.pods if job.state == "finished" else 0,
    }
