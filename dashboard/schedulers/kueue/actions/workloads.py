"""Plans the actions on a Workload: to set its priority, and to deactivate or reactivate it."""

from collections.abc import Callable

from dashboard.domain.edits import BadField, Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.workloads import ENDED_STATES, WAITING_STATES, WorkloadRecord, WorkloadState
from dashboard.kube.kinds import Kind
from dashboard.schedulers import changes, lookups
from dashboard.schedulers.changes import (
    Availability,
    BodyType,
    ObjectRef,
    PlannedChange,
    WriteRequest,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing.workloads import PendingReason
from dashboard.schedulers.kueue.submissions import priority_classes

_JOB_GROUPS = ("batch", "jobset.x-k8s.io", "ray.io", "kubeflow.org", "trainer.kubeflow.org")
# Queuedeck sets the priority of these, and the policies in deploy/ keep them out of a closed queue.
JOB_KINDS = tuple(job.kind for job in lookups.COMMON_KINDS if job.kind.group in _JOB_GROUPS)
_EFFECTS_OF_DEACTIVATING: dict[str, str] = {
    WorkloadState.ADMITTED: "It is evicted at once, and its pods are stopped.",
    WorkloadState.RESERVED: "It loses the quota that it has reserved.",
}


def workload_ref(workload: WorkloadRecord) -> ObjectRef:
    return ObjectRef(kinds.WORKLOAD, workload.namespace, workload.name)


def job_ref(workload: WorkloadRecord) -> ObjectRef:
    return ObjectRef(_job_kind(workload) or kinds.WORKLOAD, workload.namespace, workload.job_name)


def availability(workload: WorkloadRecord) -> dict[str, Availability]:
    has_ended, is_deactivated = workload.state in ENDED_STATES, _is_deactivated(workload)
    is_waiting, why_not = workload.state in WAITING_STATES, _why_priority_is_fixed(workload)
    return {
        Operation.SET_PRIORITY: Availability(is_waiting and not why_not, why_not),
        Operation.DEACTIVATE: Availability(not has_ended and not is_deactivated),
        Operation.REACTIVATE: Availability(not has_ended and is_deactivated),
    }


def check_priority_class(name: str, state: ClusterState) -> None:
    """Raise BadField for an unknown class, because Kueue would take the label and ignore it."""
    if kinds.PRIORITY_CLASS in state.unread:
        raise BadField("priority_class", "WorkloadPriorityClasses cannot be read.")
    known = priority_classes(state).keys() - {""}
    changes.require_known("priority_class", name, known, "There is no WorkloadPriorityClass {}.")


def _plan_active(edit: Edit, workload: WorkloadRecord, state: ClusterState) -> PlannedChange:
    is_active, activates = not _is_deactivated(workload), edit.action == Operation.REACTIVATE
    patch = {"spec": {"active": activates}}
    effects: tuple[str, ...] = ("It goes back to its old place in line.",)
    if not activates:
        at_once = _EFFECTS_OF_DEACTIVATING.get(workload.state, "It leaves the line.")
        effects = at_once, "The job is kept, and does not start until it is reactivated."
    return PlannedChange(
        setting="spec.active",
        before=str(is_active).lower(),
        after=str(activates).lower(),
        is_in_force=is_active == activates,
        result="active" if activates else "deactivated",
        request=WriteRequest(BodyType.MERGE_PATCH, workload_ref(workload), patch),
        proposed_change=ProposedChange(active={workload.uid: activates}),
        undo=Edit(Operation.DEACTIVATE if activates else Operation.REACTIVATE),
        effects=effects,
        refusal="It has ended." if workload.state in ENDED_STATES else "",
    )


def _plan_priority(edit: Edit, workload: WorkloadRecord, state: ClusterState) -> PlannedChange:
    """Set the label on the job, which Kueue then copies to the Workload."""
    old, new = workload.priority_class, edit.priority_class
    priority = priority_classes(state).get(new)
    priorities = {} if priority is None else {workload.uid: priority}
    patch = {"metadata": {"labels": {kinds.PRIORITY_CLASS_LABEL: new}}}
    no_undo = "Kueue never lets the label be removed, so this can be changed but not undone."
    effect = f"Its priority goes from {workload.priority} to {priority}, and it moves in line."
    too_late = "" if workload.state in WAITING_STATES else "It is no longer waiting."
    return PlannedChange(
        setting="priority class",
        before=old or changes.NONE,
        after=new,
        is_in_force=old == new,
        result=f"of the class {new}",
        request=WriteRequest(BodyType.MERGE_PATCH, job_ref(workload), patch),
        proposed_change=ProposedChange(priorities=priorities),
        undo=Edit(Operation.SET_PRIORITY, priority_class=old) if old else None,
        effects=(f"{effect} It may then preempt, if its queue allows that.",),
        warnings=() if old else (no_undo,),
        refusal=_why_priority_is_fixed(workload) or too_late,
        is_delayed=True,
        manifest=patch,
    )


def _is_deactivated(workload: WorkloadRecord) -> bool:
    """Tell whether `spec.active` is false. One on hold, or a variant, is merely inactive."""
    is_inactive = workload.state == WorkloadState.INACTIVE
    return is_inactive and workload.scheduling_status.pending_reason != PendingReason.NOT_WAITING


def _job_kind(workload: WorkloadRecord) -> Kind | None:
    wanted = workload.job_group, workload.job_kind
    return next((kind for kind in JOB_KINDS if (kind.group, kind.name) == wanted), None)


def _why_priority_is_fixed(workload: WorkloadRecord) -> str:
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


PLANS: dict[str, Callable[[Edit, WorkloadRecord, ClusterState], PlannedChange]] = {
    Operation.SET_PRIORITY: _plan_priority,
    **dict.fromkeys((Operation.DEACTIVATE, Operation.REACTIVATE), _plan_active),
}
