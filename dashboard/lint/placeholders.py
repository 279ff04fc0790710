"""Finds a template's placeholders, and makes what stands around them readable."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dashboard.domain.findings import FieldPath, FindingRecord
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError

PLACEHOLDER = re.compile(
    r"\$\{[^{}\n]{0,80}\}?|\$\(?[A-Za-z_]\w{0,80}\)?"
    r"|\{\{[^\n}]{0,80}\}{0,2}|\{%|<[A-Za-z][\w ./-]{0,80}>"
)
# This matches a template's braces outside quotes and comments, where they are not valid YAML.
_BARE_TEMPLATE = re.compile(r"""^[^#"'\n]*?(\{\{|\{%)""", re.MULTILINE)
_IN_BRACES = re.compile(r"\{\{[^\n{]{0,300}?\}\}|\{%[^\n{]{0,300}?%\}|\$\{[^{}\n]{0,80}\}")
_CONTROL_LINE = re.compile(
    r"\s*+(#.*|\{%.*|\{\{-?\s*+(if|else|end|range|with|/\*|\$\w+ :?=)(?!\w).*)?\s*+"
)
_SEPARATOR = re.compile(r"^(---[ \t]*+(?:#.*+)?\r?\n)", re.MULTILINE)
# While a template is parsed, private-use characters take the place of its placeholders' own.
_MASK = {code: 0xE000 + code for code in range(0x20, 0x7F)}
_UNMASK = {masked: code for code, masked in _MASK.items()}

# A placeholder in these fields stays, so that an object and a reference to it still match.
_NAMES = {
    *("name", "namespace", "key", "clusterQueue", "topologyName", "controllerName"),
    *("cohort", "cohortName", "parent", "parentName"),
}
_LISTS_OF_NAMES = {
    *("coveredResources", "onFlavors", "admissionChecks"),
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
}
# These values conflict with no other. Any other field that has a placeholder is left out.
_STAND_INS = {"nominalQuota": 10**15, "borrowingLimit": 0, "lendingLimit": 0, "value": "0"}
_NUMBERS = {*_STAND_INS, "weight", "priority", "capability", "deserved", "guarantee"}


def strings_in(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Yield every string in the value, keys included, with its path."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, child in value.items():
            yield (*path, key), key
            yield from strings_in(child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from strings_in(child, (*path, index))


def placeholders_in(value: Any) -> Iterator[tuple[FieldPath, str]]:
    for path, text in strings_in(value):
        if match := PLACEHOLDER.search(text):
            yield path, match[0]


def is_unrendered(value: Any) -> bool:
    return isinstance(value, str) and bool(PLACEHOLDER.search(value))


def name_pattern(name: str) -> str:
    """Return a regular expression for the names that one with placeholders may become."""
    start, *_, end = PLACEHOLDER.split(name)
    return f"{re.escape(start)}.*{re.escape(end)}"


def breaking_placeholder(text: str, error_line: int) -> tuple[int, str] | None:
    """Return the line and text of a template placeholder that broke parsing at `error_line`."""
    lines = text.split("\n", error_line)[:error_line]
    start = max((index for index, line in enumerate(lines) if line.startswith("---")), default=0)
    for number, line in enumerate(lines[start:], start + 1):
        bare = _BARE_TEMPLATE.match(line)
        match = PLACEHOLDER.search(line.partition(" #")[0], bare.start(1) if bare else 0)
        if match and (bare or (number == error_line and match[0][:2] in ("${", "{{"))):
            return number, match[0]
    return None


class Template(NamedTuple):
    text: str  # This is valid YAML, with every value on its original line.
    documents: list[Any]
    unread: str  # This has the documents whose structure depends on the rendering.


def parse_template(text: str) -> Template:
    """Parse the documents of a template in which placeholders only stand for values."""
    parts, unread = _SEPARATOR.split(text), []
    for index in range(0, len(parts), 2):  # The separators are between these.
        original = parts[index]
        parts[index] = _IN_BRACES.sub(_masked, _without_outer_controls(original))
        if _documents(parts[index]) is None:
            unread.append(original)
            parts[index] = "\n" * original.count("\n")
    readable = "".join(parts)
    documents = _documents(readable)
    if documents is None:
        return Template("", [], text)
    return Template(readable, _unmasked(documents), "".join(unread))


def _documents(text: str) -> list[Any] | None:
    try:
        return [document.content for document in parse_documents(text, is_json=False)]
    except DumpError:
        return None


def _without_outer_controls(document: str) -> str:
    """Blank the lines such as `{{ if … }}` and `{{ end }}` that stand around a whole document."""
    lines = document.split("\n")
    for indices in (range(len(lines)), reversed(range(len(lines)))):
        for index in indices:
            if not _CONTROL_LINE.fullmatch(lines[index]):
                break
            lines[index] = ""
    return "\n".join(lines)


def _masked(placeholder: re.Match[str]) -> str:
    return placeholder[0].translate(_MASK)


def _unmasked(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unmasked(key): _unmasked(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(_unmasked, value))
    return value.translate(_UNMASK) if isinstance(value, str) else value


class UnknownFields:
    """Takes the placeholders out of one object, and tells which findings depend on them."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.paths: dict[FieldPath, None] = {}  # The fields that are not checked, in their order.
        self._with_unknown_key: set[FieldPath] = set()
        self.content = self._with_stand_ins(content, ())
        others = [path for path in self.paths if _NUMBERS.isdisjoint(path)]
        self.are_numbers = not others
        # A finding about a whole list may come from a name in it, but not from an amount.
        self._above_names = {prefix for path in others for prefix in _prefixes(path)}

    def affect(self, finding: FindingRecord) -> bool:
        if finding.rests_on is None:
            return self._is_unknown(finding.path)
        return any(
            self._is_unknown(path) or path[:-1] in self._with_unknown_key
            for path in finding.rests_on
        )

    def _is_unknown(self, path: FieldPath) -> bool:
        return path in self._above_names or any(part in self.paths for part in _prefixes(path))

    def _with_stand_ins(self, value: Any, path: FieldPath) -> Any:
        if isinstance(value, list):
            return [self._with_stand_ins(item, (*path, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            if is_unrendered(value):
                self.paths[path] = None
            return value
        kept: dict[str, Any] = {}
        for key, child in value.items():
            field = (*path, key)
            has_unknown_item = isinstance(child, list) and any(map(is_unrendered, child))
            if is_unrendered(key):
                self.paths[field] = None
                self._with_unknown_key.add(path)
            elif key == "namespaceSelector" and any(placeholders_in(child)):
                self.paths[field], kept[key] = None, {}
            elif (is_unrendered(child) and key not in _NAMES) or (
                has_unknown_item and key not in _LISTS_OF_NAMES
            ):
                self.paths[field] = None
                if key in _STAND_INS:
                    kept[key] = _STAND_INS[key]
            else:
                kept[key] = self._with_stand_ins(child, field)
        return kept


def _prefixes(path: FieldPath) -> Iterable[FieldPath]:
    return (path[:length] for length in range(1, len(path) + 1))
