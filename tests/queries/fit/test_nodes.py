"""Tests how the fit check places pods under Kueue, on flavors that have no topology."""

import pytest

from tests.support import builders as b
from tests.support import volcano as v
from tests.support.autoscalers import autoscaler_status
from tests.support.builders import GPU
from tests.support.dumps import load, queue
from tests.support.fit import check, fit, job, kueue_release
from tests.support.kueue_requests import charged, configured, limit_range
from tests.support.nodes import node, pod, taint
from tests.support.pages import text
from tests.support.waiting import detail, one_queue, page

ELSEWHERE = pod("idle", namespace="other")  # With this, a dump tells all pods.
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def gpu_queue(quota=99, **spec):
    return one_queue(b.quota(quota, GPU), **spec)


def outside(*gpus):
    """Return a node of 8 GPUs for each number, with a pod of no queue that takes that many."""
    nodes = [node(f"node-{index}") for index in range(len(gpus))]
    return nodes + [pod(f"pod-{index}", f"node-{index}", gpus[index]) for index in range(len(gpus))]


def running(name, gpus, on_node, **fields):
    workload = b.workload(name, requests={GPU: str(gpus)}, admitted_in="cq", **fields)
    return [workload, pod(name, on_node, gpus, workload=workload, refusal="0/1 nodes")]


def gpus(client, number, **question):
    return fit(client, 0, requests={GPU: number}, **question)


def gpu_job(number, pods=1, **spec):
    spec["containers"] = [{"name": "main", "resources": {"limits": {GPU: number}}}]
    return job("batch/v1", "Job", {"parallelism": pods, "template": {"spec": spec}})


def summary(answer):
    return answer["outcome"], answer["placeable_pods"], answer["pods_now"]


def remedies(answer):
    return " ".join(remedy["text"] for remedy in answer["explanation"]["remedies"])


def two_flavors(first_quota, second_quota):
    quotas = b.quota(first_quota, GPU, "first"), b.quota(second_quota, GPU, "second")
    flavors = [b.flavor(name, nodeLabels={"pool": name}) for name in ("first", "second")]
    return [*flavors, b.cluster_queue("cq", *quotas), b.local_queue("ours", "main", "cq")]


def pool(name, size=8):
    return node(f"node-{name}", size, labels={"pool": name})


def test_a_job_with_quota_waits_where_the_free_gpus_are_scattered(member):
    load(*gpu_queue(), *outside(5, 5, 5, 5))

    answer = gpus(member, 4)

    assert summary(answer) == ("waits", 0, 0)
    assert "12 GPUs are free, but at most 3 on one node" in answer["text"]
    assert "It would hold that quota while it waits." in answer["text"]
    assert "no more than 3 GPUs in a pod" in remedies(answer)
    assert "node-" not in str(answer)
    assert summary(gpus(member, 3, pods=4)) == ("starts", 4, 4)
    shown = member.get("/fit/", {"queue": queue("ours/main").pk, "gpus": 3, "pods": 6})
    assert "The nodes have room for 4 of them now." in text(shown)


def test_a_job_starts_in_part_but_a_gang_does_not(member):
    load(*gpu_queue(), *outside(0, 5))

    assert summary(check(member, gpu_job(4, pods=3))) == ("waits", 2, 2)
    assert summary(gpus(member, 4, pods=3)) == ("waits", 2, 0)


def test_no_more_pods_ever_run_than_empty_nodes_hold(member):
    load(*gpu_queue(), *outside(0, 5))

    answer = check(member, gpu_job(4, pods=9))

    assert (answer["outcome"], answer["pods_now"], answer["pods_ever"]) == ("waits", 2, 4)


def test_placeable_pods_ignore_the_quota(member):
    load(*gpu_queue(2), *outside(0, 5))

    assert summary(gpus(member, 1, pods=20)) == ("never", 11, 0)


def test_a_pod_larger_than_any_node_never_starts_unless_nodes_can_be_added(member):
    load(*gpu_queue(), *outside(0))
    assert summary(gpus(member, 9)) == ("never", 0, 0)

    load(*gpu_queue(), *outside(0), autoscaler_status())
    answer = gpus(member, 9)
    assert summary(answer) == ("waits", 0, 0)
    assert "the cluster autoscaler" in answer["text"]


def test_unknown_nodes_leave_the_answer_to_the_quota(member):
    load(*gpu_queue())

    answer = gpus(member, 64)

    assert summary(answer) == ("starts", None, 1)
    assert "Nodes are unknown" in str(answer["assumptions"])


def test_without_pods_the_nodes_states_still_count(member):
    load(*gpu_queue(), node("a", cordoned=True), node("b", ready=False), node("c", 2))

    assert summary(gpus(member, 4)) == ("waits", 0, 0)
    assert summary(gpus(member, 2)) == ("starts", None, 1)
    assert "Pods are unknown" in str(gpus(member, 2)["assumptions"])


