"""On which line of a file a field stands."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

import yaml

from dashboard.kube.documents import line_of, starts_as_json

Place = tuple[str | int, ...]  # The number of a document, and the keys and indices within it.

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]|(?!---)[^][{}\s,:"\ufeff-][^][{}\s,:"]*+')


class _Token(Enum):
    SCALAR = auto()
    MAPPING = auto()
    LIST = auto()
    END = auto()


_JSON_BRACKETS = {"{": _Token.MAPPING, "[": _Token.LIST, "}": _Token.END, "]": _Token.END}
_YAML_EVENTS = {
    yaml.ScalarEvent: _Token.SCALAR,
    yaml.AliasEvent: _Token.SCALAR,
    yaml.MappingStartEvent: _Token.MAPPING,
    yaml.SequenceStartEvent: _Token.LIST,
    yaml.MappingEndEvent: _Token.END,
    yaml.SequenceEndEvent: _Token.END,
}


@dataclass
class _Open:
    place: Place
    is_mapping: bool
    seen: int = 0
    key: str = ""


def find_lines(text: str, places: Collection[Place]) -> dict[Place, int]:
    """A field that is absent, or comes from an alias, has the line of what should contain it."""
    wanted = {place[:length] for place in places for length in range(1, len(place) + 1)}
    lines: dict[Place, int] = {(): 1}
    stack = [_Open((), is_mapping=False)]
    with suppress(yaml.YAMLError, ValueError):  # The documents ahead of a broken one count.
        for token, value, line in (_json if starts_as_json(text) else _yaml)(text):
            if token is _Token.END:
                stack[1:] = stack[1:-1]
                continue
            around = stack[-1]
            if around.is_mapping and not around.seen % 2:
                around.key = value
            place = (*around.place, around.key if around.is_mapping else around.seen)
            around.seen += 1
            if place in wanted:
                lines.setdefault(place, line)
            if token is not _Token.SCALAR:
                stack.append(_Open(place, token is _Token.MAPPING))
    return {
        place: next(lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in lines)
        for place in places
    }


def _yaml(text: str) -> Iterator[tuple[_Token, str, int]]:
    for event in yaml.parse(text, yaml.CSafeLoader):
        if token := _YAML_EVENTS.get(type(event)):
            yield token, getattr(event, "value", ""), line_of(event)


def _json(text: str) -> Iterator[tuple[_Token, str, int]]:
    line, position = 1, 0
    for found in _JSON_TOKEN.finditer(text):
        line += text.count("\n", position, found.start())
        position, word = found.start(), found[0]
        value = json.loads(word) if "\\" in word else word.strip('"')
        yield _JSON_BRACKETS.get(word, _Token.SCALAR), value, line
