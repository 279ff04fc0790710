"""One search box finds every kind of object."""

import pytest

from dashboard.queries.routes import object_url
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, workload
from tests.support.pages import text


@pytest.fixture(autouse=True)
def clusters(db):
    again = b.workload("waiting-too")
    twins = (b.workload("twin", namespace) for namespace in ("ours", "secret-space"))
    load(*b.two_teams(), again, *twins, b.flavor("spare"), cluster="east")
    load(*v.two_teams(), cluster="west")


def found(client, words, **query):
    groups = client.get("/search/", {"search": words, **query}).context["groups"]
    return {group.topic: [hit.name for hit in group.hits] for group in groups}


def leap(client, words, **query):
    return client.get("/search/", {"search": words, "go": "", **query}).get("Location")


def test_it_finds_each_kind_of_thing(viewer):
    assert found(viewer, "WEST") == {"clusters": ["west"]}
    assert found(viewer, "secret-cohort")["queues"] == ["secret-cohort", "secret-queue"]
    assert found(viewer, "secret-space")["namespaces"] == ["secret-space"] * 2
    assert found(viewer, "tune") == {"workloads": ["tune"]}
    assert found(viewer, "spare") == {"flavors": ["spare"], "findings": ["A flavor is unused"]}
    assert found(viewer, "gpu-hours") == {"pages": ["Usage report"]}


def test_it_keeps_to_the_users_rights(admin, member, outsider):
    assert found(member, "secret") == found(outsider, "east") == found(outsider, "ours") == {}
    assert "secret-" not in member.get("/search/suggestions/?search=secret").text
    assert (found(admin, "users"), found(member, "users")) == ({"pages": ["Users"]}, {})


def test_enter_leads_straight_to_the_one_thing_that_is_meant(viewer, member):
    job = object_url(workload("waiting"))
    forms = ("waiting", " Waiting ", "ours/waiting", "job.batch/waiting", "pod/waiting-x7k2p")
    forms += ('"waiting"', "“waiting”", "`job.batch/waiting`")

    assert {leap(viewer, typed) for typed in forms} == {job}
    assert leap(viewer, "waiting", at="2026-03-01T09:00:00Z") == f"{job}?at=2026-03-01T09:00:00Z"
    assert leap(viewer, "ours/unqueued") == "/jobs/ours/unqueued"
    assert [leap(viewer, typed) for typed in ("wait", "twin", "unqueued", "/", "")] == [None] * 5
    assert leap(viewer, "Reports") == "/reports/"
    assert leap(member, "twin").startswith("/workloads/east/")


@pytest.mark.also_on_postgresql
@pytest.mark.parametrize("words", ["ml/train", "ml/eval"])
def test_a_namespace_and_name_lead_to_no_job_that_is_only_like_them(viewer, words):
    load(b.workload("train", "ml-dev"), b.workload("eval-2", "ml"), cluster="lab")

    assert leap(viewer, words) is None
    assert f"/jobs/{words}" in viewer.get("/search/", {"search": words}).text


@pytest.mark.also_on_postgresql
def test_suggestions_begin_with_the_exact_name_and_say_why_it_waits(viewer):
    said = text(viewer.get("/search/suggestions/?search=waiting"))

    assert said.startswith("waiting Job in ours on east #1 · Waiting for quota Pending")
    assert said.endswith("See all 3 results")


@pytest.mark.also_on_postgresql
def test_all_of_many_matches_can_be_reached(viewer):
    names = [f"team-{n:02}" for n in range(60)]
    load(*map(b.cluster_queue, names), cluster="many")

    assert "only=queues" in viewer.get("/search/?search=team-").text
    pages = (found(viewer, "team-", only="queues", page=n)["queues"] for n in (1, 2))
    assert [name for page in pages for name in page] == names
