"""Extends Django's backend for PostgreSQL, to stop waiting for a server that has frozen.

A frozen server's kernel still acknowledges TCP, and its `statement_timeout` never fires. A time
limit of our own would also cut off slow queries, waits for locks and slow sign-ins. So each process
keeps one more connection, and asks over it every second whether the server still answers."""

import os
import time
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from math import inf
from threading import Event, Lock, Thread
from types import SimpleNamespace
from typing import Any, TypeVar

import psycopg
from django.db.backends.postgresql import base
from psycopg.abc import PQGen
from psycopg.conninfo import timeout_from_conninfo

T = TypeVar("T")

_ASK_EVERY_SECONDS = 1
_ANSWER_SECONDS = 2
_RECOVERY_SECONDS = 0.5
_FROZEN = "PostgreSQL does not answer, not even a new connection. It may be frozen or cut off."


class _NoAnswer(psycopg.OperationalError):
    pass


class _Server:
    """Knows whether one server answers, for all threads of this process."""

    def __init__(self) -> None:
        self._answers = Event()
        self._answers.set()
        self._watching = Lock()
        self._awaiting_recovery = Lock()

    def connect(self, parameters: dict[str, Any]) -> "_WatchedConnection":
        """Fail at once while the server is frozen, so that no requests queue up for it."""
        if self._watching.acquire(blocking=False):
            Thread(target=self._watch, args=(parameters,), daemon=True).start()
        # One thread waits a moment, so that the first request after a recovery succeeds.
        if not self._answers.is_set() and self._awaiting_recovery.acquire(blocking=False):
            try:
                self._answers.wait(_RECOVERY_SECONDS)
            finally:
                self._awaiting_recovery.release()
        if not self._answers.is_set():
            raise _NoAnswer(_FROZEN)
        attempt: Future[_WatchedConnection] = Future()
        Thread(target=self._open_for, args=(attempt, parameters), daemon=True).start()
        while not wait([attempt], 0.1).done:
            if not self._answers.is_set() and attempt.cancel():
                raise _NoAnswer(_FROZEN)
        return attempt.result()

    def _open_for(self, attempt: "Future[_WatchedConnection]", parameters: dict[str, Any]) -> None:
        try:
            connection = self._open(parameters)
        except Exception as error:
            if attempt.set_running_or_notify_cancel():
                attempt.set_exception(error)
            return
        if attempt.set_running_or_notify_cancel():
            attempt.set_result(connection)
        else:
            connection.close()

    def _open(self, parameters: dict[str, Any]) -> "_WatchedConnection":
        connection = _WatchedConnection.connect(**parameters)
        connection.server_answers = self._answers
        return connection

    def _watch(self, parameters: dict[str, Any]) -> None:
        """Count the server as frozen for as long as attempts to connect time out."""
        short_timeout: dict[str, int] = {}
        while True:
            attempt, short_timeout = parameters | {"autocommit": True} | short_timeout, {}
            began = time.monotonic()
            try:
                connection = self._open(attempt)
            except psycopg.Error:
                # Of a host with several addresses, the error's type tells only of the last one.
                if time.monotonic() - began >= timeout_from_conninfo(attempt):
                    self._answers.clear()
                    continue
                self._answers.set()  # A refusal, as of too many clients, is an answer.
            else:
                self._answers.set()
                # One silent connection proves nothing: a pooler may have queued its query.
                if _falls_silent(connection):
                    short_timeout = {"connect_timeout": _ANSWER_SECONDS}
                    continue
            time.sleep(_ASK_EVERY_SECONDS)


def _falls_silent(connection: "_WatchedConnection") -> bool:
    """Query repeatedly. Return True once no answer comes, or False if the connection breaks."""
    connection.most_quiet_seconds = _ANSWER_SECONDS
    with closing(connection), suppress(psycopg.Error):
        with suppress(_NoAnswer):
            while True:
                connection.execute("SELECT 1")
                time.sleep(_ASK_EVERY_SECONDS)
        return True
    return False


class _WatchedConnection(psycopg.Connection[Any]):
    server_answers: Event
    most_quiet_seconds: float = inf
    waits_for_ever = False

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        """Wait for the server's answer. Every query, COPY, commit and rollback comes here."""
        watched = gen if self.waits_for_ever else self._unless_frozen(gen)
        return super().wait(watched, *arguments, **options)

    def _unless_frozen(self, operation: PQGen[T]) -> PQGen[T]:
        """Relay psycopg's generator, but close the connection and raise if the server is silent."""
        give_up = time.monotonic() + self.most_quiet_seconds
        try:
            wanted = next(operation)
            while True:
                ready = yield wanted  # psycopg comes back ten times a second, ready or not.
                if not ready and (not self.server_answers.is_set() or time.monotonic() > give_up):
                    self.pgconn.finish()
                    raise _NoAnswer(_FROZEN)
                wanted = operation.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result


_servers: dict[tuple[str, str], _Server] = {}  # By host and port.
os.register_at_fork(after_in_child=_servers.clear)  # A child of Celery inherits no thread.


def _connect(**parameters: Any) -> _WatchedConnection:
    address = str(parameters.get("host")), str(parameters.get("port"))
    return _servers.setdefault(address, _Server()).connect(parameters)


class DatabaseWrapper(base.DatabaseWrapper):
    Database: Any = SimpleNamespace(**vars(psycopg) | {"connect": _connect})
