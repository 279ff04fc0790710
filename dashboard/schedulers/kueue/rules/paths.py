"""Where in which object a part of a record was written."""

from collections.abc import Iterator

from dashboard.domain.findings import FieldPath, ObjectName
from dashboard.domain.queues import QueueRecord, Quota
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing import versions

GROUPS = ("spec", "resourceGroups")


def about(queue: QueueRecord) -> ObjectName:
    return ObjectName(kinds.BY_LEVEL[queue.level].name, queue.namespace, queue.name)


def of_flavor(name: str) -> ObjectName:
    return ObjectName(kinds.FLAVOR.name, "", name)


def parent_path(queue: QueueRecord) -> FieldPath:
    version = queue.written.get("version", versions.NEWEST)
    return "spec", versions.parent_field(about(queue).kind, version)


def flavors_in(queue: QueueRecord) -> Iterator[tuple[int, FieldPath, tuple[Quota, ...]]]:
    """Each flavor's resource group, its path, and its quotas."""
    start = 0
    for group, sizes in enumerate(queue.written.get("layout", ())):
        for flavor, size in enumerate(sizes):
            yield group, (*GROUPS, group, "flavors", flavor), queue.quotas[start : start + size]
            start += size


def flavor_paths(queue: QueueRecord) -> dict[str, FieldPath]:
    return {own[0].flavor or "": (*path, "name") for _, path, own in flavors_in(queue) if own}


def quota_paths(queue: QueueRecord) -> Iterator[tuple[FieldPath, Quota]]:
    for _, path, own in flavors_in(queue):
        for place, quota in enumerate(own):
            yield (*path, "resources", place), quota


def check_paths(queue: QueueRecord) -> dict[str, FieldPath]:
    plain = queue.written.get("plain_checks", 0)
    return {
        name: ("spec", "admissionChecks", place)
        if place < plain
        else ("spec", "admissionChecksStrategy", "admissionChecks", place - plain, "name")
        for place, name in enumerate(queue.admission.checks if queue.admission else ())
    }
