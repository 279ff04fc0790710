"""Asks a cluster which schedulers it has, and what has changed since the last poll."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from django.conf import settings
from msgspec import Raw
from msgspec.structs import replace

from dashboard.collect.named_objects import NamedObjects
from dashboard.collect.readings import Parsed, Reading, parser_version
from dashboard.collect.storing.workloads import Draft, Drafter, digest_of
from dashboard.domain.pending_queues import ReportedPosition
from dashboard.domain.queues import QueueRecord
from dashboard.domain.records import SupportRecord
from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.client import Client
from dashboard.kube.discovery import served_versions
from dashboard.kube.errors import Forbidden, KubeError, NotConfigured, NotFound
from dashboard.kube.kinds import DEPLOYMENT, POD, Kind, Right
from dashboard.kube.sync import KindChanges, KindReader
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster, Installation, Queue
from dashboard.schedulers.base import PositionsApi, Scheduler, Source, Table
from dashboard.schedulers.deployments import status_of
from dashboard.schedulers.readers import parse_object
from dashboard.schedulers.registry import SCHEDULERS

# A kind may drop out of discovery during an upgrade, which must not read as its deletion.
_MAX_TIME_UNSERVED = timedelta(hours=1)
_MAX_BYTES = 64 << 20
_LONG_AGO = datetime.fromtimestamp(0, UTC)


def discover(client: Client, cluster: Cluster) -> dict[Kind, str]:
    """Return the API version to read for each kind that the cluster serves."""
    kinds = {source.kind for scheduler in cluster.wanted for source in scheduler.sources}
    try:
        return served_versions(client, kinds)
    except Forbidden as error:
        # Every signed-in user may discover, so the cluster takes us for anonymous.
        advice = "Check the kubeconfig's credentials with `kubectl auth whoami`."
        raise KubeError(f"{error} {advice}") from error


def installed(cluster: Cluster, versions: Mapping[Kind, str]) -> list[Scheduler]:
    """Return the schedulers whose required kinds are served. Raise KubeError if there is none."""
    if schedulers := [
        scheduler
        for scheduler in cluster.wanted
        if all(source.kind in versions for source in scheduler.sources if source.required)
    ]:
        return schedulers
    titles = " nor ".join(scheduler.title for scheduler in cluster.wanted)
    where = f"installed on {cluster.name} in a version that Queuedeck reads"
    raise KubeError(
        f"Neither {titles} is {where}. Install one, or choose another cluster with --context."
        if len(cluster.wanted) == len(SCHEDULERS)
        else f"{titles} is not {where}, and QUEUEDECK_SCHEDULER names no other."
    )


def schedulers_left_out(
    client: Client, cluster: Cluster, served: Sequence[Scheduler], versions: Mapping[Kind, str]
) -> dict[Scheduler, dict[Source, Forbidden]]:
    """Return the refusals of each scheduler that was never readable, if another one is.

    Whoever set the rights may want only that other one."""
    refused = {}
    for scheduler in served:
        installation = Installation(cluster, scheduler)
        is_in_doubt = len(served) > 1 and not installation.was_read
        if is_in_doubt and (refusals := _refusals_of_all_queues(client, installation, versions)):
            refused[scheduler] = refusals
    return refused if len(refused) < len(served) else {}


def _refusals_of_all_queues(
    client: Client, installation: Installation, versions: Mapping[Kind, str]
) -> dict[Source, Forbidden]:
    """Return the refusals if every kind of queue is forbidden. In one namespace, workloads too."""
    refusals, namespace = {}, installation.cluster.namespace
    for source in installation.sources:
        if source.required and (namespace or source.table == Table.QUEUES):
            path = source.kind.collection_path(versions[source.kind], namespace)
            try:
                client.get(Raw, path, {"limit": 1})
            except Forbidden as error:
                refusals[source] = error
                continue
            except KubeError:
                pass  # The poll itself meets this fault.
            return {}
    return refusals


def fetch(
    client: Client,
    cluster: Cluster,
    now: datetime,
    at_least: Mapping[Kind, int],
    drafters: Mapping[Source, Drafter],
) -> list[Reading]:
    """Read what has changed in every kind. This uses no database.

    `at_least` has the resourceVersions of our own writes, which the poll must reach. Workloads of
    the sources in `drafters` come as drafts of their rows, made while the server is busy."""
    versions = discover(client, cluster)
    served = installed(cluster, versions)
    left_out = schedulers_left_out(client, cluster, served, versions)
    named_objects = {
        scheduler: NamedObjects(client, Installation(cluster, scheduler))
        for scheduler in SCHEDULERS.values()
    }

    def read(scheduler: Scheduler, source: Source) -> Reading:
        """Read a kind's changes, or say why not. Raise on a fault in queues or workloads."""
        kind = source.kind
        state = cluster.kind_state(scheduler, kind)
        cursor = state.cursor
        if cursor and state.parser_version != parser_version():
            # Force a full list, but keep the cursor to watch for deleted objects' last state.
            cursor = replace(cursor, listed_at=_LONG_AGO)
        if kind not in versions or scheduler not in cluster.wanted:
            is_recent = now - (state.refused_since or now) < _MAX_TIME_UNSERVED
            if cursor and is_recent and scheduler in cluster.wanted:
                refusal = "The cluster no longer serves them. Check their CRD."
                return Reading(scheduler, source, refusal=refusal)
            # An older release of the scheduler may well lack the kind.
            return Reading(scheduler, source, KindChanges(complete=True), is_served=False)
        if kind == POD and not cluster.reads_pods:
            return without_pods(cluster, scheduler, source, "QUEUEDECK_READ_PODS is false.")
        parse: Callable[[Raw], Any] = partial(
            parse_object, scheduler, kind, submitter_keys=settings.SUBMITTER_KEYS
        )
        if source in drafters and not cursor:  # A first list builds its rows as pages arrive.
            parse = partial(_parse_to_draft, parse, drafters[source])
        single_object = None
        try:
            if single_object := named_objects[scheduler].place_of(source):
                changes = named_objects[scheduler].read(kind, *single_object, parse)
                return Reading(scheduler, source, changes)
            if source.named_by:  # The setting that names its one object says `none`.
                return Reading(scheduler, source, KindChanges(complete=True))
            reader = KindReader(client, kind, versions[kind], parse, cluster.namespace)
            if kind == POD and not cursor:
                # Live look-ups need `list` alone, and that right is no consent to storing pods.
                reader.require_watch()
            return Reading(scheduler, source, *reader.read(cursor, now, at_least.get(kind, 0)))
        except Forbidden as error:
            right = single_object and Right("get", kind, *single_object)
            refusal = _say_missing_right(cluster, error, right)
            if kind == POD:
                return without_pods(cluster, scheduler, source, refusal)
            return Reading(scheduler, source, refusal=refusal, is_forbidden=True)
        except KubeError as error:
            if source.affects_stats:
                raise
            return Reading(scheduler, source, refusal=str(error))

    # All are read at once: each may wait seconds for a bookmark, and they should show one moment.
    shared: dict[Kind, Future[Reading]] = {}

    def begin(scheduler: Scheduler, source: Source) -> Future[Reading]:
        """Begin to read a kind, unless another scheduler that shares it has begun already."""
        if not source.is_shared:
            return in_thread(read, scheduler, source)
        if source.kind not in shared:
            shared[source.kind] = in_thread(read, scheduler, source)
        first = shared[source.kind]
        return in_thread(
            lambda: dataclasses.replace(first.result(), scheduler=scheduler, source=source)
        )

    futures = {}
    for scheduler in SCHEDULERS.values():
        is_known = scheduler in served or scheduler.name in cluster.schedulers
        if is_known and scheduler not in left_out:
            sources = Installation(cluster, scheduler).sources
            if scheduler not in cluster.wanted:  # Its own rows go, but the shared ones stay.
                sources = [source for source in sources if not source.is_shared]
            futures[scheduler] = {source: begin(scheduler, source) for source in sources}
    readings: list[Reading] = []
    failures, outages = [], []
    for scheduler, reads in futures.items():
        try:
            readings += [future.result() for future in reads.values()]
        except KubeError as error:  # Nothing of it is stored, but the other scheduler goes on.
            failures.append(error)
            installation = Installation(cluster, scheduler)
            for source, future in reads.items():
                if source.required:
                    readings.append(Reading(scheduler, source, refusal=str(error)))
                elif source.kind == DEPLOYMENT and _tells_of_outage(installation, future.result()):
                    outages.append(future.result())
    readings += outages
    if not outages and all(reading.refusal for reading in readings if reading.source.required):
        refusal = f"Cannot read any queue or workload. {readings[0].refusal}"
        if not cluster.namespace:
            refusal += " With rights in one namespace only, use `--namespace NS`."
        raise failures[0] if failures else Forbidden(refusal)
    return readings + [
        Reading(scheduler, source, refusal=_say_missing_right(cluster, error), is_left_out=True)
        for scheduler, refused in left_out.items()
        for source, error in refused.items()
    ]


