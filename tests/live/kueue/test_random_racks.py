"""Compares fit answers and previews with what Kueue does on seeded random racks.

Many sites, each with its own nodes, topology and queues, take one step in each round: they submit
a job or run an action. So one wait for Kueue to come to rest serves them all."""

import json
import os
import random
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import pytest

from tests.live.client import QueuedeckClient
from tests.live.kueue.controller import Kueue, is_stopping, scheduling_status, served_version
from tests.live.kueue.random_objects import RandomJob
from tests.live.kueue.random_racks import PRIORITIES, RandomSite
from tests.live.sandbox import Sandbox, at_rest, side_by_side
from tests.support.builders import GPU
from tests.support.dumps import as_list
from tests.support.processes import until

SEEDS = range(int(os.environ.get("FIRST_SEED", "0")), int(os.environ.get("SEEDS", "1")))
SITES, EARLIER_JOBS = 16, 5
ROUNDS = ["fit"] * 3 + ["cordon", "fit"] + ["action", "fit"] * 4 + ["action"]
ACTIONS = {"set-quota": 2, "set-priority": 4, "deactivate": 3, "reactivate": 1, "drain": 1}
KUEUE_KINDS = "ClusterQueue LocalQueue Workload ResourceFlavor Topology WorkloadPriorityClass"
MIN_SHARE_RIGHT = 0.95


@pytest.fixture(scope="module")
def queuedeck(installation):
    """Let Queuedeck read the nodes, unlike in Kueue's other tests."""
    with QueuedeckClient.serving(installation, "--allow-actions") as queuedeck:
        yield queuedeck


@dataclass
class RackTrial:
    site: RandomSite
    question: RandomJob | dict  # A job, or an action.
    answer: dict
    before: dict  # These are the site's Workloads, by job.
    foreseen: dict
    happened: dict = field(default_factory=dict)
    after: dict = field(default_factory=dict)
    items: list = field(default_factory=list)  # These are all of the site's objects beforehand.

    @property
    def is_right(self):
        return all(self.happened[name] == value for name, value in self.foreseen.items())

    def describe(self, path):
        """Write the trial to a file. It is also a dump, which `queuedeck load` reads."""
        facts = {name: value for name, value in vars(self).items() if name != "site"}
        path.write_text(json.dumps(as_list(self.items) | facts, indent=1, default=sorted))
        return str(path)


def start_site(queuedeck, sandbox, chance):
    return RandomSite(Kueue(sandbox.__enter__(), queuedeck), chance)


def come_to_rest(kueue, sites):
    """Return each site's Workloads by job, once Kueue is at rest and Queuedeck has read that."""
    namespaces = {site.sandbox.namespace for site in sites}

    def statuses():
        workloads = kueue.sandbox.list_in(namespaces, kueue.api, "Workload")
        if any(map(is_stopping, workloads)):
            return None
        return {made["metadata"]["uid"]: scheduling_status(made) for made in workloads}

    at_rest(statuses, pause=1)
    side_by_side(RandomSite.bind_pods, sites)
    kueue.queuedeck.catch_up()
    return side_by_side(lambda site: site.kueue.workloads(), sites)


def objects_of(kueue, sites):
    """Return each site's objects, with Kueue's Deployment, which tells the release."""
    sandbox = kueue.sandbox
    kinds = [(served_version(sandbox.kubernetes, kind), kind) for kind in KUEUE_KINDS.split()]
    kinds += [("v1", "Namespace"), ("v1", "Node"), ("v1", "Pod"), ("apps/v1", "Deployment")]
    objects = [item for version, kind in kinds for item in sandbox.list_all(version, kind)]

    def belongs_to(site, item):
        owner = item["metadata"].get("namespace") or item["metadata"]["name"]
        return owner.startswith(site.sandbox.namespace) or item["kind"] == "Deployment"

    return [[item for item in objects if belongs_to(site, item)] for site in sites]


