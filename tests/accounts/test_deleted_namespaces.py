"""A namespace that is deleted, and made again for another team."""

import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

from dashboard.accounts import users
from dashboard.models import AuditEntry, DeletedNamespace, Grant, Workload
from tests.support import builders as b
from tests.support.acting import audit_entry
from tests.support.dumps import load, queue, rows
from tests.support.people import signed_in

pytestmark = pytest.mark.also_on_postgresql

NOW = timezone.now().replace(microsecond=0)
SHARED = [b.flavor(), b.cluster_queue("research", b.quota(8)), b.namespace("default")]
MAIN = "/api/v1/local-queues/prod/kueue/lab/main/"


def ago(minutes):
    return NOW - timedelta(minutes=minutes)


def made(objects, minutes, **metadata):
    for made_object in objects:
        made_object["metadata"] |= {"creationTimestamp": ago(minutes).isoformat(), **metadata}
    return objects


def team(name, minutes, cpu, **identity):
    """The namespace `lab` of that team, made so many minutes ago, with a job that runs."""
    return [
        *made([b.namespace("lab", team=name)], minutes, **identity),
        *made([b.local_queue("lab", "main", "research")], minutes, uid=f"main-{minutes}"),
        *made([b.local_queue("lab", name, "research")], minutes),
        *made([b.workload(name, "lab", name, {"cpu": cpu}, admitted_in="research")], minutes),
    ]


def member(name, **grant):
    client = signed_in(name)
    users.add_grant("test", User.objects.get(username=name), Grant(role="member", **grant))
    return client


def work(client, **query):
    return sorted(row["job"]["name"] for row in rows(client, "workloads", **query))


def hand_over(how):
    """The old team has the namespace until 30 minutes ago, and the new one from then on."""
    known = how != "before UIDs were stored"
    old = team("secret-team", 60, "3", **({"uid": "old"} if known else {}))
    old += made([b.workload("secret-waiting", "lab", "main", {"cpu": "9"})], 60)
    load(*SHARED, *old, at=ago(50))
    audit_entry(queue("lab/main"), what="pause", why="secret-reason", when=ago(45))
    pause, undo = AuditEntry.objects.get(), {"what": "undo", "why": "secret-reason", "when": ago(5)}
    audit_entry(queue("lab/secret-team"), concerns=pause, **undo)
    window = {"what": "maintenance", "why": "secret-window", "outcome": "scheduled"}
    audit_entry(queue("lab/main"), **window, when=ago(45), starts_at=ago(-60), until=ago(-90))
    load(*SHARED, *old, at=ago(40))
    if how == "with a poll in between":
        load(*SHARED, at=ago(35), kinds=["namespaces", "localqueues", "workloads"])
    for minutes in (29, 20, 10):
        load(*SHARED, *team("vision", 30, "1", uid="new"), at=ago(minutes))


@pytest.fixture(params=["with a poll in between", "between two polls", "before UIDs were stored"])
def handed_over(request, db, settings):
    settings.STALE_SECONDS = 3600
    hand_over(request.param)
    return request.param


def test_a_grant_by_label_shows_nothing_of_the_old_team(handed_over):
    client, old = (
        member("new", labels={"team": "vision"}),
        Workload.objects.get(job_name="secret-team"),
    )
    period = f"from={ago(55):%FT%TZ}&to={NOW:%FT%TZ}"
    paths = [
        *("/", "/workloads/?state=deleted", "/search/?search=secre", "/audit/", "/changes/"),
        *(f"/api/v1/{name}/" for name in ("workloads", "audit", "changes", "local-queues")),
        *(f"/api/v1/{name}/?at={ago(45):%FT%TZ}" for name in ("workloads", "local-queues")),
        *("/api/v1/workloads/?state=deleted", MAIN.removeprefix("/api/v1")),
        *(
            f"/api/v1/reports/{report}/?{period}&group={group}"
            for report in ("usage", "waits", "outcomes")
            for group in ("local-queue", "label&label=team")
        ),
    ]

    def with_marker(reader):
        answers = {path: reader.get(path) for path in paths}
        assert {answer.status_code for answer in answers.values()} == {200}
        return [path for path, answer in answers.items() if re.search("secret-", answer.text)]

    assert with_marker(client) == []
    assert len(with_marker(signed_in("the-viewer", "viewer"))) > len(paths) / 2
    assert work(client) == work(client, at=ago(15).isoformat()) == ["vision"]
    assert client.get(f"/api/v1/workloads/prod/{old.uid}/").status_code == 404
    assert client.get("/api/v1/local-queues/prod/kueue/lab/secret-team/history/").status_code == 404
    assert {row["pending"] for row in client.get(f"{MAIN}history/").json()["results"]} <= {0, None}


def test_the_new_teams_own_hours_are_still_reported(handed_over):
    query = {"from": ago(55).isoformat(), "to": ago(10).isoformat(), "group": "namespace"}

    report = member("new", labels={"team": "vision"}).get("/api/v1/reports/usage/", query).json()

    (row,) = (row for row in report["results"] if row["resource"] == "cpu")
    # It has 1 cpu from 30 to 10. The report begins with the poll that found the old namespace gone.
    minutes = 20 if handed_over == "with a poll in between" else 19
    assert float(row["hours"]) == pytest.approx(minutes / 60, abs=0.001)


def test_a_grant_by_name_keeps_the_history_of_that_name(handed_over):
    client = member("named", namespaces=["lab"])

    assert work(client, at=ago(45).isoformat()) == ["secret-team", "secret-waiting"]


def test_a_namespace_that_is_only_labelled_anew_keeps_its_history(db, settings):
    settings.STALE_SECONDS = 3600
    namespace, *inside = team("first", 60, "3", uid="same")
    load(*SHARED, namespace, *inside, at=ago(50))
    namespace["metadata"]["labels"] = {"team": "vision"}
    load(*SHARED, namespace, *inside, at=ago(40))

    assert work(member("new", labels={"team": "vision"}), at=ago(45).isoformat()) == ["first"]


def test_a_namespace_that_one_dump_left_out_was_not_deleted(db):
    namespace, *inside = team("vision", 60, "3", uid="same")
    load(*SHARED, namespace, *inside, at=ago(50))
    load(*SHARED, *inside, at=ago(40))
    assert DeletedNamespace.objects.count() == 1

    load(*SHARED, namespace, *inside, at=ago(30))

    assert DeletedNamespace.objects.count() == 0
