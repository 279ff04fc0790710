"""Polls and dumps learn each scheduler's release, and do without it."""

import json

import pytest

from dashboard.domain.records import before, releases_for_tag, since
from dashboard.models import Cluster, Queue
from dashboard.models.cluster_state import read_cluster_state
from dashboard.schedulers.kueue import releases as kueue_releases
from dashboard.schedulers.volcano import releases as volcano_releases
from tests.support import builders as b
from tests.support import volcano as v
from tests.support.acting import act
from tests.support.dumps import load, minute, rows
from tests.support.fake_cluster import refuse

DIGEST = "@sha256:" + "0" * 64
SIDECAR = ("kube-rbac-proxy", "example.com/kueue/kube-rbac-proxy:v0.16.0")


def kueue(tag):
    return b.deployment(("manager", f"example.com/kueue:{tag}"))


def shown(client):
    (cluster,) = rows(client, "clusters")
    return cluster["versions"]


@pytest.mark.parametrize(
    ("containers", "release"),
    [
        ([("manager", "example.com:5000/mirror/kueue:v0.11.9")], "v0.11.9"),
        ([("manager", f"example.com/kueue:v0.11.9{DIGEST}")], "v0.11.9"),
        ([("manager", "example.com/kueue:0.14.2-vendor.3")], "0.14.2-vendor.3"),
        ([("main", "example.com/renamed:v0.11.9")], "v0.11.9"),
        ([SIDECAR, ("main", "example.com/kueue:v0.11.9")], "v0.11.9"),
        ([SIDECAR, ("manager", "example.com/renamed:v0.11.9")], "v0.11.9"),
        ([SIDECAR, ("manager", f"example.com/kueue{DIGEST}")], None),
        ([SIDECAR, ("main", "example.com/renamed:v0.11.9")], None),
        ([("manager", "10.0.0.1:5000/kueue")], None),
        ([("manager", "example.com/kueue:latest")], None),
        ([("manager", "example.com/kueue:2026.03.1")], None),
        ([], None),
    ],
)
def test_a_dump_tells_the_release_by_the_schedulers_own_image(viewer, containers, release):
    other = b.deployment(("manager", "example.com/kueue:v0.5.0"), name="ours/web")

    load(*b.two_teams(), other, b.deployment(*containers))

    assert shown(viewer) == {"kueue": release}
    assert (release or "Release") in viewer.get("/clusters/").text


@pytest.mark.parametrize(
    ("tag", "releases"),
    [
        ("v1.12.4-vendor.1", since(1, 12, 4) & before(1, 12, 5)),
        ("v1.12", since(1, 12) & before(1, 13)),
        ("v1.14.0-alpha.1", since(1, 13) & before(1, 14, 1)),
    ],
)
def test_a_tag_stands_for_the_releases_that_it_may_behave_as(tag, releases):
    assert releases_for_tag(tag) == releases


def test_a_dump_without_the_deployment_keeps_the_last_release(viewer):
    load(*v.two_teams(), v.deployment("v1.12.4"))
    load(*v.two_teams(), at=minute(1))

    assert shown(viewer) == {"volcano": "v1.12.4"}


def test_a_setting_names_the_deployment_of_another_helm_release(volcano, viewer, settings):
    volcano.put(v.deployment("v1.13.1", name="batch/lab-scheduler"))
    volcano.poll()
    assert shown(viewer) == {"volcano": None}

    settings.SCHEDULER_OPTIONS = {("volcano", "deployment"): {"prod": "batch/lab-scheduler"}}
    volcano.poll()
    assert shown(viewer) == {"volcano": "v1.13.1"}


def test_each_poll_follows_an_upgrade(fake, viewer):
    for tag in "v0.18.1", "v0.19.2":
        fake.put(kueue(tag))
        fake.poll()
        assert shown(viewer) == {"kueue": tag}


