"""Tells a live look-up where Volcano keeps a job's objects, and why a job has no PodGroup."""

import re
from collections.abc import Iterator, Sequence

from dashboard.domain.workloads import HOLDING_STATES, WorkloadRecord
from dashboard.kube.kinds import DEPLOYMENT, POD, is_object_name
from dashboard.kube.selecting import Selection
from dashboard.schedulers import lookups
from dashboard.schedulers.lookups import ApiObject, JobKind, NoWorkloadReason, WorkloadObjectRef
from dashboard.schedulers.volcano import kinds
from dashboard.schedulers.volcano.kinds import GROUP_NAME, JOB, POD_GROUP, QUEUE_NAME

_VCJOB = JobKind(JOB, "volcano.sh/job-name", r"(?P<set>.+)-\d+")
_DEPLOYMENT = JobKind(DEPLOYMENT, suffix=f"[4-9bcdf]{{6,10}}(-{lookups.RANDOM_SUFFIX})?")
# The job controller prints the API server's refusal of each pod as a Go value.
_REFUSAL = re.compile(r'Status:"Failure", Message:"((?:[^"\\]|\\.)*)')
_SCHEDULER = "volcano"  # An admin may give the scheduler other names.
_NEXT_POLL = "Look again after the next poll."


def _simplify_message(message: str) -> str:
    """Reduce a dump of the API server's refusal to its message."""
    refusal = _REFUSAL.search(message)
    return "Error creating pods: " + re.sub(r"\\(.)", r"\1", refusal[1]) if refusal else message


class VolcanoLookups(lookups.Lookups):
    job_kinds: Sequence[JobKind] = (_VCJOB, *lookups.COMMON_KINDS, _DEPLOYMENT)
    safe_prefixes: tuple[str, ...] = ("volcano.sh/", "scheduling.volcano.sh/", GROUP_NAME)
    states_with_pods: tuple[str, ...] = HOLDING_STATES
    simplify_message = staticmethod(_simplify_message)

    def object_name(self, workload: WorkloadRecord, is_deleted: bool) -> str:
        return workload.progress.member_of if workload.occupies_queue and not is_deleted else ""

    def workload_objects(self, workload: lookups.WorkloadNames) -> list[WorkloadObjectRef]:
        if (workload.job_group, workload.job_kind) == (JOB.group, JOB.name):
            vcjob = WorkloadObjectRef(JOB, workload.name, workload.uid)
            group_name = workload.member_of or f"{workload.name}-{workload.uid}"
            return [vcjob, WorkloadObjectRef(POD_GROUP, group_name)]
        pod_group = WorkloadObjectRef(POD_GROUP, workload.name, workload.uid)
        return [pod_group, *lookups.job_refs(self.job_kinds, workload)]

    def pod_searches(self, workload: lookups.WorkloadNames) -> list[lookups.PodSearch]:
        kind = lookups.find_job_kind(self.job_kinds, workload.job_group, workload.job_kind)
        # Only an annotation ties other pods to their PodGroup, and no selector reads annotations.
        return lookups.searches_by_job(kind, workload.job_name) or [
            lookups.PodSearch(where=lambda pod: pod.annotations.get(GROUP_NAME) == workload.name)
        ]

    def is_meant_for_scheduler(self, job: ApiObject) -> bool:
        schedulers = lookups.pod_settings(job, "schedulerName")
        return job.kind == JOB or _SCHEDULER in schedulers or bool(_annotation(job, QUEUE_NAME))

    def workload_name(self, job: ApiObject) -> str:
        return _annotation(job, GROUP_NAME)

    def selections_for(self, job: ApiObject) -> list[Selection]:
        return [selection for selection in (_named_group(job), _named_queue(job)) if selection]

    def explain_no_workload(
        self, job: ApiObject, answers: lookups.Responses, queues: Sequence[str]
    ) -> list[NoWorkloadReason]:
        """Return the reasons why Queuedeck shows no PodGroup or vcjob for a live job."""
        if job.kind == JOB:
            text = "Queuedeck has not read this vcjob yet."
            return [NoWorkloadReason("not-polled", text, _NEXT_POLL)]
        if (group := _named_group(job)) and answers[group]:
            text = f"It has the PodGroup {group.name}, which Queuedeck has not read yet."
            return [NoWorkloadReason("not-polled", text, _NEXT_POLL)]
        if job.metadata.deletion_timestamp:
            remedy = "Submit it again once it has gone."
            return [NoWorkloadReason("deleting", "It is being deleted.", remedy)]
        return list(_manifest_faults(job, answers)) or [_fallback_reason(job)]


