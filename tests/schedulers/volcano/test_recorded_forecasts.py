"""The forecast from the step before, against what the real Volcano then did."""

import json

import pytest
from msgspec.structs import replace

from dashboard.models import Queue, Workload
from dashboard.schedulers.volcano.parsing.queues import parse_queue
from tests.support import volcano as v
from tests.support.dumps import load
from tests.support.forecasts import named, simulate

pytestmark = pytest.mark.django_db

STAGES = {"Pending": 0, "Inqueue": 1, "Running": 2, "Unknown": 2, "Completed": 2}
# The steps with a change that we offer. Where more happened, each says which of the jobs that
# moved are therefore beyond the forecast.
ACTED = {
    "close-open/02": {},
    "close-open/05": {},
    "close-open/06": {},
    "close-open/07": {},
    "close-open/08": {},
    "edit-while-closing/02": {},
    "edit-while-closing/03": {},
    "old-v1.5.1/02": {},
    "old-v1.5.1/04": {"reports/first-in": "another job finished"},
    "old-v1.5.1/05": {},
    "old-v1.5.1/06": {},
    "pause/03": {},
    "pause/05": {},
    "pause-hierarchy/02": {},
    "pause-preempt/02": {},
    "pause-preempt/04": {},
    "priority/02": {},
    "stale-events/02": {},
    "weights/05": {"analytics/backfill-2025": "another job of its queue finished"},
}


def steps(prefix):
    (index,) = (number for number, step in enumerate(v.STEPS) if step.startswith(prefix))
    return v.STEPS[index - 1], v.STEPS[index]


def of_kind(step, kind):
    return {
        manifest["metadata"]["uid"]: manifest
        for manifest in v.objects_of(step)
        if manifest["kind"] == kind
    }


def job_of(group):
    metadata = group["metadata"]
    owners = [owner for owner in metadata.get("ownerReferences", ()) if owner["kind"] == "Job"]
    return f"{metadata['namespace']}/{(owners or [metadata])[0]['name']}"


def what_happened(before, after):
    """Only an Event tells of a pod that was evicted and has started again."""
    old, new = of_kind(before, "PodGroup"), of_kind(after, "PodGroup")
    starts = {
        job_of(old[uid])
        for uid in old.keys() & new.keys()
        if STAGES[new[uid]["status"]["phase"]] > STAGES[old[uid]["status"]["phase"]]
    }
    return starts, {job_of(old[uid]) for uid in old.keys() & evicted(after) - evicted(before)}


def evicted(step):
    events = v.truth_of(step)["events"]
    return {event["involvedObject"]["uid"] for event in events if event["reason"] == "Evict"}


def forecast_for(after):
    """Changes the stored state's quotas, states and priorities to those of that step."""
    stored = {row.name: row.record for row in Queue.objects.all()}
    queues = []
    for manifest in of_kind(after, "Queue").values():
        new = parse_queue(json.dumps(manifest).encode())
        if old := stored.get(new.name):
            reported = replace(old.reported, state=new.reported.state)
            if (new := replace(new, level=old.level, reported=reported)) != old:
                queues.append(new)
    values = {
        manifest["metadata"]["name"]: manifest["value"]
        for manifest in of_kind(after, "PriorityClass").values()
    }
    classes = dict(Workload.objects.values_list("uid", "priority_class"))
    priorities = {
        uid: values[name]
        for uid, job in of_kind(after, "Job").items()
        if (name := job["spec"].get("priorityClassName")) and name != classes.get(uid, name)
    }
    assert queues or priorities
    return simulate(queues, priorities=priorities)


@pytest.mark.parametrize("step", ACTED)
def test_it_names_exactly_the_jobs_that_started_and_were_evicted(step):
    before, after = steps(step)
    starts, evicts = what_happened(before, after)
    v.load_step(before)

    forecast = forecast_for(after)

    assert ACTED[step].keys() <= starts
    assert named(forecast.starts) == starts - ACTED[step].keys()
    assert named(forecast.evicts) == evicts
    assert not forecast.releases


@pytest.mark.parametrize("step", ["pause-hierarchy/02", "pause-preempt/04"])
def test_the_allocation_afterwards_is_that_which_volcano_reported(step):
    before, after = steps(step)
    v.load_step(before)

    stats = {key.name: queue_stats for key, queue_stats in forecast_for(after).stats.items()}

    for manifest in of_kind(after, "Queue").values():
        theirs = parse_queue(json.dumps(manifest).encode())
        ours = {row.resource: row.allocated for row in stats[theirs.name].usage if row.allocated}
        assert ours == {row.resource: row.amount for row in theirs.reported.allocated if row.amount}


def test_reclaim_among_several_nodes_names_the_queue_but_cannot_name_the_job():
    """Volcano took a pod of rlhf-reward, on the first node that it tried. No dump says which pods
    share a node, and Volcano picks at random among nodes that are alike."""
    before, after = steps("hierarchy/04")
    v.load_step(before)

    forecast = forecast_for(after)

    assert what_happened(before, after) == (named(forecast.starts), {"nlp/rlhf-reward"})
    assert [name.partition("/")[0] for name in named(forecast.evicts)] == ["nlp"]
    assert any("depends on which pod is on which node" in caveat for caveat in forecast.caveats)


def test_a_pod_group_without_min_resources_is_a_doubt():
    before, after = steps("pause/05")
    v.load_step(before)

    forecast = forecast_for(after)

    assert any("do not say what their pods request" in caveat for caveat in forecast.caveats)


@pytest.mark.parametrize("step", [step for step in v.STEPS if step.startswith(("wai", "wei"))])
def test_with_no_change_nothing_happens(step):
    load(*v.objects_of(step))

    forecast = simulate()

    assert (forecast.starts, forecast.evicts) == ([], [])
