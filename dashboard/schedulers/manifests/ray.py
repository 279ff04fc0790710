"""Works out the pods that KubeRay makes of a RayCluster, a RayJob or a RayService."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from msgspec import convert
from msgspec.structs import replace

from dashboard.kube.kinds import Name
from dashboard.schedulers.manifests.templates import (
    CheckedContainer,
    CheckedPodSpec,
    CheckedResources,
    CheckedTemplate,
    JobPods,
    ManifestMetadata,
    PodSetTemplate,
    parse_request,
)
from dashboard.schedulers.wire import Count, Wire

GROUP = "ray.io"
# These are KubeRay's defaults, which Kueue has copies of.
_SUBMITTER = CheckedContainer(
    CheckedResources({"cpu": "500m", "memory": "200Mi"}, {"cpu": "1", "memory": "1Gi"})
)
_AUTOSCALER = CheckedResources(
    {"cpu": "500m", "memory": "512Mi"}, {"cpu": "500m", "memory": "512Mi"}
)
_REDIS_CLEANUP = {"cpu": "200m", "memory": "256Mi"}


class _HeadGroup(Wire, frozen=True):
    template: CheckedTemplate


class _WorkerGroup(Wire, frozen=True):
    template: CheckedTemplate
    group_name: Name = "workers"
    replicas: Count | None = None
    min_replicas: Count | None = None
    max_replicas: Count | None = None
    num_of_hosts: Count = 1
    suspend: bool = False

    @property
    def has_no_size(self) -> bool:
        return (self.replicas, self.min_replicas, self.max_replicas) == (None, None, None)

    @property
    def stored_replicas(self) -> int:
        """Return `replicas` with the CRD's default of 0, or 1 for a group that gives no size."""
        return 1 if self.has_no_size else self.replicas or 0

    @property
    def desired_replicas(self) -> int:
        if self.suspend:
            return 0
        at_least = max(self.stored_replicas, self.min_replicas or 0)
        return at_least if self.max_replicas is None else min(at_least, self.max_replicas)


class _AutoscalerOptions(Wire, frozen=True):
    resources: CheckedResources | None = None


