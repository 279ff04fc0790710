"""Bounds the wait for a kubeconfig's sign-in, which the `kubernetes` client does not."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from threading import Lock
from typing import TypeVar

from dashboard.kube.errors import NotConfigured
from dashboard.kube.threads import in_thread

T = TypeVar("T")

_turns: dict[tuple[str, str], Lock] = {}


class SignIn:
    """One at a time for a context: a command may be waiting for a person, with a browser open."""

    def __init__(self, kubeconfig: str, context: str, timeout: float) -> None:
        self._turn = _turns.setdefault((kubeconfig, context), Lock())
        self._timeout = timeout

    def run(self, work: Callable[[], T]) -> T:
        """Work that outlasts the timeout goes on, and keeps its turn until it ends."""
        give_up = time.monotonic() + self._timeout
        if self._turn.acquire(timeout=self._timeout):
            working = in_thread(work)
            working.add_done_callback(lambda _: self._turn.release())
            if wait([working], give_up - time.monotonic()).done:
                return working.result()
        raise NotConfigured(
            f"The kubeconfig's sign-in has not finished within {self._timeout:g} s. Complete it, "
            "or end its command. If it is only slow, raise QUEUEDECK_TIMEOUT_SECONDS."
        )
