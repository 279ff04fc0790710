"""Reads the runs and quotas of a span of time, and has the domain add them up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, reduce
from itertools import pairwise
from operator import or_

from django.db.models import Count, F, Min, QuerySet
from django.db.models.functions import Greatest, Least
from msgspec import json

from dashboard.domain.history import usage
from dashboard.domain.history.held_periods import held_periods, held_thousandths
from dashboard.domain.history.runs import RunSpec, SizeChange
from dashboard.domain.history.series import (
    DAY,
    MICRO,
    Interval,
    ObservedTime,
    StatsChange,
    from_epoch,
    to_epoch,
)
from dashboard.domain.history.usage import HoldingPeriod, PendingPeriod, UsageScope
from dashboard.domain.queues import FlavorResource, Level
from dashboard.models.clusters import Cluster, Installation
from dashboard.models.fields import Epoch, as_text
from dashboard.models.flavor_choices import FlavorChoices
from dashboard.models.history import UsageDimension
from dashboard.models.history_records import installations_ever, observed_clock, read_changes
from dashboard.models.queues import Queue
from dashboard.models.revisions import QueueRevision
from dashboard.models.runs import Run, RunTemplate
from dashboard.models.scope_history import ScopeHistory
from dashboard.models.spans import touching
from dashboard.schedulers.registry import SCHEDULERS

# The quota of the first poll is taken to have held for at most so long before it.
_MAX_CARRIED_BACK = 31 * DAY
_MAX_KEYS = 500  # In one query.
_decode_changes = json.Decoder(tuple[SizeChange, ...]).decode


def runs_touching(cluster: Cluster, start: int, end: int) -> QuerySet[Run]:
    """Select the runs that reach into the span between two Unix times, if only with their end."""
    return Run.objects.filter(reduce(or_, touching(cluster.pk, start * MICRO, end * MICRO - 1)))


class UsageRecords:
    """Reads a cluster's history for one report or fold, and what several spans need only once."""

    def __init__(self, cluster: Cluster, until: int | None = None) -> None:
        """With the Unix time `until`, later edits do not change which flavors suit a run."""
        self.cluster, self._until = cluster, until
        self.scopes = ScopeHistory(cluster)
        self.flavor_choices = cache(self._flavor_choices)
        self.demand = cache(self._demand)
        self._specs: dict[int, RunSpec] = {}

    @cached_property
    def installations(self) -> list[Installation]:
        return installations_ever(self.cluster)

    @cached_property
    def dimensions(self) -> dict[int, tuple[str, UsageScope]]:
        """Return every team's usage dimensions by id, each with its scheduler."""
        rows = UsageDimension.objects.filter(cluster=self.cluster)
        columns = rows.values_list("pk", "scheduler", "scope")
        return {pk: (scheduler, scope) for pk, scheduler, scope in columns}

    def specs(self, template_ids: Sequence[int]) -> dict[int, RunSpec]:
        """Return at least the specs of these templates, by id."""
        lacking = list(set(template_ids).difference(self._specs))
        for start in range(0, len(lacking), _MAX_KEYS):
            rows = RunTemplate.objects.filter(pk__in=lacking[start : start + _MAX_KEYS])
            self._specs.update(rows.values_list("pk", "spec"))
        return self._specs

    def quota_span(self, start: int, end: int) -> Interval:
        """Narrow a span to the time for which quota is known, or is carried from a poll."""
        if not (self.cluster.first_polled_at and self.cluster.polled_at):
            return start, start
        if start < to_epoch(self.cluster.first_polled_at):
            start = max(start, self._quota_start)
        return start, max(start, min(end, to_epoch(self.cluster.polled_at)))

    @cached_property
    def _quota_start(self) -> int:
        """Return since when the workloads that the first poll found finished tell of the past."""
        first_poll = to_epoch(self.cluster.first_polled_at or from_epoch(0))
        earliest = first_poll - _MAX_CARRIED_BACK
        runs = runs_touching(self.cluster, earliest, first_poll)
        ended = runs.filter(until__lte=first_poll * MICRO, reserved_at__isnull=False)
        since = ended.aggregate(first=Min("since"))["first"]
        return first_poll if since is None else max(earliest, since // MICRO)

    def usage(
        self, installation: Installation, edges: Sequence[int]
    ) -> Iterator[usage.UsageTotals]:
        """Yield the sums between each two edges, of which at most a day's may be observed."""
        start, end = self.quota_span(edges[0], edges[-1])
        queues = Queue.objects.filter(**installation.columns).exclude(level=Level.LOCAL_QUEUE)
        changes = read_changes(queues, start, end) if start < end else []
        return usage.accumulate_usage(
            dict(queues.values_list("pk", "name")),
            [*changes, *self._before_first_seen(installation, queues, start, end)],
            self._periods(installation, start, end),
            [min(max(edge, start), end) for edge in edges],
            observed_clock(self.cluster, start, end),
            installation.adapter.quota_root,
            installation.adapter.named_levels,
        )

    def _before_first_seen(
        self, installation: Installation, queues: QuerySet[Queue], start: int, end: int
    ) -> Iterator[StatsChange]:
        """Date back the queues that were created in a gap, or before the first poll."""
        gaps = self.cluster.gaps.filter(end__gt=from_epoch(start), start__lt=from_epoch(end))
        starts = dict(gaps.values_list(Epoch("end"), Epoch("start")))
        first_poll = to_epoch(self.cluster.first_polled_at or from_epoch(0))
        if start < first_poll:
            starts[first_poll] = 0
        if not starts:
            return
        span = min(starts) * MICRO, (max(starts) + 1) * MICRO - 1
        revisions = QueueRevision.objects.filter(row_id__in=queues.values("pk"), since__range=span)
        created: dict[int, dict[int, int]] = {}  # By the poll that found them, then by queue.
        for since, queue, record in revisions.values_list("since", "row_id", "record"):
            created_at = to_epoch(record.created_at) if record.created_at else 0
            if starts.get(poll := since // MICRO, end) <= created_at < min(poll, end):
                created.setdefault(poll, {})[queue] = created_at
        for poll, by_queue in created.items():
            for change in read_changes(queues, poll, poll + 1):
                if change.queue in by_queue and change.stats:
                    yield change._replace(second=max(start, by_queue[change.queue]))

    def _periods(
        self, installation: Installation, start: int, end: int
    ) -> Iterator[HoldingPeriod | PendingPeriod]:
        """Yield what runs held and waited for in this span. The database counts equal runs."""
        runs = runs_touching(self.cluster, start, end).exclude(uid="")
        span = Greatest(F("since") / MICRO, start), Least(F("until") / MICRO, end)
        times = *span, F("reserved_at") / MICRO, F("admitted_at") / MICRO
        columns = runs.values_list("dimension", "template", as_text("size_changes"), *times)
        rows = list(columns.annotate(count=Count("*")).order_by()) if start < end else []
        if not self.dimensions.keys() >= {row[0] for row in rows}:  # A poll has added some.
            del self.dimensions
        specs, scheduler = self.specs([row[1] for row in rows]), installation.adapter.name

        @cache
        def wanted(queue: str, template_id: int) -> frozenset[FlavorResource]:
            return frozenset(self.demand(scheduler, queue, template_id, False))

        # It matters only whether any run waits, so the thousands of a backlog make few periods.
        waits: defaultdict[tuple[str, frozenset[FlavorResource]], list[Interval]] = defaultdict(
            list
        )
        for dimension_id, template_id, stored, since, until, reserved, admitted, count in rows:
            (its_scheduler, scope), spec = self.dimensions[dimension_id], specs[template_id]
            if its_scheduler != scheduler:
                continue
            held_from = admitted if spec.holds_from_admission else reserved
            if since < (pending_until := until if held_from is None else min(held_from, until)):
                keys = wanted(scope.cluster_queue, template_id)
                waits[scope.cluster_queue, keys].append((since, pending_until))
            if reserved is None:
                continue
            may_hold_more = spec.holds is None or spec.is_minimum
            size_changes = _decode_changes(stored) if stored else ()
            for first, last, size in held_periods(spec, size_changes, reserved, admitted, until):
                held = held_thousandths(spec, size)
                amounts = {key: amount * count for key, amount in held.items()}
                cuts = self.scopes.changes(scheduler, scope, max(first, start), last)
                for part in pairwise([max(first, start), *cuts, last]):
                    then = self.scopes.at(scheduler, scope, part[0])
                    yield HoldingPeriod(*part, then, amounts, may_hold_more)
        for (queue, keys), spans in waits.items():
            for joined in ObservedTime(sorted(spans)).spans:
                yield PendingPeriod(*joined, queue, keys)

    def _demand(
        self, scheduler: str, queue: str, template_id: int, adds_flavors: bool
    ) -> dict[FlavorResource, int]:
        """Return in thousandths what a pending run requests, of a template that has been read."""
        spec = self._specs[template_id]
        demand = self.flavor_choices(scheduler).demand(queue, spec, adds_flavors)
        return {key: usage.milli(amount) for key, amount in demand.items()}

    def _flavor_choices(self, scheduler: str) -> FlavorChoices:
        moment = None if self._until is None else self._until * MICRO - 1
        return FlavorChoices(Installation(self.cluster, SCHEDULERS[scheduler]), moment)
