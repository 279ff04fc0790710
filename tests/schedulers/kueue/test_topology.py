"""Tests causes, the fit check and previews on flavors with a topology. Sums are done by hand."""

import json

import pytest

from dashboard.schedulers.kueue.parsing.workloads import parse_workload
from tests.support import builders as b
from tests.support.autoscalers import autoscaler_status
from tests.support.dumps import load, stamp
from tests.support.fit import check, job
from tests.support.forecasts import simulate
from tests.support.kueue_forecasts import outcome, resized, uid
from tests.support.nodes import HOSTNAME, node, pod, taint
from tests.support.topology import (
    BY_PRIORITY,
    NO_ROOM,
    RACK,
    fives,
    gpu_job,
    placed,
    pod_template,
    pool,
    queue_on,
    racked,
    two_racks,
    waits,
)
from tests.support.waiting import created, detail, told

IN_ONE_RACK = {"required-topology": RACK}
ANY_POD = pod("dns", "elsewhere", namespace="kube-system")  # With this, a dump's pods are known.
NO_QUOTA = told(
    "couldn't assign flavors to pod set main: insufficient unused quota for nvidia.com/gpu in "
    "flavor h100, 4 more needed"
)


def explained(admin, name):
    row = detail(admin, name)
    return row["cause"], row["blocked"], row["explanation"]["text"]


def remedies(admin, name):
    return " ".join(remedy["text"] for remedy in detail(admin, name)["explanation"]["remedies"])


def victims(answer):
    return sorted(entry["workload"]["job"]["name"] for entry in answer["victims"]["named"])


def assigned(assignment):
    made = placed("job", 1, ["a1"])
    made["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"] = assignment
    (pod_set,) = parse_workload(json.dumps(made).encode()).resources.pod_sets
    return pod_set.topology_assignment.pods


def test_the_slices_of_an_assignment_are_expanded():
    first = {
        "domainCount": 2,
        "valuesPerLevel": [
            {"universal": "block-1"},
            {"individual": {"prefix": "rack-", "suffix": "x", "roots": ["1", "2"]}},
        ],
        "podCounts": {"individual": [4, 2]},
    }
    second = {
        "domainCount": 1,
        "valuesPerLevel": [{"universal": "block-2"}, {"universal": "rack-1"}],
        "podCounts": {"universal": 3},
    }

    found = assigned({"levels": ["block", "rack"], "slices": [first, second]})

    assert found == {"block-1,rack-1x": 4, "block-1,rack-2x": 2, "block-2,rack-1": 3}


@pytest.mark.parametrize(
    ("size", "values", "message"),
    [
        (2**31 - 1, {"universal": "a1"}, "more than 150,000 domains"),
        (3, {"individual": {"roots": ["a1"]}}, "does not match its domainCount"),
        (1, {"individual": {"prefix": "a" * 64, "roots": ["1"]}}, "length <= 63"),
    ],
)
def test_an_absurd_assignment_is_refused(size, values, message):
    part = {"domainCount": size, "valuesPerLevel": [values], "podCounts": {"universal": 1}}

    with pytest.raises(Exception, match=message):
        assigned({"levels": [HOSTNAME], "slices": [part]})


@pytest.mark.parametrize(
    ("running", "pending", "reason"),
    [
        (fives(), waits("job", 4), "12 GPUs are free, but at most 3 on one node"),
        (
            [placed("x", 8, ["a1", "b1"])],
            waits("job", 8, 2, request={"required": RACK}),
            "no rack has room for more than 1 of its 2 pods",
        ),
        (
            [placed("x", 6, ["a1", "a2", "b1"])],
            waits(
                "job", 2, 6, request={"podSetSliceRequiredTopology": HOSTNAME, "podSetSliceSize": 2}
            ),
            "the topology has room for only 4 of its 6 pods, in slices of 2 on one node",
        ),
    ],
)
def test_a_job_with_quota_and_no_room_is_told_the_numbers(admin, running, pending, reason):
    load(*two_racks(), *running, pending)

    cause, is_blocked, text = explained(admin, "job")

    assert (cause, is_blocked) == ("topology-no-fit", False)
    assert reason in text
    assert "Raise" not in remedies(admin, "job")


