"""Defines the tables that outlive the details: changes to queues, and folded days."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import repeat
from math import gcd

from django.db import models
from django.db.models.functions import Greatest
from msgspec import Raw, Struct, json, msgpack

from dashboard.domain.history.series import (
    DAY,
    EXISTS,
    HOUR,
    QUARTER_HOUR,
    WAITING,
    Numbers,
    SeriesSummary,
    round_down,
)
from dashboard.domain.history.usage import UsageScope
from dashboard.domain.queues import FlavorResource
from dashboard.models.audit import AuditEntry
from dashboard.models.clusters import Cluster, ClusterObject
from dashboard.models.fields import record_field
from dashboard.models.past import TimeAwareModel
from dashboard.models.queues import Queue

HOURS = DAY // HOUR
QUARTERS = DAY // QUARTER_HOUR

_MAX_WITH_FRACTION = 10**7
_MAX_EXACT_FLOAT = 2**53
# This is zlib's preset dictionary. Stored days cannot be read without it, so it must never change.
_USUAL_TEXT = (
    b'{"exists":"admitted":"cause quota-exhausted":"pending":"reserved":"limit "nominal '
    b'"borrowed "demand {"allocated :nvidia.com/gpu:cpu:memory":'
    b"[[" + b"null," * 23 + b"null],[" + b"0," * 23 + b"0]],"
)

# This has a number for each flavor and resource, field of `UsageSums`, and quarter of an hour.
Quarters = dict[FlavorResource, list[list[int]]]


class _PackedSums(Struct, array_like=True, gc=False):
    flavor: str | None
    resource: str
    columns: list[list[int]]
    factors: list[int] = []  # Each multiplies one column. An earlier release stored none.


_decode_parts = msgpack.Decoder(dict[str, bytes]).decode
_decode_names = json.Decoder(dict[str, Raw]).decode
_decode_summary = json.Decoder(SeriesSummary).decode
_decode_quarters = json.Decoder(list[_PackedSums]).decode


def queue_subject(queue: int) -> str:
    """Return the `ChartDay.subject` of the queue with this primary key."""
    return str(queue)


def flavor_subject(scheduler: str, name: str) -> str:
    return f"{scheduler}/{name}"


def pack_hours(series: Mapping[str, SeriesSummary]) -> bytes:
    """Compress the series of each flavor and resource apart, since a chart needs only one."""
    parts: defaultdict[str, dict[str, list[Numbers]]] = defaultdict(dict)
    for name, summary in series.items():
        parts[_part_name(name)][name] = [list(map(_shortest, numbers)) for numbers in summary]
    return msgpack.encode({part: _compress(members) for part, members in parts.items()})


def _shortest(number: float | None) -> float | None:
    """Return a whole number without its ".0", and a mean of many bytes without its fraction."""
    if number is None or number >= _MAX_EXACT_FLOAT:
        return number
    return round(number) if number % 1 == 0 or number > _MAX_WITH_FRACTION else number


def _compress(value: object) -> bytes:
    compressor = zlib.compressobj(9, strategy=zlib.Z_FILTERED, zdict=_USUAL_TEXT)
    return compressor.compress(json.encode(value)) + compressor.flush()


def _decompress(packed: bytes | memoryview) -> bytes:
    """Decompress with the preset dictionary, which an earlier release's data does not call for."""
    return zlib.decompressobj(zdict=_USUAL_TEXT).decompress(packed)


def unpack_hours(
    packed: bytes | memoryview,
    flavor_resource: str | None = None,
    is_wanted: Callable[[str], bool] = bool,
) -> dict[str, SeriesSummary]:
    """Return the wanted series of one flavor and resource, or with None those of all."""
    return {
        name: _decode_summary(raw)
        for part, compressed in _decode_parts(packed).items()
        if flavor_resource is None
        or part in (flavor_resource, EXISTS)
        or (part == WAITING and is_wanted(WAITING))
        for name, raw in _decode_names(_decompress(compressed)).items()
        if name == EXISTS or is_wanted(name)
    }


def _part_name(series: str) -> str:
    """Name the compressed part that holds a series. Counts and causes go with `WAITING`."""
    flavor_resource = series.partition(" ")[2]
    if ":" in flavor_resource:
        return flavor_resource
    return EXISTS if series == EXISTS else WAITING


