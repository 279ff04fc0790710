"""Reports the resource-hours that each group used, against its quota."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dashboard.domain.history.series import ObservedTime
from dashboard.domain.quantity import devices_first
from dashboard.domain.queues import FlavorResource
from dashboard.queries.reports.base import Grouping, Report, ReportPeriod, shared_scheduler
from dashboard.queries.reports.cluster_usage import ClusterUsage
from dashboard.queries.reports.costs import CostRow
from dashboard.queries.reports.usage_rows import Peak, UsageRow
from dashboard.queries.reports.usage_sums import RowSums
from dashboard.schedulers.registry import SCHEDULERS

if TYPE_CHECKING:
    from dashboard.queries.reports.run_columns import Slot

ALL_FLAVORS = "all flavors"
COST_TABLES = ("costs", "total_costs")
_GroupKey = tuple[str, str | None]  # A scheduler and a group. The group of the totals is None.
_RowKey = tuple[_GroupKey, FlavorResource]


def usage_report(periods: Sequence[ReportPeriod]) -> Report[UsageRow]:
    """Add up each group's use and quota over these clusters."""
    tables = UsageTables(periods)
    report = tables.report(periods[0].question.adds_flavors)
    costs: dict[str, list[Any]] = dict(zip(COST_TABLES, tables.costs(), strict=True))
    return replace(report, breakdowns=costs)


class UsageTables:
    """Reads the clusters once, for rows with their flavors apart or together."""

    def __init__(self, periods: Sequence[ReportPeriod]) -> None:
        self._periods, self._question = periods, periods[0].question
        self._clusters = [ClusterUsage(period) for period in periods]
        self._scheduler_of = shared_scheduler(periods)
        self._sums: defaultdict[_RowKey, RowSums] = defaultdict(RowSums)
        self._with_quota: set[_RowKey] = set()
        self._guests: set[_RowKey] = set()  # These have used a queue that they do not own.
        self._lacking_flavors: set[_RowKey] = set()
        self._with_flavors: set[tuple[str, str]] = set()  # By scheduler and resource.
        for cluster in self._clusters:
            self._group(cluster)

    def _group(self, cluster: ClusterUsage) -> None:
        """Count use for the group that had it, and quota for the queue's owner."""
        question, owners = self._question, cluster.owners()
        is_by_queue = question.grouping in (Grouping.COHORT, Grouping.CLUSTER_QUEUE)
        for (own_scheduler, scope, key), sums in cluster.sums.items():
            flavor, resource = key
            if question.resource not in ("", resource):
                continue
            scheduler, group = self._scheduler_of(own_scheduler), question.group_of(scope)
            # The owner is None if the user may not count the queue's quota.
            owner = owners.get((own_scheduler, scope.cluster_queue))
            if is_by_queue and owner is not None:
                owner = group
            row, total = ((scheduler, group), key), ((scheduler, None), key)
            if flavor:
                self._with_flavors.add((scheduler, resource))
            is_use = sums.used or (scope.namespace and any(sums))
            if is_use and cluster.period.sees(scope):
                self._add(sums._replace(quota=0, carried=0, idle=0), row, total)
                if owner != group or not (group or is_by_queue):
                    self._guests |= {row, ((scheduler, ""), key)}
                if owner is None:
                    self._guests.add(total)
                if flavor is None and SCHEDULERS[own_scheduler].flavor_matcher:
                    self._lacking_flavors |= {row, total}
            if owner is not None:
                owners_row = (scheduler, owner), key
                self._with_quota |= {owners_row, total}
                if not scope.namespace and (sums.quota or sums.use_unknown):
                    self._add(_only_quota(sums), owners_row, total)

    def _add(self, sums: RowSums, *row_keys: _RowKey) -> None:
        for row_key in row_keys:
            self._sums[row_key] = self._sums[row_key].plus(sums)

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
        for row_key in demand:  # A group may have done nothing but wait.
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
    ) -> Iterator[dict[_RowKey, Peak]]:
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


def _only_quota(sums: RowSums) -> RowSums:
    """Keep what counts for the owner of a queue, with its marks."""
    return RowSums(
        quota=sums.quota,
        carried=sums.carried,
        idle=sums.idle,
        use_unknown=sums.use_unknown,
        quota_unknown=sums.quota_unknown,
    )


def _sort_key(row: UsageRow) -> tuple[object, ...]:
    where = row.scheduler, devices_first(row.resource), row.flavor or ""
    return *where, not row.group, -row.sums.used, row.group
