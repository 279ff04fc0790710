"""Gives work to the real Volcano, and reads what it did. Names are short, as a test says them."""

from typing import NamedTuple

import pytest
import yaml
from kubernetes.utils import parse_quantity

from tests.live.sandbox import at_rest
from tests.support.processes import until
from tests.support.volcano import BATCH, SCHEDULING

GROUP_NAME = "scheduling.k8s.io/group-name"
_FORWARD = {("pending", "reserved"), ("pending", "admitted"), ("reserved", "admitted")}
_STATES = {
    "Pending": "pending",
    "Inqueue": "reserved",
    "Running": "admitted",
    "Unknown": "admitted",
    "Completed": "finished",
    "Aborted": "inactive",
}
_LACKS = {
    "allocated": "before v1.7, a Queue does not say what it holds",
    "tree": "before v1.11, a Queue has no parent",
    "proportion": "the scheduler does not run the proportion plugin",
    "capacity": "the scheduler does not run the capacity plugin",
    "hierarchy": "the scheduler does not enforce the tree",
    "reclaim": "the scheduler does not reclaim",
}


class JobStatus(NamedTuple):
    state: str
    placed: frozenset = frozenset()  # The UIDs of its unfinished pods on nodes.


def effects(starts=(), evicts=()):
    return {"starts": set(starts), "evicts": set(evicts)}


def foretold(preview):
    """Return a preview's effects. As in `changes_between`, getting to be Inqueue is a start."""
    return effects([*preview["starts"], *preview["unplaced"]], preview["evicts"])


def changes_between(before, after):
    found = effects()
    for job, now in after.items():
        was = before.get(job, JobStatus("pending"))
        if (was.state, now.state) in _FORWARD:
            found["starts"].add(job)
        elif was.placed - now.placed and now.state != "finished":
            found["evicts"].add(job)
    return found


