"""Defines nodes and pods, which are the same under every scheduler."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, TypeVar

from msgspec import Struct, field, json
from msgspec.structs import replace

from dashboard.domain.placement import Placement, Taint
from dashboard.domain.quantity import ZERO, add_up

T = TypeVar("T")

PODS = "pods"  # A node offers this resource, and each pod takes one of it.
# Among a node's `uncounted`, this stands for each extended resource that no node lists.
ANY_EXTENDED_RESOURCE = "*"
# Volcano's quotas and Kubernetes' implicit extended resources name a DeviceClass after these.
_DEVICE_CLASS_PREFIXES = ("deviceclass/", "deviceclass.resource.kubernetes.io/")
HOSTNAME = "kubernetes.io/hostname"
UNKNOWN_TIME = 0  # Among a pod's times, this says that it has happened, but not when.
# Kubernetes adds these taints within seconds. Until then, we assume them.
_CORDONED = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_NOT_READY = Taint("node.kubernetes.io/not-ready", "", "NoSchedule")
_UNREACHABLE_KEY = "node.kubernetes.io/unreachable"
# The API server gives every pod a toleration of these for five minutes.
_ALWAYS_TOLERATED = Taint(_NOT_READY.key, "", "NoExecute"), Taint(_UNREACHABLE_KEY, "", "NoExecute")
_MAX_SELECTIONS = 500  # Each cache starts afresh at this size.


class NodeState(StrEnum):
    READY = "ready"
    CORDONED = "cordoned"
    NOT_READY = "not-ready"


class NodeRecord(Struct, frozen=True, omit_defaults=True):
    name: str
    allocatable: dict[str, Decimal] = field(default_factory=dict, name="facts")
    labels: dict[str, str] | None = None  # Only a record of an earlier release can lack them.
    taints: tuple[Taint, ...] = ()
    is_ready: bool = True
    is_cordoned: bool = False
    # These devices are in its capacity but not allocatable, because their plugin reports a fault.
    unhealthy: dict[str, Decimal] = {}
    dra_devices: dict[str, Decimal] = {}  # This part of `allocatable` is from ResourceSlices.
    uncounted: tuple[str, ...] = ()  # DRA may supply more of these than `allocatable` says.

    def with_devices(
        self, devices: Mapping[str, Decimal], uncounted: Iterable[str]
    ) -> "NodeRecord":
        """Add DRA's devices, except those that a device plugin offers under the same name."""
        added = {name: count for name, count in devices.items() if not self.allocatable.get(name)}
        names = tuple(sorted(uncounted))
        return replace(
            self, allocatable=self.allocatable | added, dra_devices=added, uncounted=names
        )

    def without_devices(self) -> "NodeRecord":
        """Return the node as its own object describes it."""
        own = {
            name: size for name, size in self.allocatable.items() if name not in self.dra_devices
        }
        return replace(self, allocatable=own, dra_devices={}, uncounted=())

    @property
    def state(self) -> NodeState:
        if not self.is_ready:
            return NodeState.NOT_READY
        return NodeState.CORDONED if self.is_cordoned else NodeState.READY

    @property
    def repelling_taints(self) -> list[Taint]:
        """Return the taints that a new pod must tolerate, with those that its state implies."""
        taints = [taint for taint in self.taints if taint.repels and taint not in _ALWAYS_TOLERATED]
        keys = {taint.key for taint in taints}
        if self.is_cordoned and _CORDONED.key not in keys:
            taints.append(_CORDONED)
        if not self.is_ready and keys.isdisjoint([_NOT_READY.key, _UNREACHABLE_KEY]):
            taints.append(_NOT_READY)
        return taints

    def is_selected_by(self, placement: Placement) -> bool:
        return self.labels is None or placement.selects(self.labels, self.name)

    def untolerated_taints(self, placement: Placement) -> list[Taint]:
        return [taint for taint in self.repelling_taints if not placement.tolerates(taint)]


