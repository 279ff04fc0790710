"""A past moment: what is known of it for each cluster, and reading as of then."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from django.db.models.expressions import RawSQL
from msgspec import json
from msgspec.structs import asdict

from dashboard.domain.history.series import micros, second_of, time_at
from dashboard.models import Cluster, Gap, ObjectRevision, Retention
from dashboard.models.past import Past, showing
from dashboard.models.past_tables import tables_at
from dashboard.models.revisions import CLUSTER, ClusterFacts
from dashboard.models.spans import cells
from dashboard.queries.access import Access


class Coverage(StrEnum):
    OBSERVED = "observed"
    NOT_POLLED = "not-polled"
    QUEUES_ONLY = "queues-only"
    BEFORE_FIRST_POLL = "before-first-poll"
    PAST_RETENTION = "past-retention"


_WORDS = {
    Coverage.NOT_POLLED: "That time was not polled. This is the last poll before it, of {}.",
    Coverage.QUEUES_ONLY: "Before {} only the figures of queues were kept, so workloads are "
    "unknown, and settings are those of that date.",
    Coverage.BEFORE_FIRST_POLL: "That time was not polled: history begins at {}.",
    Coverage.PAST_RETENTION: "That time is past retention. Charts and reports reach further back, "
    "but moments are kept only from {}.",
}


class Knowledge(NamedTuple):
    """Of one cluster at that moment."""

    cluster: Cluster
    coverage: Coverage
    nearest: datetime | None  # The time that its message names.
    polled_at: datetime | None  # What is shown was current then. None if there is nothing.
    has_work: bool = False

    @property
    def message(self) -> str:
        if not self.nearest:
            return "" if self.polled_at else "It has never been polled."
        return self.wording.format(f"{self.nearest:%Y-%m-%d %H:%M:%S} UTC")

    @property
    def wording(self) -> str:
        """With a place for `nearest`."""
        return _WORDS[self.coverage]


class Moment(NamedTuple):
    at: datetime
    clusters: list[Knowledge]

    def of(self, clusters: Sequence[Cluster]) -> list[Knowledge]:
        return [each for each in self.clusters if each.cluster in clusters]


@contextmanager
def travelling(access: Access, at: datetime | None) -> Iterator[tuple[Access, Moment | None]]:
    """Inside, all queries read that moment. With None they read the present."""
    if at is None:
        yield access, None
        return
    clusters = access.visible_clusters
    marks = Retention.objects.in_bulk([each.pk for each in clusters])
    gaps = Gap.objects.filter(cluster__in=clusters, start__lt=at, end__gt=at)
    last_polls = dict(gaps.values_list("cluster", "start"))
    known = [
        _knowledge(each, at, marks.get(each.pk, Retention()), last_polls.get(each.pk))
        for each in clusters
    ]
    kept = [each.cluster.pk for each in known if each.polled_at]
    facts = _facts(kept, micros(at))
    past = Past(
        at,
        tables_at(at, kept, [each.cluster.pk for each in known if each.has_work]),
        {each.cluster.pk: _attributes(each, facts.get(each.cluster.pk)) for each in known},
    )
    then = access.for_the_past(at)
    with showing(past):
        yield then, Moment(at, known)


def _knowledge(
    cluster: Cluster, at: datetime, marks: Retention, last_poll: datetime | None
) -> Knowledge:
    first, last = cluster.first_polled_at, cluster.polled_at
    if not (first and last) or at < first:
        return Knowledge(cluster, Coverage.BEFORE_FIRST_POLL, first, None)
    if second_of(at) < marks.detail_from:
        return Knowledge(cluster, Coverage.PAST_RETENTION, time_at(marks.detail_from), None)
    if second_of(at) < marks.work_from and not last_poll:
        return Knowledge(cluster, Coverage.QUEUES_ONLY, time_at(marks.work_from), at)
    if at > last and cluster.has_gap_before(at):
        last_poll = last
    if last_poll:
        has_work = second_of(at) >= marks.work_from
        return Knowledge(cluster, Coverage.NOT_POLLED, last_poll, last_poll, has_work)
    return Knowledge(cluster, Coverage.OBSERVED, None, min(at, last), has_work=True)


def _facts(clusters: list[int], time: int) -> dict[int, ClusterFacts]:
    rows = ObjectRevision.objects.filter(
        cell__in=RawSQL(cells(clusters, time, time), ()),
        kind=CLUSTER,
        since__lte=time,
        until__gt=time,
    )
    return {
        cluster: json.decode(record, type=ClusterFacts)
        for cluster, record in rows.values_list("cluster", "record")
    }


def _attributes(known: Knowledge, facts: ClusterFacts | None) -> dict[str, Any]:
    return {
        **asdict(facts or ClusterFacts([], {}, {})),
        **({} if known.has_work else {"kinds": {}}),
        "polled_at": known.polled_at,
        "is_interrupted": False,
        "positions": {},
        "error": "",
        "warnings": [],
    }
