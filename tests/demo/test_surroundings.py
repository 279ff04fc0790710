"""What the demo's server makes up around its workloads."""

from types import MethodType

import pytest

from dashboard.demo.server import ApiServer
from tests.support import builders as b
from tests.support import jobs as k
from tests.support import volcano as v


def as_in_the_demo(cluster, *objects):
    cluster.unstored = MethodType(ApiServer.unstored, cluster)
    cluster.put(*objects)
    cluster.poll()


@pytest.mark.parametrize("kind", ["Job", "JobSet", "RayJob", "PyTorchJob"])
def test_pods_that_are_not_ready_lack_their_image(fake, viewer, kind):
    not_ready = [b.condition("PodsReady", False)]
    pod = {"containers": [{"name": "main", "image": "example.com/a"}]}
    workload = b.workload("late", admitted_in="research", conditions=not_ready, pod=pod)
    as_in_the_demo(fake, k.owned(workload, k.job("late", kind)))

    panel = k.panel(viewer, workload)

    (fault,) = panel["pods"]["faults"]
    assert (fault["fault"], panel["manifests"][1]["error"]) == ("image-pull", None)
    assert viewer.get(f"/api/v1/jobs/ours/{fault['pods'][0]}/").json()["name"] == "late"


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
    queues = [b.local_queue("vision", "main", "research")] if cluster == "fake" else []
    as_in_the_demo(request.getfixturevalue(cluster), *queues)

    answer = viewer.get(f"/api/v1/jobs/vision/{name}/").json()

    assert [found["reason"] for found in answer["reasons"]] == [reason]
