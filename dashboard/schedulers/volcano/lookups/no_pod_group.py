"""Why a job or pod has no PodGroup."""

from collections.abc import Sequence

from dashboard.kube.kinds import POD, is_object_name
from dashboard.kube.selecting import Selection
from dashboard.schedulers import lookups
from dashboard.schedulers.lookups import Answers, LiveObject, NoWorkloadReason
from dashboard.schedulers.volcano.kinds import (
    GROUP_NAME,
    JOB,
    POD_GROUP,
    QUEUE,
    QUEUE_NAME,
    SHUT_STATES,
)

_SCHEDULER = "volcano"  # An admin may give it other names.
_NEXT_POLL = "Look again after the next poll."


def is_addressed(job: LiveObject) -> bool:
    return (
        job.kind == JOB
        or _SCHEDULER in lookups.pod_settings(job, "schedulerName")
        or bool(_annotation(job, QUEUE_NAME))
    )


def named_group(job: LiveObject) -> str:
    return _annotation(job, GROUP_NAME)


def questions(job: LiveObject) -> list[Selection]:
    return [each for each in (_group(job), _queue(job)) if each]


def why_none(job: LiveObject, answers: Answers, queues: Sequence[str]) -> list[NoWorkloadReason]:
    group, queue = _group(job), _queue(job)
    if job.kind == JOB:
        return [
            NoWorkloadReason("not-polled", "Queuedeck has not read this vcjob yet.", _NEXT_POLL)
        ]
    if group and answers[group]:
        text = f"It has the PodGroup {group.name}, which Queuedeck has not read yet."
        return [NoWorkloadReason("not-polled", text, _NEXT_POLL)]
    if job.metadata.deletion_timestamp:
        return [
            NoWorkloadReason(
                "deleting", "It is being deleted.", "Submit it again once it has gone."
            )
        ]
    found = []
    schedulers = lookups.pod_settings(job, "schedulerName")
    if _SCHEDULER not in schedulers:
        found.append(_other_scheduler(schedulers))
    if group and answers[group] is not None:
        found.append(
            NoWorkloadReason(
                "pod-group-missing",
                f"It names the PodGroup {group.name}, which does not exist. Volcano makes none.",
                f"Create that PodGroup, or submit it again without the annotation `{GROUP_NAME}`.",
            )
        )
    if queue and answers[queue] is not None:
        found += _refused_by(queue.name, answers[queue] or ())
    return found or [_otherwise(job)]


def _annotation(job: LiveObject, key: str) -> str:
    """Its own, or that of the pods that it makes."""
    for each in (job.body, *lookups.pod_templates(job)):
        match each:
            case {"metadata": {"annotations": dict(annotations)}} if annotations.get(key):
                return str(annotations[key])
    return ""


def _group(job: LiveObject) -> Selection | None:
    name = named_group(job)
    return Selection(POD_GROUP, job.metadata.namespace, name) if is_object_name(name) else None


def _queue(job: LiveObject) -> Selection | None:
    name = _annotation(job, QUEUE_NAME)
    return Selection(QUEUE, name=name) if is_object_name(name) else None


def _other_scheduler(named: Sequence[str]) -> NoWorkloadReason:
    others = [name for name in named if name != "default-scheduler"]
    text = (
        f"It asks for the scheduler “{others[0]}”. Volcano takes only pods that ask for "
        f"“{_SCHEDULER}”, unless an admin gave it another name."
        if others
        else "It does not ask for Volcano, so the default scheduler places it, outside any queue."
    )
    remedy = (
        f"To have it queued, submit it again with `schedulerName: {_SCHEDULER}` in the pod spec."
    )
    return NoWorkloadReason("other-scheduler", text, remedy)


def _refused_by(name: str, queues: Sequence[LiveObject]) -> list[NoWorkloadReason]:
    """Volcano's webhook refuses a PodGroup unless its queue is Open."""
    if not queues:
        return [
            NoWorkloadReason(
                "queue-missing",
                f"It names the queue “{name}”, which does not exist, so it gets no PodGroup.",
                f"Submit it again with another `{QUEUE_NAME}`. Or an admin can create the queue.",
            )
        ]
    if (state := queues[0].at("status", "state")) in SHUT_STATES:
        return [
            NoWorkloadReason(
                "queue-closed",
                f"Its queue “{name}” is {state}, and takes no new PodGroup.",
                "Submit it to another queue. Or an admin can open this one.",
            )
        ]
    return []


def _otherwise(job: LiveObject) -> NoWorkloadReason:
    if lookups.has_ended(job):
        return NoWorkloadReason("ended", "It has ended.", "To run it again, submit a new job.")
    if lookups.is_suspended(job):
        return NoWorkloadReason(
            "suspended",
            "It is suspended, and Volcano makes the PodGroup only once there is a pod.",
            "Set its `suspend` to false.",
        )
    text = "It asks for Volcano, and nothing in it shows why it has no PodGroup."
    if job.kind != POD:
        text += " Volcano makes one only once there is a pod: the events may say why there is none."
    return NoWorkloadReason(
        "unknown",
        text,
        "If it is new, look again in a moment. "
        "Otherwise an admin can check that Volcano's controller runs, and what its log says.",
    )
