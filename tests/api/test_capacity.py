"""The lists of capacity and of nodes. Every expected amount is a sum done by hand."""

import json

import pytest

from dashboard.models import CapacityRevision
from tests.support import builders as b
from tests.support import multikueue
from tests.support import volcano as v
from tests.support.capacity import GPU, ROW, figures, gpu_job, gpu_node, mixed_cluster, queues
from tests.support.dumps import load, minute, rows, stamp
from tests.support.history import LONG_AFTER, tidied
from tests.support.nodes import node, pod, taint
from tests.support.processes import ROOT

ON_NODES = "installed", "usable", "requested", "outside_queues", "free", "largest_free"
POOL = taint("dedicated", "ml")
TOLERATES_POOL = {"tolerations": [{"key": "dedicated", "operator": "Exists"}]}


def without(objects, *kinds):
    return [item for item in objects if item["kind"] not in kinds]


def test_a_row_follows_the_quota_to_what_is_free(viewer):
    load(*mixed_cluster())

    assert figures(viewer, "quota", "allocated", "busy") == (40, 6, None)
    assert figures(viewer, *ON_NODES) == (48, 24, 8, 2, 17, 8)
    largest_pod = {GPU: 6, "cpu": 54, "memory": 500 * 2**30}
    assert figures(viewer, "stranded", "largest_pod", "usable_nodes") == (8, largest_pod, 3)


def test_a_device_with_no_quota_has_a_row_which_names_the_flavors_on_the_same_nodes(viewer):
    load(*mixed_cluster())

    found = figures(viewer, "quota", "installed", "shares_nodes_with", flavor="secret-flavor")

    assert found == (0, 48, ["h100"])


@pytest.mark.parametrize(
    ("left_out", "expected"),
    [(["Pod"], (40, 48, 24, None, None, None, None)), (["Pod", "Node"], (40, *[None] * 6))],
)
def test_what_was_not_read_is_null(viewer, left_out, expected):
    load(*without(mixed_cluster(), *left_out))

    assert figures(viewer, "quota", *ON_NODES) == expected
    assert {(row["requested"], row["free"]) for row in rows(viewer, "nodes")} <= {(None, None)}


def test_gpus_that_pods_have_though_no_node_lists_them_are_not_called_absent(viewer):
    load(*queues(), gpu_node("a", 0), pod("by-a-claim", "a", 2))
    load(*queues(), gpu_node("a", 0), pod("plain", "a"), cluster="none")

    assert figures(viewer, "installed", cluster="prod") == (None,)
    assert figures(viewer, "installed", cluster="none") == (0,)


def test_without_pods_topology_assignments_bound_what_is_free(viewer):
    dump = json.loads((ROOT / "tests/cases/kueue-topology-fragmented/dump.json").read_text())
    load(*without(dump["items"], "Pod"))

    names = "free", "largest_free", "requested", "free_is_upper_bound"
    assert figures(viewer, *names) == (12, 3, None, True)  # Each of four nodes has 5 assigned.
    assert figures(viewer, *names, flavor="a100") == (None, None, None, False)
    assert figures(viewer, "installed", flavor="default", resource="example.com/credits") == (None,)


@pytest.mark.parametrize(
    ("tainted", "jobs", "flavor_spec", "usable"),
    [
        pytest.param(3, [TOLERATES_POOL], {}, 16, id="jobs tolerate the pool's taint"),
        pytest.param(3, [], {}, 16, id="an idle pool"),
        pytest.param(3, [{}], {}, 0, id="no job tolerates it"),
        pytest.param(1, [], {}, 8, id="one node has it"),
        pytest.param(1, [TOLERATES_POOL], {}, 16, id="one node has it, for a job"),
        pytest.param(1, [{"tolerations": [{"operator": "Exists"}]}], {}, 8, id="a job takes all"),
        pytest.param(3, [{}], TOLERATES_POOL, 16, id="the flavor tolerates it"),
        pytest.param(3, [{}], {"nodeTaints": [POOL]}, 16, id="the flavor lists it"),
    ],
)
def test_a_pools_taint_leaves_nodes_usable_and_a_repair_does_not(
    viewer, tainted, jobs, flavor_spec, usable
):
    taints = [[POOL] if number < tainted else [] for number in range(3)]
    taints[2].append(taint("example.com/bad-link"))
    nodes = [gpu_node(f"n{number}", taints=its) for number, its in enumerate(taints)]
    waiting = [gpu_job("job", 1, admitted=False, pod=spec) for spec in jobs]

    load(*queues(**flavor_spec), *nodes, *waiting)

    assert figures(viewer, "installed", "usable") == (24, usable)


