"""Fair sharing among the members of a cohort."""

from math import inf
from typing import NamedTuple

from dashboard.domain.queues import Level
from dashboard.domain.shares import Share
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.schedulers.protocol import Inventory


class MemberShare(NamedTuple):
    queue: Queue
    share: Share

    @property
    def share_is_infinite(self) -> bool:
        return self.share.value == inf

    @property
    def finite_share(self) -> float | None:
        return None if self.share_is_infinite else self.share.value


class CohortShares(NamedTuple):
    is_on: bool | None
    members: list[MemberShare]
    hidden: int  # Members that the user may not see.

    @property
    def has_weights(self) -> bool:
        return any(each.share.weight != 1 for each in self.members)


def shares_in(access: Access, cohort: Queue) -> CohortShares | None:
    """None if its scheduler has no such thing."""
    if cohort.level != Level.COHORT or not cohort.rules.words.sharing:
        return None
    shared = Queue.objects.filter(**cohort.installation.columns, namespace="", deleted_at=None)
    rows = {row.key: row for row in shared}
    found = cohort.rules.sharing(
        Inventory({key: row.record for key, row in rows.items()}),
        {key: row.figures for key, row in rows.items()},
        cohort.key,
    )
    members = [MemberShare(rows[each.key], each) for each in found.members]
    for each in members:
        each.queue.cluster = cohort.cluster
    seen = [each for each in members if access.sees_queue(each.queue)]
    return CohortShares(found.is_on, seen, len(members) - len(seen))
