"""Time as history counts it: whole seconds, which pass only while the cluster is observed."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import accumulate

QUARTER = 900  # Every time zone's offset is a multiple of this.
HOUR = 3600
DAY = 86400
MICRO = 10**6

_EPOCH = datetime.fromtimestamp(0, UTC)

Seconds = tuple[int, int]  # From the first, up to but not including the second.


def micros(time: datetime) -> int:
    return (time - _EPOCH) // timedelta.resolution


def second_of(time: datetime) -> int:
    return micros(time) // MICRO


def time_at(second: int) -> datetime:
    return _EPOCH + timedelta(seconds=second)


def round_down(second: int, unit: int) -> int:
    return second - second % unit


def round_up(second: int, unit: int) -> int:
    return second + -second % unit


class Clock:
    def __init__(self, observed: Iterable[Seconds]) -> None:
        """The spans are in order. They may touch or overlap."""
        self.spans: list[Seconds] = []
        for start, end in observed:
            if self.spans and start <= self.spans[-1][1]:
                self.spans[-1] = self.spans[-1][0], max(end, self.spans[-1][1])
            elif start < end:
                self.spans.append((start, end))
        self._starts = [start for start, _ in self.spans]
        self._ends = [end for _, end in self.spans]
        self._before = [0, *accumulate(end - start for start, end in self.spans)]

    def __call__(self, second: int) -> int:
        """How many seconds were observed before this one."""
        place = bisect_right(self._starts, second) - 1
        if place < 0:
            return 0
        return self._before[place] + min(second, self._ends[place]) - self._starts[place]

    def clip(self, start: int, end: int) -> Seconds | None:
        """From the first to the last observed second between these."""
        first, last = bisect_right(self._ends, start), bisect_left(self._starts, end) - 1
        if first > last or start >= end:
            return None
        return max(start, self._starts[first]), min(end, self._ends[last])

    def days(self, start: int, end: int) -> Iterable[Seconds]:
        """The parts of it that lie in one UTC day each, without those that were not observed."""
        while seen := self.clip(start, end):
            midnight = round_down(seen[0], DAY)
            yield max(start, midnight), min(end, midnight + DAY)
            start = midnight + DAY
