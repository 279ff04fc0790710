"""Starts and fills a control plane that outlives the benchmark, in a folder of its own.

Custom objects, nodes and pods go straight into its etcd, as JSON. That is many times as fast as a
request for each, and lets them be of any age."""

import fcntl
import os
import shutil
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import urllib3
from msgspec import json

from benchmarks.scale.processes import Failure, start
from benchmarks.scale.report import progress
from benchmarks.servers.control_plane import KINDS, ControlPlane, Json
from benchmarks.servers.programs import free_port, until

_BATCH = 100  # etcd takes 128 writes in a transaction.
_SET_BY_SERVER = ("name", "namespace", "uid", "creationTimestamp", "generation")
_ETCD_FOLDERS = {"Node": "minions", "Pod": "pods"}  # Of the built-in kinds that skip the server.
_LIST_KEYS = ("name", "type", "uid")
_PROGRAMS = ("etcd", "apiserver")
_SUFFIX = ".plane"


def fill(plane: ControlPlane, etcd_port: int, objects: Iterable[Json]) -> None:
    """Write the objects. Do so before the first request for a custom kind fills its cache."""
    with ThreadPoolExecutor(4) as pool:
        writes = []
        for batch in _batches(objects):
            by_request = [item for item in batch if not _etcd_folder(item)]
            puts = [_put(item) for item in batch if _etcd_folder(item)]
            writes.append(pool.submit(plane.create, *by_request))
            writes.append(pool.submit(_transact, etcd_port, json.encode({"success": puts})))
        for write in writes:
            write.result()


def _batches(objects: Iterable[Json]) -> Iterator[list[Json]]:
    rest = iter(objects)
    while batch := list(islice(rest, _BATCH)):
        yield batch


def _transact(port: int, body: bytes) -> None:
    answer = urllib3.request("POST", f"http://127.0.0.1:{port}/v3/kv/txn", body=body, timeout=60)
    if answer.status != 200:
        raise Failure(f"etcd refused a write: {answer.data[:500]!r}")


def _etcd_folder(document: Json) -> str | None:
    kind = KINDS[document["kind"]]
    return _ETCD_FOLDERS.get(kind.name) if kind.is_built_in else f"{kind.group}/{kind.plural}"


def _put(document: Json) -> Json:
    metadata = document["metadata"]
    key = ("/registry", _etcd_folder(document), metadata.get("namespace"), metadata["name"])
    stored = document | {"metadata": metadata | {"managedFields": [_managed_fields(document)]}}
    return {
        "requestPut": {"key": "/".join(filter(None, key)).encode(), "value": json.encode(stored)}
    }


def _managed_fields(document: Json) -> Json:
    metadata = {
        name: part for name, part in document["metadata"].items() if name not in _SET_BY_SERVER
    }
    written = {name: part for name, part in document.items() if name not in ("apiVersion", "kind")}
    return {
        "manager": "controller",
        "operation": "Update",
        "apiVersion": document["apiVersion"],
        "time": document["metadata"]["creationTimestamp"],
        "fieldsType": "FieldsV1",
        "fieldsV1": _fields(written | {"metadata": metadata}, KINDS[document["kind"]].is_built_in),
    }


def _fields(value: Any, has_schema: bool) -> Json:
    """Return the `fieldsV1` of a value. A list is one field, unless a schema gives it a key."""
    if isinstance(value, dict):
        below = {f"f:{name}": _fields(part, has_schema) for name, part in value.items()}
    elif has_schema and isinstance(value, list) and value and isinstance(value[0], dict):
        key = next((key for key in _LIST_KEYS if key in value[0]), None)
        below = {f'k:{{"{key}":"{item[key]}"}}': _fields(item, True) for item in value if key}
    else:
        return {}
    return {name: {".": {}} | fields if fields else {} for name, fields in below.items()}


class Host:
    def __init__(self, parent: Path, name: str) -> None:
        self.folder = parent.resolve() / f"{name}{_SUFFIX}"
        self._port = self.folder / "port"
        self._filled = self.folder / "filled"
        parent.mkdir(parents=True, exist_ok=True)
        lock = os.open(parent / f"{name}.lock", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Until this process ends.
        except BlockingIOError as error:
            raise Failure(f"Another run is using {self.folder}. Try another --folder.") from error

    @staticmethod
    def all_in(parent: Path) -> list["Host"]:
        return [Host(parent, folder.stem) for folder in parent.glob(f"*{_SUFFIX}")]

    def up(self, scheduler: str, objects: Callable[[], Iterable[Json]]) -> ControlPlane:
        """Return the control plane. Restart one that has died, and refill one that is not full."""
        if self._filled.exists():
            if all(map(self._pid, _PROGRAMS)):
                return ControlPlane(self.folder, int(self._port.read_text()))
            progress(f"Starting {self.folder.stem} again")
            self.stop()
            with suppress(Failure):
                return self._start(free_port())
        progress(f"Filling {self.folder.stem}")
        self.discard()
        self.folder.mkdir(mode=0o700)
        etcd_port = free_port()
        plane = self._start(etcd_port)
        # Each served version would have a cache of its own, of gigabytes.
        plane.install(scheduler, old_versions=False, status=True)
        fill(plane, etcd_port, objects())
        self._filled.touch()
        return plane

    def stop(self) -> None:
        for pid in filter(None, map(self._pid, _PROGRAMS)):
            os.kill(pid, signal.SIGKILL)
        until(lambda: not any(map(self._pid, _PROGRAMS)))

    def discard(self) -> None:
        self.stop()
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def _start(self, etcd_port: int) -> ControlPlane:
        plane = ControlPlane(self.folder, free_port())
        self._port.write_text(str(plane.port))
        processes = []
        for name, launch in zip(_PROGRAMS, plane.launches(etcd_port), strict=True):
            processes.append(start(launch, self.folder / f"{name}.log"))
            (self.folder / f"{name}.pid").write_text(str(processes[-1].pid))

        def has_ended() -> bool:
            return any(process.poll() is not None for process in processes)

        until(lambda: has_ended() or plane.is_ready())
        if has_ended():
            raise Failure(f"The control plane did not start. Its logs are in {self.folder}.")
        return plane

    def _pid(self, name: str) -> int | None:
        """Ids are used again, so the process must also be working in this folder."""
        with suppress(OSError, ValueError):
            pid = int((self.folder / f"{name}.pid").read_text())
            if Path(f"/proc/{pid}/cwd").readlink() == self.folder:
                return pid
        return None
