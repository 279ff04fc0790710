"""The access pages."""

import re

import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from dashboard.accounts import tokens
from dashboard.models import Cluster, Grant
from dashboard.queries.access import Access
from dashboard.views.access.users import with_matched_namespaces
from tests.support import builders as b
from tests.support.crawl import crawl
from tests.support.dumps import load, minute, rows
from tests.support.fake_cluster import refuse
from tests.support.granting import give, page_of, removal_of
from tests.support.people import signed_in


def namespaces(client):
    return sorted({row["namespace"] for row in rows(client, "workloads")})


@pytest.fixture
def newcomer(db):
    return signed_in("newcomer")


def test_a_grant_and_its_removal_hold_from_the_next_request(admin, newcomer, two_teams):
    secret = tokens.create_token("test", User.objects.get(username="newcomer"), "script", 1)
    script = Client(headers={"Authorization": f"Bearer {secret}"})

    give(admin, namespaces=" ours,  unused ", cluster="prod")
    assert namespaces(newcomer) == namespaces(script) == ["ours"]
    assert "Remove this grant?" in admin.post(removal_of("newcomer")).text
    assert namespaces(newcomer) == ["ours"]
    admin.post(removal_of("newcomer"), {"confirmed": "true"})

    assert namespaces(newcomer) == namespaces(script) == []
    assert newcomer.get("/workloads/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"
    assert [
        (row["what"], row["name"], row["detail"])
        for row in rows(admin, "access-changes", who="the-admin")
    ] == [
        ("revoked", "newcomer", "member of ours, unused on cluster prod"),
        ("granted", "newcomer", "member of ours, unused on cluster prod"),
    ]


def test_a_grant_by_label_follows_the_labels(admin, newcomer):
    theirs = b.namespace("secret-space", team="vision", tier="test", other="tier=prod")
    load(*b.two_teams(), b.namespace("ours", team="vision", tier="prod"), theirs)

    give(admin, labels="team = vision, tier=prod")
    assert namespaces(newcomer) == ["ours"]

    load(*b.two_teams(), b.namespace("ours", team="vision-2", tier="prod"), theirs, at=minute(1))
    assert namespaces(newcomer) == []


def test_labels_that_can_no_longer_be_read_open_nothing(admin, newcomer, fake):
    fake.put(b.namespace("ours", team="vision"))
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
        ({"role": "viewer", "holder": "Newcomer"}, "Do you mean the user newcomer?"),
        ({"role": "viewer", "holder_kind": "group"}, "Do you mean the user newcomer?"),
        ({"role": "viewer", "cluster": "Prod"}, "Do you mean prod?"),
        ({"role": "viewer", "cluster": "prod, lab"}, "Name one cluster"),
    ],
)
def test_a_bad_grant_is_refused_with_the_cause(admin, newcomer, two_teams, fields, words):
    answer = give(admin, **fields)

    assert (answer.status_code, words in answer.text, Grant.objects.count()) == (400, True, 1)


@pytest.mark.also_on_postgresql
def test_an_admin_of_one_cluster_manages_only_its_grants(admin, outsider, newcomer):
    codes = [
        give(outsider, role="admin", cluster=name).status_code for name in ("", "prod", "elsewhere")
    ]

    assert codes == [400, 400, 302]
    assert outsider.post(removal_of("the-admin"), {"confirmed": "true"}).status_code == 404
    assert {row["cluster"] for row in rows(outsider, "access-changes")} == {"elsewhere"}


@pytest.mark.parametrize("action", ["disable", "delete"])
def test_a_removed_user_is_out_at_the_next_request(admin, viewer, action):
    secret = tokens.create_token("test", User.objects.get(username="the-viewer"), "script", 1)
    script = Client(headers={"Authorization": f"Bearer {secret}"})
    link = re.search(
        r"/sign-in/\d+/[\w-]+/", admin.post(page_of("the-viewer"), {"action": "link"}).text
    )

    admin.post(page_of("the-viewer"), {"action": action, "confirmed": "true"})

    assert (viewer.get("/").status_code, script.get("/api/v1/").status_code) == (302, 401)
    assert Client().post(link[0]).url == "/sign-in/"
    assert rows(admin, "access-changes")[0]["what"] == f"{action}d"


@pytest.mark.also_on_postgresql
def test_a_link_that_an_admin_hands_out_survives_being_fetched(admin, newcomer):
    page = admin.post(page_of("newcomer"), {"action": "link"}).text
    path = re.search(r"/sign-in/\d+/[\w-]+/", page)[0]
    scanner = Client()

    assert "Sign in as newcomer" in scanner.get(path).text
    assert (scanner.get("/").status_code, Client().post(path).url) == (302, "/")


@pytest.mark.also_on_postgresql
def test_the_last_admin_stays(admin):
    answers = [
        admin.post(removal_of("the-admin"), {"confirmed": "true"}),
        admin.post(page_of("the-admin"), {"action": "disable", "confirmed": "true"}),
        admin.post(page_of("the-admin"), {"action": "delete", "confirmed": "true"}),
    ]

    statuses = [answer.status_code for answer in [*answers, admin.get("/access/")]]
    assert statuses == [409, 409, 409, 200]


