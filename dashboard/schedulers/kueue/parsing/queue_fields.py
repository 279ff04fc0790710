"""The fields of a ClusterQueue, LocalQueue or Cohort that we read, in all versions."""

from typing import Any, Generic, TypeVar

from dashboard.domain.placement import Requirement
from dashboard.kube.kinds import Name
from dashboard.schedulers.wire import (
    Condition,
    Count,
    ManagedMetadata,
    Quantity,
    Wire,
)


class ResourceQuota(Wire, frozen=True):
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
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[_PerFlavor[ResourceQuota], ...] = ()


class Selector(Wire, frozen=True):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Requirement, ...] | None = None


class _Check(Wire, frozen=True):
    name: str
    on_flavors: tuple[str, ...] | None = None


class Checks(Wire, frozen=True):
    admission_checks: tuple[_Check, ...] = ()


class AdmissionScope(Wire, frozen=True):
    admission_mode: str = ""


class Fungibility(Wire, frozen=True):
    when_can_borrow: str = ""
    when_can_preempt: str = ""
    preference: str = ""


class QueueSpec(Wire, frozen=True):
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
    namespace_selector: Selector | None = None
    admission_checks: tuple[str, ...] | None = None  # v1beta1
    admission_checks_strategy: Checks | None = None
    admission_scope: AdmissionScope | None = None
    flavor_fungibility: Fungibility | None = None
    concurrent_admission_policy: dict[str, Any] | None = None  # v1beta2


class _RecentUse(Wire, frozen=True):
    consumed_resources: dict[str, Quantity] | None = None


class FairSharing(Wire, frozen=True):
    admission_fair_sharing_status: _RecentUse | None = None


class QueueStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] | None = None
    pending_workloads: Count | None = None
    reserving_workloads: Count | None = None
    admitted_workloads: Count | None = None
    flavors_reservation: tuple[_PerFlavor[_ResourceUse], ...] | None = None
    fair_sharing: FairSharing | None = None


class QueueObject(Wire, frozen=True):
    metadata: ManagedMetadata
    api_version: str = ""
    spec: QueueSpec | None = None
    status: QueueStatus | None = None


class Applied(Wire, frozen=True):
    api_version: str = ""
    spec: QueueSpec | None = None
