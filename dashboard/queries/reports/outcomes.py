"""Reports how workloads ended, why they were evicted, and what preemption threw away."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import Case, Count, F, QuerySet, When

from dashboard.domain.history.held_periods import held_periods, held_thousandths
from dashboard.domain.history.runs import EVICTED, INTERRUPTIONS, RunFlag
from dashboard.domain.history.series import MICRO
from dashboard.domain.history.usage import hours
from dashboard.domain.quantity import devices_first
from dashboard.domain.queues import Allocation, FlavorResource
from dashboard.models import Run
from dashboard.models.usage_records import runs_touching
from dashboard.queries.reports.base import Report, ReportPeriod
from dashboard.queries.reports.dispatched import counted_on_managers
from dashboard.queries.workloads.pending_queues import sql_list
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.words import Words

UNKNOWN_REASON = "unknown"
_USUAL = ("succeeded", "failed", "deleted")


class _Eviction(NamedTuple):
    dimension_id: int
    second: int
    reason: str
    lost: Counter[FlavorResource]
    is_partial: bool  # It may have lost more.
    is_estimated: bool  # It may have lost more or less.


@dataclass
class OutcomeRow:
    scheduler: str
    group: str
    outcomes: Counter[str] = field(default_factory=Counter)
    evictions: Counter[str] = field(default_factory=Counter)
    # These count by reason the evictions of a run whose length or size is not fully known.
    unmeasured: Counter[str] = field(default_factory=Counter)
    estimated: set[str] = field(default_factory=set)  # A loss for these reasons is inferred.
    # This is the running time that was thrown away, by reason, in thousandths times seconds.
    lost: Counter[tuple[str, FlavorResource]] = field(default_factory=Counter)

    def add_eviction(self, eviction: _Eviction) -> None:
        reason = eviction.reason or UNKNOWN_REASON
        self.evictions[reason] += 1
        self.unmeasured[reason] += eviction.is_partial
        if eviction.is_estimated:
            self.estimated.add(reason)
        for flavor_resource, amount in eviction.lost.items():
            self.lost[reason, flavor_resource] += amount

    @property
    def words(self) -> Words:
        return SCHEDULERS[self.scheduler].words

    @property
    def other_outcomes(self) -> list[tuple[str, int]]:
        return [(name, size) for name, size in self.outcomes.most_common() if name not in _USUAL]

    @property
    def other_labels(self) -> list[str]:
        return [name for name, _ in self.other_outcomes]

    @property
    def commonest_evictions(self) -> list[tuple[str, int]]:
        return self.evictions.most_common()

    @property
    def other_count(self) -> int:
        return sum(size for _, size in self.other_outcomes)

    @property
    def has_only_preemptions(self) -> bool:
        return bool(self.words.preemption) and self.evictions.keys() <= {self.words.preemption}

    @property
    def unmeasured_evictions(self) -> int:
        return self.unmeasured.total()

    @property
    def unmeasured_preemptions(self) -> int | None:
        """Count the preemptions whose loss is not fully known, and evictions that may be ones."""
        if not self.words.preemption:
            return None
        return self.unmeasured[self.words.preemption] + self.evictions[UNKNOWN_REASON]

    @property
    def is_partial(self) -> bool:
        return bool(self.unmeasured_evictions or self.unmeasured_preemptions)

    @property
    def is_estimated(self) -> bool:
        return bool(self.estimated)

    @property
    def is_preemption_estimated(self) -> bool:
        return self.words.preemption in self.estimated

    @property
    def lost_to_preemption(self) -> list[Allocation] | None:
        if not self.words.preemption:
            return None
        return self._lost_hours(self.words.preemption, bool(self.unmeasured_preemptions))

    @property
    def lost_to_evictions(self) -> list[Allocation] | None:
        return self._lost_hours(None, bool(self.unmeasured_evictions))

    def _lost_hours(self, wanted: str | None, is_partial: bool) -> list[Allocation] | None:
        """Add up the resource-hours that were lost for this reason or, with None, for any.

        Return None in place of nothing, if something may have been lost."""
        totals: Counter[FlavorResource] = Counter()
        for (reason, flavor_resource), amount in self.lost.items():
            if amount and wanted in (None, reason):
                totals[flavor_resource] += amount
        order = sorted(totals, key=lambda key: (devices_first(key[1]), key[0] or ""))
        lost = [Allocation(*key, hours(totals[key])) for key in order]
        return None if is_partial and not lost else lost


def outcome_report(periods: Sequence[ReportPeriod]) -> Report[OutcomeRow]:
    """Count each group's outcomes and evictions, and the running time that evictions lost."""
    rows: dict[tuple[str, str], OutcomeRow] = {}
    totals: dict[str, OutcomeRow] = {}

    def rows_of(period: ReportPeriod, dimension_id: int, second: int) -> list[OutcomeRow]:
        scheduler, scope = period.records.dimensions[dimension_id]
        if not period.sees(scope := period.records.scopes.at(scheduler, scope, second)):
            return []
        key = scheduler, period.question.group_of(scope)
        if key not in rows:
            rows[key] = OutcomeRow(*key)
            totals.setdefault(scheduler, OutcomeRow(scheduler, ""))
        return [rows[key], totals[scheduler]]

    for period in periods:
        unmeasured = 0
        for dimension_id, second, outcome, count in _count_outcomes(period):
            for row in rows_of(period, dimension_id, second):
                row.outcomes[outcome] += count
        for eviction in _evictions(period):
            its_rows = rows_of(period, eviction.dimension_id, eviction.second)
            unmeasured += bool(its_rows and eviction.is_partial)
            for row in its_rows:
                row.add_eviction(eviction)
        if unmeasured:
            period.notes.append(
                f"For {unmeasured:,} of the evictions the run's length or size is unknown, "
                "so more hours were lost than are shown."
            )
    order = sorted(rows, key=lambda key: (key[0], not key[1], key[1]))
    return Report(periods, [rows[key] for key in order], [totals[key] for key in sorted(totals)])


