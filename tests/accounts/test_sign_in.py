"""Local accounts."""

import re
from datetime import datetime

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from django.test.utils import override_script_prefix

from dashboard.accounts.sign_in import LinkTokens, sign_in_path
from tests.support.dumps import rows
from tests.support.granting import page_of

pytestmark = pytest.mark.also_on_postgresql


def test_a_sign_in_link_works_once(stranger, client):
    link = sign_in_path(User.objects.create_user("someone"))

    assert stranger.post(link).url == "/"
    assert stranger.get("/").status_code == 200
    assert "has been used" in client.get(link, follow=True).text
    assert "has been used" in client.post(link, follow=True).text
    assert client.get("/").status_code == 302


def signs_in(link):
    client = Client()
    client.post(link)
    return client.get("/account/").status_code == 200


@pytest.mark.parametrize("query", ["", "?ask"])
def test_a_link_signs_in_only_by_its_form(db, query):
    link = sign_in_path(User.objects.create_user("someone")) + query
    browser = Client(enforce_csrf_checks=True)

    head, page, forged = browser.head(link), browser.get(link), browser.post(link)

    assert (head.status_code, page.status_code, forged.status_code) == (200, 200, 403)
    assert browser.get("/account/").status_code == 302
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    assert browser.post(link, {"csrfmiddlewaretoken": token}).url == "/"
    assert browser.get("/account/").status_code == 200


def test_a_newer_link_withdraws_the_same_users_older_one_even_in_the_same_second(db, monkeypatch):
    now = datetime.now()  # noqa: DTZ005
    monkeypatch.setattr(LinkTokens, "_now", lambda _: now)
    user, other = User.objects.create_user("someone"), User.objects.create_user("another")

    others, older, newer = sign_in_path(other), sign_in_path(user), sign_in_path(user)

    assert "withdrawn" in Client().get(older, follow=True).text
    assert [signs_in(link) for link in (older, newer, older, others)] == [False, True, False, True]


def test_a_form_that_is_sent_again_does_not_withdraw_the_link_that_it_made(admin):
    User.objects.create_user("someone")
    request_id = re.search(r'name="request_id" value="([^"]+)', admin.get(page_of("someone")).text)
    form = {"action": "link", "request_id": request_id[1]}

    first, again = (admin.post(page_of("someone"), form, follow=True).text for _ in range(2))

    assert "has made its link already" in again
    assert signs_in(re.search(r"/sign-in/\d+/[\w-]+/", first)[0])


def test_enabling_a_user_revives_no_link(admin):
    user = User.objects.create_user("someone")
    link = sign_in_path(user)

    for action in ("disable", "enable"):
        admin.post(page_of("someone"), {"action": action, "confirmed": "true"})

    assert (signs_in(link), signs_in(sign_in_path(user))) == (False, True)


def test_a_password_signs_in(stranger):
    User.objects.create_user("someone", password="long enough")

    assert (
        "do not match" in stranger.post("/sign-in/", {"username": "someone", "password": "no"}).text
    )
    assert stranger.post("/sign-in/", {"username": "someone", "password": "long enough"}).url == "/"


def test_a_refresh_after_the_session_ended_reloads_the_page(stranger):
    assert stranger.get("/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_one_click_sign_in_exists_only_in_the_demo(stranger, settings, two_teams):
    assert stranger.post("/demo/sign-in/", {"role": "admin"}).status_code == 404
    assert "simulated" not in stranger.get("/sign-in/").text

    settings.DEMO = True

    assert stranger.post("/demo/sign-in/", {"role": "admin"}).url == "/"
    assert rows(stranger, "clusters") == []
    assert all(
        "simulated" in stranger.get(url).text
        for url in ("/", "/sign-in/", "/api/v1/docs/", "/nowhere")
    )


@pytest.fixture
def under_a_prefix(db):
    with override_script_prefix("/queues/"):
        yield


@pytest.mark.parametrize(
    ("asked", "is_ours"),
    [
        ("/queues/workloads/?cluster=demo&search=a%20b", True),
        ("http://testserver/queues/audit/", True),
        ("https://elsewhere.example/queues/audit/", False),
        ("//elsewhere.example/queues/audit/", False),
        ("/\\elsewhere.example/", False),
        ("javascript:alert(1)", False),
        ("/audit/", False),
        ("/queues/../other/", False),
        ("/queues/jobs/%2e%2e/%2e%2e/", False),
        ("/queues/nowhere/", False),
        ("audit", False),
        ("http://[", False),
    ],
)
def test_signing_in_leads_to_the_page_asked_for_if_it_is_ours(
    under_a_prefix, settings, asked, is_ours
):
    settings.DEMO = True
    User.objects.create_user("me", password="long enough")
    forms = {
        "/demo/sign-in/": {"role": "admin"},
        "/sign-in/": {"username": "me", "password": "long enough"},
    }

    reached = {Client().post(path, form | {"next": asked}).url for path, form in forms.items()}

    assert reached == {asked if is_ours else "/queues/"}


def attempt(name, password="wrong", address="192.0.2.1"):
    form = {"username": name, "password": password}
    return Client(REMOTE_ADDR=address).post("/sign-in/", form).status_code


def test_five_failures_lock_a_name_from_every_address(db):
    for name in ("someone", "another"):
        User.objects.create_user(name, password="long enough")

    codes = [attempt("someone", address=f"192.0.2.{number}") for number in range(6)]

    assert codes == [200] * 5 + [429]
    assert [attempt(name, "long enough") for name in ("someone", "another")] == [429, 302]


def test_thirty_failures_lock_an_address(db):
    codes = [attempt(f"guess-{number}") for number in range(31)]

    assert (codes, attempt("one-more", address="192.0.2.2")) == ([200] * 30 + [429], 200)


def test_good_sign_ins_are_not_counted(db):
    User.objects.create_user("someone", password="long enough")

    assert {attempt("someone", "long enough") for _ in range(35)} == {302}


def test_a_disabled_user_has_no_way_in_by_password(db):
    User.objects.create_user("someone", password="long enough", is_active=False)

    assert attempt("someone", "long enough") == 200


def test_only_a_link_lets_one_set_a_password_without_the_old_one(db):
    user, by_password, by_link = User.objects.create_user("me", password="old"), Client(), Client()
    by_password.post("/sign-in/", {"username": "me", "password": "old"})
    user.refresh_from_db()
    by_link.post(sign_in_path(user))
    form = {"action": "password"} | dict.fromkeys(["new_password1", "new_password2"], "a new one!")

    assert [browser.post("/account/", form).status_code for browser in (by_password, by_link)] == [
        400,
        302,
    ]
    assert [browser.get("/account/").status_code for browser in (by_password, by_link)] == [
        302,
        200,
    ]
    assert attempt("me", "a new one!") == 302


def test_a_password_set_on_the_command_line_is_audited(admin, monkeypatch):
    monkeypatch.setattr("getpass.getpass", lambda prompt: "a new one!")
    User.objects.create_user("me")

    call_command("changepassword", "me")

    assert attempt("me", "a new one!") == 302
    assert [row["what"] for row in rows(admin, "access-changes", name="me")] == ["password-set"]
