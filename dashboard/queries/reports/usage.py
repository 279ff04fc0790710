"""Reports the resource-hours that each group used, against its quota."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain
from typing import NamedTuple

from dashboard.domain.dispatch import NO_WORKER_YET
from dashboard.domain.history.series import (
    DAY,
    MICRO,
    QUARTER_HOUR,
    ObservedTime,
    round_down,
    round_up,
)
from dashboard.domain.history.usage import UsageScope, UsageSums, hours, idle_hours
from dashboard.domain.quantity import devices_first
from dashboard.domain.queues import FlavorResource, Level
from dashboard.models import Cluster, QueueRevision, UsageDay, history
from dashboard.models.history_records import (
    ScopeResolver,
    installations_ever,
    observed_clock,
    read_usage,
)
from dashboard.models.spans import in_force_during
from dashboard.queries.reports.base import Grouping, Report, ReportPeriod

_Entry = tuple[str, UsageScope, FlavorResource]  # The first is the scheduler.
_Part = tuple[_Entry, list[int] | UsageSums]
_QueueName = tuple[str, str]  # A scheduler and a cluster queue.
_RowKey = tuple[str, str, FlavorResource]  # The first two are the scheduler and the group.
_ALL = "*"  # The group of the totals.


class UsageRow(NamedTuple):
    scheduler: str
    group: str
    flavor: str | None
    resource: str
    sums: UsageSums
    has_quota: bool  # The quota of at least one queue is counted for the group.
    used_other_queues: bool  # The group used queues whose quota is not counted for it.

    @property
    def hours(self) -> Decimal | None:
        return _or_unknown(self.sums.use_unknown, hours(self.sums.used))

    @property
    def borrowed_hours(self) -> Decimal | None:
        return _or_unknown(self.is_partial, hours(self.sums.borrowed))

    @property
    def quota_hours(self) -> Decimal | None:
        return _or_unknown(self.sums.quota_unknown or not self.has_quota, hours(self.sums.quota))

    @property
    def idle_hours(self) -> Decimal | None:
        if self.quota_hours is None:
            return None
        return _or_unknown(self.sums.use_unknown, idle_hours(self.sums))

    @property
    def of_quota(self) -> Decimal | None:
        if self.used_other_queues or self.hours is None or not self.quota_hours:
            return None
        return self.hours / self.quota_hours

    @property
    def is_partial(self) -> bool:
        """Tell whether some queue's use or quota was unknown for some of the time."""
        return bool(self.sums.use_unknown or self.sums.quota_unknown)


def _or_unknown(is_incomplete: int, amount: Decimal) -> Decimal | None:
    """Return None in place of a zero that is incomplete."""
    return None if is_incomplete and not amount else amount


def usage_report(period: ReportPeriod) -> Report[UsageRow]:
    """Add up each group's use and quota. A guest has used a queue that it does not own."""
    period.widen_to_quarters()
    usage = _without_use_on_workers(period, _read_usage(period, period.kept_start, period.end))
    _add_notes(period, usage)
    owners = _owners(period, usage)
    by_group: defaultdict[_RowKey, UsageSums] = defaultdict(UsageSums)
    overall: defaultdict[_RowKey, UsageSums] = defaultdict(UsageSums)
    with_quota, guests = set(), set()
    is_by_queue = period.question.grouping in (Grouping.COHORT, Grouping.CLUSTER_QUEUE)
    for (scheduler, scope, flavor_resource), sums in usage.items():
        if period.question.resource not in ("", flavor_resource[1]):
            continue
        group, owner = period.question.group_of(scope), owners.get((scheduler, scope.cluster_queue))
        if is_by_queue and owner is not None:
            owner = group
        total_key = scheduler, _ALL, flavor_resource
        parts = []  # Use counts for the group, and quota for the queue's owner.
        if period.sees(scope) and sums.used:
            parts.append((group, UsageSums(*sums[:2], quota_unknown=sums.quota_unknown)))
            if owner != group or not (group or is_by_queue):
                guests |= {(scheduler, group, flavor_resource), (scheduler, "", flavor_resource)}
            if owner is None:
                guests.add(total_key)
        if owner is not None:
            with_quota |= {(scheduler, owner, flavor_resource), total_key}
            if not scope.namespace and (sums.quota or sums.use_unknown):
                parts.append((owner, UsageSums(0, 0, *sums[2:])))
        for name, part in parts:
            key = scheduler, name, flavor_resource
            by_group[key] = by_group[key].plus(part)
            overall[total_key] = overall[total_key].plus(part)

    def as_rows(sums_by_key: dict[_RowKey, UsageSums]) -> list[UsageRow]:
        rows = [
            UsageRow(*key[:2], *key[2], sums, key in with_quota, key in guests)
            for key, sums in sums_by_key.items()
        ]
        rows.sort(key=_sort_key)
        return sum_over_flavors(rows) if period.question.adds_flavors else rows

    return Report(period, as_rows(by_group), [row._replace(group="") for row in as_rows(overall)])


