"""Resource-hours, against quota."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from dashboard.domain.history.series import DAY, MICRO, QUARTER, round_down, round_up
from dashboard.domain.history.usage import Site, Sums, hours, idle_hours
from dashboard.domain.quantity import scarce_first
from dashboard.domain.queues import FlavorResource, Level
from dashboard.models import QueueRevision, UsageDay, history
from dashboard.models.history_records import Whereabouts, installations_ever, read_use
from dashboard.models.spans import holding
from dashboard.queries.reports.base import Frame, Grouping, Report

_Entry = tuple[str, Site, FlavorResource]  # With its scheduler first.
_QueueName = tuple[str, str]


class UsageRow(NamedTuple):
    scheduler: str
    group: str
    flavor: str | None
    resource: str
    sums: Sums
    has_quota: bool  # Whether any queue's is counted for it.
    is_guest: bool  # Its use and its quota are not of the same queues.

    @property
    def hours(self) -> Decimal | None:
        return _unless(self.sums.use_unknown, hours(self.sums.used))

    @property
    def borrowed_hours(self) -> Decimal | None:
        return _unless(self.is_partial, hours(self.sums.borrowed))

    @property
    def quota_hours(self) -> Decimal | None:
        return _unless(self.sums.quota_unknown or not self.has_quota, hours(self.sums.quota))

    @property
    def idle_hours(self) -> Decimal | None:
        if self.quota_hours is None:
            return None
        return _unless(self.sums.use_unknown, idle_hours(self.sums))

    @property
    def of_quota(self) -> Decimal | None:
        if self.is_guest or self.hours is None or not self.quota_hours:
            return None
        return self.hours / self.quota_hours

    @property
    def is_partial(self) -> bool:
        """Some queue's use or quota was unknown for some of the time."""
        return bool(self.sums.use_unknown or self.sums.quota_unknown)


def _unless(is_incomplete: int, amount: Decimal) -> Decimal | None:
    return None if is_incomplete and not amount else amount


def usage_report(frame: Frame) -> Report[UsageRow]:
    frame.widen_to_quarters()
    frame.note_upgrade("Use is known by namespace")
    book = _book(frame)
    _add_notes(frame, book)
    owners = _owners(frame, book)
    rows: defaultdict[tuple[str, str, FlavorResource], Sums] = defaultdict(Sums)
    totals: defaultdict[tuple[str, str, FlavorResource], Sums] = defaultdict(Sums)
    with_quota, guests = set(), set()
    is_by_queue = frame.question.grouping in (Grouping.COHORT, Grouping.CLUSTER_QUEUE)
    for (scheduler, site, flavor_resource), sums in book.items():
        if frame.question.resource not in ("", flavor_resource[1]):
            continue
        group, owner = frame.question.group_of(site), owners.get((scheduler, site.cluster_queue))
        if is_by_queue:
            owner = None if owner is None else group
        parts = []
        if frame.sees(site) and sums.used:
            parts.append((group, Sums(*sums[:2], quota_unknown=sums.quota_unknown)))
            if owner != group or not (group or is_by_queue):
                guests |= {(scheduler, group, flavor_resource), (scheduler, "", flavor_resource)}
            if owner is None:
                guests.add((scheduler, "*", flavor_resource))
        if owner is not None:
            with_quota |= {(scheduler, owner, flavor_resource), (scheduler, "*", flavor_resource)}
            if not site.namespace and (sums.quota or sums.use_unknown):
                parts.append((owner, Sums(0, 0, *sums[2:])))
        for name, part in parts:
            rows[scheduler, name, flavor_resource] = rows[scheduler, name, flavor_resource].plus(
                part
            )
            totals[scheduler, "*", flavor_resource] = totals[scheduler, "*", flavor_resource].plus(
                part
            )
    found = [
        sorted(
            (
                UsageRow(*key[:2], *key[2], sums, key in with_quota, key in guests)
                for key, sums in own.items()
            ),
            key=_order,
        )
        for own in (rows, totals)
    ]
    if frame.question.adds_flavors:
        found = list(map(over_flavors, found))
    return Report(frame, found[0], [each._replace(group="") for each in found[1]])


def over_flavors(rows: Iterable[UsageRow]) -> list[UsageRow]:
    """One row for each group and resource."""
    found: dict[tuple[str, str, str], UsageRow] = {}
    for row in rows:
        first = found.get(key := (row.scheduler, row.resource, row.group))
        found[key] = row._replace(
            flavor=row.flavor and "all flavors",
            sums=first.sums.plus(row.sums) if first else row.sums,
            has_quota=row.has_quota or bool(first and first.has_quota),
            is_guest=row.is_guest or bool(first and first.is_guest),
        )
    return sorted(found.values(), key=_order)


