"""What a report is asked: its period and its grouping."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.utils import timezone
from msgspec import json

from dashboard.domain.history.clock import second_of
from dashboard.domain.history.usage import Site
from dashboard.models import Cluster
from dashboard.queries.times import BEGINNING, BadParameters, RangeParameters, latest

_DAY = timedelta(days=1)
_DEFAULT = timedelta(days=7)


class Grouping(StrEnum):
    COHORT = "cohort"
    CLUSTER_QUEUE = "cluster-queue"
    LOCAL_QUEUE = "local-queue"
    NAMESPACE = "namespace"
    LABEL = "label"


class Split(StrEnum):
    BOTH = "priority-and-size"
    PRIORITY = "priority"
    SIZE = "size"
    NONE = "none"


# From today's date to the first day, and to the day after the last.
PERIODS: dict[str, Callable[[date], tuple[date, date]]] = {
    "today": lambda day: (day, day + _DAY),
    "yesterday": lambda day: (day - _DAY, day),
    "last-week": lambda day: (day - _DAY * (day.weekday() + 7), day - _DAY * day.weekday()),
    "this-month": lambda day: (day.replace(day=1), day + _DAY),
    "last-month": lambda day: ((day.replace(day=1) - _DAY).replace(day=1), day.replace(day=1)),
}


def _one_of(values: Any, help_text: str) -> forms.ChoiceField:
    return forms.ChoiceField(
        choices=[(str(each), str(each)) for each in values],
        required=False,
        help_text=help_text,
        error_messages={"invalid_choice": f"%(value)s is not one of {', '.join(values)}."},
    )


class ReportParameters(RangeParameters):
    cluster = forms.CharField(required=False, help_text="Default: all.")
    period = _one_of(PERIODS, "In place of `from` and `to`. Default: the last 7 days.")
    group = _one_of(Grouping, "Default: cluster-queue, or label if one is given.")
    label = forms.CharField(required=False, max_length=317, help_text="A namespace label's key.")
    resource = forms.CharField(required=False, help_text="Of usage. Default: all.")
    flavors = _one_of(("apart", "together"), "Of usage: `together` adds them up. Default: apart.")
    by = _one_of(Split, "Of waits: what splits each group. Default: priority-and-size.")

    def clean(self) -> dict[str, Any]:
        found = super().clean()
        if found.get("period") and (found.get("from") or found.get("to")):
            self.add_error("period", "Give it, or `from` and `to`, but not both.")
        elif found.get("from") and found["from"] == found.get("to"):
            self.add_error("to", "Must be after `from`. For one day, give the next day's date.")
        if found.get("group") == Grouping.LABEL and not found.get("label"):
            self.add_error("label", "Give the key of a namespace label, such as team.")
        return found


@dataclass(frozen=True)
class ReportQuestion:
    start: int  # In seconds.
    end: int  # Not included.
    zone: ZoneInfo
    grouping: Grouping
    label: str
    resource: str
    split: Split
    adds_flavors: bool = False

    def group_of(self, site: Site) -> str:
        """Empty for what is in none."""
        if self.grouping == Grouping.LABEL:
            return labels_in(site).get(self.label, "")
        if self.grouping == Grouping.LOCAL_QUEUE:
            return "/".join(filter(None, (site.namespace, site.local_queue)))
        return str(getattr(site, self.grouping.name.lower()))


def labels_in(site: Site) -> Mapping[str, str]:
    return _decoded(site.labels or "{}")


@lru_cache(maxsize=4096)
def _decoded(labels: str) -> dict[str, str]:
    return json.decode(labels, type=dict[str, str])


def question_of(asked: Mapping[str, Any], clusters: Sequence[Cluster]) -> ReportQuestion:
    """`asked` is what `ReportParameters` has read."""
    zone, start, end = asked["tz"], asked["from"], asked["to"]
    if asked["period"]:
        dates = PERIODS[asked["period"]](timezone.now().astimezone(zone).date())
        start, end = (datetime.combine(each, time(), zone).astimezone(UTC) for each in dates)
    now = max(map(latest, clusters), default=timezone.now())
    if end is None or end > now:
        # The seconds since the last poll are no outage, and nor is the time since a dump.
        polled = max((each.polled_at or now for each in clusters), default=now)
        is_all = not any(each.is_stale or (each.is_dump and end) for each in clusters)
        end = polled if is_all and (start is None or start < polled) else now
        end += timedelta(seconds=all(each.is_dump for each in clusters))
    first = second_of(start or max(BEGINNING, end - _DEFAULT))
    if first > second_of(end):
        raise BadParameters({"from": ["That time is still to come."]})
    default = Grouping.LABEL if asked["label"] else Grouping.CLUSTER_QUEUE
    return ReportQuestion(
        first,
        max(first + 1, second_of(end)),
        zone,
        Grouping(asked["group"] or default),
        asked["label"],
        asked["resource"],
        Split(asked["by"] or Split.BOTH),
        asked["flavors"] == "together",
    )
