"""Gives work to the real Kueue, and reads what it did. A test uses short names."""

import json
import re
from typing import NamedTuple

from kubernetes.utils import parse_quantity

from tests.live.sandbox import LABEL, at_rest
from tests.support.builders import API, GPU, condition
from tests.support.processes import until

VISIBILITY = "/apis/visibility.kueue.x-k8s.io/v1beta2"
RECLAIMS = {"reclaimWithinCohort": "Any"}
BY_PRIORITY = {"withinClusterQueue": "LowerPriority"}


class JobStatus(NamedTuple):
    state: str
    evictions: int


def gpus(nominal, flavor="a100", borrow=None, lend=None):
    limits = {"borrowingLimit": borrow, "lendingLimit": lend}
    given = {name: limit for name, limit in limits.items() if limit is not None}
    return flavor, {"name": GPU, "nominalQuota": nominal, **given}


def effects(starts=(), evicts=(), releases=()):
    return {"starts": set(starts), "evicts": set(evicts), "releases": set(releases)}


class Kueue:
    def __init__(self, sandbox, queuedeck):
        self.sandbox, self.queuedeck, self.namespace = sandbox, queuedeck, sandbox.namespace
        self.unique = sandbox.unique
        self._priorities = set()
        self.flavor("a100")

    def flavor(self, name, **spec):
        self.sandbox.create(API, "ResourceFlavor", self.unique(name), spec=spec)

    def cohort(self, name, *quotas, parent=None):
        spec = self._quotas(quotas) | ({"parentName": self.unique(parent)} if parent else {})
        self.sandbox.create(API, "Cohort", self.unique(name), spec=spec)

    def queue(self, name, *quotas, cohort=None, check=None, **spec):
        """Create a ClusterQueue, and a LocalQueue of the same short name."""
        spec = {"namespaceSelector": {"matchLabels": {LABEL: self.namespace}}} | spec
        spec |= self._quotas(quotas) | ({"cohortName": self.unique(cohort)} if cohort else {})
        if check:
            spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": self.unique(check)}]}
        self.sandbox.create(API, "ClusterQueue", self.unique(name), spec=spec)
        self.local_queue(name, name)

    def local_queue(self, name, cluster_queue, **spec):
        spec["clusterQueue"] = self.unique(cluster_queue)
        self.sandbox.create(API, "LocalQueue", name, spec=spec)

    def check(self, name):
        """Create an active admission check that no controller ever answers."""
        name = self.unique(name)
        self.sandbox.create(API, "AdmissionCheck", name, spec={"controllerName": "test/nobody"})
        self.sandbox.patch(
            API, "AdmissionCheck", name, status={"conditions": [condition("Active")]}
        )

    def priority_class(self, value):
        name = self.unique(f"p{value}")
        if value not in self._priorities:
            self._priorities.add(value)
            self.sandbox.create(API, "WorkloadPriorityClass", name, value=value)
        return name

    def submit(self, name, queue, gpus=1, pods=1, priority=None, requests=None, **pod):
        """Create a Job and wait for its Workload. No scheduler takes its pods, so none runs."""
        labels = {"kueue.x-k8s.io/queue-name": queue}
        if priority is not None:
            labels["kueue.x-k8s.io/priority-class"] = self.priority_class(priority)
        self.create_job(name, labels, requests or {GPU: gpus}, pods, **pod)
        until(lambda: name in self.workloads())

    def start(self, name, queue, gpus=1, **options):
        self.submit(name, queue, gpus, **options)
        until(lambda: _holds(self.workloads()[name], "QuotaReserved"))

    def create_job(self, name, labels, requests, pods=1, **pod):
        container = {"name": "main", "image": "none", "resources": {"limits": requests}}
        pod |= {"containers": [container], "restartPolicy": "Never", "schedulerName": "nobody"}
        spec = {"parallelism": pods, "completions": pods, "template": {"spec": pod}}
        self.sandbox.create("batch/v1", "Job", name, labels, spec=spec)

    def finish(self, job, pods=None):
        """Report all of the job's pods, or the first few, as finished, as a kubelet would."""
        for pod in until(lambda: self.pods(job))[:pods]:
            self.sandbox.patch("v1", "Pod", pod, status={"phase": "Succeeded"})

    def pods(self, job):
        pods = [pod["metadata"] for pod in self.sandbox.list("v1", "Pod")]
        return [pod["name"] for pod in pods if pod["labels"].get("job-name") == job]

    def workloads(self):
        found = self.sandbox.list(API, "Workload")
        return {workload["metadata"]["ownerReferences"][0]["name"]: workload for workload in found}

    def rest(self):
        """Return each job's status, once Kueue has come to rest and Queuedeck has read that."""
        scheduling_statuses = at_rest(self._scheduling_statuses)
        self.queuedeck.catch_up()
        return scheduling_statuses

    def _scheduling_statuses(self):
        workloads = self.workloads()
        if any(
            _holds(workload, "Evicted") and _holds(workload, "Admitted")
            for workload in workloads.values()
        ):
            return None
        return {job: _scheduling_status(workload) for job, workload in workloads.items()}

    def changes_since(self, before):
        """Return what Kueue has done, in the terms of a preview."""
        found = effects()
        for job, now in self.rest().items():
            was = before.get(job, JobStatus("pending", 0))
            has_quota = now.state in ("reserved", "admitted")
            is_put_out = now.evictions > was.evictions or now.state in ("pending", "inactive")
            if was.state in ("pending", "inactive") and has_quota:
                found["starts"].add(job)
            elif was.state in ("admitted", "reserved") and is_put_out:
                found["evicts" if was.state == "admitted" else "releases"].add(job)
        return found

    def foreseen(self, preview):
        jobs = {
            f"{self.namespace}/{workload['metadata']['name']}": job
            for job, workload in self.workloads().items()
        }
        return {effect: {jobs[name] for name in preview[effect]} for effect in effects()}

    def act(self, row, action, **fields):
        """Return what Kueue did after the action, having checked that the preview said so."""
        before = self._scheduling_statuses()
        preview, entry = self.queuedeck.act(row, action, **fields)
        assert self.queuedeck.outcome(entry) == "succeeded"
        happened = self.changes_since(before)
        assert self.foreseen(preview) == happened
        return happened

    def positions(self, queue):
        """Return each job's positions in its ClusterQueue and LocalQueue, counted from 1."""
        path = f"{VISIBILITY}/clusterqueues/{self.unique(queue)}/pendingworkloads"
        answer = json.loads(self.sandbox.kubernetes.request("get", path, serialize=False).data)
        return {
            pending["metadata"]["ownerReferences"][0]["name"]: (
                pending["positionInClusterQueue"] + 1,
                pending["positionInLocalQueue"] + 1,
            )
            for pending in answer["items"] or ()
        }

    def message(self, job):
        """Return Kueue's message on why the job waits."""
        return _conditions(self.workloads()[job]).get("QuotaReserved", {}).get("message", "")

    def spec(self, queue):
        return self.sandbox.get(API, "ClusterQueue", self.unique(queue))["spec"]

    def nominal(self, queue):
        (flavor,) = self.spec(queue)["resourceGroups"][0]["flavors"]
        return parse_quantity(flavor["resources"][0]["nominalQuota"])

    def reported(self, queue):
        """Return the total and borrowed amounts in the status, by flavor and resource."""
        status = self.sandbox.get(API, "ClusterQueue", self.unique(queue))["status"]
        return {
            (flavor["name"], usage["name"]): (
                parse_quantity(usage["total"]),
                parse_quantity(usage["borrowed"]),
            )
            for flavor in status["flavorsReservation"]
            for usage in flavor["resources"]
        }

    def measure(self, queue):
        """Measure available and maximum, from Kueue's answers to jobs that are then withdrawn."""
        maximum = int(re.search(r"maximum capacity \((\d+)\)", self._answer(queue, 999))[1])
        short = maximum and re.search(r"(\d+) more needed", self._answer(queue, maximum))
        return maximum - int(short[1] if short else 0), maximum

    def _answer(self, queue, gpus):
        self.submit("probe", queue, gpus)
        message = until(lambda: self.message("probe"))
        self.sandbox.delete("batch/v1", "Job", "probe")
        until(lambda: "probe" not in self.workloads())
        return message

    def our_queue(self, name):
        return self.queuedeck.row("cluster-queues", name=self.unique(name))

    def our_local_queue(self, name):
        return self.queuedeck.row("local-queues", namespace=self.namespace, name=name)

    def our_cohort(self, name):
        return self.queuedeck.row("cohorts", name=self.unique(name))

    def our_jobs(self):
        return self.queuedeck.jobs(self.namespace)

    def _quotas(self, quotas):
        flavors = [{"name": self.unique(flavor), "resources": [quota]} for flavor, quota in quotas]
        return {
            "resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}] if quotas else []
        }


def _conditions(workload):
    return {
        condition["type"]: condition
        for condition in workload.get("status", {}).get("conditions", ())
    }


def _holds(workload, kind):
    return _conditions(workload).get(kind, {}).get("status") == "True"


def _scheduling_status(workload):
    states = {"Finished": "finished", "Admitted": "admitted", "QuotaReserved": "reserved"}
    waiting = "pending" if workload["spec"].get("active", True) else "inactive"
    evictions = workload.get("status", {}).get("schedulingStats", {}).get("evictions", ())
    return JobStatus(
        next((state for kind, state in states.items() if _holds(workload, kind)), waiting),
        sum(eviction["count"] for eviction in evictions),
    )
