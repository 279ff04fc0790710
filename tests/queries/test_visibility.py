"""Tests who sees what, on the pages and in the API."""

import re

import pytest
from django.contrib.auth.models import Group, User

from dashboard.models import Cluster, Grant
from tests.support import builders as b
from tests.support.acting import audit_entry
from tests.support.crawl import crawl
from tests.support.dumps import load, minute, queue, rows
from tests.support.people import signed_in

LISTS = ("clusters", "cohorts", "cluster-queues", "local-queues", "workloads", "flavors", "audit")


def api_urls(client):
    return [row["url"] for path in LISTS for row in rows(client, path)]


@pytest.fixture
def two_teams(db):
    load(
        *b.two_teams(),
        b.workload("secret-broken", "secret-space", priority="x"),
        b.cluster_queue("secret-held", stop="Hold"),
    )
    audit_entry(queue("secret-queue"), who="x", what="pause", why="secret reason")
    Cluster.objects.update(error="500: cannot decode secret-job", warnings=["403: secret-user"])


def test_a_member_sees_their_own_and_the_totals_above_it(member, two_teams):
    seen = {path: [row["name"] for row in rows(member, path)] for path in LISTS}

    assert seen == {
        "clusters": ["prod"],
        "cohorts": ["root"],
        "cluster-queues": ["research"],
        "local-queues": ["main"],
        "workloads": ["job-running", "job-waiting"],
        "flavors": ["default"],
        "audit": [],
    }
    (research,) = rows(member, "cluster-queues")
    assert (research["pending"], research["quotas"][0]["available"]) == (2, 2)


def test_no_name_of_another_team_reaches_a_member(member, admin, two_teams):
    urls = [
        *(f"/api/v1/{path}/" for path in LISTS),
        *api_urls(member),
        "/workloads/?search=secre",
        "/?search=secre",
    ]
    answers = [*crawl(member).values(), *map(member.get, urls)]

    # The totals of their cohort name the flavor.
    assert {name for answer in answers for name in re.findall(r"secret[- ]\w+", answer.text)} == {
        "secret-flavor"
    }
    assert "secret-queue" in admin.get("/").text


def test_a_member_learns_that_something_failed_but_not_the_clusters_words(
    member, viewer, two_teams
):
    audit_entry(
        queue("research"),
        who="x",
        what="pause",
        why="upgrade",
        identity="secret-user",
        message="secret-webhook",
    )

    for url in ("/api/v1/audit/?name=research", "/local-queues/prod/kueue/ours/main/"):
        assert "secret-webhook" in viewer.get(url).text
        assert re.findall(r"upgrade|secret-\w+", member.get(url).text) == ["upgrade"]
    assert "Its admins see the cause" in rows(member, "clusters")[0]["error"]


def test_what_one_may_not_see_gives_404(admin, member, outsider, two_teams):
    objects = [url for url in api_urls(admin) if "/clusters/" not in url]
    theirs = [url for url in objects if url not in api_urls(member)]

    def codes(client, urls):
        pages = [url.replace("/api/v1", "") for url in urls]
        below = [url + part for url in urls + pages for part in ("", "history/", "charts/")]
        return {client.get(url).status_code for url in below}

    assert len(theirs) == 10
    assert codes(member, theirs) == codes(outsider, objects) == {404}
    assert member.get("/jobs/secret-space/secret-running").status_code == 404
    assert (outsider.get("/?cluster=prod").status_code, api_urls(outsider)) == (404, [])


def test_a_member_still_sees_the_queue_that_their_work_runs_in(member):
    load(b.cluster_queue("cq"), b.cluster_queue("other"), b.workload("w", admitted_in="cq"))

    assert [row["name"] for row in rows(member, "cluster-queues")] == ["cq"]


def test_grants_hold_per_cluster_and_through_groups(db):
    load(*b.two_teams(), cluster="a")
    load(*b.two_teams(), cluster="b", at=minute(1))
    load(*b.two_teams(), cluster="c")
    client = signed_in("mixed", "member", "a", ["ours"])
    group = Group.objects.create(name="platform")
    group.user_set.add(User.objects.get(username="mixed"))
    Grant.objects.create(group=group, role="viewer", cluster="b")

    assert [row["cluster"] for row in rows(client, "cluster-queues")] == ["a", "b", "b"]


def test_a_user_with_no_role_is_told_whom_to_ask(two_teams):
    client = signed_in("newcomer")

    assert ("You have no role yet" in client.get("/").text, api_urls(client)) == (True, [])


def test_only_an_admin_is_offered_an_action(admin, viewer, member, two_teams):
    page = "/local-queues/prod/kueue/ours/main/"

    assert ["action=pause" in user.get(page).text for user in (admin, viewer, member)] == [
        True,
        False,
        False,
    ]
    assert [
        user.get(f"{page}actions/?action=pause").status_code for user in (admin, viewer, member)
    ] == [200, 403, 403]
    assert viewer.post(f"{page}actions/", {"action": "pause"}).status_code == 403