def without_pods(cluster: Cluster, scheduler: Scheduler, source: Source, why: str) -> Reading:
    """Return a reading that leaves the pods unknown, and deletes any that are stored."""
    changes = KindChanges[Parsed](complete=cluster.kind_state(scheduler, POD).was_read)
    return Reading(scheduler, source, changes, refusal=why, is_forbidden=True)


def _tells_of_outage(installation: Installation, reading: Reading) -> bool:
    """Tell whether the scheduler's Deployment is down, or was at the last poll.

    It is then stored although other reads fail, as they do while a conversion webhook is down."""
    statuses = [installation.setup.deployment] if installation.setup.stalls else []
    statuses += map(status_of, reading.changes.present.of(SupportRecord))
    return installation.was_read and any(status and not status.is_available for status in statuses)


def _parse_to_draft(parse: Callable[[Raw], Parsed], drafter: Drafter, raw: Raw) -> Parsed | Draft:
    record = parse(raw)
    if isinstance(record, WorkloadRecord):
        return drafter.draft(record, digest_of(record), None)
    return record


def _say_missing_right(cluster: Cluster, error: Forbidden, right: Right | None = None) -> str:
    where = f"the namespace {cluster.namespace}" if cluster.namespace else "all namespaces"
    return f"Grant Queuedeck {right or f'get, list and watch on them in {where}'}. {error}"


