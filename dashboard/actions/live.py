"""A queue's object on the cluster itself, as opposed to our copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import Raw

from dashboard.actions.errors import ClusterFailed, Conflict
from dashboard.collect.readings import parse_object
from dashboard.domain.queues import QueueRecord
from dashboard.kube.about import whoami
from dashboard.kube.client import Client
from dashboard.kube.discovery import served_versions
from dashboard.kube.errors import Forbidden, KubeError, NotFound
from dashboard.kube.kinds import Identified, Kind, Right
from dashboard.models import Queue
from dashboard.schedulers.protocol import Change, Command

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
        self.identity = whoami(client) or f"the user of the context {queue.cluster.context}"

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
        self._write(change, None)

    def send(self, change: Change, version: int) -> None:
        """The server refuses a patch unless the object is still in that version."""
        self._write(change, version)

    def _write(self, change: Change, version: int | None) -> None:
        request, dry_run = change.request, version is None
        try:
            if isinstance(request, Command):
                right = Right("create", request.kind, request.namespace)
                path = request.kind.collection_path(request.kind.versions[0], request.namespace)
                self._client.create(Raw, path, request.body, dry_run=dry_run)
            else:
                right = Right("patch", self._kind)
                guard = {} if dry_run else {"metadata": {"resourceVersion": str(version)}}
                self._client.merge_patch(self._path, guard | request.body, dry_run=dry_run)
        except Forbidden as error:
            raise Forbidden(
                f"{error} Unless a webhook said this, grant {self.identity} {right}."
            ) from error
        except NotFound as error:
            if isinstance(request, Command):
                raise NotFound(f"{error} {request.if_not_found}") from error
            raise


@contextmanager
def open_live(queue: Queue, kind: Kind) -> Iterator[LiveQueue]:
    try:
        with queue.cluster.connect(BUDGET_SECONDS) as client:
            yield LiveQueue(client, queue, kind)
    except KubeError as error:
        raise ClusterFailed(str(error)) from error
