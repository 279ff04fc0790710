"""Makes up queues, namespaces and jobs from a seed, in the variety that real clusters have."""

from typing import NamedTuple

from tests.live.kueue.controller import GROUP, QUEUE
from tests.support.builders import GPU

# What Kueue does with these is in configuration.yaml.
SMALL_SLICE, LARGE_SLICE = "nvidia.com/mig-1g.5gb", "nvidia.com/mig-2g.10gb"
GPU_MEMORY, TPU, CREDITS = "example.com/gpu-memory", "example.com/tpu", "example.com/credits"
LICENSE, NETWORK, FPGA = "example.com/license", "network.example.com/rdma", "example.com/fpga"

_TAINTS = {
    "spot": {"key": "spot", "value": "true", "effect": "NoSchedule"},
    "a100": {"key": "accelerator", "value": "present", "effect": "NoExecute"},
}
_NODE_LABELS = {
    "reserved": [{}, {"zone": "west"}, {"zone": "west", "pool": "reserved"}],
    "spot": [{}, {"zone": "east"}, {"pool": "spot"}],
    "a100": [{}, {"accelerator": "a100"}],
    "t4": [{}, {"accelerator": "t4"}],
}
_LABEL_VALUES = {
    "zone": ["west", "east"],
    "pool": ["reserved", "spot"],
    "accelerator": ["a100", "t4"],
    "kubernetes.io/arch": ["amd64", "arm64"],
}
# Each has the chance that a queue covers it, its largest nominal quota, and the unit of that.
_COMPUTE_QUOTAS = {
    "cpu": (1, 20, ""),
    "memory": (0.9, 40, "Gi"),
    "pods": (0.2, 10, ""),
    "ephemeral-storage": (0.15, 2, "Gi"),
}
_DEVICE_QUOTAS = {
    GPU: (0.95, 8, ""),
    GPU_MEMORY: (0.7, 60, ""),
    TPU: (0.7, 8, ""),
    CREDITS: (0.7, 12, ""),
}
_DEVICES = [GPU, GPU, GPU, GPU, SMALL_SLICE, LARGE_SLICE, TPU, LICENSE, NETWORK, FPGA]
_PRIORITIES = (10, 100, 1000)


class RandomJob(NamedTuple):
    name: str  # Its pods have this as their label `app`, and as the name of their first container.
    objects: list[dict]
    pods: int
    may_shrink: bool = False