def require_same_uid(cluster: Cluster, uid: str) -> None:
    if cluster.uid and uid and uid != cluster.uid:
        raise _another_cluster(cluster, "its kube-system namespace has another UID")


def require_same_queues(cluster: Cluster, server: str, readings: Sequence[Reading]) -> None:
    """Raise NotConfigured if a new address has none of the stored queues.

    This serves where no UID can be compared. At a new address, every kind was listed in full."""
    # A kind that can no longer be read keeps its cursor from an earlier address.
    known = {state.cursor.server for state in cluster.kinds.values() if state.cursor}
    if not known or server in known:
        return
    rows = Queue.objects.filter(cluster=cluster, deleted_at=None)
    stored = {record.uid for record in rows.values_list("record", flat=True) if record.uid}
    listed = (queue for reading in readings for queue in reading.changes.present.of(QueueRecord))
    if stored and stored.isdisjoint(queue.uid for queue in listed):
        raise _another_cluster(cluster, "it is at another address, with none of the same queues")


def _another_cluster(cluster: Cluster, sign: str) -> NotConfigured:
    return NotConfigured(
        f"The context {cluster.context} now leads to a different cluster: {sign}. Nothing of it is "
        "stored, so that two histories do not mix. Point the context back, or give the new cluster "
        f"a name of its own with `QUEUEDECK_CONTEXTS=NAME={cluster.context}`, or drop the old "
        f"history with `queuedeck forget {cluster.name}`."
    )


def local_queue_names(cluster: Cluster, readings: list[Reading]) -> dict[PositionsApi, set[str]]:
    """Return the local queues that are stored or were just read, by the API that has positions."""
    names: dict[PositionsApi, set[str]] = {}
    for reading in readings:
        if positions_api := reading.scheduler.positions_api:
            columns = Installation(cluster, reading.scheduler).columns
            stored = Queue.objects.filter(**columns, kind=reading.source.kind.name, deleted_at=None)
            its_names = names.setdefault(positions_api, set())
            its_names.update(stored.values_list("name", flat=True))
            its_names.update(queue.name for queue in reading.changes.present.of(QueueRecord))
    return names


def fetch_positions(
    client: Client, namespace: str, queues: dict[PositionsApi, set[str]]
) -> tuple[dict[str, ReportedPosition], list[str]]:
    """Return pending workloads' queue positions by name, and warnings. This uses no database."""
    positions: dict[str, ReportedPosition] = {}
    try:
        for api, names in queues.items():
            for name in sorted(names):
                for path in api.paths(namespace, name):
                    # It answers 404 for a version that it lacks, and for a queue that is paused.
                    with suppress(NotFound):
                        positions |= api.parse(client.get_at_most(_MAX_BYTES, path, {}))
                        break
    except (KubeError, ValueError) as error:
        return {}, [f"Places in line are unknown, as the scheduler did not tell them. {error}"]
    return positions, []
