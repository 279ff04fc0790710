"""Keeps versioned objects and their recent changes, as an API server does."""

import uuid
from collections import defaultdict, deque
from datetime import datetime
from functools import lru_cache
from threading import Condition
from typing import Any, NamedTuple

Json = dict[str, Any]

_CHANGES_KEPT = 2000  # The limit is for each kind.


class StoredEvent(NamedTuple):
    version: int
    type: str
    object: Json


@lru_cache(maxsize=1024)
def timestamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


class Store:
    """Holds versioned objects. They are replaced, never changed, so a reader may keep one."""

    def __init__(self, created_at: datetime) -> None:
        self.lock = Condition()
        self._created_at = created_at
        self.version = 1  # The resourceVersion of the last change.
        self._objects: defaultdict[str, dict[tuple[str, str], Json]] = defaultdict(dict)
        self._events: defaultdict[str, deque[StoredEvent]] = defaultdict(deque)
        self._forgotten_up_to: defaultdict[str, int] = defaultdict(int)

    def get(self, kind: str, namespace: str, name: str) -> Json | None:
        with self.lock:
            return self._objects[kind].get((namespace, name))

    def all(self, kind: str) -> tuple[list[Json], int]:
        """Return the objects of a kind, and the version of its last change."""
        with self.lock:
            events = self._events[kind]
            return list(self._objects[kind].values()), events[-1].version if events else 1

    def events_after(self, kind: str, version: int, wait: float = 0) -> list[StoredEvent] | None:
        """Return events after `version`, or None if some are lost. `wait` is in seconds."""
        with self.lock:
            events = self._events[kind]
            self.lock.wait_for(lambda: events and events[-1].version > version, wait)
            if version < self._forgotten_up_to[kind]:
                return None
            return [event for event in events if event.version > version]

    def put(self, new: Json) -> None:
        """Create or update an object, and keep the stored metadata that `new` lacks."""
        with self.lock:
            old = self._objects[_kind_key(new)].get(_object_key(new))
            initial = {"uid": str(uuid.uuid4()), "creationTimestamp": timestamp(self._created_at)}
            base_metadata = old["metadata"] if old else initial
            self.replace(new | {"metadata": base_metadata | new["metadata"]})

    def put_status(self, kind: str, namespace: str, name: str, status: Json) -> None:
        with self.lock:
            self.replace(self._objects[kind][namespace, name] | {"status": status})

    def replace(self, new: Json) -> Json:
        """Store the object, with a new resourceVersion if it has changed, and return it."""
        with self.lock:
            objects, name = self._objects[_kind_key(new)], _object_key(new)
            if new != objects.get(name):
                objects[name] = self._record("MODIFIED" if name in objects else "ADDED", new)
            return objects[name]

    def delete(self, last: Json) -> None:
        """Delete an object. Watchers get `last` as its final state."""
        with self.lock:
            if old := self._objects[_kind_key(last)].pop(_object_key(last), None):
                self._record("DELETED", last | {"metadata": old["metadata"] | last["metadata"]})

    def _record(self, change: str, changed: Json) -> Json:
        self.version += 1
        metadata = changed["metadata"] | {"resourceVersion": str(self.version)}
        changed = changed | {"metadata": metadata}
        events = self._events[_kind_key(changed)]
        events.append(StoredEvent(self.version, change, changed))
        if len(events) > _CHANGES_KEPT:
            self._forgotten_up_to[_kind_key(changed)] = events.popleft().version
        self.lock.notify_all()
        return changed


def kind_key(group: str, kind: str) -> str:
    """Return the store's key for a kind. The key `Job` alone stands for Volcano's Job."""
    return "Job.batch" if (group, kind) == ("batch", "Job") else kind


def _kind_key(manifest: Json) -> str:
    return kind_key(manifest.get("apiVersion", "").rpartition("/")[0], manifest["kind"])


def _object_key(manifest: Json) -> tuple[str, str]:
    return manifest["metadata"].get("namespace", ""), manifest["metadata"]["name"]
