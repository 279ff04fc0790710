"""Gives a poll its time, and corrects history that a fast clock has dated in the future.

The true times of those polls are lost, and only known to be past. So they keep their order, a
microsecond apart, and the span since the last poll that was dated rightly is a gap."""

import logging
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import F, Model, Q, QuerySet
from msgspec.structs import replace

from dashboard import models
from dashboard.collect.bulk import batched
from dashboard.collect.lease import Lease
from dashboard.database import clock
from dashboard.domain.gpu_use import STEP_SECONDS
from dashboard.domain.history.runs import with_change
from dashboard.domain.history.series import DAY, HOUR, MICRO, micros, round_down, round_up, to_epoch
from dashboard.domain.timeline import TimelineEntry
from dashboard.domain.workloads import WorkloadProgress
from dashboard.models import Cluster, QueueSnapshot, Retention
from dashboard.models.data_versions import renew_data_version
from dashboard.models.spans import FOREVER, TimeSpanModel, span_columns

_SPAN = ("since", "until")
_RUN_TIMES = ("since", "reserved_at", "admitted_at", "ready_at", "until")  # In their order.
_WORKLOAD_TIMES = ("changed_at", "deleted_at", "waiting_since")
_FINDING_TIMES = ("suspected_at", "first_seen_at", "reopened_at", "resolved_at")
_MOVED_TO_PRESENT = (
    "%s: the last poll is dated %s, by a clock that was fast. What is dated in the "
    "future is moved to the present."
)
logger = logging.getLogger(__name__)

_SHORT_RUN = timedelta(minutes=5)  # Polls within this span lose little if they get one time.
_STEADY_AFTER = timedelta(minutes=10)  # A clock that stays ahead for this long is believed.


class _DatedRows(NamedTuple):
    """Has one table's rows of a cluster, with the columns that hold times by our clock."""

    rows: QuerySet[Any]
    datetimes: tuple[str, ...] = ()
    microseconds: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.datetimes, *self.microseconds

    def after(self, now: datetime) -> QuerySet[Any]:
        later = {f"{column}__gt": now for column in self.datetimes}
        spans = {f"{column}__range": (micros(now) + 1, FOREVER - 1) for column in self.microseconds}
        return self.rows.filter(Q(*later.items(), *spans.items(), _connector=Q.OR))


class _TimeCorrection:
    """Gives each future time its new one. Times that were equal stay equal."""

    def __init__(self, now: datetime, times: set[int]) -> None:
        self.now = now
        future = sorted(time for time in times if micros(now) < time < FOREVER)
        self._ranks: Mapping[int, int] = {time: rank for rank, time in enumerate(future, 1)}
        self.last = now + len(future) * timedelta.resolution

    def moved(self, time: Any) -> Any:
        """Return a time as corrected, in the type given: a datetime, microseconds or None."""
        if isinstance(time, int):
            return micros(self.now) + self._ranks[time] if time in self._ranks else time
        if time is None or time <= self.now:
            return time
        return self.now + self._ranks.get(micros(time), 0) * timedelta.resolution

    def timeline(self, steps: tuple[TimelineEntry, ...]) -> tuple[TimelineEntry, ...]:
        """Leave the exact steps alone, since their times are the cluster's own."""
        moved = (step if step.is_exact else replace(step, at=self.moved(step.at)) for step in steps)
        return tuple(moved)

    def progress(self, progress: WorkloadProgress) -> WorkloadProgress:
        return replace(progress, read_at=self.moved(progress.read_at))


def would_lose_folded_days(cluster: Cluster, now: datetime) -> bool:
    """Tell whether moving history back to `now` would delete daily sums that cannot be redone."""
    expired = {"day__gte": to_epoch(now), "day__lt": Retention.of(cluster).detail_from}
    charts = models.ChartDay.objects.filter(cluster=cluster, **expired)
    usage = models.UsageDay.objects.filter(dimension__cluster=cluster, **expired)
    return charts.exists() or usage.exists()


def move_to_present(cluster: Cluster, now: datetime) -> None:
    """Move all times after `now` to just after it. The caller's transaction must have the lease."""
    tables = list(_dated_rows(cluster))
    times: set[int] = set()
    for table in tables:
        for row in table.after(now).values_list(*table.columns).distinct():
            times.update(time if isinstance(time, int) else micros(time) for time in row if time)
    correction = _TimeCorrection(now, times)
    for table in tables:
        _move_rows(cluster, table, correction)
    _move_workload_parts(cluster, correction)
    _move_runs(cluster, correction)
    # A jump of the clock alone is no outage.
    shortest_outage = timedelta(seconds=settings.STALE_SECONDS)
    cluster.gaps.filter(end__gt=now, start__gte=F("end") - shortest_outage).delete()
    _unfold(cluster, to_epoch(now))
    _rewind_gpu_use(cluster, to_epoch(now))
    for name, state in cluster.kinds.items():
        if cursor := state.cursor:
            cursor = replace(cursor, listed_at=correction.moved(cursor.listed_at))
        refused_since = correction.moved(state.refused_since)
        cluster.kinds[name] = replace(state, cursor=cursor, refused_since=refused_since)
    cluster.first_polled_at = correction.moved(cluster.first_polled_at)
    cluster.polled_at = correction.last
    cluster.save(update_fields=["kinds", "first_polled_at", "polled_at"])
    renew_data_version(cluster)


