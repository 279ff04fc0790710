"""Steps Volcano's model through time. All times are in minutes, and were worked out by hand."""

import gc
from collections import Counter
from datetime import timedelta

import pytest
from msgspec.structs import replace

from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.queues import Level, QueueKey
from dashboard.schedulers.simulation import Simulation
from dashboard.schedulers.volcano.model import GangSpec, JobInfo
from tests.support.builders import GPU
from tests.support.dumps import START, minute
from tests.support.volcano_clusters import VOLCANO, cluster_objects, config, job, parse_cluster


def simulation_of(setup, queues, jobs, run_minutes, nodes=(16,)):
    """The Running jobs are there from the start. The others arrive at their creation time."""
    running = [(manifests, held) for manifests, held in jobs if any(held.values())]
    cluster_state, present = parse_cluster(cluster_objects([setup], queues, *running, nodes=nodes))
    _, workloads = parse_cluster(cluster_objects([setup], queues, *jobs, nodes=nodes))
    simulation = Simulation(VOLCANO.simulated_scheduler(cluster_state, [*present.values()]), START)
    for name, minutes in run_minutes.items():
        if name in present:
            simulation.end_at(name, minute(minutes))
        else:
            simulation.submit(workloads[name], timedelta(minutes=minutes))
    return simulation, cluster_state


def history(simulation, name, until=1000):
    """Return each of a job's steps as its minute, state and GPUs, and then any eviction."""
    return [
        (
            (step.at - START) // timedelta(minutes=1),
            step.state,
            sum(held.amount for held in step.held if held.resource == GPU),
            *filter(None, (step.eviction_reason, step.preemptor, step.lacking_resource)),
        )
        for step in simulation.run_until(minute(until))
        if step.uid == name
    ]


def test_a_job_stays_pending_until_its_queues_capability_has_room():
    jobs = [job("first", "a", 6), job("second", "a", 4, at=5)]
    simulation, _ = simulation_of(
        config(), {"a": {"capability": 8}}, jobs, {"first": 30, "second": 10}
    )

    assert history(simulation, "second") == [
        (30, "reserved", 0),
        (30, "admitted", 4),
        (40, "finished", 0),
    ]


def test_an_inqueue_job_waits_for_one_node_that_has_room():
    jobs = [job("left", "a", 5, "Running"), job("right", "a", 5, "Running"), job("wide", "a", 6)]
    minutes = {"left": 20, "right": 50, "wide": 10}
    simulation, _ = simulation_of(config(), {"a": {}}, jobs, minutes, nodes=(8, 8))

    assert history(simulation, "wide") == [
        (0, "reserved", 0),
        (0, "reserved", 0, GPU),
        (20, "admitted", 6),
        (30, "finished", 0),
    ]


def test_an_elastic_job_grows_and_still_ends_on_time():
    jobs = [job("other", "b", 8, "Running"), job("elastic", "a", 4, pods=4, needs=1)]
    simulation, _ = simulation_of(config(), {"a": {}, "b": {}}, jobs, {"other": 10, "elastic": 30})

    assert history(simulation, "elastic")[1:] == [
        (0, "admitted", 8),
        (10, "admitted", 16),
        (30, "finished", 0),
    ]


def test_a_preempted_job_starts_again_from_the_beginning():
    jobs = [job("low", "a", 16), job("urgent", "a", 16, at=10, priority="high")]
    setup = config(evicts="preempt,")
    simulation, _ = simulation_of(setup, {"a": {}}, jobs, {"low": 60, "urgent": 5})

    steps = [step for step in history(simulation, "low") if step[1] != "reserved"]

    assert steps == [
        (0, "admitted", 16),
        (10, "pending", 0, "preempt", "urgent"),
        (15, "admitted", 16),
        (75, "finished", 0),
    ]


def test_proportion_gives_a_queue_more_once_the_other_asks_for_nothing():
    """With weights of 1 and 3, `a` deserves 4 of the 16 GPUs while `b` asks for 12 or more."""
    jobs = [job("light", "a", 1, pods=16, needs=1), job("heavy", "b", 1, pods=16, needs=1)]
    queues = {"a": {"weight": 1}, "b": {"weight": 3}}
    simulation, _ = simulation_of(config("proportion"), queues, jobs, {"light": 60, "heavy": 20})

    assert history(simulation, "light")[1:3] == [(0, "admitted", 4), (20, "admitted", 16)]


