"""A poll works out only the trees that changed. That must equal working out everything."""

import random
from unittest.mock import Mock

import pytest

from dashboard.collect.assessing import queues as assessing
from dashboard.collect.assessing.queues import refresh_all
from dashboard.collect.readings import PollScope
from dashboard.models import PendingQueue, Queue
from tests.support import builders as b
from tests.support.dumps import START, cohort, lists, load, only, queue, rolled_back
from tests.support.findings import brief, stored


def any_object(dice):
    own, cluster_queue = (f"{prefix}{dice.randrange(4)}" for prefix in ("c", "cq"))
    above, local = dice.choice([None, "c0", "c1", "c2", "c3"]), f"lq{dice.randrange(4)}"
    return dice.choice(
        [
            b.cohort(own, b.quota(dice.randrange(3)), parent=above),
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
        with rolled_back():
            load(b.flavor(), *objects.values(), cluster="fresh")

            shown = lists(viewer)
            assert only("running", shown) == only("fresh", shown), step
            assert brief(stored("running")) == brief(stored("fresh")), step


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


def nested_cohorts(dice):
    def quotas():
        for flavor in dice.choice([["default"], ["default", "spot"]]):
            nominal, borrow = dice.randrange(7), dice.choice([None, None, 3])
            lend = dice.choice([None, None, nominal // 2])
            yield b.quota(nominal, flavor=flavor, borrow=borrow, lend=lend)

    homes = ["root", "left", "left", "right", "implied", "implied", None]
    cohorts = [b.cohort(name, *quotas(), parent="root") for name in ("left", "right")]
    queues = [b.cluster_queue(f"cq{n}", *quotas(), cohort=home) for n, home in enumerate(homes)]
    for cluster_queue in queues[::3]:
        cluster_queue["spec"]["queueingStrategy"] = "StrictFIFO"
    local_queues = [b.local_queue("ours", f"lq{n}", f"cq{n}") for n in range(8)]
    flavors = b.flavor(), b.flavor("spot")
    return [*flavors, b.cohort("root", b.quota(2)), *cohorts, *queues, *local_queues]


def any_work(dice, number):
    """Some is sent to a cluster queue or a local queue that does not exist."""
    n, cpu = dice.randrange(9), {"cpu": str(dice.randrange(1, 7))}
    held = {"admitted_in": f"cq{n}", "on": dice.choice(["default", "spot"])}
    return b.workload(f"w{number}", "ours", f"lq{n}", cpu, **dice.choice([{}, held]))


def worked_out():
    stored_lines = sorted(PendingQueue.objects.values_list("name", "record", "tallies"))
    return stored_lines, dict(Queue.objects.values_list("pk", "stats")), brief(stored("prod"))


def test_queues_that_a_change_of_work_skips_would_have_come_out_the_same(db):
    dice = random.Random(0)
    queues, work = nested_cohorts(dice), [any_work(dice, number) for number in range(20)]
    for step in range(25):
        work[step % 20] = any_work(dice, step % 20)
        cluster = load(*queues, *work)
        skipping = worked_out()

        refresh_all(PollScope(cluster, cluster.installations[0].adapter, START))

        assert worked_out() == skipping, step


@pytest.mark.parametrize(
    ("held", "examined", "cause"),
    [
        pytest.param("9", {"busy"}, "quota-exhausted", id="1 is free, and it needs 6"),
        pytest.param("4", {"busy", "other"}, "fits-but-not-retried", id="6 are free"),
    ],
)
def test_a_neighbours_line_is_examined_only_if_its_work_may_have_come_to_fit(
    db, monkeypatch, held, examined, cause
):
    def state(cpu):
        return [
            b.flavor(),
            *(b.cluster_queue(name, b.quota(5), cohort="all") for name in ("busy", "other")),
            *(b.local_queue(name, "main", name) for name in ("busy", "other")),
            *(b.workload("w", name, requests={"cpu": "6"}) for name in ("busy", "other")),
            b.workload("r", "busy", requests={"cpu": cpu}, admitted_in="busy"),
        ]

    load(*state("10"))
    monkeypatch.setattr(
        assessing, "find_pending_causes", judge := Mock(wraps=assessing.find_pending_causes)
    )

    load(*state(held))

    assert {call.args[1] for call in judge.call_args_list} == examined
    assert queue("other").stats.causes == {cause: 1}
    assert cohort("all").stats.causes == {cause: 2}