def test_a_wait_for_room_is_estimated(admin):
    def finished(number):
        times = {"QuotaReserved": -300, "Admitted": -300, "Finished": -240}
        conditions = [b.condition(kind, at=stamp(at + number)) for kind, at in times.items()]
        made = waits(f"old-{number}", 4, admitted_in="cq", on="h100", conditions=conditions)
        return created(made, number - 300)

    load(*two_racks(), *fives(), *map(finished, range(20)), waits("job", 4))

    # Every earlier job started at once and ran for an hour, but this one must wait for an end.
    assert detail(admin, "job")["estimate"]["likely"] > stamp(1)


def test_a_preferred_level_is_advised_only_if_the_job_would_then_fit(admin):
    in_one_rack = {"request": {"required": RACK}}
    jobs = waits("spreads", 8, 2, **in_one_rack), waits("does-not", 4, 4, **in_one_rack)
    load(*two_racks(flavors={"h100": 64}), placed("x", 8, ["a1", "b1"]), jobs[0])
    assert "only preferred" in remedies(admin, "spreads")

    load(*two_racks(flavors={"h100": 64}), placed("y", 8, ["a1", "b1", "b2"]), jobs[1])
    assert "only preferred" not in remedies(admin, "does-not")


@pytest.mark.parametrize(
    ("pending", "reason"),
    [
        (waits("job", 16, conditions=NO_QUOTA), "the largest node that it may use has 8 GPUs"),
        (
            waits("job", 8, 3, request={"required": RACK}, conditions=NO_QUOTA),
            "no rack could hold more than 2 of its 3 pods, even if empty",
        ),
        (waits("job", 4, 4, pod={"nodeSelector": {RACK: "z"}}), "no node has"),
    ],
)
def test_what_no_domain_can_hold_is_blocked_though_quota_lacks_too(admin, pending, reason):
    load(*two_racks(), *fives(), pending)

    cause, is_blocked, text = explained(admin, "job")

    assert (cause, is_blocked) == ("topology-no-fit", True)
    assert reason in text
    assert "quota" not in remedies(admin, "job")


def test_nodes_that_are_only_down_do_not_block(admin):
    nodes = racked("a1", cordoned=True), racked("a2", ready=False)
    no_domains = told("couldn't assign flavors to pod set main: no topology domains at level: rack")
    load(*two_racks(*nodes), waits("job", 8, 2, request={"required": RACK}, conditions=no_domains))

    cause, is_blocked, text = explained(admin, "job")

    assert (cause, is_blocked) == ("topology-no-fit", False)
    assert "all 2 nodes are cordoned or not ready" in text


def test_a_node_that_lacks_a_level_is_no_part_of_the_topology(admin):
    load(*two_racks(racked("a1", 4), node("loose", labels={"pool": "h100"})), waits("job", 8))

    assert explained(admin, "job")[:2] == ("topology-no-fit", True)


def test_nothing_is_blocked_that_an_autoscaler_may_make_room_for(admin):
    load(*two_racks(), autoscaler_status((4, 8)), waits("job", 16))

    _, is_blocked, text = explained(admin, "job")

    assert not is_blocked
    assert "autoscaler" in text


@pytest.mark.parametrize("controller", ["multikueue", "provisioning-request"])
def test_the_nodes_do_not_decide_where_a_check_finds_others(admin, controller):
    spec = {"controllerName": f"kueue.x-k8s.io/{controller}"}
    status = {"conditions": [b.condition("Active")]}
    made = b.kueue_object("AdmissionCheck", "nodes", spec=spec, status=status)
    checks = {"admissionChecks": [{"name": "nodes"}]}
    load(*two_racks(admissionChecksStrategy=checks), made)

    assert check(admin, gpu_job(16))["cause"] == "admission-check-pending"


def test_a_flavor_whose_nodes_are_provisioned_leaves_the_other_one_judged(admin):
    spec = {"controllerName": "kueue.x-k8s.io/provisioning-request"}
    status = {"conditions": [b.condition("Active")]}
    made = b.kueue_object("AdmissionCheck", "nodes", spec=spec, status=status)
    checks = {"admissionChecks": [{"name": "nodes", "onFlavors": ["flex"]}]}
    objects = two_racks(flavors={"h100": 64, "flex": 16}, admissionChecksStrategy=checks)
    load(*objects, made, pool("flex"), ANY_POD, *fives())

    assert check(admin, gpu_job(16))["cause"] == "admission-check-pending"
    too_large_for_flex = check(admin, gpu_job(8, 3))
    assert too_large_for_flex["cause"] == "topology-no-fit"
    assert "at most 3 on one node" in too_large_for_flex["text"]


