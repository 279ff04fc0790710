"""Many open browsers, each of which refreshes one page at that page's own interval."""

import random
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPException
from itertools import cycle
from threading import Event

from benchmarks.scale.addresses import pages_of
from benchmarks.scale.browser import Browser
from benchmarks.scale.clusters.teams import Team
from benchmarks.scale.installation import Installation, Person, Site
from benchmarks.scale.processes import Failure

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


@dataclass
class Tally:
    seconds: list[float] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


@contextmanager
def refreshing(installation: Installation, site: Site, teams: int, size: int) -> Iterator[Tally]:
    """All have their page open when the block begins, and refresh until it ends."""
    chance, tally, stop = random.Random(0), Tally(), Event()
    homes = [Team(number * teams // size) for number in range(size)]
    people = [
        Person(role, team.namespace * (role == "member"))
        for team, role in zip(homes, cycle(_ROLES))
    ]
    tabs = [
        (browser, *_open(browser, team, page), chance.random())
        for browser, team, page in zip(installation.browsers(site, people), homes, cycle(_PAGES))
    ]
    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(_refresh, *tab, tally, stop) for tab in tabs]
        try:
            yield tally
        finally:
            stop.set()
        for each in futures:
            each.result()


def _open(browser: Browser, team: Team, page: str) -> tuple[str, int]:
    with closing(browser):
        path = pages_of(browser, team)[page]()
        if not (path and (interval := _INTERVAL.search(browser.get(path).body))):
            raise Failure(f"{team.namespace} has no page {page!r} that refreshes.")
        return path, int(interval[1])


def _refresh(
    browser: Browser, path: str, interval: int, phase: float, tally: Tally, stop: Event
) -> None:
    due = time.monotonic() + phase * interval
    with closing(browser):
        while not stop.wait(max(0, due - time.monotonic())):
            began = time.perf_counter()
            try:
                tally.statuses.append(browser.refresh(path).status)
            except (Failure, OSError, HTTPException) as error:
                tally.errors.append(repr(error))
                browser.close()
            tally.seconds.append(time.perf_counter() - began)
            due = time.monotonic() + interval  # As the page's script does.
