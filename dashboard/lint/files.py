"""From the paths that someone has named to the objects in them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dashboard.domain.findings import FieldPath
from dashboard.kube.documents import (
    STANDARD_INPUT,
    Place,
    parse_documents,
    read_text,
    starts_as_json,
)
from dashboard.kube.errors import DumpError
from dashboard.schedulers.readers import READERS

_PLACEHOLDER = re.compile(
    r"\$\{[^{}\n]{0,80}\}?|\$\(?[A-Za-z_]\w{0,80}\)?"
    r"|\{\{[^\n}]{0,80}\}{0,2}|\{%|<[A-Za-z][\w -]{0,80}>"
)
# Outside quotes and comments, where it is no YAML.
_BARE_TEMPLATE = re.compile(r"""^[^#"'\n]*?(\{\{|\{%)""", re.MULTILINE)
STDIN = "<stdin>"

_SUFFIXES = (".yaml", ".yml", ".json")
_GROUPS = {each.kind.group for reader in READERS for each in reader.sources if each.required}
_OUR_API = re.compile(rf"""apiVersion["']?:\s*["']?(?:{"|".join(map(re.escape, _GROUPS))})/""")
_KIND = re.compile(r"""\bkind["']?:\s*["']?(\w+)""")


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


class FileProblem(NamedTuple):
    """Why a file cannot be read."""

    file: str
    line: int | None
    message: str


@dataclass(eq=False)
class File:
    name: str
    path: Path
    is_named: bool = True  # If not, it was found in a folder.
    text: str = ""
    objects: list[tuple[Place, dict[str, Any]]] = field(default_factory=list)
    problem: FileProblem | None = None
    skipped: str = ""  # Why.

    @property
    def hidden_kinds(self) -> set[str]:
        """Those of which it may have objects that could not be read."""
        return set(_KIND.findall(self.text)) if self.problem else set()


def read_files(names: Sequence[str]) -> list[File]:
    files: dict[str, File] = {}
    for file in (each for name in names for each in _files(name)):
        files.setdefault(os.path.realpath(file.path), file)
    for file in files.values():
        _read(file)
    return list(files.values())


def _files(name: str) -> Iterator[File]:
    if name == "-":
        yield File(STDIN, STANDARD_INPUT)
    elif not os.path.isdir(name):  # noqa: PTH112  It does not raise.
        yield File(name, Path(name))
    else:
        refused: list[OSError] = []
        for folder, folders, names in os.walk(name, onerror=refused.append):
            folders[:] = sorted(each for each in folders if not _is_passed_over(each))
            for path in (Path(folder, each) for each in sorted(names) if not _is_passed_over(each)):
                if path.suffix.lower() in _SUFFIXES and not path.is_fifo():
                    yield File(str(path), path, is_named=False)
        yield from (File(each.filename, Path(each.filename)) for each in refused)


def _is_passed_over(name: str) -> bool:
    return name.startswith(".") or name == "node_modules"


def _read(file: File) -> None:
    try:
        file.text = read_text(file.path)
        documents = parse_documents(file.text, is_json=starts_as_json(file.text))
        for number, document in enumerate(documents):
            file.objects += _objects(document.content, (number,), {})
    except DumpError as error:
        line, message = error.line, re.sub(r": line \d+", "", str(error), count=1)
        template = cause_of_break(file.text, line) if line else None
        if template:
            line = template[0]
            message = (
                f"is an unrendered template, with the placeholder `{template[1]}`. Check its "
                "rendered output, as in `helm template . | queuedeck lint -`"
            )
        is_other_matter = not (file.is_named or _OUR_API.search(file.text))
        if is_other_matter and (template or file.path.suffix.lower() == ".json"):
            file.skipped = "an unrendered template" if template else "not valid JSON"
        else:
            file.problem = FileProblem(file.name, line, f"It {message}.")


def _objects(
    content: Any, place: Place, inherited: dict[str, Any]
) -> Iterator[tuple[Place, dict[str, Any]]]:
    match content:
        case list():
            for index, item in enumerate(content):
                yield from _objects(item, (*place, index), inherited)
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            own = {"apiVersion": content.get("apiVersion"), "kind": kind.removesuffix("List")}
            yield from _objects(items, (*place, "items"), own)
        case dict():
            yield place, inherited | content
