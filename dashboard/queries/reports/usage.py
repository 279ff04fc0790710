"""Reports the resource-hours that each group used, against its quota."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from dashboard.domain.history.series import MICRO, ObservedTime
from dashboard.domain.history.usage import FRACTION_SCALE, UsageScope, UsageSums, hours, units
from dashboard.domain.quantity import devices_first
from dashboard.domain.queues import FlavorResource, Level
from dashboard.models import QueueRevision
from dashboard.models.prices import PriceList
from dashboard.models.spans import in_force_during
from dashboard.queries.reports.base import Grouping, Report, ReportPeriod, shared_scheduler
from dashboard.queries.reports.costs import CostRow
from dashboard.queries.reports.gpu_sums import read_gpu_sums
from dashboard.queries.reports.usage_sums import Entry, RowSums, read_sums
from dashboard.schedulers.registry import SCHEDULERS

if TYPE_CHECKING:
    from dashboard.queries.reports.run_columns import Slot

ALL_FLAVORS = "all flavors"
COST_TABLES = ("costs", "total_costs")
_QueueName = tuple[str, str]  # A scheduler and a cluster queue.
_GroupKey = tuple[str, str | None]  # A scheduler and a group. The group of the totals is None.
_RowKey = tuple[_GroupKey, FlavorResource]
_Peak = tuple[int, int]  # The peak and the 95th percentile, in thousandths.


class UsageRow(NamedTuple):
    scheduler: str
    group: str
    flavor: str | None
    resource: str
    sums: RowSums
    has_quota: bool  # The quota of at least one queue is counted for the group.
    used_other_queues: bool  # The group used queues whose quota is not counted for it.
    use: _Peak | None  # It is None if no part of the period has runs.
    demand: _Peak | None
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

    def _amount(self, peak: _Peak | None, index: int) -> Decimal | None:
        return None if peak is None else _or_unknown(self.is_peak_partial, units(peak[index]))


def _or_unknown(is_incomplete: int, amount: Decimal) -> Decimal | None:
    """Return None in place of a zero that is incomplete."""
    return None if is_incomplete and not amount else amount


def usage_report(periods: Sequence[ReportPeriod]) -> Report[UsageRow]:
    """Add up each group's use and quota over these clusters."""
    tables = UsageTables(periods)
    report = tables.report(periods[0].question.adds_flavors)
    costs: dict[str, list[Any]] = dict(zip(COST_TABLES, tables.costs(), strict=True))
    return replace(report, breakdowns=costs)


