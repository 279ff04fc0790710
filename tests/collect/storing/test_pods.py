"""Polls store nodes and pods once for both schedulers, and only what matters of them."""

from decimal import Decimal
from unittest.mock import Mock

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dashboard.collect.assessing import queues
from dashboard.collect.poll import poll
from dashboard.models import Cluster, Finding, Node, Pod, UnreadableObject
from dashboard.models.nodes import cluster_nodes, pods_of_workloads, why_unknown
from tests.support import builders as b
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.dumps import load, rows_written
from tests.support.fake_cluster import FakeCluster, refuse

TRAINING = b.workload("train", admitted_in="main")


@pytest.fixture
def cluster(db, settings, tmp_path):
    objects = [
        b.flavor(),
        b.cluster_queue("main", b.quota(8)),
        b.local_queue("ours", "main", "main"),
    ]
    objects += [TRAINING, v.queue("team"), n.node("a"), n.node("b")]
    objects += [n.pod("train-0", "a", 4, workload=TRAINING), n.pod("notebook", "a", 1)]
    with FakeCluster(objects, ("kueue", "volcano")) as fake:
        settings.KUBECONFIG = str(fake.write_kubeconfig(tmp_path))
        yield fake


def gpus_on(name):
    usage = Node.objects.get(name=name).usage
    return usage.requested.get(b.GPU, 0), usage.outside_queues.get(b.GPU, 0)


def reasons(cluster):
    return {why_unknown(installation) for installation in cluster.installations}


def test_both_schedulers_share_one_list_of_nodes_and_of_pods(cluster):
    polled = cluster.poll()

    assert len(cluster.asked("/nodes?limit=500")) == len(cluster.asked("/pods?limit=500")) == 1
    assert (polled.schedulers, reasons(polled)) == (["kueue", "volcano"], {""})
    assert (gpus_on("a"), gpus_on("b")) == ((5, 1), (0, 0))


def test_heartbeats_and_other_news_that_is_not_kept_write_nothing(cluster):
    cluster.settle()
    node, pod = n.node("a"), n.pod("train-0", "a", 4, workload=TRAINING, labels={"step": "9"})
    node["status"]["conditions"][0]["lastHeartbeatTime"] = "2026-03-01T09:00:00Z"
    pod["status"] |= {"podIP": "10.0.0.7", "containerStatuses": [{"name": "main", "ready": True}]}
    cluster.put(node, pod)

    with rows_written() as tables:
        cluster.poll()

    assert set(tables) == {"dashboard_cluster"}


def test_a_quiet_poll_reads_no_node_and_no_pod(cluster):
    cluster.settle()

    with CaptureQueriesContext(connection) as queries:
        cluster.poll()

    assert queries
    tables = '"dashboard_node"', '"dashboard_pod"'
    assert not [query for query in queries if any(table in query["sql"] for table in tables)]


def test_a_pod_that_ends_reassesses_no_queue_and_scans_no_table_of_pods(cluster, monkeypatch):
    cluster.settle()
    monkeypatch.setattr(queues, "_assess", assess := Mock(wraps=queues._assess))
    cluster.put(n.pod("train-0", "a", 4, workload=TRAINING, phase="Succeeded"))

    with CaptureQueriesContext(connection) as queries:
        cluster.poll()
        list(pods_of_workloads([1], ["one", "other"]))

    assert (gpus_on("a"), assess.called) == ((1, 1), False)
    of_pods = [query["sql"] for query in queries if 'FROM "dashboard_pod"' in query["sql"]]
    with connection.cursor() as cursor:
        steps = [row[3] for sql in of_pods for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}")]
    reads = [step for step in steps if "dashboard_pod " in f"{step} "]
    assert reads
    assert not [step for step in reads if step.startswith("SCAN") or "(cluster_id=?)" in step]


def test_a_pod_that_keeps_its_owners_costs_no_search_for_its_workload(cluster):
    cluster.settle()
    cluster.put(n.pod("train-0", "a", 4, workload=TRAINING, ready=False))

    with CaptureQueriesContext(connection) as queries:
        cluster.poll()

    assert not [query for query in queries if '"job_name" IN' in query["sql"]]
    pod = Pod.objects.get(name="train-0")
    assert (pod.is_ready, pod.workload_uid) == (False, TRAINING["metadata"]["uid"])


def test_a_pod_that_ends_or_is_made_again_elsewhere_frees_its_node(cluster):
    cluster.poll()
    cluster.store.delete(n.pod("notebook", "a", 1))
    again = n.pod("notebook", "b", 2)
    again["metadata"]["uid"] = "another"
    cluster.put(again, n.pod("train-0", "a", 4, workload=TRAINING, phase="Succeeded"))

    cluster.poll()

    assert (gpus_on("a"), gpus_on("b"), Pod.objects.count()) == ((0, 0), (2, 2), 1)


def test_pods_that_were_bound_before_their_node_was_read_count_on_it(cluster):
    cluster.put(n.pod("early", "c", 3))
    cluster.poll()
    cluster.put(n.node("c"))

    cluster.poll()

    assert gpus_on("c") == (3, 3)


