"""What the demo's server makes up around its workloads."""

from types import MethodType

import pytest

from dashboard.demo import pods
from dashboard.demo.server import ApiServer
from dashboard.demo.volcano.manifests import pod_without_queue
from tests.support import builders as b
from tests.support import jobs as k
from tests.support import volcano as v
from tests.support.dumps import START


def as_in_the_demo(cluster, *objects):
    cluster.unstored = MethodType(ApiServer.unstored, cluster)
    cluster.put(*objects)
    cluster.poll()


def test_a_pod_without_its_image_has_the_kubelets_events(fake, viewer):
    not_ready, at = [b.condition("PodsReady", False)], "2025-01-01T00:00:00Z"
    spec = pods.spec({"cpu": 1})
    workload = b.workload("late", admitted_in="research", conditions=not_ready, pod=spec)
    pod = pods.new_pod("late-x", "ours", at, spec, labels={"job-name": "late"})
    as_in_the_demo(fake, k.owned(workload, k.job("late")), pods.without_image(pod, "node-1", at))

    panel = k.panel(viewer, workload)

    (fault,) = panel["pods"]["faults"]
    assert (fault["fault"], panel["manifests"][1]["error"]) == ("image-pull", None)
    assert "Failed to pull image" in str(panel["events"])


def test_an_inqueue_job_with_no_conditions_cannot_create_pods(volcano, viewer):
    job, group = v.with_group(v.vcjob("late", "models", "Pending"), "Inqueue")
    as_in_the_demo(volcano, job, group)

    assert k.panel(viewer, job)["pods"]["faults"][0]["fault"] == "cannot-create"


@pytest.mark.parametrize(
    ("cluster", "name", "reason"),
    [
        ("fake", "finetune-typo", "priority-class-missing"),
        ("fake", "resize-images", "no-queue-label"),
        ("volcano", "notebook", "queue-missing"),
    ],
)
def test_the_jobs_that_the_docs_name_have_no_workload(request, viewer, cluster, name, reason):
    queue = b.local_queue("vision", "main", "research")
    stored = queue if cluster == "fake" else pod_without_queue(START)
    as_in_the_demo(request.getfixturevalue(cluster), stored)

    answer = viewer.get(f"/api/v1/jobs/vision/{name}/").json()

    assert [found["reason"] for found in answer["reasons"]] == [reason]
