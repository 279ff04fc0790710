"""Makes seeded random racks of Nodes, with a topology, queues and jobs on them."""

from itertools import count

from tests.live.kueue.controller import (
    GROUP,
    QUEUE,
    group_member,
    is_let_start,
    job_object,
    pod_spec,
    served_version,
)
from tests.live.kueue.random_objects import RandomJob
from tests.support.builders import GPU
from tests.support.nodes import HOSTNAME, node, taint
from tests.support.processes import until

BLOCK, RACK = "live.example.com/block", "live.example.com/rack"
SITE, POOL, RESERVED = (f"live.example.com/{name}" for name in ("site", "pool", "reserved"))
PRIORITIES = 0, 10, 100
_ANNOTATION = f"{GROUP}/podset-"
_AMPLE = 1000


class RandomSite:
    """A site's nodes are selected only by its own flavors, so many sites can run side by side."""

    def __init__(self, kueue, chance):
        self.kueue, self.sandbox, self.chance = kueue, kueue.sandbox, chance
        choices = [BLOCK, RACK, HOSTNAME], [RACK, HOSTNAME], [BLOCK, RACK]
        (self.levels,) = chance.choices(choices, [5, 4, 1])
        self.is_by_host = HOSTNAME in self.levels
        self.nodes, self.strays, self.gpus = [], [], 0
        self._job_numbers, self._jobs = count(), {}
        self._own_taint = taint(SITE, self.sandbox.namespace)
        self._make_flavors()
        self.racks = [f"r{number}" for number in range(chance.randint(2, 4))]
        for number, rack in enumerate(self.racks):
            for slot in range(chance.randint(1, 3)):
                self._make_node(f"{rack}-{slot}", {BLOCK: f"b{number // 2}", RACK: rack})
        self.queues = [f"q{number}" for number in range(chance.randint(1, 3))]
        for name in self.queues:
            self._make_queue(name)
        for value in PRIORITIES:
            kueue.priority_class(value)
        self.highest_priority_class = kueue.priority_class(1000)
        self.sandbox.on_leaving(lambda: self.remove(*self._jobs))

    def _make_flavors(self):
        """Make one flavor, or one for each pool, or one for a pool and one for all nodes."""
        name, version = self.kueue.unique("dc"), served_version(self.sandbox.kubernetes, "Topology")
        levels = [{"nodeLabel": level} for level in self.levels]
        self.sandbox.create(version, "Topology", name, spec={"levels": levels})
        choices = {"all": {}}, {"x": {POOL: "x"}, "y": {POOL: "y"}}, {"x": {POOL: "x"}, "all": {}}
        (self.flavors,) = self.chance.choices(choices, [6, 2, 2 if self.is_by_host else 0])
        for flavor, labels in self.flavors.items():
            self.kueue.flavor(
                flavor,
                topologyName=name,
                nodeLabels={SITE: self.sandbox.namespace} | labels,
                tolerations=[{"key": SITE, "operator": "Exists"}],
            )

    def _make_node(self, short_name, labels):
        chance, name = self.chance, self.kueue.unique(short_name)
        gpus, cpu = (
            (chance.choice([4, 8, 8]), chance.choice([16, 32])) if self.is_by_host else (8, 32)
        )
        labels = labels | {SITE: self.sandbox.namespace, POOL: chance.choice("xy")}
        if chance.random() < 0.04:
            del labels[RACK]
        made = node(name, gpus, labels=labels, ready=chance.random() > 0.06, cpu=cpu)
        self.sandbox.create("v1", "Node", name, made["metadata"]["labels"], status=made["status"])
        # This also removes the taint that the API server gives a new node.
        taints = [self._own_taint, *([taint(RESERVED)] if chance.random() < 0.12 else [])]
        spec = {"taints": taints, "unschedulable": chance.random() < 0.06}
        self.sandbox.patch("v1", "Node", name, spec=spec)
        self.nodes.append(name)
        self.gpus += gpus
        if chance.random() < 0.25:
            requests = {GPU: chance.randint(0, 3), "cpu": chance.choice([1, 10])}
            spec = pod_spec(requests, nodeName=name, terminationGracePeriodSeconds=0)
            self.sandbox.create("v1", "Pod", name, spec=spec)
            self.strays.append(name)

    def _make_queue(self, name):
        chance = self.chance
        preemption = {
            "withinClusterQueue": chance.choices(["Never", "LowerPriority"], [1, 4])[0],
            "reclaimWithinCohort": chance.choice(["Never", "LowerPriority", "Any"]),
        }
        self.kueue.queue(
            name,
            cohort="all" if chance.random() < 0.6 else None,
            resourceGroups=self._resource_groups(),
            preemption=preemption,
            queueingStrategy="StrictFIFO" if chance.random() < 0.1 else "BestEffortFIFO",
        )

    def any_quota(self):
        return self.chance.randint(self.gpus // 3, self.gpus * 5 // 4)

    def _resource_groups(self):
        flavors = [
            {
                "name": self.kueue.unique(flavor),
                "resources": [
                    {"name": GPU, "nominalQuota": self.any_quota()},
                    {"name": "cpu", "nominalQuota": _AMPLE},
                ],
            }
            for flavor in self.flavors
        ]
        return [{"coveredResources": [GPU, "cpu"], "flavors": flavors}]

    def any_job(self, priorities=PRIORITIES):
        chance, name = self.chance, f"job-{next(self._job_numbers)}"
        labels = {
            QUEUE: chance.choice(self.queues),
            f"{GROUP}/priority-class": self.kueue.priority_class(chance.choice(priorities)),
        }
        if chance.random() < 0.2:
            return self._any_pod_group(name, labels)
        pods = chance.choice([1, 1, 2, 2, 2, 3, 4])
        made = job_object(name, labels, self._any_requests(), pods, **self._any_placement())
        request = self._any_request(pods)
        made["spec"]["template"]["metadata"] = {"annotations": _as_annotations(request)}
        if pods > 1 and "slice-size" not in request and chance.random() < 0.15:
            made["metadata"]["annotations"] = {f"{GROUP}/job-min-parallelism": "1"}
        return RandomJob(name, [made], pods)

    def _any_pod_group(self, name, labels):
        """Return a group with two pod sets. In half of them, a leader must be near its workers."""
        chance, placement = self.chance, self._any_placement()
        sizes = [1, chance.randint(2, 3)]
        if chance.random() < 0.5:
            kind = chance.choice(["required", "preferred"])
            requests = [{f"{kind}-topology": chance.choice(self.levels), "group-name": "all"}] * 2
        else:
            requests = list(map(self._any_request, sizes))
        pods = []
        for cpu, size, request in zip([2, chance.choice([1, 4])], sizes, requests, strict=True):
            amounts = {GPU: chance.choice([1, 2, 2, 3, 4]), "cpu": cpu}
            for _ in range(size):
                pod = group_member(name, labels[QUEUE], sum(sizes), f"{name}-{len(pods)}")
                pod["metadata"]["labels"] |= labels
                pod["metadata"]["annotations"] |= _as_annotations(request)
                pods.append(pod | {"spec": pod_spec(amounts, restartPolicy="Never", **placement)})
        return RandomJob(name, pods, len(pods))

    def _any_requests(self):
        gpus = self.chance.choice(
            [1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12 if self.is_by_host else 8]
        )
        return {GPU: gpus, "cpu": self.chance.choice([1, 1, 4, 12])}

    def _any_placement(self):
        chance, pod = self.chance, {"terminationGracePeriodSeconds": 0}
        if self.is_by_host and chance.random() < 0.1:
            pod["nodeSelector"] = {RACK: chance.choice(self.racks)}
        elif self.is_by_host and chance.random() < 0.1:
            rule = {"key": RACK, "operator": "NotIn", "values": [chance.choice(self.racks)]}
            terms = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
            pod["affinity"] = {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            }
        if chance.random() < 0.3:
            pod["tolerations"] = [{"key": RESERVED, "operator": "Exists"}]
        return pod

    def _any_request(self, pods):
        chance = self.chance
        kind = chance.choice(["required", "required", "preferred", "unconstrained", None])
        level = chance.choice(self.levels)
        request = {f"{kind}-topology": "true" if kind == "unconstrained" else level} if kind else {}
        if pods % 2 == 0 and chance.random() < 0.35 and kind != "unconstrained":
            lower = chance.choice(self.levels[self.levels.index(level) :])
            request |= {"slice-required-topology": lower, "slice-size": "2"}
        return request

    def submit(self, job):
        self._jobs[job.name] = job
        for made in job.objects:
            self.sandbox.create_object(made)
        until(lambda: job.name in self.kueue.workloads())

    def bind_pods(self):
        """Put the pods of some Jobs on the hosts that Kueue has chosen for them."""
        for pod in self.sandbox.list("v1", "Pod"):
            spec, job = pod["spec"], pod["metadata"]["labels"].get("job-name")
            host = spec.get("nodeSelector", {}).get(HOSTNAME)
            is_waiting = host and is_let_start(pod) and "nodeName" not in spec
            if job and is_waiting and int(job.removeprefix("job-")) % 3:
                self.sandbox.bind(pod["metadata"]["name"], host)

    def cordon_a_node(self):
        """Cordon any node, which may have pods, in half of the sites."""
        if self.chance.random() < 0.5:
            name = self.chance.choice(self.nodes)
            self.sandbox.patch("v1", "Node", name, spec={"unschedulable": True})

    def clear(self):
        """Remove every job and pod, and repair every node."""
        self.remove(*self._jobs)
        for name in self.strays:
            self.sandbox.delete("v1", "Pod", name)
        for name in self.nodes:
            self.sandbox.patch(
                "v1", "Node", name, spec={"taints": [self._own_taint], "unschedulable": False}
            )
            self.sandbox.patch(
                "v1", "Node", name, status={"conditions": [{"type": "Ready", "status": "True"}]}
            )

    def restore_quotas(self, objects):
        """Give the ClusterQueues the quotas that they have among these objects, and resume them."""
        for queue in objects:
            if queue["kind"] == "ClusterQueue":
                spec = {"resourceGroups": queue["spec"]["resourceGroups"], "stopPolicy": "None"}
                name = queue["metadata"]["name"]
                self.sandbox.patch(self.kueue.api, "ClusterQueue", name, spec=spec)

    def remove(self, *names):
        for name in names:
            for made in self._jobs.pop(name).objects:
                self.sandbox.delete(made["apiVersion"], made["kind"], made["metadata"]["name"])
            # Kueue keeps the pods of an unfinished group until its Workload is deleted.
            self.sandbox.delete(self.kueue.api, "Workload", name)
        until(lambda: self.kueue.workloads().keys().isdisjoint(names))


def _as_annotations(request):
    return {f"{_ANNOTATION}{key}": value for key, value in request.items()}
