"""Tells which jobs could have generated the name of a pod, or of another object that they own."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dashboard.domain.history.runs import RunSpec
from dashboard.domain.workloads import WorkloadResources
from dashboard.kube.kinds import BATCH_JOB, Kind, is_object_name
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

    def matches(
        self, job_group: str, job_kind: str, job_name: str, resources: WorkloadResources | RunSpec
    ) -> bool:
        pod_sets = [pod_set.name for pod_set in resources.pod_sets]
        return (
            (job_group, job_kind) == (self.kind.group, self.kind.name)
            and job_name[: len(self.name) if self.is_prefix else None] == self.name
            and (not self.pod_set or self.pod_set in pod_sets or resources.is_minimum)
        )


def has_naming_rule(job_group: str, job_kind: str) -> bool:
    """Tell whether `possible_owners` knows how this kind of job names its pods."""
    return any((kind.group, kind.name) == (job_group, job_kind) for kind in _SUFFIXES)


def possible_owners(name: str) -> Iterator[PossibleOwner]:
    if not is_object_name(name):
        return
    for dash in re.finditer("-", name):
        for kind, suffix in _SUFFIXES.items():
            if match := suffix.fullmatch(name, dash.end()):
                yield PossibleOwner(kind, name[: dash.start()], match.groupdict().get("set") or "")
    if match := _CUT_SHORT.fullmatch(name):
        yield PossibleOwner(BATCH_JOB, match["start"], is_prefix=True)
