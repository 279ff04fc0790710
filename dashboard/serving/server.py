"""The web server."""

import gc
import socket

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from waitress.server import create_server

_MOST_HEADER_BYTES = 64 << 10  # The URL counts too.
_MOST_CONNECTIONS = 900  # Below the usual limit of 1,024 open files.
_LAST_REQUESTS_SECONDS = 15  # After the 5 that waitress gives them itself.


class Server:
    def __init__(self, listener: socket.socket) -> None:
        self._server = create_server(
            get_wsgi_application(),
            sockets=[listener],
            threads=8,
            connection_limit=_MOST_CONNECTIONS,
            asyncore_use_poll=True,
            max_request_body_size=settings.DATA_UPLOAD_MAX_MEMORY_SIZE,
            max_request_header_size=_MOST_HEADER_BYTES,
            url_prefix=settings.SITE.path,  # A proxy may pass it on, or strip it.
            clear_untrusted_proxy_headers=False,  # See `ProxyMiddleware`.
        )

    def run(self) -> None:
        """Until an interrupt. Requests that are under way are then answered."""
        # A chart makes many objects at once, and would set off collections of all the code's.
        gc.freeze()
        gc.set_threshold(50_000)
        self._server.run()
        self._server.task_dispatcher.shutdown(timeout=_LAST_REQUESTS_SECONDS)