class _RayClusterSpec(Wire, frozen=True):
    head_group_spec: _HeadGroup
    worker_group_specs: tuple[_WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _AutoscalerOptions | None = None
    gcs_fault_tolerance_options: dict[str, Any] | None = None


class _RayJobSpec(Wire, frozen=True):
    ray_cluster_spec: _RayClusterSpec
    submission_mode: Literal["K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"] = (
        "K8sJobMode"
    )
    submitter_pod_template: CheckedTemplate | None = None


class _RayServiceSpec(Wire, frozen=True):
    ray_cluster_config: _RayClusterSpec


class Counting(NamedTuple):
    """Says what to count. The defaults give the pods that KubeRay really makes."""

    autoscaler: bool = True
    sidecar_submitter: bool = True
    redis_cleanup: bool = False  # The head then stands for the Job that cleans up after it too.
    replica_bounds: bool = True  # `minReplicas`, `maxReplicas` and `suspend` outrank `replicas`.


_AS_KUBERAY = Counting()


def _read(kind: str, spec: Mapping[str, Any]) -> _RayJobSpec:
    """Read any of the three kinds as a RayJob. The other two have no submitter."""
    if kind == "RayCluster":
        return _RayJobSpec(convert(spec, _RayClusterSpec), "HTTPMode")
    if kind == "RayService":
        return _RayJobSpec(convert(spec, _RayServiceSpec).ray_cluster_config, "HTTPMode")
    if spec.get("clusterSelector") and "rayClusterSpec" not in spec:
        raise ValueError("It runs on a RayCluster that exists already, so it joins no queue.")
    return convert(spec, _RayJobSpec)


def has_autoscaling(kind: str, spec: Mapping[str, Any]) -> bool:
    return _read(kind, spec).ray_cluster_spec.enable_in_tree_autoscaling


def as_written(kind: str, spec: Mapping[str, Any]) -> list[PodSetTemplate]:
    """Return the head and the `replicas` of each worker group, with nothing added."""
    cluster = _read(kind, spec).ray_cluster_spec
    templates = [PodSetTemplate("head", 1, cluster.head_group_spec.template)]
    for group in cluster.worker_group_specs:
        count = 1 if group.replicas is None else group.replicas
        templates.append(PodSetTemplate(group.group_name, count, group.template))
    return templates


def pods_of(
    kind: str, spec: Mapping[str, Any], metadata: ManifestMetadata, counting: Counting = _AS_KUBERAY
) -> JobPods:
    job = _read(kind, spec)
    cluster = job.ray_cluster_spec
    head, assumptions = _head(job, metadata, counting)
    templates = [PodSetTemplate("head", 1, head)]
    for group in cluster.worker_group_specs:
        replicas = group.desired_replicas if counting.replica_bounds else group.stored_replicas
        fewest = replicas
        if cluster.enable_in_tree_autoscaling:
            fewest = min(replicas, group.min_replicas or 0)
        hosts, name = max(1, group.num_of_hosts), group.group_name
        templates.append(PodSetTemplate(name, replicas * hosts, group.template, fewest * hosts))
        if group.has_no_size:
            assumptions.append(f"The worker group “{name}” gives no size, and is counted as 1.")
    if cluster.enable_in_tree_autoscaling:
        assumptions.append("It is judged at its first size. Ray's autoscaler may add workers.")
    if job.submission_mode == "K8sJobMode":
        default = CheckedTemplate(CheckedPodSpec(containers=(_SUBMITTER,)))
        templates.append(PodSetTemplate("submitter", 1, job.submitter_pod_template or default))
        if job.submitter_pod_template is None:
            assumptions.append(
                "KubeRay adds a submitter pod, with 500m of cpu and 200Mi of memory."
            )
    return JobPods(templates, assumptions=assumptions)


def _head(
    job: _RayJobSpec, metadata: ManifestMetadata, counting: Counting
) -> tuple[CheckedTemplate, list[str]]:
    """Return the head's template with its added containers, and a sentence for each default."""
    cluster, assumptions = job.ray_cluster_spec, []
    head = cluster.head_group_spec.template
    containers = list(head.spec.containers)
    if not containers:
        return head, []
    is_fault_tolerant = metadata.annotation("ray.io/ft-enabled").lower() == "true"
    is_fault_tolerant |= cluster.gcs_fault_tolerance_options is not None
    if is_fault_tolerant and counting.redis_cleanup:
        containers[0] = _with_redis_cleanup(containers[0])
    if cluster.enable_in_tree_autoscaling and counting.autoscaler:
        given = (cluster.autoscaler_options or _AutoscalerOptions()).resources
        containers.append(CheckedContainer(given or _AUTOSCALER, name="autoscaler"))
        if given is None:
            assumptions.append(
                "KubeRay adds the autoscaler to the head, with 500m of cpu and 512Mi of memory."
            )
    if job.submission_mode == "SidecarMode" and counting.sidecar_submitter:
        containers.append(_SUBMITTER)
        assumptions.append(
            "KubeRay adds the submitter to the head, with 500m of cpu and 200Mi of memory."
        )
    return replace(head, spec=replace(head.spec, containers=tuple(containers))), assumptions


def _with_redis_cleanup(container: CheckedContainer) -> CheckedContainer:
    """Raise the requests to those of the cleanup Job. As in Kueue, no limit stands in for one."""
    requests = dict(container.resources.requests)
    for resource, least in _REDIS_CLEANUP.items():
        if parse_request(resource, requests.get(resource, 0)) < parse_request(resource, least):
            requests[resource] = least
    return replace(container, resources=replace(container.resources, requests=requests))
