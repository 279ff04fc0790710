"""Checks the choice of domains against plain sums, while pods come and go on seeded racks."""

from collections import Counter
from decimal import Decimal
from random import Random

import pytest

from dashboard.domain.nodes import HOSTNAME, ClusterNodes, NodeRecord
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import FlavorRecord, SupportRecord
from dashboard.domain.workloads import PodSet, TopologyRequest
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue.topology.rooms import TopologyRooms
from tests.support.builders import GPU

LEVELS = ["block", "rack", HOSTNAME]
QUEUE = QueueRecord(Level.CLUSTER_QUEUE, "cq")


def rooms_of(sizes):
    """A node's name has a character for each level, so a domain is a prefix of its nodes' names."""
    records = [
        NodeRecord(
            name, {GPU: Decimal(gpus)}, dict(zip(LEVELS, [name[0], name[1], name], strict=True))
        )
        for name, gpus in sizes.items()
    ]
    state = ClusterState(
        {},
        flavors={"f": FlavorRecord("f", topology="dc")},
        support={"Topology": {"dc": SupportRecord("dc", {"levels": LEVELS})}},
        nodes=ClusterNodes.of(records),
    )
    return TopologyRooms(state, ())


def place(rooms, gpus, count, level="", **request):
    pod_set = PodSet(
        "main",
        count,
        {GPU: Decimal(gpus * count)},
        topology=level,
        topology_request=TopologyRequest(**request),
    )
    return rooms.now.place(rooms.pods_to_place(QUEUE, "ours", [pod_set], [("main", "f")]))


def by_domain(by_node, level):
    sums = Counter()
    for name, count in by_node.items():
        sums[name[: level + 1]] += count
    return sums


@pytest.mark.parametrize("seed", range(20))
def test_pods_are_placed_exactly_if_they_fit_and_as_closely_as_they_must(seed):
    random = Random(seed)
    names = [block + rack + slot for block in "ab" for rack in "xy" for slot in "123"]
    free = {name: random.choice([4, 8]) for name in random.sample(names, random.randint(2, 12))}
    rooms, running = rooms_of(free), []
    for _ in range(60):
        gpus, level, size = random.randint(1, 4), random.randrange(3), random.choice([1, 1, 2, 3])
        count, slice_level = size * random.randint(1, 4), random.randint(level, 2)
        is_required = random.random() < 0.6
        request = {"is_required": is_required, "is_preferred": not is_required}
        room = by_domain({name: left // gpus for name, left in free.items()}, slice_level)
        in_slices = by_domain({name: pods - pods % size for name, pods in room.items()}, level)
        most = max(in_slices.values()) if is_required else in_slices.total()

        usages = place(
            rooms, gpus, count, LEVELS[level], slices=((LEVELS[slice_level], size),), **request
        )

        assert bool(usages) == (most >= count)
        sign = 1
        if usages:
            (usage,) = usages
            assert sum(usage.pods.values()) == count
            assert not any(pods % size for pods in by_domain(usage.pods, slice_level).values())
            assert len(by_domain(usage.pods, level)) == 1 or max(in_slices.values()) < count
            running.append(usage)
        elif running:
            usage, sign = running.pop(random.randrange(len(running))), -1
        else:
            continue
        rooms.now.add([usage], sign)
        for name, pods in usage.pods.items():
            free[name] -= sign * pods * usage.requests[GPU]
        assert min(free.values()) >= 0


@pytest.mark.parametrize(
    ("level", "request_fields", "wanted"),
    [
        ("rack", {"is_required": True}, {"ax1": 3, "ax2": 3, "ax4": 1}),
        ("", {}, {"ax4": 1, "ax3": 2, "ax1": 3, "ax2": 1}),
    ],
)
def test_best_fit_and_least_free_capacity_differ_as_in_kueues_design(level, request_fields, wanted):
    """Kueue's KEP 2724 has this example: 7 pods, on nodes with room for 3, 3, 2 and 1."""
    rooms = rooms_of({"ax1": 3, "ax2": 3, "ax3": 2, "ax4": 1})

    (usage,) = place(rooms, 1, 7, level, **request_fields)

    assert usage.pods == wanted
