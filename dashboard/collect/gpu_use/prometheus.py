"""Sends queries to one Prometheus, within limits of time and size that no answer can exceed."""

import re
import ssl
import time
from concurrent.futures import wait as wait_for
from math import inf
from pathlib import Path
from typing import Self
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
import urllib3
from django.conf import settings
from urllib3 import exceptions

from dashboard.kube.connections import Endpoint, open_pool, proxy_for, server_address
from dashboard.kube.errors import NotConfigured, one_line, redact
from dashboard.kube.threads import in_thread
from dashboard.models import Cluster

MAX_ANSWER_BYTES = 64 << 20
MAX_SERIES = 200_000
MAX_POINTS = 2_000_000
_CHUNK_BYTES = 1 << 16
_MAX_MESSAGE_BYTES = 2000
_TOO_LARGE = "Prometheus's answer is too large. Narrow it with QUEUEDECK_PROMETHEUS_SELECTOR."


class PrometheusError(Exception):
    """Tells why Prometheus cannot be used.

    Any user may see `summary`. `detail` quotes the server, which may name any team's pods."""

    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(f"{summary} ({detail})" if detail else summary)
        self.summary = summary


class PrometheusSeries(msgspec.Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str] | None = None  # An instant query has this, and a range query the next.
    values: list[tuple[float, str]] = []

    @property
    def points(self) -> list[tuple[float, str]]:
        return [self.value] if self.value else self.values


class _QueryResult(msgspec.Struct):
    result: list[PrometheusSeries]


class _QueryAnswer(msgspec.Struct):
    status: str
    data: _QueryResult | None = None
    error: str = ""
    warnings: list[str] = []


