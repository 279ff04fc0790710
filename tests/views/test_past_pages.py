"""Pages can show a past moment."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest

from dashboard.models import AuditEntry
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import act, in_hours
from tests.support.crawl import crawl
from tests.support.dumps import load, minute, stamp
from tests.support.pages import text, tree
from tests.support.two_teams import MOVE, RESEARCH

QUEUE = "/cluster-queues/prod/kueue/research/"
THEN = {"at": stamp(0)}


@pytest.fixture
def all_gone(db):
    load(*b.two_teams(), *v.two_teams(), at=minute(0))
    load(b.flavor("other"), v.queue("root"), at=minute(30))


def test_the_cascade_is_the_tree_of_then(viewer):
    load(*b.two_teams(), at=minute(0))
    before = tree(viewer.get("/"))
    load(b.flavor(), b.cluster_queue("newcomer"), at=minute(1))

    assert tree(viewer.get("/", THEN)) == before != tree(viewer.get("/"))


def test_links_keep_the_time_and_tell_a_member_nothing_of_others(member, all_gone):
    answers = crawl(member, f"/?at={stamp(0)}", most_alike=2)

    past = {
        urlsplit(url).path: answer
        for url, answer in answers.items()
        if parse_qs(urlsplit(url).query).get("at") == [stamp(0)]
    }
    assert {"/", QUEUE, "/workloads/", "/cohorts/prod/kueue/root/"} <= past.keys()
    assert {answer.status_code for answer in past.values()} == {200}
    told = {
        name
        for response in answers.values()
        for name in re.findall(r"secret[- ]\w+", response.text)
    }
    assert told == {"secret-flavor"}  # It is in the totals of their cohort.
    assert [url for url, answer in answers.items() if answer.status_code >= 500] == []


def test_a_banner_says_that_it_is_the_past_and_actions_are_off(admin, fake, settings):
    settings.ALLOW_ACTIONS = True
    fake.poll()

    now, then = admin.get(QUEUE), admin.get(QUEUE, {"at": "now"})
    refused = admin.post(
        f"/api/v1{QUEUE}actions/?at=-1h",
        {"action": "pause", "reason": "r"},
        content_type="application/json",
    )

    assert ("action=pause" in now.text, "This is the past" in text(now)) == (True, False)
    assert ("action=pause" in then.text, "This is the past" in text(then)) == (False, True)
    assert refused.status_code == 400
    assert "not in the URL" in refused.json()["detail"]
    assert not AuditEntry.objects.exists()


@pytest.mark.parametrize(
    ("path", "at", "status", "words"),
    [
        (QUEUE, 15, 200, "That time was not polled"),
        (QUEUE, -5, 404, "That time was not polled"),
        (QUEUE, 30, 404, "did not exist"),
        ("/", -5, 200, "That time was not polled"),
    ],
)
def test_a_time_that_is_not_known_says_so(viewer, all_gone, path, at, status, words):
    answer = viewer.get(path, {"at": stamp(at)})

    assert answer.status_code == status
    assert words in text(answer)


@pytest.mark.parametrize("role", ["admin", "member"])
def test_the_past_can_be_read_while_a_loan_and_a_pause_are_in_force(
    request, admin, fake, settings, role
):
    settings.ALLOW_ACTIONS = True
    fake.settle()
    for action, fields in ("move", MOVE), ("pause", {}):
        assert act(admin, RESEARCH, action, until=in_hours(1), **fields).status_code == 200
    at = fake.poll().polled_at.isoformat().replace("+00:00", "Z")
    client = request.getfixturevalue(role)

    answers = crawl(client, f"{QUEUE}?at={at}", most_alike=1)
    for path in ("clusters", "cohorts", "cluster-queues", "local-queues", "workloads", "flavors"):
        for row in client.get(f"/api/v1/{path}/", {"at": at}).json()["results"]:
            answers[row["url"]] = client.get(urlsplit(row["url"]).path, {"at": at})

    assert sum("This is the past" in answer.text for answer in answers.values()) > 5
    assert {
        answer.status_code for url, answer in answers.items() if "at=" in url or "api" in url
    } == {200}
