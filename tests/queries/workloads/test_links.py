"""A MultiKueue job is one job, whichever of its clusters are read.

The recorded worker has 8 GPUs. `runs` holds them, `waits` asks for 4 and `too-big` for 16."""

import json

import pytest
from django.core.management import call_command

from dashboard.models import Cluster, SupportObject
from tests.support import multikueue as mk
from tests.support.dumps import rows
from tests.support.fit import ask
from tests.support.multikueue import detail, jobs, load_as, load_both, of_kind, recorded
from tests.support.nodes import node, pod
from tests.support.pages import text
from tests.support.people import signed_in
from tests.support.stalls import KUEUE, running

pytestmark = pytest.mark.also_on_postgresql

CHECK = "admission-check-pending"
UNLINKED = {"runs": (None, False), "waits": (CHECK, False), "too-big": (CHECK, False)}


def causes(client, cluster="hub", **query):
    listed = jobs(client, cluster, **query)
    return {name: (row["cause"], row["blocked"]) for name, row in listed.items()}


def clusters_listed(client, **query):
    return sorted(row["cluster"] for row in rows(client, "workloads", **query))


@pytest.mark.parametrize("order", [("manager", "worker"), ("worker", "manager")])
def test_the_copies_are_linked_both_ways_in_any_order(admin, order):
    for name in order:
        load_as({"manager": "hub", "worker": "east"}[name], recorded(name))

    originals, copies = jobs(admin), jobs(admin, "east")

    for name, original in originals.items():
        assert [copy["url"] for copy in original["copies"]] == [copies[name]["url"]]
        assert copies[name]["manager"]["url"] == original["url"]
        assert f"/workloads/east/{copies[name]['uid']}/" in admin.get(mk.page_url(original)).text
        assert f"/workloads/hub/{original['uid']}/" in admin.get(mk.page_url(copies[name])).text
    workers = {
        name: (row["worker_cluster"], row["nominated_workers"]) for name, row in originals.items()
    }
    assert workers == {
        "runs": ("worker1", []),
        "waits": (None, ["worker1"]),
        "too-big": (None, ["worker1"]),
    }


def test_the_manager_gives_the_workers_cause_in_lists_filters_and_pages(admin):
    load_both()

    assert causes(admin) == causes(admin, "east")
    assert causes(admin)["waits"] == ("quota-exhausted", False)
    assert list(jobs(admin, blocked="true")) == ["too-big"]
    assert sorted(jobs(admin, blocked="false")) == ["runs", "waits"]
    assert list(jobs(admin, cause="quota-exhausted")) == ["waits"]
    assert not jobs(admin, cause=CHECK)
    own_text = detail(admin, "too-big", "east")["explanation"]["text"]
    too_big = detail(admin, "too-big")
    assert too_big["explanation"]["text"] == f"On the worker cluster east: {own_text}"
    assert too_big["blocked"]
    assert "1 workload cannot start" in text(admin.get("/?cluster=hub"))
    assert "Waiting for a check" not in text(admin.get("/cluster-queues/hub/kueue/fed/"))


def test_a_job_that_is_blocked_on_its_worker_is_no_long_wait(admin):
    load_both(seconds=7 * 24 * 3600)

    assert list(jobs(admin, attention="long-wait")) == ["waits"]


def test_lists_across_clusters_show_each_job_once(admin):
    load_both()

    assert clusters_listed(admin) == ["hub"] * 3
    assert clusters_listed(admin, search="waits") == ["hub"]
    assert clusters_listed(admin, blocked="true") == ["hub"]
    assert clusters_listed(admin, cluster="east") == ["east"] * 3
    assert clusters_listed(admin, uid=jobs(admin, "east")["runs"]["uid"]) == ["east"]
    assert admin.get("/api/v1/jobs/fed/runs/").json()["cluster"] == "hub"
    for page in ("/workloads/", "/search/?search=job-"):
        assert "/workloads/hub/" in admin.get(page).text
        assert "/workloads/east/" not in admin.get(page).text


