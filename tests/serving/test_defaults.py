"""Headers, hosts, CSRF, limits and probes."""

import pytest
from django.contrib.auth.models import User
from django.core.cache import caches
from django.db.migrations.recorder import MigrationRecorder
from django.test import Client

from dashboard.accounts import sign_in
from tests.support.routes import fill, objects_of, routes


def test_pages_allow_no_foreign_or_inline_script_and_no_frame(admin, stranger):
    for answer in admin.get("/"), admin.get("/api/v1/docs/"), stranger.get("/sign-in/"):
        policy = dict(rule.split(" ", 1) for rule in answer["Content-Security-Policy"].split("; "))
        assert [policy[name] for name in ("default-src", "script-src", "frame-ancestors")] == [
            "'none'",
            "'self'",
            "'none'",
        ]


def test_a_post_by_cookie_needs_the_csrf_token_on_every_route_that_changes_anything(
    admin, two_teams
):
    client = Client(enforce_csrf_checks=True)
    client.force_login(User.objects.get())
    urls = [
        fill(route, of)
        for route in routes()
        for of in (objects_of(route) or [None])[:1]
        if of or "<" not in route
    ]

    assert [url for url in urls if "CSRF" not in client.post(url).text] == [
        "/fit/",
        "/healthz",
        "/api/v1/docs/",
    ]


def test_an_unknown_host_is_told_the_setting_but_a_probe_may_use_an_address(stranger):
    def get(path, host):
        return stranger.get(path, headers={"Host": host})

    assert "QUEUEDECK_ALLOWED_HOSTS" in get("/sign-in/", "other.example").text
    assert [get(path, "10.1.2.3:8000").status_code for path in ("/sign-in/", "/readyz")] == [
        400,
        200,
    ]
    assert get("/metrics", "other.example").status_code == 400


@pytest.fixture
def three_a_minute(settings, monkeypatch):
    settings.REQUESTS_PER_MINUTE = 3
    caches["requests"].clear()
    monkeypatch.setattr(sign_in, "time", type("Clock", (), {"time": lambda: 615}))


@pytest.mark.parametrize("url", ["/audit/", "/api/v1/"])
def test_each_user_has_a_rate_of_their_own(three_a_minute, admin, viewer, url):
    answers = [admin.get(url) for _ in range(4)]

    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]
    assert answers[-1]["Retry-After"] == "45"
    assert (viewer.get(url).status_code, admin.get("/readyz").status_code) == (200, 200)


@pytest.mark.parametrize(
    ("url", "code"), [("/sign-in/", 200), ("/api/v1/", 401), ("/metrics", 401)]
)
def test_strangers_have_a_rate_by_address(three_a_minute, stranger, url, code):
    headers = {"Authorization": "Bearer guess"}

    assert [stranger.get(url, headers=headers).status_code for _ in range(4)] == [code] * 3 + [429]


def test_too_many_fields_are_refused_with_the_limit(admin):
    answer = admin.get("/workloads/?" + "&".join(["a=1"] * 2001))

    assert (answer.status_code, "more than 2,000 fields" in answer.text) == (400, True)


@pytest.mark.also_on_postgresql
def test_an_old_database_is_alive_but_not_ready(stranger):
    assert stranger.get("/readyz").status_code == 200

    MigrationRecorder.Migration.objects.filter(app="dashboard").delete()

    assert (stranger.get("/healthz").status_code, stranger.get("/readyz").status_code) == (200, 503)
    assert "queuedeck migrate" in stranger.get("/readyz").text
