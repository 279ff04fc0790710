"""In the demo, every Kueue task of docs/tasks.md does what its preview said."""

from datetime import timedelta
from threading import Thread

import pytest
from django.utils import timezone

from dashboard.actions import running, timers
from dashboard.collect.clusters import PollTarget, cluster_for
from dashboard.collect.poll import poll
from dashboard.demo.clusters import CLUSTERS
from dashboard.demo.past import HISTORY, Editor, poll_times, store_past
from dashboard.demo.server import ApiServer, served_kinds
from dashboard.models import Cluster, QueueSnapshot
from dashboard.schedulers.registry import SCHEDULERS
from tests.support.acting import act, in_hours, pass_hours, preview
from tests.support.builders import GPU
from tests.support.dumps import rows
from tests.support.fit import ask
from tests.support.waiting import column, detail

KUEUE = CLUSTERS[0]
WARM_UP = timedelta(hours=12)
A100 = {"flavor": "a100", "resource": GPU}


def cluster_queue(name):
    return f"/api/v1/cluster-queues/demo/kueue/{name}/"


def local_queue(name):
    return f"/api/v1/local-queues/demo/kueue/{name}/"


class RunningDemo:
    """Drives the demo's Kueue cluster, and does what the background would."""

    def __init__(self, controller, now, client):
        self.controller, self.now, self.client = controller, now, client

    def wait(self, **length):
        self.now += timedelta(**length)
        self.controller.run_until(self.now)
        cluster = cluster_for(PollTarget(KUEUE.name, KUEUE.context))
        assert poll(cluster)
        timers.run_due_actions(cluster)

    def statuses(self):
        workloads = self.controller.store.all("Workload")[0]
        return {full_name(workload["metadata"]): workload["status"] for workload in workloads}

    def evictions(self):
        return {
            name: sum(entry["count"] for entry in status["schedulingStats"]["evictions"])
            for name, status in self.statuses().items()
        }

    def do(self, url, action, **fields):
        """Take an action, check it against its preview, and return the preview and audit URL."""
        promised = preview(self.client, url, action, **fields)
        before, evictions = self.statuses(), self.evictions()
        answer = act(self.client, url, action, **fields)
        assert answer.status_code in (200, 202), answer.content
        self.wait(seconds=0)  # So no other job comes or ends meanwhile.

        after = {name: status for name, status in self.statuses().items() if name in before}
        evictions_after = self.evictions()
        evicted = {name for name in after if evictions_after[name] > evictions[name]}
        started = {
            name
            for name, status in after.items()
            if "admission" in status and (name in evicted or "admission" not in before[name])
        }
        assert started == set(promised["starts"])
        assert evicted == set(promised["evicts"])
        return promised, answer.json()["audit"]["url"]

    def a100(self, queue, field):
        quotas = self.client.get(cluster_queue(queue)).json()["quotas"]
        (row,) = (row for row in quotas if A100.items() <= row.items())
        return row[field]


def full_name(metadata):
    return f"{metadata['namespace']}/{metadata['name']}"


@pytest.fixture
def demo(admin, settings, tmp_path, monkeypatch):
    """Serve the cluster as it is when the demo opens, without storing its history."""
    today = timezone.now()
    controller = KUEUE.controller(today - HISTORY - WARM_UP, today)
    editor = Editor(controller.store, today)
    for at in poll_times(today):
        controller.run_until(at)
        editor.edit_until(at)
    monkeypatch.setattr(running, "CONTROLLER_SECONDS", 0)
    with ApiServer(("127.0.0.1", 0), controller.store, served_kinds("kueue")) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        kubeconfig = tmp_path / "kubeconfig"
        kubeconfig.write_text(server.kubeconfig(KUEUE.context))
        settings.KUBECONFIG, settings.SERVED_CONTEXTS = str(kubeconfig), [KUEUE.context]
        settings.ALLOW_ACTIONS = True
        demo = RunningDemo(controller, today, admin)
        demo.wait(seconds=0)
        yield demo
        server.shutdown()