def test_unparsable_nodes_and_pods_are_named_and_keep_their_last_state(cluster):
    cluster.poll()
    cluster.put(n.node("a", cpu="many"), n.pod("notebook", "a", "some"))

    assert cluster.poll().error == ""

    assert set(UnreadableObject.objects.values_list("name", flat=True)) == {"a", "notebook"}
    assert (Node.objects.get(name="a").record.allocatable["cpu"], gpus_on("a")) == (64, (5, 1))


def test_pods_go_with_the_right_to_read_them_and_come_back_with_it(cluster):
    cluster.poll()
    cluster.faults["/pods?"] = refuse(403)

    polled = cluster.poll()

    assert (polled.error, Pod.objects.count(), gpus_on("a")) == ("", 0, (0, 0))
    assert not any("pods" in warning for warning in polled.warnings)
    (reason,) = reasons(polled)
    assert "may not read them" in reason
    assert "`readPods=true`" in reason
    cluster.faults.clear()
    assert (reasons(cluster.poll()), gpus_on("a")) == ({""}, (5, 1))


def test_a_passing_fault_leaves_pods_unknown_but_needs_no_new_list(cluster):
    cluster.poll()
    cluster.faults["/pods?"] = refuse(400)
    assert not cluster_nodes(cluster.poll().installations[0]).knows_pods
    cluster.faults.clear()

    assert reasons(cluster.poll()) == {""}
    assert len(cluster.asked("/pods?limit=500")) == 1


def test_the_right_to_list_without_the_right_to_watch_reads_no_pod(cluster):
    cluster.faults["/pods?watch"] = refuse(403)
    cluster.settle()

    with rows_written() as tables:
        cluster.poll()

    assert (cluster.asked("/pods?limit"), set(tables)) == ([], {"dashboard_cluster"})


def test_the_setting_deletes_the_pods_and_asks_for_none(cluster, settings):
    cluster.poll()
    settings.READ_PODS = {"": "true", "prod": "false"}
    cluster.requests.clear()

    (reason,) = reasons(cluster.poll())

    assert (cluster.asked("/pods"), Pod.objects.count()) == ([], 0)
    assert "switched off. Set the chart's value `readPods=true`" in reason


def test_one_namespace_has_its_own_pods_and_no_nodes(cluster):
    cluster.put(n.pod("other", "a", 1, namespace="theirs"))
    Cluster.objects.create(name="prod", context="prod", namespace="ours")

    poll(polled := Cluster.objects.get())

    assert set(Pod.objects.values_list("name", flat=True)) == {"train-0", "notebook"}
    assert reasons(polled) == {"Nodes are unknown, since only the namespace ours is read."}
    assert not cluster.asked("/nodes") + cluster.asked("/resourceclaims")


def test_nothing_of_a_pods_env_commands_or_annotations_is_stored(cluster):
    pod = n.pod("secretive", "a", annotations={"note": "hunter2"}, labels={"note": "hunter2"})
    pod["spec"]["containers"][0] |= {
        "env": [{"name": "A", "value": "hunter2"}],
        "args": ["hunter2"],
    }
    cluster.put(pod)

    cluster.poll()

    stored = str(list(Pod.objects.values()))
    assert ("secretive" in stored, "hunter2" in stored) == (True, False)


def container(name, cpu, **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **fields}


def has(cpu):
    return {"containerStatuses": [container("main", cpu, allocatedResources={"cpu": cpu})]}


SIDECAR = container("proxy", "1", restartPolicy="Always")
INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("spec", "status", "cpu"),
    [
        ({"initContainers": [SIDECAR]}, {}, "3"),
        ({"initContainers": [SIDECAR, container("setup", "4")]}, {}, "5"),
        ({"initContainers": [container("setup", "4"), SIDECAR]}, {}, "4"),
        ({"overhead": {"cpu": "250m"}}, {}, "2.25"),
        ({"resources": {"requests": {"cpu": "6"}}, "overhead": {"cpu": "1"}}, {}, "7"),
        ({"resources": {"requests": {"cpu": "6"}}}, {"resources": {"requests": {"cpu": "9"}}}, "9"),
        ({}, has("3"), "3"),  # It is shrinking.
        ({}, has("1"), "2"),  # It is growing.
        ({}, has("1") | {"conditions": INFEASIBLE}, "1"),
        ({"containers": [container("main", "0.0001")]}, {}, "0.001"),
    ],
)
def test_a_pod_of_two_cpus_counts_as_kube_scheduler_counts_it(spec, status, cpu):
    pod = n.pod("one", "a", cpu=2, spec=spec)
    pod["status"] |= status

    load(b.flavor(), n.node("a"), pod)

    assert Node.objects.get().usage.requested == {"cpu": Decimal(cpu), "pods": 1}


def test_gpus_that_a_new_pod_takes_outside_any_queue_are_found(fake):
    fake.put(n.node("a"))
    fake.settle()
    fake.put(n.pod("notebook", "a", 4))

    fake.settle()

    assert Finding.objects.filter(rule="gpus-outside-queues").exists()
