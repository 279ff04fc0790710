"""Tests finding a job by any of its names, and the reasons why one has no workload."""

import pytest

from dashboard.models import Workload
from dashboard.queries.lookups.jobs import generated_from
from tests.support import builders as b
from tests.support import jobs as k
from tests.support import volcano as v
from tests.support.dumps import load
from tests.support.fake_cluster import FakeCluster, refuse
from tests.support.pages import text

LONG = "a-very-long-name-" * 3 + "for-one-job"  # 62 characters.
QUEUED = {k.QUEUE: "main"}


def find(client, name, namespace="ours"):
    return client.get(f"/api/v1/jobs/{namespace}/{name}/")


def found(client, name):
    answer = find(client, name)
    return answer.json()["name"] if answer.status_code != 404 else None


def test_names_alone_lead_to_the_job_in_a_dump(member):
    kinds = {
        "train": ("Job",),
        "train-2": ("Job",),
        LONG: ("Job",),
        "set": ("JobSet", "driver", "gpu-workers"),
        "ray": ("RayJob",),
        "torch": ("PyTorchJob", "master", "worker"),
        "mpi": ("MPIJob",),
        "tune": ("TrainJob", "node"),
    }
    load(
        *(
            k.owned(b.workload(name), k.job(name, kind), *sets)
            for name, (kind, *sets) in kinds.items()
        ),
        *v.with_group(v.vcjob("gang", "default")),
        v.pod_group("podgroup-1", "default", owner=("apps/v1", "ReplicaSet", "api-7c9d5b6f84")),
    )
    expected = {
        "train": "train",
        "job-train": "train",
        "train-x7k2p": "train",
        "train-11-x7k2p": "train",
        "train-2-x7k2p": "train-2",
        LONG[:58] + "x7k2p": LONG,
        LONG[:54] + "-11-x7k2p": LONG,
        "set-gpu-workers-0": "set",
        "set-gpu-workers-0-3-x7k2p": "set",
        "ray-x7k2p": "ray",
        "ray-raycluster-x7k2p-head-bcd24": "ray",
        "ray-x7k2p-small-group-worker-bcd24": "ray",
        "torch-worker-12": "torch",
        "mpi-launcher-x7k2p": "mpi",
        "tune-node-0-1-x7k2p": "tune",
        "gang-main-0": "gang",
        "podgroup-1": "api",
        "api-7c9d5b6f84-x7k2p": "api",
        "train-large": None,
        "train-worker-0": None,
        "set-large-0": None,
        "gang-large-0": None,
        "trai": None,
    }

    assert {name: found(member, name) for name in expected} == expected
    page = member.get("/jobs/ours/set-driver-0-0-x7k2p")
    assert page.url == f"/workloads/prod/{Workload.objects.get(job_name='set').uid}/"
    for word, names in {"Torch-Master-0": ["torch"], "torch": [], "a-" * 125 + "0": []}.items():
        assert [row.job_name for row in Workload.objects.filter(generated_from(word))] == names
    assert "It may still be in prod. It was loaded from a dump" in text(member.get("/jobs/ours/a"))


@pytest.mark.also_on_postgresql
def test_what_is_stored_needs_no_request_and_odd_names_make_none(fake, member):
    fake.poll()
    fake.requests.clear()

    assert find(member, "running-x7k2p").json()["workload"]["state"] == "admitted"
    assert {find(member, name).status_code for name in ("a,b=c", "~2E~2E", "x" * 999)} == {404}
    assert member.get("/jobs/ours/running?cluster=elsewhere").status_code == 404
    assert fake.requests == []
    assert find(member, "nothing").json() == {"detail": "Not found.", "unasked": []}
    assert member.get("/jobs/ours/nothing").status_code == 404


