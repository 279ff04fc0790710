"""A stored Queue's quota. Its weight means nothing to the capacity plugin."""

from decimal import Decimal
from typing import NamedTuple

from dashboard.demo.store import Json
from dashboard.domain.quantity import parse_quantity


class Quota(NamedTuple):
    guarantee: dict[str, Decimal]
    deserved: dict[str, Decimal]
    capability: dict[str, Decimal]


def written_quota(queue: Json) -> dict[str, Json]:
    """The quantities of each field of a Quota."""
    spec = queue.get("spec", {})
    written = spec | {"guarantee": (spec.get("guarantee") or {}).get("resource")}
    return {field: written.get(field) or {} for field in Quota._fields}


def quota_of(queue: Json) -> Quota:
    return Quota._make(
        {resource: parse_quantity(quantity) for resource, quantity in quantities.items()}
        for quantities in written_quota(queue).values()
    )
