"""Makes up the nodes of a cluster and the pods on them, in the size that real ones have."""

import random
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import cycle

from benchmarks.scale.clusters.teams import (
    NODE_LABELS,
    Job,
    Manifests,
    Team,
    owned_by,
    usual_template,
)
from benchmarks.servers.control_plane import Json
from dashboard.demo.objects import GPU, manifest, stable_uid
from dashboard.demo.store import timestamp

NODES_PER_TEAM = 2
TOPOLOGY_LEVELS = ("example.com/block", "example.com/rack", "kubernetes.io/hostname")
_NODES_PER_RACK, _RACKS_PER_BLOCK = 16, 8
_ALLOCATABLE = {"cpu": "222", "memory": "960Gi", "ephemeral-storage": "3Ti", "pods": "110"}
_GPUS = 24  # Eight cards, each in three slices.
_PODS_PER_NODE = (18, 24, 20, 23, 17, 21)  # Of jobs. Teams run 20 for each node on average.
_DAEMON_SETS = ("kube-proxy", "cni", "device-plugin", "dcgm-exporter", "node-exporter")
_CPU_FEATURES = ("ADX", "AESNI", "AVX", "AVX2", "AVX512F", "FMA3", "FXSR", "SHA", "VAES", "XSAVE")
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")
_STAGES = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_BEGAN = timestamp(datetime(2025, 1, 1, tzinfo=UTC))
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
]


def node_name(number: int) -> str:
    return f"node-{number:04}"


def place(teams: Sequence[Team]) -> None:
    """Give nodes to the admitted jobs. In one team of a hundred, the newest job gets none."""
    sizes = zip(range(NODES_PER_TEAM * len(teams)), cycle(_PODS_PER_NODE))
    slots = (node_name(number) for number, size in sizes for _ in range(size))
    for team in teams:
        for job in team.admitted[:-1] if team.index % 100 == 1 else team.admitted:
            job.nodes = [next(slots) for _ in range(job.pods)]


def nodes_and_pods(manifests: Manifests, teams: Sequence[Team]) -> Iterator[Json]:
    nodes = NODES_PER_TEAM * len(teams)
    yield from map(_node, range(nodes))
    for name in _DAEMON_SETS:
        yield from (_daemon_pod(name, node_name(number)) for number in range(nodes))
    for team in teams:
        for job in team.admitted:
            yield from _job_pods(manifests, team, job)


def node_conditions(is_ready: bool, heartbeat: str) -> list[Json]:
    times = {"lastHeartbeatTime": heartbeat, "lastTransitionTime": _BEGAN}
    states = dict.fromkeys(_PRESSURES, False) | {"Ready": is_ready}
    return [
        {"type": name, "status": str(holds), "reason": f"Kubelet{name}", **times}
        | {"message": f"kubelet is posting the status of {name}"}
        for name, holds in states.items()
    ]


def is_ready(number: int) -> bool:
    return number % 200 != 199


def _node(number: int) -> Json:
    name, rack = node_name(number), number // _NODES_PER_RACK
    places = f"block-{rack // _RACKS_PER_BLOCK:02}", f"rack-{rack:03}", name
    labels = {
        **NODE_LABELS,
        **dict(zip(TOPOLOGY_LEVELS, places, strict=True)),
        **{f"feature.node.kubernetes.io/cpu-cpuid.{flag}": "true" for flag in _CPU_FEATURES},
        **{f"{prefix}kubernetes.io/arch": "amd64" for prefix in ("", "beta.")},
        **{f"{prefix}kubernetes.io/os": "linux" for prefix in ("", "beta.")},
        **{f"{GPU}.deploy.{daemon_set}": "true" for daemon_set in _DAEMON_SETS},
        f"{GPU}.count": "8",
        f"{GPU}.family": "ampere",
        f"{GPU}.memory": "81920",
        f"{GPU}.product": "NVIDIA-A100-SXM4-80GB",
        "node.kubernetes.io/instance-type": "gpu-8",
        "topology.kubernetes.io/region": "west",
        "topology.kubernetes.io/zone": f"west-{1 + rack % 2}",
    }
    spec = {
        "providerID": f"example://west/{stable_uid(name)}",
        "taints": [{"key": GPU, "value": "present", "effect": "NoSchedule"}],
        "unschedulable": number % 100 == 50,
    }
    repositories = (f"example.com/ml/image-{image}" for image in range(25))
    images = [
        {"names": [f"{repository}@sha256:{'5e' * 32}", f"{repository}:1.0"], "sizeBytes": 2**31}
        for repository in repositories
    ]
    status = {
        "allocatable": _ALLOCATABLE | {GPU: str(_GPUS)},
        "capacity": _ALLOCATABLE | {GPU: str(_GPUS), "cpu": "224"},
        "conditions": node_conditions(is_ready(number), _BEGAN),
        "addresses": [{"type": "Hostname", "address": name}],
        "nodeInfo": {"machineID": stable_uid(name), "kubeletVersion": "v1.34.0"},
        "images": images,
    }
    document = manifest("v1", "Node", name, spec=spec, status=status)
    document["metadata"]["labels"] = labels
    return document


