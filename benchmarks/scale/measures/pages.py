"""Times pages and API lists: one request at a time, and with many browsers that refresh them."""

import random
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from html import unescape
from http.client import HTTPException
from itertools import cycle
from threading import Event
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

from benchmarks.scale.browser import Answer, Browser
from benchmarks.scale.clusters.teams import Team
from benchmarks.scale.installation import Installation, Person, WebServer
from benchmarks.scale.processes import Failure
from benchmarks.scale.report import percentile_95
from dashboard.demo.objects import GPU

API = "/api/v1"
_ROWS, _MAX_ROWS = 100, 1000
_LISTS = ("clusters", "cohorts", "cluster-queues", "local-queues", "workloads", "flavors")
_MORE_LISTS = ("findings", "changes", "audit", "capacity", "nodes")
# These may need the nodes, which a web process reads again after each poll that changes a row.
_TIMED_COLD = ("Cascade", "Workload, last in line", "Workload list", "Capacity", "Node")
_UNFOLDS = re.compile(r'href="(\?open=[^"]+)"')
_SECONDS_PER_PAGE = 3  # A slow page gets fewer requests, but no fewer than this next.
_LEAST_REQUESTS = 3
_ROLES = ("admin", "member", "viewer", *["member"] * 6, "viewer")
_PAGES = (
    *["Cascade"] * 3,
    "Cohort",
    "Cluster queue",
    "Local queue",
    "Workload, running",
    "Workload, last in line",
    "Workload list",
)
_INTERVAL = re.compile(rb'id="refresher"[^>]* data-seconds="(\d+)"')


def page_finders(browser: Browser, team: Team) -> dict[str, Callable[[], str | None]]:
    """Return for each page a function that finds its path, if the user has such a page."""

    def first(query: str) -> Any:
        return next(iter(browser.json(f"{API}/{query}&page_size=1")["results"]), None)

    def page(query: str) -> str | None:
        row = first(query)
        return urlsplit(str(row["url"])).path.removeprefix(API) if row else None

    def unfolded() -> str | None:
        link = _UNFOLDS.search(browser.get("/").body.decode())
        return link and f"/{unescape(link[1])}"

    queue = f"cluster-queues/?name={team.queue}"
    workloads = f"workloads/?cluster_queue={team.queue}"
    return {
        "Cascade": lambda: "/",
        "Cascade, first fold open": unfolded,
        "Cascade, searched": lambda: "/?search=cq-0",
        "Cohort": lambda: page(f"cohorts/?name={first(queue)['cohort']}"),
        "Cluster queue": lambda: page(queue),
        "Local queue": lambda: page(f"local-queues/?namespace={team.namespace}"),
        "Workload, running": lambda: page(f"{workloads}&state=admitted"),
        "Workload, last in line": lambda: page(f"{workloads}&state=pending&ordering=-position"),
        "Workload list": lambda: "/workloads/",
        "Workload list, last page": lambda: f"/workloads/?page={10**6}",
        "Workload list, searched": lambda: "/workloads/?search=train",
        "Capacity": lambda: "/capacity/",
        "Node list": lambda: "/nodes/",
        "Node": lambda: page("nodes/?state=ready"),
        "Search": lambda: "/search/?search=train",
        "Search, no match": lambda: "/search/?search=nothing-has-this-name",
    }


def api_lists() -> dict[str, str]:
    return {f"API {name}": f"{API}/{name}/" for name in (*_LISTS, *_MORE_LISTS)} | {
        "API workloads, searched": f"{API}/workloads/?search=train",
        "API workloads, by place in line": f"{API}/workloads/?state=pending&ordering=position",
    }


def last_page(browser: Browser, path: str) -> str | None:
    """Return the path of the page with the last 100 rows, unless that is the first page."""
    starts, rows = [path], 0
    while True:
        answer = browser.json(_sized(starts[-1], _MAX_ROWS))
        rows += len(answer["results"])
        if not answer["next"]:
            break
        starts.append(answer["next"])
    if rows <= _ROWS:
        return None
    whole, rest = divmod(rows - _ROWS, _MAX_ROWS)
    start = browser.json(_sized(starts[whole], rest))["next"] if rest else starts[whole]
    return _sized(start, _ROWS)


def _sized(url: str, rows: int) -> str:
    parts = urlsplit(url)
    return f"{parts.path}?{urlencode(parse_qs(parts.query) | {'page_size': [str(rows)]}, True)}"


class Timing(NamedTuple):
    seconds: float  # The 95th percentile.
    size: int
    requests: int