def test_a_paused_queue_starts_its_job_when_it_is_resumed():
    simulation, cluster_state = simulation_of(config(), {"a": {}}, [job("w", "a", 2)], {"w": 10})
    queue = cluster_state.queues[QueueKey(Level.CLUSTER_QUEUE, "a")]

    simulation.scheduler.apply(ProposedChange({queue.key: replace(queue, is_paused=True)}))
    assert history(simulation, "w", until=45) == []

    simulation.scheduler.apply(ProposedChange({queue.key: queue}))
    assert history(simulation, "w")[1:] == [(45, "admitted", 2), (55, "finished", 0)]


def test_a_job_in_a_parent_queue_stalls_all_others_until_it_is_deleted():
    queues = {"top": {}, "a": {"parent": "top"}}
    jobs = [job("stray", "top", 1), job("w", "a", 1, at=1)]
    simulation, _ = simulation_of(config(), queues, jobs, {"stray": 1, "w": 10})
    assert history(simulation, "w", until=20) == []

    simulation.delete("stray")

    assert history(simulation, "w")[1:] == [(20, "admitted", 1), (30, "finished", 0)]


@pytest.mark.parametrize(
    ("first_tier", "steps"),
    [
        (["gang"], [(10, "admitted", 16)]),
        ([], [(0, "reserved", 8, GPU), (10, "admitted", 16)]),
    ],
)
def test_only_the_gang_plugin_makes_pods_wait_for_each_other(first_tier, steps):
    jobs = [job("other", "a", 8, "Running"), job("gang", "a", 4, pods=4)]
    setup = config(first_tier=first_tier)
    simulation, _ = simulation_of(setup, {"a": {}}, jobs, {"other": 10, "gang": 30})

    assert [step for step in history(simulation, "gang") if step[2]] == steps


@pytest.mark.parametrize(("first_tier", "start"), [(["gang"], 5), (["priority"], 5), ([], 60)])
def test_nothing_is_reclaimed_without_the_gang_or_the_priority_plugin(first_tier, start):
    """Without either, `JobStarving` is false for every job."""
    jobs = [job("borrower", "b", 16, "Running"), job("owed", "a", 8, at=5)]
    setup = config(evicts="reclaim,", first_tier=first_tier)
    queues = {"a": {"deserved": 8}, "b": {"deserved": 8}}
    simulation, _ = simulation_of(setup, queues, jobs, {"borrower": 60, "owed": 10})

    assert (start, "admitted", 8) in history(simulation, "owed")


@pytest.mark.parametrize(("first_tier", "most"), [(["priority", "gang"], 8), (["priority"], 16)])
def test_the_priority_plugin_alone_also_preempts_for_pods_above_the_minimum(first_tier, most):
    elastic = job("elastic", "a", 8, pods=2, needs=1, priority="high")
    setup = config(evicts="preempt,", first_tier=first_tier)
    jobs = [job("low", "a", 8, "Running"), elastic]
    simulation, _ = simulation_of(setup, {"a": {}}, jobs, {"low": 60, "elastic": 10})

    assert max(step[2] for step in history(simulation, "elastic")) == most


def test_nothing_is_kept_of_jobs_that_have_gone():
    def count_objects():
        gc.collect()
        return Counter(type(kept) for kept in gc.get_objects() if type(kept) in (GangSpec, JobInfo))

    jobs = [job(f"w{pods}", "a", 1, pods=pods, needs=1) for pods in range(1, 31)]
    simulation, _ = simulation_of(config(), {"a": {"capability": 0}}, [], {})
    _, workloads = parse_cluster(cluster_objects([config()], {"a": {}}, *jobs))
    before = count_objects()

    for workload in workloads.values():
        simulation.scheduler.submit(workload)
        assert simulation.scheduler.schedule(START) == []
        simulation.delete(workload.uid)

    assert count_objects() <= before
