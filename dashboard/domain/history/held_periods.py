"""Splits a run into the periods in which it held the same amounts."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from dashboard.domain.history.run_times import RunTimes
from dashboard.domain.history.runs import RunSpec, SizeChange
from dashboard.domain.history.series import MICRO
from dashboard.domain.history.usage import milli
from dashboard.domain.queues import FlavorResource


class HeldPeriod(NamedTuple):
    start: int  # This is a Unix time.
    end: int
    size: SizeChange


def held_periods(
    spec: RunSpec,
    changes: Sequence[SizeChange] | None,
    reserved_at: int,
    admitted_at: int | None,
    ended_at: int,
) -> Iterator[HeldPeriod]:
    """Yield the periods in which a run held quota. All these times are Unix times."""
    first = admitted_at if spec.holds_from_admission else reserved_at
    if first is None:
        return
    sizes = [SizeChange(0), *(changes or ()), SizeChange(ended_at - reserved_at)]
    for size, following in pairwise(sizes):
        start = max(first, reserved_at + size.after)
        end = min(ended_at, reserved_at + following.after)
        if start < end:
            yield HeldPeriod(start, end, size)


def differences_in_holding(
    before: tuple[RunTimes, Sequence[SizeChange]],
    after: tuple[RunTimes, Sequence[SizeChange]],
    *,
    has_new_spec: bool,
) -> list[int]:
    """List the Unix times from which two versions of a run may hold different amounts."""
    differences = _steps(*before) ^ _steps(*after)
    return [second for _, second in (differences | _steps(*after) if has_new_spec else differences)]


def _steps(times: RunTimes, changes: Sequence[SizeChange]) -> set[tuple[object, int]]:
    """Return each event that changes what a run holds, with its Unix time."""
    if times.reserved_at is None:
        return set()
    events = {"reserved": times.reserved_at, "admitted": times.admitted_at, "ended": times.ended_at}
    steps: set[tuple[object, int]] = {(name, at // MICRO) for name, at in events.items() if at}
    for earlier, change in pairwise([SizeChange(0), *changes]):
        if change.held != earlier.held:
            steps.add((change.held, times.reserved_at // MICRO + change.after))
    return steps


def held_thousandths(spec: RunSpec, size: SizeChange) -> dict[FlavorResource, int]:
    """Return what a run holds at this size, in thousandths of a unit."""
    return {
        (held.flavor, held.resource): milli(held.amount)
        if (share := size.held_share(index)) == 1
        else round(milli(held.amount) * share)
        for index, held in enumerate(spec.holds or ())
    }
