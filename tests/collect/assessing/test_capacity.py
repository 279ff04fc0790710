"""Polls correct the capacity rows by what has changed, and arrive where a load of all would."""

import random

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.collect.assessing.capacity import _CapacitySums
from dashboard.models import Capacity, CapacityRevision
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.capacity import figures, gpu_job, gpu_node, queues
from tests.support.dumps import load, rows
from tests.support.fake_cluster import FakeCluster, refuse
from tests.support.nodes import pod, taint


@pytest.fixture
def served(db, settings, tmp_path):
    nodes = [gpu_node(f"n{number}", cordoned=number == 2) for number in range(6)]
    with FakeCluster([*queues(), *nodes]) as cluster:
        settings.KUBECONFIG = str(cluster.write_kubeconfig(tmp_path))
        settings.SERVED_CONTEXTS = ["prod"]
        cluster.nodes = nodes
        cluster.settle()
        yield cluster


@pytest.fixture
def full_sums(monkeypatch):
    """Give a list that gains an entry whenever a poll adds up all the nodes."""
    calls, afresh = [], _CapacitySums.afresh
    monkeypatch.setattr(_CapacitySums, "afresh", lambda sums: calls.append(1) or afresh(sums))
    return calls


def records(cluster):
    return dict(Capacity.objects.filter(cluster__name=cluster).values_list("name", "record"))


def test_after_any_changes_of_pods_the_rows_are_those_of_a_load(served, full_sums):
    chance, pods, corrected = random.Random(1), {}, 0
    for step in range(25):
        name = f"p{chance.randrange(9)}"
        if name in pods:
            ended = pods.pop(name)
            served.put(ended | {"status": {"phase": "Succeeded"}})
        else:
            node, cpu = f"n{chance.randrange(6)}", chance.choice([1, 20, 62])
            pods[name] = pod(f"{name}-{step}", node, chance.randrange(6), cpu=cpu)
            served.put(pods[name])
        full_sums.clear()
        served.poll()
        corrected += not full_sums
        load(*queues(), *served.nodes, *pods.values(), pod("unbound"), cluster="loaded")

        assert records("prod") == records("loaded")
    assert 10 < corrected < 25


def test_a_new_job_and_its_pod_do_not_have_all_nodes_read(viewer, served, full_sums):
    job = gpu_job("train", 3)
    served.put(job, pod("train-0", "n0", 3, workload=job))

    served.poll()

    assert figures(viewer, "allocated", "requested", "outside_queues", "free") == (3, 3, 0, 37)
    assert full_sums == []


def test_a_quiet_poll_does_not_look_at_capacity(served):
    revisions = CapacityRevision.objects.count()

    with CaptureQueriesContext(connection) as queries:
        served.poll()

    assert [query["sql"] for query in queries if "capacity" in query["sql"]] == []
    assert CapacityRevision.objects.count() == revisions > 0


def test_a_taint_counts_as_a_pools_from_the_first_job_that_tolerates_it(viewer, served):
    served.put(gpu_node("n0", taints=[taint("dedicated", "ml")]))
    served.poll()
    before = figures(viewer, "usable")
    spec = {"tolerations": [{"key": "dedicated", "value": "ml"}]}

    served.put(gpu_job("pooled", 1, admitted=False, pod=spec))
    served.poll()
    during = figures(viewer, "usable")
    served.put(gpu_job("pooled", 1, pod=spec, conditions=[b.condition("Finished")]))
    served.put(gpu_node("n1", labels={"new": "label"}))
    served.poll()

    assert (before, during, figures(viewer, "usable")) == ((32,), (40,), (40,))


def test_a_finding_about_taints_ends_with_the_first_job_that_tolerates_one(viewer, served):
    served.put(
        *(gpu_node(f"n{number}", taints=[taint("team", str(number))]) for number in range(6))
    )
    served.settle()
    (before,) = rows(viewer, "findings", rule="nodes-unavailable", name="h100")
    served.poll()
    spec = {"tolerations": [{"key": "team", "value": "0"}]}

    served.put(gpu_job("pooled", 1, admitted=False, pod=spec))
    served.poll()

    assert "Of 6 nodes, 6 are tainted against" in before["message"]
    assert rows(viewer, "findings", rule="nodes-unavailable", name="h100") == []


def test_the_pods_of_a_scheduler_that_cannot_be_read_are_not_outside_queues(
    viewer, settings, tmp_path
):
    group = v.pod_group("train", "team")
    objects = [*queues(), gpu_node("n0"), v.queue("team"), v.config_map()]
    with FakeCluster(objects, ("kueue", "volcano")) as served:
        settings.KUBECONFIG = str(served.write_kubeconfig(tmp_path))
        settings.SERVED_CONTEXTS = ["prod"]
        served.settle()
        served.faults["/podgroups"] = refuse(403)
        served.put(group, pod("train-0", "n0", 3, workload=group))
        served.settle()
        during = figures(viewer, "requested", "outside_queues")
        found = rows(viewer, "findings", rule="gpus-outside-queues")
        served.faults.clear()
        served.poll()

    assert (during, found) == ((3, None), [])
    assert figures(viewer, "requested", "outside_queues") == (3, 0)


def test_a_finding_about_pods_stands_while_they_cannot_be_read(viewer, served):
    served.put(pod("stray", "n0", 2))
    served.settle()

    served.faults["/pods"] = refuse(400)
    served.put(pod("other", "n0"))
    served.poll()

    assert figures(viewer, "requested") == (None,)
    assert len(rows(viewer, "findings", rule="gpus-outside-queues")) == 1
