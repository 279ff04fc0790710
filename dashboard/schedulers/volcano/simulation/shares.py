"""Each queue's real cap and deserved share, as the proportion and capacity plugins have them."""

from collections.abc import Mapping, Sequence
from math import inf

from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.schedulers.volcano import specs
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.simulation.entities import SLACK, Queue, Vector
from dashboard.schedulers.volcano.simulation.scene import Scene

_MOST_ROUNDS = 200


def set_quotas(
    scene: Scene, queues: Mapping[QueueKey, Queue], records: Mapping[QueueKey, QueueRecord]
) -> None:
    for key, queue in queues.items():
        _read_spec(scene, queue, records[key])
    if scene.policy == Policy.CAPACITY_TREE:
        root = queues.get(QueueKey(Level.COHORT, ROOT))
        # Up to v1.14.1 the root has the nodes' total, and says so in its deserved.
        if root and any(root.deserved):
            root.cap = list(map(min, root.cap, scene.total))
        for key in scene.hierarchy.top_down:
            _cap([queues[each] for each in scene.hierarchy.children[key]], queues[key].cap)
    elif scene.policy != Policy.NEITHER:
        _cap(list(queues.values()), scene.total)
    for queue in queues.values():
        if scene.policy == Policy.CAPACITY_FLAT:
            queue.deserved = list(map(min, queue.deserved, queue.cap))
        queue.deserved = list(map(max, queue.deserved, queue.guarantee))
        queue.limit = queue.cap


def _read_spec(scene: Scene, queue: Queue, record: QueueRecord) -> None:
    is_enforced = scene.policy != Policy.NEITHER
    bounds = list(specs.bounds_in_force(record, scene.resources)) if is_enforced else []
    queue.is_open = record.reported.state == "Open" or not (is_enforced and scene.heeds_closing)
    queue.is_paused = record.is_paused and is_enforced
    queue.is_reclaimable = specs.is_reclaimable(record)
    queue.weight = max(1, record.weight or 1)
    caps = {each.resource: each.capability for each in bounds if each.capability is not None}
    deserved = {each.resource: each.deserved for each in bounds if each.deserved is not None}
    queue.cap = scene.vector(caps, inf)
    queue.guarantee = scene.vector({each.resource: each.guarantee for each in bounds})
    queue.deserved = scene.vector(deserved)
    queue.compared = frozenset(
        position
        for position, name in enumerate(scene.resources)
        if queue.guarantee[position]
        or queue.deserved[position]
        or (name in deserved and name not in ("cpu", "memory"))
    )


def _cap(siblings: Sequence[Queue], whole: Vector) -> None:
    for resource, amount in enumerate(whole):
        spare = max(0, amount - sum(each.guarantee[resource] for each in siblings))
        for queue in siblings:
            queue.cap[resource] = min(queue.cap[resource], spare + queue.guarantee[resource])


def share_by_weight(requests: Mapping[Queue, Vector], total: Vector) -> None:
    """What a queue cannot use is shared again, round by round, among those that want more."""
    ceilings = {queue: list(map(min, queue.cap, asked)) for queue, asked in requests.items()}
    for queue in requests:
        queue.deserved = [0.0] * len(total)
    wanting, left = list(requests), total
    for _ in range(_MOST_ROUNDS):
        weights = sum(queue.weight for queue in wanting)
        given, unmet = [0.0] * len(total), []
        for queue in wanting:
            old, part = queue.deserved, queue.weight / weights
            new = queue.deserved = [
                max(least, min(had + free * part, most))
                for had, free, least, most in zip(
                    old, left, queue.guarantee, ceilings[queue], strict=True
                )
            ]
            given = [each + now - had for each, now, had in zip(given, new, old, strict=True)]
            if new != old and exceeds(requests[queue], new):
                unmet.append(queue)
        before, left = left, [max(0, free - each) for free, each in zip(left, given, strict=True)]
        wanting = unmet
        if not wanting or max(left) < SLACK or (left == before and inf not in left):
            break
    for queue in requests:
        queue.limit = queue.deserved


def exceeds(amounts: Vector, limit: Vector) -> bool:
    return any(amount >= most + SLACK for amount, most in zip(amounts, limit, strict=True))
