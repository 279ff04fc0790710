"""What all schedulers share in reading and wording an edit of quota or priority."""

from collections.abc import Collection, Mapping
from decimal import Decimal
from difflib import get_close_matches

from dashboard.domain.edits import BadField
from dashboard.domain.quantity import LARGEST, as_quantity, is_in_bytes
from dashboard.domain.units import parse_amount, say_all

NONE = "none"
EVICTS_NOBODY = (
    "Lowering quota evicts nobody by itself: what runs keeps what it holds until it ends."
)
_MOST_NAMED = 12


def read_amount(field: str, resource: str, text: str) -> Decimal:
    try:
        amount = parse_amount(resource, text)
    except ValueError:
        examples = (
            "64Gi or 2 TiB" if is_in_bytes(resource) else "8 or 500m" if resource == "cpu" else "8"
        )
        raise BadField(
            field, f"That is no amount of {resource}. Write one such as {examples}."
        ) from None
    if amount < 0:
        raise BadField(field, "It cannot be negative.")
    if amount >= LARGEST:
        raise BadField(field, "That is more than Kubernetes can count.")
    if amount % (Decimal("0.001") if resource == "cpu" else 1):
        unit = "thousandths" if resource == "cpu" else "whole units"
        raise BadField(field, f"{resource} is counted in {unit}, and that is {amount:f}.")
    return amount


def read_values(
    resource: str, values: Mapping[str, str | None], fields: Collection[str]
) -> dict[str, str | None]:
    """In the order of `fields`, and each as Kubernetes would write it."""
    for name in values:
        if name not in fields:
            raise BadField(name, f"This queue has no such setting. It has {say_all(fields)}.")
    return {
        name: None if text is None else as_quantity(resource, read_amount(name, resource, text))
        for name in fields
        if name in values
        for text in [values[name]]
    }


def require_known(field: str, name: str | None, known: Collection[str], lack: str) -> str:
    """`lack` takes the name, and says that there is no such thing."""
    if name and name in known:
        return name
    start = lack.format(name) if name else "Name one."
    if near := get_close_matches(name or "", known, 1):
        raise BadField(field, f"{start} Did you mean {near[0]}?")
    some = sorted(known)[:_MOST_NAMED] + ["more"] * (len(known) > _MOST_NAMED)
    raise BadField(field, f"{start} There is {say_all(some) or 'none'}.")


def say_values(values: Mapping[str, str | None]) -> str:
    """Beside a setting that names the fields."""
    if len(values) == 1:
        return next(iter(values.values())) or NONE
    return ", ".join(f"{name} {text or NONE}" for name, text in values.items())
