"""Asks the fit check about seeded random jobs, submits them, and compares with what Kueue does.

Many teams, each with a namespace and a cohort of its own, submit one job in each round. Two
Queuedecks are asked about every job, of which one may not read Kueue's ConfigMap and Deployment."""

import json
import os
import random
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

import pytest
from kubernetes.dynamic.exceptions import ForbiddenError, NotFoundError, UnprocessibleEntityError

from tests.live.client import QueuedeckClient
from tests.live.kueue.controller import (
    GROUP,
    Kueue,
    is_let_start,
    is_stopping,
    scheduling_status,
)
from tests.live.kueue.random_objects import RandomJob, RandomTeam
from tests.live.sandbox import Sandbox, at_rest, side_by_side
from tests.support.processes import Installation, until

SEEDS = range(int(os.environ.get("FIRST_SEED", "0")), int(os.environ.get("SEEDS", "1")))
TEAMS, EARLIER_JOBS, ROUNDS = 40, 3, 4
OUTCOMES = ("starts", "preempts", "waits", "never", "unknown")
READABLE_GROUPS = ["", GROUP, "node.k8s.io", "scheduling.k8s.io", "resource.k8s.io"]
READABLE_RESOURCES = [
    *("clusterqueues", "localqueues", "cohorts", "workloads", "resourceflavors", "topologies"),
    *("admissionchecks", "workloadpriorityclasses", "multikueueclusters", "multikueueconfigs"),
    *("namespaces", "limitranges", "resourcequotas", "runtimeclasses", "priorityclasses"),
    "resourceclaimtemplates",
]


@dataclass
class NamespaceState:
    workloads: list = field(default_factory=list)
    pods: list = field(default_factory=list)

    def started_pods(self, job):
        return sum(_job_of(pod) == job.name and is_let_start(pod) for pod in self.pods)

    def has_started(self, job):
        """Tell whether all pods exist and are ungated, or all that a partial admission has left."""
        wanted = job.pods
        for workload in self.workloads:
            admission = workload.get("status", {}).get("admission")
            if job.may_shrink and admission and _job_of(workload) == job.name:
                wanted = admission["podSetAssignments"][0]["count"]
        return self.started_pods(job) >= wanted

    def admitted(self):
        statuses = {item["metadata"]["uid"]: scheduling_status(item) for item in self.workloads}
        return {(uid, status) for uid, status in statuses.items() if status.state == "admitted"}


@dataclass
class Trial:
    team: RandomTeam
    job: RandomJob
    answers: dict  # By the name of the Queuedeck that gave it.
    before: NamespaceState
    refusal: str = ""
    after: NamespaceState | None = None
    alone: NamespaceState | None = None  # It was submitted again, with no other job there.

    def was_told(self, *outcomes):
        return any(answer["outcome"] in outcomes for answer in self.answers.values())

    def is_right(self, outcome):
        has_started = self.after.has_started(self.job)
        has_evicted = not self.before.admitted() <= self.after.admitted()
        if outcome in ("starts", "preempts"):
            return has_started and has_evicted == (outcome == "preempts")
        if outcome == "never":
            return not (self.after.started_pods(self.job) or self.alone.started_pods(self.job))
        return outcome == "unknown" or (not has_started and self.alone.started_pods(self.job) > 0)


def _job_of(pod_or_workload):
    spec = pod_or_workload["spec"]
    pod = spec["podSets"][0]["template"]["spec"] if "podSets" in spec else spec
    return pod["containers"][0]["name"]


def start_team(queuedeck, sandbox, chance):
    team = RandomTeam(Kueue(sandbox.__enter__(), queuedeck), chance)
    sandbox.on_leaving(lambda: remove(team, team.jobs))
    for _ in range(EARLIER_JOBS):
        submit(team, team.job())
    return team


def submit(team, job):
    """Create the job's objects. Return the API server's refusal, or an empty string."""
    for made in job.objects:
        try:
            team.kueue.sandbox.create_object(made)
        except (ForbiddenError, UnprocessibleEntityError) as error:
            remove(team, [job])
            return json.loads(error.body)["message"]
    return ""


def remove(team, jobs):
    """Delete the jobs, and wait until their pods and Workloads have gone."""
    sandbox, names = team.kueue.sandbox, {job.name for job in jobs}
    for made in (made for job in jobs for made in job.objects):
        sandbox.delete(made["apiVersion"], made["kind"], made["metadata"]["name"])

    def are_gone():
        left = [
            (version, kind, item["metadata"]["name"])
            for version, kind in [(team.kueue.api, "Workload"), ("v1", "Pod")]
            for item in sandbox.list(version, kind)
            if _job_of(item) in names
        ]
        for identity in left:
            sandbox.delete(*identity)
            with suppress(NotFoundError):  # Older releases may keep a pod that has not ended.
                sandbox.patch(*identity, metadata={"finalizers": None})
        return not left

    until(are_gone, pause=1)


