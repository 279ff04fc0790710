"""Queuedeck's own pages: those in the header, and all that the search finds."""

import re
from typing import NamedTuple

from dashboard.queries.access import Access
from dashboard.queries.search import Matches, Rank


class Destination(NamedTuple):
    title: str
    route: str
    also: str = ""  # Further words that find it.


class HeaderLink(NamedTuple):
    title: str
    route: str
    paths: tuple[str, ...]  # How the paths of its pages begin.


SECTIONS = (
    HeaderLink("Cascade", "cascade", ("", "cohorts", "cluster-queues", "local-queues", "flavors")),
    HeaderLink("Workloads", "workloads", ("workloads", "jobs")),
    HeaderLink("Will it fit?", "fit", ("fit",)),
    HeaderLink("Findings", "findings", ("findings",)),
    HeaderLink("Reports", "reports", ("reports",)),
    HeaderLink("Activity", "changes", ("changes", "audit")),
)
_FOR_ALL = (
    Destination("Cascade", "cascade", "home queues cohorts tree"),
    Destination("Clusters", "clusters", "overview health"),
    Destination("Workloads", "workloads", "jobs"),
    Destination("Will it fit?", "fit", "manifest"),
    Destination("Flavors", "flavors"),
    Destination("Findings", "findings", "errors warnings configuration"),
    Destination("Reports", "reports"),
    Destination("Usage report", "report-usage", "reports gpu-hours by team csv spreadsheet"),
    Destination("Waits report", "report-waits", "reports"),
    Destination("Outcomes report", "report-outcomes", "reports evictions preemptions"),
    Destination("Activity", "changes", "changes history"),
    Destination("Audit trail", "audit", "activity actions undo"),
    Destination("Account", "account", "api tokens password"),
    Destination("API reference", "api:docs", "docs openapi"),
)
_FOR_ADMINS = (
    Destination("Access", "grants", "grants roles"),
    Destination("Changes of access", "access-changes"),
)
_FOR_ADMINS_OF_ALL = (Destination("Users", "users"), Destination("Groups", "groups"))


def find_pages(access: Access, words: str) -> Matches:
    """Each word must begin one of the page's."""
    wanted = _words_in(words)
    allowed = (
        *_FOR_ALL,
        *(_FOR_ADMINS if access.administers else ()),
        *(_FOR_ADMINS_OF_ALL if access.manages_people else ()),
    )

    def is_found(page: Destination) -> bool:
        own = _words_in(f"{page.title} {page.also}")
        return all(any(each.startswith(word) for each in own) for word in wanted)

    return Matches(
        [
            (page, Rank.EXACT if _words_in(page.title) == wanted else Rank.PARTIAL)
            for page in allowed
            if wanted and is_found(page)
        ]
    )


def _words_in(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def section_of(path: str) -> HeaderLink | None:
    start = path.split("/")[1]
    return next((each for each in SECTIONS if start in each.paths), None)
