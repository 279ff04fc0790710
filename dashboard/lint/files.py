"""From the paths that someone has named to the objects in them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from dashboard.domain.findings import FieldPath, FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import NO_QUANTITY, say_all
from dashboard.domain.records import Record, Unreadable
from dashboard.domain.workloads import WorkloadPart
from dashboard.kube.documents import (
    STANDARD_INPUT,
    Place,
    parse_documents,
    read_text,
    starts_as_json,
)
from dashboard.kube.errors import DumpError
from dashboard.schedulers.base import Reader, Source
from dashboard.schedulers.readers import READERS, parse_object
from dashboard.schedulers.rules import UNREADABLE, UNRENDERED, UNSTATED, unreadable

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
_TEXT_FIELDS = {
    *("labels", "annotations", "matchLabels", "nodeLabels", "values", "name", "namespace", "value"),
    *("clusterQueue", "cohort", "cohortName", "parent", "parentName", "queue", "queueName"),
    *("topologyName", "onFlavors"),
}
_NUMBER_FIELDS = {"weight", "priority", "minMember", "minAvailable", "replicas", "count"}
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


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


@dataclass(eq=False)
class LintedObject:
    file: File
    place: Place
    about: ObjectName
    key: ObjectName  # The same, but with a stand-in where only an unstated namespace sets it apart.
    content: dict[str, Any]
    source: Source | None = None  # None for the scheduler's own settings.
    record: Record | None = None
    fault: FindingRecord | None = None  # Why it has no record.

    @property
    def is_queue_object(self) -> bool:
        return self.source is not None and not self.source.kind.is_built_in

    @property
    def has_known_name(self) -> bool:
        return bool(self.about.name) and not any(placeholders(self.about.name))


def manifests_in(files: Iterable[File], reader: Reader) -> Iterator[LintedObject]:
    sources = {each.kind.name: each for each in reader.sources if not each.named_by}
    earlier: Counter[ObjectName] = Counter()
    for file, (place, content) in ((each, found) for each in files for found in each.objects):
        metadata = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
        name = str(metadata.get("name") or metadata.get("generateName") or "")
        kind, api = str(content.get("kind")), str(content.get("apiVersion") or "")
        source = sources.get(kind)
        if source and (api.rpartition("/")[0] == source.kind.group or _is_bare(source, api)):
            namespace = str(metadata.get("namespace") or "") * source.kind.namespaced
            about = key = ObjectName(kind, namespace, name)
            if source.kind.namespaced and not namespace and earlier[about]:
                key = about._replace(namespace=f"{UNSTATED}{earlier[about]}")
            earlier[about] += 1
            found = LintedObject(file, place, about, key, content, source)
            _parse(found, source, reader, api.rpartition("/")[2])
            yield found
        elif reader.rulebook.settings_in(content):
            about = ObjectName(kind, "", name)
            yield LintedObject(file, place, about, about, content)


def _is_bare(source: Source, api: str) -> bool:
    """It lacks the group that would tell it from others' kinds of that name."""
    return source.required and "/" not in api


def _parse(manifest: LintedObject, source: Source, reader: Reader, version: str) -> None:
    about, kind, content = manifest.key, source.kind, _tidied(manifest.content)
    metadata = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
    read = ("name", "namespace", *["labels"] * kind.is_built_in)
    telling = {
        "apiVersion": content.get("apiVersion"),
        "metadata": {key: metadata.get(key) for key in read},
        "spec": content.get("spec"),
    }
    unrendered = next(placeholders(telling), None)
    # What is filled in when it is applied.
    defaults = {"name": about.name, **({"uid": str(about)} if source.is_work else {})}
    content["metadata"] = defaults | metadata | {"namespace": about.namespace or "unknown"}
    try:
        record = parse_object(reader, kind, msgspec.json.encode(content))
    except UnicodeEncodeError:
        record = Unreadable(about.name, about.namespace, "", "it has broken Unicode")
    # A job's command may well have a `$NAME` in it.
    if unrendered and (isinstance(record, Unreadable) or not source.is_work):
        message = (
            f"It has the unrendered template placeholder `{unrendered[1]}`, and is not checked."
        )
        manifest.fault = UNRENDERED.claim(FindingRecord(about, unrendered[0], message))
    elif _is_bare(source, str(content.get("apiVersion", ""))) or not about.name:
        lacking = f"API group, which is {kind.group}" if about.name else "name"
        manifest.fault = unreadable(about, f"it has no {lacking}", is_live=False)
    elif version not in kind.versions:
        known = say_all(kind.versions)
        message = f"It is not checked: Queuedeck reads {known}, and not {version}."
        finding = FindingRecord(about, ("apiVersion",), message, severity=Severity.WARNING)
        manifest.fault = UNREADABLE.claim(finding)
    elif isinstance(record, Unreadable):
        fault = unreadable(about, record.message, is_live=False)
        manifest.fault = fault if fault.path else _at_amount(fault, content.get("spec"))
    else:
        manifest.record = _in_namespace(record, about.namespace) if kind.namespaced else record


def _at_amount(fault: FindingRecord, spec: Any) -> FindingRecord:
    """The reader says which text is no quantity, but not where it stands."""
    for path, text in texts(spec, ("spec",)):
        if f"{text!r} {NO_QUANTITY}" in fault.message:
            fix = "Write a number and its suffix with no space, as in `8`, `500m`, `64Gi` or `64G`."
            return fault._replace(path=path, fix=fix)
    return fault


def _in_namespace(record: Any, namespace: str) -> Any:
    if isinstance(record, WorkloadPart):
        record = replace(record, workload=_in_namespace(record.workload, namespace))
    return replace(record, namespace=namespace)


def _tidied(value: Any, key: str = "", *, is_text: bool = False, depth: int = 0) -> Any:
    """Without the nulls that the server drops, and with each number quoted as its field wants."""
    if depth == 1 and key == "value":  # A priority class's.
        key = "priority"
    is_text = is_text or key in _TEXT_FIELDS
    match value:
        case dict():
            return {
                name: _tidied(each, name, is_text=is_text, depth=depth + 1)
                for name, each in value.items()
                if each is not None
            }
        case list():
            return [_tidied(each, is_text=is_text, depth=depth + 1) for each in value]
        case int() | float() if is_text and not isinstance(value, bool):
            return str(value)
        case float() if value.is_integer():  # As kubectl sends it.
            return int(value)
        case str() if key in _NUMBER_FIELDS and not is_text and _WHOLE_NUMBER.fullmatch(value):
            return int(value)
    return value
