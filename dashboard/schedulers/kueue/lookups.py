"""Tells a live look-up where Kueue keeps a workload's objects, and why a job has no Workload."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from dashboard.domain.quantity import join_few
from dashboard.domain.workloads import WorkloadRecord, WorkloadState
from dashboard.kube.kinds import POD, PRIORITY_CLASS, Kind, is_object_name
from dashboard.kube.selecting import Selection
from dashboard.schedulers import lookups
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.lookups import (
    Answers,
    JobKind,
    LiveObject,
    NoWorkloadReason,
    PodSearch,
    WorkloadNames,
    WorkloadObjectRef,
    by_label,
)

# Kueue runs the pods of these as a pod group, which has the Workload's name.
_RUN_AS_GROUP = ("Pod group", lookups.STATEFUL_SET.kind.name, lookups.LEADER_WORKER_SET.kind.name)
_OF_OTHERS = (
    (re.compile(r"Preempted workload \S+ \(UID: .*", re.DOTALL), "Preempted another workload"),
    (re.compile(r" \((Job)?UID: [^()]*(\)|$)|; preemptor (path|effective).*", re.DOTALL), ""),
)
_MAX_NAMED = 9
_NEVER_SUSPENDED = (lookups.STATEFUL_SET.kind, lookups.LEADER_WORKER_SET.kind)


class KueueLookups:
    job_kinds: Sequence[JobKind] = lookups.COMMON_KINDS
    asked_kinds: Mapping[Kind, str] = {PRIORITY_CLASS: "telling that a job's class does not exist"}
    own_annotations: tuple[str, ...] = ("kueue.x-k8s.io/",)

    questions = staticmethod(questions)
    why_none = staticmethod(why_none)
    states_with_pods: tuple[str, ...] = (WorkloadState.ADMITTED,)

    def object_name(self, workload: WorkloadRecord, is_deleted: bool) -> str:
        return workload.name

    def subjects(self, workload: WorkloadNames) -> list[WorkloadObjectRef]:
        own = WorkloadObjectRef(kinds.WORKLOAD, workload.name, workload.uid)
        return [own, *lookups.job_subject(self.job_kinds, workload)]

    def pod_searches(self, workload: WorkloadNames) -> list[PodSearch]:
        name = workload.name
        if workload.job_kind in _RUN_AS_GROUP:
            return [group_search(name)]
        job = lookups.kind_among(self.job_kinds, workload.job_group, workload.job_kind)
        return lookups.searches_by_job(job, workload.job_name) or [
            PodSearch(
                kinds.POD_SET_LABEL, keeps=lambda pod: pod.mark(kinds.WORKLOAD_ANNOTATION) == name
            )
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
        return (
            mark(kinds.PREBUILT_LABEL)
            or mark(kinds.POD_GROUP_LABEL)
            or mark(kinds.WORKLOAD_ANNOTATION)
        )


def group_search(name: str) -> PodSearch:
    """A name that is too long for a label is in an annotation."""
    labelled = by_label(kinds.POD_GROUP_LABEL, name) if is_object_name(name) else []
    labels = labelled[0].labels if labelled else kinds.MANAGED_LABEL
    return PodSearch(labels, keeps=lambda pod: pod.mark(kinds.POD_GROUP_LABEL) == name)


def questions(job: LiveObject) -> list[Selection]:
    asked = (_own_workload(job), _group(job), Selection(_class_of(job)[0]))
    return [each for each in asked if each]


def why_none(job: LiveObject, answers: Answers, queues: Sequence[str]) -> list[NoWorkloadReason]:
    own = _own_workload(job)
    if made := own and answers[own]:
        return [
            NoWorkloadReason(
                "not-polled",
                f"It has the Workload {made[0].metadata.name}, which Queuedeck has not read yet.",
                "Look again after the next poll.",
            )
        ]
    if job.metadata.deletion_timestamp:
        return [
            NoWorkloadReason(
                "deleting", "It is being deleted.", "Submit it again once it has gone."
            )
        ]
    if not job.metadata.labels.get(kinds.QUEUE_LABEL):
        return [_no_queue_label(job, queues), *_missing_class(job, answers)]
    if lookups.has_ended(job):
        return [
            NoWorkloadReason(
                "ended",
                "It has ended. Kueue makes no Workload for such a job, and may delete an old one.",
                "To run it again, submit a new job.",
            )
        ]
    found = [*_passed_over(job), *_incomplete(job, answers), *_missing_class(job, answers)]
    return found or [_unknown(job, answers)]


def _own_workload(job: LiveObject) -> Selection | None:
    metadata = job.metadata
    if name := metadata.mark(kinds.PREBUILT_LABEL) or metadata.mark(kinds.POD_GROUP_LABEL):
        return Selection(kinds.WORKLOAD, metadata.namespace, name) if is_object_name(name) else None
    return Selection(
        kinds.WORKLOAD, metadata.namespace, labels=f"{kinds.JOB_UID_LABEL}={metadata.uid}"
    )


def _group(job: LiveObject) -> Selection | None:
    name = job.metadata.mark(kinds.POD_GROUP_LABEL)
    if job.kind != POD or not name:
        return None
    return Selection(POD, job.metadata.namespace, labels=group_search(name).labels)


def _class_of(job: LiveObject) -> tuple[Kind, str]:
    """The label decides; without it, the first pod set that names a class."""
    if name := job.metadata.labels.get(kinds.PRIORITY_CLASS_LABEL):
        return kinds.PRIORITY_CLASS, name
    named = job.at("spec", "runPolicy", "schedulingPolicy", "priorityClass")  # Kubeflow's own.
    return PRIORITY_CLASS, str(
        named or next(iter(lookups.pod_settings(job, "priorityClassName")), "")
    )


def _no_queue_label(job: LiveObject, queues: Sequence[str]) -> NoWorkloadReason:
    text = f"It has no label `{kinds.QUEUE_LABEL}`, so it is in no queue."
    templates = (each.get("metadata") for each in lookups.pod_templates(job))
    if kinds.QUEUE_LABEL in job.metadata.annotations:
        text += " It has an annotation of that name, which does not count."
    elif near := get_close_matches(
        kinds.QUEUE_LABEL, job.metadata.labels.keys() - {kinds.QUEUE_LABEL}, 1, 0.85
    ):
        text += f" Its label `{near[0]}` is spelt differently."
    elif any(
        isinstance(each, dict) and kinds.QUEUE_LABEL in str(each.get("labels"))
        for each in templates
    ):
        text += f" Its pod template has the label, but it belongs on the {job.kind.name} itself."
    choice = (
        f"Local queues of this namespace: {join_few(queues, _MAX_NAMED)}."
        if queues
        else "This namespace has no local queue yet: ask an admin for one."
    )
    if lookups.is_suspended(job):
        text += " It is suspended, and Kueue will not start it."
        command = f"{_kubectl_label(job)} {kinds.QUEUE_LABEL}={queues[0] if len(queues) == 1 else 'QUEUE'}"
        return NoWorkloadReason("no-queue-label", text, f"Add the label: `{command}`. {choice}")
    if not lookups.has_ended(job):
        text += " Nothing holds it back, and it counts against no quota."
    remedy = f"To have it queued, delete it and submit it again with the label. {choice}"
    return NoWorkloadReason("no-queue-label", text, remedy)


def _passed_over(job: LiveObject) -> Iterator[NoWorkloadReason]:
    """Kueue's webhook suspends each job that it manages, and labels each such pod."""
    if job.kind == POD:
        is_held = kinds.MANAGED_LABEL in job.metadata.labels
    else:
        is_held = lookups.is_suspended(job) or job.kind in _NEVER_SUSPENDED
    if not is_held:
        yield NoWorkloadReason(
            "not-managed",
            "It names a queue, but Kueue did not hold it back. Either Kueue is not set up for "
            f"its kind, {job.kind.name}, or for its namespace, or was not when it was submitted.",
            "An admin can check `integrations.frameworks` and `managedJobsNamespaceSelector` in "
            "Kueue's configuration.",
        )
    elif job.kind == lookups.JOB.kind and job.at("status", "active"):
        yield NoWorkloadReason(
            "pods-stopping",
            "It is suspended, but still has pods. Kueue makes the Workload once they have gone.",
            "Wait for them to stop.",
        )


