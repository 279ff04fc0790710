"""Gives work to the real Kueue, and reads what it did. A test uses short names."""

import json
import re
from functools import cache, cached_property
from typing import NamedTuple

import pytest
import yaml
from kubernetes.utils import parse_quantity

from tests.live.sandbox import LABEL, Sandbox, at_rest
from tests.support.builders import GPU, condition
from tests.support.processes import until

GROUP = "kueue.x-k8s.io"
QUEUE = f"{GROUP}/queue-name"
SYSTEM_NAMESPACE = "kueue-system"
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


@cache  # After each miss, the client discovers all APIs again, which is slow and not thread-safe.
def served_version(kubernetes, kind):
    """Return the newest API version of one of Kueue's kinds, or None if the cluster has none."""
    versions = (f"{GROUP}/{version}" for version in ("v1beta2", "v1beta1", "v1alpha1"))
    return next(
        (version for version in versions if Sandbox(kubernetes).serves(version, kind)), None
    )


def pod_spec(requests=None, **fields):
    """Return the spec of a pod that no scheduler takes, so that it never runs."""
    resources = {"limits": {GPU: 1} if requests is None else requests}
    container = {"name": "main", "image": "none", "resources": resources}
    return {"containers": [container], "schedulerName": "nobody"} | fields


def maximum_in(message):
    """Return the maximum that a refusal names. Older releases put the request before it."""
    return int(re.search(r"maximum capacity \((?:\d+ > )?(\d+)\)", message)[1])


