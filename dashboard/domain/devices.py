"""Counts the devices that dynamic resource allocation (DRA) publishes for a node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct

from dashboard.domain.quantity import ZERO, add_into

AttributeValue = str | int | bool
DRIVER = "driver"  # A selector compares this like an attribute. Those all have a slash.


class DeviceClassRecord(Struct, frozen=True, omit_defaults=True, tag="class"):
    name: str
    # Its selectors require these values. This is None if they use more of CEL than we read.
    required: tuple[tuple[str, AttributeValue], ...] | None = ()
    extended_resource: str = ""


class Device(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    attributes: dict[str, AttributeValue] = {}  # By DOMAIN/NAME.
    # A partition takes these counters from the others of its hardware. They are by SET/COUNTER.
    consumes: dict[str, Decimal] = {}
    is_shareable: bool = False  # Several claims can each have a part of it.


class SliceRecord(Struct, frozen=True, omit_defaults=True, tag="slice"):
    name: str
    driver: str
    pool: str  # DRIVER/POOL
    node: str = ""  # It is empty if the devices are not tied to one node.
    generation: int = 0
    slices_in_pool: int = 1
    devices: tuple[Device, ...] = ()
    counters: dict[str, Decimal] = {}


class ClaimRecord(Struct, frozen=True, omit_defaults=True, tag="claim"):
    namespace: str
    name: str
    devices: dict[str, tuple[str, ...]] = {}  # It is allocated these, by DRIVER/POOL.
    pods: tuple[str, ...] = ()  # It is reserved for the pods of these names.


DeviceRecord = DeviceClassRecord | SliceRecord | ClaimRecord


class QuotaNames(NamedTuple):
    """Says under which resource names a scheduler's quota has the devices of each DeviceClass."""

    by_class: Mapping[str, str]
    measured: Collection[str] = ()  # It charges these classes by size, and not by number.


class DeviceNaming:
    """Gives each device the names of the resources that it counts as."""

    def __init__(
        self, classes: Sequence[DeviceClassRecord] | None, quota_names: Sequence[QuotaNames]
    ) -> None:
        """`classes` is None if they are unknown. The first scheduler's name for a class counts."""
        self._classes = classes
        self._names: dict[str, str] = {}
        # Pods and quotas may use these names for devices.
        self.in_use = {name for names in quota_names for name in names.by_class.values()}
        for names in reversed(quota_names):
            self._names |= {
                device_class: name
                for device_class, name in names.by_class.items()
                if device_class not in names.measured
            }
        for record in classes or ():
            self._names.setdefault(record.name, record.extended_resource or record.name)
            self.in_use.update(filter(None, [record.extended_resource]))

    @property
    def inexact(self) -> set[str]:
        """Return the names in use under which devices may exist that `names_of` misses."""
        exact, unread = set[str](), set[str]()
        for record in self._classes or ():
            (unread if record.required is None else exact).add(self._names[record.name])
        return self.in_use - (exact - unread)

    def names_of(self, driver: str, device: Device) -> set[str]:
        if self._classes is None:  # A driver's main class usually has the driver's name.
            return {self._names.get(driver, driver)}
        values = device.attributes | {DRIVER: driver}
        names = {
            self._names[record.name]
            for record in self._classes
            if record.required is not None
            and all(values.get(key) == value for key, value in record.required)
        }
        return names or {driver}


class NodeDevices(NamedTuple):
    """Holds the number of a node's devices, by the name of the resource that they count as."""

    installed: dict[str, Decimal]
    taken: dict[str, Decimal]  # These are allocated, or overlap with one that is.
    by_claim: list[tuple[ClaimRecord, dict[str, Decimal]]]
    inexact: set[str]  # More pods may get one of these than the numbers say.


def count_devices(
    node: str,
    pools: Iterable[tuple[Sequence[SliceRecord], Sequence[ClaimRecord]]],
    naming: DeviceNaming,
) -> NodeDevices:
    """Count a node's devices. Each of its pools comes with all its slices, and with its claims."""
    counted = NodeDevices({}, {}, [], set())
    for slices, claims in pools:
        _count_pool(counted, node, slices, claims, naming)
    return counted


def _count_pool(
    counted: NodeDevices,
    node: str,
    slices: Sequence[SliceRecord],
    claims: Sequence[ClaimRecord],
    naming: DeviceNaming,
) -> None:
    newest = max(slices, key=lambda record: record.generation)
    current = [record for record in slices if record.generation == newest.generation]
    counters = {name: amount for record in current for name, amount in record.counters.items()}
    own_slices = (record for record in current if record.node == node)
    devices = {device.name: device for record in own_slices for device in record.devices}
    names = {name: naming.names_of(newest.driver, device) for name, device in devices.items()}
    allocated: set[str] = set()
    for claim in claims:
        its_devices = (devices.keys() & claim.devices[newest.pool]) - allocated
        allocated |= its_devices
        if counts := Counter(name for device in its_devices for name in names[device]):
            counted.by_claim.append((claim, {name: Decimal(counts[name]) for name in counts}))
    counters_left = dict(counters)
    for name in allocated:
        _consume(counters_left, devices[name])
    by_resource = defaultdict(list)
    for device in devices.values():
        for name in names[device.name]:
            by_resource[name].append(device)
    for name, alike in by_resource.items():
        unallocated = [device for device in alike if device.name not in allocated]
        free = _most_at_once(unallocated, counters_left)
        installed = max(_most_at_once(alike, counters), free + len(alike) - len(unallocated))
        add_into(counted.installed, {name: Decimal(installed)})
        add_into(counted.taken, {name: Decimal(installed - free)})
        is_whole = len(current) >= newest.slices_in_pool
        if not is_whole or any(device.consumes or device.is_shareable for device in alike):
            counted.inexact.add(name)


def _most_at_once(devices: Sequence[Device], counters: Mapping[str, Decimal]) -> int:
    """Count the devices that can be allocated together, if the smallest partitions go first."""
    left, count = dict(counters), 0
    for device in sorted(devices, key=lambda device: sum(device.consumes.values(), ZERO)):
        if all(amount <= left.get(name, ZERO) for name, amount in device.consumes.items()):
            _consume(left, device)
            count += 1
    return count


def _consume(counters: dict[str, Decimal], device: Device) -> None:
    add_into(counters, {name: -amount for name, amount in device.consumes.items()})