def test_a_job_that_tolerates_a_repair_does_not_make_its_node_usable(viewer):
    burn_in = gpu_job("burn-in", 1, pod={"tolerations": [{"key": "repair", "operator": "Exists"}]})

    load(*queues(), gpu_node("a"), gpu_node("b", taints=[taint("repair")]), burn_in)

    assert figures(viewer, "usable") == (8,)


@pytest.mark.parametrize(("plugin", "quota"), [("tree", 16), ("proportion", None)])
def test_volcano_has_one_row_for_each_resource_and_quota_only_where_it_is_deserved(
    viewer, plugin, quota
):
    job, group = v.with_group(v.vcjob("pooled", "models", "Pending"), "Pending")
    job["spec"]["tasks"][0]["template"]["spec"] |= TOLERATES_POOL
    nodes = node("a", taints=[POOL]), node("b", taints=[taint("other")]), node("c")
    config = v.config_map() if plugin == "tree" else v.config_map(plugin)

    load(*without(v.two_teams(), "Node", "ConfigMap"), config, *nodes, job, group)

    found = figures(viewer, "quota", "allocated", "installed", "usable", flavor=None)
    assert found == (quota, 7, 24, 16)  # The two queues at the top deserve 8 each.


def test_a_managers_nodes_say_nothing_about_what_it_dispatches(viewer):
    load(*multikueue.recorded("manager"), node("small", 1))

    with_quota = [row for row in rows(viewer, "capacity") if row["quota"]]
    assert {(row["dispatches"], row["installed"]) for row in with_quota} == {(True, None)}
    assert [queue["quota_notes"] for queue in rows(viewer, "cluster-queues")] == [[]]


def test_a_queue_notes_that_the_nodes_have_less_than_it_offers(viewer):
    load(*mixed_cluster())
    load(*queues(), *(gpu_node(f"n{number}") for number in range(5)), cluster="ample")

    notes = {
        row["cluster"]: row["quota_notes"]
        for row in rows(viewer, "cluster-queues", name="research")
    }

    assert notes["ample"] == []
    assert notes["prod"][0].startswith("The usable nodes of h100 have 24 GPUs, with 17 free.")


@pytest.mark.also_on_postgresql
@pytest.mark.parametrize(
    ("query", "names"),
    [
        ({"state": ["cordoned", "not-ready"]}, ["cordoned", "down"]),
        ({"labels": "rack=r2,gpu=h100"}, ["b", "starved"]),
        ({"labels": "rack=r2,rack=r10"}, []),
        ({"flavor": "h100", "state": "ready", "page_size": 3}, ["a", "b", "repaired", "starved"]),
        ({"search": "AI", "ordering": "-name"}, ["repaired", "plain"]),
        ({"cluster": "other"}, []),
        ({"scheduler": "volcano"}, []),
        ({"search": "n", "ordering": "-state", "page_size": 1}, ["plain", "down", "cordoned"]),
    ],
)
def test_nodes_are_filtered(viewer, query, names):
    load(*mixed_cluster())

    assert [row["name"].removeprefix("secret-") for row in rows(viewer, "nodes", **query)] == names


def test_a_node_is_listed_once_under_both_schedulers_and_names_its_pods(viewer):
    load(*mixed_cluster(), *without(v.two_teams(), "Node"))

    (row,) = rows(viewer, "nodes", name="secret-a")
    (listed,) = viewer.get(row["url"]).json()["pods"]

    assert (row["state"], row["flavors"]) == ("ready", ["h100", "secret-flavor"])
    assert [row[name][GPU] for name in ("allocatable", "requested", "free")] == [8, 5, 3]
    assert (row["requested"]["memory"], listed["name"]) == (0, "train-0")
    assert viewer.get(listed["workload_url"]).json()["job"]["name"] == "train"
    assert viewer.get("/api/v1/nodes/?labels=rack").status_code == 400
    assert viewer.get("/api/v1/nodes/prod/missing/").status_code == 404


