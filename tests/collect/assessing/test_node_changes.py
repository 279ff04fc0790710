"""A node that is like another can come, change or go without every queue being assessed again."""

import random
from unittest.mock import Mock

import pytest

from dashboard.collect.assessing import queues
from dashboard.models import nodes as node_rows
from tests.support import builders as b
from tests.support.dumps import lists, load, only, rolled_back
from tests.support.findings import brief, stored
from tests.support.nodes import HOSTNAME, node, taint
from tests.support.topology import queue_on, waits
from tests.support.waiting import column


def selecting(name, gpus, **labels):
    made = waits(name, gpus)
    made["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"] = labels
    return made


QUEUES = [
    b.flavor("h100"),
    *queue_on("cq"),
    waits("large", 8),
    selecting("in-east", 2, zone="east"),
]
EAST, WEST = {"zone": "east"}, {"zone": "west"}
NODES = {name: node(name, labels=WEST) for name in ("w1", "w2")} | {
    "e1": node("e1", 4, labels=EAST)
}


@pytest.fixture
def assess(db, monkeypatch):
    load(*QUEUES, *NODES.values())
    monkeypatch.setattr(queues, "refresh_all", spy := Mock(wraps=queues.refresh_all))
    return spy


@pytest.mark.parametrize(
    "change",
    [
        {"w1": node("w1", labels=WEST, cordoned=True)},
        {"w1": node("w1", labels=WEST, ready=False)},
        {"w1": node("w1", labels=WEST | {"driver": "new"})},
        {"w1": None},
        {"w3": node("w3", 0, labels=WEST, ready=False)},
    ],
)
def test_a_node_that_another_stands_in_for_reassesses_no_queue(assess, admin, change):
    nodes = list(filter(None, (NODES | change).values()))

    load(*QUEUES, *nodes)

    assert not assess.called
    (row,) = (row for row in admin.get("/api/v1/capacity/").json()["results"] if row["quota"])
    assert row["installed"] == (12 if len(nodes) == 2 else 20)


def test_the_last_node_that_a_job_selects_reassesses_its_queue(assess, admin):
    before = column(admin, "cause")

    load(*QUEUES, NODES["w1"], NODES["w2"])

    assert assess.called
    after = column(admin, "cause")
    assert [name for name in after if after[name] != before[name]] == ["in-east"]


def test_all_steps_of_an_assessment_share_one_read_of_the_nodes(assess, monkeypatch):
    monkeypatch.setattr(node_rows, "_read_nodes", read := Mock(wraps=node_rows._read_nodes))

    load(*QUEUES, NODES["w1"], NODES["w2"])

    assert (assess.called, read.call_count) == (True, 1)


def any_node(dice, name):
    return node(
        name,
        dice.choice([4, 8, 8]),
        labels=dice.choice([EAST, WEST, WEST]),
        taints=dice.choice([[], [], [], [taint("reserved")]]),
        ready=dice.random() < 0.85,
        cordoned=dice.random() < 0.15,
    )


def test_causes_and_findings_after_each_change_equal_those_of_a_fresh_start(viewer):
    dice, nodes = random.Random(0), {"n9": node("n9", 1)}
    objects = [*QUEUES, selecting("on-n0", 1, **{HOSTNAME: "n0"})]
    for step in range(25):
        name = f"n{dice.randrange(4)}"
        if dice.random() < 0.25:
            nodes.pop(name, None)
        else:
            nodes[name] = any_node(dice, name)

        load(*objects, *nodes.values(), cluster="running")
        with rolled_back():
            load(*objects, *nodes.values(), cluster="fresh")

            shown = lists(viewer)
            assert only("running", shown) == only("fresh", shown), step
            assert brief(stored("running")) == brief(stored("fresh")), step
