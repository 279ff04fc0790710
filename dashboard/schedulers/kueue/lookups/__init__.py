"""Where Kueue keeps what a live look-up shows."""

import re
from collections.abc import Mapping, Sequence

from dashboard.domain.workloads import WorkloadRecord, WorkloadState
from dashboard.kube.kinds import PRIORITY_CLASS, Kind
from dashboard.schedulers import lookups
from dashboard.schedulers.kueue import kinds, label_keys
from dashboard.schedulers.kueue.lookups import no_workload
from dashboard.schedulers.lookups import (
    JobKind,
    LiveObject,
    PodSearch,
    WorkloadNames,
    WorkloadObjectRef,
)

# Kueue runs the pods of these as a pod group, which has the Workload's name.
_RUN_AS_GROUP = ("Pod group", lookups.STATEFUL_SET.kind.name, lookups.LEADER_WORKER_SET.kind.name)
_OF_OTHERS = (
    (re.compile(r"Preempted workload \S+ \(UID: .*", re.DOTALL), "Preempted another workload"),
    (re.compile(r" \((Job)?UID: [^()]*(\)|$)|; preemptor (path|effective).*", re.DOTALL), ""),
)


class KueueLookups:
    job_kinds: Sequence[JobKind] = lookups.COMMON_KINDS
    asked_kinds: Mapping[Kind, str] = {PRIORITY_CLASS: "telling that a job's class does not exist"}
    own_annotations: tuple[str, ...] = ("kueue.x-k8s.io/",)

    questions = staticmethod(no_workload.questions)
    why_none = staticmethod(no_workload.why_none)
    states_with_pods: tuple[str, ...] = (WorkloadState.ADMITTED,)

    def object_name(self, workload: WorkloadRecord, is_deleted: bool) -> str:
        return workload.name

    def subjects(self, workload: WorkloadNames) -> list[WorkloadObjectRef]:
        own = WorkloadObjectRef(kinds.WORKLOAD, workload.name, workload.uid)
        return [own, *lookups.job_subject(self.job_kinds, workload)]

    def pod_searches(self, workload: WorkloadNames) -> list[PodSearch]:
        name = workload.name
        if workload.job_kind in _RUN_AS_GROUP:
            return [no_workload.group_search(name)]
        job = lookups.kind_among(self.job_kinds, workload.job_group, workload.job_kind)
        return lookups.searches_by_job(job, workload.job_name) or [
            PodSearch(label_keys.POD_SET, keeps=lambda pod: pod.mark(label_keys.WORKLOAD) == name)
        ]

    def tidy(self, message: str) -> str:
        return message

    def without_others(self, message: str) -> str:
        for pattern, words in _OF_OTHERS:
            message = pattern.sub(words, message)
        return message

    def is_addressed(self, job: LiveObject) -> bool:
        return any(key.startswith(self.own_annotations) for key in job.metadata.labels)

    def workload_name(self, job: LiveObject) -> str:
        mark = job.metadata.mark
        return mark(label_keys.PREBUILT) or mark(label_keys.GROUP_NAME) or mark(label_keys.WORKLOAD)
