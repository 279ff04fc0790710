"""Compares the preview from each recorded step with what the real Kueue did in the next."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from dashboard.domain.workloads import WorkloadState
from dashboard.models import Queue, Workload
from tests.support.dumps import rolled_back
from tests.support.forecasts import named, simulate
from tests.support.kueue import load_step, steps_of, truth_of

# The steps whose change is one of our actions, by number.
ACTIONS = {
    "03-misleading-messages": [2],
    "04-drain-leaves-quota-idle": [2, 3, 5],
    # A job was submitted in step 6 before the drain, and only waits.
    "04-stop-cluster-queue": [2, 4, 5, 6, 9],
    # So was one in step 3, to the held queue.
    "04-stop-local-queue": [2, 3, 4, 5],
    # Steps 6 and 7 change a queue's cohort and its resource groups, which no action does.
    "05-quota-change": [2, 3, 4, 5],
    # Step 11 changes the queue's preemption policy, which no action does.
    "07-priority": [2, 4, 5, 6, 7, 8, 9, 10, 12],
}


def stored():
    queues = {queue.key: queue.record for queue in Queue.objects.filter(deleted_at=None)}
    return queues, {workload.uid: workload for workload in Workload.objects.all()}


def change_between(before, after):
    (queues, work), (new_queues, new_work) = before, after
    both = [(uid, workload, new_work[uid]) for uid, workload in work.items()]
    return {
        "queues": [
            replace(old, stop_policy=new_queues[key].stop_policy, quotas=new_queues[key].quotas)
            for key, old in queues.items()
        ],
        "priorities": {uid: new.priority for uid, old, new in both if old.priority != new.priority},
        "active": {
            uid: new.state != WorkloadState.INACTIVE
            for uid, old, new in both
            if (old.state == WorkloadState.INACTIVE) != (new.state == WorkloadState.INACTIVE)
        },
    }


def holding(stats):
    return {
        key: (
            queue_stats.state,
            {
                usage.flavor_resource: (usage.nominal, usage.allocated)
                for usage in queue_stats.usage
            },
        )
        for key, queue_stats in stats.items()
    }


@pytest.mark.django_db
@pytest.mark.parametrize("scenario", ACTIONS)
def test_it_names_exactly_those_that_kueue_started_and_evicted(scenario):
    steps = steps_of(scenario)
    states, stats = [], []
    with rolled_back():
        for step in steps:
            load_step(step)
            states.append(stored())
            stats.append({q.key: q.stats for q in Queue.objects.filter(namespace="")})

    for number, (before, after) in enumerate(pairwise(states), 2):
        load_step(steps[number - 2])
        if number not in ACTIONS[scenario]:
            continue
        step = steps[number - 1]
        forecast, truth = simulate(**change_between(before, after)), truth_of(step)

        was = {str(workload): workload.state for workload in before[1].values()}
        now = {str(workload): workload.state for workload in after[1].values()}
        # Kueue also calls it an eviction when a waiting workload is deactivated.
        evicted = {e["workload"] for e in truth["evicted"] if was[e["workload"]] == "admitted"}
        released = {name for name in was if (was[name], now[name]) == ("reserved", "pending")}
        assert named(forecast.starts) == set(truth["reserved"]), step
        assert named(forecast.evicts) == evicted, step
        assert named(forecast.releases) == released, step
        at_rest = stats[number if step.endswith("draining") else number - 1]
        assert holding(forecast.stats) == holding(at_rest), step
        if len(was) == len(now):
            assert forecast.stats == {k: replace(f, causes=None) for k, f in at_rest.items()}, step
        unwoken = {name for name, why in truth["causes"].items() if why == "fits-but-not-retried"}
        if evicted:
            assert named(forecast.unwoken) == unwoken, step
