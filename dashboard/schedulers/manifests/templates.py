"""Reads the pod templates of a manifest, and refuses what Kubernetes would refuse in them."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from dashboard.domain.placement import Placement
from dashboard.domain.quantity import MAX_QUANTITY, parse_quantity
from dashboard.domain.workloads import PodResources, PodSet
from dashboard.kube.kinds import Name
from dashboard.schedulers import pods
from dashboard.schedulers.wire import Count, Quantity, Wire

_RESOURCE_NAME = re.compile(r"[A-Za-z0-9][\w./-]{0,300}", re.ASCII)


class ManifestMetadata(Wire, frozen=True):
    name: Name | None = None
    namespace: Name | None = None
    labels: dict[str, Name] | None = None
    annotations: dict[str, Any] | None = None

    def label(self, key: str) -> str:
        return (self.labels or {}).get(key, "")

    def annotation(self, key: str) -> str:
        value = (self.annotations or {}).get(key)
        return "" if value is None else str(value)


class CheckedResources(pods.ResourceRequirements, frozen=True, forbid_unknown_fields=True):
    """Refuses a misspelt or misplaced field, which would otherwise read as requesting nothing."""

    claims: Any = None

    def check(self) -> None:
        requests = {name: parse_request(name, quantity) for name, quantity in self.requests.items()}
        limits = {name: parse_request(name, quantity) for name, quantity in self.limits.items()}
        for name, amount in requests.items():
            if amount > limits.get(name, amount):
                raise ValueError(f"The request for {name} is above its limit.")


class CheckedContainer(pods.Container, frozen=True):
    name: Name = ""
    resources: CheckedResources = CheckedResources()
    requests: Any = None
    limits: Any = None


class CheckedPodSpec(pods.PodSpec, frozen=True):
    containers: tuple[CheckedContainer, ...] = ()
    init_containers: tuple[CheckedContainer, ...] = ()
    resources: CheckedResources = CheckedResources()
    priority_class_name: Name = ""
    scheduler_name: Name = ""
    active_deadline_seconds: Count | None = None


class CheckedTemplate(Wire, frozen=True):
    spec: CheckedPodSpec
    metadata: ManifestMetadata | None = None


class PodSetTemplate(NamedTuple):
    name: str
    size: int
    template: CheckedTemplate
    min_size: int | None = None  # This many must start together. None stands for all.

    @property
    def metadata(self) -> ManifestMetadata:
        return self.template.metadata or ManifestMetadata()

    @property
    def minimum(self) -> int:
        return self.size if self.min_size is None else self.min_size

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
        return make_pod_set(self.name, self.size, pods.resources_of(pod), pods.placement_of(pod))


class JobPods(NamedTuple):
    """Describes the pods that a job's controller or operator makes of its spec."""

    templates: Sequence[PodSetTemplate]
    copies: int = 1  # A Deployment's replicas and a LeaderWorkerSet's groups each have them all.
    assumptions: Sequence[str] = ()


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


def make_pod_set(name: str, count: int, pod: PodResources, placement: Placement) -> PodSet:
    """Make a pod set from the resources of one of its pods."""
    requests = sorted(pods.total_requests(pod).items())
    totals = {resource: min(amount * count, MAX_QUANTITY) for resource, amount in requests}
    return PodSet(name, count, totals, placement, pod=pod)
