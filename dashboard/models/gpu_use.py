"""Defines the tables of GPU utilization, which hold our own sums of what Prometheus has."""

import zlib
from collections.abc import Iterator
from datetime import timedelta

from django.db import models
from msgspec import json

from dashboard.domain.gpu_use import STEP_SECONDS
from dashboard.domain.history.series import DAY
from dashboard.domain.workloads import WorkloadState
from dashboard.models import past
from dashboard.models.clusters import Cluster
from dashboard.models.history import UsageDimension
from dashboard.models.past import TimeAwareModel
from dashboard.models.runs import Run
from dashboard.models.spans import FOREVER
from dashboard.models.workloads import Workload

MAX_MEASUREMENT_AGE = timedelta(minutes=15)
UNKNOWN_STEP = 255
UNKNOWN_DAY = bytes([UNKNOWN_STEP]) * (DAY // STEP_SECONDS)
FULLY_BUSY = 200  # A step's byte is its utilization times this.

_decode_quarters = json.Decoder(tuple[list[int], list[int]]).decode


class GpuCollection(TimeAwareModel):
    """Says how far a cluster's GPU utilization has been collected. A poll never writes this row."""

    cluster = models.OneToOneField(
        Cluster, models.CASCADE, primary_key=True, related_name="gpu_collection"
    )
    collected_until = models.BigIntegerField(default=0)  # The Unix time of the last stored step.
    measured_at = models.DateTimeField(null=True)  # The moment that `GpuUse` describes.
    attempted_at = models.DateTimeField(null=True)
    error = models.TextField(default="")  # It is empty if the last attempt worked.
    lease_holder = models.TextField(default="")
    lease_ends_at = models.DateTimeField(null=True)


class GpuUse(TimeAwareModel):
    """Holds a running workload's latest utilization, for one flavor and resource that it holds.

    A workload has rows only while all of its GPUs are measured. Read them through `current`."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+")
    workload = models.ForeignKey(Workload, models.CASCADE, related_name="+")
    # With a constraint, the database would read this table for each run that is deleted.
    run = models.ForeignKey(
        Run, models.DO_NOTHING, related_name="+", null=True, db_index=False, db_constraint=False
    )
    flavor = models.TextField(null=True)  # noqa: DJ001
    resource = models.TextField()
    busy = models.FloatField()  # Both are numbers of GPUs.
    measured = models.FloatField()
    # These describe the whole workload, and so are the same in all its rows.
    measured_at = models.DateTimeField()
    utilization = models.FloatField()
    idle_since = models.DateTimeField(null=True)  # All its GPUs have been at zero since then.
    is_idle = models.BooleanField()  # That has lasted for `IDLE_SECONDS`.

    @classmethod
    def current(cls) -> "models.QuerySet[GpuUse]":
        """Select the rows that are recent, and describe a run that still goes on."""
        of_dump = models.Q(
            cluster__context="",
            measured_at__gte=models.F("cluster__polled_at") - MAX_MEASUREMENT_AGE,
        )
        now = past.now()
        is_recent = models.Q(
            measured_at__range=(now - MAX_MEASUREMENT_AGE, now + MAX_MEASUREMENT_AGE)
        )
        still_runs = models.Q(run__until=FOREVER, workload__state=WorkloadState.ADMITTED)
        return cls.objects.filter(is_recent | of_dump, still_runs)


class GpuChartDay(TimeAwareModel):
    """Holds a workload's utilization on one UTC day, with one byte for each step."""

    workload = models.ForeignKey(Workload, models.CASCADE, related_name="+", db_index=False)
    day = models.BigIntegerField()  # Its first second. The other times are Unix times too.
    steps = models.BinaryField()
    # These say where the last step that is known ends, and since when all GPUs were at zero then.
    known_until = models.BigIntegerField()
    idle_since = models.BigIntegerField(null=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("workload", "day"), name="one_gpu_chart_day"),
        )
        indexes = (models.Index(fields=("day",), name="gpu_chart_days_by_age"),)

    def points(self) -> Iterator[tuple[int, float]]:
        """Yield the Unix time at which each known step begins, with its utilization."""
        for index, step in enumerate(bytes(self.steps)):
            if step != UNKNOWN_STEP:
                yield self.day + index * STEP_SECONDS, step / FULLY_BUSY


class GpuUsageDay(TimeAwareModel):
    """Holds one UTC day's busy and measured GPU-seconds of the runs of one `UsageDimension`."""

    dimension = models.ForeignKey(UsageDimension, models.CASCADE, related_name="+", db_index=False)
    day = models.BigIntegerField()
    flavor = models.TextField()  # It is empty if the run has none.
    resource = models.TextField()
    busy = models.BigIntegerField()
    measured = models.BigIntegerField()
    quarters = models.BinaryField()  # See `pack_gpu_quarters`.

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=("dimension", "day", "flavor", "resource"), name="one_gpu_usage_day"
            ),
        )


def pack_gpu_quarters(busy: list[int], measured: list[int]) -> bytes:
    """Compress the busy and the measured GPU-seconds of each quarter of an hour of a day."""
    return zlib.compress(json.encode((busy, measured)))


def unpack_gpu_quarters(packed: bytes | memoryview) -> tuple[list[int], list[int]]:
    return _decode_quarters(zlib.decompress(packed))
