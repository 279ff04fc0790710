"""Reads the JSON or YAML documents and Kubernetes objects in a file, within limits of size."""

import gzip
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import yaml
from msgspec import Raw

from dashboard.kube.errors import DumpError

# 50,000 workloads as kubectl's JSON take about 0.6 GiB; twice that in UTF-16.
MAX_BYTES = 4 * 2**30
MAX_LEVELS = 100
MAX_ALIASED_BYTES = 64 * 2**20
STANDARD_INPUT = Path("/dev/stdin")

_TOO_DEEP = f"is nested more than {MAX_LEVELS} levels deep"
_NO_TEXT = "is compressed, cut short, or not text in UTF-8 or UTF-16"
_NESTING = (dict, list)
_BETWEEN_JSON = re.compile(r"(?:\s|---|\ufeff)*+")
_STARTS_AS_JSON = re.compile(r'\s*+(?:\[|\{\s*+["}])')
# kubectl prints these ahead of its output, as for a deprecated version, and `2>&1` keeps them.
_WARNINGS = re.compile(r"(?:Warning: .*\n)*+")
_BYTES_PER_VALUE = 64
_YAML_TAG = "tag:yaml.org,2002:"
# Times stay text, as in JSON.
_TYPED_SCALARS = {_YAML_TAG + name for name in ("null", "bool", "int", "float")}
# The number of a document in its file, and then the keys and indices that lead to a value in it.
DocumentPath = tuple[str | int, ...]
_OnRepeat = Callable[[str, Any], object] | None

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]|(?!---)[^][{}\s,:"\ufeff-][^][{}\s,:"]*+')
_NOT_A_DUMP = "is not the output of `kubectl get -o json` or `-o yaml`"


class Document(NamedTuple):
    content: Any
    is_whole: bool  # The syntax proves it. Truncated JSON does not parse, but YAML mostly does.


def read_documents(path: Path) -> Iterator[Document]:
    """Read a file's documents. The `items` of one JSON list stay `Raw`, for `parse_item`.

    Parsed all at once, they would take twice the memory that the file does."""
    data = _read(path)
    with suppress(msgspec.DecodeError, RecursionError, KeyError, UnicodeDecodeError):
        fields = msgspec.json.decode(data, type=dict[str, Raw])
        items = msgspec.json.decode(fields.pop("items"), type=list[Raw])
        list_fields = {name: parse_item(raw, 1) for name, raw in fields.items()}
        if str(list_fields["kind"]).endswith("List"):
            return iter([Document(list_fields | {"items": items}, is_whole=True)])
    return parse_documents(_decode(data))


def parse_item(raw: Raw, levels_above: int = 2) -> Any:
    try:
        item = json.loads(str(raw, "utf-8"))
    except RecursionError as error:
        raise DumpError(_TOO_DEEP) from error
    except UnicodeDecodeError as error:
        raise DumpError(_NO_TEXT) from error
    except ValueError as error:  # Python refuses a number of thousands of digits.
        raise DumpError(f"is not valid JSON or YAML: {error}") from error
    _check_depth(item, MAX_LEVELS - levels_above)
    return item


def read_text(path: Path) -> str:
    return _decode(_read(path))


def _decode(data: bytearray) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise DumpError(_NO_TEXT, data.count(b"\n", 0, error.start) + 1) from error
    text = text.replace("\n\ufeff", "\n")  # Joined files each bring a byte order mark.
    if (warnings := _WARNINGS.match(text)) and warnings.end():
        text = "\n" * warnings[0].count("\n") + text[warnings.end() :]  # Line numbers stay.
    return text


def parse_documents(
    text: str, *, is_json: bool | None = None, on_repeat: _OnRepeat = None
) -> Iterator[Document]:
    """Parse JSON or YAML. Unless `is_json` says which it is, the start of the text decides.

    A repeated key in YAML is refused, unless there is `on_repeat`. The last value then counts, and
    that function is given the key with each value that is dropped."""
    is_json = bool(_STARTS_AS_JSON.match(text)) if is_json is None else is_json
    try:
        for content in _json_documents(text) if is_json else _yaml_documents(text, on_repeat):
            _check_depth(content)
            yield Document(content, is_json)
    except RecursionError as error:
        raise DumpError(_TOO_DEEP) from error
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}: {error.msg}"
        raise DumpError(f"is cut short or not valid JSON: {problem}", error.lineno) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = error.context_mark.line + 1 if error.context_mark else line
        context = f", {error.context} from line {start}" if start != line else ""
        problem = f"line {line}: {error.problem}{context}{_whitespace_hint(text, line)}"
        raise DumpError(f"is cut short or not valid JSON or YAML: {problem}", line) from error
    except yaml.reader.ReaderError as error:
        line = text.encode(errors="replace").count(b"\n", 0, error.position) + 1
        raise DumpError(f"is not valid JSON or YAML: line {line}: {error.reason}", line) from error
    except (yaml.YAMLError, ValueError) as error:
        raise DumpError(f"is not valid JSON or YAML: {str(error).splitlines()[0]}") from error


