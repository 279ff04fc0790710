from datetime import timedelta

from dashboard.demo.clusters import CLUSTERS
from dashboard.demo.past import HISTORY, poll_times
from dashboard.schedulers.registry import SCHEDULERS
from tests.support.builders import GPU
from tests.support.dumps import START, load, rows
from tests.support.fit import ask
from tests.support.waiting import column, detail

# Each has a cluster, a job, its cause, and what the layout of the nodes makes its reason.
SHORT_OF_NODES = (
    ("demo", "pose-estimator", "nodes-full", "GPUs are free, but at most"),
    ("demo", "click-replay", "nodes-unavailable", "(1 cordoned, 1 not ready)"),
    ("demo", "index-rebuild", "nodes-full", "on nodes with no cpu left"),
    ("demo", "self-play", "topology-no-fit", "rack"),
    ("demo", "prover-xl", "topology-no-fit", "no rack could hold more than 4 of its 6 pods"),
    ("demo", "single-node-distill", "topology-no-fit", "largest node that it may use has 4 GPUs"),
    ("demo-volcano", "pose-estimator", "nodes-full", "9 GPUs are free, but at most 3 on one node"),
    ("demo-volcano", "ligand-replay", "nodes-unavailable", "(1 cordoned, 1 not ready)"),
    ("demo-volcano", "scenario-index", "nodes-full", "on nodes with no cpu left"),
    ("demo-volcano", "storm-single-node", "pod-too-large", "that it may use has 8 GPUs"),
)
BLOCKED = "prover-xl", "single-node-distill", "storm-single-node"


def load_at(controllers, at):
    for demo, controller in controllers.items():
        controller.run_until(at)
        kinds = (source.kind.name for source in SCHEDULERS[demo.scheduler].sources)
        objects = (made for kind in kinds for made in controller.store.all(kind)[0])
        load(*objects, cluster=demo.name, at=at)


def assert_jobs_are_short_of_nodes(client):
    for cluster, name, cause, reason in SHORT_OF_NODES:
        job = detail(client, name, cluster=cluster)
        assert (name, job["cause"], job["blocked"]) == (name, cause, name in BLOCKED)
        assert reason in job["explanation"]["text"]


def test_the_demo_opens_on_the_common_causes_and_keeps_those_of_its_nodes(viewer):
    controllers = {demo: demo.controller(START - HISTORY, START) for demo in CLUSTERS}
    for at in poll_times(START):
        for controller in controllers.values():
            controller.run_until(at)
    load_at(controllers, START)

    assert set(column(viewer, "cause").values()) >= {
        *("quota-exhausted", "borrowing-limit", "lent-to-cohort", "behind-strict-fifo-head"),
        *("exceeds-maximum", "local-queue-missing", "node-affinity-mismatch", "flavor-missing"),
        *("deactivated", "exceeds-capability", "queue-closed"),
    }
    assert detail(viewer, "long-context-pilot")["check_eta"] > START.isoformat()
    answer = ask(viewer, namespace="vision", local_queue="training", requests={GPU: 1}).json()
    assert answer["counted_requests"] == {GPU: 1, "cpu": 1, "memory": 4 * 2**30}
    rules = {finding["rule"] for finding in rows(viewer, "findings")}
    assert rules >= {"quota-above-nodes", "nodes-unavailable", "gpus-outside-queues"}
    assert_jobs_are_short_of_nodes(viewer)

    load_at(controllers, START + timedelta(hours=3))

    assert_jobs_are_short_of_nodes(viewer)
