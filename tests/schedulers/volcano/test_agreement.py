"""The cause of a waiting job, its fit check and a preview that lets it in give one answer."""

import dataclasses
import json
import os
from collections import Counter
from decimal import Decimal
from functools import cache
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.explanations import AdmissionResult
from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.nodes import ClusterNodes, NodeInfo, NodeUsage, PodRecord
from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.stats import QueuePods
from dashboard.schedulers.manifests import read_manifest
from tests.support.acting import preview
from tests.support.builders import GPU
from tests.support.dumps import START, load
from tests.support.fit import ask
from tests.support.volcano_clusters import (
    PRIORITIES,
    VOLCANO,
    cluster_objects,
    config,
    job,
    parse_cluster,
)
from tests.support.waiting import detail

SEEDS = range(int(os.environ.get("SEEDS", "240")))
PLUGINS = ("proportion", "capacity-flat", "capacity")
OURS = QueueKey(Level.CLUSTER_QUEUE, "a")
NOT_STORED = "Which pod is on which node is not stored"
DEPENDS = "depends on which pod is on which node"


class Case(NamedTuple):
    """The job `new` is for the queue `a`, in a cluster that has these other jobs."""

    config: dict
    queues: dict
    others: list
    new: tuple
    nodes: tuple = (16,)
    plugin: str = ""
    pods: tuple = ()  # Each has its job's name, which is empty for another scheduler's.
    knows_pods: bool = False
    broken: tuple = ()  # Each is a node's name, and what is wrong with it.

    def parse(self, *jobs, state="Open"):
        cluster_state, workloads = parse_cluster(self.objects(*jobs, state=state))
        if not self.knows_pods:
            return cluster_state, workloads
        pods = [pod for pod in self.pods if pod.workload_uid in workloads or not pod.workload_uid]
        nodes, sums = [], {}
        for node in cluster_state.nodes.all:
            record = replace(node.record, **dict(self.broken).get(node.name, {}))
            requested = add_up(pod.requests for pod in pods if pod.node == node.name)
            nodes.append(NodeInfo(record, NodeUsage(requested)))
        own = [pod for pod in pods if pod.workload_uid]
        for name, workload in workloads.items():
            earlier = sums.get(queue := workload.group.cluster_queue, QueuePods())
            requests = (pod.requests for pod in own if pod.workload_uid == name)
            sums[queue] = QueuePods(True, add_up([earlier.allocated, *requests]))
        known = {"nodes": ClusterNodes(lambda: nodes, lambda _: own), "queue_pods": lambda: sums}
        return dataclasses.replace(cluster_state, **known), workloads

    def objects(self, *jobs, state="Open"):
        queues = self.queues | {"a": self.queues["a"] | {"state": state}}
        return cluster_objects([self.config], queues, *jobs, nodes=self.nodes)


class Answer(NamedTuple):
    outcome: str
    cause: str = ""
    notes: str = ""
    group: object = None  # This and `details` are those of a fit check whose job starts.
    details: object = None


