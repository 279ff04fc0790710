"""Kueue's visibility API, for one local queue. Its role `batch-user` may read that."""

from msgspec import json

from dashboard.domain.pending_queues import ReportedPosition
from dashboard.kube.kinds import Kind, ObjectIdentity
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.wire import Wire

_LOCAL_QUEUE = Kind(
    f"visibility.{kinds.GROUP}", "LocalQueue", "localqueues", kinds.LOCAL_QUEUE.versions, True
)
_MOST = 100_000  # The largest limit that it takes. Its default is 1,000.


class _Pending(Wire, frozen=True):
    metadata: ObjectIdentity
    position_in_cluster_queue: int
    position_in_local_queue: int


class _Summary(Wire, frozen=True):
    items: tuple[_Pending, ...] | None = None


class VisibilityApi:
    def paths(self, namespace: str, local_queue: str) -> list[str]:
        queues = (
            _LOCAL_QUEUE.object_path(v, namespace, local_queue) for v in _LOCAL_QUEUE.versions
        )
        return [f"{each}/pendingworkloads?limit={_MOST}" for each in queues]

    def parse(self, answer: bytes) -> dict[str, ReportedPosition]:
        return {
            each.metadata.name: ReportedPosition(
                each.position_in_cluster_queue + 1, each.position_in_local_queue + 1
            )
            for each in json.decode(answer, type=_Summary).items or ()
        }
