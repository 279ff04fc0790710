"""Tests that nothing promises a start, or advises more quota, where the nodes have no room."""

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.autoscalers import autoscaler_status
from tests.support.builders import GPU
from tests.support.dumps import load, minute, queue
from tests.support.fit import check, job
from tests.support.forecasts import simulate
from tests.support.kueue_forecasts import jobs, resized
from tests.support.nodes import HOSTNAME, node, pod, taint
from tests.support.pages import text
from tests.support.topology import RACK, fives, gpu_job, queue_on, racked, two_racks, waits
from tests.support.waiting import detail, page

NAMES = "a1", "a2", "b1", "b2"
ANY_POD = pod("dns", "elsewhere", namespace="kube-system")  # With this, a dump's pods are known.
FIVE_ON_EACH = [pod(f"on-{name}", name, 5, namespace="other") for name in NAMES]
PLAIN = b.flavor("plain", nodeLabels={"pool": "plain"})
# Of these levels, only the first lets Kueue see single nodes.
LAYOUTS = {"by host": (RACK, HOSTNAME), "by rack": (RACK,), "no topology": ()}
on_every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def cluster(layout, quota, **state):
    """Return four nodes of 8 GPUs in two racks, and a queue with this quota on them."""
    nodes = [racked(name, **state) for name in NAMES]
    if layout == "no topology":
        flavor = b.flavor("h100", nodeLabels={"pool": "h100"})
        return [flavor, *nodes, *queue_on("cq", flavors={"h100": quota})]
    return two_racks(*nodes, levels=LAYOUTS[layout], flavors={"h100": quota})


def remedies(shown):
    return " ".join(remedy["text"] for remedy in shown["explanation"]["remedies"])


def whole_text(client, name):
    return str(detail(client, name)) + page(client, name).text


@on_every_layout
def test_a_pod_of_four_has_no_room_where_three_are_free_on_each_node(admin, layout):
    load(*cluster(layout, 64), *FIVE_ON_EACH)
    answer = check(admin, gpu_job(4))
    assert (answer["outcome"], answer["placeable_pods"]) == ("waits", 0)
    assert check(admin, gpu_job(3))["outcome"] == "starts"

    for at in (1, 2):
        load(*cluster(layout, 64), *FIVE_ON_EACH, waits("four", 4), at=minute(at))
    assert "There is room" not in whole_text(admin, "four")
    assert "Fits</" not in page(admin, "four").text


@on_every_layout
def test_a_raise_is_neither_advised_nor_said_to_start_what_finds_no_node(admin, settings, layout):
    settings.ALLOW_ACTIONS = True
    running = waits("runs", 2, admitted_in="cq", on="h100")
    load(*cluster(layout, 4), *FIVE_ON_EACH, running, waits("four", 4))

    shown = detail(admin, "four")

    assert shown["cause"] == "quota-exhausted"
    assert "Raise" not in remedies(shown)
    assert "set-quota" not in page(admin, "four").text
    assert "Quota alone would not" in shown["plain_text"]
    assert jobs(simulate([resized("cq", 64)]).starts) == []


@on_every_layout
@pytest.mark.parametrize("others", [[ANY_POD], [autoscaler_status()]])
def test_nothing_fits_while_every_node_is_down(admin, layout, others):
    load(*cluster(layout, 64, ready=False), *others, waits("two", 2))

    answer = check(admin, gpu_job(2))
    shown = admin.get("/fit/", {"queue": queue("ours/main").pk, "gpus": 2})

    assert (answer["outcome"], answer["placeable_pods"]) == ("waits", 0)
    assert "Fits</" not in shown.text + page(admin, "two").text


@on_every_layout
def test_a_pod_larger_than_any_node_is_blocked(admin, layout):
    load(*cluster(layout, 64), waits("twelve", 12))

    assert detail(admin, "twelve")["blocked"]
    assert check(admin, gpu_job(12))["outcome"] == "never"


def test_a_pod_set_with_no_topology_needs_nodes_beside_one_with_a_topology(admin):
    objects = two_racks(racked("a1"), racked("c1", pool="plain"), flavors={"h100": 8, "plain": 8})
    roles = {"close": gpu_job(4, 2, {"required-topology": RACK}), "loose": gpu_job(4)}
    listed = [{"name": name, "template": {"spec": role["spec"]}} for name, role in roles.items()]
    job_set = job("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": listed})

    for taken, expected in [(4, ("starts", 3)), (5, ("waits", 2))]:
        load(PLAIN, *objects, pod("other", "c1", taken))
        answer = check(admin, job_set)
        assert (answer["outcome"], answer["placeable_pods"]) == expected


def test_assignments_alone_tell_only_that_no_pod_is_placeable(admin):
    load(*two_racks(), *fives())

    assert [check(admin, gpu_job(size))["placeable_pods"] for size in (3, 4)] == [None, 0]