class NodeUsage(Struct, frozen=True, omit_defaults=True, gc=False):
    """Sums the requests of the unfinished pods on a node. `pods` is their number."""

    requested: dict[str, Decimal] = {}
    outside_queues: dict[str, Decimal] = {}  # This part of it is from pods of no workload.


class NodeInfo(Struct, frozen=True, gc=False):
    """Describes a node with what runs on it."""

    record: NodeRecord
    usage: NodeUsage = NodeUsage()  # It is empty while pods are unknown.

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def free(self) -> dict[str, Decimal]:
        requested = self.usage.requested
        return {
            name: max(ZERO, amount - requested.get(name, ZERO))
            for name, amount in self.record.allocatable.items()
        }


class NodeShape(NamedTuple):
    """Stands for a number of nodes that differ only in their names, labels and pods."""

    record: NodeRecord
    number: int


class NodeTotals(NamedTuple):
    """Holds sums over all of a cluster's nodes."""

    requested: dict[str, Decimal]  # By all pods, whoever has scheduled them.
    free: dict[str, Decimal]  # On the nodes that are ready and not cordoned.
    not_ready: dict[str, Decimal]  # What the nodes offer that are not ready.


class PodRecord(Struct, frozen=True, gc=False):
    """Holds the little that we keep of a pod."""

    namespace: str
    name: str
    node: str  # It is empty until the pod is bound.
    requests: dict[str, Decimal]
    phase: str
    is_ready: bool = False
    is_terminating: bool = False
    # These name what may be its workload, the surest first. See `schedulers/pod_owners.py`.
    owners: str = ""
    pod_set: str = ""  # The name of its pod set or task, if it has that label.
    refusal: str = ""  # This is why the scheduler has found no node for it.
    refused_at: datetime | None = None
    created_at: datetime | None = None
    priority: int = 0
    is_preemptable: bool = True  # It can opt out of Volcano's preemption.
    workload_uid: str = ""  # Storing finds it from `owners`.
    second_workload_uid: str = ""  # It has this too if both schedulers queue it.
    # These are in Unix seconds, and None until it happens.
    bound_at: int | None = None
    started_at: int | None = None  # It became ready or, if it no longer is, its containers started.
    stopped_at: int | None = None  # It ceased to be ready, or was released.
    released_at: int | None = None  # It ended or was deleted, and so no queue is charged for it.
    submitter: str = ""  # Its workload takes this if it names none itself.
    submitter_key: str = ""  # This is the one of the configured keys under which the pod has it.

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


ReadPods = Callable[[Collection[str] | None], Sequence[PodRecord]]


