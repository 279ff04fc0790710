"""The access pages."""

import re

import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from dashboard.accounts import tokens
from dashboard.models import AuditEntry, Grant
from tests.conftest import signed_in
from tests.support import builders as b
from tests.support.acting import act, in_hours, pass_hours, tick, trail
from tests.support.crawl import crawl
from tests.support.dumps import load, minute, rows
from tests.support.fake_cluster import refuse
from tests.support.two_teams import RESEARCH, kueue
from tests.support.waiting import namespace


def give(client, holder="newcomer", **fields):
    return client.post(
        "/access/", {"holder_kind": "user", "holder": holder, "role": "member"} | fields
    )


def page_of(name):
    return f"/access/users/{User.objects.get(username=name).pk}/"


def removal_of(name):
    return f"/access/grants/{Grant.objects.get(user__username=name).pk}/remove/"


def namespaces(client):
    return sorted({row["namespace"] for row in rows(client, "workloads")})


@pytest.fixture
def newcomer(db):
    return signed_in("newcomer")


def test_a_grant_and_its_removal_hold_from_the_next_request(admin, newcomer, two_teams):
    secret = tokens.make("test", User.objects.get(username="newcomer"), "script", 1)
    script = Client(headers={"Authorization": f"Bearer {secret}"})

    give(admin, namespaces=" ours,  unused ", cluster="prod")
    assert namespaces(newcomer) == namespaces(script) == ["ours"]
    assert "Remove this grant?" in admin.post(removal_of("newcomer")).text
    assert namespaces(newcomer) == ["ours"]
    admin.post(removal_of("newcomer"), {"confirmed": "true"})

    assert namespaces(newcomer) == namespaces(script) == []
    assert [
        (row["what"], row["name"], row["detail"])
        for row in rows(admin, "access-changes", who="the-admin")
    ] == [
        ("revoked", "newcomer", "member of ours, unused on cluster prod"),
        ("granted", "newcomer", "member of ours, unused on cluster prod"),
    ]


def test_a_grant_by_label_follows_the_labels(admin, newcomer):
    theirs = namespace("secret-space", team="vision", tier="test", other="tier=prod")
    load(*b.two_teams(), namespace("ours", team="vision", tier="prod"), theirs)

    give(admin, labels="team = vision, tier=prod")
    assert namespaces(newcomer) == ["ours"]

    load(*b.two_teams(), namespace("ours", team="vision-2", tier="prod"), theirs, at=minute(1))
    assert namespaces(newcomer) == []


def test_labels_that_can_no_longer_be_read_open_nothing(admin, newcomer, fake):
    fake.put(namespace("ours", team="vision"))
    fake.poll()
    give(admin, labels="team=vision")
    assert namespaces(newcomer) == ["ours"]

    fake.faults["/api/v1/namespaces?"] = refuse(403)
    fake.poll()

    assert namespaces(newcomer) == []


def test_a_local_user_has_the_grants_of_their_group(admin, newcomer, two_teams):
    give(admin, "vision", holder_kind="group", namespaces="ours")
    group = f"/access/groups/{Group.objects.get().pk}/"

    admin.post(group, {"user": "newcomer"})
    assert namespaces(newcomer) == ["ours"]
    admin.post(group, {"user": "newcomer", "action": "remove", "confirmed": "true"})
    assert namespaces(newcomer) == []


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "needs namespaces"),
        ({"namespaces": "Ours"}, "is not a namespace"),
        ({"labels": "team"}, "is not KEY=VALUE"),
        ({"labels": "team!=a"}, "is not KEY=VALUE"),
        ({"labels": "team=a,team=b"}, "a grant of its own"),
        ({"role": "viewer", "namespaces": "ours"}, "see every namespace"),
        ({"role": "viewer", "holder": "nobody"}, "No such user"),
    ],
)
def test_a_bad_grant_is_refused_with_the_cause(admin, newcomer, fields, words):
    answer = give(admin, **fields)

    assert (answer.status_code, words in answer.text, Grant.objects.count()) == (400, True, 1)


def test_an_admin_of_one_cluster_manages_only_its_grants(admin, outsider, newcomer):
    codes = [
        give(outsider, role="admin", cluster=each).status_code for each in ("", "prod", "elsewhere")
    ]

    assert codes == [400, 400, 302]
    assert outsider.post(removal_of("the-admin"), {"confirmed": "true"}).status_code == 404
    assert {row["cluster"] for row in rows(outsider, "access-changes")} == {"elsewhere"}


