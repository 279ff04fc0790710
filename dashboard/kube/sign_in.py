"""Keeps a context's credentials fresh."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from dashboard.kube.credentials import Credentials, read_token
from dashboard.kube.errors import NotConfigured
from dashboard.kube.exec_plugin import Credential, Plugin
from dashboard.kube.threads import in_thread

T = TypeVar("T")

_RENEW_EARLY_SECONDS = 10
_LEAST_USE_SECONDS = 1  # A plugin may give the same token until the very moment that it expires.


class SharedSignIn(Generic[T]):
    """Runs one sign-in at a time. Callers share the one under way, and so its failure too."""

    def __init__(self) -> None:
        self._run: Future[T] | None = None
        self._lock = Lock()

    def result(self, sign_in: Callable[[], T]) -> T:
        with self._lock:
            if self._run is None or self._run.done():
                self._run = in_thread(sign_in)
            run = self._run
        wait([run])
        return run.result()


class FileSession:
    """Returns the credential of the kubeconfig, with the token that its token file has now."""

    def __init__(self, credential: Credential, token_file: Path | None) -> None:
        self._credential = credential
        self._token_file = token_file

    def credential(self, timeout: float) -> Credential:
        if self._token_file:
            with suppress(NotConfigured):  # While the file is being replaced, the last token holds.
                self._credential = replace(self._credential, token=read_token(self._token_file))
        return self._credential

    def reject(self, credential: Credential) -> bool:
        """Tell whether there may be another credential to try."""
        return self.credential(0) != credential


class PluginSession:
    """Keeps a plugin's credential until it expires or is rejected, as kubectl does."""

    def __init__(self, plugin: Plugin, cluster: dict[str, Any]) -> None:
        self._plugin = plugin
        self._cluster = cluster
        self._renewal = SharedSignIn[Credential]()
        self._cached: tuple[Credential, float] | None = None  # With the time when it is stale.

    def credential(self, timeout: float) -> Credential:
        return self._current() or self._renewal.result(partial(self._renew, timeout))

    def reject(self, credential: Credential) -> bool:
        """Tell whether there may be another credential to try."""
        cached = self._cached
        if cached and cached[0] is credential:
            self._cached = None
        return True

    def _current(self) -> Credential | None:
        cached = self._cached
        return cached[0] if cached and time.time() < cached[1] else None

    def _renew(self, timeout: float) -> Credential:
        if renewed_meanwhile := self._current():
            return renewed_meanwhile
        credential = self._plugin.run(self._cluster, timeout)
        expiry = credential.expiration_timestamp
        good_until = expiry.timestamp() - _RENEW_EARLY_SECONDS if expiry else float("inf")
        self._cached = credential, max(good_until, time.time() + _LEAST_USE_SECONDS)
        return credential


_sessions: dict[bytes, PluginSession] = {}


def session_for(credentials: Credentials) -> FileSession | PluginSession:
    """Return the session. That of a plugin outlives the client, so that not every poll runs it."""
    if credentials.plugin is None:
        return FileSession(credentials.static, credentials.token_file)
    arguments = credentials.plugin, credentials.cluster or {}
    return _sessions.setdefault(msgspec.json.encode(arguments), PluginSession(*arguments))
