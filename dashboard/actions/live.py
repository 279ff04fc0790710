"""A queue's object on the cluster itself, as opposed to our copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from msgspec import Raw

from dashboard.actions.errors import ClusterFailed, Conflict
from dashboard.collect.readings import parse_object
from dashboard.domain.queues import QueueRecord
from dashboard.kube.client import Client
from dashboard.kube.discovery import served_versions
from dashboard.kube.errors import Forbidden, KubeError, NotFound
from dashboard.kube.kinds import Identified, Kind
from dashboard.models import Queue
from dashboard.schedulers.protocol import Change

BUDGET_SECONDS = 60


class LiveState(NamedTuple):
    record: QueueRecord
    resource_version: int


class LiveQueue:
    def __init__(self, client: Client, queue: Queue, kind: Kind) -> None:
        self._client = client
        self._queue = queue
        self._kind = kind
        version = served_versions(client, [kind]).get(kind)
        if version is None:
            raise Conflict(f"{queue.cluster} no longer serves {kind.plural}.")
        self._path = kind.object_path(version, queue.namespace, queue.name)
        self.server = client.server
        self.identity = client.whoami() or f"the user of the context {queue.cluster.context}"

    def read(self) -> LiveState:
        try:
            raw = self._client.get(Raw, self._path)
        except NotFound as error:
            raise Conflict(f"{self._queue} no longer exists on {self._queue.cluster}.") from error
        record = parse_object(self._queue.rules, self._kind, raw)
        if not isinstance(record, QueueRecord):
            raise Conflict(f"{self._queue} can no longer be read as a {self._kind.name}.")
        if record.uid != self._queue.record.uid:
            raise Conflict(
                f"{self._queue} is another object than at the last poll: it was made again, or the "
                "context leads to another cluster. Look at it again after the next poll."
            )
        version = self._client.decode(Identified, raw).metadata.resource_version
        return LiveState(record, self._client.decode(int, version.encode()))

    def try_out(self, change: Change) -> None:
        self._patch(change.merge_patch, dry_run=True)

    def send(self, change: Change, version: int) -> None:
        """The server refuses it unless the object is still in that version."""
        self._patch(
            {"metadata": {"resourceVersion": str(version)}, **change.merge_patch}, dry_run=False
        )

    def _patch(self, patch: dict[str, Any], *, dry_run: bool) -> None:
        try:
            self._client.merge_patch(self._path, patch, dry_run=dry_run)
        except Forbidden as error:
            raise Forbidden(
                f"{error} Unless a webhook said this, "
                f"grant {self.identity} patch on {self._kind.plural}."
            ) from error


@contextmanager
def open_live(queue: Queue, kind: Kind) -> Iterator[LiveQueue]:
    try:
        with queue.cluster.connect(BUDGET_SECONDS) as client:
            yield LiveQueue(client, queue, kind)
    except KubeError as error:
        raise ClusterFailed(str(error)) from error
