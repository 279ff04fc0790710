"""Parses PodGroups and vcjobs (Volcano Jobs), and joins a vcjob with its PodGroup."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from enum import StrEnum

from msgspec import Raw, json
from msgspec.structs import replace

from dashboard.domain.pending_queues import sort_key
from dashboard.domain.quantity import MAX_QUANTITY, ZERO
from dashboard.domain.records import Setup, releases_for_tag
from dashboard.domain.timeline import TimelineEntry, TimelineEvent
from dashboard.domain.workloads import (
    UNSTARTED_STATES,
    WAITING_FOR_PODS,
    Gang,
    PodSet,
    SchedulingStatus,
    WorkloadPart,
    WorkloadProgress,
    WorkloadRecord,
    WorkloadResources,
    WorkloadState,
    join_for_search,
)
from dashboard.kube.kinds import Name, Time
from dashboard.schedulers import wire
from dashboard.schedulers.base import StoredPart
from dashboard.schedulers.pods import PodTemplate, placement_of, pod_requests
from dashboard.schedulers.volcano.kinds import JOB, POD_GROUP
from dashboard.schedulers.volcano.parsing.messages import MessageHint, has_live_pods, read_message
from dashboard.schedulers.volcano.releases import MOVES_RUNNING_TIME
from dashboard.schedulers.wire import MAX_MESSAGE, Count, Wire, find_condition, in_utc

DEFAULT_QUEUE = "default"
# These are the waiting states, by their rank in a queue: no Pending job passes an Inqueue one.
WAITING_RANKS = {WorkloadState.RESERVED: 0, WorkloadState.PENDING: 1}

_GROUP_STATES = {
    "Inqueue": WorkloadState.RESERVED,
    "Running": WorkloadState.ADMITTED,
    "Unknown": WorkloadState.ADMITTED,  # It runs, with fewer pods than its gang needs.
    "Completed": WorkloadState.FINISHED,
}
# Each phase gives a state and its detail. The detail of an unstarted state is a PendingReason.
_VCJOB_STATES = {
    "Running": (WorkloadState.ADMITTED, "no-pod-group"),
    "Restarting": (WorkloadState.PENDING, "restarting"),
    "Aborting": (WorkloadState.INACTIVE, "aborted"),
    "Aborted": (WorkloadState.INACTIVE, "aborted"),
    "Completing": (WorkloadState.FINISHED, "succeeded"),
    "Completed": (WorkloadState.FINISHED, "succeeded"),
    "Terminating": (WorkloadState.FINISHED, "terminated"),
    "Terminated": (WorkloadState.FINISHED, "terminated"),
    "Failed": (WorkloadState.FINISHED, "failed"),
}
_VCJOB_EVENTS = {
    "Pending": TimelineEvent.REQUEUED,
    "Running": TimelineEvent.ADMITTED,
    "Restarting": TimelineEvent.EVICTED,
    "Aborted": TimelineEvent.EVICTED,
}
# A Deployment's ReplicaSet ends in a 32-bit hash, each digit written as one of these characters.
_REPLICA_SET_NAME = re.compile(r"(.+)-[4-9bcdf]{6,10}")
_SPARK_SUBMIT_NAME = re.compile(r"spark-.+-podgroup")  # spark-submit names its PodGroups so.
_QUOTA_PREFIXES = ("requests.", "limits.", "count/")
_MAX_START_DOUBT = timedelta(minutes=1)  # A start that is known less well than this is vague.


class PendingReason(StrEnum):
    """Says why a vcjob waits, where its own status tells."""

    ABORTED = "aborted"
    RESTARTING = "restarting"
    NO_POD_GROUP = "no-pod-group"


class PodsState(StrEnum):
    """Says what has become of a job's pods, where its quota may be held for ever."""

    # These are of an Inqueue PodGroup that has no pod to place.
    OWNER_ENDED = "owner-ended"  # Its vcjob has ended or is aborted.
    ENDED = "ended"
    GONE = "gone"  # It has run before.
    NONE_SEEN = "none-seen"
    # These are of a running one.
    ONLY_DRIVER = "only-driver"  # It is Spark's, and runs no executor.
    ONLY_GANG = "only-gang"  # An operator made it, and no more than `minMember` pods run.
    SOME_MISSING = "some-missing"  # Not all the pods of its vcjob have started.


