"""Defines what all reports share: their parameters, and how much of their period is known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar
from zoneinfo import ZoneInfo

from django import forms
from django.conf import settings
from django.utils import timezone
from msgspec import json

from dashboard.domain.history.series import (
    QUARTER_HOUR,
    ObservedTime,
    from_epoch,
    round_down,
    round_up,
    to_epoch,
)
from dashboard.domain.history.usage import UsageScope
from dashboard.models import Cluster, Retention
from dashboard.models.history_records import observed_clock
from dashboard.models.usage_records import UsageRecords
from dashboard.queries.access import Access
from dashboard.queries.filters import choice_options
from dashboard.queries.times import EPOCH, BadParameters, RangeParameters, latest_time

_DAY = timedelta(days=1)
_DEFAULT_PERIOD = timedelta(days=7)
ALL_SCHEDULERS = "all"
Row = TypeVar("Row")


class Grouping(StrEnum):
    COHORT = "cohort"
    CLUSTER_QUEUE = "cluster-queue"
    LOCAL_QUEUE = "local-queue"
    NAMESPACE = "namespace"
    LABEL = "label"
    SUBMITTER = "submitter"


class Split(StrEnum):
    BOTH = "priority-and-size"
    PRIORITY = "priority"
    SIZE = "size"
    NONE = "none"


# Each function takes today's date, and returns the first day and the day after the last.
PERIODS: dict[str, Callable[[date], tuple[date, date]]] = {
    "today": lambda day: (day, day + _DAY),
    "yesterday": lambda day: (day - _DAY, day),
    "last-week": lambda day: (day - _DAY * (day.weekday() + 7), day - _DAY * day.weekday()),
    "this-month": lambda day: (day.replace(day=1), day + _DAY),
    "last-month": lambda day: ((day.replace(day=1) - _DAY).replace(day=1), day.replace(day=1)),
}


def _one_of(values: Any, help_text: str) -> forms.ChoiceField:
    return forms.ChoiceField(required=False, help_text=help_text, **choice_options(values))


class ReportParameters(RangeParameters):
    cluster = forms.CharField(required=False, help_text="Default: all.")
    period = _one_of(PERIODS, "In place of `from` and `to`. Default: the last 7 days.")
    group = _one_of(Grouping, "Default: cluster-queue, or label if one is given.")
    label = forms.CharField(required=False, max_length=317, help_text="A namespace label's key.")
    resource = forms.CharField(required=False, help_text="Of usage. Default: all.")
    flavors = _one_of(("apart", "together"), "Of usage: `together` adds them up. Default: apart.")
    clusters = _one_of(("apart", "together"), "`together` adds them up. Default: apart.")
    totals = _one_of(("false", "true"), "Of a CSV: `true` adds the totals, as marked rows.")
    by = _one_of(Split, "Of waits: what splits each group. Default: priority-and-size.")

    def clean(self) -> dict[str, Any]:
        cleaned = super().clean()
        if cleaned.get("period") and (cleaned.get("from") or cleaned.get("to")):
            self.add_error("period", "Give it, or `from` and `to`, but not both.")
        elif cleaned.get("from") and cleaned["from"] == cleaned.get("to"):
            self.add_error("to", "Must be after `from`. For one day, give the next day's date.")
        if cleaned.get("group") == Grouping.LABEL and not cleaned.get("label"):
            self.add_error("label", "Give the key of a namespace label, such as team.")
        return cleaned


@dataclass(frozen=True)
class ReportRequest:
    start: int  # In seconds.
    end: int  # Not included.
    zone: ZoneInfo
    grouping: Grouping
    label: str
    resource: str
    split: Split
    adds_flavors: bool = False
    adds_clusters: bool = False

    def group_of(self, scope: UsageScope) -> str:
        """Return the name of the report's group for this usage, or "" if it is in none."""
        if self.grouping == Grouping.LABEL:
            return namespace_labels(scope).get(self.label, "")
        if self.grouping == Grouping.LOCAL_QUEUE:
            return "/".join(filter(None, (scope.namespace, scope.local_queue)))
        return str(getattr(scope, self.grouping.name.lower()))


def namespace_labels(scope: UsageScope) -> Mapping[str, str]:
    return _decode_labels(scope.labels or "{}")


@lru_cache(maxsize=4096)
def _decode_labels(labels: str) -> dict[str, str]:
    return json.decode(labels, type=dict[str, str])