class Page(NamedTuple):
    name: str
    role: str
    whole: Timing
    refresh: Timing | None
    cold: Timing | None = None  # Each request is the first after a change.

    def __str__(self) -> str:
        return f"{self.name}, {self.role}"


def measure(
    installation: Installation, server: WebServer, requests: int, is_brief: bool = False
) -> Iterator[Page]:
    """Time each page. `is_brief` leaves out refreshes and the last pages of the API's lists."""
    team = Team(0)
    people = [Person("admin"), Person("member", team.namespace)]

    def cold(ask: Callable[[], Answer]) -> Timing:
        return _time(ask, requests, before_each=installation.outdate_caches)

    for (role, _), browser in zip(people, installation.browsers(server, people), strict=True):
        for name, find in page_finders(browser, team).items():
            if path := find():
                get = partial(browser.get, path)
                whole = _time(get, requests)
                refresh = None if is_brief else _time(partial(browser.refresh, path), requests)
                yield Page(name, role, whole, refresh, cold(get) if name in _TIMED_COLD else None)
        fit = partial(browser.post, f"{API}/fit/", _fit_question(browser, team))
        yield Page("API fit check", role, _time(fit, requests), None, cold(fit))
        for name, path in _lists(browser, is_brief):
            yield Page(name, role, _time(partial(browser.get, path), requests), None)
        browser.close()


def _fit_question(browser: Browser, team: Team) -> dict[str, Any]:
    has_local_queue = browser.json(f"{API}/local-queues/?page_size=1")["results"]
    queue = {"local_queue": "main"} if has_local_queue else {"cluster_queue": team.queue}
    return {"namespace": team.namespace, "pods": 4, "requests": {GPU: 2, "cpu": 8}, **queue}


def capacity(pages: list[Page]) -> Page:
    """Return an admin's capacity page, which draws every node."""
    return next(page for page in pages if (page.name, page.role) == ("Capacity", "admin"))


def slowest(pages: list[Page]) -> Page:
    return max(pages, key=lambda page: page.whole.seconds)


def largest(pages: list[Page]) -> Page:
    return max(pages, key=lambda page: page.whole.size)


def _lists(browser: Browser, is_brief: bool) -> Iterator[tuple[str, str]]:
    for name, path in api_lists().items():
        yield name, path
        if not is_brief and "?" not in path and (last := last_page(browser, path)):
            yield f"{name}, last page", last


def _time(
    ask: Callable[[], Answer], requests: int, before_each: Callable[[], None] = lambda: None
) -> Timing:
    ask()  # This compiles the page's templates.
    end = time.monotonic() + _SECONDS_PER_PAGE
    answers: list[Answer] = []
    while len(answers) < requests and (len(answers) < _LEAST_REQUESTS or time.monotonic() < end):
        before_each()
        answers.append(ask())
    size = max(len(answer.body) for answer in answers)
    return Timing(percentile_95(answer.seconds for answer in answers), size, len(answers))


@dataclass
class RefreshLog:
    seconds: list[float] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@contextmanager
def refreshing(
    installation: Installation, server: WebServer, teams: int, size: int
) -> Iterator[RefreshLog]:
    """Open `size` browsers, which refresh their pages until the block ends."""
    rng, log, stop = random.Random(0), RefreshLog(), Event()
    homes = [Team(number * teams // size) for number in range(size)]
    people = [
        Person(role, team.namespace if role == "member" else "")
        for team, role in zip(homes, cycle(_ROLES))
    ]
    tabs = [
        (browser, *_open(browser, team, page), rng.random())
        for browser, team, page in zip(installation.browsers(server, people), homes, cycle(_PAGES))
    ]
    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(_refresh, *tab, log, stop) for tab in tabs]
        try:
            yield log
        finally:
            stop.set()
        for future in futures:
            future.result()


def _open(browser: Browser, team: Team, page: str) -> tuple[str, int]:
    with closing(browser):
        path = page_finders(browser, team)[page]()
        if not (path and (interval := _INTERVAL.search(browser.get(path).body))):
            raise Failure(f"{team.namespace} has no page {page!r} that refreshes.")
        return path, int(interval[1])


def _refresh(
    browser: Browser, path: str, interval: int, phase: float, log: RefreshLog, stop: Event
) -> None:
    due = time.monotonic() + phase * interval
    with closing(browser):
        while not stop.wait(max(0, due - time.monotonic())):
            began = time.perf_counter()
            try:
                log.statuses.append(browser.refresh(path).status)
            except (Failure, OSError, HTTPException) as error:
                log.errors.append(repr(error))
                browser.close()
            log.seconds.append(time.perf_counter() - began)
            due = time.monotonic() + interval  # As the page's script does.
