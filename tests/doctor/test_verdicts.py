"""Each verdict is held against what `queuedeck poll` then does."""

import json
from io import StringIO
from typing import NamedTuple

import pytest
from django.core.management import CommandError, call_command

from dashboard.models import Cluster
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.dumps import load
from tests.support.fake_cluster import FakeCluster, hang, refuse, send
from tests.support.plugin import FakePlugin
from tests.support.processes import free_port

pytestmark = pytest.mark.django_db(transaction=True)


class Outcome(NamedTuple):
    works: bool
    text: str

    def lines(self, verdict):
        split = (line.split(None, 1) for line in self.text.splitlines() if line.startswith("  "))
        return [text for first, text in split if first == verdict]


def run(*arguments):
    output = StringIO()
    try:
        call_command(*arguments, stdout=output, stderr=StringIO())
    except CommandError as error:
        return Outcome(False, f"{output.getvalue()}{error}")
    return Outcome(True, output.getvalue())


def doctor(*arguments):
    outcome = run("doctor", *arguments)
    assert outcome.works == (not outcome.lines("FAILED")) == run("poll", *arguments).works, outcome
    return outcome


@pytest.fixture
def both(settings, tmp_path):
    objects = [*b.two_teams(), v.queue("team"), v.config_map(), b.kube_system("first")]
    objects.append(b.kueue_config_map())
    with FakeCluster(objects, schedulers=("kueue", "volcano")) as cluster:
        settings.KUBECONFIG = str(cluster.write_kubeconfig(tmp_path))
        yield cluster


def test_a_sound_cluster_is_described_and_nothing_is_stored_or_changed(both):
    both.put(b.deployment(("manager", "example.com/kueue:v0.19.2")))
    both.faults["/version"] = send({"gitVersion": "v1.34.1"})

    outcome = run("doctor")

    assert outcome.text.endswith("\nPolling can work.\n")
    assert set(outcome.lines("ok")) >= {
        f"{both.url} is reachable, and runs Kubernetes v1.34.1.",
        "Signed in as system:serviceaccount:queuedeck:demo.",
        "Kueue is installed, and serves kueue.x-k8s.io/v1beta2.",
        "Kueue's release is v0.19.2.",
        "Kueue's configuration was read.",
        "Volcano's release is unknown. No Deployment volcano-system/volcano-scheduler was found. "
        "QUEUEDECK_VOLCANO_DEPLOYMENT can name another.",
        "Granted: list on deployments.apps, for the YAML of Deployments, and why one is not "
        "queued.",
        "Granted: list and watch on podgroups.scheduling.volcano.sh.",
        "Granted: list on events, for the live panel's events.",
        "Granted: list on rayjobs.ray.io, for the YAML of RayJobs, and why one is not queued.",
    }
    assert "Volcano's plugin: capacity" in outcome.text
    assert not Cluster.objects.exists()
    assert all(sent.startswith("GET") or sent.endswith("reviews") for sent in both.requests)


# Whether a poll works while the kind answers 403 from the start, 403 after a good poll, and 500.
KINDS = {
    "/clusterqueues": (False, False, False),
    "/workloads": (False, False, False),
    "/cohorts": (False, False, False),
    "/resourceflavors": (True, True, True),
    "/podgroups": (False, False, False),
    "/jobs": (True, True, False),
    "/nodes": (True, True, True),
    "/volcano-scheduler-configmap": (True, True, True),
    "/kueue-manager-config": (True, True, True),
}


@pytest.mark.parametrize("path", KINDS)
@pytest.mark.parametrize("case", range(3), ids=["refused", "withdrawn", "broken"])
def test_a_kind_that_cannot_be_read_is_named_with_its_loss(both, path, case):
    if case == 1:
        assert run("poll").works
    both.faults[path] = refuse(500 if case == 2 else 403)

    outcome = doctor()

    assert outcome.works == KINDS[path][case]
    lines = outcome.lines("limited" if outcome.works else "FAILED")
    (line,) = (text for text in lines if "Lost without" in text)
    assert line.startswith("Cannot read " if case == 2 else "Missing: ")
    assert ("configmaps" if "-config" in path else path[1:]) in line


@pytest.mark.parametrize(("code", "works"), [(403, True), (500, False)])
def test_a_scheduler_is_left_out_only_if_it_is_refused(both, code, works):
    both.faults |= dict.fromkeys(["v1beta1/queues", "/podgroups"], refuse(code))

    outcome = doctor()

    assert (outcome.works, "Polls leave Volcano out" in outcome.text) == (works, works)


@pytest.mark.parametrize("path", ["/version", "subjectreviews", "accessreviews", "/deployments"])
def test_a_question_that_no_poll_asks_cannot_fail_it(both, path):
    both.faults[path] = refuse(500)

    assert doctor().works


def test_a_minor_kind_that_hangs_is_only_a_limit(both, settings):
    both.faults["/nodes"], settings.TIMEOUT_SECONDS = hang, 1

    (line,) = run("doctor").lines("limited")

    assert line.startswith(f"Cannot read nodes. {both.url} did not answer within 1 s.")


