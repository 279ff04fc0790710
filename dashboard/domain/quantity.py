"""Parses Kubernetes quantities into exact decimals in base units, and formats them for people."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, TypeVar

ZERO = Decimal(0)
ENDLESS = Decimal("Infinity")
MAX_QUANTITY = Decimal(2**63 - 1)  # Kubernetes and its schedulers saturate here.
NOT_A_QUANTITY = "is not a Kubernetes quantity"

_QUANTITY = re.compile(
    r"(?P<number>[+-]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40}))"
    r"(?:[eE](?P<exponent>[+-]?\d{1,4})|(?P<suffix>[KMGTPE]i|[numkMGTPE]))?",
    re.ASCII,
)
_FACTORS = {
    **{suffix: Decimal(1000) ** -power for power, suffix in enumerate("mun", 1)},
    **{suffix: Decimal(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Decimal(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
_LARGEST_FIRST = sorted(_FACTORS, key=_FACTORS.__getitem__, reverse=True)

Key = TypeVar("Key")
Values = tuple[Decimal | None, ...]
_BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
# A comma only groups thousands, so "1,5" and "0,500" are refused and not misread.
_PRINTED = re.compile(
    r"(?P<number>(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,6}|[0-9]{1,20})(?:\.[0-9]{1,9})?)"
    r"\s*(?P<unit>[A-Za-z]*)"
)


@lru_cache(maxsize=4096)
def parse_quantity(quantity: str | float) -> Decimal:
    if not (match := _QUANTITY.fullmatch(str(quantity).strip())):
        raise ValueError(f"{str(quantity)[:40]!r} {NOT_A_QUANTITY}")
    amount = Decimal(match["number"]).scaleb(int(match["exponent"] or 0))
    if match["suffix"]:
        amount *= _FACTORS[match["suffix"]]
    return max(-MAX_QUANTITY, min(amount, MAX_QUANTITY))


def as_quantity(resource: str, amount: Decimal) -> str:
    """Format an amount exactly, as people write it in a manifest."""
    if amount % 1:
        return f"{(amount * 1000).normalize():f}m"
    # 1024 cores are not written `1Ki`. But `8Gi` of GPUs stays so, which shows that it is a typo.
    least_factor = 1 if is_in_bytes(resource) else _FACTORS["M"]
    for suffix in _LARGEST_FIRST if amount else ():
        if _FACTORS[suffix] >= least_factor and not amount % _FACTORS[suffix]:
            return f"{amount // _FACTORS[suffix]:.0f}{suffix}"
    return str(int(amount))


def is_in_bytes(resource: str) -> bool:
    return resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")


def add_into(total: dict[Key, Decimal], amounts: Mapping[Key, Decimal]) -> None:
    for key, amount in amounts.items():
        total[key] = total.get(key, ZERO) + amount


def add_up(mappings: Iterable[Mapping[Key, Decimal]]) -> dict[Key, Decimal]:
    total: dict[Key, Decimal] = {}
    for amounts in mappings:
        add_into(total, amounts)
    return total


def sum_columns(rows: Iterable[Values]) -> Values:
    """Add the rows up column by column. A sum that includes an unknown value is unknown."""
    columns = zip(*rows, strict=True)
    return tuple(None if None in column else sum(column, ZERO) for column in columns)


def as_number(amount: Decimal) -> int | float:
    """Convert an amount for JSON. Whole amounts stay exact at any size."""
    return int(amount) if amount == amount.to_integral_value() else float(amount)


class Unit(NamedTuple):
    size: int  # How many base units it has, such as 1024 for KiB.
    singular: str
    plural: str

    @property
    def is_bytes(self) -> bool:
        return self.plural in _BYTE_UNITS

    def number(self, amount: Decimal) -> str:
        """Format an amount without the unit. Bytes are rounded, but never down to zero."""
        scaled = amount / self.size
        decimals = 3 if self.size == 1 else 2 if scaled < 10 else 1
        text = f"{scaled:,.{decimals}f}".rstrip("0").rstrip(".")
        return "<0.01" if text == "0" and amount else text

    def format(self, amount: Decimal) -> str:
        name = self.singular if amount == self.size else self.plural
        return f"{self.number(amount)} {name}".rstrip()


def is_gpu(resource: str) -> bool:
    return resource.rpartition("/")[2] == "gpu"


def unit_for(resource: str, amount: Decimal) -> Unit:
    """Choose the unit to show. Resources other than Kubernetes' own and GPUs are plain counts."""
    if is_in_bytes(resource):
        power = min((max(int(amount), 1).bit_length() - 1) // 10, len(_BYTE_UNITS) - 1)
        return Unit(1024**power, _BYTE_UNITS[power], _BYTE_UNITS[power])
    if resource == "cpu":
        return Unit(1, "core", "cores")
    if resource == "pods":
        return Unit(1, "pod", "pods")
    return Unit(1, "GPU", "GPUs") if is_gpu(resource) else Unit(1, "", "")


def format_amount(resource: str, amount: Decimal) -> str:
    """Format an amount so that it names its resource: "12 GPUs", "3 example.com/licence"."""
    unit = unit_for(resource, amount)
    speaks_for_itself = resource == "memory" or unit.plural in ("cores", "pods", "GPUs")
    return unit.format(amount) if speaks_for_itself else f"{unit.format(amount)} {resource}"


def parse_amount(resource: str, text: str) -> Decimal:
    """Read a Kubernetes quantity, or an amount as pages print it. Raise ValueError otherwise."""
    if printed := _PRINTED.fullmatch(text.strip().removesuffix(resource).strip()):
        number, word = Decimal(printed["number"].replace(",", "")), printed["unit"].lower()
        unit = unit_for(resource, number)
        if not word or (not unit.is_bytes and word in (unit.singular.lower(), unit.plural.lower())):
            return number
        for power, name in enumerate(_BYTE_UNITS if unit.is_bytes else ()):
            if word == name.lower():
                return (number * Decimal(1024) ** power).to_integral_value()  # Pages round bytes.
    return parse_quantity(text)


def pluralize(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def join_all(words: Iterable[str], last: str = "and") -> str:
    """Join words as in "a, b and c"."""
    *others, final = list(words) or [""]
    return f"{', '.join(others)} {last} {final}" if others else final


def join_few(names: Iterable[str], most: int = 4) -> str:
    """Join the distinct names. If there are more than `most`, end with how many are left out."""
    names = list(dict.fromkeys(names))
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return join_all(names)


def format_time(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def format_duration(span: timedelta) -> str:
    minutes, seconds = divmod(max(0, int(span.total_seconds())), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        days, hours = divmod(hours, 24)
        return f"{days} days {hours} h" if hours and days < 10 else f"{days} days"
    if hours:
        return f"{hours} h {minutes} min" if minutes and hours < 10 else f"{hours} h"
    return f"{minutes} min" if minutes else f"{seconds} s"


def devices_first(resource: str) -> tuple[bool, str]:
    """Return a sort key that puts devices before cpu, memory and pods."""
    return resource in ("cpu", "memory", "pods"), resource


def format_amounts(amounts: Mapping[str, Decimal]) -> list[str]:
    order = sorted(amounts, key=devices_first)
    return [format_amount(name, amounts[name]) for name in order if amounts[name]]


def format_number(resource: str, amount: Decimal) -> str:
    """Format an amount whose resource is named elsewhere, so that only bytes need a unit."""
    unit = unit_for(resource, amount)
    return unit.format(amount) if unit.is_bytes and amount else unit.number(amount)


def format_wait_range(low: timedelta, high: timedelta) -> str:
    """Format a range of waits as roughly as an estimate is: "10 to 40 min", "now to 3 h"."""
    (start, start_unit), (end, unit) = map(_roughly, (low, high))
    if not end:
        return "under a minute"
    if not start or (start, start_unit) == (end, unit):
        return f"{'about' if start else 'now to'} {end} {unit}"
    start_text = str(start) if start_unit == unit else f"{start} {start_unit}"
    return f"{start_text} to {end} {unit}"


def _roughly(span: timedelta) -> tuple[int, str]:
    minutes = span / timedelta(minutes=1)
    if minutes < 90:
        return round(minutes) if minutes < 15 else round(minutes / 5) * 5, "min"
    return (round(minutes / 60), "h") if minutes < 48 * 60 else (round(minutes / 1440), "days")
