"""The smaller records, and everything that a scheduler's object can become."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from dashboard.domain.placement import Taint, Toleration
from dashboard.domain.queues import QueueRecord
from dashboard.domain.workloads import WorkloadPart, WorkloadRecord


class FlavorRecord(Struct, frozen=True, omit_defaults=True):
    name: str
    created_at: datetime | None = None
    terminating: bool = False
    node_labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str = ""


class SupportRecord(Struct, frozen=True, omit_defaults=True):
    """An object that queues and workloads refer to, such as a namespace or a priority class."""

    name: str
    facts: dict[str, Any] = {}
    labels: dict[str, str] | None = None  # A node's.


class Unreadable(Struct, frozen=True):
    """An object that exists, but that makes no sense to us."""

    name: str
    namespace: str
    uid: str
    message: str


Record = QueueRecord | WorkloadRecord | WorkloadPart | FlavorRecord | SupportRecord


def storable(text: str, most: int | None = None) -> str:
    """PostgreSQL's text cannot hold NUL."""
    return text[:most].replace("\x00", "")
