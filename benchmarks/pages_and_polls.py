"""Times the demo's first start and, on the current kubeconfig context, a first poll and each page.

    python benchmarks/pages_and_polls.py

It only reads the cluster, and keeps its data in a temporary folder.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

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


def time_the_demo() -> float:
    start = time.perf_counter()
    with new_home(), signed_in("--demo") as get:
        get("/")
        return time.perf_counter() - start


def time_a_first_poll() -> float:
    with new_home():
        return seconds(partial(run, "poll"))


def time_the_pages() -> None:
    with new_home():
        print(run("poll"), end="")
        with signed_in() as get:
            pages = {
                "cascade": "/",
                "workload list": "/workloads/",
                "workload search": "/workloads/?search=a",
            }
            for name in ("cohorts", "cluster-queues", "local-queues", "workloads", "flavors"):
                pages[f"API: {name}"] = f"/api/v1/{name}/"
                for row in get(f"/api/v1/{name}/").json()["results"][:1]:
                    pages[f"page of one of {name}"] = row["url"].split("/api/v1")[1]
            last = get(
                "/api/v1/workloads/?state=pending&blocked=false&ordering=-position&page_size=1"
            )
            for row in last.json()["results"]:
                pages["page of the last in a line"] = row["url"].split("/api/v1")[1]
            for name, path in sorted(pages.items()):
                times = sorted(1000 * seconds(partial(get, path)) for _ in range(40))
                print(
                    f"{name:32} median {median(times):4.0f} ms, 95th percentile {times[37]:4.0f} ms"
                )


if __name__ == "__main__":
    for title, measure in (
        ("Demo, to its first page", time_the_demo),
        ("First poll", time_a_first_poll),
    ):
        print(f"{title}: {', '.join(f'{measure():.1f} s' for _ in range(3))}")
    time_the_pages()
