"""Volcano's causes, fit checks and previews, where nodes and their pods decide.

The expected answers are sums done by hand, and follow pkg/scheduler of Volcano v1.15.1."""

import json

import pytest

from tests.support import volcano as v
from tests.support.acting import preview
from tests.support.builders import GPU
from tests.support.dumps import load
from tests.support.fit import ask
from tests.support.nodes import node, pod, taint
from tests.support.volcano_clusters import cluster_objects, config, job
from tests.support.waiting import detail

FULL = "Pending: 1 Unschedulable. Origin reason is p: 0/2 nodes are unavailable: 2 Insufficient x."
QUEUES = {"a": {"deserved": 8}, "b": {"deserved": 0}}
GROUP_LABEL = "volcano.sh/nodegroup-name"
AUTOSCALER = v.config_map(name="cluster-autoscaler-status") | {"data": {"status": "Running"}}
AUTOSCALER["metadata"]["namespace"] = "kube-system"


def running(name, queue, gpus, *hosts, at=0, needs=None, priority="", **pod_fields):
    """Return a vcjob that has one pod on each of these nodes."""
    objects, held = job(name, queue, gpus, "Running", len(hosts), needs, at=at, priority=priority)
    for index, host in enumerate(hosts):
        made = pod(f"{name}-main-{index}", host, gpus, owner=objects[0], **pod_fields)
        made["metadata"]["creationTimestamp"] = objects[0]["metadata"]["creationTimestamp"]
        objects.append(made)
    return objects, held


def inqueue(name, gpus, pods=1, message=FULL, queue="a", priority=""):
    objects, held = job(name, queue, gpus, "Inqueue", pods, message=message, priority=priority)
    refused = {"gpus": gpus, "owner": objects[0], "refusal": message}
    return [*objects, *(pod(f"{name}-main-{index}", **refused) for index in range(pods))], held


def cluster(nodes, *jobs, others=(), queues=QUEUES, setup=None, knows_pods=True):
    objects = cluster_objects([setup or config()], queues, *jobs, nodes=())
    objects += [*nodes, *others, pod("elsewhere", namespace="system")]
    load(*(made for made in objects if knows_pods or made["kind"] != "Pod"))


def fit(client, gpus, pods=1, needs=None, priority="", **pod_spec):
    (vcjob, _), _ = job("new", "a", gpus, pods=pods, needs=needs, priority=priority)
    vcjob["spec"]["tasks"][0]["template"]["spec"] |= pod_spec
    return ask(client, manifest=json.dumps(vcjob)).json()


def evicted_on_opening(admin, nodes, *jobs, evicts="reclaim,"):
    """Return the preview's victims, and all of its text, for opening the queue `a`."""
    queues = QUEUES | {"a": QUEUES["a"] | {"state": "Closing"}}
    cluster(nodes, *jobs, queues=queues, setup=config(evicts=evicts))
    opening = preview(admin, "/api/v1/cluster-queues/prod/volcano/a/", "open")
    return sorted(name.removeprefix("ours/") for name in opening["evicts"]), json.dumps(opening)


def two_nodes(**fields):
    return [node("n0", **fields), node("n1", **fields)]


