"""Tests the live panel against a cluster whose faults the tests choose."""

import re
from contextlib import ExitStack

import pytest

from dashboard.kube import selecting
from dashboard.models import Cluster
from dashboard.queries.lookups import clusters
from tests.support import builders as b
from tests.support import jobs as k
from tests.support import volcano as v
from tests.support.dumps import load
from tests.support.fake_cluster import hang, refuse, send
from tests.support.pages import text
from tests.support.people import signed_in

TOKEN = {"containers": [{"name": "main", "env": [{"name": "TOKEN", "value": "hush"}]}]}
JOB = k.job("train", pod=TOKEN)
WORKLOAD = k.owned(b.workload("train", admitted_in="research", pod=TOKEN), JOB)
OF_JOB = {"owner": JOB, "labels": {"job-name": "train"}}
STUCK = k.pod("train-bbbbb", k.waiting("ImagePullBackOff", "Back-off pulling <b>"), **OF_JOB)


@pytest.fixture
def cluster(fake):
    fake.put(JOB, WORKLOAD, STUCK, k.pod("train-ccccc", **OF_JOB), k.pod("unrelated"))
    fake.put(k.event(WORKLOAD, "Admitted", at="2026-03-01T08:05:00Z"))
    fake.put(k.event(STUCK, "Failed", "no such image", count=4))
    fake.poll()
    fake.requests.clear()
    return fake


def errors(panel):
    parts = {"pods": panel["pods"], "events": panel["events"]}
    parts |= {manifest["kind"]: manifest for manifest in panel["manifests"]}
    return {name: part["error"]["code"] for name, part in parts.items() if part["error"]}


def reasons(panel):
    return [event["reason"] for event in panel["events"]["results"]]


def test_it_shows_faults_events_with_their_age_and_yaml(cluster, member):
    series = {"count": 9, "lastObservedTime": "2026-03-01T08:20:00.123456Z"}
    cluster.put(k.event(JOB, "Newer", at=None, eventTime="2026-03-01T08:01:00.0Z", series=series))

    panel, page = k.panel(member, WORKLOAD), k.panel_page(member, WORKLOAD)

    assert (panel["error"], errors(panel)) == (None, {})
    assert panel["pods"]["phases"] == {"Pending": 1, "Running": 1}
    assert [(f["fault"], f["pods"]) for f in panel["pods"]["faults"]] == [
        ("image-pull", ["train-bbbbb"])
    ]
    told = [(event["reason"], event["count"]) for event in panel["events"]["results"]]
    assert told == [("Newer", 9), ("Failed", 4), ("Admitted", 1)]
    assert all("name: TOKEN" in manifest["yaml"] for manifest in panel["manifests"])
    assert "hush" not in str(panel) + page.text
    assert "The image cannot be pulled 1 of 2 pods" in text(page)
    assert "pulling &lt;b&gt;" in page.text
    assert re.search(r'<time datetime="2026-03-01T08:10:00\+00:00"[^>]*>[^<]+ ago<', page.text)
    assert all(
        re.match(r"GET /apis(/[^?]+)?$|GET .*/ours/", request) for request in cluster.requests
    )


def test_what_an_earlier_job_of_that_name_left_is_not_its_own(cluster, viewer):
    earlier = k.job("train", uid="earlier")
    cluster.put(k.event(earlier, "Old"), k.event(v.vcjob("train", "q"), "OfAnotherKind"))
    cluster.put(k.pod("train-ddddd", k.waiting("CrashLoopBackOff"), **OF_JOB | {"owner": earlier}))

    panel = k.panel(viewer, WORKLOAD)

    assert (panel["pods"]["total"], reasons(panel)) == (2, ["Failed", "Admitted"])


@pytest.mark.parametrize(
    ("kind", "label", "own", "foreign"),
    [
        ("JobSet", "jobset.sigs.k8s.io/jobset-name", "other", "others"),
        ("PyTorchJob", "training.kubeflow.org/job-name", "other", "others"),
        ("RayJob", "ray.io/cluster", "other-raycluster-x7k2p", "other-big-x7k2p"),
        ("Pod", "kueue.x-k8s.io/pod-group-name", "job-other", "other"),
    ],
)
def test_each_kind_has_its_own_way_to_its_pods(fake, viewer, kind, label, own, foreign):
    workload = k.owned(b.workload("other"), k.job("other", kind))
    workload["metadata"]["ownerReferences"][0]["controller"] = kind != "Pod"
    stuck = k.waiting("ErrImagePull")
    fake.put(workload, *(k.pod(name, stuck, labels={label: name}) for name in (own, foreign)))
    fake.poll()

    assert k.panel(viewer, workload)["pods"]["faults"][0]["pods"] == [own]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (refuse(403, "secret-user"), "forbidden"),
        (refuse(500, "secret-user"), "failed"),
        (send({"items": [7]}), "failed"),
        (hang, "timeout"),
    ],
    ids=["403", "500", "nonsense", "hangs"],
)
def test_each_part_fails_by_itself(cluster, member, monkeypatch, fault, code):
    parts = {"/pods": "pods", "/events": "events", "/workloads": "Workload", "/jobs": "Job"}
    if fault is hang:  # The part that is waited for first leaves the others no time.
        monkeypatch.setattr(clusters, "SECONDS", 1.5)
        parts = {"/workloads": "Workload"}
    for path, part in parts.items():
        cluster.faults = {path: fault}

        panel = k.panel(member, WORKLOAD)

        assert errors(panel) == {part: code}
        assert ("Admitted" in reasons(panel)) == (part != "events")
        assert "secret-user" not in str(panel)


