"""Gathers one cluster's use, quota and costs, and finds who owns each queue."""

from collections import defaultdict
from itertools import pairwise

from dashboard.domain.history.series import MICRO
from dashboard.domain.history.usage import UsageScope, UsageSums, hours
from dashboard.domain.quantity import devices_first
from dashboard.domain.queues import Level
from dashboard.models import QueueRevision
from dashboard.models.prices import PriceList
from dashboard.models.spans import in_force_during
from dashboard.queries.reports.base import Grouping, ReportPeriod
from dashboard.queries.reports.gpu_sums import read_gpu_sums
from dashboard.queries.reports.usage_sums import Entry, RowSums, read_sums
from dashboard.schedulers.registry import SCHEDULERS

_QueueName = tuple[str, str]  # A scheduler and a cluster queue.


class ClusterUsage:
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
        if start < quota_span[0] < end:
            period.notes.append(
                f"Quota, and the share of it that was used, count from {period.say(quota_span[0])}."
            )

    def _add_gpu_use(self) -> None:
        """Add busy and measured time, where the namespace has held that resource in the period."""
        held = {(scope.namespace, key) for (_, scope, key), sums in self.sums.items() if sums.used}
        for entry, sums in read_gpu_sums(self.period):
            if (entry[1].namespace, entry[2]) in held:
                self.sums[entry] = self.sums[entry].plus(sums)

    def _add(self, entry: Entry, sums: RowSums, second: int) -> None:
        if sums.used and self.prices and (rate := self.prices.rate(*entry[2], second)) is not None:
            sums = sums._replace(cost=hours(sums.used) * rate, priced=sums.used)
            scheduler, _, (flavor, resource) = entry
            lacks_flavor = flavor is None and SCHEDULERS[scheduler].flavor_matcher
            if lacks_flavor and self.prices.depends_on_flavor(resource, second):
                sums = sums._replace(estimated=1)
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
