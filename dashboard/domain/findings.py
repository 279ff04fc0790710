"""Defines findings, which are faults in the configuration of queues."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from dashboard.domain.quantity import join_all, pluralize

FieldPath = tuple[str | int, ...]


class Severity(StrEnum):
    """Describes how serious a finding is. The members are ordered from the worst."""

    ERROR = "error"
    WARNING = "warning"
    INFO = "info"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


class ObjectName(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        prefix = f"{self.namespace}/" if self.namespace else ""
        return f"{self.kind} {prefix}{self.name}"


class FindingRecord(NamedTuple):
    """Describes one fault in one object. A check leaves out the fields that its rule supplies."""

    about: ObjectName
    path: FieldPath  # The field that is at fault.
    message: str  # What goes wrong for users. It names nothing that the object does not.
    fix: str = ""
    aside: str = ""  # It follows the message, and may name other teams' objects.
    topic: str = ""  # It tells the rule's findings on one object apart, however lists shift.
    severity: Severity | None = None
    is_sure: bool = True  # If False, it may only come from kinds that were listed moments apart.
    queue: str = ""  # For a finding that rests on workloads: the queue that they are in.
    rule: str = ""
    # The fields whose values it follows from, if not only `path`. `lint` leaves the finding out
    # while one of them has a placeholder.
    rests_on: tuple[FieldPath, ...] | None = None

    @property
    def field(self) -> str:
        return format_field_path(self.path)

    @property
    def full_message(self) -> str:
        return f"{self.message} {self.aside}".rstrip()


def format_field_path(path: FieldPath) -> str:
    """Format a field path as Kubernetes does, such as `spec.resourceGroups[0].flavors`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def format_severity_counts(sizes: Mapping[Severity, int]) -> str:
    """Format the number of findings by severity, such as "1 error and 2 notes"."""
    return join_all(
        pluralize(sizes[severity], "note" if severity == Severity.INFO else severity)
        for severity in Severity
        if sizes.get(severity)
    )