def test_a_workers_queue_of_another_name_still_finds_its_copies(admin):
    worker = json.dumps(recorded("worker")).replace(
        '"clusterQueue": "fed"', '"clusterQueue": "gpus"'
    )
    worker = json.loads(worker)
    of_kind(worker, "ClusterQueue")[0]["metadata"]["name"] = "gpus"
    load_as("hub", recorded("manager"))
    load_as("east", worker)

    assert clusters_listed(admin, cluster_queue="gpus") == ["east"] * 3


def test_the_list_of_clusters_counts_each_job_and_gpu_once(admin):
    load_both()

    figures = {
        row["name"]: (
            row["pending"],
            row["reserved"],
            row["admitted"],
            row["tightest"]["allocated"],
        )
        for row in rows(admin, "clusters")
    }

    assert figures == {"east": (0, 0, 1, 8), "hub": (0, 2, 0, 0)}
    (queue,) = rows(admin, "cluster-queues", cluster="hub")
    assert (queue["dispatches"], queue["quotas"][0]["allocated"]) == (True, 28)


def test_a_worker_that_is_forgotten_leaves_the_manager_as_if_alone(admin):
    load_both()
    call_command("forget", "east")

    assert causes(admin) == UNLINKED
    assert jobs(admin)["runs"]["worker_cluster"] == "worker1"
    assert "dispatched to worker1" in detail(admin, "waits")["explanation"]["notes"][0]


def test_a_workload_of_the_same_name_without_the_label_is_no_copy(admin):
    unrelated = recorded("worker")
    for workload in of_kind(unrelated, "Workload"):
        del workload["metadata"]["labels"][mk.ORIGIN]
    load_as("hub", recorded("manager"))
    load_as("other", mk.with_new_uids(unrelated))

    assert causes(admin) == UNLINKED
    assert len(clusters_listed(admin)) == 6

    call_command("forget", "hub")
    load_as("east", recorded("worker"))

    assert len(clusters_listed(admin)) == 6
    assert not jobs(admin, "east")["runs"]["manager"]


@pytest.mark.parametrize(
    ("second_quota", "is_blocked", "explained_by"),
    [(None, False, "east"), (8, True, "east"), (16, False, "west")],
)
def test_it_is_blocked_only_if_every_worker_is_known_to_block_it(
    admin, second_quota, is_blocked, explained_by
):
    load_as("hub", mk.manager_of_two())
    load_as("east", recorded("worker"))
    if second_quota:
        load_as("west", mk.worker_with(second_quota))

    too_big = detail(admin, "too-big")

    assert too_big["blocked"] == too_big["explanation"]["obstacles"][0]["blocks"] == is_blocked
    assert list(jobs(admin, blocked="true")) == (["too-big"] if is_blocked else [])
    assert too_big["explanation"]["text"].startswith(f"On the worker cluster {explained_by}")
    assert clusters_listed(admin) == ["hub"] * 3


def test_one_worker_under_two_names_is_not_two_workers(admin):
    load_as("hub", mk.manager_of_two())
    load_as("east", recorded("worker"))
    load_as("east-again", recorded("worker"))

    assert not jobs(admin)["too-big"]["blocked"]


def test_the_origin_tells_two_managers_apart(admin):
    load_as("another", mk.with_origin(mk.with_new_uids(recorded("manager")), "another"))
    load_both()

    assert causes(admin, "another") == UNLINKED
    assert jobs(admin, "east")["waits"]["manager"]["cluster"] == "hub"
    assert clusters_listed(admin) == ["another"] * 3 + ["hub"] * 3


def test_two_managers_that_cannot_be_told_apart_get_no_workers_cause(admin):
    load_as("another", mk.with_new_uids(recorded("manager")))
    load_both()

    assert causes(admin) == causes(admin, "another") == UNLINKED


