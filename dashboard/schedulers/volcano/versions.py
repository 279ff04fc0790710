"""What the objects tell of Volcano's version, which none of them names."""

from collections.abc import Collection

from dashboard.domain.queues import QueueRecord
from dashboard.schedulers.volcano.kinds import ROOT


def is_before_v1_11(queues: Collection[QueueRecord]) -> bool:
    """From then on, Volcano makes the root queue and gives every other a parent."""
    return not any(each.parent or each.name == ROOT for each in queues)


def is_before_v1_7(queues: Collection[QueueRecord]) -> bool:
    return is_before_v1_11(queues) and all(each.reported.allocated is None for each in queues)