def pack_quarters(quarters: Quarters) -> bytes:
    """Take out each column's common factor, which is most of the digits of an amount in bytes."""
    rows = []
    for flavor_resource, columns in quarters.items():
        factors = [gcd(*column) or 1 for column in columns]
        pairs = zip(columns, factors, strict=True)
        divided = [[amount // factor for amount in column] for column, factor in pairs]
        rows.append(_PackedSums(*flavor_resource, divided, factors))
    return _compress(rows)


def unpack_quarters(packed: bytes | memoryview) -> Quarters:
    rows = _decode_quarters(_decompress(packed))
    for row in rows:
        for index, factor in enumerate(row.factors):
            if factor > 1:
                row.columns[index] = [amount * factor for amount in row.columns[index]]
    return {(row.flavor, row.resource): row.columns for row in rows}


def sum_quarters(packed: bytes | memoryview, part: slice) -> dict[FlavorResource, list[int]]:
    """Add up each column over some of the day's quarters of an hour."""
    return {
        (row.flavor, row.resource): [
            sum(column[part]) * factor
            for column, factor in zip(row.columns, row.factors or repeat(1), strict=False)
        ]
        for row in _decode_quarters(_decompress(packed))
    }


class Retention(TimeAwareModel):
    """Says how far a cluster's history reaches. A poll writes this row only to correct the past."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, primary_key=True, related_name="+")
    # These are Unix times. Hours are folded into sums long before their details are deleted.
    folded_until = models.BigIntegerField(default=0)
    detail_from = models.BigIntegerField(default=0)
    hours_from = models.BigIntegerField(default=0)
    is_swept = models.BooleanField(default=True)  # Nothing is left from before those times.
    # Before this Unix time, an earlier release kept only `UsageDay`, which has all use.
    runs_from = models.BigIntegerField(default=0)
    lease_holder = models.TextField(default="")
    lease_ends_at = models.DateTimeField(null=True)

    @classmethod
    def of(cls, cluster: Cluster) -> "Retention":
        return cls.objects.filter(cluster=cluster).first() or cls(cluster=cluster)

    @classmethod
    def fold_again(cls, cluster: Cluster, second: int) -> None:
        """Discard the sums since this Unix time, as far as there are details to make them from."""
        hour = Greatest("detail_from", "runs_from", round_down(second, HOUR))
        rows = cls.objects.filter(cluster=cluster, folded_until__gt=hour)
        # To take the lease away stops a tidying that is under way.
        rows.update(folded_until=hour, lease_holder="", lease_ends_at=None)


class QueueChange(ClusterObject):
    """Records a change of one setting of a queue, or of its state."""

    queue = models.ForeignKey(Queue, models.CASCADE, related_name="+")
    at = models.DateTimeField()  # The poll that found it.
    not_before = models.DateTimeField()  # The good poll before that.
    topic = models.TextField()
    field = models.TextField()
    before = models.TextField()
    after = models.TextField()
    manager = models.TextField(default="")
    is_private = models.BooleanField(default=False)  # It may name other teams.

    action: AuditEntry | None = None  # Not stored: see `queries.history.changes`.

    class Meta:
        indexes = (models.Index(fields=("cluster", "at"), name="changes_by_time"),)


class UsageDimension(TimeAwareModel):
    """Gives a short key to a `UsageScope`, which has a cohort, queues, a namespace and labels."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    scheduler = models.TextField()
    scope = record_field(UsageScope)
    namespace = models.TextField(default="")  # A copy from the scope, for filtering.
    digest = models.TextField()

    class Meta:
        constraints = (models.UniqueConstraint(fields=("cluster", "digest"), name="one_place"),)


class ChartDay(TimeAwareModel):
    """Holds the hourly mean and peak of each series of a queue or flavor, on one UTC day."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    subject = models.TextField()
    day = models.BigIntegerField()  # Its first second.
    hours = models.BinaryField()  # See `pack_hours`.

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("cluster", "subject", "day"), name="one_chart_day"),
        )
        indexes = (models.Index(fields=("cluster", "day"), name="chart_days_by_age"),)


class UsageDay(TimeAwareModel):
    """Holds one UTC day's `UsageSums` of each flavor and resource of one `UsageDimension`."""

    dimension = models.ForeignKey(UsageDimension, models.CASCADE, related_name="+", db_index=False)
    day = models.BigIntegerField()
    totals = record_field(list[tuple[str | None, str, list[int]]])
    quarters = models.BinaryField()  # See `pack_quarters`.

    class Meta:
        constraints = (models.UniqueConstraint(fields=("dimension", "day"), name="one_usage_day"),)
