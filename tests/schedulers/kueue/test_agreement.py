"""The cause of a waiting job, its fit check, and a preview that lets it in must agree."""

import json
import os
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from functools import cache
from random import Random

import pytest
from msgspec import structs

from dashboard.domain.explanations import AdmissionResult, Obstacle
from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.nodes import ClusterNodes, NodeInfo, NodeRecord, NodeUsage, PodRecord
from dashboard.domain.pending_queues import NOT_RETRIED, UNKNOWN, sort_key
from dashboard.domain.quantity import add_up, pluralize
from dashboard.domain.queues import (
    AdmissionPolicy,
    Allocation,
    Level,
    QueueRecord,
    Quota,
    ReportedStatus,
)
from dashboard.domain.records import FlavorRecord
from dashboard.domain.workloads import (
    PodSet,
    SchedulingStatus,
    WorkloadGroup,
    WorkloadProgress,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import causes
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.submissions import Submission
from dashboard.schedulers.unplaced import UnplacedFinder
from tests.support import builders as b
from tests.support.acting import preview
from tests.support.dumps import load, minute, stamp
from tests.support.fit import ask
from tests.support.waiting import asks, column, detail, holds, one_queue, told, with_spec

KUEUE = SCHEDULERS["kueue"]
# After a change to the model, run more with SEEDS=20000.
# In the last two, Kueue passes over a flavor with room for one on which it then finds no targets.
SEEDS = [*range(int(os.environ.get("SEEDS", "2000"))), 51480, 59171]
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
            "job", group, group.sort_key, self.priority, minute(0), None, None, False
        )
        for queue in cluster_queues[1:]:
            if queue.policies["queueingStrategy"] == "StrictFIFO":
                self._add_a_head_that_waits(queue.name)

    def _add_a_head_that_waits(self, name):
        """Try a few jobs for another queue. Kueue is at rest, so one that could start is no use."""
        local_queue = QueueRecord(Level.LOCAL_QUEUE, "main", name, parent=name)
        self.queues[local_queue.key] = local_queue
        for _ in range(3):
            priority, since = self.random.randint(0, 3), minute(int(name[1:]))
            key = sort_key(priority, since, name)
            resources = WorkloadResources((self._pod_set(1),))
            group = WorkloadGroup(name, "main", name, "pending", resources, 1, sort_key=key)
            head = WorkloadInfo(name, group, key, priority, since, None, None, False)
            if self._explainer(self.running).admission_result(head, self.running) is None:
                self.waiting.append(head)
                return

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
            "theirs", "main", "q0", WorkloadState.PENDING, resources, 1, sort_key=key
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

    def cause(self, hint="other"):
        """Return what the job's page says once it has been submitted, and has that message."""
        group = structs.replace(
            self.job.group, scheduling_status=SchedulingStatus(message_hint=hint)
        )
        explainer = self._explainer([*self.running, *self.waiting, self.job._replace(group=group)])
        return outcome_of(explainer.obstacles(group, self.job.sort_key))

    def fit(self):
        """Return the outcome and the victims, by the steps that the fit check takes."""
        explainer = self._explainer([*self.running, *self.waiting])
        obstacles = explainer.obstacles(self.job.group, self.job.sort_key)
        is_blocked = any(obstacle.blocks for obstacle in obstacles)
        result = None if is_blocked else explainer.admission_result(self.job, self.running)
        if isinstance(result, Obstacle) and result.cause is causes.HELD_BACK:
            return "held back", set()
        if isinstance(result, Obstacle):
            return "evicts and waits", result.facts["victims"]
        if result:
            return "preempts" if result.preempts else "starts", set(result.victims)
        return "never" if outcome_of(obstacles) == "never" else "waits", set()

    def forecast(self, running):
        """Return what resuming the job's local queue would do."""
        workloads = [*running, *self.waiting, self.job]
        paused = {self.local_queue.key: structs.replace(self.local_queue, stop_policy="Hold")}
        state = replace(self._state(workloads), queues=self.queues | paused)
        resume = ProposedChange({self.local_queue.key: self.local_queue})
        return KUEUE.simulate(state, workloads, resume)

    def preview(self, running):
        """Return the outcome and the victims of that forecast."""
        forecast = self.forecast(running)
        if "job" in forecast.starts:
            return "preempts" if forecast.evicts else "starts", set(forecast.evicts)
        if forecast.evicts:
            return "evicts and waits", pluralize(len(forecast.evicts), "running job")
        return "waits", set()


