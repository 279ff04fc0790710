"""Parses ClusterQueues, LocalQueues and Cohorts, in all their API versions."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import MsgspecError, Raw, json, to_builtins
from msgspec.structs import astuple

from dashboard.domain.queues import (
    AdmissionPolicy,
    Allocation,
    Level,
    QueueRecord,
    Quota,
    QuotaOverride,
    ReportedStatus,
)
from dashboard.domain.records import storable
from dashboard.kube.kinds import Name
from dashboard.schedulers import wire
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.rounding import parse_rounded
from dashboard.schedulers.rules import suspect_unit
from dashboard.schedulers.wire import (
    Condition,
    Count,
    LabelSelector,
    ManagedMetadata,
    Quantity,
    Wire,
)


class VersionedField(NamedTuple):
    """Describes a field of the spec that only some API versions have. The others drop it."""

    versions: tuple[str, ...]
    if_dropped: str
    replacement: str = ""  # The other versions have this field instead.


_NO_COHORT = "the queue is in no cohort, and neither borrows nor lends"
_NO_PARENT = "the cohort is cut off from its parent"
VERSIONED_FIELDS = {
    ("ClusterQueue", "cohort"): VersionedField(("v1beta1",), _NO_COHORT, "cohortName"),
    ("ClusterQueue", "cohortName"): VersionedField(("v1beta2",), _NO_COHORT, "cohort"),
    ("ClusterQueue", "admissionChecks"): VersionedField(
        ("v1beta1",), "jobs are admitted without these checks", "admissionChecksStrategy"
    ),
    ("ClusterQueue", "concurrentAdmissionPolicy"): VersionedField(("v1beta2",), "it has no effect"),
    ("Cohort", "parent"): VersionedField(("v1alpha1",), _NO_PARENT, "parentName"),
    ("Cohort", "parentName"): VersionedField(("v1beta1", "v1beta2"), _NO_PARENT, "parent"),
}
# Kueue v0.19 accepts these values.
ENUM_VALUES = {
    "queueingStrategy": ("StrictFIFO", "BestEffortFIFO"),
    "stopPolicy": ("None", "Hold", "HoldAndDrain"),
    "preemption.reclaimWithinCohort": ("Never", "LowerPriority", "Any"),
    "preemption.withinClusterQueue": ("Never", "LowerPriority", "LowerOrNewerEqualPriority"),
    "preemption.borrowWithinCohort.policy": ("Never", "LowerPriority"),
    "flavorFungibility.whenCanBorrow": ("MayStopSearch", "TryNextFlavor"),
    "flavorFungibility.whenCanPreempt": ("MayStopSearch", "TryNextFlavor"),
    "flavorFungibility.preference": ("BorrowingOverPreemption", "PreemptionOverBorrowing"),
}
# v1beta2 calls both of these MayStopSearch.
ONLY_IN_V1BETA1 = {
    "flavorFungibility.whenCanBorrow": "Borrow",
    "flavorFungibility.whenCanPreempt": "Preempt",
}
_QUOTA_FIELDS = ("nominalQuota", "borrowingLimit", "lendingLimit")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_Entry = TypeVar("_Entry")


class _ResourceQuota(Wire, frozen=True):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _ResourceReservation(Wire, frozen=True):
    name: str
    total: Quantity = 0


class _PerFlavor(Wire, Generic[_Entry], frozen=True):
    name: str
    resources: tuple[_Entry, ...] = ()


class _ResourceGroup(Wire, frozen=True):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[_PerFlavor[_ResourceQuota], ...] = ()


class _AdmissionCheckRule(Wire, frozen=True):
    name: str
    on_flavors: tuple[str, ...] | None = None


class _AdmissionChecksStrategy(Wire, frozen=True):
    admission_checks: tuple[_AdmissionCheckRule, ...] = ()


class _AdmissionScope(Wire, frozen=True):
    admission_mode: str = ""


class _FlavorFungibility(Wire, frozen=True):
    when_can_borrow: str = ""
    when_can_preempt: str = ""
    preference: str = ""


class _QueueSpec(Wire, frozen=True):
    """Holds the fields of all three kinds, in all versions."""

    cohort_name: Name = ""
    cohort: Name = ""  # v1beta1
    parent_name: Name = ""
    parent: Name = ""  # v1alpha1
    cluster_queue: Name = ""
    stop_policy: Name | None = None
    resource_groups: tuple[_ResourceGroup, ...] | None = None
    queueing_strategy: str | None = None
    preemption: dict[str, Any] | None = None
    fair_sharing: dict[str, Any] | None = None
    namespace_selector: LabelSelector | None = None
    admission_checks: tuple[str, ...] | None = None  # v1beta1
    admission_checks_strategy: _AdmissionChecksStrategy | None = None
    admission_scope: _AdmissionScope | None = None
    flavor_fungibility: _FlavorFungibility | None = None
    concurrent_admission_policy: dict[str, Any] | None = None  # v1beta2


class _AdmissionFairSharingStatus(Wire, frozen=True):
    consumed_resources: dict[str, Quantity] | None = None


class _FairSharingStatus(Wire, frozen=True):
    admission_fair_sharing_status: _AdmissionFairSharingStatus | None = None


class _OrchestratorRef(Wire, frozen=True):
    kind: str = ""
    name: str = ""


class _EffectiveQuotas(Wire, frozen=True):
    orchestrator_ref: _OrchestratorRef = _OrchestratorRef()
    resource_groups: tuple[_ResourceGroup, ...] | None = None


class _QueueStatus(Wire, frozen=True):
    effective_quotas: _EffectiveQuotas | None = None
    conditions: tuple[Condition, ...] | None = None
    pending_workloads: Count | None = None
    reserving_workloads: Count | None = None
    admitted_workloads: Count | None = None
    flavors_reservation: tuple[_PerFlavor[_ResourceReservation], ...] | None = None
    fair_sharing: _FairSharingStatus | None = None


class _QueueObject(Wire, frozen=True):
    metadata: ManagedMetadata
    api_version: str = ""
    spec: _QueueSpec | None = None
    status: _QueueStatus | None = None


class _LastApplied(Wire, frozen=True):
    api_version: str = ""
    spec: _QueueSpec | None = None


def parse_queue(level: Level, raw: bytes | Raw) -> QueueRecord:
    queue = json.decode(raw, type=_QueueObject)
    metadata, spec = queue.metadata, queue.spec or _QueueSpec()
    if level == Level.LOCAL_QUEUE and not metadata.namespace:
        raise ValueError("it has no namespace")
    parents = {
        Level.COHORT: spec.parent_name or spec.parent,
        Level.CLUSTER_QUEUE: spec.cohort_name or spec.cohort,
        Level.LOCAL_QUEUE: spec.cluster_queue,
    }
    nested = {"preemption": spec.preemption, "fairSharing": spec.fair_sharing}
    policies = dict(_flatten({"queueingStrategy": spec.queueing_strategy, **nested}))
    labels, annotations = metadata.labels or {}, metadata.annotations or {}
    is_closed = level != Level.COHORT and labels.get(kinds.CLOSED_LABEL) == "true"
    quotas, override = tuple(_quotas(spec.resource_groups)), None
    if queue.status and (effective := queue.status.effective_quotas):
        # They replace the spec's quota whole, even if they are empty.
        orchestrator = f"{effective.orchestrator_ref.kind} {effective.orchestrator_ref.name}"
        override = QuotaOverride(storable(orchestrator.strip(), 320), quotas)
        quotas = tuple(_quotas(effective.resource_groups))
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
        closed_reason=storable(annotations.get(kinds.CLOSED_REASON, ""), 1000) if is_closed else "",
        follows_parent=is_closed and kinds.CLOSED_WITH_PARENT in annotations,
        quotas=quotas,
        quota_override=override,
        policies=policies,
        admission=_admission_policy(spec) if level == Level.CLUSTER_QUEUE else None,
        reported=_reported_status(queue.status or _QueueStatus()),
        manager=metadata.manager,
        writers=metadata.writers,
        raw_fields=_facts_for_rules(level, queue, spec, policies),
    )


def _flatten(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the value of each innermost field that is set."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, str(value)


def _quotas(groups: tuple[_ResourceGroup, ...] | None) -> Iterator[Quota]:
    for group in groups or ():
        for flavor in group.flavors:
            for quota in flavor.resources:
                borrowing, lending = (
                    None if limit is None else parse_rounded(quota.name, limit)
                    for limit in (quota.borrowing_limit, quota.lending_limit)
                )
                nominal = parse_rounded(quota.name, quota.nominal_quota)
                yield Quota(flavor.name, quota.name, nominal, borrowing, lending)


def _admission_policy(spec: _QueueSpec) -> AdmissionPolicy:
    namespaces = spec.namespace_selector.requirements if spec.namespace_selector else None
    checks = (spec.admission_checks_strategy or _AdmissionChecksStrategy()).admission_checks
    mode = (spec.admission_scope or _AdmissionScope()).admission_mode
    fungibility = spec.flavor_fungibility or _FlavorFungibility()
    return AdmissionPolicy(
        namespaces=namespaces,
        checks=(*(spec.admission_checks or ()), *(check.name for check in checks)),
        check_flavors={check.name: check.on_flavors for check in checks if check.on_flavors},
        uses_admission_fair_sharing=mode == "UsageBasedAdmissionFairSharing",
        tries_next_flavor_before_borrowing=fungibility.when_can_borrow == "TryNextFlavor",
        preempts_before_next_flavor=fungibility.when_can_preempt in ("MayStopSearch", "Preempt"),
        prefers_preempting=fungibility.preference == "PreemptionOverBorrowing",
        prefers_borrowing=fungibility.preference == "BorrowingOverPreemption",
    )


def _reported_status(status: _QueueStatus) -> ReportedStatus:
    active = wire.find_condition(status.conditions or (), "Active")
    reserving, admitted = status.reserving_workloads, status.admitted_workloads
    allocated = tuple(
        Allocation(flavor.name, resource.name, parse_rounded(resource.name, resource.total))
        for flavor in status.flavors_reservation or ()
        for resource in flavor.resources
    )
    consumed = None
    if status.fair_sharing and (usage := status.fair_sharing.admission_fair_sharing_status):
        amounts = wire.parse_amounts(usage.consumed_resources or {})
        consumed = {resource: float(amounts[resource]) for resource in sorted(amounts)}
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
        recent_use=None if consumed is None else sum(consumed.values(), 0.0),
        recent_use_by_resource=consumed,
    )


def _facts_for_rules(
    level: Level, queue: _QueueObject, spec: _QueueSpec, policies: dict[str, str]
) -> dict[str, Any]:
    """Note how the spec was written, as far as rules and patches need it and the record hides it.

    The keys are stored, and an empty fact is left out."""
    version = queue.api_version.rpartition("/")[2]
    fungibility = _flatten(to_builtins(spec.flavor_fungibility) or {}, "flavorFungibility.")
    values = {**policies, **dict(fungibility), "stopPolicy": spec.stop_policy}
    older_values = ONLY_IN_V1BETA1 if version == "v1beta1" else {}
    unknown = {
        field: value[:100]
        for field, choices in ENUM_VALUES.items()
        if (value := values.get(field)) and value not in (*choices, older_values.get(field))
    }
    if level == Level.LOCAL_QUEUE:
        return {"unknown_values": unknown} if unknown else {}
    groups = spec.resource_groups or ()
    flavors = [flavor for group in groups for flavor in group.flavors]
    flavor_names = {flavor.name for flavor in flavors}
    quotas = (quota for flavor in flavors for quota in flavor.resources)
    is_as_covered = all(
        group.covered_resources == tuple(quota.name for quota in flavor.resources)
        for group in groups
        for flavor in group.flavors
    )
    checks = (spec.admission_checks_strategy or _AdmissionChecksStrategy()).admission_checks
    facts = {
        "unknown_values": unknown,
        "stray_flavors": [
            [check_index, flavor_index, name]
            for check_index, check in enumerate(checks)
            for flavor_index, name in enumerate(check.on_flavors or ())
            if name not in flavor_names
        ],
        # This counts the quotas of each flavor of each resource group, which gives each its path.
        "layout": [[len(flavor.resources) for flavor in group.flavors] for group in groups],
        "covered": None if is_as_covered else [list(group.covered_resources) for group in groups],
        "odd_amounts": [
            [index, field, str(text)]
            for index, quota in enumerate(quotas)
            for field, text in zip(_QUOTA_FIELDS, astuple(quota)[1:], strict=True)
            if text and suspect_unit(quota.name, str(text))
        ],
        "version": None if version == "v1beta2" else version,
        "plain_checks": len(spec.admission_checks or ()),
        "foreign": _fields_of_other_versions(kinds.BY_LEVEL[level].name, queue),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _fields_of_other_versions(kind: str, queue: _QueueObject) -> dict[str, list[Any]]:
    """Find the fields that were written in an API version that lacks them.

    Each comes with that version, and with whether the object has the setting all the same."""
    manifests: list[_QueueObject | _LastApplied] = [queue]
    if queue.metadata.uid and (text := (queue.metadata.annotations or {}).get(_LAST_APPLIED)):
        with suppress(MsgspecError):
            manifests.append(json.decode(text, type=_LastApplied))
    present = _fields_set_in(queue.spec)
    foreign: dict[str, list[Any]] = {}
    for manifest in manifests:
        version = manifest.api_version.rpartition("/")[2]
        for name in _fields_set_in(manifest.spec):
            field = VERSIONED_FIELDS.get((kind, name))
            if version and field and version not in field.versions:
                # The server may have converted the object to the version that has the field.
                is_converted = manifest is not queue and name in present
                foreign.setdefault(name, [version, is_converted or field.replacement in present])
    return foreign


def _fields_set_in(spec: _QueueSpec | None) -> list[str]:
    fields = zip(_QueueSpec.__struct_encode_fields__, astuple(spec or _QueueSpec()), strict=True)
    return [name for name, value in fields if value]
