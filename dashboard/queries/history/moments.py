"""Tells what is known of each cluster at a past moment, and has queries read that moment."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from django.db.models.expressions import RawSQL
from msgspec import json
from msgspec.structs import asdict

from dashboard.domain.history.series import from_epoch, micros, to_epoch
from dashboard.models import Cluster, Gap, ObjectRevision, Retention
from dashboard.models.past import showing
from dashboard.models.past_tables import past_at
from dashboard.models.revisions import CLUSTER, ClusterFacts
from dashboard.models.spans import cells
from dashboard.queries.access import Access


class Coverage(StrEnum):
    OBSERVED = "observed"
    NOT_POLLED = "not-polled"
    BEFORE_FIRST_POLL = "before-first-poll"
    PAST_RETENTION = "past-retention"


_WORDS = {
    Coverage.NOT_POLLED: "That time was not polled. This is the last poll before it, of {}.",
    Coverage.BEFORE_FIRST_POLL: "That time was not polled: history begins at {}.",
    Coverage.PAST_RETENTION: "That time is past retention. Charts and reports reach further back, "
    "but moments are kept only from {}.",
}


class ClusterCoverage(NamedTuple):
    """Says what history has of one cluster at a past moment."""

    cluster: Cluster
    coverage: Coverage
    nearest: datetime | None  # The time that its message names.
    polled_at: datetime | None  # What is shown was current then. None if there is nothing.

    @property
    def message(self) -> str:
        if not self.nearest:
            return "" if self.polled_at else "It has never been polled."
        return self.wording.format(f"{self.nearest:%Y-%m-%d %H:%M:%S} UTC")

    @property
    def wording(self) -> str:
        """Return the message with a placeholder for `nearest`."""
        return _WORDS[self.coverage]


class Moment(NamedTuple):
    at: datetime
    clusters: list[ClusterCoverage]

    def of(self, clusters: Sequence[Cluster]) -> list[ClusterCoverage]:
        return [known for known in self.clusters if known.cluster in clusters]


@contextmanager
def reading_at(access: Access, at: datetime | None) -> Iterator[tuple[Access, Moment | None]]:
    """Have all queries inside read the time `at` (None is now). Yield the rights and moment."""
    if at is None:
        yield access, None
        return
    clusters = access.visible_clusters
    retentions = Retention.objects.in_bulk([cluster.pk for cluster in clusters])
    open_gaps = Gap.objects.filter(cluster__in=clusters, start__lt=at, end__gt=at)
    gaps = dict(open_gaps.values_list("cluster", "start"))
    coverage = [
        _coverage_at(cluster, at, retentions.get(cluster.pk, Retention()), gaps.get(cluster.pk))
        for cluster in clusters
    ]
    polled = {known.cluster.pk: known.polled_at for known in coverage if known.polled_at}
    columns: dict[int, dict[str, Any]] = {pk: {"polled_at": time} for pk, time in polled.items()}
    time = micros(at)
    in_cells = ObjectRevision.objects.filter(cell__in=RawSQL(cells(columns, time, time), ()))
    in_force = in_cells.filter(kind=CLUSTER, since__lte=time, until__gt=time)
    for pk, record in in_force.values_list("cluster", "record"):
        columns[pk] |= asdict(json.decode(record, type=ClusterFacts))
    access_then = access.at_past_time(at)
    with showing(past_at(at, columns)):
        yield access_then, Moment(at, coverage)


def _coverage_at(
    cluster: Cluster, at: datetime, retention: Retention, gap_start: datetime | None
) -> ClusterCoverage:
    """Tell whether history has the cluster at `at`, and which poll was current then."""
    first_poll, last_poll = cluster.first_polled_at, cluster.polled_at
    if not (first_poll and last_poll) or at < first_poll:
        return ClusterCoverage(cluster, Coverage.BEFORE_FIRST_POLL, first_poll, None)
    if to_epoch(at) < retention.detail_from:
        kept_from = from_epoch(retention.detail_from)
        return ClusterCoverage(cluster, Coverage.PAST_RETENTION, kept_from, None)
    if at > last_poll and cluster.has_gap_before(at):
        gap_start = last_poll
    if gap_start:
        return ClusterCoverage(cluster, Coverage.NOT_POLLED, gap_start, gap_start)
    return ClusterCoverage(cluster, Coverage.OBSERVED, None, min(at, last_poll))