def job_object(name, labels, requests, pods=1, **pod):
    template = {"spec": pod_spec(requests, restartPolicy="Never", **pod)}
    spec = {"parallelism": pods, "completions": pods, "template": template}
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def group_member(group, queue, size, name):
    """Return one pod of a pod group."""
    labels = {QUEUE: queue, f"{GROUP}/pod-group-name": group, "app": group}
    annotations = {f"{GROUP}/pod-group-total-count": str(size)}
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    spec = pod_spec(restartPolicy="Never")
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class Kueue:
    def __init__(self, sandbox, queuedeck):
        self.sandbox, self.queuedeck, self.namespace = sandbox, queuedeck, sandbox.namespace
        self.unique = sandbox.unique
        self._priorities = set()
        self.api = served_version(sandbox.kubernetes, "ClusterQueue")
        self.cohort_api = served_version(sandbox.kubernetes, "Cohort")
        self.is_v1beta1 = self.api.endswith("/v1beta1")
        self.flavor("a100")

    @cached_property
    def configuration(self):
        """Return Kueue's configuration, which is empty if it is not where upstream installs it."""
        found = self.sandbox.get("v1", "ConfigMap", "kueue-manager-config", SYSTEM_NAMESPACE)
        return yaml.safe_load(found["data"]["controller_manager_config.yaml"]) if found else {}

    def is_older_than(self, *release):
        """Compare the tag of Kueue's image. A release that it does not tell is taken to be new."""
        name = "kueue-controller-manager"
        found = self.sandbox.get("apps/v1", "Deployment", name, SYSTEM_NAMESPACE)
        image = found["spec"]["template"]["spec"]["containers"][0]["image"] if found else ""
        tag = re.search(r":v(\d+)\.(\d+)\.(\d+)", image)
        return bool(tag) and tuple(map(int, tag.groups())) < release

    def skip_before(self, *release, lacks):
        if self.is_older_than(*release):
            pytest.skip(f"Kueue before v{'.'.join(map(str, release))} has no {lacks}")

    def queues_pods(self):
        probe = self.create_pod("probe", {QUEUE: "missing"})
        self.sandbox.delete("v1", "Pod", "probe")
        until(lambda: not self.sandbox.get("v1", "Pod", "probe") and not self.workloads())
        return bool(probe["spec"].get("schedulingGates"))

    def flavor(self, name, **spec):
        self.sandbox.create(self.api, "ResourceFlavor", self.unique(name), spec=spec)

    def cohort(self, name, *quotas, parent=None, **spec):
        version, spec = self.cohort_api, self._quotas(quotas) | spec
        if parent:
            spec["parent" if version.endswith("/v1alpha1") else "parentName"] = self.unique(parent)
        self.sandbox.create(version, "Cohort", self.unique(name), spec=spec)

    def queue(self, name, *quotas, cohort=None, check=None, **spec):
        """Create a ClusterQueue, and a LocalQueue of the same short name."""
        spec = {"namespaceSelector": {"matchLabels": {LABEL: self.namespace}}} | spec
        spec = self._quotas(quotas) | spec
        if cohort:
            spec["cohort" if self.is_v1beta1 else "cohortName"] = self.unique(cohort)
        if check:
            spec["admissionChecksStrategy"] = {"admissionChecks": [{"name": self.unique(check)}]}
        self.sandbox.create(self.api, "ClusterQueue", self.unique(name), spec=spec)
        self.local_queue(name, name)

    def queue_with(self, name, nominal_quotas, **spec):
        """Create a queue with quota for any resources, all on one flavor."""
        resources = [{"name": key, "nominalQuota": quota} for key, quota in nominal_quotas.items()]
        flavors = [{"name": self.unique("a100"), "resources": resources}]
        groups = [{"coveredResources": list(nominal_quotas), "flavors": flavors}]
        self.queue(name, resourceGroups=groups, **spec)

    def local_queue(self, name, cluster_queue, **spec):
        spec["clusterQueue"] = self.unique(cluster_queue)
        self.sandbox.create(self.api, "LocalQueue", name, spec=spec)

    def check(self, name):
        """Create an active admission check that no controller ever answers."""
        name = self.unique(name)
        self.sandbox.create(
            self.api, "AdmissionCheck", name, spec={"controllerName": "test/nobody"}
        )
        self.sandbox.patch(
            self.api, "AdmissionCheck", name, status={"conditions": [condition("Active")]}
        )

    def priority_class(self, value):
        name = self.unique(f"p{value}")
        if value not in self._priorities:
            self._priorities.add(value)
            self.sandbox.create(self.api, "WorkloadPriorityClass", name, value=value)
        return name

    def submit(self, name, queue, gpus=1, pods=1, priority=None, requests=None, **pod):
        """Create a Job and wait for its Workload. No scheduler takes its pods, so none runs."""
        labels = {QUEUE: queue}
        if priority is not None:
            labels["kueue.x-k8s.io/priority-class"] = self.priority_class(priority)
        self.create_job(name, labels, requests or {GPU: gpus}, pods, **pod)
        until(lambda: name in self.workloads())

    def start(self, name, queue, gpus=1, **options):
        self.submit(name, queue, gpus, **options)
        until(lambda: _holds(self.workloads()[name], "QuotaReserved"))

    def create_job(self, name, labels, requests, pods=1, **pod):
        self.sandbox.create_object(job_object(name, labels, requests, pods, **pod))

    def create_pod(self, app, labels):
        spec = pod_spec(restartPolicy="Never")
        return self.sandbox.create("v1", "Pod", app, labels | {"app": app}, spec=spec)

    def join_group(self, group, queue, size, name):
        # Kueue keeps the pods and the quota of an unfinished group until its Workload is deleted.
        self.sandbox.delete_on_leaving(self.api, "Workload", group)
        return self.sandbox.create_object(group_member(group, queue, size, name))

    def create_replicated(self, kind, app, labels, template_labels=None):
        template_labels = {"app": app} | (template_labels or {})
        template = {"metadata": {"labels": template_labels}, "spec": pod_spec()}
        spec = {"selector": {"matchLabels": {"app": app}}, "template": template}
        self.sandbox.create("apps/v1", kind, app, labels, spec=spec)

    def ungated(self, app):
        """Give the UIDs of that app's live pods which Kueue has queued and then let start."""
        return {
            pod["metadata"]["uid"]
            for pod in self.sandbox.list("v1", "Pod")
            if pod["metadata"]["labels"].get("app") == app
            and pod["metadata"]["labels"].get(f"{GROUP}/managed")
            and is_let_start(pod)
        }

    def finish(self, job, pods=None):
        """Report all of the job's pods, or the first few, as finished, as a kubelet would."""
        for pod in until(lambda: self.pods(job))[:pods]:
            self.sandbox.patch("v1", "Pod", pod, status={"phase": "Succeeded"})

    def pods(self, job):
        pods = [pod["metadata"] for pod in self.sandbox.list("v1", "Pod")]
        return [pod["name"] for pod in pods if pod["labels"].get("job-name") == job]

    def workloads(self):
        found = self.sandbox.list(self.api, "Workload")
        return {_job_name(workload["metadata"]): workload for workload in found}

    def rest(self):
        """Return each job's status, once Kueue has come to rest and Queuedeck has read that."""
        scheduling_statuses = at_rest(self._scheduling_statuses)
        self.queuedeck.catch_up()
        return scheduling_statuses

    def _scheduling_statuses(self):
        workloads = self.workloads()
        if any(map(is_stopping, workloads.values())):
            return None
        return {job: scheduling_status(workload) for job, workload in workloads.items()}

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
        path = f"/apis/visibility.{self.api}/clusterqueues/{self.unique(queue)}/pendingworkloads"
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
        return self.sandbox.get(self.api, "ClusterQueue", self.unique(queue))["spec"]

    def nominal(self, queue):
        (flavor,) = self.spec(queue)["resourceGroups"][0]["flavors"]
        return parse_quantity(flavor["resources"][0]["nominalQuota"])

    def reported(self, queue):
        """Return the total and borrowed amounts in the status, by flavor and resource."""
        status = self.sandbox.get(self.api, "ClusterQueue", self.unique(queue))["status"]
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
        maximum = maximum_in(self._answer(queue, 999))
        short = maximum and re.search(r"(\d+) more needed", self._answer(queue, maximum))
        return maximum - int(short[1] if short else 0), maximum

    def _answer(self, queue, gpus):
        self.submit("probe", queue, gpus)
        message = until(lambda: self.message("probe"))
        self.sandbox.delete("batch/v1", "Job", "probe")
        until(lambda: "probe" not in self.workloads())
        return message

    def fit(self, manifest):
        return self.queuedeck.fit(namespace=self.namespace, manifest=json.dumps(manifest))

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


