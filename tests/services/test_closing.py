"""Tests the policies of deploy/ that close a Kueue queue, on a real kube-apiserver.

No webhook runs here, so each object has the labels that Kueue's would have given it.
"""

import pytest

from dashboard.kube.kinds import Kind
from tests.support import builders as b
from tests.support.acting import act, closing_policies, preview
from tests.support.processes import until

pytestmark = pytest.mark.services

RESEARCH = "/api/v1/cluster-queues/real/kueue/research/"
QUEUE = "kueue.x-k8s.io/queue-name"
MANAGED = {"kueue.x-k8s.io/managed": "true"}
GROUP = {"kueue.x-k8s.io/pod-group-name": "group"}
PREBUILT = {"kueue.x-k8s.io/prebuilt-workload-name": "waiting"}
SHUT = {QUEUE: "shut"}
KUBEFLOW = ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")
WITH_TEMPLATE = {
    "Job": "batch/v1",
    "ReplicationController": "v1",
    **dict.fromkeys(("Deployment", "StatefulSet", "ReplicaSet", "DaemonSet"), "apps/v1"),
}
QUEUED = {
    **WITH_TEMPLATE,
    **dict.fromkeys(KUBEFLOW, "kubeflow.org/v1"),
    **dict.fromkeys(("RayJob", "RayCluster", "RayService"), "ray.io/v1"),
    "Pod": "v1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "MPIJob": "kubeflow.org/v2beta1",
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "AppWrapper": "workload.codeflare.dev/v1beta2",
    "SparkApplication": "sparkoperator.k8s.io/v1beta2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
}
VERSIONS = QUEUED | {
    "CronJob": "batch/v1",
    "RayCronJob": "ray.io/v1",
    "ScheduledSparkApplication": "sparkoperator.k8s.io/v1beta2",
    "Notebook": "kubeflow.org/v1",
    "Workflow": "argoproj.io/v1alpha1",
    "Rollout": "argoproj.io/v1alpha1",
    "DeploymentConfig": "apps.openshift.io/v1",
    "ExternalJob": "example.com/v1",
}


def described(kind):
    group, _, version = VERSIONS[kind].rpartition("/")
    return Kind(group, kind, f"{kind.lower()}s", (version,), namespaced=True)


def collection(kind, namespace="ours"):
    return described(kind).collection_path(described(kind).versions[0], namespace)


def manifest(kind, labels, owner=None, template_labels=None, **metadata):
    pod = {"containers": [{"name": "main", "image": "none"}]}
    app = {"app": "trial"}
    template = {"metadata": {"labels": app | (template_labels or {})}, "spec": pod}
    specs = {
        "Pod": pod | {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]},
        "Job": {
            "suspend": True,
            "template": template | {"spec": pod | {"restartPolicy": "Never"}},
        },
        "ReplicationController": {"template": template},
    }
    replicated = {"selector": {"matchLabels": app}, "template": template}
    if owner:
        reference = {"apiVersion": VERSIONS[owner], "kind": owner, "name": "owner", "uid": "1"}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    return {
        "apiVersion": VERSIONS[kind],
        "kind": kind,
        "metadata": {"name": "trial", "labels": labels} | metadata,
        "spec": specs.get(kind, replicated if kind in WITH_TEMPLATE else {}),
    }


def refusal(plane, method, path, body):
    """Send a dry run. The result is empty if the server takes it."""
    try:
        plane.call(method, f"{path}?dryRun=All", body)
    except OSError as error:
        if ": 403 " not in str(error) or " is closed: " not in str(error):
            raise
        return str(error)
    return ""


def submit(plane, kind, labels, namespace="ours", **fields):
    return refusal(plane, "POST", collection(kind, namespace), manifest(kind, labels, **fields))


def update(plane, kind, name, **patch):
    return refusal(plane, "PATCH", f"{collection(kind)}/{name}", patch)


@pytest.fixture(scope="module")
def plane(plane):
    """The local queues `shut` and `default` were closed after some work had entered them."""
    missing = ("RayService", "AppWrapper", "SparkApplication", "LeaderWorkerSet")
    plane.define([described(kind) for kind in missing])
    for namespace in ("ours", "secret-space"):
        account = {"metadata": {"name": "default"}}
        plane.call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", account)
    for kind in QUEUED:
        for name, labels in (("inside", SHUT), ("outside", {QUEUE: "other"}), ("unlabelled", {})):
            made = manifest(kind, labels, name=name, finalizers=["example.com/keep"])
            plane.call("POST", collection(kind), made)
    by_template = manifest("Deployment", {}, template_labels=SHUT, name="by-template")
    plane.call("POST", collection("Deployment"), by_template)
    for name in ("shut", "default"):
        queue = b.local_queue("ours", name, "secret-queue")
        queue["metadata"]["labels"] = {"queuedeck/closed": "true"}
        plane.create(queue)
    plane.create(*closing_policies())
    until(lambda: submit(plane, "Job", SHUT))
    return plane


def test_closing_a_cluster_queue_refuses_jobs_and_local_queues_until_it_is_opened(
    cluster, plane, admin
):
    main = {QUEUE: "main"}
    side_door = b.local_queue("ours", "side-door", "research")
    assert not submit(plane, "Job", main)
    warning = preview(admin, RESEARCH, "close")["warnings"][0]
    assert warning.endswith(": a Workload that is made directly.")

    assert act(admin, RESEARCH, "close", reason="New\ndrivers").status_code == 200

    assert "the queue main is closed: New drivers" in until(lambda: submit(plane, "Job", main))
    assert until(lambda: refusal(plane, "POST", plane.path(side_door, named=False), side_door))

    assert act(admin, RESEARCH, "open").status_code == 200
    assert until(lambda: not submit(plane, "Job", main))