def _dated_rows(cluster: Cluster) -> Iterator[_DatedRows]:
    def rows(model: type[Model], path: str = "cluster") -> QuerySet[Any]:
        return model._default_manager.filter(**{path: cluster})

    yield _DatedRows(rows(models.Gap), ("start", "end"))
    yield _DatedRows(rows(QueueSnapshot, "queue__cluster"), ("at",))
    yield _DatedRows(rows(models.Queue), ("deleted_at",))
    yield _DatedRows(rows(models.DeletedNamespace), ("deleted_at",))
    yield _DatedRows(rows(models.QueueChange), ("at", "not_before"))
    yield _DatedRows(rows(models.Finding), _FINDING_TIMES)
    yield _DatedRows(rows(models.ActionStep, "entry__cluster"), ("changed_at",))
    yield _DatedRows(rows(models.Workload), _WORKLOAD_TIMES, ("unchanged_since",))
    yield _DatedRows(rows(models.WorkloadRevision), _WORKLOAD_TIMES, _SPAN)
    for model in models.QueueRevision, models.PendingQueueRevision, models.ObjectRevision:
        yield _DatedRows(rows(model), microseconds=_SPAN)
    yield _DatedRows(rows(models.CapacityRevision), microseconds=_SPAN)


def _move_rows(cluster: Cluster, table: _DatedRows, correction: _TimeCorrection) -> None:
    """Correct the future times in one table's rows, also inside workloads' records."""
    every_row = table.rows.model._base_manager
    for keys in batched(list(table.after(correction.now).values_list("pk", flat=True))):
        for row in every_row.filter(pk__in=keys):
            moved = {column: correction.moved(getattr(row, column)) for column in table.columns}
            if isinstance(row, TimeSpanModel):
                moved |= span_columns(cluster.pk, moved["since"], moved["until"])
            if isinstance(row, models.Workload | models.WorkloadRevision):
                moved["timeline"] = correction.timeline(row.timeline)
                moved["progress"] = correction.progress(row.progress)
            every_row.filter(pk=row.pk).update(**moved)


def _move_workload_parts(cluster: Cluster, correction: _TimeCorrection) -> None:
    parts = models.WorkloadObject.objects.filter(cluster=cluster)
    for keys in batched(list(parts.values_list("pk", flat=True))):
        for key, record in parts.filter(pk__in=keys).values_list("pk", "record"):
            if (progress := correction.progress(record.progress)) != record.progress:
                parts.filter(pk=key).update(record=replace(record, progress=progress))


def _move_runs(cluster: Cluster, correction: _TimeCorrection) -> None:
    """Correct the times that runs have from polls. The others are the cluster's own."""
    runs = models.Run.objects.filter(dimension__cluster=cluster, until__gt=micros(correction.now))
    for keys in batched(list(runs.values_list("pk", flat=True))):
        for run in models.Run.objects.filter(pk__in=keys):
            moved = _moved_run(run, correction)
            if any(getattr(run, column) != value for column, value in moved.items()):
                moved |= span_columns(cluster.pk, moved["since"], moved["until"])
                models.Run.objects.filter(pk=run.pk).update(**moved)


