"""Who uses a flavor, and how much of it."""

from collections import defaultdict
from collections.abc import Sequence

from django.db.models import Exists, OuterRef, Q
from msgspec.structs import replace

from dashboard.domain.figures import QuotaRow, ResourceUsage
from dashboard.domain.quantity import ZERO, Values, add_values
from dashboard.domain.queues import Level
from dashboard.models import Flavor, Queue, QueueRevision
from dashboard.models.fields import as_stored
from dashboard.queries.access import Access
from dashboard.queries.outline import (
    outline_of,
    own_rows,
)
from dashboard.queries.queues.quotas import SHARED_LEVELS


def flavor_holders(access: Access, flavor: Flavor) -> list[int]:
    """The queues that ever listed it. A cohort's own quota is no member's: others use it too."""
    levels = SHARED_LEVELS if access.sees_all(flavor.cluster) else [Level.CLUSTER_QUEUE]
    listing = QueueRevision.objects.filter(
        row_id=OuterRef("pk"), record__contains=as_stored(flavor.name)
    )
    queues = access.queues_ever().filter(
        Exists(listing) | Q(stats__contains=as_stored(flavor.name)),
        **flavor.installation.columns,
        level__in=levels,
    )
    return list(queues.values_list("pk", flat=True))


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
        flavor.if_deleted = (
            flavor.adapter.flavor_deletion(flavor.record, {each.key: each.stats for each in own})
            if flavor.installation.knows_queues
            else "Unknown: not every queue can be read."
        )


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
