"""Reads Kubernetes' own PriorityClasses, which give a pod, and so its job, a priority."""

from msgspec import Raw, json

from dashboard.domain.records import SupportRecord
from dashboard.schedulers.wire import Metadata, Priority, Wire


class _PodPriorityClass(Wire, frozen=True):
    metadata: Metadata
    value: Priority = 0
    global_default: bool = False


def parse_priority_class(raw: bytes | Raw) -> SupportRecord:
    priority_class = json.decode(raw, type=_PodPriorityClass)
    facts = {"value": priority_class.value, "is_default": priority_class.global_default}
    return SupportRecord(priority_class.metadata.name, facts)
