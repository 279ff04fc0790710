"""`?at=` gives what the present gave then."""

import json
import re
from datetime import datetime, timedelta

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.db.models import OuterRef, Subquery

from dashboard import models
from dashboard.models import Cluster, Queue, QueueSnapshot
from dashboard.models.past import NotKeptForThePast
from dashboard.queries.access import Access
from dashboard.queries.history.moments import reading_at
from tests.support import builders as b
from tests.support.dumps import lists, load, minute, rows, stamp
from tests.support.history import LONG_AFTER, job, tidied, timeless

pytestmark = pytest.mark.also_on_postgresql


def small(*workloads, quota=2, cohort=None):
    queue = b.cluster_queue("a", b.quota(quota), cohort=cohort)
    return [b.flavor(), queue, b.local_queue("ours", "main", "a"), *workloads]


@pytest.fixture
def three_polls(db):
    """Load three dumps, with an outage from the second to the third."""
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


def at_minute(number):
    return reading_at(Access(User(is_superuser=True)), minute(number))


def snapshots():
    return QueueSnapshot.objects.filter(queue__name="a")


def state_by_subquery():
    queues = Queue.objects.filter(pk=OuterRef("queue"))
    return snapshots().annotate(state=Subquery(queues.values("state")))[0].state


def state_by_exclusion():
    is_paused = Cluster.objects.exclude(
        pk__in=snapshots().exclude(queue__state="paused").values("queue__cluster")
    )
    return "paused" if is_paused.exists() else "open"


WAYS_TO_A_STATE = {
    "directly": lambda: Queue.objects.get(name="a").state,
    "by a join": lambda: snapshots().values_list("queue__state", flat=True)[0],
    "by a subquery": state_by_subquery,
    "by an exclusion": state_by_exclusion,
    "as a related object": lambda: snapshots()[0].queue.state,
    "by select_related": lambda: snapshots().select_related("queue")[0].queue.state,
    "by prefetch_related": lambda: snapshots().prefetch_related("queue")[0].queue.state,
    "by a related manager": lambda: Queue.objects.get(name="a").snapshots.latest("at").stats.state,
    "as a deferred field": lambda: Queue.objects.only("name").get(name="a").state,
}


@pytest.mark.parametrize("way", WAYS_TO_A_STATE)
def test_every_way_to_a_row_reads_the_same_moment(db, way):
    for number, stop in enumerate(["None", "Hold"]):
        load(b.flavor(), b.cluster_queue("a", b.quota(1), stop=stop), at=minute(number))

    with at_minute(0.5):
        then = WAYS_TO_A_STATE[way]()

    assert (then, WAYS_TO_A_STATE[way]()) == ("open", "paused")


def test_a_join_finds_a_queue_that_had_been_deleted_as_it_was_then(db):
    for number, stops in enumerate([["None"], [], ["Hold"]]):
        queues = (b.cluster_queue("a", b.quota(1), stop=stop) for stop in stops)
        load(b.flavor(), *queues, at=minute(number))

    with at_minute(1.5):
        (deletion,) = models.QueueChange.objects.select_related("queue")
        assert not Queue.objects.exists()

    assert (deletion.queue.deleted_at, deletion.queue.stop_policy) == (minute(1), "None")


def test_a_clusters_own_columns_are_of_that_moment_in_a_join_too(three_polls):
    with at_minute(15):
        assert set(Queue.objects.values_list("cluster__polled_at", flat=True)) == {minute(1)}
        assert Cluster.objects.filter(polled_at=minute(1)).exists()


def test_each_model_is_read_as_of_then_or_raises(three_polls):
    refused = set()
    with at_minute(0.5):
        for model in apps.get_app_config("dashboard").get_models():
            try:
                list(model._base_manager.all())  # This names every column.
            except NotKeptForThePast:
                refused.add(model)
        with pytest.raises(NotKeptForThePast, match="apitoken"):
            list(models.Grant.objects.filter(user__tokens__name="ci"))

    assert {model.__name__ for model in refused} == {
        *("AccessChange", "ActionLease", "ApiToken", "QueueIntents"),
        *("SignInLinkSalt", "WorkloadObject"),
    }


def test_the_flavor_that_a_workload_holds_is_that_of_the_moment(viewer):
    for number, flavor in enumerate(["default", "spot"]):
        load(*small(b.workload("w", admitted_in="a", on=flavor)), at=minute(number))

    def holders(flavor):
        return [len(rows(viewer, "workloads", flavor=flavor, at=stamp(at))) for at in (0, 1)]

    assert [holders(name) for name in ("default", "spot")] == [[1, 0], [0, 1]]
    assert [holders(name) for name in ("SPOT", "spo", "cpu", "%")] == [[0, 0]] * 4
