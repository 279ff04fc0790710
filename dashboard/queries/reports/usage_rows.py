"""Works out the figures of a row of the usage report, and which of them are unknown."""

from decimal import Decimal
from typing import NamedTuple

from dashboard.domain.history.usage import FRACTION_SCALE, hours, units
from dashboard.queries.reports.usage_sums import RowSums

Peak = tuple[int, int]  # The peak and the 95th percentile, in thousandths.


class UsageRow(NamedTuple):
    scheduler: str
    group: str
    flavor: str | None
    resource: str
    sums: RowSums
    has_quota: bool  # The quota of at least one queue is counted for the group.
    used_other_queues: bool  # The group used queues whose quota is not counted for it.
    use: Peak | None  # It is None if no part of the period has runs.
    demand: Peak | None
    currency: str  # It is empty if there are no prices.
    lacks_flavor: bool = False  # The row has the runs whose flavor is unknown.

    @property
    def hours(self) -> Decimal | None:
        return _or_unknown(self.sums.use_unknown, hours(self.sums.used))

    @property
    def admitted_hours(self) -> Decimal | None:
        is_partial = self.sums.use_unknown or self.sums.admitted_unknown
        return _or_unknown(is_partial, hours(self.sums.admitted))

    @property
    def admitted_unknown_hours(self) -> Decimal:
        return hours(self.sums.admitted_unknown)

    @property
    def running_hours(self) -> Decimal | None:
        is_partial = self.sums.use_unknown or self.sums.running_unknown
        return _or_unknown(is_partial, hours(self.sums.running))

    @property
    def running_unknown_hours(self) -> Decimal:
        return hours(self.sums.running_unknown)

    @property
    def measured_hours(self) -> Decimal | None:
        """Return no more than was held, which a quarter of an hour that is cut could give."""
        return hours(min(self.sums.measured, self.sums.used)) or None

    @property
    def busy_hours(self) -> Decimal | None:
        measured = self.measured_hours
        return None if measured is None else measured * self.sums.busy / self.sums.measured

    @property
    def borrowed_hours(self) -> Decimal | None:
        return _or_unknown(self.is_partial, hours(self.sums.borrowed))

    @property
    def quota_hours(self) -> Decimal | None:
        return _or_unknown(self.sums.quota_unknown or not self.has_quota, hours(self.sums.quota))

    @property
    def carried_quota_hours(self) -> Decimal | None:
        return None if self.quota_hours is None else hours(self.sums.carried)

    @property
    def idle_hours(self) -> Decimal | None:
        if self.quota_hours is None:
            return None
        return _or_unknown(self.sums.use_unknown, hours(self.sums.idle) / FRACTION_SCALE)

    @property
    def of_quota(self) -> Decimal | None:
        """Set the use against the quota, over the time for which that is known."""
        if self.used_other_queues or self.hours is None or not self.quota_hours:
            return None
        return hours(max(0, self.sums.used - self.sums.used_without_quota)) / self.quota_hours

    @property
    def peak(self) -> Decimal | None:
        return self._amount(self.use, 0)

    @property
    def p95(self) -> Decimal | None:
        return self._amount(self.use, 1)

    @property
    def peak_demand(self) -> Decimal | None:
        return None if self.demand is None else units(self.demand[0])

    @property
    def p95_demand(self) -> Decimal | None:
        return None if self.demand is None else units(self.demand[1])

    @property
    def cost(self) -> Decimal | None:
        if not self.currency or (not self.sums.priced and self.is_cost_partial):
            return None
        return self.sums.cost

    @property
    def unpriced_hours(self) -> Decimal | None:
        return hours(self.sums.used - self.sums.priced) if self.currency else None

    @property
    def is_cost_partial(self) -> bool:
        return bool(self.sums.use_unknown or self.sums.priced < self.sums.used)

    @property
    def is_partial(self) -> bool:
        """Tell whether some use or quota was unknown for some of the time."""
        return bool(self.sums.use_unknown or self.sums.quota_unknown)

    @property
    def is_estimated(self) -> bool:
        return bool(self.sums.estimated)

    @property
    def is_peak_partial(self) -> bool:
        """Tell whether the row has use that is in no run, and so in no peak."""
        return bool(self.sums.use_unknown or self.sums.used_outside_runs)

    def _amount(self, peak: Peak | None, index: int) -> Decimal | None:
        return None if peak is None else _or_unknown(self.is_peak_partial, units(peak[index]))


def _or_unknown(is_incomplete: int, amount: Decimal) -> Decimal | None:
    """Return None in place of a zero that is incomplete."""
    return None if is_incomplete and not amount else amount
