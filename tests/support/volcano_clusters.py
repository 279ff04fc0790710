"""Builds small Volcano clusters whose amounts are GPUs, as objects or as a scheduler's input."""

import json
from collections import Counter, defaultdict

from msgspec.structs import replace

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.nodes import ClusterNodes
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.base import StoredPart
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.registry import SCHEDULERS
from tests.support import volcano as v
from tests.support.builders import GPU
from tests.support.waiting import created

VOLCANO = SCHEDULERS["volcano"]
PRIORITIES = {"": 0, "high": 10}
_QUOTA_FIELDS = ("capability", "deserved", "guarantee")
_FIRST_TIER = {"priority": "{name: priority}", "gang": "{name: gang, enablePreemptable: false}"}


def config(plugin="capacity", evicts="", overcommit=False, first_tier=("priority", "gang")):
    """`evicts` lists further actions, each with a comma after it."""
    hierarchy = ", enableHierarchy: true" if plugin == "capacity" else ""
    second_tier = f"{{name: {plugin.removesuffix('-flat')}{hierarchy}}}"
    if overcommit:
        second_tier += ", {name: overcommit}"
    plugins = ", ".join(_FIRST_TIER[name] for name in first_tier)
    return v.config_map(
        text=f"actions: enqueue, allocate, {evicts} backfill\ntiers:\n"
        f"- plugins: [{plugins}]\n"
        f"- plugins: [{second_tier}]\n"
    )


def job(name, queue, gpus, phase="Pending", pods=1, needs=None, message="", at=0, priority=""):
    """Return a vcjob with its PodGroup, and what it holds. All the pods of a Running one run."""
    needs, running = needs or pods, pods if phase == "Running" else 0
    vcjob = v.vcjob(
        name,
        queue,
        phase,
        replicas=pods,
        requests={GPU: str(gpus)},
        priorityClassName=priority,
        minAvailable=needs,
    )
    vcjob, pod_group = v.with_group(
        vcjob,
        phase,
        minMember=needs,
        minResources={GPU: str(gpus * needs)},
        priorityClassName=priority,
        status={"running": running} | (v.unschedulable(message) if message else {}),
    )
    return [created(vcjob, at), created(pod_group, at)], {queue: gpus * running}


def cluster_objects(setup, queues, *jobs, nodes=(16,)):
    """`queues` has the spec of each queue by name, with parents first."""
    allocated = sum((Counter(held) for _, held in jobs), Counter())
    queue_objects = []
    for name, spec in reversed({"root": {}, **queues}.items()):
        quotas = {field: {GPU: spec[field]} for field in _QUOTA_FIELDS if field in spec}
        queue_objects.append(v.queue(name, allocated={GPU: allocated[name]}, **spec | quotas))
        allocated[spec.get("parent", "root")] += allocated[name]
    return [
        *setup,
        *queue_objects,
        *(v.node(f"node-{number}", **{GPU: str(gpus)}) for number, gpus in enumerate(nodes)),
        v.priority_class("high", PRIORITIES["high"]),
        *(manifest for manifests, _ in jobs for manifest in manifests),
    ]


def parse_cluster(objects):
    """Return the state that a poll would store, and its workloads by name, with no database."""
    kinds = {source.kind.name: source.kind for source in VOLCANO.sources}
    records = defaultdict(list)
    for manifest in objects:
        kind = manifest["kind"]
        records[kind].append(VOLCANO.parse(kinds[kind], json.dumps(manifest).encode()))
    options = {option.name: option.default for option in VOLCANO.options}
    setup = VOLCANO.set_up(options, {kinds[name]: parsed for name, parsed in records.items()})
    setup = VOLCANO.with_nodes(setup, records["Node"])
    parents = {queue.parent for queue in records["Queue"]}
    queues = [
        replace(queue, level=VOLCANO.level_of(queue.name in parents)) for queue in records["Queue"]
    ]
    parts = defaultdict(list)
    for kind in ("Job", "PodGroup"):
        for part in records[kind]:
            parts[part.workload.name].append(StoredPart(kind, part.workload, False))
    workloads = {name: _workload_info(VOLCANO.assemble(parts[name], setup)) for name in parts}
    cluster_state = ClusterState(
        {queue.key: queue for queue in queues},
        [workload.group for workload in workloads.values()],
        nodes=ClusterNodes.of(records["Node"]),
        setup=setup,
    )
    return cluster_state, workloads


def _workload_info(record):
    """Its uid is its name, which makes assertions readable."""
    group = WorkloadGroup(
        record.namespace,
        "",
        record.cluster_queue,
        record.state,
        record.resources,
        1,
        record.scheduling_status,
        sort_key=record.sort_key,
    )
    return WorkloadInfo(
        record.name, group, record.sort_key, record.priority, record.created_at, None, None, False
    )