def _daemon_pod(daemon_set: str, node: str) -> Json:
    container = {
        "name": daemon_set,
        "image": f"example.com/system/{daemon_set}:1.0",
        "env": [{"name": f"OPTION_{number}", "value": "default"} for number in range(8)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    spec = {"containers": [container], "tolerations": [{"operator": "Exists"}]}
    metadata = owned_by("apps/v1", "DaemonSet", daemon_set, stable_uid(daemon_set))
    metadata |= {"labels": {"app": daemon_set, "pod-template-generation": "1"}}
    return _pod("kube-system", f"{daemon_set}-{node}", metadata, spec, node, _BEGAN)


def _job_pods(manifests: Manifests, team: Team, job: Job) -> Iterator[Json]:
    template = manifests.pod_template(job, usual_template(job))
    since, rng = timestamp(job.admitted_at or job.created_at), random.Random(job.uid)
    for index, node in enumerate(job.nodes or [""] * job.pods):
        name = f"{job.name}-{index}-{rng.getrandbits(20):05x}"
        yield _pod(team.namespace, name, template["metadata"], template["spec"], node, since)


def _pod(namespace: str, name: str, metadata: Json, spec: Json, node: str, since: str) -> Json:
    """Return a running pod or, without a node, one that the scheduler has refused."""
    (container,) = spec["containers"]
    token = {"name": f"kube-api-access-{name[-5:]}", "projected": {"sources": _TOKEN_SOURCES}}
    mount = {"name": token["name"], "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
    container = container | {"volumeMounts": [*container.get("volumeMounts", ()), mount]}
    spec = spec | {"containers": [container], "volumes": [*spec.get("volumes", ()), token]}
    spec |= {"nodeName": node, "priority": 0, "serviceAccountName": "default"}
    status = _running(container, stable_uid(name), since) if node else _refused(since)
    document = manifest("v1", "Pod", name, namespace, spec=spec, status=status)
    document["metadata"] |= metadata | {"creationTimestamp": since}
    return document


def _running(container: Json, uid: str, since: str) -> Json:
    container_status = {
        "name": container["name"],
        "state": {"running": {"startedAt": since}},
        "ready": True,
        "started": True,
        "image": container["image"],
        "imageID": f"{container['image']}@sha256:{'5e' * 32}",
        "containerID": f"containerd://{uid.replace('-', '') * 2}",
        "allocatedResources": container["resources"]["requests"],
        "resources": container["resources"],
        "volumeMounts": container["volumeMounts"],
    }
    return {
        "phase": "Running",
        "conditions": [
            {"type": stage, "status": "True", "lastTransitionTime": since} for stage in _STAGES
        ],
        "hostIP": "10.0.0.1",
        "podIP": "10.128.0.1",
        "startTime": since,
        "containerStatuses": [container_status],
        "qosClass": "Burstable",
    }


def _refused(since: str) -> Json:
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    condition |= {"message": f"0/2000 nodes are available: 2000 Insufficient {GPU}."}
    return {"phase": "Pending", "conditions": [condition | {"lastTransitionTime": since}]}