def resolve_request(asked: Mapping[str, Any], clusters: Sequence[Cluster]) -> ReportRequest:
    """Resolve the period and the defaults in what `ReportParameters` has read."""
    zone, start, end = asked["tz"], asked["from"], asked["to"]
    if asked["period"]:
        dates = PERIODS[asked["period"]](timezone.now().astimezone(zone).date())
        start, end = (datetime.combine(day, time(), zone).astimezone(UTC) for day in dates)
    now = max(map(latest_time, clusters), default=timezone.now())
    if end is None or end > now:
        # The seconds since the last poll are no outage, and nor is the time since a dump.
        polled = max((cluster.polled_at or now for cluster in clusters), default=now)
        are_current = not any(cluster.is_stale or (cluster.is_dump and end) for cluster in clusters)
        end = polled if are_current and (start is None or start < polled) else now
        if all(cluster.is_dump for cluster in clusters):  # Include the second of the dump itself.
            end += timedelta(seconds=1)
    first = to_epoch(start or max(EPOCH, end - _DEFAULT_PERIOD))
    if first > to_epoch(end):
        raise BadParameters({"from": ["That time is still to come."]})
    default = Grouping.LABEL if asked["label"] else Grouping.CLUSTER_QUEUE
    return ReportRequest(
        first,
        max(first + 1, to_epoch(end)),
        zone,
        Grouping(asked["group"] or default),
        asked["label"],
        asked["resource"],
        Split(asked["by"] or Split.BOTH),
        asked.get("flavors") == "together",
        asked.get("clusters") == "together",
    )


class ReportPeriod:
    """Holds a report's period on one cluster: what was observed, and what the user sees of it."""

    def __init__(
        self, access: Access, cluster: Cluster, question: ReportRequest, *, is_alone: bool = True
    ) -> None:
        """Prepare the period. Unless it `is_alone`, the report covers all visible clusters."""
        self.access, self.cluster, self.question = access, cluster, question
        self.is_alone = is_alone
        self.retention = Retention.of(cluster)
        self.start, self.end = question.start, question.end
        self.notes: list[str] = []
        self.resources: list[str] = []  # Those that a usage report could be narrowed to.
        first, kept_from = cluster.first_polled_at, self.retention.hours_from
        if self.start < kept_from:
            self.notes.append(f"What came before {self.say(kept_from)} is past retention.")
        if first and self.end > kept_from and max(self.start, kept_from) < to_epoch(first):
            self.notes.append(
                f"The first poll was at {self.say(to_epoch(first))}. "
                "Of the time before, only the workloads that still existed then are known."
            )
        self._leave_out_earlier_namespaces()
        self._requested_start = from_epoch(self.start)
        self._renamed_at = 0 if is_alone else self._end_under_earlier_name()
        if cluster.polled_at and self.outlasts_polls:
            self.notes.append(
                f"The last poll was at {self.say(to_epoch(cluster.polled_at))}. "
                "Nothing is known of the time after that."
            )

    @cached_property
    def outlasts_polls(self) -> bool:
        """Tell whether the period goes on well after the last poll, under any of its names."""
        polled_at = self.cluster.polled_at
        if not polled_at or self.end - to_epoch(polled_at) <= settings.STALE_SECONDS:
            return False
        others = () if self.is_alone else self.access.visible_clusters
        return not any(_is_earlier_name(self.cluster, other) for other in others)

    def _end_under_earlier_name(self) -> int:
        """Return until when the same cluster was read under another name, which has its runs."""
        end = 0
        for other in self.access.visible_clusters:
            if other.polled_at and _is_earlier_name(other, self.cluster):
                end = max(end, to_epoch(other.polled_at))
        if self.start < end:
            self.notes.append(f"Before {self.say(end)} this cluster counts under its earlier name.")
        return end

    def _leave_out_earlier_namespaces(self) -> None:
        """Where all the user's namespaces were made again in the period, begin after that."""
        namespaces = sorted(self.access.member_namespaces(self.cluster))
        starts = {}
        for name in namespaces:
            start = self.access.history_start(self.cluster, name)
            if start and from_epoch(self.start) < start:
                starts[name] = to_epoch(start) + 1
        if starts and len(starts) == len(namespaces) and min(starts.values()) < self.end:
            self.start = min(starts.values())
        for name, second in starts.items():
            effect = "so some of its work may be left out. Choose a period that begins after that"
            if second == self.start:
                effect = "so this report begins then"
            deletion = f"The namespace {name} was deleted at {self.say(second)}"
            self.notes.append(f"{deletion} and made again, {effect}.")

    def widen_to_quarters(self) -> None:
        """Widen the period to whole quarters of an hour where only such sums are left."""
        asked = self.start, self.end
        if self.start < self.retention.detail_from:
            self.start = round_down(self.start, QUARTER_HOUR)
        if self.end < self.retention.detail_from:
            self.end = round_up(self.end, QUARTER_HOUR)
        if (self.start, self.end) != asked:
            self.notes.append("That long ago, the period is widened to whole quarters of an hour.")

    @property
    def kept_start(self) -> int:
        """Return the start of the part of the period that retention has kept."""
        return min(self.end, max(self.start, self.retention.hours_from, self._renamed_at))

    @cached_property
    def clock(self) -> ObservedTime:
        return observed_clock(self.cluster, self.kept_start, self.end)

    @property
    def observed_seconds(self) -> int:
        return self.clock(self.end)

    @property
    def observed(self) -> float:
        """Return the fraction of the period in which the cluster was observed."""
        return self.observed_seconds / (self.end - self.start)

    @property
    def local_start(self) -> datetime:
        return from_epoch(self.start).astimezone(self.question.zone)

    @property
    def local_end(self) -> datetime:
        return from_epoch(self.end).astimezone(self.question.zone)

    @cached_property
    def records(self) -> UsageRecords:
        return UsageRecords(self.cluster, self.end)

    def sees(self, scope: UsageScope) -> bool:
        """Tell whether the user sees this usage.

        Where a namespace was made again in the period, only labels tell the old from the new."""
        access, cluster = self.access, self.cluster
        if access.sees(cluster, scope.namespace, self._requested_start):
            return True
        # What ended in the poll that found the new namespace has been given the new labels.
        local_queue = scope.namespace, scope.local_queue
        return (
            access.sees(cluster, scope.namespace)
            and access.has_grant_for(cluster, namespace_labels(scope))
            and (not scope.local_queue or local_queue in self._local_queues)
        )

    @cached_property
    def _local_queues(self) -> set[tuple[str, str]]:
        visible = self.access.queues_with_deleted().filter(cluster=self.cluster)
        return set(visible.values_list("namespace", "name"))

    @property
    def label_keys(self) -> list[str]:
        dimensions, scopes = self.records.dimensions.values(), self.records.scopes
        at_end = (scopes.at(scheduler, scope, self.end) for scheduler, scope in dimensions)
        return sorted(
            {key for scope in filter(self.sees, at_end) for key in namespace_labels(scope)}
        )

    @property
    def start_text(self) -> str:
        return self.say(self.start)

    @property
    def end_text(self) -> str:
        return self.say(self.end)

    def say(self, second: int) -> str:
        return f"{from_epoch(second).astimezone(self.question.zone):%Y-%m-%d %H:%M %Z}"


