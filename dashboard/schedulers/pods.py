"""Reads what a pod requests and where it may run, and never its env, commands or annotations."""

from decimal import Decimal

from msgspec.structs import replace

from dashboard.domain.placement import (
    NODE_NAME_FIELD,
    Placement,
    Requirement,
    Toleration,
    Unmodelled,
)
from dashboard.domain.quantity import ZERO, add_into, add_up
from dashboard.domain.workloads import ContainerResources, PodResources
from dashboard.kube.kinds import Name
from dashboard.schedulers.wire import Quantity, Wire, parse_amounts

Amounts = dict[str, Decimal]


class ResourceRequirements(Wire, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}

    def effective_requests(self) -> Amounts:
        """Return the requests. A limit stands in for a missing request."""
        return parse_amounts(self.limits | self.requests)


class _Present(Wire, frozen=True):
    """Stands for an object of which it only matters that it is there."""


class _Port(Wire, frozen=True):
    host_port: int | None = None


class Container(Wire, frozen=True):
    resources: ResourceRequirements = ResourceRequirements()
    restart_policy: str = ""
    ports: tuple[_Port, ...] | None = None


class _NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] | None = None  # The only field is the node's name.

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        on_name = (replace(rule, key=NODE_NAME_FIELD) for rule in self.match_fields or ())
        return (*self.match_expressions, *on_name)


class _NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[_NodeSelectorTerm, ...] = ()


class _NodeAffinity(Wire, frozen=True):
    required_during_scheduling_ignored_during_execution: _NodeSelector = _NodeSelector()


class _PodAffinity(Wire, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[_Present, ...] | None = None

    def __bool__(self) -> bool:
        return bool(self.required_during_scheduling_ignored_during_execution)


class _Affinity(Wire, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class _SpreadConstraint(Wire, frozen=True):
    when_unsatisfiable: str = ""


class _PodVolume(Wire, frozen=True):
    persistent_volume_claim: _Present | None = None
    ephemeral: _Present | None = None


class _PodResourceClaim(Wire, frozen=True):
    resource_claim_template_name: Name | None = None


class PodSpec(Wire, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: dict[str, Quantity] = {}
    runtime_class_name: Name | None = None
    resource_claims: tuple[_PodResourceClaim, ...] | None = None
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()
    node_name: Name | None = None
    host_network: bool | None = None
    topology_spread_constraints: tuple[_SpreadConstraint, ...] | None = None
    volumes: tuple[_PodVolume, ...] | None = None
    termination_grace_period_seconds: int | None = None


class PodTemplate(Wire, frozen=True):
    spec: PodSpec = PodSpec()


def resources_of(pod: PodSpec) -> PodResources:
    init_containers = (
        _parsed(container.resources, is_init=True, is_sidecar=container.restart_policy == "Always")
        for container in pod.init_containers
    )
    return PodResources(
        (*init_containers, *(_parsed(container.resources) for container in pod.containers)),
        _parsed(pod.resources),
        parse_amounts(pod.overhead),
        pod.runtime_class_name or "",
        tuple(claim.resource_claim_template_name or "" for claim in pod.resource_claims or ()),
    )


def _parsed(resources: ResourceRequirements, **role: bool) -> ContainerResources:
    return ContainerResources(
        parse_amounts(resources.requests), parse_amounts(resources.limits), **role
    )


def pod_requests(pod: PodSpec) -> Amounts:
    return total_requests(resources_of(pod))


def total_requests(pod: PodResources) -> Amounts:
    """Return the most that the pod needs at any one time, as Kubernetes adds it up.

    A limit stands in for a missing request."""
    running: Amounts = {}
    init_peak: Amounts = {}  # An init container runs beside the sidecars that come before it.
    for container in pod.containers:
        requests = container.limits | container.requests
        if container.is_sidecar or not container.is_init:
            add_into(running, requests)
            continue
        for name, amount in requests.items():
            init_peak[name] = max(running.get(name, ZERO) + amount, init_peak.get(name, ZERO))
    peak = running | {name: max(init_peak[name], running.get(name, ZERO)) for name in init_peak}
    for name, amount in (pod.pod_level.limits | pod.pod_level.requests).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            peak[name] = amount
    return add_up([peak, pod.overhead])


def total_limits(pod: PodResources) -> Amounts:
    """Add up the limits in the same way, without the overhead."""
    containers = tuple(replace(container, requests={}) for container in pod.containers)
    return total_requests(PodResources(containers, replace(pod.pod_level, requests={})))


def placement_of(pod: PodSpec) -> Placement:
    required = pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution
    terms = tuple(term.requirements for term in required.node_selector_terms)
    node_name = pod.node_name or ""
    return Placement(pod.node_selector, terms, pod.tolerations, node_name, _unmodelled_in(pod))


def _unmodelled_in(pod: PodSpec) -> tuple[Unmodelled, ...]:
    containers = (*pod.init_containers, *pod.containers)
    ports = (port for container in containers for port in container.ports or ())
    spreads = (rule.when_unsatisfiable for rule in pod.topology_spread_constraints or ())
    claims = (volume.persistent_volume_claim or volume.ephemeral for volume in pod.volumes or ())
    found = {
        Unmodelled.POD_AFFINITY: pod.affinity.pod_affinity,
        Unmodelled.POD_ANTI_AFFINITY: pod.affinity.pod_anti_affinity,
        Unmodelled.TOPOLOGY_SPREAD: "DoNotSchedule" in spreads,
        Unmodelled.HOST_PORTS: any(port.host_port or pod.host_network for port in ports),
        Unmodelled.VOLUMES: any(claims),
        Unmodelled.RESOURCE_CLAIMS: pod.resource_claims,
    }
    return tuple(constraint for constraint, is_there in found.items() if is_there)
