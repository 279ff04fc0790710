"""Tests what the chart's service account may do on a real kube-apiserver, with its own token."""

from uuid import uuid4

import pytest

from dashboard.actions import running
from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.poll import poll
from dashboard.doctor.checks import CheckStatus
from dashboard.doctor.clusters import check_cluster
from dashboard.models.nodes import Pod, knows_pods
from tests.support import builders as b
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.acting import act
from tests.support.chart import Release
from tests.support.dumps import rows
from tests.support.processes import until

pytestmark = pytest.mark.services

RESEARCH = "/api/v1/cluster-queues/real/kueue/research/"
MAIN = "/api/v1/local-queues/real/kueue/ours/main/"
COHORT = "/api/v1/cohorts/real/kueue/spare/"
TRAINING = "/api/v1/cluster-queues/real/volcano/training/"
CLOSING = "/api/v1/cluster-queues/real/volcano/closing/"
EVERYTHING = {
    "actions": {"enabled": True},
    "closingPolicies": {"enabled": True},
    "lookups": {"enabled": True},
    "readPods": True,
    "volcano": {"commandNamespace": "volcano-system"},
}


@pytest.fixture(scope="module")
def release(plane):
    plane.install("volcano")
    plane.create_namespaces("volcano-system", "openshift-kueue-operator")
    crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/queues.scheduling.volcano.sh"
    versions = plane.call("GET", crd)["spec"]["versions"]
    with_status = [version | {"subresources": {"status": {}}} for version in versions]
    plane.call("PATCH", crd, {"spec": {"versions": with_status}})
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}
    job = {"metadata": {"name": "ranked"}, "spec": {"suspend": True, "template": {"spec": pod}}}
    workload = b.workload("ranked")
    made = plane.call("POST", "/apis/batch/v1/namespaces/ours/jobs", job)
    workload["metadata"]["ownerReferences"][0]["uid"] = made["metadata"]["uid"]
    vcjob = v.vcjob("tune", "training", "Pending")
    vcjob = plane.call("POST", plane.path(vcjob, named=False), vcjob)
    plane.create(
        workload,
        b.cohort("spare", b.quota(1)),
        b.kueue_object("WorkloadPriorityClass", "high", value=100),
        b.kueue_config_map("openshift-kueue-operator/kueue-manager-config"),
        v.config_map("proportion"),
        v.node(),
        v.priority_class("high", 100),
        v.with_group(vcjob, "Pending")[1],
        v.pod_group("bare", "training", "Pending"),
    )
    for name, state in (("training", "Open"), ("closing", "Closing")):
        plane.create(v.queue(name, parent=None, capability={"cpu": "16"}))
        until(lambda name=name, state=state: set_state(plane, name, state))
    return Release(plane, "queuedeck")


def set_state(plane, queue, state):
    path = f"{plane.path(v.queue(queue))}/status?fieldManager=queue-controller"
    return plane.call("PATCH", path, {"status": {"state": state}})


def may(release, verb, resource, namespace=""):
    plural, _, group = resource.partition(".")
    asked = {"verb": verb, "resource": plural, "group": group, "namespace": namespace}
    spec = {"user": "system:serviceaccount:queuedeck:queuedeck", "resourceAttributes": asked}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return release.plane.call("POST", path, {"spec": spec})["status"]["allowed"]


@pytest.fixture
def install(release, settings, db, tmp_path):
    """Actions are on in this process throughout, so that it is the cluster that decides."""

    def install_and_poll(values):
        release.install(values)
        acts = "actions" in values
        until(lambda: may(release, "list", "nodes"))
        until(lambda: may(release, "patch", "clusterqueues.kueue.x-k8s.io") == acts)
        kubeconfig = release.plane.kubeconfig("chart", {"token": release.token()})
        settings.KUBECONFIG, settings.SERVED_CONTEXTS = str(kubeconfig), ["real"]
        settings.ALLOW_ACTIONS = True
        settings.SCHEDULER_OPTIONS = settings.SCHEDULER_OPTIONS | {
            ("volcano", "command_namespace"): {"": "volcano-system"}
        }
        cluster = cluster_for(PollTarget("real", "real"))
        assert poll(cluster)
        return cluster

    return install_and_poll


