"""Finds and reads the files that a user has named, and notes the queues that it cannot check."""

import json
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dashboard.kube.documents import STANDARD_INPUT, DocumentPath, parse_documents, read_text
from dashboard.kube.errors import DumpError
from dashboard.lint.kustomization import (
    FILE_NAMES,
    Kustomization,
    is_kustomization,
    parse_kustomization,
)
from dashboard.lint.placeholders import breaking_placeholder, parse_template
from dashboard.lint.recognition import Sighting, sightings_in_text
from dashboard.schedulers.readers import READERS

STDIN = "<stdin>"
MAX_SEARCHED_BYTES = 16 * 2**20  # So much of a file that is no manifest is searched for queues.
_FileObject = tuple[DocumentPath, dict[str, Any]]

_SUFFIXES = (".yaml", ".yml", ".json")
_DOCS_AND_CODE = re.compile(
    r"^(readme|notes|changelog)(\.|$)|\.(md|mdx|markdown|rst|adoc|html?|ipynb)(\.|$)"
    r"|\.(log|diff|patch)(\.\d+)?$"
    r"|\.(go|py|[cm]?[jt]sx?|java|kt|scala|rs|rb|cs|c|cc|cpp|h|php|proto|rego|snap|map)$",
    re.IGNORECASE,
)
# Only what follows a manifest's extension tells what a file is, as in `notes.yaml.j2`.
_UP_TO_SUFFIX = re.compile(r"^.*\.(ya?ml|json)(?=\.)", re.IGNORECASE)
_TOOL_FOLDERS = re.compile(r"node_modules|\.(git|hg|svn|venv|tox|terraform|.*cache)")
_GROUPS = {source.kind.group for reader in READERS for source in reader.sources if source.required}
_QUEUE_API = re.compile(rf"""apiVersion["']?:\s*["']?(?:{"|".join(map(re.escape, _GROUPS))})/""")
_KIND = re.compile(r"""\bkind["']?:\s*["']?(\w+)""")


class FileProblem(NamedTuple):
    file: str
    line: int | None
    message: str


@dataclass(eq=False)
class File:
    name: str
    path: Path
    is_named: bool = True  # If not, it was found in a folder.
    text: str = ""
    objects: list[_FileObject] = field(default_factory=list)
    kustomization: Kustomization | None = None
    problem: FileProblem | None = None
    hidden_kinds: set[str] = field(default_factory=set)  # What its problem may hide.
    skipped: str = ""  # The reason, if it is skipped.
    is_patch: bool = False
    sightings: list[Sighting] = field(default_factory=list)  # The queues in what is skipped.

    @property
    def may_hold_queues(self) -> bool:
        return bool(_QUEUE_API.search(self.text)) or any(sightings_in_text(self.text))

    def skip(self, reason: str) -> None:
        self.objects, self.problem, self.hidden_kinds, self.skipped = [], None, set(), reason


def read_files(names: Sequence[str]) -> list[File]:
    """Read the manifests, and return them with the other files that seem to hold a queue."""
    found = [file for name in names for file in _find_files(name)]
    files: dict[str, File] = {}
    to_read = deque(file for file in found if not file.skipped)
    while to_read:
        file = to_read.popleft()
        if files.setdefault(os.path.realpath(file.path), file) is file:
            _read(file)
            to_read += _named_by_kustomization(file)
    for file in found:
        if file.skipped and (real_path := os.path.realpath(file.path)) not in files:
            _search(file)
            if file.sightings or file.problem:
                files[real_path] = file
    return list(files.values())


def _find_files(name: str) -> Iterator[File]:
    if name == "-":
        yield File(STDIN, STANDARD_INPUT)
    elif os.path.isdir(name):  # noqa: PTH112  Unlike `Path.is_dir`, it never raises.
        yield from _files_in(name)
    else:
        yield File(name, Path(name))