@pytest.mark.parametrize("action", ["disable", "delete"])
def test_a_removed_user_is_out_at_the_next_request(admin, viewer, action):
    secret = tokens.make("test", User.objects.get(username="the-viewer"), "script", 1)
    script = Client(headers={"Authorization": f"Bearer {secret}"})
    link = re.search(
        r"/sign-in/\d+/[\w-]+/", admin.post(page_of("the-viewer"), {"action": "link"}).text
    )

    admin.post(page_of("the-viewer"), {"action": action, "confirmed": "true"})

    assert (viewer.get("/").status_code, script.get("/api/v1/").status_code) == (302, 401)
    assert Client().get(link[0]).url == "/sign-in/"
    assert rows(admin, "access-changes")[0]["what"] == f"{action}d"


def test_the_last_admin_stays(admin):
    answers = [
        admin.post(removal_of("the-admin"), {"confirmed": "true"}),
        admin.post(page_of("the-admin"), {"action": "disable", "confirmed": "true"}),
        admin.post(page_of("the-admin"), {"action": "delete", "confirmed": "true"}),
    ]

    assert [each.status_code for each in [*answers, admin.get("/access/")]] == [409, 409, 409, 200]


def test_names_stay_text(admin):
    give(admin, "<b>group", holder_kind="group", role="viewer", cluster="<b>cluster")

    pages = {url: each for url, each in crawl(admin, "/access/").items() if "/access/" in url}

    assert {each.status_code for each in pages.values()} == {200}
    assert not [url for url, each in pages.items() if re.search("<b>(group|cluster)", each.text)]
    assert "&lt;b&gt;group" in pages["/access/changes/"].text


@pytest.fixture
def leaver(fake, settings):
    settings.ALLOW_ACTIONS = True
    fake.poll()
    return signed_in("leaver", "admin", "prod")


REMOVALS = {
    "grant": lambda admin: admin.post(removal_of("leaver"), {"confirmed": "true"}),
    "disable": lambda admin: admin.post(page_of("leaver"), {"action": "disable", "confirmed": "1"}),
    "delete": lambda admin: admin.post(page_of("leaver"), {"action": "delete", "confirmed": "1"}),
    "command line": lambda admin: signed_in("leaver", "viewer"),
}


@pytest.mark.parametrize("way", REMOVALS)
def test_a_scheduled_action_does_not_outlive_its_owners_right(admin, leaver, fake, way):
    window = act(leaver, RESEARCH, "maintenance", starts_at=in_hours(1), until=in_hours(3))
    assert window.status_code == 202

    REMOVALS[way](admin)
    pass_hours(2)
    tick(fake, 2)

    assert kueue(fake) == ("None", 2)
    assert trail() == [("maintenance", "cancelled"), ("cancel", "succeeded")]
    assert rows(admin, "audit")[0]["why"] == "leaver no longer has the right to do it."


def test_a_cancelled_undo_is_named_beforehand(admin, leaver, fake):
    act(leaver, RESEARCH, "pause", until=in_hours(1))

    assert "will be cancelled" in admin.post(removal_of("leaver")).text
    assert len(rows(admin, "audit", upcoming="true")) == 1
    REMOVALS["grant"](admin)
    assert rows(admin, "audit", upcoming="true") == []
    pass_hours(2)
    tick(fake)

    assert kueue(fake) == ("Hold", 2)


def test_a_new_user_of_the_same_name_inherits_no_timed_action(admin, leaver, fake):
    act(leaver, RESEARCH, "pause", until=in_hours(1))
    User.objects.filter(username="leaver").delete()
    signed_in("leaver", "admin")

    pass_hours(2)
    tick(fake)

    assert (kueue(fake), AuditEntry.objects.latest("pk").what) == (("Hold", 2), "cancel")


def test_another_grant_keeps_a_timed_action(admin, leaver, fake):
    act(leaver, RESEARCH, "pause", until=in_hours(1))
    removal = removal_of("leaver")
    give(admin, "leaver", role="admin")

    admin.post(removal, {"confirmed": "true"})
    pass_hours(2)
    tick(fake)

    assert kueue(fake) == ("None", 2)
