"""Defines the table of runs, which outlive their workloads and are what reports add up."""

from django.db import models

from dashboard.domain.history.run_times import RunTimes
from dashboard.domain.history.runs import EVICTED, RunSpec, SizeChange
from dashboard.domain.history.series import DAY
from dashboard.models.clusters import Cluster
from dashboard.models.fields import record_field
from dashboard.models.history import UsageDimension
from dashboard.models.past import TimeAwareModel
from dashboard.models.spans import FOREVER, TimeSpanModel

TEMPLATE_PERIOD = 30 * DAY


class RunTemplate(TimeAwareModel):
    """Holds a `RunSpec` for all the runs that have it."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    # This is the time of the poll that wrote it, in units of `TEMPLATE_PERIOD`. A poll takes only
    # templates of its own period, so an old one that no run has can be deleted meanwhile.
    period = models.IntegerField()
    digest = models.TextField()
    spec = record_field(RunSpec)

    class Meta:
        constraints = (
            models.UniqueConstraint(
                fields=("cluster", "period", "digest"), name="one_run_template"
            ),
        )


class Run(TimeSpanModel):
    """Records one wait of a workload and, if it got quota, the time for which it held that.

    Its span begins when it became pending, and ends with the run. The other times are those of
    `RunTimes`, in microseconds. Its dimension has no cohort and no labels, which can change while
    it lasts: reports look those up for each moment."""

    dimension = models.ForeignKey(UsageDimension, models.CASCADE, related_name="+", db_index=False)
    # With a constraint, the database would read all runs for each template that is deleted.
    template = models.ForeignKey(
        RunTemplate, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )
    submitted_at = models.BigIntegerField(null=True)
    waiting_since = models.BigIntegerField(null=True)
    reserved_at = models.BigIntegerField(null=True)
    admitted_at = models.BigIntegerField(null=True)
    ready_at = models.BigIntegerField(null=True)
    flags = models.IntegerField()  # See `RunFlag`.
    # These are the workload's. They are empty if an earlier release kept only a wait or an end.
    uid = models.TextField()
    name = models.TextField()
    job_name = models.TextField()
    outcome = models.TextField()  # It is empty until the run has ended.
    reason = models.TextField()
    # Before the first, it holds all that its template does, and its pods run from `ready_at` on.
    size_changes = record_field(tuple[SizeChange, ...], null=True)

    class Meta:
        indexes = (
            models.Index(fields=("cell",), name="runs_by_time"),
            models.Index(fields=("uid",), name="runs_of_workload"),
            # The list of runs walks it, and skips other teams' runs without reading their rows.
            models.Index(
                fields=("reserved_at", "dimension"),
                condition=models.Q(reserved_at__isnull=False),
                name="runs_by_reservation",
            ),
            models.Index(
                fields=("dimension", "until", "reason"),
                condition=models.Q(outcome=EVICTED),
                name="runs_evicted",
            ),
        )

    @property
    def ended_at(self) -> int | None:
        return None if self.until == FOREVER else self.until

    @property
    def times(self) -> RunTimes:
        starts = self.waiting_since, self.reserved_at, self.admitted_at, self.ready_at
        return RunTimes(self.since, *starts, self.ended_at, self.outcome, self.reason, self.flags)
