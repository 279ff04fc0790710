"""Tests forms in Chromium: double clicks, reloads and errors."""

import time

import pytest
from django.contrib.auth.models import User
from django.core.signals import request_started
from playwright.sync_api import expect

from dashboard.accounts import tokens
from dashboard.accounts.sign_in import sign_in_path
from dashboard.models import AccessChange
from tests.support.browser import page_of
from tests.support.granting import page_of as user_page
from tests.support.people import signed_in

pytestmark = pytest.mark.services
expect.set_options(timeout=60_000)


@pytest.fixture
def page(transactional_db, live_server, admin):
    with page_of(admin, live_server) as page:
        page.set_viewport_size({"width": 375, "height": 500})
        yield page


@pytest.fixture(autouse=True)
def queries_beside_the_browser(monkeypatch):
    """Django takes Playwright's event loop for asynchronous code."""
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")


@pytest.fixture
def posts():
    """Give the paths that were sent a POST. Each is answered late, as by a distant server."""
    paths = []

    def delay(environ, **_):
        if environ["REQUEST_METHOD"] == "POST":
            paths.append(environ["PATH_INFO"])
            time.sleep(0.5)

    request_started.connect(delay)
    yield paths
    request_started.disconnect(delay)


def press_twice(page, name):
    """Press the button again while the first answer is on its way."""
    button = page.get_by_role("button", name=name)
    with page.expect_navigation():
        button.evaluate("button => { button.click(); setTimeout(() => button.click(), 150); }")


def test_a_double_click_makes_one_token_and_shows_it_and_a_reload_makes_none(
    page, live_server, posts
):
    page.goto(f"{live_server.url}/account/")
    page.get_by_label("Name").fill("notebook")

    press_twice(page, "Make a token")

    assert posts == ["/account/"]
    expect(page.locator("#secret")).to_be_in_viewport()
    assert tokens.authenticate(page.locator("#secret").inner_text()).name == "notebook"
    page.reload()
    assert (posts, page.locator("#secret").count()) == (["/account/"], 0)


def test_a_link_is_made_once_and_signs_in_despite_double_clicks(page, live_server, posts):
    signed_in("newcomer", "viewer")
    page.goto(live_server.url + user_page("newcomer"))

    press_twice(page, "Make a sign-in link")
    assert len(posts) == 1
    link = page.locator("#secret").inner_text()
    # From a near server, the next page is there before the second click.
    page.get_by_role("button", name="Make a sign-in link").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.reload()
    page.context.clear_cookies()
    page.goto(link)
    press_twice(page, "Sign in as newcomer")

    assert (len(posts), AccessChange.objects.filter(what="link-made").count()) == (2, 1)
    expect(page.get_by_label("Menu of newcomer")).to_be_visible()


def test_a_links_token_is_in_no_referer_header(page, live_server):
    path = sign_in_path(User.objects.create_user("newcomer"))
    requests = []
    page.on("request", lambda request: requests.append(request))

    page.goto(f"{live_server.url}{path}?ask")
    expect(page.get_by_text("It signs the-admin out")).to_be_visible()
    page.get_by_role("button", name="Sign in as newcomer").click()

    expect(page.get_by_label("Menu of newcomer")).to_be_visible()
    referers = {request.headers.get("referer") for request in requests}
    assert referers - {None} == {f"{live_server.url}/"}


def test_the_error_of_a_refused_form_is_in_view(page, live_server, two_teams):
    for number in range(12):
        signed_in(f"user-{number}")
    weak = dict.fromkeys(["new_password1", "new_password2"], "short")
    hidden = []
    for path, fields, button in [
        ("/account/", weak, "Set the password"),
        ("/access/users/", {"name": "user-1"}, "Add the user"),
        ("/access/", {"holder": "user-1", "labels": "team"}, "Add the grant"),
        ("/fit/", {"manifest": "{"}, "Check"),
        ("/sign-in/", {"username": "user-1", "password": "wrong"}, "Sign in"),
    ]:
        page.goto(live_server.url + path)
        for name, value in fields.items():
            page.locator(f"main [name={name}]").fill(value)
        with page.expect_navigation():
            page.get_by_role("button", name=button, exact=True).click()

        box = page.locator("form [role=alert]").first.bounding_box()
        if not 0 <= box["y"] <= page.viewport_size["height"] - box["height"]:
            hidden.append(path)

    assert hidden == []
