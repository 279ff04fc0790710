"""Parses Queues. The record of a paused one has the quota that was saved before the pause.

The record's `raw_fields` keeps that `quota` as written and, for a queue that is or was paused:
- `saved_in`: the annotation with the saved quota, which is empty if none was saved;
- `capped`: the resources that `spec.capability` lists now;
- `overwritten`: the amounts that someone has written over a pause that still holds;
- `unpaused`: the quota to restore, if something else has lifted a part of the pause."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw, json
from msgspec.structs import asdict, astuple, replace

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Allocation, Level, QueueRecord, ReportedStatus, ResourceBounds
from dashboard.domain.records import storable
from dashboard.kube.kinds import Name
from dashboard.schedulers.wire import Count, ManagedMetadata, Quantity, Wire, parse_amounts

Quantities = dict[str, Quantity]

# To Volcano a cpu or memory of 0 is no limit, so a pause sets the smallest amounts above 0.
PAUSING_CAPS = {"cpu": "1m", "memory": "1"}
SAVED_QUOTA = "queuedeck/paused-spec"
HIERARCHY = "volcano.sh/hierarchy"
CLOSED_BY_PARENT = "volcano.sh/closed-by-parent"


class _QuotaFields(Wire, frozen=True):
    """Holds the fields of the spec that a pause replaces. A field that is absent is None."""

    capability: Quantities | None = None
    deserved: Quantities | None = None
    guarantee: dict[str, Quantities | None] | None = None
    reclaimable: bool | None = None


class _NodeGroups(Wire, frozen=True):
    required_during_scheduling_ignored_during_execution: tuple[Name, ...] | None = None
    preferred_during_scheduling_ignored_during_execution: tuple[Name, ...] | None = None


class _QueueAffinity(Wire, frozen=True):
    node_group_affinity: _NodeGroups | None = None
    node_group_anti_affinity: _NodeGroups | None = None


class _QueueSpec(_QuotaFields, frozen=True):
    parent: Name = ""
    weight: Count = 1
    priority: int | None = None
    dequeue_strategy: str = ""
    affinity: _QueueAffinity | None = None


class _QueueStatus(Wire, frozen=True):
    state: Name = ""
    allocated: Quantities | None = None  # Volcano writes this from v1.7.
    # Volcano writes these counts up to v1.10, and leaves zeroes out.
    pending: Count = 0
    inqueue: Count = 0
    running: Count = 0
    unknown: Count = 0


class _Queue(Wire, frozen=True):
    metadata: ManagedMetadata
    spec: _QueueSpec | None = None
    status: _QueueStatus | None = None


_decode_queue = json.Decoder(_Queue).decode


def parse_queue(raw: bytes | Raw) -> QueueRecord:
    queue = _decode_queue(raw)
    metadata, spec = queue.metadata, queue.spec or _QueueSpec()
    annotations = metadata.annotations or {}
    quota = {field: getattr(spec, field) for field in _QuotaFields.__struct_fields__}
    caps = spec.capability or {}
    is_paused = has_pausing_caps(caps)
    saved_in, saved = _find_saved_quota(annotations, in_any_annotation=is_paused)
    if saved and _resources_at_pausing_caps(caps) & PAUSING_CAPS.keys():
        is_paused = True  # One cap has been edited since the pause, but the other still holds.
    raw_fields: dict[str, Any] = {}
    if is_paused or saved:
        raw_fields = {"saved_in": saved_in, "capped": sorted(caps)}
    if saved and is_paused:
        if overwritten := _written_over_pause(quota):
            raw_fields["overwritten"] = overwritten
        quota = _quota_after_resume(quota, saved)
    elif saved:  # Something has lifted the pause, and may have left parts of it.
        raw_fields["unpaused"] = _quota_after_resume(quota, saved)
    other_facts = {
        "hierarchy": storable(annotations.get(HIERARCHY, ""), 300),
        "is_fifo": spec.dequeue_strategy == "fifo",
        "has_affinity": spec.affinity not in (None, _QueueAffinity()),
        "node_groups": None if spec.affinity is None else _node_groups(spec.affinity),
    }
    raw_fields |= {name: fact for name, fact in other_facts.items() if fact}
    record = QueueRecord(
        level=Level.CLUSTER_QUEUE,  # It becomes a cohort once another names it as its parent.
        name=metadata.name,
        uid=metadata.uid,
        parent=spec.parent,
        created_at=metadata.creation_timestamp,
        terminating=metadata.deletion_timestamp is not None,
        is_paused=is_paused,
        follows_parent=annotations.get(CLOSED_BY_PARENT) == "true",
        policies={} if spec.priority is None else {"priority": str(spec.priority)},
        reported=_reported_status(queue.status or _QueueStatus()),
        manager=metadata.manager,
        writers=metadata.writers,
        raw_fields=raw_fields,
    )
    return with_quota(record, quota, spec.weight)


def _node_groups(affinity: _QueueAffinity) -> list[list[str]]:
    """Return the groups that the nodegroup plugin allows, and those that are ruled out.

    To the plugin, a preferred anti-affinity allows a group, even against a required one."""
    required, preferred, forbidden, avoided = (
        set(names or ())
        for groups in astuple(affinity)
        for names in astuple(groups or _NodeGroups())
    )
    return [sorted((required | preferred) - forbidden | avoided), sorted(forbidden - avoided)]


def with_quota(queue: QueueRecord, quota: Mapping[str, Any], weight: int | None) -> QueueRecord:
    """Return the record with that weight and quota, which has the fields of `_QuotaFields`."""
    amounts, reclaimable = amounts_in(quota), quota["reclaimable"]
    policies = {
        field: ", ".join(f"{name} {quantity}" for name, quantity in sorted(quantities.items()))
        for field, quantities in amounts.items()
    }
    policies["weight"] = "" if weight is None else str(weight)
    policies["priority"] = queue.policies.get("priority", "")
    policies["reclaimable"] = "" if reclaimable is None else str(reclaimable).lower()
    policies = {field: text for field, text in policies.items() if text}
    bounds, written = _resource_bounds(amounts), queue.raw_fields | {"quota": dict(quota)}
    return replace(queue, bounds=bounds, weight=weight, policies=policies, raw_fields=written)


def amounts_in(quota: Mapping[str, Any]) -> dict[str, Quantities]:
    """Return the quantities of a spec by field, in the order guarantee, deserved, capability."""
    return {
        "guarantee": (quota["guarantee"] or {}).get("resource") or {},
        "deserved": quota["deserved"] or {},
        "capability": quota["capability"] or {},
    }


def has_pausing_caps(capability: Quantities | None) -> bool:
    return parse_amounts(PAUSING_CAPS).items() <= parse_amounts(capability or {}).items()


def _resources_at_pausing_caps(capability: Quantities) -> set[str]:
    """Return the resources whose cap is what a pause sets, which for an extended resource is 0."""
    pausing, caps = parse_amounts(PAUSING_CAPS), parse_amounts(capability)
    return {name for name in caps if caps[name] == pausing.get(name, ZERO if "/" in name else None)}


def _written_over_pause(current: Mapping[str, Any]) -> dict[str, Quantities]:
    """Return the amounts that someone has written over a pause, by field."""
    amounts = amounts_in(current)
    caps = amounts["capability"]
    edited = sorted(caps.keys() - _resources_at_pausing_caps(caps))
    # A pause caps only cpu, memory and extended resources. It leaves other caps as they were.
    caps = {name: caps[name] for name in edited if name in PAUSING_CAPS or "/" in name}
    amounts["capability"] = caps
    return {field: quantities for field, quantities in amounts.items() if quantities}


def _quota_after_resume(current: Mapping[str, Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return the saved quota, updated with what someone has since written over the pause."""
    amounts, edited = amounts_in(current), _written_over_pause(current).get("capability")
    return {
        "capability": (saved["capability"] or {}) | edited if edited else saved["capability"],
        "deserved": (current if amounts["deserved"] else saved)["deserved"],
        "guarantee": (current if amounts["guarantee"] else saved)["guarantee"],
        "reclaimable": (saved if current["reclaimable"] is False else current)["reclaimable"],
    }


