"""ClusterQueues, LocalQueues and Cohorts, from the wire to records."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from msgspec import Raw, json

from dashboard.domain.queues import Holding, Level, QueueRecord, Quota, Reported
from dashboard.kube.kinds import Name
from dashboard.schedulers.kueue.amounts import amount_of
from dashboard.schedulers.wire import (
    Condition,
    Count,
    Metadata,
    Quantity,
    Wire,
    find_condition,
)


class _ResourceQuota(Wire, frozen=True):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _ResourceUse(Wire, frozen=True):
    name: str
    total: Quantity = 0


Line = TypeVar("Line")


class _PerFlavor(Wire, Generic[Line], frozen=True):
    name: str
    resources: tuple[Line, ...] = ()


class _ResourceGroup(Wire, frozen=True):
    flavors: tuple[_PerFlavor[_ResourceQuota], ...] = ()


class _Spec(Wire, frozen=True):
    """The fields of all three kinds, in all versions."""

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


class _Status(Wire, frozen=True):
    conditions: tuple[Condition, ...] | None = None
    pending_workloads: Count | None = None
    reserving_workloads: Count | None = None
    admitted_workloads: Count | None = None
    flavors_reservation: tuple[_PerFlavor[_ResourceUse], ...] | None = None


class _Queue(Wire, frozen=True):
    metadata: Metadata
    spec: _Spec | None = None
    status: _Status | None = None


_decode = json.Decoder(_Queue).decode


def parse_cluster_queue(raw: bytes | Raw) -> QueueRecord:
    return _record(Level.CLUSTER_QUEUE, _decode(raw))


def parse_local_queue(raw: bytes | Raw) -> QueueRecord:
    return _record(Level.LOCAL_QUEUE, _decode(raw))


def parse_cohort(raw: bytes | Raw) -> QueueRecord:
    return _record(Level.COHORT, _decode(raw))


def _record(level: Level, queue: _Queue) -> QueueRecord:
    metadata, spec = queue.metadata, queue.spec or _Spec()
    if level == Level.LOCAL_QUEUE and not metadata.namespace:
        raise ValueError("it has no namespace")
    parents = {
        Level.COHORT: spec.parent_name or spec.parent,
        Level.CLUSTER_QUEUE: spec.cohort_name or spec.cohort,
        Level.LOCAL_QUEUE: spec.cluster_queue,
    }
    policies = {
        "queueingStrategy": spec.queueing_strategy,
        "preemption": spec.preemption,
        "fairSharing": spec.fair_sharing,
    }
    return QueueRecord(
        level=level,
        name=metadata.name,
        namespace=metadata.namespace if level == Level.LOCAL_QUEUE else "",
        uid=metadata.uid,
        parent=parents[level],
        created_at=metadata.creation_timestamp,
        terminating=metadata.deletion_timestamp is not None,
        stop_policy="" if level == Level.COHORT else spec.stop_policy or "None",
        quotas=tuple(
            _quota(flavor.name, line)
            for group in spec.resource_groups or ()
            for flavor in group.flavors
            for line in flavor.resources
        ),
        policies=dict(_leaves(policies)),
        reported=_reported(queue.status or _Status()),
    )


def _quota(flavor: str, line: _ResourceQuota) -> Quota:
    borrowing, lending = (
        None if limit is None else amount_of(line.name, limit)
        for limit in (line.borrowing_limit, line.lending_limit)
    )
    return Quota(flavor, line.name, amount_of(line.name, line.nominal_quota), borrowing, lending)


def _leaves(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, str(value)


def _reported(status: _Status) -> Reported:
    active = find_condition(status.conditions or (), "Active")
    reserving, admitted = status.reserving_workloads, status.admitted_workloads
    allocated = tuple(
        Holding(flavor.name, line.name, amount_of(line.name, line.total))
        for flavor in status.flavors_reservation or ()
        for line in flavor.resources
    )
    return Reported(
        active={"True": True, "False": False}.get(active.status) if active else None,
        reason=active.reason if active else "",
        message=active.message if active else "",
        pending=status.pending_workloads,
        # Kueue's "reserving" includes the admitted.
        reserved=None if reserving is None else max(0, reserving - (admitted or 0)),
        admitted=admitted,
        allocated=None if status.flavors_reservation is None else allocated,
    )