class _ClusterUsage:
    """Holds the sums of one cluster by scope, before they are grouped."""

    def __init__(self, period: ReportPeriod) -> None:
        # numpy takes a tenth of a second to load, which only a report should have to wait for.
        from dashboard.queries.reports.run_usage import RunUsage

        period.widen_to_quarters()
        self.period, self.prices = period, PriceList.of(period.cluster)
        self.sums: defaultdict[Entry, RowSums] = defaultdict(RowSums)
        start, end = period.kept_start, period.end
        quota_span = period.records.quota_span(start, end)
        changes = *self.prices.changes(start, end), period.retention.runs_from
        cuts = sorted({second for second in changes if start < second < end})
        self.runs = RunUsage(period, {*cuts, *(at for at in quota_span if start < at < end)})
        for slot, key, sums in self.runs.sums():
            if sums.used and not quota_span[0] <= slot.start < quota_span[1]:
                # The few seconds by which an object's times may pass the last poll are no gap.
                is_early = slot.start < quota_span[0] or quota_span[0] == quota_span[1]
                sums = sums._replace(used_without_quota=sums.used, quota_unknown=int(is_early))
            self._add((slot.scheduler, slot.scope, key), sums, slot.start)
        for span in pairwise([start, *cuts, end]):
            for entry, stored in read_sums(period, *span).items():
                is_before_runs = span[0] < period.retention.runs_from
                self._add(entry, _as_row_sums(stored, is_before_runs), span[0])
        self._add_gpu_use()
        self._add_notes()

    def _add_gpu_use(self) -> None:
        """Add busy and measured time, where the namespace has held that resource in the period."""
        held = {(scope.namespace, key) for (_, scope, key), sums in self.sums.items() if sums.used}
        for entry, sums in read_gpu_sums(self.period):
            if (entry[1].namespace, entry[2]) in held:
                self.sums[entry] = self.sums[entry].plus(sums)

    def _add(self, entry: Entry, sums: RowSums, second: int) -> None:
        if sums.used and self.prices and (rate := self.prices.rate(*entry[2], second)) is not None:
            sums = sums._replace(cost=hours(sums.used) * rate, priced=sums.used)
        earlier = self.sums.get(entry)
        self.sums[entry] = earlier.plus(sums) if earlier else sums

    def _add_notes(self) -> None:
        period, question = self.period, self.period.question
        seen = {key[1] for (_, scope, key) in self.sums if period.sees(scope)}
        period.resources = sorted(seen, key=devices_first)
        if seen and question.resource not in ("", *seen):
            period.notes.append(f"It has no such resource, but {', '.join(period.resources)}.")
        if period.kept_start < period.retention.runs_from:
            period.notes.append(
                f"Before {period.say(period.retention.runs_from)} no runs were kept. That time has "
                "only the use that polls observed, with no submitters and no peaks."
            )
        scopes = (scope for _, scope in period.records.dimensions.values())
        if any(scope.worker and period.sees(scope) for scope in scopes):
            period.notes.append(
                "Quota that was reserved while a job waited for a worker cluster is no use. A job "
                "that ran counts on its worker, or here if that cluster has no record of it."
            )
        if question.grouping == Grouping.COHORT:
            period.notes.append(
                "A row has only the queues directly below it, and all that they borrowed, "
                "also from each other."
            )

    def owners(self) -> dict[_QueueName, str]:
        """Return the group that owns each queue whose quota the user may count.

        A group owns a queue if it alone used it. Otherwise the owner is ""."""
        period = self.period
        users: defaultdict[_QueueName, set[UsageScope]] = defaultdict(set)
        for (scheduler, scope, _), sums in self.sums.items():
            scopes = users[scheduler, scope.cluster_queue]
            if scope.namespace and sums.used:
                scopes.add(scope)
        # A queue that nobody used belongs to those who had a local queue for it at the end.
        if unused := {name for name, scopes in users.items() if not scopes}:
            last = period.end * MICRO - 1
            in_force = in_force_during(period.cluster.pk, last, last)
            rows = QueueRevision.objects.filter(in_force, level=Level.LOCAL_QUEUE)
            for scheduler, *names in rows.values_list("scheduler", "parent", "namespace", "name"):
                if names[0] and (scheduler, names[0]) in unused:
                    scope = period.records.scopes.at(
                        scheduler, UsageScope("", *names), last // MICRO
                    )
                    users[scheduler, names[0]].add(scope)
        sees_all = period.access.sees_all(period.cluster)
        owners = {}
        for name, scopes in users.items():
            if sees_all or (scopes and all(map(period.sees, scopes))):
                groups = set(map(period.question.group_of, scopes))
                is_shared = len(groups) != 1 or period.question.grouping == Grouping.SUBMITTER
                owners[name] = "" if is_shared else groups.pop()
        return owners


def _as_row_sums(stored: UsageSums, is_before_runs: bool) -> RowSums:
    return RowSums(
        **stored._asdict(),
        used_outside_runs=stored.used,
        admitted=0 if is_before_runs else stored.used,
        admitted_unknown=stored.used if is_before_runs else 0,
        running_unknown=stored.used,
    )


