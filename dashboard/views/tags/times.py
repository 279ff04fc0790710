"""Times and lengths of time."""

from datetime import UTC, datetime, timedelta

from django import template
from django.utils.html import format_html

from dashboard.domain.units import say_duration
from dashboard.models import Cluster, past
from dashboard.views.tags.numbers import UNKNOWN
from dashboard.views.travel import in_url

register = template.Library()
register.filter("in_url", in_url)
register.filter("duration", say_duration)

_AS_OF_NOW = "just now", "{} ago", "in {}"
_AS_OF_THEN = "just then", "{} earlier", "{} later"


@register.filter
def moment(time: datetime) -> str:
    """A time that people plan by, and so in full. The browser puts it on their own clock."""
    exact = time.astimezone(UTC)
    return format_html(
        '<time datetime="{}" data-exact>{} UTC</time> ({})',
        exact.isoformat(timespec="seconds"),
        f"{exact:%Y-%m-%d %H:%M}",
        ago(time),
    )


@register.filter
def ago(time: datetime | None) -> str:
    if time is None:
        return UNKNOWN
    age = past.now() - time
    same, before, after = _AS_OF_THEN if past.shown() else _AS_OF_NOW
    form = same if abs(age) < timedelta(seconds=2) else before if age.days >= 0 else after
    words = form.format(say_duration(abs(age)))
    return format_html(
        '<time datetime="{0}" title="{0}">{1}</time>', time.isoformat(timespec="seconds"), words
    )


@register.filter
def exactly(time: datetime) -> str:
    """The browser puts it on the reader's own clock."""
    return format_html(
        '<time datetime="{}" data-exact="seconds">{} UTC</time>',
        in_url(time),
        f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
    )


@register.filter
def exactly_in(time: datetime, wording: str) -> str:
    return format_html(wording, exactly(time))


@register.filter
def seconds(length: float | None) -> str:
    return "" if length is None else say_duration(timedelta(seconds=length))


@register.filter
def last_sight(cluster: Cluster) -> str:
    """What its data is as of, where that is not now."""
    if cluster.is_dump:
        return "the dump"
    return "the last good poll" if cluster.is_stale or cluster.is_interrupted else ""
