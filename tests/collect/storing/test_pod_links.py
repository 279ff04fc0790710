"""A pod finds its workload by what its controllers write, with no annotation from Kueue."""

import pytest

from dashboard.models import Pod, Workload
from dashboard.models.nodes import cluster_nodes
from tests.support import builders as b
from tests.support import nodes as n
from tests.support import volcano as v
from tests.support.dumps import load, rows
from tests.support.jobs import reference

pytestmark = pytest.mark.django_db

LATER = "2026-03-01T08:30:00Z"
MANAGED = {"kueue.x-k8s.io/managed": "true"}
GROUP = "kueue.x-k8s.io/pod-group-name"
STARTED = {"kueue.x-k8s.io/podset": "main"}
JOB_SET = {"jobset.sigs.k8s.io/jobset-name": "train"}


def owner(kind_and_name):
    api_version, kind, name = kind_and_name.split()
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": f"{name}-1"}}


JOB = "batch/v1 Job train"


def workload_of(job, name="train", created_at=b.CREATED, **options):
    manifest = b.workload(name, **{"admitted_in": "main"} | options)
    owners = [reference(owner(job)) | {"controller": True}] if job else []
    manifest["metadata"] |= {"ownerReferences": owners, "creationTimestamp": created_at}
    return manifest


def pod_of(controller, name="pod", **options):
    return n.pod(name, "a", 1, owner=controller and owner(controller), **options)


def linked(name="pod"):
    uid = Pod.objects.get(name=name).workload_uid
    return Workload.objects.get(uid=uid).name if uid else None


@pytest.mark.parametrize(
    ("job", "controller", "labels"),
    [
        (JOB, JOB, {}),
        (JOB, None, {"batch.kubernetes.io/job-name": "train"}),
        ("jobset.x-k8s.io/v1alpha2 JobSet train", "batch/v1 Job train-workers-0", JOB_SET),
        ("trainer.kubeflow.org/v1alpha1 TrainJob train", "batch/v1 Job train-node-0", JOB_SET),
        ("kubeflow.org/v1 PyTorchJob train", "kubeflow.org/v1 PyTorchJob train", {}),
        (
            "kubeflow.org/v2beta1 MPIJob train",
            "batch/v1 Job train-launcher",
            {"training.kubeflow.org/job-name": "train"},
        ),
        ("ray.io/v1 RayCluster train", "ray.io/v1 RayCluster train", {}),
        ("ray.io/v1 RayJob train", "ray.io/v1 RayCluster train-raycluster-x7k2p", {}),
        ("ray.io/v1 RayJob train", "ray.io/v1 RayCluster train-x7k2p", {}),
        ("ray.io/v1 RayJob train", JOB, {}),
        (
            "workload.codeflare.dev/v1beta2 AppWrapper train",
            "apps/v1 ReplicaSet inner-5d9f7c6b8",
            {"workload.codeflare.dev/appwrapper": "train"},
        ),
        (
            "sparkoperator.k8s.io/v1beta2 SparkApplication train",
            "v1 Pod train-driver",
            {"sparkoperator.k8s.io/app-name": "train"},
        ),
        (
            "leaderworkerset.x-k8s.io/v1 LeaderWorkerSet serve",
            "apps/v1 StatefulSet serve-0",
            MANAGED | {GROUP: "job-train"},
        ),
        ("apps/v1 StatefulSet train", "apps/v1 StatefulSet train", MANAGED),
        ("v1 Pod pod", "apps/v1 ReplicaSet serve-5d9f7c6b8", MANAGED),
        ("v1 Pod pod", None, {}),
        ("example.com/v1 Experiment train", "batch/v1 Job train-workers-0", STARTED),
        ("example.com/v1 Experiment train", "apps/v1 ReplicaSet train-head-5d9f7c6b8", STARTED),
        (None, None, {GROUP: "job-train"}),
    ],
)
def test_the_pod_of_each_kind_of_job_has_its_workload(job, controller, labels):
    elsewhere = workload_of(job, namespace="theirs")
    load(elsewhere, workload_of(job), pod_of(controller, labels=labels))

    assert Pod.objects.get().workload_uid == Workload.objects.get(namespace="ours").uid


