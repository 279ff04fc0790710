"""The search box's suggestions, and its page of results."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from dashboard.models import Cluster, Finding, Flavor, Queue, Workload, past
from dashboard.queries.access import Access
from dashboard.queries.addresses import address
from dashboard.queries.search import (
    Matches,
    NamespaceMatch,
    Rank,
    SearchTopic,
    bare_name,
    job_addresses,
    search,
)
from dashboard.views.frame import asked_page, page_in_time, render_page, typed_words, with_time
from dashboard.views.navigation import Destination, find_pages

_MOST_OF_A_TOPIC = 10
_MOST_SUGGESTED_OF_A_TOPIC = 4
_MOST_SUGGESTED = 10


class Hit(NamedTuple):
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


@page_in_time
def search_page(request: HttpRequest, access: Access) -> HttpResponse:
    words, only = bare_name(typed_words(request)), request.GET.get("only", "")
    found = _find(access, words, only)
    guesses = [] if only else _guesses(access, words, found)
    is_leap = "go" in request.GET and "HX-Request" not in request.headers
    if is_leap and (meant := _meant(access, found, guesses if "/" in words else [])):
        then = past.shown()
        return redirect(with_time(meant.url, then.at) if then else meant.url)
    page = asked_page(request, found[only]) if only in found else None
    context = {
        "typed_search": typed_words(request),
        "only": only,
        "page": page,
        "groups": [
            HitGroup(topic, len(matches), _hits(access, page or matches[:_MOST_OF_A_TOPIC]))
            for topic, matches in found.items()
        ],
        "guesses": guesses,
    }
    return render_page(request, "search.html", access.visible_clusters, context)


@page_in_time
def suggestions(request: HttpRequest, access: Access) -> HttpResponse:
    words = bare_name(typed_words(request))
    found = _find(access, words)
    ranked = [
        pair
        for matches in found.values()
        for pair in zip(
            matches.first_ranks(_MOST_SUGGESTED_OF_A_TOPIC),
            _hits(access, matches[:_MOST_SUGGESTED_OF_A_TOPIC]),
            strict=True,
        )
    ]
    ranked.sort(key=lambda pair: pair[0])
    context = {
        "typed_search": typed_words(request),
        "hits": [hit for _, hit in ranked[:_MOST_SUGGESTED]] or _guesses(access, words, found),
        "total": sum(map(len, found.values())),
    }
    return render(request, "parts/search/suggestions.html", context)


def _find(access: Access, words: str, only: str = "") -> dict[str, Matches]:
    """The topics that have any, beginning with that of the best."""
    found = {each.value: search(access, words, each) for each in SearchTopic if only in ("", each)}
    if only in ("", "pages"):
        found["pages"] = find_pages(access, words)
    best_first = sorted(found.items(), key=lambda each: each[1].first_ranks(1))
    return {topic: matches for topic, matches in best_first if matches}


def _guesses(access: Access, words: str, found: dict[str, Matches]) -> list[Hit]:
    """A job with no workload is not stored, but its cluster can be asked."""
    if past.shown() or any(each.first_ranks(1)[0] < Rank.PARTIAL for each in found.values()):
        return []
    return [
        Hit(reverse("job", args=each), "radar", "/".join(each), "Ask the cluster for this job")
        for each in job_addresses(access, words)
    ]


def _meant(access: Access, found: dict[str, Matches], guesses: list[Hit]) -> Hit | None:
    """The only match, or the only one of that very name. A guess makes a partial one doubtful."""
    ranks = sorted(rank for matches in found.values() for rank in matches.first_ranks(2))
    if not ranks:
        return guesses[0] if guesses else None
    if (len(ranks) == 1 and not guesses) or ranks[0] < min([*ranks[1:], Rank.PARTIAL]):
        return _hits(access, next(iter(found.values()))[:1])[0]
    return None


def _hits(access: Access, found: Iterable[Any]) -> list[Hit]:
    return [_hit(each, names_cluster=len(access.visible_clusters) > 1) for each in found]


def _hit(found: Any, names_cluster: bool) -> Hit:
    if isinstance(found, Destination):
        return Hit(reverse(found.route), "file", found.title, "Page")
    if isinstance(found, Cluster):
        return Hit(
            reverse("cascade", query={"cluster": found.name}), "server", found.name, "Cluster"
        )
    on = f"on {found.cluster}" if names_cluster else ""
    match found:
        case NamespaceMatch(cluster, name):
            link = reverse("workloads", query={"cluster": cluster.name, "namespace": name})
            return Hit(link, "namespace", name, "Namespace", on)
        case Queue():
            return Hit(address(found), found.level, str(found), found.noun, on, queue=found)
        case Workload():
            where = f"in {found.namespace} {on}"
            return Hit(
                address(found), "workload", found.job_name, found.job_title, where, workload=found
            )
        case Flavor():
            return Hit(address(found), "flavor", found.name, "Flavor", on)
        case Finding():
            where = f"in {found.kind} {found} {on}"
            return Hit(address(found), found.severity, found.title, found.severity, where)
    raise TypeError(found)
