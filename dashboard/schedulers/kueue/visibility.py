"""Reads a local queue's positions from Kueue's visibility API, as its role `batch-user` may."""

from msgspec import json

from dashboard.domain.pending_queues import ReportedPosition
from dashboard.kube.kinds import Kind, ObjectIdentity
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.wire import Wire

_LOCAL_QUEUE = Kind(
    f"visibility.{kinds.GROUP}", "LocalQueue", "localqueues", kinds.LOCAL_QUEUE.versions, True
)
_SUBRESOURCE = "pendingworkloads?limit=100000"  # That is the largest limit. The default is 1,000.


class _Pending(Wire, frozen=True):
    metadata: ObjectIdentity
    position_in_cluster_queue: int
    position_in_local_queue: int


class _Summary(Wire, frozen=True):
    items: tuple[_Pending, ...] | None = None


class VisibilityApi:
    def paths(self, namespace: str, local_queue: str) -> list[str]:
        return [
            f"{_LOCAL_QUEUE.object_path(version, namespace, local_queue)}/{_SUBRESOURCE}"
            for version in _LOCAL_QUEUE.versions
        ]

    def parse(self, answer: bytes) -> dict[str, ReportedPosition]:
        return {
            pending.metadata.name: ReportedPosition(
                pending.position_in_cluster_queue + 1, pending.position_in_local_queue + 1
            )
            for pending in json.decode(answer, type=_Summary).items or ()
        }
