"""Tests which queues a poll must explain again after the usage of another has changed."""

from dataclasses import replace
from decimal import Decimal
from random import Random

from dashboard.domain.queues import (
    AdmissionPolicy,
    Allocation,
    Level,
    QueueRecord,
    Quota,
    ReportedStatus,
)
from dashboard.domain.records import FlavorRecord
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadResources
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.registry import SCHEDULERS

KUEUE = SCHEDULERS["kueue"]
COHORTS = {"root": "", "left": "root", "inner": "left", "right": "root"}
QUEUES = {"a": "inner", "b": "inner", "c": "left", "d": "right", "e": "root"}


def any_tree(random):
    def record(level, name, parent):
        limits = (random.choice([None, Decimal(random.randrange(most))]) for most in (8, 4))
        quotas = (Quota("f", "cpu", Decimal(random.randrange(3, 6)), *limits),)
        own = {"admission": AdmissionPolicy(()), "reported": ReportedStatus(active=True)}
        return QueueRecord(level, name, parent=parent, quotas=quotas, **own)

    records = [
        *(record(Level.COHORT, name, parent) for name, parent in COHORTS.items()),
        *(record(Level.CLUSTER_QUEUE, name, parent) for name, parent in QUEUES.items()),
        *(QueueRecord(Level.LOCAL_QUEUE, "main", name, parent=name) for name in QUEUES),
    ]
    return ClusterState({queue.key: queue for queue in records}, flavors={"f": FlavorRecord("f")})


def any_waiting(random, name):
    pod_sets = tuple(
        PodSet(part, 1, {"cpu": Decimal(random.randrange(1, 9))})
        for part in random.choice([["main"], ["main"], ["leader", "workers"]])
    )
    return WorkloadGroup(
        name,
        "main",
        name,
        "pending",
        WorkloadResources(pod_sets),
        1,
        scheduling_hash=1,
        sort_key="0",
    )


def any_running(random, name):
    resources = WorkloadResources(held=(Allocation("f", "cpu", Decimal(random.randrange(12))),))
    return WorkloadGroup(name, "main", name, "admitted", resources, 1)


def explained(tree, waiting, running):
    cluster_state = replace(tree, workloads=[*waiting.values(), *running.values()])
    stats = KUEUE.assess(cluster_state)
    explainer = KUEUE.explainer(cluster_state, stats)
    causes = {
        name: [obstacle.cause for obstacle in explainer.obstacles(group, "0")]
        for name, group in waiting.items()
    }
    return stats, causes, {name: explainer.request_ranges(name) for name in waiting}


def test_every_queue_whose_causes_change_is_invalidated_and_most_others_are_not():
    random, changed, spared = Random(1), 0, 0
    for case in range(600):
        tree, busy = any_tree(random), random.choice(list(QUEUES))
        waiting = {name: any_waiting(random, name) for name in QUEUES if name != busy}
        running = {name: any_running(random, name) for name in QUEUES}
        earlier, causes_before, asks = explained(tree, waiting, running)
        running[busy] = any_running(random, busy)
        whole, causes_after, _ = explained(tree, waiting, running)
        unchanged = {key: stats for key, stats in earlier.items() if key.name in waiting}
        queues = {
            key: queue
            for key, queue in tree.queues.items()
            if (key.namespace or key.name) not in waiting
        }
        part = replace(tree, queues=queues, workloads=[running[busy]], unchanged=unchanged)

        stats = KUEUE.assess(part)
        invalidated = KUEUE.explainer(part, unchanged | stats).invalidated(earlier, asks)

        assert stats == {key: whole[key] for key in queues}, case
        differing = {name for name in waiting if causes_before[name] != causes_after[name]}
        assert differing <= invalidated, case
        changed, spared = changed + len(differing), spared + len(waiting) - len(invalidated)
    assert spared > 1200 > changed > 100


def test_a_queue_is_invalidated_when_only_the_cohort_that_it_would_borrow_from_changes():
    """Usage moves from one cohort to its sibling, so what is available stays the same."""

    def quotas(**cores):
        return tuple(Quota(flavor, "cpu", Decimal(amount)) for flavor, amount in cores.items())

    def cluster_queue(name, parent, **cores):
        policy = AdmissionPolicy(namespaces=(), tries_next_flavor_before_borrowing=True)
        fields = {"admission": policy, "reported": ReportedStatus(active=True)}
        return QueueRecord(
            Level.CLUSTER_QUEUE, name, parent=parent, quotas=quotas(**cores), **fields
        )

    def running_in(name):
        resources = WorkloadResources(held=(Allocation("f", "cpu", Decimal(4)),))
        return {name: WorkloadGroup(name, "main", name, "admitted", resources, 1)}

    records = [
        *(QueueRecord(Level.COHORT, name, parent=parent) for name, parent in COHORTS.items()),
        cluster_queue("a", "left", f=0, g=0),
        cluster_queue("b", "left", f=4, g=2),
        cluster_queue("c", "right", f=4),
        QueueRecord(Level.LOCAL_QUEUE, "main", "a", parent="a"),
    ]
    flavors = {name: FlavorRecord(name) for name in "fg"}
    tree = ClusterState({queue.key: queue for queue in records}, flavors=flavors)
    pod_sets = PodSet("small", 1, {"cpu": Decimal(2)}), PodSet("large", 1, {"cpu": Decimal(4)})
    group = WorkloadGroup("a", "main", "a", "pending", WorkloadResources(pod_sets), 1, sort_key="0")

    # The small pod set takes the flavor that borrows from the lower cohort, or on a tie the first.
    # On f, it leaves too little for the large one, and Kueue has no further flavor to try.
    earlier, before, ranges = explained(tree, {"a": group}, running_in("b"))
    stats, after, _ = explained(tree, {"a": group}, running_in("c"))

    assert (before["a"][0].label, after["a"][0].label) == (
        "fits-but-not-retried",
        "quota-exhausted",
    )
    assert KUEUE.explainer(tree, stats).invalidated(earlier, ranges) == {"a"}
