"""Tests each report on a small history, against sums done by hand."""

import csv
import json
from collections import Counter
from datetime import datetime, timedelta

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load, load_bytes, minute, recording
from tests.support.history import LONG_AFTER, WAITS, by_group, job, queues, report, theirs, tidied

pytestmark = pytest.mark.usefixtures("hourly_polls")

REPORTS = ("usage", "waits", "outcomes")


@pytest.fixture
def hourly_polls(settings):
    settings.STALE_SECONDS = 3600


@pytest.fixture
def three_hours(db, hourly_polls):
    """Ours borrows for an hour and is preempted, waits an hour, and runs again."""
    large, small = (
        job("large", 6, admitted=0, priority=1),
        job("small", 1, submitted=30, priority=5),
    )
    load(*queues(), large, at=minute(0))
    load(*queues(), large, small, theirs("owner", 10, submitted=30), at=minute(30))
    evicted = job("large", 6, evicted=(60, "Preempted"), priority=1)
    load(*queues(), evicted, small, theirs("owner", 10, submitted=30, admitted=60), at=minute(60))
    done = theirs("owner", 10, submitted=30, admitted=60, ended=(120, "Succeeded"))
    again, late = (
        job("large", 6, admitted=120, priority=1),
        job("late", 99, submitted=110, priority=5),
    )
    load(*queues(), again, done, late, at=minute(120))
    load(*queues(), job("large", 6, admitted=120, ended=(180, "Failed")), late, at=minute(180))


def test_usage_has_the_hours_held_borrowed_and_of_quota(viewer, three_hours):
    answer = report(viewer, "usage", minute(0), minute(240))

    fields = "hours", "borrowed_hours", "quota_hours", "of_quota"
    assert by_group(answer, *fields) == {"a": (12, 4, 12, 1), "secret-queue": (10, 0, 30, 0.333333)}
    assert [answer["totals"][0][field] for field in fields] == [22, 4, 42, 0.52381]
    assert answer["observed"] == 0.75


def test_quota_is_idle_if_nobody_borrows_it_while_another_queue_waits(viewer, three_hours):
    answer = report(viewer, "usage", minute(0), minute(180))

    # Theirs has 10 - 2 to spare from 30 to 60 and from 120 to 180.
    # While ours has any, it alone waits.
    assert by_group(answer, "idle_hours") == {"a": (0,), "secret-queue": (12,)}


def test_quota_behind_a_lending_limit_is_idle_too(viewer):
    for at in (0, 60):
        load(*queues(lend=1), job("runs", 5, admitted=0), job("waits", 2), at=minute(at))

    answer = report(viewer, "usage", minute(0), minute(60))

    assert by_group(answer, "idle_hours")["secret-queue"] == (9,)


def test_waits_count_those_withdrawn_and_those_still_waiting(viewer, three_hours):
    answer = report(viewer, "waits", minute(0), minute(180), by="none")

    # In minutes: large 0 and 60, small 90 until it was deleted, late 70 so far.
    assert by_group(answer, *WAITS) == {
        "a": (2, 1, 1, 65 * 60, 90 * 60, 90 * 60),
        "secret-queue": (1, 0, 0, 1800, 1800, 1800),
    }
    assert answer["results"][0]["longest_still_waiting_seconds"] == 70 * 60
    assert [(row["priority"], row["longest_seconds"]) for row in answer["by_priority"]] == [
        (5, 5400),
        (1, 3600),
        (0, 1800),
    ]
    assert [row["size"] for row in answer["by_size"]] == [
        "up to 1 core",
        "5 to 8 cores",
        "9 to 16 cores",
        "65 to 128 cores",
    ]


def test_a_wait_that_ended_later_was_still_open_at_the_end_of_the_period(viewer, three_hours):
    answer = report(viewer, "waits", minute(10), minute(100), by="none")

    assert by_group(answer, *WAITS)["a"] == (0, 0, 2, 55 * 60, 70 * 60, 70 * 60)


def test_outcomes_count_endings_evictions_and_hours_lost(viewer, three_hours):
    answer = report(viewer, "outcomes", minute(0), minute(181))

    lost = [{"flavor": "default", "resource": "cpu", "hours": 6}]
    assert by_group(answer, "outcomes", "evictions", "lost_to_preemption") == {
        "a": ({"deleted": 1, "failed": 1}, {"Preempted": 1}, lost),
        "secret-queue": ({"succeeded": 1}, {}, []),
    }