def _incomplete(job: LiveObject, answers: Answers) -> Iterator[NoWorkloadReason]:
    metadata, own, group = job.metadata, _own_workload(job), _group(job)
    if name := metadata.mark(kinds.PREBUILT_LABEL):
        if own and answers[own] is not None:
            yield NoWorkloadReason(
                "prebuilt-workload-missing",
                f"It asks for the prebuilt Workload {name}, which does not exist.",
                f"Create that Workload, or submit the job without `{kinds.PREBUILT_LABEL}`.",
            )
        return
    if not (group and answers[group]):
        return
    name = metadata.mark(kinds.POD_GROUP_LABEL)
    pods = [
        each.metadata
        for each in answers[group] or ()
        if each.metadata.mark(kinds.POD_GROUP_LABEL) == name
        and each.at("status", "phase") != "Failed"
    ]
    size = metadata.annotations.get(kinds.POD_GROUP_SIZE, "")
    is_fast = metadata.annotations.get(kinds.POD_GROUP_FAST_ADMISSION) == "true"
    if size.isdecimal() and len(size) < 10 and len(pods) < int(size) and not is_fast:
        yield NoWorkloadReason(
            "pod-group-incomplete",
            f"Its group {name} has {len(pods)} of {size} pods. Kueue waits for all of them.",
            f"Create the others, or submit the group again with a lower `{kinds.POD_GROUP_SIZE}`.",
        )
    for key in (kinds.QUEUE_LABEL, kinds.POD_GROUP_SIZE):
        if len(values := sorted({each.mark(key) or "none" for each in pods})) > 1:
            yield NoWorkloadReason(
                "pod-group-inconsistent",
                f"The pods of its group {name} differ in `{key}`: {join_few(values)}.",
                "Submit the group again with the same value on every pod.",
            )


