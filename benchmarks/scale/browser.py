"""Keeps one signed-in session, on one connection that is kept alive."""

import gzip
import json
import time
from http.client import HTTPConnection, HTTPResponse
from http.cookies import SimpleCookie
from typing import Any, NamedTuple

from benchmarks.scale.processes import Failure


class Answer(NamedTuple):
    status: int
    seconds: float
    body: bytes  # Uncompressed.


class Browser:
    def __init__(self, port: int, sign_in_link: str) -> None:
        self._connection = HTTPConnection("127.0.0.1", port, timeout=120)
        self._headers = {"Accept-Encoding": "gzip"}
        self._etags: dict[str, str | None] = {}
        self.cookies = SimpleCookie()
        self._sign_in(sign_in_link)
        self.close()  # The server may drop it before it is next used.

    def get(self, path: str) -> Answer:
        return self._ask(path, {}, (200,))

    def json(self, path: str) -> Any:
        return json.loads(self.get(path).body)

    def post(self, path: str, fields: dict[str, Any]) -> Answer:
        token = self.cookies["csrftoken"].value
        headers = {"X-CSRFToken": token, "Content-Type": "application/json"}
        return self._ask(path, headers, (200,), json.dumps(fields))

    def refresh(self, path: str) -> Answer:
        etag = self._etags.get(path)
        condition = {"If-None-Match": etag} if etag else {}
        return self._ask(path, {"HX-Request": "true"} | condition, (200, 304))

    def close(self) -> None:
        """The next request opens a new connection."""
        self._connection.close()

    def _sign_in(self, link: str) -> None:
        """Open the link, and send its form."""
        page, _ = self._send(link, {})
        if page.status != 200:
            raise Failure(f"The sign-in link gave {page.status}.")
        self._keep_cookies(page)
        answer, _ = self._send(link, {"X-CSRFToken": self.cookies["csrftoken"].value}, "POST")
        self._keep_cookies(answer)

    def _keep_cookies(self, response: HTTPResponse) -> None:
        for header in response.headers.get_all("Set-Cookie", []):
            self.cookies.load(header)
        pairs = (f"{name}={cookie.value}" for name, cookie in self.cookies.items())
        self._headers["Cookie"] = "; ".join(pairs)

    def _ask(
        self, path: str, headers: dict[str, str], expected: tuple[int, ...], content: str = ""
    ) -> Answer:
        began = time.perf_counter()
        response, body = self._send(path, headers, "POST" if content else "GET", content)
        seconds = time.perf_counter() - began
        # With that header, htmx is told that the session has ended.
        if response.status not in expected or response.getheader("HX-Refresh"):
            raise Failure(f"{path} gave {response.status}.")
        if response.status == 200 or response.getheader("ETag"):
            self._etags[path] = response.getheader("ETag")
        is_packed = body and response.getheader("Content-Encoding") == "gzip"
        return Answer(response.status, seconds, gzip.decompress(body) if is_packed else body)

    def _send(
        self, path: str, headers: dict[str, str], method: str = "GET", content: str = ""
    ) -> tuple[HTTPResponse, bytes]:
        self._connection.request(method, path, content or None, headers=self._headers | headers)
        response = self._connection.getresponse()
        return response, response.read()