@pytest.mark.parametrize("knows_workers", [True, False])
def test_an_old_release_names_the_worker_only_in_its_checks_message(admin, knows_workers):
    manager = recorded("manager")
    for workload in of_kind(manager, "Workload"):
        workload["status"].pop("nominatedClusterNames", None)
        if workload["status"].pop("clusterName", None):
            (check,) = workload["status"]["admissionChecks"]
            check["message"] = 'The workload got reservation on "worker1"'
    load_as(
        "hub", manager if knows_workers else mk.without(manager, "MultiKueueConfig", "ConfigMap")
    )
    load_as("east", recorded("worker"))

    assert list(jobs(admin, worker_cluster="worker1")) == ["runs"]
    assert causes(admin)["waits"] == ("quota-exhausted", False)
    assert jobs(admin)["too-big"]["blocked"] == knows_workers
    assert clusters_listed(admin) == ["hub"] * 3


def test_a_copy_that_outlives_the_managers_workload_is_listed(admin):
    load_both()
    load_as("hub", mk.without(recorded("manager"), "Workload"), seconds=10)

    assert clusters_listed(admin, state="admitted") == ["east"]

    load_as("east", mk.without(recorded("worker"), "Workload"), seconds=20)

    assert clusters_listed(admin) == ["hub"] * 3
    assert [copy["cluster"] for copy in jobs(admin)["runs"]["copies"]] == ["east"]


@pytest.mark.parametrize("grant", [("viewer", "hub"), ("member", "hub", ["fed"])])
def test_someone_who_may_not_see_the_worker_learns_nothing_of_it(db, grant):
    load_both()
    signed_in("ada", "member", "east", ["default"])
    client = signed_in("ada", *grant)

    assert len(rows(client, "clusters")) == 2
    assert causes(client) == UNLINKED
    assert not jobs(client, blocked="true")
    for row in jobs(client).values():
        assert "east" not in client.get(row["url"]).text.replace("least", "")
        assert "/workloads/east/" not in client.get(mk.page_url(row)).text


def test_someone_who_sees_only_the_worker_still_has_its_copies(db):
    load_both()
    signed_in("ada", "member", "hub", ["default"])
    client = signed_in("ada", "member", "east", ["fed"])

    assert clusters_listed(client) == ["east"] * 3
    assert not jobs(client, "east")["runs"]["manager"]


def test_the_cause_of_a_stale_worker_is_marked(admin):
    load_as("east", recorded("worker"))
    load_as("hub", recorded("manager"), seconds=3600)

    waits = detail(admin, "waits")

    assert waits["copies"][0]["stale"]
    assert "east (stale, as of 2026-12-31 12:58 UTC)" in waits["explanation"]["text"]
    assert "on east (stale)" in text(admin.get("/workloads/"))

    Cluster.objects.filter(name="east").update(context="east")  # Its polls have stopped.

    assert not jobs(admin)["too-big"]["blocked"]


def test_a_past_moment_has_the_workers_cause_of_that_time(admin):
    load_both()
    load_as("east", mk.worker_with(16), seconds=30)
    then = mk.later(10).isoformat()

    assert not jobs(admin)["too-big"]["blocked"]
    assert list(jobs(admin, blocked="true", at=then)) == ["too-big"]
    assert clusters_listed(admin, at=then) == ["hub"] * 3
    assert admin.get(jobs(admin)["too-big"]["url"], {"at": then}).json()["blocked"]


@pytest.mark.parametrize(
    "url",
    [
        "/workloads/hub/cf7a0422-dca9-4553-ab76-04770e3e4dbd/",
        "/workloads/?cluster=hub&blocked=true",
        "/cluster-queues/hub/kueue/fed/",
        "/?cluster=hub",
    ],
)
def test_a_managers_page_is_refreshed_when_only_its_worker_changes(admin, url):
    load_both()
    headers = {"HX-Request": "true", "If-None-Match": admin.get(url)["ETag"]}
    assert admin.get(url, headers=headers).status_code == 304

    load_as("east", mk.with_new_uids(mk.without(recorded("worker"), "Workload")))

    assert admin.get(url, headers=headers).status_code == 200