@pytest.mark.parametrize(
    ("job", "controller", "labels"),
    [
        (JOB, "batch/v1 Job other", {}),
        (JOB, "apps/v1 DaemonSet train", {}),
        (JOB, "batch/v1 Job train-2", STARTED),
        ("example.com/v1 Experiment train", "batch/v1 Job train-workers-0", {}),
        ("example.com/v1 Experiment train", "batch/v1 Job training", STARTED),
        ("v1 Pod driver", "v1 Pod driver", {}),  # Kueue charges only for the driver.
        ("ray.io/v1 RayJob train", "ray.io/v1 RayCluster train-small", {}),
        (
            "kubeflow.org/v1 PyTorchJob train",
            "kubeflow.org/v1 TFJob train",
            {"training.kubeflow.org/job-name": "train"},
        ),
    ],
)
def test_a_pod_that_only_resembles_a_jobs_is_outside_any_queue(job, controller, labels):
    load(workload_of(job), pod_of(controller, labels=labels))

    assert linked() is None


def test_a_group_name_that_is_too_long_for_a_label_is_an_annotation():
    load(workload_of(None), pod_of(None, annotations={GROUP: "job-train"}))

    assert linked() == "job-train"


def test_a_pod_that_is_read_before_its_workload_joins_it(fake):
    fake.put(pod_of("batch/v1 Job new"))
    fake.poll()
    assert linked() is None
    fake.put(workload_of("batch/v1 Job new", "new"))

    fake.poll()

    assert linked() == "job-new"


def test_the_pods_of_an_elastic_job_pass_to_the_next_slice_once_that_is_admitted(fake):
    job = "batch/v1 Job elastic"
    first = workload_of(job, "first")
    fake.put(first, pod_of(job, workload=first), pod_of(job, "unannotated"))
    fake.put(workload_of(job, "second", LATER, admitted_in=None))
    fake.poll()
    assert (linked(), linked("unannotated")) == ("job-first", "job-first")
    fake.put(workload_of(job, "first", conditions=[b.condition("Finished")]))
    fake.put(workload_of(job, "second", LATER))

    fake.poll()

    assert (linked(), linked("unannotated")) == ("job-second", "job-second")


def test_a_job_that_is_made_again_does_not_get_the_pods_that_are_stopping(fake):
    job = "batch/v1 Job again"
    old, new = pod_of(job, "old"), pod_of(job, "new")
    fake.put(workload_of(job, "first"), old)
    fake.poll()
    old["metadata"]["deletionTimestamp"] = new["metadata"]["creationTimestamp"] = LATER
    fake.store.delete(workload_of(job, "first"))
    fake.put(old, new)
    fake.poll()
    assert (linked("old"), linked("new")) == ("job-first", None)
    fake.put(workload_of(job, "second", LATER))

    fake.poll()

    assert (linked("old"), linked("new")) == ("job-first", "job-second")


class TestVolcano:
    @pytest.mark.parametrize(
        "key", ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"]
    )
    def test_an_annotation_names_one_of_several_pod_groups_of_a_job(self, key):
        groups = (v.pod_group(name, "team", owner=owner(JOB)) for name in ("one", "two", "three"))
        load(*groups, pod_of(JOB, annotations={key: "two"}))

        assert linked() == "two"

    def test_a_vcjobs_pod_is_found_by_its_annotation_or_by_its_owner(self):
        job, group = v.with_group(v.vcjob("train", "team"))
        load(job, group, n.pod("annotated", workload=group), n.pod("owned", owner=job))

        assert (linked("annotated"), linked("owned")) == ("train", "train")

    def test_a_pod_has_its_automatic_pod_group_before_it_is_annotated(self):
        pod = pod_of("apps/v1 ReplicaSet web", spec={"schedulerName": "volcano"})
        load(v.pod_group("podgroup-web-1", "team"), pod)

        assert linked() == "podgroup-web-1"

    def test_a_pod_that_both_schedulers_queue_counts_for_each(self, admin):
        group = v.pod_group("gang", "team")
        cluster = load(workload_of(JOB), group, n.node("a"), pod_of(JOB, workload=group))

        assert [row["pods"]["placed"] for row in rows(admin, "workloads")] == [1, 1]
        for installation in cluster.installations:
            uid = Workload.objects.get(**installation.columns).uid
            nodes = cluster_nodes(installation)
            assert [pod.workload_uid for pod in (*nodes.pods(), *nodes.pods([uid]))] == [uid, uid]
