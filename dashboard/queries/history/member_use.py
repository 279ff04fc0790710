"""A cohort's use by member, each counted for as long as it was one."""

from collections import Counter
from typing import NamedTuple

from dashboard.domain.history.clock import DAY, micros, round_down, second_of
from dashboard.domain.history.series import (
    SeriesSummary,
    flavor_resource_id,
    part_in,
    pick,
    series_name,
)
from dashboard.models import ChartDay, Queue, QueueRevision, days
from dashboard.queries.access import Access
from dashboard.queries.history.series import Grid, Series, of_queue, read_series
from dashboard.queries.times import Span

MOST_NAMED = 7
_MOST_SAMPLES = 400


class MemberUse(NamedTuple):
    grid: Grid
    whole: Series
    members: list[tuple[str, SeriesSummary]]  # The largest of those that the user sees.
    has_others: bool


def use_by_member(access: Access, cohort: Queue, flavor_resource: str, window: Span) -> MemberUse:
    part = series_name(part_in(cohort.name), flavor_resource)
    stays = QueueRevision.objects.filter(
        **cohort.installation.columns,
        namespace="",
        parent=cohort.name,
        since__lte=micros(window.end),
        until__gt=micros(window.start),
    )
    ever = Queue.objects.filter(pk__in=stays.values("row_id")).exclude(pk=cohort.pk)
    members = list(ever.defer("record").order_by("name"))
    for each in members:
        each.cluster = cohort.cluster
    named = _largest(
        [each for each in members if access.sees_queue(each)], flavor_resource, part, window
    )
    totals = {series_name(figure, flavor_resource) for figure in ("allocated", "nominal")}
    subjects = [
        of_queue(cohort.pk, flavor_resource, totals.__contains__),
        *(of_queue(each.pk, flavor_resource, part.__eq__) for each in named),
    ]
    grid, (whole, *parts) = read_series(cohort.cluster, window, subjects)
    uses = [(queue.name, pick(own, part)) for queue, own in zip(named, parts, strict=True)]
    return MemberUse(grid, whole, uses, len(named) < len(members))


def _largest(members: list[Queue], flavor_resource: str, part: str, window: Span) -> list[Queue]:
    """Judged by what they hold now, and on a sample of days."""
    if len(members) <= MOST_NAMED:
        return members
    by_subject = {days.queue_subject(each.pk): each for each in members}
    start = max(window.start, members[0].cluster.first_polled_at or window.start)
    midnights = range(round_down(second_of(start), DAY), second_of(window.end), DAY)
    step = 1 + len(midnights) * len(members) // _MOST_SAMPLES
    rows = ChartDay.objects.filter(
        cluster=members[0].cluster_id, subject__in=by_subject, day__in=midnights[step // 2 :: step]
    )
    sizes = Counter(
        {
            queue: sum(
                int(each.allocated or 0)
                for each in queue.stats.usage
                if flavor_resource_id(each) == flavor_resource
            )
            for queue in members
        }
    )
    for subject, packed in rows.values_list("subject", "hours"):
        means = pick(days.unpack_hours(packed, flavor_resource, part.__eq__), part).means
        sizes[by_subject[subject]] += int(sum(filter(None, means)))
    return sorted((queue for queue, _ in sizes.most_common(MOST_NAMED)), key=str)
