"""Finds where in a queue's manifest each part of its record was written."""

from collections.abc import Iterator

from dashboard.domain.findings import FieldPath, ObjectName
from dashboard.domain.queues import Level, QueueRecord, Quota
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing.queues import VERSIONED_FIELDS

RESOURCE_GROUPS = ("spec", "resourceGroups")
CHECKS_STRATEGY = ("spec", "admissionChecksStrategy", "admissionChecks")
RECLAIM_POLICY = ("spec", "preemption", "reclaimWithinCohort")


def object_name(queue: QueueRecord) -> ObjectName:
    return ObjectName(kinds.BY_LEVEL[queue.level].name, queue.namespace, queue.name)


def parent_path(queue: QueueRecord) -> FieldPath:
    """Return the field that names the cohort above the queue, in the queue's API version."""
    newer, older = "cohortName", "cohort"
    if queue.level == Level.COHORT:
        newer, older = "parentName", "parent"
    older_versions = VERSIONED_FIELDS[object_name(queue).kind, older].versions
    return "spec", older if queue.raw_fields.get("version") in older_versions else newer


def flavors_in(queue: QueueRecord) -> Iterator[tuple[int, FieldPath, tuple[Quota, ...]]]:
    """Yield for each flavor the index of its resource group, its path, and its quotas."""
    start = 0
    for group, sizes in enumerate(queue.raw_fields.get("layout", ())):
        for flavor, size in enumerate(sizes):
            path = (*RESOURCE_GROUPS, group, "flavors", flavor)
            yield group, path, queue.spec_quotas[start : start + size]
            start += size


def flavor_paths(queue: QueueRecord) -> dict[str, FieldPath]:
    flavors = flavors_in(queue)
    return {quotas[0].flavor or "": (*path, "name") for _, path, quotas in flavors if quotas}


def quota_paths(queue: QueueRecord) -> Iterator[tuple[FieldPath, Quota]]:
    for _, path, quotas in flavors_in(queue):
        for index, quota in enumerate(quotas):
            yield (*path, "resources", index), quota


def check_paths(queue: QueueRecord) -> dict[str, FieldPath]:
    """Return the path of each admission check. Those in v1beta1's plain list come first."""
    plain = queue.raw_fields.get("plain_checks", 0)
    paths: dict[str, FieldPath] = {}
    for index, name in enumerate(queue.admission.checks if queue.admission else ()):
        in_strategy = (*CHECKS_STRATEGY, index - plain, "name")
        paths[name] = ("spec", "admissionChecks", index) if index < plain else in_strategy
    return paths