def _moved_run(run: models.Run, correction: _TimeCorrection) -> dict[str, Any]:
    """Return the corrected columns of a run. Its times keep their order."""
    moved, latest = {"waiting_since": correction.moved(run.waiting_since)}, 0
    for column in _RUN_TIMES:
        if (time := getattr(run, column)) is not None:
            moved[column] = latest = max(latest, correction.moved(time))
    reserved_at = moved.get("reserved_at", 0)
    until_now = max(0, to_epoch(correction.now) - reserved_at // MICRO)
    if run.size_changes and run.size_changes[-1].after > until_now:
        past = [change for change in run.size_changes if change.after < until_now]
        present = replace(run.size_changes[-1], after=until_now)
        moved["size_changes"] = with_change(past, present, reserved_at)
    return moved


def _unfold(cluster: Cluster, second: int) -> None:
    """Discard the hourly sums that reach past the Unix time `second`, to have them made again."""
    retention = Retention.of(cluster)
    # To take the lease away stops a tidying that is under way.
    retention.lease_holder, retention.lease_ends_at = "", None
    hour, midnight = round_down(second, HOUR), round_down(second, DAY)
    if retention.folded_until > hour:
        has_details_of_today = retention.detail_from <= midnight
        retention.folded_until = midnight if has_details_of_today else hour
        first_day = round_up(retention.folded_until, DAY)
        models.ChartDay.objects.filter(cluster=cluster, day__gte=first_day).delete()
        models.UsageDay.objects.filter(dimension__cluster=cluster, day__gte=first_day).delete()
    retention.detail_from = min(retention.detail_from, hour)
    retention.runs_from = min(retention.runs_from, hour)
    retention.hours_from = min(retention.hours_from, midnight)
    retention.save()


def _rewind_gpu_use(cluster: Cluster, second: int) -> None:
    """Have GPU use collected from this Unix time on, and discard that of later days."""
    collection = models.GpuCollection.objects.filter(cluster=cluster, collected_until__gt=second)
    until = round_up(second, STEP_SECONDS)
    if collection.update(
        collected_until=until, measured_at=None, lease_holder="", lease_ends_at=None
    ):
        charts = models.GpuChartDay.objects.filter(workload__cluster=cluster)
        charts.filter(day__gt=second).delete()
        charts.filter(known_until__gt=until).update(idle_since=None)
        models.GpuUsageDay.objects.filter(dimension__cluster=cluster, day__gt=second).delete()
        models.GpuUse.objects.filter(cluster=cluster).delete()


def date_poll(cluster: Cluster, lease: Lease, server_time: datetime | None) -> datetime:
    """Return the time for a new poll. First move back any history that a fast clock has dated."""
    now, earlier_lead = clock.now(), max(cluster.clock_lead, timedelta())
    lead = now - (server_time or now)
    cluster.clock_lead_seconds = round(lead.total_seconds()) if abs(lead) > clock.MAX_SKEW else 0
    if not cluster.polled_at:
        return now
    gain = cluster.clock_lead - earlier_lead
    _note_jump(cluster, now, now - cluster.polled_at, gain)
    if cluster.is_dated_in_future:
        clocks_agree = server_time is not None and not cluster.clock_lead
        was_ahead = clocks_agree and cluster.polled_at - earlier_lead <= now + clock.MAX_SKEW
        clock_was_fast = was_ahead or _is_short_run_after_jump(cluster, cluster.polled_at, now)
        if clock_was_fast and not would_lose_folded_days(cluster, now):
            dated = cluster.polled_at.isoformat(timespec="seconds")
            logger.warning(_MOVED_TO_PRESENT, cluster, dated)
            with transaction.atomic():
                lease.renew()
                move_to_present(cluster, now)
    return max(now, cluster.polled_at + timedelta.resolution)  # History must run forwards.


def _note_jump(cluster: Cluster, now: datetime, elapsed: timedelta, gain: timedelta) -> None:
    """Note whether our clock has jumped: in `elapsed`, it gained `gain` on the API server's."""
    # If it has gained more than has elapsed, it is the API server's clock that has gone back.
    if clock.MAX_SKEW < gain <= elapsed + clock.MAX_SKEW and not clock.is_confirmed():
        cluster.clock_jumped_at = now
    elif cluster.clock_jumped_at and abs(now - cluster.clock_jumped_at) > _STEADY_AFTER:
        cluster.clock_jumped_at = None


def _is_short_run_after_jump(cluster: Cluster, polled_at: datetime, now: datetime) -> bool:
    """Tell whether only the last few polls lie in the future, and none led up to them.

    Anything longer may well be true history, seen from a clock that is slow now."""
    future = now + clock.MAX_SKEW
    before_run = future, polled_at - _SHORT_RUN
    first_polled_at = cluster.first_polled_at or polled_at
    if (
        future < first_polled_at < polled_at - _SHORT_RUN
        or cluster.gaps.filter(Q(start__range=before_run) | Q(end__range=before_run)).exists()
        or QueueSnapshot.objects.filter(queue__cluster=cluster, at__range=before_run).exists()
    ):
        return False
    return (
        first_polled_at > future
        or cluster.gaps.filter(start__lte=future, end__gt=future).exists()
        # A quiet cluster stores nothing, but takes this many polls to get there without a gap.
        or cluster.polls < (polled_at - now).total_seconds() // settings.STALE_SECONDS
    )


def clock_warnings(cluster: Cluster) -> list[str]:
    warnings = []
    if lead := cluster.clock_lead_seconds:
        lead_text = f"{round(abs(lead) / 60):,} min {'ahead of' if lead > 0 else 'behind'}"
        warning = f"Queuedeck's clock is {lead_text} the API server's. Set the one that is wrong."
        if lead > 0 and cluster.clock_jumped_at:
            warning += " It has just jumped, so for now timed actions go by the API server's."
        warnings.append(warning)
    if cluster.is_dated_in_future:
        warnings.append(
            f"History reaches to {cluster.polled_at:%Y-%m-%d %H:%M} UTC, which is in the future "
            "by Queuedeck's clock. That clock is slow, or was fast for a long time. Until it gets "
            "there, polls are stored under that time and the cluster counts as stale."
        )
    return warnings
