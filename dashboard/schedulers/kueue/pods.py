"""What a pod asks for, and where it may run. Its env, commands and annotations are never read."""

from decimal import Decimal

from dashboard.domain.placement import Placement, Requirement, Toleration
from dashboard.domain.quantity import ZERO, add_up, parse_quantity
from dashboard.domain.records import FlavorRecord
from dashboard.schedulers.kueue.wire import Quantity, Wire

Amounts = dict[str, Decimal]


class _Resources(Wire, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}

    def asked(self) -> Amounts:
        """A limit stands in for a missing request."""
        return _parsed(self.limits | self.requests)


class _Container(Wire, frozen=True):
    resources: _Resources = _Resources()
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
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resources: _Resources = _Resources()
    overhead: dict[str, Quantity] = {}
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()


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
    return add_up([peak, _parsed(pod.overhead)])


def placement_of(pod: PodSpec) -> Placement:
    required = pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution
    terms = tuple(term.match_expressions for term in required.node_selector_terms)
    return Placement(pod.node_selector, terms, pod.tolerations)


def suits(flavor: FlavorRecord, placement: Placement) -> bool:
    """Kueue compares only the label keys that the flavor has, and adds the flavor's tolerations."""
    labels = flavor.node_labels
    tolerations = placement.tolerations + flavor.tolerations
    tolerated = all(
        any(toleration.tolerates(taint) for toleration in tolerations)
        for taint in flavor.taints
        if taint.repels
    )
    selected = all(
        labels.get(key, value) == value for key, value in placement.node_selector.items()
    )
    in_affinity = not placement.affinity or any(
        all(requirement.matches(labels) for requirement in term if requirement.key in labels)
        for term in placement.affinity
    )
    return tolerated and selected and in_affinity


def _parsed(quantities: dict[str, Quantity]) -> Amounts:
    return {name: parse_quantity(quantity) for name, quantity in quantities.items()}