def test_the_recorded_preemptions_are_kueues_own_count(viewer):
    steps = (
        "01-before 02-reclaiming 03-reclaimed 04-within-queue 05-reclaim-again 06-victims-return"
    )
    for step in steps.split():
        truth = json.loads(recording(f"06-preemption/{step}.truth.json"))
        dump, last = (
            recording(f"06-preemption/{step}.json"),
            datetime.fromisoformat(truth["recordedAt"]),
        )
        load_bytes(dump, at=last)
    counted = [
        eviction["count"]
        for item in json.loads(dump)["items"]
        for eviction in item.get("status", {}).get("schedulingStats", {}).get("evictions", ())
    ]

    (total,) = report(viewer, "outcomes", last - timedelta(days=1))["totals"]

    assert total["evictions"] == {"Preempted": sum(counted)}
    assert sum(counted) > 2


@pytest.mark.parametrize("name", REPORTS)
@pytest.mark.also_on_postgresql
def test_totals_agree_between_groupings_and_outlive_the_workloads(viewer, three_hours, name):
    def totals(**query):
        return report(viewer, name, minute(0), minute(180), **query)["totals"]

    before = totals()
    load(*queues(), at=minute(180) + LONG_AFTER)
    load(*queues(), at=minute(180) + 2 * LONG_AFTER)
    ended = totals()
    tidied()

    assert viewer.get("/api/v1/workloads/").json()["results"] == []
    assert before
    assert ended == before
    for group in ("cohort", "cluster-queue", "local-queue", "namespace", "label"):
        assert totals(group=group, label="team") == ended


def test_a_queue_is_reported_where_it_was(viewer):
    running = job("long", 2, admitted=0)
    load(*queues(cohort="old"), running, at=minute(0))
    load(*queues(cohort="new"), running, at=minute(60))
    load(b.flavor(), at=minute(90))
    again = queues(a=1, cohort="third")
    again[3]["metadata"]["uid"] = "made-again"
    for at in (120, 135):
        load(*again, job("next", 4, admitted=120), at=minute(at))

    answer = report(viewer, "usage", minute(0), minute(135), group="cohort")

    assert by_group(answer, "hours", "borrowed_hours", "quota_hours") == {
        "old": (2, 0, 4),
        "new": (1, 0, 2),
        "third": (1, 0.75, 0.25),
        "c": (0, 0, 17.5),
    }


@pytest.mark.parametrize("name", REPORTS)
def test_a_member_gets_their_own_namespaces(member, viewer, three_hours, name):
    day = {"from": "2026-03-01", "to": "2026-03-02", "label": "team"}
    every = report(viewer, name, **day, group="namespace")["results"]
    own = [row for row in every if row["group"] == "ours"]

    for group in ("cohort", "cluster-queue", "local-queue", "namespace", "label"):
        query = day | {"group": group}
        answer = report(member, name, **query)
        others = [
            member.get(f"/api/v1/reports/{name}/", query | {"format": "csv"}),
            member.get(f"/reports/{name}/", query),
        ]

        same = {"group": "ours", "runs": None}
        assert [row | same for row in answer["results"]] == [row | same for row in own], group
        assert "secret" not in json.dumps(answer) + "".join(response.text for response in others), (
            group
        )
        assert [response.status_code for response in others] == [200, 200], group


def test_an_outsider_gets_nothing_and_a_stranger_is_refused(outsider, stranger, three_hours):
    url = "/api/v1/reports/usage/"

    assert outsider.get(url, {"from": "2026-03-01"}).json()["results"] == []
    assert outsider.get(url, {"cluster": "prod"}).status_code == 404
    assert stranger.get(url, {"format": "csv"}).status_code == 401


