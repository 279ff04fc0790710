"""Tests polls against a real kube-apiserver."""

import random

import pytest

from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.poll import poll
from dashboard.kube.client import Client
from dashboard.kube.discovery import whoami
from dashboard.kube.errors import Forbidden
from dashboard.kube.sync import KindReader
from tests.support import builders as b
from tests.support.dumps import comparable, queue
from tests.support.processes import Installation, until

pytestmark = pytest.mark.services


def polled(name):
    cluster = cluster_for(PollTarget(name, "real"))
    assert poll(cluster)
    return cluster


def test_a_celery_worker_polls_into_postgresql_and_actions_arrive(
    plane, tmp_path, database_url, redis_url
):
    installed = Installation(
        tmp_path,
        KUBECONFIG=plane.kubeconfig(),
        DATABASE_URL=database_url,
        REDIS_URL=redis_url,
        QUEUEDECK_POLL_SECONDS=1,
    )
    assert "Run `queuedeck migrate`" in installed.run("poll", check=False).stderr
    installed.run("migrate")

    with installed.serving("--allow-actions") as site:
        site.token = installed.run("token", "ci", "--role", "admin").stdout.strip()
        assert site.rows("workloads") == []
        celery = ("celery", "--app", "dashboard")
        with installed.start(*celery, "worker"), installed.start(*celery, "beat"):
            (research,) = until(lambda: site.rows("cluster-queues/?name=research"))
            assert (
                research["pending"],
                research["admitted"],
                research["quotas"][0]["borrowed"],
            ) == (2, 1, 1)
            plane.create(b.workload("later"))
            until(lambda: site.request(research["url"]).json()["pending"] == 3)

            (main,) = site.rows("local-queues/?name=main")
            check_actions(site, research["url"], plane, plane.path(b.cluster_queue("research")))
            check_actions(site, main["url"], plane, plane.path(b.local_queue("ours", "main", "")))


def check_actions(site, url, plane, path):
    before = plane.call("GET", path)

    dry = site.request(f"{url}actions/", action="pause", dry_run=True).json()
    assert (dry["identity"], plane.call("GET", path)) == ("the-cluster-admin", before)

    assert (
        site.request(
            f"{url}actions/", action="pause", reason="test", expected=dry["expected"]
        ).status
        == 200
    )
    assert plane.call("GET", path)["spec"] == before["spec"] | {"stopPolicy": "Hold"}
    assert site.request(url).json()["state"] == "paused"

    assert site.request(f"{url}actions/", action="resume", reason="test").status == 200
    assert plane.call("GET", path)["spec"] == before["spec"]
    assert site.request(url).json()["state"] == "open"


