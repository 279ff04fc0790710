"""Tests that Kueue's previews place the pods of the workloads that gain quota."""

from dashboard.schedulers.kueue import preview as caveats
from tests.support import builders as b
from tests.support.acting import preview
from tests.support.autoscalers import autoscaler_status
from tests.support.builders import GPU
from tests.support.dumps import load, rows
from tests.support.forecasts import simulate
from tests.support.kueue_forecasts import jobs, resized, uid
from tests.support.nodes import node, pod
from tests.support.waiting import created, one_queue

OLD = b.workload("old", requests={GPU: "4"}, admitted_in="cq")
OLD_POD = pod("old", "a", 4, workload=OLD)


def waiting(**sizes):
    workloads = (b.workload(name, requests={GPU: str(size)}) for name, size in sizes.items())
    return [created(workload, minute) for minute, workload in enumerate(workloads, start=-20)]


def after_raise():
    forecast = simulate([resized("cq", 99)])
    return jobs(forecast.starts), jobs(forecast.unplaced), forecast.caveats


def test_a_raise_starts_only_what_the_nodes_have_room_for(admin, settings):
    settings.ALLOW_ACTIONS = True
    load(*one_queue(b.quota(4, GPU)), node("a"), OLD, OLD_POD, *waiting(x=3, y=3, z=1))
    (row,) = rows(admin, "cluster-queues")

    shown = preview(admin, row["url"], "set-quota", resource=GPU, nominal="99")

    assert (shown["starts"], shown["unplaced"]) == (["ours/job-x", "ours/job-z"], ["ours/job-y"])
    assert "1 workload would get quota and hold it, but would not start" in str(shown["warnings"])


def test_pods_are_spread_as_kube_scheduler_spreads_them(db):
    def asking(name, cpu, minute):
        return created(b.workload(name, requests={"cpu": str(cpu)}), minute)

    workloads = asking("x", 4, -3), asking("y", 4, -2), asking("z", 8, -1)
    nodes = node("a", cpu=8), node("b", cpu=8), pod("idle")
    load(*one_queue(b.quota(0)), *nodes, *workloads)

    assert after_raise() == (["x", "y"], ["z"], [caveats.NODE_CHOICE])


def test_an_evicted_workload_frees_its_node(db):
    load(*one_queue(b.quota(8, GPU)), node("a"), OLD, OLD_POD, *waiting(x=8))

    forecast = simulate(active={uid("old"): False})

    assert (jobs(forecast.starts), forecast.unplaced) == (["x"], [])


def test_without_pods_the_admitted_workloads_fill_the_nodes(db):
    load(*one_queue(b.quota(4, GPU)), node("a"), OLD, *waiting(x=4, y=4))

    assert after_raise() == (["x"], ["y"], [caveats.ONLY_SIZES])


def test_an_autoscaler_is_mentioned_but_promises_no_start(db):
    load(*one_queue(b.quota(4, GPU)), node("a"), OLD, OLD_POD, *waiting(x=8), autoscaler_status())

    assert after_raise() == ([], ["x"], [caveats.AUTOSCALED])


def test_without_nodes_all_that_gain_quota_start(db):
    load(*one_queue(b.quota(4, GPU)), OLD, *waiting(x=8, y=8))

    assert after_raise() == (["x", "y"], [], [])
