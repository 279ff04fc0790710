"""The workload that a vcjob and its PodGroup make up."""

import re
from collections.abc import Sequence
from decimal import Decimal
from enum import StrEnum

from msgspec.structs import replace

from dashboard.domain.pending_queues import sort_key
from dashboard.domain.quantity import ZERO
from dashboard.domain.records import Setup
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import (
    WorkloadPart,
    WorkloadRecord,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.base import StoredPart
from dashboard.schedulers.volcano.kinds import JOB, POD_GROUP
from dashboard.schedulers.wire import (
    Metadata,
)

_TASKS = re.compile(r"-?\d+/(\d{1,10}) tasks in gang")
_NODES = re.compile(r"0/\d+ nodes are (?:un)?available: (.+)")
_NEVER = re.compile(r"node affinity|node selector|taint")
DEFAULT_QUEUE = "default"
STAGES = {WorkloadState.RESERVED: 0, WorkloadState.PENDING: 1}  # No Pending job passes an Inqueue.


class PendingReason(StrEnum):
    ABORTED = "aborted"
    RESTARTING = "restarting"
    NO_POD_GROUP = "no-pod-group"


class MessageHint(StrEnum):
    """Empty while the scheduler has seen no pod of it."""

    FEW_PODS = "few-pods"
    NOT_TRIED = "not-tried"  # It names no node, which before v1.10 no message does.
    UNDETERMINED = "undetermined"  # Not tried, in the words of v1.5 and v1.6.
    NO_NODE = "no-node"
    PARTLY_PLACED = "partly-placed"
    NODES_FULL = "nodes-full"
    BEING_PLACED = "being-placed"
    OTHER = "other"
    UNSUBMITTED = "unsubmitted"  # Someone only asks whether it would fit.


def hint_of(message: str, needed: int) -> str:
    tasks = _TASKS.match(message)
    if not message or (tasks and not int(tasks[1])):
        return ""
    if "Not enough valid" in message or (tasks and int(tasks[1]) < needed):
        return MessageHint.FEW_PODS
    counts, _, origin = message.partition("Origin reason is")
    if re.search(r"\d Schedulable", counts):
        return MessageHint.PARTLY_PLACED
    if not (origin or "nodes are" in counts):
        if re.search("Pending: .*Unschedulable", counts):
            return MessageHint.NOT_TRIED
        if re.search("Pending: .*Undetermined", counts):
            return MessageHint.UNDETERMINED
        return (
            MessageHint.BEING_PLACED
            if re.search("Pipelined|Binding|Bound", counts)
            else MessageHint.OTHER
        )
    nodes = _NODES.search(message)
    reasons = re.split(r", (?=\d+ )", nodes[1]) if nodes else [""]
    return MessageHint.NO_NODE if all(map(_NEVER.search, reasons)) else MessageHint.NODES_FULL


def assemble(parts: Sequence[StoredPart], setup: Setup) -> WorkloadRecord:
    job = next((part.workload for part in parts if part.kind == JOB.name), None)
    # A restart replaces a vcjob's PodGroup, and one poll may see both.
    groups = [part for part in parts if part.kind == POD_GROUP.name and not (job and part.is_gone)]
    group = min(groups, key=lambda part: part.is_gone).workload if groups else None
    whole = _joined(job, group) if job and group else job or group or parts[0].workload
    if whole.state in (WorkloadState.PENDING, WorkloadState.RESERVED):
        whole = replace(whole, admitted_at=None)
    known = setup.priorities
    priority = known.by_class.get(whole.priority_class, known.default) if known else None
    key = ""
    if group and whole.state in STAGES:
        name = f"{group.namespace}/{group.progress.member_of}"
        key = sort_key(priority or 0, group.created_at, name, STAGES[whole.state])
    first = [TimelineEntry(TimelineEvent.SUBMITTED, whole.created_at)] if whole.created_at else []
    # Completing and Completed, for one, each have a time.
    last = (
        [TimelineEntry(TimelineEvent.FINISHED, whole.finished_at, time_may_move=True)]
        if whole.finished_at
        else []
    )
    return replace(
        whole, priority=priority, sort_key=key, timeline=(*first, *whole.timeline, *last)
    )


def _joined(job: WorkloadRecord, group: WorkloadRecord) -> WorkloadRecord:
    """Only the job tells that it has ended. Until then its own phase says less than the group's."""
    progress = group.progress
    if job.state in (WorkloadState.FINISHED, WorkloadState.INACTIVE):
        return replace(
            job, occupies_queue=True, progress=replace(job.progress, member_of=progress.member_of)
        )
    state = group.state
    if state == WorkloadState.FINISHED:  # Its placed pods have ended, but others may still wait.
        state, progress = WorkloadState.ADMITTED, replace(progress, detail="")
    return replace(
        job,
        state=state,
        cluster_queue=group.cluster_queue,
        priority_class=group.priority_class,
        progress=replace(
            progress, gang=progress.gang and replace(progress.gang, size=job.resources.pods)
        ),
        occupies_queue=True,
        resources=_with_minimum(job.resources, group.resources),
        scheduling_status=replace(group.scheduling_status, subject=job.scheduling_status.subject),
        other_names=group.other_names,
    )


def part_of(metadata: Metadata, workload: WorkloadRecord) -> WorkloadPart:
    if not (metadata.uid and metadata.namespace):
        raise ValueError("it has no uid or no namespace")
    return WorkloadPart(metadata.uid, metadata.namespace, metadata.name, workload)


def _with_minimum(job: WorkloadResources, group: WorkloadResources) -> WorkloadResources:
    """`minResources` leaves out what a container gives only as a limit, as it often does a GPU."""
    if (enqueue_minimum := group.minimum) is None:
        return job
    least = {name: _least(job, name, group.pods) for name in job.requests}
    more = {
        name: amount for name, amount in least.items() if amount > enqueue_minimum.get(name, ZERO)
    }
    return replace(
        job, minimum=enqueue_minimum | more, enqueue_minimum=enqueue_minimum if more else None
    )


def _least(job: WorkloadResources, resource: str, pods: int) -> Decimal:
    """What so many of its pods ask for, whichever they are."""
    total = ZERO
    for pod_set in sorted(job.pod_sets, key=lambda each: each.per_pod_requests.get(resource, ZERO)):
        count = min(pods, pod_set.count)
        total += count * pod_set.per_pod_requests.get(resource, ZERO)
        pods -= count
    return total