def test_a_disconnected_worker_is_shown_wherever_it_matters(admin):
    load_as("hub", mk.disconnected(recorded("manager")))

    (finding,) = rows(admin, "findings", rule="worker-disconnected")
    (queue,) = rows(admin, "cluster-queues")
    runs, waits = detail(admin, "runs"), detail(admin, "waits")

    assert (finding["name"], "worker1" in finding["message"]) == ("fed", True)
    assert queue["workers"] == [
        {"name": "worker1", "connected": False, "reason": "ClientConnectionFailed"}
    ]
    assert "worker1 is disconnected" in text(admin.get(mk.page_url(queue)))
    assert "worker1 (ClientConnectionFailed) is disconnected" in waits["explanation"]["text"]
    assert "cannot tell whether it still runs" in runs["worker_warning"]
    assert runs["worker_warning"] in text(admin.get(mk.page_url(runs)))
    (stored,) = SupportObject.objects.filter(kind="MultiKueueCluster")
    assert stored.record.facts == {"active": False, "reason": "ClientConnectionFailed"}


def test_a_dump_without_multikueues_kinds_says_nothing_of_them(admin):
    load_as("hub", mk.disconnected(recorded("manager")))
    load_as("hub", mk.without(recorded("manager"), "MultiKueueCluster", "MultiKueueConfig"), 10)

    assert rows(admin, "cluster-queues")[0]["workers"][0]["connected"] is False


def test_the_fit_check_on_a_manager_adds_what_its_visible_workers_would_say(admin):
    load_both()
    job = {"cluster": "hub", "namespace": "fed", "local_queue": "q"}
    job["requests"] = {"nvidia.com/gpu": 16}

    answer = ask(admin, **job).json()

    assert answer["outcome"] == "waits"
    assert answer["notes"][0].startswith("On the worker cluster east: Can never fit.")
    assert ask(signed_in("ada", "viewer", "hub"), **job).json()["notes"] == []


def test_links_cost_no_query_for_each_row(admin, django_assert_max_num_queries):
    for cluster, name in (("hub", "manager"), ("east", "worker")):
        objects = recorded(name)
        for number, workload in enumerate(of_kind(objects, "Workload") * 10):
            metadata = workload["metadata"]
            names = {"name": f"{metadata['name']}-{number // 3}", "uid": f"{cluster}-{number}"}
            objects.append(workload | {"metadata": metadata | names})
        load_as(cluster, objects)

    with django_assert_max_num_queries(13):
        listed = rows(admin, "workloads")

    assert [len(row["copies"]) for row in listed] == [1] * 33


def test_a_stall_of_the_manager_stays_beside_the_workers_cause(admin):
    manager = mk.without(recorded("manager"), "Deployment")
    down = running(KUEUE, available=0)
    down["status"]["conditions"][0]["lastTransitionTime"] = f"{mk.later(0):%FT%TZ}"
    load_as("hub", [*manager, down])
    load_as("east", recorded("worker"))

    waits = detail(admin, "waits")

    obstacles = [obstacle["cause"] for obstacle in waits["explanation"]["obstacles"]]
    assert obstacles == ["quota-exhausted", "scheduler-stalled"]
    assert waits["no_estimate"]["reason"] == "stalled"


def test_a_job_whose_copy_has_no_node_is_listed_once_without_naming_a_cluster(admin):
    worker = mk.without(recorded("worker"), "Node", "Pod")
    (copy,) = [item for item in of_kind(worker, "Workload") if "runs" in item["metadata"]["name"]]
    refused = pod("runs-0", gpus=8, workload=copy, refusal="0/1 nodes are available.")
    load_as("hub", recorded("manager"))
    load_as("east", [*worker, node("small", 4), refused])
    cause = jobs(admin, "east")["runs"]["cause"]

    assert clusters_listed(admin, attention="not-ready") == ["east"]
    assert clusters_listed(admin, cause=cause) == ["east"]
    assert clusters_listed(admin, blocked="true") == ["east", "hub"]  # The latter is `too-big`.

    load_as("hub", recorded("manager"), seconds=3600)
    assert len(clusters_listed(admin, attention="not-ready")) == 1
