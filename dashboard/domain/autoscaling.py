"""Defines what is known of the autoscalers that may add nodes to a cluster."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from msgspec import Struct

from dashboard.domain.placement import Placement, Requirement, Taint

# A cloud provider may set any label of these domains, whether or not a NodePool names it.
_PROVIDERS_DOMAINS = (
    "kubernetes.io",
    "k8s.io",
    "k8s.aws",
    "amazonaws.com",
    "azure.com",
    "google.com",
)
# A device plugin's companions label a node once it has started.
_DISCOVERED_DOMAINS = ("nvidia.com", "amd.com", "karpenter.sh")


class NodePool(Struct, frozen=True, omit_defaults=True):
    """Describes a NodePool of Karpenter."""

    name: str
    requirements: tuple[Requirement, ...] = ()  # They include the labels of its template.
    taints: tuple[Taint, ...] = ()
    exhausted: tuple[str, ...] = ()  # Its nodes have reached its limit of these resources.

    def could_serve(self, placement: Placement, requests: Mapping[str, Decimal]) -> bool:
        if any(requests.get(name) or name in ("cpu", "memory", "nodes") for name in self.exhausted):
            return False
        return any(all(map(self._could_meet, term)) for term in _terms(placement))

    def _could_meet(self, wanted: Requirement) -> bool:
        """Tell whether a new node could have such a label. In doubt, it could."""
        own = [entry for entry in self.requirements if entry.key == wanted.key]
        if not own:
            domain = wanted.key.rpartition("/")[0]
            return wanted.matches({}) or domain.endswith(_PROVIDERS_DOMAINS + _DISCOVERED_DOMAINS)
        listed = next((entry for entry in (wanted, *own) if entry.operator == "In"), None)
        return listed is None or any(
            all(entry.matches({wanted.key: value}) for entry in (wanted, *own))
            for value in listed.values
        )


def _terms(placement: Placement) -> Iterator[Sequence[Requirement]]:
    """Yield each set of requirements that satisfies a pod's selector and affinity."""
    selector = [Requirement(key, "In", (value,)) for key, value in placement.node_selector.items()]
    for term in placement.affinity or ((),):
        yield [*selector, *term]


class Autoscaling(Struct, frozen=True, omit_defaults=True):
    """Describes a cluster's autoscalers. It is false if none was found."""

    has_cluster_autoscaler: bool = False
    # Every node group of the cluster autoscaler is at its maximum. Its status does not tell the
    # labels or sizes of a group's nodes, so one group that can grow counts for any pod.
    is_at_maximum: bool = False
    node_pools: tuple[NodePool, ...] = ()
    forbidden: str = ""  # Queuedeck may not do this, and so cannot rule an autoscaler out.

    def __bool__(self) -> bool:
        return self.has_cluster_autoscaler or bool(self.node_pools)

    def could_add(self, placement: Placement, requests: Mapping[str, Decimal]) -> str:
        """Name the autoscaler that may add a node for such a pod, or return an empty string."""
        if self.has_cluster_autoscaler and not self.is_at_maximum:
            return "the cluster autoscaler"
        for pool in self.node_pools:
            # Clouds let a pod that requests a device tolerate the taint that is named after it.
            taints = (taint for taint in pool.taints if taint.repels and taint.key not in requests)
            if all(map(placement.tolerates, taints)) and pool.could_serve(placement, requests):
                return "the Karpenter autoscaler"
        if self.forbidden:
            return f"an autoscaler (if there is one: Queuedeck may not {self.forbidden})"
        return ""

    def could_add_nodes(self, labels: dict[str, str], resource: str = "cpu") -> bool:
        """Tell whether nodes with these labels and this resource may be added, with any taints."""
        if self.has_cluster_autoscaler and not self.is_at_maximum:
            return True
        requests = {resource: Decimal(1)}
        return any(pool.could_serve(Placement(labels), requests) for pool in self.node_pools)
