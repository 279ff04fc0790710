"""Tells a live look-up where Kueue keeps a workload's objects, and why a job has no Workload."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from dashboard.domain.quantity import join_few
from dashboard.domain.workloads import WorkloadRecord, WorkloadState
from dashboard.kube.kinds import POD, PRIORITY_CLASS, Kind, is_object_name
from dashboard.kube.selecting import Selection
from dashboard.schedulers import lookups
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.kinds import POD_GROUP_LABEL, PREBUILT_LABEL, QUEUE_LABEL
from dashboard.schedulers.lookups import ApiObject, NoWorkloadReason, PodSearch, Responses

_MAX_NAMED = 9
# Kueue never suspends these. It runs their pods as a pod group, which has the Workload's name.
_RUN_AS_POD_GROUP = (lookups.STATEFUL_SET.kind, lookups.LEADER_WORKER_SET.kind)
_MENTIONS_OF_OTHER_WORKLOADS = (
    (re.compile(r"Preempted workload \S+ \(UID: .*", re.DOTALL), "Preempted another workload"),
    (re.compile(r" \((Job)?UID: [^()]*(\)|$)|; preemptor (path|effective).*", re.DOTALL), ""),
)


def _hide_other_workloads(message: str) -> str:
    for pattern, replacement in _MENTIONS_OF_OTHER_WORKLOADS:
        message = pattern.sub(replacement, message)
    return message


class KueueLookups(lookups.Lookups):
    job_kinds = lookups.COMMON_KINDS
    safe_prefixes = ("kueue.x-k8s.io/",)
    states_with_pods = (WorkloadState.ADMITTED,)
    extra_kinds = {PRIORITY_CLASS: "telling that a job's class does not exist"}
    hide_other_workloads = staticmethod(_hide_other_workloads)

    def object_name(self, workload: WorkloadRecord, is_deleted: bool) -> str:
        return workload.name

    def workload_objects(self, workload: lookups.WorkloadNames) -> list[lookups.WorkloadObjectRef]:
        ref = lookups.WorkloadObjectRef(kinds.WORKLOAD, workload.name, workload.uid)
        return [ref, *lookups.job_refs(self.job_kinds, workload)]

    def pod_searches(self, workload: lookups.WorkloadNames) -> list[PodSearch]:
        if workload.job_kind in ("Pod group", *(kind.name for kind in _RUN_AS_POD_GROUP)):
            return [_pod_group_search(workload.name)]

        def belongs(pod: lookups.ApiObjectMetadata) -> bool:
            return pod.mark(kinds.WORKLOAD_ANNOTATION) == workload.name

        job_kind = lookups.find_job_kind(self.job_kinds, workload.job_group, workload.job_kind)
        searches = lookups.searches_by_job(job_kind, workload.job_name)
        return searches or [PodSearch(kinds.POD_SET_LABEL, where=belongs)]

    def is_meant_for_scheduler(self, job: ApiObject) -> bool:
        return any(key.startswith(self.safe_prefixes) for key in job.metadata.labels)

    def workload_name(self, job: ApiObject) -> str:
        keys = PREBUILT_LABEL, POD_GROUP_LABEL, kinds.WORKLOAD_ANNOTATION
        return next(filter(None, map(job.metadata.mark, keys)), "")

    def selections_for(self, job: ApiObject) -> list[Selection]:
        class_kind, _ = _priority_class(job)
        selections = _select_workload(job), _select_pod_group(job), Selection(class_kind)
        return [selection for selection in selections if selection]

    def explain_no_workload(
        self, job: ApiObject, answers: Responses, queues: Sequence[str]
    ) -> list[NoWorkloadReason]:
        """Try the reasons in the order in which Kueue's job reconciler gives up."""
        if (selection := _select_workload(job)) and (workloads := answers[selection]):
            name = workloads[0].metadata.name
            text = f"It has the Workload {name}, which Queuedeck has not read yet."
            return [NoWorkloadReason("not-polled", text, "Look again after the next poll.")]
        if job.metadata.deletion_timestamp:
            remedy = "Submit it again once it has gone."
            return [NoWorkloadReason("deleting", "It is being deleted.", remedy)]
        if not job.metadata.labels.get(QUEUE_LABEL):
            return [_no_queue_label(job, queues), *_missing_class(job, answers)]
        if lookups.has_ended(job):
            why = "Kueue makes no Workload for such a job, and may delete an old one."
            text = f"It has ended. {why}"
            return [NoWorkloadReason("ended", text, "To run it again, submit a new job.")]
        reasons = [*_not_held_back(job), *_incomplete(job, answers), *_missing_class(job, answers)]
        return reasons or [_unknown_reason(job, answers)]


