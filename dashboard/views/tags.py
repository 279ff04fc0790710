"""Defines the template tags and filters: icons, links, numbers, times and labels."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from urllib.parse import urlencode

from django import template
from django.urls import reverse
from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import SafeString
from lucide.templatetags.lucide import lucide

from dashboard.actions.catalog import ACTIONS
from dashboard.domain import quantity
from dashboard.domain.findings import format_severity_counts
from dashboard.domain.gpu_use import is_measurable
from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.domain.quantity import format_amounts, is_gpu, is_in_bytes
from dashboard.domain.queues import Level
from dashboard.domain.stats import QuotaRow, ResourceUsage
from dashboard.models import Capacity, Cluster, past
from dashboard.queries.findings import SeverityCounts, findings_url, workloads_url
from dashboard.queries.routes import object_url
from dashboard.schedulers.words import Words
from dashboard.views.base import url_timestamp

register = template.Library()

_ICONS = {
    Level.COHORT: "network",
    Level.CLUSTER_QUEUE: "layers",
    Level.LOCAL_QUEUE: "inbox",
    "open": "circle-check",
    "paused": "circle-pause",
    "closing": "circle-dot-dashed",
    "closed": "circle-slash",
    "broken": "triangle-alert",
    "terminating": "trash-2",
    "unknown": "circle-question-mark",
    "pending": "hourglass",
    "reserved": "bookmark",
    "admitted": "circle-play",
    "inactive": "circle-slash",
    "finished": "flag",
    "deleted": "trash-2",
    "succeeded": "circle-check",
    "unchanged": "equal",
    "failed": "circle-x",
    **{name: action.icon for name, action in ACTIONS.items()},
    "scheduled": "clock",
    "running": "loader",
    "skipped": "skip-forward",
    "cancelled": "x",
    "partial": "triangle-alert",
    "namespace": "folder",
    "workload": "box",
    "flavor": "cpu",
    "idle": "moon",
    "node": "hard-drive",
    "ready": "circle-check",
    "cordoned": "circle-pause",
    "not-ready": "triangle-alert",
    "starts": "circle-check",
    "preempts": "arrow-left-right",
    "waits": "hourglass",
    "never": "octagon-x",
    "error": "octagon-alert",
    "warning": "triangle-alert",
    "silenced": "bell-off",
    "resolved": "circle-check",
    "quota": "sliders-horizontal",
    "policy": "scale",
    "state": "toggle-left",
    "gains": "trending-up",
    "loses": "trending-down",
}
_AS_OF_NOW = "just now", "{} ago", "in {}"
_AS_OF_THEN = "just then", "{} earlier", "{} later"
_MAX_AMOUNTS = 4
UNKNOWN = SafeString('<span class="unknown">unknown</span>')
_ZERO = SafeString('<span class="zero">0</span>')


@register.simple_tag
@cache
def icon(name: str) -> SafeString:
    """Return the SVG icon of a level or a state, or the Lucide icon of this name."""
    attributes = {"class": "icon", "aria_hidden": "true"}
    return SafeString(lucide(_ICONS.get(name, name), size=None, **attributes))


@register.simple_tag
@cache
def badge(state: str, title: str = "") -> SafeString:
    markup = '<span class="badge is-{}">{}{}</span>'
    return format_html(markup, state, icon(state), title or state.capitalize())


register.filter("url", object_url)
register.filter("findings_url", findings_url)
register.filter("work_url", workloads_url)
register.filter("in_url", url_timestamp)
register.filter("join_few", quantity.join_few)
register.filter("duration", quantity.format_duration)


@register.simple_tag(takes_context=True)
def tab(context: template.RequestContext, route: str, title: str, query: str = "") -> SafeString:
    is_current = context["request"].resolver_match.url_name == route
    current = SafeString(' aria-current="page"') if is_current else ""
    return format_html('<a href="{}{}"{}>{}</a>', reverse(route), query, current, title)


@register.filter
def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}" if value else _ZERO


@register.simple_tag
def count_link(value: int, link: str, **filters: str | Sequence[str]) -> str:
    """Format a count as a link to what it counts, by adding filters to a link that has a query."""
    if not value:
        return count(value)
    return format_html('<a href="{}&amp;{}">{}</a>', link, urlencode(filters, True), count(value))


@register.filter
def amount(value: Decimal | None, resource: str) -> str:
    """Format an amount for a table that names the resource elsewhere. Only bytes have a unit."""
    if not value:
        return UNKNOWN if value is None else _ZERO
    return quantity.format_number(resource, value)


@register.simple_tag
def busy_gpus(row: QuotaRow | Capacity, allocated: Decimal | None) -> str:
    """Format how many of the allocated GPUs are busy. Another resource gets an empty text."""
    if row.busy is None or row.measured is None:
        return UNKNOWN if is_measurable(row.resource) else ""
    text = amount(round(row.busy, 1), row.resource)
    if row.measured == allocated:
        return text
    measured = quantity.format_number(row.resource, row.measured)
    return format_html('<small title="{} are measured">at least</small> {}', measured, text)


@register.filter
def of(value: Decimal | None, resource: str) -> str:
    """Format an amount together with its resource, or return "" if there is none."""
    return quantity.format_amount(resource, value) if value and resource else ""


@register.filter
def amounts(values: Mapping[str, Decimal] | None) -> str:
    """Format the first few amounts, and put the rest in a tooltip."""
    return UNKNOWN if values is None else _format_amounts(_MAX_AMOUNTS, *values.items())


@register.filter
def all_amounts(values: Mapping[str, Decimal]) -> str:
    return _format_amounts(len(values), *values.items())


@lru_cache(maxsize=1000)  # Many workloads ask for the same.
def _format_amounts(limit: int, *values: tuple[str, Decimal]) -> str:
    """Format up to `limit` amounts. If there are more, prefer GPUs, cpu and memory."""
    texts = format_amounts(dict(values))
    rest: list[str] = []
    if len(texts) > limit:
        usual = {name: value for name, value in values if is_gpu(name) or name in ("cpu", "memory")}
        first = list(dict.fromkeys([*format_amounts(usual), *texts]))
        texts, rest = first[: limit - 1], first[limit - 1 :]
    shown = format_html_join(" · ", '<span class="whole">{}</span>', zip(texts))
    if not rest:
        return shown or "Nothing"
    markup = '{} <span class="whole muted" title="{}">and {} more</span>'
    return format_html(markup, shown, ", ".join(rest), len(rest))


@register.filter
def column(rows: Sequence[ResourceUsage], field: str) -> dict[str, Decimal] | None:
    """Return one field of the rows by resource, or None if any row's value is unknown."""
    values = {row.resource: getattr(row, field) for row in rows}
    return None if None in values.values() else values