@pytest.mark.also_on_postgresql
def test_names_stay_text(admin):
    give(admin, "<b>group", holder_kind="group", role="viewer", cluster="<b>cluster")

    pages = {url: page for url, page in crawl(admin, "/access/").items() if "/access/" in url}

    assert {page.status_code for page in pages.values()} == {200}
    assert not [url for url, page in pages.items() if re.search("<b>(group|cluster)", page.text)]
    assert "&lt;b&gt;group" in pages["/access/changes/"].text


def test_enabling_a_user_revives_no_old_session(admin, viewer):
    for action in ("disable", "enable"):
        admin.post(page_of("the-viewer"), {"action": action, "confirmed": "true"})

    assert (viewer.get("/").status_code, admin.get("/").status_code) == (302, 200)


def test_a_label_counts_only_on_its_cluster_and_in_its_case(admin, newcomer):
    load(*b.two_teams(), b.namespace("ours", team="vision"), cluster="a")
    load(*b.two_teams(), b.namespace("ours", team="Vision"), cluster="b")

    give(admin, labels="team=vision")

    assert {row["cluster"] for row in rows(newcomer, "workloads")} == {"a"}


def test_a_label_that_is_gone_opens_no_past_either(admin, newcomer, settings):
    settings.DETAIL_DAYS = 36500
    load(*b.two_teams(), b.namespace("ours", team="vision"))
    load(*b.two_teams(), b.namespace("ours", team="speech"), at=minute(1))

    give(admin, labels="team=vision")

    then = minute(0.5).isoformat()
    assert (len(rows(admin, "workloads", at=then)), rows(newcomer, "workloads", at=then)) == (5, [])


def test_the_demos_admin_manages_nobody_beside_a_real_cluster(settings, two_teams):
    settings.DEMO = True

    assert signed_in("visitor", "admin", "demo").get("/access/users/").status_code == 403
    assert signed_in("visitor", "admin", "prod").get("/access/users/").status_code == 200


@pytest.mark.parametrize("url", ["/access/", "/access/users/", "/account/"])
def test_the_navigation_is_that_of_every_other_page(admin, two_teams, url):
    load(*b.two_teams(), cluster="lab")

    assert {"/clusters/", "/findings/"} <= set(re.findall(r'href="([^"?]+)', admin.get(url).text))


@pytest.mark.also_on_postgresql
def test_a_labels_matches_are_not_named_on_a_cluster_where_one_is_only_a_member(admin):
    load(*b.two_teams(), b.namespace("secret-space", team="vision"))
    give(admin, "vision", holder_kind="group", labels="team=vision")
    grant = Grant.objects.get(group__name="vision")
    signed_in("mixed", "member", "prod", ["ours"])

    assert [
        with_matched_namespaces(Access(User.objects.get(username=name)), [grant])[0][1]
        for name in ("the-admin", "mixed")
    ] == [["secret-space"], []]


def warnings_in(answer):
    return re.findall(r"The namespaces? “[^<]*", answer.text)


@pytest.mark.also_on_postgresql
@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"namespaces": "ours, speech"}, None),
        ({"namespaces": "secret-space"}, None),  # The dump has its work, but not its Namespace.
        (
            {"namespaces": "ours, speach"},
            "The namespace “speach” does not exist on any cluster. Do you mean speech?",
        ),
        (
            {"namespaces": "speech", "cluster": "prod"},
            "The namespace “speech” does not exist on the cluster prod.",
        ),
        (
            {"namespaces": "a b c d e f g"},
            "The namespaces “a”, “b”, “c”, “d” and 3 more do not exist on any cluster.",
        ),
    ],
)
def test_a_grant_for_a_missing_namespace_is_made_with_a_warning(admin, newcomer, fields, warning):
    load(*b.two_teams(), b.namespace("ours"))
    load(*b.two_teams(), b.namespace("speech"), cluster="lab")
    expected = [warning] if warning else []

    give(admin, **fields)

    assert Grant.objects.filter(user__username="newcomer").exists()
    assert warnings_in(admin.get("/access/")) == expected * 2  # As a message, and in the table.
    assert warnings_in(admin.get(page_of("newcomer"))) == expected


def test_the_warning_holds_only_while_the_namespace_is_known_to_be_missing(admin, newcomer, fake):
    def is_warned():
        return bool(warnings_in(admin.get("/access/")))

    give(admin, namespaces="speech")
    assert not is_warned()

    fake.put(b.namespace("ours"))
    fake.poll()
    assert is_warned()

    never_polled = Cluster.objects.create(name="lab", context="lab")
    assert not is_warned()
    never_polled.delete()

    for requests, status in (("/api/v1/namespaces?", 403), ("GET", 401)):
        fake.faults[requests] = refuse(status)
        fake.poll()
        assert not is_warned()
        fake.faults.clear()
        fake.poll()
        assert is_warned()

    Cluster.objects.update(polled_at=minute(0))
    assert not is_warned()

    fake.put(b.namespace("speech"))
    fake.poll()
    assert not is_warned()


def test_a_dump_with_no_namespaces_gives_no_warning(admin, newcomer, two_teams):
    give(admin, namespaces="speech")

    assert warnings_in(admin.get("/access/")) == []


def test_no_name_is_suggested_from_a_cluster_that_one_does_not_manage(outsider, newcomer):
    load(*b.two_teams(), b.namespace("speech"))
    load(*b.two_teams(), b.namespace("ours"), cluster="elsewhere")

    give(outsider, namespaces="speach", cluster="elsewhere")

    assert set(warnings_in(outsider.get("/access/"))) == {
        "The namespace “speach” does not exist on the cluster elsewhere."
    }