def _whitespace_hint(text: str, line: int) -> str:
    """Point out a character, on this line or the one above, that only looks like a space."""
    first = max(line - 1, 1)
    for number, content in enumerate(text.split("\n", line)[first - 1 : line], first):
        if "\xa0" in content:
            return f" (line {number} has a no-break space)"
        if content.lstrip(" ").startswith("\t"):
            return f" (line {number} is indented with a tab)"
    return ""


def _read(path: Path) -> bytearray:
    data = bytearray()
    try:
        size = path.stat().st_size  # A pipe has the size 0.
        with _open(path) as file:
            while max(size, len(data)) <= MAX_BYTES and (chunk := file.read(1 << 24)):
                data += chunk
        if max(size, len(data)) > MAX_BYTES:
            raise DumpError(f"is larger than the limit of {MAX_BYTES >> 30} GiB")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DumpError("is named .gz, but is cut short or not in gzip's format") from error
    except OSError as error:
        raise DumpError(f"cannot be read: {error.strerror}") from error
    return data


def _open(path: Path) -> BinaryIO | gzip.GzipFile:
    if path == STANDARD_INPUT:  # It may be a socket, which has no name to be opened by.
        return open(0, "rb", closefd=False)
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _check_depth(document: Any, most_levels: int = MAX_LEVELS) -> None:
    """Refuse a document that is nested deeper than `most_levels`, one level at a time."""
    level = [document] if type(document) in _NESTING else []
    for _ in range(most_levels):
        contents = (parent.values() if type(parent) is dict else parent for parent in level)
        level = [child for children in contents for child in children if type(child) in _NESTING]
        if not level:
            return
    raise DumpError(_TOO_DEEP)