class _PodGroupSpec(Wire, frozen=True):
    queue: Name = ""
    min_member: Count = 0
    min_resources: dict[str, wire.Quantity] | None = None
    priority_class_name: Name = ""


class _PodGroupStatus(Wire, frozen=True):
    phase: str = ""
    conditions: tuple[wire.Condition, ...] | None = None
    running: Count = 0
    succeeded: Count = 0
    failed: Count = 0


class _PodGroup(Wire, frozen=True):
    metadata: wire.OwnedMetadata
    spec: _PodGroupSpec | None = None
    status: _PodGroupStatus | None = None


class _VcjobTask(Wire, frozen=True):
    name: str = "main"
    replicas: Count = 0
    template: PodTemplate = PodTemplate()


class _VcjobSpec(Wire, frozen=True):
    tasks: tuple[_VcjobTask, ...]
    min_available: Count = 0
    queue: Name = ""
    priority_class_name: Name = ""


class _VcjobState(Wire, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


class _VcjobCondition(Wire, frozen=True):
    status: str = ""  # The name of a phase that the vcjob went through.
    last_transition_time: Time | None = None


class _VcjobStatus(Wire, frozen=True):
    state: _VcjobState = _VcjobState()
    conditions: tuple[_VcjobCondition, ...] | None = None  # The oldest comes first.
    retry_count: Count = 0  # It has restarted so often, counting each time that it was resumed.
    succeeded: Count = 0
    failed: Count = 0


class _Vcjob(Wire, frozen=True):
    metadata: wire.Metadata
    spec: _VcjobSpec
    status: _VcjobStatus | None = None

    @property
    def replicas(self) -> int:
        return sum(task.replicas for task in self.spec.tasks)

    @property
    def has_spare_pods(self) -> bool:
        return 0 < self.spec.min_available < self.replicas


_decode_pod_group = json.Decoder(_PodGroup).decode
_decode_vcjob = json.Decoder(_Vcjob).decode


def parse_pod_group(raw: bytes | Raw) -> WorkloadPart:
    """Parse a PodGroup. If a vcjob owns it, the workload takes the vcjob's uid and name."""
    group = _decode_pod_group(raw)
    spec, status = group.spec or _PodGroupSpec(), group.status or _PodGroupStatus()
    metadata, owner = group.metadata, _owning_job(group.metadata)
    is_of_vcjob = (owner.group, owner.kind) == (JOB.group, JOB.name) and bool(owner.uid)
    state = _GROUP_STATES.get(status.phase, WorkloadState.PENDING)
    is_waiting = state in WAITING_RANKS
    # This condition has the time of the last change of status, which is when the last pod ended.
    scheduled = find_condition(status.conditions or (), "Scheduled")
    changed_at = scheduled.last_transition_time if scheduled else None
    minimum, quota_entries = _min_resources(spec)
    progress = _group_progress(spec, status)
    message = _refusal(status).message if is_waiting else ""
    reading = read_message(message, spec.min_member)
    # While the group is Running, a pod that is on a node may not count as running yet.
    at_least_placed = spec.min_member - status.succeeded if status.phase == "Running" else 0
    workload = WorkloadRecord(
        uid=owner.uid if is_of_vcjob else metadata.uid,
        namespace=metadata.namespace,
        name=owner.name if is_of_vcjob else metadata.name,
        job_group=owner.group,
        job_kind=owner.kind,
        job_name=owner.name,
        cluster_queue=spec.queue or DEFAULT_QUEUE,
        state=state,
        priority=None,
        priority_class=spec.priority_class_name,
        created_at=in_utc(metadata.creation_timestamp),
        finished_at=in_utc(changed_at) if state == WorkloadState.FINISHED else None,
        resources=WorkloadResources(
            (PodSet("minimum", spec.min_member, minimum or {}),),
            knows_requests=minimum is not None,
            knows_held=False,
            is_minimum=minimum is not None,
            covers_later_pods=_is_spark(metadata.name, owner)
            or (is_waiting and _may_be_for_flink(group, reading.hint)),
            minimum=minimum,
        ),
        progress=replace(progress, member_of=metadata.name, leaves_at_end=is_of_vcjob),
        occupies_queue=True,
        scheduling_status=SchedulingStatus(
            message_hint=reading.hint,
            ruled_out_nodes=reading.ruled_out_nodes,
            quota_entries=quota_entries if is_waiting else {},
            pods_state="" if is_of_vcjob else _pods_state(metadata.name, owner, spec, status),
            priority_class=spec.priority_class_name if is_waiting else "",
            gang=(min(spec.min_member, max(status.running, at_least_placed)), spec.min_member),
        ),
        other_names=join_for_search(
            [metadata.name, *owner.names[1:]] if is_of_vcjob else owner.names
        ),
    )
    return _as_part(metadata, workload)


def _owning_job(metadata: wire.OwnedMetadata) -> wire.OwnerReference:
    """Return the PodGroup's controller, or else its first owner, or else the PodGroup itself."""
    itself = wire.OwnerReference(POD_GROUP.name, metadata.name, f"{POD_GROUP.group}/")
    owner = max(metadata.owner_references, key=lambda owner: owner.controller, default=itself)
    is_replica_set = (owner.group, owner.kind) == ("apps", "ReplicaSet")
    if is_replica_set and (match := _REPLICA_SET_NAME.fullmatch(owner.name)):
        return replace(owner, kind="Deployment", name=match[1])
    return owner


def _min_resources(spec: _PodGroupSpec) -> tuple[dict[str, Decimal] | None, dict[str, Decimal]]:
    """Split `minResources` into resources, and the entries that only a ResourceQuota has."""
    resources: dict[str, Decimal] = {}
    quota_entries: dict[str, Decimal] = {}
    for name, amount in sorted(wire.parse_amounts(spec.min_resources or {}).items()):
        is_entry = name == "pods" or name.startswith(_QUOTA_PREFIXES)
        (quota_entries if is_entry else resources)[name] = max(ZERO, amount)
    return None if spec.min_resources is None else resources, quota_entries


def _is_spark(name: str, owner: wire.OwnerReference) -> bool:
    return owner.kind == "SparkApplication" or bool(_SPARK_SUBMIT_NAME.fullmatch(name))


def _may_be_for_flink(group: _PodGroup, hint: str) -> bool:
    """Tell whether `minResources` may also be for task managers, which the gang's pod creates."""
    # Flink's users write such a PodGroup by hand. Once the nodes refuse its pod, that is large.
    is_for_one_pod = bool(group.spec and group.spec.min_member <= 1)
    return is_for_one_pod and not group.metadata.owner_references and hint != MessageHint.NODES_FULL


def _pods_state(
    name: str, owner: wire.OwnerReference, spec: _PodGroupSpec, status: _PodGroupStatus
) -> str:
    """Return the `PodsState` of a PodGroup that is no vcjob's, or an empty string."""
    if status.phase == "Running" and 0 < status.running <= spec.min_member:
        if _is_spark(name, owner) and status.running == 1:
            return PodsState.ONLY_DRIVER
        # Volcano's own controller gives these the `minResources` of just their gang.
        return "" if name.startswith("podgroup-") else PodsState.ONLY_GANG
    if status.phase != "Inqueue" or status.running:
        return ""
    # The gang plugin skips a job that has no pods, so its last message may be from before it ran.
    refusal, scheduled = _refusal(status), find_condition(status.conditions or (), "Scheduled")
    refused_at, ran_at = refusal.last_transition_time, scheduled and scheduled.last_transition_time
    is_outdated = bool(refused_at and ran_at and refused_at < ran_at)
    message = "" if is_outdated else refusal.message
    if has_live_pods(message):
        return ""
    if status.succeeded or status.failed:
        return PodsState.ENDED
    if read_message(message, spec.min_member).hint:
        return ""
    return PodsState.GONE if scheduled and scheduled.holds else PodsState.NONE_SEEN


def _group_progress(spec: _PodGroupSpec, status: _PodGroupStatus) -> WorkloadProgress:
    detail = WAITING_FOR_PODS if status.phase == "Unknown" else ""
    if status.phase == "Completed":
        detail = "succeeded" if not status.failed else "ended" if status.succeeded else "failed"
    gang = Gang(status.running + status.succeeded, spec.min_member)
    refusal = _refusal(status)
    message = refusal.message[:MAX_MESSAGE]
    # Whenever the scheduler writes the status, it dates the condition of that phase anew.
    latest = find_condition(status.conditions or (), "Scheduled")
    if status.phase != "Running":
        latest = refusal if status.phase == "Unknown" else None
    return WorkloadProgress(
        detail,
        reason=refusal.reason,
        message=message,
        gang=gang,
        counted_at=in_utc(latest.last_transition_time) if latest else None,
        succeeded_pods=status.succeeded,
    )


def _refusal(status: _PodGroupStatus) -> wire.Condition:
    """Return the Unschedulable condition, or an empty one. It stays true after the gang starts."""
    refusal = find_condition(status.conditions or (), "Unschedulable")
    if refusal and refusal.holds and status.phase not in ("Running", "Completed"):
        return refusal
    return wire.Condition(type="Unschedulable", status="False")


def parse_vcjob(raw: bytes | Raw) -> WorkloadPart:
    job = _decode_vcjob(raw)
    metadata, spec, status = job.metadata, job.spec, job.status or _VcjobStatus()
    latest, timeline = status.state, _with_restart_counts(list(_vcjob_timeline(status)), status)
    if _may_have_started_much_earlier(job, status):
        timeline = _with_vague_starts(timeline, is_vague=True)
    state, detail = _VCJOB_STATES.get(latest.phase, (WorkloadState.PENDING, "no-pod-group"))
    starts = [entry.at for entry in timeline if entry.event == TimelineEvent.ADMITTED]
    scheduling = SchedulingStatus()
    if state in UNSTARTED_STATES:
        reason = PendingReason(detail)
        scheduling = SchedulingStatus(pending_reason=reason, subject=spec.priority_class_name)
    message, changed_at = latest.message[:MAX_MESSAGE], latest.last_transition_time
    workload = WorkloadRecord(
        uid=metadata.uid,
        namespace=metadata.namespace,
        name=metadata.name,
        job_group=JOB.group,
        job_kind=JOB.name,
        job_name=metadata.name,
        cluster_queue=spec.queue or DEFAULT_QUEUE,
        state=state,
        priority=None,
        priority_class=spec.priority_class_name,
        created_at=in_utc(metadata.creation_timestamp),
        admitted_at=starts[-1] if starts else None,
        finished_at=in_utc(changed_at) if state == WorkloadState.FINISHED else None,
        resources=WorkloadResources(tuple(map(_pod_set, spec.tasks)), knows_held=False),
        progress=WorkloadProgress(
            detail, reason=latest.reason, message=message, has_spare_pods=job.has_spare_pods
        ),
        scheduling_status=scheduling,
        timeline=timeline,
    )
    return _as_part(metadata, workload)


def _pod_set(task: _VcjobTask) -> PodSet:
    requests = {
        name: max(ZERO, min(amount * task.replicas, MAX_QUANTITY))
        for name, amount in sorted(pod_requests(task.template.spec).items())
    }
    return PodSet(task.name, task.replicas, requests, placement_of(task.template.spec))


def _vcjob_timeline(status: _VcjobStatus) -> Iterator[TimelineEntry]:
    """Yield an entry for each start, eviction and requeueing of a vcjob.

    Whenever one of its pods changes, Volcano repeats its phase, or from v1.14.3 dates it anew."""
    previous: TimelineEvent | None = None
    for condition in status.conditions or ():
        event, at = _VCJOB_EVENTS.get(condition.status), in_utc(condition.last_transition_time)
        # A vcjob that goes from Running to Pending has lost pods, but was not evicted.
        is_false_requeue = event == TimelineEvent.REQUEUED and previous != TimelineEvent.EVICTED
        if not (event and at) or event == previous or is_false_requeue:
            continue
        reason, is_aborted = "", condition.status == "Aborted"
        if event == TimelineEvent.EVICTED:
            is_explained = at == status.state.last_transition_time and status.state.reason
            reason = status.state.reason if is_explained else condition.status
        yield TimelineEntry(event, at, reason=reason, deactivates=is_aborted, time_may_move=True)
        previous = event


def _with_restart_counts(
    timeline: Sequence[TimelineEntry], status: _VcjobStatus
) -> tuple[TimelineEntry, ...]:
    """Say how many came before each restart, since from v1.14.3 only the last has a condition."""
    earlier = status.retry_count + (status.state.phase == "Aborted")
    counted = []
    for entry in reversed(timeline):
        is_eviction = entry.event == TimelineEvent.EVICTED
        if is_eviction:
            earlier = max(0, earlier - 1)
        counted.append(replace(entry, earlier_evictions=earlier) if is_eviction else entry)
    return tuple(reversed(counted))


def _may_have_started_much_earlier(job: _Vcjob, status: _VcjobStatus) -> bool:
    """Tell whether a later change of its pods may have moved the time of its Running condition."""
    conditions = status.conditions or ()
    times = {condition.status: condition.last_transition_time for condition in conditions}
    running_at, pending_at = times.get("Running"), times.get("Pending")
    if not running_at or len(times) < len(conditions):  # A release that repeats them moves none.
        return False
    has_lost_pods = status.succeeded or status.failed or status.state.phase != "Running"
    if job.replicas < 2 or not (has_lost_pods or job.has_spare_pods):
        return False
    # It was still Pending at the time of that condition, unless it has become so again since.
    not_before = pending_at if pending_at and pending_at <= running_at else None
    not_before = not_before or job.metadata.creation_timestamp
    return not_before is None or running_at - not_before > _MAX_START_DOUBT


def _with_vague_starts(
    timeline: Sequence[TimelineEntry], *, is_vague: bool
) -> tuple[TimelineEntry, ...]:
    return tuple(
        replace(entry, is_vague=is_vague) if entry.event == TimelineEvent.ADMITTED else entry
        for entry in timeline
    )


def _as_part(metadata: wire.Metadata, workload: WorkloadRecord) -> WorkloadPart:
    if not (metadata.uid and metadata.namespace):
        raise ValueError("it has no uid or no namespace")
    return WorkloadPart(metadata.uid, metadata.namespace, metadata.name, workload)


def assemble(parts: Sequence[StoredPart], setup: Setup) -> WorkloadRecord:
    """Make one workload of a vcjob, a PodGroup or both, with its priority and its sort key."""
    job = next((part.workload for part in parts if part.kind == JOB.name), None)
    # A restart replaces a vcjob's PodGroup, and one poll may see both.
    groups = [part for part in parts if part.kind == POD_GROUP.name and not (job and part.is_gone)]
    group = min(groups, key=lambda part: part.is_gone).workload if groups else None
    workload = _join_parts(job, group) if job and group else job or group or parts[0].workload
    if workload.state in WAITING_RANKS:
        workload = replace(workload, admitted_at=None)
    classes = setup.priorities
    priority = classes.by_class.get(workload.priority_class, classes.default) if classes else None
    key, timeline = "", list(workload.timeline)
    releases = releases_for_tag(setup.release)
    if releases and MOVES_RUNNING_TIME.applies_in(releases) is False:
        timeline = list(_with_vague_starts(timeline, is_vague=False))
    if group and workload.state in WAITING_RANKS:
        name = f"{group.namespace}/{group.progress.member_of}"
        key = sort_key(priority or 0, group.created_at, name, WAITING_RANKS[workload.state])
    if workload.created_at:
        timeline.insert(0, TimelineEntry(TimelineEvent.SUBMITTED, workload.created_at))
    if ended_at := workload.finished_at:  # It moves when Completing becomes Completed, for example.
        timeline.append(TimelineEntry(TimelineEvent.FINISHED, ended_at, time_may_move=True))
    return replace(workload, priority=priority, sort_key=key, timeline=tuple(timeline))


def _join_parts(job: WorkloadRecord, group: WorkloadRecord) -> WorkloadRecord:
    """Take the state from the vcjob once that has ended, and until then from its PodGroup.

    A PodGroup that is still Inqueue reserves quota, so its job does not count as finished yet."""
    status = replace(group.scheduling_status, subject=job.scheduling_status.subject)
    resources = _with_minimum(job.resources, group.resources)
    if group.submitter and not job.submitter:
        job = replace(job, submitter=group.submitter, submitter_key=group.submitter_key)
    if job.state in (WorkloadState.FINISHED, WorkloadState.INACTIVE):
        progress = replace(job.progress, member_of=group.progress.member_of)
        job = replace(job, occupies_queue=True, progress=progress)
        if group.state != WorkloadState.RESERVED:
            return job
        if job.state == WorkloadState.INACTIVE:
            status = replace(job.scheduling_status, pods_state=PodsState.OWNER_ENDED)
            return replace(job, resources=resources, scheduling_status=status)
        job, status = (
            replace(job, finished_at=None),
            replace(status, pods_state=PodsState.OWNER_ENDED),
        )
    state, progress = group.state, group.progress
    if state == WorkloadState.FINISHED:  # Its placed pods have ended, but others may still wait.
        state, progress = WorkloadState.ADMITTED, replace(progress, detail="")
    gang = progress.gang and replace(progress.gang, size=job.resources.pods)
    if state == WorkloadState.ADMITTED and gang and gang.started < job.resources.pods:
        status = replace(status, pods_state=PodsState.SOME_MISSING)
    return replace(
        job,
        state=state,
        cluster_queue=group.cluster_queue,
        priority_class=group.priority_class,
        progress=replace(progress, gang=gang),
        occupies_queue=True,
        resources=resources,
        scheduling_status=status,
        other_names=group.other_names,
    )


def _with_minimum(job: WorkloadResources, group: WorkloadResources) -> WorkloadResources:
    """Give the vcjob the minimum of its PodGroup, raised to what its gang really requests.

    `minResources` leaves out what a container gives only as a limit, as it often does a GPU."""
    if (declared := group.minimum) is None:
        return job
    needed = {name: _smallest_request(job, name, group.pods) for name in job.requests}
    raised = {name: amount for name, amount in needed.items() if amount > declared.get(name, ZERO)}
    return replace(job, minimum=declared | raised, enqueue_minimum=declared if raised else None)


def _smallest_request(job: WorkloadResources, resource: str, pods: int) -> Decimal:
    """Return the least that any choice of so many of the job's pods requests together."""
    sizes = [(task.per_pod_requests.get(resource, ZERO), task.count) for task in job.pod_sets]
    total = ZERO
    for per_pod, count in sorted(sizes):
        total += min(pods, count) * per_pod
        pods -= min(pods, count)
    return total
