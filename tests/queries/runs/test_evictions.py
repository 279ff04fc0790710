"""Each test has a sequence of conditions that a real Kueue wrote around an eviction."""

import pytest

from tests.support import builders as b
from tests.support.dumps import load, minute, rows, stamp
from tests.support.history import job, queues, report

pytestmark = pytest.mark.django_db


def workload(*conditions, evictions=None, admitted_minutes=0, reclaimed=0, **options):
    """Each condition is its type, with a ! if it is false, its minute, and perhaps its reason."""
    has_quota = any(name == "QuotaReserved" for name, *_ in conditions)
    made = job("train", admitted=0 if has_quota else None, **options)
    status = made.setdefault("status", {})
    status["conditions"] = [
        b.condition(name.lstrip("!"), name[0] != "!", *reason, at=stamp(at))
        for name, at, *reason in conditions
    ]
    counts = [{"reason": reason, "count": count} for reason, count in (evictions or {}).items()]
    status["schedulingStats"] = {"evictions": counts}
    status["accumulatedPastExecutionTimeSeconds"] = admitted_minutes * 60
    status["reclaimablePods"] = [{"name": "main", "count": reclaimed}] if reclaimed else []
    return made


def admitted(at):
    return ("QuotaReserved", at), ("Admitted", at)


def poll(at, *workloads):
    load(*queues(), *workloads, at=minute(at))


def runs(client, *names):
    """Return each run's reservation and end in minutes, its outcome, and these fields."""
    minutes = {stamp(number): number for number in range(60)} | {None: None}
    return [
        (
            minutes[row["reserved_at"]],
            minutes[row["ended_at"]],
            row["outcome"],
            *map(row.get, names),
        )
        for row in rows(client, "runs", show="all")
    ]


def outcomes(client):
    return report(client, "outcomes", minute(0), minute(60))["totals"][0]


ONCE = {"Preempted": 1}
STOPPING = *admitted(1), ("Evicted", 2, "Preempted")


def test_a_job_that_succeeds_while_it_is_being_preempted_has_lost_nothing(admin):
    poll(4, workload(*STOPPING, ("Finished", 3, "Succeeded"), evictions=ONCE))

    assert runs(admin, "incomplete") == [(1, 3, "succeeded", False)]
    assert outcomes(admin)["lost_to_preemption"] == []


@pytest.mark.parametrize("outcome", ["failed", "deleted"])
def test_a_preemption_that_ends_its_workload_counts_with_all_its_time(admin, outcome):
    failed = workload(*STOPPING, ("Finished", 3, "Failed"), evictions=ONCE)
    poll(2, workload(*STOPPING, evictions=ONCE))
    poll(3, *([failed] if outcome == "failed" else []))

    assert runs(admin) == [(1, 3, "preempted"), (None, 3, outcome)]
    assert (outcomes(admin)["outcomes"], outcomes(admin)["evictions"]) == ({outcome: 1}, ONCE)


def test_a_job_that_succeeds_just_after_it_gave_up_its_quota_has_no_further_run(admin):
    released = ("Evicted", 2, "Preempted"), ("!QuotaReserved", 3), ("Requeued", 3, "Preempted")
    poll(5, workload(*released, ("Finished", 4, "Succeeded"), evictions=ONCE, admitted_minutes=2))

    assert runs(admin, "incomplete") == [(1, 3, "preempted", False), (None, 4, "succeeded", False)]


@pytest.mark.parametrize("is_counted", [True, False])
def test_a_run_that_was_last_seen_stopping_ends_by_kueues_sum(admin, is_counted):
    evictions = {"ClusterQueueStopped": 1} if is_counted else None
    poll(2, workload(*admitted(1), ("Evicted", 2, "ClusterQueueStopped"), evictions=evictions))
    again = *admitted(20), ("!Evicted", 20), ("Requeued", 19, "ClusterQueueRestarted")
    poll(21, workload(*again, evictions=evictions, admitted_minutes=4))

    assert runs(admin, "estimated", "wait_seconds") == [
        (1, 5, "evicted", not is_counted, 60),
        (20, None, None, False, 18 * 60 if is_counted else None),
    ]


def test_the_wait_after_a_drain_in_an_outage_does_not_begin_with_the_resume(admin):
    poll(2, workload(*admitted(1)))
    again = *admitted(20), ("!Evicted", 20), ("Requeued", 19, "ClusterQueueRestarted")
    poll(21, workload(*again, evictions={"ClusterQueueStopped": 1}, admitted_minutes=4))

    assert runs(admin, "wait_seconds") == [(1, 5, "evicted", 60), (20, None, None, 15 * 60)]


def test_a_first_poll_during_the_second_preemption_finds_two_runs(admin):
    second = *admitted(10), ("Evicted", 12, "Preempted"), ("Requeued", 5, "Preempted")
    released = ("Evicted", 12, "Preempted"), ("!QuotaReserved", 14), second[-1]
    poll(13, workload(*second, evictions={"Preempted": 2}, admitted_minutes=4))
    poll(14, workload(*released, evictions={"Preempted": 2}, admitted_minutes=8))

    assert [row["held_seconds"] for row in rows(admin, "runs")] == [240, 240]


def test_a_sum_that_is_shorter_than_a_run_shows_an_eviction_that_was_not_counted(admin):
    poll(2, workload(*admitted(1)))
    released = ("Evicted", 29, "Preempted"), ("!QuotaReserved", 30), ("Requeued", 5, "Preempted")
    poll(31, workload(*released, admitted_minutes=9))

    assert sum(row["held_seconds"] or 0 for row in rows(admin, "runs")) == 9 * 60
    assert outcomes(admin)["estimated"]