def test_kueues_message_stands_though_the_model_finds_room(admin):
    load(*two_racks(), waits("job", 4, conditions=told(NO_ROOM)))
    assert explained(admin, "job")[:2] == ("topology-no-fit", False)
    assert check(admin, gpu_job(4))["outcome"] == "waits"  # Pods that we cannot see may be there.

    load(*two_racks(), ANY_POD, waits("job", 4, conditions=told(NO_ROOM)))
    assert explained(admin, "job")[:2] == ("topology-no-fit", False)
    assert check(admin, gpu_job(4))["outcome"] == "starts"


@pytest.mark.parametrize(
    ("manifest", "wanted", "placeable"),
    [
        (gpu_job(3, 4), "starts", 4),
        (gpu_job(4), "waits", 0),
        (gpu_job(3, 3, IN_ONE_RACK), "waits", 2),
        (gpu_job(3, 3, {"preferred-topology": RACK}), "starts", 3),
        (gpu_job(1, 4, {"required-topology": HOSTNAME}), "waits", 3),
        (gpu_job(3, 3, nodeSelector={RACK: "a"}), "waits", 2),
        (gpu_job(1, 10, {"slice-required-topology": HOSTNAME, "slice-size": "2"}), "waits", 8),
        (gpu_job(9), "never", 0),
        (gpu_job(8, 3, IN_ONE_RACK), "never", 0),
    ],
)
def test_the_fit_check_places_the_pods(admin, manifest, wanted, placeable):
    load(*two_racks(), ANY_POD, *fives())

    answer = check(admin, manifest)

    assert (answer["outcome"], answer["placeable_pods"]) == (wanted, placeable)


def test_pods_of_an_assignment_count_once_and_other_pods_count_too(admin):
    running = placed("x", 3, ["a1"])
    pods = pod("x-0", "a1", 3, workload=running), pod("stray", "a1", 2)
    load(*two_racks(racked("a1")), running, *pods)

    assert check(admin, gpu_job(1, 8))["placeable_pods"] == 3


def test_without_pods_the_assignments_count_and_the_answer_says_so(admin):
    load(*two_racks(), *fives())

    answer = check(admin, gpu_job(3))

    assert answer["outcome"] == "starts"
    assert any("Only what Kueue has assigned" in text for text in answer["assumptions"])
    assert check(admin, gpu_job(4))["outcome"] == "waits"


def test_a_taint_keeps_pods_away_unless_they_tolerate_it(admin):
    load(*two_racks(racked("a1", taints=[taint("team", "x")]), racked("a2")), ANY_POD)

    assert check(admin, gpu_job(8, 2))["outcome"] == "waits"
    tolerating = gpu_job(8, 2, tolerations=[{"key": "team", "operator": "Exists"}])
    assert check(admin, tolerating)["outcome"] == "starts"


@pytest.mark.parametrize(("release", "wanted"), [("v0.17.8", "starts"), ("v0.18.0", "waits")])
def test_newer_releases_count_what_another_flavor_has_on_the_same_nodes(admin, release, wanted):
    other = [pool("twin", "h100"), *queue_on("other", namespace="theirs", flavors={"twin": 8})]
    running = placed("x", 8, ["a1"], "other", "twin", namespace="theirs")
    load(*two_racks(racked("a1"), release=release), *other, running)

    assert check(admin, gpu_job(8))["outcome"] == wanted


def test_another_tree_takes_room_on_the_same_flavor(admin):
    running = placed("x", 5, ["a1"], "other", namespace="theirs")
    load(*two_racks(racked("a1")), *queue_on("other", namespace="theirs"), running, waits("job", 4))

    assert "only 3 GPUs are free" in explained(admin, "job")[2]


def test_kueue_adds_up_the_nodes_of_a_rack_if_that_is_the_lowest_level(admin):
    running = placed("x", 3, ["a", "a"], level=RACK)
    load(*two_racks(racked("a1"), racked("a2"), levels=[RACK]), ANY_POD, running)

    assert check(admin, gpu_job(5, 2))["outcome"] == "starts"
    assert check(admin, gpu_job(6, 2))["outcome"] == "waits"
    assert check(admin, gpu_job(9))["outcome"] == "never"


def test_it_goes_on_to_the_next_flavor_if_the_first_has_no_room(admin):
    objects = two_racks(flavors={"h100": 32, "a100": 8})
    load(*objects, pool("a100"), racked("c1", pool="a100"), ANY_POD, *fives())

    assert check(admin, gpu_job(3))["flavors"] == ["h100"]
    assert check(admin, gpu_job(4))["flavors"] == ["a100"]