def _ended_runs(period: ReportPeriod, runs: QuerySet[Run]) -> QuerySet[Run]:
    runs = runs.filter(until__gte=period.kept_start * MICRO, until__lt=period.end * MICRO)
    for (first, last), dimension_ids in counted_on_managers(period).items():
        span = first * MICRO, last * MICRO - 1
        runs = runs.exclude(dimension__in=sql_list(dimension_ids), until__range=span)
    return runs


def _count_outcomes(period: ReportPeriod) -> Iterable[tuple[int, int, str, int]]:
    """Count workloads by dimension and outcome. The time is exact only where the group needs it."""
    start, scopes = period.kept_start, period.records.scopes
    moved = [
        pk
        for pk, (scheduler, scope) in period.records.dimensions.items()
        if scopes.changes(scheduler, scope, start, period.end)
    ]
    second = Case(When(dimension__in=sql_list(moved), then=F("until") / MICRO), default=start)
    ended = _ended_runs(period, runs_touching(period.cluster, start, period.end))
    runs = ended.exclude(outcome__in=("", *INTERRUPTIONS))
    return runs.values_list("dimension", second, "outcome").annotate(count=Count("*")).order_by()


def _evictions(period: ReportPeriod) -> Iterator[_Eviction]:
    # Evictions have a small index of their own, by dimension.
    evicted = Run.objects.filter(outcome=EVICTED, dimension__in=sql_list(period.records.dimensions))
    times = (F(name) / MICRO for name in ("reserved_at", "admitted_at", "until"))
    columns = "template", "dimension", "reason", "flags", "size_changes"
    rows = list(_ended_runs(period, evicted).values_list(*columns, *times))
    specs = period.records.specs([row[0] for row in rows])
    for template_id, dimension_id, reason, flags, changes, reserved_at, admitted_at, until in rows:
        spec, lost = specs[template_id], Counter[FlavorResource]()
        if reserved_at is not None:
            for start, end, size in held_periods(spec, changes, reserved_at, admitted_at, until):
                for key, amount in held_thousandths(spec, size).items():
                    lost[key] += amount * (end - start)
        is_vague = flags & (RunFlag.MAY_BEGIN_EARLIER | RunFlag.MAY_END_LATER)
        is_partial = bool(is_vague or reserved_at is None or spec.holds is None or spec.is_minimum)
        is_estimated = bool(flags & RunFlag.ESTIMATED)
        yield _Eviction(dimension_id, until, reason, lost, is_partial, is_estimated)
