"""The cause of a waiting job, its fit check, and a preview that lets it in must agree."""

import json
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from functools import cache
from random import Random

import pytest
from msgspec import structs

from dashboard.domain.explanations import Obstacle
from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.pending_queues import NOT_RETRIED, sort_key
from dashboard.domain.quantity import pluralize
from dashboard.domain.queues import (
    AdmissionPolicy,
    Allocation,
    Level,
    QueueRecord,
    Quota,
    ReportedStatus,
)
from dashboard.domain.records import FlavorRecord
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadResources, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.manifests import Submission
from dashboard.schedulers.registry import SCHEDULERS
from tests.support import builders as b
from tests.support.acting import preview
from tests.support.dumps import load, minute
from tests.support.fit import ask
from tests.support.waiting import asks, column, holds, one_queue, with_spec

KUEUE = SCHEDULERS["kueue"]
SEEDS = range(2000)
FLAVORS = {"cpu": ("a", "b", "c"), b.GPU: ("x", "y")}
COHORT_TREES = ({}, {"root": ""}, {"root": "", "left": "root", "right": "root"})


class RandomCluster:
    """Holds random queues and running work, and a new job for the first cluster queue.

    The local queue of the running work is paused. So a victim does not come back to preempt
    others in turn, and all that a preview evicts is evicted for the new job."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.flavors = {
            resource: names[: random.randint(1, len(names))]
            for resource, names in list(FLAVORS.items())[: random.randint(1, 2)]
        }
        self.is_fair = random.random() < 0.3
        parents = random.choice(COHORT_TREES)
        cohorts = [self._cohort(name, parent) for name, parent in parents.items()]
        cluster_queues = [
            self._cluster_queue(f"q{number}", random.choice([*parents] or [""]))
            for number in range(random.randint(2, 4) if parents else 1)
        ]
        self.local_queue = QueueRecord(Level.LOCAL_QUEUE, "main", "ours", parent="q0")
        queues = [*cohorts, *cluster_queues, self.local_queue]
        self.queues = {queue.key: queue for queue in queues}
        self.running = [workload for queue in cluster_queues for workload in self._running(queue)]
        self.waiting = []
        if random.random() < 0.2:
            self._add_a_job_that_is_too_big()
        self.priority = random.randint(0, 3)
        pod_sets = tuple(map(self._pod_set, range(random.choice((1, 1, 2, 2, 3)))))
        group = KUEUE.workload_for(Submission(pod_sets), self.local_queue.key, "q0", self.priority)
        self.job = WorkloadInfo(
            "job", group, group.first, self.priority, minute(0), None, None, False
        )

    def _quotas(self, has_parent):
        def limit(most):
            if has_parent and self.random.random() < 0.25:
                return Decimal(self.random.randint(0, most))
            return None

        quotas = []
        for resource, flavors in self.flavors.items():
            for flavor in flavors:
                nominal = self.random.randint(0, 6)
                quotas.append(Quota(flavor, resource, Decimal(nominal), limit(4), limit(nominal)))
        return tuple(quotas)

    def _cohort(self, name, parent):
        quotas = self._quotas(bool(parent)) if self.random.random() < 0.3 else ()
        return QueueRecord(Level.COHORT, name, parent=parent, quotas=quotas)

    def _cluster_queue(self, name, cohort):
        choose = self.random.choice
        reclaim = choose(("Never", "LowerPriority", "Any"))
        borrow = "Never" if reclaim == "Never" else choose(("Never", "LowerPriority"))
        within = choose(("Never", "LowerPriority", "LowerOrNewerEqualPriority"))
        tries_next_flavor_before_borrowing, preempts_before_next_flavor = (
            choose((False, True)),
            choose((False, False, True)),
        )
        return QueueRecord(
            Level.CLUSTER_QUEUE,
            name,
            parent=cohort,
            stop_policy="None" if name == "q0" else choose(("None", "None", "None", "Hold")),
            quotas=self._quotas(bool(cohort)),
            policies={
                "queueingStrategy": choose(("BestEffortFIFO", "StrictFIFO")),
                "preemption.withinClusterQueue": within,
                "preemption.reclaimWithinCohort": reclaim,
                "preemption.borrowWithinCohort.policy": borrow,
                "fairSharing.weight": choose(("1", "1", "2")),
            },
            admission=AdmissionPolicy(
                namespaces=(),
                tries_next_flavor_before_borrowing=tries_next_flavor_before_borrowing,
                preempts_before_next_flavor=preempts_before_next_flavor,
                prefers_preempting=tries_next_flavor_before_borrowing
                and not preempts_before_next_flavor
                and choose((True, False)),
            ),
            reported=ReportedStatus(active=True, shares_fairly=self.is_fair),
        )

    def _running(self, queue):
        for quota in queue.quotas:
            left = self.random.randint(0, int(quota.nominal) + (3 if queue.parent else 0))
            while left:
                amount = Decimal(self.random.randint(1, left))
                left -= int(amount)
                resources = WorkloadResources(
                    (PodSet("main", 1, {quota.resource: amount}),),
                    (Allocation(quota.flavor, quota.resource, amount),),
                )
                group = WorkloadGroup("old", "", queue.name, WorkloadState.ADMITTED, resources, 1)
                uid = f"{queue.name}-{quota.flavor}-{left}"
                since, priority = minute(-self.random.randint(1, 50)), self.random.randint(0, 2)
                yield WorkloadInfo(uid, group, "", priority, since, since, since, False)

    def _add_a_job_that_is_too_big(self):
        local_queue = QueueRecord(Level.LOCAL_QUEUE, "main", "theirs", parent="q0")
        self.queues[local_queue.key] = local_queue
        resources = WorkloadResources((PodSet("main", 1, {"cpu": Decimal(999)}),))
        key = sort_key(1, minute(-5), "big")
        group = WorkloadGroup(
            "theirs", "main", "q0", WorkloadState.PENDING, resources, 1, first=key
        )
        self.waiting.append(WorkloadInfo("big", group, key, 1, minute(-5), None, None, False))

    def _pod_set(self, number):
        count = self.random.choice((1, 1, 2, 3))
        requests = {
            resource: Decimal(count * self.random.randint(1, 4 if count == 1 else 2))
            for resource in self.flavors
            if resource == "cpu" or self.random.random() < 0.5
        }
        min_count = 1 if number == 0 and self.random.random() < 0.2 else None
        return PodSet(f"set{number}", count, requests, min_count=min_count)

    def _state(self, workloads):
        flavors = {name: FlavorRecord(name) for names in FLAVORS.values() for name in names}
        return ClusterState(self.queues, [workload.group for workload in workloads], flavors)

    def _explainer(self, workloads):
        state = self._state(workloads)
        return KUEUE.explainer(state, KUEUE.assess(state))

    def cause(self):
        """Return what the job's page says once it has been submitted."""
        explainer = self._explainer([*self.running, *self.waiting, self.job])
        return outcome_of(explainer.obstacles(self.job.group, self.job.sort_key))

    def fit(self):
        """Return the outcome and the victims, by the steps that the fit check takes."""
        explainer = self._explainer([*self.running, *self.waiting])
        obstacles = explainer.obstacles(self.job.group, self.job.sort_key)
        is_blocked = any(obstacle.blocks for obstacle in obstacles)
        result = None if is_blocked else explainer.admission_result(self.job, self.running)
        if isinstance(result, Obstacle):
            return "evicts and waits", result.facts["victims"]
        if result:
            return "preempts" if result.preempts else "starts", set(result.victims)
        return "never" if outcome_of(obstacles) == "never" else "waits", set()

    def preview(self, running):
        """Return the outcome and the victims of resuming the job's local queue."""
        workloads = [*running, *self.waiting, self.job]
        paused = {self.local_queue.key: structs.replace(self.local_queue, stop_policy="Hold")}
        state = replace(self._state(workloads), queues=self.queues | paused)
        resume = ProposedChange({self.local_queue.key: self.local_queue})
        forecast = KUEUE.simulate(state, workloads, resume)
        if "job" in forecast.starts:
            return "preempts" if forecast.evicts else "starts", set(forecast.evicts)
        if forecast.evicts:
            return "evicts and waits", pluralize(len(forecast.evicts), "running job")
        return "waits", set()


