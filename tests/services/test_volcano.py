"""Tests Volcano beside Kueue, on a real kube-apiserver."""

from threading import Thread

import pytest

from dashboard.actions import running
from tests.support import volcano as v
from tests.support.dumps import comparable, queue
from tests.support.processes import until

pytestmark = pytest.mark.services

STEP = "close-open/01-open"
COMMANDS = "/apis/bus.volcano.sh/v1alpha1/commands"
RISK = "/api/v1/cluster-queues/real/volcano/risk/"


@pytest.fixture(scope="module")
def plane(plane):
    """Create the recorded objects. The server gives each a new UID, so references are updated."""
    plane.install("volcano")
    objects = [
        manifest
        for manifest in v.objects_of(STEP)
        if not manifest["metadata"]["name"].startswith("system-")
    ]
    namespaces = {manifest["metadata"].get("namespace") for manifest in objects} - {None, "default"}
    plane.create_namespaces(*namespaces)
    uids = {}
    for manifest in sorted(objects, key=lambda manifest: manifest["kind"] == "PodGroup"):
        if manifest["kind"] != "Namespace":
            metadata = manifest["metadata"]
            metadata.pop("resourceVersion", None)
            for owner in metadata.get("ownerReferences", ()):
                owner["uid"] = uids[owner["uid"]]
            made = plane.call("POST", plane.path(manifest, named=False), manifest)
            uids[metadata["uid"]] = made["metadata"]["uid"]
            if manifest["kind"] == "Node":  # The server taints a new node as not ready.
                plane.call("PATCH", plane.path(manifest), {"spec": {"taints": None}})
    return plane


def test_one_poll_reads_both_schedulers(cluster, plane, admin):
    assert (cluster.schedulers, cluster.error, cluster.warnings) == (["kueue", "volcano"], "", [])
    assert cluster.uid == plane.call("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
    assert queue("research").stats.counts == (2, 0, 1)

    v.load_step(STEP, cluster="recorded")

    polled, recorded = comparable(admin, "real"), comparable(admin, "recorded")
    for path in ("cohorts", "cluster-queues"):
        assert [row for row in polled[path] if row["scheduler"] == "volcano"] == recorded[path]


@pytest.mark.parametrize(
    ("action", "step", "before", "after"),
    [
        ("close", "close-open/02-closing", "Open", "Closing"),
        ("open", "close-open/05-reopened", "Closed", "Open"),
    ],
)
def test_an_action_sends_the_recorded_command(
    cluster, plane, admin, monkeypatch, action, step, before, after
):
    monkeypatch.setattr(running, "CONTROLLER_SECONDS", 60)
    path, taken = plane.path(v.queue("risk")), []
    uid = plane.call("PATCH", path, {"status": {"state": before}})["metadata"]["uid"]

    def control():
        taken.extend(until(lambda: plane.call("GET", COMMANDS)["items"]))
        plane.call("DELETE", plane.path(taken[0]))
        plane.call("PATCH", path, {"status": {"state": after}})

    Thread(target=control, daemon=True).start()
    answer = admin.post(f"{RISK}actions/", {"action": action, "reason": "test"})

    recorded = v.recorded_command(step, f"{action.capitalize()}Queue")
    for reference in (recorded["body"]["target"], *recorded["body"]["metadata"]["ownerReferences"]):
        reference["uid"] = uid
        del reference["blockOwnerDeletion"]  # OpenShift demands a further right for it.
    (command,) = taken
    assert plane.path(command, named=False) == recorded["path"]
    for field in (
        "name",
        "namespace",
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "managedFields",
    ):
        del command["metadata"][field]  # The server's own.
    assert command == recorded["body"]
    assert (answer.status_code, answer.json()["audit"]["outcome"]) == (200, "succeeded")
    assert admin.get(RISK).json()["state"] == after.lower()
    assert plane.call("GET", COMMANDS)["items"] == []
