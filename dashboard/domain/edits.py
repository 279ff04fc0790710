"""What can be done to a queue or a workload, in one vocabulary for every scheduler."""

from enum import StrEnum

from msgspec import Struct

from dashboard.domain.queues import FlavorResource, QueueRecord
from dashboard.domain.workloads import WorkloadRecord

Subject = QueueRecord | WorkloadRecord

WAIT = "wait"  # Stands for the operation in the step of a shrink that sends nothing.


class Operation(StrEnum):
    """What a scheduler can do to one object with one request. Actions are made of these."""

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
    """One change of one object. Making it twice is the same as making it once."""

    action: str
    flavor: str | None = None
    resource: str = ""
    values: dict[str, str | None] = {}  # Quantities by field. None removes one.
    priority_class: str = ""
    note: str = ""  # For the queue's users, where the cluster can tell them.
    is_part: bool = False  # The queue is closed only as a part of its parent, and opens with it.

    @property
    def flavor_resource(self) -> FlavorResource:
        return self.flavor, self.resource

    @property
    def is_wait(self) -> bool:
        return self.action == WAIT


class BadField(Exception):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name
