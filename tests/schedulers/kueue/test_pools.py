"""Which lines of a tree of cohorts a change in one queue's use can reach."""

import random
from dataclasses import replace
from decimal import Decimal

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


def any_tree(dice):
    def record(level, name, parent):
        limits = (dice.choice([None, Decimal(dice.randrange(most))]) for most in (8, 4))
        quotas = (Quota("f", "cpu", Decimal(dice.randrange(3, 6)), *limits),)
        own = {"admission": AdmissionPolicy(()), "reported": ReportedStatus(active=True)}
        return QueueRecord(level, name, parent=parent, quotas=quotas, **own)

    records = [
        *(record(Level.COHORT, *each) for each in COHORTS.items()),
        *(record(Level.CLUSTER_QUEUE, *each) for each in QUEUES.items()),
        *(QueueRecord(Level.LOCAL_QUEUE, "main", name, parent=name) for name in QUEUES),
    ]
    return ClusterState({each.key: each for each in records}, flavors={"f": FlavorRecord("f")})


def any_waiting(dice, name):
    pod_sets = tuple(
        PodSet(part, 1, {"cpu": Decimal(dice.randrange(1, 9))})
        for part in dice.choice([["main"], ["main"], ["leader", "workers"]])
    )
    return WorkloadGroup(
        name, "main", name, "pending", WorkloadResources(pod_sets), 1, scheduling_hash=1, first="0"
    )


def any_running(dice, name):
    resources = WorkloadResources(held=(Allocation("f", "cpu", Decimal(dice.randrange(12))),))
    return WorkloadGroup(name, "main", name, "admitted", resources, 1)


def examined(tree, waiting, running):
    cluster_state = replace(tree, workloads=[*waiting.values(), *running.values()])
    stats = KUEUE.assess(cluster_state)
    explainer = KUEUE.explainer(cluster_state, stats)
    causes = {
        name: [each.cause for each in explainer.obstacles(group, "0")]
        for name, group in waiting.items()
    }
    return stats, causes, {name: explainer.request_ranges(name) for name in waiting}


def test_every_line_whose_causes_change_is_stirred_and_most_others_are_not():
    dice, changed, spared = random.Random(1), 0, 0
    for case in range(600):
        tree, busy = any_tree(dice), dice.choice(list(QUEUES))
        waiting = {name: any_waiting(dice, name) for name in QUEUES if name != busy}
        running = {name: any_running(dice, name) for name in QUEUES}
        earlier, causes_before, asks = examined(tree, waiting, running)
        running[busy] = any_running(dice, busy)
        whole, causes_after, _ = examined(tree, waiting, running)
        settled = {key: each for key, each in earlier.items() if key.name in waiting}
        queues = {
            key: each
            for key, each in tree.queues.items()
            if (key.namespace or key.name) not in waiting
        }
        part = replace(tree, queues=queues, workloads=[running[busy]], settled=settled)

        stats = KUEUE.assess(part)
        invalidated = KUEUE.explainer(part, settled | stats).invalidated(earlier, asks)

        assert stats == {key: whole[key] for key in queues}, case
        differing = {name for name in waiting if causes_before[name] != causes_after[name]}
        assert differing <= invalidated, case
        changed, spared = changed + len(differing), spared + len(waiting) - len(invalidated)
    assert spared > 1200 > changed > 100
