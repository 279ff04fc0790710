"""Asks a cluster what has changed. Touches no database."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial

from dashboard.collect.readings import Reading, parse_object
from dashboard.kube.client import Client
from dashboard.kube.discovery import served_versions
from dashboard.kube.errors import Forbidden, KubeError
from dashboard.kube.kinds import Changes, Kind, Right
from dashboard.kube.sync import KindReader, read_one
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster
from dashboard.schedulers import SCHEDULERS
from dashboard.schedulers.protocol import Scheduler, Source

# A kind may drop out of discovery during an upgrade, which must not read as its deletion.
_UNSERVED_FOR_GOOD = timedelta(hours=1)


def fetch(
    client: Client, cluster: Cluster, now: datetime, at_least: Mapping[Kind, int]
) -> list[Reading]:
    versions = discover(client)

    def read(scheduler: Scheduler, source: Source) -> Reading:
        kind = source.kind
        state = cluster.kind_state(scheduler, kind)
        cursor = state.cursor
        if kind not in versions:
            if cursor and now - (state.refused_since or now) < _UNSERVED_FOR_GOOD:
                refusal = "The cluster no longer serves them. Check their CRD."
                return Reading(scheduler, source, refusal=refusal)
            # As in an older release.
            return Reading(scheduler, source, Changes(complete=True), is_served=False)
        parse = partial(parse_object, scheduler, kind)
        the_one = source.the_one(cluster.options(scheduler))
        try:
            if source.named_by:
                found = (
                    read_one(client, kind, *the_one, parse) if the_one else Changes(complete=True)
                )
                return Reading(scheduler, source, found)
            reader = KindReader(client, kind, versions[kind], parse)
            return Reading(scheduler, source, *reader.read(cursor, now, at_least.get(kind, 0)))
        except Forbidden as error:
            needed = (
                Right("get", kind, *the_one)
                if the_one
                else "get, list and watch on them in all namespaces"
            )
            return Reading(scheduler, source, refusal=f"Grant Queuedeck {needed}. {error}")
        except KubeError as error:
            if source.bears_on_figures:
                raise
            return Reading(scheduler, source, refusal=str(error))

    served = installed(cluster, versions)
    # All at once: each may wait seconds for a bookmark, and they should show the same moment.
    pending = [
        in_thread(partial(read, scheduler, source))
        for scheduler in SCHEDULERS.values()
        if scheduler in served or scheduler.name in cluster.schedulers
        for source in scheduler.sources
    ]
    readings = [each.result() for each in pending]
    if all(each.refusal for each in readings if each.source.required):
        raise Forbidden(f"Cannot read any queue or workload. {readings[0].refusal}")
    return readings


def discover(client: Client) -> dict[Kind, str]:
    kinds = {source.kind for scheduler in SCHEDULERS.values() for source in scheduler.sources}
    try:
        return served_versions(client, kinds)
    except Forbidden as error:
        # Every signed-in user may discover, so the cluster takes us for anonymous.
        raise KubeError(
            f"{error} Check the kubeconfig's credentials with `kubectl auth whoami`."
        ) from error


def installed(cluster: Cluster, versions: Mapping[Kind, str]) -> list[Scheduler]:
    found = [
        scheduler
        for scheduler in SCHEDULERS.values()
        if all(source.kind in versions for source in scheduler.sources if source.required)
    ]
    if not found:
        titles = " nor ".join(scheduler.title for scheduler in SCHEDULERS.values())
        raise KubeError(
            f"Neither {titles} is installed on {cluster.name} in a version "
            "that Queuedeck reads. Install one, or choose another cluster with --context."
        )
    return found