class Prometheus:
    """Talks to the Prometheus of one cluster for at most `budget` seconds. It uses no database."""

    def __init__(self, cluster: Cluster, budget: float) -> None:
        self._budget, self._deadline = budget, time.monotonic() + budget
        url = cluster.setting(settings.PROMETHEUS_URL)
        self._server, self._parameters = server_address(url), parse_qsl(urlsplit(url).query)
        # The path and the parameters may hold a key as well.
        self.origin = urlsplit(self._server.url)._replace(path="").geturl()
        self.warning = ""  # The first one that an answer had.
        self._token = _read_token(cluster)
        authorization = f"Bearer {self._token}" if self._token else self._server.basic_authorization
        self._headers = {"Accept-Encoding": "gzip", "User-Agent": "queuedeck"}
        if authorization:
            self._headers["Authorization"] = authorization
        try:
            proxy = proxy_for(self._server, "")
        except NotConfigured as error:
            raise PrometheusError(str(error)) from None
        authority = _read_file(cluster, "PROMETHEUS_CA_FILE")
        try:
            self._pool = open_pool(Endpoint(self._server, proxy, authority), "", "")
        except NotConfigured:
            raise PrometheusError("QUEUEDECK_PROMETHEUS_CA_FILE has no PEM certificate.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._deadline = 0  # This stops a thread that still reads.
        self._pool.clear()

    def query(self, query: str, at: int, max_seconds: float = inf) -> list[PrometheusSeries]:
        return self._ask("query", {"query": query, "time": at}, max_seconds)

    def query_range(self, query: str, start: int, end: int, step: int) -> list[PrometheusSeries]:
        return self._ask("query_range", {"query": query, "start": start, "end": end, "step": step})

    def _ask(
        self, path: str, parameters: dict[str, str | int], max_seconds: float = inf
    ) -> list[PrometheusSeries]:
        # A socket's timeout limits only each silence, and a server may send its headers bytewise.
        seconds_left = min(self._seconds_left(), max_seconds)
        limits = {"timeout": f"{seconds_left:.0f}"} if seconds_left >= 1 else {}
        encoded = urlencode([*self._parameters, *parameters.items(), *limits.items()])
        request = in_thread(self._get, f"{self._server.url}/api/v1/{path}?{encoded}")
        if not wait_for([request], seconds_left).done:
            raise _too_slow(max_seconds if seconds_left == max_seconds else self._budget)
        body = request.result()
        # Counting is quick, and the decoded answer would take many times the memory of its text.
        if body.count(b"{") > 2 * MAX_SERIES or body.count(b",") > 2 * MAX_POINTS:
            raise PrometheusError(_TOO_LARGE)
        try:
            answer = msgspec.json.decode(body, type=_QueryAnswer)
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            problem = f"{self.origin} does not answer as Prometheus does."
            advice = "Check QUEUEDECK_PROMETHEUS_URL, and any proxy in between."
            raise PrometheusError(f"{problem} {advice}", self._redacted(str(error))) from None
        if answer.status != "success" or answer.data is None:
            raise PrometheusError("Prometheus failed the query.", self._redacted(answer.error))
        if answer.warnings and not self.warning:
            self.warning = self._redacted(answer.warnings[0])
        return answer.data.result

    def _get(self, url: str) -> bytearray:
        options = {"headers": self._headers, "timeout": settings.TIMEOUT_SECONDS}
        body = bytearray()
        try:
            with self._pool.urlopen(
                "GET", url, redirect=False, preload_content=False, **options
            ) as response:
                if response.status != 200:
                    raise self._refusal(response)
                while chunk := response.read1(_CHUNK_BYTES, decode_content=True):
                    self._seconds_left()
                    body += chunk
                    if len(body) > MAX_ANSWER_BYTES:
                        raise PrometheusError(_TOO_LARGE)
        except (exceptions.HTTPError, OSError, ValueError) as error:
            # The error may quote the URL or a header, so a traceback must not show it.
            raise self._network_error(error) from None
        return body

    def _seconds_left(self) -> float:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            raise _too_slow(self._budget)
        return seconds

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> PrometheusError:
        status = response.status
        if status in (401, 403):
            advice = "Check QUEUEDECK_PROMETHEUS_TOKEN_FILE, and that token's rights."
        elif status in (400, 422) and settings.PROMETHEUS_QUERY:
            advice = "Check QUEUEDECK_PROMETHEUS_QUERY."
        elif 300 <= status < 400:
            advice = "Redirects are not followed. Give its own address in QUEUEDECK_PROMETHEUS_URL."
        elif status == 404:
            advice = "Check the path in QUEUEDECK_PROMETHEUS_URL, which ends before /api/v1."
        else:
            advice = "Check its log and its load."
        message = response.read(_MAX_MESSAGE_BYTES, decode_content=True).decode(errors="replace")
        problem = f"Prometheus at {self.origin} answered with the status {status}."
        return PrometheusError(f"{problem} {advice}", self._redacted(message))

    def _network_error(self, error: Exception) -> PrometheusError:
        server = f"Prometheus at {self.origin}"
        if isinstance(error, exceptions.SSLError | ssl.SSLError):
            summary = f"No secure connection to {server}. Check QUEUEDECK_PROMETHEUS_CA_FILE."
        elif isinstance(error, exceptions.ConnectTimeoutError):  # So are refusals and DNS failures.
            summary = f"Cannot reach {server}. Check QUEUEDECK_PROMETHEUS_URL, and the network."
            return PrometheusError(summary, self._redacted(str(error.__context__ or "timed out")))
        elif isinstance(error, exceptions.TimeoutError | TimeoutError):
            return PrometheusError(f"{server} did not answer within {settings.TIMEOUT_SECONDS} s.")
        else:
            summary = f"The connection to {server} failed."
        return PrometheusError(summary, self._redacted(str(error)))

    def _redacted(self, text: str) -> str:
        secrets = [self._token, self._server.password, self._server.userinfo]
        secrets += [self._server.basic_authorization, *(value for _, value in self._parameters)]
        line = one_line(redact(text[:_MAX_MESSAGE_BYTES], secrets))
        return "".join(filter(str.isprintable, line))  # A terminal would obey control characters.


def _too_slow(seconds: float) -> PrometheusError:
    return PrometheusError(f"Prometheus was still answering after {seconds:g} s.")


def _read_file(cluster: Cluster, setting: str) -> bytes:
    if not (path := cluster.setting(getattr(settings, setting))):
        return b""
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise PrometheusError(f"QUEUEDECK_{setting} cannot be read.", str(error)) from None
    if not content.strip():
        raise PrometheusError(f"QUEUEDECK_{setting} names an empty file.")
    return content


def _read_token(cluster: Cluster) -> str:
    """Read the token anew, since the kubelet replaces that of a service account."""
    token = _read_file(cluster, "PROMETHEUS_TOKEN_FILE").decode("utf-8-sig", "replace").strip()
    if not re.fullmatch("[!-~]*", token):
        raise PrometheusError("QUEUEDECK_PROMETHEUS_TOKEN_FILE must hold one token and no more.")
    return token