@register.filter
def percent(part: Decimal) -> str:
    return f"{part:.0%}" if part >= Decimal("0.01") else "<1%"


@register.filter
def share(part: float) -> str:
    """Format a fraction as a percentage, without ever rounding to 100% or to 0%."""
    return "<0.1%" if 0 < part < 0.001 else f"{int(part * 1000) / 10:g}%"


@register.filter
def hours(value: Decimal | None, resource: str) -> str:
    """Format resource-hours in the unit that `hours_unit` names."""
    if not value:
        return UNKNOWN if value is None else _ZERO
    scaled = value / 2**30 if is_in_bytes(resource) else value
    return "<0.1" if scaled < Decimal("0.05") else f"{scaled:,.1f}"


@register.filter
def hours_unit(resource: str) -> str:
    known = {"cpu": "core", "memory": "GiB", "pods": "pod"}
    other = f"GiB of {resource}" if is_in_bytes(resource) else resource
    return f"{'GPU' if is_gpu(resource) else known.get(resource, other)}-hours"


@register.filter
def moment(time: datetime) -> str:
    """Show a time in full and also relative to now. The browser converts it to local time."""
    exact = time.astimezone(UTC)
    markup = '<time datetime="{}" data-exact>{} UTC</time> ({})'
    text = f"{exact:%Y-%m-%d %H:%M}"
    return format_html(markup, exact.isoformat(timespec="seconds"), text, ago(time))


@register.filter
def ago(time: datetime | None) -> str:
    if time is None:
        return UNKNOWN
    age = past.now() - time
    same, before, after = _AS_OF_THEN if past.shown() else _AS_OF_NOW
    form = same if abs(age) < timedelta(seconds=2) else before if age.days >= 0 else after
    text = form.format(quantity.format_duration(abs(age)))
    exact = time.isoformat(timespec="seconds")
    return format_html('<time datetime="{0}" title="{0}">{1}</time>', exact, text)


@register.filter
def exactly(time: datetime) -> str:
    """Show a time to the second. The browser converts it to local time."""
    markup = '<time datetime="{}" data-exact="seconds">{} UTC</time>'
    return format_html(markup, url_timestamp(time), f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}")


@register.filter
def exactly_in(time: datetime, wording: str) -> str:
    """Put the exact time into the `{}` of a sentence."""
    return format_html(wording, exactly(time))


@register.filter
def seconds(length: float | None) -> str:
    return "" if length is None else quantity.format_duration(timedelta(seconds=length))


@register.filter
def data_as_of(cluster: Cluster) -> str:
    """Name what the cluster's data dates from, or return "" if it is current."""
    if cluster.is_dump:
        return "the dump"
    return "the last good poll" if cluster.is_stale or cluster.is_interrupted else ""


@register.filter
def with_code(message: str) -> SafeString:
    """Escape a message, and show what it has in backticks as code."""
    return SafeString(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(message)))


@register.filter
def severity_counts(mark: SeverityCounts) -> str:
    return format_severity_counts(mark.sizes)


@register.filter
def doing(action: str) -> str:
    """Turn an action's name, such as `set-quota`, into a title."""
    return action.replace("-", " ").capitalize()


@register.filter
def topic_title(topic: str) -> str:
    return "Parent" if topic == SettingTopic.COHORT else topic.capitalize()


@register.filter
def outcome_title(label: str, words: Words) -> str:
    return words.details.get(label) or words.state(label)


@register.filter
def eviction_title(reason: str, words: Words) -> str:
    return words.evictions.get(reason, reason)
