"""A waiting job's priority, through a patch of that one field: its whole manifest is refused."""

from collections.abc import Iterator

from dashboard.domain.edits import BadField, Edit, Operation
from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.workloads import UNSTARTED_STATES, WorkloadRecord, WorkloadState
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
from dashboard.schedulers.volcano.kinds import JOB, POD_GROUP
from dashboard.schedulers.volcano.submissions import priority_classes

_NEVER_INACTIVE = Availability(why_not="Volcano cannot set a job aside and keep its place in line.")


def place(workload: WorkloadRecord) -> ObjectRef:
    """A patch of a vcjob's PodGroup is undone at the job's next sync."""
    is_vcjob = (workload.job_group, workload.job_kind) == (JOB.group, JOB.name)
    return ObjectRef(JOB if is_vcjob else POD_GROUP, workload.namespace, workload.name)


def offers(workload: WorkloadRecord) -> dict[str, Availability]:
    return {
        Operation.SET_PRIORITY: Availability(workload.state in UNSTARTED_STATES),
        Operation.DEACTIVATE: _NEVER_INACTIVE,
        Operation.REACTIVATE: _NEVER_INACTIVE,
    }


def check(edit: Edit, around: ClusterState) -> Edit:
    if (known := around.setup.priorities) is None:
        raise BadField("priority_class", "PriorityClasses cannot be read.")
    # Volcano would take it, and could then make no pods.
    require_known(
        "priority_class", edit.priority_class, known.by_class, "There is no PriorityClass {}."
    )
    return edit


def plan(edit: Edit, workload: WorkloadRecord, around: ClusterState) -> PlannedChange:
    name, old, classes = edit.priority_class, workload.priority_class, priority_classes(around)
    patch = {"spec": {"priorityClassName": name or None}}
    return PlannedChange(
        setting="spec.priorityClassName",
        before=old or NONE,
        after=name or NONE,
        is_in_force=old == name,
        result=f"of the class {name}" if name else "without a class",
        request=WriteRequest(Form.MERGE_PATCH, place(workload), patch),
        proposed_change=ProposedChange(
            priorities={workload.uid: classes[name]} if name in classes else {}
        ),
        undo=Edit(Operation.SET_PRIORITY, priority_class=old),
        effects=(
            "It moves among the Pending jobs or among the Inqueue ones. "
            "A Pending job does not displace an Inqueue one.",
        ),
        warnings=tuple(_warnings(workload)),
        refusal="" if workload.state in UNSTARTED_STATES else "It is no longer waiting.",
        manifest=patch if place(workload).kind == JOB else None,
    )


def _warnings(workload: WorkloadRecord) -> Iterator[str]:
    if workload.state == WorkloadState.RESERVED or place(workload).kind == POD_GROUP:
        yield "Pods that already exist keep their old priority."
    if workload.job_group not in ("", "apps", "batch", JOB.group, POD_GROUP.group):
        yield f"The controller of its {workload.job_kind} owns the PodGroup, and may put it back."
