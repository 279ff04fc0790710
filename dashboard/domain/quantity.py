"""Kubernetes quantities, as exact decimals in base units (cores, bytes, devices)."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import TypeVar

ZERO = Decimal(0)
ENDLESS = Decimal("Infinity")
LARGEST = Decimal(2**63 - 1)  # Kubernetes and its schedulers saturate here.
NO_QUANTITY = "is not a Kubernetes quantity"

_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40}))"
    r"(?:[eE](?P<exponent>[+-]?\d{1,4})|(?P<suffix>[KMGTPE]i|[numkMGTPE]))?",
    re.ASCII,
)
_FACTORS = {
    **{suffix: Decimal(1000) ** -power for power, suffix in enumerate("mun", 1)},
    **{suffix: Decimal(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Decimal(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
_LARGEST_FIRST = sorted(
    (name for name in _FACTORS if _FACTORS[name] > 1), key=_FACTORS.__getitem__, reverse=True
)

Key = TypeVar("Key")
Values = tuple[Decimal | None, ...]


@lru_cache(maxsize=4096)
def parse_quantity(quantity: str | float) -> Decimal:
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise ValueError(f"{str(quantity)[:40]!r} {NO_QUANTITY}")
    amount = Decimal(match["number"]).scaleb(int(match["exponent"] or 0))
    if match["suffix"]:
        amount *= _FACTORS[match["suffix"]]
    return max(-LARGEST, min(amount, LARGEST))


def as_quantity(resource: str, amount: Decimal) -> str:
    """Exact, and as people write it in a manifest."""
    if amount % 1:
        return f"{(amount * 1000).normalize():f}m"
    # 1024 cores are no `1Ki`. But `8Gi` of GPUs stays so, which shows that it is a slip.
    least = 1 if is_in_bytes(resource) else _FACTORS["M"]
    for suffix in _LARGEST_FIRST if amount else ():
        if _FACTORS[suffix] >= least and not amount % _FACTORS[suffix]:
            return f"{amount // _FACTORS[suffix]:.0f}{suffix}"
    return str(int(amount))


def is_in_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def add_into(total: dict[Key, Decimal], amounts: Mapping[Key, Decimal]) -> None:
    for key, amount in amounts.items():
        total[key] = total.get(key, ZERO) + amount


def add_up(amounts: Iterable[Mapping[Key, Decimal]]) -> dict[Key, Decimal]:
    total: dict[Key, Decimal] = {}
    for each in amounts:
        add_into(total, each)
    return total


def add_values(rows: Iterable[Values]) -> Values:
    """Column by column. A sum with an unknown in it is unknown."""
    return tuple(
        None if None in column else sum(column, ZERO) for column in zip(*rows, strict=True)
    )


def as_number(amount: Decimal) -> int | float:
    """For JSON. Whole amounts stay exact at any size."""
    return int(amount) if amount == amount.to_integral_value() else float(amount)