def test_by_default_it_polls_both_schedulers_and_can_change_nothing(release, install, admin):
    cluster = install({})

    assert (cluster.schedulers, cluster.error, cluster.warnings) == (["kueue", "volcano"], "", [])
    assert {"waiting", "tune"} <= {row["job"]["name"] for row in rows(admin, "workloads")}
    for url, action in ((RESEARCH, "pause"), (TRAINING, "pause"), (TRAINING, "close")):
        answer = act(admin, url, action)
        assert answer.status_code == 502
        assert "lacks a right: grant system:serviceaccount:queuedeck:queuedeck" in answer.text
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/queuedeck:queuedeck:read"
    rules = release.plane.call("GET", path)["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    for resource in ("secrets", "configmaps", "pods"):
        for verb in ("get", "list", "watch"):
            assert not may(release, verb, resource, "queuedeck")


def test_pods_are_polled_with_their_own_value_and_not_with_that_of_look_ups(release, install):
    account, pod = {"metadata": {"name": "default"}}, n.pod("notebook", "node", cpu=2)
    release.plane.call("POST", "/api/v1/namespaces/ours/serviceaccounts", account)
    release.plane.call("POST", "/api/v1/namespaces/ours/pods", pod)

    def pods_after_a_poll(cluster, may_watch):
        until(lambda: may(release, "list", "pods") and may(release, "watch", "pods") == may_watch)
        # Without a change to watch for, the server would not be asked for that right.
        labels = {"metadata": {"labels": {"changed": uuid4().hex}}}
        release.plane.call("PATCH", "/api/v1/namespaces/ours/pods/notebook", labels)
        until(lambda: poll(cluster) and knows_pods(cluster.installations[0]) == may_watch)
        assert (cluster.error, cluster.warnings) == ("", [])
        return list(Pod.objects.values_list("name", "node", "requests"))

    with_pods = install({"readPods": True})
    assert pods_after_a_poll(with_pods, may_watch=True) == [("notebook", "node", {"cpu": 2})]
    with_look_ups = install({"lookups": {"enabled": True}})
    assert pods_after_a_poll(with_look_ups, may_watch=False) == []
    assert poll(with_look_ups)
    assert not Pod.objects.exists()


def test_look_ups_and_the_right_to_patch_jobs_can_be_narrowed(release, install):
    install(
        {
            "lookups": {"enabled": True, "namespaces": ["ours"]},
            "actions": {"enabled": True, "setPriority": False},
        }
    )

    until(lambda: may(release, "list", "pods", "ours"))
    assert not may(release, "list", "pods", "secret-space")
    assert not may(release, "patch", "jobs.batch", "ours")


def test_with_everything_on_the_doctor_misses_no_right_and_secrets_stay_closed(release, install):
    cluster = install(EVERYTHING)
    until(lambda: may(release, "create", "commands.bus.volcano.sh", "volcano-system"))

    checks = check_cluster(cluster, "real")

    assert [check.text for check in checks if check.status != CheckStatus.OK] == []
    assert not may(release, "create", "commands.bus.volcano.sh", "default")
    assert not any(may(release, verb, "secrets", "queuedeck") for verb in ("get", "list", "watch"))


def test_with_actions_on_the_requests_of_each_are_accepted(release, install, admin, monkeypatch):
    monkeypatch.setattr(running, "CONTROLLER_SECONDS", 0)  # None runs, so none will follow.
    cluster = install(EVERYTHING)
    workloads = {row["job"]["name"]: row["url"] for row in rows(admin, "workloads")}

    def accepted(url, action, **fields):
        answer = act(admin, url, action, **fields)
        assert answer.status_code in (200, 202), answer.text
        sent = [request for step in answer.json()["audit"]["steps"] for request in step["requests"]]
        assert {request["outcome"] for request in sent} == {"succeeded"}
        return {request["path"].split("/", 4)[4] for request in sent if not request["dry_run"]}

    research, main = "clusterqueues/research", "namespaces/ours/localqueues/main"
    guest = "namespaces/secret-space/localqueues/secret-guest"
    for action in ("pause", "drain", "resume"):
        assert accepted(RESEARCH, action) == {research}
        assert accepted(MAIN, action) == {main}
    for action in ("close", "open"):
        assert accepted(RESEARCH, action) == {research, main, guest}
    assert accepted(RESEARCH, "set-quota", resource="cpu", nominal="3") == {research}
    assert accepted(COHORT, "set-quota", resource="cpu", nominal="3") == {"cohorts/spare"}
    for action in ("deactivate", "reactivate"):
        assert accepted(workloads["waiting"], action) == {"namespaces/ours/workloads/job-waiting"}
    for job, path in (("ranked", "jobs"), ("tune", "jobs"), ("bare", "podgroups")):
        paths = accepted(workloads[job], "set-priority", priority_class="high")
        assert paths == {f"namespaces/ours/{path}/{job}"}

    commands, quota = "namespaces/volcano-system/commands", {"resource": "cpu", "capability": "8"}
    for action in ("pause", "resume"):
        assert accepted(TRAINING, action) == {"queues/training"}
    assert accepted(TRAINING, "set-quota", **quota) == {"queues/training"}
    assert accepted(CLOSING, "set-quota", **quota) == {
        "queues/closing",
        "queues/closing/status",
        commands,
    }
    assert accepted(TRAINING, "close") == {commands}
    set_state(release.plane, "training", "Closed")
    assert poll(cluster)
    assert accepted(TRAINING, "open") == {commands}


def test_volcanos_commands_pass_where_owner_references_need_rights(
    release, install, admin, monkeypatch
):
    """OpenShift enables OwnerReferencesPermissionEnforcement, and so does this API server."""
    monkeypatch.setattr(running, "CONTROLLER_SECONDS", 0)
    plane, url = release.plane, "/api/v1/cluster-queues/real/volcano/retired/"
    plane.create(v.queue("retired", parent=None, capability={"cpu": "16"}))
    cluster = install(EVERYTHING)
    until(lambda: may(release, "create", "commands.bus.volcano.sh", "volcano-system"))

    for state, action, fields in (
        ("Open", "close", {}),
        ("Closing", "set-quota", {"resource": "cpu", "capability": "8"}),
        ("Closed", "open", {}),
    ):
        set_state(plane, "retired", state)
        assert poll(cluster)
        answer = act(admin, url, action, **fields)
        assert answer.status_code in (200, 202), answer.text

    path = "/apis/bus.volcano.sh/v1alpha1/namespaces/volcano-system/commands"
    commands = plane.call("GET", path)["items"]
    sent = [command for command in commands if command["target"]["name"] == "retired"]
    assert sorted(command["action"] for command in sent) == ["CloseQueue"] * 2 + ["OpenQueue"]

    # The Command as vcctl sends it is refused, which shows that the plugin is on.
    owner = sent[0]["target"] | {"blockOwnerDeletion": True}
    of_vcctl = sent[0] | {"metadata": {"name": "of-vcctl", "ownerReferences": [owner]}}
    with pytest.raises(OSError, match="cannot set blockOwnerDeletion"):
        plane.send("POST", path, of_vcctl, token=release.token())
