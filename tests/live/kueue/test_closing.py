"""Tests a closed queue, with the policies of deploy/ behind Kueue's own webhooks."""

import pytest
from kubernetes.dynamic.exceptions import ForbiddenError

from tests.live.kueue.controller import QUEUE, effects, gpus
from tests.support.acting import closing_policies
from tests.support.builders import GPU
from tests.support.processes import until

MAIN = {QUEUE: "main"}


@pytest.fixture(autouse=True)
def policies(kueue):
    for policy in closing_policies():
        identity = policy["apiVersion"], policy["kind"], policy["metadata"]["name"]
        if "paramKind" in policy["spec"]:
            policy["spec"]["paramKind"]["apiVersion"] = kueue.api
        if not kueue.sandbox.get(*identity):
            kueue.sandbox.create(*identity, spec=policy["spec"])


def refusal(create, *arguments):
    """The result is empty if the object was created."""
    try:
        create(*arguments)
    except ForbiddenError as error:
        return str(error.body)
    return ""


def job_refusal(kueue, queue):
    refused = refusal(kueue.create_job, "trial", {QUEUE: queue}, {GPU: 1})
    kueue.sandbox.delete("batch/v1", "Job", "trial")
    return refused


def close(kueue, queue):
    kueue.rest()
    _, entry = kueue.queuedeck.act(kueue.our_local_queue(queue), "close")
    assert kueue.queuedeck.outcome(entry) == "succeeded"
    until(lambda: job_refusal(kueue, queue))


@pytest.mark.parametrize("level", ["our_queue", "our_local_queue"])
def test_a_closed_queue_refuses_new_jobs_and_starts_those_that_wait(kueue, level):
    kueue.queue("main", gpus(2))
    kueue.start("running", "main", 2)
    kueue.submit("waits", "main", 2)
    kueue.rest()
    queue = getattr(kueue, level)("main")

    assert kueue.act(queue, "close") == effects()
    assert "the queue main is closed: live" in until(lambda: job_refusal(kueue, "main"))
    fit = kueue.queuedeck.fit(namespace=kueue.namespace, local_queue="main", requests={GPU: "1"})
    assert (fit["outcome"], fit["cause"]) == ("never", "queue-closed")
    kueue.finish("running")
    assert until(lambda: kueue.pods("waits"))

    kueue.rest()
    assert kueue.act(queue, "open") == effects()
    assert until(lambda: not job_refusal(kueue, "main"))


@pytest.mark.usefixtures("pod_integration")
@pytest.mark.parametrize(("queue", "labels"), [("main", MAIN), ("default", {})])
def test_a_closed_queue_refuses_new_pods_deployments_and_stateful_sets(kueue, queue, labels):
    if queue == "default":
        kueue.skip_before(0, 12, 0, lacks="default LocalQueue")
    kueue.queue(queue, gpus(8))
    close(kueue, queue)
    warnings = kueue.queuedeck.preview(kueue.our_queue(queue), "close")["preview"]["warnings"]
    closed = f"the queue {queue} is closed"

    assert warnings[0].endswith(": a Workload that is made directly.")
    assert closed in refusal(kueue.create_pod, "new", labels)
    for kind in ("Deployment", "StatefulSet"):
        assert closed in refusal(kueue.create_replicated, kind, "new", labels)
        assert closed in refusal(kueue.create_replicated, kind, "new", {}, labels)
    assert kueue.rest() == {}


@pytest.mark.usefixtures("pod_integration")
def test_deployments_and_stateful_sets_in_a_closed_queue_still_get_their_pods(kueue):
    kueue.queue("main", gpus(8))
    kueue.create_replicated("Deployment", "web", MAIN)
    kueue.create_replicated("Deployment", "by-template", {}, MAIN)
    kueue.create_replicated("StatefulSet", "store", MAIN)
    apps = ("web", "by-template", "store")
    first = {app: until(lambda app=app: kueue.ungated(app)) for app in apps}
    close(kueue, "main")

    for pod in kueue.sandbox.list("v1", "Pod"):
        # Older releases of Kueue let go of a StatefulSet's pod only once it has ended.
        kueue.sandbox.patch("v1", "Pod", pod["metadata"]["name"], status={"phase": "Failed"})
        kueue.sandbox.delete("v1", "Pod", pod["metadata"]["name"])
    for app in apps:
        assert until(lambda app=app: kueue.ungated(app) - first[app])

    replaced = kueue.ungated("web")
    new_version = {"metadata": {"annotations": {"version": "2"}}}
    kueue.sandbox.patch("apps/v1", "Deployment", "web", spec={"template": new_version})
    assert until(lambda: kueue.ungated("web") - replaced)


@pytest.mark.usefixtures("pod_integration")
def test_a_waiting_pod_starts_and_a_pod_group_is_completed_and_repaired(kueue):
    def join_group(name):
        return kueue.join_group("group", "main", 2, name)["metadata"]["uid"]

    kueue.queue("main", gpus(3))
    kueue.start("running", "main", 3)
    kueue.create_pod("waits", MAIN)
    first = join_group("first")
    close(kueue, "main")

    second = join_group("second")
    kueue.finish("running")
    assert until(lambda: kueue.ungated("waits") and kueue.ungated("group") == {first, second})

    kueue.sandbox.patch("v1", "Pod", "second", status={"phase": "Failed"})
    replacement = join_group("replacement")
    assert until(lambda: replacement in kueue.ungated("group"))


@pytest.mark.usefixtures("pod_integration")
def test_a_deployment_older_than_the_closed_default_queue_can_still_be_updated(kueue):
    kueue.skip_before(0, 12, 0, lacks="default LocalQueue")
    kueue.create_replicated("Deployment", "web", {})
    until(lambda: kueue.sandbox.list("v1", "Pod"))
    kueue.queue("default", gpus(2))
    close(kueue, "default")

    kueue.sandbox.patch("apps/v1", "Deployment", "web", spec={"minReadySeconds": 1})

    updated = kueue.sandbox.get("apps/v1", "Deployment", "web")
    assert updated["metadata"]["labels"][QUEUE] == "default"