class RandomClusterWithNodes(RandomCluster):
    """Adds nodes, of which some are cordoned, and puts the running pods where they fit."""

    def __init__(self, seed):
        self.records, self.pods = [], []
        super().__init__(seed)
        random, self.waiting = self.random, []
        for number in range(random.randint(1, 5)):
            size = {"cpu": Decimal(random.randint(2, 24)), b.GPU: Decimal(random.randint(1, 8))}
            labels, is_cordoned = {"pool": random.choice("xy")}, random.random() < 0.2
            self.records.append(NodeRecord(f"node-{number}", size, labels, is_cordoned=is_cordoned))
        for workload in self.running:
            (held,) = workload.group.resources.held
            self._add_pod(workload.uid, "main", {held.resource: held.amount}, [held.flavor])

    def _add_pod(self, uid, pod_set, requests, flavors):
        """Bind a pod to the first node that takes it, or else refuse it."""
        pools = {name for name in flavors if name in FLAVORS[b.GPU]}
        suitable = (
            node.name
            for node in self._nodes().all
            if pools <= {node.record.labels["pool"]}
            and not node.record.is_cordoned
            and all(amount <= node.free[name] for name, amount in requests.items())
        )
        node = next(suitable, "")
        refusal = "" if node else "0/5 nodes are available: 5 Insufficient cpu."
        facts = {"pod_set": pod_set, "refusal": refusal, "workload_uid": uid}
        self.pods.append(PodRecord("", str(len(self.pods)), node, requests, "Running", **facts))

    def _nodes(self):
        def usage(record):
            return NodeUsage(add_up(pod.requests for pod in self.pods if pod.node == record.name))

        return ClusterNodes(
            lambda: [NodeInfo(record, usage(record)) for record in self.records],
            lambda uids: [pod for pod in self.pods if pod.workload_uid in uids],
            lambda: [pod for pod in self.pods if not pod.node],
        )

    def _state(self, workloads):
        state = super()._state(workloads)
        pools = {name: FlavorRecord(name, node_labels={"pool": name}) for name in FLAVORS[b.GPU]}
        return replace(state, flavors=state.flavors | pools, nodes=self._nodes())

    def admission(self):
        result = self._explainer(self.running).admission_result(self.job, self.running)
        return result if isinstance(result, AdmissionResult) else None

    def cause_once_admitted(self, flavors):
        """Create the pods of a job of one pod set, and return its cause if some are refused."""
        (pod_set,) = self.job.group.resources.pod_sets
        for _ in range(pod_set.count):
            self._add_pod("job", pod_set.name, pod_set.per_pod_requests, flavors)
        held = tuple(Allocation(flavor, "any", Decimal(1)) for flavor in flavors)
        resources = WorkloadResources((pod_set,), held)
        group = structs.replace(self.job.group, state=WorkloadState.ADMITTED, resources=resources)
        state = self._state(self.running)
        finder = UnplacedFinder(KUEUE, state)
        unplaced = finder.examine(group, WorkloadProgress(), state.nodes.pods(["job"]))
        return unplaced and (unplaced.obstacles[0].cause.label, pod_set.count - unplaced.missing)


def outcome_of(obstacles):
    if any(obstacle.blocks and not obstacle.cause.waits_for_capacity for obstacle in obstacles):
        return "never"
    if obstacles[0].cause is causes.HELD_BACK:
        return "held back"
    if obstacles[0].cause.label == UNKNOWN:
        return "may have room"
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
    assert outcomes["held back"] > 10


def test_the_cause_agrees_with_the_fit_check():
    # A cause does not look for victims. A job with room may preempt too, for a better flavor.
    # Nor does it know the heads of other queues, until Kueue's message tells of them.
    lost_to_a_head = ("held back", "evicts and waits")
    allowed = {
        "has room": ("starts", "preempts", *lost_to_a_head),
        "waits": ("waits", "preempts", *lost_to_a_head),
        "may have room": ("starts", "preempts", "waits", *lost_to_a_head),
        "never": ("never",),
    }

    assert {
        seed: (cause, outcome)
        for seed, (cause, (outcome, _), _) in answers().items()
        if outcome not in allowed[cause]
    } == {}


def test_a_job_that_has_room_is_said_to_be_held_back_once_kueue_has_skipped_it():
    seeds = [
        seed
        for seed, (cause, (outcome, _), _) in answers().items()
        if cause in ("has room", "may have room") and outcome == "held back"
    ]

    assert {RandomCluster(seed).cause(hint="skipped") for seed in seeds} == {"held back"}


def test_the_preview_agrees_with_the_fit_check_on_the_outcome_and_the_victims():
    assert {
        seed: ((outcome, victims), previewed)
        for seed, (_, (outcome, victims), previewed) in answers().items()
        if previewed != ("waits" if outcome in ("never", "held back") else outcome, victims)
    } == {}


def test_what_can_never_fit_does_not_start_on_an_empty_cluster():
    never = [seed for seed, (cause, _, _) in answers().items() if cause == "never"]

    assert {RandomCluster(seed).preview(running=[])[0] for seed in never} == {"waits"}


