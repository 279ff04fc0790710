"""Implements Kubernetes' rules for which nodes a pod may use."""

import re
from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct, json
from msgspec.structs import replace

# A requirement of `matchFields` has this key, which no label can have. It is about the node's name.
NODE_NAME_FIELD = ".metadata.name"
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


class Unmodelled(StrEnum):
    """Names a part of a pod's spec that can rule out nodes, and that Queuedeck does not check."""

    POD_AFFINITY = "pod-affinity"
    POD_ANTI_AFFINITY = "pod-anti-affinity"
    TOPOLOGY_SPREAD = "topology-spread"
    HOST_PORTS = "host-ports"
    VOLUMES = "volumes"
    RESOURCE_CLAIMS = "resource-claims"


class Taint(Struct, frozen=True, omit_defaults=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        value = f"={self.value}" if self.value else ""
        return f"{self.key}{value}:{self.effect}"

    @property
    def repels(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")


class Toleration(Struct, frozen=True, omit_defaults=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        operator = "In" if self.operator in ("", "Equal") else self.operator
        return Requirement(taint.key, operator, (self.value,)).matches({taint.key: taint.value})


class Requirement(Struct, frozen=True, omit_defaults=True):
    """Describes one expression of a node affinity or of a label selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if not (value and len(self.values) == 1):
            return False
        if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
            return False
        difference = int(value) - int(self.values[0])
        return {"Gt": difference > 0, "Lt": difference < 0}.get(self.operator, False)


class Placement(Struct, frozen=True, omit_defaults=True):
    """Describes the constraints of a pod's spec on the nodes that it may run on."""

    node_selector: dict[str, str] = {}
    affinity: tuple[tuple[Requirement, ...], ...] = ()  # A node must match one whole term.
    tolerations: tuple[Toleration, ...] = ()
    node_name: str = ""  # The pod passes the scheduler by, and goes to this node.
    unmodelled: tuple[Unmodelled, ...] = ()

    @property
    def selection_key(self) -> bytes:
        """Return a key that is equal for placements that select the same nodes."""
        return json.encode((self.node_selector, self.affinity, self.node_name), order="sorted")

    def tolerates(self, taint: Taint) -> bool:
        if self.node_name and taint.effect == "NoSchedule":
            return True  # Only the scheduler looks at these.
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    def selects(self, labels: Mapping[str, str], name: str = "") -> bool:
        """Tell whether the pod may use the node with these labels and this name."""
        if self.node_name not in ("", name) or not self.node_selector.items() <= labels.items():
            return False
        if not self.affinity:
            return True
        fields = {NODE_NAME_FIELD: name}
        return any(
            all(rule.matches(fields if rule.key in fields else labels) for rule in term)
            for term in self.affinity
            if term  # An empty term matches no node.
        )

    def extended(
        self, node_selector: Mapping[str, str], tolerations: tuple[Toleration, ...]
    ) -> "Placement":
        """Add what a flavor or a RuntimeClass gives a pod. Conflicting labels select no node."""
        if not (node_selector or tolerations):
            return self
        own = self.node_selector
        conflicts = any(own.get(key, value) != value for key, value in node_selector.items())
        return replace(
            self,
            node_selector={**own, **node_selector},
            affinity=((),) if conflicts else self.affinity,
            tolerations=tuple(dict.fromkeys(self.tolerations + tolerations)),
        )