class Volcano:
    """Its GPUs are a resource that only this test's nodes offer, so no other node matters."""

    def __init__(self, sandbox, queuedeck):
        self.sandbox, self.queuedeck, self.namespace = sandbox, queuedeck, sandbox.namespace
        self.unique = sandbox.unique
        self.gpu = f"queuedeck.test/{self.namespace}"
        self.features = self._features()
        self.entry = None  # In the audit trail, of the last action.
        self._priorities = set()

    def needs(self, *features):
        for feature in features:
            if feature not in self.features:
                pytest.skip(_LACKS[feature])

    def nodes(self, *gpus):
        for number, count in enumerate(gpus):
            offered = {"cpu": "64", "memory": "256Gi", "pods": "110", self.gpu: str(count)}
            ready = {"type": "Ready", "status": "True"}
            self.sandbox.create(
                "v1",
                "Node",
                self.unique(f"node-{number}"),
                spec={"taints": [{"key": self.gpu, "effect": "NoSchedule"}]},
                status={"capacity": offered, "allocatable": offered, "conditions": [ready]},
            )

    def queue(self, name, capability=None, deserved=None, guarantee=None, parent=None, **spec):
        amounts = {"capability": capability, "deserved": deserved}
        spec |= {field: {self.gpu: gpus} for field, gpus in amounts.items() if gpus is not None}
        spec |= {"guarantee": {"resource": {self.gpu: guarantee}}} if guarantee else {}
        spec |= {"parent": self.unique(parent)} if parent else {}
        self.queue_with(name, **spec)

    def queue_with(self, name, **spec):
        self.sandbox.create(SCHEDULING, "Queue", self.unique(name), spec={"weight": 1} | spec)
        until(lambda: self.status(name).get("state") == "Open")

    def priority_class(self, value):
        name = self.unique(f"p{value}")
        if value not in self._priorities:
            self._priorities.add(value)
            self.sandbox.create("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
        return name

    def submit(self, name, queue, gpus=1, pods=1, needs=None, priority=None, pod=None, **spec):
        """Create a vcjob, and wait for its PodGroup."""
        task = {"name": "main", "replicas": pods, "minAvailable": needs or pods}
        task["template"] = {"spec": self.pod_spec(gpus) | (pod or {})}
        spec |= {"queue": self.unique(queue), "minAvailable": needs or pods, "tasks": [task]}
        spec |= {"priorityClassName": self.priority_class(priority)} if priority else {}
        self.sandbox.create(BATCH, "Job", name, spec=spec)
        until(lambda: name in self.groups())

    def start(self, name, queue, gpus=1, pods=1, **options):
        self.submit(name, queue, gpus, pods, **options)
        until(lambda: len(self.scheduling_statuses()[name].placed) == pods)
        until(lambda: self.scheduling_statuses()[name].state == "admitted")

    def pod_spec(self, gpus, requests_gpus=True):
        requests = {"cpu": "100m"} | ({self.gpu: gpus} if requests_gpus else {})
        resources = {"requests": requests, "limits": {self.gpu: gpus}}
        return {
            "containers": [{"name": "main", "image": "none", "resources": resources}],
            "schedulerName": "volcano",
            "restartPolicy": "Never",
            # No kubelet reports that a node is ready, or that a pod has stopped.
            "tolerations": [{"operator": "Exists"}],
            "terminationGracePeriodSeconds": 0,
        }

    def finish(self, job, pods=None):
        """Report all of the job's pods, or the first few, as finished, as a kubelet would."""
        for pod in self._pods(self.sandbox.list("v1", "Pod"), self.groups()[job])[:pods]:
            self.sandbox.patch("v1", "Pod", pod["metadata"]["name"], status={"phase": "Succeeded"})

    def groups(self):
        """Return the PodGroups by the name of their owner, or else by their own."""
        return {
            group["metadata"].get("ownerReferences", [group["metadata"]])[0]["name"]: group
            for group in self.sandbox.list(SCHEDULING, "PodGroup")
        }

    def scheduling_statuses(self):
        """Return each job's status. Also report pods on nodes as running, as a kubelet would."""
        pods = [pod for pod in self.sandbox.list("v1", "Pod") if _is_placed(pod)]
        for pod in pods:
            if pod["status"]["phase"] == "Pending":
                self.sandbox.patch(
                    "v1", "Pod", pod["metadata"]["name"], status={"phase": "Running"}
                )
        found = {
            job: JobStatus(
                _STATES[group.get("status", {}).get("phase", "Pending")],
                frozenset(pod["metadata"]["uid"] for pod in self._pods(pods, group)),
            )
            for job, group in self.groups().items()
        }
        for job in self.sandbox.list(BATCH, "Job"):
            phase = job.get("status", {}).get("state", {}).get("phase")
            if phase in ("Completed", "Aborted"):
                found[job["metadata"]["name"]] = JobStatus(_STATES[phase])
        return found

    def rest(self):
        """Return each job's state, once Volcano has come to rest and Queuedeck has read that."""
        scheduling_statuses = at_rest(self.scheduling_statuses)
        self.queuedeck.catch_up()
        return {job: status.state for job, status in scheduling_statuses.items()}

    def changes_since(self, before):
        """Return what Volcano has done, in the terms of a preview."""
        self.rest()
        return changes_between(before, self.scheduling_statuses())

    def act(self, row, action, **fields):
        """Return what Volcano did after the action, having checked that the preview said so."""
        before = self.scheduling_statuses()
        jobs = {f"{self.namespace}/{ours['name']}": job for job, ours in self.our_jobs().items()}
        preview, self.entry = self.queuedeck.act(row, action, **fields)
        assert self.queuedeck.outcome(self.entry) == "succeeded"
        happened = self.changes_since(before)
        told = foretold(preview)
        assert {effect: {jobs[name] for name in told[effect]} for effect in told} == happened
        assert not preview["releases"]
        return happened

    def said(self, job):
        """Return all that Volcano has said of the job's wait, in conditions and events."""
        group = self.groups()[job]
        events = self.sandbox.list("v1", "Event")
        pods = self._pods(self.sandbox.list("v1", "Pod"), group)
        names = job, *map(_name, (group, *pods))
        own = [event for event in events if event["involvedObject"]["name"] in names]
        conditions = group.get("status", {}).get("conditions", ())
        return "\n".join(report.get("message", "") for report in (*conditions, *own))

    def spec(self, queue):
        return self.sandbox.get(SCHEDULING, "Queue", self.unique(queue))["spec"]

    def status(self, queue):
        return self.sandbox.get(SCHEDULING, "Queue", self.unique(queue)).get("status", {})

    def gpus_in(self, amounts):
        return parse_quantity(amounts.get(self.gpu, 0))

    def our_queue(self, name):
        return self.queuedeck.row("cluster-queues", name=self.unique(name))

    def our_parent(self, name):
        return self.queuedeck.row("cohorts", name=self.unique(name))

    def our_gpus(self, row):
        return next(quota for quota in row["quotas"] if quota["resource"] == self.gpu)

    def our_jobs(self):
        return self.queuedeck.jobs(self.namespace)

    def our_causes(self):
        return {job: row["cause"] for job, row in self.our_jobs().items() if row["cause"]}

    def _pods(self, pods, group):
        return [
            pod
            for pod in pods
            if pod["metadata"].get("annotations", {}).get(GROUP_NAME) == _name(group)
        ]

    def _features(self):
        maps = self.sandbox.kubernetes.resources.get(api_version="v1", kind="ConfigMap")
        data = maps.get("volcano-scheduler-configmap", "volcano-system").to_dict()["data"]
        config = yaml.safe_load(data["volcano-scheduler.conf"])
        plugins = [plugin for tier in config["tiers"] for plugin in tier["plugins"]]
        definition = self.sandbox.get(
            "apiextensions.k8s.io/v1", "CustomResourceDefinition", "queues.scheduling.volcano.sh"
        )
        fields = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        has = {
            "allocated": "allocated" in fields["status"]["properties"],
            "tree": bool(self.sandbox.get(SCHEDULING, "Queue", "root")),
            "hierarchy": any(plugin.get("enableHierarchy") for plugin in plugins),
            "reclaim": "reclaim" in config["actions"],
        }
        return {plugin["name"] for plugin in plugins} | {name for name in has if has[name]}


def _name(of):
    return of["metadata"]["name"]


def _is_placed(pod):
    return pod["spec"].get("nodeName") and pod["status"]["phase"] in ("Pending", "Running")