def _pod_group_search(name: str) -> PodSearch:
    """Search by the group's label. A name that is too long for a label is in an annotation."""
    by_label = lookups.searches_by_label(POD_GROUP_LABEL, name) if is_object_name(name) else []
    labels = by_label[0].labels if by_label else kinds.MANAGED_LABEL
    return PodSearch(labels, where=lambda pod: pod.mark(POD_GROUP_LABEL) == name)


def _select_workload(job: ApiObject) -> Selection | None:
    metadata, namespace = job.metadata, job.metadata.namespace
    if name := metadata.mark(PREBUILT_LABEL) or metadata.mark(POD_GROUP_LABEL):
        return Selection(kinds.WORKLOAD, namespace, name) if is_object_name(name) else None
    return Selection(kinds.WORKLOAD, namespace, labels=f"{kinds.JOB_UID_LABEL}={metadata.uid}")


def _select_pod_group(job: ApiObject) -> Selection | None:
    if job.kind == POD and (name := job.metadata.mark(POD_GROUP_LABEL)):
        return Selection(POD, job.metadata.namespace, labels=_pod_group_search(name).labels)
    return None


def _priority_class(job: ApiObject) -> tuple[Kind, str]:
    """Return the class in the job's label, or else that of the first pod set that names one."""
    if name := job.metadata.labels.get(kinds.PRIORITY_CLASS_LABEL):
        return kinds.PRIORITY_CLASS, name
    kubeflow_class = job.at("spec", "runPolicy", "schedulingPolicy", "priorityClass")
    pod_classes = lookups.pod_settings(job, "priorityClassName")
    return PRIORITY_CLASS, str(kubeflow_class or next(iter(pod_classes), ""))


def _no_queue_label(job: ApiObject, queues: Sequence[str]) -> NoWorkloadReason:
    text = f"It has no label `{QUEUE_LABEL}`, so it is in no queue."
    other_labels = job.metadata.labels.keys() - {QUEUE_LABEL}
    pods = (template.get("metadata") for template in lookups.pod_templates(job))
    if QUEUE_LABEL in job.metadata.annotations:
        text += " It has an annotation of that name, which does not count."
    elif similar := get_close_matches(QUEUE_LABEL, other_labels, 1, 0.85):
        text += f" Its label `{similar[0]}` is spelt differently."
    elif any(isinstance(pod, dict) and QUEUE_LABEL in str(pod.get("labels")) for pod in pods):
        text += f" Its pod template has the label, but it belongs on the {job.kind.name} itself."
    choice = "This namespace has no local queue yet: ask an admin for one."
    if queues:
        choice = f"Local queues of this namespace: {join_few(queues, _MAX_NAMED)}."
    remedy = "To have it queued, delete it and submit it again with the label."
    if lookups.is_suspended(job):
        text += " It is suspended, and Kueue will not start it."
        queue = queues[0] if len(queues) == 1 else "QUEUE"
        remedy = f"Add the label: `{_kubectl_label(job)} {QUEUE_LABEL}={queue}`."
    elif not lookups.has_ended(job):
        text += " Nothing holds it back, and it counts against no quota."
    return NoWorkloadReason("no-queue-label", text, f"{remedy} {choice}")


