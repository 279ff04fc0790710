"""The rows of `runs/` have the times of their workloads' own conditions."""

import json
from collections import Counter
from datetime import datetime

import pytest

from tests.support import builders as b
from tests.support.dumps import load, load_bytes, minute, recording, rows, stamp
from tests.support.history import LONG_AFTER, job, queues, tidied

pytestmark = pytest.mark.django_db

STEPS = {
    1: "01-before",
    2: "02-reclaiming",
    3: "03-reclaimed",
    4: "04-within-queue",
    5: "05-reclaim-again",
    6: "06-victims-return",
}
# These are the minute and second of each reservation and end in the six dumps' conditions.
PREEMPTION = {
    "sweep-a": [("48:03", None, None)],
    "sweep-b": [("48:04", None, None)],
    "sweep-c": [("48:46", None, None)],
    "deadline": [("48:33", None, None)],
    "segment": [("48:06", "48:55", "succeeded")],
    "detect": [("48:07", "48:55", "succeeded")],
    "pretrain": [("48:25", "48:33", "preempted")],
    "caption": [("48:10", "48:25", "preempted"), ("48:56", None, None)],
    "track": [
        ("48:08", "48:25", "preempted"),
        ("48:34", "48:46", "preempted"),
        ("48:56", None, None),
    ],
}


def load_recorded(name):
    truth = json.loads(recording(f"{name}.truth.json"))
    load_bytes(recording(f"{name}.json"), at=datetime.fromisoformat(truth["recordedAt"]))


def load_preemption(*steps):
    for step in steps:
        load_recorded(f"06-preemption/{STEPS[step]}")


def by_job(client):
    found = {}
    for row in rows(client, "runs"):
        times = (row[name] and row[name][14:19] for name in ("reserved_at", "ended_at"))
        found.setdefault(row["job"]["name"], []).append((*times, row["outcome"]))
    return found


def fields(client, *names, **query):
    return [tuple(row[name] for name in names) for row in rows(client, "runs", **query)]


def poll(number, *workloads):
    load(*queues(), *workloads, at=minute(number))


@pytest.mark.parametrize(
    "steps", [(1, 2, 3, 4, 5, 6), (1, 3, 5, 6), (1, 4, 6), (3, 5, 6), (2, 4, 6)]
)
def test_preempted_runs_have_kueues_times_whichever_dumps_are_left_out(admin, steps):
    load_preemption(*steps)

    assert by_job(admin) == PREEMPTION
    assert set(fields(admin, "incomplete", "estimated")) == {(False, False)}


def test_a_preempted_run_has_its_readiness_its_reason_and_the_wait_that_followed(admin):
    load_preemption(*STEPS)

    first, second, third = rows(admin, "runs", job_name="track")

    assert [run["ready_at"][14:19] for run in (first, second, third)] == ["48:10", "48:38", "48:58"]
    assert [run["reason"] for run in (first, second, third)] == ["Preempted", "Preempted", None]
    # It was evicted at 48:17 and 48:45, and admitted again at 48:34 and 48:56.
    assert [run["wait_seconds"] for run in (first, second, third)] == [0, 17, 11]
    # Kueue's own sum is 17 s after the first run, and 29 s after the second.
    assert (first["held_seconds"], second["held_seconds"]) == (17, 12)


@pytest.mark.parametrize("steps", [(6,), (1, 6), (5, 6)])
def test_runs_that_no_dump_shows_add_up_to_kueues_sum_and_are_marked(admin, steps):
    load_preemption(*steps)

    *ended, running = rows(admin, "runs", job_name="track")

    assert [run["outcome"] for run in ended] == ["preempted", "preempted"]
    assert sum(run["held_seconds"] or 0 for run in ended) == 29
    assert all(run["estimated"] for run in ended)
    (counted,) = (run for run in ended if run["held_seconds"] is None)
    assert {counted[name] for name in ("reserved_at", "ended_at", "gpu_hours")} == {None}
    assert (running["reserved_at"][14:19], running["estimated"]) == ("48:56", False)


@pytest.mark.also_on_postgresql
def test_one_dump_of_finished_jobs_gives_each_its_run_and_its_gpu_hours(admin):
    dump = recording("14-replay/base.json")
    expected, seconds = {}, Counter()
    for item in json.loads(dump)["items"]:
        if item["kind"] == "Workload":
            status, metadata = item["status"], item["metadata"]
            at = {entry["type"]: entry["lastTransitionTime"] for entry in status["conditions"]}
            (assignment,) = status["admission"]["podSetAssignments"]
            gpus = int(assignment["resourceUsage"][b.GPU])
            holds = [{"flavor": "a100", "resource": b.GPU, "allocated": gpus}]
            expected[metadata["uid"]] = (at["QuotaReserved"], at["Admitted"], at["Finished"], holds)
            start, end = map(datetime.fromisoformat, (at["QuotaReserved"], at["Finished"]))
            seconds[metadata["namespace"]] += gpus * (end - start).total_seconds()

    load_bytes(dump, at=datetime.fromisoformat("2026-12-31T13:12:48Z"))

    found = fields(admin, "uid", "reserved_at", "admitted_at", "ended_at", "holds", page_size=100)
    assert len(found) == 220
    assert {uid: tuple(rest) for uid, *rest in found} == expected
    for namespace, total in seconds.items():
        hours = sum(row["gpu_hours"] for row in rows(admin, "runs", namespace=namespace))
        assert hours == pytest.approx(total / 3600, abs=1e-4)


