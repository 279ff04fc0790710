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

from tests.live.kueue.controller import Kueue, is_stopping, scheduling_status
from tests.live.kueue.random_racks import PRIORITIES, RandomSite
from tests.live.sandbox import Sandbox, at_rest, side_by_side
from tests.support.builders import GPU
from tests.support.processes import until

SEEDS = range(int(os.environ.get("FIRST_SEED", "0")), int(os.environ.get("SEEDS", "1")))
SITES, EARLIER_JOBS = 16, 5
ROUNDS = ["fit"] * 4 + ["action", "fit"] * 4 + ["action"]
MIN_SHARE_RIGHT = 0.95


@dataclass
class RackTrial:
    site: RandomSite
    question: dict  # A job's manifest, or an action.
    answer: dict
    before: dict  # These are the site's Workloads, by job.
    foreseen: dict
    happened: dict = field(default_factory=dict)
    after: dict = field(default_factory=dict)

    @property
    def job(self):
        return self.question["metadata"]["name"]

    def describe(self, path):
        nodes = [self.site.sandbox.get("v1", "Node", name) for name in self.site.nodes]
        facts = {name: value for name, value in vars(self).items() if name != "site"}
        path.write_text(json.dumps(facts | {"nodes": nodes}, indent=1, default=sorted))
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

    at_rest(statuses, pause=0.5)
    kueue.queuedeck.catch_up()
    return side_by_side(lambda site: site.kueue.workloads(), sites)


def submit(site, manifest):
    site.sandbox.create_object(manifest)
    until(lambda: manifest["metadata"]["name"] in site.kueue.workloads())


def fill(site):
    for _ in range(EARLIER_JOBS):
        submit(site, site.any_job(PRIORITIES[:2]))


def ask_about_a_job(site, workloads):
    manifest = site.any_job()
    answer = site.kueue.fit(manifest)
    victims = answer["victims"]["named"] if answer["victims"] else ()
    has_started = answer["outcome"] in ("starts", "preempts")
    foreseen = {
        "outcome": answer["outcome"],
        "victims": {victim["workload"]["job"]["name"] for victim in victims},
        "pods": answer["pods_now"] if has_started else 0,
    }
    return RackTrial(site, manifest, answer, workloads, foreseen)


def judge_job(trial):
    """Note what became of the job. Until it is tried alone, `never` counts as `waits`."""
    workload = trial.after[trial.job]
    uid, admission = workload["metadata"]["uid"], workload.get("status", {}).get("admission")
    victims = {
        job
        for job in evicted_in(trial)
        if uid in json.dumps(trial.after[job]["status"]["conditions"])
    }
    if admission:
        outcome = "preempts" if victims else "starts"
    else:
        outcome = "never" if trial.foreseen["outcome"] == "never" else "waits"
    pods = admission["podSetAssignments"][0]["count"] if admission else 0
    trial.happened = {"outcome": outcome, "victims": victims, "pods": pods}


def evicted_in(trial):
    return {
        job
        for job, workload in trial.before.items()
        if scheduling_status(trial.after[job]).evictions > scheduling_status(workload).evictions
        and scheduling_status(workload).state == "admitted"
    }


def any_action(site, workloads):
    """Return a row of Queuedeck's, an action, and its fields."""
    chance, kueue = site.chance, site.kueue
    by_state = {"admitted": [], "pending": [], "inactive": []}
    for job in sorted(workloads):
        by_state[scheduling_status(workloads[job]).state].append(job)
    queues = {name: kueue.our_queue(name) for name in site.queues}
    if stopped := [row for row in queues.values() if row["state"] != "active"]:
        return stopped[0], "resume", {}
    action = chance.choice(["set-quota", "set-priority", "deactivate", "reactivate", "drain"])
    state = {"set-priority": "pending", "deactivate": "admitted", "reactivate": "inactive"}.get(
        action
    )
    if jobs := by_state.get(state):
        row = kueue.our_jobs()[chance.choice(jobs)]
        if action != "set-priority":
            return row, action, {}
        return row, action, {"priority_class": site.highest_priority_class}
    row = queues[chance.choice(site.queues)]
    if action == "drain":
        return row, action, {}
    flavor = kueue.unique(chance.choice(list(site.flavors)))
    return (
        row,
        "set-quota",
        {"flavor": flavor, "resource": GPU, "nominal": str(site.any_quota() * 2)},
    )


def ask_about_an_action(site, workloads):
    row, action, fields = any_action(site, workloads)
    preview = site.kueue.queuedeck.preview(row, action, **fields)["preview"]
    foreseen = site.kueue.foreseen(preview)
    del foreseen["releases"]
    return RackTrial(site, {"row": row, "action": action, **fields}, preview, workloads, foreseen)


def run_action(trial):
    queuedeck = trial.site.kueue.queuedeck
    _, entry = queuedeck.act(**trial.question)
    assert queuedeck.outcome(entry) == "succeeded"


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
        is_about_quota = trial.answer["cause"] == "exceeds-maximum"
        if trial.site is not site or trial.happened["pods"] or is_about_quota:
            continue
        submit(site, trial.question)

        def has_started(job=trial.job):
            return scheduling_status(site.kueue.workloads()[job]).state == "admitted"

        until(lambda job=trial.job: has_started() or site.kueue.message(job))
        trial.happened["outcome"] = "waits" if has_started() or at_rest(has_started) else "never"
        site.remove(trial.job)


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
            if kind == "fit":
                played = side_by_side(ask_about_a_job, sites, workloads)
                side_by_side(lambda trial: submit(trial.site, trial.question), played)
            else:
                played = list(map(ask_about_an_action, sites, workloads))
                side_by_side(run_action, played)
            workloads = come_to_rest(kueue, sites)
            for trial, after in zip(played, workloads, strict=True):
                trial.after = after
                (judge_job if kind == "fit" else judge_action)(trial)
            trials[kind] += played
        side_by_side(partial(try_alone, trials=trials["fit"]), sites)
        wrong = {
            kind: [
                trial.describe(tmp_path / f"wrong-{kind}-{number}.json")
                for number, trial in enumerate(played)
                if trial.foreseen != trial.happened
            ]
            for kind, played in trials.items()
        }

    outcomes = Counter(trial.foreseen["outcome"] for trial in trials["fit"])
    with_effects = sum(any(trial.happened.values()) for trial in trials["action"])
    with capsys.disabled():
        print(f"\nSeed {seed}: {len(wrong['fit'])} wrong of the fit answers {dict(outcomes)}")
        print(f"{len(wrong['action'])} wrong of {len(trials['action'])} previews")
        print(f"{with_effects} of those actions started or evicted a job")
    assert outcomes.keys() >= {"starts", "preempts", "waits", "never"}
    for kind, played in trials.items():
        assert len(wrong[kind]) <= (1 - MIN_SHARE_RIGHT) * len(played), wrong[kind]