class UsageTables:
    """Reads the clusters once, for rows with their flavors apart or together."""

    def __init__(self, periods: Sequence[ReportPeriod]) -> None:
        self._periods, self._question = periods, periods[0].question
        self._clusters = [_ClusterUsage(period) for period in periods]
        self._scheduler_of = shared_scheduler(periods)
        self._sums: defaultdict[_RowKey, RowSums] = defaultdict(RowSums)
        self._with_quota: set[_RowKey] = set()
        self._guests: set[_RowKey] = set()  # These have used a queue that they do not own.
        self._lacking_flavors: set[_RowKey] = set()
        self._with_flavors: set[tuple[str, str]] = set()  # By scheduler and resource.
        for cluster in self._clusters:
            self._group(cluster)

    def _group(self, cluster: _ClusterUsage) -> None:
        """Count use for the group that had it, and quota for the queue's owner."""
        question, owners = self._question, cluster.owners()
        is_by_queue = question.grouping in (Grouping.COHORT, Grouping.CLUSTER_QUEUE)
        for (own_scheduler, scope, key), sums in cluster.sums.items():
            if question.resource not in ("", key[1]):
                continue
            scheduler, group = self._scheduler_of(own_scheduler), question.group_of(scope)
            owner = owners.get((own_scheduler, scope.cluster_queue))
            if is_by_queue and owner is not None:
                owner = group
            row, total, parts = ((scheduler, group), key), ((scheduler, None), key), []
            if key[0]:
                self._with_flavors.add((scheduler, key[1]))
            if (sums.used or (scope.namespace and any(sums))) and cluster.period.sees(scope):
                parts.append((row, sums._replace(quota=0, carried=0, idle=0)))
                if owner != group or not (group or is_by_queue):
                    self._guests |= {row, ((scheduler, ""), key)}
                if owner is None:
                    self._guests.add(total)
                if key[0] is None and SCHEDULERS[own_scheduler].flavor_matcher:
                    self._lacking_flavors |= {row, total}
            if owner is not None:
                self._with_quota |= {((scheduler, owner), key), total}
                if not scope.namespace and (sums.quota or sums.use_unknown):
                    unknown = {"use_unknown": sums.use_unknown, "quota_unknown": sums.quota_unknown}
                    quota = RowSums(
                        quota=sums.quota, carried=sums.carried, idle=sums.idle, **unknown
                    )
                    parts.append((((scheduler, owner), key), quota))
            for row_key, part in parts:
                self._sums[row_key] = self._sums[row_key].plus(part)
                self._sums[total] = self._sums[total].plus(part)

    @property
    def _currency(self) -> str:
        return max(cluster.prices.currency for cluster in self._clusters)

    def costs(self) -> tuple[list[CostRow], list[CostRow]]:
        """Return the cost of each group, the highest first, and the totals, if there are prices."""
        rows: dict[_GroupKey, CostRow] = {}
        for ((scheduler, group), (_, resource)), sums in self._sums.items():
            if (currency := self._currency) and (sums.used or sums.use_unknown):
                row = rows.setdefault((scheduler, group), CostRow(scheduler, group or "", currency))
                row.add(resource, sums)
        groups = [row for (_, group), row in rows.items() if group is not None]
        groups.sort(key=lambda row: (row.scheduler, not row.group, -(row.cost or 0), row.group))
        return groups, [rows[key] for key in sorted(key for key in rows if key[1] is None)]

    def report(self, adds_flavors: bool, resources: Collection[str] = ()) -> Report[UsageRow]:
        """Make the rows of these resources, or else of all that were asked for.

        With `adds_flavors`, a group has one row for each resource."""
        if not resources and self._question.resource:
            resources = [self._question.resource]
        members: defaultdict[_RowKey, list[_RowKey]] = defaultdict(list)
        for group_key, held in self._sums:
            if not resources or held[1] in resources:
                shown = (None, held[1]) if adds_flavors else held
                members[group_key, shown].append((group_key, held))
        use, demand = self._peaks(adds_flavors, resources)
        no_peak = (0, 0) if self._seconds else None
        for row_key in demand or ():  # A group may have done nothing but wait.
            members.setdefault(row_key, [])
        currency = self._currency
        rows: list[UsageRow] = []
        totals: list[UsageRow] = []
        for row_key, keys in members.items():
            ((scheduler, group), (flavor, resource)), sums = row_key, RowSums()
            for key in keys:
                sums = sums.plus(self._sums[key])
            if flavor and ((scheduler, group), (None, resource)) in self._lacking_flavors:
                sums = sums._replace(use_unknown=1)
            if adds_flavors and (scheduler, resource) in self._with_flavors:
                flavor = ALL_FLAVORS
            (totals if group is None else rows).append(
                UsageRow(
                    *(scheduler, group or "", flavor, resource, sums),
                    has_quota=not self._with_quota.isdisjoint(keys),
                    used_other_queues=not self._guests.isdisjoint(keys),
                    use=use.get(row_key, no_peak),
                    demand=demand.get(row_key, no_peak),
                    currency=currency,
                    lacks_flavor=not adds_flavors and row_key in self._lacking_flavors,
                )
            )
        return Report(self._periods, sorted(rows, key=_sort_key), sorted(totals, key=_sort_key))

    @property
    def _seconds(self) -> int:
        """Return the length of the time for which any of the clusters has runs."""
        known = ObservedTime(sorted(cluster.runs.known_span for cluster in self._clusters))
        return sum(end - start for start, end in known.spans)

    def _peaks(
        self, adds_flavors: bool, resources: Collection[str]
    ) -> Iterator[dict[_RowKey, _Peak]]:
        """Yield the peaks of every row and total: first those of use, then those of demand."""
        from dashboard.queries.reports.peaks import peaks_by_group

        def group_of(slot: "Slot") -> _GroupKey:
            return self._scheduler_of(slot.scheduler), self._question.group_of(slot.scope)

        def total_of(slot: "Slot") -> _GroupKey:
            return self._scheduler_of(slot.scheduler), None

        runs = [cluster.runs for cluster in self._clusters]
        for all_parts in (
            [cluster.use(adds_flavors) for cluster in runs],
            [cluster.demand(adds_flavors) for cluster in runs],
        ):
            parts = [part.of_resources(resources) if resources else part for part in all_parts]
            yield peaks_by_group(parts, (group_of, total_of), self._seconds)


def _sort_key(row: UsageRow) -> tuple[object, ...]:
    where = row.scheduler, devices_first(row.resource), row.flavor or ""
    return *where, not row.group, -row.sums.used, row.group
