"""The scheduler's own message on a workload, as one user may read it."""

from datetime import datetime
from typing import NamedTuple

from dashboard.models import Workload
from dashboard.queries.access import Access
from dashboard.queries.lookups.privacy import Discretion


class Message(NamedTuple):
    reason: str
    text: str
    read_at: datetime


def message_of(access: Access, workload: Workload) -> Message | None:
    told = workload.progress
    if not told.message:
        return None
    text = Discretion(access, workload.cluster, workload.namespace).say(
        told.message, [workload.uid]
    )
    return Message(told.reason, text, told.read_at or workload.changed_at)
