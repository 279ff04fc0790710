"""Which name someone may have meant."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from itertools import takewhile

_MOST_COMPARISONS = 20_000  # Past these, there are no more suggestions.
_MOST_NAME = 100
_SHORTEST_WORD = 4  # A letter more or less in a shorter one makes another word.


class Speller:
    def __init__(self, names: Collection[str]) -> None:
        self._names = [name for name in names if len(name) <= _MOST_NAME]
        self._nearest: dict[str, str] = {}

    def nearest(self, name: str) -> str:
        """Empty if none is near."""
        if name not in self._nearest and len(self._nearest) * len(self._names) < _MOST_COMPARISONS:
            others = [each for each in self._names if each != name]
            self._nearest[name] = "".join(get_close_matches(name.lower(), others, 1, cutoff=0.7))
        return self._nearest.get(name, "")


def typos(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each pair, both ways round, of which one looks like a slip in typing the other."""
    # Two names that are one slip apart are the same once each has lost at most one character.
    alike: defaultdict[str, set[str]] = defaultdict(set)
    for name in (each for each in names if len(each) <= _MOST_NAME):
        for place in range(len(name) + 1):
            alike[name[:place] + name[place + 1 :]].add(name)
    pairs = {(one, other) for same in alike.values() for one in same for other in same}
    return (pair for pair in sorted(pairs) if _is_slip(*pair))


def _is_slip(one: str, other: str) -> bool:
    """Not so `team-a` and `team-b`, `pool1` and `pool2`, or `cpu-pool` and `gpu-pool`."""
    start = _common_start(one, other)
    end = _common_start(one[len(start) :][::-1], other[len(start) :][::-1])[::-1]
    ours, theirs = (name[len(start) : len(name) - len(end)] for name in (one, other))
    changed = ours + theirs
    is_swap = len(ours) == 2 and ours == theirs[::-1]
    if not (is_swap or max(len(ours), len(theirs)) == 1) or re.search(r"\d", changed):
        return False
    if not changed.strip("-._"):
        return not (start[-1:].isdigit() and end[:1].isdigit())
    before, after = re.split(r"[^a-z]", start)[-1], re.split(r"[^a-z]", end)[0]
    is_series = bool(ours and theirs) and not (is_swap or after or changed.strip("abcdef"))
    word = before + max(ours, theirs, key=len) + after
    return len(word) >= _SHORTEST_WORD - is_swap and not is_series


def _common_start(one: str, other: str) -> str:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return "".join(letter for letter, _ in pairs)