@pytest.mark.parametrize(
    ("plural", "works"), [("workloads", False), ("jobs", True), ("nodes", True)]
)
def test_a_missing_watch_is_told_before_the_second_poll_meets_it(both, plural, works):
    class Reviews(both.RequestHandlerClass):
        def answer(self, path, query):
            if path.endswith("accessreviews"):
                asked = json.loads(self.body)["spec"]["resourceAttributes"]
                allowed = (asked["verb"], asked["resource"]) != ("watch", plural)
                return self.send({"status": {"allowed": allowed}})
            return super().answer(path, query)

    both.RequestHandlerClass = Reviews
    both.faults[f"/{plural}?watch"] = refuse(403)

    outcome = run("doctor")

    assert f"Missing: watch on {plural}" in outcome.text
    assert run("poll").works
    both.put(b.workload("new"), v.vcjob("new", "team"), v.node("new", cpu="1"))
    assert (outcome.works, run("poll").works) == (works, works)


def test_the_trial_poll_finds_a_list_that_breaks_only_in_full(both):
    both.faults["/workloads?limit=500"] = refuse(500, "conversion webhook failed")

    (line,) = doctor().lines("FAILED")

    assert "conversion webhook failed" in line


def test_a_kind_that_is_no_longer_served(both):
    run("poll")
    both.serve(Cohort=None)

    (line,) = doctor().lines("FAILED")

    assert line.startswith("Cannot read cohorts.kueue.x-k8s.io. The cluster no longer serves them.")


@pytest.mark.parametrize("namespaces", [[b.kube_system("second")], []], ids=["by UID", "by queues"])
def test_a_context_that_leads_to_another_cluster_fails(both, tmp_path, namespaces):
    run("poll")
    with FakeCluster([b.cluster_queue("other"), *namespaces], ("kueue", "volcano")) as other:
        other.write_kubeconfig(tmp_path)

        (line,) = doctor().lines("FAILED")

    assert "now leads to a different cluster" in line


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda cluster: setattr(cluster, "token", "another"), "rejected the credentials"),
        (lambda cluster: cluster.serve(Workload=None, Queue=None), "Neither Kueue nor Volcano"),
        (lambda cluster: cluster.faults.update({"/": refuse(403)}), "kubectl auth whoami"),
        (lambda cluster: load(*b.two_teams(), cluster="prod"), "holds loaded dumps"),
    ],
)
def test_a_fault_of_the_whole_cluster_is_told_once(both, spoil, words):
    spoil(both)

    (line,) = doctor().lines("FAILED")

    assert words in line


def test_each_cluster_has_its_own_verdict(both, settings, tmp_path):
    with FakeCluster([], context="down") as down:
        down.url = f"http://127.0.0.1:{free_port()}"
        settings.KUBECONFIG += f":{down.write_kubeconfig(tmp_path)}"

    outcome = doctor("--context", "prod", "--context", "down", "--context", "typo")

    assert f"Cluster down\n  FAILED   Cannot reach {down.url}" in outcome.text
    assert "Cluster typo\n  FAILED   The kubeconfig has no context 'typo'" in outcome.text
    assert "Cluster prod" not in outcome.text.splitlines()[-1]
    assert doctor("--context", "prod").works


def test_it_says_that_there_is_no_kubeconfig():
    (line,) = doctor().lines("FAILED")

    assert line.startswith("There is no kubeconfig at")


def test_it_says_that_the_demo_has_not_been_started(settings):
    settings.DEMO = True

    assert run("doctor", "--demo").text.startswith("The demo is not running.")


def test_only_doctor_shows_what_a_failed_plugin_said(both, settings, tmp_path):
    plugin = FakePlugin(tmp_path)
    plugin.put_in(settings.KUBECONFIG)
    plugin.does("print('hush')", "sys.exit('The session has expired')")

    (line,) = doctor().lines("FAILED")

    assert line.endswith("Sign in to the cluster again. It said: The session has expired")
    assert "hush" not in line
    assert Cluster.objects.get().error.endswith("again. `queuedeck doctor` shows what it said.")


@pytest.mark.parametrize("is_switched_off", [True, False])
def test_pods_that_are_not_read_are_one_limit_that_names_the_charts_value(
    both, settings, is_switched_off
):
    if is_switched_off:
        settings.READ_PODS = {"": "false"}
    else:
        both.faults["/pods?"] = refuse(403)

    outcome = run("doctor")

    (line,) = (text for text in outcome.lines("limited") if "what is free on each node" in text)
    assert "`readPods=true`" in line
    assert any("list on pods, for the live panel" in text for text in outcome.lines("ok"))
    assert "No autoscaler was found." in outcome.lines("ok")


def test_it_counts_the_workloads_with_a_submitter_before_and_after_a_poll(both, settings):
    def verdict():
        (line,) = (line for line in run("doctor").lines("ok") if "submitter" in line)
        return line

    named = b.workload("named")
    named["metadata"]["labels"] = {"user": "ada"}
    assert verdict().startswith("Workloads with a submitter: 0 of 5. Put a label")
    assert run("poll").works

    both.put(named)
    assert verdict() == "Workloads with a submitter: 1 of 6."
    assert run("poll").works
    assert verdict() == "Workloads with a submitter: 1 of 6."
    settings.SUBMITTER_KEYS = ()
    assert "QUEUEDECK_SUBMITTER_KEYS is none" in verdict()
