"""Opens pages of awkward clusters in Chromium: nothing overflows, and axe finds nothing."""

import pytest
from playwright.sync_api import expect

from dashboard.models import AuditEntry, Finding, Flavor, Queue, Workload
from dashboard.queries.routes import object_url
from tests.support.awkward import LONG, NAMESPACE, load_awkward_clusters, long
from tests.support.browser import auditor, faults_of, page_of
from tests.support.people import signed_in

pytestmark = pytest.mark.services


def paths():
    def of(model, **names):
        return object_url(model.objects.filter(**{k: long(v) for k, v in names.items()}).first())

    queue, local = of(Queue, name="queue"), Queue.objects.get(name=long("local"))
    return [
        *(f"/?cluster={name}" for name in (f"{LONG}&search=local", "empty", "failing")),
        *(queue, of(Queue, name="leaf"), of(Workload, job_name="waiting")),
        *(of(Flavor, name="flavor"), of(Finding, name="broken"), of(AuditEntry)),
        f"{queue}actions/?action=move&amount=1&to={long('paused')}",
        f"/fit/?queue={local.pk}&gpus=9000",
        f"/workloads/?namespace={NAMESPACE}",
        *("/clusters/", "/flavors/", "/findings/", "/changes/?at=now", "/audit/", "/access/"),
        "/search/?search=with",
    ]


def test_pages_fit_the_screen_and_are_accessible(transactional_db, live_server, admin):
    load_awkward_clusters()
    signed_in(long("user"), "member", LONG, [NAMESPACE])
    pages = paths()
    with page_of(admin, live_server) as page:
        page.route("**/plotly-*", lambda route: route.fulfill(body=""))  # The demo's tests draw.
        page.route("**/charts/?*", lambda route: route.abort())
        audit, faults = auditor(page), []
        for number, path in enumerate(pages):
            assert page.goto(live_server.url + path).ok, path
            faults += faults_of(page, audit, is_phone=number % 2)

        page.keyboard.type("/waiting")
        expect(page.get_by_role("option")).to_have_count(4)
        faults += faults_of(page, audit, is_phone=True)
        page.keyboard.press("ArrowDown")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text(long("waiting"))

    assert not faults, "\n".join(faults)
