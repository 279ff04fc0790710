"""Volcano's answers where only single pods tell, and after polls in which only pods change."""

import json

import pytest

from tests.support import volcano as v
from tests.support.acting import preview
from tests.support.builders import GPU
from tests.support.dumps import lists, load, only, rolled_back, rows
from tests.support.fit import ask
from tests.support.nodes import node, pod, taint
from tests.support.volcano_clusters import cluster_objects, config, job
from tests.support.volcano_pods import contended
from tests.support.waiting import detail, page

NOT_TRIED = "Pending: 1 Unschedulable"
FULL = f"{NOT_TRIED}. Origin reason is p: 0/2 nodes are unavailable: 2 Insufficient x."


def two_nodes(*jobs, queues=None, **fields):
    objects = cluster_objects([config()], queues or {"a": {}}, *jobs, nodes=())
    return [*objects, node("n0", **fields), node("n1", **fields), pod("dns", namespace="system")]


def pod_group(*sizes, message=FULL):
    """Return an Inqueue PodGroup whose `minResources` are the sum of these pods' GPUs."""
    status = v.unschedulable(message) if message else {}
    spec = {"minMember": len(sizes), "minResources": {GPU: str(sum(sizes))}, "status": status}
    group = v.pod_group("w", "a", "Inqueue", "ours", **spec)
    pods = (pod(f"w-{index}", gpus=gpus, workload=group) for index, gpus in enumerate(sizes))
    return [group, *pods], {}


def assert_polls_equal_fresh_loads(client, *states):
    for step, objects in enumerate(states):
        load(*objects, cluster="running")
        with rolled_back():
            load(*objects, cluster="fresh")
            shown = lists(client)
            assert only("running", shown) == only("fresh", shown), step


class TestCauses:
    def test_a_pod_groups_real_pod_is_larger_than_any_node(self, viewer):
        """The mean of its two pods, 5 GPUs, would fit on a node of 8."""
        load(*two_nodes(pod_group(1, 9)))

        found = detail(viewer, "w")

        assert (found["cause"], found["blocked"]) == ("pod-too-large", True)
        assert "needs 9 GPUs" in found["explanation"]["text"]

    def test_the_numbers_are_those_of_its_real_pods(self, viewer):
        """Each node has 5 GPUs free, which is enough for the mean of 1 and 7."""
        others = [pod(f"other-{host}", host, 3, namespace="other") for host in ("n0", "n1")]
        load(*two_nodes(pod_group(1, 7)), *others)

        assert "at most 5 on one node" in detail(viewer, "w")["explanation"]["text"]

    @pytest.mark.parametrize(("taken", "cause"), [(0, None), (5, "nodes-full")])
    def test_pods_that_exist_are_not_said_to_be_missing(self, viewer, taken, cause):
        others = [pod(f"other-{host}", host, taken, namespace="other") for host in ("n0", "n1")]
        load(*two_nodes(pod_group(4, message="")), *others)

        found = detail(viewer, "w")

        assert (found["cause"], found["blocked"]) == (cause, False)

    def test_before_v1_10_nodes_with_room_are_not_said_to_be_full(self, viewer):
        objects = two_nodes(pod_group(4, message=NOT_TRIED))
        load(*objects, v.deployment("v1.9.0"), pod("other", "n0", 1, namespace="other"))

        assert "The nodes seem to have room" in detail(viewer, "w")["explanation"]["text"]

    def test_a_device_plugin_that_is_down_on_every_node_does_not_block(self, viewer):
        load(*two_nodes(job("w", "a", 4), **{GPU: 0}))

        found = detail(viewer, "w")

        assert (found["cause"], found["blocked"]) == ("nodes-unavailable", False)

    @pytest.mark.parametrize(
        "message",
        [
            f"{NOT_TRIED}. Origin reason is w-0: 0/1 nodes are unavailable: 1 secret-node is odd.",
            "Pod ours/w-0 can possibly be assigned to secret-node, once minAvailable is satisfied",
        ],
    )
    def test_a_member_reads_no_nodes_name(self, member, message):
        (group, _), _ = pod_group(4, message=message)
        refused = pod("w-0", gpus=4, workload=group, refusal=f"{message} (of the pod)")
        load(*two_nodes(([group, refused], {})), node("secret-node"))

        shown = json.dumps(detail(member, "w")) + page(member, "w").content.decode()

        assert "secret-node" not in shown