@pytest.mark.parametrize(("day", "hours"), [("2026-03-29", 23), ("2026-10-25", 25)])
def test_a_day_has_the_hours_that_it_has_in_its_zone(viewer, settings, day, hours):
    settings.STALE_SECONDS = 10**6
    noon = datetime.fromisoformat(f"{day}T12:00Z")
    for days in (-2, 2):
        load(*queues(), job("steady", 1, admitted=0), at=noon + timedelta(days=days))
    tidied()
    period = {"from": day, "to": f"{noon + timedelta(days=1):%F}", "tz": "Europe/Berlin"}

    answer = report(viewer, "usage", **period)

    assert (by_group(answer, "hours")["a"], answer["observed"]) == ((hours,), 1)


def test_volcanos_allocation_is_shared_among_the_jobs_that_run(viewer):
    def running(name, space, gpus):
        return v.with_group(v.vcjob(name, "q", namespace=space, requests={b.GPU: str(gpus)}))

    cluster = [
        *(v.config_map(), v.node(), v.queue("root", allocated={b.GPU: "8"})),
        v.queue("q", deserved={b.GPU: "6"}, allocated={b.GPU: "8"}),
        *running("one", "ours", 6),
        *running("two", "other", 2),
    ]
    for at in (0, 30):
        load(*cluster, at=minute(at))

    answer = report(viewer, "usage", minute(0), minute(30), group="namespace", resource=b.GPU)

    assert by_group(answer, "hours", "borrowed_hours", "quota_hours") == {
        "ours": (3, 0.75, None),
        "other": (1, 0.25, None),
        None: (0, 0, 3),
    }


def test_one_dump_of_finished_jobs_gives_each_teams_exact_gpu_hours(viewer):
    dump = recording("14-replay/base.json")
    seconds, first, last = Counter(), "9", ""
    for item in json.loads(dump)["items"]:
        if item["kind"] == "Workload":
            conditions = item["status"]["conditions"]
            times = {condition["type"]: condition["lastTransitionTime"] for condition in conditions}
            start, end = (
                datetime.fromisoformat(times[key]) for key in ("QuotaReserved", "Finished")
            )
            (pods,) = item["status"]["admission"]["podSetAssignments"]
            gpus = int(pods["resourceUsage"][b.GPU])
            seconds[item["metadata"]["namespace"]] += gpus * (end - start).total_seconds()
            first = min(first, item["metadata"]["creationTimestamp"])
            last = max(last, times["Finished"])
    start, end = map(datetime.fromisoformat, (first, last))
    load_bytes(dump, at=end + timedelta(hours=1))

    for _ in range(2):
        answer = report(viewer, "usage", start, end, group="namespace")
        tidied()

        assert by_group(answer, "hours") == {
            team: (round(total / 3600, 6),) for team, total in seconds.items()
        }
        (total,) = answer["totals"]
        # The four queues have 48 GPUs. Kueue never saw the pods of these jobs become ready.
        assert total["of_quota"] == round(seconds.total() / 48 / (end - start).total_seconds(), 6)
        assert total["carried_quota_hours"] == total["quota_hours"]
        assert (total["running_hours"], total["incomplete"]) == (None, False)
    assert len(seconds) == 4


@pytest.mark.parametrize("team", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1"])
def test_a_cell_stays_text_in_a_spreadsheet(viewer, team):
    cluster = [*queues()[3:], b.flavor(), b.namespace("ours", team=team), job("w", 2, admitted=0)]
    for at in (0, 30):
        load(*cluster, at=minute(at))
    asked = {"from": minute(0), "to": minute(60), "label": "team", "format": "csv"}

    answer = viewer.get("/api/v1/reports/usage/", asked)

    row = next(csv.DictReader(answer.text.splitlines()))
    assert (row["group"], row["hours"], row["observed"]) == (f"'{team}", "1", "0.5")
    assert answer["Content-Disposition"].startswith("attachment")


def test_outcomes_as_csv_have_a_line_for_each_figure(viewer, three_hours):
    answer = viewer.get("/api/v1/reports/outcomes/", {"from": "2026-03-01", "format": "csv"})

    columns = "measure", "reason", "count", "hours"
    lines = [row for row in csv.DictReader(answer.text.splitlines()) if row["group"] == "a"]
    assert [tuple(row[column] for column in columns) for row in lines] == [
        ("outcomes", "deleted", "1", ""),
        ("outcomes", "failed", "1", ""),
        ("evictions", "Preempted", "1", ""),
        ("lost_to_preemption", "", "", "6"),
        ("lost_to_evictions", "", "", "6"),
    ]
