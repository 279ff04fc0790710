"""Goes from a new installation to a team at work, in Chromium and under a path prefix."""

import pytest
from playwright.sync_api import expect

from tests.support import builders as b
from tests.support.browser import auditor, chromium
from tests.support.fake_cluster import FakeCluster
from tests.support.processes import Installation, free_port, until
from tests.support.provider import providing

pytestmark = pytest.mark.services
expect.set_options(timeout=60_000)


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    with providing() as provider:
        provider.knows("operator", preferred_username="operator", groups=["platform"])
        provider.knows("researcher", preferred_username="researcher", groups=["vision"])
        yield provider


@pytest.fixture
def home(provider, tmp_path):
    port = free_port()
    url = f"http://localhost:{port}/queues/"  # Another site than the provider's, for cookies.
    with FakeCluster(b.two_teams()) as fake:
        installed = Installation(
            tmp_path,
            KUBECONFIG=fake.write_kubeconfig(tmp_path),
            QUEUEDECK_URL=url,
            QUEUEDECK_ADMIN_GROUPS="platform",
            QUEUEDECK_PRINT_SIGN_IN_LINK="false",
            **provider.environment,
        )
        installed.run("poll")
        with installed.start("queuedeck", "serve", "--port", port):
            until(lambda: "Actions:" in (tmp_path / f"{port}.log").read_text())
            yield url


def test_a_researcher_signs_in_and_lands_on_their_teams_work(home, provider):
    faults = []

    def signed_in(subject, **look):
        page = browser.new_page(**look)
        page.set_default_timeout(60_000)
        # The provider's page asks for a style sheet from elsewhere.
        page.route(lambda url: not url.startswith((home, provider.url)), lambda it: it.abort())
        audit = auditor(page)
        page.goto(home)
        assert audit().violations_count == 0
        page.get_by_role("link", name="Sign in with Example ID").click()
        page.locator("input[name=sub]").fill(subject)
        page.get_by_role("button", name="Authorize").click()
        page.wait_for_url(home)
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))

        def check():
            page.wait_for_load_state()
            found = audit()
            assert found.violations_count == 0, found.generate_report()
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url

        return page, check

    with chromium() as browser:
        researcher, check = signed_in("researcher", viewport={"width": 375, "height": 700})
        expect(researcher.get_by_role("heading", name="You have no role yet")).to_be_visible()
        check()

        admin, check_admin = signed_in("operator", color_scheme="dark")
        admin.get_by_label("Menu of operator").click()
        admin.get_by_role("link", name="Manage access").click()
        admin.get_by_label("Named").fill("vision")
        admin.get_by_label("Namespaces").fill("ours")
        admin.get_by_label("Namespaces").press("Enter")
        expect(admin.get_by_text("vision is now member of ours")).to_be_visible()
        for path in ("", "users/", "users/1/", "groups/", "groups/1/", "changes/"):
            admin.goto(f"{home}access/{path}")
            check_admin()

        researcher, check = signed_in("researcher", viewport={"width": 375, "height": 700})
        assert "secret-queue" not in researcher.content()
        researcher.get_by_role("link", name="waiting", exact=True).first.click()
        expect(researcher.locator("h1")).to_contain_text("waiting")
        researcher.goto(f"{home}local-queues/prod/kueue/ours/main/")
        expect(researcher.locator(".js-plotly-plot").first).to_be_visible()
        researcher.goto(f"{home}account/")
        researcher.get_by_label("Name").fill("notebook")
        researcher.get_by_role("button", name="Make a token").click()
        expect(researcher.get_by_text("Copy your new token now")).to_be_visible()
        check()
        token = researcher.locator("#secret").inner_text()
        researcher.goto(f"{home}api/v1/docs/")
        researcher.get_by_role("button", name="Authorize", exact=True).click()
        researcher.locator(".modal-ux input").fill(token)
        researcher.get_by_role("button", name="Apply credentials").click()
        researcher.locator(".modal-ux").get_by_text("Close", exact=True).click()
        researcher.get_by_text("/api/v1/clusters/", exact=True).click()
        researcher.get_by_role("button", name="Try it out").click()
        with researcher.expect_response(f"{home}api/v1/clusters/*") as answer:
            researcher.get_by_role("button", name="Execute").click()
        assert answer.value.status == 200

    assert faults == []
