"""Plans the actions on a Workload."""

from dashboard.domain.edits import BadField, Edit, Operation, TargetRecord
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.queues import QueueRecord
from dashboard.domain.workloads import ENDED_STATES, WAITING_STATES, WorkloadRecord, WorkloadState
from dashboard.kube.kinds import Kind
from dashboard.schedulers import lookups
from dashboard.schedulers.changes import (
    NONE,
    Availability,
    Form,
    ObjectRef,
    PlannedChange,
    WriteRequest,
    require_known,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing.workloads import PendingReason
from dashboard.schedulers.kueue.submissions import priority_classes

_JOB_GROUPS = ("batch", "jobset.x-k8s.io", "ray.io", "kubeflow.org", "trainer.kubeflow.org")

# Those whose priority we set, and which the policies in deploy/ keep out of a closed queue.
JOB_KINDS = tuple(each.kind for each in lookups.COMMON_KINDS if each.kind.group in _JOB_GROUPS)
_ENDED = "It has ended."


def place(subject: TargetRecord) -> ObjectRef:
    kind = kinds.BY_LEVEL[subject.level] if isinstance(subject, QueueRecord) else kinds.WORKLOAD
    return ObjectRef(kind, subject.namespace, subject.name)


def offers(workload: WorkloadRecord) -> dict[str, Availability]:
    is_live, is_off = workload.state not in ENDED_STATES, _is_deactivated(workload)
    why_not = _why_priority_stays(workload)
    return {
        Operation.SET_PRIORITY: Availability(
            not why_not and workload.state in WAITING_STATES, why_not
        ),
        Operation.DEACTIVATE: Availability(is_live and not is_off),
        Operation.REACTIVATE: Availability(is_live and is_off),
    }


def check(edit: Edit, around: ClusterState) -> Edit:
    if edit.action == Operation.SET_PRIORITY:
        if kinds.PRIORITY_CLASS in around.unread:
            raise BadField("priority_class", "WorkloadPriorityClasses cannot be read.")
        # Kueue would take the label, and ignore it.
        known = priority_classes(around).keys() - {""}
        require_known(
            "priority_class", edit.priority_class, known, "There is no WorkloadPriorityClass {}."
        )
    return edit


def plan_activity(edit: Edit, workload: WorkloadRecord, around: ClusterState) -> PlannedChange:
    is_active, activates = not _is_deactivated(workload), edit.action == Operation.REACTIVATE
    return PlannedChange(
        setting="spec.active",
        before=str(is_active).lower(),
        after=str(activates).lower(),
        is_in_force=is_active == activates,
        result="active" if activates else "deactivated",
        request=WriteRequest(Form.MERGE_PATCH, place(workload), {"spec": {"active": activates}}),
        proposed_change=ProposedChange(active={workload.uid: activates}),
        undo=Edit(Operation.DEACTIVATE if activates else Operation.REACTIVATE),
        effects=_of_activity(activates, workload.state),
        refusal=_ENDED if workload.state in ENDED_STATES else "",
    )


def _of_activity(activates: bool, state: str) -> tuple[str, ...]:
    if activates:
        return ("It goes back to its old place in line.",)
    first = {
        WorkloadState.ADMITTED: "It is evicted at once, and its pods are stopped.",
        WorkloadState.RESERVED: "It loses the quota that it has reserved.",
    }.get(WorkloadState(state), "It leaves the line.")
    return first, "The job is kept, and does not start until it is reactivated."


def plan_priority(edit: Edit, workload: WorkloadRecord, around: ClusterState) -> PlannedChange:
    name, old, classes = edit.priority_class, workload.priority_class, priority_classes(around)
    patch = {"metadata": {"labels": {kinds.PRIORITY_CLASS_LABEL: name}}}
    waits = workload.state in WAITING_STATES
    return PlannedChange(
        setting="priority class",
        before=old or NONE,
        after=name,
        is_in_force=old == name,
        result=f"of the class {name}",
        request=WriteRequest(Form.MERGE_PATCH, job_place(workload), patch),
        proposed_change=ProposedChange(
            priorities={workload.uid: classes[name]} if name in classes else {}
        ),
        undo=Edit(Operation.SET_PRIORITY, priority_class=old) if old else None,
        effects=(
            f"Its priority goes from {workload.priority} to {classes.get(name)}, "
            "and it moves in line. It may then preempt, if its queue allows that.",
        ),
        warnings=()
        if old
        else ("Kueue never lets the label be removed, so this can be changed but not undone.",),
        refusal=_why_priority_stays(workload) or ("" if waits else "It is no longer waiting."),
        is_delayed=True,
        manifest=patch,
    )


def job_place(workload: WorkloadRecord) -> ObjectRef:
    return ObjectRef(_job_kind(workload) or kinds.WORKLOAD, workload.namespace, workload.job_name)


def _is_deactivated(workload: WorkloadRecord) -> bool:
    """One that is on hold, or a variant of another, is inactive but not deactivated."""
    return (
        workload.state == WorkloadState.INACTIVE
        and workload.scheduling_status.hold != PendingReason.NOT_WAITING
    )


def _job_kind(workload: WorkloadRecord) -> Kind | None:
    own = workload.job_group, workload.job_kind
    return next((kind for kind in JOB_KINDS if (kind.group, kind.name) == own), None)


def _why_priority_stays(workload: WorkloadRecord) -> str:
    if not _job_kind(workload):
        return (
            "The priority is set through a label of the job, which Queuedeck does for a Job, "
            f"JobSet, RayJob, RayCluster and the Kubeflow jobs. This is a {workload.job_kind}."
        )
    if workload.progress.has_pod_class:
        return (
            f"Its priority comes from its pods' PriorityClass {workload.priority_class}, "
            "and Kueue then ignores the job's label."
        )
    return ""