def test_a_run_that_is_deleted_between_two_polls_ends_at_the_second(admin):
    poll(10, job("gone", admitted=4))
    poll(11)

    found = fields(admin, "ended_at", "outcome", "polled_times", "incomplete", "held_seconds")
    assert found == [(stamp(11), "deleted", ["ended_at"], False, 7 * 60)]


def test_a_run_that_is_deleted_in_a_gap_counts_until_the_gap_and_is_incomplete(admin):
    poll(10, job("gone", admitted=4))
    poll(200)

    found = fields(admin, "ended_at", "outcome", "polled_times", "incomplete")
    assert found == [(stamp(10), "deleted", ["ended_at"], True)]


def test_a_run_that_began_and_finished_in_a_gap_counts_in_full(admin):
    poll(0)
    poll(200, job("quick", 4, submitted=10, admitted=20, ended=(140, "Failed")))

    (run,) = rows(admin, "runs")

    assert (run["wait_seconds"], run["outcome"], run["incomplete"]) == (600, "failed", False)
    assert run["resource_hours"] == [{"flavor": "default", "resource": "cpu", "hours": 8}]


def test_a_deactivation_ends_a_run_and_the_next_wait_begins_with_the_reactivation(admin):
    stopped = job("paused", evicted=(5, "Deactivated"), active=False)
    resumed = job("paused", evicted=(5, "Deactivated"))
    resumed["status"]["conditions"].append(b.condition("Requeued", at=stamp(7)))
    poll(4, job("paused", admitted=1))
    poll(5, stopped)
    poll(6, stopped)
    poll(7, resumed)
    poll(8, job("paused", admitted=8))

    assert fields(admin, "reserved_at", "ended_at", "reason", "wait_seconds", show="all") == [
        (stamp(1), stamp(5), "Deactivated", 60),
        (stamp(8), None, None, 60),
    ]


def test_a_lost_reservation_is_a_run_whose_wait_goes_on_in_the_next(admin):
    reserved = job("checked", admitted=1)
    reserved["status"]["conditions"] = reserved["status"]["conditions"][:1]
    poll(2, reserved)
    poll(3, job("checked", evicted=(3, "AdmissionCheck")))
    poll(4, job("checked", admitted=4))

    names = "reserved_at", "admitted_at", "ended_at", "outcome", "reason", "wait_seconds"
    assert fields(admin, *names) == [
        (stamp(1), None, stamp(3), "evicted", "AdmissionCheck", None),
        (stamp(4), stamp(4), None, None, None, 240),
    ]


def sharded(done=0, **times):
    made = job("sharded", admitted=0, count=4, requests={b.GPU: "1"}, **times)
    made["status"]["admission"]["podSetAssignments"][0]["resourceUsage"] = {b.GPU: "4"}
    if done:
        made["status"]["reclaimablePods"] = [{"name": "main", "count": done}]
    return made


def test_reclaimable_pods_stop_counting_at_the_poll_that_finds_them(admin):
    steady = job("steady", admitted=0, requests={b.GPU: "3"})
    poll(1, sharded(), steady)
    poll(2, sharded(done=3), steady)
    poll(3, sharded(done=3), steady)
    poll(4, sharded(done=3, ended=(4, "Succeeded")), steady)

    larger, smaller = rows(admin, "runs", ordering="-gpu_hours")

    assert smaller["holds"] == [{"flavor": "default", "resource": b.GPU, "allocated": 4}]
    assert smaller["gpu_hours"] == pytest.approx((4 * 2 + 1 * 2) / 60, abs=1e-6)
    assert larger["gpu_hours"] == 3 * 4 / 60


def test_runs_outlive_the_entries_of_a_long_timeline(admin, monkeypatch):
    for module in ("domain.timeline", "collect.history.runs"):
        monkeypatch.setattr(f"dashboard.{module}.MAX_TIMELINE_ENTRIES", 20)

    def with_count(made, count):
        evictions = [{"reason": "Preempted", "underlyingCause": "", "count": count}]
        made["status"]["schedulingStats"] = {"evictions": evictions if count else []}
        made["status"]["accumulatedPastExecutionTimeSeconds"] = 60 * count
        return made

    cycles = 10  # Each adds three entries.
    for cycle in range(cycles):
        start, end = 2 * cycle, 2 * cycle + 1
        poll(start, with_count(job("victim", admitted=start), cycle))
        poll(end, with_count(job("victim", evicted=(end, "Preempted")), cycle + 1))

    assert fields(admin, "reserved_at", "ended_at", "outcome") == [
        (stamp(2 * cycle), stamp(2 * cycle + 1), "preempted") for cycle in range(cycles)
    ]
    assert len(rows(admin, "runs", show="all")) == cycles + 1


@pytest.mark.parametrize("return_at", [12, 200])
def test_a_workload_that_was_missing_from_one_dump_keeps_its_one_run(admin, return_at):
    poll(10, job("back", admitted=4))
    poll(11)
    poll(return_at, job("back", admitted=4))

    found = fields(admin, "reserved_at", "ended_at", "outcome", "polled_times", "incomplete")
    assert found == [(stamp(4), None, None, [], False)]


def test_a_workload_that_comes_back_after_its_row_was_deleted_counts_once(admin):
    jobs = job("done", admitted=1, ended=(3, "Succeeded")), job("running", admitted=4)
    poll(10, *jobs)
    poll(11)
    load(*queues(), at=minute(11) + LONG_AFTER)
    tidied()
    assert rows(admin, "workloads") == []

    load(*queues(), *jobs, at=minute(12) + LONG_AFTER)

    assert fields(admin, "reserved_at", "ended_at") == [(stamp(1), stamp(3)), (stamp(4), None)]
