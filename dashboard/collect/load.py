"""Stores a dump as one poll of a read-only cluster."""

from collections.abc import Sequence
from datetime import datetime

from django.db import transaction

from dashboard.collect.commit import commit
from dashboard.collect.partial_dumps import checked_readings
from dashboard.collect.reading.dumps import Dump
from dashboard.collect.readings import Reading
from dashboard.domain.queues import Level, ReportedStatus
from dashboard.domain.units import say_some
from dashboard.domain.workloads import HOLDING_STATES
from dashboard.kube.errors import DumpError
from dashboard.kube.sync import KindChanges
from dashboard.models import Cluster, Queue, Workload


@transaction.atomic
def store_dump(name: str, dump: Dump, at: datetime, *, may_be_partial: bool = False) -> Cluster:
    """With `may_be_partial`, nobody has said for which kinds it is complete, so that is checked."""
    cluster, _ = Cluster.objects.select_for_update().get_or_create(name=name)
    if not cluster.is_dump:
        raise DumpError(f"The cluster {name} is polled. Give the dump another name with --cluster.")
    if cluster.polled_at and at < cluster.polled_at:
        raise DumpError(
            f"The time {at.isoformat()} is before the last poll of {name}, at "
            f"{cluster.polled_at.isoformat()}. Load dumps from the oldest to the newest."
        )
    readings = checked_readings(cluster, dump.readings) if may_be_partial else list(dump.readings)
    if is_another := len({*dump.cluster_uids, cluster.uid} - {""}) > 1:
        readings += _nothing_kept(readings)
    cluster.uid = max(dump.cluster_uids, default=cluster.uid)
    commit(cluster, readings, at)
    if is_another:
        cluster.warnings.append(
            "These dumps are of different clusters: their kube-system namespaces have different "
            "UIDs. Their history is now mixed. Give each cluster a --cluster name of its own."
        )
    if names := _queues_that_lack_their_workloads(cluster, readings):
        cluster.warnings.append(
            f"The status of {say_some(names)} shows admitted workloads, but the dump has none of "
            "them, so figures may be too low. Was it made without -A, or without workloads?"
        )
    cluster.save(update_fields=["warnings"])
    return cluster


def _nothing_kept(readings: Sequence[Reading]) -> list[Reading]:
    """For the single objects that a dump may leave out."""
    given = {each.source for each in readings}
    return [
        Reading(scheduler, source, KindChanges(complete=True))
        for scheduler in {each.scheduler for each in readings}
        for source in scheduler.sources
        if source.named_by and source not in given
    ]


def _queues_that_lack_their_workloads(cluster: Cluster, readings: Sequence[Reading]) -> list[str]:
    complete = {each.source for each in readings if each.changes.complete}
    names: list[str] = []
    for installation in cluster.installations:
        # Otherwise statuses and workloads may be of different times.
        if not complete >= {each for each in installation.adapter.sources if each.bears_on_stats}:
            continue
        holding = Workload.objects.filter(**installation.columns, state__in=HOLDING_STATES)
        idle = Queue.objects.filter(
            **installation.columns, level=Level.CLUSTER_QUEUE, deleted_at=None
        ).exclude(name__in=holding.values("cluster_queue"))
        names += (queue.name for queue in idle if _seems_busy(queue.record.reported))
    return sorted(names)


def _seems_busy(reported: ReportedStatus) -> bool:
    if reported.admitted is None:
        return any(each.amount for each in reported.allocated or ())
    return reported.admitted > 0
