"""From the name of a pod, or of another object that a job makes, back to the job."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from django.db.models import Q

from dashboard.kube.kinds import BATCH_JOB, Kind, is_object_name
from dashboard.models import Workload
from dashboard.schedulers.lookups import RANDOM
from dashboard.schedulers.registry import SCHEDULERS

_SUFFIXES = {
    job.kind: re.compile(job.suffix)
    for scheduler in SCHEDULERS.values()
    for job in scheduler.lookups.job_kinds
    if job.suffix
}
# A generated name has at most 63 characters. The Job's name is cut to fit, and an index is not.
_CUT_SHORT = re.compile(rf"(?=.{{63}}$)(?P<start>.+?)(-\d+-)?{RANDOM}")


class PossibleOwner(NamedTuple):
    """A job that would give that name to something."""

    kind: Kind
    name: str
    pod_set: str = ""  # One that it must have.
    is_cut: bool = False  # Its name only begins so.

    def fits(self, workload: Workload) -> bool:
        sets = [each.name for each in workload.resources.pod_sets]
        return (
            (workload.job_group, workload.job_kind) == (self.kind.group, self.kind.name)
            and workload.job_name[: len(self.name) if self.is_cut else None] == self.name
            and (not self.pod_set or self.pod_set in sets or workload.resources.is_minimum)
        )


def _possible_owners(name: str) -> Iterator[PossibleOwner]:
    if not is_object_name(name):
        return
    for dash in re.finditer("-", name):
        for kind, suffix in _SUFFIXES.items():
            if match := suffix.fullmatch(name, dash.end()):
                yield PossibleOwner(kind, name[: dash.start()], match.groupdict().get("set") or "")
    if match := _CUT_SHORT.fullmatch(name):
        yield PossibleOwner(BATCH_JOB, match["start"], is_cut=True)


def generated_from(word: str) -> Q:
    """The workloads to which a pod or child Job of that name would belong, judged by the name."""
    names: defaultdict[Kind, Q] = defaultdict(Q)
    for origin in _possible_owners(word.lower()):
        names[origin.kind] |= (
            Q(job_name__startswith=origin.name) if origin.is_cut else Q(job_name=origin.name)
        )
    found = Q(pk__in=[])
    for kind, named in names.items():
        found |= Q(named, job_group=kind.group, job_kind=kind.name)
    return found


def could_have_created(workload: Workload, name: str) -> bool:
    """Judged by the name, and by the workload's pod sets."""
    return any(origin.fits(workload) for origin in _possible_owners(name))