class TestPolls:
    def test_other_pods_fragment_the_nodes_and_end_again(self, viewer):
        """With 5 GPUs taken on each node, 6 are free, but a pod of 4 fits on neither."""
        base = two_nodes(pod_group(4, message=NOT_TRIED))
        first, second = (pod(f"other-{host}", host, 5, namespace="other") for host in ("n0", "n1"))

        assert_polls_equal_fresh_loads(
            viewer, [*base, first], [*base, first, second], [*base, second]
        )

    def test_an_inqueue_job_gets_its_pod_and_loses_it(self, viewer):
        (group, its_pod), _ = pod_group(4, message="")
        base = two_nodes(([group], {}))

        assert_polls_equal_fresh_loads(viewer, base, [*base, its_pod], base)

    def test_a_resource_leaves_the_queue_with_the_last_pod_that_used_it(self, viewer):
        base = contended()
        train = next(made for made in base if made["metadata"]["name"] == "train")
        scratch = pod("train-9", "east", workload=train, **{"ephemeral-storage": "1Gi"})

        assert_polls_equal_fresh_loads(viewer, [*base, scratch], base)


class TestFitCheck:
    def test_available_is_within_the_queues_share(self, admin):
        """`light` holds 10 GPUs and deserves 4, so it gets neither of the 2 that are free."""
        load(*contended())

        answer = ask(admin, cluster_queue="light", requests={GPU: 1}).json()

        assert answer["outcome"] == "waits"
        assert [fit["available"] for fit in answer["explanation"]["flavors"]] == [0]

    def test_kubernetes_adds_no_toleration_of_a_taint_that_evicts(self, admin):
        """ExtendedResourceToleration's has the effect NoSchedule, and only n1 has room."""
        runs, held = job("runs", "a", 8, "Running")
        runs.append(pod("runs-main-0", "n0", 8, owner=runs[0]))
        objects = cluster_objects([config()], {"a": {}}, (runs, held), nodes=())
        evicting = node("n1", taints=[taint(GPU), taint(GPU, effect="NoExecute")])
        load(*objects, node("n0", taints=[taint(GPU)]), evicting)
        (vcjob, _), _ = job("new", "a", 1)

        assert ask(admin, manifest=json.dumps(vcjob)).json()["outcome"] == "waits"

    def test_a_pod_that_requests_nothing_needs_a_node_too(self, admin):
        load(*two_nodes(cordoned=True))
        (vcjob, _), _ = job("new", "a", 0)

        answer = ask(admin, manifest=json.dumps(vcjob)).json()

        assert (answer["outcome"], answer["cause"]) == ("waits", "nodes-unavailable")


def test_a_job_that_only_gets_to_be_inqueue_is_not_previewed_as_a_start(admin):
    """Each node has 3 GPUs free, so only the pod of 3 finds one."""
    jobs = job("large", "a", 4), job("small", "a", 3, at=1)
    others = [pod(f"other-{host}", host, 5, namespace="other") for host in ("n0", "n1")]
    load(*two_nodes(*jobs, queues={"a": {"state": "Closing"}}), *others)

    opening = preview(admin, "/api/v1/cluster-queues/prod/volcano/a/", "open")

    assert (opening["starts"], opening["unplaced"]) == (["ours/small"], ["ours/large"])


def test_a_preview_starts_no_pod_that_requests_nothing_on_cordoned_nodes(admin):
    load(*two_nodes(job("idle", "a", 0), queues={"a": {"state": "Closing"}}, cordoned=True))

    opening = preview(admin, "/api/v1/cluster-queues/prod/volcano/a/", "open")

    assert (opening["starts"], opening["unplaced"]) == ([], ["ours/idle"])


def test_proportion_does_not_share_out_a_device_class(admin):
    """By weight `a` would get 4 of the 8, and it holds 4. But the plugin knows nothing of DRA."""
    devices = "deviceclass/gpu.example.com"
    groups = [
        v.pod_group(name, name, phase, "ours", status=v.unschedulable(FULL))
        for name, phase in (("a", "Running"), ("b", "Inqueue"))
    ]
    pods = [
        pod("a-0", "n0", workload=groups[0], **{devices: 4}),
        pod("b-0", workload=groups[1], **{devices: 8}),
    ]
    queues = cluster_objects([config("proportion")], {"a": {}, "b": {}}, nodes=())
    load(*queues, node("n0", **{devices: 8}), *groups, *pods)

    (queue,) = (row for row in rows(admin, "cluster-queues") if row["name"] == "a")
    (quota,) = (row for row in queue["quotas"] if row["resource"] == devices)

    assert (quota["allocated"], quota["nominal"], quota["available"]) == (4, None, 4)
    assert ask(admin, cluster_queue="a", requests={devices: 2}).json()["outcome"] == "starts"
