"""Reads a job log in the Standard Workload Format of the Parallel Workloads Archive."""

import gzip
import math
import re
import zlib
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

FIELDS = 18
PARTS = (2, 3, 4)  # Statuses of the parts of a checkpointed job, which also has a line of its own.
CANCELLED = 5
MAX_PROCS = re.compile(r";\s*MaxProcs\s*:\s*(\d+)", re.IGNORECASE)


class LogError(Exception):
    pass


class Entry(NamedTuple):
    submitted: float
    started: float | None  # None if it was cancelled while it waited.
    ended: float
    requested: float
    allocated: float
    limit: float | None
    user: str


class Log(NamedTuple):
    entries: list[Entry]  # In order of submission.
    processors: float
    skipped: int


def read(path: Path) -> Log:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    rows, processors = [], 0.0
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(lines, 1):
                if header := MAX_PROCS.match(line.strip()):
                    processors = float(header[1])
                if words := line.partition(";")[0].split():
                    rows.append(_numbers(words, number))
    except (OSError, EOFError, zlib.error) as error:
        raise LogError(f"cannot be read: {error}") from error
    rows.sort(key=lambda row: (row[1], row[0]))
    entries = [entry for row in rows if (entry := _entry(row))]
    if not entries:
        raise LogError("has no job with a known submit time, wait, run time and size")
    return Log(entries, processors or _peak(entries), len(rows) - len(entries))


def _numbers(words: list[str], line: int) -> list[float]:
    if len(words) != FIELDS:
        raise LogError(
            f"line {line}: expected {FIELDS} numbers with spaces between them, found "
            f"{len(words)} fields (a comment starts with ';', and the text is UTF-8)"
        )
    numbers = []
    for word in words:
        try:
            number = float(word)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise LogError(f"line {line}: {word[:40]!r} is not a number")
        numbers.append(number)
    return numbers


def _entry(row: list[float]) -> Entry | None:
    """Return None for a line that does not say when the job waited and ran, or on what."""
    _, submitted, wait, run, allocated, _, _, requested, limit, _, status, user = row[:12]
    requested = requested if requested > 0 else allocated
    withdrawn = status == CANCELLED and run <= 0
    if submitted < 0 or wait < 0 or requested <= 0 or status in PARTS:
        return None
    if run < 0 and not withdrawn:
        return None
    return Entry(
        submitted=submitted,
        started=None if withdrawn else submitted + wait,
        ended=submitted + wait + max(run, 0),
        requested=requested,
        allocated=allocated if allocated > 0 else requested,
        limit=limit if limit > 0 else None,
        user=f"{user:.0f}" if user >= 0 else "",
    )


def _peak(entries: list[Entry]) -> float:
    """Return the most processors that were ever in use or asked for at once."""
    changes = [(entry.started, entry.allocated) for entry in entries if entry.started is not None]
    changes += [(entry.ended, -entry.allocated) for entry in entries if entry.started is not None]
    in_use = accumulate(change for _, change in sorted(changes))
    return max(*in_use, 0, *(entry.requested for entry in entries))
