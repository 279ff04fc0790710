"""Lists the kinds that describe a cluster's nodes and pods, and parses them.

These are read and stored once for a cluster, whichever schedulers it has."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from msgspec import Raw, defstruct, json
from msgspec.structs import fields, replace

from dashboard.domain.node_fit import as_scheduler_counts
from dashboard.domain.nodes import UNKNOWN_TIME, NodeRecord, PodRecord
from dashboard.domain.placement import Taint
from dashboard.domain.quantity import ZERO, parse_quantity
from dashboard.domain.records import Record, storable
from dashboard.kube.kinds import NODE, POD, Kind, Name, Time
from dashboard.schedulers.base import Source, Table
from dashboard.schedulers.pod_owners import PodAnnotations, PodMetadata, owners_of
from dashboard.schedulers.pods import Container, PodSpec, ResourceRequirements, pod_requests
from dashboard.schedulers.submitters import first_name
from dashboard.schedulers.wire import (
    MAX_MESSAGE,
    Condition,
    Metadata,
    Priority,
    Quantity,
    Wire,
    find_condition,
    in_utc,
    parse_amounts,
)

_RESIZE_PENDING = "PodResizePending"

NODE_SOURCE = Source(
    NODE,
    Table.NODES,
    "capacity, and whether a pod can find a node",
    is_quiet=True,
    is_optional_in_dumps=True,
)
POD_SOURCE = Source(
    POD,
    Table.PODS,
    "what is free on each node, and which jobs' pods have no node",
    is_quiet=True,
    is_optional_in_dumps=True,
)


class _NodeMetadata(Metadata, frozen=True):
    labels: dict[str, str] | None = None


class _NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class _NodeCondition(Wire, frozen=True):
    type: str
    status: str


class _NodeStatus(Wire, frozen=True):
    allocatable: dict[str, Quantity] = {}
    capacity: dict[str, Quantity] = {}
    conditions: tuple[_NodeCondition, ...] | None = None


class _Node(Wire, frozen=True):
    metadata: _NodeMetadata
    spec: _NodeSpec | None = None
    status: _NodeStatus | None = None


def parse_node(raw: bytes | Raw) -> NodeRecord:
    node = json.decode(raw, type=_Node)
    spec, status = node.spec or _NodeSpec(), node.status or _NodeStatus()
    # The API server gives a node that states no allocatable amounts those of its capacity.
    amounts = parse_amounts(status.allocatable or status.capacity)
    allocatable = {name: amount for name, amount in amounts.items() if amount >= 0}
    unhealthy = {
        name: amount - allocatable.get(name, ZERO)
        for name, amount in parse_amounts(status.capacity).items()
        if "/" in name and amount > allocatable.get(name, ZERO)
    }
    readiness = (entry.status for entry in status.conditions or () if entry.type == "Ready")
    return NodeRecord(
        node.metadata.name,
        allocatable,
        node.metadata.labels or {},
        spec.taints or (),
        is_ready=next(readiness, "True") == "True",
        is_cordoned=spec.unschedulable,
        unhealthy=unhealthy,
    )


class _NamedContainer(Container, frozen=True):
    name: str = ""


class _BoundPodSpec(PodSpec, frozen=True):
    containers: tuple[_NamedContainer, ...] = ()
    init_containers: tuple[_NamedContainer, ...] = ()
    node_name: Name = ""
    scheduler_name: str = ""
    priority: Priority | None = None


class _ResourceStatus(Wire, frozen=True):
    """Holds what the kubelet has granted a container, or a pod as a whole."""

    name: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: dict[str, Quantity] | None = None


class _ContainerTimes(Wire, frozen=True):
    started_at: Time | None = None
    finished_at: Time | None = None


class _TimesByState(Wire, frozen=True):
    running: _ContainerTimes | None = None
    terminated: _ContainerTimes | None = None


class _TimedContainerStatus(_ResourceStatus, frozen=True):
    state: _TimesByState | None = None


class _PodStatus(_ResourceStatus, frozen=True):
    phase: Name = "Pending"
    start_time: Time | None = None
    conditions: tuple[Condition, ...] | None = None
    container_statuses: tuple[_TimedContainerStatus, ...] | None = None
    init_container_statuses: tuple[_ResourceStatus, ...] | None = None


class _Pod(Wire, frozen=True):
    metadata: PodMetadata
    spec: _BoundPodSpec = _BoundPodSpec()
    status: _PodStatus | None = None


class _PodDecoder:
    """Decodes a pod together with the annotations that may name its submitter, in one pass."""

    def __init__(self, submitter_keys: tuple[str, ...]) -> None:
        known = {field.encode_name: field.name for field in fields(PodAnnotations)}
        added = {
            f"key_{number}": key for number, key in enumerate(submitter_keys) if key not in known
        }
        new_fields = [(name, Any, None) for name in added]
        annotations: Any = defstruct("Keys", new_fields, bases=(PodAnnotations,), rename=added)
        metadata = defstruct(
            "Meta", [("annotations", annotations | None, None)], bases=(PodMetadata,)
        )
        pod: Any = defstruct("Pod", [("metadata", metadata)], bases=(_Pod,))
        self.decode: Callable[[bytes | Raw], _Pod] = json.Decoder(pod).decode
        self._keys = submitter_keys
        self._field_names = [
            known.get(key, f"key_{number}") for number, key in enumerate(submitter_keys)
        ]

    def submitter_of(self, pod: PodMetadata) -> tuple[str, str]:
        """Return the submitter that a decoded pod names, and the key under which it does."""
        mappings = []
        if pod.annotations:
            mappings.append([getattr(pod.annotations, name) for name in self._field_names])
        if pod.labels:
            mappings.append(list(map(pod.labels.get, self._keys)))
        return first_name(self._keys, list(filter(any, mappings)))


_pod_decoder = lru_cache(maxsize=8)(_PodDecoder)


def parse_pod(raw: bytes | Raw, submitter_keys: tuple[str, ...] = ()) -> PodRecord:
    decoder = _pod_decoder(submitter_keys)
    pod = decoder.decode(raw)
    metadata, status = pod.metadata, pod.status or _PodStatus()
    owners = owners_of(metadata, pod.spec.scheduler_name)
    # A pod that can have no workload, such as a DaemonSet's, needs no submitter.
    submitter, submitter_key = decoder.submitter_of(metadata) if owners else ("", "")
    ready = find_condition(status.conditions or (), "Ready")
    scheduled = find_condition(status.conditions or (), "PodScheduled")
    is_refused = scheduled and scheduled.reason == "Unschedulable" and not pod.spec.node_name
    refusal = scheduled if is_refused else None
    bound_at, started_at, stopped_at, released_at = _times_of(pod, status, scheduled, ready)
    return PodRecord(
        metadata.namespace,
        metadata.name,
        pod.spec.node_name,
        _requests_of(pod.spec, status),
        status.phase,
        is_ready=bool(ready and ready.holds),
        is_terminating=metadata.deletion_timestamp is not None,
        owners=owners,
        pod_set=metadata.pod_set,
        refusal=storable(refusal.message or refusal.reason, MAX_MESSAGE) if refusal else "",
        refused_at=in_utc(refusal.last_transition_time) if refusal else None,
        created_at=in_utc(metadata.creation_timestamp),
        priority=pod.spec.priority or 0,
        is_preemptable=metadata.is_preemptable,
        bound_at=bound_at,
        started_at=started_at,
        stopped_at=stopped_at,
        released_at=released_at,
        submitter=submitter,
        submitter_key=submitter_key,
    )


def _times_of(
    pod: _Pod, status: _PodStatus, scheduled: Condition | None, ready: Condition | None
) -> tuple[int | None, int | None, int | None, int | None]:
    """Return when the pod was bound, started, stopped and released, as `PodRecord` has them."""
    metadata, bound_at, started_at, stopped_at = pod.metadata, None, None, None
    ready_changed_at = ready.last_transition_time if ready else None
    if pod.spec.node_name:
        scheduled_at = scheduled.last_transition_time if scheduled and scheduled.holds else None
        bound_at = _seconds(scheduled_at or status.start_time)
    if status.phase == "Running" and ready and ready.holds and not metadata.deletion_timestamp:
        return bound_at, _seconds(ready_changed_at or status.start_time), None, None
    states = (container.state for container in status.container_statuses or ())
    containers = [
        times for state in states if state and (times := state.running or state.terminated)
    ]
    # The kubelet gives a container that never started the time 0.
    starts = [start for times in containers if (start := _seconds(times.started_at))]
    ends = []
    if status.phase in ("Succeeded", "Failed", "Unknown"):
        finished_at = max((_seconds(times.finished_at) for times in containers), default=0)
        ends.append(finished_at or _seconds(ready_changed_at))
    if metadata.deletion_timestamp:  # That is the end of its grace period.
        grace_period = max(0, metadata.deletion_grace_period_seconds or 0)
        ends.append(max(UNKNOWN_TIME, _seconds(metadata.deletion_timestamp) - grace_period))
    released_at = min(filter(None, ends), default=UNKNOWN_TIME) if ends else None
    if status.phase == "Running" and ready and ready.holds:
        started_at = _seconds(ready_changed_at or status.start_time)
    elif starts and status.phase != "Pending":
        started_at = min(starts)
    elif status.phase == "Succeeded" or (status.phase == "Running" and not ready):
        started_at = _seconds(status.start_time)
    if started_at is not None:
        stopped_at = released_at
        if status.phase == "Running" and ready and not ready.holds:
            stopped_at = min(_seconds(ready_changed_at), released_at or _seconds(ready_changed_at))
    return bound_at, started_at, stopped_at, released_at


def _seconds(time: datetime | None) -> int:
    return max(UNKNOWN_TIME, int(time.timestamp())) if time else UNKNOWN_TIME


def _requests_of(spec: _BoundPodSpec, status: _PodStatus) -> dict[str, Decimal]:
    """Return what the scheduler counts for a pod. Pods of one size share the sum."""
    sizes = _BoundPodSpec(spec.containers, spec.init_containers, spec.resources, spec.overhead)
    resize = find_condition(status.conditions or (), _RESIZE_PENDING)
    containers = tuple(replace(entry, state=None) for entry in status.container_statuses or ())
    granted = replace(
        status,
        start_time=None,
        conditions=(resize,) if resize else (),
        container_statuses=containers,
    )
    return _add_up(json.encode((sizes, granted)))


@lru_cache(maxsize=256)
def _add_up(sizes: bytes) -> dict[str, Decimal]:
    spec, status = json.decode(sizes, type=tuple[_BoundPodSpec, _PodStatus])
    return dict(sorted(as_scheduler_counts(pod_requests(_as_resized(spec, status))).items()))


def _as_resized(spec: _BoundPodSpec, status: _PodStatus) -> _BoundPodSpec:
    """Return the spec with what the scheduler counts while a pod is resized in place.

    That is the larger of what it asks for and what it has, unless it can never get the former."""
    statuses = *(status.container_statuses or ()), *(status.init_container_statuses or ())
    granted = {entry.name: entry for entry in statuses}
    if not any(entry.resources for entry in (status, *statuses)):
        return spec
    resize = find_condition(status.conditions or (), _RESIZE_PENDING)
    is_infeasible = bool(resize and resize.reason == "Infeasible")

    def counted(asked: ResourceRequirements, has: _ResourceStatus | None) -> ResourceRequirements:
        if not (has and has.resources):
            return asked
        sizes = [has.resources.requests, has.allocated_resources or {}]
        if not is_infeasible:
            sizes.append(asked.limits | asked.requests)
        most = {
            name: max((size[name] for size in sizes if name in size), key=parse_quantity)
            for name in set().union(*sizes)
        }
        return ResourceRequirements(most)

    def resized(container: _NamedContainer) -> _NamedContainer:
        return replace(
            container, resources=counted(container.resources, granted.get(container.name))
        )

    return replace(
        spec,
        containers=tuple(map(resized, spec.containers)),
        init_containers=tuple(
            resized(container) if container.restart_policy == "Always" else container
            for container in spec.init_containers
        ),
        resources=counted(spec.resources, status) if spec.resources.requests else spec.resources,
    )


PARSERS: dict[Kind, Callable[[bytes | Raw], Record]] = {NODE: parse_node, POD: parse_pod}
