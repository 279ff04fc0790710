"""Actions on a real kube-apiserver, with the policies of deploy/ installed."""

import pytest

from dashboard.actions.live import Live
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import act, closing_policies, preview
from tests.support.processes import until

pytestmark = pytest.mark.services

RESEARCH = "/api/v1/cluster-queues/real/kueue/research/"
MAIN = "/api/v1/local-queues/real/kueue/ours/main/"
QUEUE = "kueue.x-k8s.io/queue-name"
POD = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}}
OTHER_KINDS = [
    ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ("ray.io/v1", "RayJob"),
    ("ray.io/v1", "RayCluster"),
    ("kubeflow.org/v1", "PyTorchJob"),
    ("kubeflow.org/v2beta1", "MPIJob"),
    ("trainer.kubeflow.org/v1alpha1", "TrainJob"),
]


def refusal(plane, method, path, body):
    """Empty if the server takes it."""
    try:
        plane.call(method, path, body)
    except OSError as error:
        if ": 403 " not in str(error):
            raise
        return str(error)
    return ""


def submit(plane, queue, namespace="ours", api="batch/v1", kind="Job", name=None, **metadata):
    """Only a job with a name is stored."""
    metadata |= {"name": name or "trial", "labels": {QUEUE: queue}}
    job = {
        "apiVersion": api,
        "kind": kind,
        "metadata": metadata,
        "spec": {"suspend": True, "template": POD},
    }
    path = f"/apis/{api}/namespaces/{namespace}/{kind.lower()}s" + "?dryRun=All" * (not name)
    return refusal(plane, "POST", path, job)


def test_a_closed_queue_refuses_new_jobs_and_nothing_else(cluster, plane, admin):
    plane.create(
        b.local_queue("ours", "other", "secret-queue"),
        b.local_queue("secret-space", "main", "secret-queue"),
    )
    jobs = "/apis/batch/v1/namespaces/ours/jobs"
    assert not submit(plane, "main", name="waits") + submit(plane, "other", name="moves")
    assert act(admin, RESEARCH, "close").status_code == 409
    plane.create(*closing_policies())
    assert (
        "Pod, StatefulSet, Deployment and a Workload"
        in preview(admin, MAIN, "close")["warnings"][0]
    )

    assert act(admin, RESEARCH, "close", reason="New\ndrivers").status_code == 200

    assert "the queue main is closed: New drivers" in until(lambda: submit(plane, "main"))
    assert [
        kind for api, kind in OTHER_KINDS if not submit(plane, "main", api=api, kind=kind)
    ] == []
    assert refusal(plane, "PATCH", f"{jobs}/moves", {"metadata": {"labels": {QUEUE: "main"}}})
    side_door = b.local_queue("ours", "side-door", "research")
    until(
        lambda: refusal(
            plane, "POST", plane.path(side_door, named=False) + "?dryRun=All", side_door
        )
    )

    assert not refusal(plane, "PATCH", f"{jobs}/waits", {"spec": {"suspend": False}})
    assert not submit(plane, "other") + submit(plane, "main", "secret-space")
    owner = {
        "apiVersion": OTHER_KINDS[0][0],
        "kind": "JobSet",
        "name": "a",
        "uid": "1",
        "controller": True,
    }
    assert not submit(plane, "main", ownerReferences=[owner])
    assert submit(
        plane, "main", ownerReferences=[owner | {"apiVersion": "batch/v1", "kind": "CronJob"}]
    )

    assert act(admin, RESEARCH, "open").status_code == 200
    until(lambda: not submit(plane, "main"))


def test_a_quota_is_patched_in_place_and_a_stale_version_is_retried(
    cluster, plane, admin, monkeypatch
):
    path, send, counts = plane.path(b.cluster_queue("secret-queue")), Live.send, [7]

    def after_a_new_status(live, call):
        if counts and not call.is_dry:
            plane.call("PATCH", path, {"status": {"pendingWorkloads": counts.pop()}})
        send(live, call)

    monkeypatch.setattr(Live, "send", after_a_new_status)
    url = RESEARCH.replace("research", "secret-queue")

    answer = act(admin, url, "set-quota", resource=b.GPU, nominal="15", lending_limit="2").json()

    wanted = b.cluster_queue("x", b.quota(4), b.quota("15", b.GPU, "secret-flavor", lend="2"))
    assert plane.call("GET", path)["spec"]["resourceGroups"] == wanted["spec"]["resourceGroups"]
    assert [each["outcome"] for each in answer["audit"]["steps"][0]["requests"]] == [
        "succeeded",
        "failed",
        "succeeded",
    ]


def test_volcanos_controller_still_owns_the_state_after_an_edit_while_closing(
    plane, request, admin
):
    plane.install("volcano")
    crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/queues.scheduling.volcano.sh"
    versions = [
        each | {"subresources": {"status": {}}}
        for each in plane.call("GET", crd)["spec"]["versions"]
    ]
    plane.call("PATCH", crd, {"spec": {"versions": versions}})
    queue = v.queue(
        "training",
        parent=None,
        capability={"cpu": "16"},
        guarantee={"cpu": "1"},
        deserved={"cpu": 2},
    )
    plane.create(queue)
    path = plane.path(queue)
    until(
        lambda: plane.call(
            "PATCH",
            f"{path}/status?fieldManager=queue-controller",
            {"status": {"state": "Closing"}},
        )
    )
    request.getfixturevalue("cluster")
    url = "/api/v1/cluster-queues/real/volcano/training/"

    codes = [
        act(admin, url, "pause").status_code,
        act(admin, url, "set-quota", resource="cpu", capability="10").status_code,
        act(admin, url, "resume").status_code,
    ]

    found = plane.call("GET", path)
    owners = {
        each["manager"]
        for each in found["metadata"]["managedFields"]
        if "f:status" in each["fieldsV1"]
    }
    assert (codes, found["status"]["state"], owners) == ([200] * 3, "Closing", {"queue-controller"})
    assert found["spec"] == queue["spec"] | {"capability": {"cpu": "10"}}
    assert "annotations" not in found["metadata"]
