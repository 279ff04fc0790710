"""Says why figures in a queue's quota table are unknown, or are not what they seem."""

from collections.abc import Iterator, Sequence

from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.records import Setup
from dashboard.domain.stats import QuotaRow
from dashboard.schedulers.volcano import releases, specs
from dashboard.schedulers.volcano.configuration import CAPACITY_POLICIES, Policy
from dashboard.schedulers.volcano.kinds import ROOT

_SAVED_QUOTA = "It is paused. This is its saved quota, which is in force again once it is resumed."
_QUOTA_LOST = "These caps of next to nothing are what pauses it. Its earlier quota was not saved."


def quota_notes(
    key: QueueKey, rows: Sequence[QuotaRow], setup: Setup, why_no_pods: str
) -> list[str]:
    policy, notes = setup.policy, []
    if any(row.is_capped_by_pause for row in rows):
        notes.append(_SAVED_QUOTA)
    if specs.PAUSED_CAPABILITY.items() <= {row.resource: row.capability for row in rows}.items():
        notes.append(_QUOTA_LOST)
    unreported = {row.resource for row in rows if row.allocated is None}
    if uncounted := unreported & releases.VGPU_RESOURCES:
        notes.append(
            f"Allocated and maximum are unknown for {', '.join(sorted(uncounted))}: Volcano v1.8 "
            "to v1.12 leaves vGPU memory and cores out of every sum, so no quota limits them."
        )
    if unreported - uncounted:
        notes.append(
            "Allocated is unknown: Volcano reports it from v1.7, once its scheduler has seen the "
            "queue."
        )
    if policy is None:
        notes.append(
            "Deserved, borrowed, lent and available are unknown, and so is a maximum that depends "
            f"on the plugin. {setup.policy_fault}"
        )
    elif policy == Policy.PROPORTION:
        notes += _proportion_notes(key, rows, why_no_pods)
    elif policy == Policy.NEITHER:
        notes.append(
            "Deserved, borrowed, lent and available are unknown: with neither the proportion nor "
            "the capacity plugin, Volcano enforces no capability or guarantee."
        )
    undeserved = ", ".join(row.resource for row in rows if row.nominal is None)
    if key.level == Level.COHORT and policy in (Policy.PROPORTION, Policy.CAPACITY_FLAT):
        if key.name != ROOT:
            notes.append(
                "A parent's quota limits nothing here: only the capacity plugin, with hierarchy, "
                "enforces the tree."
            )
    elif policy in CAPACITY_POLICIES and undeserved:
        notes.append(
            f"Deserved, borrowed and lent are unknown for {undeserved}: Volcano compares only what "
            "`spec.deserved` lists."
        )
    if policy == Policy.CAPACITY_FLAT and key.name == ROOT:
        notes.append("The root has no share of its own.")
    counted = [row for row in rows if row.resource not in uncounted]
    unlimited = ", ".join(row.resource for row in counted if row.maximum is None)
    if setup.capacity is None:
        notes.append("Maximum, available and lent are unknown: no nodes could be read.")
    elif policy and unlimited:
        notes.append(
            f"Maximum, available and lent are unknown for {unlimited}: no node offers it, or the "
            "queue is cut off from the root."
        )
    return notes


def _proportion_notes(key: QueueKey, rows: Sequence[QuotaRow], why_no_pods: str) -> Iterator[str]:
    if all(row.available is None for row in rows):
        yield (
            "Deserved, borrowed, lent and available are unknown: the proportion plugin shares the "
            "nodes by weight and by what the PodGroups' pods request. It ignores `spec.deserved`. "
            f"{why_no_pods}"
        ).strip()
        return
    if key.level == Level.COHORT:
        yield "A parent has no deserved: the proportion plugin shares the nodes among its children."
    else:
        yield (
            "Deserved follows demand: the proportion plugin shares the nodes by weight, and gives "
            "no queue more than its pods request or its guarantee. It ignores `spec.deserved`. "
            "Available is how much more this queue would get if it asked."
        )
    if why_no_pods:  # The sums of its pods are from a past moment.
        yield f"Available does not subtract the pods of other schedulers. {why_no_pods}"
