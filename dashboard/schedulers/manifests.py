"""Reads a job's manifest as someone has typed it, for the fit check."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from dashboard.domain.quantity import MAX_QUANTITY, parse_quantity
from dashboard.domain.workloads import PodSet
from dashboard.kube.kinds import Name
from dashboard.schedulers import pods
from dashboard.schedulers.wire import TYPE_WORDS, Count, Quantity, Wire

KINDS = "Job, JobSet, Pod, RayJob, RayCluster, a Kubeflow training job or a Volcano Job"
_RESOURCE_NAME = re.compile(r"[A-Za-z0-9][\w./-]{0,300}", re.ASCII)
_MAX_POD_SETS = 64
_KUBEFLOW = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")


class ManifestMetadata(Wire, frozen=True):
    namespace: Name | None = None
    labels: dict[str, Name] | None = None
    annotations: dict[str, Any] | None = None


class _CheckedResources(pods.ResourceRequirements, frozen=True, forbid_unknown_fields=True):
    """Refuses a misspelt or misplaced field, which would otherwise read as requesting nothing."""

    claims: Any = None

    def check(self) -> None:
        requests = {name: parse_request(name, quantity) for name, quantity in self.requests.items()}
        limits = {name: parse_request(name, quantity) for name, quantity in self.limits.items()}
        for name, amount in requests.items():
            if amount > limits.get(name, amount):
                raise ValueError(f"The request for {name} is above its limit.")


class _CheckedContainer(pods.Container, frozen=True):
    name: Name = ""
    resources: _CheckedResources = _CheckedResources()
    requests: Any = None
    limits: Any = None


class _CheckedPodSpec(pods.PodSpec, frozen=True):
    containers: tuple[_CheckedContainer, ...] = ()
    init_containers: tuple[_CheckedContainer, ...] = ()
    resources: _CheckedResources = _CheckedResources()
    priority_class_name: Name = ""


class _CheckedTemplate(Wire, frozen=True):
    spec: _CheckedPodSpec
    metadata: ManifestMetadata | None = None


class _Replicas(Wire, frozen=True):
    template: _CheckedTemplate
    name: Name = "main"
    group_name: Name = ""
    replicas: Count = 1
    num_of_hosts: Count = 1


class _BatchJobSpec(Wire, frozen=True):
    template: _CheckedTemplate
    parallelism: Count = 1
    completions: Count | None = None

    @property
    def pod_count(self) -> int:
        if self.completions is None:
            return self.parallelism
        return min(self.parallelism, self.completions)


class _JobTemplate(Wire, frozen=True):
    spec: _BatchJobSpec


class _ReplicatedJob(Wire, frozen=True):
    name: Name
    template: _JobTemplate
    replicas: Count = 1


class _JobSetSpec(Wire, frozen=True):
    replicated_jobs: tuple[_ReplicatedJob, ...]


class _RaySpec(Wire, frozen=True):
    head_group_spec: _Replicas
    worker_group_specs: tuple[_Replicas, ...] = ()


class _RayJobSpec(Wire, frozen=True):
    ray_cluster_spec: _RaySpec


class _TasksSpec(Wire, frozen=True):
    tasks: tuple[_Replicas, ...]


class _JobObject(Wire, frozen=True):
    api_version: Name
    kind: Name
    spec: dict[str, Any] = {}
    metadata: ManifestMetadata | None = None


class PodSetTemplate(NamedTuple):
    name: str
    size: int
    template: _CheckedTemplate

    @property
    def annotations(self) -> Mapping[str, Any]:
        return (self.template.metadata or ManifestMetadata()).annotations or {}

    @property
    def pod_set(self) -> PodSet:
        pod = self.template.spec
        if not pod.containers:
            raise ValueError(f"The pod template “{self.name}” has no `containers`.")
        for container in (*pod.init_containers, *pod.containers):
            try:
                if container.requests or container.limits:
                    raise ValueError("`requests` and `limits` belong under `resources`.")
                container.resources.check()
            except ValueError as error:
                raise ValueError(f"In the container “{container.name}”: {error}") from error
        pod.resources.check()
        if devices := [name for name in pod.resources.effective_requests() if "/" in name]:
            raise ValueError(f"Only a container can ask for {devices[0]}, not the pod as a whole.")
        requests = pods.pod_requests(pod)
        placement, written = pods.placement_of(pod), pods.resources_of(pod)
        return make_pod_set(self.name, self.size, requests, placement=placement, pod=written)


class JobManifest(NamedTuple):
    group: str
    metadata: ManifestMetadata
    spec: Mapping[str, Any]
    pods: list[PodSetTemplate]


class Submission(NamedTuple):
    """Describes a job that does not exist yet."""

    pod_sets: tuple[PodSet, ...]
    priority: str = ""  # A class or a number.
    min_pods: int | None = None
    uncounted: frozenset[str] = frozenset()  # Resources that the quota check will not see.


def parse_request(resource: str, quantity: Quantity) -> Decimal:
    """Parse a request. Raise ValueError for what Kubernetes would refuse."""
    if not _RESOURCE_NAME.fullmatch(resource):
        raise ValueError(f"{resource[:60]!r} is not the name of a resource.")
    try:
        amount = parse_quantity(quantity)
    except ValueError as error:
        raise ValueError(f"For {resource}, {error}, such as 2, 500m or 16Gi.") from error
    if amount < 0:
        raise ValueError(f"The request for {resource} is negative.")
    if "/" in resource and amount % 1:
        raise ValueError(f"The request for {resource} must be a whole number.")
    return amount


def make_pod_set(name: str, count: int, requests: Mapping[str, Decimal], **more: Any) -> PodSet:
    """Make a pod set from the requests of one of its pods."""
    totals = {key: min(amount * count, MAX_QUANTITY) for key, amount in sorted(requests.items())}
    return PodSet(name, count, totals, **more)


def read_manifest(document: object) -> JobManifest | None:
    """Read a job, or return None for another kind. Raise ValueError if the job is invalid."""
    if not isinstance(document, dict):
        raise ValueError("This is no Kubernetes object: it needs `apiVersion`, `kind` and `spec`.")
    try:
        job = msgspec.convert(document, _JobObject)
        group = job.api_version.rpartition("/")[0]
        templates = _pod_templates(group, job)
    except msgspec.ValidationError as error:
        kind, fault = str(document.get("kind", "object"))[:60], _in_plain_words(str(error))
        raise ValueError(f"This is no valid {kind}. {fault}.") from error
    if templates is None:
        return None
    if not 0 < len(templates) <= _MAX_POD_SETS:
        raise ValueError(f"It must have from 1 to {_MAX_POD_SETS} pod templates.")
    if not any(template.size for template in templates):
        raise ValueError("It has no pods: every count in it is 0.")
    return JobManifest(group, job.metadata or ManifestMetadata(), job.spec, templates)


def _in_plain_words(fault: str) -> str:
    fault = re.sub(r"`(\w+)(?: \| null)?`", lambda name: TYPE_WORDS.get(name[1], name[0]), fault)
    fault = fault.replace(" - at `$.", " at `")
    return fault.replace("Object contains", "It has the").replace("Object missing", "It lacks the")


def _pod_templates(group: str, job: _JobObject) -> list[PodSetTemplate] | None:
    match group, job.kind:
        case "batch", "Job":
            spec = msgspec.convert(job.spec, _BatchJobSpec)
            return [PodSetTemplate("main", spec.pod_count, spec.template)]
        case "", "Pod":
            template = _CheckedTemplate(msgspec.convert(job.spec, _CheckedPodSpec), job.metadata)
            return [PodSetTemplate("main", 1, template)]
        case "jobset.x-k8s.io", "JobSet":
            templates = []
            for jobs in msgspec.convert(job.spec, _JobSetSpec).replicated_jobs:
                spec = jobs.template.spec
                count = jobs.replicas * spec.pod_count
                templates.append(PodSetTemplate(jobs.name, count, spec.template))
            return templates
        case "ray.io", "RayJob":
            return _ray_templates(msgspec.convert(job.spec, _RayJobSpec).ray_cluster_spec)
        case "ray.io", "RayCluster":
            return _ray_templates(msgspec.convert(job.spec, _RaySpec))
        case "kubeflow.org", kind if kind in _KUBEFLOW:
            specs = (value for field, value in job.spec.items() if field.endswith("ReplicaSpecs"))
            roles = msgspec.convert(next(specs, {}), dict[str, _Replicas]).items()
            return [
                PodSetTemplate(key.lower(), role.replicas, role.template) for key, role in roles
            ]
        case "batch.volcano.sh", "Job":
            tasks = msgspec.convert(job.spec, _TasksSpec).tasks
            return [PodSetTemplate(task.name, task.replicas, task.template) for task in tasks]
    return None


def _ray_templates(cluster: _RaySpec) -> list[PodSetTemplate]:
    templates = [PodSetTemplate("head", 1, cluster.head_group_spec.template)]
    for group in cluster.worker_group_specs:
        count = group.replicas * group.num_of_hosts
        templates.append(PodSetTemplate(group.group_name or "workers", count, group.template))
    return templates
