"""Runs the Waitress web server, and lets requests finish when it is told to stop."""

import logging
import signal
import socket
import time
from typing import Any

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from waitress import wasyncore
from waitress.server import create_server
from waitress.task import ThreadedTaskDispatcher

from dashboard.heap import collect_seldom

logger = logging.getLogger(__name__)

_THREADS = 8
_MAX_HEADER_BYTES = 64 << 10  # The URL counts too.
_MAX_CONNECTIONS = 900  # This is below the usual limit of 1,024 open files.
_DRAIN_SECONDS = 20  # With 4 more for polls, this fits a pod's default grace period of 30.


class _Dispatcher(ThreadedTaskDispatcher):
    """Gives `/healthz` a thread of its own, so that it never waits behind other requests."""

    def __init__(self) -> None:
        super().__init__()
        self.set_thread_count(_THREADS)
        self._for_liveness = ThreadedTaskDispatcher()
        self._for_liveness.set_thread_count(1)

    def add_task(self, task: Any) -> None:
        path = getattr(task.requests[0], "path", "")  # A malformed request has none.
        if path in ("/healthz", f"{settings.SITE.path}/healthz"):
            self._for_liveness.add_task(task)
        else:
            super().add_task(task)


class Server:
    def __init__(self, listener: socket.socket) -> None:
        self._sockets: dict[int, Any] = {}
        self._is_ending = False
        self._server: Any = create_server(
            get_wsgi_application(),
            map=self._sockets,
            sockets=[listener],
            _dispatcher=_Dispatcher(),
            connection_limit=_MAX_CONNECTIONS,
            asyncore_use_poll=True,
            max_request_body_size=settings.DATA_UPLOAD_MAX_MEMORY_SIZE,
            max_request_header_size=_MAX_HEADER_BYTES,
            url_prefix=settings.SITE.path,  # A proxy may pass it on, or strip it.
            clear_untrusted_proxy_headers=False,  # See `ProxyMiddleware`.
        )

    def run(self) -> None:
        """Serve until a signal, and then finish the open requests, unless a second signal comes."""
        collect_seldom()
        # Waitress's own `run` stops sending at once, and so cuts large answers short.
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        while not self._is_ending:
            self._poll_sockets()
        wasyncore.dispatcher.close(self._server)  # This closes only the listener.
        deadline = time.monotonic() + _DRAIN_SECONDS
        self._poll_sockets()
        while self._open_requests() and time.monotonic() < deadline:
            self._poll_sockets()
        if left := self._open_requests():
            logger.warning("Stopping with %d requests still unanswered.", left)

    def _on_signal(self, *_: object) -> None:
        if self._is_ending:
            raise KeyboardInterrupt
        self._is_ending = True

    def _poll_sockets(self) -> None:
        wasyncore.loop(timeout=0.25, use_poll=True, map=self._sockets, count=1)

    def _open_requests(self) -> int:
        channels = list(self._server.active_channels.values())
        busy = (peer.request or peer.requests or peer.total_outbufs_len for peer in channels)
        return sum(map(bool, busy))
