"""Lists the kinds in which dynamic resource allocation (DRA) publishes devices, and parses them."""

import re
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal

from msgspec import Raw, field, json

from dashboard.domain.devices import (
    DRIVER,
    AttributeValue,
    ClaimRecord,
    Device,
    DeviceClassRecord,
    SliceRecord,
)
from dashboard.domain.quantity import parse_quantity
from dashboard.domain.records import Record
from dashboard.kube.kinds import DEVICE_CLASS, RESOURCE_CLAIM, RESOURCE_SLICE, Kind, Name
from dashboard.schedulers.base import Source, Table
from dashboard.schedulers.wire import Metadata, Quantity, Wire

_LOSSES = {
    RESOURCE_SLICE: "the devices that DRA publishes for each node",
    RESOURCE_CLAIM: "which of DRA's devices are in use",
    DEVICE_CLASS: "the resource names of DRA's devices",
}
SOURCES = tuple(
    Source(kind, Table.DEVICES, loss, is_quiet=True, is_optional_in_dumps=True)
    for kind, loss in _LOSSES.items()
)

# Drivers write their classes in this small part of CEL: such comparisons, joined by `&&`.
_COMPARISON = re.compile(
    r"""device\.(?: driver | attributes\[['"](?P<domain>[^'"]+)['"]\]
                             (?: \.(?P<field>\w+) | \[['"](?P<key>\w+)['"]\] ) )
        \s*==\s* (?: ['"](?P<text>[^'"\\]*)['"] | (?P<literal>true|false|0|[1-9][0-9]{0,17}) )""",
    re.VERBOSE,
)


class _Cel(Wire, frozen=True):
    expression: str = ""


class _Selector(Wire, frozen=True):
    cel: _Cel = _Cel()


class _DeviceClassSpec(Wire, frozen=True):
    selectors: tuple[_Selector, ...] | None = None
    extended_resource_name: Name | None = None


class _DeviceClass(Wire, frozen=True):
    metadata: Metadata
    spec: _DeviceClassSpec | None = None


def parse_device_class(raw: bytes | Raw) -> DeviceClassRecord:
    device_class = json.decode(raw, type=_DeviceClass)
    spec = device_class.spec or _DeviceClassSpec()
    expressions = (selector.cel.expression for selector in spec.selectors or ())
    terms = [_required_value(term) for text in expressions for term in text.split("&&")]
    required = tuple(filter(None, terms)) if all(terms) else None
    extended_resource = spec.extended_resource_name or ""
    return DeviceClassRecord(device_class.metadata.name, required, extended_resource)


def _required_value(term: str) -> tuple[str, AttributeValue] | None:
    """Return what a term compares and with which value, or None if it is no plain comparison."""
    if not (match := _COMPARISON.fullmatch(term.strip())):
        return None
    key = f"{match['domain']}/{match['field'] or match['key']}" if match["domain"] else DRIVER
    return key, json.decode(match["literal"]) if match["literal"] else match["text"]


class _Attribute(Wire, frozen=True):
    string: str | None = None
    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")


class _Counter(Wire, frozen=True):
    value: Quantity = 0


class _Counters(Wire, frozen=True):
    name: str = ""  # A slice defines a set of counters under this name,
    counter_set: str = ""  # and a device that consumes from it has the name here.
    counters: dict[str, _Counter] | None = None


class _DeviceFields(Wire, frozen=True):
    attributes: dict[str, _Attribute] | None = None
    consumes_counters: tuple[_Counters, ...] | None = None
    allow_multiple_allocations: bool | None = None


class _Device(_DeviceFields, frozen=True):
    name: str = ""
    basic: _DeviceFields | None = None  # The version v1beta1 has the other fields in here.


class _Pool(Wire, frozen=True):
    name: Name
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(Wire, frozen=True):
    driver: Name
    pool: _Pool
    node_name: Name | None = None
    devices: tuple[_Device, ...] | None = None
    shared_counters: tuple[_Counters, ...] | None = None


class _ResourceSlice(Wire, frozen=True):
    metadata: Metadata
    spec: _SliceSpec


def parse_slice(raw: bytes | Raw) -> SliceRecord:
    resource_slice = json.decode(raw, type=_ResourceSlice)
    spec = resource_slice.spec
    return SliceRecord(
        resource_slice.metadata.name,
        spec.driver,
        f"{spec.driver}/{spec.pool.name}",
        spec.node_name or "",
        spec.pool.generation,
        spec.pool.resource_slice_count,
        tuple(_parse_device(device, spec.driver) for device in spec.devices or ()),
        _parse_counters(spec.shared_counters or ()),
    )


def _parse_device(device: _Device, driver: str) -> Device:
    fields, attributes = device.basic or device, {}
    for name, attribute in (fields.attributes or {}).items():
        for value in (attribute.string, attribute.number, attribute.flag):
            if value is not None:
                attributes[name if "/" in name else f"{driver}/{name}"] = value
    consumes = _parse_counters(fields.consumes_counters or ())
    return Device(device.name, attributes, consumes, bool(fields.allow_multiple_allocations))


def _parse_counters(sets: tuple[_Counters, ...]) -> dict[str, Decimal]:
    return {
        f"{counters.counter_set or counters.name}/{name}": parse_quantity(counter.value)
        for counters in sets
        for name, counter in (counters.counters or {}).items()
    }


class _AllocatedDevice(Wire, frozen=True):
    driver: Name
    pool: Name
    device: str
    admin_access: bool | None = None


class _AllocatedDevices(Wire, frozen=True):
    results: tuple[_AllocatedDevice, ...] | None = None


class _Allocation(Wire, frozen=True):
    devices: _AllocatedDevices = _AllocatedDevices()


class _Consumer(Wire, frozen=True):
    name: Name
    resource: str = "pods"


class _ClaimStatus(Wire, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] | None = None


class _ResourceClaim(Wire, frozen=True):
    metadata: Metadata
    status: _ClaimStatus | None = None


def parse_claim(raw: bytes | Raw) -> ClaimRecord:
    claim = json.decode(raw, type=_ResourceClaim)
    status, by_pool = claim.status or _ClaimStatus(), defaultdict(list)
    for result in (status.allocation or _Allocation()).devices.results or ():
        if not result.admin_access:  # Such a claim only watches a device that others may use.
            by_pool[f"{result.driver}/{result.pool}"].append(result.device)
    consumers = status.reserved_for or ()
    return ClaimRecord(
        claim.metadata.namespace,
        claim.metadata.name,
        {pool: tuple(devices) for pool, devices in by_pool.items()},
        tuple(consumer.name for consumer in consumers if consumer.resource == "pods"),
    )


PARSERS: dict[Kind, Callable[[bytes | Raw], Record]] = {
    DEVICE_CLASS: parse_device_class,
    RESOURCE_SLICE: parse_slice,
    RESOURCE_CLAIM: parse_claim,
}
