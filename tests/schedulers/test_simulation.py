"""The clock steps Kueue's model through time. All times are minutes, worked out by hand."""

import gc
from datetime import timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.placement import Placement
from dashboard.domain.queues import (
    AdmissionPolicy,
    Allocation,
    Level,
    QueueRecord,
    Quota,
    ReportedStatus,
)
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadResources
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.cycles import QueuedWorkload
from dashboard.schedulers.kueue.flavors import FlavorRequest
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.simulation import Simulation
from tests.support.dumps import START, minute

QUEUE = QueueRecord(
    Level.CLUSTER_QUEUE,
    "cq",
    stop_policy="None",
    quotas=(Quota("default", "cpu", Decimal(4)),),
    policies={"preemption.withinClusterQueue": "LowerPriority"},
    admission=AdmissionPolicy(namespaces=()),
    reported=ReportedStatus(active=True),
)
LOCAL_QUEUE = QueueRecord(Level.LOCAL_QUEUE, "main", "ours", parent="cq", stop_policy="None")


def job(name, cpu, at=0, priority=0):
    resources = WorkloadResources((PodSet("main", 1, {"cpu": Decimal(cpu)}),))
    group = WorkloadGroup("ours", "main", "cq", "pending", resources, 1)
    return WorkloadInfo(name, group, "", priority, minute(at), None, None, False)


def simulation(*jobs, queue=QUEUE, running=()):
    """Submit the jobs, each of which comes with its run time."""
    cluster_state = ClusterState({queue.key: queue, LOCAL_QUEUE.key: LOCAL_QUEUE})
    clock = Simulation(SCHEDULERS["kueue"].simulated_scheduler(cluster_state, running), START)
    for workload, minutes in jobs:
        clock.submit(workload, minutes and timedelta(minutes=minutes))
    return clock


def events(clock, until):
    return [
        f"{(event.at - START) // timedelta(minutes=1)} {event.uid} {event.state} "
        f"{event.eviction_reason} {event.preemptor}".strip()
        for event in clock.run_until(minute(until))
    ]


def edit(clock, queue, **fields):
    clock.scheduler.apply(ProposedChange({queue.key: replace(queue, **fields)}))


def test_a_job_starts_when_another_ends_and_a_small_one_passes_it():
    clock = simulation((job("a", 3), 10), (job("b", 2, at=1), 5), (job("c", 1, at=2), 3))

    assert events(clock, 9) == ["0 a admitted", "2 c admitted", "5 c finished"]
    assert clock.now == minute(9)
    assert events(clock, 15) == ["10 a finished", "10 b admitted", "15 b finished"]


def test_a_victim_runs_again_from_the_beginning():
    clock = simulation((job("low", 4), 10), (job("high", 1, at=6, priority=1), 5))

    assert events(clock, 60) == [
        *("0 low admitted", "6 low pending Preempted high", "6 high admitted"),
        *("11 high finished", "11 low admitted", "21 low finished"),
    ]


def test_a_run_begins_once_its_admission_checks_have_passed():
    queue = replace(QUEUE, admission=AdmissionPolicy(namespaces=(), checks=("budget",)))
    checked = job("a", 4, at=1)._replace(reserved_at=minute(30), admitted_at=minute(33))

    assert events(simulation((checked, 10), queue=queue), 60) == [
        "1 a reserved",
        "4 a admitted",
        "14 a finished",
    ]


def test_a_job_that_ran_before_the_start_ends_when_it_is_told_to():
    old = job("old", 4, at=-5)
    resources = replace(old.group.resources, held=(Allocation("default", "cpu", Decimal(4)),))
    old = old._replace(group=replace(old.group, state="admitted", resources=resources))
    clock = simulation((job("new", 1), None), running=[old])
    clock.end_at("old", minute(7))

    assert events(clock, 999) == ["7 old finished", "7 new admitted"]


def test_a_deleted_job_neither_starts_nor_finishes():
    clock = simulation((job("a", 4), 10), (job("b", 4, at=1), 10), (job("c", 4, at=2), 10))
    assert events(clock, 3) == ["0 a admitted"]

    clock.delete("b")
    clock.delete("a")

    assert events(clock, 60) == ["3 c admitted", "13 c finished"]


def test_edits_take_effect_at_the_current_time():
    clock = simulation((job("a", 4), 10), (job("b", 2, at=1), 20))
    assert events(clock, 4) == ["0 a admitted"]

    edit(clock, LOCAL_QUEUE, stop_policy="HoldAndDrain")
    assert events(clock, 30) == ["4 a pending LocalQueueStopped"]

    edit(clock, LOCAL_QUEUE, stop_policy="None")
    assert events(clock, 32) == ["30 a admitted"]

    edit(clock, QUEUE, quotas=(Quota("default", "cpu", Decimal(6)),))
    assert events(clock, 45) == ["32 b admitted", "40 a finished"]

    clock.scheduler.apply(ProposedChange(active={"b": False}))
    assert events(clock, 99) == ["45 b inactive Deactivated"]


def test_a_long_run_keeps_its_order_and_still_preempts_at_its_end():
    backlog = [(job(f"job-{number:04}", 1), 1) for number in range(8000)]
    clock = simulation(*backlog, (job("urgent", 4, at=1999.5, priority=1), 1))

    happened = events(clock, 2000)

    # Four run in each minute, so the last four have started at 1999.
    assert "1000 job-4000 admitted" in happened
    assert sorted(happened[-5:]) == [
        *(f"1999 job-{number} pending Preempted urgent" for number in range(7996, 8000)),
        "1999 urgent admitted",
    ]


def test_a_job_that_is_deleted_before_it_arrives_never_does():
    clock = simulation((job("a", 4, at=5), 10))

    clock.delete("a")

    assert events(clock, 60) == []


def instances(wanted):
    gc.collect()
    return sum(type(tracked) is wanted for tracked in gc.get_objects())


@pytest.mark.parametrize(
    "edits",
    [{}, {"stop_policy": "Hold"}, {"policies": {"queueingStrategy": "StrictFIFO"}}],
    ids=["best effort", "paused", "strict"],
)
def test_jobs_that_are_deleted_while_they_wait_are_not_kept(edits):
    before = instances(QueuedWorkload)
    clock = simulation((job("stays", 9), None), queue=replace(QUEUE, **edits))
    for number in range(1, 1000):
        clock.submit(job(f"job-{number}", 9, at=number), None)
        assert events(clock, number) == []
        clock.delete(f"job-{number}")

    assert instances(QueuedWorkload) - before < 300


def test_the_requests_of_finished_jobs_are_not_kept():
    before, clock = instances(FlavorRequest), simulation()
    for number in range(1000):
        unique = job(f"job-{number}", 1, at=number)
        pod_set = PodSet("main", 1, {"cpu": Decimal(1)}, Placement({"run": str(number)}))
        group = replace(unique.group, resources=WorkloadResources((pod_set,)))
        clock.submit(unique._replace(group=group), timedelta(minutes=1))

    assert len(events(clock, 1000)) == 2000
    assert instances(FlavorRequest) - before < 300
