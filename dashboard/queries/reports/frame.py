"""What every report on one cluster shares: its places, and how much of its period is known."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, TypeVar

from django.db.models import QuerySet

from dashboard.domain.history.clock import QUARTER, Clock, round_down, round_up, second_of, time_at
from dashboard.domain.history.usage import Site
from dashboard.models import Cluster, Retention, UsageDimension
from dashboard.models.history_records import clock_of
from dashboard.queries.access import Access
from dashboard.queries.reports.question import Grouping, ReportQuestion, labels_in

Row = TypeVar("Row")


class Frame:
    def __init__(self, access: Access, cluster: Cluster, question: ReportQuestion) -> None:
        self.access, self.cluster, self.question = access, cluster, question
        self.marks = Retention.of(cluster)
        self.start, self.end = question.start, question.end
        self.notes: list[str] = []
        self.resources: list[str] = []  # Those that a usage report could be narrowed to.
        first = cluster.first_polled_at
        if self.start < self.marks.hours_from and first and first < time_at(self.marks.hours_from):
            self.notes.append(
                f"What came before {self.say(self.marks.hours_from)} is past retention."
            )
        elif first and self.start < second_of(first):
            self.notes.append(f"The first poll was at {self.say(second_of(first))}.")
        self._leave_out_earlier_namespaces()
        self._asked_start = time_at(self.start)

    def _leave_out_earlier_namespaces(self) -> None:
        """Where all the user's namespaces were made again in the period, begin after that."""
        own = sorted(self.access.namespaces_on(self.cluster))
        starts = {
            name: second_of(start) + 1
            for name in own
            if (start := self.access.history_start(self.cluster, name))
            and time_at(self.start) < start
        }
        if starts and len(starts) == len(own) and min(starts.values()) < self.end:
            self.start = min(starts.values())
        for name, second in starts.items():
            effect = (
                "so this report begins then"
                if second == self.start
                else "so some of its work may be left out. Choose a period that begins after that"
            )
            self.notes.append(
                f"The namespace {name} was deleted at {self.say(second)} and made again, {effect}."
            )

    def widen_to_quarters(self) -> None:
        """Where only folded sums are left."""
        asked = self.start, self.end
        if self.start < self.marks.detail_from:
            self.start = round_down(self.start, QUARTER)
        if self.end < self.marks.detail_from:
            self.end = round_up(self.end, QUARTER)
        if (self.start, self.end) != asked:
            self.notes.append("That long ago, the period is widened to whole quarters of an hour.")

    def note_upgrade(self, what: str) -> None:
        if self.start < self.marks.work_from:
            self.notes.append(f"{what} only from {self.say(self.marks.work_from)}.")

    @property
    def kept_start(self) -> int:
        return min(self.end, max(self.start, self.marks.hours_from))

    @cached_property
    def clock(self) -> Clock:
        return clock_of(self.cluster, self.kept_start, self.end)

    @property
    def observed_seconds(self) -> int:
        return self.clock(self.end)

    @property
    def observed(self) -> float:
        return self.observed_seconds / (self.end - self.start)

    @property
    def local_start(self) -> datetime:
        return time_at(self.start).astimezone(self.question.zone)

    @property
    def local_end(self) -> datetime:
        return time_at(self.end).astimezone(self.question.zone)

    @property
    def place_rows(self) -> QuerySet[UsageDimension, Any]:
        return UsageDimension.objects.filter(cluster=self.cluster).values("pk")

    @cached_property
    def places(self) -> dict[int, tuple[str, Site]]:
        """Every team's, each with its scheduler."""
        rows = UsageDimension.objects.filter(cluster=self.cluster).values_list(
            "pk", "scheduler", "site"
        )
        return {pk: (scheduler, site) for pk, scheduler, site in rows}

    @cached_property
    def visible_places(self) -> dict[int, tuple[str, Site]]:
        return {pk: each for pk, each in self.places.items() if self.sees(each[1])}

    def sees(self, site: Site) -> bool:
        """Where a namespace was made again in the period, only its labels tell the two apart."""
        access, cluster = self.access, self.cluster
        if access.sees(cluster, site.namespace, self._asked_start):
            return True
        # What ended in the poll that found the new namespace has been given the new labels.
        return (
            access.sees(cluster, site.namespace)
            and access.has_grant_for(cluster, labels_in(site))
            and (not site.local_queue or (site.namespace, site.local_queue) in self._local_queues)
        )

    @cached_property
    def _local_queues(self) -> set[tuple[str, str]]:
        visible = self.access.queues_ever().filter(cluster=self.cluster)
        return set(visible.values_list("namespace", "name"))

    @property
    def label_keys(self) -> list[str]:
        return sorted({key for _, site in self.visible_places.values() for key in labels_in(site)})

    @property
    def said_start(self) -> str:
        return self.say(self.start)

    @property
    def said_end(self) -> str:
        return self.say(self.end)

    def say(self, second: int) -> str:
        return f"{time_at(second).astimezone(self.question.zone):%Y-%m-%d %H:%M %Z}"


@dataclass
class Report(Generic[Row]):
    frame: Frame
    rows: list[Row]
    totals: list[Row]  # Over all groups.
    breakdowns: dict[str, list[Row]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        question = self.frame.question
        is_named = any(getattr(row, "group", "") for row in self.rows)
        if question.grouping == Grouping.LABEL and self.rows and not is_named:
            self.frame.notes.append(f"No namespace in it had the label {question.label}.")