def test_a_team_says_that_nothing_starts(demo):
    genomics = rows(demo.client, "workloads", namespace="genomics", state="pending")
    assert {workload["cause"] for workload in genomics} == {"flavor-missing"}
    assert "b200" in str(rows(demo.client, "findings"))

    demo.do(cluster_queue("recommendations"), "pause")
    demo.wait(hours=2)
    promised, _ = demo.do(cluster_queue("recommendations"), "resume")

    assert promised["starts"]


def test_halve_a_busy_queue_without_killing_work(demo):
    assert demo.a100("robotics", "allocated") > demo.a100("robotics", "nominal") == 16
    evictions = {name: count for name, count in demo.evictions().items() if "robotics/" in name}

    promised, audit = demo.do(cluster_queue("robotics"), "shrink", **A100, nominal="8")

    assert not promised["evicts"]
    assert "preempts more of the workloads that borrow" in " ".join(promised["doubts"])
    for _ in range(24):
        demo.wait(minutes=30)
        assert all(demo.evictions().get(name, count) == count for name, count in evictions.items())
        if demo.client.get(audit).json()["outcome"] == "succeeded":
            break
    assert demo.client.get(audit).json()["outcome"] == "succeeded"
    assert demo.a100("robotics", "allocated") <= demo.a100("robotics", "nominal") == 8
    assert demo.client.get(cluster_queue("robotics")).json()["state"] == "open"


def test_lend_gpus_until_friday(demo):
    loan = {"to": "vision", "amount": "8", "until": in_hours(48)}

    demo.do(cluster_queue("speech"), "move", **A100, **loan)
    assert (demo.a100("speech", "nominal"), demo.a100("vision", "nominal")) == (8, 32)

    pass_hours(49)
    demo.wait(seconds=1)
    assert (demo.a100("speech", "nominal"), demo.a100("vision", "nominal")) == (16, 24)


def test_a_drain_misses_the_jobs_of_a_paused_local_queue(demo):
    demo.do(local_queue("etl/hourly"), "pause")

    promised, _ = demo.do(cluster_queue("etl"), "drain")

    survivors = rows(demo.client, "workloads", namespace="etl", state="admitted")
    assert promised["evicts"]
    assert {workload["local_queue"] for workload in survivors} == {"hourly"}


@pytest.fixture
def history(db):
    today = timezone.now()
    cluster = Cluster.objects.create(name=KUEUE.name, context=KUEUE.context)
    controller = KUEUE.controller(today - HISTORY - WARM_UP, today)
    store_past(cluster, SCHEDULERS["kueue"], controller, today)


def test_the_stored_week_answers_the_tasks_that_only_read(history, viewer):
    assert set(column(viewer, "cause").values()) >= {
        *("quota-exhausted", "borrowing-limit", "lent-to-cohort", "behind-strict-fifo-head"),
        *("exceeds-maximum", "local-queue-missing", "node-affinity-mismatch", "flavor-missing"),
    }
    job = detail(viewer, "segmentation-full")
    assert job["cause"] == "borrowing-limit"
    assert job["position"]
    assert job["estimate"]
    assert job["explanation"]["remedies"]
    smaller = ask(viewer, namespace="vision", local_queue="training", requests={GPU: "1"})
    assert smaller.json()["outcome"] in ("starts", "preempts")

    query = {"period": "last-week", "label": "team", "resource": GPU, "flavors": "together"}
    report = viewer.get("/api/v1/reports/usage/", query | {"format": "csv"})
    assert all(team in report.getvalue().decode() for team in ("vision", "pretraining", "speech"))

    def requested_a100(days_ago):
        at = (timezone.now() - timedelta(days=days_ago)).isoformat()
        (row,) = rows(viewer, "capacity", at=at, **A100)
        assert row["usable"] == 15 * 8 - 2 + 8  # Three racks with 2 unhealthy GPUs, and one node.
        return row["requested"]

    assert len({requested_a100(days_ago) for days_ago in (1, 3, 4, 6)}) > 1

    # A snapshot of a root has the sums of its whole tree.
    roots = QueueSnapshot.objects.filter(queue__name__in=("company", "data", "genomics"))
    usage = [row for snapshot in roots for row in snapshot.stats.usage]
    assert sum(row.allocated == row.nominal > 0 for row in usage) > 10
    assert [row for row in usage if row.allocated > row.nominal] == []
