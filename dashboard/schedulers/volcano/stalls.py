"""Finds what keeps Volcano from starting anything: its scheduler, or a broken tree of queues."""

from datetime import timedelta

from dashboard.domain.stalls import Stall, StallReason
from dashboard.schedulers import stalls
from dashboard.schedulers.stalls import StallContext
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.hierarchy_check import certain_stall
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.quota import hierarchy_of

_NEXT_POLL = timedelta(microseconds=1)
_EFFECT = "New jobs are accepted, and wait."


def find_stalls(context: StallContext) -> list[Stall]:
    """Return Volcano's stalls. The context has every queue and workload."""
    deployment = stalls.current_deployment(context.cluster_state)
    found = stalls.controller_down("Volcano", deployment, _EFFECT), _broken_hierarchy(context)
    return [stall for stall in found if stall]


def _broken_hierarchy(context: StallContext) -> Stall | None:
    cluster_state, setup = context.cluster_state, context.cluster_state.setup
    if setup.policy not in (Policy.CAPACITY_TREE, None):
        return None
    if not (obstacle := certain_stall(cluster_state, hierarchy_of(cluster_state.queues))):
        return None
    # Queues are read one change at a time, so a missing parent must be seen by a second poll.
    was_seen = any(stall.reason == StallReason.BROKEN_HIERARCHY for stall in setup.stalls)
    is_confirmed = obstacle.is_sure or was_seen or context.is_dump
    title, text = "Volcano has stopped scheduling", obstacle.text
    if setup.policy is None:
        title = "Volcano may have stopped scheduling"
        text = f"If it runs the capacity plugin with hierarchy, {text}"
    return Stall(
        StallReason.BROKEN_HIERARCHY,
        title,
        text,
        " ".join(remedy.text for remedy in obstacle.remedies),
        is_certain=setup.policy is not None,
        is_modelled=True,
        counts_from=None if is_confirmed else context.now + _NEXT_POLL,
        witnesses=(ROOT,),
    )