class RandomTeam:
    """Fills one sandbox with flavors, queues and a namespace's limits, and makes up its jobs."""

    def __init__(self, kueue, chance):
        self.kueue, self.namespace, self._chance = kueue, kueue.namespace, chance
        self._queues = [f"queue-{number}" for number in range(chance.randint(1, 3))]
        self.jobs = []
        self._create_flavors()
        self._create_queues()
        self._create_namespace_limits()
        overhead = {"podFixed": {"cpu": chance.choice(["250m", "1"]), "memory": "512Mi"}}
        runtime = "node.k8s.io/v1", "RuntimeClass", kueue.unique("kata")
        kueue.sandbox.create(*runtime, handler="kata", overhead=overhead)
        pod_priority = "scheduling.k8s.io/v1", "PriorityClass", kueue.unique("pods")
        kueue.sandbox.create(*pod_priority, value=500)
        for priority in _PRIORITIES:
            kueue.priority_class(priority)

    def _happens(self, probability):
        return self._chance.random() < probability

    def _create_flavors(self):
        for name, choices in _NODE_LABELS.items():
            spec = {"nodeLabels": self._chance.choice(choices)}
            if name in _TAINTS and self._happens(0.5):
                spec["nodeTaints"] = [_TAINTS[name]]
                if self._happens(0.3):
                    spec["tolerations"] = [_TAINTS[name]]
            self.kueue.flavor(f"on-{name}", **spec)

    def _create_queues(self):
        chance, kueue = self._chance, self.kueue
        layout = [(_COMPUTE_QUOTAS, ["reserved", "spot"]), (_DEVICE_QUOTAS, ["a100", "t4"])]
        if self._happens(0.4):
            flavors = chance.sample(list(_NODE_LABELS), 3)
            layout = [(_COMPUTE_QUOTAS | _DEVICE_QUOTAS, flavors)]
        cohorts = chance.choice([[None], ["lab"], ["lab"], ["lab", "company"]])
        if "company" in cohorts:
            kueue.cohort("company", resourceGroups=self._resource_groups(layout, False))
            groups = self._resource_groups(layout, True)
            kueue.cohort("lab", parent="company", resourceGroups=groups)
        for name in self._queues:
            cohort = chance.choice(cohorts)
            kueue.queue(
                name,
                cohort=cohort,
                resourceGroups=self._resource_groups(layout, bool(cohort)),
                queueingStrategy="StrictFIFO" if self._happens(0.2) else "BestEffortFIFO",
                preemption=self._preemption(),
                flavorFungibility=self._fungibility(),
            )

    def _resource_groups(self, layout, has_parent):
        groups = []
        for quotas, flavor_names in layout:
            covered = [name for name in quotas if self._happens(quotas[name][0])]
            chosen = self._chance.sample(flavor_names, self._chance.choice([1, 2, 2]))
            flavors = [
                {
                    "name": self.kueue.unique(f"on-{flavor}"),
                    "resources": [
                        self._quota(name, *quotas[name][1:], has_parent) for name in covered
                    ],
                }
                for flavor in chosen
            ]
            if covered:
                groups.append({"coveredResources": covered, "flavors": flavors})
        return groups

    def _quota(self, resource, largest, unit, has_parent):
        nominal = 0 if self._happens(0.05) else self._chance.randint(largest // 4, largest)
        quota = {"name": resource, "nominalQuota": f"{nominal}{unit}"}
        for limit in ("borrowingLimit", "lendingLimit"):
            if has_parent and self._happens(0.25):
                quota[limit] = f"{self._chance.randint(0, nominal)}{unit}"
        return quota

    def _preemption(self):
        policies = {
            "withinClusterQueue": self._chance.choice(["Never", "LowerPriority", "LowerPriority"]),
            "reclaimWithinCohort": self._chance.choice(["Never", "LowerPriority", "Any"]),
        }
        if policies["reclaimWithinCohort"] != "Never" and self._happens(0.3):
            policies["borrowWithinCohort"] = {"policy": "LowerPriority"}
        return policies

    def _fungibility(self):
        policies = {}
        if self._happens(0.25):
            policies["whenCanBorrow"] = "TryNextFlavor"
        if self._happens(0.2):
            policies["whenCanPreempt"] = "Preempt" if self.kueue.is_v1beta1 else "MayStopSearch"
        return policies

    def _create_namespace_limits(self):
        chance, sandbox = self._chance, self.kueue.sandbox
        limits = [
            {"type": "Container", "defaultRequest": {"cpu": "500m", "memory": "1Gi"}},
            {"type": "Container", "default": {"cpu": "3"}, "defaultRequest": {"cpu": "1"}},
            {"type": "Container", "max": {"cpu": "3", "memory": "4Gi"}},
            {"type": "Container", "min": {"cpu": "250m"}},
            {"type": "Container", "default": {"cpu": "2"}, "maxLimitRequestRatio": {"cpu": "3"}},
            {"type": "Pod", "max": {"cpu": "4"}},
            {"type": "Pod", "min": {"memory": "1Gi"}},
        ]
        if self._happens(0.5):
            sandbox.create("v1", "LimitRange", "limits", spec={"limits": [chance.choice(limits)]})
        quotas = [{"pods": "8"}, {f"requests.{GPU}": "4"}, {"requests.cpu": "12"}]
        quotas.append({"limits.memory": "30Gi"})
        if self._happens(0.25):
            sandbox.create("v1", "ResourceQuota", "quota", spec={"hard": chance.choice(quotas)})

    def job(self):
        self.jobs.append(self._job(f"job-{len(self.jobs) + 1}"))
        return self.jobs[-1]

    def _job(self, name):
        chance = self._chance
        size = chance.choice([1, 1, 2, 2, 3, 4])
        labels = {QUEUE: chance.choice(self._queues), "app": name}
        if self._happens(0.6):
            priority_class = self.kueue.priority_class(chance.choice(_PRIORITIES))
            labels[f"{GROUP}/priority-class"] = priority_class
        metadata = {"name": name, "namespace": self.namespace, "labels": labels}
        pod = self._pod(name)
        if self._happens(0.15):
            pod["priorityClassName"] = self.kueue.unique("pods")
        template = {"metadata": {"labels": {"app": name}}, "spec": pod}
        kind = chance.choices(["Job", "Pod", "Deployment", "StatefulSet"], [14, 4, 1, 1])[0]
        if kind == "Pod":
            return RandomJob(name, self._pod_group(metadata, pod, size), size)
        if kind != "Job":
            spec = {"replicas": size, "selector": {"matchLabels": {"app": name}}}
            if kind == "StatefulSet":
                spec["podManagementPolicy"] = "Parallel"
            owner = {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata}
            return RandomJob(name, [owner | {"spec": spec | {"template": template}}], size)
        if may_shrink := size > 1 and self._happens(0.25):
            fewest = str(chance.randint(1, size - 1))
            metadata["annotations"] = {f"{GROUP}/job-min-parallelism": fewest}
        pod["restartPolicy"] = "Never"
        spec = {"parallelism": size, "completions": size, "template": template}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
        return RandomJob(name, [job], size, may_shrink)

    def _pod_group(self, metadata, worker, size):
        name = metadata["name"]
        metadata["labels"][f"{GROUP}/pod-group-name"] = name
        metadata["annotations"] = {f"{GROUP}/pod-group-total-count": str(size)}
        leader = worker | {"containers": [self._container(name)]} if self._happens(0.5) else worker
        return [
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata | {"name": f"{name}-{index}"},
                "spec": (worker if index else leader) | {"restartPolicy": "Never"},
            }
            for index in range(size)
        ]

    def _pod(self, name):
        chance = self._chance
        pod = {"schedulerName": "nobody", "containers": [self._container(name, devices=0.7)]}
        if self._happens(0.25):
            pod["containers"].append(self._container("second"))
        for number in range(chance.choice([0, 0, 0, 1, 2])):
            container = self._container(f"init-{number}")
            if self._happens(0.5):
                container["restartPolicy"] = "Always"
            pod.setdefault("initContainers", []).append(container)
        if self._happens(0.2):
            pod["runtimeClassName"] = self.kueue.unique("kata" if self._happens(0.9) else "absent")
        key = chance.choice(list(_LABEL_VALUES))
        value = chance.choice(_LABEL_VALUES[key])
        if self._happens(0.2):
            pod["nodeSelector"] = {key: value}
        elif self._happens(0.2):
            terms = [self._node_selector_term() for _ in range(chance.randint(1, 2))]
            required = {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}
            }
            pod["affinity"] = {"nodeAffinity": required}
        tolerations = [[], [{"operator": "Exists"}], list(_TAINTS.values()), [_TAINTS["spot"]]]
        return pod | {"tolerations": chance.choice(tolerations)}

    def _node_selector_term(self):
        key = self._chance.choice(list(_LABEL_VALUES))
        operator = self._chance.choice(["In", "In", "NotIn", "Exists", "DoesNotExist"])
        expression = {"key": key, "operator": operator}
        if operator in ("In", "NotIn"):
            expression["values"] = [self._chance.choice(_LABEL_VALUES[key])]
        return {"matchExpressions": [expression]}

    def _container(self, name, devices=0.15):
        chance, requests, limits = self._chance, {}, {}
        for resource, amounts, highest in [
            ("cpu", ["0", "100m", "500m", "1", "1500m", "2", "4"], "4"),
            ("memory", ["512Mi", "1Gi", "1.5Gi", "2G", "4Gi"], "4Gi"),
        ]:
            amount = chance.choice(amounts)
            form = chance.choice(["none", "request", "request", "limit", "equal", "higher limit"])
            if form not in ("none", "limit"):
                requests[resource] = amount
            if form not in ("none", "request"):
                limits[resource] = highest if form == "higher limit" else amount
        if self._happens(0.15):
            requests["ephemeral-storage"] = "10Gi"
        while self._happens(devices):
            device, devices = chance.choice(_DEVICES), 0.2
            limits[device] = chance.choice(["0", "1", "1", "1", "2"])
            if device in requests or self._happens(0.5):
                requests[device] = limits[device]
        return {
            "name": name,
            "image": "none",
            "resources": {"requests": requests, "limits": limits},
        }
