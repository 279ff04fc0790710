"""Fair sharing among the members of a cohort."""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from django.db.models import Min, Q

from dashboard.domain.fair_shares import FairShare
from dashboard.domain.hierarchy import Hierarchy
from dashboard.domain.queues import Level, QueueKey
from dashboard.models import Installation, PendingQueue, Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.consistency import per_data_version
from dashboard.queries.inventory import cluster_state_with, trees_around
from dashboard.queries.outline import (
    own_rows,
    shared_rows,
)
from dashboard.queries.workloads.lines import judged
from dashboard.schedulers.inventory import ClusterState

_AT_EACH_END = 20


class MemberShare(NamedTuple):
    queue: Queue
    share: FairShare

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

    @property
    def at_the_ends(self) -> list[MemberShare]:
        """The lowest and the highest, and the next to gain wherever it stands."""
        middle = range(_AT_EACH_END, len(self.members) - _AT_EACH_END)
        return [
            each
            for place, each in enumerate(self.members)
            if place not in middle or each.share.gains_next
        ]


def shares_in(access: Access, cohort: Queue) -> CohortShares | None:
    """None if its scheduler has no such thing."""
    if cohort.level != Level.COHORT or not cohort.adapter.words.sharing:
        return None
    installation = cohort.installation
    rows = shared_rows(
        installation, [*trees_around(installation, [cohort.key]), *_witnesses(installation)]
    )
    if any(row.record.reported.shares_fairly for row in rows.values()):
        cluster_state = cluster_state_with(installation, rows.values(), _heads(cohort, rows))
    else:
        cluster_state = ClusterState({key: row.record for key, row in rows.items()})
    stats = {key: row.stats for key, row in rows.items()}
    found = cohort.adapter.sharing(cluster_state, stats, cohort.key)
    visible = own_rows(
        installation, access.outline(installation).keys() & {each.key for each in found.members}
    )
    seen = [MemberShare(visible[each.key], each) for each in found.members if each.key in visible]
    return CohortShares(found.is_on, seen, len(found.members) - len(seen))


@per_data_version
def _witnesses(installation: Installation) -> tuple[QueueKey, ...]:
    """Statuses tell whether it is on only if those of all trees agree. So one of each kind."""
    queues = Queue.objects.filter(
        **installation.columns, deleted_at=None, level=Level.CLUSTER_QUEUE
    )
    names = queues.values_list("name", flat=True)
    says_on = Q(record__contains='"shares_fairly":true')
    says_off = Q(record__contains='"reported":{"active":') & ~says_on
    found = (name for says in (says_on, says_off) for name in names.filter(says)[:1])
    return tuple(QueueKey(Level.CLUSTER_QUEUE, name) for name in found)


def _heads(cohort: Queue, rows: Mapping[QueueKey, Queue]) -> Q:
    """In each line below it, the first that could start."""
    hierarchy = Hierarchy.of(rows)
    names, own = [key.name for key in hierarchy.below([cohort.key])], cohort.installation.columns
    lines = PendingQueue.objects.filter(**own, name__in=names)
    could_start = judged(lambda verdict: verdict.is_in_line and not verdict.is_blocked, lines)
    waiting = Workload.objects.filter(could_start, **own, cluster_queue__in=names)
    firsts = waiting.values("cluster_queue").annotate(first=Min("sort_key")).values("first")
    return Q(cluster_queue__in=names, sort_key__in=firsts)
