"""Lists Queuedeck's own pages, for the header and for the search."""

import re
from typing import NamedTuple

from dashboard.queries.access import Access
from dashboard.queries.search import Matches, Rank


class SearchablePage(NamedTuple):
    title: str
    route: str
    keywords: str = ""  # Further words that find the page.


class HeaderLink(NamedTuple):
    title: str
    route: str
    paths: tuple[str, ...]  # The first segments of its pages' paths.


SECTIONS = (
    HeaderLink("Cascade", "cascade", ("", "cohorts", "cluster-queues", "local-queues", "flavors")),
    HeaderLink("Workloads", "workloads", ("workloads", "jobs")),
    HeaderLink("Will it fit?", "fit", ("fit",)),
    HeaderLink("Findings", "findings", ("findings",)),
    HeaderLink("Reports", "reports", ("reports",)),
    HeaderLink("Activity", "changes", ("changes", "audit")),
)
_FOR_ALL = (
    SearchablePage("Cascade", "cascade", "home queues cohorts tree"),
    SearchablePage("Clusters", "clusters", "overview health"),
    SearchablePage("Workloads", "workloads", "jobs"),
    SearchablePage("Will it fit?", "fit", "manifest"),
    SearchablePage("Flavors", "flavors"),
    SearchablePage("Findings", "findings", "errors warnings configuration"),
    SearchablePage("Reports", "reports"),
    SearchablePage("Usage report", "report-usage", "reports gpu-hours by team csv spreadsheet"),
    SearchablePage("Waits report", "report-waits", "reports"),
    SearchablePage("Outcomes report", "report-outcomes", "reports evictions preemptions"),
    SearchablePage("Activity", "changes", "changes history"),
    SearchablePage("Audit trail", "audit", "activity actions undo"),
    SearchablePage("Account", "account", "api tokens password"),
    SearchablePage("API reference", "api:docs", "docs openapi"),
)
_FOR_ADMINS = (
    SearchablePage("Access", "grants", "grants roles"),
    SearchablePage("Changes of access", "access-changes"),
)
_FOR_ADMINS_OF_ALL_CLUSTERS = (SearchablePage("Users", "users"), SearchablePage("Groups", "groups"))


def find_pages(access: Access, text: str) -> Matches:
    """Return the pages on which each typed word begins a word of the title or the keywords."""
    typed, pages = _words_in(text), list(_FOR_ALL)
    if access.administers:
        pages += _FOR_ADMINS
    if access.manages_people:
        pages += _FOR_ADMINS_OF_ALL_CLUSTERS
    matches = []
    for page in pages:
        words = _words_in(f"{page.title} {page.keywords}")
        if typed and all(any(word.startswith(start) for word in words) for start in typed):
            matches.append((page, Rank.EXACT if _words_in(page.title) == typed else Rank.PARTIAL))
    return Matches(matches)


def _words_in(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def section_for_path(path: str) -> HeaderLink | None:
    start = path.split("/")[1]
    return next((section for section in SECTIONS if start in section.paths), None)
