"""Makes a second cluster a MultiKueue worker of the first, and polls both."""

from contextlib import ExitStack

import pytest

from tests.live.client import QueuedeckClient
from tests.live.kueue.controller import GROUP, SYSTEM_NAMESPACE, Kueue, gpus, maximum_in
from tests.live.sandbox import Sandbox
from tests.support.builders import GPU
from tests.support.processes import Installation, until


@pytest.fixture(scope="module")
def queuedeck(kubernetes, kubeconfig, worker_kubernetes, worker_kubeconfig, tmp_path_factory):
    """Poll both clusters, but not their nodes. The worker has another name than in MultiKueue."""
    with Sandbox(kubernetes) as manager, Sandbox(worker_kubernetes) as worker:
        hub = manager.kubeconfig_without_nodes(kubeconfig, tmp_path_factory.mktemp("hub"))
        edge = worker.kubeconfig_without_nodes(worker_kubeconfig, tmp_path_factory.mktemp("edge"))
        installation = Installation(
            tmp_path_factory.mktemp("multikueue"),
            QUEUEDECK_KUBECONFIGS=f"edge={edge},hub={hub}",
            QUEUEDECK_POLL_SECONDS=1,
        )
        with QueuedeckClient.serving(installation) as queuedeck:
            yield queuedeck


@pytest.fixture
def worker(kueue, worker_kubernetes, worker_kubeconfig):
    """Give the manager a queue of 8 GPUs, which dispatches to a worker's queue of 4."""
    name, manager = kueue.unique("worker"), kueue.sandbox
    with ExitStack() as stack:
        worker = Kueue(
            stack.enter_context(Sandbox(worker_kubernetes, kueue.namespace)), kueue.queuedeck
        )
        worker.queue("main", gpus(4))
        secret = {"kubeconfig": worker_kubeconfig.read_text()}
        manager.create("v1", "Secret", name, namespace=SYSTEM_NAMESPACE, stringData=secret)
        source = {"kubeConfig": {"locationType": "Secret", "location": name}}
        spec = source if kueue.is_v1beta1 else {"clusterSource": source}
        manager.create(kueue.api, "MultiKueueCluster", name, spec=spec)
        manager.create(kueue.api, "MultiKueueConfig", name, spec={"clusters": [name]})
        parameters = {"apiGroup": GROUP, "kind": "MultiKueueConfig", "name": name}
        spec = {"controllerName": f"{GROUP}/multikueue", "parameters": parameters}
        manager.create(kueue.api, "AdmissionCheck", name, spec=spec)
        kueue.queue("main", gpus(8), check="worker")
        until(lambda: is_active(kueue, "ClusterQueue", "main"))
        yield worker
        # The worker's queue goes only once it is empty, and the manager would copy its jobs again.
        for cluster in (kueue, worker):
            for version, kind in [("batch/v1", "Job"), (cluster.api, "Workload")]:
                for left in cluster.sandbox.list(version, kind):
                    cluster.sandbox.delete(version, kind, left["metadata"]["name"])


def is_active(kueue, kind, name):
    status = kueue.sandbox.get(kueue.api, kind, kueue.unique(name)).get("status", {})
    return any(
        (condition["type"], condition["status"]) == ("Active", "True")
        for condition in status.get("conditions", ())
    )


def test_a_job_is_listed_and_counted_once_with_its_workers_cause(kueue, worker):
    for job, size in [("runs", 2), ("waits", 3)]:
        kueue.start(job, "main", size)
        until(lambda job=job: job in worker.workloads())
        worker.rest()
    assert kueue.rest() == {"runs": ("admitted", 0), "waits": ("reserved", 0)}
    assert "insufficient unused quota" in worker.message("waits")

    rows = kueue.queuedeck.rows("workloads", namespace=kueue.namespace)
    listed = [
        (row["job"]["name"], row["cluster"], row["worker_cluster"], row["cause"]) for row in rows
    ]
    assert sorted(listed) == [
        ("runs", "hub", kueue.unique("worker"), None),
        ("waits", "hub", None, "quota-exhausted"),
    ]
    page = kueue.queuedeck.get(kueue.our_jobs()["waits"]["url"])
    assert [copy["cluster"] for copy in page["copies"]] == ["edge"]
    assert page["explanation"]["obstacles"][0]["cause"] == "quota-exhausted"
    clusters = {row["name"]: row for row in kueue.queuedeck.rows("clusters")}
    assert (clusters["hub"]["admitted"], clusters["edge"]["admitted"]) == (0, 1)

    question = {"namespace": kueue.namespace, "local_queue": "main", "requests": {GPU: 1}}
    told = kueue.queuedeck.fit(cluster="hub", **question)
    assert told["outcome"] == "waits"
    assert any("edge: Starts now" in note for note in told["notes"])

    worker.finish("runs")
    until(lambda: worker.pods("waits"))
    assert kueue.rest()["waits"].state == "admitted"
    assert kueue.our_jobs()["waits"]["worker_cluster"] == kueue.unique("worker")


def test_a_job_that_no_worker_can_ever_hold_is_blocked(kueue, worker):
    kueue.start("huge", "main", 6)
    assert maximum_in(until(lambda: worker.workloads() and worker.message("huge"))) == 4
    kueue.rest()

    job = kueue.our_jobs()["huge"]

    assert (job["cluster"], job["cause"], job["blocked"]) == ("hub", "exceeds-maximum", True)


def test_a_disconnected_worker_is_shown(kueue, worker):
    name = kueue.unique("worker")
    kueue.start("runs", "main")
    until(lambda: worker.pods("runs"))
    kueue.rest()
    assert kueue.queuedeck.get(kueue.our_jobs()["runs"]["url"])["worker_warning"] is None

    kueue.sandbox.delete("v1", "Secret", name, SYSTEM_NAMESPACE)
    until(lambda: not is_active(kueue, "MultiKueueCluster", "worker"))
    kueue.rest()

    queue = kueue.queuedeck.row("cluster-queues", cluster="hub", name=kueue.unique("main"))
    assert [(entry["name"], entry["connected"]) for entry in queue["workers"]] == [(name, False)]
    assert name in kueue.queuedeck.get(kueue.our_jobs()["runs"]["url"])["worker_warning"]
    findings = kueue.queuedeck.rows("findings", search=kueue.namespace)
    assert "worker-disconnected" in {finding["rule"] for finding in findings}
