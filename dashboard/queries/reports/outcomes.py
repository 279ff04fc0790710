"""Reports how workloads ended, why they were evicted, and what preemption threw away."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from django.db.models import Count

from dashboard.domain.history.series import HOUR, MICRO
from dashboard.domain.quantity import devices_first
from dashboard.domain.queues import Allocation, FlavorResource
from dashboard.models import Ending
from dashboard.queries.reports.base import Report, ReportPeriod
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.words import Words

UNKNOWN_REASON = "unknown"
_USUAL = ("succeeded", "failed", "deleted")
_LostTime = dict[tuple[str, FlavorResource], Decimal]


@dataclass
class OutcomeRow:
    scheduler: str
    group: str
    outcomes: Counter[str] = field(default_factory=Counter)
    evictions: Counter[str] = field(default_factory=Counter)
    unmeasured: int = 0  # Evictions of a run whose start or size was not seen.
    # The running time that was thrown away, by reason, in units times seconds.
    lost: _LostTime = field(default_factory=lambda: defaultdict(Decimal))

    @property
    def words(self) -> Words:
        return SCHEDULERS[self.scheduler].words

    @property
    def other_outcomes(self) -> list[tuple[str, int]]:
        return [(name, size) for name, size in self.outcomes.most_common() if name not in _USUAL]

    @property
    def commonest_evictions(self) -> list[tuple[str, int]]:
        return self.evictions.most_common()

    @property
    def other_count(self) -> int:
        return sum(size for _, size in self.other_outcomes)

    @property
    def lost_to_preemption(self) -> list[Allocation] | None:
        return self._lost_hours(self.words.preemption) if self.words.preemption else None

    @property
    def lost_to_evictions(self) -> list[Allocation]:
        return self._lost_hours(None)

    def _lost_hours(self, wanted: str | None) -> list[Allocation]:
        """Add up the resource-hours that were lost for this reason or, with None, for any."""
        totals: defaultdict[FlavorResource, Decimal] = defaultdict(Decimal)
        for (reason, flavor_resource), amount in self.lost.items():
            if amount and wanted in (None, reason):
                totals[flavor_resource] += amount
        order = sorted(totals, key=lambda key: (devices_first(key[1]), key[0] or ""))
        return [Allocation(*key, totals[key] / HOUR) for key in order]


def outcome_report(period: ReportPeriod) -> Report[OutcomeRow]:
    """Count each group's outcomes and evictions, and the running time that evictions lost."""
    rows: dict[tuple[str, str], OutcomeRow] = {}
    totals: dict[str, OutcomeRow] = {}

    def rows_of(dimension_id: int) -> list[OutcomeRow]:
        if dimension_id not in period.visible_dimensions:
            return []
        scheduler, scope = period.dimensions[dimension_id]
        key = scheduler, period.question.group_of(scope)
        if key not in rows:
            rows[key] = OutcomeRow(*key)
            totals.setdefault(scheduler, OutcomeRow(scheduler, ""))
        return [rows[key], totals[scheduler]]

    start, end = period.kept_start * MICRO, period.end * MICRO
    endings = Ending.objects.filter(dimension__in=period.dimension_rows, at__gte=start, at__lt=end)
    endings = endings.exclude(period.counted_on_managers("at"))
    counted = endings.filter(Ending.are_evictions(False)).values_list("dimension", "reason")
    for dimension_id, outcome, size in counted.annotate(size=Count("*")):
        for row in rows_of(dimension_id):
            row.outcomes[outcome] += size
    evictions = endings.filter(Ending.are_evictions(True))
    for dimension_id, reason, lost in evictions.values_list("dimension", "reason", "lost"):
        for row in rows_of(dimension_id):
            row.evictions[reason or UNKNOWN_REASON] += 1
            if lost is None:
                row.unmeasured += 1
            for allocation in lost or ():
                row.lost[reason, (allocation.flavor, allocation.resource)] += allocation.amount
    if unmeasured := sum(total.unmeasured for total in totals.values()):
        period.notes.append(
            f"For {unmeasured:,} of the evictions no poll saw the run, so its hours are left out."
        )
    order = sorted(rows, key=lambda key: (key[0], not key[1], key[1]))
    return Report(period, [rows[key] for key in order], [totals[key] for key in sorted(totals)])
