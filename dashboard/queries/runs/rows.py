"""Reads runs as the API, its CSV and the pages show them."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import BigIntegerField, Case, F, Q, QuerySet, Value, When
from django.db.models.functions import Coalesce, Greatest
from django.db.models.lookups import GreaterThan, GreaterThanOrEqual, LessThan

from dashboard.domain.dispatch import NO_WORKER_YET
from dashboard.domain.history.held_periods import held_periods, held_thousandths
from dashboard.domain.history.run_times import run_times
from dashboard.domain.history.runs import EVICTED, INTERRUPTIONS, RunFlag, RunSpec, SizeChange
from dashboard.domain.history.series import MICRO, micros
from dashboard.domain.history.usage import hours
from dashboard.domain.quantity import ZERO, add_up, is_gpu
from dashboard.domain.queues import Allocation
from dashboard.domain.workloads import WorkloadState
from dashboard.models import Cluster, Run, RunTemplate, UsageDimension, Workload, past
from dashboard.models.spans import FOREVER, open_cell
from dashboard.queries.access import Access
from dashboard.queries.times import EPOCH
from dashboard.queries.workloads.pending_queues import sql_list
from dashboard.schedulers.registry import SCHEDULERS

PREEMPTED = "preempted"  # This is the outcome of a run whose eviction was a preemption.
MAX_RUNS_OF_WORKLOAD = 20  # A workload's page shows so many, and links to the rest.

_POLLED_TIMES = {
    "reserved_at": RunFlag.POLLED_RESERVATION,
    "admitted_at": RunFlag.POLLED_ADMISSION,
    "ready_at": RunFlag.POLLED_READINESS,
    "ended_at": RunFlag.POLLED_END,
}
_OUTCOME_TITLES = {PREEMPTED: "Preempted", EVICTED: "Evicted", "requeued": "Lost its quota"}


class WaitState(StrEnum):
    STARTED = "started"
    WITHDRAWN = "withdrawn"
    STILL_WAITING = "still-waiting"
    UNMEASURED = "unmeasured"  # It started, but the length of its wait is unknown.


class RunPeriod(NamedTuple):
    """Holds the period within which runs are measured, in microseconds. Its end is not included."""

    start: int = 0
    end: int = FOREVER
    cuts_waits: bool = False  # A wait counts only until the end, as in the waits report.

    @property
    def is_whole(self) -> bool:
        return (self.start, self.end) == (0, FOREVER)


WAIT_END = Coalesce("admitted_at", "until")


def has_flag(flag: RunFlag) -> Q:
    return Q(GreaterThan(F("flags").bitand(flag.value), 0))


def wait_conditions(period: RunPeriod) -> dict[WaitState, Q]:
    """Select the runs by what became of their waits.

    A run that lost its quota before its admission is in none: its wait goes on in the next."""
    end = period.end if period.cuts_waits else FOREVER
    has_started, is_over = Q(admitted_at__lt=end), Q(LessThan(WAIT_END, end))
    is_only_counted = has_flag(RunFlag.ONLY_COUNTED) & is_over
    return {
        WaitState.STARTED: has_started & Q(waiting_since__isnull=False),
        WaitState.WITHDRAWN: has_flag(RunFlag.WITHDRAWN) & is_over & ~is_only_counted,
        WaitState.STILL_WAITING: Q(GreaterThanOrEqual(WAIT_END, end), since__lt=end),
        WaitState.UNMEASURED: (has_started & Q(waiting_since=None)) | is_only_counted,
    }


def wait_seconds(clusters: Iterable[Cluster], period: RunPeriod) -> Case:
    """Select the length of a run's wait. One that goes on counts until its cluster's last poll."""
    end, conditions = period.end if period.cuts_waits else FOREVER, wait_conditions(period)
    last_polls = (
        When(cell=open_cell(cluster.pk), then=min(end, last_poll(cluster)) // MICRO)
        for cluster in clusters
    )
    cut = Case(*last_polls, default=Value(end // MICRO), output_field=BigIntegerField())
    start = Coalesce("waiting_since", "since") / MICRO
    has_ended = conditions[WaitState.STARTED] | conditions[WaitState.WITHDRAWN]
    return Case(
        When(has_ended, then=Greatest(WAIT_END / MICRO - start, 0)),
        When(conditions[WaitState.STILL_WAITING], then=Greatest(cut - start, 0)),
        output_field=BigIntegerField(),
    )


def last_poll(cluster: Cluster) -> int:
    return micros(cluster.polled_at) if cluster.polled_at else 0


def periods_within(
    period: RunPeriod,
    spec: RunSpec,
    changes: Sequence[SizeChange] | None,
    times: tuple[int | None, int | None, int],
) -> Iterator[tuple[int, SizeChange]]:
    """Yield each size that a run had in the period, after the seconds for which it had that.

    `times` are those of its reservation, its admission and its end."""
    reserved_at, admitted_at, until = times
    if reserved_at is None:
        return
    admission = None if admitted_at is None else admitted_at // MICRO
    last, first = min(until, period.end) // MICRO, period.start // MICRO
    for start, end, size in held_periods(spec, changes, reserved_at // MICRO, admission, last):
        if end > first:
            yield end - max(start, first), size


class ListedRun:
    """Joins a run's row with its names and its size, and works out its times and hours."""

    workload: Workload | None = None  # It has only the fields that its URL needs.

    def __init__(
        self,
        row: Any,
        cluster: Cluster,
        dimension: UsageDimension,
        spec: RunSpec,
        period: RunPeriod,
    ) -> None:
        """`row` has the columns of `Run`, with `wait_seconds` and `wait`."""
        self.row, self.cluster, self.spec, self._period = row, cluster, spec, period
        self.scheduler, self.scope = dimension.scheduler, dimension.scope
        self.words = SCHEDULERS[self.scheduler].words
        self.job_kind, self.job_name = spec.job_kind, row.job_name
        self.is_only_counted = bool(row.flags & RunFlag.ONLY_COUNTED.value)
        self.has_held_quota = row.reserved_at is not None
        self.created_at, self.waiting_since = _time(row.submitted_at), _time(row.waiting_since)
        self.reserved_at = None if self.is_only_counted else _time(row.reserved_at)
        self.admitted_at, self.ready_at = _time(row.admitted_at), _time(row.ready_at)
        # A workload's own end is dated even if nothing else is known of its last run.
        is_undated = self.is_only_counted and row.outcome in INTERRUPTIONS
        self.ended_at = None if is_undated or row.until == FOREVER else _time(row.until)
        self._until = last_poll(cluster) if row.until == FOREVER else row.until

    @property
    def address(self) -> Run:
        return Run(pk=self.row.id)

    @property
    def outcome(self) -> str:
        is_preemption = self.row.reason and self.row.reason == self.words.preemption
        return PREEMPTED if is_preemption else str(self.row.outcome)

    @property
    def outcome_title(self) -> str:
        title = _OUTCOME_TITLES.get(self.outcome) or self.words.details.get(self.outcome)
        return title or self.outcome.capitalize()

    @property
    def state(self) -> WorkloadState:
        """Return the state of its workload, while the run goes on."""
        if self.admitted_at:
            return WorkloadState.ADMITTED
        return WorkloadState.RESERVED if self.has_held_quota else WorkloadState.PENDING

    @property
    def state_title(self) -> str:
        return self.words.state(self.state)

    @property
    def mark(self) -> str:
        """Return the sign that pages put before its length and its hours."""
        if self.is_estimated:
            return "≈ "
        return "≥ " if self.is_incomplete else ""

    @property
    def job_title(self) -> str:
        return self.words.job_kinds.get((self.spec.job_group, self.job_kind), self.job_kind)

    @property
    def worker_cluster(self) -> str:
        return "" if self.scope.worker == NO_WORKER_YET else self.scope.worker

    @property
    def flavors(self) -> list[str]:
        return sorted({held.flavor for held in self.spec.holds or () if held.flavor})

    @property
    def amounts(self) -> dict[str, Decimal] | None:
        """Return what it held by resource or, if it never held quota, what it requested."""
        if not self.has_held_quota:
            return self.spec.requests
        return None if self.spec.holds is None else by_resource(self.spec.holds)

    @property
    def polled_times(self) -> list[str]:
        flags = self.row.flags
        polled = (name for name, flag in _POLLED_TIMES.items() if flags & flag.value)
        return [name for name in polled if getattr(self, name)]

    @property
    def is_incomplete(self) -> bool:
        """Tell whether the run may have held more quota, or held it longer, than is known."""
        may_be_longer = self.row.flags & (RunFlag.MAY_BEGIN_EARLIER | RunFlag.MAY_END_LATER).value
        may_be_larger = self.spec.holds is None or self.spec.is_minimum
        return self.has_held_quota and bool(may_be_longer or may_be_larger)

    @property
    def is_estimated(self) -> bool:
        return bool(self.row.flags & RunFlag.ESTIMATED.value)

    @property
    def held_seconds(self) -> int | None:
        if not self.has_held_quota or self.is_only_counted:
            return None if self.is_only_counted else 0
        start, end = max(self.row.reserved_at, self._period.start), self._period.end
        return max(0, min(self._until, end) // MICRO - int(start) // MICRO)

    @cached_property
    def resource_hours(self) -> list[Allocation] | None:
        row, spec = self.row, self.spec
        if self.is_only_counted or spec.holds is None:
            return None
        totals = {(held.flavor, held.resource): 0 for held in spec.holds}
        times = row.reserved_at, row.admitted_at, self._until
        for seconds, size in periods_within(self._period, spec, row.size_changes, times):
            for key, amount in held_thousandths(spec, size).items():
                totals[key] += amount * seconds
        return [Allocation(*key, hours(total)) for key, total in totals.items()]

    @property
    def gpu_hours(self) -> Decimal | None:
        return None if self.resource_hours is None else gpus_among(self.resource_hours)


def by_resource(allocations: Iterable[Allocation]) -> dict[str, Decimal]:
    return add_up({part.resource: part.amount} for part in allocations)


def gpus_among(allocations: Iterable[Allocation]) -> Decimal:
    return sum((part.amount for part in allocations if is_gpu(part.resource)), ZERO)


def _time(microseconds: int | None) -> datetime | None:
    return None if microseconds is None else EPOCH + timedelta(microseconds=microseconds)


def load_runs(access: Access, ids: Sequence[int], period: RunPeriod) -> list[ListedRun]:
    """Return the runs with these ids, which the user must be allowed to see, in that order."""
    clusters = {cluster.pk: cluster for cluster in access.visible_clusters}
    states = wait_conditions(period).items()
    selected: QuerySet[Any] = Run.objects.filter(pk__in=sql_list(ids)).annotate(
        wait_seconds=wait_seconds(clusters.values(), period),
        wait=Case(*(When(condition, then=Value(state.value)) for state, condition in states)),
    )
    rows = {row.id: row for row in selected.values_list(named=True)}
    dimensions = UsageDimension.objects.in_bulk({row.dimension_id for row in rows.values()})
    templates = RunTemplate.objects.in_bulk({row.template_id for row in rows.values()})
    runs = []
    for row in filter(None, map(rows.get, ids)):
        dimension, spec = dimensions[row.dimension_id], templates[row.template_id].spec
        runs.append(ListedRun(row, clusters[dimension.cluster_id], dimension, spec, period))
    return runs


def attach_workloads(access: Access, runs: Sequence[ListedRun]) -> None:
    """Give each run its workload, if the row of that is still kept."""
    workloads = access.workloads().filter(
        cluster__in={run.cluster.pk for run in runs}, uid__in={run.row.uid for run in runs}
    )
    by_key = {(row.cluster_id, row.uid): row for row in workloads.only("cluster", "uid")}
    for run in runs:
        run.workload = by_key.get((run.cluster.pk, run.row.uid))


def repeated_runs(access: Access, workload: Workload) -> list[ListedRun]:
    """Return the workload's latest runs, the newest first, if it has held quota more than once."""
    times = run_times(workload.record, workload.deleted_at)
    if past.shown() or sum(run.reserved_at is not None for run in times) < 2:
        return []
    rows = access.runs([workload.cluster]).filter(uid=workload.uid, reserved_at__isnull=False)
    ids = rows.order_by("-since", "-pk").values_list("pk", flat=True)[:MAX_RUNS_OF_WORKLOAD]
    return load_runs(access, list(ids), RunPeriod())
