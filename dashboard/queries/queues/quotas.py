"""Reads quota across queues: what is available, fair shares, and who uses a flavor."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from django.db.models import Exists, Min, OuterRef, Q
from msgspec.structs import replace

from dashboard.domain.quantity import ZERO, Values, add_values
from dashboard.domain.queues import Hierarchy, Level, QueueKey
from dashboard.domain.stats import FairShare, QuotaRow, ResourceUsage
from dashboard.models import Flavor, Installation, PendingQueue, Queue, QueueRevision, Workload
from dashboard.models.fields import lists_name
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import cluster_state_with, trees_around
from dashboard.queries.consistency import per_data_version
from dashboard.queries.outline import hierarchy_above, outline_of, own_rows, shared_rows
from dashboard.queries.workloads.pending_queues import judged
from dashboard.schedulers.cluster_state import ClusterState

_AT_EACH_END = 20
SHARED_LEVELS = (Level.COHORT, Level.CLUSTER_QUEUE)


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
    if cohort.level != Level.COHORT or not (fair_sharing := cohort.adapter.fair_sharing):
        return None
    installation = cohort.installation
    rows = shared_rows(
        installation,
        [*(trees_around(installation, [cohort.key]) or ()), *_fair_sharing_samples(installation)],
    )
    if any(row.record.reported.shares_fairly for row in rows.values()):
        cluster_state = cluster_state_with(installation, rows.values(), _heads(cohort, rows))
    else:
        cluster_state = ClusterState({key: row.record for key, row in rows.items()})
    stats = {key: row.stats for key, row in rows.items()}
    found = fair_sharing.shares(cluster_state, stats, cohort.key)
    visible = own_rows(
        installation, access.outline(installation).keys() & {each.key for each in found.members}
    )
    seen = [MemberShare(visible[each.key], each) for each in found.members if each.key in visible]
    return CohortShares(found.is_on, seen, len(found.members) - len(seen))


@per_data_version
def _fair_sharing_samples(installation: Installation) -> tuple[QueueKey, ...]:
    """Return a cluster queue whose status shows fair sharing, and one whose status does not.

    Statuses tell whether it is on only if those of all trees agree."""
    queues = Queue.objects.filter(
        **installation.columns, deleted_at=None, level=Level.CLUSTER_QUEUE
    )
    return tuple(
        QueueKey(Level.CLUSTER_QUEUE, name)
        for is_on in (True, False)
        for name in queues.filter(reports_fair_sharing=is_on).values_list("name", flat=True)[:1]
    )


def _heads(cohort: Queue, rows: Mapping[QueueKey, Queue]) -> Q:
    """In each line below it, the first that could start."""
    hierarchy = Hierarchy.of(rows)
    names, own = [key.name for key in hierarchy.below([cohort.key])], cohort.installation.columns
    lines = PendingQueue.objects.filter(**own, name__in=names)
    could_start = judged(lambda verdict: verdict.is_in_line and not verdict.is_blocked, lines)
    waiting = Workload.objects.filter(could_start, **own, cluster_queue__in=names)
    firsts = waiting.values("cluster_queue").annotate(first=Min("sort_key")).values("first")
    return Q(cluster_queue__in=names, sort_key__in=firsts)


def attach_quotas(queues: Sequence[Queue]) -> None:
    """Sets `quotas` and their notes. Of queues that the user may not see, it gives nothing away."""
    scopes: defaultdict[tuple[int, str], list[Queue]] = defaultdict(list)
    for queue in queues:
        scopes[queue.cluster_id, queue.scheduler].append(queue)
    for wanted in scopes.values():
        stats = {key: row.stats for key, row in _neighbours(wanted).items()}
        stats |= {queue.key: queue.stats for queue in wanted}
        adapter, setup = wanted[0].adapter, wanted[0].installation.setup
        rows = adapter.quota_rows(stats, (queue.key for queue in wanted), setup)
        for queue in wanted:
            queue.quotas = rows[queue.key]
            queue.quota_notes = (
                adapter.quota_notes(queue.key, queue.quotas, setup) if adapter.quota_notes else []
            )


def _neighbours(of: Sequence[Queue]) -> dict[QueueKey, Queue]:
    """Those that bear on their headroom."""
    installation = of[0].installation
    parents = (QueueKey(Level.CLUSTER_QUEUE, each.parent) for each in of if each.namespace)
    return shared_rows(installation, {*_bearing_on_all(installation), *parents})


@per_data_version
def _bearing_on_all(installation: Installation) -> tuple[QueueKey, ...]:
    quota_root, cohorts = installation.adapter.quota_root, hierarchy_above(installation, ())
    return tuple(
        key
        for key, entry in outline_of(installation).items()
        if key.level in SHARED_LEVELS
        and (key.level == Level.COHORT or not entry.lends_all or not quota_root(cohorts, key))
    )


def flavor_holders(access: Access, flavor: Flavor) -> list[int]:
    """Return the keys of the queues that have ever listed the flavor, or that hold it now.

    A member gets no cohorts, since other teams use a cohort's quota too."""
    levels = SHARED_LEVELS if access.sees_all(flavor.cluster) else [Level.CLUSTER_QUEUE]
    queues = access.queues_ever().filter(**flavor.installation.columns, level__in=levels)
    has_listed = Exists(
        QueueRevision.objects.filter(lists_name("flavors", flavor.name), row_id=OuterRef("pk"))
    )
    holders = [
        pk
        for pk, stats in queues.exclude(has_listed).values_list("pk", "stats")
        if any(usage.flavor == flavor.name for usage in stats.usage)
    ]
    return [*queues.filter(has_listed).values_list("pk", flat=True), *holders]