def test_on_random_nodes_the_fit_check_agrees_with_the_preview_and_the_causes():
    seen, wrong = Counter(), {}
    for seed in [*range(600), 3283]:  # In the last, two pod sets lack nodes for different reasons.
        cluster = RandomClusterWithNodes(seed)
        if not (result := cluster.admission()):
            continue
        lack, forecast = result.lack_of_nodes, cluster.forecast(cluster.running)
        seen[lack and lack.cause.label] += 1
        if (forecast.starts, forecast.unplaced) != (([], ["job"]) if lack else (["job"], [])):
            wrong[seed] = "preview", bool(lack)
        if cluster.cause() == "never" and not (lack and lack.cause.needs_other_nodes):
            wrong[seed] = "pending cause"
        first, *others = cluster.job.group.resources.pod_sets
        if not (others or first.min_count or result.victims):
            seen["admitted"] += 1
            foreseen = lack and (lack.cause.label, result.pods_now)
            if (actual := cluster.cause_once_admitted(result.flavors)) != foreseen:
                wrong[seed] = foreseen, actual

    assert wrong == {}
    labels = None, "nodes-full", "nodes-unavailable", "pod-too-large", "admitted"
    assert min(seen[label] for label in labels) > 2, seen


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


STOPPING = [b.condition("Evicted", reason="Preempted", at=stamp(-1))]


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


@pytest.mark.parametrize(
    ("their_spec", "priority", "is_held_back"),
    [
        pytest.param({}, 0, True, id="the older head goes first"),
        pytest.param({}, 1, False, id="higher priority"),
        pytest.param({"preemption": {"reclaimWithinCohort": "Any"}}, 0, False, id="can reclaim"),
        pytest.param({"queueingStrategy": "BestEffortFIFO"}, 0, False, id="not strict"),
        pytest.param({"stopPolicy": "Hold"}, 0, False, id="paused"),
    ],
)
def test_a_strict_head_keeps_free_quota_from_another_queue(
    admin, their_spec, priority, is_held_back
):
    """Of 4 cores, 2 are free. The head needs 3, and both it and a job of 1 would borrow."""
    strict = {"cohortName": "all", "queueingStrategy": "StrictFIFO"} | their_spec
    ours = with_spec(b.local_queue("ours", "main", "cq"), stopPolicy="None")
    others = [
        b.flavor(),
        with_spec(b.cluster_queue("cq", b.quota(0)), cohortName="all"),
        with_spec(b.cluster_queue("strict", b.quota(4)), **strict),
        b.local_queue("theirs", "main", "strict"),
        holds("running", 2, "theirs", queue="strict"),
        asks("head", 3, "theirs", at=-20),
    ]
    question = {"namespace": "ours", "local_queue": "main", "priority": str(priority)}

    load(*others, ours)
    fit = ask(admin, requests={"cpu": "1"}, **question).json()
    job = asks("job", 1, priority=priority)
    load(*others, with_spec(ours, stopPolicy="Hold"), job, at=minute(1))
    resumed = preview(admin, "/api/v1/local-queues/prod/kueue/ours/main/", "resume")

    expected = ("waits", "behind-strict-fifo-head") if is_held_back else ("starts", None)
    assert (fit["outcome"], fit["cause"]) == expected
    assert bool(resumed["starts"]) != is_held_back


def test_a_skipped_job_and_those_behind_it_are_not_called_forgotten(viewer):
    message = told("Workload no longer fits after processing another workload")
    load(*one_queue(b.quota(4)), asks("first", 2, conditions=message), asks("second", 1, at=-5))

    assert set(column(viewer, "cause").values()) == {"behind-strict-fifo-head"}
    assert "another queue of the cohort" in str(detail(viewer, "second")["explanation"])


def test_a_job_like_one_that_found_no_topology_domain_does_not_start(admin):
    message = told('topology "racks" doesn\'t allow to fit any of 1 pod(s)')
    load(*one_queue(b.quota(4)), asks("refused", 2, conditions=message))

    fit = ask(admin, namespace="ours", local_queue="main", requests={"cpu": "2"}).json()

    assert (fit["outcome"], fit["cause"]) == ("waits", "topology-no-fit")


def test_a_resource_that_kueue_ignores_is_ignored_beside_a_strict_head_too():
    cluster = next(
        cluster
        for cluster in map(RandomCluster, SEEDS)
        if [workload.uid for workload in cluster.waiting[:1]] == ["big"]
        and cluster.waiting[1:]
        and cluster.fit()[0] == "starts"
    )
    big, job = cluster.waiting[0], cluster.job
    status = SchedulingStatus(ignored_resources=("licence",))
    cluster.waiting[0] = big._replace(group=structs.replace(big.group, scheduling_status=status))
    pod_sets = *job.group.resources.pod_sets, PodSet("extra", 1, {"licence": Decimal(1)})
    group = structs.replace(job.group, resources=WorkloadResources(pod_sets))
    cluster.job = job._replace(group=group)

    assert cluster.fit()[0] == "starts"
