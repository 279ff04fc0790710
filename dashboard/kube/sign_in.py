"""Keeps a context's credentials fresh, and bounds the wait for them."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from threading import Lock
from typing import Any, Generic, TypeVar

import msgspec

from dashboard.kube.credentials import Credentials, load_credentials
from dashboard.kube.errors import NotConfigured
from dashboard.kube.exec_plugin import Credential, Plugin
from dashboard.kube.threads import in_thread

T = TypeVar("T")

_RENEW_EARLY_SECONDS = 10
_LEAST_USE_SECONDS = 1  # A plugin may give the same token until the very moment that it expires.


class SignIn(Generic[T]):
    """Callers share the run that is under way, and so its failure too."""

    def __init__(self) -> None:
        self._run: Future[T] | None = None
        self._lock = Lock()

    def result(self, work: Callable[[], T], timeout: float | None = None) -> T:
        with self._lock:
            if self._run is None or self._run.done():
                self._run = in_thread(work)
            run = self._run
        if not wait([run], timeout).done:
            raise NotConfigured(
                f"The kubeconfig's sign-in has not finished within {timeout:g} s. Check its "
                "auth-provider, or raise QUEUEDECK_TIMEOUT_SECONDS."
            )
        return run.result()


class PluginSession:
    """Keeps a plugin's credential until it expires or is rejected, as kubectl does."""

    def __init__(self, plugin: Plugin, cluster: dict[str, Any]) -> None:
        self._plugin = plugin
        self._cluster = cluster
        self._renewal = SignIn[Credential]()
        self._kept: tuple[Credential, float] | None = None

    def credential(self, timeout: float) -> Credential:
        return self._current() or self._renewal.result(partial(self._renew, timeout))

    def reject(self, credential: Credential) -> None:
        kept = self._kept
        if kept and kept[0] is credential:
            self._kept = None

    def _current(self) -> Credential | None:
        kept = self._kept
        return kept[0] if kept and time.time() < kept[1] else None

    def _renew(self, timeout: float) -> Credential:
        if renewed_meanwhile := self._current():
            return renewed_meanwhile
        credential = self._plugin.run(self._cluster, timeout)
        expiry = credential.expiration_timestamp
        good_until = expiry.timestamp() - _RENEW_EARLY_SECONDS if expiry else float("inf")
        self._kept = credential, max(good_until, time.time() + _LEAST_USE_SECONDS)
        return credential


_loading: dict[tuple[str, str], SignIn[Credentials]] = {}
_sessions: dict[bytes, PluginSession] = {}


def sign_in(
    kubeconfig: str, context: str, timeout: float
) -> tuple[Credentials, PluginSession | None]:
    """The kubeconfig is read anew each time. An auth-provider in it may go to the network."""
    loading = _loading.setdefault((kubeconfig, context), SignIn())
    credentials = loading.result(partial(load_credentials, kubeconfig, context), timeout)
    if credentials.plugin is None:
        return credentials, None
    what = credentials.plugin, credentials.cluster or {}
    return credentials, _sessions.setdefault(msgspec.json.encode(what), PluginSession(*what))
