"""Django's backend for PostgreSQL, which here stops waiting for a server that has frozen.

A frozen server's kernel still acknowledges TCP, and its `statement_timeout` never fires. A time
limit of our own would also cut off slow queries and waits for locks. So when a query has had no
answer for a second, a new connection is tried, and the query fails only if that times out."""

import time
from contextlib import suppress
from threading import Event, Lock, Thread
from types import SimpleNamespace
from typing import Any, TypeVar

import psycopg
from django.db.backends.postgresql import base
from psycopg.abc import PQGen
from psycopg.conninfo import timeout_from_conninfo

T = TypeVar("T")

_PROBE_AFTER_SECONDS = 1
_RECOVERY_SECONDS = 0.5
_FROZEN = "PostgreSQL does not answer, not even a new connection. It may be frozen or cut off."


class _Server:
    """What all threads of this process know of whether one server answers."""

    def __init__(self) -> None:
        self.answers = Event()
        self.answers.set()
        self._probing = Lock()
        self._awaiting_recovery = Lock()

    def connect(self, parameters: dict[str, Any]) -> "_Connection":
        """Fail at once while the server is frozen, so that no requests queue up for it."""
        # One thread waits a moment, so that the first request after a recovery succeeds.
        if not self.answers.is_set() and self._awaiting_recovery.acquire(blocking=False):
            try:
                self.answers.wait(_RECOVERY_SECONDS)
            finally:
                self._awaiting_recovery.release()
        if not self.answers.is_set():
            raise psycopg.OperationalError(_FROZEN)
        try:
            return self._try_to_connect(parameters)
        finally:
            if not self.answers.is_set():
                self.probe(parameters)

    def probe(self, parameters: dict[str, Any]) -> None:
        """Have one thread try to connect, again and again until the server answers."""
        if self._probing.acquire(blocking=False):
            Thread(target=self._probe, args=(parameters,), daemon=True).start()

    def _probe(self, parameters: dict[str, Any]) -> None:
        while True:
            try:
                with suppress(psycopg.Error):
                    self._try_to_connect(parameters).close()
            finally:
                self._probing.release()
            if self.answers.is_set() or not self._probing.acquire(blocking=False):
                return

    def _try_to_connect(self, parameters: dict[str, Any]) -> "_Connection":
        """Note whether the server answers. A refusal, as of too many clients, is an answer."""
        began = time.monotonic()
        try:
            connection = _Connection.connect(**parameters)
        except psycopg.Error:
            # Of a host with several addresses, the error's type tells only of the last one.
            if time.monotonic() - began >= timeout_from_conninfo(parameters):
                self.answers.clear()
            else:
                self.answers.set()
            raise
        self.answers.set()
        connection.server, connection.parameters = self, parameters
        return connection


class _Connection(psycopg.Connection[Any]):
    server: _Server
    parameters: dict[str, Any]
    waits_for_ever = False

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        """Wait for the server's answer. Every query, COPY, commit and rollback comes here."""
        watched = gen if self.waits_for_ever else self._unless_frozen(gen)
        return super().wait(watched, *arguments, **options)

    def _unless_frozen(self, operation: PQGen[T]) -> PQGen[T]:
        quiet_since = time.monotonic()
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted  # psycopg comes back ten times a second, ready or not.
                if ready:
                    quiet_since = time.monotonic()
                elif not self.server.answers.is_set():
                    self.pgconn.finish()
                    raise psycopg.OperationalError(_FROZEN)
                elif time.monotonic() - quiet_since > _PROBE_AFTER_SECONDS:
                    quiet_since = time.monotonic()
                    self.server.probe(self.parameters)
                wanted = operation.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


_servers: dict[tuple[str, str], _Server] = {}  # By host and port.


def _connect(**parameters: Any) -> _Connection:
    address = str(parameters.get("host")), str(parameters.get("port"))
    return _servers.setdefault(address, _Server()).connect(parameters)


class DatabaseWrapper(base.DatabaseWrapper):
    Database: Any = SimpleNamespace(**vars(psycopg) | {"connect": _connect})