def _job_name(metadata):
    """Return the name of a Workload's owner. A pod group has many owners, and a name of its own."""
    if f"{GROUP}/is-group-workload" in metadata.get("annotations", {}):
        return metadata["name"]
    if owners := metadata.get("ownerReferences"):
        return owners[0]["name"]
    # A MultiKueue worker gets the Job only once it has admitted the Workload, job-NAME-HASH.
    return metadata["name"].removeprefix("job-").rpartition("-")[0]


def is_let_start(pod):
    return not (pod["metadata"].get("deletionTimestamp") or pod["spec"].get("schedulingGates"))


def is_stopping(workload):
    return _holds(workload, "Evicted") and _holds(workload, "Admitted")


def _conditions(workload):
    return {
        condition["type"]: condition
        for condition in workload.get("status", {}).get("conditions", ())
    }


def _holds(workload, kind):
    return _conditions(workload).get(kind, {}).get("status") == "True"


def scheduling_status(workload):
    states = {"Finished": "finished", "Admitted": "admitted", "QuotaReserved": "reserved"}
    waiting = "pending" if workload["spec"].get("active", True) else "inactive"
    evictions = workload.get("status", {}).get("schedulingStats", {}).get("evictions", ())
    return JobStatus(
        next((state for kind, state in states.items() if _holds(workload, kind)), waiting),
        # Older releases do not count evictions, but the first one leaves its condition behind.
        sum(eviction["count"] for eviction in evictions) or int("Evicted" in _conditions(workload)),
    )
