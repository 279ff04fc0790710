"""Fills seeded random nodes with jobs, and compares previews and fit checks with what Volcano does.

In each round a job arrives, and an action lets it reclaim or preempt. With RECORD=FOLDER, each
question is saved there with the cluster's objects and with what then happened."""

import gzip
import json
import os
import time
from collections import Counter
from pathlib import Path
from random import Random

from tests.live.sandbox import Sandbox, at_rest
from tests.live.volcano.controller import Volcano, changes_between, foretold
from tests.support.processes import until
from tests.support.volcano import BATCH, SCHEDULING

SEEDS = range(int(os.environ.get("FIRST_SEED", "0")), int(os.environ.get("SEEDS", "4")))
ROUNDS = 8
QUEUES = ("a", "b", "c")
PRIORITIES = (None, None, 1, 5)
_UNREADY = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class RandomCluster:
    """Plays one seed. `trials` gets each question, with our answer and with what happened."""

    def __init__(self, volcano, seed):
        self.volcano, self.sandbox, self.random = volcano, volcano.sandbox, Random(seed)
        self.gpus = [self.random.choice((4, 8, 8)) for _ in range(self.random.randint(2, 5))]
        self.nodes = [volcano.unique(f"node-{number}") for number in range(len(self.gpus))]
        self.trials, self.jobs, self.statuses = [], 0, {}

    def fill(self):
        """Make the nodes, other schedulers' pods and the queues, of which two fill the nodes."""
        volcano, random = self.volcano, self.random
        volcano.nodes(*self.gpus)
        free = sum(self.gpus)
        for number, node in enumerate(self.nodes):
            if random.random() < 0.35:
                gpus = random.choice((0, 1, 2))
                spec = self._pod_spec(gpus, random.choice((4, 16, 40)))
                spec |= {"nodeName": node, "schedulerName": "default-scheduler"}
                self.sandbox.create("v1", "Pod", f"foreign-{number}", spec=spec)
                free -= gpus
        for name in QUEUES:
            deserved = random.randint(1, sum(self.gpus) // 2)
            has_deserved = "capacity" in volcano.features
            volcano.queue(name, deserved=deserved if has_deserved else None)
        while free > 1:
            job = self._new_job(random.choice("aab"), random.choice(PRIORITIES), most=free)
            self._submit(job)
            (task,) = job["spec"]["tasks"]
            free -= task["replicas"] * self._gpus_of(task)
            time.sleep(1)  # Volcano orders victims by the second of their creation.
        self._rest()
        self._withdraw_waiting()
        if random.random() < 0.4:
            taints = [{"key": key, "effect": "NoSchedule"} for key in (volcano.gpu, "repair")]
            spec = random.choice([{"unschedulable": True}, {"taints": taints}])
            self.sandbox.patch("v1", "Node", random.choice(self.nodes), spec=spec)

    def play_round(self):
        volcano, random = self.volcano, self.random
        queue = random.choice(QUEUES)
        if random.random() < 0.6:
            volcano.queuedeck.act(volcano.our_queue(queue), "pause")
            for _ in range(random.choice((1, 1, 2))):
                self._submit(self._new_job(queue, random.choice((None, 5, 10))))
            self.statuses = volcano.scheduling_statuses()
            self._try_action({"queue": queue}, "resume")
        elif waiting := self._try_fit(self._new_job(queue, random.choice(PRIORITIES))):
            if random.random() < 0.5:
                fields = {"priority_class": volcano.priority_class(20)}
                self._try_action({"job": waiting}, "set-priority", **fields)
            elif "capacity" in volcano.features:
                fields = {"resource": volcano.gpu, "deserved": str(sum(self.gpus) - self.jobs % 4)}
                self._try_action({"queue": queue}, "set-quota", **fields)
            else:
                self._try_action({"queue": queue}, "set-quota", weight=str(self.jobs))
        if random.random() < 0.7:
            self._withdraw_waiting()

    def _try_fit(self, job):
        """Ask the fit check, submit the job, and return its name if it waits."""
        volcano, name = self.volcano, job["metadata"]["name"]
        before, objects = self._read_at_rest()
        answer = volcano.queuedeck.fit(manifest=json.dumps(job))
        self._submit(job)
        happened, outcome = changes_between(before, self._rest()), "waits"
        if self.statuses[name].state == "admitted":
            outcome = "preempts" if happened["evicts"] else "starts"
        told = answer["outcome"].replace("never", "waits")
        self.trials.append({"objects": objects, "fit": job, "told": told, "happened": outcome})
        return name if outcome == "waits" else None

    def _try_action(self, target, action, **fields):
        volcano = self.volcano
        before, objects = self._read_at_rest()
        row = volcano.our_jobs()[target["job"]] if "job" in target else None
        row = row or volcano.our_queue(target["queue"])
        if volcano.queuedeck.ask(row, action, dry_run=True, **fields).status != 200:
            return  # The value is set already.
        preview, _ = volcano.queuedeck.act(row, action, **fields)
        changes = changes_between(before, self._rest())
        happened = {effect: sorted(jobs) for effect, jobs in changes.items()}
        told = {
            effect: sorted(name.split("/")[1] for name in names)
            for effect, names in foretold(preview).items()
        }
        question = {"target": target, "action": action, "fields": fields}
        self.trials.append({"objects": objects, **question, "told": told, "happened": happened})

    def _rest(self):
        """Wait until no job changes. Volcano can evict the same pods for ever, which raises."""
        self.statuses = at_rest(self.volcano.scheduling_statuses, pause=0.5, seconds=20)
        return self.statuses

    def _read_at_rest(self):
        """Return the jobs' statuses and the objects, once Queuedeck has read them."""
        self.volcano.queuedeck.catch_up()
        while self.volcano.scheduling_statuses() != self.statuses:
            self._rest()
            self.volcano.queuedeck.catch_up()
        return self.statuses, self._objects()

    def _new_job(self, queue, priority, most=8):
        random, volcano = self.random, self.volcano
        self.jobs += 1
        gpus = random.choice([size for size in (1, 2, 2, 4) if size <= most])
        pods = min(random.choice((1, 1, 2, 3)), min(most, 8) // gpus)
        needs = random.choice((pods, pods, 1))
        template = {"spec": self._pod_spec(gpus, random.choice((1, 4, 8)))}
        if random.random() < 0.1:
            template["metadata"] = {"annotations": {"volcano.sh/preemptable": "false"}}
        task = {"name": "main", "replicas": pods, "minAvailable": needs, "template": template}
        spec = {"queue": volcano.unique(queue), "minAvailable": needs, "tasks": [task]}
        spec |= {"priorityClassName": volcano.priority_class(priority)} if priority else {}
        metadata = {"name": f"job-{self.jobs}", "namespace": volcano.namespace}
        return {"apiVersion": BATCH, "kind": "Job", "metadata": metadata, "spec": spec}

    def _pod_spec(self, gpus, cpus):
        spec = self.volcano.pod_spec(gpus)
        spec["containers"][0]["resources"]["requests"] |= {"cpu": cpus, "memory": f"{cpus * 2}Gi"}
        keys = self.volcano.gpu, *_UNREADY
        return spec | {"tolerations": [{"key": key, "operator": "Exists"} for key in keys]}

    def _gpus_of(self, task):
        return task["template"]["spec"]["containers"][0]["resources"]["limits"][self.volcano.gpu]

    def _submit(self, job):
        self.sandbox.create_object(job)
        until(lambda: job["metadata"]["name"] in self.volcano.groups())

    def _withdraw_waiting(self):
        for name, status in list(self.statuses.items()):
            if status.state != "admitted":
                self.withdraw(name)

    def withdraw(self, name):
        self.sandbox.delete(BATCH, "Job", name)
        self.statuses.pop(name, None)

    def _objects(self):
        """Return what a dump of the cluster would have, if it is to be recorded."""
        if "RECORD" not in os.environ:
            return []
        sandbox, system = self.sandbox, "volcano-system"
        objects = [
            sandbox.get("v1", "ConfigMap", "volcano-scheduler-configmap", system),
            sandbox.get("apps/v1", "Deployment", "volcano-scheduler", system),
        ]
        for version, kinds in {
            "v1": ("Node", "Pod"),
            "scheduling.k8s.io/v1": ("PriorityClass",),
            SCHEDULING: ("Queue", "PodGroup"),
            BATCH: ("Job",),
        }.items():
            for kind in kinds:
                identity = {"apiVersion": version, "kind": kind}
                objects += [identity | item for item in sandbox.list(version, kind)]
        for manifest in objects:
            manifest["metadata"].pop("managedFields", None)
        return objects


def play(volcano, seed):
    """Return the seed's trials, and how often Volcano did not come to rest."""
    with Sandbox(volcano.sandbox.kubernetes) as sandbox:
        cluster, restless = RandomCluster(Volcano(sandbox, volcano.queuedeck), seed), 0
        for step in (cluster.fill, *[cluster.play_round] * ROUNDS):
            try:
                step()
            except RuntimeError:
                restless += 1
                if step == cluster.fill or restless > 1:
                    break
                cluster.withdraw(f"job-{cluster.jobs}")
        for name in cluster.volcano.groups():
            sandbox.delete(BATCH, "Job", name)
    for number, trial in enumerate(cluster.trials if "RECORD" in os.environ else ()):
        file = Path(os.environ["RECORD"], f"{seed}-{number}.json.gz")
        file.write_bytes(gzip.compress(json.dumps(trial).encode()))
    return cluster.trials, restless


def test_previews_name_the_jobs_that_volcano_evicts(volcano, capsys):
    volcano.needs("reclaim")
    counts = Counter()
    for seed in SEEDS:
        trials, restless = play(volcano, seed)
        counts["rounds that did not come to rest"] += restless
        for trial in trials:
            told, happened = trial["told"], trial["happened"]
            if "fit" in trial:
                counts[f"fit told {told}, happened {happened}"] += 1
                continue
            counts["actions"] += 1
            for effect in ("starts", "evicts"):
                counts[f"{effect} told"] += len(told[effect])
                counts[f"{effect} happened"] += len(happened[effect])
                counts[f"{effect} both"] += len(set(told[effect]) & set(happened[effect]))

    with capsys.disabled():
        print("", *(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")
    assert counts["evicts happened"] > 0
    # Chance decides some victims, so a short run gets more leeway than a long one needs.
    assert counts["evicts both"] >= 0.7 * max(counts["evicts told"], counts["evicts happened"])
