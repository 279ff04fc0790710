"""Fair sharing among the members of a cohort."""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from django.db.models import Min, Q

from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.shares import Share
from dashboard.models import Line, Queue, Workload
from dashboard.models.inventory import read_inventory
from dashboard.queries.access import Access
from dashboard.queries.lines import judged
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
    if any(row.record.reported.shares_fairly for row in rows.values()):
        inventory = read_inventory(cohort.installation, rows.values(), _heads(cohort, rows))
    else:
        inventory = Inventory({key: row.record for key, row in rows.items()})
    figures = {key: row.figures for key, row in rows.items()}
    found = cohort.rules.sharing(inventory, figures, cohort.key)
    members = [MemberShare(rows[each.key], each) for each in found.members]
    for each in members:
        each.queue.cluster = cohort.cluster
    seen = [each for each in members if access.sees_queue(each.queue)]
    return CohortShares(found.is_on, seen, len(members) - len(seen))


def _heads(cohort: Queue, rows: Mapping[QueueKey, Queue]) -> Q:
    """In each line below it, the first that could start."""
    hierarchy = Hierarchy({key: row.record.parent_key for key, row in rows.items()})
    names, own = [key.name for key in hierarchy.below([cohort.key])], cohort.installation.columns
    lines = Line.objects.filter(**own, name__in=names)
    could_start = judged(lambda verdict: verdict.is_in_line and not verdict.is_blocked, lines)
    waiting = Workload.objects.filter(could_start, **own, cluster_queue__in=names)
    firsts = waiting.values("cluster_queue").annotate(first=Min("line_key")).values("first")
    return Q(cluster_queue__in=names, line_key__in=firsts)