def fill(site):
    for _ in range(EARLIER_JOBS):
        site.submit(site.any_job(PRIORITIES[:2]))


def ask_about_a_job(site, workloads):
    job = site.any_job([*PRIORITIES, PRIORITIES[-1]])
    answer = site.kueue.fit(as_list(job.objects))
    victims = answer["victims"]["named"] if answer["victims"] else ()
    has_started = answer["outcome"] in ("starts", "preempts")
    foreseen = {
        "outcome": answer["outcome"],
        "victims": {victim["workload"]["job"]["name"] for victim in victims},
        "pods": answer["pods_now"] if has_started else 0,
    }
    if answer["flavors"] and not has_started and not site.is_by_host:
        # It gets a rack whose nodes cannot take its pods. Kueue shows only that it is admitted.
        foreseen["outcome"] = "preempts" if victims else "starts"
        del foreseen["pods"]
    return RackTrial(site, job, answer, workloads, foreseen)


def judge_job(trial):
    """Note what became of the job. If it has not started, `try_alone` gives the outcome."""
    workload = trial.after[trial.question.name]
    uid, admission = workload["metadata"]["uid"], workload.get("status", {}).get("admission")
    victims = {
        job
        for job in evicted_in(trial)
        if uid in json.dumps(trial.after[job]["status"]["conditions"])
    }
    trial.happened = {"victims": victims, "pods": 0}
    if admission:
        trial.happened["outcome"] = "preempts" if victims else "starts"
        trial.happened["pods"] = sum(part["count"] for part in admission["podSetAssignments"])


def evicted_in(trial):
    return {
        job
        for job, workload in trial.before.items()
        if scheduling_status(trial.after[job]).evictions > scheduling_status(workload).evictions
        and scheduling_status(workload).state == "admitted"
    }


def any_action(site, workloads):
    """Return a row of Queuedeck's, an action that changes it, and the action's fields."""
    chance, kueue = site.chance, site.kueue
    for name in site.queues:
        if kueue.spec(name).get("stopPolicy", "None") != "None":
            return kueue.our_queue(name), "resume", {}
    (action,) = chance.choices(list(ACTIONS), list(ACTIONS.values()))
    if jobs := [job for job in sorted(workloads) if applies_to(action, workloads[job])]:
        fields = {"priority_class": site.highest_priority_class} if action == "set-priority" else {}
        return kueue.our_jobs()[chance.choice(jobs)], action, fields
    name = chance.choice(site.queues)
    if action == "drain":
        return kueue.our_queue(name), action, {}
    flavor = chance.choice(kueue.spec(name)["resourceGroups"][0]["flavors"])
    nominal = int(flavor["resources"][0]["nominalQuota"]) + site.any_quota()
    fields = {"flavor": flavor["name"], "resource": GPU, "nominal": str(nominal)}
    return kueue.our_queue(name), "set-quota", fields


def applies_to(action, workload):
    """Tell whether this is an action for the Workload of a Job, in the state that it has."""
    wanted = {"set-priority": "pending", "deactivate": "admitted", "reactivate": "inactive"}
    if scheduling_status(workload).state != wanted.get(action):
        return False
    if action == "set-priority" and workload["spec"]["priority"] not in PRIORITIES:
        return False
    return any(owner["kind"] == "Job" for owner in workload["metadata"].get("ownerReferences", ()))


def run_an_action(site, workloads):
    row, action, fields = any_action(site, workloads)
    preview, entry = site.kueue.queuedeck.act(row, action, **fields)
    assert site.kueue.queuedeck.outcome(entry) == "succeeded"
    unplaced = [] if site.is_by_host else preview["unplaced"]  # Kueue admits those all the same.
    foreseen = site.kueue.foreseen(preview | {"starts": preview["starts"] + unplaced})
    del foreseen["releases"]
    return RackTrial(site, {"row": row, "action": action, **fields}, preview, workloads, foreseen)


