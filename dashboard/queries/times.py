"""Parses times and periods as people type them. The pages and the API share these forms."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from django import forms
from django.db.models import Max
from django.utils import timezone
from django.utils.dateparse import parse_datetime

from dashboard.models import Cluster

EPOCH = datetime.fromtimestamp(0, UTC)
_TIME_HELP = "ISO 8601, a date, or a time ago such as -2h. Without a zone it is in `tz`."

_UNITS = {"S": "seconds", "M": "minutes", "H": "hours", "D": "days", "W": "weeks"}
_AGO = re.compile(r"-(?:\d{1,9}(?:\.\d{1,9})?[smhdw])+", re.ASCII)
# In a query string, the plus sign of an offset such as +02:00 arrives as a space.
_LOST_PLUS = re.compile(r"^(\S+[T ][\d:.,]+) +(?=\d\d(:?\d\d)?$)")
_CLOCK_SKEW = timedelta(minutes=1)


class TimeRange(NamedTuple):
    start: datetime
    end: datetime


def clip_start(window: TimeRange, time: datetime | None) -> TimeRange:
    return TimeRange(max(window.start, time), max(window.end, time)) if time else window


class BadParameters(Exception):
    def __init__(self, problems: Mapping[str, Any]) -> None:
        self.problems = {name: list(messages) for name, messages in problems.items()}


def parse_time(text: str, zone: tzinfo, now: datetime) -> datetime:
    """Parse a time or raise ValueError. A date means midnight; a repeated hour means the first."""
    try:
        if text.lower() == "now":
            return now
        if _AGO.fullmatch(text):
            parts = re.findall(r"([\d.]+)(\w)", text.upper())
            durations = (timedelta(**{_UNITS[unit]: float(amount)}) for amount, unit in parts)
            return max(EPOCH, now - sum(durations, timedelta()))
        if time := parse_datetime(_LOST_PLUS.sub(r"\1+", text.upper())):
            return max(EPOCH, time.replace(tzinfo=time.tzinfo or zone)).astimezone(UTC)
    except OverflowError as error:
        raise ValueError(text) from error
    raise ValueError(text)


def _optional_text(help_text: str) -> forms.CharField:
    return forms.CharField(required=False, max_length=100, help_text=help_text)


class Parameters(forms.Form):
    tz = _optional_text("A time zone such as Europe/Berlin. Default: UTC.")
    times: tuple[str, ...] = ()  # The names of the time fields. The first may not be in the future.

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.now = timezone.now()
        self.fields.update({name: _optional_text(_TIME_HELP) for name in self.times})

    def read(self) -> dict[str, Any]:
        if not self.is_valid():
            raise BadParameters(self.errors)
        return self.cleaned_data

    def clean_tz(self) -> ZoneInfo:
        try:
            return ZoneInfo(self.cleaned_data["tz"].replace(" ", "+") or "UTC")
        except (KeyError, ValueError, OSError) as error:
            raise forms.ValidationError("Not a time zone such as Europe/Berlin or UTC.") from error

    def clean(self) -> dict[str, Any]:
        """Parse each time field in the zone `tz`. The first field may not be in the future."""
        cleaned = self.cleaned_data
        for name in self.times:
            text, cleaned[name] = cleaned.get(name), None
            try:
                cleaned[name] = parse_time(text, cleaned.get("tz", UTC), self.now) if text else None
            except ValueError:
                self.add_error(name, "Not a time such as 2026-03-01T09:30:00Z, 2026-03-01 or -2h.")
        if self.times:
            self._refuse_future(self.times[0])
        return cleaned

    def _refuse_future(self, name: str) -> None:
        """Refuse a time after both now and the last poll. A dump may be dated later than now."""
        time = self.cleaned_data.get(name)
        if time and time > self.now + _CLOCK_SKEW:
            last_poll = Cluster.objects.aggregate(last=Max("polled_at"))["last"]
            if not last_poll or time > last_poll:
                self.add_error(name, "That time is still to come.")


class MomentParameters(Parameters):
    times = ("at",)


class RangeParameters(Parameters):
    """Reads a time range, which must have begun. An end that is still to come stands for now."""

    times = ("from", "to")

    def clean(self) -> dict[str, Any]:
        cleaned = super().clean()
        if cleaned.get("from") and cleaned.get("to") and cleaned["from"] > cleaned["to"]:
            self.add_error("from", "Must not be after `to`.")
        return cleaned


def latest_time(cluster: Cluster) -> datetime:
    """Return now, or the time of the cluster's last poll if that is later."""
    return max(filter(None, [timezone.now(), cluster.polled_at]))
