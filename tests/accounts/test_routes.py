"""Every route, for every kind of user. A new route is walked, and is taken to be closed."""

import pytest
from django.contrib.auth.models import User
from django.test import Client

from dashboard.accounts import tokens
from dashboard.models import AccessChange, AuditEntry, Finding
from tests.support.acting import changes
from tests.support.organisation import organisation
from tests.support.people import signed_in
from tests.support.route_walk import (
    check_member,
    check_other_admin,
    check_outsider,
    check_stranger,
    check_viewer,
    is_action,
    is_closed,
    of_each_scheduler,
    of_each_team,
    refused,
    walk,
)
from tests.support.routes import routes


@pytest.fixture
def world(admin, settings, tmp_path):
    with organisation(admin, settings, tmp_path) as fake:
        yield fake


def with_token(name, *role):
    signed_in(name, *role)
    secret = tokens.create_token(name, User.objects.get(username=name), "own", 1, is_read_only=True)
    return Client(headers={"Authorization": f"Bearer {secret}"})


def what_can_change(fake):
    return (
        changes(fake) + [path for path in fake.asked("POST") if "commands" in path],
        AuditEntry.objects.count(),
        AccessChange.objects.count(),
        Finding.objects.exclude(silenced_at=None).count(),
    )


def check_admins_token(visits):
    def is_page(visit):
        return is_closed(visit) and not visit.route.startswith(("/api/", "/metrics"))

    assert refused(visits, is_page, 302) == []
    assert refused(visits, lambda visit: is_action(visit) and not is_page(visit), 403) == []


CAST = {
    "stranger": (Client, check_stranger),
    "outsider": (lambda: signed_in("no-role"), check_outsider),
    "member": (lambda: signed_in("the-member", "member", "", ["ours"]), check_member),
    "viewer": (lambda: signed_in("the-viewer", "viewer"), check_viewer),
    "admin of another cluster": (lambda: signed_in("far", "admin", "elsewhere"), check_other_admin),
    "admin's read-only token": (lambda: with_token("script", "admin"), check_admins_token),
    "member's read-only token": (
        lambda: with_token("script", "member", "", ["ours"]),
        lambda visits: check_member(visits, 302, 403),
    ),
}


@pytest.mark.parametrize("who", CAST)
def test_every_route_keeps_to_the_users_rights(world, who):
    make, check = CAST[who]
    client = make()
    before = what_can_change(world)

    visits = list(walk(client, of_each_team if "member" in who else of_each_scheduler))

    check(visits)
    assert [visit.request for visit in visits if visit.status >= 500] == []
    assert what_can_change(world) == before


def test_an_admin_on_the_same_walk_reaches_every_route_and_meets_the_markers(world, admin):
    visits = list(walk(admin, of_each_team, posts=False))

    def markers(part):
        return set().union(*(visit.markers for visit in visits if part in visit.request))

    reached = {
        visit.route for visit in visits if visit.status in (200, 302, 405) or not is_closed(visit)
    }
    assert set(routes()) - reached == {"/metrics"}  # It takes only tokens.
    assert [
        part
        for part, marker in {
            "GET /?": "secret-error",
            "/search/?search=": "secret-running",
            "/fit/?": "secret-local",
            "/charts/": "secret-queue",
            "format=csv": "secret-label",
            "/audit/?": "secret-reason",
            "/findings/?": "secret-missing",
            "/changes/?": "secret-queue",
            "/live/": "secret-uid",
            "/access/users/": "secret-token",
        }.items()
        if marker not in markers(part)
    ] == []
