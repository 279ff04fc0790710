"""Which pages are measured, and where they are."""

import re
from collections.abc import Callable
from html import unescape
from typing import Any
from urllib.parse import parse_qs, urlencode, urlsplit

from benchmarks.scale.browser import Browser
from benchmarks.scale.clusters.teams import Team

API = "/api/v1"
_ROWS, _MOST_ROWS = 100, 1000
_LISTS = ("clusters", "cohorts", "cluster-queues", "local-queues", "workloads", "flavors")
_MORE_LISTS = ("findings", "changes", "audit")
_UNFOLDS = re.compile(r'href="(\?open=[^"]+)"')


def pages_of(browser: Browser, team: Team) -> dict[str, Callable[[], str | None]]:
    """Each finds its path, if this cluster and user have such a page."""

    def first(query: str) -> Any:
        return next(iter(browser.json(f"{API}/{query}&page_size=1")["results"]), None)

    def page(query: str) -> str | None:
        row = first(query)
        return urlsplit(str(row["url"])).path.removeprefix(API) if row else None

    def unfolded() -> str | None:
        link = _UNFOLDS.search(browser.get("/").body.decode())
        return link and f"/{unescape(link[1])}"

    queue = f"cluster-queues/?name={team.queue}"
    work = f"workloads/?cluster_queue={team.queue}"
    return {
        "Cascade": lambda: "/",
        "Cascade, first fold open": unfolded,
        "Cascade, searched": lambda: "/?search=cq-0",
        "Cohort": lambda: page(f"cohorts/?name={first(queue)['cohort']}"),
        "Cluster queue": lambda: page(queue),
        "Local queue": lambda: page(f"local-queues/?namespace={team.namespace}"),
        "Workload, running": lambda: page(f"{work}&state=admitted"),
        "Workload, last in line": lambda: page(f"{work}&state=pending&ordering=-position"),
        "Workload list": lambda: "/workloads/",
        "Workload list, last page": lambda: f"/workloads/?page={10**6}",
        "Workload list, searched": lambda: "/workloads/?search=train",
        "Search": lambda: "/search/?search=train",
        "Search, no match": lambda: "/search/?search=nothing-has-this-name",
    }


def api_lists() -> dict[str, str]:
    return {f"API {name}": f"{API}/{name}/" for name in (*_LISTS, *_MORE_LISTS)} | {
        "API workloads, searched": f"{API}/workloads/?search=train",
        "API workloads, by place in line": f"{API}/workloads/?state=pending&ordering=position",
    }


def last_page(browser: Browser, path: str) -> str | None:
    """The one with the last 100 rows, unless that is the first."""
    starts, rows = [path], 0
    while True:
        answer = browser.json(_sized(starts[-1], _MOST_ROWS))
        rows += len(answer["results"])
        if not answer["next"]:
            break
        starts.append(answer["next"])
    if rows <= _ROWS:
        return None
    whole, rest = divmod(rows - _ROWS, _MOST_ROWS)
    start = browser.json(_sized(starts[whole], rest))["next"] if rest else starts[whole]
    return _sized(start, _ROWS)


def _sized(url: str, rows: int) -> str:
    parts = urlsplit(url)
    return f"{parts.path}?{urlencode(parse_qs(parts.query) | {'page_size': [str(rows)]}, True)}"
