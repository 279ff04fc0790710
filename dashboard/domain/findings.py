"""A fault in the configuration of queues."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from dashboard.domain.quantity import say_all, say_count

FieldPath = tuple[str | int, ...]


class Severity(StrEnum):
    """The worst first."""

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
        return f"{self.kind} {self.namespace}{'/' * bool(self.namespace)}{self.name}"


class FindingRecord(NamedTuple):
    """A rule's check leaves out what is the same as for the whole rule."""

    about: ObjectName
    path: FieldPath
    message: str  # What goes wrong for users. It names nothing that the object does not.
    fix: str = ""
    aside: str = ""  # Follows the message, and may name other teams' objects.
    topic: str = ""  # Tells it from the rule's other findings on the object, however lists shift.
    severity: Severity | None = None
    is_sure: bool = True  # If not, it may only be that two kinds were read moments apart.
    queue: str = ""  # For a finding that rests on workloads: the queue that they are in.
    rule: str = ""

    @property
    def field(self) -> str:
        return say_path(self.path)

    @property
    def full_message(self) -> str:
        return f"{self.message} {self.aside}".rstrip()


def say_path(path: FieldPath) -> str:
    """As Kubernetes writes it."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def say_sizes(sizes: Mapping[Severity, int]) -> str:
    """Such as "1 error and 2 notes"."""
    return say_all(
        say_count(sizes[each], "note" if each == Severity.INFO else each)
        for each in Severity
        if sizes.get(each)
    )
