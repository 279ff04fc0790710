"""The packed columns of folded days: JSON, compressed with zlib."""

import zlib
from collections.abc import Callable, Mapping

from msgspec import Raw, json

from dashboard.domain.clock import DAY, HOUR, QUARTER
from dashboard.domain.queues import Slot
from dashboard.domain.series import EXISTS, Summary

HOURS = DAY // HOUR
QUARTERS = DAY // QUARTER

# For each slot and each field of `Sums`, a number for each quarter of an hour.
Quarters = dict[Slot, list[list[int]]]

_decode_names = json.Decoder(dict[str, Raw]).decode
_decode_summary = json.Decoder(Summary).decode
_decode_quarters = json.Decoder(list[tuple[str | None, str, list[list[int]]]]).decode


def queue_subject(queue: int) -> str:
    return str(queue)


def flavor_subject(scheduler: str, name: str) -> str:
    return f"{scheduler}/{name}"


def pack_hours(series: Mapping[str, Summary]) -> bytes:
    return zlib.compress(json.encode(series))


def unpack_hours(
    packed: bytes | memoryview, is_wanted: Callable[[str], bool] = bool
) -> dict[str, Summary]:
    return {
        name: _decode_summary(raw)
        for name, raw in _decode_names(zlib.decompress(packed)).items()
        if name == EXISTS or is_wanted(name)
    }


def pack_quarters(quarters: Quarters) -> bytes:
    return zlib.compress(json.encode([(*slot, sums) for slot, sums in quarters.items()]))


def unpack_quarters(packed: bytes | memoryview) -> Quarters:
    rows = _decode_quarters(zlib.decompress(packed))
    return {(flavor, resource): sums for flavor, resource, sums in rows}
