"""`?at=` gives what the present gave then."""

import json
import re
from datetime import datetime, timedelta

import pytest

from dashboard.models import Cluster
from tests.support import builders as b
from tests.support.dumps import lists, load, minute, rows, stamp
from tests.support.history import LONG_AFTER, job, tidied, timeless

pytestmark = pytest.mark.also_on_postgresql


def small(*workloads, quota=2, cohort=None):
    queue = b.cluster_queue("a", b.quota(quota), cohort=cohort)
    return [b.flavor(), queue, b.local_queue("ours", "main", "a"), *workloads]


@pytest.fixture
def three_polls(db):
    """With an outage from the second to the third."""
    load(*small(job("first", 2, admitted=0), job("second")), at=minute(0))
    load(*small(job("second", admitted=1), quota=5, cohort="c"), at=minute(1))
    load(*small(), at=minute(30))


def test_a_workload_has_the_cause_and_the_timeline_that_it_had(viewer, three_polls):
    (row,) = rows(viewer, "workloads", job_name="second")

    then = viewer.get(row["url"], {"at": stamp(0.5)}).json()

    assert (row["state"], then["state"]) == ("deleted", "pending")
    assert (then["cause"], then["position"], then["estimate"]) == ("quota-exhausted", 1, None)
    assert [step["event"] for step in then["timeline"]] == ["submitted"]


@pytest.mark.parametrize(
    ("at", "coverage", "polled", "jobs"),
    [
        (-1, "before-first-poll", None, []),
        (0.5, "observed", 0.5, ["first", "second"]),
        (1, "observed", 1, ["second"]),
        (15, "not-polled", 1, ["second"]),
        (30, "observed", 30, []),
        (90, "not-polled", 30, []),
    ],
)
def test_the_answer_says_what_is_known_of_the_time(viewer, three_polls, at, coverage, polled, jobs):
    answer = viewer.get("/api/v1/workloads/", {"at": stamp(at), "ordering": "name"}).json()

    (known,) = answer["moment"]["clusters"]
    assert (known["coverage"], known["polled_at"]) == (coverage, polled and stamp(polled))
    assert ("not polled" in (known["message"] or "")) == (coverage != "observed")
    assert [row["job"]["name"] for row in answer["results"]] == jobs


def test_a_time_past_retention_says_so(viewer, three_polls):
    load(*small(), at=minute(0) + LONG_AFTER)
    tidied()

    listed = viewer.get("/api/v1/cluster-queues/", {"at": stamp(1)}).json()
    one = viewer.get("/api/v1/cluster-queues/prod/kueue/a/", {"at": stamp(1)})

    assert (listed["results"], listed["moment"]["clusters"][0]["coverage"]) == (
        [],
        "past-retention",
    )
    assert (one.status_code, "past retention" in one.json()["detail"]) == (404, True)


def test_filters_take_the_values_of_that_moment(viewer, three_polls):
    def names(path, at, **query):
        return [row["name"] for row in rows(viewer, path, at=stamp(at), **query)]

    assert [names("cluster-queues", at, cohort="c") for at in (0, 1, 30)] == [[], ["a"], []]
    assert [names("cohorts", at) for at in (0, 1, 30)] == [[], ["c"], []]
    assert [names("workloads", at, state="admitted") for at in (0, 1)] == [
        ["job-first"],
        ["job-second"],
    ]
    assert names("workloads", 0, cause="quota-exhausted") == ["job-second"]


def test_the_next_page_of_a_time_ago_is_of_the_same_moment(viewer, three_polls):
    ago = (datetime.now(minute(0).tzinfo) - minute(0.5)) // timedelta(seconds=1)

    first = viewer.get("/api/v1/workloads/", {"at": f"-{ago}s", "page_size": 1}).json()
    second = viewer.get(first["next"]).json()

    assert first["moment"] == second["moment"]
    assert {first["results"][0]["name"], second["results"][0]["name"]} == {
        "job-first",
        "job-second",
    }


def test_a_member_sees_their_own_of_the_past_by_the_tree_of_then(member, outsider):
    load(*b.two_teams(), at=minute(0))
    now = timeless(lists(member))
    load(b.flavor(), at=minute(1))

    then = timeless(lists(member, at=stamp(0)))

    assert then == now
    assert set(re.findall(r"secret-\w+", json.dumps(list(then.values())))) == {"secret-flavor"}
    assert timeless(lists(outsider, at=stamp(0))) == {}
    assert outsider.get("/api/v1/clusters/", {"at": stamp(0)}).json()["moment"]["clusters"] == []


def test_a_failing_poll_makes_the_time_since_unpolled(viewer, fake):
    fake.poll()
    Cluster.objects.update(is_interrupted=True)

    answer = viewer.get("/api/v1/cluster-queues/", {"at": "now"}).json()

    assert answer["moment"]["clusters"][0]["coverage"] == "not-polled"
    assert len(answer["results"]) == 2
