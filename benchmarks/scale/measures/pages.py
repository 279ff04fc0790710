"""Each page and API list, one request at a time, as an admin and as a member of one namespace."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.scale.addresses import api_lists, last_page, pages_of
from benchmarks.scale.browser import Answer, Browser
from benchmarks.scale.clusters.teams import Team
from benchmarks.scale.installation import Installation, Person, Site
from benchmarks.scale.report import percentile_95

_SECONDS_PER_PAGE = 3  # A slow page gets fewer requests, but no fewer than this next.
_LEAST_REQUESTS = 3


class Timing(NamedTuple):
    seconds: float  # The 95th percentile.
    size: int
    requests: int


class Page(NamedTuple):
    name: str
    role: str
    whole: Timing
    refresh: Timing | None

    def __str__(self) -> str:
        return f"{self.name}, {self.role}"


def measure(
    installation: Installation, site: Site, requests: int, is_brief: bool = False
) -> Iterator[Page]:
    """A brief one has no refreshes, and does not walk to the end of the API's lists."""
    team = Team(0)
    people = [Person("admin"), Person("member", team.namespace)]
    for (role, _), browser in zip(people, installation.browsers(site, people), strict=True):
        for name, find in pages_of(browser, team).items():
            if path := find():
                whole = _time(partial(browser.get, path), requests)
                refresh = None if is_brief else _time(partial(browser.refresh, path), requests)
                yield Page(name, role, whole, refresh)
        for name, path in _lists(browser, is_brief):
            yield Page(name, role, _time(partial(browser.get, path), requests), None)
        browser.close()


def slowest(pages: list[Page]) -> Page:
    return max(pages, key=lambda page: page.whole.seconds)


def largest(pages: list[Page]) -> Page:
    return max(pages, key=lambda page: page.whole.size)


def _lists(browser: Browser, is_brief: bool) -> Iterator[tuple[str, str]]:
    for name, path in api_lists().items():
        yield name, path
        if not is_brief and "?" not in path and (last := last_page(browser, path)):
            yield f"{name}, last page", last


def _time(ask: Callable[[], Answer], requests: int) -> Timing:
    ask()  # Compiles its templates.
    end = time.monotonic() + _SECONDS_PER_PAGE
    answers: list[Answer] = []
    while len(answers) < requests and (len(answers) < _LEAST_REQUESTS or time.monotonic() < end):
        answers.append(ask())
    size = max(len(each.body) for each in answers)
    return Timing(percentile_95(each.seconds for each in answers), size, len(answers))
