"""ClusterQueues, LocalQueues and Cohorts, from the wire to records."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import MsgspecError, Raw, json, to_builtins
from msgspec.structs import astuple

from dashboard.domain.placement import Requirement
from dashboard.domain.queues import (
    AdmissionPolicy,
    Allocation,
    Level,
    QueueRecord,
    Quota,
    ReportedStatus,
)
from dashboard.domain.records import storable
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing import versions
from dashboard.schedulers.kueue.parsing.queue_fields import (
    AdmissionScope,
    Applied,
    Checks,
    FairSharing,
    Fungibility,
    QueueObject,
    QueueSpec,
    QueueStatus,
    ResourceQuota,
    Selector,
)
from dashboard.schedulers.kueue.rounding import amount_of
from dashboard.schedulers.rules import suspect_unit
from dashboard.schedulers.wire import (
    find_condition,
    parse_amounts,
)

_AMOUNTS = ("nominalQuota", "borrowingLimit", "lendingLimit")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


_decode = json.Decoder(QueueObject).decode


def parse_cluster_queue(raw: bytes | Raw) -> QueueRecord:
    return _record(Level.CLUSTER_QUEUE, _decode(raw))


def parse_local_queue(raw: bytes | Raw) -> QueueRecord:
    return _record(Level.LOCAL_QUEUE, _decode(raw))


def parse_cohort(raw: bytes | Raw) -> QueueRecord:
    return _record(Level.COHORT, _decode(raw))


def _record(level: Level, queue: QueueObject) -> QueueRecord:
    metadata, spec = queue.metadata, queue.spec or QueueSpec()
    if level == Level.LOCAL_QUEUE and not metadata.namespace:
        raise ValueError("it has no namespace")
    parents = {
        Level.COHORT: spec.parent_name or spec.parent,
        Level.CLUSTER_QUEUE: spec.cohort_name or spec.cohort,
        Level.LOCAL_QUEUE: spec.cluster_queue,
    }
    nested = {
        "queueingStrategy": spec.queueing_strategy,
        "preemption": spec.preemption,
        "fairSharing": spec.fair_sharing,
    }
    policies = dict(_leaves(nested))
    is_closed = level != Level.COHORT and (metadata.labels or {}).get(kinds.CLOSED_LABEL) == "true"
    reason = (metadata.annotations or {}).get(kinds.CLOSED_REASON, "")
    return QueueRecord(
        level=level,
        name=metadata.name,
        namespace=metadata.namespace if level == Level.LOCAL_QUEUE else "",
        uid=metadata.uid,
        parent=parents[level],
        created_at=metadata.creation_timestamp,
        terminating=metadata.deletion_timestamp is not None,
        stop_policy="" if level == Level.COHORT else spec.stop_policy or "None",
        is_closed=is_closed,
        closed_reason=storable(reason, 1000) if is_closed else "",
        follows_parent=is_closed and kinds.CLOSED_WITH_PARENT in (metadata.annotations or {}),
        quotas=tuple(
            _quota(flavor.name, line)
            for group in spec.resource_groups or ()
            for flavor in group.flavors
            for line in flavor.resources
        ),
        policies=policies,
        admission=_admission(spec) if level == Level.CLUSTER_QUEUE else None,
        reported=_reported(queue.status or QueueStatus()),
        manager=metadata.manager,
        writers=metadata.writers,
        written=_written(level, queue, spec, policies),
    )


def _written(
    level: Level, queue: QueueObject, spec: QueueSpec, policies: dict[str, str]
) -> dict[str, Any]:
    version = queue.api_version.rpartition("/")[2]
    fungibility = _leaves(to_builtins(spec.flavor_fungibility) or {}, "flavorFungibility.")
    words = {**policies, **dict(fungibility), "stopPolicy": spec.stop_policy}
    unknown = versions.unknown_values(version, words)
    if level == Level.LOCAL_QUEUE:
        return {"unknown_values": unknown} if unknown else {}
    groups = spec.resource_groups or ()
    lines = (line for group in groups for flavor in group.flavors for line in flavor.resources)
    is_as_covered = all(
        group.covered_resources == tuple(line.name for line in flavor.resources)
        for group in groups
        for flavor in group.flavors
    )
    flavors = {flavor.name for group in groups for flavor in group.flavors}
    checks = (spec.admission_checks_strategy or Checks()).admission_checks
    found = {
        "unknown_values": unknown,
        "stray_flavors": [
            [check, place, name]
            for check, each in enumerate(checks)
            for place, name in enumerate(each.on_flavors or ())
            if name not in flavors
        ],
        # How many quotas each flavor of each resource group has, which gives each its path.
        "layout": [[len(each.resources) for each in group.flavors] for group in groups],
        "covered": not is_as_covered and [list(group.covered_resources) for group in groups],
        "odd_amounts": [
            [index, field, str(text)]
            for index, line in enumerate(lines)
            for field, text in zip(_AMOUNTS, astuple(line)[1:], strict=True)
            if text and suspect_unit(line.name, str(text))
        ],
        "version": version != versions.NEWEST and version,
        "plain_checks": len(spec.admission_checks or ()),
        "foreign": _foreign(kinds.BY_LEVEL[level].name, queue, spec),
    }
    return {name: fact for name, fact in found.items() if fact}


def _foreign(kind: str, queue: QueueObject, spec: QueueSpec) -> dict[str, list[Any]]:
    """By field: the version that lacks it, and whether the object has what it was to say."""
    own = _given(spec)
    forms = [Applied(queue.api_version, spec)]
    if queue.metadata.uid and (text := (queue.metadata.annotations or {}).get(_LAST_APPLIED)):
        with suppress(MsgspecError):
            forms.append(json.decode(text, type=Applied))
    found: dict[str, list[Any]] = {}
    for form in forms:
        given = _given(form.spec or QueueSpec())
        for name, version in versions.foreign_fields(kind, form.api_version, given).items():
            # The server may have converted the object to the version that has the field.
            has = {versions.FIELDS[kind, name].successor, name if form is not forms[0] else ""}
            found.setdefault(name, [version, not has.isdisjoint(own)])
    return found


def _given(spec: QueueSpec) -> list[str]:
    names = zip(spec.__struct_encode_fields__, astuple(spec), strict=True)
    return [name for name, value in names if value]


def _quota(flavor: str, line: ResourceQuota) -> Quota:
    borrowing, lending = (
        None if limit is None else amount_of(line.name, limit)
        for limit in (line.borrowing_limit, line.lending_limit)
    )
    return Quota(flavor, line.name, amount_of(line.name, line.nominal_quota), borrowing, lending)


def _admission(spec: QueueSpec) -> AdmissionPolicy:
    selector, fungibility = spec.namespace_selector, spec.flavor_fungibility or Fungibility()
    checks = (spec.admission_checks_strategy or Checks()).admission_checks
    return AdmissionPolicy(
        namespaces=None if selector is None else _requirements(selector),
        checks=(*(spec.admission_checks or ()), *(check.name for check in checks)),
        uses_admission_fair_sharing=spec.admission_scope
        == AdmissionScope("UsageBasedAdmissionFairSharing"),
        tries_next_flavor_before_borrowing=fungibility.when_can_borrow == "TryNextFlavor",
        preempts_before_next_flavor=fungibility.when_can_preempt in ("MayStopSearch", "Preempt"),
        prefers_preempting=fungibility.preference == "PreemptionOverBorrowing",
    )


def _requirements(selector: Selector) -> tuple[Requirement, ...]:
    labels = sorted((selector.match_labels or {}).items())
    return (
        *(Requirement(key, "In", (value,)) for key, value in labels),
        *(selector.match_expressions or ()),
    )


def _recent_use(status: FairSharing | None) -> float | None:
    """Kueue's configuration may weigh the resources, which no object shows."""
    use = status.admission_fair_sharing_status if status else None
    return None if use is None else float(sum(parse_amounts(use.consumed_resources or {}).values()))


def _leaves(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, str(value)


def _reported(status: QueueStatus) -> ReportedStatus:
    active = find_condition(status.conditions or (), "Active")
    reserving, admitted = status.reserving_workloads, status.admitted_workloads
    allocated = tuple(
        Allocation(flavor.name, line.name, amount_of(line.name, line.total))
        for flavor in status.flavors_reservation or ()
        for line in flavor.resources
    )
    return ReportedStatus(
        active={"True": True, "False": False}.get(active.status) if active else None,
        reason=active.reason if active else "",
        message=active.message if active else "",
        pending=status.pending_workloads,
        # Kueue's "reserving" includes the admitted.
        reserved=None if reserving is None else max(0, reserving - (admitted or 0)),
        admitted=admitted,
        allocated=None if status.flavors_reservation is None else allocated,
        shares_fairly=status.fair_sharing is not None,
        recent_use=_recent_use(status.fair_sharing),
    )