def test_a_pod_of_any_name_is_followed_to_its_workload(fake, member):
    ray = k.job("ray", "RayJob", labels=QUEUED)
    ray_cluster = k.job("cut-short", "RayCluster", owner=ray)
    group = b.workload("group")
    group["metadata"]["ownerReferences"] = [k.reference(k.pod("leader"))]
    fake.put(ray, ray_cluster, k.pod("odd", owner=ray_cluster), k.owned(b.workload("ray"), ray))
    fake.put(group, k.pod("member", labels={"kueue.x-k8s.io/pod-group-name": "job-group"}))
    fake.put(k.pod("renamed", owner=k.job("running")))
    fake.poll()
    fake.faults["/jobs?"] = refuse(403)

    assert [found(member, name) for name in ("odd", "member", "renamed")] == [
        "ray",
        "job-group",
        "running",
    ]
    (unasked,) = find(member, "nothing").json()["unasked"]
    assert "may not list jobs.batch" in unasked["message"]


def grouped(name, size="3", queue="main"):
    labels = {
        k.QUEUE: queue,
        "kueue.x-k8s.io/pod-group-name": "g",
        "kueue.x-k8s.io/managed": "true",
    }
    return k.pod(name, labels=labels, annotations={"kueue.x-k8s.io/pod-group-total-count": size})


def of_class(name, **labels):
    return k.job("it", labels={"kueue.x-k8s.io/priority-class": name, **labels})


SET = k.job("set", "JobSet", labels={"kueue.x-k8s.io/queuename": "main"})
DONE = {"conditions": [{"type": "Complete", "status": "True"}]}
KUEUE = {
    "no label": ([k.job("it")], ["no-queue-label"], f"jobs.batch/it {k.QUEUE}=main"),
    "no label, and runs": ([k.job("it", suspend=False)], ["no-queue-label"], "against no quota"),
    "an annotation": ([k.job("it", annotations=QUEUED)], ["no-queue-label"], "does not count"),
    "its owner's label": ([SET, k.job("it", owner=SET)], ["no-queue-label"], "queuename is spelt"),
    "a CronJob's": ([k.job("it", owner=k.job("cron", "CronJob"))], ["no-queue-label"], "it Job"),
    "class": ([of_class("hihg", **QUEUED)], ["priority-class-missing"], "“hihg”"),
    "both": ([of_class("hihg")], ["no-queue-label", "priority-class-missing"], "“hihg”"),
    "a pod's class": (
        [k.job("it", labels=QUEUED, pod={"priorityClassName": "high"})],
        ["priority-class-missing"],
        "the PriorityClass “high”",
    ),
    "a sound one": ([of_class("high", **QUEUED)], ["unknown"], "nothing in it shows"),
    "not suspended": ([k.job("it", labels=QUEUED, suspend=False)], ["not-managed"], "frameworks"),
    "ended": ([k.job("it", labels=QUEUED, status=DONE)], ["ended"], "has ended"),
    "stopping": ([k.job("it", labels=QUEUED, status={"active": 1})], ["pods-stopping"], "pods"),
    "prebuilt": (
        [k.job("it", labels=QUEUED | {"kueue.x-k8s.io/prebuilt-workload-name": "mine"})],
        ["prebuilt-workload-missing"],
        "Workload mine",
    ),
    "too few pods": ([grouped("it"), grouped("b")], ["pod-group-incomplete"], "2 of 3 pods"),
    "pods that differ": (
        [grouped("it", "2"), grouped("b", "2", "other")],
        ["pod-group-inconsistent"],
        "main and other",
    ),
}


def volcanos(**annotations):
    return k.pod("it", spec={"schedulerName": "volcano"}, annotations=annotations)


