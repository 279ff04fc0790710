"""Sends requests to one API server, within time limits, and retries them only where it is safe."""

import json
import ssl
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from threading import Event, Lock
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from dashboard.kube import errors
from dashboard.kube.connections import open_pool
from dashboard.kube.credentials import load_credentials, session_for
from dashboard.kube.errors import KubeError, NoAnswer, NotConfigured, TooLarge, Unreachable
from dashboard.kube.exec_plugin import Credential

T = TypeVar("T")
Query = dict[str, str | int]
Body = dict[str, Any] | list[dict[str, Any]]

_CHUNK_BYTES = 1 << 18
_SHARED_CONNECTION_WAIT_SECONDS = 0.25
_MAX_RETRIES = 10  # kubectl retries one request as often.
_MAX_RETRY_SECONDS = 60  # Rather than wait longer in silence, a poll says that the server is busy.


class Status(msgspec.Struct):
    code: int = 500
    message: str = ""


class Client:
    """Talks to the API server of one kubeconfig context. Threads may share it."""

    def __init__(self, kubeconfig: str, context: str, *, timeout: float, budget: float) -> None:
        """`timeout` limits each silence of the server, and `budget` the client's whole life."""
        self._credentials = load_credentials(kubeconfig, context)
        self._session = session_for(self._credentials)
        self.server: str = self._credentials.endpoint.server.url
        self.server_time: datetime | None = None  # From the Date header of its last answer.
        self._pools: dict[str, urllib3.PoolManager] = {}  # By the client certificate, if any.
        self._tokens: set[str] = set()  # Every token that was sent, to be hidden in messages.
        self._lock = Lock()
        self._shared_connection = Lock()
        self._closed = Event()
        self._sign_in_timeout = timeout
        self._timeout = min(timeout, budget)
        self._budget = budget
        # A sign-in that fails does so here, before the caller has sent anything.
        self._pool_for(self._session.credential(timeout))
        self._deadline = time.monotonic() + budget

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()  # This stops the threads that still read or wait.
        with self._lock:
            for pool in self._pools.values():
                pool.clear()

    def get(self, into: type[T], path: str, query: Query | None = None) -> T:
        return self.decode(into, b"".join(self._send("GET", path, query)))

    def get_on_shared_connection(self, into: type[T], path: str, query: Query, retry: bool) -> T:
        """Get a small answer over one connection for all threads, which saves TLS handshakes.

        A thread that is kept waiting opens its own. `retry` says whether to obey Retry-After."""
        has_lock = self._shared_connection.acquire(timeout=_SHARED_CONNECTION_WAIT_SECONDS)
        try:
            return self.decode(into, b"".join(self._send("GET", path, query, retry=retry)))
        finally:
            if has_lock:
                self._shared_connection.release()

    def get_at_most(self, most_bytes: int, path: str, query: Query) -> bytes:
        data = bytearray()
        with closing(self._send("GET", path, query)) as chunks:
            for chunk in chunks:
                data += chunk
                if len(data) > most_bytes:
                    raise TooLarge(f"The cluster's answer is over {most_bytes >> 20} MiB.")
        return bytes(data)

    def lines(self, path: str, query: Query, *, quiet_for: float) -> Generator[bytes, None, None]:
        """Yield the lines of a stream, which may be silent `quiet_for` seconds past the timeout."""
        partial_line = b""
        for chunk in self._send("GET", path, query, quiet_for=quiet_for):
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            yield from filter(None, lines)

    def open_and_close(self, path: str, query: Query) -> None:
        """Raise what a request for this stream would raise, without waiting for its lines."""
        with closing(self._send("GET", path, query)) as chunks:
            next(chunks)

    def write(self, method: str, path: str, query: Query, body: Body, content_type: str) -> None:
        b"".join(self._send(method, path, query, body, content_type))

    def create(self, into: type[T], path: str, body: dict[str, Any]) -> T:
        return self.decode(into, b"".join(self._send("POST", path, None, body)))

    def decode(self, into: type[T], data: bytes | msgspec.Raw) -> T:
        try:
            return msgspec.json.decode(data, type=into)
        except (msgspec.DecodeError, RecursionError) as error:
            problem = f"{self.server} did not answer as Kubernetes does ({error})."
            advice = "Check the server's address, and any proxy in between."
            raise KubeError(f"{problem} {advice}") from error

    def redacted(self, text: str) -> str:
        """Return a message of the server or a proxy on one line, with credentials hidden."""
        with self._lock:
            secrets = [*self._tokens, *self._credentials.passwords]
        return errors.one_line(errors.redact(text, secrets))

    def _send(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: Body | None = None,
        content_type: str = "application/json",
        quiet_for: float = 0,
        retry: bool = True,
    ) -> Generator[bytes, None, None]:
        """Send one request, with sign-in and retries, and yield the answer's body in chunks."""
        url = self.server + path
        if query:
            url += f"?{urlencode(query, safe='/', quote_via=quote)}"
        content = None if body is None else json.dumps(body).encode()

        def request(credential: Credential) -> BaseHTTPResponse:
            self._check_deadline()  # Signing in may have used up the time.
            pool = self._pool_for(credential)
            headers = self._headers(credential, content_type if content else None)
            timeout = urllib3.Timeout(connect=self._timeout, read=self._timeout + quiet_for)
            options: dict[str, Any] = {"body": content, "headers": headers, "timeout": timeout}
            return pool.urlopen(method, url, redirect=False, preload_content=False, **options)

        attempt = partial(self._authenticated, request)
        retries = _MAX_RETRIES if retry else 0
        try:
            with self._retrying(attempt, method == "GET", retries) as response:
                yield b""  # The server has accepted the request.
                while chunk := response.read1(_CHUNK_BYTES, decode_content=True):
                    self._check_deadline()
                    yield chunk
        except (exceptions.HTTPError, OSError, ValueError) as error:
            # The error may quote a header or what came back, so a traceback must not show it.
            raise self._network_error(error) from None

    def _retrying(
        self, attempt: Callable[[], BaseHTTPResponse], is_read: bool, retries: int
    ) -> BaseHTTPResponse:
        """Return the first good response, and wait between attempts as the server asks."""
        while True:
            try:
                response = attempt()
            except (exceptions.ProtocolError, exceptions.ProxyError) as error:
                # A load balancer may have closed the connection just as it was used again.
                if not (is_read and isinstance(error.args[-1], ConnectionError)):
                    raise
                response = attempt()
            with suppress(ValueError):
                date = parsedate_to_datetime(response.headers.get("Date", ""))
                self.server_time = date.replace(tzinfo=date.tzinfo or UTC)
            if response.status < 300:
                return response
            with response:
                message = self.redacted(_error_message(response.read(_CHUNK_BYTES)))
            seconds = _retry_after(response, is_read)
            most_seconds = min(_MAX_RETRY_SECONDS, self._deadline - time.monotonic())
            if not retries or seconds is None or seconds > most_seconds:
                raise errors.error_for(response.status, message)
            retries -= 1
            self._closed.wait(seconds)

    def _authenticated(self, request: Callable[[Credential], BaseHTTPResponse]) -> BaseHTTPResponse:
        self._check_deadline()
        credential = self._session.credential(self._sign_in_timeout)
        response = request(credential)
        if response.status != 401 or not self._session.reject(credential):
            return response
        response.close()  # It was revoked early. The server has done nothing, so try once more.
        self._check_deadline()
        return request(self._session.credential(self._sign_in_timeout))

    def _headers(self, credential: Credential, content_type: str | None) -> urllib3.HTTPHeaderDict:
        headers = urllib3.HTTPHeaderDict({"Accept": "application/json", "User-Agent": "queuedeck"})
        if not self._credentials.endpoint.disable_compression:
            headers["Accept-Encoding"] = "gzip"
        if content_type:
            headers["Content-Type"] = content_type
        for name, value in self._credentials.headers:
            headers.add(name, _header_value(value))
        if credential.token:
            headers.setdefault("Authorization", _header_value(f"Bearer {credential.token}"))
            with self._lock:
                self._tokens.add(credential.token)
        return headers

    def _pool_for(self, credential: Credential) -> urllib3.PoolManager:
        """Return the pool for this client certificate. A connection cannot change to another."""
        endpoint, certificate = self._credentials.endpoint, credential.client_certificate_data
        if certificate and not credential.token and not endpoint.server.is_secure:
            problem = "The kubeconfig's sign-in command gave only a client certificate"
            advice = "Give the cluster's https:// address."
            raise NotConfigured(f"{problem}, which {self.server} cannot take. {advice}")
        with self._lock:
            if certificate not in self._pools:
                key = credential.client_key_data
                self._pools[certificate] = open_pool(endpoint, certificate, key)
            return self._pools[certificate]

    def _check_deadline(self) -> None:
        if self._closed.is_set() or time.monotonic() > self._deadline:
            advice = "Check the API server's load and the network."
            raise NoAnswer(f"{self.server} was still answering after {self._budget:g} s. {advice}")

    def _network_error(self, error: Exception) -> KubeError:
        if isinstance(error, exceptions.ProxyError):
            error = error.original_error
        proxy, message = self._credentials.endpoint.proxy, self.redacted(str(error))
        server = f"{self.server} through the proxy {proxy.url}" if proxy else self.server
        if isinstance(error, exceptions.SSLError | ssl.SSLError):
            advice = "Check the certificates in the kubeconfig."
            return NoAnswer(f"No secure connection to {server} ({message}). {advice}")
        if isinstance(error, exceptions.ConnectTimeoutError):  # So are refusals and DNS failures.
            reason = self.redacted(str(error.__context__ or "timed out"))
            advice = "Check the network or VPN, and that the cluster is up."
            return Unreachable(f"Cannot reach {server} ({reason}). {advice}")
        if message.startswith("Tunnel connection failed"):  # This error has no class of its own.
            advice = "Check the proxy's user and password, or NO_PROXY."
            return Unreachable(f"Cannot reach {server} ({message}). {advice}")
        if isinstance(error, exceptions.TimeoutError | TimeoutError):
            advice = "Check the API server's load, or raise QUEUEDECK_TIMEOUT_SECONDS."
            return NoAnswer(f"{server} did not answer within {self._timeout:g} s. {advice}")
        advice = "Check the network, and any proxy in between."
        return NoAnswer(f"The connection to {server} failed ({message}). {advice}")


def _retry_after(response: BaseHTTPResponse, is_read: bool) -> float | None:
    """Return the seconds after which the request may be sent again, or None if it may not.

    After a 429 the server has done nothing. After a 5xx it may have stored a write."""
    if response.status == 429 or (response.status >= 500 and is_read):
        with suppress(exceptions.InvalidHeader, ValueError, OverflowError):
            return urllib3.Retry().get_retry_after(response)
    return None


def _header_value(value: str) -> str:
    return value.encode().decode("latin-1")  # Python sends Latin-1, and the server reads UTF-8.


def _error_message(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=Status).message
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return body.decode(errors="replace")
