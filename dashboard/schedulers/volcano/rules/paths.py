"""A Queue's amounts as they are written, and where. A paused queue has its saved ones."""

from decimal import Decimal

from dashboard.domain.findings import FieldPath, ObjectName
from dashboard.domain.queues import QueueRecord
from dashboard.schedulers.rules import RuleContext
from dashboard.schedulers.volcano import kinds
from dashboard.schedulers.volcano.parsing.queues import PAUSING_CAPS, Quantities, amounts_in
from dashboard.schedulers.volcano.specs import shows_saved_quota
from dashboard.schedulers.wire import parse_amounts


def about(queue: QueueRecord) -> ObjectName:
    return ObjectName(kinds.QUEUE.name, "", queue.name)


def below_root(scene: RuleContext) -> list[QueueRecord]:
    """The root's quota is the scheduler's to write."""
    return [each for each in scene.queues() if each.name != kinds.ROOT]


def path_of(field: str, *resource: str) -> FieldPath:
    return "spec", field, *["resource"] * (field == "guarantee"), *resource


def texts(queue: QueueRecord) -> dict[str, Quantities]:
    """By field, from guarantee to capability."""
    found = amounts_in(queue.written["quota"])
    if queue.is_paused and not shows_saved_quota(queue):
        caps = found["capability"]
        found["capability"] = {name: caps[name] for name in caps if name not in PAUSING_CAPS}
    return found


def amounts(queue: QueueRecord, field: str) -> dict[str, Decimal]:
    return parse_amounts(texts(queue)[field])