def _add_notes(frame: Frame, book: dict[_Entry, Sums]) -> None:
    question = frame.question
    seen = {flavor_resource[1] for (_, site, flavor_resource) in book if frame.sees(site)}
    frame.resources = sorted(seen, key=scarce_first)
    if seen and question.resource not in ("", *seen):
        frame.notes.append(f"It has no such resource, but {', '.join(frame.resources)}.")
    if frame.cluster.is_dump and frame.observed < 1:
        frame.notes.append(
            "A dump holds until the next only if that comes within QUEUEDECK_STALE_SECONDS."
        )
    if question.grouping == Grouping.COHORT:
        frame.notes.append(
            "A row has only the queues directly below it, and all that they borrowed, "
            "also from each other."
        )


def _order(row: UsageRow) -> tuple[object, ...]:
    where = row.scheduler, scarce_first(row.resource), row.flavor or ""
    return *where, not row.group, -row.sums.used, row.group


def _owners(frame: Frame, book: dict[_Entry, Sums]) -> dict[_QueueName, str]:
    """For each queue whose quota the user may count: the one group that used it, if one did."""
    tenants: defaultdict[_QueueName, set[Site]] = defaultdict(set)
    for (scheduler, site, _), sums in book.items():
        own = tenants[scheduler, site.cluster_queue]
        if site.namespace and sums.used:
            own.add(site)
    # For one that nobody used, those who could have at the end.
    last = frame.end * MICRO - 1
    for installation in frame.cluster.installations:
        scheduler = installation.adapter.name
        if unused := {name for (its, name), own in tenants.items() if its == scheduler and not own}:
            local = QueueRevision.objects.filter(
                holding(frame.cluster.pk, last, last), scheduler=scheduler, level=Level.LOCAL_QUEUE
            )
            whereabouts = Whereabouts.before(installation, frame.end)
            for place in local.values_list("parent", "namespace", "name"):
                if place[0] and place[0] in unused:
                    tenants[scheduler, place[0]].add(whereabouts.site(*place))
    sees_all = frame.access.sees_all(frame.cluster)
    found = {}
    for name, sites in tenants.items():
        if sees_all or (sites and all(map(frame.sees, sites))):
            groups = set(map(frame.question.group_of, sites))
            found[name] = groups.pop() if len(groups) == 1 else ""
    return found


def _book(frame: Frame) -> dict[_Entry, Sums]:
    """Whole quarters of an hour come from folded days, and what is left from the details."""
    start, end = frame.kept_start, frame.end
    first, last = round_up(start, QUARTER), min(round_down(end, QUARTER), frame.marks.folded_until)
    if first < last:
        parts = [
            _folded(frame, first, last),
            _detail(frame, start, first),
            _detail(frame, last, end),
        ]
    else:
        parts = [_detail(frame, start, end)]
    found: defaultdict[_Entry, list[list[int] | Sums]] = defaultdict(list)
    for part in parts:
        for entry, sums in part:
            found[entry].append(sums)
    added = {entry: Sums._make(map(sum, zip(*own, strict=True))) for entry, own in found.items()}
    return {entry: sums for entry, sums in added.items() if any(sums)}


def _folded(frame: Frame, start: int, end: int) -> Iterator[tuple[_Entry, list[int] | Sums]]:
    rows = UsageDay.objects.filter(place__in=frame.place_rows)
    whole = rows.filter(day__gte=start, day__lte=end - DAY)
    for place, totals in whole.values_list("place", "totals"):
        scheduler, site = frame.places[place]
        for flavor, resource, sums in totals:
            yield (scheduler, site, (flavor, resource)), sums
    cut = rows.filter(day__in={round_down(each, DAY) for each in (start, end) if each % DAY})
    for place, day, packed in cut.values_list("place", "day", "quarters"):
        own = slice(max(0, start - day) // QUARTER, (end - day) // QUARTER)
        for flavor_resource, columns in history.unpack_quarters(packed).items():
            yield (*frame.places[place], flavor_resource), [sum(column[own]) for column in columns]


def _detail(frame: Frame, start: int, end: int) -> Iterator[tuple[_Entry, list[int] | Sums]]:
    spans = list(frame.clock.days(start, end))
    for installation in installations_ever(frame.cluster) if spans else ():
        for span in spans:
            (book,) = read_use(installation, span, frame.clock)
            for (site, flavor_resource), sums in book.items():
                yield (installation.adapter.name, site, flavor_resource), sums
