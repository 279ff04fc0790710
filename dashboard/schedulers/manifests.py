"""A job's manifest as someone has typed it: its pods, and the marks that name a queue."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from dashboard.domain.quantity import MAX_QUANTITY, parse_quantity
from dashboard.domain.workloads import PodSet
from dashboard.kube.kinds import Name
from dashboard.schedulers.pods import Container, PodSpec, Resources, placement_of, pod_requests
from dashboard.schedulers.wire import TYPE_WORDS, Count, Quantity, Wire

KINDS = "Job, JobSet, Pod, RayJob, RayCluster, a Kubeflow training job or a Volcano Job"
RESOURCE_NAME = re.compile(r"[A-Za-z0-9][\w./-]{0,300}", re.ASCII)
_MAX_POD_SETS = 64
_KUBEFLOW = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")


class ManifestMetadata(Wire, frozen=True):
    namespace: Name | None = None
    labels: dict[str, Name] | None = None
    annotations: dict[str, Any] | None = None


class _Resources(Resources, frozen=True, forbid_unknown_fields=True):
    """A misspelt or misplaced field would read as asking for nothing."""

    claims: Any = None

    def check(self) -> None:
        requests, limits = (
            {name: request_of(name, each) for name, each in given.items()}
            for given in (self.requests, self.limits)
        )
        for name, amount in requests.items():
            if amount > limits.get(name, amount):
                raise ValueError(f"The request for {name} is above its limit.")


class _Container(Container, frozen=True):
    name: Name = ""
    resources: _Resources = _Resources()
    requests: Any = None
    limits: Any = None


class _NamedPodSpec(PodSpec, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resources: _Resources = _Resources()
    priority_class_name: Name = ""


class Template(Wire, frozen=True):
    spec: _NamedPodSpec
    metadata: ManifestMetadata | None = None


class _Replicas(Wire, frozen=True):
    template: Template
    name: Name = "main"
    group_name: Name = ""
    replicas: Count = 1
    num_of_hosts: Count = 1


class _JobSpec(Wire, frozen=True):
    template: Template
    parallelism: Count = 1
    completions: Count | None = None

    @property
    def pods(self) -> int:
        return (
            self.parallelism
            if self.completions is None
            else min(self.parallelism, self.completions)
        )


class _JobTemplate(Wire, frozen=True):
    spec: _JobSpec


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


class _Object(Wire, frozen=True):
    api_version: Name
    kind: Name
    spec: dict[str, Any] = {}
    metadata: ManifestMetadata | None = None


class PodGroupTemplate(NamedTuple):
    name: str
    size: int
    template: Template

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
        if devices := [name for name in pod.resources.asked() if "/" in name]:
            raise ValueError(f"Only a container can ask for {devices[0]}, not the pod as a whole.")
        return pod_set_of(self.name, self.size, pod_requests(pod), placement=placement_of(pod))


class JobManifest(NamedTuple):
    group: str
    metadata: ManifestMetadata
    spec: Mapping[str, Any]
    pods: list[PodGroupTemplate]


class Submission(NamedTuple):
    """A job that does not exist yet."""

    pod_sets: tuple[PodSet, ...]
    priority: str = ""  # A class or a number.
    fewest_pods: int | None = None
    unbooked: frozenset[str] = frozenset()  # Resources that the quota check will not see.


def request_of(resource: str, quantity: Quantity) -> Decimal:
    """Raises ValueError for what Kubernetes would refuse."""
    if not RESOURCE_NAME.fullmatch(resource):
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


def pod_set_of(name: str, count: int, requests: Mapping[str, Decimal], **more: Any) -> PodSet:
    """`requests` are those of one pod."""
    totals = {each: min(amount * count, MAX_QUANTITY) for each, amount in sorted(requests.items())}
    return PodSet(name, count, totals, **more)


def read_manifest(document: object) -> JobManifest | None:
    """None for an object that is no job. Raises ValueError."""
    if not isinstance(document, dict):
        raise ValueError("This is no Kubernetes object: it needs `apiVersion`, `kind` and `spec`.")
    try:
        found = msgspec.convert(document, _Object)
        group = found.api_version.rpartition("/")[0]
        pods = _pods(group, found)
    except msgspec.ValidationError as error:
        kind, fault = str(document.get("kind", "object"))[:60], _in_plain_words(str(error))
        raise ValueError(f"This is no valid {kind}. {fault}.") from error
    if pods is None:
        return None
    if not 0 < len(pods) <= _MAX_POD_SETS:
        raise ValueError(f"It must have from 1 to {_MAX_POD_SETS} pod templates.")
    if not any(each.size for each in pods):
        raise ValueError("It has no pods: every count in it is 0.")
    return JobManifest(group, found.metadata or ManifestMetadata(), found.spec, pods)


def _in_plain_words(fault: str) -> str:
    fault = re.sub(r"`(\w+)(?: \| null)?`", lambda name: TYPE_WORDS.get(name[1], name[0]), fault)
    return (
        fault.replace(" - at `$.", " at `")
        .replace("Object contains", "It has the")
        .replace("Object missing", "It lacks the")
    )


def _pods(group: str, found: _Object) -> list[PodGroupTemplate] | None:
    spec = found.spec
    match group, found.kind:
        case "batch", "Job":
            job = msgspec.convert(spec, _JobSpec)
            return [PodGroupTemplate("main", job.pods, job.template)]
        case "", "Pod":
            return [
                PodGroupTemplate(
                    "main", 1, Template(msgspec.convert(spec, _NamedPodSpec), found.metadata)
                )
            ]
        case "jobset.x-k8s.io", "JobSet":
            return [
                PodGroupTemplate(
                    each.name, each.replicas * each.template.spec.pods, each.template.spec.template
                )
                for each in msgspec.convert(spec, _JobSetSpec).replicated_jobs
            ]
        case "ray.io", "RayJob":
            return _ray_pods(msgspec.convert(spec, _RayJobSpec).ray_cluster_spec)
        case "ray.io", "RayCluster":
            return _ray_pods(msgspec.convert(spec, _RaySpec))
        case "kubeflow.org", kind if kind in _KUBEFLOW:
            given: object = next(
                (spec[field] for field in spec if field.endswith("ReplicaSpecs")), {}
            )
            roles = msgspec.convert(given, dict[str, _Replicas])
            return [
                PodGroupTemplate(name.lower(), each.replicas, each.template)
                for name, each in roles.items()
            ]
        case "batch.volcano.sh", "Job":
            tasks = msgspec.convert(spec, _TasksSpec).tasks
            return [PodGroupTemplate(each.name, each.replicas, each.template) for each in tasks]
    return None


def _ray_pods(cluster: _RaySpec) -> list[PodGroupTemplate]:
    return [
        PodGroupTemplate("head", 1, cluster.head_group_spec.template),
        *(
            PodGroupTemplate(
                each.group_name or "workers", each.replicas * each.num_of_hosts, each.template
            )
            for each in cluster.worker_group_specs
        ),
    ]
