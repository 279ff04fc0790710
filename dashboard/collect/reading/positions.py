"""Asks where one namespace's workloads stand, as the rest of their line cannot be read."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from dashboard.collect.readings import Reading
from dashboard.domain.lines import ReportedPosition
from dashboard.domain.queues import QueueRecord
from dashboard.kube.client import Client
from dashboard.kube.errors import KubeError, NotFound
from dashboard.models import Cluster, Queue
from dashboard.schedulers.protocol import PositionsApi

_MOST_BYTES = 64 << 20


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
