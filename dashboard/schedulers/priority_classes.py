"""Reads Kubernetes' own PriorityClasses, which give a pod, and so its job, a priority."""

from typing import NamedTuple

from msgspec import Raw, json

from dashboard.domain.records import SupportRecord
from dashboard.kube.kinds import PRIORITY_CLASS
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.wire import Metadata, Priority, Wire


class _PodPriorityClass(Wire, frozen=True):
    metadata: Metadata
    value: Priority = 0
    global_default: bool = False
    preemption_policy: str = ""


def parse_priority_class(raw: bytes | Raw) -> SupportRecord:
    priority_class = json.decode(raw, type=_PodPriorityClass)
    facts = {"value": priority_class.value, "is_default": priority_class.global_default}
    if priority_class.preemption_policy == "Never":
        facts["never_preempts"] = True
    return SupportRecord(priority_class.metadata.name, facts)


class PodPriorities(NamedTuple):
    by_class: dict[str, int]
    default_class: str  # A pod that names no class gets this one, if there is one.
    never_preempting: frozenset[str]  # These classes have `preemptionPolicy: Never`.

    @property
    def default(self) -> int:
        return self.by_class.get(self.default_class, 0)


def pod_priorities(cluster_state: ClusterState) -> PodPriorities | None:
    """Return the cluster's PriorityClasses, or None if they were not read."""
    records = cluster_state.support.get(PRIORITY_CLASS.name, {})
    if not records and PRIORITY_CLASS in cluster_state.outdated:
        return None
    values = {name: record.facts["value"] for name, record in records.items()}
    defaults = [name for name, record in records.items() if record.facts["is_default"]]
    never = frozenset(name for name, record in records.items() if "never_preempts" in record.facts)
    return PodPriorities(values, min(defaults, key=values.__getitem__, default=""), never)