def test_a_reservation_that_an_old_release_took_back_unseen_is_marked(admin):
    poll(9, workload(*admitted(8), ("!Evicted", 8), ("Requeued", 7, "BackoffFinished")))

    assert runs(admin, "incomplete") == [(None, None, "evicted", True), (8, None, None, False)]


def test_a_wait_goes_on_through_a_retried_check_that_no_poll_saw(admin):
    again = *admitted(8), ("!Evicted", 8), ("Requeued", 7, "BackoffFinished")
    poll(9, workload(*again, evictions={"AdmissionCheck": 1}))

    assert runs(admin, "wait_seconds")[-1] == (8, None, None, 8 * 60)


def test_to_deactivate_a_pending_workload_withdraws_its_wait_and_is_no_run(admin):
    evicted, once = ("Evicted", 2, "Deactivated"), {"Deactivated": 1}
    poll(1, workload(("!QuotaReserved", 0)))
    poll(2, workload(("!QuotaReserved", 0), evicted, evictions=once, active=False))
    poll(4, workload(("!QuotaReserved", 0), evicted, evictions=once))
    poll(6, workload(*admitted(6), ("!Evicted", 6), evictions=once))

    assert runs(admin, "wait", "wait_seconds") == [
        (None, 2, "deactivated", "withdrawn", 120),
        (6, None, None, "started", 120),
    ]


def test_a_deactivation_after_a_preemption_is_no_further_run(admin):
    """Kueue does not evict it again, so only polls tell of this."""
    released = ("Evicted", 2, "Preempted"), ("!QuotaReserved", 3), ("Requeued", 3, "Preempted")
    sums = {"evictions": ONCE, "admitted_minutes": 2}
    poll(4, workload(*released, **sums))
    poll(5, workload(*released, **sums, active=False))
    poll(6, workload(*released, **sums))
    poll(8, workload(*admitted(8), ("!Evicted", 8), released[-1], **sums))

    assert runs(admin, "wait_seconds") == [
        (1, 3, "preempted", 60),
        (None, 5, "deactivated", 180),
        (8, None, None, 120),
    ]


def test_a_deactivation_that_kueue_acts_on_late_ends_only_one_run(admin):
    released = ("Evicted", 4, "Deactivated"), ("!QuotaReserved", 4), ("!Requeued", 4, "Deactivated")
    poll(2, workload(*admitted(1)))
    poll(3, workload(*admitted(1), active=False))
    poll(5, workload(*released, evictions={"Deactivated": 1}, admitted_minutes=3, active=False))

    assert runs(admin) == [(1, 3, "deactivated")]


def test_a_wait_does_not_go_on_through_an_admission_in_an_outage(admin):
    poll(2, workload(("QuotaReserved", 1)))
    again = *admitted(20), ("!Evicted", 20), ("Requeued", 19, "BackoffFinished")
    poll(21, workload(*again, evictions={"AdmissionCheck": 1}, admitted_minutes=4))

    assert runs(admin, "incomplete", "wait") == [
        (1, 2, "evicted", True, None),
        (20, None, None, False, "unmeasured"),
    ]


def test_a_deactivation_in_an_outage_makes_its_run_an_estimate(admin):
    """Kueue frees the quota at once, but its sum runs until the pods have stopped."""
    poll(2, workload(*admitted(1)))
    again = *admitted(20), ("!Evicted", 20), ("Requeued", 19, "Reactivated")
    poll(21, workload(*again, evictions={"Deactivated": 1}, admitted_minutes=4))

    assert runs(admin, "estimated", "wait_seconds") == [
        (1, 5, "evicted", True, 60),
        (20, None, None, False, 60),
    ]


def test_a_loss_is_an_estimate_if_pods_succeeded_unseen_before_the_preemption(admin):
    released = ("Evicted", 20, "Preempted"), ("!QuotaReserved", 20), ("Requeued", 20, "Preempted")
    poll(2, workload(*admitted(1), count=4))
    poll(21, workload(*released, count=4, reclaimed=2, evictions=ONCE, admitted_minutes=19))

    assert runs(admin, "estimated")[0] == (1, 20, "preempted", True)
    assert outcomes(admin)["estimated"]
    period = {"from": minute(0).isoformat(), "to": minute(60).isoformat()}
    assert 'title="Estimated"' in admin.get("/reports/outcomes/", period).text


def test_an_eviction_that_is_reset_a_second_after_the_reservation_precedes_it(admin):
    again = workload(
        *admitted(20), ("!Evicted", 20), evictions={"Preempted": 2}, admitted_minutes=4
    )
    again["status"]["conditions"][-1]["lastTransitionTime"] = stamp(20 + 1 / 60)
    poll(21, again)

    assert runs(admin)[2:] == [(20, None, None)]


def scaled_down(*conditions):
    """Return an elastic job that was admitted with four pods of one core, and now has one."""
    made = workload(*admitted(0), *conditions, count=4)
    made["status"]["admission"]["podSetAssignments"][0]["resourceUsage"] = {"cpu": "4"}
    made["spec"]["podSets"][0]["count"] = 1
    return made


def test_an_elastic_job_holds_less_from_the_poll_that_finds_it_scaled_down(admin):
    whole = scaled_down()
    whole["spec"]["podSets"][0]["count"] = 4
    poll(1, whole)
    poll(2, scaled_down())
    poll(4, scaled_down())

    (run,) = rows(admin, "runs")
    assert run["resource_hours"][0]["hours"] == pytest.approx((4 * 2 + 1 * 2) / 60, abs=1e-6)


def test_an_elastic_job_that_was_scaled_down_and_ended_unseen_is_an_estimate(admin):
    poll(30, scaled_down(("Finished", 20, "Succeeded")))

    assert runs(admin, "estimated") == [(0, 20, "succeeded", True)]
