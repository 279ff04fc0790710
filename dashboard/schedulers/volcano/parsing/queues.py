"""Queues, from the wire to records."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, json
from msgspec.structs import asdict, replace

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Allocation, Level, QueueRecord, ReportedStatus, ResourceBounds
from dashboard.domain.records import storable
from dashboard.kube.kinds import Name
from dashboard.schedulers.wire import Count, ManagedMetadata, Quantity, Wire, parse_amounts

Quantities = dict[str, Quantity]

# To Volcano a cpu or memory of 0 is no limit, so these are the least that there is.
PAUSING_CAPS = {"cpu": "1m", "memory": "1"}
SAVED_QUOTA = "queuedeck/paused-spec"
HIERARCHY = "volcano.sh/hierarchy"
CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"


class _Quota(Wire, frozen=True):
    """The fields that a pause replaces. None is absent."""

    capability: Quantities | None = None
    deserved: Quantities | None = None
    guarantee: dict[str, Quantities | None] | None = None
    reclaimable: bool | None = None


class _Spec(_Quota, frozen=True):
    parent: Name = ""
    weight: Count = 1
    priority: int | None = None
    dequeue_strategy: str = ""
    affinity: dict[str, Any] | None = None


class _Status(Wire, frozen=True):
    state: Name = ""
    allocated: Quantities | None = None  # From v1.7.
    # Up to v1.10, with zeroes left out.
    pending: Count = 0
    inqueue: Count = 0
    running: Count = 0
    unknown: Count = 0


class _Queue(Wire, frozen=True):
    metadata: ManagedMetadata
    spec: _Spec | None = None
    status: _Status | None = None


_decode = json.Decoder(_Queue).decode


def parse_queue(raw: bytes | Raw) -> QueueRecord:
    queue = _decode(raw)
    metadata, spec = queue.metadata, queue.spec or _Spec()
    annotations = metadata.annotations or {}
    quota = {field: getattr(spec, field) for field in _Quota.__struct_fields__}
    caps = spec.capability or {}
    saved_in, saved = _saved(annotations, is_ours=not has_pausing_caps(caps))
    is_paused = has_pausing_caps(caps) or bool(
        saved and _at_pausing_caps(caps) & PAUSING_CAPS.keys()
    )
    written: dict[str, Any] = (
        {"saved_in": saved_in, "capped": sorted(caps)} if is_paused or saved else {}
    )
    if saved and is_paused:
        if overwritten := _overwritten(quota):
            written["overwritten"] = overwritten
        quota = _unpaused(quota, saved)
    elif saved:  # Something has lifted the pause, and may have left parts of it.
        written["unpaused"] = _unpaused(quota, saved)
    unshown = {
        "hierarchy": storable(annotations.get(HIERARCHY, ""), 300),
        "is_fifo": spec.dequeue_strategy == "fifo",
        "has_affinity": bool(spec.affinity),
    }
    written |= {name: fact for name, fact in unshown.items() if fact}
    record = QueueRecord(
        level=Level.CLUSTER_QUEUE,  # Until another names it as its parent.
        name=metadata.name,
        uid=metadata.uid,
        parent=spec.parent,
        created_at=metadata.creation_timestamp,
        terminating=metadata.deletion_timestamp is not None,
        is_paused=is_paused,
        follows_parent=annotations.get(CLOSED_BY_PARENT) == "true",
        policies={} if spec.priority is None else {"priority": str(spec.priority)},
        reported=_reported(queue.status or _Status()),
        manager=metadata.manager,
        writers=metadata.writers,
        written=written,
    )
    return with_quota(record, quota, spec.weight)


def with_quota(queue: QueueRecord, quota: Mapping[str, Any], weight: int | None) -> QueueRecord:
    """`quota` has the four fields of `_Quota`, as they are written."""
    amounts = amounts_in(quota)
    policies = {
        **{
            field: ", ".join(f"{name} {quantity}" for name, quantity in sorted(quantities.items()))
            for field, quantities in amounts.items()
        },
        "weight": weight,
        "priority": queue.policies.get("priority"),
        "reclaimable": {True: "true", False: "false", None: ""}[quota["reclaimable"]],
    }
    return replace(
        queue,
        bounds=_bounds(*map(_amounts, amounts.values())),
        weight=weight,
        policies={
            field: str(value) for field, value in policies.items() if value not in (None, "")
        },
        written=queue.written | {"quota": dict(quota)},
    )


def amounts_in(quota: Mapping[str, Any]) -> dict[str, Quantities]:
    return {
        "guarantee": (quota["guarantee"] or {}).get("resource") or {},
        "deserved": quota["deserved"] or {},
        "capability": quota["capability"] or {},
    }


def has_pausing_caps(capability: Quantities | None) -> bool:
    return parse_amounts(PAUSING_CAPS).items() <= parse_amounts(capability or {}).items()


def _at_pausing_caps(capability: Quantities) -> set[str]:
    least = parse_amounts(PAUSING_CAPS)
    return {
        name
        for name, amount in parse_amounts(capability).items()
        if amount == least.get(name, ZERO if "/" in name else None)
    }


def _overwritten(now: Mapping[str, Any]) -> dict[str, Quantities]:
    """Return the amounts that someone has written over a pause, by field."""
    amounts = amounts_in(now)
    caps = amounts["capability"]
    amounts["capability"] = {
        name: caps[name]
        for name in sorted(caps.keys() - _at_pausing_caps(caps))
        if name in PAUSING_CAPS or "/" in name
    }
    return {field: quantities for field, quantities in amounts.items() if quantities}


def _unpaused(now: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """The saved quota, with what someone has since written over the pause."""
    amounts, edited = amounts_in(now), _overwritten(now).get("capability")
    return {
        "capability": (saved["capability"] or {}) | edited if edited else saved["capability"],
        **{name: (now if amounts[name] else saved)[name] for name in ("deserved", "guarantee")},
        "reclaimable": (saved if now["reclaimable"] is False else now)["reclaimable"],
    }


def _saved(annotations: Mapping[str, str], is_ours: bool) -> tuple[str, dict[str, Any] | None]:
    """Ours first. A pause made by hand may keep the same four values under a key of its own."""
    keys = annotations.keys() & {SAVED_QUOTA} if is_ours else annotations.keys()
    for key in sorted(keys, key=lambda each: each != SAVED_QUOTA):
        with suppress(msgspec.MsgspecError, ValueError):
            fields = json.decode(annotations[key], type=dict[str, Raw])
            if fields.keys() == set(_Quota.__struct_fields__):
                saved = asdict(json.decode(annotations[key], type=_Quota))
                with_quota(QueueRecord(Level.CLUSTER_QUEUE, ""), saved, None)  # Checks the amounts.
                return key, saved
    return "", None


def _amounts(quantities: Quantities) -> dict[str, Decimal]:
    return {name: max(ZERO, amount) for name, amount in parse_amounts(quantities).items()}


def _bounds(
    guarantee: dict[str, Decimal], deserved: dict[str, Decimal], capability: dict[str, Decimal]
) -> tuple[ResourceBounds, ...]:
    # To Volcano a cpu or memory of 0 is no limit, and any other 0 is one.
    limits = {
        name: amount
        for name, amount in capability.items()
        if amount or name not in ("cpu", "memory")
    }
    return tuple(
        ResourceBounds(name, deserved.get(name), limits.get(name), guarantee.get(name, ZERO))
        for name in sorted({*guarantee, *deserved, *capability})
        if name != "pods"  # Volcano ignores it.
    )


def _reported(status: _Status) -> ReportedStatus:
    counts = status.pending, status.inqueue, status.running + status.unknown
    pending, reserved, admitted = counts if any(counts) else (None, None, None)
    allocated = tuple(
        Allocation(None, *each) for each in sorted(_amounts(status.allocated or {}).items())
    )
    return ReportedStatus(
        state=status.state,
        pending=pending,
        reserved=reserved,
        admitted=admitted,
        allocated=None if status.allocated is None else allocated,
    )
