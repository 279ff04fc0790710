"""Reads quota across queues: what is available, fair shares, and who uses a flavor."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from django.db.models import Case, Exists, Min, OuterRef, Q, When
from msgspec.structs import replace

from dashboard.domain.nodes import NodeTotals
from dashboard.domain.quantity import ZERO, Values, sum_columns
from dashboard.domain.queues import Hierarchy, Level, QueueKey
from dashboard.domain.stats import FairShare, QuotaRow, ResourceUsage
from dashboard.models import Flavor, Installation, PendingQueue, Queue, QueueRevision, Workload
from dashboard.models.fields import lists_name
from dashboard.models.nodes import cluster_nodes, why_unknown
from dashboard.models.queue_pods import counts_pods
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import cached_cluster_state, competing_queue_keys
from dashboard.queries.consistency import per_data_version
from dashboard.queries.gpu_use.busy import attach_busy_to_quotas
from dashboard.queries.queue_index import cached_queues, hierarchy_above, queue_copies, queue_index
from dashboard.queries.workloads.pending_queues import with_pending_cause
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
        return any(member.share.weight != 1 for member in self.members)

    @property
    def at_the_ends(self) -> list[MemberShare]:
        """Return the members with the lowest and highest shares, and the one that gains next."""
        middle = range(_AT_EACH_END, len(self.members) - _AT_EACH_END)
        numbered = enumerate(self.members)
        return [member for i, member in numbered if i not in middle or member.share.gains_next]


def fair_shares_in(access: Access, cohort: Queue) -> CohortShares | None:
    """Return the fair shares of a cohort's members, or None if its scheduler has no such thing."""
    if cohort.level != Level.COHORT or not (fair_sharing := cohort.adapter.fair_sharing):
        return None
    installation = cohort.installation
    competing = competing_queue_keys(installation, [cohort.key]) or ()
    rows = cached_queues(installation, [*competing, *_fair_sharing_samples(installation)])
    if any(row.record.reported.shares_fairly for row in rows.values()):
        startable = _first_startable(cohort, rows)
        cluster_state = cached_cluster_state(installation, rows.values(), startable)
    else:
        cluster_state = ClusterState({key: row.record for key, row in rows.items()})
    stats = {key: row.stats for key, row in rows.items()}
    sharing = fair_sharing.shares(cluster_state, stats, cohort.key)
    shares = {share.key: share for share in sharing.members}
    visible = queue_copies(installation, access.visible_queue_index(installation).keys() & shares)
    members = [MemberShare(visible[key], share) for key, share in shares.items() if key in visible]
    return CohortShares(sharing.is_on, members, len(sharing.members) - len(members))


@per_data_version
def _fair_sharing_samples(installation: Installation) -> tuple[QueueKey, ...]:
    """Return a cluster queue whose status shows fair sharing, and one whose status does not.

    Statuses tell whether it is on only if those of all trees agree."""
    existing = Queue.objects.filter(**installation.columns, deleted_at=None)
    queues = existing.filter(level=Level.CLUSTER_QUEUE)
    return tuple(
        QueueKey(Level.CLUSTER_QUEUE, name)
        for is_on in (True, False)
        for name in queues.filter(reports_fair_sharing=is_on).values_list("name", flat=True)[:1]
    )


def _first_startable(cohort: Queue, rows: Mapping[QueueKey, Queue]) -> Q:
    """Select the first workload that could start in each cluster queue below the cohort."""
    names = [key.name for key in Hierarchy.of(rows).below([cohort.key])]
    columns = cohort.installation.columns
    stored = PendingQueue.objects.filter(**columns, name__in=names)
    startable = with_pending_cause(lambda cause: cause.is_in_line and cause.could_start, stored)
    waiting = Workload.objects.filter(startable, **columns, cluster_queue__in=names)
    firsts = waiting.values("cluster_queue").annotate(first=Min("sort_key")).values("first")
    return Q(cluster_queue__in=names, sort_key__in=firsts)


def attach_quotas(queues: Sequence[Queue]) -> None:
    """Set each queue's `quotas` and `quota_notes`. These reveal nothing of other queues."""
    by_installation: defaultdict[tuple[int, str], list[Queue]] = defaultdict(list)
    for queue in queues:
        by_installation[queue.cluster_id, queue.scheduler].append(queue)
    for group in by_installation.values():
        installation = group[0].installation
        above = (QueueKey(Level.CLUSTER_QUEUE, queue.parent) for queue in group if queue.namespace)
        needed = cached_queues(installation, {*_needed_for_any_headroom(installation), *above})
        stats = {key: row.stats for key, row in needed.items()}
        stats |= {queue.key: queue.stats for queue in group}
        adapter, setup = installation.adapter, installation.setup
        nodes = _node_totals(installation) if counts_pods(installation) else None
        rows = adapter.quota_rows(stats, (queue.key for queue in group), setup, nodes)
        why = why_unknown(installation)
        for queue in group:
            queue.quotas, queue.quota_notes = rows[queue.key], []
            if adapter.quota_notes:
                queue.quota_notes = adapter.quota_notes(queue.key, queue.quotas, setup, why)
        attach_busy_to_quotas(installation, group)


