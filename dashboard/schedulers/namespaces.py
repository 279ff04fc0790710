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
    created_at = metadata.creation_timestamp
    # These tell it from an earlier namespace of the same name.
    identity = {"uid": metadata.uid, "created_at": created_at and created_at.isoformat()}
    known = {name: value for name, value in identity.items() if value}
    return SupportRecord(metadata.name, {"labels": metadata.labels, **known})
