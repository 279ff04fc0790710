"""Implements Kubernetes' rules for which nodes a pod may use."""

from collections.abc import Mapping

from msgspec import Struct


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
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return {"Gt": difference > 0, "Lt": difference < 0}.get(self.operator, False)


class Placement(Struct, frozen=True, omit_defaults=True):
    """Describes the constraints of a pod's spec on the nodes that it may run on."""

    node_selector: dict[str, str] = {}
    affinity: tuple[tuple[Requirement, ...], ...] = ()  # A node must match one whole term.
    tolerations: tuple[Toleration, ...] = ()

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)

    def selects(self, labels: Mapping[str, str]) -> bool:
        terms = (all(requirement.matches(labels) for requirement in term) for term in self.affinity)
        return self.node_selector.items() <= labels.items() and (not self.affinity or any(terms))
