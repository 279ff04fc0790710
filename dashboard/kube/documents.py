"""The JSON or YAML documents in a file, within limits of size and nesting."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from dashboard.kube.errors import DumpError

# 50,000 workloads as kubectl's JSON take about 0.6 GiB; twice that in UTF-16.
MOST_BYTES = 4 * 2**30
MOST_LEVELS = 100
MOST_ALIASED_BYTES = 64 * 2**20

_TOO_DEEP = f"is nested more than {MOST_LEVELS} levels deep"
_BETWEEN_JSON = re.compile(r"(?:\s|---|\ufeff)*+")
_STARTS_AS_JSON = re.compile(r'\s*+(?:\[|\{\s*+["}])')
# kubectl prints these ahead of its output, as for a deprecated version, and `2>&1` keeps them.
_WARNINGS = re.compile(r"(?:Warning: .*\n)*+")
_BYTES_PER_VALUE = 64
_YAML_TAG = "tag:yaml.org,2002:"
# Times stay text, as in JSON.
_TYPED_SCALARS = {_YAML_TAG + name for name in ("null", "bool", "int", "float")}


class Document(NamedTuple):
    content: Any
    is_closed: bool  # JSON that is cut does not parse; YAML mostly does.


def read_documents(path: Path) -> Iterator[Document]:
    text = _read_text(path)
    if (warnings := _WARNINGS.match(text)) and warnings.end():
        text = "\n" * warnings[0].count("\n") + text[warnings.end() :]  # Keeps the line numbers.
    return parse_documents(text, is_json=bool(_STARTS_AS_JSON.match(text)))


def parse_documents(text: str, *, is_json: bool) -> Iterator[Document]:
    try:
        for content in (_json_documents if is_json else _yaml_documents)(text):
            _check_depth(content)
            yield Document(content, is_json)
    except RecursionError as error:
        raise DumpError(_TOO_DEEP) from error
    except json.JSONDecodeError as error:
        raise DumpError(
            f"is cut short or not valid JSON: line {error.lineno}: {error.msg}"
        ) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DumpError(
            f"is cut short or not valid JSON or YAML: line {line}: {error.problem}"
        ) from error
    except (yaml.YAMLError, ValueError) as error:
        raise DumpError(f"is not valid JSON or YAML: {str(error).splitlines()[0]}") from error


def _read_text(path: Path) -> str:
    data = bytearray()
    try:
        size = path.stat().st_size  # 0 for a pipe.
        with path.open("rb") as file:
            while max(size, len(data)) <= MOST_BYTES and (chunk := file.read(1 << 24)):
                data += chunk
        if max(size, len(data)) > MOST_BYTES:
            raise DumpError(f"is larger than the limit of {MOST_BYTES >> 30} GiB")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise DumpError(f"cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise DumpError("is compressed, cut short, or not text in UTF-8 or UTF-16") from error


def _check_depth(document: Any, levels_left: int = MOST_LEVELS) -> None:
    if isinstance(document, (dict, list)):
        if not levels_left:
            raise DumpError(_TOO_DEEP)
        for value in document.values() if isinstance(document, dict) else document:
            if not isinstance(value, str):
                _check_depth(value, levels_left - 1)


def _json_documents(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder()
    position = 0
    while (gap := _BETWEEN_JSON.match(text, position)) and gap.end() < len(text):
        document, position = decoder.raw_decode(text, gap.end())
        yield document


@dataclass
class _Collection:
    anchor: str | None = None
    values: list[Any] = field(default_factory=list)
    size: int = _BYTES_PER_VALUE  # With its aliases written out.


def _yaml_documents(text: str) -> Iterator[Any]:
    """Builds from the parser's events: PyYAML's loader limits neither aliases nor depth."""
    loader = yaml.CSafeLoader(text)
    stack = [_Collection()]
    anchors: dict[str | None, tuple[Any, int]] = {}
    aliased = 0
    while event := loader.get_event():
        anchor = None
        if isinstance(event, yaml.ScalarEvent):
            anchor = event.anchor
            value, size = _scalar(loader, event), _BYTES_PER_VALUE + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MOST_LEVELS:
                raise DumpError(_TOO_DEEP)
            stack.append(_Collection(event.anchor))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            done = stack.pop()
            anchor, size = done.anchor, done.size
            value = (
                _mapping(done.values) if isinstance(event, yaml.MappingEndEvent) else done.values
            )
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise DumpError(f"uses the alias *{event.anchor} before its anchor is complete")
            value, size = anchors[event.anchor]
            if (aliased := aliased + size) > MOST_ALIASED_BYTES:
                raise DumpError(f"has aliases that expand past {MOST_ALIASED_BYTES >> 20} MiB")
        else:
            if isinstance(event, yaml.DocumentEndEvent):
                yield stack[0].values.pop()
            continue
        if anchor:
            anchors[anchor] = value, size
        stack[-1].values.append(value)
        stack[-1].size += size


def _scalar(loader: Any, event: yaml.ScalarEvent) -> Any:
    tag = loader.resolve(yaml.ScalarNode, event.value, event.implicit)
    if tag in _TYPED_SCALARS:
        return loader.yaml_constructors[tag](loader, yaml.ScalarNode(tag, event.value))
    return event.value


def _mapping(keys_and_values: list[Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if isinstance(key, (dict, list)):
            raise DumpError("has a key that is not text, as an unrendered template would")
        if key == "<<":
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise DumpError("merges something that is not a mapping")
                merged = source | merged
        elif str(key) in mapping:
            # Taking the last would silently drop the first of two appended dumps.
            raise DumpError(f"repeats the key {key!r}: put a line of --- between appended dumps")
        else:
            mapping[str(key)] = value
    return merged | mapping
