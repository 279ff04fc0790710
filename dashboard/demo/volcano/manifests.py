"""The simulated nodes, settings and queues, as the objects of a Volcano v1.15 cluster."""

from collections.abc import Iterator, Mapping

from dashboard.demo.objects import manifest, namespace, quantity
from dashboard.demo.store import Json
from dashboard.demo.volcano.organisation import NODES, PRIORITIES, QUEUES, ROOT, TEAMS

SCHEDULING = "scheduling.volcano.sh/v1beta1"
_CONFIGURATION = """\
actions: "enqueue, allocate, backfill"
tiers:
- plugins:
  - name: priority
  - name: gang
- plugins:
  - name: overcommit
  - name: predicates
  - name: capacity
    enableHierarchy: true
  - name: nodeorder
"""


def quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: quantity(resource, amount) for resource, amount in amounts.items()}


def fixed_objects() -> Iterator[Json]:
    yield manifest(
        "v1",
        "ConfigMap",
        "volcano-scheduler-configmap",
        "volcano-system",
        data={"volcano-scheduler.conf": _CONFIGURATION},
    )
    for name, amounts in NODES.items():
        offered = quantities(amounts | {"pods": 110})
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
        status = {"allocatable": offered, "capacity": offered, "conditions": [ready]}
        yield manifest("v1", "Node", name, spec={}, status=status)
    for name, value in PRIORITIES.items():
        yield manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
    yield from map(namespace, ("default", "serving"))
    for team in reversed(TEAMS):
        yield namespace(team.namespace, team=team.namespace, department=QUEUES[team.queue].parent)
    yield from map(_queue, QUEUES)


def queue_status(state: str, allocated: Mapping[str, int]) -> Json:
    held = {"cpu": 0, "memory": 0} | {key: amount for key, amount in allocated.items() if amount}
    return {"allocated": quantities(held), "reservation": {}, "state": state}


def _queue(name: str) -> Json:
    own = QUEUES[name]
    optional = {
        "parent": own.parent,
        "deserved": quantities(own.deserved),
        "capability": quantities(own.capability),
        "guarantee": {"resource": quantities(own.guarantee)} if own.guarantee else {},
    }
    spec = {"dequeueStrategy": "traverse", "reclaimable": name != ROOT, "weight": 1} | {
        field: value for field, value in optional.items() if value
    }
    made = manifest(SCHEDULING, "Queue", name, spec=spec, status=queue_status("Open", {}))
    if own.is_in_git:
        made["metadata"]["labels"] = {
            "kustomize.toolkit.fluxcd.io/name": "queues",
            "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
        }
    return made