def sum_over_flavors(rows: Iterable[UsageRow]) -> list[UsageRow]:
    """Add up the flavors, which leaves one row for each group and resource."""
    merged: dict[tuple[str, str, str], UsageRow] = {}
    for row in rows:
        first = merged.get(key := (row.scheduler, row.resource, row.group))
        merged[key] = row._replace(
            flavor=row.flavor and "all flavors",
            sums=first.sums.plus(row.sums) if first else row.sums,
            has_quota=row.has_quota or bool(first and first.has_quota),
            used_other_queues=row.used_other_queues or bool(first and first.used_other_queues),
        )
    return sorted(merged.values(), key=_sort_key)


def _add_notes(period: ReportPeriod, usage: dict[_Entry, UsageSums]) -> None:
    question = period.question
    seen = {flavor_resource[1] for (_, scope, flavor_resource) in usage if period.sees(scope)}
    period.resources = sorted(seen, key=devices_first)
    if seen and question.resource not in ("", *seen):
        period.notes.append(f"It has no such resource, but {', '.join(period.resources)}.")
    if period.cluster.is_dump and period.observed < 1:
        note = "A dump holds until the next only if that comes within QUEUEDECK_STALE_SECONDS."
        period.notes.append(note)
    if question.grouping == Grouping.COHORT:
        period.notes.append(
            "A row has only the queues directly below it, and all that they borrowed, "
            "also from each other."
        )


def _sort_key(row: UsageRow) -> tuple[object, ...]:
    where = row.scheduler, devices_first(row.resource), row.flavor or ""
    return *where, not row.group, -row.sums.used, row.group


def _owners(period: ReportPeriod, usage: dict[_Entry, UsageSums]) -> dict[_QueueName, str]:
    """Return the group that owns each queue whose quota the user may count.

    A group owns a queue if it alone used it. Otherwise the owner is ""."""
    users: defaultdict[_QueueName, set[UsageScope]] = defaultdict(set)
    for (scheduler, scope, _), sums in usage.items():
        scopes = users[scheduler, scope.cluster_queue]
        if scope.namespace and sums.used:
            scopes.add(scope)
    # A queue that nobody used belongs to those who had a local queue for it at the end.
    last = period.end * MICRO - 1
    for installation in period.cluster.installations:
        scheduler = installation.adapter.name
        without_users = (key for key, scopes in users.items() if not scopes)
        if unused := {queue for adapter, queue in without_users if adapter == scheduler}:
            stored = QueueRevision.objects.filter(
                in_force_during(period.cluster.pk, last, last),
                scheduler=scheduler,
                level=Level.LOCAL_QUEUE,
            )
            resolver = ScopeResolver.before(installation, period.end)
            for parent, namespace, local_queue in stored.values_list("parent", "namespace", "name"):
                if parent and parent in unused:
                    users[scheduler, parent].add(resolver.scope(parent, namespace, local_queue))
    sees_all = period.access.sees_all(period.cluster)
    owners = {}
    for name, scopes in users.items():
        if sees_all or (scopes and all(map(period.sees, scopes))):
            groups = set(map(period.question.group_of, scopes))
            owners[name] = groups.pop() if len(groups) == 1 else ""
    return owners


