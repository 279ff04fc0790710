"""Bounds the wait for a kubeconfig's sign-in, which the `kubernetes` client does not."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from threading import Lock
from typing import Generic, TypeVar

from dashboard.kube.credentials import Credentials, load_credentials
from dashboard.kube.errors import NotConfigured
from dashboard.kube.threads import in_thread

T = TypeVar("T")


class SignIn(Generic[T]):
    """Callers share the run that is under way: it may wait for a person, with a browser open."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._run: Future[T] | None = None
        self._lock = Lock()

    def result(self, timeout: float) -> T:
        with self._lock:
            if self._run is None or self._run.done():
                self._run = in_thread(self._work)
            run = self._run
        if not wait([run], timeout).done:
            raise NotConfigured(
                f"The kubeconfig's sign-in has not finished within {timeout:g} s. Complete it, "
                "or end its command. If it is only slow, raise QUEUEDECK_TIMEOUT_SECONDS."
            )
        return run.result()


_by_context: dict[tuple[str, str], SignIn[Credentials]] = {}


def sign_in(kubeconfig: str, context: str, timeout: float) -> Credentials:
    first = SignIn(partial(load_credentials, kubeconfig, context))
    return _by_context.setdefault((kubeconfig, context), first).result(timeout)
