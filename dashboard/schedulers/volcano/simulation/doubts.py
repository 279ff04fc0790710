"""Where one forecast is unsure."""

from collections.abc import Sequence

from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import say_count
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.kinds import SHUT_STATES
from dashboard.schedulers.volcano.simulation.outcome import Outcome
from dashboard.schedulers.volcano.simulation.scene import Scene

_FOLLOWED = {
    *("enqueue", "allocate", "backfill", "preempt", "reclaim"),
    *("priority", "gang", "conformance", "overcommit", "drf", "predicates"),
    *("proportion", "capacity", "nodeorder", "binpack"),
}


def caveats(
    scene: Scene,
    proposed_change: ProposedChange,
    outcome: Outcome,
    others: Sequence[Outcome],
    held: set[str],
) -> list[str]:
    """`others` come of other guesses at the pods' nodes. `held` wait for what we do not see."""
    setup, before = scene.cluster_state.setup, scene.cluster_state.queues
    changed = [each for key, each in proposed_change.queues.items() if key in before]
    reached = {key.name for key in scene.hierarchy.below(each.key for each in changed)}
    waiting = [
        each
        for each in scene.work
        if each.group.state != WorkloadState.ADMITTED
        and (each.group.cluster_queue in reached or each.uid in proposed_change.priorities)
    ]
    inqueue = sum(outcome.states[uid] == WorkloadState.RESERVED for uid in outcome.starts)
    unexplained = sum(each.uid in held for each in waiting)
    pauses = any(each.is_paused and not before[each.key].is_paused for each in changed)
    is_shut = any(each.reported.state in SHUT_STATES for each in changed)
    unfollowed = sorted({*scene.actions, *scene.tuning["plugins"].split()} - _FOLLOWED - {""})
    assumed = "proportion" if scene.policy == Policy.PROPORTION else "capacity"
    found = {
        f"{say_count(inqueue, 'job')} would only get as far as Inqueue, with quota but no pod on a "
        "node.": inqueue,
        f"Volcano's plugin is unknown. This assumes {assumed}.": setup.policy is None,
        "Volcano's actions are unknown. This assumes that it neither preempts nor "
        "reclaims.": "actions" not in setup.tuning,
        "With neither the proportion nor the capacity plugin, no quota or pause holds a job "
        "back.": scene.policy == Policy.NEITHER and changed,
        f"This leaves out Volcano's {', '.join(unfollowed)}.": unfollowed,
        "The nodes cannot be read. This assumes that they have room.": setup.capacity is None,
        "Which pod is on which node is not stored, nor are taints or other schedulers' pods. A job "
        "may find less room than this assumes.": setup.capacity and len(outcome.starts) > inqueue,
        "Volcano chooses the pods to evict node by node, so it may take others. A job that loses a "
        "pod may restart whole.": outcome.evicts,
        "The outcome depends on which pod is on which node, or on chance. It may differ.": any(
            each.events != outcome.events for each in others
        ),
        f"For {say_count(unexplained, 'job')}, the state does not show the reason for "
        "waiting. This assumes that it lasts.": unexplained,
        "Some PodGroups do not say what their pods request, so those may not fit.": any(
            not each.group.resources.knows_requests for each in waiting
        ),
        "Pods that request nothing start even in a paused queue.": pauses,
        "Before Volcano v1.12, a Closing queue still starts its waiting jobs.": is_shut
        and waiting
        and scene.heeds_closing,
    }
    return [text for text, applies in found.items() if applies]