@per_data_version
def _node_totals(installation: Installation) -> NodeTotals | None:
    return cluster_nodes(installation).totals


@per_data_version
def _needed_for_any_headroom(installation: Installation) -> tuple[QueueKey, ...]:
    """Return the cohorts, and the cluster queues for which their cohort's sums cannot stand."""
    quota_root, cohorts = installation.adapter.quota_root, hierarchy_above(installation, ())
    return tuple(
        key
        for key, entry in queue_index(installation).items()
        if key.level in SHARED_LEVELS
        and (key.level == Level.COHORT or not entry.lends_all or not quota_root(cohorts, key))
    )


def flavor_holders(access: Access, flavor: Flavor) -> list[int]:
    """Return the keys of the queues that have ever listed the flavor, or that hold it now.

    A member gets no cohorts, since other teams use a cohort's quota too."""
    levels = SHARED_LEVELS if access.sees_all(flavor.cluster) else [Level.CLUSTER_QUEUE]
    queues = access.queues_with_deleted().filter(**flavor.installation.columns, level__in=levels)
    revisions = QueueRevision.objects.filter(row_id=OuterRef("pk"))
    listings = revisions.filter(lists_name("flavors", flavor.name))
    stats_unless_listed = Case(When(~Exists(listings), then="stats"))
    return [
        pk
        for pk, stats in queues.values_list("pk", stats_unless_listed)
        if stats is None or any(usage.flavor == flavor.name for usage in stats.usage)
    ]


def attach_users(access: Access, flavors: Sequence[Flavor]) -> None:
    """Set each flavor's `used_by` to the visible queues that list or hold it.

    Also set `if_deleted`, which depends on all such queues, visible or not."""
    installations = {(row.cluster_id, row.scheduler): row.installation for row in flavors}
    cluster_wide: list[Queue] = []
    for installation in installations.values():
        keys = (key for key in queue_index(installation) if key.level in SHARED_LEVELS)
        cluster_wide += queue_copies(installation, keys).values()
    by_flavor: defaultdict[tuple[int, str, str | None], list[Queue]] = defaultdict(list)
    for queue in sorted(cluster_wide, key=lambda queue: queue.name):
        usages: Sequence[ResourceUsage] = queue.stats.usage
        if queue.level == Level.COHORT:
            usages = [usage for usage in usages if usage.own_nominal is not None]
        for name in {usage.flavor for usage in usages}:
            by_flavor[queue.cluster_id, queue.scheduler, name].append(queue)
    for flavor in flavors:
        flavor.used_by = users = by_flavor[flavor.cluster_id, flavor.scheduler, flavor.name]
        if not access.sees_all(flavor.cluster):
            cluster_queues = (queue for queue in users if queue.level == Level.CLUSTER_QUEUE)
            flavor.used_by = list(filter(access.sees_queue, cluster_queues))
        flavor.if_deleted = "Unknown: not every queue can be read."
        if flavor.installation.knows_queues and (describe := flavor.adapter.flavor_deletion):
            flavor.if_deleted = describe(flavor.record, {queue.key: queue.stats for queue in users})


def flavor_usage(flavor: Flavor, queue: Queue) -> list[ResourceUsage]:
    """Return a queue's usage of the flavor. A cohort's nominal is only its own quota."""
    on_flavor = (usage for usage in queue.stats.usage if usage.flavor == flavor.name)
    return [replace(usage, nominal=usage.own_nominal or ZERO) for usage in on_flavor]


def flavor_totals(flavor: Flavor) -> list[QuotaRow]:
    """Add up, for each resource, the quota and the usage of the queues in `used_by`."""
    shares: defaultdict[str, list[Values]] = defaultdict(list)
    for queue in flavor.used_by:
        for usage in flavor_usage(flavor, queue):
            # What a cohort uses is already counted in its members.
            is_cohort = queue.level == Level.COHORT
            used = (ZERO, ZERO) if is_cohort else (usage.allocated, usage.borrowed)
            shares[usage.resource].append((*used, usage.nominal))
    totals = {resource: sum_columns(amounts) for resource, amounts in shares.items()}
    return [
        QuotaRow(flavor.name, resource, allocated, nominal=nominal, borrowed=borrowed)
        for resource, (allocated, borrowed, nominal) in totals.items()
    ]
