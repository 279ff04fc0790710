"""What the simulated Volcano does with the requests of an action."""

import json

import pytest

from dashboard.demo.writes import APPLY
from dashboard.schedulers.volcano.parsing.queues import parse_queue
from tests.support.demo_client import call

API = "/apis/scheduling.volcano.sh/v1beta1"
QUEUES = f"{API}/queues"
GPU = "nvidia.com/gpu"
PAUSE = {
    "metadata": {"annotations": {"queuedeck/paused-spec": "{}"}},
    "spec": {
        "capability": {"cpu": "1m", "memory": "1", GPU: "0"},
        "deserved": None,
        "guarantee": None,
        "reclaimable": False,
    },
}


@pytest.fixture
def demo(volcano_demo):
    return volcano_demo


def state(demo, name):
    return demo.get(f"{QUEUES}/{name}")["status"]["state"]


def apply_state(demo, name, state):
    body = {"kind": "Queue", "metadata": {"name": name}, "status": {"state": state}}
    demo.send(f"{QUEUES}/{name}/status?fieldManager=queue-controller&force=true", body, APPLY)


def command(demo, action, name):
    path = "/apis/bus.volcano.sh/v1alpha1/namespaces/default/commands"
    demo.send(path, {"action": action, "target": {"kind": "Queue", "name": name}}, method="POST")


def groups(demo, queue, phase):
    return {
        group["metadata"]["ownerReferences"][0]["name"]: group
        for group in demo.get(f"{API}/podgroups")["items"]
        if (group["spec"]["queue"], group["status"]["phase"]) == (queue, phase)
    }


def inference_cores(demo):
    return int(demo.get(f"{QUEUES}/inference")["status"]["allocated"]["cpu"])


def test_inference_falls_within_seconds_of_a_pause_and_then_keeps_to_a_lower_cap(demo):
    path = f"{QUEUES}/inference"
    for _ in range(47):
        demo.wait(seconds=1)
        assert inference_cores(demo) == 64
    demo.send(path, PAUSE)
    demo.wait(seconds=8)
    assert inference_cores(demo) > 56
    demo.wait(seconds=11)
    assert inference_cores(demo) == 56
    demo.wait(minutes=1)
    assert list(groups(demo, "inference", "Running")) == ["caption-api-7c9d5b6f84"]
    assert len(groups(demo, "inference", "Pending")) == 4

    demo.send(path, {"spec": {"capability": {"cpu": "56", "memory": "0", GPU: None}}})

    for _ in range(30):
        demo.wait(seconds=1)
        assert inference_cores(demo) == 56


def test_what_was_written_survives_a_closing_parent(demo):
    demo.send(f"{QUEUES}/climate", PAUSE)
    demo.send(f"{QUEUES}/climate", {"spec": {"weight": 3}})

    command(demo, "CloseQueue", "science")

    queue = demo.get(f"{QUEUES}/climate")
    assert queue["metadata"]["annotations"] == {
        "queuedeck/paused-spec": "{}",
        "volcano.sh/closed-by-parent": "true",
    }
    assert (queue["spec"]["weight"], queue["spec"]["reclaimable"]) == (3, False)


def test_a_child_opens_with_its_parent_only_while_its_annotation_says_so(demo):
    command(demo, "CloseQueue", "science")
    apply_state(demo, "climate", "Closed")
    by_itself = {"annotations": {"volcano.sh/closed-by-parent": "false"}}
    demo.send(f"{QUEUES}/climate", {"metadata": by_itself})

    command(demo, "OpenQueue", "science")

    assert (state(demo, "climate"), state(demo, "molecules")) == ("Closed", "Open")


def test_a_closing_queue_takes_an_edit_only_while_its_status_says_closed(demo):
    path, edit = f"{QUEUES}/mapping", {"spec": {"capability": {GPU: "10"}}}
    refused = call(demo.server, "PATCH", path, edit)
    assert refused.status == 400
    assert refused.json()["message"].startswith('admission webhook "validatequeue.volcano.sh" den')

    apply_state(demo, "mapping", "Closed")
    demo.send(path, edit)
    assert state(demo, "mapping") == "Closed"
    apply_state(demo, "mapping", "Closing")
    command(demo, "CloseQueue", "mapping")

    assert (state(demo, "mapping"), demo.get(path)["spec"]["capability"][GPU]) == ("Closing", "10")


def test_an_empty_queue_that_is_said_to_be_closing_stays_so_until_a_command(demo):
    apply_state(demo, "default", "Closing")
    demo.wait(minutes=5)
    assert state(demo, "default") == "Closing"

    command(demo, "CloseQueue", "default")

    assert state(demo, "default") == "Closed"


def test_a_raised_vcjob_starts_before_older_ones(demo):
    demo.send(f"{QUEUES}/inference", PAUSE)
    demo.wait(seconds=20)
    demo.wait(seconds=30)
    *_, newest = groups(demo, "inference", "Pending")

    path = f"/apis/batch.volcano.sh/v1alpha1/namespaces/serving/jobs/{newest}"
    demo.send(path, {"spec": {"priorityClassName": "batch-high"}})
    # The service holds 48 cores, and one job needs 4.
    demo.send(f"{QUEUES}/inference", {"spec": {"capability": {"cpu": "52", "memory": "0"}}})

    running = groups(demo, "inference", "Running")
    assert running.keys() == {"caption-api-7c9d5b6f84", newest}
    assert running[newest]["spec"]["priorityClassName"] == "batch-high"


def test_a_bare_pods_group_keeps_its_new_class(demo):
    name = groups(demo, "sandbox", "Running")["debug-shell"]["metadata"]["name"]
    path = f"{API}/namespaces/vision/podgroups/{name}"

    demo.send(path, {"spec": {"priorityClassName": "batch-high"}})
    demo.wait(hours=1)

    assert demo.get(path)["spec"]["priorityClassName"] == "batch-high"


def test_flux_manages_one_queue(demo):
    queues = [parse_queue(json.dumps(queue)) for queue in demo.get(QUEUES)["items"]]

    assert {queue.name: queue.manager for queue in queues if queue.manager} == {"molecules": "Flux"}