def judge_action(trial):
    evicted = evicted_in(trial)
    trial.happened = {
        "starts": {
            job
            for job, workload in trial.before.items()
            if scheduling_status(trial.after[job]).state == "admitted"
            and (job in evicted or scheduling_status(workload).state != "admitted")
        },
        "evicts": evicted,
    }


def try_alone(site, trials):
    """Submit each job that did not start to an empty and sound site, where only `never` waits."""
    site.clear()
    for trial in trials:
        if trial.site is not site or trial.happened["pods"]:
            continue
        name = trial.question.name
        site.restore_quotas(trial.items)
        site.submit(trial.question)

        def has_started(name=name):
            return scheduling_status(site.kueue.workloads()[name]).state == "admitted"

        until(lambda name=name: has_started() or site.kueue.message(name))
        starts_alone = has_started() or at_rest(has_started, pause=1)
        trial.happened["outcome"] = "waits" if starts_alone else "never"
        site.remove(name)


def play_round(kueue, kind, sites, workloads):
    """Return each site's trial of a job or of an action."""
    dumps = objects_of(kueue, sites)
    if kind == "fit":
        trials = side_by_side(ask_about_a_job, sites, workloads)
        side_by_side(lambda trial: trial.site.submit(trial.question), trials)
    else:
        # Queuedeck sends a cluster one action at a time.
        trials = list(map(run_an_action, sites, workloads))
    for trial, items, after in zip(trials, dumps, come_to_rest(kueue, sites), strict=True):
        trial.items, trial.after = items, after
        (judge_job if kind == "fit" else judge_action)(trial)
    return trials


def result_of(trial):
    """Return what Kueue did, as the heading under which the trial is counted."""
    if outcome := trial.happened.get("outcome"):
        return f"fit: {outcome}"
    if trial.happened["starts"]:
        return f"action: starts{' and evicts' if trial.happened['evicts'] else ''}"
    return "action: evicts" if trial.happened["evicts"] else "action: no effect"


@pytest.mark.usefixtures("pod_integration")
@pytest.mark.parametrize("seed", SEEDS)
def test_fit_answers_and_previews_are_right_on_random_racks(kueue, seed, tmp_path, capsys):
    kueue.skip_before(0, 14, lacks="topology-aware scheduling by default")
    with ExitStack() as stack:
        sandboxes = [Sandbox(kueue.sandbox.kubernetes) for _ in range(SITES)]
        stack.callback(side_by_side, Sandbox.__exit__, sandboxes)
        chances = [random.Random(f"{seed}-{number}") for number in range(SITES)]
        sites = side_by_side(partial(start_site, kueue.queuedeck), sandboxes, chances)
        side_by_side(fill, sites)

        trials = {"fit": [], "action": []}
        workloads = come_to_rest(kueue, sites)
        for kind in ROUNDS:
            if kind == "cordon":
                side_by_side(RandomSite.cordon_a_node, sites)
                workloads = come_to_rest(kueue, sites)
            else:
                played = play_round(kueue, kind, sites, workloads)
                workloads = [trial.after for trial in played]
                trials[kind] += played
        side_by_side(partial(try_alone, trials=trials["fit"]), sites)

    total, right, misses = Counter(), Counter(), {"fit": [], "action": []}
    for kind, played in trials.items():
        for number, trial in enumerate(played):
            total[result_of(trial)] += 1
            if trial.is_right:
                right[result_of(trial)] += 1
            else:
                misses[kind].append(trial.describe(tmp_path / f"wrong-{kind}-{number}.json"))
    with capsys.disabled():
        print(f"\nSeed {seed}, by what Kueue did:")
        for result in sorted(total):
            print(f"  {result}: {right[result]} of {total[result]} right")
    assert total.keys() >= {"fit: starts", "fit: preempts", "fit: waits", "fit: never"}
    assert total.keys() >= {"action: starts", "action: starts and evicts"}
    for kind, played in trials.items():
        assert len(misses[kind]) <= (1 - MIN_SHARE_RIGHT) * len(played), misses[kind]
