"""The packed columns of folded days: JSON, compressed with zlib."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec import Raw, json, msgpack

from dashboard.domain.history.clock import DAY, HOUR, QUARTER
from dashboard.domain.history.series import EXISTS, WAITING, SeriesSummary
from dashboard.domain.queues import FlavorResource

HOURS = DAY // HOUR
QUARTERS = DAY // QUARTER

# For each slot and each field of `Sums`, a number for each quarter of an hour.
Quarters = dict[FlavorResource, list[list[int]]]

_decode_parts = msgpack.Decoder(dict[str, bytes]).decode
_decode_names = json.Decoder(dict[str, Raw]).decode
_decode_summary = json.Decoder(SeriesSummary).decode
_decode_quarters = json.Decoder(list[tuple[str | None, str, list[list[int]]]]).decode


def queue_subject(queue: int) -> str:
    return str(queue)


def flavor_subject(scheduler: str, name: str) -> str:
    return f"{scheduler}/{name}"


def pack_hours(series: Mapping[str, SeriesSummary]) -> bytes:
    """Each slot's series are compressed apart, since a chart needs only one."""
    parts: defaultdict[str, dict[str, SeriesSummary]] = defaultdict(dict)
    for name, summary in series.items():
        parts[_part_of(name)][name] = summary
    return msgpack.encode({part: zlib.compress(json.encode(own)) for part, own in parts.items()})


def unpack_hours(
    packed: bytes | memoryview,
    flavor_resource: str | None = None,
    is_wanted: Callable[[str], bool] = bool,
) -> dict[str, SeriesSummary]:
    """With no slot, of all."""
    return {
        name: _decode_summary(raw)
        for part, own in _decode_parts(packed).items()
        if flavor_resource is None
        or part in (flavor_resource, EXISTS)
        or (part == WAITING and is_wanted(WAITING))
        for name, raw in _decode_names(zlib.decompress(own)).items()
        if name == EXISTS or is_wanted(name)
    }


def _part_of(name: str) -> str:
    """Counts and causes go with `WAITING`."""
    flavor_resource = name.partition(" ")[2]
    return flavor_resource if ":" in flavor_resource else EXISTS if name == EXISTS else WAITING


def pack_quarters(quarters: Quarters) -> bytes:
    return zlib.compress(
        json.encode([(*flavor_resource, sums) for flavor_resource, sums in quarters.items()])
    )


def unpack_quarters(packed: bytes | memoryview) -> Quarters:
    rows = _decode_quarters(zlib.decompress(packed))
    return {(flavor, resource): sums for flavor, resource, sums in rows}