def _find_saved_quota(
    annotations: Mapping[str, str], in_any_annotation: bool
) -> tuple[str, dict[str, Any] | None]:
    """Return the key of the annotation that has a saved quota, and that quota.

    Ours is tried first. A pause made by hand may keep the same fields under a key of its own."""
    keys = annotations.keys() if in_any_annotation else annotations.keys() & {SAVED_QUOTA}
    for key in sorted(keys, key=lambda key: key != SAVED_QUOTA):
        with suppress(msgspec.MsgspecError, ValueError):
            fields = json.decode(annotations[key], type=dict[str, Raw])
            if fields.keys() == set(_QuotaFields.__struct_fields__):
                saved = asdict(json.decode(annotations[key], type=_QuotaFields))
                _resource_bounds(amounts_in(saved))  # This raises if an amount is no quantity.
                return key, saved
    return "", None


def _parse_non_negative(quantities: Quantities) -> dict[str, Decimal]:
    return {name: max(ZERO, amount) for name, amount in parse_amounts(quantities).items()}


def _resource_bounds(amounts: dict[str, Quantities]) -> tuple[ResourceBounds, ...]:
    guarantee, deserved, capability = map(_parse_non_negative, amounts.values())
    # To Volcano a cpu or memory of 0 is no limit, but any other 0 is one.
    limits = {name: cap for name, cap in capability.items() if cap or name not in ("cpu", "memory")}
    return tuple(
        ResourceBounds(name, deserved.get(name), limits.get(name), guarantee.get(name, ZERO))
        for name in sorted({*guarantee, *deserved, *capability})
        if name != "pods"  # Volcano ignores it.
    )


def _reported_status(status: _QueueStatus) -> ReportedStatus:
    counts = status.pending, status.inqueue, status.running + status.unknown
    pending, reserved, admitted = counts if any(counts) else (None, None, None)
    amounts = sorted(_parse_non_negative(status.allocated or {}).items())
    allocated = tuple(Allocation(None, resource, amount) for resource, amount in amounts)
    known = None if status.allocated is None else allocated
    return ReportedStatus(
        state=status.state, pending=pending, reserved=reserved, admitted=admitted, allocated=known
    )
