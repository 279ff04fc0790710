"""Builds Kueue's objects for topology-aware scheduling, on racks of nodes."""

from tests.support import builders as b
from tests.support.builders import GPU
from tests.support.fit import LABEL, job, kueue_release
from tests.support.nodes import HOSTNAME, node
from tests.support.waiting import with_spec

RACK = "example.com/rack"
ANNOTATION = "kueue.x-k8s.io/podset-"
BY_PRIORITY = {"withinClusterQueue": "LowerPriority"}
NO_ROOM = (
    "couldn't assign flavors to pod set main: topology \"dc\" doesn't allow to fit any of 1 pod(s)"
)


def topology(*levels, name="dc"):
    return b.kueue_object("Topology", name, spec={"levels": [{"nodeLabel": key} for key in levels]})


def racked(name, gpus=8, pool="h100", **options):
    """Return a node whose rack is the first letter of its name."""
    return node(name, gpus, labels={"pool": pool, RACK: name[0]}, **options)


def pool(name="h100", selects=None):
    return b.flavor(name, nodeLabels={"pool": selects or name}, topologyName="dc")


def queue_on(name, *, namespace="ours", cohort=None, flavors=None, **spec):
    """Return a cluster queue with GPUs on each flavor, behind NAMESPACE/main."""
    quotas = [
        {"name": flavor, "resources": [{"name": GPU, "nominalQuota": nominal}]}
        for flavor, nominal in (flavors or {"h100": 32}).items()
    ]
    groups = [{"coveredResources": [GPU], "flavors": quotas}]
    made = with_spec(b.cluster_queue(name, cohort=cohort), resourceGroups=groups, **spec)
    return [made, b.local_queue(namespace, "main", name)]


def two_racks(*nodes, release="v0.19.2", levels=(RACK, HOSTNAME), **queue):
    """Return the queue cq on these nodes, or else on a1, a2, b1 and b2 with 8 GPUs each."""
    nodes = nodes or map(racked, ["a1", "a2", "b1", "b2"])
    high = b.kueue_object("WorkloadPriorityClass", "high", value=100)
    return [
        kueue_release(release),
        topology(*levels),
        pool(),
        high,
        *nodes,
        *queue_on("cq", **queue),
    ]


def waits(name, gpus, pods=1, namespace="ours", request=None, **more):
    made = b.workload(name, namespace, requests={GPU: str(gpus)}, count=pods, **more)
    if request:
        made["spec"]["podSets"][0]["topologyRequest"] = request
    return made


def placed(name, gpus, on, queue="cq", flavor="h100", since="08:05", level=HOSTNAME, **more):
    """Return an admitted workload that has one pod of so many GPUs in each of these domains."""
    reserved = [b.condition("QuotaReserved", at=f"2026-03-01T{since}:00Z")]
    made = waits(name, gpus, len(on), admitted_in=queue, on=flavor, conditions=reserved, **more)
    domains = [{"values": [domain], "count": 1} for domain in on]
    made["status"]["admission"]["podSetAssignments"][0] |= {
        "resourceUsage": {GPU: str(gpus * len(on))},
        "topologyAssignment": {"levels": [level], "domains": domains},
    }
    return made


def fives():
    """Return jobs that leave 3 GPUs free on each of the four nodes. That on b2 is the newest."""
    nodes = enumerate(["a1", "a2", "b1", "b2"])
    return [placed(f"on-{name}", 5, [name], since=f"08:0{number}") for number, name in nodes]


def pod_template(gpus, annotations=None, **spec):
    container = {"name": "main", "resources": {"limits": {GPU: gpus}}}
    named = {f"{ANNOTATION}{key}": value for key, value in (annotations or {}).items()}
    return {"metadata": {"annotations": named}, "spec": {"containers": [container], **spec}}


def gpu_job(gpus, pods=1, annotations=None, priority=None, fewest=None, **spec):
    labels = {LABEL: "main"} | ({"kueue.x-k8s.io/priority-class": priority} if priority else {})
    partial = {"kueue.x-k8s.io/job-min-parallelism": str(fewest)} if fewest else None
    fields = {"parallelism": pods, "template": pod_template(gpus, annotations, **spec)}
    return job("batch/v1", "Job", fields, labels, partial)
