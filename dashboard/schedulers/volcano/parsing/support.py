"""Parses Nodes and PriorityClasses."""

from msgspec import Raw, json

from dashboard.domain.records import SupportRecord
from dashboard.schedulers.wire import Metadata, Priority, Quantity, Wire, parse_amounts


class _NodeStatus(Wire, frozen=True):
    allocatable: dict[str, Quantity] = {}


class _NodeMetadata(Metadata, frozen=True):
    labels: dict[str, str] | None = None


class _Node(Wire, frozen=True):
    metadata: _NodeMetadata
    status: _NodeStatus | None = None


class _PriorityClass(Wire, frozen=True):
    metadata: Metadata
    value: Priority = 0
    global_default: bool = False


def parse_node(raw: bytes | Raw) -> SupportRecord:
    node = json.decode(raw, type=_Node)
    allocatable = parse_amounts((node.status or _NodeStatus()).allocatable)
    facts = {name: str(amount) for name, amount in allocatable.items() if amount >= 0}
    return SupportRecord(node.metadata.name, facts, node.metadata.labels or {})


def parse_priority_class(raw: bytes | Raw) -> SupportRecord:
    priority_class = json.decode(raw, type=_PriorityClass)
    facts = {"value": priority_class.value, "is_default": priority_class.global_default}
    return SupportRecord(priority_class.metadata.name, facts)
