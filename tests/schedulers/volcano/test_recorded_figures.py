"""Our figures against what the real Volcano reported, on every recorded step."""

from collections import Counter

import pytest
from kubernetes.utils import parse_quantity

from dashboard.models import UnreadableObject
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.dumps import comparable, minute, rows
from tests.support.history import Then, everything

COUNTED_AS = {
    "Pending": "pending",
    "Inqueue": "reserved",
    "Running": "admitted",
    "Unknown": "admitted",
}
# Each resource's part of a gauge's name, and how many of the gauge's units make one of ours.
GAUGES = {
    "cpu": ("milli_cpu", 1000),
    "memory": ("memory_bytes", 1),
    GPU: (f'scalar_resources{{resource="{GPU}"}}', 1000),
}
SCENARIOS = sorted({step.partition("/")[0] for step in v.STEPS})


def queues(client):
    found = {}
    for row in rows(client, "cohorts") + rows(client, "cluster-queues"):
        found[row["name"]] = row | {"quotas": {each["resource"]: each for each in row["quotas"]}}
    return found


def of_kind(step, kind):
    return {each["metadata"]["name"]: each for each in v.objects_of(step) if each["kind"] == kind}


def is_paused(queue):
    return queue["spec"].get("capability", {}).get("cpu") == "1m"


def check_counts(step, client):
    parents = {name: each["spec"].get("parent") for name, each in of_kind(step, "Queue").items()}
    expected = Counter()
    for group in v.truth_of(step)["podGroups"].values():
        name = group["queue"]
        while name in parents:
            expected[name, COUNTED_AS.get(group["phase"])] += 1
            name = parents[name]
    ours = queues(client)
    assert ours.keys() == parents.keys()
    for name, row in ours.items():
        for count in ("pending", "reserved", "admitted"):
            assert row[count] == expected[name, count], (name, count)


def check_status(step, client):
    ours = queues(client)
    for name, theirs in of_kind(step, "Queue").items():
        row, allocated = ours[name], theirs["status"].get("allocated")
        state = "paused" if is_paused(theirs) else theirs["status"]["state"].lower()
        assert row["state"] == state, name
        assert row["quotas"].keys() >= {"cpu", "memory", *(allocated or ())}
        for resource, quota in row["quotas"].items():
            amount = allocated and float(parse_quantity(allocated.get(resource, 0)))
            assert quota["allocated"] == amount, (name, resource)


def check_workloads(step, client):
    truth = v.truth_of(step)
    ours = [row for row in rows(client, "workloads") if not row["deleted_at"]]
    by_group = {f"{row['namespace']}/{row['pod_group']}": row for row in ours if row["pod_group"]}
    assert by_group.keys() == truth["podGroups"].keys()
    for name, group in truth["podGroups"].items():
        state = COUNTED_AS.get(group["phase"], "finished")
        assert (by_group[name]["state"], by_group[name]["cluster_queue"]) == (state, group["queue"])
    vcjobs = {
        f"{row['namespace']}/{row['name']}": row["state"] == "finished"
        for row in ours
        if row["job_group"] == "batch.volcano.sh"
    }
    assert vcjobs == {
        name: phase in ("Completed", "Failed") for name, phase in truth["jobPhases"].items()
    }


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_counts_allocation_and_state_are_volcanos_own(viewer, scenario):
    """Each step follows the one before, as polls would, and equals that step loaded alone."""
    for number, step in enumerate(each for each in v.STEPS if each.startswith(f"{scenario}/")):
        v.load_step(step, at=minute(number))

        check_counts(step, viewer)
        check_status(step, viewer)
        check_workloads(step, viewer)
        assert not UnreadableObject.objects.exists()

        alone = v.load_step(step, cluster="alone")
        assert comparable(viewer, "alone") == comparable(viewer, "prod"), step
        alone.delete()


@pytest.mark.parametrize("scenario", [each for each in SCENARIOS if not each.startswith("old")])
def test_the_real_cap_and_deserved_are_those_of_the_schedulers_gauges(viewer, scenario):
    compared = 0
    for number, step in enumerate(each for each in v.STEPS if each.startswith(f"{scenario}/")):
        v.load_step(step, at=minute(number))
        truth, ours, nodes = v.truth_of(step), queues(viewer), of_kind(step, "Node").values()
        is_capacity = "name: capacity" in truth["schedulerConfig"]
        for name, row in ours.items():
            if is_paused(of_kind(step, "Queue")[name]):
                continue  # Its gauges have the pausing caps, and we show the saved quota.
            gauges = truth["schedulerMetrics"].get(name, {})
            for resource in GAUGES.keys() & row["quotas"].keys():
                quota, (gauge, unit) = row["quotas"][resource], GAUGES[resource]
                total = sum(
                    parse_quantity(each["status"]["allocatable"].get(resource, 0)) for each in nodes
                )
                if (cap := gauges.get(f"volcano_queue_real_capacity_{gauge}")) is not None:
                    assert quota["maximum"] == min(cap / unit, total), (step, name, resource)
                    compared += 1
                if not is_capacity:
                    assert (quota["nominal"], quota["borrowed"]) == (None, None)
                    compared += 1
                elif quota["nominal"] is not None:
                    deserved = gauges.get(f"volcano_queue_deserved_{gauge}", 0) / unit
                    assert quota["nominal"] == deserved, (step, name, resource)
    assert compared


def test_borrowed_is_what_the_recording_was_set_up_to_show(viewer):
    """nlp holds 16 GPUs against 8 deserved, and its parent research 18 against 16."""
    v.load_step("hierarchy/02-borrowing")

    ours = queues(viewer)

    assert [ours[name]["quotas"][GPU]["borrowed"] for name in ("nlp", "research")] == [8, 2]


def test_a_paused_queue_shows_the_quota_that_the_scheduler_has_once_it_is_resumed(viewer):
    v.load_step("pause-hierarchy/01-leaf-paused")
    gauges = v.truth_of("pause-hierarchy/02-resumed")["schedulerMetrics"]["maps"]

    quotas = queues(viewer)["maps"]["quotas"]

    for resource, (gauge, unit) in GAUGES.items():
        assert quotas[resource]["nominal"] == gauges[f"volcano_queue_deserved_{gauge}"] / unit
    assert quotas["cpu"]["maximum"] == gauges["volcano_queue_real_capacity_milli_cpu"] / 1000


@pytest.mark.parametrize("scenario", ["hierarchy", "waiting"])
def test_each_step_of_a_volcano_scenario_comes_back(admin, scenario):
    seen = []
    for place, step in enumerate(each for each in v.STEPS if each.startswith(f"{scenario}/")):
        v.load_step(step, at=minute(place))
        seen.append((step, everything(admin)))

    assert len(seen) > 3
    for place, (step, shown) in enumerate(seen):
        then = Then(admin, minute(place + 0.5))
        for check in check_counts, check_status, check_workloads:
            check(step, then)
        assert everything(then) == shown, step
