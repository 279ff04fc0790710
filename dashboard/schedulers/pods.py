"""Reads what a pod requests and where it may run, and never its env, commands or annotations."""

from decimal import Decimal

from dashboard.domain.placement import Placement, Requirement, Toleration
from dashboard.domain.quantity import ZERO, add_up
from dashboard.schedulers.wire import Quantity, Wire, parse_amounts

Amounts = dict[str, Decimal]


class ResourceRequirements(Wire, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}

    def effective_requests(self) -> Amounts:
        """Return the requests. A limit stands in for a missing request."""
        return parse_amounts(self.limits | self.requests)


class Container(Wire, frozen=True):
    resources: ResourceRequirements = ResourceRequirements()
    restart_policy: str = ""


class _NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()


class _NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[_NodeSelectorTerm, ...] = ()


class _NodeAffinity(Wire, frozen=True):
    required_during_scheduling_ignored_during_execution: _NodeSelector = _NodeSelector()


class _Affinity(Wire, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class PodSpec(Wire, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    overhead: dict[str, Quantity] = {}
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()


class PodTemplate(Wire, frozen=True):
    spec: PodSpec = PodSpec()


def pod_requests(pod: PodSpec) -> Amounts:
    """Return the most that the pod needs at any one time, as Kubernetes adds it up."""
    sidecars: Amounts = {}
    phases = []
    for container in pod.init_containers:
        phase = add_up([sidecars, container.resources.effective_requests()])
        phases.append(phase)
        if container.restart_policy == "Always":
            sidecars = phase
    containers = (container.resources.effective_requests() for container in pod.containers)
    peak = add_up([sidecars, *containers])
    for phase in phases:
        peak |= {name: max(amount, peak.get(name, ZERO)) for name, amount in phase.items()}
    for name, amount in pod.resources.effective_requests().items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            peak[name] = amount
    return add_up([peak, parse_amounts(pod.overhead)])


def placement_of(pod: PodSpec) -> Placement:
    required = pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution
    terms = tuple(term.match_expressions for term in required.node_selector_terms)
    return Placement(pod.node_selector, terms, pod.tolerations)
