"""The tasks of docs/tasks.md do on the demo's Volcano cluster what their previews say."""

from datetime import timedelta
from threading import Thread

import pytest

from dashboard.actions import running, timers
from dashboard.collect.poll import poll
from dashboard.demo.clusters import CLUSTERS
from dashboard.demo.launch import _WARM_UP
from dashboard.demo.objects import GPU, system_objects
from dashboard.demo.past import HISTORY, Editor, poll_times, store_past
from dashboard.demo.server import ApiServer, build_kubeconfig, served_kinds
from dashboard.domain.quantity import parse_quantity
from dashboard.models import Cluster, QueueSnapshot
from dashboard.schedulers.registry import SCHEDULERS
from tests.support.acting import act, in_hours, pass_hours, preview
from tests.support.dumps import START, rows

DEMO = CLUSTERS[1]
STAGES = {"pending": 0, "reserved": 1, "admitted": 2}


def new_controller():
    controller = DEMO.controller(START - HISTORY - _WARM_UP, START)
    for manifest in system_objects(SCHEDULERS["volcano"]):
        controller.store.put(manifest)
    return controller


class DemoUser:
    """Uses the API on the demo as it opens. The cluster's clock moves only when it waits."""

    def __init__(self, client, controller):
        self.client, self.controller, self.now = client, controller, START
        self.cluster = Cluster.objects.create(name=DEMO.name, context=DEMO.context)
        self.wait()

    def wait(self, **length):
        self.now += timedelta(**length)
        self.controller.run_until(self.now)
        assert poll(self.cluster)
        timers.run_due_actions(self.cluster)

    def url(self, queue):
        return f"/api/v1/cluster-queues/{DEMO.name}/volcano/{queue}/"

    def queue(self, name):
        return self.client.get(self.url(name)).json()

    def stored(self, queue):
        return self.controller.store.get("Queue", "", queue)

    def jobs(self, **query):
        workloads = rows(self.client, "workloads", **query)
        unfinished = [row for row in workloads if row["state"] in STAGES]
        return {f"{row['namespace']}/{row['job']['name']}": row for row in unfinished}

    def pods(self):
        """Return how many pods each PodGroup has on nodes."""
        groups = self.controller.store.all("PodGroup")[0]
        return {group["metadata"]["name"]: group["status"].get("running", 0) for group in groups}

    def do(self, queue, action, **fields):
        """Preview an action, do it, and compare. Return who started, and the audit entry's URL."""
        jobs, pods = self.jobs(), self.pods()
        promised = preview(self.client, self.url(queue), action, **fields)
        answer = act(self.client, self.url(queue), action, **fields)
        assert answer.status_code in (200, 202), answer.content
        self.wait(milliseconds=1)

        started = {
            name
            for name, job in self.jobs().items()
            if name in jobs and STAGES[job["state"]] > STAGES[jobs[name]["state"]]
        }
        assert started == {*promised["starts"], *promised["unplaced"]}
        assert self.shrunk_since(pods) == promised["evicts"] == []
        return started, answer.json()["audit"]["url"]

    def shrunk_since(self, pods):
        return [name for name, count in self.pods().items() if count < pods.get(name, 0)]


@pytest.fixture
def user(admin, settings, tmp_path, monkeypatch):
    controller = new_controller()
    editor = Editor(controller.store, START)
    for at in poll_times(START):
        controller.run_until(at)
        editor.edit_until(at)
    with ApiServer(("127.0.0.1", 0), controller.store, served_kinds("volcano")) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        (tmp_path / "kubeconfig").write_text(build_kubeconfig({DEMO.context: server}))
        settings.KUBECONFIG = str(tmp_path / "kubeconfig")
        settings.SERVED_CONTEXTS, settings.ALLOW_ACTIONS = [DEMO.context], True
        monkeypatch.setattr(running, "CONTROLLER_SECONDS", 0)
        yield DemoUser(admin, controller)
        server.shutdown()


def waiting_causes(user, **query):
    return {job["cause"] for job in user.jobs(**query).values() if job["state"] != "admitted"}


def test_the_demo_opens_on_every_state_and_on_a_job_that_lacks_some_pods(user):
    vcjobs = user.controller.store.all("Job")[0]

    assert {job["state"] for job in user.jobs().values()} == set(STAGES)
    assert any(
        (vcjob["metadata"]["namespace"], vcjob["spec"]["queue"]) == ("vision", "perception")
        and vcjob["status"].get("running", 0) >= 4
        and vcjob["status"].get("pending")
        for vcjob in vcjobs
    )


def test_opening_mapping_lets_the_jobs_of_maps_go_on_or_say_what_they_lack(user):
    assert waiting_causes(user, namespace="maps") == {"queue-closed"}

    user.do("mapping", "open")

    assert user.queue("mapping")["state"] == "open"
    causes = waiting_causes(user, namespace="maps")
    assert causes
    assert not causes & {"queue-closed", None}


def test_shrinking_perception_waits_for_its_jobs_and_evicts_none(user):
    def allocated():
        return int(user.stored("perception")["status"]["allocated"].get(GPU, 0))

    assert allocated() > 12

    _, audit = user.do("perception", "shrink", resource=GPU, deserved=12, capability=20)

    assert user.queue("perception")["state"] == "paused"
    for _ in range(13):  # No job of the queue runs for longer than 12.8 hours.
        held, pods = allocated(), user.pods()
        user.wait(hours=1)
        assert allocated() <= held
        assert user.shrunk_since(pods) == []
        if user.client.get(audit).json()["outcome"] == "succeeded":
            break
    assert allocated() <= 12
    user.wait(hours=3)
    assert user.queue("perception")["state"] == "open"
    assert user.stored("perception")["spec"]["capability"][GPU] == "20"
    assert 0 < allocated() <= 20


def test_a_resume_starts_the_jobs_that_the_pause_has_held(user):
    user.do("inference", "pause")
    user.wait(minutes=1)
    assert waiting_causes(user, cluster_queue="inference") == {"queue-paused"}

    started, _ = user.do("inference", "resume")

    assert len(started) == 4


def test_a_raised_capability_unblocks_the_job_that_was_too_big(user):
    assert user.jobs()["vision/depth-net-full"]["cause"] == "exceeds-capability"

    user.do("sandbox", "set-quota", resource=GPU, capability=20)

    assert not user.jobs()["vision/depth-net-full"]["blocked"]


def test_a_loan_evicts_nothing_and_comes_back(user):
    def deserved():
        return [user.stored(name)["spec"]["deserved"][GPU] for name in ("planning", "perception")]

    user.do("planning", "move", resource=GPU, to="perception", amount="4", until=in_hours(2))
    assert deserved() == ["8", "28"]

    pass_hours(3)
    user.wait(seconds=1)

    assert deserved() == ["12", "24"]


def test_the_history_never_has_more_allocated_than_the_nodes_offer(db):
    controller = new_controller()
    cluster = Cluster.objects.create(name=DEMO.name, context=DEMO.context)
    store_past(cluster, SCHEDULERS["volcano"], controller, START)
    sound = [node for node in controller.store.all("Node")[0] if not node["spec"]["taints"]]
    nodes = [node["status"]["allocatable"] for node in sound]
    usages = [
        usage
        for snapshot in QueueSnapshot.objects.exclude(stats=None)
        for usage in snapshot.stats.usage
    ]

    for resource in ("cpu", "memory", GPU):
        offered = sum(parse_quantity(node.get(resource, 0)) for node in nodes)
        peak = max(usage.allocated or 0 for usage in usages if usage.resource == resource)
        assert offered / 2 < peak <= offered
