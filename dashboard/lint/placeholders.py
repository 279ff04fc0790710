"""What a template engine or `envsubst` was to have filled in."""

import re
from collections.abc import Iterator
from typing import Any

from dashboard.domain.findings import FieldPath

_PLACEHOLDER = re.compile(
    r"\$\{[^{}\n]{0,80}\}?|\$\(?[A-Za-z_]\w{0,80}\)?"
    r"|\{\{[^\n}]{0,80}\}{0,2}|\{%|<[A-Za-z][\w -]{0,80}>"
)
# Outside quotes and comments, where it is no YAML.
_BARE_TEMPLATE = re.compile(r"""^[^#"'\n]*?(\{\{|\{%)""", re.MULTILINE)


def placeholders(value: Any) -> Iterator[tuple[FieldPath, str]]:
    return ((path, found[0]) for path, text in texts(value) if (found := _PLACEHOLDER.search(text)))


def texts(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Keys too."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield (*path, key), key
            yield from texts(each, (*path, key))
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from texts(each, (*path, index))


def cause_of_break(text: str, line: int) -> tuple[int, str] | None:
    """The line and the placeholder, if one is why the text stops parsing at that line."""
    lines = text.split("\n", line)[:line]
    start = max((place for place, each in enumerate(lines) if each.startswith("---")), default=0)
    for place, each in enumerate(lines[start:], start + 1):
        bare = _BARE_TEMPLATE.match(each)
        found = _PLACEHOLDER.search(each.partition(" #")[0], bare.start(1) if bare else 0)
        if found and (bare or (place == line and found[0][:2] in ("${", "{{"))):
            return place, found[0]
    return None
