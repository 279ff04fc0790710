"""A poll works out only the trees that changed. That must equal working out everything."""

import random

import pytest
from django.db import transaction

from tests.support import builders as b
from tests.support.dumps import comparable, load, queue
from tests.support.findings import brief, stored


def any_object(dice):
    cohort, cluster_queue = (f"{prefix}{dice.randrange(4)}" for prefix in ("c", "cq"))
    above, local = dice.choice([None, "c0", "c1", "c2", "c3"]), f"lq{dice.randrange(4)}"
    return dice.choice(
        [
            b.cohort(cohort, b.quota(dice.randrange(3)), parent=above),
            b.cluster_queue(cluster_queue, b.quota(dice.randrange(5)), cohort=above),
            b.local_queue(dice.choice("ab"), local, cluster_queue),
            b.workload(
                f"w{dice.randrange(5)}", dice.choice("ab"), local, count=dice.randrange(1, 4)
            ),
            b.workload(
                f"w{dice.randrange(5)}", dice.choice("ab"), local, admitted_in=cluster_queue
            ),
        ]
    )


@pytest.mark.parametrize("seed", range(2))
def test_figures_after_each_change_equal_those_of_a_fresh_start(viewer, seed):
    dice, objects = random.Random(seed), {}
    for step in range(45):
        made = any_object(dice)
        if dice.random() < 0.2:
            objects.pop(made["metadata"]["uid"], None)
        else:
            objects[made["metadata"]["uid"]] = made

        load(b.flavor(), *objects.values(), cluster="running")
        with transaction.atomic():
            load(b.flavor(), *objects.values(), cluster="fresh")

            assert comparable(viewer, "running") == comparable(viewer, "fresh"), step
            assert brief(stored("running")) == brief(stored("fresh")), step
            transaction.set_rollback(True)


def test_a_cycle_stays_broken_when_only_a_workload_changes(db):
    queues = [
        b.cohort("a", parent="b"),
        b.cohort("b", parent="a"),
        b.cluster_queue("cq", cohort="a"),
        b.local_queue("ours", "main", "cq"),
    ]
    load(*queues)

    load(*queues, b.workload("w"))

    assert (queue("cq").state, queue("cq").pending) == ("broken", 1)