NAMES_QUEUE = "scheduling.volcano.sh/queue-name"
VOLCANO = {
    "another scheduler": ([k.job("it")], ["other-scheduler"], "schedulerName: volcano"),
    "missing queue": ([volcanos(**{NAMES_QUEUE: "typo"})], ["queue-missing"], "“typo”"),
    "closed queue": (
        [volcanos(**{NAMES_QUEUE: "shut"}), v.queue("shut", state="Closed")],
        ["queue-closed"],
        "is Closed",
    ),
    "missing group": (
        [volcanos(**{"scheduling.k8s.io/group-name": "mine"})],
        ["pod-group-missing"],
        "PodGroup mine",
    ),
    "suspended": ([k.job("it", pod={"schedulerName": "volcano"})], ["suspended"], "is a pod"),
    "a new vcjob": ([v.vcjob("it", "models")], ["not-polled"], "next poll"),
    "a sound one": ([volcanos(**{NAMES_QUEUE: "models"})], ["unknown"], "nothing in it shows"),
}


@pytest.mark.parametrize(("name", "cases"), [("fake", KUEUE), ("volcano", VOLCANO)])
def test_why_a_job_has_no_workload(request, member, name, cases):
    cluster = request.getfixturevalue(name)
    cluster.put(b.kueue_object("WorkloadPriorityClass", "high", value=1))
    cluster.poll()
    for case, (objects, labels, words) in cases.items():
        cluster.put(*objects)

        answer, page = find(member, "it").json(), member.get("/jobs/ours/it")

        assert ([reason["reason"] for reason in answer["reasons"]], answer["workload"]) == (
            labels,
            None,
        ), case
        assert (page.status_code, words in text(page), "secret" in page.text) == (
            200,
            True,
            False,
        ), case
        for manifest in objects:
            cluster.store.delete(manifest)


@pytest.mark.also_on_postgresql
def test_a_class_that_cannot_be_read_is_not_called_missing(fake, member):
    job = of_class("hihg", **QUEUED)
    fake.put(job, k.event(job, "Suspended"))
    fake.poll()
    fake.faults["/workloadpriorityclasses"] = refuse(403)

    answer = find(member, "it").json()

    assert [reason["reason"] for reason in answer["reasons"]] == ["unknown"]
    assert "“hihg” exists could not be read" in answer["reasons"][0]["text"]
    assert answer["events"]["results"][0]["reason"] == "Suspended"


def test_a_job_that_is_submitted_again_is_not_taken_for_the_deleted_one(fake, member):
    fake.poll()
    fake.store.delete(b.workload("waiting"))
    fake.poll()
    assert find(member, "waiting").json()["workload"]["state"] == "deleted"

    job, new = k.job("waiting", labels=QUEUED), b.workload("waiting")
    new["metadata"] |= {"uid": "new", "labels": {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]}}
    fake.put(job, new)
    assert find(member, "waiting").json()["reasons"][0]["reason"] == "not-polled"

    fake.poll()
    assert find(member, "waiting").json()["workload"]["uid"] == "new"


def test_one_cluster_that_fails_does_not_hide_a_job_in_another(fake, member, settings, tmp_path):
    fake.poll()
    fake.stop()
    objects = [*b.two_teams(), v.queue("a"), volcanos(**{NAMES_QUEUE: "typo"})]
    with FakeCluster(objects, ("kueue", "volcano"), "second") as second:
        settings.KUBECONFIG += f":{second.write_kubeconfig(tmp_path)}"
        settings.SERVED_CONTEXTS = ["prod", "second"]
        second.poll()

        answer = find(member, "it").json()

    told = [(reason["scheduler"], reason["reason"]) for reason in answer["reasons"]]
    assert (answer["cluster"], told) == ("second", [("volcano", "queue-missing")])


def test_the_search_leads_on_to_a_look_up(member, viewer, two_teams):
    assert 'href="/jobs/ours/lost"' in member.get("/search/?search=lost").text
    assert 'href="/jobs/team/lost"' in viewer.get("/search/?search=team/lost").text
    assert member.get("/jobs/?namespace=ours&name=+job.batch/Train+").url == "/jobs/ours/train"
    assert member.get("/jobs/?name=train").url == "/search/"
