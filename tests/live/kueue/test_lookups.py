"""Tests what is asked of the cluster beside the poll: a job's pods and events, and positions."""

from tests.live.client import QueuedeckClient
from tests.live.kueue.controller import gpus
from tests.support.builders import GPU
from tests.support.processes import Installation


def test_a_pod_leads_to_its_job_whose_panel_has_kueues_events(kueue):
    kueue.queue("main", gpus(2))
    kueue.start("train", "main", pods=2)
    kueue.rest()

    found = kueue.queuedeck.get(f"/api/v1/jobs/{kueue.namespace}/{kueue.pods('train')[0]}/")
    panel = kueue.queuedeck.get(f"{found['workload']['url']}live/")

    assert found["workload"]["job"]["name"] == "train"
    assert panel["pods"]["phases"] == {"Pending": 2}
    assert {"Admitted", "Started"} <= {event["reason"] for event in panel["events"]["results"]}


def test_a_job_that_kueue_makes_no_workload_for_says_why(kueue):
    kueue.queue("main", gpus(2))
    labels = {"kueue.x-k8s.io/queue-name": "main", "kueue.x-k8s.io/priority-class": "misspelt"}
    kueue.create_job("typo", labels, {GPU: 1})
    kueue.create_job("unlabelled", {}, {GPU: 1})
    assert kueue.rest() == {}

    for job, reason in [("typo", "priority-class-missing"), ("unlabelled", "no-queue-label")]:
        found = kueue.queuedeck.get(f"/api/v1/jobs/{kueue.namespace}/{job}/")
        assert [told["reason"] for told in found["reasons"]] == [reason]


def test_with_one_namespaces_rights_the_places_are_the_visibility_apis(kueue, kubeconfig, tmp_path):
    kueue.queue("main", gpus(1))
    kueue.local_queue("other", "main")
    kueue.start("running", "main")
    for priority, (job, queue) in enumerate([("c", "main"), ("b", "other"), ("a", "main")]):
        kueue.submit(job, queue, priority=priority)
    kueue.rest()
    # These are the rights to read a namespace that Kueue's role batch-user gives.
    groups = ["kueue.x-k8s.io", "visibility.kueue.x-k8s.io"]
    resources = ["localqueues", "workloads", "localqueues/pendingworkloads"]
    own = kueue.sandbox.readers_kubeconfig(kubeconfig, tmp_path, "Role", groups, resources)
    installation = Installation(tmp_path, KUBECONFIG=own, QUEUEDECK_POLL_SECONDS=1)

    with QueuedeckClient.serving(installation, "--namespace", kueue.namespace) as queuedeck:
        queuedeck.catch_up()
        jobs = queuedeck.jobs(kueue.namespace)

    places = {job: (jobs[job]["position"], jobs[job]["local_position"]) for job in "abc"}
    assert places == kueue.positions("main") == {"a": (1, 1), "b": (2, 1), "c": (3, 2)}


def test_doctor_finds_nothing_that_stops_a_poll(kueue, installation):
    said = installation.run("doctor").stdout

    assert "Kueue" in said
    assert "FAILED" not in said
