"""Leads from the name of a pod, or of another object that a job creates, back to the job."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Q

from dashboard.kube.kinds import BATCH_JOB, Kind, is_object_name
from dashboard.models import Workload
from dashboard.queries.access import any_of
from dashboard.schedulers.lookups import RANDOM_SUFFIX
from dashboard.schedulers.registry import SCHEDULERS

_JOB_KINDS = [job for scheduler in SCHEDULERS.values() for job in scheduler.lookups.job_kinds]
_SUFFIXES = {job.kind: re.compile(job.suffix) for job in _JOB_KINDS if job.suffix}
# A generated name has at most 63 characters. The Job's name is cut to fit, and an index is not.
_CUT_SHORT = re.compile(rf"(?=.{{63}}$)(?P<start>.+?)(-\d+-)?{RANDOM_SUFFIX}")


class PossibleOwner(NamedTuple):
    """Describes a job that could have generated a given name."""

    kind: Kind
    name: str
    pod_set: str = ""  # The job must have a pod set of this name.
    is_prefix: bool = False  # `name` is only the beginning of the job's name.

    def matches(self, workload: Workload) -> bool:
        pod_sets = [pod_set.name for pod_set in workload.resources.pod_sets]
        return (
            (workload.job_group, workload.job_kind) == (self.kind.group, self.kind.name)
            and workload.job_name[: len(self.name) if self.is_prefix else None] == self.name
            and (not self.pod_set or self.pod_set in pod_sets or workload.resources.is_minimum)
        )


def _possible_owners(name: str) -> Iterator[PossibleOwner]:
    if not is_object_name(name):
        return
    for dash in re.finditer("-", name):
        for kind, suffix in _SUFFIXES.items():
            if match := suffix.fullmatch(name, dash.end()):
                yield PossibleOwner(kind, name[: dash.start()], match.groupdict().get("set") or "")
    if match := _CUT_SHORT.fullmatch(name):
        yield PossibleOwner(BATCH_JOB, match["start"], is_prefix=True)


def generated_from(word: str) -> Q:
    """Select the workloads that would generate this name for a pod or a child Job."""
    by_kind: defaultdict[Kind, Q] = defaultdict(Q)
    for owner in _possible_owners(word.lower()):
        lookup = "job_name__startswith" if owner.is_prefix else "job_name"
        by_kind[owner.kind] |= Q((lookup, owner.name))
    return any_of(Q(by_kind[kind], job_group=kind.group, job_kind=kind.name) for kind in by_kind)


def could_have_created(workload: Workload, name: str) -> bool:
    """Tell, by the name and the workload's pod sets, whether its job could own that object."""
    return any(owner.matches(workload) for owner in _possible_owners(name))
