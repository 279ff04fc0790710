"""Reads what has changed in one kind since a cursor: by a watch if it can, else by a paged list."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Generic, TypeVar

from msgspec import Raw, Struct
from msgspec.structs import replace

from dashboard.kube.client import Client, Query, Status
from dashboard.kube.errors import Expired, Forbidden, KubeError, Throttled, error_for
from dashboard.kube.kinds import Kind, PartialObjectMetadata
from dashboard.kube.packed_list import PackedList
from dashboard.kube.threads import in_thread

T = TypeVar("T")

PAGE_SIZE = 500
RELIST_AFTER = timedelta(hours=1)
WATCH_SECONDS = 3  # On a shorter watch, the server sends no bookmark.
_NO_OBJECTS: Query = {"resourceVersion": 0, "fieldSelector": "metadata.name=queuedeck-probe"}


@dataclass
class KindChanges(Generic[T]):
    present: PackedList[T] = field(default_factory=PackedList)
    gone: list[T] = field(default_factory=list)  # The last state of each deleted object.
    complete: bool = False  # Whatever is not present is gone.
    watched: PackedList[T] | None = None  # What a watch found changed just before this list.

    def __bool__(self) -> bool:
        return self.complete or bool(self.present or self.gone)


class Cursor(Struct, frozen=True):
    server: str
    path: str  # Of the collection, and so with the API version.
    resource_version: int
    listed_at: datetime


class _ListMetadata(Struct, rename={"resource_version": "resourceVersion", "token": "continue"}):
    resource_version: str
    token: str = ""


class ListPage(Struct):
    metadata: _ListMetadata
    items: list[Raw] | None = None


class _WatchEvent(Struct):
    type: str
    object: Raw


@dataclass
class KindReader(Generic[T]):
    """Reads one kind. `parse` runs on each object as it arrives, so only small records are kept."""

    client: Client
    kind: Kind
    api_version: str
    parse: Callable[[Raw], T]
    namespace: str = ""

    def __post_init__(self) -> None:
        self._path = self.kind.collection_path(self.api_version, self.namespace)

    def read(
        self, cursor: Cursor | None, now: datetime, at_least: int = 0
    ) -> tuple[KindChanges[T], Cursor]:
        """Return the changes since the cursor, and the next cursor.

        `at_least` is the resourceVersion of a write of ours, which the cache may not have yet."""
        if cursor and (cursor.server, cursor.path) != (self.client.server, self._path):
            cursor = None
        try:
            target = max(self._cached_version(retry=cursor is not None), at_least)
        except Throttled:
            if cursor:
                raise
            # The server fills its cache of a kind on first use. A plain list works meanwhile.
            target = 0
        # A cache that is behind our cursor would take us back in time.
        not_older_than = None if cursor and target < cursor.resource_version else target
        if not (cursor and (caught_up := self._resume(cursor.resource_version, target))):
            return self._list(not_older_than, now)
        changes, reached = caught_up
        if now - cursor.listed_at > RELIST_AFTER:
            with suppress(KubeError):  # It only checks the watches, so it can wait.
                full_list, listed_cursor = self._list(not_older_than, now)
                full_list.gone = changes.gone  # A list cannot tell how these ended.
                full_list.watched = changes.present
                return full_list, listed_cursor
        return changes, replace(cursor, resource_version=reached)

    def require_watch(self) -> None:
        """Raise Forbidden unless the kind may be watched. This reads no object."""
        query: Query = {"watch": "true", "timeoutSeconds": 1, **_NO_OBJECTS}
        self.client.open_and_close(self._path, query)

    def _cached_version(self, *, retry: bool) -> int:
        """Return the resourceVersion of the server's watch cache, from a list that is empty."""
        namespace = (self.namespace or "default") if self.kind.namespaced else ""
        path = self.kind.collection_path(self.api_version, namespace)
        try:
            page = self.client.get_on_shared_connection(ListPage, path, _NO_OBJECTS, retry)
        except Forbidden:
            return self._newest_version()  # If that is refused too, its message makes more sense.
        return self._parse_version(page.metadata.resource_version)

    def _newest_version(self) -> int:
        page = self.client.get(ListPage, self._path, {"limit": 1})
        return self._parse_version(page.metadata.resource_version)

    def _resume(self, reached: int, target: int) -> tuple[KindChanges[T], int] | None:
        """Watch from `reached` up to `target`. Return None if only a list can get us there."""
        # Either the cache lags, or the cluster was restored and a watch would stay silent for ever.
        if target < reached and self._newest_version() < reached:
            return None
        latest: dict[str, tuple[bool, T]] = {}
        while reached < target:
            try:
                start, reached = reached, self._watch(reached, target, latest)
            except Expired:
                return None
            if reached <= start:
                return None
        changes = KindChanges[T]()
        for is_gone, record in latest.values():
            (changes.gone if is_gone else changes.present).append(record)
        return changes, reached

    def _list(self, not_older_than: int | None, now: datetime) -> tuple[KindChanges[T], Cursor]:
        query: Query = {"limit": PAGE_SIZE}
        if not_older_than:  # The server can then answer from its cache, three times as fast.
            query |= {"resourceVersion": not_older_than, "resourceVersionMatch": "NotOlderThan"}
        present = PackedList[T]()
        page = self.client.get(ListPage, self._path, query)
        while page.metadata.token:
            query = {"limit": PAGE_SIZE, "continue": page.metadata.token}
            # The server works on the next page while this one is parsed.
            next_page = in_thread(self.client.get, ListPage, self._path, query)
            present.extend(map(self.parse, page.items or ()))
            page = next_page.result()
        present.extend(map(self.parse, page.items or ()))
        reached = self._parse_version(page.metadata.resource_version)
        cursor = Cursor(self.client.server, self._path, reached, now)
        return KindChanges(present, complete=True), cursor

    def _watch(self, reached: int, target: int, latest: dict[str, tuple[bool, T]]) -> int:
        """Put (is deleted, last state) in `latest` by UID, and return the version reached."""
        query: Query = {"watch": "true", "resourceVersion": reached}
        query |= {"allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
        with closing(self.client.lines(self._path, query, quiet_for=WATCH_SECONDS)) as lines:
            for line in lines:
                event = self.client.decode(_WatchEvent, line)
                if event.type == "ERROR":
                    status = self.client.decode(Status, event.object)
                    raise error_for(status.code, self.client.redacted(status.message))
                metadata = self.client.decode(PartialObjectMetadata, event.object).metadata
                if event.type != "BOOKMARK":
                    latest[metadata.uid] = (event.type == "DELETED", self.parse(event.object))
                reached = self._parse_version(metadata.resource_version)
                if reached >= target:
                    break
        return reached

    def _parse_version(self, text: str) -> int:
        return self.client.decode(int, text.encode())