def test_with_an_autoscaler_more_quota_is_advised_and_no_room_is_claimed(admin):
    others = [*FIVE_ON_EACH, autoscaler_status(), waits("four", 4)]
    load(*cluster("no topology", 4), *others, waits("runs", 2, admitted_in="cq", on="h100"))
    shown = detail(admin, "four")
    assert "Raise" in remedies(shown)
    assert "may be added by the cluster autoscaler" in shown["plain_text"]

    for at in (1, 2):
        load(*cluster("no topology", 4), *others, at=minute(at))
    assert "There is room" not in whole_text(admin, "four")


@pytest.mark.parametrize("cohort", [None, "all"])
def test_without_pods_the_jobs_of_other_queues_fill_the_nodes_too(admin, cohort):
    def queues(quota):
        ours = queue_on("cq", cohort=cohort, flavors={"plain": quota})
        theirs = queue_on("other", namespace="theirs", cohort=cohort, flavors={"plain": 8})
        running = waits("runs", 8, namespace="theirs", admitted_in="other", on="plain")
        return [PLAIN, racked("c1", pool="plain"), *ours, *theirs, running]

    load(*queues(8))
    assert check(admin, gpu_job(4))["outcome"] == "waits"

    load(*queues(2), waits("four", 4))
    assert "Quota alone would not" in detail(admin, "four")["plain_text"]
    assert jobs(simulate([resized("cq", 64)]).starts) == []


@pytest.mark.parametrize(
    ("node_of_lower", "gpus_of_lower", "policy", "outcome"),
    [
        ("a1", 4, "PreemptLowerPriority", "unknown"),
        ("a1", 4, "Never", "waits"),
        ("a1", 1, "PreemptLowerPriority", "waits"),
        ("c1", 4, "PreemptLowerPriority", "waits"),
    ],
)
def test_a_pods_priority_matters_only_if_preempting_would_make_room(
    admin, node_of_lower, gpus_of_lower, policy, outcome
):
    equals = [pod(name, name, 5, spec={"priority": 100}) for name in NAMES[1:]]
    on_first = gpus_of_lower if node_of_lower == "a1" else 0
    equals.append(pod("a1", "a1", 8 - on_first, spec={"priority": 100}))
    high = v.priority_class("urgent", 100) | {"preemptionPolicy": policy}
    lower = pod("lower", node_of_lower, gpus_of_lower)
    load(*cluster("no topology", 64), node("c1"), *equals, lower, high)

    assert check(admin, gpu_job(4, priorityClassName="urgent"))["outcome"] == outcome


@pytest.mark.parametrize("named", [f" {{{GPU}: present}}", "(s)"])
def test_a_device_taint_that_stops_a_new_job_is_its_cause_once_admitted(admin, named):
    objects = cluster("no topology", 64, taints=[taint(GPU, "present")])
    load(*objects, ANY_POD)
    foreseen = check(admin, gpu_job(4))["cause"]

    workload = waits("four", 4, admitted_in="cq", on="h100")
    said = f"0/4 nodes are available: 4 node(s) had untolerated taint{named}. preemption: no."
    load(*objects, workload, pod("four", gpus=4, workload=workload, refusal=said))

    assert detail(admin, "four")["cause"] == foreseen == "nodes-unavailable"


def test_without_pods_jobs_that_cannot_share_a_node_show_that_each_node_has_three_free(admin):
    running = [waits(f"on-{name}", 5, admitted_in="cq", on="h100") for name in NAMES]
    load(*cluster("no topology", 64), *running)
    answer = check(admin, gpu_job(4))
    assert answer["outcome"] == "waits"
    assert "admitted jobs leave less than 4 GPUs on each of its nodes" in answer["text"]
    assert "no more than" not in remedies(answer)  # Pods that cannot be read may take the rest.
    assert check(admin, gpu_job(3, 4))["outcome"] == "starts"

    load(*cluster("no topology", 64), *running[1:])
    assert check(admin, gpu_job(4, 3))["pods_now"] == 2

    load(*cluster("no topology", 15), *running[1:], waits("five", 5, priority=1), waits("four", 4))
    forecast = simulate([resized("cq", 64)])
    assert (jobs(forecast.starts), jobs(forecast.unplaced)) == (["five"], ["four"])

    load(*cluster("no topology", 26), *running, waits("seven", 7))
    assert "no more than 3 GPUs" in remedies(detail(admin, "seven"))


@on_every_layout
def test_a_smaller_job_is_offered_no_more_than_a_node_has_free(admin, layout):
    running = waits("runs", 2, admitted_in="cq", on="h100")
    load(*cluster(layout, 8), *FIVE_ON_EACH, running, waits("seven", 7))

    assert "Room for a smaller one 3 GPUs" in " ".join(text(page(admin, "seven")).split())
