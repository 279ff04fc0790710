"""Runs the installed `queuedeck`, for the benchmarks that make their own data."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import urllib3

QUEUEDECK = Path(sys.executable).with_name("queuedeck")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run(*arguments: str) -> str:
    return subprocess.check_output([QUEUEDECK, *arguments], text=True, stderr=subprocess.DEVNULL)


@contextmanager
def new_home() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"QUEUEDECK_HOME": home, "DATABASE_URL": "", "REDIS_URL": ""}
        yield


@contextmanager
def signed_in(*flags: str) -> Iterator[Callable[[str], urllib3.BaseHTTPResponse]]:
    command = [str(QUEUEDECK), "serve", "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link = next(
                filter(
                    None,
                    (
                        re.search(r"(http://[^/]+)/sign-in/\S+", line)
                        for line in server.stdout or ()
                    ),
                )
            )
            cookies = urllib3.request("GET", link[0], redirect=False).headers.getlist("Set-Cookie")
            headers = {
                "Cookie": "; ".join(each.split(";")[0] for each in cookies),
                "Accept-Encoding": "gzip",
            }

            def get(path: str) -> urllib3.BaseHTTPResponse:
                answer = urllib3.request("GET", link[1] + path, headers=headers, redirect=False)
                if answer.status != 200:
                    sys.exit(f"{path} gave {answer.status}")
                return answer

            yield get
        finally:
            server.terminate()