def _annotation(job: ApiObject, key: str) -> str:
    """Return the job's annotation, or else that of one of its pod templates."""
    for manifest in (job.body, *lookups.pod_templates(job)):
        match manifest:
            case {"metadata": {"annotations": dict(annotations)}} if annotations.get(key):
                return str(annotations[key])
    return ""


def _named_group(job: ApiObject) -> Selection | None:
    name = _annotation(job, GROUP_NAME)
    return Selection(POD_GROUP, job.metadata.namespace, name) if is_object_name(name) else None


def _named_queue(job: ApiObject) -> Selection | None:
    name = _annotation(job, QUEUE_NAME)
    return Selection(kinds.QUEUE, name=name) if is_object_name(name) else None


def _manifest_faults(job: ApiObject, answers: lookups.Responses) -> Iterator[NoWorkloadReason]:
    """Yield what is wrong with the scheduler, the PodGroup and the queue that the job names."""
    schedulers = lookups.pod_settings(job, "schedulerName")
    if _SCHEDULER not in schedulers:
        text = "It does not ask for Volcano, so the default scheduler places it, outside any queue."
        if others := [name for name in schedulers if name != "default-scheduler"]:
            text = (
                f"It asks for the scheduler “{others[0]}”. Volcano takes only pods that ask for "
                f"“{_SCHEDULER}”, unless an admin gave it another name."
            )
        remedy = "To have it queued, submit it again with `schedulerName: volcano` in the pod spec."
        yield NoWorkloadReason("other-scheduler", text, remedy)
    if (group := _named_group(job)) and answers[group] is not None:
        text = f"It names the PodGroup {group.name}, which does not exist. Volcano makes none."
        remedy = f"Create that PodGroup, or submit it again without the annotation `{GROUP_NAME}`."
        yield NoWorkloadReason("pod-group-missing", text, remedy)
    # Volcano's webhook refuses a PodGroup unless its queue is Open.
    if (queue := _named_queue(job)) and (matches := answers[queue]) is not None:
        if not matches:
            yield NoWorkloadReason(
                "queue-missing",
                f"It names the queue “{queue.name}”, which does not exist, so it gets no PodGroup.",
                f"Submit it again with another `{QUEUE_NAME}`. Or an admin can create the queue.",
            )
        elif (state := matches[0].at("status", "state")) in kinds.CLOSED_STATES:
            text = f"Its queue “{queue.name}” is {state}, and takes no new PodGroup."
            remedy = "Submit it to another queue. Or an admin can open this one."
            yield NoWorkloadReason("queue-closed", text, remedy)


def _fallback_reason(job: ApiObject) -> NoWorkloadReason:
    """Explain a missing PodGroup when nothing that the job names is wrong."""
    if lookups.has_ended(job):
        return NoWorkloadReason("ended", "It has ended.", "To run it again, submit a new job.")
    if lookups.is_suspended(job):
        text = "It is suspended, and Volcano makes the PodGroup only once there is a pod."
        return NoWorkloadReason("suspended", text, "Set its `suspend` to false.")
    text = "It asks for Volcano, and nothing in it shows why it has no PodGroup."
    if job.kind != POD:
        text += " Volcano makes one only once there is a pod: the events may say why there is none."
    remedy = (
        "If it is new, look again in a moment. "
        "Otherwise an admin can check that Volcano's controller runs, and what its log says."
    )
    return NoWorkloadReason("unknown", text, remedy)
