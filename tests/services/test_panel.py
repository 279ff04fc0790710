"""Tests the live panel in Chromium."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support import builders as b
from tests.support import jobs as k
from tests.support.browser import page_of

pytestmark = pytest.mark.services


def test_the_panel_loads_and_fails_apart_from_its_page(transactional_db, live_server, fake, member):
    labels = {"job-name": "running"}
    fake.put(k.pod("running-x7k2p", k.waiting("CrashLoopBackOff"), labels=labels))
    fake.put(k.event(b.workload("running"), "Admitted"))
    fake.poll()
    with page_of(member, live_server) as page:
        page.goto(f"{live_server.url}/jobs/ours/running-x7k2p")
        panel = page.locator("#live")
        expect(panel).to_contain_text("A container keeps crashing")
        panel.locator("summary").first.click()

        fake.put(k.pod("running-x7k2p", labels=labels))
        panel.get_by_role("link", name="Read again").click()
        expect(panel).to_contain_text("No pod shows a fault")
        expect(panel.locator("details pre").first).to_be_visible()
        assert Axe().run(page, context="#live").response["violations"] == []

        page.route("**/live/", lambda route: route.fulfill(status=502))
        panel.get_by_role("link", name="Read again").click()
        expect(page.locator("#live-failed")).to_be_visible()
        expect(page.locator("#offline")).to_be_hidden()
        expect(page.locator("h1")).to_contain_text("running")