def attach_users(access: Access, flavors: Sequence[Flavor]) -> None:
    """Sets `used_by`, the visible cohorts and cluster queues that list or hold a flavor, and
    `if_deleted`, which depends on all of them."""
    users: defaultdict[tuple[int, str, str | None], list[Queue]] = defaultdict(list)
    shared: list[Queue] = []
    for installation in {
        (each.cluster_id, each.scheduler): each.installation for each in flavors
    }.values():
        keys = (key for key in outline_of(installation) if key.level in SHARED_LEVELS)
        shared += own_rows(installation, keys).values()
    for queue in sorted(shared, key=lambda each: each.name):
        for name in {
            usage.flavor
            for usage in queue.stats.usage
            if usage.own_nominal is not None or queue.level == Level.CLUSTER_QUEUE
        }:
            users[queue.cluster_id, queue.scheduler, name].append(queue)
    for flavor in flavors:
        own = users[flavor.cluster_id, flavor.scheduler, flavor.name]
        flavor.used_by = (
            own
            if access.sees_all(flavor.cluster)
            else [
                each
                for each in own
                if each.level == Level.CLUSTER_QUEUE and access.sees_queue(each)
            ]
        )
        flavor.if_deleted = "Unknown: not every queue can be read."
        if flavor.installation.knows_queues and (describe := flavor.adapter.flavor_deletion):
            flavor.if_deleted = describe(flavor.record, {queue.key: queue.stats for queue in own})


def use_of(flavor: Flavor, queue: Queue) -> list[ResourceUsage]:
    """With a cohort's own quota as its nominal, beside what all below it hold."""
    return [
        replace(each, nominal=each.own_nominal or ZERO)
        for each in queue.stats.usage
        if each.flavor == flavor.name
    ]


def own_share(queue: Queue, usage: ResourceUsage) -> Values:
    """Allocated, borrowed and nominal that add up across levels: a cohort's is its own quota."""
    nominal = usage.own_nominal or ZERO
    return (
        (ZERO, ZERO, nominal)
        if queue.level == Level.COHORT
        else (usage.allocated, usage.borrowed, nominal)
    )


def flavor_totals(flavor: Flavor) -> list[QuotaRow]:
    """For each resource, what those in `used_by` have and hold between them."""
    shares: defaultdict[str, list[Values]] = defaultdict(list)
    for queue in flavor.used_by:
        for usage in queue.stats.usage:
            if usage.flavor == flavor.name:
                shares[usage.resource].append(own_share(queue, usage))
    totals = {resource: add_values(each) for resource, each in shares.items()}
    return [
        QuotaRow(flavor.name, resource, allocated, nominal=nominal, borrowed=borrowed)
        for resource, (allocated, borrowed, nominal) in totals.items()
    ]