def test_a_member_gets_the_totals_of_their_flavors_and_no_node(member):
    load(*mixed_cluster())

    for query in ({}, {"at": stamp(0)}):
        listed = rows(member, "capacity", **query)
        assert [(row["flavor"], row["free"]) for row in listed] == [("h100", 17)]
        assert "secret" not in json.dumps(listed)
        assert rows(member, "nodes", **query) == []
    assert member.get("/api/v1/nodes/prod/secret-a/").status_code == 404
    assert member.get("/api/v1/capacity/prod/kueue/secret-flavor:cpu/history/").status_code == 404


@pytest.fixture
def an_hour(db, settings):
    """Of 16 GPUs, 2 are requested. From minute 15 to 30, a node is down."""
    settings.STALE_SECONDS = 1800
    for at in (0, 15, 30, 45, 60):
        nodes = gpu_node("a"), gpu_node("b", ready=at != 15)
        load(*queues(), *nodes, pod("stray", "a", 2), at=minute(at))


@pytest.mark.also_on_postgresql
def test_history_has_each_change_and_a_past_moment_has_its_figures(viewer, an_hour):
    history = rows(viewer, f"{ROW}/history", page_size=2, **{"from": stamp(5)})

    assert [(row["at"], row["until"], row["free"]) for row in history] == [
        (stamp(0), stamp(15), 14),
        (stamp(15), stamp(30), 6),
        (stamp(30), None, 14),
    ]
    assert figures(viewer, "usable", "requested", at=stamp(20)) == (8, 2)
    assert [row["name"] for row in rows(viewer, "nodes", at=stamp(20), state="not-ready")] == ["b"]
    chart = viewer.get(f"/{ROW}/charts/").json()["quota"]["data"]
    assert {8, 16} <= set(next(trace["y"] for trace in chart if trace["name"] == "Usable"))


@pytest.mark.also_on_postgresql
def test_hourly_sums_outlast_the_details(viewer, an_hour):
    load(*queues(), gpu_node("a"), at=minute(0) + LONG_AFTER)
    tidied()

    first, *_ = rows(viewer, f"{ROW}/hours", to=stamp(59), page_size=[])

    assert first["usable"] == {"mean": 14, "peak": 16}  # It was 8 for a quarter of the hour.
    assert viewer.get(f"/api/v1/{ROW}/history/", {"to": stamp(59)}).json()["results"] == []
    assert CapacityRevision.objects.filter(flavor="h100").count() == 2


def test_a_node_that_lacks_a_label_of_the_topology_is_not_usable(viewer):
    topology = b.kueue_object("Topology", "dc", spec={"levels": [{"nodeLabel": "rack"}]})
    nodes = gpu_node("a", labels={"rack": "1"}), gpu_node("b")

    load(*queues(topologyName="dc"), topology, *nodes, pod("stray", "a", 3))

    assert figures(viewer, "installed", "usable", "free", "largest_free") == (16, 8, 5, 5)
    assert "Missing the topology&#x27;s label rack" in viewer.get("/capacity/").text


def test_pods_are_not_said_to_be_outside_queues_while_workloads_are_unknown(viewer):
    kinds = ["clusterqueues", "resourceflavors", "nodes", "pods"]

    load(*without(mixed_cluster(), "Workload"), kinds=kinds)

    assert figures(viewer, "requested", "outside_queues") == (8, None)
    assert {node["outside_queues"] is None for node in rows(viewer, "nodes")} == {True}
    assert "Outside any queue" not in viewer.get("/nodes/prod/secret-a/").text
    assert rows(viewer, "findings", rule="gpus-outside-queues") == []


def test_a_member_whose_volcano_jobs_have_all_ended_still_gets_the_totals(member):
    load(
        v.config_map("proportion"), v.queue("team"), v.vcjob("job", "team", "Completed"), node("a")
    )

    assert figures(member, "installed", flavor=None) == (8,)


@pytest.mark.also_on_postgresql
def test_a_name_that_no_server_allows_does_not_fail_a_load(viewer):
    long_name = "".join(f"{number**5:x}" for number in range(2000))
    odd = {"example.com/\x00": 1, f"example.com/{long_name}": 1}

    load(*queues(), gpu_node("a", **odd), pod("stray", "a", **odd))

    assert {row["resource"] for row in rows(viewer, "capacity")} == {GPU, "cpu"}
