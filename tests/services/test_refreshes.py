"""Tests a page's refresh in Chromium, with and without a change."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db.models import F
from playwright.sync_api import expect

from dashboard.models import Cluster
from tests.support import builders as b
from tests.support.browser import auditor, faults_of, page_of
from tests.support.dumps import load, minute
from tests.support.idle_gpus import NOW, full_cohort, job_samples, load_full_cohort, measure

pytestmark = pytest.mark.services


def test_a_304_leaves_all_but_the_ages_alone(transactional_db, live_server, fake, admin, settings):
    def refresh():
        with page.expect_response(page.url) as answer:
            page.evaluate("htmx.trigger('#refresher', 'refresh')")
        return answer.value.status

    settings.POLL_SECONDS = 30  # So that only the test refreshes.
    fake.settle()
    Cluster.objects.update(polled_at=F("polled_at") - timedelta(seconds=61))
    with page_of(admin, live_server) as page:
        page.set_viewport_size({"width": 1280, "height": 300})
        page.goto(live_server.url)
        assert refresh() == 304
        with page.expect_response("**/?search=r"):
            page.get_by_label("Filter the queues").fill("r")
        page.get_by_role("button", name="Contents of ours/main").press("Space")
        job = page.get_by_role("link", name="waiting", exact=True)
        expect(job).to_be_visible()
        link = page.get_by_role("link", name="ours/main")
        link.focus()
        link.evaluate("(link) => link.scrollIntoView({block: 'end'})")
        link.evaluate("(link) => link.dataset.old = 'yes'")
        scrolled = page.evaluate("scrollY")
        expect(page.locator("#age")).to_contain_text("Updated 1 min ago")

        with ThreadPoolExecutor(1) as pool:  # Django keeps queries out of Playwright's thread.
            pool.submit(fake.poll).result()
            assert refresh() == 304
            expect(page.locator("#age")).to_contain_text(re.compile(r"just now|\d s ago"))
            expect(link).to_have_attribute("data-old", "yes")
            expect(link).to_be_focused()
            expect(job).to_be_visible()
            expect(page.get_by_label("Filter the queues")).to_have_value("r")
            assert page.evaluate("scrollY") == scrolled > 0

            row = page.locator(".tree").get_by_role("link", name="research", exact=True)
            top = row.bounding_box()["y"]
            fake.put(b.local_queue("ours", "fresh", "research", stop="Hold"))  # It needs attention.
            pool.submit(fake.settle).result()
            assert refresh() == 200
            expect(page.get_by_role("link", name="ours/fresh", exact=True)).to_have_count(2)
            expect(link).to_be_focused()
            assert row.bounding_box()["y"] == pytest.approx(top, abs=1)
            assert refresh() == 304

            other = pool.submit(load, b.cluster_queue("elsewhere"), cluster="spare").result()
            pool.submit(Cluster.objects.exclude(pk=other.pk).delete).result()
            page.evaluate("htmx.trigger('#refresher', 'refresh')")
            expect(page.get_by_role("heading", level=1)).to_contain_text("spare")


def test_the_notices_of_many_failing_clusters_fold_and_stay_open_once_opened(
    transactional_db, live_server, admin, settings
):
    def fail(error):
        Cluster.objects.update(context="x", error=error, is_interrupted=True)

    settings.POLL_SECONDS = 30
    for name in "east", "north", "west":
        load(*b.two_teams(), cluster=name)
    fail("Connection refused.")
    with page_of(admin, live_server) as page, ThreadPoolExecutor(1) as pool:
        audit = auditor(page)
        page.goto(f"{live_server.url}/workloads/")
        summary, notices = page.locator("#health summary"), page.locator("#health p:visible")
        expect(summary).to_have_text("3 clusters are failing or out of date: east, north and west.")
        expect(notices).to_have_count(0)

        summary.press("Enter")
        pool.submit(fail, "Timed out.").result()
        page.evaluate("htmx.trigger('#refresher', 'refresh')")

        expect(notices).to_contain_text(["Timed out."] * 3)
        expect(summary).to_be_focused()
        assert faults_of(page, audit, is_phone=True) == []


def test_who_could_start_is_fetched_for_a_large_cluster_and_outlasts_a_refresh(
    transactional_db, live_server, admin, settings, monkeypatch
):
    monkeypatch.setattr("dashboard.views.idle_gpus._MAX_WORKLOADS_AT_ONCE", 0)
    settings.POLL_SECONDS = 30
    load_full_cohort()
    with page_of(admin, live_server) as page, ThreadPoolExecutor(1) as pool:
        assert "See who could start" in page.goto(f"{live_server.url}/idle-gpus/").text()
        notebook = page.get_by_role("row").filter(has_text="notebook")
        starts = notebook.get_by_role("link", name="next", exact=True)
        expect(starts).to_be_visible()
        expect(page.locator(".notice .forecast")).to_contain_text("large")
        expect(notebook).to_contain_text("3 h")

        pool.submit(load, *full_cohort(), at=minute(NOW + 60)).result()
        pool.submit(measure, job_samples("notebook", 2, 0, NOW, NOW + 60), now=NOW + 60).result()
        page.evaluate("htmx.trigger('#refresher', 'refresh')")

        expect(notebook).to_contain_text("4 h")
        expect(starts).to_be_visible()
