"""Asks clusters on behalf of one web request, within one deadline, and only a few at a time."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, Self, TypeVar

from django.conf import settings
from msgspec import Raw, Struct

from dashboard.kube import about
from dashboard.kube.about import served_versions
from dashboard.kube.client import Client
from dashboard.kube.errors import Forbidden, KubeError, NotFound, TooLarge
from dashboard.kube.kinds import Kind, Right
from dashboard.kube.selecting import Selection, select
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster
from dashboard.schedulers.lookups import LiveObject, MarkedMetadata

T = TypeVar("T")

SECONDS = 5.0
MAX_AT_ONCE = 4  # Half of the threads of `serve`.
MAX_PER_CLUSTER = 3  # So that one which hangs leaves room for the others.
_GRACE_SECONDS = 0.2

_under_way: Counter[str | None] = Counter()  # By context, and under None all requests.
_under_way_lock = Lock()


class LookupProblem(NamedTuple):
    code: str
    message: str


class LookupFailed(Exception):
    """`message` names nothing. `detail` has the cluster's words, which may name anything."""

    def __init__(self, code: str, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.detail = detail

    def as_problem(self, sees_all: bool) -> LookupProblem:
        return LookupProblem(self.code, f"{self} {self.detail}".strip() if sees_all else str(self))


class _MetadataOnly(Struct):
    metadata: MarkedMetadata


class ClusterLookup:
    """To one cluster. Its methods wait for the cluster, so call them inside `start`."""

    def __init__(self, client: Future[Client], kinds: Iterable[Kind], deadline: float) -> None:
        self._client = client
        self._deadline = deadline
        custom = [kind for kind in kinds if not kind.is_built_in]
        self._versions = self.start(lambda: served_versions(client.result(), custom))

    def start(self, work: Callable[[], T]) -> Future[T]:
        return in_thread(work)

    def result(self, work: Future[T], *, is_last: bool = False) -> T:
        """The last wait is a little longer, for work that makes do with what came in time."""
        end = self._deadline + (_GRACE_SECONDS if is_last else 0)
        if not wait([work], max(0, end - time.monotonic())).done:
            raise LookupFailed("timeout", f"The cluster did not answer within {SECONDS:g} s.")
        try:
            return work.result()
        except TooLarge as error:
            raise LookupFailed("too-large", str(error)) from error
        except KubeError as error:
            raise LookupFailed("failed", "The cluster could not be read.", str(error)) from error

    def read(self, shape: type[T], selection: Selection) -> tuple[list[T], bool]:
        """Also gives whether the cluster has more. It has none of a kind that it does not serve."""
        client, kind = self._client.result(), selection.kind
        if not (version := self._version(kind)):
            return [], False
        try:
            items, is_cut = select(client, version, selection)
        except NotFound:
            return [], False
        except Forbidden as error:
            raise LookupFailed(
                "forbidden",
                f"Queuedeck may not list {kind.full_plural}. An admin can grant it "
                f"{Right('list', kind)}.",
            ) from error
        return [client.decode(shape, item) for item in items], is_cut

    def objects(self, selection: Selection) -> list[LiveObject]:
        """All that are selected, so that the lack of one means something."""
        client, kind = self._client.result(), selection.kind
        items, is_cut = self.read(Raw, selection)
        if is_cut:
            raise LookupFailed("too-large", f"There are too many {kind.plural} to read.")
        # The items of a built-in kind's list do not say what they are.
        what = {"apiVersion": f"{kind.group}/{self._version(kind)}".lstrip("/"), "kind": kind.name}
        found = (
            LiveObject(
                kind,
                client.decode(_MetadataOnly, item).metadata,
                what | client.decode(dict[str, Any], item),
            )
            for item in items
        )
        return [each for each in found if selection.name in ("", each.metadata.name)]

    def _version(self, kind: Kind) -> str | None:
        return kind.versions[0] if kind.is_built_in else self._versions.result().get(kind)


class ClusterLookups:
    """Those of one web request. Leaving it stops what is still being read."""

    def __init__(self) -> None:
        self._deadline = time.monotonic() + SECONDS
        self._to_end = ExitStack()
        self._is_counted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._to_end.close()

    def to(self, cluster: Cluster, kinds: Iterable[Kind]) -> ClusterLookup:
        """Returns at once. `kinds` are all that will be asked for."""
        if cluster.is_dump:
            raise LookupFailed("dump", "It was loaded from a dump, so there is no cluster to ask.")
        if cluster.context not in settings.SERVED_CONTEXTS:
            raise LookupFailed(
                "not-served",
                "Queuedeck was not started for this cluster, so it only shows what is stored.",
                "Name its context in `--context` or QUEUEDECK_CONTEXTS.",
            )
        if not self._is_counted:
            self._count(None, MAX_AT_ONCE)
            self._is_counted = True
        self._count(cluster.context, MAX_PER_CLUSTER)
        client = in_thread(partial(_connect, cluster))
        self._to_end.callback(client.add_done_callback, _close)
        return ClusterLookup(client, kinds, self._deadline)

    def _count(self, context: str | None, most: int) -> None:
        with _under_way_lock:
            if _under_way[context] >= most:
                raise LookupFailed(
                    "busy", "Too many look-ups are under way. Try again in a moment."
                )
            _under_way[context] += 1
        self._to_end.callback(_count_out, context)


def _count_out(context: str | None) -> None:
    with _under_way_lock:
        _under_way[context] -= 1


def _connect(cluster: Cluster) -> Client:
    with ExitStack() as stack:
        client = stack.enter_context(cluster.connect(SECONDS + _GRACE_SECONDS))
        if cluster.uid and about.cluster_uid(client) not in ("", cluster.uid):
            raise LookupFailed("failed", "Its context now leads to a different cluster.")
        stack.pop_all()
        return client


def _close(client: Future[Client]) -> None:
    if not client.exception():
        client.result().__exit__()
