"""Pause and resume, through `spec.stopPolicy`. Pausing never drains."""

from dashboard.domain.queues import Level, QueueRecord
from dashboard.kube.kinds import Right
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.protocol import Change, Inventory, Options, Patch

_KINDS = {Level.CLUSTER_QUEUE: kinds.CLUSTER_QUEUE, Level.LOCAL_QUEUE: kinds.LOCAL_QUEUE}
_POLICIES = {"pause": "Hold", "resume": "None"}


def actions(queue: QueueRecord) -> dict[str, bool]:
    if queue.level not in _KINDS:
        return {}
    is_stopped = queue.stop_policy != "None"
    return {"pause": not is_stopped, "resume": is_stopped}


def rights(options: Options) -> dict[Right, str]:
    return {
        Right(verb, kind): f"pausing and resuming a {kind.name}"
        for kind in _KINDS.values()
        for verb in ("get", "patch")
    }


def plan(action: str, queue: QueueRecord, around: Inventory) -> Change:
    policy = _POLICIES[action]
    return Change(
        kind=_KINDS[queue.level],
        setting="spec.stopPolicy",
        before=queue.stop_policy,
        after=policy,
        is_in_force=queue.stop_policy == policy,
        result="paused" if action == "pause" else "resumed",
        request=Patch({"spec": {"stopPolicy": policy}}),
        effects=_effects(action, queue),
    )


def _effects(action: str, queue: QueueRecord) -> tuple[str, ...]:
    if action == "resume":
        above = " and its cluster queue" if queue.level == Level.LOCAL_QUEUE else ""
        return (f"Waiting workloads start in their old order, where quota{above} will let them.",)
    effects: tuple[str, ...] = (
        "Admitted workloads keep running. Nothing is evicted.",
        "New jobs are accepted, and wait.",
        "Workloads that hold quota but are not yet admitted lose that quota.",
    )
    if queue.stop_policy == "HoldAndDrain":
        effects += ("The drain ends, but workloads that it has evicted go on waiting.",)
    if queue.level == Level.CLUSTER_QUEUE and queue.parent:
        return (
            *effects,
            f"A paused queue still lends its idle quota to the cohort {queue.parent}.",
        )
    return effects
