"""The fields of a spec that take one of a few words, as of Kueue v0.19."""

from collections.abc import Mapping

_SEARCH = ("MayStopSearch", "TryNextFlavor")
CHOICES = {
    "queueingStrategy": ("StrictFIFO", "BestEffortFIFO"),
    "stopPolicy": ("None", "Hold", "HoldAndDrain"),
    "preemption.reclaimWithinCohort": ("Never", "LowerPriority", "Any"),
    "preemption.withinClusterQueue": ("Never", "LowerPriority", "LowerOrNewerEqualPriority"),
    "preemption.borrowWithinCohort.policy": ("Never", "LowerPriority"),
    "flavorFungibility.whenCanBorrow": _SEARCH,
    "flavorFungibility.whenCanPreempt": _SEARCH,
    "flavorFungibility.preference": ("BorrowingOverPreemption", "PreemptionOverBorrowing"),
}
# What v1beta2 calls MayStopSearch.
ONLY_IN_V1BETA1 = {
    "flavorFungibility.whenCanBorrow": "Borrow",
    "flavorFungibility.whenCanPreempt": "Preempt",
}


def unknown_values(version: str, values: Mapping[str, str | None]) -> dict[str, str]:
    older = ONLY_IN_V1BETA1 if version == "v1beta1" else {}
    return {
        field: value[:100]
        for field, choices in CHOICES.items()
        if (value := values.get(field)) and value not in (*choices, older.get(field))
    }