def _json_documents(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    position = 0
    while (gap := _BETWEEN_JSON.match(text, position)) and gap.end() < len(text):
        document, position = decoder.raw_decode(text, gap.end())
        yield document


@dataclass
class _YamlCollection:
    anchor: str | None = None
    line: int = 1
    values: list[Any] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # The line of each value.
    size: int = _BYTES_PER_VALUE  # The bytes that it takes with its aliases expanded.


def _yaml_documents(text: str, on_repeat: _OnRepeat) -> Iterator[Any]:
    """Build documents from parser events, as PyYAML's loader limits neither aliases nor depth."""
    loader = yaml.CSafeLoader(text)
    stack = [_YamlCollection()]
    anchors: dict[str | None, tuple[Any, int]] = {}
    aliased_bytes = 0
    while event := loader.get_event():
        anchor, line = None, _line_number(event)
        if isinstance(event, yaml.ScalarEvent):
            anchor = event.anchor
            value, size = _scalar(loader, event), _BYTES_PER_VALUE + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MAX_LEVELS:
                raise DumpError(_TOO_DEEP, line)
            stack.append(_YamlCollection(event.anchor, line))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = stack.pop()
            anchor, size, line = ended.anchor, ended.size, ended.line
            is_mapping = isinstance(event, yaml.MappingEndEvent)
            value = _mapping(ended, on_repeat) if is_mapping else ended.values
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                problem = f"uses the alias *{event.anchor} before its anchor is complete"
                raise DumpError(problem, line)
            value, size = anchors[event.anchor]
            if (aliased_bytes := aliased_bytes + size) > MAX_ALIASED_BYTES:
                problem = f"has aliases that expand past {MAX_ALIASED_BYTES >> 20} MiB"
                raise DumpError(problem, line)
        else:
            if isinstance(event, yaml.DocumentEndEvent):
                yield stack[0].values.pop()
            continue
        if anchor:
            anchors[anchor] = value, size
        stack[-1].values.append(value)
        stack[-1].lines.append(line)
        stack[-1].size += size


def _line_number(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(loader: Any, event: yaml.ScalarEvent) -> Any:
    tag = loader.resolve(yaml.ScalarNode, event.value, event.implicit)
    if tag in _TYPED_SCALARS:
        return loader.yaml_constructors[tag](loader, yaml.ScalarNode(tag, event.value))
    return event.value


def _mapping(node: _YamlCollection, on_repeat: _OnRepeat) -> dict[str, Any]:
    """Build a dict from alternating keys and values. Apply `<<` merges, and refuse repeats."""
    mapping: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, value, line in zip(node.values[::2], node.values[1::2], node.lines[::2], strict=True):
        if isinstance(key, (dict, list)):
            raise DumpError("has a key that is not text, as an unrendered template would", line)
        if key == "<<":
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise DumpError("merges something that is not a mapping", line)
                merged = source | merged
        elif str(key) in mapping and on_repeat:
            on_repeat(str(key), mapping[str(key)])
            mapping[str(key)] = value
        elif str(key) in mapping:
            # Taking the last would silently drop the first of two appended dumps.
            advice = "keep one, or put a line of --- between documents"
            raise DumpError(f"repeats the key {key!r}: {advice}", line)
        else:
            mapping[str(key)] = value
    return merged | mapping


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
class _OpenCollection:
    path: DocumentPath
    is_mapping: bool
    children: int = 0  # How many have begun. A mapping's keys count too.
    key: str = ""  # The last key of a mapping.


def find_lines(text: str, paths: Collection[DocumentPath]) -> dict[DocumentPath, int]:
    """Return the line of each path. A field that is absent or from an alias gets its parent's."""
    prefixes = {path[:length] for path in paths for length in range(1, len(path) + 1)}
    lines: dict[DocumentPath, int] = {(): 1}
    stack = [_OpenCollection((), is_mapping=False)]
    read_tokens = _json_tokens if _STARTS_AS_JSON.match(text) else _yaml_tokens
    with suppress(yaml.YAMLError, ValueError):  # The documents ahead of a broken one count.
        for token, value, line in read_tokens(text):
            if token is _Token.END:
                stack[1:] = stack[1:-1]  # Close the innermost collection, but never the root.
                continue
            parent = stack[-1]
            if parent.is_mapping and parent.children % 2 == 0:
                parent.key = value
            path = (*parent.path, parent.key if parent.is_mapping else parent.children)
            parent.children += 1
            if path in prefixes:
                lines.setdefault(path, line)
            if token is not _Token.SCALAR:
                stack.append(_OpenCollection(path, token is _Token.MAPPING))
    for path in paths:
        ancestors = (path[:end] for end in range(len(path), -1, -1))
        lines[path] = next(lines[ancestor] for ancestor in ancestors if ancestor in lines)
    return {path: lines[path] for path in paths}


def _yaml_tokens(text: str) -> Iterator[tuple[_Token, str, int]]:
    for event in yaml.parse(text, yaml.CSafeLoader):
        if token := _YAML_EVENTS.get(type(event)):
            yield token, getattr(event, "value", ""), _line_number(event)


def _json_tokens(text: str) -> Iterator[tuple[_Token, str, int]]:
    line, position = 1, 0
    for match in _JSON_TOKEN.finditer(text):
        line += text.count("\n", position, match.start())
        position, word = match.start(), match[0]
        value = json.loads(word) if "\\" in word else word.strip('"')
        yield _JSON_BRACKETS.get(word, _Token.SCALAR), value, line


class DumpedObject(NamedTuple):
    group: str
    version: str
    kind: str
    namespace: str
    name: str
    uid: str
    json: bytes
    is_whole: bool  # The file itself shows that the object is whole.


def read_dump(path: Path) -> Iterator[DumpedObject]:
    is_empty = True
    for document, is_whole in read_documents(path):
        if document is not None:
            is_empty = False
            yield from _objects(document, {}, is_whole)
    if is_empty:
        raise DumpError("is empty")


def _objects(document: Any, defaults: dict[str, Any], is_whole: bool) -> Iterator[DumpedObject]:
    match document:
        case msgspec.Raw():
            yield from _objects(parse_item(document), defaults, is_whole)
        case list():
            for item in document:
                yield from _objects(item, defaults, is_whole)
        case {"kind": str(kind), "items": list() | None as items} if kind.endswith("List"):
            # The items of a raw list of a built-in kind do not repeat it.
            defaults = {"apiVersion": document.get("apiVersion"), "kind": kind.removesuffix("List")}
            has_field_after_items = list(document)[-1] != "items"  # So no item was cut off.
            yield from _objects(items or [], defaults, is_whole or has_field_after_items)
        case {"apiVersion": _, "items": _}:
            # kubectl writes the kind last, so YAML that was cut is valid but lacks it.
            raise DumpError("is cut short: its list of items does not end in `kind: List`")
        case dict():
            yield _object(defaults | document, is_whole)
        case _:
            raise DumpError(_NOT_A_DUMP)


def _object(document: dict[str, Any], is_whole: bool) -> DumpedObject:
    match document:
        case {"apiVersion": str(api), "kind": str(kind), "metadata": {"name": str(name)}} if name:
            group, _, version = api.rpartition("/")
            try:
                json = msgspec.json.encode(document)
            except UnicodeEncodeError as error:
                raise DumpError(f"has broken Unicode in {kind} {name!r}") from error
            metadata = document["metadata"]
            namespace, uid = str(metadata.get("namespace") or ""), str(metadata.get("uid") or "")
            return DumpedObject(group, version, kind, namespace, name, uid, json, is_whole)
    raise DumpError(f"is cut short or {_NOT_A_DUMP}: an object lacks its apiVersion, kind or name")
