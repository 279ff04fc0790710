"""Parses Workloads, in both API versions."""

import re
from contextlib import suppress
from datetime import MAXYEAR, UTC, datetime, timedelta
from enum import StrEnum

from msgspec import Raw, field, json
from msgspec.structs import replace

from dashboard.domain import workloads as domain
from dashboard.domain.pending_queues import sort_key
from dashboard.domain.records import storable
from dashboard.domain.workloads import HOLDING_STATES, SchedulingStatus, WorkloadState
from dashboard.kube.kinds import Name, Time
from dashboard.schedulers import wire
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.parsing import messages, multikueue, pod_sets
from dashboard.schedulers.kueue.parsing.messages import MessageHint
from dashboard.schedulers.kueue.parsing.pod_sets import PodSetSpec
from dashboard.schedulers.kueue.parsing.timeline import timeline_of
from dashboard.schedulers.pods import resources_of
from dashboard.schedulers.wire import Condition, Count, OwnerReference, Priority, Wire, in_utc


class PendingReason(StrEnum):
    """Names what holds a workload back, whatever its queue does."""

    NOT_WAITING = "not-waiting"
    REJECTED = "rejected"
    DEACTIVATED = "deactivated"
    RETRY = "retry"
    CHECKS = "checks"
    SECOND_PASS = "second-pass"  # Its checks have passed, and its pods still need a topology.
    RESERVED = "reserved"
    GATED = "gated"
    BACKOFF = "backoff"
    SET_ASIDE = "set-aside"
    LACKS_PODS = "lacks-pods"
    TRIED_WITHOUT_PODS = "tried-without-pods"  # It lacks pods, and Kueue has tried it even so.
    DRAINED = "drained"  # Its queue tells why it waits.


_CHECK_STATES: dict[str, str] = {
    PendingReason.REJECTED: "Rejected",
    PendingReason.RETRY: "Retry",
    PendingReason.CHECKS: "Pending",
}
# The scheduler gives these reasons for refusing quota. All but the first need a feature gate.
_REFUSAL_REASONS = (
    "Pending",
    "WaitingForQuota",
    "ExceedsMaxQuota",
    "NoMatchingFlavor",
    "TopologyPlacementFailed",
    "WaitingForPreemptedWorkloads",
)
# These evictions send a workload to the back of its priority. After any other, it keeps its place.
_LOSES_PLACE = ("PodsReadyTimeout", "AdmissionCheck")
# An edit of the workload may have ended what these hints tell of, so a weaker one stands in.
_HINTS_AFTER_EDIT = {
    MessageHint.NO_FLAVOR: MessageHint.NOT_TRIED,
    MessageHint.UNRECOGNISED: MessageHint.NOT_TRIED,
    MessageHint.NO_NODE_MATCHES: MessageHint.TOPOLOGY,
    MessageHint.BAD_TOPOLOGY_REQUEST: MessageHint.TOPOLOGY,
}
_ENDINGS = {"Succeeded": "succeeded", "Failed": "failed", "WorkloadSliceReplaced": "replaced"}
# A preemption's message identifies the preemptor, which may be another team's.
_PREEMPTOR_DETAILS = re.compile(r" \(UID: [^()]*\)|; preemptor path: .*")
# The cluster autoscaler writes this into a ProvisioningRequest, and Kueue copies the message.
_ETA = re.compile(r"\bETA:? *(\d{4}-\d\d-\d\d[T ][\d:.]{5,18}(?:Z|[-+]\d\d:?\d\d)?)")
_DEFAULT_GRACE_SECONDS = 30  # Kubernetes gives a pod this `terminationGracePeriodSeconds`.
_MAX_SUBJECT = 300
_MAX_CHECK_MESSAGE = 500


class _PriorityClassRef(Wire, frozen=True):
    kind: Name = ""
    name: Name = ""


class _WorkloadSpec(Wire, frozen=True):
    pod_sets: tuple[PodSetSpec, ...]
    queue_name: Name = ""
    active: bool | None = None
    priority: Priority | None = None
    priority_class_ref: _PriorityClassRef = _PriorityClassRef()
    priority_class_name: Name = ""  # v1beta1
    priority_class_source: Name = ""  # v1beta1
    maximum_execution_time_seconds: Count | None = None


class _StatusAdmission(Wire, frozen=True):
    cluster_queue: Name
    pod_set_assignments: tuple[pod_sets.AssignedPodSet, ...] = ()


class _EvictionCount(Wire, frozen=True):
    reason: str
    count: Count


class _SchedulingStats(Wire, frozen=True):
    evictions: tuple[_EvictionCount, ...] = ()


