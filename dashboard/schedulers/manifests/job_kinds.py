"""Works out which pods each kind of job has. Ray and Spark have modules of their own."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta, convert

from dashboard.kube.kinds import Name
from dashboard.schedulers.manifests import ray, spark
from dashboard.schedulers.manifests.templates import (
    CheckedPodSpec,
    CheckedTemplate,
    JobPods,
    ManifestMetadata,
    PodSetTemplate,
)
from dashboard.schedulers.wire import Count, Wire

_KUBEFLOW = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")
# Kueue takes a Kubeflow job's roles in this order, when it assigns flavors and seeks a priority.
_KUBEFLOW_ROLES = ("launcher", "chief", "master", "ps", "worker")
# An AppWrapper finds the pods of these kinds by itself. Other components must list `podSets`.
_WRAPPED_KINDS = ("Job", "JobSet", "Pod", "Deployment", "StatefulSet", "PyTorchJob")


class _Replicas(Wire, frozen=True):
    template: CheckedTemplate
    replicas: Count = 1


class _PartitionPolicy(Wire, frozen=True):
    partition_size: Count = 0
    min_partitions: Count = 0


class _VolcanoTask(_Replicas, frozen=True):
    name: Name = ""
    min_available: Count | None = None
    partition_policy: _PartitionPolicy = _PartitionPolicy()

    def as_template(self, index: int) -> PodSetTemplate:
        """Return the task with the name and the minimum that Volcano's webhook fills in."""
        minimum, partitions = self.min_available, self.partition_policy
        if minimum is None and partitions.min_partitions:
            minimum = partitions.min_partitions * partitions.partition_size
        return PodSetTemplate(self.name or f"default{index}", self.replicas, self.template, minimum)


class _BatchJobSpec(Wire, frozen=True):
    template: CheckedTemplate
    parallelism: Count = 1
    completions: Count | None = None

    @property
    def pod_count(self) -> int:
        if self.completions is None:
            return self.parallelism
        return min(self.parallelism, self.completions)


class _BatchJobTemplate(Wire, frozen=True):
    spec: _BatchJobSpec


class _ReplicatedJob(Wire, frozen=True):
    name: Name
    template: _BatchJobTemplate
    replicas: Count = 1


class _JobSetSpec(Wire, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...]


class _TasksSpec(Wire, frozen=True):
    tasks: tuple[_VolcanoTask, ...]


class _LeaderWorkerTemplate(Wire, frozen=True):
    worker_template: CheckedTemplate
    leader_template: CheckedTemplate | None = None
    size: Annotated[int, Meta(ge=1, lt=2**31)] = 1  # It includes the leader.


class _LeaderWorkerSetSpec(Wire, frozen=True):
    leader_worker_template: _LeaderWorkerTemplate
    replicas: Count = 1


class _DeclaredPodSet(Wire, frozen=True):
    path: Name
    replicas: Count = 1


class _Component(Wire, frozen=True):
    template: dict[str, Any]
    pod_sets: tuple[_DeclaredPodSet, ...] = ()


class _AppWrapperSpec(Wire, frozen=True):
    components: tuple[_Component, ...]


