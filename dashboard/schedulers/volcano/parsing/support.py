"""Parses Nodes."""

from msgspec import Raw, json

from dashboard.domain.records import SupportRecord
from dashboard.schedulers.wire import Metadata, Quantity, Wire, parse_amounts


class _NodeStatus(Wire, frozen=True):
    allocatable: dict[str, Quantity] = {}


class _NodeMetadata(Metadata, frozen=True):
    labels: dict[str, str] | None = None


class _Node(Wire, frozen=True):
    metadata: _NodeMetadata
    status: _NodeStatus | None = None


def parse_node(raw: bytes | Raw) -> SupportRecord:
    node = json.decode(raw, type=_Node)
    allocatable = parse_amounts((node.status or _NodeStatus()).allocatable)
    facts = {name: str(amount) for name, amount in allocatable.items() if amount >= 0}
    return SupportRecord(node.metadata.name, facts, node.metadata.labels or {})
