"""What a pod asks for, and where it may run. Its env, commands and annotations are never read."""

from decimal import Decimal

from dashboard.domain.placement import Placement, Requirement, Toleration
from dashboard.domain.quantity import ZERO, add_up
from dashboard.schedulers.wire import Quantity, Wire, parse_amounts

Amounts = dict[str, Decimal]


class Resources(Wire, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}

    def asked(self) -> Amounts:
        """A limit stands in for a missing request."""
        return parse_amounts(self.limits | self.requests)


class Container(Wire, frozen=True):
    resources: Resources = Resources()
    restart_policy: str = ""


class _Term(Wire, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()


class _NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(Wire, frozen=True):
    required_during_scheduling_ignored_during_execution: _NodeSelector = _NodeSelector()


class _Affinity(Wire, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class PodSpec(Wire, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, Quantity] = {}
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()


class PodTemplate(Wire, frozen=True):
    spec: PodSpec = PodSpec()


def pod_requests(pod: PodSpec) -> Amounts:
    """The most that the pod needs at any one time, as Kubernetes adds it up."""
    sidecars: Amounts = {}
    phases = []
    for container in pod.init_containers:
        phase = add_up([sidecars, container.resources.asked()])
        phases.append(phase)
        if container.restart_policy == "Always":
            sidecars = phase
    peak = add_up([sidecars, *(container.resources.asked() for container in pod.containers)])
    for phase in phases:
        peak |= {name: max(amount, peak.get(name, ZERO)) for name, amount in phase.items()}
    for name, amount in pod.resources.asked().items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            peak[name] = amount
    return add_up([peak, parse_amounts(pod.overhead)])


def placement_of(pod: PodSpec) -> Placement:
    required = pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution
    terms = tuple(term.match_expressions for term in required.node_selector_terms)
    return Placement(pod.node_selector, terms, pod.tolerations)