def _not_held_back(job: ApiObject) -> Iterator[NoWorkloadReason]:
    """Yield a reason if Kueue's webhook has not held the job back, or its pods still run."""
    if job.kind == POD:
        is_held = kinds.MANAGED_LABEL in job.metadata.labels
    else:
        is_held = lookups.is_suspended(job) or job.kind in _RUN_AS_POD_GROUP
    if not is_held:
        yield NoWorkloadReason(
            "not-managed",
            "It names a queue, but Kueue did not hold it back. Either Kueue is not set up for "
            f"its kind, {job.kind.name}, or for its namespace, or was not when it was submitted.",
            "An admin can check `integrations.frameworks` and `managedJobsNamespaceSelector` in "
            "Kueue's configuration.",
        )
    elif job.kind == lookups.JOB.kind and job.at("status", "active"):
        text = "It is suspended, but still has pods. Kueue makes the Workload once they have gone."
        yield NoWorkloadReason("pods-stopping", text, "Wait for them to stop.")


def _incomplete(job: ApiObject, answers: Responses) -> Iterator[NoWorkloadReason]:
    """Yield a reason if the prebuilt Workload is missing, or the pod group is short or mixed."""
    metadata = job.metadata
    if name := metadata.mark(PREBUILT_LABEL):
        if (selection := _select_workload(job)) and answers[selection] is not None:
            text = f"It asks for the prebuilt Workload {name}, which does not exist."
            remedy = f"Create that Workload, or submit the job without `{PREBUILT_LABEL}`."
            yield NoWorkloadReason("prebuilt-workload-missing", text, remedy)
        return
    if not ((selection := _select_pod_group(job)) and (listed := answers[selection])):
        return
    name, size_key = metadata.mark(POD_GROUP_LABEL), kinds.POD_GROUP_SIZE
    members = (pod for pod in listed if pod.metadata.mark(POD_GROUP_LABEL) == name)
    pods = [pod.metadata for pod in members if pod.at("status", "phase") != "Failed"]
    size = metadata.annotations.get(size_key, "")
    is_fast = metadata.annotations.get(kinds.POD_GROUP_FAST_ADMISSION) == "true"
    if size.isdecimal() and len(size) < 10 and len(pods) < int(size) and not is_fast:
        text = f"Its group {name} has {len(pods)} of {size} pods. Kueue waits for all of them."
        remedy = f"Create the others, or submit the group again with a lower `{size_key}`."
        yield NoWorkloadReason("pod-group-incomplete", text, remedy)
    for key in (QUEUE_LABEL, size_key):
        if len(values := sorted({pod.mark(key) or "none" for pod in pods})) > 1:
            text = f"The pods of its group {name} differ in `{key}`: {join_few(values)}."
            remedy = "Submit the group again with the same value on every pod."
            yield NoWorkloadReason("pod-group-inconsistent", text, remedy)


def _missing_class(job: ApiObject, answers: Responses) -> Iterator[NoWorkloadReason]:
    kind, name = _priority_class(job)
    classes = answers[Selection(kind)]
    if not name or classes is None or any(other.metadata.name == name for other in classes):
        return
    # The remedy names no other class, because classes may be called after teams.
    remedy = "Submit the job again with one that exists."
    if kind == kinds.PRIORITY_CLASS:
        command = f"{_kubectl_label(job)} --overwrite {kinds.PRIORITY_CLASS_LABEL}=CLASS"
        remedy = f"Name one that exists: `{command}`."
    remedy += f" `kubectl get {kind.plural}` lists them. Or an admin can create this one."
    text = f"It names the {kind.name} “{name}”, which does not exist."
    text += " Kueue makes no Workload until it does."
    yield NoWorkloadReason("priority-class-missing", text, remedy)


def _unknown_reason(job: ApiObject, answers: Responses) -> NoWorkloadReason:
    kind, name = _priority_class(job)
    text = "It names a queue, and nothing in it shows why Kueue has made no Workload."
    if name and answers[Selection(kind)] is None:
        text += f" Whether its {kind.name} “{name}” exists could not be read."
    remedy = (
        "If it is new, look again in a moment. Otherwise an admin can check that Kueue runs, that "
        f"it is set up for {job.kind.name} in this namespace, and what its log says."
    )
    return NoWorkloadReason("unknown", text, remedy)


def _kubectl_label(job: ApiObject) -> str:
    return f"kubectl label -n {job.metadata.namespace} {job.kind.full_plural}/{job.metadata.name}"
