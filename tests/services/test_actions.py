"""Tests actions on a real kube-apiserver."""

import pytest

from dashboard.actions.live import LiveCluster
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import act
from tests.support.processes import until

pytestmark = pytest.mark.services

RESEARCH = "/api/v1/cluster-queues/real/kueue/research/"


def test_a_quota_is_patched_in_place_and_a_stale_version_is_retried(
    cluster, plane, admin, monkeypatch
):
    path, send, counts = plane.path(b.cluster_queue("secret-queue")), LiveCluster.send, [7]

    def after_a_new_status(live, call):
        if counts and not call.is_dry:
            plane.call("PATCH", path, {"status": {"pendingWorkloads": counts.pop()}})
        send(live, call)

    monkeypatch.setattr(LiveCluster, "send", after_a_new_status)
    url = RESEARCH.replace("research", "secret-queue")

    answer = act(admin, url, "set-quota", resource=b.GPU, nominal="15", lending_limit="2").json()

    wanted = b.cluster_queue("x", b.quota(4), b.quota("15", b.GPU, "secret-flavor", lend="2"))
    assert plane.call("GET", path)["spec"]["resourceGroups"] == wanted["spec"]["resourceGroups"]
    assert [request["outcome"] for request in answer["audit"]["steps"][0]["requests"]] == [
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
        version | {"subresources": {"status": {}}}
        for version in plane.call("GET", crd)["spec"]["versions"]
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
        entry["manager"]
        for entry in found["metadata"]["managedFields"]
        if "f:status" in entry["fieldsV1"]
    }
    assert (codes, found["status"]["state"], owners) == ([200] * 3, "Closing", {"queue-controller"})
    assert found["spec"] == queue["spec"] | {"capability": {"cpu": "10"}}
    assert "annotations" not in found["metadata"]
