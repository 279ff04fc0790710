"""Tests the API reference in Chromium, under a path prefix."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import auditor, chromium, faults_of
from tests.support.processes import Installation, free_port, until

pytestmark = pytest.mark.services
expect.set_options(timeout=60_000)


def test_try_it_out_sends_the_token_that_was_entered_and_never_the_session(tmp_path):
    port = free_port()
    home = f"http://127.0.0.1:{port}/queues/"
    installed = Installation(tmp_path, QUEUEDECK_URL=home)
    link = installed.run("link", "operator", "--role", "admin").stdout.strip()
    token = installed.run("token", "script").stdout.strip()

    def execute():
        with page.expect_response(f"{home}api/v1/clusters/*") as answer:
            page.get_by_role("button", name="Execute").click()
        headers = answer.value.request.all_headers()
        return answer.value.status, headers.get("authorization"), headers.get("cookie")

    with installed.start("queuedeck", "serve", "--port", port), chromium() as browser:
        until(lambda: "Actions:" in (tmp_path / f"{port}.log").read_text())
        page = browser.new_page()
        audit, errors = auditor(page), []
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.goto(link)
        with page.expect_navigation():
            page.get_by_role("button", name="Sign in as operator").click()
        page.goto(f"{home}api/v1/docs/")
        page.get_by_text("/api/v1/clusters/", exact=True).click()
        page.get_by_role("button", name="Try it out").click()
        assert execute() == (401, None, None)

        page.get_by_role("button", name="Authorize", exact=True).click()
        dialog = page.locator(".modal-ux")
        dialog.get_by_role("textbox").fill(f" Bearer {token} ")
        faults = [fault for is_phone in (True, False) for fault in faults_of(page, audit, is_phone)]
        dialog.get_by_role("button", name="Apply credentials").click()
        dialog.get_by_text("Close", exact=True).click()

        assert execute() == (200, f"Bearer {token}", None)
        assert token not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")
        assert not faults, "\n".join(faults)
        assert [error for error in errors if "401" not in error] == []
        page.get_by_role("link", name="Make a token on your account's page").click()
        expect(page).to_have_url(f"{home}account/")
