"""Asks clusters on behalf of one web request, within one deadline, and only a few at a time."""

import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, TypeVar

from django.conf import settings
from msgspec import Raw, Struct

from dashboard.kube import discovery
from dashboard.kube.client import Client
from dashboard.kube.discovery import served_versions
from dashboard.kube.errors import Forbidden, KubeError, NotFound, TooLarge
from dashboard.kube.kinds import Kind, Right
from dashboard.kube.selecting import Selection, list_selected
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster
from dashboard.schedulers.lookups import ApiObject, ApiObjectMetadata

T = TypeVar("T")

SECONDS = 5.0
MAX_AT_ONCE = 4  # This is half of the threads of `serve`.
MAX_PER_CLUSTER = 3  # A cluster that hangs must leave a thread for the others.
_GRACE_SECONDS = 0.2

_in_flight: Counter[str | None] = Counter()  # By context. The key None counts all requests.
_in_flight_lock = Lock()


class LookupProblem(NamedTuple):
    code: str
    message: str


class LookupFailed(Exception):
    """A look-up has failed. Anyone may read `message`, but `detail` quotes the cluster."""

    def __init__(self, code: str, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.detail = detail

    def as_problem(self, sees_all: bool) -> LookupProblem:
        return LookupProblem(self.code, f"{self} {self.detail}".strip() if sees_all else str(self))


class _MetadataOnly(Struct):
    metadata: ApiObjectMetadata


class ClusterLookup:
    """Reads from one cluster. `read` and `objects` block, so run them with `in_thread`."""

    def __init__(self, client: Future[Client], kinds: Iterable[Kind], deadline: float) -> None:
        self._client = client
        self._deadline = deadline
        custom = [kind for kind in kinds if not kind.is_built_in]
        self._versions = in_thread(lambda: served_versions(client.result(), custom))

    def result(self, future: Future[T], *, is_last: bool = False) -> T:
        """Wait for the future until the deadline, and raise LookupFailed for any failure.

        The last wait is a little longer, for a task that makes do with what came in time."""
        end = self._deadline + (_GRACE_SECONDS if is_last else 0)
        if not wait([future], max(0, end - time.monotonic())).done:
            raise LookupFailed("timeout", f"The cluster did not answer within {SECONDS:g} s.")
        try:
            return future.result()
        except TooLarge as error:
            raise LookupFailed("too-large", str(error)) from error
        except KubeError as error:
            raise LookupFailed("failed", "The cluster could not be read.", str(error)) from error

    def read(self, struct: type[T], selection: Selection) -> tuple[list[T], bool]:
        """Return the objects, and whether there are more. A kind that is not served has none."""
        client, kind = self._client.result(), selection.kind
        if not (version := self._version(kind)):
            return [], False
        try:
            items, has_more = list_selected(client, version, selection)
        except NotFound:
            return [], False
        except Forbidden as error:
            advice = f"An admin can grant it {Right('list', kind)}."
            message = f"Queuedeck may not list {kind.full_plural}. {advice}"
            raise LookupFailed("forbidden", message) from error
        return [client.decode(struct, item) for item in items], has_more

    def objects(self, selection: Selection) -> list[ApiObject]:
        """Return all selected objects or raise, so that a missing one surely does not exist."""
        client, kind = self._client.result(), selection.kind
        items, is_cut = self.read(Raw, selection)
        if is_cut:
            raise LookupFailed("too-large", f"There are too many {kind.plural} to read.")
        # The items of a built-in kind's list do not say what they are.
        api_version = f"{kind.group}/{self._version(kind)}".lstrip("/")
        objects, type_meta = [], {"apiVersion": api_version, "kind": kind.name}
        for item in items:
            metadata = client.decode(_MetadataOnly, item).metadata
            body = type_meta | client.decode(dict[str, Any], item)
            objects.append(ApiObject(kind, metadata, body))
        return [live for live in objects if selection.name in ("", live.metadata.name)]

    def _version(self, kind: Kind) -> str | None:
        return kind.versions[0] if kind.is_built_in else self._versions.result().get(kind)


class ClusterLookups(ExitStack):
    """Owns the look-ups of one web request. Leaving it stops what is still being read."""

    def __init__(self) -> None:
        super().__init__()
        self._deadline = time.monotonic() + SECONDS
        self._has_request_slot = False

    def open(self, cluster: Cluster, kinds: Iterable[Kind]) -> ClusterLookup:
        """Start to connect, and return at once. `kinds` are all that will be asked for."""
        if cluster.is_dump:
            raise LookupFailed("dump", "It was loaded from a dump, so there is no cluster to ask.")
        if cluster.context not in settings.SERVED_CONTEXTS:
            message = "Queuedeck was not started for this cluster, so it only shows what is stored."
            advice = "Name its context in `--context` or QUEUEDECK_CONTEXTS."
            raise LookupFailed("not-served", message, advice)
        if not self._has_request_slot:
            self._take_slot(None, MAX_AT_ONCE)
            self._has_request_slot = True
        self._take_slot(cluster.context, MAX_PER_CLUSTER)
        client = in_thread(partial(_connect, cluster))
        self.callback(client.add_done_callback, _close)
        return ClusterLookup(client, kinds, self._deadline)

    def _take_slot(self, context: str | None, limit: int) -> None:
        with _in_flight_lock:
            if _in_flight[context] >= limit:
                message = "Too many look-ups are under way. Try again in a moment."
                raise LookupFailed("busy", message)
            _in_flight[context] += 1
        self.callback(_release_slot, context)


def _release_slot(context: str | None) -> None:
    with _in_flight_lock:
        _in_flight[context] -= 1


def _connect(cluster: Cluster) -> Client:
    """Open a client, and close it again if the context now leads to another cluster."""
    with ExitStack() as stack:
        client = stack.enter_context(cluster.connect(SECONDS + _GRACE_SECONDS))
        if cluster.uid and discovery.cluster_uid(client) not in ("", cluster.uid):
            raise LookupFailed("failed", "Its context now leads to a different cluster.")
        stack.pop_all()
        return client


def _close(client: Future[Client]) -> None:
    if not client.exception():
        client.result().__exit__()