def rest(kueue, teams):
    """Return each team's workloads and pods, once none of them changes any more."""
    states, namespaces = defaultdict(NamespaceState), {team.namespace for team in teams}

    def look():
        states.clear()
        workloads = kueue.sandbox.list_in(namespaces, kueue.api, "Workload")
        pods = kueue.sandbox.list_in(namespaces, "v1", "Pod")
        for workload in workloads:
            states[workload["metadata"]["namespace"]].workloads.append(workload)
        for pod in pods:
            states[pod["metadata"]["namespace"]].pods.append(pod)
        if any(map(is_stopping, workloads)):
            return None
        statuses = {item["metadata"]["uid"]: scheduling_status(item) for item in workloads}
        return statuses, {pod["metadata"]["uid"] for pod in pods if is_let_start(pod)}

    at_rest(look, pause=1.6)
    return states


def play_round(kueue, teams, queuedecks):
    before, trials = rest(kueue, teams), []
    for queuedeck in queuedecks.values():
        queuedeck.catch_up()
    for team in teams:
        job = team.job()
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": job.objects})
        answers = {name: queuedeck.fit(manifest=manifest) for name, queuedeck in queuedecks.items()}
        trials.append(Trial(team, job, answers, before[team.namespace]))
    refusals = side_by_side(lambda trial: submit(trial.team, trial.job), trials)
    after = rest(kueue, teams)
    promised = (trial for trial in trials if trial.was_told("starts", "preempts"))
    if not all(after[trial.team.namespace].has_started(trial.job) for trial in promised):
        after = rest(kueue, teams)  # On a busy machine, a controller may only be late.
    for trial, refusal in zip(trials, refusals, strict=True):
        trial.refusal, trial.after = refusal, after[trial.team.namespace]
    return trials


def try_alone(kueue, trials):
    """Submit each job again, as the only one of its team."""
    while trials:
        batch = {trial.team: trial for trial in trials}.values()
        side_by_side(lambda trial: submit(trial.team, trial.job), batch)
        states = rest(kueue, [trial.team for trial in batch])
        for trial in batch:
            trial.alone = states[trial.team.namespace]
        side_by_side(lambda trial: remove(trial.team, [trial.job]), batch)
        trials = [trial for trial in trials if trial.alone is None]


def describe(trial, path):
    """Write all that is needed to understand a wrong answer into a file."""
    kueue, sandbox = trial.team.kueue, trial.team.kueue.sandbox
    shared = sandbox.list(kueue.api, "ClusterQueue") + sandbox.list(kueue.api, "ResourceFlavor")
    shared += sandbox.list(kueue.cohort_api, "Cohort")
    objects = [item for item in shared if item["metadata"]["name"].startswith(kueue.namespace)]
    objects += [*sandbox.list("v1", "LimitRange"), *sandbox.list("v1", "ResourceQuota")]
    facts = vars(trial) | {"team": objects, "job": trial.job.objects}
    path.write_text(json.dumps(facts, default=vars, indent=1))
    return str(path)


@pytest.mark.usefixtures("pod_integration", "rewritten_requests")
@pytest.mark.parametrize("seed", SEEDS)
def test_the_fit_check_never_says_starts_or_never_wrongly(
    kueue, kubeconfig, seed, tmp_path, capsys
):
    with ExitStack() as stack:
        rights = "ClusterRole", READABLE_GROUPS, READABLE_RESOURCES
        limited = kueue.sandbox.readers_kubeconfig(kubeconfig, tmp_path, *rights)
        installation = Installation(tmp_path, KUBECONFIG=limited, QUEUEDECK_POLL_SECONDS=1)
        unreadable = stack.enter_context(QueuedeckClient.serving(installation))
        queuedecks = {"readable": kueue.queuedeck, "unreadable": unreadable}
        sandboxes = [Sandbox(kueue.sandbox.kubernetes) for _ in range(TEAMS)]
        stack.callback(side_by_side, Sandbox.__exit__, sandboxes)
        chances = [random.Random(f"{seed}-{number}") for number in range(TEAMS)]
        teams = side_by_side(partial(start_team, kueue.queuedeck), sandboxes, chances)

        trials, chance = [], random.Random(seed)
        for _ in range(ROUNDS):
            played = play_round(kueue, teams, queuedecks)
            withdrawn = [
                trial
                for trial in played
                if chance.random() < 0.6 and not trial.after.has_started(trial.job)
            ]
            side_by_side(lambda trial: remove(trial.team, [trial.job]), withdrawn)
            trials += played
        side_by_side(lambda team: remove(team, team.jobs), teams)
        try_alone(kueue, [trial for trial in trials if trial.was_told("never", "waits")])

        assert kueue.queuedeck.row("clusters")["configuration"]["kueue"]
        assert not unreadable.row("clusters")["configuration"]["kueue"]
        told, wrong = Counter(), defaultdict(list)
        for number, trial in enumerate(trials):
            for name, answer in trial.answers.items():
                told[name, answer["outcome"]] += 1
                if not trial.is_right(answer["outcome"]):
                    file = describe(trial, tmp_path / f"wrong-{number}.json")
                    wrong[name, answer["outcome"]].append(file)

    with capsys.disabled():
        for name in queuedecks:
            counts = (
                f"{told[name, word]} {word} ({len(wrong[name, word])} wrong)" for word in OUTCOMES
            )
            print(f"\nSeed {seed}, configuration {name}: {', '.join(counts)}")
    for name in queuedecks:
        assert told[name, "starts"] > 0
        assert told[name, "never"] > 0
        assert wrong[name, "starts"] + wrong[name, "never"] == []