class TestCauses:
    def test_free_gpus_that_are_spread_over_nodes_are_counted(self, viewer):
        cluster(two_nodes(), running("pair", "b", 5, "n0", "n1"), inqueue("w", 4))

        found = detail(viewer, "w")

        assert (found["cause"], found["blocked"]) == ("nodes-full", False)
        assert "6 GPUs are free, but at most 3 on one node" in found["explanation"]["text"]
        assert found["no_estimate"]["reason"] == "too-little-history"

    @pytest.mark.parametrize(("pods", "which"), [(1, "its pod"), (2, "any of its pods")])
    def test_the_text_suits_the_number_of_pods(self, viewer, pods, which):
        cluster(two_nodes(), running("pair", "b", 5, "n0", "n1"), inqueue("w", 4, pods))

        assert f"No node has room for {which} now" in detail(viewer, "w")["explanation"]["text"]

    def test_full_nodes_are_the_cause_where_the_message_names_none(self, viewer):
        """Three nodes have 1, 2 and 1 GPUs free, so the sums have room for a pod of 4."""
        nodes = [node(f"n{number}") for number in range(3)]
        jobs = running("x", "a", 7, "n0", "n2"), running("y", "a", 6, "n1")
        cluster(nodes, *jobs, inqueue("w", 4, message="Pending: 1 Unschedulable"))

        found = detail(viewer, "w")

        assert found["cause"] == "nodes-full"
        assert "4 GPUs are free, but at most 2 on one node" in found["explanation"]["text"]

    def test_a_pods_own_refusal_is_quoted_where_its_pod_group_says_nothing(self, viewer):
        waits, held = job("w", "a", 4, "Inqueue", message="Pending: 1 Unschedulable")
        refusal = "pod has unbound immediate PersistentVolumeClaims"
        waits.append(pod("w-main-0", gpus=4, owner=waits[0], refusal=refusal))
        cluster(two_nodes(), (waits, held))

        assert refusal in detail(viewer, "w")["explanation"]["text"]

    def test_without_pods_it_says_how_to_have_them_read(self, viewer):
        cluster(two_nodes(), running("x", "b", 5, "n0", "n1"), inqueue("w", 4), knows_pods=False)

        explanation = detail(viewer, "w")["explanation"]

        assert "are free" not in explanation["text"]
        assert "kubectl get nodes,pods" in " ".join(explanation["notes"])

    def test_another_schedulers_pod_strands_gpus(self, viewer):
        waits, held = job("w", "a", 4, "Inqueue", message=FULL)
        waits[0]["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["resources"] = {
            "requests": {GPU: "4", "cpu": "2"}
        }
        cluster([node("n0")], (waits, held), others=[pod("db", "n0", cpu=63, namespace="other")])

        assert "on nodes with no cpu left" in detail(viewer, "w")["explanation"]["text"]

    @pytest.mark.parametrize("knows_pods", [True, False])
    def test_nodes_that_are_all_out_of_service_do_not_block(self, viewer, knows_pods):
        nodes = [node("n0", cordoned=True), node("n1", ready=False)]
        cluster(nodes, inqueue("w", 4), knows_pods=knows_pods)

        found = detail(viewer, "w")

        assert (found["cause"], found["blocked"]) == ("nodes-unavailable", False)
        assert "all 2 nodes are cordoned or not ready" in found["explanation"]["text"]

    def test_unhealthy_gpus_do_not_make_a_job_too_big(self, viewer):
        cluster([node("n0", 2, capacity={GPU: 8})], job("w", "a", 4))

        found = detail(viewer, "w")

        assert (found["cause"], found["blocked"]) == ("nodes-unavailable", False)

    def test_a_pod_above_its_cap_and_every_node_is_offered_no_quota(self, admin):
        cluster(two_nodes(), job("w", "a", 10), queues={"a": {"capability": 9}})

        found = detail(admin, "w")

        assert (found["cause"], found["blocked"]) == ("pod-too-large", True)
        assert "capability" not in json.dumps(found["explanation"]["remedies"])

    @pytest.mark.parametrize(
        ("waits", "cause", "blocked", "words"),
        [
            (inqueue("w", 10), "waiting-for-autoscaler", False, "may be added by the cluster"),
            (inqueue("w", 6, pods=3), "waiting-for-autoscaler", False, "may be added by"),
            (job("w", "a", 6, pods=3), "exceeds-cluster", True, "only to unschedulable pods"),
        ],
    )
    def test_an_autoscaler_helps_only_a_job_that_gets_its_pods(
        self, viewer, waits, cause, blocked, words
    ):
        cluster(two_nodes(), waits, others=[AUTOSCALER], setup=config("proportion"))

        found = detail(viewer, "w")

        assert (found["cause"], found["blocked"]) == (cause, blocked)
        assert words in found["explanation"]["text"]

    def test_an_autoscaler_does_not_lift_a_queues_own_cap(self, viewer):
        queues = {"a": {"capability": 17}}
        cluster(two_nodes(), inqueue("w", 6, pods=3), others=[AUTOSCALER], queues=queues)

        assert detail(viewer, "w")["cause"] == "exceeds-capability"

    @pytest.mark.parametrize(("others", "blocked"), [([], True), ([AUTOSCALER], False)])
    def test_quota_is_held_for_ever_only_without_an_autoscaler(self, viewer, others, blocked):
        queues = {"a": {"capability": 12}}
        cluster(two_nodes(), inqueue("w", 10), job("next", "a", 4), others=others, queues=queues)

        found = detail(viewer, "next")

        assert (found["cause"], found["blocked"]) == ("reserved-by-inqueue", blocked)


