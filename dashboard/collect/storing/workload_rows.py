"""Makes the rows of workloads, and writes them. The first can be done while a poll still reads."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import blake2b

import msgspec
from msgspec.structs import astuple, replace

from dashboard.collect.bulk import Row, Writer
from dashboard.collect.history.waits import Note, WaitLog
from dashboard.collect.readings import PollScope
from dashboard.collect.storing.timelines import followed, last_start
from dashboard.domain.history.clock import micros
from dashboard.domain.queues import Level, QueuePath
from dashboard.domain.workloads import (
    UNSTARTED_STATES,
    WAITING_STATES,
    WorkloadRecord,
    WorkloadState,
)
from dashboard.models import Cluster, Queue, Workload
from dashboard.schedulers.sources import Source, Table

_COLUMNS = (
    *WorkloadRecord.__struct_fields__,
    "waiting_since",
    "eviction_count",
    "digest",
    "scheduling_hash",
)
_CLUSTER_QUEUE = _COLUMNS.index("cluster_queue")
_encode = msgspec.json.Encoder(order="deterministic").encode


class Draft(msgspec.Struct, gc=False):
    """All that is written of one workload, but for where its local queue leads."""

    route: QueuePath
    row: Row
    notes: list[Note]


class Drafter:
    def __init__(self, scope: PollScope, kind: str) -> None:
        self._scope = scope
        self._wait_log = WaitLog(scope)
        self._writer = Writer(
            Workload,
            _COLUMNS,
            **scope.columns,
            kind=kind,
            changed_at=scope.at,
            deleted_at=None,
            unchanged_since=micros(scope.at),
        )

    def draft(self, record: WorkloadRecord, digest: str, earlier: Workload | None) -> Draft:
        """With no earlier row, it uses no database."""
        if earlier:
            record = _with_lost_admission(record, earlier)
        timeline, *of_timeline = followed(record, earlier, self._scope)
        record = replace(record, timeline=timeline, admitted_at=last_start(record, timeline))
        row = self._writer.row((*astuple(record), *of_timeline, digest, _shape_of(record)))
        return Draft(record.route, row, self._wait_log.of_progress(earlier, record))

    def write(self, drafts: Sequence[Draft], *, are_new: bool) -> set[QueuePath]:
        """Gives the routes that they now have. Local queues must be stored first."""
        routes = self._completed({each.route for each in drafts})
        for each in drafts:
            each.row[_CLUSTER_QUEUE] = routes[each.route].cluster_queue
        rows = [each.row for each in drafts]
        if are_new:
            self._writer.insert(rows)
        else:
            self._writer.upsert(rows, unique=("cluster_id", "uid"))
        self._wait_log.write([note for each in drafts for note in each.notes], routes)
        return set(routes.values())

    def _completed(self, routes: set[QueuePath]) -> dict[QueuePath, QueuePath]:
        """Gives a cluster queue to each workload that has no admission to name one."""
        rows = self._scope.rows(Queue).filter(
            level=Level.LOCAL_QUEUE,
            namespace__in={each.namespace for each in routes if not each.cluster_queue},
            deleted_at=None,
        )
        leads_to = {
            QueuePath("", namespace, name): QueuePath(parent, namespace, name)
            for parent, namespace, name in rows.values_list("parent", "namespace", "name")
        }
        return {each: leads_to.get(each, each) for each in routes}


def first_drafters(cluster: Cluster, at: datetime) -> dict[Source, Drafter]:
    """For the kinds that are about to be listed, if all that they have must be new."""
    unread = {
        source: PollScope(cluster, scheduler, at)
        for scheduler in cluster.wanted
        for source in scheduler.sources
        if source.table == Table.WORKLOADS
        and not cluster.kind_state(scheduler, source.kind).was_read
    }
    if not unread or Workload.objects.filter(cluster=cluster).exists():
        return {}
    return {source: Drafter(scope, source.kind.name) for source, scope in unread.items()}


def digest_of(record: WorkloadRecord) -> str:
    steady = replace(record, progress=replace(record.progress, message="", read_at=None))
    return blake2b(_encode(steady), digest_size=12).hexdigest()


def _with_lost_admission(record: WorkloadRecord, earlier: Workload) -> WorkloadRecord:
    """Some builds of a scheduler drop the admission when a workload finishes."""
    if record.cluster_queue or record.state != WorkloadState.FINISHED or not earlier.reserved_at:
        return record
    return replace(
        record,
        cluster_queue=earlier.cluster_queue,
        reserved_at=record.reserved_at or earlier.reserved_at,
        admitted_at=record.admitted_at or earlier.admitted_at,
        resources=replace(
            earlier.resources, held=(), ran_on=tuple(earlier.flavors) or earlier.resources.ran_on
        ),
    )


def _shape_of(record: WorkloadRecord) -> int:
    if record.state not in UNSTARTED_STATES:
        return 0
    # Where a local queue leads can change without the workload.
    is_routed = record.local_queue and record.state in WAITING_STATES
    place = record.namespace, record.local_queue, "" if is_routed else record.cluster_queue
    facts = _encode((place, record.state, record.resources, record.scheduling_status))
    return int.from_bytes(blake2b(facts, digest_size=7).digest()) + 1
