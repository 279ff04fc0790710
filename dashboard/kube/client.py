"""Requests to one API server: raw bytes back, bounded in time, and sent again only to sign in."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from threading import Lock
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec
import urllib3

from dashboard.kube.errors import (
    KubeError,
    NoAnswer,
    NotConfigured,
    TooLarge,
    Unauthorized,
    Unreachable,
    error_for,
    one_line,
)
from dashboard.kube.exec_plugin import Credential
from dashboard.kube.sign_in import sign_in

if TYPE_CHECKING:
    from kubernetes.client import ApiClient

T = TypeVar("T")
Query = dict[str, str | int]
Body = dict[str, Any] | list[dict[str, Any]]

_CHUNK_BYTES = 1 << 18
_TURN_SECONDS = 0.25


class Status(msgspec.Struct):
    code: int = 500
    message: str = ""


class Client:
    """Safe to share between threads."""

    def __init__(self, kubeconfig: str, context: str, *, timeout: float, budget: float) -> None:
        """`timeout` bounds each silence of the server, and `budget` all that this client does."""
        credentials, self._session = sign_in(kubeconfig, context, timeout)
        self._configuration = credentials.configuration
        self._impersonation = credentials.impersonation
        self.server: str = self._configuration.host
        self._apis: dict[str, ApiClient] = {}  # By the certificate that a plugin gave, if any.
        self._apis_lock = Lock()
        self._turn = Lock()
        self._to_close = ExitStack()
        self._timeout = timeout
        self._budget = budget
        # A sign-in that fails does so here, before the caller has sent anything.
        self._api_for(self._session.credential(timeout) if self._session else None)
        self._deadline = time.monotonic() + budget

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._deadline = 0  # Stops the threads that still read.
        with self._apis_lock:
            self._to_close.close()

    def get(self, shape: type[T], path: str, query: Query | None = None) -> T:
        return self.decode(shape, b"".join(self._send("GET", path, query)))

    def get_in_turn(self, shape: type[T], path: str, query: Query) -> T:
        """Threads share one connection for this, as a TLS handshake costs more than a small
        answer. One that is kept waiting opens its own."""
        has_turn = self._turn.acquire(timeout=_TURN_SECONDS)
        try:
            return self.get(shape, path, query)
        finally:
            if has_turn:
                self._turn.release()

    def get_at_most(self, most_bytes: int, path: str, query: Query) -> bytes:
        data = bytearray()
        with closing(self._send("GET", path, query)) as chunks:
            for chunk in chunks:
                data += chunk
                if len(data) > most_bytes:
                    raise TooLarge(f"The cluster's answer is over {most_bytes >> 20} MiB.")
        return bytes(data)

    def lines(self, path: str, query: Query, *, quiet_for: float) -> Generator[bytes, None, None]:
        """The lines of a stream, which may be `quiet_for` seconds on top of the usual timeout."""
        rest = b""
        for chunk in self._send("GET", path, query, quiet_for=quiet_for):
            *lines, rest = (rest + chunk).split(b"\n")
            yield from filter(None, lines)

    def write(self, method: str, path: str, query: Query, body: Body, content_type: str) -> None:
        b"".join(self._send(method, path, query, body, content_type))

    def create(self, shape: type[T], path: str, body: dict[str, Any]) -> T:
        return self.decode(shape, b"".join(self._send("POST", path, None, body)))

    def decode(self, shape: type[T], data: bytes | msgspec.Raw) -> T:
        try:
            return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, RecursionError) as error:
            raise KubeError(
                f"{self.server} did not answer as Kubernetes does ({error}). "
                "Check the server's address, and any proxy in between."
            ) from error

    def _send(
        self,
        method: str,
        path: str,
        query: Query | None,
        body: Body | None = None,
        content_type: str = "application/json",
        quiet_for: float = 0,
    ) -> Generator[bytes, None, None]:
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip"}
        if body is not None:
            headers["Content-Type"] = content_type

        def respond(credential: Credential | None) -> Any:
            self._check_deadline()  # Signing in may have used up the time.
            api, token = self._api_for(credential), credential and credential.token
            _, url, own_headers, content, _ = api.param_serialize(
                method,
                path,
                query_params=list((query or {}).items()),
                header_params=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
                body=body,
                auth_settings=["BearerToken"],
            )
            timeouts = (self._timeout, self._timeout + quiet_for)
            sent = urllib3.HTTPHeaderDict([*own_headers.items(), *self._impersonation])
            response = api.call_api(method, url, sent, content, _request_timeout=timeouts).response
            if response.status >= 300:
                with response:
                    raise error_for(response.status, _words(response.read(_CHUNK_BYTES)))
            return response

        self._check_deadline()
        with self._network_errors(), self._signed_in(respond) as response:
            while chunk := response.read1(_CHUNK_BYTES, decode_content=True):
                self._check_deadline()
                yield chunk

    def _signed_in(self, respond: Callable[[Credential | None], T]) -> T:
        if self._session is None:
            return respond(None)
        credential = self._session.credential(self._timeout)
        try:
            return respond(credential)
        except Unauthorized:  # It was revoked early. The server has done nothing, so try once more.
            self._session.reject(credential)
            self._check_deadline()
            return respond(self._session.credential(self._timeout))

    def _api_for(self, credential: Credential | None) -> ApiClient:
        """A connection keeps the certificate that it began with, so a new one needs new ones."""
        from kubernetes.client import ApiClient

        if credential and not credential.token and not self.server.startswith("https://"):
            raise NotConfigured(
                "The kubeconfig's sign-in command gave only a client certificate, which "
                f"{self.server} cannot take. Give the cluster's https:// address."
            )
        certificate = credential.client_certificate_data if credential else ""
        with self._apis_lock:
            if certificate not in self._apis:
                configuration = copy(self._configuration)
                configuration.retries = False
                configuration.connection_pool_maxsize = 32
                if credential and certificate:
                    path = self._to_close.enter_context(credential.certificate_file())
                    configuration.cert_file = configuration.key_file = path
                api = self._apis[certificate] = ApiClient(configuration)
                api.user_agent = "queuedeck"
                self._to_close.callback(api.close)
            return self._apis[certificate]

    def _check_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            raise NoAnswer(
                f"{self.server} was still answering after {self._budget:g} s. "
                "Check the API server's load and the network."
            )

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        from kubernetes.client.exceptions import ApiException

        try:
            yield
        except ApiException as error:  # The client raises this for TLS failures alone.
            raise NoAnswer(
                f"No secure connection to {self.server} ({one_line(error.reason)}). "
                "Check the certificates in the kubeconfig."
            ) from error
        except urllib3.exceptions.ConnectTimeoutError as error:  # Refusals and DNS failures too.
            raise Unreachable(
                f"Cannot reach {self.server} ({error.__cause__ or 'timed out'}). "
                "Check the network or VPN, and that the cluster is up."
            ) from error
        except urllib3.exceptions.TimeoutError as error:
            raise NoAnswer(
                f"{self.server} did not answer within {self._timeout:g} s. "
                "Check the API server's load, or raise QUEUEDECK_TIMEOUT_SECONDS."
            ) from error
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise NoAnswer(
                f"The connection to {self.server} failed ({one_line(str(error))}). "
                "Check the network, and any proxy in between."
            ) from error


def _words(body: bytes) -> str:
    try:
        return one_line(msgspec.json.decode(body, type=Status).message)
    except msgspec.DecodeError:
        return one_line(body.decode(errors="replace"))
