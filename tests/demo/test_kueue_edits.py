"""Tests what the simulated Kueue does with the requests of an action."""

import json

import pytest

from dashboard.schedulers.registry import SCHEDULERS

API = "/apis/kueue.x-k8s.io/v1beta2"
VISION = f"{API}/clusterqueues/vision"
SPEECH = f"{API}/clusterqueues/speech"


@pytest.fixture
def demo(kueue_demo):
    return kueue_demo


def workloads(demo, namespace):
    """Return the Workloads by the name of their job."""
    found = demo.get(f"{API}/namespaces/{namespace}/workloads")["items"]
    return {workload["metadata"]["ownerReferences"][0]["name"]: workload for workload in found}


def holds_quota(demo, namespace, job):
    return "admission" in workloads(demo, namespace)[job]["status"]


def gpu_quota(flavor, **fields):
    path = f"/spec/resourceGroups/0/flavors/{flavor}/resources/0"
    return [{"op": "add", "path": f"{path}/{key}", "value": fields[key]} for key in fields]


def t4_in_use(demo):
    (t4,) = (row for row in demo.get(SPEECH)["status"]["flavorsReservation"] if row["name"] == "t4")
    return int(t4["resources"][0]["total"])


def test_speech_empties_within_seconds_of_a_pause_and_then_keeps_to_a_lower_quota(demo):
    for _ in range(47):
        demo.wait(seconds=1)
        assert t4_in_use(demo) == 8
    demo.send(SPEECH, {"spec": {"stopPolicy": "Hold"}})
    demo.send(SPEECH, gpu_quota(1, nominalQuota="4"))
    demo.wait(seconds=7)
    assert t4_in_use(demo) > 4
    demo.wait(seconds=11)
    assert t4_in_use(demo) == 4

    demo.send(SPEECH, {"spec": {"stopPolicy": "None"}})

    for _ in range(30):
        demo.wait(seconds=1)
        assert t4_in_use(demo) == 4


def test_a_job_that_was_too_big_starts_once_the_queue_may_borrow_what_the_cohort_has_gained(demo):
    demo.send(f"{API}/cohorts/company", gpu_quota(0, nominalQuota="500"))
    assert not holds_quota(demo, "vision", "video-encoder-xl")

    demo.send(VISION, {"spec": {"stopPolicy": "HoldAndDrain"}})
    assert demo.get(VISION)["status"]["reservingWorkloads"] == 0
    demo.send(VISION, gpu_quota(0, borrowingLimit="400"))
    demo.send(VISION, {"spec": {"stopPolicy": "None"}})

    assert holds_quota(demo, "vision", "video-encoder-xl")


def test_lowering_quota_evicts_nobody(demo):
    before = demo.get(VISION)["status"]["admittedWorkloads"]

    demo.send(VISION, gpu_quota(0, nominalQuota="0", borrowingLimit="0"))

    assert demo.get(VISION)["status"]["admittedWorkloads"] == before > 0


def test_a_closed_local_queue_keeps_its_marks_and_takes_no_job_until_it_is_opened(demo):
    path, before = f"{API}/namespaces/ads/localqueues/models", workloads(demo, "ads")
    marks = {"labels": {"queuedeck/closed": "true"}, "annotations": {"why": "moving"}}
    demo.send(path, {"metadata": marks})
    demo.wait(hours=2)

    assert workloads(demo, "ads").keys() <= before.keys()
    assert marks.items() <= demo.get(path)["metadata"].items()

    demo.send(path, {"metadata": {"labels": {"queuedeck/closed": None}}})
    demo.wait(hours=1)

    assert workloads(demo, "ads").keys() - before.keys()


@pytest.mark.parametrize(("name", "expected"), [("urgent", 10_000), ("urgnet", 1000)])
def test_a_workload_follows_its_jobs_label_if_the_class_exists(demo, name, expected):
    path = "/apis/ray.io/v1/namespaces/robotics/rayjobs/grasp-check"
    (owner,) = workloads(demo, "robotics")["grasp-check"]["metadata"]["ownerReferences"]
    version = demo.get(path)["metadata"]["resourceVersion"]
    labels = {"kueue.x-k8s.io/priority-class": name}

    demo.send(
        path, {"metadata": {"uid": owner["uid"], "resourceVersion": version, "labels": labels}}
    )

    assert workloads(demo, "robotics")["grasp-check"]["spec"]["priority"] == expected
    # In this strict line it stands behind a job that does not fit, unless it has passed that.
    demo.send(f"{API}/clusterqueues/robotics", gpu_quota(0, lendingLimit="0", nominalQuota="40"))
    assert holds_quota(demo, "robotics", "grasp-check") == (name == "urgent")


def test_a_deactivated_workload_is_evicted_and_runs_again_once_it_is_reactivated(demo):
    name = workloads(demo, "vision")["label-studio"]["metadata"]["name"]
    path = f"{API}/namespaces/vision/workloads/{name}"
    demo.send(VISION, gpu_quota(0, nominalQuota="500"))

    demo.send(path, {"spec": {"active": False}})
    demo.wait(hours=2)

    status = demo.get(path)["status"]
    assert "admission" not in status
    assert status["schedulingStats"]["evictions"] == [{"reason": "Deactivated", "count": 1}]

    demo.send(path, {"spec": {"active": True}})

    assert holds_quota(demo, "vision", "label-studio")


def test_argo_cd_manages_one_queue(demo):
    kueue = SCHEDULERS["kueue"]
    (kind,) = (source.kind for source in kueue.sources if source.kind.name == "ClusterQueue")
    queues = [
        kueue.parse(kind, json.dumps(queue)) for queue in demo.get(f"{API}/clusterqueues")["items"]
    ]

    assert {queue.name: queue.manager for queue in queues if queue.manager} == {"search": "Argo CD"}