def test_partial_admission_shrinks_a_job_to_the_room_in_a_rack(admin):
    load(*two_racks(), ANY_POD, *fives())

    answer = check(admin, gpu_job(3, 4, IN_ONE_RACK, fewest=1))

    assert (answer["outcome"], answer["pods_now"]) == ("starts", 2)


def test_the_copies_of_a_deployment_take_room_one_after_another(admin):
    load(*two_racks(), ANY_POD, *fives())

    answer = check(
        admin, job("apps/v1", "Deployment", {"replicas": 20, "template": pod_template(2)})
    )

    assert (answer["pods_now"], answer["placeable_pods"], answer["pods_ever"]) == (4, 4, 16)


@pytest.mark.parametrize(("group", "wanted"), [({}, "starts"), ({"group-name": "all"}, "waits")])
def test_a_leader_must_share_the_rack_of_its_workers(admin, group, wanted):
    load(*two_racks(), ANY_POD, *fives())
    templates = {
        "size": 3,
        "leaderTemplate": pod_template(1, IN_ONE_RACK | group),
        "workerTemplate": pod_template(3, IN_ONE_RACK | group),
    }
    manifest = job(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", {"leaderWorkerTemplate": templates}
    )

    assert check(admin, manifest)["outcome"] == wanted


@pytest.mark.parametrize(
    ("release", "leaders_node", "wanted"),
    [
        ("v0.19.2", "a1", "waits"),  # It looks only at the workers' node, a2, which they fill.
        ("v0.20.0", "a1", "starts"),
        ("v0.20.0", "b1", "never"),
    ],
)
def test_newer_releases_follow_a_leaders_own_selector(admin, release, leaders_node, wanted):
    load(*two_racks(release=release), ANY_POD, *fives())
    request = IN_ONE_RACK | {"group-name": "all"}
    templates = {
        "size": 4,
        "leaderTemplate": pod_template(1, request, nodeSelector={HOSTNAME: leaders_node}),
        "workerTemplate": pod_template(1, request, nodeSelector={HOSTNAME: "a2"}),
    }
    manifest = job(
        "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", {"leaderWorkerTemplate": templates}
    )

    assert check(admin, manifest)["outcome"] == wanted


def test_it_preempts_for_room_although_quota_is_free(admin):
    load(*two_racks(preemption=BY_PRIORITY), ANY_POD, *fives())

    answer = check(admin, gpu_job(8, priority="high"))

    assert (answer["outcome"], victims(answer)) == ("preempts", ["on-b2"])


def test_victims_that_free_no_useful_room_are_put_back(admin):
    since = {"a1": "08:04", "b1": "08:03", "a2": "08:02", "b2": "08:01"}
    running = [placed(f"on-{name}", 3, [name], since=time) for name, time in since.items()]
    load(*two_racks(preemption=BY_PRIORITY), ANY_POD, *running)

    answer = check(admin, gpu_job(8, 2, IN_ONE_RACK, priority="high"))

    assert victims(answer) == ["on-a1", "on-a2"]


def test_more_quota_starts_only_what_the_nodes_have_room_for(db):
    pending = [
        created(waits(name, gpus, conditions=NO_QUOTA), minute)
        for minute, (name, gpus) in enumerate({"four": 4, "three": 3, "also-three": 3}.items())
    ]
    load(*two_racks(racked("a1"), flavors={"h100": 5}), placed("x", 5, ["a1"]), *pending)

    forecast = simulate([resized("cq", 32)])

    assert outcome(forecast) == {"starts": ["three"]}
    assert any("Only what Kueue has assigned" in caveat for caveat in forecast.caveats)


def test_an_evicted_job_frees_its_own_nodes_and_no_others(db):
    pending = [
        created(waits(name, 8, conditions=told(NO_ROOM), pod={"nodeSelector": {RACK: name}}), 0)
        for name in ("a", "b")
    ]
    load(*two_racks(flavors={"h100": 64}), *fives(), *pending)

    assert outcome(simulate(active={uid("on-b1"): False})) == {"starts": ["b"], "evicts": ["on-b1"]}


def test_a_higher_priority_preempts_for_room_in_a_preview(db):
    load(*two_racks(preemption=BY_PRIORITY), *fives(), waits("job", 8, conditions=told(NO_ROOM)))

    assert outcome(simulate(priorities={uid("job"): 100})) == {
        "starts": ["job"],
        "evicts": ["on-b2"],
    }
