"""The runs of a workload that a release stored come from its row and its revisions."""

from decimal import Decimal

from dashboard.domain.history.runs import RunFlag
from dashboard.domain.history.series import micros
from dashboard.domain.queues import Allocation
from dashboard.domain.timeline import TimelineEntry, TimelineEvent, merge_timelines
from dashboard.domain.workloads import (
    Gang,
    PodSet,
    WorkloadProgress,
    WorkloadRecord,
    WorkloadResources,
    WorkloadState,
)
from dashboard.migrations._stored_runs import StoredWorkload, WorkloadVersion
from tests.support.dumps import minute

POD_SETS = (PodSet("main", 4, {"cpu": Decimal(4)}),)


def step(event, at, **details):
    return TimelineEntry(TimelineEvent(event), minute(at), **details)


def version(at, state, timeline, queue="a", cpu=4, gang=None):
    held = (Allocation("default", "cpu", Decimal(cpu)),) if state == "admitted" and not gang else ()
    record = WorkloadRecord(
        **dict.fromkeys(("uid", "namespace", "name", "job_group", "job_kind", "job_name"), "x"),
        cluster_queue=queue,
        state=WorkloadState(state),
        priority=0,
        priority_class="",
        created_at=minute(0),
        resources=WorkloadResources(POD_SETS, held, knows_held=not gang),
        progress=WorkloadProgress(gang=gang),
        timeline=tuple(timeline),
    )
    return WorkloadVersion(micros(minute(at)), record)


def evicted_every_ten_minutes(times):
    """Each run lasts from minute 1 to minute 10 of its ten, in a queue of its own."""
    timeline, versions = (step("submitted", 0),), []
    for number in range(times):
        start = number * 10
        timeline = merge_timelines(
            timeline, [step("reserved", start + 1), step("admitted", start + 1)]
        )
        versions.append(version(start + 1, "admitted", timeline, queue=f"q{number}"))
        timeline = merge_timelines(timeline, [step("evicted", start + 10, eviction=number + 1)])
        versions.append(version(start + 10, "pending", timeline))
    return versions


def held(runs):
    return [
        (run.owner.route.cluster_queue, run.times.reserved_at, run.times.ended_at)
        for run in runs
        if run.times.reserved_at
    ]


def expected(numbers):
    return [
        (f"q{number}", micros(minute(number * 10 + 1)), micros(minute(number * 10 + 10)))
        for number in numbers
    ]


def test_revisions_give_the_runs_that_a_full_timeline_has_dropped():
    runs = StoredWorkload(evicted_every_ten_minutes(90), None, []).runs()

    assert held(runs) == expected(range(90))


def test_no_runs_are_made_up_for_steps_that_are_lost():
    runs = StoredWorkload(evicted_every_ten_minutes(90)[140:], None, []).runs()

    assert held(runs)[-20:] == expected(range(70, 90))
    assert not any(run.times.flags & RunFlag.ONLY_COUNTED for run in runs)


def test_a_change_of_size_in_a_gap_is_an_estimate():
    timeline = step("submitted", 0), step("reserved", 0), step("admitted", 0)
    versions = [version(0, "admitted", timeline), version(60, "admitted", timeline, cpu=1)]
    gap = micros(minute(10)), micros(minute(60))

    (polled,), (unseen,) = (StoredWorkload(versions, None, gaps).runs() for gaps in ([], [gap]))

    assert [(change.after, change.held) for change in polled.size_changes] == [(3600, (0.25,))]
    assert (polled.times.flags, unseen.times.flags) == (0, RunFlag.ESTIMATED)


def test_a_gang_holds_only_the_pods_that_it_had():
    timeline = step("submitted", 0), step("admitted", 0, time_may_move=True)
    versions = [
        version(at, "admitted", timeline, gang=Gang(pods, 2, 4)) for at, pods in ((0, 2), (30, 4))
    ]

    (run,) = StoredWorkload(versions, None, []).runs()

    assert [(change.after, change.held) for change in run.size_changes] == [
        (0, (0.5,)),
        (1800, (1,)),
    ]


def test_a_workload_that_was_deleted_while_inactive_never_waited():
    timeline = (step("submitted", 0),)
    versions = [version(0, "inactive", timeline), version(0, "deleted", timeline)]

    (run,) = StoredWorkload(versions, minute(30), []).runs()

    assert (run.times.outcome, run.times.waiting_since) == ("deleted", None)
