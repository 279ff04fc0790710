"""Tests a closed queue, with the policies of deploy/ behind Kueue's own webhooks."""

import pytest
from kubernetes.dynamic.exceptions import ForbiddenError

from tests.live.kueue.controller import effects, gpus
from tests.support.acting import closing_policies
from tests.support.builders import API, GPU
from tests.support.processes import until

QUEUE = "kueue.x-k8s.io/queue-name"
MAIN = {QUEUE: "main"}
CONTAINER = {"name": "main", "image": "none", "resources": {"limits": {GPU: 1}}}
POD = {"containers": [CONTAINER], "schedulerName": "nobody"}


@pytest.fixture(autouse=True)
def policies(kueue):
    for policy in closing_policies():
        identity = policy["apiVersion"], policy["kind"], policy["metadata"]["name"]
        if not kueue.sandbox.get(*identity):
            kueue.sandbox.create(*identity, spec=policy["spec"])


@pytest.fixture
def pod_integration(kueue):
    probe = create_pod(kueue, "probe", {QUEUE: "missing"})
    kueue.sandbox.delete("v1", "Pod", "probe")
    if not probe["spec"].get("schedulingGates"):
        pytest.skip("Kueue is not set up to queue pods")
    until(lambda: not kueue.sandbox.get("v1", "Pod", "probe") and not kueue.workloads())


def create_pod(kueue, app, labels, name=None, annotations=None):
    spec = POD | {"restartPolicy": "Never"}
    return kueue.sandbox.create(
        "v1", "Pod", name or app, labels | {"app": app}, annotations, spec=spec
    )


def create_replicated(kueue, kind, app, labels, template_labels=None):
    template = {"metadata": {"labels": {"app": app} | (template_labels or {})}, "spec": POD}
    spec = {"selector": {"matchLabels": {"app": app}}, "template": template}
    kueue.sandbox.create("apps/v1", kind, app, labels, spec=spec)


def ungated(kueue, app):
    """Give the UIDs of that app's live pods which Kueue has queued and then let start."""
    return {
        pod["metadata"]["uid"]
        for pod in kueue.sandbox.list("v1", "Pod")
        if pod["metadata"]["labels"].get("app") == app
        and pod["metadata"]["labels"].get("kueue.x-k8s.io/managed")
        and not pod["metadata"].get("deletionTimestamp")
        and not pod["spec"].get("schedulingGates")
    }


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
    kueue.queue(queue, gpus(8))
    close(kueue, queue)
    warnings = kueue.queuedeck.preview(kueue.our_queue(queue), "close")["preview"]["warnings"]
    closed = f"the queue {queue} is closed"

    assert warnings[0].endswith(": a Workload that is made directly.")
    assert closed in refusal(create_pod, kueue, "new", labels)
    for kind in ("Deployment", "StatefulSet"):
        assert closed in refusal(create_replicated, kueue, kind, "new", labels)
        assert closed in refusal(create_replicated, kueue, kind, "new", {}, labels)
    assert kueue.rest() == {}


@pytest.mark.usefixtures("pod_integration")
def test_deployments_and_stateful_sets_in_a_closed_queue_still_get_their_pods(kueue):
    kueue.queue("main", gpus(8))
    create_replicated(kueue, "Deployment", "web", MAIN)
    create_replicated(kueue, "Deployment", "by-template", {}, MAIN)
    create_replicated(kueue, "StatefulSet", "store", MAIN)
    apps = ("web", "by-template", "store")
    first = {app: until(lambda app=app: ungated(kueue, app)) for app in apps}
    close(kueue, "main")

    for pod in kueue.sandbox.list("v1", "Pod"):
        kueue.sandbox.delete("v1", "Pod", pod["metadata"]["name"])
    for app in apps:
        assert until(lambda app=app: ungated(kueue, app) - first[app])

    replaced = ungated(kueue, "web")
    new_version = {"metadata": {"annotations": {"version": "2"}}}
    kueue.sandbox.patch("apps/v1", "Deployment", "web", spec={"template": new_version})
    assert until(lambda: ungated(kueue, "web") - replaced)


@pytest.mark.usefixtures("pod_integration")
def test_a_waiting_pod_starts_and_a_pod_group_is_completed_and_repaired(kueue):
    def join_group(name):
        labels = MAIN | {"kueue.x-k8s.io/pod-group-name": "group"}
        size = {"kueue.x-k8s.io/pod-group-total-count": "2"}
        return create_pod(kueue, "group", labels, name, size)["metadata"]["uid"]

    kueue.queue("main", gpus(3))
    # Kueue keeps the pods and the quota of an unfinished group until its Workload is deleted.
    kueue.sandbox.delete_on_leaving(API, "Workload", "group")
    kueue.start("running", "main", 3)
    create_pod(kueue, "waits", MAIN)
    first = join_group("first")
    close(kueue, "main")

    second = join_group("second")
    kueue.finish("running")
    assert until(lambda: ungated(kueue, "waits") and ungated(kueue, "group") == {first, second})

    kueue.sandbox.patch("v1", "Pod", "second", status={"phase": "Failed"})
    replacement = join_group("replacement")
    assert until(lambda: replacement in ungated(kueue, "group"))


@pytest.mark.usefixtures("pod_integration")
def test_a_deployment_older_than_the_closed_default_queue_can_still_be_updated(kueue):
    create_replicated(kueue, "Deployment", "web", {})
    until(lambda: kueue.sandbox.list("v1", "Pod"))
    kueue.queue("default", gpus(2))
    close(kueue, "default")

    kueue.sandbox.patch("apps/v1", "Deployment", "web", spec={"minReadySeconds": 1})

    updated = kueue.sandbox.get("apps/v1", "Deployment", "web")
    assert updated["metadata"]["labels"][QUEUE] == "default"