@pytest.mark.parametrize("kind", QUEUED)
def test_new_work_is_refused_by_the_closed_queue_alone(plane, kind):
    assert "the queue shut is closed: no reason was given" in submit(plane, kind, SHUT)
    assert "the queue default is closed" in submit(plane, kind, {QUEUE: "default"})
    assert not submit(plane, kind, {QUEUE: "other"})
    assert not submit(plane, kind, {})
    assert not submit(plane, kind, SHUT, namespace="secret-space")


@pytest.mark.parametrize("kind", WITH_TEMPLATE)
def test_the_label_of_a_pod_template_counts_where_the_object_has_none(plane, kind):
    assert submit(plane, kind, {}, template_labels=SHUT)
    assert not submit(plane, kind, {}, template_labels={QUEUE: "other"})


@pytest.mark.parametrize("kind", ["Job", "Deployment", "StatefulSet"])
def test_the_label_of_a_job_outranks_that_of_its_pod_template(plane, kind):
    assert not submit(plane, kind, {QUEUE: "other"}, template_labels=SHUT)


@pytest.mark.parametrize(
    ("kind", "owner"),
    [
        *(("Pod", owner) for owner in ("Job", "RayCluster", "MPIJob", *KUBEFLOW)),
        *(("Pod", owner) for owner in ("ReplicaSet", "StatefulSet", "DaemonSet")),
        *(("Pod", owner) for owner in ("ReplicationController", "SparkApplication", "Pod")),
        *(("Job", owner) for owner in ("JobSet", "MPIJob", "RayJob", "RayCluster")),
        *((kind, "AppWrapper") for kind in ("Pod", "Deployment", "StatefulSet", "PyTorchJob")),
        ("ReplicaSet", "Deployment"),
        ("ReplicaSet", "Rollout"),
        ("ReplicationController", "DeploymentConfig"),
        ("StatefulSet", "LeaderWorkerSet"),
        ("StatefulSet", "Pod"),
        ("RayCluster", "RayJob"),
        ("RayCluster", "RayService"),
        ("JobSet", "TrainJob"),
    ],
)
def test_a_part_of_a_job_gets_in(plane, kind, owner):
    assert not submit(plane, kind, SHUT | MANAGED, owner=owner, template_labels=SHUT)


@pytest.mark.parametrize(
    ("kind", "owner"),
    [
        ("Job", "CronJob"),
        ("RayJob", "RayCronJob"),
        ("SparkApplication", "ScheduledSparkApplication"),
        ("StatefulSet", "Notebook"),
        ("Pod", "Workflow"),
    ],
)
def test_what_another_controller_submits_is_new_work(plane, kind, owner):
    assert submit(plane, kind, SHUT | MANAGED, owner=owner)


def test_a_pod_that_kueue_leaves_to_its_owner_gets_in(plane):
    assert not submit(plane, "Pod", SHUT, owner="ExternalJob")


def test_sparks_pods_get_in_without_an_owner_unless_they_begin_an_application(plane):
    driver = SHUT | MANAGED | {"spark-role": "driver"}
    of_operator = {"sparkoperator.k8s.io/launched-by-spark-operator": "true"}

    assert not submit(plane, "Pod", driver | of_operator)
    assert not submit(plane, "Pod", driver | {"spark-role": "executor"})
    assert submit(plane, "Pod", driver)


@pytest.mark.parametrize(("kind", "mark"), [("Pod", GROUP), ("Pod", PREBUILT), ("Job", PREBUILT)])
def test_what_may_join_an_existing_workload_gets_in(plane, kind, mark):
    assert not submit(plane, kind, SHUT | MANAGED | mark)
    assert not submit(plane, kind, SHUT | MANAGED, annotations=mark)


@pytest.mark.parametrize("kind", QUEUED)
def test_an_update_is_refused_only_if_it_moves_work_into_the_queue(plane, kind):
    assert update(plane, kind, "outside", metadata={"labels": SHUT})
    assert update(plane, kind, "unlabelled", metadata={"labels": SHUT})
    assert not update(plane, kind, "inside", metadata={"finalizers": None})
    assert not update(plane, kind, "inside", metadata={"labels": {QUEUE: "other"}})


def test_work_in_the_queue_can_still_be_started_and_scaled(plane):
    assert not update(plane, "Job", "inside", spec={"suspend": False})
    assert not update(plane, "Pod", "inside", spec={"schedulingGates": None})
    assert not update(plane, "Deployment", "inside", spec={"replicas": 3})
    assert not update(plane, "Deployment", "by-template", spec={"replicas": 3})
    assert not update(plane, "Deployment", "by-template", metadata={"labels": SHUT})


def test_a_pod_template_cannot_be_moved_into_the_queue(plane):
    template = {"metadata": {"labels": SHUT}}

    assert update(plane, "Deployment", "unlabelled", spec={"template": template})


def test_an_update_passes_where_kueue_may_have_added_the_default_queue_to_it(plane):
    default = {"labels": {QUEUE: "default"}}

    passing = {kind for kind in QUEUED if not update(plane, kind, "unlabelled", metadata=default)}

    assert passing == {"Deployment", "StatefulSet", "LeaderWorkerSet"}
    assert update(plane, "Deployment", "outside", metadata=default)
