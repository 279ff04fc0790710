"""Sign-in by the headers of an authenticating proxy."""

from datetime import timedelta
from ipaddress import ip_network

import pytest
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.utils import timezone

from dashboard.accounts import tokens, users
from dashboard.doctor.checks import check_cluster_names, check_proxy
from dashboard.models import Grant
from tests.support.dumps import rows, rows_written
from tests.support.proxy import headers_of, through_proxy, trust_proxy


@pytest.fixture(autouse=True)
def _behind_proxy(settings, two_teams):
    trust_proxy(settings)
    vision = Group.objects.create(name="vision")
    users.add_grant("test", vision, Grant(role="member", namespaces=["ours"]))


def work(client):
    return [row["name"] for row in rows(client, "workloads")]


def test_the_user_and_their_groups_come_from_each_request():
    assert work(through_proxy("researcher", "staff", " vision")) == ["job-running", "job-waiting"]
    assert work(through_proxy("researcher", "staff")) == []
    assert User.objects.get().groups.get().name == "staff"


def test_nothing_outlasts_the_header(client):
    assert client.get("/", headers=headers_of("researcher", "vision")).status_code == 200

    assert (client.get("/").status_code, Session.objects.count()) == (302, 0)


def test_a_known_users_request_writes_nothing():
    client = through_proxy("researcher", "vision")
    client.get("/")

    with rows_written() as tables:
        assert client.get("/").status_code == 200

    assert tables == []


@pytest.mark.parametrize("forwarded", [{}, {"HTTP_X_FORWARDED_FOR": "127.0.0.1"}])
def test_the_headers_count_only_from_a_trusted_proxy(forwarded):
    client = through_proxy("researcher", "vision", REMOTE_ADDR="10.0.0.9", **forwarded)

    assert (client.get("/api/v1/").status_code, User.objects.count()) == (401, 0)


def test_it_is_the_connection_that_is_trusted_and_not_the_browsers_address():
    client = through_proxy("researcher", "vision", HTTP_X_FORWARDED_FOR="192.0.2.9")

    assert client.get("/api/v1/").status_code == 200


def test_the_headers_count_only_when_they_are_switched_on(settings):
    settings.PROXY_GROUPS_HEADER = ""
    assert work(through_proxy("researcher", "vision")) == []

    settings.PROXY_USER_HEADER = ""
    assert through_proxy("researcher").get("/api/v1/").status_code == 401


@pytest.mark.parametrize("name", ["the-admin", "local-admin"])
def test_nobody_inherits_a_local_account(admin, name):
    client = through_proxy(name)

    assert (work(client), client.get("/access/").status_code) == ([], 403)
    assert User.objects.get(identity__subject=name).username == f"{name}-2"


def test_a_name_is_read_as_utf_8():
    through_proxy("zoë".encode().decode("latin-1")).get("/")

    assert User.objects.get().identity.subject == "zoë"


@pytest.mark.parametrize("name", ["someone, researcher", "\xff", "x" * 255])
def test_a_header_that_is_not_one_name_is_refused(name):
    answer = through_proxy(name).get("/api/v1/")

    assert (answer.status_code, User.objects.count()) == (403, 0)
    assert "X-Forwarded-User" in answer.json()["detail"]


def test_a_disabled_user_is_told_so():
    client = through_proxy("researcher", "vision")
    client.get("/")
    users.set_active("test", User.objects.get(), False)

    answer = client.get("/")

    assert (answer.status_code, "researcher is disabled" in answer.text) == (403, True)


def test_a_change_needs_the_csrf_token():
    client = through_proxy("researcher", "vision", enforce_csrf_checks=True)

    answers = client.post("/account/", {"action": "token"}), client.post("/api/v1/fit/")

    assert [(answer.status_code, "CSRF" in answer.text) for answer in answers] == [(403, True)] * 2


def test_a_local_admin_can_still_sign_in_behind_the_proxy(admin):
    assert admin.get("/access/", headers=headers_of("researcher")).status_code == 200


def test_signing_out_is_left_to_the_proxy(settings):
    client = through_proxy("researcher", "vision")
    assert "Sign out" not in client.get("/").text

    settings.PROXY_SIGN_OUT_URL = "/oauth2/sign_out"

    assert '<a href="/oauth2/sign_out">Sign out</a>' in client.get("/").text


def test_a_visit_counts_as_a_sign_in_for_the_users_tokens(client):
    browser = through_proxy("researcher", "vision")
    browser.get("/")
    bearer = {
        "Authorization": f"Bearer {tokens.create_token('test', User.objects.get(), 'own', 365)}"
    }
    User.objects.update(last_login=timezone.now() - timedelta(days=31))
    assert client.get("/api/v1/", headers=bearer).status_code == 401

    browser.get("/")

    assert client.get("/api/v1/", headers=bearer).status_code == 200


def test_doctor_says_who_could_name_any_user(settings):
    assert [check.status for check in check_proxy()] == ["ok"]

    settings.TRUSTED_PROXIES = [ip_network("10.244.0.0/16")]

    _, wide = check_proxy()
    assert (wide.status, "from 10.244.0.0/16 can be any user" in wide.text) == ("limited", True)


def test_doctor_names_a_cluster_that_a_setting_has_misspelt(settings):
    settings.RBAC_GROUPS_PREFIX = {"": "oidc:", "prod": "a:", "prd": "b:"}

    (check,) = check_cluster_names(["prod"])

    assert check.text.startswith("QUEUEDECK_RBAC_GROUPS_PREFIX names prd,")