class _AdmissionCheckState(Wire, frozen=True):
    name: str
    state: str = ""
    message: str = ""


class _RequeueState(Wire, frozen=True):
    requeue_at: Time | None = None


class _WorkloadStatus(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    admission: _StatusAdmission | None = None
    reclaimable_pods: tuple[pod_sets.ReclaimablePods, ...] = ()
    resource_requests: tuple[pod_sets.PodSetTotals, ...] = ()
    scheduling_stats: _SchedulingStats = _SchedulingStats()
    admission_checks: tuple[_AdmissionCheckState, ...] = ()
    requeue_state: _RequeueState = _RequeueState()
    cluster_name: Name | None = None
    nominated_cluster_names: tuple[Name, ...] | None = None
    accumulated_past_execution_time_seconds: int | None = None
    accumulated_past_exexcution_time_seconds: int | None = None  # v1beta1 spells it so.

    @property
    def admitted_seconds(self) -> int:
        """Return for how long it was admitted in the runs that have ended."""
        seconds = self.accumulated_past_execution_time_seconds
        return max(0, seconds or self.accumulated_past_exexcution_time_seconds or 0)


class _Labels(Wire, frozen=True):
    origin: Name = field(default="", name=kinds.ORIGIN_LABEL)


class _Annotations(Wire, frozen=True):
    gates: str = field(default="", name="kueue.x-k8s.io/admission-gated-by")
    elastic_job: str = field(default="", name="kueue.x-k8s.io/elastic-job")
    replacement_for: str = field(default="", name="kueue.x-k8s.io/workload-slice-replacement-for")


class _WorkloadMetadata(wire.OwnedMetadata, frozen=True):
    annotations: _Annotations | None = None
    labels: _Labels | None = None


class _WorkloadManifest(Wire, frozen=True):
    metadata: _WorkloadMetadata
    spec: _WorkloadSpec
    status: _WorkloadStatus | None = None


_decode = json.Decoder(_WorkloadManifest).decode


def parse_workload(raw: bytes | Raw) -> domain.WorkloadRecord:
    return _WorkloadParser(_decode(raw)).record()


class _WorkloadParser:
    """Derives the parts of a workload's record, mostly from its conditions."""

    def __init__(self, workload: _WorkloadManifest) -> None:
        self.metadata, self.spec = workload.metadata, workload.spec
        if not (self.metadata.uid and self.metadata.namespace):
            raise ValueError("it has no uid or no namespace")
        self.status = workload.status or _WorkloadStatus()
        self.annotations = self.metadata.annotations or _Annotations()
        self.conditions = {condition.type: condition for condition in self.status.conditions}
        self.true_since = {
            name: in_utc(condition.last_transition_time)
            for name, condition in self.conditions.items()
            if condition.holds
        }
        is_evicted = "Evicted" in self.true_since
        self.eviction_reason = self.conditions["Evicted"].reason if is_evicted else ""
        # Concurrent admission makes a variant of a Workload for each flavor.
        self.is_variant = any(owner.kind == "Workload" for owner in self.metadata.owner_references)
        self.state = self._state()

    def record(self) -> domain.WorkloadRecord:
        metadata, spec, job = self.metadata, self.spec, self._job()
        had_quota = self.state in (*HOLDING_STATES, WorkloadState.FINISHED)
        admission = self.status.admission if had_quota else None
        resources, adjustments = pod_sets.count_resources(self._pod_set_fields(admission))
        return domain.WorkloadRecord(
            uid=metadata.uid,
            namespace=metadata.namespace,
            name=metadata.name,
            job_group=job.group,
            job_kind=job.kind,
            job_name=job.name,
            local_queue=spec.queue_name,
            cluster_queue=admission.cluster_queue if admission else "",
            state=self.state,
            priority=spec.priority or 0,
            priority_class=spec.priority_class_ref.name or spec.priority_class_name,
            created_at=in_utc(metadata.creation_timestamp),
            reserved_at=self.true_since.get("QuotaReserved"),
            admitted_at=self.true_since.get("Admitted"),
            finished_at=self.true_since.get("Finished"),
            resources=resources,
            progress=self._progress(resources),
            scheduling_status=self._scheduling_status(adjustments),
            sort_key=self._sort_key() if self.state == WorkloadState.PENDING else "",
            timeline=timeline_of(
                metadata.creation_timestamp,
                self.conditions,
                self._evictions(),
                self.status.admitted_seconds,
            ),
            other_names=domain.join_for_search(self._other_names(job)),
        )

    def _state(self) -> WorkloadState:
        is_admitted, has_quota = "Admitted" in self.true_since, "QuotaReserved" in self.true_since
        # Kueue frees the quota of a finished or deactivated workload, though it is still Admitted.
        if "Finished" in self.true_since:
            return WorkloadState.FINISHED
        if self.spec.active is False:
            return WorkloadState.INACTIVE
        # The parent stands for its variants, but does not mirror a reservation until its admission.
        if self.is_variant and (is_admitted or not has_quota):
            return WorkloadState.INACTIVE
        if is_admitted:
            return WorkloadState.ADMITTED
        if has_quota:
            return WorkloadState.RESERVED
        # Kueue does not queue what is on hold, such as a StatefulSet that is scaled to zero.
        refusal = self.conditions.get("QuotaReserved")
        is_on_hold = refusal and refusal.reason == "OnHold"
        return WorkloadState.INACTIVE if is_on_hold else WorkloadState.PENDING

    def _job(self) -> OwnerReference:
        owners = self.metadata.owner_references
        controllers = [owner for owner in owners if owner.controller]
        if jobs := controllers or [owner for owner in owners if owner.kind != "Pod"]:
            return jobs[0]
        # Every pod of a group owns the Workload, which is named after the group.
        return OwnerReference("Pod group" if owners else "Workload", self.metadata.name)

    def _other_names(self, job: OwnerReference) -> list[str]:
        """Return the names of its pods, and of the object that made those pods or its Job."""
        pods = [owner for owner in self.metadata.owner_references if owner.kind == "Pod"]
        names = {*(pod.name for pod in pods), *job.names[1:]}
        # In older releases, only a StatefulSet's numbered pods own its Workload.
        if self.metadata.name.startswith("statefulset-"):
            names |= {pod.name.rpartition("-")[0] for pod in pods}
        return sorted(filter(None, names))

    def _pod_set_fields(self, admission: _StatusAdmission | None) -> bytes:
        """Return, as JSON, the fields from which the pod sets' resources are counted."""
        # A job that is resized while it waits keeps the totals of its last try.
        generation, refusal = self.metadata.generation, self.conditions.get("QuotaReserved")
        was_refused = refusal and refusal.reason in _REFUSAL_REASONS
        tried_generation = refusal.observed_generation if refusal and was_refused else None
        fields = pod_sets.PodSetFields(
            self.spec.pod_sets,
            self.status.reclaimable_pods,
            self.spec.maximum_execution_time_seconds,
            self.status.resource_requests,
            are_totals_current=generation <= 1 or generation == tried_generation,
            assignments=admission.pod_set_assignments if admission else None,
            holds_quota=self.state in HOLDING_STATES,
        )
        return json.encode(fields)

    def _evictions(self) -> dict[str, int]:
        """Return how often it was evicted, by reason. Kueue may list a reason more than once."""
        counts: dict[str, int] = {}
        for eviction in self.status.scheduling_stats.evictions:
            counts[eviction.reason] = counts.get(eviction.reason, 0) + eviction.count
        return counts

    def _succeeded_pods(self, resources: domain.WorkloadResources) -> int:
        """Count the pods that it was admitted with and no longer needs, which Kueue reclaims."""
        if not self.status.reclaimable_pods:
            return 0
        reclaimed = sum(pods.count for pods in self.status.reclaimable_pods)
        left = max(0, sum(pod_set.count for pod_set in self.spec.pod_sets) - reclaimed)
        return max(0, resources.pods - left)

    def _progress(self, resources: domain.WorkloadResources) -> domain.WorkloadProgress:
        if self.state == WorkloadState.FINISHED:
            quoted = self.conditions.get("Finished")
        elif self.state in HOLDING_STATES:
            quoted = self.conditions["Evicted"] if "Evicted" in self.true_since else None
        else:
            quoted = self.conditions.get("QuotaReserved")
        message = _PREEMPTOR_DETAILS.sub("", quoted.message) if quoted else ""
        class_kind, source = self.spec.priority_class_ref.kind, self.spec.priority_class_source
        ready = self.conditions.get("PodsReady")
        is_recovering = ready and ready.reason == "WaitForRecovery" and not ready.holds
        return domain.WorkloadProgress(
            detail=self._state_detail(),
            evictions=self._evictions(),
            has_ready_pods="PodsReady" in self.true_since,
            recovering_since=in_utc(ready.last_transition_time)
            if ready and is_recovering
            else None,
            checks={check.name: check.state for check in self.status.admission_checks},
            expected_at=self._expected_at() if self.state == WorkloadState.RESERVED else None,
            reason=quoted.reason if quoted else "",
            message=message[: wire.MAX_MESSAGE],
            retry_at=in_utc(self.status.requeue_state.requeue_at),
            timed_out_at=self._timed_out_at(),
            has_pod_class=class_kind == "PriorityClass" or source.endswith("/priorityclass"),
            worker_cluster=self._worker_cluster(),
            nominated_workers=tuple(sorted(self.status.nominated_cluster_names or ())),
            origin=self.metadata.labels.origin if self.metadata.labels else "",
            succeeded_pods=self._succeeded_pods(resources),
            reclaimed_pods=sum(pods.count for pods in self.status.reclaimable_pods),
            was_scaled_down=sum(pods.count for pods in self.spec.pod_sets) < resources.pods,
        )

    def _worker_cluster(self) -> str:
        """Return the worker that runs it or ran it. An eviction may leave the name behind."""
        if self.state in domain.WAITING_STATES:
            return ""
        check_messages = (check.message for check in self.status.admission_checks)
        return self.status.cluster_name or multikueue.worker_named_in(check_messages)

    def _expected_at(self) -> datetime | None:
        """Return the latest ETA that a pending admission check gives in its message."""
        times = []
        for check in self.status.admission_checks:
            if check.state == "Pending" and (match := _ETA.search(check.message)):
                with suppress(ValueError, OverflowError):
                    time = datetime.fromisoformat(match[1])
                    times.append(time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC))
        return max(times, default=None)

    def _state_detail(self) -> str:
        match self.state:
            case WorkloadState.FINISHED:
                return _ENDINGS.get(self.conditions["Finished"].reason, "ended")
            case WorkloadState.INACTIVE if self.is_variant:
                return domain.VARIANT
            case WorkloadState.INACTIVE if "Admitted" in self.true_since:
                return "deactivating"
            case WorkloadState.INACTIVE:
                return "deactivated" if self.spec.active is False else "on-hold"
            case WorkloadState.PENDING if "Evicted" in self.true_since:
                return "preempted" if self.eviction_reason == "Preempted" else "evicted"
            case WorkloadState.PENDING:
                return ""
            case _ if "Evicted" in self.true_since:
                return domain.STOPPING
            case WorkloadState.RESERVED:
                return "waiting-for-checks"
        is_unready = "PodsReady" in self.conditions and "PodsReady" not in self.true_since
        lacks_pods = is_unready or "WaitingForReplacementPods" in self.true_since
        return domain.WAITING_FOR_PODS if lacks_pods else ""

    def _timed_out_at(self) -> datetime | None:
        if self.state != WorkloadState.PENDING or self.eviction_reason != "PodsReadyTimeout":
            return None
        return in_utc(self.conditions["Evicted"].last_transition_time)

    def _sort_key(self) -> str:
        """Return the key under Kueue's default requeuing order. Storing applies any other."""
        queued_at = self.metadata.creation_timestamp
        if self.eviction_reason in _LOSES_PLACE:
            queued_at = self.conditions["Evicted"].last_transition_time
        return sort_key(self.spec.priority or 0, queued_at, self.metadata.uid)

    def _scheduling_status(self, adjustments: SchedulingStatus) -> SchedulingStatus:
        if self.state in domain.ENDED_STATES:  # It still shows that requests are rewritten here.
            added = tuple(filter(pod_sets.is_extended, adjustments.added_resources))
            ignored = adjustments.ignored_resources
            return SchedulingStatus(ignored_resources=ignored, added_resources=added)
        reason, subject = self._pending_reason()
        status = replace(
            adjustments, pending_reason=reason, subject=storable(subject, _MAX_SUBJECT)
        )
        if self.status.admission_checks and self.state != WorkloadState.ADMITTED:
            status = replace(status, check_messages=self._check_messages(reason))
        annotations = self.annotations
        if self.state in HOLDING_STATES:
            if evicted_at := self.true_since.get("Evicted"):
                status = replace(status, stops_by=self._end_of_grace_period(evicted_at))
            is_elastic = annotations.elastic_job == "true" or annotations.replacement_for
            return replace(status, slice_name=self.metadata.name) if is_elastic else status
        namespace, _, replaced = annotations.replacement_for.partition("/")
        if namespace == self.metadata.namespace:
            status = replace(status, replaces_slice=storable(replaced, _MAX_SUBJECT))
        refusal = self.conditions.get("QuotaReserved")
        if (
            self.state == WorkloadState.PENDING
            and refusal
            and refusal.reason != "PendingEvaluation"
        ):
            return self._with_refusal(status, refusal)
        return status

    def _end_of_grace_period(self, evicted_at: datetime) -> datetime | None:
        """Return when all its pods have had their time to terminate, or None if that is never."""
        pods = (pod_set.template.spec for pod_set in self.spec.pod_sets)
        periods = (pod.termination_grace_period_seconds or _DEFAULT_GRACE_SECONDS for pod in pods)
        with suppress(OverflowError):
            end = evicted_at + timedelta(seconds=max(periods, default=0))
            if end.year < MAXYEAR:  # Later sums must not overflow either.
                return end
        return None

    def _with_refusal(self, status: SchedulingStatus, refusal: Condition) -> SchedulingStatus:
        """Add what Kueue's last message on a pending workload shows."""
        message = refusal.message[: wire.MAX_MESSAGE]
        hint = messages.hint_in(refusal.reason, message)
        # An eviction leaves its own message behind. After an edit, a refusal may no longer hold.
        is_eviction = self.eviction_reason and refusal.message == self.conditions["Evicted"].message
        generation = self.metadata.generation
        is_outdated = (refusal.observed_generation or generation) < generation
        if hint == MessageHint.UNRECOGNISED and is_eviction:
            hint = MessageHint.NOT_TRIED
        elif hint == MessageHint.LIMIT_RANGE:
            pods = (resources_of(pod_set.template.spec) for pod_set in self.spec.pod_sets)
            status = replace(status, invalid_pods=tuple(pods))
        if is_outdated:
            return replace(status, message_hint=_HINTS_AFTER_EDIT.get(hint, hint))
        return replace(
            status,
            message_hint=hint,
            refused_flavors=messages.refused_flavors(message),
            refused_resources=messages.refused_resources(message),
        )

    def _check_messages(self, reason: str) -> dict[str, str]:
        """Return what the admission checks behind that `PendingReason` have said."""
        return {
            storable(check.name, _MAX_SUBJECT): storable(check.message, _MAX_CHECK_MESSAGE)
            for check in self.status.admission_checks
            if check.message and check.state == _CHECK_STATES.get(reason)
        }

    def _pending_reason(self) -> tuple[str, str]:
        """Return the `PendingReason`, if any, with the checks, gates or eviction behind it."""
        if self.state == WorkloadState.ADMITTED:
            return "", ""
        is_deactivated, requeued = self.spec.active is False, self.conditions.get("Requeued")
        why_not_requeued = requeued.reason if requeued and not requeued.holds else ""
        was_rejected = is_deactivated and self.eviction_reason == "DeactivatedDueToAdmissionCheck"
        if was_rejected or self._checks_in("Rejected"):
            return PendingReason.REJECTED, ""
        if self.state == WorkloadState.INACTIVE:
            reason = PendingReason.DEACTIVATED if is_deactivated else PendingReason.NOT_WAITING
            return reason, self.eviction_reason
        if (checks := self._checks_in("Retry")) or why_not_requeued == "AdmissionCheck":
            return PendingReason.RETRY, checks
        if self.state == WorkloadState.RESERVED:
            if checks := self._checks_in("Pending"):
                return PendingReason.CHECKS, checks
            assignments = self.status.admission.pod_set_assignments if self.status.admission else ()
            is_delayed = any(pods.delayed_topology_request == "Pending" for pods in assignments)
            return PendingReason.SECOND_PASS if is_delayed else PendingReason.RESERVED, ""
        if gates := self.annotations.gates:
            return PendingReason.GATED, gates
        if why_not_requeued == "PodsReadyTimeout":
            return PendingReason.BACKOFF, ""
        lacks_pods = "WaitingForReplacementPods" in self.true_since
        if lacks_pods and not self._was_tried_without_pods():
            return PendingReason.LACKS_PODS, ""
        if why_not_requeued in ("Inadmissible", "DRAResourcesUnresolved"):
            return PendingReason.SET_ASIDE, ""
        if why_not_requeued:
            return PendingReason.DRAINED, ""
        return PendingReason.TRIED_WITHOUT_PODS if lacks_pods else "", ""

    def _was_tried_without_pods(self) -> bool:
        """Tell whether Kueue has looked for its flavors since its pods went, as old releases do."""
        refusal, lost_at = (
            self.conditions.get("QuotaReserved"),
            self.true_since["WaitingForReplacementPods"],
        )
        if not (refusal and refusal.message.startswith("couldn't assign flavors")):
            return False
        refused_since = in_utc(refusal.last_transition_time)
        return bool(lost_at and refused_since and lost_at <= refused_since)

    def _checks_in(self, state: str) -> str:
        checks = self.status.admission_checks
        return ", ".join(check.name for check in checks if check.state == state)
