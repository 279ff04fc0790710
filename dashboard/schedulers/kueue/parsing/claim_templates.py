"""Parses ResourceClaimTemplates, whose devices Kueue counts against quota."""

from collections import Counter

from msgspec import Raw, json

from dashboard.domain.records import SupportRecord
from dashboard.kube.kinds import Name
from dashboard.schedulers.wire import Metadata, Wire


class _ExactRequest(Wire, frozen=True):
    device_class_name: Name = ""
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool | None = None


class _DeviceRequest(_ExactRequest, frozen=True):
    """In v1beta1, the fields of `exactly` are in the request itself."""

    exactly: _ExactRequest | None = None


class _DeviceClaim(Wire, frozen=True):
    requests: tuple[_DeviceRequest, ...] | None = None


class _ClaimSpec(Wire, frozen=True):
    devices: _DeviceClaim = _DeviceClaim()


class _ClaimTemplateSpec(Wire, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class _ClaimTemplate(Wire, frozen=True):
    metadata: Metadata
    spec: _ClaimTemplateSpec = _ClaimTemplateSpec()


def parse_claim_template(raw: bytes | Raw) -> SupportRecord:
    """Count one pod's devices by DeviceClass. `devices` is None where Kueue cannot count them."""
    template = json.decode(raw, type=_ClaimTemplate)
    devices: Counter[str] = Counter()
    for request in template.spec.spec.devices.requests or ():
        exact = request.exactly or request
        # A request with `firstAvailable` names no class of its own.
        is_countable = exact.device_class_name and exact.allocation_mode == "ExactCount"
        if exact.admin_access or not is_countable:
            return SupportRecord(template.metadata.namespaced_name, {"devices": None})
        devices[exact.device_class_name] += exact.count
    return SupportRecord(template.metadata.namespaced_name, {"devices": dict(devices)})
