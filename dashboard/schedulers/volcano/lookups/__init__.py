"""Where Volcano keeps what a live look-up shows."""

import re
from collections.abc import Mapping, Sequence

from dashboard.domain.workloads import HOLDING_STATES, WorkloadRecord
from dashboard.kube.kinds import DEPLOYMENT, Kind
from dashboard.schedulers import lookups
from dashboard.schedulers.lookups import (
    JobKind,
    LiveObject,
    PodSearch,
    WorkloadNames,
    WorkloadObjectRef,
)
from dashboard.schedulers.volcano.kinds import GROUP_NAME, JOB, POD_GROUP
from dashboard.schedulers.volcano.lookups import no_pod_group

_VCJOB = JobKind(JOB, "volcano.sh/job-name", r"(?P<set>.+)-\d+")
_DEPLOYMENT = JobKind(DEPLOYMENT, suffix=f"[4-9bcdf]{{6,10}}(-{lookups.RANDOM})?")
# The job controller prints the API server's refusal of each pod as a Go value.
_REFUSAL = re.compile(r'Status:"Failure", Message:"((?:[^"\\]|\\.)*)')


class VolcanoLookups:
    job_kinds: Sequence[JobKind] = (_VCJOB, *lookups.COMMON_KINDS, _DEPLOYMENT)
    asked_kinds: Mapping[Kind, str] = {}
    own_annotations: tuple[str, ...] = ("volcano.sh/", "scheduling.volcano.sh/", GROUP_NAME)

    is_addressed = staticmethod(no_pod_group.is_addressed)
    questions = staticmethod(no_pod_group.questions)
    why_none = staticmethod(no_pod_group.why_none)
    states_with_pods: tuple[str, ...] = HOLDING_STATES

    def object_name(self, workload: WorkloadRecord, is_deleted: bool) -> str:
        return workload.progress.member_of if workload.occupies_queue and not is_deleted else ""

    def subjects(self, workload: WorkloadNames) -> list[WorkloadObjectRef]:
        if self._kind_of(workload) == _VCJOB:
            group = workload.member_of or f"{workload.name}-{workload.uid}"
            return [
                WorkloadObjectRef(JOB, workload.name, workload.uid),
                WorkloadObjectRef(POD_GROUP, group),
            ]
        own = WorkloadObjectRef(POD_GROUP, workload.name, workload.uid)
        return [own, *lookups.job_subject(self.job_kinds, workload)]

    def pod_searches(self, workload: WorkloadNames) -> list[PodSearch]:
        """Only an annotation ties other pods to their PodGroup, and no selector reads those."""
        return lookups.searches_by_job(self._kind_of(workload), workload.job_name) or [
            PodSearch(keeps=lambda pod: pod.annotations.get(GROUP_NAME) == workload.name)
        ]

    def tidy(self, message: str) -> str:
        refusal = _REFUSAL.search(message)
        return "Error creating pods: " + re.sub(r"\\(.)", r"\1", refusal[1]) if refusal else message

    def without_others(self, message: str) -> str:
        return message  # An eviction says only "preempt" or "reclaim".

    def workload_name(self, job: LiveObject) -> str:
        return no_pod_group.named_group(job)

    def _kind_of(self, workload: WorkloadNames) -> JobKind | None:
        return lookups.kind_among(self.job_kinds, workload.job_group, workload.job_kind)
