"""Tells which cohort a queue was in, and which labels a namespace had, at any time."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from operator import itemgetter

from msgspec import json

from dashboard.domain.history.series import MICRO, micros
from dashboard.domain.history.usage import UsageScope
from dashboard.domain.queues import Level
from dashboard.domain.records import SupportRecord
from dashboard.kube.kinds import NAMESPACE
from dashboard.models.clusters import Cluster
from dashboard.models.fields import as_stored
from dashboard.models.revisions import ObjectRevision, QueueRevision
from dashboard.schedulers.registry import SCHEDULERS

_Name = tuple[str, str]  # The first is the scheduler.
_Values = list[tuple[int, str]]  # Each has the Unix time from which it holds.


class ScopeHistory:
    """Reads a cluster's revisions when it is first asked. Its times are Unix times.

    The first value that a poll saw also stands for the time before, and the last one for the time
    after the object's deletion. So work that goes with its namespace is still its team's."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def at(self, scheduler: str, scope: UsageScope, second: int) -> UsageScope:
        """Return the scope with the cohort and the labels that it had in this second."""
        cohort = _value_at(self._cohorts.get((scheduler, scope.cluster_queue), []), second)
        labels = _value_at(self._labels.get((scheduler, scope.namespace), []), second)
        return scope._replace(cohort=cohort, labels=labels)

    def changes(self, scheduler: str, scope: UsageScope, start: int, end: int) -> list[int]:
        """List the seconds, after `start` and before `end`, in which one of the two changed."""
        cohorts = self._cohorts.get((scheduler, scope.cluster_queue), [])
        labels = self._labels.get((scheduler, scope.namespace), [])
        return sorted({second for second, _ in (*cohorts[1:], *labels[1:]) if start < second < end})

    @cached_property
    def _cohorts(self) -> dict[_Name, _Values]:
        rows = QueueRevision.objects.filter(cluster=self._cluster).exclude(level=Level.LOCAL_QUEUE)
        columns = "scheduler", "name", "since", "parent", "level"
        return _timelines(
            (scheduler, name, since, parent)
            for scheduler, name, since, parent, level in rows.values_list(*columns)
            if level == Level.CLUSTER_QUEUE or level in SCHEDULERS[scheduler].named_levels
        )

    @cached_property
    def _labels(self) -> dict[_Name, _Values]:
        rows = ObjectRevision.objects.filter(cluster=self._cluster, kind=NAMESPACE.name)
        columns = "scheduler", "name", "since", "until", "record"
        revisions, last_seen = [], dict[_Name, tuple[int, int, str | None]]()
        for scheduler, name, since, until, record in rows.order_by("since").values_list(*columns):
            facts = json.decode(record, type=SupportRecord).facts
            created_at = facts.get("created_at")
            earlier = last_seen.get((scheduler, name), (since, since, None))
            last_since, last_until, last_created_at = earlier
            # Once a poll has found a namespace gone, all later work is of the next of that name.
            start = min(since, last_until + MICRO)
            if created_at and created_at != last_created_at:  # It was made again, perhaps in a gap.
                created = micros(datetime.fromisoformat(created_at))
                start = created if last_since < created < start else start
            labels = dict(sorted(facts.get("labels", {}).items()))
            revisions.append((scheduler, name, start, as_stored(labels) if labels else ""))
            last_seen[scheduler, name] = since, until, created_at
        return _timelines(revisions)


def _timelines(revisions: Iterable[tuple[str, str, int, str]]) -> dict[_Name, _Values]:
    """Return each object's changes of one value, from revisions that begin in microseconds."""
    timelines: defaultdict[_Name, _Values] = defaultdict(list)
    for scheduler, name, since, value in sorted(revisions, key=itemgetter(2)):
        values = timelines[scheduler, name]
        if not values or values[-1][1] != value:
            values.append((since // MICRO, value))
    return timelines


def _value_at(values: _Values, second: int) -> str:
    if not values:
        return ""
    return values[max(0, bisect_right(values, second, key=itemgetter(0)) - 1)][1]