def pods_of(
    group: str, kind: str, spec: Mapping[str, Any], metadata: ManifestMetadata
) -> JobPods | None:
    """Return the pods that this job would have, or None if its kind is no job that we know."""
    match group, kind:
        case "batch", "Job":
            job = convert(spec, _BatchJobSpec)
            return JobPods([PodSetTemplate("main", job.pod_count, job.template)])
        case "", "Pod":
            template = CheckedTemplate(convert(spec, CheckedPodSpec), metadata)
            return JobPods([PodSetTemplate("main", 1, template)])
        case "apps", "Deployment":
            pods = convert(spec, _Replicas)
            return JobPods([PodSetTemplate("main", 1, pods.template)], pods.replicas)
        case "apps", "StatefulSet":
            pods = convert(spec, _Replicas)
            return JobPods([PodSetTemplate("main", pods.replicas, pods.template)])
        case "leaderworkerset.x-k8s.io", "LeaderWorkerSet":
            return _leader_worker_pods(convert(spec, _LeaderWorkerSetSpec))
        case "jobset.x-k8s.io", "JobSet":
            return _job_set_pods(convert(spec, _JobSetSpec))
        case ray.GROUP, "RayJob" | "RayCluster" | "RayService":
            return ray.pods_of(kind, spec, metadata)
        case spark.GROUP, "SparkApplication":
            return spark.pods_of(spec)
        case "workload.codeflare.dev", "AppWrapper":
            return _wrapped_pods(convert(spec, _AppWrapperSpec).components)
        case "kubeflow.org", _ if kind in _KUBEFLOW:
            return _kubeflow_pods(spec)
        case "batch.volcano.sh", "Job":
            tasks = convert(spec, _TasksSpec).tasks
            return JobPods([task.as_template(index) for index, task in enumerate(tasks)])
    return None


def _leader_worker_pods(spec: _LeaderWorkerSetSpec) -> JobPods:
    group = spec.leader_worker_template
    if group.leader_template is None:
        return JobPods([PodSetTemplate("main", group.size, group.worker_template)], spec.replicas)
    leader = PodSetTemplate("leader", 1, group.leader_template)
    workers = PodSetTemplate("worker", group.size - 1, group.worker_template)
    return JobPods([leader, workers], spec.replicas)


def _job_set_pods(spec: _JobSetSpec) -> JobPods:
    templates = []
    for jobs in spec.replicated_jobs:
        job = jobs.template.spec
        templates.append(PodSetTemplate(jobs.name, jobs.replicas * job.pod_count, job.template))
    return JobPods(templates)


def _kubeflow_pods(spec: Mapping[str, Any]) -> JobPods:
    specs = (value for field, value in spec.items() if field.endswith("ReplicaSpecs"))
    roles = convert(next(specs, {}), dict[str, _Replicas]).items()
    templates = [PodSetTemplate(key.lower(), role.replicas, role.template) for key, role in roles]
    ranks = {name: rank for rank, name in enumerate(_KUBEFLOW_ROLES)}
    return JobPods(sorted(templates, key=lambda role: ranks.get(role.name, len(ranks))))


def _wrapped_pods(components: Sequence[_Component]) -> JobPods:
    """Return the pod sets that an AppWrapper declares or infers, which is all that Kueue sees."""
    templates: list[PodSetTemplate] = []
    assumptions = []
    for component in components:
        group = str(component.template.get("apiVersion")).rpartition("/")[0]
        kind = str(component.template.get("kind"))
        spec = convert(component.template.get("spec") or {}, dict[str, Any])
        if component.pod_sets:
            templates += (_declared_pods(component, declared) for declared in component.pod_sets)
        elif group == ray.GROUP and kind in ("RayJob", "RayCluster"):
            templates += ray.as_written(kind, spec)
            assumptions.append(
                f"An AppWrapper counts the head and the `replicas` of its {kind}, and neither "
                "`numOfHosts` nor what KubeRay adds."
            )
        elif kind in _WRAPPED_KINDS and (pods := pods_of(group, kind, spec, ManifestMetadata())):
            templates += (role._replace(size=role.size * pods.copies) for role in pods.templates)
    named = [role._replace(name=f"pods-{index}") for index, role in enumerate(templates)]
    return JobPods(named, assumptions=assumptions)


def _declared_pods(component: _Component, declared: _DeclaredPodSet) -> PodSetTemplate:
    """Follow a path such as `template.spec.groups[0].template` to its pod template."""
    found: Any = {"template": component.template}
    try:
        for index, key in re.findall(r"\[([0-9]{1,9})\]|([^.\[\]]+)", declared.path):
            found = found[key or int(index)]
    except (LookupError, TypeError) as error:
        raise ValueError(f"The AppWrapper has no pod template at `{declared.path}`.") from error
    return PodSetTemplate("", declared.replicas, convert(found, CheckedTemplate))