def test_real_rbac_switches_off_one_kind_and_refuses_an_action(plane, settings, admin):
    rbac = "/apis/rbac.authorization.k8s.io/v1"
    rule = {"apiGroups": ["kueue.x-k8s.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    plane.call("POST", f"{rbac}/clusterroles", {"metadata": {"name": "reader"}, "rules": [rule]})
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": "reader"},
        "subjects": [{"kind": "User", "name": "the-reader"}],
    }
    plane.call("POST", f"{rbac}/clusterrolebindings", {"metadata": {"name": "reader"}, **binding})
    settings.KUBECONFIG, settings.ALLOW_ACTIONS = str(plane.kubeconfig("reader")), True
    settings.SERVED_CONTEXTS = ["real"]

    until(lambda: not polled("real").error)

    assert polled("real").warnings[0].startswith("Cannot read namespaces, limitranges, ")
    answer = admin.post(
        "/api/v1/cluster-queues/real/kueue/research/actions/", {"action": "pause", "reason": "x"}
    )
    assert "grant the-reader patch on clusterqueues" in answer.json()["detail"]

    settings.KUBECONFIG = str(plane.kubeconfig("wrong"))
    assert "rejected the credentials" in polled("real").error
    assert queue("research").admitted == 1


def test_a_kubeconfig_that_impersonates_has_only_those_rights(plane):
    def client(*groups):
        user = {"as": "stażysta", "as-groups": groups, "as-user-extra": {"a.example/b": ["c"]}}
        return Client(str(plane.kubeconfig(user=user)), "real", timeout=60, budget=60)

    with client() as weak, client("students", "system:masters") as strong:
        assert whoami(weak) == "stażysta"
        with pytest.raises(Forbidden, match="stażysta"):
            weak.get(dict, "/api/v1/namespaces/ours")
        assert strong.get(dict, "/api/v1/namespaces/ours")["kind"] == "Namespace"


def test_catching_up_on_thousands_of_changes_equals_a_fresh_list(
    plane, settings, admin, monkeypatch
):
    settings.KUBECONFIG = str(plane.kubeconfig())
    churn = Churn(plane, seed=7)
    until(lambda: not polled("caught-up").error and not polled("caught-up").error)

    with monkeypatch.context() as patch:
        patch.delattr(KindReader, "_list")
        for changes in (5, 400, 1, 700, 900, 994):
            for _ in range(changes):
                churn.change()
            assert polled("caught-up").error == ""
        # The server's cache may lag the last write.
        until(
            lambda: (
                polled("caught-up").kinds["kueue/Workload"].cursor.resource_version >= churn.version
            )
        )

    assert polled("fresh").error == ""
    polled("fresh"), polled("caught-up")  # A missing reference takes two polls to count.
    fresh = comparable(admin, "fresh")
    for path, caught_up in comparable(admin, "caught-up").items():
        for ours, theirs in zip(caught_up, fresh[path], strict=True):
            assert ours == theirs
    assert len(fresh["workloads"]) > 500


class Churn:
    """Workloads come, start, finish and go, while queues are resized, moved and deleted."""

    def __init__(self, plane, seed):
        self.plane = plane
        self.random = random.Random(seed)
        self.workloads = {}
        self.queues = {}
        self.made = 0
        self.version = 0

    def change(self):
        roll, number = self.random.random(), self.random.randrange(6)
        if roll < 0.03:
            cohort = self.random.choice(["x", "y", "root"])
            self._toggle(
                b.cluster_queue(f"cq{number}", b.quota(self.random.randrange(500)), cohort=cohort)
            )
        elif roll < 0.05:
            self._toggle(b.local_queue("ours", f"lq{number}", f"cq{self.random.randrange(6)}"))
        elif roll < 0.06:
            self._toggle(b.cohort("x", b.quota(number), parent="root"))
        elif roll < 0.5 or not self.workloads:
            self.made += 1
            made = b.workload(
                f"w{self.made}", queue=f"lq{number}", requests={"cpu": f"{250 * (1 + number)}m"}
            )
            self.workloads[f"w{self.made}"] = made
            self._write_workload("POST", made)
        else:
            name = self.random.choice(list(self.workloads))
            if roll > 0.85:
                self.plane.call("DELETE", self.plane.path(self.workloads.pop(name)))
                return
            ended = [b.condition("Finished")] if roll > 0.75 else []
            status = b.workload(name, admitted_in=f"cq{number}", conditions=ended)["status"]
            self._write_workload("PATCH", self.workloads[name], {"status": status})

    def _write_workload(self, method, workload, body=None):
        written = self.plane.call(
            method, self.plane.path(workload, named=method != "POST"), body or workload
        )
        self.version = max(self.version, int(written["metadata"]["resourceVersion"]))

    def _toggle(self, queue):
        path = self.plane.path(queue)
        if path not in self.queues:
            self.plane.create(self.queues.setdefault(path, queue))
        elif self.random.random() < 0.3:
            self.plane.call("DELETE", self.plane.path(self.queues.pop(path)))
        else:
            self.plane.call("PATCH", path, {"spec": queue["spec"]})


def test_a_batch_user_serves_their_own_namespace(plane, tmp_path):
    rbac, me = "/apis/rbac.authorization.k8s.io/v1/namespaces/ours", {"name": "batch-user"}
    rule = {
        "apiGroups": ["kueue.x-k8s.io"],
        "resources": ["localqueues", "workloads"],
        "verbs": ["get", "list", "watch"],
    }
    binding = {"roleRef": {"kind": "Role", **me}, "subjects": [{"kind": "User", **me}]}
    plane.call("POST", f"{rbac}/roles", {"metadata": me, "rules": [rule]})
    plane.call("POST", f"{rbac}/rolebindings", {"metadata": me, **binding})
    kubeconfig = plane.kubeconfig(user={"as": "batch-user"})
    installed = Installation(tmp_path, KUBECONFIG=kubeconfig, QUEUEDECK_POLL_SECONDS=1)

    assert "--namespace" in installed.run("poll", check=False).stderr
    with installed.serving("--namespace", "ours") as site:
        site.token = installed.run("token", "ci").stdout.strip()
        until(lambda: site.rows("local-queues"))
        plane.create(b.workload("theirs-too", "secret-space"), b.workload("mine"))

        (mine,) = until(lambda: site.rows("workloads/?job_name=mine"))
        (cluster,) = site.rows("clusters")
        assert {row["namespace"] for row in site.rows("workloads")} == {"ours"}

    # This server has no visibility API.
    assert (mine["cluster_queue"], mine["position"], cluster["error"]) == ("research", None, None)
