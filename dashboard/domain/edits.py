"""Defines the edits of a queue or a workload, in one vocabulary for every scheduler."""

from enum import StrEnum

from msgspec import Struct

from dashboard.domain.queues import FlavorResource, QueueRecord
from dashboard.domain.workloads import WorkloadRecord

TargetRecord = QueueRecord | WorkloadRecord

WAIT = "wait"  # This is the `Edit.action` of the step in which a shrink waits for jobs to end.


class Operation(StrEnum):
    """An operation is what one request does to one object. Actions are made of operations."""

    PAUSE = "pause"
    RESUME = "resume"
    DRAIN = "drain"
    CLOSE = "close"
    OPEN = "open"
    SET_QUOTA = "set-quota"
    SET_PRIORITY = "set-priority"
    DEACTIVATE = "deactivate"
    REACTIVATE = "reactivate"


class Edit(Struct, frozen=True, omit_defaults=True):
    """An edit is one change to one object. Applying it twice is the same as applying it once."""

    action: str  # An `Operation`, `WAIT`, or a name that only one scheduler knows.
    flavor: str | None = None
    resource: str = ""
    values: dict[str, str | None] = {}  # Quantities by quota field. None removes the field.
    priority_class: str = ""
    note: str = ""  # The reason for a close, which the cluster may show to the queue's users.
    is_part: bool = False  # The queue is closed only because its parent is, and opens with it.

    @property
    def flavor_resource(self) -> FlavorResource:
        return self.flavor, self.resource

    @property
    def is_wait(self) -> bool:
        return self.action == WAIT


class BadField(Exception):
    """The field `name` of a request has a bad value. The message is shown to the user."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name
