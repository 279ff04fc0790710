"""Serves the search box's suggestions and the page of results, which also find our own pages."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from dashboard.models import Cluster, Finding, Flavor, Node, Queue, Workload, past
from dashboard.queries import search
from dashboard.queries.access import Access
from dashboard.queries.routes import object_url
from dashboard.queries.search import Matches, NamespaceMatch, Rank, SearchTopic
from dashboard.views import base

_MAX_HITS_PER_TOPIC = 10
_MAX_SUGGESTIONS_PER_TOPIC = 4
_MAX_SUGGESTIONS = 10


class SearchablePage(NamedTuple):
    title: str
    route: str
    keywords: str = ""  # Further words that find the page.


_FOR_ALL = (
    SearchablePage("Cascade", "cascade", "home queues cohorts tree"),
    SearchablePage("Clusters", "clusters", "overview health"),
    SearchablePage("Workloads", "workloads", "jobs"),
    SearchablePage("Will it fit?", "fit", "manifest"),
    SearchablePage("Capacity", "capacity", "hardware gpus free fragmentation racks"),
    SearchablePage("Nodes", "nodes", "cordoned"),
    SearchablePage("Flavors", "flavors"),
    SearchablePage("Findings", "findings", "errors warnings configuration"),
    SearchablePage("Reports", "reports"),
    SearchablePage("Usage report", "report-usage", "reports gpu-hours by team csv spreadsheet"),
    SearchablePage("Waits report", "report-waits", "reports"),
    SearchablePage("Outcomes report", "report-outcomes", "reports evictions preemptions"),
    SearchablePage("Prices", "prices", "cost billing chargeback currency"),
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


def _find_pages(access: Access, text: str) -> Matches:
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


class Hit(NamedTuple):
    """Describes one search result, as pages show it."""

    url: str
    icon: str
    name: str
    kind: str
    where: str = ""
    queue: Queue | None = None
    workload: Workload | None = None


class HitGroup(NamedTuple):
    topic: str
    total: int
    hits: list[Hit]


@base.historical_page
def search_page(request: HttpRequest, access: Access) -> HttpResponse:
    """Show the results by topic, or of one topic. With `go`, redirect to a clear best match."""
    text, only = search.clean_pasted_name(base.search_text(request)), request.GET.get("only", "")
    by_topic = _search_topics(access, text, only)
    lookups = [] if only else _job_lookups(access, text, by_topic)
    may_redirect = "go" in request.GET and "HX-Request" not in request.headers
    if may_redirect and (hit := _sole_hit(access, by_topic, lookups if "/" in text else [])):
        moment = past.shown()
        return redirect(base.add_time_to_link(hit.url, moment.at) if moment else hit.url)
    page = base.paginate(request, by_topic[only]) if only in by_topic else None
    context = {
        "typed_search": base.search_text(request),
        "only": only,
        "page": page,
        "groups": [
            HitGroup(topic, len(matches), _hits(access, page or matches[:_MAX_HITS_PER_TOPIC]))
            for topic, matches in by_topic.items()
        ],
        "guesses": lookups,
    }
    return base.render_page(request, "search.html", access.visible_clusters, context)


@base.historical_page
def suggestions(request: HttpRequest, access: Access) -> HttpResponse:
    text = search.clean_pasted_name(base.search_text(request))
    by_topic = _search_topics(access, text)
    ranked: list[tuple[int, Hit]] = []
    for matches in by_topic.values():
        hits = _hits(access, matches[:_MAX_SUGGESTIONS_PER_TOPIC])
        ranked += zip(matches.first_ranks(_MAX_SUGGESTIONS_PER_TOPIC), hits, strict=True)
    ranked.sort(key=lambda pair: pair[0])
    hits = [hit for _, hit in ranked[:_MAX_SUGGESTIONS]] or _job_lookups(access, text, by_topic)
    total = sum(map(len, by_topic.values()))
    context = {"typed_search": base.search_text(request), "hits": hits, "total": total}
    return render(request, "parts/search/suggestions.html", context)


def _search_topics(access: Access, text: str, only: str = "") -> dict[str, Matches]:
    """Return the matches of each topic that has any, starting with the topic of the best match."""
    topics = [topic for topic in SearchTopic if only in ("", topic)]
    by_topic = {topic.value: search.search(access, text, topic) for topic in topics}
    if only in ("", "pages"):
        by_topic["pages"] = _find_pages(access, text)
    best_first = sorted(by_topic, key=lambda topic: by_topic[topic].first_ranks(1))
    return {topic: by_topic[topic] for topic in best_first if by_topic[topic]}


def _job_lookups(access: Access, text: str, by_topic: dict[str, Matches]) -> list[Hit]:
    """Offer to ask the cluster for a job, since one that has no workload is not stored."""
    best_ranks = (matches.first_ranks(1)[0] for matches in by_topic.values())
    if past.shown() or any(rank < Rank.PARTIAL for rank in best_ranks):
        return []
    return [
        Hit(reverse("job", args=names), "radar", "/".join(names), "Ask the cluster for this job")
        for names in search.possible_job_names(access, text)
    ]


def _sole_hit(access: Access, by_topic: dict[str, Matches], lookups: list[Hit]) -> Hit | None:
    """Return the result to redirect to: the only match, or the only exact one.

    `lookups` are offers to ask a cluster for a job. They make a partial match ambiguous."""
    ranks = sorted(rank for matches in by_topic.values() for rank in matches.first_ranks(2))
    if not ranks:
        return lookups[0] if lookups else None
    if (len(ranks) == 1 and not lookups) or ranks[0] < min([*ranks[1:], Rank.PARTIAL]):
        return _hits(access, next(iter(by_topic.values()))[:1])[0]
    return None


def _hits(access: Access, results: Iterable[Any]) -> list[Hit]:
    return [_hit(result, names_cluster=len(access.visible_clusters) > 1) for result in results]


def _hit(result: Any, names_cluster: bool) -> Hit:
    if isinstance(result, SearchablePage):
        return Hit(reverse(result.route), "file", result.title, "Page")
    if isinstance(result, Cluster):
        link = reverse("cascade", query={"cluster": result.name})
        return Hit(link, "server", result.name, "Cluster")
    on = f"on {result.cluster}" if names_cluster else ""
    match result:
        case NamespaceMatch(cluster, name):
            link = reverse("workloads", query={"cluster": cluster.name, "namespace": name})
            return Hit(link, "namespace", name, "Namespace", on)
        case Queue():
            return Hit(object_url(result), result.level, str(result), result.noun, on, queue=result)
        case Workload():
            link, where = object_url(result), f"in {result.namespace} {on}"
            return Hit(link, "workload", result.job_name, result.job_title, where, workload=result)
        case Flavor():
            return Hit(object_url(result), "flavor", result.name, "Flavor", on)
        case Node():
            return Hit(object_url(result), "node", result.name, "Node", on)
        case Finding():
            where = f"in {result.kind} {result} {on}"
            return Hit(object_url(result), result.severity, result.title, result.severity, where)
    raise TypeError(result)
