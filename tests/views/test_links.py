"""Each kind of link leads somewhere, and together they lead to every page."""

from urllib.parse import parse_qsl, urldefrag, urlsplit

from django.urls import resolve
from django.utils import timezone

from dashboard.models import Workload
from dashboard.queries.routes import object_url
from tests.support.acting import closing_policies
from tests.support.crawl import links_in
from tests.support.organisation import organisation
from tests.support.routes import routes

# A form, a script or the world outside leads to these.
UNLINKED = {
    "/access/grants/<int:id>/remove/",
    "/access/tokens/<int:id>/revoke/",
    "/account/awaited/",
    "/account/tokens/<int:id>/revoke/",
    "/findings/<int:id>/actions/",
    "/jobs/",
    "/jobs/<name:namespace>/<name:name>/",
    "/reports/prices/<int:id>/delete/",
    "/search/suggestions/",
}
NO_PAGES = ("/api/", "/sign-", "/demo/", "/static/", "/healthz", "/readyz", "/metrics")


def route_of(url):
    return "/" + resolve(urlsplit(url).path).route


def follow_each_kind(client, *starts):
    """A link's kind is its route, its scheduler, and what it adds to its own page's query."""
    answers, queue, seen = {}, list(starts), set()
    for url in queue:
        answers[url] = client.get(url)
        own = set(parse_qsl(urlsplit(url).query))
        for link in links_in(url, answers[url]):
            added = dict(set(parse_qsl(urlsplit(link).query)) - own)
            kind = route_of(link), "/volcano/" in link, added.get("action"), *sorted(added)
            if kind not in seen and "#" not in link:
                seen.add(kind)
                queue.append(link)
    return answers


def test_an_admin_gets_to_every_page_by_links_and_none_is_broken(admin, settings, tmp_path):
    with organisation(admin, settings, tmp_path) as fake:
        fake.put(*closing_policies())
        unready = Workload.objects.get(job_name="running")
        Workload.objects.filter(pk=unready.pk).update(waiting_since=timezone.now())
        answers = follow_each_kind(admin, "/", "/search/?search=ours/nowhere", object_url(unready))

    failed = {
        url: response.status_code
        for url, response in answers.items()
        if response.status_code != 200 and "Not found at that time" not in response.text
    }
    assert failed == {"/jobs/ours/nowhere": 404}  # The search offered to ask for it.
    pages = {route for route in routes() if not route.startswith(NO_PAGES)}
    assert pages - set(map(route_of, answers)) == UNLINKED
    anchors = [
        urldefrag(link)
        for url, answer in answers.items()
        for link in links_in(url, answer)
        if "#" in link
    ]
    assert {fragment for _, fragment in anchors} == {"main", "live"}
    assert [(url, id_) for url, id_ in anchors if f'id="{id_}"' not in answers[url].text] == []
