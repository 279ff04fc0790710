"""Queues, from the wire to records."""

from decimal import Decimal

from msgspec import Raw, json

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Bounds, Holding, Level, QueueRecord, Reported
from dashboard.kube.kinds import Name
from dashboard.schedulers.wire import Count, Metadata, Quantity, Wire, parse_amounts

Quantities = dict[str, Quantity]


class _Annotations(Wire, frozen=True, rename={"closed_by_parent": "volcano.sh/closed-by-parent"}):
    closed_by_parent: str = ""


class _Metadata(Metadata, frozen=True):
    annotations: _Annotations | None = None


class _Guarantee(Wire, frozen=True):
    resource: Quantities | None = None


class _Spec(Wire, frozen=True):
    parent: Name = ""
    weight: Count = 1
    priority: int | None = None
    reclaimable: bool | None = None
    guarantee: _Guarantee | None = None
    deserved: Quantities | None = None
    capability: Quantities | None = None


class _Status(Wire, frozen=True):
    state: Name = ""
    allocated: Quantities | None = None  # From v1.7.
    # Up to v1.10, with zeroes left out.
    pending: Count = 0
    inqueue: Count = 0
    running: Count = 0
    unknown: Count = 0


class _Queue(Wire, frozen=True):
    metadata: _Metadata
    spec: _Spec | None = None
    status: _Status | None = None


_decode = json.Decoder(_Queue).decode


def parse_queue(raw: bytes | Raw) -> QueueRecord:
    queue = _decode(raw)
    metadata, spec = queue.metadata, queue.spec or _Spec()
    written = {
        "guarantee": (spec.guarantee or _Guarantee()).resource or {},
        "deserved": spec.deserved or {},
        "capability": spec.capability or {},
    }
    policies = {
        **{
            field: ", ".join(f"{name} {quantity}" for name, quantity in sorted(quantities.items()))
            for field, quantities in written.items()
        },
        "weight": spec.weight,
        "priority": spec.priority,
        "reclaimable": {True: "true", False: "false", None: ""}[spec.reclaimable],
    }
    return QueueRecord(
        level=Level.CLUSTER_QUEUE,  # Until another names it as its parent.
        name=metadata.name,
        uid=metadata.uid,
        parent=spec.parent,
        created_at=metadata.creation_timestamp,
        terminating=metadata.deletion_timestamp is not None,
        bounds=_bounds(*map(_amounts, written.values())),
        weight=spec.weight,
        follows_parent=(metadata.annotations or _Annotations()).closed_by_parent == "true",
        policies={
            field: str(value) for field, value in policies.items() if value not in (None, "")
        },
        reported=_reported(queue.status or _Status()),
    )


def _amounts(quantities: Quantities) -> dict[str, Decimal]:
    return {name: max(ZERO, amount) for name, amount in parse_amounts(quantities).items()}


def _bounds(
    guarantee: dict[str, Decimal], deserved: dict[str, Decimal], capability: dict[str, Decimal]
) -> tuple[Bounds, ...]:
    # To Volcano a cpu or memory of 0 is no limit, and any other 0 is one.
    limits = {
        name: amount
        for name, amount in capability.items()
        if amount or name not in ("cpu", "memory")
    }
    return tuple(
        Bounds(name, deserved.get(name), limits.get(name), guarantee.get(name, ZERO))
        for name in sorted({*guarantee, *deserved, *capability})
        if name != "pods"  # Volcano ignores it.
    )


def _reported(status: _Status) -> Reported:
    counts = status.pending, status.inqueue, status.running + status.unknown
    pending, reserved, admitted = counts if any(counts) else (None, None, None)
    allocated = tuple(
        Holding(None, *each) for each in sorted(_amounts(status.allocated or {}).items())
    )
    return Reported(
        state=status.state,
        pending=pending,
        reserved=reserved,
        admitted=admitted,
        allocated=None if status.allocated is None else allocated,
    )