def _is_earlier_name(earlier: Cluster, later: Cluster) -> bool:
    """Tell whether both are one cluster, which was read under one name and then the other."""
    began, ended, resumed = earlier.first_polled_at, earlier.polled_at, later.first_polled_at
    is_same = (earlier.uid, earlier.namespace) == (later.uid, later.namespace)
    return bool(later.uid and is_same and began and ended and resumed and began < ended <= resumed)


@dataclass
class Report(Generic[Row]):
    periods: Sequence[ReportPeriod]  # It adds up these clusters.
    rows: list[Row]
    totals: list[Row]  # The sums over all groups.
    breakdowns: dict[str, list[Row]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        question = self.periods[0].question
        if not self.rows or any(getattr(row, "group", "") for row in self.rows):
            return
        note = {
            Grouping.LABEL: f"No namespace in it had the label {question.label}.",
            Grouping.SUBMITTER: "No workload in it names its submitter. "
            "QUEUEDECK_SUBMITTER_KEYS lists the labels and annotations that do.",
        }.get(question.grouping)
        for period in self.periods:
            if note and note not in period.notes:
                period.notes.append(note)


def shared_scheduler(periods: Sequence[ReportPeriod]) -> Callable[[str], str]:
    """Return a function from a scheduler to that of the rows in which its work counts.

    One job can be in two schedulers of a cluster, so they are kept apart if any has both."""
    names = {name for period in periods for name in period.cluster.schedulers}
    if len(names) > 1 and all(len(period.cluster.schedulers) < 2 for period in periods):
        return lambda _: ALL_SCHEDULERS
    return lambda name: name


def report_periods(
    access: Access, clusters: Sequence[Cluster], question: ReportRequest, *, is_alone: bool
) -> list[list[ReportPeriod]]:
    """Return the periods of each report: one for each cluster, or one for all together."""
    periods = [ReportPeriod(access, cluster, question, is_alone=is_alone) for cluster in clusters]
    return [periods] if question.adds_clusters and periods else [[period] for period in periods]
