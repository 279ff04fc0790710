"""Asks a cluster what has changed. Touches no database."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial

from dashboard.collect.readings import Reading, parse_object
from dashboard.kube.client import Client
from dashboard.kube.discovery import served_versions
from dashboard.kube.errors import Forbidden, KubeError
from dashboard.kube.kinds import Changes, Kind
from dashboard.kube.sync import KindReader
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster
from dashboard.schedulers import SCHEDULERS
from dashboard.schedulers.protocol import Scheduler, Source

# A kind may drop out of discovery during an upgrade, which must not read as its deletion.
_UNSERVED_FOR_GOOD = timedelta(hours=1)


def fetch(
    client: Client, cluster: Cluster, now: datetime, at_least: Mapping[Kind, int]
) -> list[Reading]:
    versions = _discover(client)

    def read(scheduler: Scheduler, source: Source) -> Reading:
        kind = source.kind
        state = cluster.kind_state(scheduler, kind)
        cursor = state.cursor
        if kind not in versions:
            if cursor and now - (state.refused_since or now) < _UNSERVED_FOR_GOOD:
                refusal = "The cluster no longer serves them. Check their CRD."
                return Reading(scheduler, source, refusal=refusal)
            return Reading(scheduler, source, Changes(complete=True))  # As in an older release.
        reader = KindReader(client, kind, versions[kind], partial(parse_object, scheduler, kind))
        try:
            return Reading(scheduler, source, *reader.read(cursor, now, at_least.get(kind, 0)))
        except Forbidden as error:
            refusal = f"Grant Queuedeck get, list and watch on them in all namespaces. {error}"
            return Reading(scheduler, source, refusal=refusal)
        except KubeError as error:
            if source.bears_on_figures:
                raise
            return Reading(scheduler, source, refusal=str(error))

    # All at once: each may wait seconds for a bookmark, and they should show the same moment.
    pending = [
        in_thread(partial(read, scheduler, source))
        for scheduler in _installed(cluster, versions)
        for source in scheduler.sources
    ]
    readings = [each.result() for each in pending]
    if all(each.refusal for each in readings if each.source.required):
        raise Forbidden(f"Cannot read any queue or workload. {readings[0].refusal}")
    return readings


def _discover(client: Client) -> dict[Kind, str]:
    kinds = {source.kind for scheduler in SCHEDULERS.values() for source in scheduler.sources}
    try:
        return served_versions(client, kinds)
    except Forbidden as error:
        # Every signed-in user may discover, so the cluster takes us for anonymous.
        raise KubeError(
            f"{error} Check the kubeconfig's credentials with `kubectl auth whoami`."
        ) from error


def _installed(cluster: Cluster, versions: Mapping[Kind, str]) -> list[Scheduler]:
    installed = [
        scheduler
        for scheduler in SCHEDULERS.values()
        if all(source.kind in versions for source in scheduler.sources if source.required)
    ]
    if not installed:
        titles = " or ".join(scheduler.title for scheduler in SCHEDULERS.values())
        raise KubeError(
            f"{titles} is not installed on {cluster.name}, or not in a version "
            "that Queuedeck reads. Install it, or choose another cluster with --context."
        )
    return installed
