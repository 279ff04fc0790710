"""Why a figure is unknown, or is not what it seems."""

from collections.abc import Sequence

from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.records import Setup
from dashboard.domain.stats import QuotaRow
from dashboard.schedulers.volcano.configuration import CAPACITY, Policy
from dashboard.schedulers.volcano.kinds import ROOT
from dashboard.schedulers.volcano.specs import PAUSED_CAPABILITY


def quota_notes(key: QueueKey, rows: Sequence[QuotaRow], setup: Setup) -> list[str]:
    policy, is_parent = setup.policy, key.level == Level.COHORT
    ignores_tree = is_parent and policy in (Policy.PROPORTION, Policy.CAPACITY_FLAT)
    unlisted = ", ".join(row.resource for row in rows if row.nominal is None)
    uncapped = ", ".join(row.resource for row in rows if row.maximum is None)
    caps = {row.resource: row.capability for row in rows}
    notes = {
        "It is paused. This is its saved quota, which is in force again once it is resumed.": any(
            row.is_saved for row in rows
        ),
        "These caps of next to nothing are what pauses it. Its earlier quota was not "
        "saved.": PAUSED_CAPABILITY.items() <= caps.items(),
        "Allocated is unknown: Volcano reports it from v1.7, once its scheduler has seen the "
        "queue.": any(row.allocated is None for row in rows),
        "Deserved, borrowed, lent and available are unknown, and so is a maximum that depends on "
        f"the plugin. {setup.policy_fault}": policy is None,
        "Deserved, borrowed, lent and available are unknown: the proportion plugin shares the "
        "nodes by weight and demand anew in every cycle, and writes the result to no object. It "
        "ignores `spec.deserved`.": policy == Policy.PROPORTION,
        "Deserved, borrowed, lent and available are unknown: with neither the proportion nor the "
        "capacity plugin, Volcano enforces no capability or guarantee.": policy == Policy.NEITHER,
        "A parent's quota limits nothing here: only the capacity plugin, with hierarchy, enforces "
        "the tree.": ignores_tree and key.name != ROOT,
        f"Deserved, borrowed and lent are unknown for {unlisted}: Volcano compares only what "
        "`spec.deserved` lists.": policy in CAPACITY and unlisted and not ignores_tree,
        "The root has no share of its own.": policy == Policy.CAPACITY_FLAT and key.name == ROOT,
        "Maximum, available and lent are unknown: no nodes could be read.": setup.capacity is None,
        f"Maximum, available and lent are unknown for {uncapped}: no node offers it, or the queue "
        "is cut off from the root.": setup.capacity and policy and uncapped,
    }
    return [note for note, applies in notes.items() if applies]
