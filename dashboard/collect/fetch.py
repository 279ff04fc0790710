"""Asks a cluster which schedulers it has, and what has changed since the last poll."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from dashboard.collect.readings import PARSER_VERSION, Parsed, Reading
from dashboard.collect.storing.workloads import Draft, Drafter, digest_of
from dashboard.domain.pending_queues import ReportedPosition
from dashboard.domain.queues import QueueRecord
from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.about import served_versions
from dashboard.kube.client import Client
from dashboard.kube.errors import Forbidden, KubeError, NotConfigured, NotFound
from dashboard.kube.kinds import Kind, Right
from dashboard.kube.sync import KindChanges, KindReader, read_one
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster, Installation, Queue
from dashboard.schedulers.base import PositionsApi, Scheduler, Source, Table
from dashboard.schedulers.readers import parse_object
from dashboard.schedulers.registry import SCHEDULERS

# A kind may drop out of discovery during an upgrade, which must not read as its deletion.
_UNSERVED_FOR_GOOD = timedelta(hours=1)
_MOST_BYTES = 64 << 20
_LONG_AGO = datetime.fromtimestamp(0, UTC)


def discover(client: Client, cluster: Cluster) -> dict[Kind, str]:
    kinds = {source.kind for scheduler in cluster.wanted for source in scheduler.sources}
    try:
        return served_versions(client, kinds)
    except Forbidden as error:
        # Every signed-in user may discover, so the cluster takes us for anonymous.
        raise KubeError(
            f"{error} Check the kubeconfig's credentials with `kubectl auth whoami`."
        ) from error


def installed(cluster: Cluster, versions: Mapping[Kind, str]) -> list[Scheduler]:
    if found := [
        scheduler
        for scheduler in cluster.wanted
        if all(source.kind in versions for source in _required(scheduler))
    ]:
        return found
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
    """Those whose queues we could never read, beside one whose queues we can, with the refusals.

    Whoever set the rights may want only that other one."""
    refused = {
        scheduler: refusals
        for scheduler in served
        if len(served) > 1
        and not Installation(cluster, scheduler).was_read
        and (
            refusals := _refusals_of_all_queues(client, Installation(cluster, scheduler), versions)
        )
    }
    return refused if len(refused) < len(served) else {}


def _refusals_of_all_queues(
    client: Client, installation: Installation, versions: Mapping[Kind, str]
) -> dict[Source, Forbidden]:
    """In one namespace, its work counts too."""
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


def _required(scheduler: Scheduler) -> list[Source]:
    return [source for source in scheduler.sources if source.required]


def fetch(
    client: Client,
    cluster: Cluster,
    now: datetime,
    at_least: Mapping[Kind, int],
    first: Mapping[Source, Drafter],
) -> list[Reading]:
    """The workloads of the sources in `first` come as drafts, made while the server is busy."""
    versions = discover(client, cluster)
    served = installed(cluster, versions)
    left_out = schedulers_left_out(client, cluster, served, versions)

    def read(scheduler: Scheduler, source: Source) -> Reading:
        kind = source.kind
        state = cluster.kind_state(scheduler, kind)
        cursor = state.cursor
        if cursor and state.parser_version != PARSER_VERSION:
            # This makes a list due. The watch before it still tells how deleted objects ended.
            cursor = replace(cursor, listed_at=_LONG_AGO)
        if kind not in versions or scheduler not in cluster.wanted:
            is_recent = now - (state.refused_since or now) < _UNSERVED_FOR_GOOD
            if cursor and is_recent and scheduler in cluster.wanted:
                refusal = "The cluster no longer serves them. Check their CRD."
                return Reading(scheduler, source, refusal=refusal)
            # As in an older release.
            return Reading(scheduler, source, KindChanges(complete=True), is_served=False)
        parse: Callable[[Raw], Any] = partial(parse_object, scheduler, kind)
        if source in first and not cursor:
            parse = partial(_drafted, parse, first[source])
        the_one = source.the_one(cluster.options(scheduler))
        try:
            if source.named_by:
                found = (
                    read_one(client, kind, *the_one, parse)
                    if the_one
                    else KindChanges(complete=True)
                )
                return Reading(scheduler, source, found)
            reader = KindReader(client, kind, versions[kind], parse, cluster.namespace)
            return Reading(scheduler, source, *reader.read(cursor, now, at_least.get(kind, 0)))
        except Forbidden as error:
            refusal = _ask_for(cluster, error, the_one and Right("get", kind, *the_one))
            return Reading(scheduler, source, refusal=refusal, is_forbidden=True)
        except KubeError as error:
            if source.bears_on_stats:
                raise
            return Reading(scheduler, source, refusal=str(error))

    # All at once: each may wait seconds for a bookmark, and they should show the same moment.
    pending = {
        scheduler: [
            in_thread(partial(read, scheduler, source))
            for source in Installation(cluster, scheduler).sources
        ]
        for scheduler in SCHEDULERS.values()
        if (scheduler in served or scheduler.name in cluster.schedulers)
        and scheduler not in left_out
    }
    readings: list[Reading] = []
    failures = []
    for scheduler, reads in pending.items():
        try:
            readings += [each.result() for each in reads]
        except KubeError as error:  # Nothing of it is stored, but the other scheduler goes on.
            failures.append(error)
            required = (each for each in Installation(cluster, scheduler).sources if each.required)
            readings += (Reading(scheduler, source, refusal=str(error)) for source in required)
    if all(each.refusal for each in readings if each.source.required):
        refusal = f"Cannot read any queue or workload. {readings[0].refusal}"
        if not cluster.namespace:
            refusal += " With rights in one namespace only, use `--namespace NS`."
        raise failures[0] if failures else Forbidden(refusal)
    return readings + [
        Reading(scheduler, source, refusal=_ask_for(cluster, error), is_left_out=True)
        for scheduler, refused in left_out.items()
        for source, error in refused.items()
    ]


def _drafted(parse: Callable[[Raw], Parsed], drafter: Drafter, raw: Raw) -> Parsed | Draft:
    record = parse(raw)
    if isinstance(record, WorkloadRecord):
        return drafter.draft(record, digest_of(record), None)
    return record


def _ask_for(cluster: Cluster, error: Forbidden, right: Right | None = None) -> str:
    where = f"the namespace {cluster.namespace}" if cluster.namespace else "all namespaces"
    return f"Grant Queuedeck {right or f'get, list and watch on them in {where}'}. {error}"


def require_same_uid(cluster: Cluster, uid: str) -> None:
    if cluster.uid and uid and uid != cluster.uid:
        raise _another_cluster(cluster, "its kube-system namespace has another UID")


def require_same_queues(cluster: Cluster, server: str, readings: Sequence[Reading]) -> None:
    """For when no UID can be compared. At a new address, every kind has been listed in full."""
    # A kind that can no longer be read keeps its cursor from an earlier address.
    known = {each.cursor.server for each in cluster.kinds.values() if each.cursor}
    if not known or server in known:
        return
    records = Queue.objects.filter(cluster=cluster, deleted_at=None).values_list(
        "record", flat=True
    )
    stored = {record.uid for record in records if record.uid}
    found = (each.uid for reading in readings for each in reading.changes.present.of(QueueRecord))
    if stored and stored.isdisjoint(found):
        raise _another_cluster(cluster, "it is at another address, with none of the same queues")


def _another_cluster(cluster: Cluster, sign: str) -> NotConfigured:
    return NotConfigured(
        f"The context {cluster.context} now leads to a different cluster: {sign}. Nothing of it is "
        "stored, so that two histories do not mix. Point the context back, or give the new cluster "
        f"a name of its own with `QUEUEDECK_CONTEXTS=NAME={cluster.context}`, or drop the old "
        f"history with `queuedeck forget {cluster.name}`."
    )


def local_queues(cluster: Cluster, readings: Sequence[Reading]) -> dict[PositionsApi, set[str]]:
    """The stored ones and those just read, by the API that tells of them."""
    found: dict[PositionsApi, set[str]] = {}
    for reading in readings:
        if positions_api := reading.scheduler.positions_api:
            stored = Queue.objects.filter(
                cluster=cluster, scheduler=reading.scheduler.name, kind=reading.source.kind.name
            )
            found.setdefault(positions_api, set()).update(
                stored.filter(deleted_at=None).values_list("name", flat=True),
                (each.name for each in reading.changes.present.of(QueueRecord)),
            )
    return found


def ask(
    client: Client, namespace: str, queues: dict[PositionsApi, set[str]]
) -> tuple[dict[str, ReportedPosition], list[str]]:
    """With a warning, if they are unknown. Touches no database."""
    positions: dict[str, ReportedPosition] = {}
    try:
        for positions_api, names in queues.items():
            positions |= _of_queues(client, positions_api, namespace, names)
    except (KubeError, ValueError) as error:
        return {}, [f"Places in line are unknown, as the scheduler did not tell them. {error}"]
    return positions, []


def _of_queues(
    client: Client, positions_api: PositionsApi, namespace: str, names: Collection[str]
) -> dict[str, ReportedPosition]:
    positions: dict[str, ReportedPosition] = {}
    for name in sorted(names):
        for path in positions_api.paths(namespace, name):
            # So it answers for a version that it lacks, and for a queue that is paused.
            with suppress(NotFound):
                positions |= positions_api.parse(client.get_at_most(_MOST_BYTES, path, {}))
                break
    return positions