@pytest.mark.parametrize(
    ("trouble", "admitted_jobs", "outcome"),
    [
        ({"cordoned": True}, "a", "starts"),
        ({"ready": False}, "a", "starts"),
        ({"taints": [taint("example.com/repair")]}, "a", "starts"),
        ({"taints": [taint("example.com/other-team")]}, "a", "waits"),
        ({"cordoned": True}, "ab", "waits"),
    ],
)
def test_without_pods_admitted_jobs_may_still_run_on_nodes_that_are_out_of_service(
    member, trouble, admitted_jobs, outcome
):
    admitted = [b.workload(name, requests={GPU: "8"}, admitted_in="cq") for name in admitted_jobs]
    load(*gpu_queue(), node("sound"), node("other", **trouble), *admitted)

    assert gpus(member, 1)["outcome"] == outcome


def test_without_pods_admitted_jobs_use_up_the_nodes_as_far_as_they_fit(member):
    # Two of the three have a node, which leaves 6 of 16 GPUs.
    admitted = [b.workload(name, requests={GPU: "5"}, admitted_in="cq") for name in "abc"]
    load(*gpu_queue(), node("a"), node("b"), *admitted)

    assert gpus(member, 3, pods=2)["outcome"] == "starts"
    answer = gpus(member, 7)
    assert summary(answer) == ("waits", None, 0)
    assert "admitted jobs leave at most 6 GPUs of the 16 GPUs" in answer["text"]


@pytest.mark.parametrize(
    ("its_node", "taken", "outcome"), [("node-0", 4, "preempts"), ("cordoned", 8, "waits")]
)
def test_preemption_helps_only_if_it_frees_a_suitable_node(member, its_node, taken, outcome):
    nodes = [*outside(taken), node("cordoned", cordoned=True)]
    load(*gpu_queue(4, **PREEMPTS), *nodes, *running("low", 4, its_node))

    answer = gpus(member, 4, priority="5")

    assert (answer["outcome"], answer["placeable_pods"]) == (outcome, 0)
    assert "evicting 1 running job" in answer["text"]
    assert len(answer["victims"]["named"]) == 1


def test_a_pod_that_already_waits_takes_the_node_that_preemption_frees(member):
    jobs = [*running("low", 8, "node"), *running("high", 8, "", priority=9)]
    load(*gpu_queue(16, **PREEMPTS), node("node"), *jobs)

    assert gpus(member, 8, priority="5")["outcome"] == "waits"


def test_the_nodes_are_those_of_the_flavor_that_kueue_would_give(member):
    nodes = [pool("first"), pool("second"), pod("full", "node-first", 8)]
    load(*two_flavors(8, 8), *nodes)
    answer = gpus(member, 4)
    assert (summary(answer), answer["flavors"]) == (("waits", 0, 0), ["first"])
    assert "Select `pool=second`" in remedies(answer)

    load(*two_flavors(0, 8), *nodes)
    assert summary(gpus(member, 4)) == ("starts", 1, 1)


def test_replicas_spill_over_to_the_nodes_of_the_next_flavor(member):
    load(*two_flavors(8, 8), pool("first"), pool("second", 4), ELSEWHERE)
    template = gpu_job(4)["spec"]["template"]

    answer = check(member, job("apps/v1", "Deployment", {"replicas": 4, "template": template}))

    assert summary(answer) == ("waits", 3, 3)


def test_a_pod_set_leaves_the_only_node_of_another_free(member):
    load(*gpu_queue(), pool("a"), pool("b"), ELSEWHERE)
    roles = {"large": gpu_job(8), "pinned": gpu_job(4, nodeSelector={"pool": "a"})}
    jobs = [{"name": name, "template": {"spec": role["spec"]}} for name, role in roles.items()]

    answer = check(member, job("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": jobs}))

    assert summary(answer) == ("starts", 2, 2)


def test_another_queue_is_offered_only_if_it_has_nodes(member):
    others = []
    for name in ("first", "second"):
        others += b.cluster_queue(name, b.quota(8, GPU, name)), b.local_queue("ours", name, name)
    load(*two_flavors(0, 0), *others, pool("first"), pool("second"), pod("p", "node-first", 6))

    assert [entry["name"] for entry in gpus(member, 4)["other_queues"]] == ["second"]


def test_a_resource_that_kueue_excludes_still_needs_a_node(member):
    objects = [kueue_release("v0.19.2"), configured(excludeResourcePrefixes=["memory"])]
    objects += [limit_range(defaultRequest={"memory": "200Gi"}), node("a"), ELSEWHERE]
    load(*gpu_queue(), *objects)

    assert summary(gpus(member, 1, pods=3)) == ("waits", 2, 0)  # The node has 512Gi.


def test_an_admitted_job_takes_of_its_node_what_kueue_has_not_counted(member):
    admitted = charged("old", {GPU: "1", "rdma/ib": "1"}, {GPU: "1"})
    objects = [kueue_release("v0.19.2"), configured(excludeResourcePrefixes=["rdma/"])]
    load(*gpu_queue(), *objects, node("a", **{"rdma/ib": 1}), admitted)

    assert fit(member, 0, requests={GPU: 1, "rdma/ib": 1})["outcome"] == "waits"


