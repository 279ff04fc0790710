"""Checks how much a poll recomputes under Volcano when only pods have changed."""

import pytest

from dashboard.collect.assessing import pod_changes, queues
from dashboard.models import PendingQueue
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.dumps import gpus, queue, rows_written
from tests.support.fake_cluster import FakeCluster
from tests.support.volcano_pods import contended, job

LIGHT_JOB = v.pod_group("train", "light")


@pytest.fixture
def cluster(db, settings, tmp_path):
    plugins = "tiers: [{plugins: [{name: gang}, {name: overcommit}, {name: proportion}]}]"
    config = v.config_map(text=f"actions: enqueue, allocate\n{plugins}")
    objects = [config, *contended()[1:], *job("next", "idle", gpus=1, phase="Pending")]
    objects = [item for item in objects if not item["metadata"]["name"].startswith("large")]
    with FakeCluster(objects, ["volcano"]) as fake:
        settings.KUBECONFIG = str(fake.write_kubeconfig(tmp_path))
        settings.SERVED_CONTEXTS = ["prod"]
        fake.settle()
        yield fake


@pytest.fixture
def recomputed(cluster, monkeypatch):
    """Record each assessment, and the queues whose pods are summed apart from one."""
    calls, assess, read = [], queues._assess, pod_changes.read_queue_pods
    monkeypatch.setattr(queues, "_assess", lambda *given: calls.append("all") or assess(*given))
    monkeypatch.setattr(
        pod_changes,
        "read_queue_pods",
        lambda scope, names: calls.append(names) or read(scope, names),
    )
    return calls


def snapshots_after(cluster, *objects):
    cluster.put(*objects)
    with rows_written() as tables:
        cluster.poll()
    return tables.count("dashboard_queuesnapshot")


def causes_in(name):
    return [tally.cause for tally in PendingQueue.objects.get(name=name).tallies]


def test_a_pod_that_is_no_longer_ready_changes_no_queue(cluster, recomputed):
    unready = n.pod("train-0", "east", 2, workload=LIGHT_JOB, ready=False)

    assert (snapshots_after(cluster, unready), recomputed) == (0, [["light"]])


@pytest.mark.also_on_postgresql
def test_a_new_pod_moves_the_shares_and_explains_no_job(cluster, recomputed):
    assert [gpus(queue(name), "nominal") for name in ("light", "heavy")] == [(8,), (8,)]
    another = n.pod("sweep-2", gpus=2, workload=v.pod_group("sweep", "heavy"))

    assert (snapshots_after(cluster, another), recomputed) == (2, [["heavy"]])

    assert [gpus(queue(name), "nominal") for name in ("light", "heavy")] == [(6,), (10,)]


def test_a_foreign_pod_changes_what_is_available_and_reassesses_nothing(cluster, recomputed):
    assert (snapshots_after(cluster, n.pod("foreign", "west", 1)), recomputed) == (0, [])

    assert gpus(queue("idle"), "available") == (1,)


def test_foreign_pods_that_take_or_free_a_waiting_jobs_room_change_its_cause(cluster, recomputed):
    """Overcommit admits 16 * 1.2 GPUs. The queues hold 14, and the job needs 4."""
    cluster.put(*job("next", "idle", gpus=4, phase="Pending"), n.pod("small", "west", 1))
    cluster.settle()
    before = causes_in("idle")

    cluster.put(n.pod("foreign", "west", 1))
    cluster.poll()
    assert causes_in("idle") == ["cluster-overused"] != before

    cluster.put(n.pod("foreign", "west", 1, phase="Succeeded"))
    cluster.settle()
    assert causes_in("idle") == before
