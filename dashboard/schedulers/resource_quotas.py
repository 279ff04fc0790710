"""Reads a namespace's ResourceQuotas, which limit its pods whatever their queue allows."""

from msgspec import Raw, json

from dashboard.domain.records import SupportRecord
from dashboard.schedulers.wire import Metadata, Quantity, Wire, amounts_as_text


class _ResourceQuotaSpec(Wire, frozen=True):
    hard: dict[str, Quantity] = {}


class _ResourceQuotaStatus(Wire, frozen=True):
    used: dict[str, Quantity] = {}


class _ResourceQuota(Wire, frozen=True):
    metadata: Metadata
    spec: _ResourceQuotaSpec = _ResourceQuotaSpec()
    status: _ResourceQuotaStatus = _ResourceQuotaStatus()


def parse_resource_quota(raw: bytes | Raw) -> SupportRecord:
    quota = json.decode(raw, type=_ResourceQuota)
    facts = {"hard": amounts_as_text(quota.spec.hard), "used": amounts_as_text(quota.status.used)}
    return SupportRecord(quota.metadata.namespaced_name, facts)