def outcome_of(obstacles):
    if any(obstacle.blocks and not obstacle.cause.waits_for_capacity for obstacle in obstacles):
        return "never"
    return "has room" if obstacles[0].cause.label == NOT_RETRIED else "waits"


@cache
def answers():
    """Return the cause, the fit check and the preview of each seed."""
    clusters = {seed: RandomCluster(seed) for seed in SEEDS}
    return {
        seed: (cluster.cause(), cluster.fit(), cluster.preview(cluster.running))
        for seed, cluster in clusters.items()
    }


def test_the_seeds_reach_every_outcome():
    outcomes = Counter(outcome for _, (outcome, _), _ in answers().values())

    assert min(outcomes[name] for name in ("starts", "preempts", "waits", "never")) > 100


def test_the_cause_agrees_with_the_fit_check():
    # A cause does not look for victims. A job with room may preempt too, for a better flavor.
    allowed = {
        "has room": ("starts", "preempts"),
        "waits": ("waits", "preempts", "evicts and waits"),
        "never": ("never",),
    }

    assert {
        seed: (cause, outcome)
        for seed, (cause, (outcome, _), _) in answers().items()
        if outcome not in allowed[cause]
    } == {}


def test_the_preview_agrees_with_the_fit_check_on_the_outcome_and_the_victims():
    assert {
        seed: ((outcome, victims), previewed)
        for seed, (_, (outcome, victims), previewed) in answers().items()
        if previewed != ("waits" if outcome == "never" else outcome, victims)
    } == {}