@pytest.mark.parametrize(("status", "release"), [(403, None), (500, "v0.19.2")])
def test_a_deployment_that_cannot_be_read_makes_no_noise(fake, viewer, status, release):
    fake.put(kueue("v0.19.2"))
    fake.poll()
    fake.faults["/deployments/"] = refuse(status)

    cluster = fake.poll()

    assert (cluster.error, cluster.warnings, shown(viewer)) == ("", [], {"kueue": release})


def test_a_cluster_that_was_stored_without_a_release_gets_it_at_its_next_poll(fake, viewer):
    fake.poll()
    cluster = Cluster.objects.get()
    del cluster.kinds["kueue/Deployment"]
    cluster.setups = {}
    cluster.save()
    fake.put(kueue("v0.19.2"))

    fake.poll()

    assert shown(viewer) == {"kueue": "v0.19.2"}


def test_the_served_api_versions_narrow_kueue_down(fake):
    def possible():
        return kueue_releases.possible_releases(fake.poll().setups["kueue"])

    assert possible() == since(0, 15)
    beta = dict.fromkeys(("ClusterQueue", "LocalQueue", "Workload"), "v1beta1")
    fake.serve(**beta, Cohort="v1alpha1", Topology="v1alpha1")
    assert possible() == since(0, 9) & before(0, 13)


@pytest.mark.parametrize(
    ("queues", "releases"),
    [
        ([v.queue("q", parent="", state=None)], before(1, 7)),
        ([v.queue("q", parent="")], since(1, 7) & before(1, 11)),
        ([v.queue("q"), v.queue("root", deserved={"cpu": "100"})], since(1, 11)),
        ([v.queue("q"), v.queue("root", deserved={"cpu": "0", "memory": "0"})], since(1, 13)),
        ([v.queue("q"), v.queue("root")], since(1, 14, 2)),
    ],
)
def test_its_queues_narrow_volcano_down(db, queues, releases):
    (installation,) = load(v.node(), *queues).installations

    assert (
        volcano_releases.possible_releases(read_cluster_state(installation, Queue.objects.all()))
        == releases
    )


@pytest.mark.parametrize(
    ("tag", "has_class", "refusal"),
    [
        ("v0.11.9", True, "Before v0.12"),
        ("v0.12.0", False, ""),
        ("v0.13.7", False, "ignores one that is added"),
        ("v0.15.2", False, "ignores one that is added"),
        ("v0.15.2", True, ""),
        ("v0.15.3", False, ""),
        ("latest", False, ""),
    ],
)
def test_a_priority_is_not_offered_where_kueue_refuses_or_ignores_it(
    admin, tag, has_class, refusal
):
    objects = json.loads(json.dumps(b.two_teams()))
    (waiting,) = (made for made in objects if made["metadata"]["name"] == "job-waiting")
    waiting["metadata"]["ownerReferences"][0] |= {"apiVersion": "batch/v1", "kind": "Job"}
    if has_class:
        waiting["spec"]["priorityClassRef"] = {"name": "low", "kind": "WorkloadPriorityClass"}
    load(*objects, b.kueue_object("WorkloadPriorityClass", "high", value=9), kueue(tag))
    url = rows(admin, "workloads", job_name="waiting")[0]["url"]

    answer = act(admin, url, "set-priority", priority_class="high", dry_run=True)

    assert answer.status_code == (400 if refusal else 200)
    assert refusal in answer.json().get("detail", "")


@pytest.mark.parametrize(("tag", "status"), [("v0.7.1", 400), ("v0.8.0", 200)])
def test_a_local_queue_is_paused_only_where_it_has_a_stop_policy(admin, tag, status):
    load(*b.two_teams(), kueue(tag))
    url = rows(admin, "local-queues")[0]["url"]

    assert act(admin, url, "pause", dry_run=True).status_code == status


@pytest.mark.parametrize(("tag", "status"), [("v1.8.2", 400), ("v1.9.0", 200)])
def test_deserved_is_set_only_where_a_queue_has_it(admin, tag, status):
    load(v.node(), v.queue("q", parent=""), v.deployment(tag))
    url = rows(admin, "cluster-queues")[0]["url"]

    answer = act(admin, url, "set-quota", resource="cpu", deserved="1", dry_run=True)

    assert answer.status_code == status