def test_a_cluster_that_is_down_costs_the_page_nothing(cluster, viewer, member):
    cluster.stop()

    assert viewer.get("/jobs/ours/train", follow=True).status_code == 200
    assert f"Cannot reach {cluster.url}" in text(k.panel_page(viewer, WORKLOAD))
    assert text(k.panel_page(member, WORKLOAD)) == "The cluster could not be read."


def test_a_workload_that_is_gone_shows_nothing_of_its_successor(cluster, viewer):
    cluster.store.delete(WORKLOAD)
    cluster.put(WORKLOAD | {"metadata": WORKLOAD["metadata"] | {"uid": "new"}}, k.event(JOB, "New"))

    panel = k.panel(viewer, WORKLOAD)

    assert (errors(panel), reasons(panel)) == ({"pods": "gone", "Workload": "gone"}, ["Admitted"])


def test_a_dump_has_no_cluster_to_ask(viewer):
    load(WORKLOAD)

    assert k.panel(viewer, WORKLOAD)["error"]["code"] == "dump"
    page = viewer.get(f"/workloads/prod/{WORKLOAD['metadata']['uid']}/live/")
    assert "Back to the workload It was loaded from a dump" in text(page)


def test_only_the_cluster_that_was_polled_is_asked(cluster, viewer, settings):
    Cluster.objects.update(uid="first")
    cluster.faults["/kube-system"] = send({"metadata": {"uid": "second"}})
    assert "different cluster" in k.panel(viewer, WORKLOAD)["error"]["message"]

    settings.SERVED_CONTEXTS = []
    assert k.panel(viewer, WORKLOAD)["error"]["code"] == "not-served"
    assert cluster.requests == ["GET /api/v1/namespaces/kube-system"]


def test_look_ups_beyond_the_limit_are_refused_at_once(cluster, viewer, settings):
    settings.SERVED_CONTEXTS = ["prod", "other"]
    prod, other = Cluster.objects.get(), Cluster(name="other", context="other")
    with ExitStack() as under_way:
        for _ in range(3):
            under_way.enter_context(clusters.ClusterLookups()).open(prod, [])
        assert k.panel(viewer, WORKLOAD)["error"]["code"] == "busy"
        under_way.enter_context(clusters.ClusterLookups()).open(other, [])
        with (
            pytest.raises(clusters.LookupFailed, match="Too many"),
            clusters.ClusterLookups() as fifth,
        ):
            fifth.open(other, [])
    assert not cluster.asked("/pods")
    assert k.panel(viewer, WORKLOAD)["error"] is None


def test_too_much_is_cut_or_refused(cluster, viewer, monkeypatch):
    cluster.put(*(k.pod(f"train-{n}", k.waiting("ErrImagePull"), **OF_JOB) for n in range(1100)))
    cluster.put(*(k.event(JOB, "Many") for _ in range(60)))

    panel = k.panel(viewer, WORKLOAD)

    assert (panel["pods"]["total"], panel["pods"]["truncated"]) == (1000, True)
    assert [(f["pod_count"], len(f["pods"])) for f in panel["pods"]["faults"]] == [(999, 5)]
    assert (len(reasons(panel)), panel["events"]["truncated"]) == (50, True)
    assert len(cluster.asked("/events")) == 6
    monkeypatch.setattr(selecting, "_MAX_BYTES", 50_000)
    assert errors(k.panel(viewer, WORKLOAD)) == {"pods": "too-large"}


