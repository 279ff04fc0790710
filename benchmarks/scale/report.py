"""Prints Markdown to standard output, and progress to standard error."""

import sys
import time
from collections.abc import Iterable
from math import ceil


def progress(text: str) -> None:
    print(f"[{time.strftime('%X')}] {text}", file=sys.stderr, flush=True)


def say(text: str = "") -> None:
    print(text, flush=True)


def heading(title: str) -> None:
    say(f"\n## {title}\n")


def table_head(*titles: str) -> None:
    table_row(*titles)
    table_row(*["---"] * len(titles))


def table_row(*cells: str) -> None:
    say(f"| {' | '.join(cells)} |")


def seconds(value: float) -> str:
    return f"{value:,.1f} s"


def milliseconds(value: float) -> str:
    return f"{1000 * value:,.{int(value < 0.02)}f} ms"


def megabytes(value: float) -> str:
    return f"{value / 1e6:,.{int(value < 1e8)}f} MB"


def kilobytes(value: float) -> str:
    return f"{value / 1e3:,.0f} KB"


def ratio(value: float) -> str:
    return f"{value:.2f} x"


def percentile_95(values: Iterable[float]) -> float:
    ordered = sorted(values)
    return ordered[ceil(0.95 * len(ordered)) - 1]
