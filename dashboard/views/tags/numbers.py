"""Counts and amounts, as people say them."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import lru_cache

from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from dashboard.domain.figures import ResourceUsage
from dashboard.domain.quantity import is_in_bytes
from dashboard.domain.units import is_gpu, say_amount, say_amounts, say_number

register = template.Library()

_MOST_AMOUNTS = 4
UNKNOWN = SafeString('<span class="unknown">unknown</span>')
_ZERO = SafeString('<span class="zero">0</span>')


@register.filter
def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}" if value else _ZERO


@register.filter
def amount(value: Decimal | None, resource: str) -> str:
    """For a table that names the resource elsewhere, so only bytes carry a unit."""
    if not value:
        return UNKNOWN if value is None else _ZERO
    return say_number(resource, value)


@register.filter
def of(value: Decimal | None, resource: str) -> str:
    return say_amount(resource, value) if value and resource else ""


@register.filter
def amounts(values: Mapping[str, Decimal] | None) -> str:
    """The first few, with the rest on hover."""
    return UNKNOWN if values is None else _amounts(_MOST_AMOUNTS, *values.items())


@register.filter
def all_amounts(values: Mapping[str, Decimal]) -> str:
    return _amounts(len(values), *values.items())


@lru_cache(maxsize=1000)  # Many workloads ask for the same.
def _amounts(most: int, *values: tuple[str, Decimal]) -> str:
    """GPUs first. Where there are too many, cpu and memory come before other devices."""
    said = say_amounts(dict(values))
    rest: list[str] = []
    if len(said) > most:
        usual = {name: each for name, each in values if is_gpu(name) or name in ("cpu", "memory")}
        first = list(dict.fromkeys([*say_amounts(usual), *said]))
        said, rest = first[: most - 1], first[most - 1 :]
    shown = format_html_join(" · ", '<span class="whole">{}</span>', zip(said))
    if not rest:
        return shown or "Nothing"
    return format_html(
        '{} <span class="whole muted" title="{}">and {} more</span>',
        shown,
        ", ".join(rest),
        len(rest),
    )


@register.filter
def column(rows: Sequence[ResourceUsage], figure: str) -> dict[str, Decimal] | None:
    found = {row.resource: getattr(row, figure) for row in rows}
    return None if None in found.values() else found


@register.filter
def percent(part: Decimal) -> str:
    return f"{part:.0%}" if part >= Decimal("0.01") else "<1%"


@register.filter
def share(part: float) -> str:
    """Never all of it unless it is, and never none."""
    return "<0.1%" if 0 < part < 0.001 else f"{int(part * 1000) / 10:g}%"


@register.filter
def hours(value: Decimal | None, resource: str) -> str:
    """In the unit that `hours_unit` names."""
    if not value:
        return UNKNOWN if value is None else _ZERO
    scaled = value / 2**30 if is_in_bytes(resource) else value
    return "<0.1" if scaled < Decimal("0.05") else f"{scaled:,.1f}"


@register.filter
def hours_unit(resource: str) -> str:
    known = {"cpu": "core", "memory": "GiB", "pods": "pod"}
    other = f"GiB of {resource}" if is_in_bytes(resource) else resource
    return f"{'GPU' if is_gpu(resource) else known.get(resource, other)}-hours"