def test_a_named_node_is_the_only_choice_and_needs_no_scheduler(member):
    load(*gpu_queue(), node("a", cordoned=True), node("b"), ELSEWHERE)

    assert check(member, gpu_job(8, pods=2, nodeName="a"))["placeable_pods"] == 1


@pytest.mark.parametrize(
    ("controller", "placeable"), [("multikueue", None), ("provisioning-request", 0)]
)
def test_the_present_nodes_do_not_judge_a_job_that_gets_others(member, controller, placeable):
    spec = {"controllerName": f"kueue.x-k8s.io/{controller}"}
    status = {"conditions": [b.condition("Active")]}
    admission_check = b.kueue_object("AdmissionCheck", "check", spec=spec, status=status)
    strategy = {"admissionChecks": [{"name": "check"}]}
    load(*gpu_queue(admissionChecksStrategy=strategy), admission_check, node("a", 0), ELSEWHERE)

    answer = gpus(member, 8)

    assert (summary(answer), answer["pods_ever"]) == (("waits", placeable, 0), 1)


def test_a_device_taint_repels_until_a_running_job_shows_that_it_is_tolerated(member):
    tainted = node("a", taints=[taint(GPU, "present")])
    load(*gpu_queue(), tainted, *running("refused", 1, ""))
    answer = gpus(member, 1)
    assert summary(answer) == ("waits", 0, 0)
    assert "ExtendedResourceToleration" in str(answer["assumptions"])

    load(*gpu_queue(), tainted, *running("witness", 1, "a"))
    assert summary(gpus(member, 1)) == ("starts", 1, 1)


def test_without_pods_a_device_taint_leaves_the_answer_open(member):
    tainted = node("a", taints=[taint(GPU, "present")])
    load(*gpu_queue(), tainted)
    assert summary(gpus(member, 1)) == ("unknown", None, None)

    load(*gpu_queue(), tainted, running("admitted", 1, "a")[0])
    assert gpus(member, 1)["outcome"] == "starts"


def test_full_nodes_do_not_surely_stop_a_pod_of_a_high_priority_class(member):
    load(*gpu_queue(), *outside(8), v.priority_class("high", 100))

    answer = check(member, gpu_job(1, priorityClassName="high"))

    assert summary(answer) == ("unknown", 0, None)
    assert "kube-scheduler may preempt" in answer["text"]
    assert check(member, gpu_job(1))["outcome"] == "waits"

    equal = pod("equal", "a", 8, spec={"priority": 100})
    load(*gpu_queue(), node("a"), equal, v.priority_class("high", 100))
    assert check(member, gpu_job(1, priorityClassName="high"))["outcome"] == "waits"


def test_a_device_that_runs_though_no_node_lists_it_is_not_held_against_the_nodes(member):
    load(*gpu_queue(), node("a", 0), pod("by-dra", "a", 1))

    answer = gpus(member, 1)

    assert summary(answer) == ("starts", None, 1)
    assert "DRA devices are not counted" in str(answer["assumptions"])


TERMS = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"affinity": {"podAffinity": TERMS}}, "`podAffinity`"),
        ({"affinity": {"podAntiAffinity": TERMS}}, "`podAntiAffinity`"),
        ({"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}, "spread"),
        ({"initContainers": [{"ports": [{"hostPort": 80}]}]}, "host ports"),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}, "persistent volumes"),
    ],
)
def test_what_is_not_modelled_is_listed_only_if_the_job_has_it(member, spec, words):
    load(*gpu_queue(), *outside(0))
    harmless = {
        "volumes": [{"emptyDir": {}}],
        "initContainers": [{"ports": [{"containerPort": 1}]}],
    }

    assert words in str(check(member, gpu_job(1, **spec))["assumptions"])
    assert "not modelled" not in str(check(member, gpu_job(1, **harmless))["assumptions"])


def test_the_anti_affinity_of_a_running_job_is_listed(member):
    load(
        *gpu_queue(),
        node("a"),
        *running("shy", 1, "a", pod={"affinity": {"podAntiAffinity": TERMS}}),
    )

    assert "Running jobs have a `podAntiAffinity`" in str(gpus(member, 1)["assumptions"])


def test_more_quota_is_advised_only_where_there_are_nodes_for_it(admin):
    jobs = [*running("old", 4, "node"), b.workload("new", requests={GPU: "4"})]
    load(*gpu_queue(7), node("node"), *jobs)
    advice = remedies(detail(admin, "new"))
    assert "Raise the queue's quota by 1 GPU" in advice
    assert "no more than 3 GPUs" in advice

    load(*gpu_queue(7), node("node"), *jobs, pod("other", "node", 2))
    advice = remedies(detail(admin, "new"))
    assert "Raise" not in advice
    assert "no more than 2 GPUs" in advice
    assert "Room for a smaller one 2 GPUs" in " ".join(text(page(admin, "new")).split())
