"""Checks each sentence on why pods have no node against small clusters, worked out by hand."""

from decimal import Decimal
from random import Random

import pytest

from dashboard.domain.node_fit import NodeRoom, PodsToPlace
from dashboard.domain.node_shortage import (
    NodeFault,
    NodeShortages,
    lasting_shortage,
    present_shortage,
)
from dashboard.domain.nodes import ClusterNodes, NodeInfo, NodeRecord, NodeUsage
from dashboard.domain.placement import Placement, Taint

GPU, GIB = "nvidia.com/gpu", 2**30


def amounts(gpus=None, **others):
    named = others | ({} if gpus is None else {GPU: gpus})
    return {name.replace("_", "-"): Decimal(amount) for name, amount in named.items()}


def node(gpus=8, used=None, **state):
    offered = amounts(gpus, cpu=32, memory=64 * GIB, ephemeral_storage=100 * GIB, pods=10)
    return offered, state, NodeUsage(used or {})


def cluster(*nodes):
    infos = [
        NodeInfo(NodeRecord(f"node-{number}", offered, {"pool": "a"}, **state), usage)
        for number, (offered, state, usage) in enumerate(nodes)
    ]
    return ClusterNodes(lambda: infos, lambda _: ())


def pods(count=1, selector=None, **requests):
    return PodsToPlace(count, amounts(**requests), Placement(selector or {}))


FIVE_USED, FULL = node(used=amounts(5)), node(used=amounts(8))
CORDONED, NOT_READY = node(is_cordoned=True), node(is_ready=False)
TAINTED = node(taints=(Taint("team", "secret", "NoSchedule"),))
# fmt: off
SHORTAGES = [
    ([FIVE_USED] * 4, pods(gpus=4, ephemeral_storage=GIB), "FRAGMENTED",
     "12 GPUs are free, but at most 3 on one node"),
    ([FIVE_USED] * 4, pods(5, gpus=2), "FRAGMENTED",
     "the nodes have room for only 4 of 5 pods, as 12 GPUs are free, but too few nodes have "
     "2 GPUs together"),
    ([node(used=amounts(cpu=31)), FULL], pods(gpus=1, cpu=4), "STRANDED",
     "the free GPUs are on nodes with no cpu left for a pod of 4 cores"),
    ([node(used=amounts(4, cpu=31)), FIVE_USED], pods(2, gpus=4, cpu=4), "STRANDED",
     "the nodes with at least 4 GPUs free have no cpu left for a pod of 4 cores"),
    ([node(used=amounts(pods=10))], pods(gpus=1), "STRANDED",
     "the free GPUs are on nodes with no room for another pod"),
    ([node(used=amounts(pods=10))], pods(), "FULL", "its nodes may run no more pods"),
    ([node(used=amounts(memory=60 * GIB))], pods(cpu=1, memory=8 * GIB), "FULL",
     "only 4 GiB of memory is free"),
    ([FIVE_USED, FULL], pods(gpus=4), "FULL", "only 3 GPUs are free"),
    ([FULL, CORDONED], pods(gpus=4), "FULL",
     "its nodes have no GPUs free; 1 other node is cordoned"),
    ([CORDONED] * 3 + [NOT_READY], pods(gpus=1), "UNAVAILABLE",
     "all 4 nodes are cordoned or not ready (3 cordoned, 1 not ready)"),
    ([CORDONED, TAINTED, node(0)], pods(gpus=1), "UNAVAILABLE",
     "all 2 nodes are cordoned or tainted with team, and no other node is large enough"),
    ([NOT_READY, node()], pods(2, gpus=8), "UNAVAILABLE",
     "the nodes have room for only 1 of 2 pods, as 1 node is not ready"),
    ([node(7, unhealthy=amounts(1))], pods(gpus=8), "UNAVAILABLE",
     "its only node is short of healthy devices"),
    ([node(0)] * 2, pods(3, gpus=8), "UNAVAILABLE", "all 2 nodes are short of healthy devices"),
    ([node(), node(0, is_ready=False), node(0)], pods(gpus=12), "POD_TOO_LARGE",
     "one of its pods needs 12 GPUs, and the largest node that it may use has 8 GPUs"),
    ([node(None)], pods(gpus=1), "POD_TOO_LARGE",
     "one of its pods needs 1 GPU, and no node that it may use has any"),
    ([node()] * 2, pods(3, gpus=8), "TOO_FEW",
     "its nodes could hold only 2 of its 3 pods, even if empty"),
    ([node()], pods(selector={"pool": "b"}), "NONE_SELECTED", "no node has pool=b"),
]
# fmt: on


@pytest.mark.parametrize(("nodes", "wanted", "fault", "text"), SHORTAGES)
def test_a_shortage_is_told_in_numbers(nodes, wanted, fault, text):
    shortage = present_shortage(NodeRoom(cluster(*nodes)), wanted)

    assert (shortage.fault.name, shortage.text) == (fault, text)


def test_only_what_no_repair_would_end_is_lasting():
    broken = cluster(CORDONED, NOT_READY, TAINTED, node(7, unhealthy=amounts(1))).all

    assert lasting_shortage(broken, pods(4, gpus=8)) is None
    assert lasting_shortage(broken, pods(5, gpus=8)).fault is NodeFault.TOO_FEW


def test_there_is_a_shortage_exactly_if_the_pods_do_not_fit():
    random = Random(1)
    for _ in range(500):
        rows = [
            (random.choice([0, 4, 8]), random.randint(0, 9), random.randint(0, 33), closed)
            for closed in random.choices([True, False], [1, 3], k=random.randint(1, 4))
        ]
        nodes = cluster(
            *(
                node(size, amounts(gpus, cpu=cpu), is_cordoned=closed)
                for size, gpus, cpu, closed in rows
            )
        )
        wanted = pods(random.randint(1, 4), gpus=random.randint(1, 9), cpu=random.randint(1, 20))
        room = sum(
            max(0, min((size - gpus) // wanted.requests[GPU], (32 - cpu) // wanted.requests["cpu"]))
            for size, gpus, cpu, closed in rows
            if not closed
        )

        shortage = NodeShortages(nodes).present(wanted)

        assert (shortage.fitting if shortage else wanted.count) == min(room, wanted.count)
        assert NodeShortages(nodes).lasting(wanted) == lasting_shortage(nodes.all, wanted)
