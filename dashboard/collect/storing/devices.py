"""Stores DRA's slices, claims and classes, and counts their devices for each node."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from dashboard.collect.bulk import batched, upsert
from dashboard.collect.readings import Parsed, Reading
from dashboard.domain.devices import (
    ClaimRecord,
    DeviceClassRecord,
    DeviceNaming,
    DeviceRecord,
    NodeDevices,
    SliceRecord,
    count_devices,
)
from dashboard.domain.nodes import ANY_EXTENDED_RESOURCE
from dashboard.domain.records import UnparsedObject
from dashboard.kube.kinds import DEVICE_CLASS, POD, RESOURCE_CLAIM, RESOURCE_SLICE, Kind
from dashboard.models import Cluster, DeviceObject, KindState
from dashboard.schedulers.base import Scheduler

_Name = tuple[str, str]  # A namespace and a name.


class DeviceStore:
    """Holds a cluster's DRA objects during one poll. The schedulers' setups are stored first."""

    def __init__(self, cluster: Cluster, schedulers: Collection[Scheduler]) -> None:
        self._cluster, self._schedulers = cluster, schedulers
        self._rows = DeviceObject.objects.filter(cluster=cluster)
        self.changed_nodes: set[str] = set()  # The devices of these, or their use, may differ.
        self.affects_all_nodes = False

    def store(self, reading: Reading) -> None:
        """Write the objects that differ. An unparsable one keeps its last readable state."""
        changes, kind = reading.changes, reading.source.kind
        rows, pools = self._rows.filter(kind=kind.name), set()
        gone = set(map(_name_of, changes.gone))
        if changes.complete:
            gone.update(rows.values_list("namespace", "name"))
        gone.difference_update(map(_name_of, changes.present))
        for records in batched(changes.present):
            readable = (record for record in records if not isinstance(record, UnparsedObject))
            pools |= self._replace(kind, {_name_of(record): record for record in readable})
        for names in batched(gone):
            pools |= self._replace(kind, dict.fromkeys(names))
        for batch in batched(pools):
            slices = self._rows.filter(kind=RESOURCE_SLICE.name, pool__in=batch).exclude(node="")
            self.changed_nodes.update(slices.values_list("node", flat=True))

    def _replace(self, kind: Kind, records: Mapping[_Name, Any]) -> set[str]:
        """Store the records, of which None deletes one. Return the pools that have changed."""
        rows = self._rows.filter(kind=kind.name, name__in={name for _, name in records})
        stored = [row for row in rows if (row.namespace, row.name) in records]
        outdated = [row for row in stored if row.record != records[row.namespace, row.name]]
        unchanged = {(row.namespace, row.name) for row in set(stored).difference(outdated)}
        new = [
            DeviceObject(namespace=namespace, name=name, pool=pool, node=node, record=record)
            for (namespace, name), record in records.items()
            if record and (namespace, name) not in unchanged
            for pool, node in _pools_and_nodes(record)
        ]
        if outdated:
            DeviceObject.objects.filter(pk__in=[row.pk for row in outdated]).delete()
        shared = {"cluster_id": self._cluster.pk, "kind": kind.name}
        own = "namespace", "name", "pool", "node", "record"
        upsert(DeviceObject, (shared | {name: getattr(row, name) for name in own} for row in new))
        for row in (*outdated, *new):
            if row.node:
                self.changed_nodes.add(row.node)
            elif kind != RESOURCE_CLAIM:
                self.affects_all_nodes = True
        return {row.pool for row in (*outdated, *new)}

    def on_nodes(self, nodes: Collection[str]) -> dict[str, NodeDevices]:
        """Count the devices of those of these nodes that have any. They are one batch at most."""
        if not (nodes and self._can_count):
            return {}
        pools_by_node, slices, claims = defaultdict(set), defaultdict(list), defaultdict(list)
        own_slices = self._rows.filter(node__in=nodes)
        rows = self._rows.filter(pool__in=own_slices.values("pool")).order_by("namespace", "name")
        for pool, record in rows.values_list("pool", "record"):
            if isinstance(record, ClaimRecord):
                claims[pool].append(record)
            elif isinstance(record, SliceRecord):
                slices[pool].append(record)
                pools_by_node[record.node].add(pool)
        return {
            node: count_devices(
                node, ((slices[pool], claims[pool]) for pool in sorted(pools)), self._naming
            )
            for node in nodes
            if (pools := pools_by_node.get(node))
        }

    @cached_property
    def uncounted_resources(self) -> set[str]:
        """Return the resources that DRA may supply to any node, beyond what can be counted."""
        names = self._naming.inexact if self._can_count else set(self._naming.in_use)
        for record in self._records(RESOURCE_SLICE, node="") if self._can_count else ():
            for device in record.devices:
                names |= self._naming.names_of(record.driver, device)
        classes = self._state(DEVICE_CLASS)
        may_use_dra = classes.refused_since or self._state(RESOURCE_SLICE).is_usable
        if may_use_dra and not classes.is_usable:
            names.add(ANY_EXTENDED_RESOURCE)
        return names

    @property
    def _can_count(self) -> bool:
        """Tell whether the devices are known, and their use too unless all use is unknown."""
        knows_use = self._state(RESOURCE_CLAIM).is_usable or not self._state(POD).is_usable
        return self._state(RESOURCE_SLICE).is_usable and knows_use

    @cached_property
    def _naming(self) -> DeviceNaming:
        classes: list[DeviceClassRecord] | None = None
        if self._state(DEVICE_CLASS).is_usable:
            classes = list(self._records(DEVICE_CLASS))
        quota_names = [
            scheduler.quota_names_of_devices(self._cluster.setups[scheduler.name], classes or ())
            for scheduler in self._schedulers
        ]
        return DeviceNaming(classes, quota_names)

    def _records(self, kind: Kind, **columns: str) -> Iterable[Any]:
        return self._rows.filter(kind=kind.name, **columns).values_list("record", flat=True)

    def _state(self, kind: Kind) -> KindState:
        return self._cluster.shared_kind_state(kind)


def _name_of(record: Parsed) -> _Name:
    return getattr(record, "namespace", ""), record.name


def _pools_and_nodes(record: DeviceRecord) -> Iterator[tuple[str, str]]:
    """Yield these columns of each row of a record. A claim that has no devices has no row."""
    if isinstance(record, ClaimRecord):
        yield from ((pool, "") for pool in record.devices)
    else:
        yield (record.pool, record.node) if isinstance(record, SliceRecord) else ("", "")
