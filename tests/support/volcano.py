"""Builds valid Volcano objects, and reads the recordings of what the real Volcano did."""

import gzip
import json
import uuid

from tests.support import builders
from tests.support.builders import CREATED, GPU
from tests.support.dumps import RECORDINGS, as_list, load_bytes

_RECORDINGS = RECORDINGS.with_name("volcano")
STEPS = sorted(
    str(path.relative_to(_RECORDINGS)).removesuffix(".truth.json.gz")
    for path in _RECORDINGS.glob("*/*.truth.json.gz")
)
SCHEDULING = "scheduling.volcano.sh/v1beta1"
BATCH = "batch.volcano.sh/v1alpha1"
_PLUGINS = {
    "proportion": "name: proportion",
    "capacity": "{name: capacity, enableHierarchy: true}",
    "capacity-flat": "name: capacity",
    "neither": "name: drf",
}


def truth_of(step):
    return _read(f"{step}.truth.json.gz")


def objects_of(step):
    """Return the step's objects, with the ConfigMap that the scheduler ran on."""
    return [*_read(f"{step}.json.gz")["items"], config_map(text=truth_of(step)["schedulerConfig"])]


def load_step(step, **options):
    return load_bytes(json.dumps(as_list(objects_of(step))).encode(), **options)


def recorded_command(step, action):
    return next(
        request
        for request in truth_of(step)["requests"]
        if request.get("path", "").endswith("/commands") and request["body"]["action"] == action
    )


def _read(name):
    return json.loads(gzip.decompress((_RECORDINGS / name).read_bytes()))


def _object(api, kind, name, namespace="", **fields):
    uid = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{api}/{kind}/{namespace}/{name}"))
    metadata = {"name": name, "uid": uid, "creationTimestamp": CREATED}
    if namespace:
        metadata["namespace"] = namespace
    return {"apiVersion": api, "kind": kind, "metadata": metadata, **fields}


def config_map(plugin="capacity", text=None, name="volcano-scheduler-configmap"):
    plugins = f"- plugins:\n  - name: gang\n  - {_PLUGINS[plugin]}\n"
    text = text or f"actions: enqueue, allocate\ntiers:\n{plugins}"
    return _object("v1", "ConfigMap", name, "volcano-system", data={"volcano-scheduler.conf": text})


def deployment(tag, name="volcano-system/volcano-scheduler"):
    image = f"example.com/volcanosh/vc-scheduler:{tag}"
    return builders.deployment(("volcano-scheduler", image), name=name)


def node(name="node", **allocatable):
    offered = {"cpu": "100", "memory": "100Gi", GPU: "16"} | allocatable
    return _object("v1", "Node", name, status={"allocatable": offered})


def priority_class(name, value, is_default=False):
    api = "scheduling.k8s.io/v1"
    return _object(api, "PriorityClass", name, value=value, globalDefault=is_default)


def resource_quota(entry, hard, used=0):
    spec, status = {"hard": {entry: str(hard)}}, {"used": {entry: str(used)}}
    return _object("v1", "ResourceQuota", "compute", "ours", spec=spec, status=status)


def queue(name, parent="root", state="Open", allocated=None, guarantee=None, **spec):
    """With no state, it has no status."""
    spec |= {"parent": parent} if parent and name != "root" else {}
    spec |= {"guarantee": {"resource": guarantee}} if guarantee else {}
    status = {"state": state, "allocated": {"cpu": "0", "memory": "0"} | (allocated or {})}
    return _object(SCHEDULING, "Queue", name, spec=spec, **({"status": status} if state else {}))


def pod_group(name, queue, phase="Running", namespace="ours", owner=None, status=None, **spec):
    """`owner` is an object, or its apiVersion, kind and name."""
    spec = {"queue": queue, "minMember": 1, "minResources": {"cpu": "1"}} | spec
    status = {"phase": phase} | (status or {})
    made = _object(SCHEDULING, "PodGroup", name, namespace, spec=spec, status=status)
    if owner:
        owner = owner if isinstance(owner, dict) else _object(*owner, namespace)
        reference = {field: owner[field] for field in ("apiVersion", "kind")}
        reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
        made["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return made


def vcjob(name, queue, phase="Running", namespace="ours", replicas=1, requests=None, **spec):
    container = {"name": "main", "resources": {"requests": requests or {"cpu": "1"}}}
    task = {"name": "main", "replicas": replicas, "template": {"spec": {"containers": [container]}}}
    state = {"phase": phase, "lastTransitionTime": "2026-03-01T08:30:00Z"}
    spec = {"queue": queue, "tasks": [task], **spec}
    return _object(BATCH, "Job", name, namespace, spec=spec, status={"state": state})


def with_group(job, phase="Running", **fields):
    """Return the vcjob, and the PodGroup that its controller would make."""
    name, namespace, uid = map(job["metadata"].get, ("name", "namespace", "uid"))
    return job, pod_group(f"{name}-{uid}", job["spec"]["queue"], phase, namespace, job, **fields)


def only_limited(name, gpus, phase, **fields):
    """Build it as v1.15.1 was seen to make it: `minResources` lacks the GPUs."""
    job = vcjob(name, "q", phase, requests={"cpu": "1"})
    job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["resources"]["limits"] = {
        GPU: str(gpus)
    }
    return with_group(job, phase, **fields)


def unschedulable(message):
    return {"conditions": [{"type": "Unschedulable", "status": "True", "message": message}]}


def over_the_cap_by_a_limit():
    """Build a vcjob whose limit of 9 GPUs its queue's cap of 8 can never meet."""
    waits = only_limited("w", 9, "Inqueue", status=unschedulable("Pending: 1 Unschedulable"))
    idle = {"cpu": "0"}
    queues = queue("root", allocated=idle), queue("q", capability={GPU: "8"}, allocated=idle)
    return [config_map("proportion"), node(), *queues, *waits]


def two_teams():
    """Ours borrows 2 GPUs. Everything of the other team's has `secret` in its name."""
    train = vcjob("train", "models", replicas=8, requests={GPU: "1"})
    return [
        config_map(),
        node(),
        queue("root", allocated={GPU: "7"}),
        queue("science", deserved={GPU: "8"}, capability={GPU: "12"}, allocated={GPU: "6"}),
        queue("models", "science", deserved={GPU: "4"}, allocated={GPU: "6"}),
        queue("secret-sibling", "science", deserved={GPU: "4"}),
        queue("secret-queue", deserved={GPU: "8"}, allocated={GPU: "1"}),
        *with_group(train, "Unknown", minMember=8, status={"running": 5}),
        *with_group(vcjob("tune", "models", "Pending", requests={GPU: "9"}), "Pending"),
        *with_group(vcjob("secret-guest", "models", namespace="secret-space")),
        *with_group(vcjob("secret-running", "secret-queue", namespace="secret-space")),
    ]