class ClusterNodes:
    """Gives a cluster's nodes and pods, which are read only if something asks for them.

    It is false while the nodes are unknown. A cluster with no node at all counts as unknown too,
    since a control plane without nodes is used for trials, and as a MultiKueue manager."""

    def __init__(
        self,
        read_nodes: Callable[[], Sequence[NodeInfo]] = tuple,
        read_pods: ReadPods | None = None,
        read_unbound_pods: Callable[[], Sequence[PodRecord]] = tuple,
    ) -> None:
        """Without `read_pods`, the pods are unknown."""
        self._read_nodes, self._read_pods = read_nodes, read_pods
        self._read_unbound_pods = read_unbound_pods
        self._selections: dict[bytes, list[NodeInfo]] = {}
        self._shapes: dict[bytes, list[NodeShape]] = {}
        self._open: dict[bytes, list[NodeInfo]] = {}

    @classmethod
    def of(cls, records: Sequence[NodeRecord]) -> "ClusterNodes":
        """Return these nodes, with unknown pods."""
        return cls(lambda: [NodeInfo(record) for record in records])

    def __bool__(self) -> bool:
        return bool(self.all)

    @cached_property
    def all(self) -> Sequence[NodeInfo]:
        return sorted(self._read_nodes(), key=lambda node: node.name)

    @cached_property
    def by_name(self) -> Mapping[str, NodeInfo]:
        return {node.name: node for node in self.all}

    @property
    def knows_pods(self) -> bool:
        return self._read_pods is not None

    @cached_property
    def totals(self) -> NodeTotals | None:
        """Return the sums over all nodes, or None unless both nodes and pods are known."""
        if not (self.knows_pods and self):
            return None
        return NodeTotals(
            add_up(node.usage.requested for node in self.all),
            add_up(node.free for node in self.all if node.record.state == NodeState.READY),
            add_up(node.record.allocatable for node in self.all if not node.record.is_ready),
        )

    def pods(self, workload_uids: Collection[str] | None = None) -> Sequence[PodRecord]:
        """Read the unfinished pods of these workloads or, with None, of every workload."""
        return self._read_pods(workload_uids) if self._read_pods else ()

    @cached_property
    def unbound_pods(self) -> Sequence[PodRecord]:
        """Return the pods of workloads that have no node yet."""
        return self._read_unbound_pods() if self.knows_pods else ()

    def is_countable(self, resource: str) -> bool:
        """Tell whether nodes have no more of a resource than they list. DRA may supply more."""
        listed, uncounted = self._listed_and_uncounted
        if resource in uncounted:
            return False
        if resource in listed or "/" not in resource:
            return True
        names_a_class = any(prefix in resource for prefix in _DEVICE_CLASS_PREFIXES)
        return not (names_a_class or ANY_EXTENDED_RESOURCE in uncounted)

    def countable(self, requests: Mapping[str, Decimal]) -> dict[str, Decimal]:
        """Return those of a pod's requests that can be held against what nodes list."""
        return {name: amount for name, amount in requests.items() if self.is_countable(name)}

    @cached_property
    def _listed_and_uncounted(self) -> tuple[set[str], set[str]]:
        listed = {name for node in self.all for name in node.record.allocatable}
        uncounted = {name for node in self.all for name in node.record.uncounted}
        # If pods run with a device that no node lists, then DRA has supplied it.
        in_use = {name for node in self.all for name in node.usage.requested if "/" in name}
        return listed, uncounted | (in_use - listed)

    def selected_by(self, placement: Placement) -> Sequence[NodeInfo]:
        """Return the nodes that a pod's selector and affinity allow, whatever their taints."""
        selected = (node for node in self.all if node.record.is_selected_by(placement))
        return _cached(self._selections, placement.selection_key, selected)

    def shapes(self, placement: Placement) -> Sequence[NodeShape]:
        """Return the same nodes, with all that are alike as one entry."""
        shapes = _shapes_of(self.selected_by(placement))
        return _cached(self._shapes, placement.selection_key, shapes)

    def open_to(self, placement: Placement) -> Sequence[NodeInfo]:
        """Return the nodes on which such a pod may be placed now, if they have room."""
        tolerated = _tolerated(self.selected_by(placement), placement)
        return _cached(self._open, json.encode(placement, order="sorted"), tolerated)


def _cached(cache: dict[bytes, list[T]], key: bytes, items: Iterator[T]) -> list[T]:
    """Return the list that is kept under the key. Only if there is none are the items read."""
    if (kept := cache.get(key)) is None:
        if len(cache) >= _MAX_SELECTIONS:
            cache.clear()
        kept = cache[key] = list(items)
    return kept


def _shapes_of(nodes: Iterable[NodeInfo]) -> Iterator[NodeShape]:
    alike: dict[bytes, list[NodeRecord]] = {}
    for node in nodes:
        record = node.record
        shape = record.allocatable, record.unhealthy, record.taints, record.state
        alike.setdefault(json.encode(shape), []).append(record)
    for records in alike.values():
        yield NodeShape(records[0], len(records))


def _tolerated(nodes: Iterable[NodeInfo], placement: Placement) -> Iterator[NodeInfo]:
    """Yield the nodes whose taints a pod tolerates. Most nodes have the same ones."""
    verdicts: dict[tuple[tuple[Taint, ...], bool, bool], bool] = {}
    for node in nodes:
        record = node.record
        if (key := (record.taints, record.is_ready, record.is_cordoned)) not in verdicts:
            verdicts[key] = not record.untolerated_taints(placement)
        if verdicts[key]:
            yield node
