"""What is in force in a paused queue, whose record shows the quota that it had before."""

from collections.abc import Iterable

from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import QueueRecord, ResourceBounds
from dashboard.schedulers.volcano.parsing.queues import PAUSING_CAPS, Quantities, amounts_in
from dashboard.schedulers.wire import parse_amounts

LEAST = parse_amounts(PAUSING_CAPS)


def shows_saved(queue: QueueRecord) -> bool:
    """One that is about to be paused has nothing written yet."""
    return queue.is_paused and queue.written.get("saved_in") != ""


def is_capped(queue: QueueRecord, resource: str) -> bool:
    capped = queue.written.get("capped")
    return queue.is_paused and resource != "pods" and (capped is None or resource in capped)


def is_reclaimable(queue: QueueRecord) -> bool:
    return queue.policies.get("reclaimable") != "false" and not shows_saved(queue)


def in_force(queue: QueueRecord) -> dict[str, Quantities]:
    """Return the amounts that the Queue's spec has now, by field."""
    shown = amounts_in(queue.written["quota"])
    if not shows_saved(queue):
        return shown
    overwritten: dict[str, Quantities] = queue.written.get("overwritten", {})
    caps = {
        name: PAUSING_CAPS.get(name) or ("0" if "/" in name else shown["capability"].get(name, "0"))
        for name in queue.written["capped"]
    }
    caps |= overwritten.get("capability", {})
    return {"guarantee": {}, "deserved": {}, **overwritten, "capability": caps}


def bounds_in_force(queue: QueueRecord, resources: Iterable[str]) -> Iterable[ResourceBounds]:
    if not shows_saved(queue):
        return queue.bounds
    return [
        ResourceBounds(name, capability=LEAST.get(name, ZERO))
        for name in resources
        if is_capped(queue, name)
    ]
