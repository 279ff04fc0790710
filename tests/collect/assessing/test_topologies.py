"""Checks which queues a poll assesses again when the room in a topology changes."""

import pytest

from dashboard.collect.assessing import queues
from tests.support import builders as b
from tests.support.fake_cluster import FakeCluster
from tests.support.nodes import pod
from tests.support.topology import placed, pool, queue_on, racked, two_racks, waits
from tests.support.waiting import column

HOLDER = placed("holder", 5, ["a1"], "twins", "twin", namespace="twins")


@pytest.fixture
def cluster(db, settings, tmp_path):
    """Each queue is a tree. cq waits for room on a1, far for room on c1, and poor for quota."""
    objects = [
        *two_racks(racked("a1"), racked("c1", pool="a100")),
        *(pool("a100"), pool("twin", "h100")),
        *queue_on("twins", namespace="twins", flavors={"twin": 8}),
        *queue_on("far", namespace="far", flavors={"a100": 32}),
        *queue_on("poor", namespace="poor", flavors={"h100": 4}),
        HOLDER,
        waits("for-room", 4),
        placed("far-holder", 8, ["c1"], "far", "a100", namespace="far"),
        waits("for-other-room", 4, namespace="far"),
        placed("poor-holder", 1, ["a1"], "poor", namespace="poor"),
        waits("for-quota", 4, namespace="poor"),
    ]
    with FakeCluster(objects) as fake:
        settings.KUBECONFIG = str(fake.write_kubeconfig(tmp_path))
        settings.SERVED_CONTEXTS = ["prod"]
        fake.settle()
        yield fake


@pytest.fixture
def assessed(cluster, monkeypatch):
    names, assess = set(), queues._assess

    def note_assessment(scope, affected):
        names.update(affected.cluster_queues or ["all"])
        return assess(scope, affected)

    monkeypatch.setattr(queues, "_assess", note_assessment)
    return names


def test_a_job_that_ends_in_another_tree_and_flavor_frees_room(cluster, assessed, admin):
    assert column(admin, "cause")["for-room"] == "topology-no-fit"
    cluster.put(HOLDER | {"status": {"conditions": [b.condition("Finished", reason="Succeeded")]}})

    cluster.poll()

    assert assessed - {""} == {"twins", "cq"}
    cluster.poll()
    assert column(admin, "cause")["for-room"] == "fits-but-not-retried"


def test_a_pod_concerns_only_the_queues_that_wait_for_room_on_its_node(cluster, assessed):
    cluster.put(pod("stray", "c1", cpu=1))

    cluster.poll()

    assert assessed == {"far"}


def test_a_job_that_only_comes_to_wait_concerns_no_other_tree(cluster, assessed):
    cluster.put(waits("new", 8, namespace="twins"))

    cluster.poll()

    assert assessed - {""} == {"twins"}
