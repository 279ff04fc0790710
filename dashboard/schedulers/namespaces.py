"""Namespaces, from the wire to records."""

from msgspec import Raw, json

from dashboard.domain.records import SupportRecord
from dashboard.schedulers.wire import Metadata, Wire


class _LabelledMetadata(Metadata, frozen=True):
    labels: dict[str, str] = {}


class _Namespace(Wire, frozen=True):
    metadata: _LabelledMetadata


def parse_namespace(raw: bytes | Raw) -> SupportRecord:
    metadata = json.decode(raw, type=_Namespace).metadata
    return SupportRecord(metadata.name, {"labels": metadata.labels})
