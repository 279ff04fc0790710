"""Reads LimitRanges and RuntimeClasses, which add to what a pod requests or refuse it."""

from msgspec import Raw, json

from dashboard.domain.records import SupportRecord
from dashboard.schedulers.wire import Metadata, Quantity, Wire, amounts_as_text


class _LimitRangeItem(Wire, frozen=True):
    type: str = ""
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}


class _LimitRangeSpec(Wire, frozen=True):
    limits: tuple[_LimitRangeItem, ...] | None = None


class _LimitRange(Wire, frozen=True):
    metadata: Metadata
    spec: _LimitRangeSpec = _LimitRangeSpec()


def parse_limit_range(raw: bytes | Raw) -> SupportRecord:
    limit_range = json.decode(raw, type=_LimitRange)
    limits = []
    for item in limit_range.spec.limits or ():
        fields = {"max": item.max, "min": item.min, "default": item.default}
        fields["default_request"] = item.default_request
        limits.append(
            {"type": item.type} | {name: amounts_as_text(fields[name]) for name in fields}
        )
    return SupportRecord(limit_range.metadata.namespaced_name, {"limits": limits})


class _Overhead(Wire, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class _RuntimeClass(Wire, frozen=True):
    metadata: Metadata
    overhead: _Overhead | None = None


def parse_runtime_class(raw: bytes | Raw) -> SupportRecord:
    runtime_class = json.decode(raw, type=_RuntimeClass)
    overhead = (runtime_class.overhead or _Overhead()).pod_fixed
    return SupportRecord(runtime_class.metadata.name, {"overhead": amounts_as_text(overhead)})
