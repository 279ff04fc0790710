"""Amounts as people say them."""

from decimal import Decimal
from typing import NamedTuple

_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


class Unit(NamedTuple):
    size: int
    singular: str
    plural: str

    @property
    def is_bytes(self) -> bool:
        return self.plural in _BYTE_UNITS

    def number(self, amount: Decimal) -> str:
        """Exact, except that bytes are rounded. What is not zero never reads as zero."""
        scaled = amount / self.size
        decimals = 3 if self.size == 1 else 2 if scaled < 10 else 1
        text = f"{scaled:,.{decimals}f}".rstrip("0").rstrip(".")
        return "<0.01" if text == "0" and amount else text

    def say(self, amount: Decimal) -> str:
        name = self.singular if amount == self.size else self.plural
        return f"{self.number(amount)} {name}".rstrip()


def unit_for(resource: str, amount: Decimal) -> Unit:
    """Only Kubernetes' own resources and GPUs have a known unit; the rest are plain counts."""
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        power = min((max(int(amount), 1).bit_length() - 1) // 10, len(_BYTE_UNITS) - 1)
        return Unit(1024**power, _BYTE_UNITS[power], _BYTE_UNITS[power])
    if resource == "cpu":
        return Unit(1, "core", "cores")
    if resource == "pods":
        return Unit(1, "pod", "pods")
    if resource.rpartition("/")[2] == "gpu":
        return Unit(1, "GPU", "GPUs")
    return Unit(1, "", "")


def say_amount(resource: str, amount: Decimal) -> str:
    """Understood with no resource beside it: "12 GPUs", "1.5 TiB", "3 example.com/licence"."""
    unit = unit_for(resource, amount)
    speaks_for_itself = resource == "memory" or unit.plural in ("cores", "pods", "GPUs")
    return unit.say(amount) if speaks_for_itself else f"{unit.say(amount)} {resource}"
