"""Decides on which cluster a job counts that a MultiKueue manager has dispatched to a worker."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from django.db.models import F, Min, Q, QuerySet

from dashboard.domain.dispatch import MAX_CLOCK_DIFFERENCE, NO_WORKER_YET
from dashboard.domain.history.runs import RunFlag
from dashboard.domain.history.series import MICRO, Interval, ObservedTime, to_epoch
from dashboard.domain.history.usage import UsageScope
from dashboard.models import Cluster, Run
from dashboard.models.history_records import observed_clock
from dashboard.models.usage_records import runs_touching
from dashboard.queries.reports.base import ReportPeriod
from dashboard.queries.workloads.pending_queues import sql_list

_MARGIN = int(MAX_CLOCK_DIFFERENCE.total_seconds())
_MAX_SEPARATE_SPANS = 20  # With more gaps, it is quicker to read the runs between them too.


def workers_of(period: ReportPeriod, scope: UsageScope) -> tuple[Cluster, ...]:
    """Return the clusters on which the user sees the use of this scope's dispatched jobs."""
    if scope.worker in ("", NO_WORKER_YET):
        return ()
    named = period.access.links.workers_named(period.cluster, scope.worker)
    # A cluster of which only one namespace is read has no usage.
    workers = tuple(worker for worker in named if not worker.namespace)
    are_visible = all(period.access.sees(worker, scope.namespace) for worker in workers)
    return workers if are_visible else ()


def unobserved_spans(period: ReportPeriod, workers: tuple[Cluster, ...]) -> list[Interval]:
    """Return the parts of the period in which none of these clusters was observed."""
    clocks = (observed_clock(worker, period.kept_start, period.end) for worker in workers)
    observed = ObservedTime(sorted(span for clock in clocks for span in clock.spans))
    return list(_without((period.kept_start, period.end), observed.spans))


def unseen_on_workers(
    period: ReportPeriod, dimension_ids: list[int], workers: tuple[Cluster, ...]
) -> Iterator[tuple[Run, Interval]]:
    """Yield the parts of a manager's runs that its workers, which were not observed, lack."""
    spans = unobserved_spans(period, workers)
    near = spans if len(spans) <= _MAX_SEPARATE_SPANS else [(spans[0][0], spans[-1][1])]
    seen = list(_without((period.kept_start, period.end), spans))
    originals: dict[int, Run] = {}
    copies: defaultdict[tuple[str, str], set[Interval]] = defaultdict(set)
    for start, end in near:
        runs = _admitted(period.cluster, start, end).filter(dimension__in=dimension_ids)
        originals |= (found := {run.pk: run for run in runs})
        for worker in workers if found else ():
            its_runs = _admitted(worker, start - _MARGIN, end + _MARGIN)
            for copy in its_runs.annotate(namespace=F("dimension__namespace")):
                copies[copy.namespace, copy.name].add(_covered_by(copy, worker))
    for run in originals.values():
        _, scope = period.records.dimensions[run.dimension_id]
        covered = ObservedTime(sorted([*seen, *copies[scope.namespace, run.name]])).spans
        span = max(period.kept_start, run.since // MICRO), min(period.end, run.until // MICRO)
        yield from ((run, part) for part in _without(span, covered))


def used_on_workers(period: ReportPeriod) -> Q:
    """Select a manager's runs of which no part counts as its own use."""
    by_workers: defaultdict[tuple[Cluster, ...], list[int]] = defaultdict(list)
    for pk, (_, scope) in period.records.dimensions.items():
        if (workers := workers_of(period, scope)) or scope.worker == NO_WORKER_YET:
            by_workers[workers].append(pk)
    unseen = {
        run.pk
        for workers, dimension_ids in by_workers.items()
        if workers
        for run, _ in unseen_on_workers(period, dimension_ids, workers)
    }
    dimensions = sql_list(chain.from_iterable(by_workers.values()))
    return Q(dimension__in=dimensions) & ~Q(pk__in=sql_list(unseen))


def _admitted(cluster: Cluster, start: int, end: int) -> QuerySet[Run]:
    return runs_touching(cluster, start, end).filter(admitted_at__isnull=False).exclude(uid="")


def _covered_by(copy: Run, worker: Cluster) -> Interval:
    """Return the time for which a worker's run stands for the manager's, whose times lag."""
    if copy.ended_at is None:
        end = to_epoch(worker.polled_at) if worker.polled_at else 0
    else:
        end = copy.ended_at // MICRO + (0 if copy.flags & RunFlag.MAY_END_LATER else _MARGIN)
    return copy.since // MICRO - _MARGIN, end


def _without(span: Interval, others: list[Interval]) -> Iterator[Interval]:
    """Yield the parts of a span that are in none of the others, which are apart and in order."""
    bounds = [span[0], *chain.from_iterable(others), span[1]]
    for start, end in zip(bounds[::2], bounds[1::2], strict=True):
        if max(start, span[0]) < min(end, span[1]):
            yield max(start, span[0]), min(end, span[1])


def counted_on_managers(period: ReportPeriod) -> dict[Interval, list[int]]:
    """Group the dimensions of copies by the span in which their manager has waits and outcomes."""
    if period.is_alone:
        return {}
    access, by_manager = period.access, defaultdict[Cluster, list[int]](list)
    for pk, (_, scope) in period.records.dimensions.items():
        if scope.origin and access.sees(period.cluster, scope.namespace):
            for manager in access.links.managers_of(period.cluster, scope.origin):
                is_read = manager.namespace in ("", scope.namespace)
                if is_read and access.sees(manager, scope.namespace):
                    by_manager[manager].append(pk)
    if by_manager:
        period.notes.append("Jobs that a manager has dispatched here count on that manager.")
    by_span: defaultdict[Interval, list[int]] = defaultdict(list)
    for manager, dimension_ids in by_manager.items():
        if manager.first_polled_at and manager.polled_at:
            start = _first_start(manager, to_epoch(manager.first_polled_at), period.kept_start)
            by_span[start - _MARGIN, to_epoch(manager.polled_at) + 1] += dimension_ids
    return by_span


def _first_start(manager: Cluster, first_poll: int, not_before: int) -> int:
    """Return when a manager's history begins. Its first poll also finds earlier runs."""
    if first_poll <= not_before:
        return first_poll
    earliest = runs_touching(manager, 0, first_poll).aggregate(at=Min("admitted_at"))["at"]
    return first_poll if earliest is None else min(first_poll, earliest // MICRO)
