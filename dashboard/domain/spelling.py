"""Finds the name that someone may have meant to type."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from itertools import takewhile

_MAX_COMPARISONS = 20_000  # After this many, no more suggestions are made.
_MAX_NAME_LENGTH = 100
_SHORTEST_WORD = 4  # In a shorter word, one letter more or less makes another word.


class NameSuggester:
    def __init__(self, names: Collection[str]) -> None:
        self._names = [name for name in names if len(name) <= _MAX_NAME_LENGTH]
        self._nearest: dict[str, str] = {}

    def nearest(self, name: str) -> str:
        """Return the most similar other name, or an empty string if none is close."""
        if name not in self._nearest and len(self._nearest) * len(self._names) < _MAX_COMPARISONS:
            others = [known for known in self._names if known != name]
            self._nearest[name] = "".join(get_close_matches(name.lower(), others, 1, cutoff=0.7))
        return self._nearest.get(name, "")


def find_typo_pairs(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each pair of names, in both orders, of which one looks like a typo of the other."""
    # Two names that are one typo apart are equal once each has lost at most one character.
    alike: defaultdict[str, set[str]] = defaultdict(set)
    for name in (name for name in names if len(name) <= _MAX_NAME_LENGTH):
        for index in range(len(name) + 1):
            alike[name[:index] + name[index + 1 :]].add(name)
    pairs = {(first, second) for same in alike.values() for first in same for second in same}
    return (pair for pair in sorted(pairs) if _is_typo(*pair))


def _is_typo(first: str, second: str) -> bool:
    """Tell whether two names differ by one wrong, missing or swapped character.

    Deliberate variants do not count: team-a and team-b, pool1 and pool2, cpu-pool and gpu-pool."""
    prefix = _common_prefix(first, second)
    suffix = _common_prefix(first[len(prefix) :][::-1], second[len(prefix) :][::-1])[::-1]
    in_first, in_second = (name[len(prefix) : len(name) - len(suffix)] for name in (first, second))
    changed = in_first + in_second
    is_swap = len(in_first) == 2 and in_first == in_second[::-1]
    if not (is_swap or max(len(in_first), len(in_second)) == 1) or re.search(r"\d", changed):
        return False
    if not changed.strip("-._"):
        return not (prefix[-1:].isdigit() and suffix[:1].isdigit())
    before, after = re.split(r"[^a-z]", prefix)[-1], re.split(r"[^a-z]", suffix)[0]
    is_lettered = bool(in_first and in_second) and not (is_swap or after or changed.strip("abcdef"))
    word = before + max(in_first, in_second, key=len) + after
    return len(word) >= (_SHORTEST_WORD - 1 if is_swap else _SHORTEST_WORD) and not is_lettered


def _common_prefix(first: str, second: str) -> str:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    return "".join(letter for letter, _ in pairs)