class TestFitCheck:
    @pytest.mark.parametrize(
        ("hosts", "outcome", "placeable"), [(("n0", "n0"), "starts", 1), (("n0", "n1"), "waits", 0)]
    )
    def test_the_pods_real_nodes_decide(self, admin, hosts, outcome, placeable):
        cluster(two_nodes(), running("pair", "b", 3, *hosts))

        answer = fit(admin, 6)

        assert (answer["outcome"], answer["placeable_pods"]) == (outcome, placeable)
        assert "is not stored" not in json.dumps(answer)

    def test_other_schedulers_pods_take_room(self, admin):
        cluster(two_nodes(), others=[pod("notebook", "n0", 7, namespace="other")])

        answer = fit(admin, 4, pods=3, needs=1)

        assert (answer["pods_now"], answer["placeable_pods"]) == (2, 2)

    @pytest.mark.parametrize("knows_pods", [True, False])
    @pytest.mark.parametrize(
        ("fields", "tolerations", "outcome"),
        [
            ({"cordoned": True}, [], "waits"),
            ({"ready": False}, [], "waits"),
            ({"taints": [taint("team", "x")]}, [], "waits"),
            ({"taints": [taint("team", "x")]}, [{"key": "team", "operator": "Exists"}], "starts"),
            ({"taints": [taint("team", "x", "PreferNoSchedule")]}, [], "starts"),
        ],
    )
    def test_a_node_must_take_the_pod(self, admin, fields, tolerations, outcome, knows_pods):
        cluster(two_nodes(**fields), knows_pods=knows_pods)

        assert fit(admin, 4, tolerations=tolerations)["outcome"] == outcome

    @pytest.mark.parametrize(("key", "outcome"), [(GPU, "starts"), ("maintenance", "waits")])
    def test_a_running_job_proves_only_a_toleration_that_kubernetes_adds(self, admin, key, outcome):
        cluster(two_nodes(taints=[taint(key)]), running("runs", "b", 1, "n0"))

        answer = fit(admin, 4)

        assert answer["outcome"] == outcome
        assert ("ExtendedResourceToleration" in str(answer["assumptions"])) == (key == GPU)

    def test_a_job_without_a_manifest_tolerates_its_devices_taint_as_others_do(self, admin):
        runs, held = running("runs", "b", 1, "n0")
        template = runs[0]["spec"]["tasks"][0]["template"]
        template["spec"]["tolerations"] = [{"key": GPU, "operator": "Exists"}]
        cluster(two_nodes(taints=[taint(GPU)]), (runs, held))

        answer = ask(admin, cluster_queue="a", requests={GPU: 4}).json()

        assert (answer["outcome"], fit(admin, 4)["outcome"]) == ("starts", "waits")

    def test_a_queue_keeps_to_its_node_group(self, admin):
        affinity = {"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["x"]}}
        nodes = [node("n0", labels={GROUP_LABEL: "x"}), node("n1", labels={GROUP_LABEL: "y"})]
        setup = v.config_map(
            text="actions: enqueue, allocate\n"
            "tiers: [plugins: [name: gang, name: capacity, name: nodegroup]]"
        )
        queues, release = {"a": {"affinity": affinity}}, [v.deployment("v1.15.1")]
        cluster(nodes, others=release, queues=queues, setup=setup)

        answer = fit(admin, 4, pods=4, needs=1)

        assert (answer["pods_now"], answer["pods_ever"], answer["placeable_pods"]) == (2, 2, 2)

    def test_the_room_of_a_terminating_pod_is_waited_for_and_nobody_is_evicted(self, admin):
        ending = v.pod_group("ending", "b", "Running", minResources={})
        stops = pod("ending-0", "n0", 8, workload=ending)
        stops["metadata"]["deletionTimestamp"] = "2026-03-01T08:59:00Z"
        others, setup = [ending, stops], config(evicts="reclaim,")
        cluster(two_nodes(), running("runs", "b", 8, "n1"), others=others, setup=setup)

        answer = fit(admin, 8)

        assert (answer["outcome"], answer["cause"]) == ("waits", "being-placed")


class TestVictims:
    @pytest.mark.parametrize(("hosts", "victim"), [(("n0", "n1"), "x"), (("n1", "n0"), "y")])
    def test_only_a_node_that_can_be_cleared_has_victims(self, admin, hosts, victim):
        """Another scheduler's pod keeps 4 of the GPUs of n1."""
        notebook = [pod("notebook", "n1", 4, namespace="other")], {}
        jobs = running("x", "b", 4, hosts[0]), running("y", "b", 4, hosts[1]), notebook

        victims, text = evicted_on_opening(admin, two_nodes(), *jobs, job("new", "a", 8))

        assert victims == [victim]
        assert "at random" not in text

    def test_nobody_is_evicted_from_a_cordoned_node(self, admin):
        nodes = [node("n0", cordoned=True), node("n1")]
        jobs = running("x", "b", 8, "n0"), running("y", "b", 8, "n1"), job("new", "a", 8)

        assert evicted_on_opening(admin, nodes, *jobs)[0] == ["y"]

    def test_a_choice_between_equal_nodes_is_said_to_be_chance(self, admin):
        jobs = running("x", "b", 8, "n0"), running("y", "b", 8, "n1"), job("new", "a", 8)

        victims, text = evicted_on_opening(admin, two_nodes(), *jobs)

        assert victims == ["x"]
        assert "at random" in text

    @pytest.mark.parametrize(
        ("newer", "victim"),
        [
            ({}, "newer"),
            ({"annotations": {"volcano.sh/preemptable": "false"}}, "older"),
            ({"phase": "Pending"}, "older"),
            ({"spec": {"priority": 5}}, "older"),
        ],
    )
    def test_reclaim_takes_the_newest_pod_that_it_may(self, admin, newer, victim):
        jobs = running("older", "b", 4, "n0"), running("newer", "b", 4, "n0", at=5, **newer)

        assert evicted_on_opening(admin, [node("n0")], *jobs, job("new", "a", 4))[0] == [victim]

    def test_the_pods_of_a_pod_group_have_their_real_sizes(self, admin):
        """Its `minResources` say nothing of GPUs, and only its executor is above its minimum."""
        spark = v.pod_group("spark-1-podgroup", "b", "Running", status={"running": 2})
        pods = pod("driver", "n0", cpu=1, workload=spark), pod("exec-1", "n1", 8, workload=spark)
        nodes, jobs = [node("n0", 0), node("n1")], [([spark, *pods], {}), job("new", "a", 8)]

        assert evicted_on_opening(admin, nodes, *jobs)[0] == ["spark-1-podgroup"]
