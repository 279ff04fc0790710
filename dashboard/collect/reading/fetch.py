"""Asks a cluster what has changed. Touches no database."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from msgspec import Raw

from dashboard.collect.reading import installed
from dashboard.collect.readings import Parsed, Reading
from dashboard.collect.storing.workload_rows import Draft, Drafter, digest_of
from dashboard.domain.workloads import WorkloadRecord
from dashboard.kube.client import Client
from dashboard.kube.errors import Forbidden, KubeError
from dashboard.kube.kinds import Kind, Right
from dashboard.kube.sync import KindChanges, KindReader, read_one
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster, Installation
from dashboard.schedulers.protocol import Scheduler
from dashboard.schedulers.readers import parse_object
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.sources import Source

# A kind may drop out of discovery during an upgrade, which must not read as its deletion.
_UNSERVED_FOR_GOOD = timedelta(hours=1)


def fetch(
    client: Client,
    cluster: Cluster,
    now: datetime,
    at_least: Mapping[Kind, int],
    first: Mapping[Source, Drafter],
) -> list[Reading]:
    """The workloads of the sources in `first` come as drafts, made while the server is busy."""
    versions = installed.discover(client, cluster)
    served = installed.installed(cluster, versions)
    left_out = installed.left_out(client, cluster, served, versions)

    def read(scheduler: Scheduler, source: Source) -> Reading:
        kind = source.kind
        state = cluster.kind_state(scheduler, kind)
        cursor = state.cursor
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