def _files_in(root: str) -> Iterator[File]:
    """Yield the files under a folder. Those that are not to be parsed have a reason already."""
    errors: list[OSError] = []
    reasons = {root: ""}  # Why the files of each folder are skipped.
    above_root = map(str, Path(os.path.realpath(root)).parents)
    visited = {os.path.realpath(root), *above_root}
    for folder, subfolders, file_names in os.walk(root, onerror=errors.append, followlinks=True):
        entered = []
        for name in sorted(name for name in subfolders if not _TOOL_FOLDERS.fullmatch(name)):
            subfolder = os.path.join(folder, name)  # noqa: PTH118  This is how `walk` spells it.
            reasons[subfolder] = reasons[folder]
            if name.startswith("."):
                reasons[subfolder] = "in a hidden folder"
            if Path(subfolder).is_symlink():
                if (target := os.path.realpath(subfolder)) in visited:
                    continue
                visited.add(target)
                reasons[subfolder] = "behind a link to a folder"
            entered.append(name)
        subfolders[:] = entered
        for path in map(Path(folder).joinpath, sorted(file_names)):
            is_manifest = path.suffix.lower() in _SUFFIXES or is_kustomization(path)
            reason = "hidden" if path.name.startswith(".") else reasons[folder]
            if is_manifest and not reason:
                if not path.is_fifo():
                    yield File(str(path), path, is_named=False)
            elif is_manifest or not _DOCS_AND_CODE.search(_UP_TO_SUFFIX.sub("", path.name)):
                reason = reason if is_manifest else "skipped for its extension"
                yield File(str(path), path, is_named=False, skipped=reason)
    for error in errors:
        if not reasons.get(error.filename):
            yield File(error.filename, Path(error.filename))


def _named_by_kustomization(file: File) -> Iterator[File]:
    """Yield the local files that a kustomization is built from, wherever they are."""
    if not file.kustomization:
        return
    for relative in (*file.kustomization.includes, *file.kustomization.patch_paths):
        path = file.path.parent / relative
        for candidate in (path, *map(path.joinpath, FILE_NAMES)):
            if os.path.isfile(candidate):  # noqa: PTH113  Unlike `Path.is_file`, it never raises.
                name = os.path.normpath(candidate)
                is_same = os.path.realpath(name) == os.path.realpath(candidate)
                yield File(name, Path(name) if is_same else candidate, is_named=False)


def _search(file: File) -> None:
    """Look for queues in a file that is not parsed. It may be of any size and encoding."""
    if not os.path.isfile(file.path):  # noqa: PTH113  Unlike `Path.is_file`, it never raises.
        return
    try:
        with file.path.open("rb") as stream:
            data = stream.read(1024)
            encoding = json.detect_encoding(data)
            if "\0" not in data.decode(encoding, "replace"):
                data += stream.read(MAX_SEARCHED_BYTES)
                file.sightings = list(sightings_in_text(data.decode(encoding, "replace")))
    except OSError as error:
        if set(_SUFFIXES).intersection(file.path.suffixes):
            file.problem = FileProblem(file.name, None, f"It cannot be read: {error.strerror}.")


def _read(file: File) -> None:
    """Set the file's text and objects, or else why it is skipped or cannot be read."""
    try:
        file.text = read_text(file.path)
        if is_kustomization(file.path):
            file.kustomization = parse_kustomization(file.text)
            return
        for number, document in enumerate(parse_documents(file.text)):
            file.objects += _objects(document.content, (number,), {})
    except DumpError as error:
        _note_problem(file, error)
    if not (file.objects or file.problem or file.skipped):
        # To YAML, a file in another language may be one long string.
        file.sightings = list(sightings_in_text(file.text))
        file.skipped = "no Kubernetes manifest" if file.sightings else ""


def _note_problem(file: File, error: DumpError) -> None:
    """Say why the file does not parse, and keep what can be read of a template."""
    line, message = error.line, re.sub(r": line \d+", "", str(error), count=1)
    placeholder = breaking_placeholder(file.text, line) if line else None
    may_be_skipped = placeholder or file.path.suffix.lower() == ".json"
    if may_be_skipped and not (file.is_named or file.may_hold_queues):
        file.skipped = "an unrendered template" if placeholder else "not valid JSON"
        return
    unread = file.text
    if placeholder:
        line, text = placeholder
        advice = "Check its rendered output, as in `helm template . | queuedeck lint -`"
        message = f"is an unrendered template, with the placeholder `{text}`. {advice}"
        file.text, documents, unread = parse_template(file.text)
        file.objects = list(_objects(documents, (), {}))
    file.problem = FileProblem(file.name, line, f"It {message}.")
    file.hidden_kinds = set(_KIND.findall(unread))


def _objects(content: Any, path: DocumentPath, defaults: dict[str, Any]) -> Iterator[_FileObject]:
    """Yield the objects in a document, and those in any list that it has."""
    match content:
        case list():
            for index, item in enumerate(content):
                yield from _objects(item, (*path, index), defaults)
        case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
            defaults = {"apiVersion": content.get("apiVersion"), "kind": kind.removesuffix("List")}
            yield from _objects(items, (*path, "items"), defaults)
        case dict():
            yield path, defaults | content