def _without_use_on_workers(
    period: ReportPeriod, usage: dict[_Entry, UsageSums]
) -> dict[_Entry, UsageSums]:
    """Take out a manager's reservations, so that each job's use counts once, where it runs.

    A job that runs counts here only for the time in which the user does not see its worker."""
    kept = {entry: sums for entry, sums in usage.items() if entry[1].worker != NO_WORKER_YET}
    for name in sorted({scope.worker for _, scope, _ in kept if scope.worker}):
        named = period.access.links.workers_named(period.cluster, name)
        # A cluster of which only one namespace is read has no usage.
        if not (workers := [worker for worker in named if not worker.namespace]):
            continue
        on_worker = {
            entry
            for entry in kept
            if entry[1].worker == name
            and all(period.access.sees(worker, entry[1].namespace) for worker in workers)
        }
        kept = {entry: sums for entry, sums in kept.items() if entry not in on_worker}
        for start, end in _unobserved_spans(period, workers):
            for entry, sums in _read_usage(period, start, end).items():
                if entry in on_worker:
                    kept[entry] = sums.plus(kept.get(entry, UsageSums()))
    if any(scope.worker and period.sees(scope) for _, scope, _ in usage):
        period.notes.append(
            "Quota that was reserved while a job waited for a worker cluster is no use. A job "
            "that ran counts on its worker, or here while that cluster was not read."
        )
    return kept


def _unobserved_spans(period: ReportPeriod, workers: list[Cluster]) -> Iterator[tuple[int, int]]:
    """Yield the parts of the period for which none of these clusters has usage of its own."""
    clocks = (observed_clock(worker, period.kept_start, period.end) for worker in workers)
    observed = ObservedTime(sorted(span for clock in clocks for span in clock.spans)).spans
    bounds = [period.kept_start, *chain.from_iterable(observed), period.end]
    for start, end in zip(bounds[::2], bounds[1::2], strict=True):
        # That long ago, only whole quarters of an hour are left.
        first = round_up(start, QUARTER_HOUR) if start < period.retention.detail_from else start
        last = round_down(end, QUARTER_HOUR) if end < period.retention.detail_from else end
        if period.clock.clip(first, last):
            yield first, last


def _read_usage(period: ReportPeriod, start: int, end: int) -> dict[_Entry, UsageSums]:
    """Read a part of the period: whole quarters of an hour from stored sums, the rest in detail."""
    first = round_up(start, QUARTER_HOUR)
    last = min(round_down(end, QUARTER_HOUR), period.retention.folded_until)
    if first < last:
        edges = chain(_usage_in_detail(period, start, first), _usage_in_detail(period, last, end))
        parts: Iterable[_Part] = chain(_usage_from_sums(period, first, last), edges)
    else:
        parts = _usage_in_detail(period, start, end)
    by_entry: defaultdict[_Entry, list[list[int] | UsageSums]] = defaultdict(list)
    for entry, sums in parts:
        by_entry[entry].append(sums)
    totals = (UsageSums._make(map(sum, zip(*rows, strict=True))) for rows in by_entry.values())
    return {entry: sums for entry, sums in zip(by_entry, totals, strict=True) if any(sums)}


def _usage_from_sums(period: ReportPeriod, start: int, end: int) -> Iterator[_Part]:
    rows = UsageDay.objects.filter(dimension__in=period.dimension_rows)
    whole_days = rows.filter(day__gte=start, day__lte=end - DAY)
    for dimension_id, totals in whole_days.values_list("dimension", "totals"):
        scheduler, scope = period.dimensions[dimension_id]
        for flavor, resource, sums in totals:
            yield (scheduler, scope, (flavor, resource)), sums
    edges = rows.filter(day__in={round_down(edge, DAY) for edge in (start, end) if edge % DAY})
    for dimension_id, day, packed in edges.values_list("dimension", "day", "quarters"):
        part = slice(max(0, start - day) // QUARTER_HOUR, (end - day) // QUARTER_HOUR)
        for flavor_resource, columns in history.unpack_quarters(packed).items():
            entry = *period.dimensions[dimension_id], flavor_resource
            yield entry, [sum(column[part]) for column in columns]


def _usage_in_detail(period: ReportPeriod, start: int, end: int) -> Iterator[_Part]:
    spans = list(period.clock.days(start, end))
    for installation in installations_ever(period.cluster) if spans else ():
        for span in spans:
            (usage,) = read_usage(installation, span, period.clock)
            for (scope, flavor_resource), sums in usage.items():
                yield (installation.adapter.name, scope, flavor_resource), sums
