"""Runs a seeded stream of short Jobs on the real Kueue, and records it with watches."""

import json
import random
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from threading import Thread

from kubernetes.dynamic.exceptions import ConflictError, NotFoundError

from tests.live.kueue.controller import BY_PRIORITY, GROUP, QUEUE, RECLAIMS, gpus, job_object
from tests.support.builders import GPU, condition

SECONDS = 90
_INDEX = "batch.kubernetes.io/job-completion-index"
_LASTING = 1000  # Pods that run for so many seconds outlast the stream.


class JobStream:
    """Submits and edits jobs by the clock, and stands in for a scheduler and the kubelets."""

    def __init__(self, kueue, seed):
        self._kueue, self._sandbox, self._random = kueue, kueue.sandbox, random.Random(seed)
        self._steps, self._pod_seconds, self._ready_from = [], {}, {}
        self._events, self._pods, self._started = [], {}, {}
        self._began = time.time()

    def record(self):
        """Return the recording, in the form that `WatchedCluster` reads."""
        self._make_queues()
        self._plan_random_jobs()
        self._plan_stories()
        kueue = self._kueue
        watched = (kueue.api, "Workload"), (kueue.api, "ClusterQueue"), ("v1", "Pod")
        watches = [Thread(target=self._watch, args=kind, daemon=True) for kind in watched]
        for watch in watches:
            watch.start()
        self._began = time.time()
        steps = sorted(self._steps, key=lambda step: step[0])
        while (second := time.time() - self._began) < SECONDS:
            while steps and steps[0][0] <= second:
                steps.pop(0)[1]()
            self._run_pods(second)
            time.sleep(0.2)
        for watch in watches:
            watch.join()
        fixed = (kueue.api, "ResourceFlavor"), (kueue.api, "LocalQueue"), ("v1", "Namespace")
        found = (self._sandbox.list_all(*kind) for kind in (*fixed, (kueue.api, "AdmissionCheck")))
        return {
            "began": self._began,
            "seconds": SECONDS,
            "objects": [_slim(item) for items in found for item in items if self._is_own(item)],
            "events": sorted(self._events, key=lambda event: event["second"]),
        }

    def _make_queues(self):
        kueue = self._kueue
        kueue.flavor("h100")
        kueue.check("check")
        for name in ("vision", "speech"):
            quotas = gpus(4), gpus(2, "h100")
            kueue.queue(name, *quotas, cohort="shared", preemption=RECLAIMS | BY_PRIORITY)
        for name in ("twice", "shrunk", "paused"):
            kueue.queue(name, gpus(4), preemption=BY_PRIORITY)
        for name in ("roomy", "drained", "slow"):
            kueue.queue(name, gpus(32))
        kueue.queue("full", gpus(1))
        kueue.queue("checked", gpus(8), check="check")

    def _plan_random_jobs(self):
        choose = self._random.choice
        for number in range(22):
            # The first team borrows at first, so that the second has to reclaim.
            team = "vision" if number < 6 else choose(["vision", "speech", "speech"])
            size, seconds = choose([1, 2, 2, 4]), self._random.randint(8, 22)
            self._job(1 + number * 3, f"job-{number}", team, [seconds], size, choose([1, 5, 9]))

    def _plan_stories(self):
        self._job(2, "preempted-twice", "twice", [22], 4, priority=1)
        self._job(12, "first-preemptor", "twice", [5], 4, priority=9)
        self._job(33, "second-preemptor", "twice", [5], 4, priority=9)
        self._job(2, "shrunk-and-preempted", "shrunk", [4, 8, 25, 25], priority=1)
        self._job(20, "large-preemptor", "shrunk", [6], 4, priority=9)
        self._job(2, "preempted-and-deactivated", "paused", [12], 4, priority=1)
        self._job(8, "long-preemptor", "paused", [30], 4, priority=9)
        self._at(27, self._set_active, "preempted-and-deactivated", False)
        self._at(35, self._set_active, "preempted-and-deactivated", True)
        self._job(3, "indexed", "roomy", [8, 16, 24, 32])
        self._job(4, "reactivated", "roomy", [25], 2)
        self._at(16, self._set_active, "reactivated", False)
        self._at(30, self._set_active, "reactivated", True)
        self._job(22, "deactivated", "roomy", [_LASTING], 2)
        self._at(38, self._set_active, "deactivated", False)
        self._job(5, "deleted-running", "roomy", [_LASTING], 3)
        self._at(36, self._sandbox.delete, "batch/v1", "Job", "deleted-running")
        self._job(6, "suspended", "roomy", [30])
        self._at(18, self._sandbox.patch, "batch/v1", "Job", "suspended", spec={"suspend": True})
        self._job(24, "failed", "roomy", [9])
        self._job(25, "lasting", "roomy", [_LASTING])
        self._job(1, "in-the-way", "full", [45])
        self._job(7, "deleted-waiting", "full", [5])
        self._at(28, self._sandbox.delete, "batch/v1", "Job", "deleted-waiting")
        self._job(8, "reactivated-waiting", "full", [6])
        self._at(19, self._set_active, "reactivated-waiting", False)
        self._at(32, self._set_active, "reactivated-waiting", True)
        self._job(3, "drained", "drained", [26], 2)
        self._at(21, self._set_stop_policy, "drained", "HoldAndDrain")
        self._at(34, self._set_stop_policy, "drained", "None")
        self._job(9, "slow-to-start", "slow", [10], 2)
        self._ready_from["slow-to-start"] = 42  # Under waitForPodsReady, it times out until then.
        self._job(4, "retried", "checked", [12], 2)
        self._at(14, self._answer_check, "retried", "Retry")
        self._at(31, self._answer_check, "retried", "Ready")
        self._job(5, "retried-running", "checked", [24], 2)
        self._at(13, self._answer_check, "retried-running", "Ready")
        self._at(26, self._answer_check, "retried-running", "Retry")
        self._at(41, self._answer_check, "retried-running", "Ready")
        self._job(10, "rejected", "checked", [5])
        self._at(23, self._answer_check, "rejected", "Rejected")

    def _at(self, second, function, *arguments, **options):
        self._steps.append((second, partial(function, *arguments, **options)))

    def _job(self, second, name, queue, pod_seconds, size=1, priority=None):
        """Plan an Indexed Job whose pods each have `size` GPUs, and run for these times."""
        labels = {QUEUE: queue}
        if priority:
            labels[f"{GROUP}/priority-class"] = self._kueue.priority_class(priority)
        job = job_object(
            name, labels, {GPU: size}, len(pod_seconds), terminationGracePeriodSeconds=0
        )
        job["spec"] |= {"completionMode": "Indexed", "backoffLimit": 0 if name == "failed" else 99}
        self._pod_seconds[name] = pod_seconds
        self._at(second, self._sandbox.create_object, job)

    def _set_active(self, job, is_active):
        name = self._kueue.workloads()[job]["metadata"]["name"]
        self._sandbox.patch(self._kueue.api, "Workload", name, spec={"active": is_active})

    def _set_stop_policy(self, queue, policy):
        name = self._kueue.unique(queue)
        self._sandbox.patch(self._kueue.api, "ClusterQueue", name, spec={"stopPolicy": policy})

    def _answer_check(self, job, state):
        workload = self._kueue.workloads()[job]
        (check,) = workload["status"]["admissionChecks"]
        status = {"admissionChecks": [check | {"state": state, "lastTransitionTime": _now()}]}
        name = workload["metadata"]["name"]
        self._sandbox.patch(self._kueue.api, "Workload", name, status=status)

    def _run_pods(self, second):
        for name, metadata in list(self._pods.items()):
            job = metadata["labels"]["job-name"]
            if metadata.get("deletionTimestamp") or second < self._ready_from.get(job, 0):
                continue
            seconds = self._pod_seconds[job][int(metadata["annotations"][_INDEX])]
            with suppress(NotFoundError, ConflictError):  # An eviction has just deleted it.
                if name not in self._started:
                    self._sandbox.bind(name, "no-such-node")
                    self._started[name] = _now(), second + seconds
                    self._report(name, "Running", running={"startedAt": self._started[name][0]})
                elif second >= self._started[name][1]:
                    started_at = self._started[name][0]
                    self._started[name] = started_at, _LASTING
                    ended = {"startedAt": started_at, "finishedAt": _now(), "exitCode": 0}
                    phase = "Failed" if job == "failed" else "Succeeded"
                    self._report(name, phase, terminated=ended)

    def _report(self, pod, phase, **state):
        is_ready = phase == "Running"
        container = {"name": "main", "image": "none", "imageID": "", "restartCount": 0}
        container |= {"ready": is_ready, "state": {"running": None} | state}
        conditions = [
            condition("PodScheduled", at=self._started[pod][0]),
            condition("Ready", is_ready, at=_now()),
        ]
        status = {"phase": phase, "conditions": conditions, "containerStatuses": [container]}
        self._sandbox.patch("v1", "Pod", pod, status=status)

    def _watch(self, version, kind):
        kubernetes = self._sandbox.kubernetes
        path = kubernetes.resources.get(api_version=version, kind=kind).path()
        query = [("watch", "true"), ("timeoutSeconds", SECONDS)]
        for line in kubernetes.request("get", path, query_params=query, serialize=False):
            event = json.loads(line)
            item, is_deleted = event["object"], event["type"] == "DELETED"
            if not self._is_own(item):
                continue
            second = round(time.time() - self._began, 3)
            self._events.append({"second": second, "type": event["type"], "object": _slim(item)})
            if kind == "Pod" and is_deleted:
                self._pods.pop(item["metadata"]["name"], None)
            elif kind == "Pod":
                self._pods[item["metadata"]["name"]] = item["metadata"]

    def _is_own(self, item):
        metadata = item["metadata"]
        return metadata.get("namespace", metadata["name"]).startswith(self._sandbox.namespace)


def _now():
    return f"{datetime.now(UTC):%FT%TZ}"


def _slim(item):
    item["metadata"].pop("managedFields", None)
    return item
