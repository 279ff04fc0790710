"""Leads from the name of a pod, or of another object that a job creates, back to the job."""

from collections import defaultdict

from django.db.models import Q

from dashboard.kube.kinds import Kind
from dashboard.models import Workload
from dashboard.queries.access import any_of
from dashboard.schedulers.generated_names import possible_owners


def generated_from(word: str) -> Q:
    """Select the workloads that would generate this name for a pod or a child Job."""
    by_kind: defaultdict[Kind, Q] = defaultdict(Q)
    for owner in possible_owners(word.lower()):
        lookup = "job_name__startswith" if owner.is_prefix else "job_name"
        by_kind[owner.kind] |= Q((lookup, owner.name))
    return any_of(Q(by_kind[kind], job_group=kind.group, job_kind=kind.name) for kind in by_kind)


def could_have_created(workload: Workload, name: str) -> bool:
    """Tell, by the name and the workload's pod sets, whether its job could own that object."""
    job = workload.job_group, workload.job_kind, workload.job_name
    return any(owner.matches(*job, workload.resources) for owner in possible_owners(name))
