"""Turns teams into Kueue's objects, in the shape of Kueue's own large-scale test."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import ClassVar

from benchmarks.scale.clusters.hardware import TOPOLOGY_LEVELS
from benchmarks.scale.clusters.teams import (
    NODE_LABELS,
    SIZES,
    Job,
    QueueLoad,
    Team,
    identity,
    owned_by,
    resources,
    usual_template,
)
from benchmarks.servers.control_plane import Json
from dashboard.demo.objects import GPU, manifest, stable_uid
from dashboard.demo.store import timestamp

GROUP = "kueue.x-k8s.io"
API = f"{GROUP}/v1beta2"
FLAVOR = "a100"
_BORROWING_LIMIT = 200
_QUEUES_BEGAN = datetime(2025, 1, 1, tzinfo=UTC)


@dataclass
class Kueue:
    template: Callable[[Job], Json] = usual_template
    cohort: str = ""  # For all queues, in place of each team's own.
    resources_of_first_queue: int = 3
    has_topology: bool = False

    scheduler: ClassVar[str] = "kueue"
    tables: ClassVar[dict[str, list[str]]] = {
        "workload": ["Workload"],
        "queue": ["Cohort", "ClusterQueue", "LocalQueue"],
    }

    def shared(self, teams: Sequence[Team]) -> Iterator[Json]:
        flavor: Json = {"nodeLabels": NODE_LABELS}
        if self.has_topology:
            levels = [{"nodeLabel": label} for label in TOPOLOGY_LEVELS]
            yield manifest(API, "Topology", "racks", spec={"levels": levels})
            flavor["topologyName"] = "racks"
        yield manifest(API, "ResourceFlavor", FLAVOR, spec=flavor)
        for name, size in SIZES.items():
            yield manifest(API, "WorkloadPriorityClass", name, value=size.priority)
        for name in sorted({team.cohort for team in teams}):
            yield manifest(API, "Cohort", name, spec={})

    def queues(self, team: Team) -> list[Json]:
        spec, status = {"clusterQueue": team.queue}, _queue_status(team.load, self._quota(team))
        local = manifest(API, "LocalQueue", "main", team.namespace, spec=spec, status=status)
        return [self.cluster_queue(team, team.load), local]

    def cluster_queue(self, team: Team, load: QueueLoad) -> Json:
        nominal, limit = self._quota(team), resources(_BORROWING_LIMIT)
        quotas = [
            {"name": name, "nominalQuota": amount, "borrowingLimit": limit.get(name, amount)}
            for name, amount in nominal.items()
        ]
        flavors = [{"name": FLAVOR, "resources": quotas}]
        spec = {
            "cohortName": self.cohort or team.cohort,
            "namespaceSelector": {},
            "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": list(nominal), "flavors": flavors}],
        }
        status = _queue_status(load, nominal, resources(max(0, load.pods - team.nominal)))
        return manifest(API, "ClusterQueue", team.queue, spec=spec, status=status)

    def job_objects(self, team: Team, job: Job) -> list[Json]:
        pod_set = {"name": "main", "count": job.pods, "template": self.template(job)}
        if self.has_topology:
            pod_set["topologyRequest"] = {"preferred": TOPOLOGY_LEVELS[1]}
        spec = {
            "active": True,
            "queueName": "main",
            "priority": SIZES[job.size].priority,
            "priorityClassRef": {"group": GROUP, "kind": "WorkloadPriorityClass", "name": job.size},
            "podSets": [pod_set],
        }
        status = _admitted(team, job, job.admitted_at) if job.admitted_at else _pending(job)
        if self.has_topology and job.nodes:
            (assignment,) = status["admission"]["podSetAssignments"]
            assignment["topologyAssignment"] = _topology_assignment(job.nodes)
        document = manifest(API, "Workload", f"job-{job.name}", team.namespace, spec=spec)
        owner = stable_uid(job.name)
        document["metadata"] |= identity(job) | owned_by("batch/v1", "Job", job.name, owner)
        document["metadata"]["labels"] = {f"{GROUP}/job-uid": owner}
        return [document | {"status": status}]

    def pod_template(self, job: Job, template: Json) -> Json:
        metadata = template["metadata"] | owned_by(
            "batch/v1", "Job", job.name, stable_uid(job.name)
        )
        metadata["labels"] = metadata["labels"] | {f"{GROUP}/podset": "main"}
        return {"metadata": metadata, "spec": template["spec"] | {"nodeSelector": NODE_LABELS}}

    def _quota(self, team: Team) -> dict[str, str]:
        usual = resources(team.nominal)
        devices = range(0 if team.index else self.resources_of_first_queue - len(usual))
        return usual | {f"example.com/device-{number:02}": "8" for number in devices}


def parse_job(workload: Json) -> Job:
    metadata = workload["metadata"]
    since = {
        condition["type"]: datetime.fromisoformat(condition["lastTransitionTime"])
        for condition in workload.get("status", {}).get("conditions", ())
    }
    return Job(
        metadata["ownerReferences"][0]["name"],
        metadata["uid"],
        workload["spec"]["priorityClassRef"]["name"],
        datetime.fromisoformat(metadata["creationTimestamp"]),
        since.get("Admitted"),
        since.get("Finished"),
    )


def parse_load(queue: Json) -> QueueLoad:
    status = queue["status"]
    used = {usage["name"]: usage["total"] for usage in status["flavorsUsage"][0]["resources"]}
    return QueueLoad(status["pendingWorkloads"], status["admittedWorkloads"], int(used[GPU]))


def _condition(kind: str, at: datetime, reason: str, message: str, holds: bool = True) -> Json:
    return {
        "type": kind,
        "status": str(holds),
        "reason": reason,
        "message": message,
        "observedGeneration": 1,
        "lastTransitionTime": timestamp(at),
    }


def _queue_status(load: QueueLoad, quota: Json, borrowed: Json | None = None) -> Json:
    used = resources(load.pods)
    rows = [
        {"name": name, "total": used.get(name, "0")}
        | ({"borrowed": borrowed.get(name, "0")} if borrowed else {})
        for name in quota
    ]
    return {
        "conditions": [_condition("Active", _QUEUES_BEGAN, "Ready", "Can admit new workloads")],
        "pendingWorkloads": load.pending,
        "reservingWorkloads": load.admitted,
        "admittedWorkloads": load.admitted,
        "flavorsReservation": [{"name": FLAVOR, "resources": rows}],
        "flavorsUsage": [{"name": FLAVOR, "resources": rows}],
    }


def _topology_assignment(nodes: Sequence[str]) -> Json:
    pods = Counter(nodes)
    one_slice = {
        "domainCount": len(pods),
        "valuesPerLevel": [{"individual": {"roots": list(pods)}}],
        "podCounts": {"individual": list(pods.values())},
    }
    return {"levels": TOPOLOGY_LEVELS[-1:], "slices": [one_slice]}


def _pending(job: Job) -> Json:
    message = (
        "couldn't assign flavors to pod set main: insufficient unused quota for "
        f"{GPU} in flavor {FLAVOR}, {job.pods} more needed"
    )
    return {
        "conditions": [_condition("QuotaReserved", job.created_at, "Pending", message, False)],
        "resourceRequests": [{"name": "main", "resources": resources(job.pods)}],
    }


def _admitted(team: Team, job: Job, at: datetime) -> Json:
    usage = resources(job.pods)
    assignment: Json = {"name": "main", "count": job.pods, "resourceUsage": usage}
    assignment["flavors"] = dict.fromkeys(usage, FLAVOR)
    reserved = f"Quota reserved in ClusterQueue {team.queue}"
    conditions = [
        _condition("QuotaReserved", at, "QuotaReserved", reserved),
        _condition("Admitted", at, "Admitted", "The workload is admitted"),
    ]
    if job.finished_at:
        reason = "Failed" if job.name.endswith("0") else "Succeeded"
        conditions.append(_condition("Finished", job.finished_at, reason, f"Job {reason.lower()}"))
    admission = {"clusterQueue": team.queue, "podSetAssignments": [assignment]}
    return {"admission": admission, "conditions": conditions}
