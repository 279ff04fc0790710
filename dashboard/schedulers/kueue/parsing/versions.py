"""Which fields of a queue's spec each API version has, and which words they take."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

NEWEST = "v1beta2"


class Versioned(NamedTuple):
    versions: tuple[str, ...]
    loss: str  # What comes of its being dropped.
    successor: str = ""  # What stands for it in the other versions.


_NO_COHORT = "the queue is in no cohort, and neither borrows nor lends"
_NO_PARENT = "the cohort is cut off from its parent"
FIELDS = {
    ("ClusterQueue", "cohort"): Versioned(("v1beta1",), _NO_COHORT, "cohortName"),
    ("ClusterQueue", "cohortName"): Versioned((NEWEST,), _NO_COHORT, "cohort"),
    ("ClusterQueue", "admissionChecks"): Versioned(
        ("v1beta1",), "jobs are admitted without these checks", "admissionChecksStrategy"
    ),
    ("ClusterQueue", "concurrentAdmissionPolicy"): Versioned((NEWEST,), "it has no effect"),
    ("Cohort", "parent"): Versioned(("v1alpha1",), _NO_PARENT, "parentName"),
    ("Cohort", "parentName"): Versioned(("v1beta1", NEWEST), _NO_PARENT, "parent"),
}


def foreign_fields(kind: str, api_version: str, fields: Iterable[str]) -> dict[str, str]:
    """Those of these fields that the version lacks, each with the version."""
    version = api_version.rpartition("/")[2]
    return {
        name: version
        for name in fields
        if version and (kind, name) in FIELDS and version not in FIELDS[kind, name].versions
    }


def parent_field(kind: str, version: str) -> str:
    names = ("parentName", "parent") if kind == "Cohort" else ("cohortName", "cohort")
    return next((name for name in names if version in FIELDS[kind, name].versions), names[0])


# As of Kueue v0.19.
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