def random_case(seed, knows_pods=False):
    random = Random(seed)
    plugin = random.choice(PLUGINS)
    nodes = random.choice([(16,), (16,), (16,), (8, 8), (8, 4, 4), (4, 4, 4, 4)])
    queues = {"top": random.choice([{}, {"capability": 12}])}
    for name in "abc":
        guarantee, deserved, capability = sorted(random.choices((2, 4, 6, 8, 12), k=3))
        spec = {"parent": random.choice(["top", "root"]), "weight": random.randint(1, 3)}
        for field, amount, chance in (
            ("guarantee", min(guarantee, 4), 0.25),
            ("deserved", deserved, 0.8),
            ("capability", capability, 0.35),
        ):
            if random.random() < chance:
                spec[field] = amount
        queues[name] = spec
    queues["spare"] = {"parent": "top"}

    def random_job(name, queue, phase, at):
        gpus, pods = random.choice((1, 2, 2, 3, 4, 6)), random.choice((1, 1, 2, 3))
        needs, priority = random.choice((pods, pods, 1)), random.choice(list(PRIORITIES))
        return gpus, pods, job(name, queue, gpus, phase, pods, needs, at=at, priority=priority)

    idle, others, placed = list(nodes), [], []
    for number in range(random.randint(0, 12)):
        gpus, pods, running = random_job(f"run-{number}", random.choice("abbc"), "Running", number)
        if sum(free // gpus for free in idle) >= pods:
            others.append(running)
            for index in range(pods):
                host = random.choice([node for node, free in enumerate(idle) if free >= gpus])
                idle[host] -= gpus
                placed.append(running_pod(f"run-{number}", index, host, gpus))
    evicts = random.choice(["", "preempt,", "reclaim,", "reclaim, preempt,"])
    first_tier = {0: ["priority"], 1: ["gang"], 2: []}.get(seed % 16, ["priority", "gang"])
    setup = config(plugin, evicts, random.random() < 0.3, first_tier)
    case = Case(setup, queues, others, random_job("new", "a", "Pending", 30)[2], nodes, plugin)
    if not knows_pods:
        return case
    broken = []
    for host, free in enumerate(idle):
        if free and random.random() < 0.3:
            placed.append(running_pod("", host, host, random.randint(1, free)))
        if random.random() < 0.2:
            fault = random.choice([{"is_cordoned": True}, {"is_ready": False}])
            broken.append((f"node-{host}", fault))
    return case._replace(pods=tuple(placed), knows_pods=True, broken=tuple(broken))


def running_pod(job_name, index, host, gpus):
    name, requests = f"{job_name}-main-{index}", {GPU: Decimal(gpus)}
    return PodRecord("ours", name, f"node-{host}", requests, "Running", workload_uid=job_name)


def explainer_for(cluster_state):
    return VOLCANO.explainer(cluster_state, VOLCANO.assess(cluster_state))


def cause_answer(case):
    """Its outcome is empty if nothing keeps the job Pending."""
    cluster_state, workloads = case.parse(*case.others, case.new)
    new = workloads["new"]
    obstacle = explainer_for(cluster_state).obstacles(new.group, new.sort_key)[0]
    if not obstacle.is_sure:
        return Answer("")
    return Answer("never" if obstacle.blocks else "waits", obstacle.cause.label)


def fit_answer(case, has_holders=True):
    """Make the calls that the fit check makes."""
    cluster_state, workloads = case.parse(*case.others)
    submission = VOLCANO.read_job(read_manifest(case.new[0][0]), cluster_state)
    priority = PRIORITIES[submission.pod_priority_class]
    group = VOLCANO.workload_for(submission, OURS, "", priority)
    explainer = explainer_for(cluster_state)
    obstacle = explainer.obstacles(group, group.sort_key)[0]
    if obstacle.blocks:
        return Answer("never", obstacle.cause.label)
    workload = WorkloadInfo("", group, group.sort_key, priority, START, None, None, False)
    result = explainer.admission_result(workload, [*workloads.values()] if has_holders else None)
    if isinstance(result, AdmissionResult):
        outcome, notes = "preempts" if result.preempts else "starts", " ".join(result.notes)
        return Answer(outcome, "", notes, group, explainer.fit_details(group))
    obstacle = result or obstacle
    notes = " ".join([obstacle.text, *explainer.fit_details(group).notes])
    return Answer("waits", obstacle.cause.label, notes)


def preview_answer(case):
    """Preview opening the queue in which the job waits. Its cause tells how far the job gets."""
    cluster_state, workloads = case.parse(*case.others, case.new, state="Closing")
    queue = cluster_state.queues[OURS]
    opened = replace(queue, reported=replace(queue.reported, state="Open"))
    forecast = VOLCANO.simulate(
        cluster_state, list(workloads.values()), ProposedChange({OURS: opened})
    )
    notes = " ".join(forecast.caveats)
    if "new" not in forecast.starts:
        return Answer("waits", "inqueue" if "new" in forecast.unplaced else "pending", notes)
    if "would only get as far as Inqueue" in notes:
        return Answer("waits", "inqueue", notes)
    return Answer("preempts" if forecast.evicts else "starts", notes=notes)


@cache
def answers():
    cases = {seed: random_case(seed) for seed in SEEDS}
    return {
        seed: (case, cause_answer(case), fit_answer(case), preview_answer(case))
        for seed, case in cases.items()
    }


class TestRandomClusters:
    def test_the_seeds_reach_every_outcome_under_every_plugin(self):
        reached = Counter((case.plugin, fit.outcome) for case, _, fit, _ in answers().values())

        assert len(reached) == len(PLUGINS) * 4
        assert min(reached.values()) >= 2

    def test_the_fit_check_and_the_preview_agree(self):
        for seed, (_, _, fit, forecast) in answers().items():
            assert fit.outcome.replace("never", "waits") == forecast.outcome, seed

    def test_a_job_has_a_cause_exactly_if_it_is_too_big_or_stays_pending(self):
        for seed, (_, cause, fit, forecast) in answers().items():
            assert (cause.outcome == "never") == (fit.outcome == "never"), seed
            if cause.outcome:
                assert cause[:2] == fit[:2], seed
            if cause.outcome != "never":
                assert (cause.outcome == "waits") == (forecast.cause == "pending"), seed

    def test_never_means_that_it_would_not_start_on_the_idle_cluster(self):
        for seed in SEEDS[::4]:
            case, _, fit, _ = answers()[seed]
            when_idle = preview_answer(case._replace(others=[]))

            assert (when_idle.outcome == "starts") == (fit.outcome != "never"), seed

    def test_the_quick_check_of_other_queues_agrees_on_what_starts(self):
        for seed in SEEDS[::3]:
            case, _, fit, _ = answers()[seed]
            quick = fit_answer(case, has_holders=False)

            if DEPENDS not in fit.notes:
                assert (quick.outcome == "starts") == (fit.outcome == "starts"), seed


@cache
def answers_with_pods():
    cases = {seed: random_case(seed, knows_pods=True) for seed in SEEDS[::2]}
    return {seed: (case, fit_answer(case)) for seed, case in cases.items()}


class TestRandomClustersWithPods:
    """Some nodes are broken, and some run pods of another scheduler."""

    def test_the_seeds_reach_every_outcome_and_the_causes_about_nodes(self):
        fits = [fit for _, fit in answers_with_pods().values()]

        assert {fit.outcome for fit in fits} == {"starts", "preempts", "waits", "never"}
        assert {"nodes-full", "nodes-unavailable"} <= {fit.cause for fit in fits}

    def test_the_cause_the_fit_check_and_the_preview_agree(self):
        for seed, (case, fit) in answers_with_pods().items():
            cause = cause_answer(case)

            assert fit.outcome.replace("never", "waits") == preview_answer(case).outcome, seed
            assert (cause.outcome == "never") == (fit.outcome == "never"), seed
            assert not cause.outcome or cause[:2] == fit[:2], seed

    def test_the_quick_check_of_other_queues_agrees_on_what_starts(self):
        for seed, (case, fit) in answers_with_pods().items():
            quick = fit_answer(case, has_holders=False)

            assert (quick.outcome == "starts") == (fit.outcome == "starts"), seed

    def test_a_job_that_starts_has_its_quota_and_its_nodes_in_the_details(self):
        for seed, (_, fit) in answers_with_pods().items():
            if fit.outcome == "starts":
                _, needed = fit.group.scheduling_status.gang

                assert fit.details.placeable_pods >= needed, seed
                assert not any(row.is_short for row in fit.details.fits), seed


FULL = "Pending: 1 Unschedulable. Origin reason is p: 0/2 nodes are unavailable: 2 Insufficient x."


def through_the_api(admin, case, message):
    """Return the fit check, the preview of opening the queue, and the job once it is Inqueue."""
    load(*case.objects(*case.others))
    fit = ask(admin, manifest=json.dumps(case.new[0][0])).json()
    load(*case.objects(*case.others, case.new, state="Closing"))
    opening = preview(admin, "/api/v1/cluster-queues/prod/volcano/a/", "open")
    vcjob, pod_group = case.new[0]
    conditions = [{"type": "Unschedulable", "status": "True", "message": message}]
    inqueue = pod_group | {"status": {"phase": "Inqueue", "conditions": conditions}}
    load(*case.objects(*case.others, ([vcjob, inqueue], {})))
    return fit, opening, detail(admin, "new")


def gets_only_inqueue(opening):
    return "1 job would only get as far as Inqueue" in json.dumps(opening)


class TestNamedCases:
    """The expected answers follow pkg/scheduler of Volcano v1.15.1."""

    def test_proportion_reclaims_from_a_queue_above_its_share(self, admin):
        """Of 16 GPUs, `a` deserves the 4 that it requests, which leaves `b` 12 of its 16."""
        others = [job(f"run-{number}", "b", 4, "Running", at=number) for number in range(4)]
        case = Case(
            config("proportion", "reclaim,"), {"a": {}, "b": {}}, others, job("new", "a", 4)
        )

        fit, opening, waiting = through_the_api(admin, case, "1 Pipelined")

        assert (fit["outcome"], waiting["cause"]) == ("preempts", "being-placed")
        assert (len(opening["starts"]), len(opening["evicts"])) == (1, 1)
        assert not gets_only_inqueue(opening)

    def test_capacity_evicts_no_pod_that_a_guarantee_needs(self, admin):
        """Without its one pod, `b` would hold 0 of the 8 GPUs that it is guaranteed."""
        queues = {"a": {"deserved": 8}, "b": {"deserved": 8, "guarantee": 8}}
        others = [job("whole", "b", 16, "Running")]
        case = Case(config(evicts="reclaim,"), queues, others, job("new", "a", 4))

        fit, opening, waiting = through_the_api(admin, case, FULL)

        assert (fit["outcome"], fit["cause"], waiting["cause"]) == ("waits", *["nodes-full"] * 2)
        assert opening["evicts"] == []
        assert gets_only_inqueue(opening)

    def test_a_pod_needs_its_room_on_one_node(self, admin):
        """Two pods of 5 GPUs cannot share a node of 8, so each node has 3 free."""
        others = [job("pair", "b", 5, "Running", pods=2)]
        case = Case(config(), {"a": {}, "b": {}}, others, job("new", "a", 6), (8, 8))

        fit, opening, waiting = through_the_api(admin, case, FULL)

        assert (fit["outcome"], fit["cause"], waiting["cause"]) == ("waits", *["nodes-full"] * 2)
        assert gets_only_inqueue(opening)

    def test_all_three_say_so_where_the_pods_nodes_decide(self, admin):
        """Ten pods of 1 GPU leave room for a pod of 6 only if eight of them share a node."""
        others = [job("ten", "b", 1, "Running", pods=10)]
        case = Case(config(), {"a": {}, "b": {}}, others, job("new", "a", 6), (8, 8))

        fit, opening, waiting = map(json.dumps, through_the_api(admin, case, FULL))

        assert [NOT_STORED in answer for answer in (fit, opening, waiting)] == [True] * 3
        assert [DEPENDS in answer for answer in (fit, opening)] == [True] * 2

    def test_proportion_keeps_a_queue_to_its_share_while_nodes_have_room(self, admin):
        """`b` has Inqueue pods for 16 GPUs, so each queue deserves 8, and `a` holds 6."""
        stuck = job("stuck", "b", 16, "Inqueue", message="Pending: 1 Unschedulable")
        others = [job("runs", "a", 6, "Running"), stuck]
        case = Case(config("proportion"), {"a": {}, "b": {}}, others, job("new", "a", 4))

        fit, opening, waiting = through_the_api(admin, case, "Pending: 1 Unschedulable")

        assert (fit["cause"], waiting["cause"]) == ("queue-at-share", "queue-at-share")
        assert gets_only_inqueue(opening)

    def test_a_pause_holds_nothing_back_without_proportion_or_capacity(self):
        """Only those two plugins read a queue's capability."""
        queues = {"a": {}}
        objects = Case(config("drf"), queues, [], job("new", "a", 2)).objects(job("new", "a", 2))
        for manifest in objects:
            if manifest["metadata"]["name"] == "a":
                manifest["spec"]["capability"] = {"cpu": "1m", "memory": "1", GPU: "0"}
        cluster_state, workloads = parse_cluster(objects)
        simulation = VOLCANO.simulated_scheduler(cluster_state, [workloads["new"]])

        (obstacle,) = explainer_for(cluster_state).obstacles(workloads["new"].group, "")

        assert cluster_state.queues[OURS].is_paused
        assert obstacle.cause.label == "unknown"
        assert simulation.schedule(START)[-1].state == "admitted"

    def test_a_missing_message_proves_nothing_without_the_gang_plugin(self):
        """Only that plugin writes one, so the pods of this Inqueue job may well exist."""
        others = [job("whole", "b", 16, "Running")]
        case = Case(
            config(first_tier=[]), {"a": {}, "b": {}}, others, job("new", "a", 2, "Inqueue")
        )

        assert cause_answer(case)[:2] == ("waits", "nodes-full")

    def test_a_root_that_has_the_nodes_total_keeps_a_job_pending(self):
        """Up to v1.14.1, the root's real capability is the nodes' total, which `b` has taken."""
        queues = {"root": {"deserved": 16}, "a": {}, "b": {}}
        case = Case(config(), queues, [job("whole", "b", 16, "Running")], job("new", "a", 2))

        assert cause_answer(case)[:2] == fit_answer(case)[:2] == ("waits", "parent-at-capability")
        assert preview_answer(case)[:2] == ("waits", "pending")