def _missing_class(job: LiveObject, answers: Answers) -> Iterator[NoWorkloadReason]:
    kind, name = _class_of(job)
    classes = answers[Selection(kind)]
    if not name or classes is None or any(each.metadata.name == name for each in classes):
        return
    # Other classes go unnamed: they may be called after teams.
    if kind == kinds.PRIORITY_CLASS:
        command = f"{_kubectl_label(job)} --overwrite {kinds.PRIORITY_CLASS_LABEL}=CLASS"
        own = f"Name one that exists: `{command}`."
    else:
        own = "Submit the job again with one that exists."
    yield NoWorkloadReason(
        "priority-class-missing",
        f"It names the {kind.name} “{name}”, which does not exist. "
        "Kueue makes no Workload until it does.",
        f"{own} `kubectl get {kind.plural}` lists them. Or an admin can create this one.",
    )


def _unknown(job: LiveObject, answers: Answers) -> NoWorkloadReason:
    kind, name = _class_of(job)
    text = "It names a queue, and nothing in it shows why Kueue has made no Workload."
    if name and answers[Selection(kind)] is None:
        text += f" Whether its {kind.name} “{name}” exists could not be read."
    return NoWorkloadReason(
        "unknown",
        text,
        "If it is new, look again in a moment. Otherwise an admin can check that Kueue runs, that "
        f"it is set up for {job.kind.name} in this namespace, and what its log says.",
    )


def _kubectl_label(job: LiveObject) -> str:
    return f"kubectl label -n {job.metadata.namespace} {job.kind.full_plural}/{job.metadata.name}"