@pytest.mark.also_on_postgresql
def test_a_member_learns_nothing_of_other_teams(cluster, member, viewer):
    uid, job_uid = "5ec2e700-0000-4000-8000-000000000001", "5ec2e700-0000-4000-8000-000000000002"
    # These messages are as in Kueue's preemption.go, and in kube-scheduler.
    victim = (
        f"Preempted to accommodate a workload (UID: {uid}, JobUID: {job_uid}) due to reclamation "
        "within the cohort; preemptor path: /root/secret-cohort/secret-queue; preemptee path: /root"
    )
    said = {
        victim: "Preempted to accommodate a workload due to reclamation within the cohort",
        f"Preempted workload secret-gone/secret-job (UID: {uid}) in ClusterQueue secret-gone; "
        "preemptor effective priority: 1": "Preempted another workload",
        f"Preempted by pod {uid} on node n1": "Preempted by pod (hidden) on node n1",
        "Preempted by secret-gone/secret-pod on node n1": "Preempted by (hidden) on node n1",
        "after secret-space/secret-a in queue <secret-queue>": "after (hidden) in queue <(hidden)>",
        "untolerated taint {team: secret}": "untolerated taint {team: (hidden)}",
    }
    harmless = 'pod ours/a in ClusterQueue research lacks nvidia.com/gpu, image "torch/torch"'
    cluster.put(*(k.event(WORKLOAD, "Said", message) for message in [*said, harmless]))
    preempted = [b.condition("Preempted", message=victim)]
    cluster.put(k.owned(b.workload("train", conditions=preempted), JOB))

    panel = k.panel(member, WORKLOAD)

    shown = {event["message"] for event in panel["events"]["results"] if event["reason"] == "Said"}
    assert shown == {*said.values(), harmless}
    assert said[victim] in panel["manifests"][0]["yaml"]
    assert not re.search("secret-|5ec2e700", str(panel) + k.panel_page(member, WORKLOAD).text)
    assert victim in text(k.panel_page(viewer, WORKLOAD))


def test_no_request_is_made_for_what_one_may_not_see(cluster, member, outsider):
    uid = b.workload("secret-running", "secret-space")["metadata"]["uid"]
    paths = [f"workloads/prod/{uid}/live/", "jobs/secret-space/secret-running/", "jobs/other/a/"]
    urls = [start + path for start in ("/", "/api/v1/") for path in paths]

    assert {user.get(url).status_code for user in (member, outsider) for url in urls} == {404}
    assert cluster.requests == []


@pytest.mark.parametrize(
    ("namespace", "name", "words"),
    [
        ("web", "sitemap-build", "exceeded quota: compute, requested: requests.cpu=2"),
        ("climate", "unknown-class", "no PriorityClass with name does-not-exist was found"),
    ],
)
def test_a_recorded_inqueue_job_with_no_pods_says_why(volcano, namespace, name, words):
    step = "waiting/03-missing-closed-and-no-pods"
    objects, member = v.objects_of(step), signed_in("a", "member", "", [namespace])
    volcano.put(*objects)
    for number, event in enumerate(v.truth_of(step)["events"]):
        metadata = {"name": str(number), "namespace": event["namespace"]}
        volcano.put(event | {"apiVersion": "v1", "kind": "Event", "metadata": metadata})
    volcano.poll()
    job = next(manifest for manifest in objects if manifest["metadata"]["name"] == name)

    panel = k.panel(member, job)

    (fault,) = panel["pods"]["faults"]
    assert (fault["fault"], panel["pods"]["total"], errors(panel)) == ("cannot-create", 0, {})
    refusal = f'Error creating pods: pods "{name}-worker-0" is forbidden: {words}'
    assert fault["message"].startswith(refusal)
    assert "Pods cannot be created last seen" in text(k.panel_page(member, job))


def test_a_child_jobs_failure_to_create_pods_counts_until_one_is_made(fake, viewer):
    workload = k.owned(b.workload("set", admitted_in="research"), k.job("set", "JobSet"), "main")
    failures = (k.event(k.job(name), "FailedCreate", name) for name in ("set-main-0", "set-b-0"))
    fake.put(workload, *failures)
    fake.poll()
    assert [f["message"] for f in k.panel(viewer, workload)["pods"]["faults"]] == ["set-main-0"]

    labels = {"jobset.sigs.k8s.io/jobset-name": "set"}
    fake.put(k.pod("late", labels=labels, creationTimestamp="2026-03-01T08:11:00Z"))
    assert k.panel(viewer, workload)["pods"]["faults"] == []


def test_volcanos_other_pods_are_found_by_their_annotation(volcano, viewer):
    group = v.pod_group("podgroup-1", "models", owner=("apps/v1", "ReplicaSet", "api-7c9d5b6f84"))
    marked = {"scheduling.k8s.io/group-name": "podgroup-1"}
    volcano.put(group, k.pod("own", annotations=marked), k.pod("foreign"))
    volcano.poll()

    assert k.panel(viewer, group)["pods"]["total"] == 1