def test_what_can_never_fit_does_not_start_on_an_empty_cluster():
    never = [seed for seed, (cause, _, _) in answers().items() if cause == "never"]

    assert {RandomCluster(seed).preview(running=[])[0] for seed in never} == {"waits"}


def job_set(*cores):
    def replicated_job(number, cpu):
        pod = {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]}
        return {"name": f"set{number}", "template": {"spec": {"template": {"spec": pod}}}}

    spec = {"replicatedJobs": [replicated_job(number, cpu) for number, cpu in enumerate(cores)]}
    return {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "spec": spec}


def workload_with_pod_sets(*cores, priority):
    pod_sets = [
        asks("job", cpu)["spec"]["podSets"][0] | {"name": f"set{number}"}
        for number, cpu in enumerate(cores)
    ]
    return with_spec(asks("job", 1, priority=priority), podSets=pod_sets)


STOPPING = [b.condition("Evicted", reason="Preempted")]


@pytest.mark.parametrize(
    ("quotas", "running", "pod_sets", "expected"),
    [
        # The first try puts 2 on the flavor of 4, and fails. The second begins at the next flavor.
        pytest.param((4, 2), [], (2, 4), (NOT_RETRIED, "starts", True, 0), id="second try"),
        # 1 + 2 would fit on each flavor, but the two pod sets of 1 always move on together.
        pytest.param((3, 3), [], (1, 1, 2, 2), ("quota-exhausted", "waits", False, 0), id="order"),
        pytest.param((4, 2), [], (3, 3), ("exceeds-maximum", "never", False, 0), id="too big"),
        pytest.param(
            (4,), [holds("low", 3)], (2,), ("quota-exhausted", "preempts", True, 1), id="victim"
        ),
        pytest.param(
            (4,),
            [holds("leaving", 3, conditions=STOPPING)],
            (2,),
            ("quota-exhausted", "starts", True, 0),
            id="already evicted",
        ),
    ],
)
def test_the_api_gives_one_answer(admin, quotas, running, pod_sets, expected):
    flavors = [
        b.quota(cores, flavor=name)
        for cores, name in zip(quotas, ("default", "second"), strict=False)
    ]
    queues = one_queue(*flavors, preemption={"withinClusterQueue": "LowerPriority"})
    job = workload_with_pod_sets(*pod_sets, priority=1)
    question = {"namespace": "ours", "local_queue": "main", "priority": "1"}

    load(*queues, *running)
    fit = ask(admin, manifest=json.dumps(job_set(*pod_sets)), **question).json()
    load(*queues, *running, job, at=minute(1))
    load(*queues, *running, job, at=minute(2))
    cause = column(admin, "cause")["job"]
    paused = with_spec(queues[-3], stopPolicy="Hold")
    load(*queues[:-3], paused, *queues[-2:], *running, job, at=minute(3))
    resumed = preview(admin, "/api/v1/cluster-queues/prod/kueue/cq/", "resume")

    assert (cause, fit["outcome"], bool(resumed["starts"]), len(resumed["evicts"])) == expected
