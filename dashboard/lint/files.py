"""Finds and reads the files that a user has named, and parses the manifests in them."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from dashboard.domain.findings import FieldPath, FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import NOT_A_QUANTITY, join_all
from dashboard.domain.records import Record, UnparsedObject
from dashboard.domain.workloads import WorkloadPart
from dashboard.kube.documents import STANDARD_INPUT, DocumentPath, parse_documents, read_text
from dashboard.kube.errors import DumpError
from dashboard.schedulers.base import Reader, Source
from dashboard.schedulers.readers import READERS, parse_object
from dashboard.schedulers.rules import UNREADABLE, UNRENDERED, UNSTATED, unreadable

_PLACEHOLDER = re.compile(
    r"\$\{[^{}\n]{0,80}\}?|\$\(?[A-Za-z_]\w{0,80}\)?"
    r"|\{\{[^\n}]{0,80}\}{0,2}|\{%|<[A-Za-z][\w -]{0,80}>"
)
# This matches a template's braces outside quotes and comments, where they are not valid YAML.
_BARE_TEMPLATE = re.compile(r"""^[^#"'\n]*?(\{\{|\{%)""", re.MULTILINE)
STDIN = "<stdin>"
_FileObject = tuple[DocumentPath, dict[str, Any]]

_SUFFIXES = (".yaml", ".yml", ".json")
_GROUPS = {source.kind.group for reader in READERS for source in reader.sources if source.required}
_QUEUE_API = re.compile(rf"""apiVersion["']?:\s*["']?(?:{"|".join(map(re.escape, _GROUPS))})/""")
_KIND = re.compile(r"""\bkind["']?:\s*["']?(\w+)""")
_TEXT_FIELDS = {
    *("labels", "annotations", "matchLabels", "nodeLabels", "values", "name", "namespace", "value"),
    *("clusterQueue", "cohort", "cohortName", "parent", "parentName", "queue", "queueName"),
    *("topologyName", "onFlavors"),
}
_NUMBER_FIELDS = {"weight", "priority", "minMember", "minAvailable", "replicas", "count"}
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


def _placeholders(value: Any) -> Iterator[tuple[FieldPath, str]]:
    return ((path, hit[0]) for path, text in _strings(value) if (hit := _PLACEHOLDER.search(text)))


def _strings(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    """Yield every string in the value, keys included, with its path."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, child in value.items():
            yield (*path, key), key
            yield from _strings(child, (*path, key))
    elif isinstance(value, list):
        for index, child in enumerate(value):
            yield from _strings(child, (*path, index))


def _breaking_placeholder(text: str, error_line: int) -> tuple[int, str] | None:
    """Return the line and text of a template placeholder that broke parsing at `error_line`."""
    lines = text.split("\n", error_line)[:error_line]
    start = max((index for index, line in enumerate(lines) if line.startswith("---")), default=0)
    for number, line in enumerate(lines[start:], start + 1):
        bare = _BARE_TEMPLATE.match(line)
        match = _PLACEHOLDER.search(line.partition(" #")[0], bare.start(1) if bare else 0)
        if match and (bare or (number == error_line and match[0][:2] in ("${", "{{"))):
            return number, match[0]
    return None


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
    problem: FileProblem | None = None
    skipped: str = ""  # The reason, if it is skipped.

    @property
    def hidden_kinds(self) -> set[str]:
        """Return the kinds of which the file may have objects that could not be read."""
        return set(_KIND.findall(self.text)) if self.problem else set()


def read_files(names: Sequence[str]) -> list[File]:
    files: dict[str, File] = {}
    for file in chain.from_iterable(map(_find_files, names)):
        if files.setdefault(os.path.realpath(file.path), file) is file:
            _read(file)
    return list(files.values())


def _find_files(name: str) -> Iterator[File]:
    if name == "-":
        yield File(STDIN, STANDARD_INPUT)
    elif not os.path.isdir(name):  # noqa: PTH112  Unlike `Path.is_dir`, it never raises.
        yield File(name, Path(name))
    else:
        errors: list[OSError] = []
        for folder, subfolders, file_names in os.walk(name, onerror=errors.append):
            subfolders[:] = _visible(subfolders)
            for path in map(Path(folder).joinpath, _visible(file_names)):
                if path.suffix.lower() in _SUFFIXES and not path.is_fifo():
                    yield File(str(path), path, is_named=False)
        yield from (File(error.filename, Path(error.filename)) for error in errors)


def _visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name != "node_modules")


def _read(file: File) -> None:
    """Set the file's text and objects, or else why it is skipped or cannot be read."""
    try:
        file.text = read_text(file.path)
        for number, document in enumerate(parse_documents(file.text)):
            file.objects += _objects(document.content, (number,), {})
    except DumpError as error:
        line, message = error.line, re.sub(r": line \d+", "", str(error), count=1)
        template = _breaking_placeholder(file.text, line) if line else None
        if template:
            line, placeholder = template
            advice = "Check its rendered output, as in `helm template . | queuedeck lint -`"
            message = f"is an unrendered template, with the placeholder `{placeholder}`. {advice}"
        is_unrelated = not (file.is_named or _QUEUE_API.search(file.text))
        if is_unrelated and (template or file.path.suffix.lower() == ".json"):
            file.skipped = "an unrendered template" if template else "not valid JSON"
        else:
            file.problem = FileProblem(file.name, line, f"It {message}.")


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


@dataclass(eq=False)
class LintedManifest:
    file: File
    path: DocumentPath
    about: ObjectName
    key: ObjectName  # Like `about`, but namesakes that state no namespace each get a made-up one.
    content: dict[str, Any]
    source: Source | None = None  # It is None for the scheduler's configuration.
    record: Record | None = None
    fault: FindingRecord | None = None  # Why it has no record.

    @property
    def is_queue_object(self) -> bool:
        return self.source is not None and not self.source.kind.is_built_in

    @property
    def has_known_name(self) -> bool:
        return bool(self.about.name) and not any(_placeholders(self.about.name))


Manifests = Sequence[LintedManifest]


def manifests_in(files: Iterable[File], reader: Reader) -> Iterator[LintedManifest]:
    """Yield the manifests that concern this scheduler, parsed as a cluster's objects are."""
    sources = {source.kind.name: source for source in reader.sources if not source.named_by}
    namesakes: Counter[ObjectName] = Counter()
    for file, (path, content) in ((origin, entry) for origin in files for entry in origin.objects):
        metadata = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
        name = str(metadata.get("name") or metadata.get("generateName") or "")
        kind, api = str(content.get("kind")), str(content.get("apiVersion") or "")
        group, _, version = api.rpartition("/")
        source = sources.get(kind)
        if source and (group == source.kind.group or _lacks_group(source, api)):
            namespace = str(metadata.get("namespace") or "") if source.kind.namespaced else ""
            about = key = ObjectName(kind, namespace, name)
            if source.kind.namespaced and not namespace and namesakes[about]:
                key = about._replace(namespace=f"{UNSTATED}{namesakes[about]}")
            namesakes[about] += 1
            manifest = LintedManifest(file, path, about, key, content, source)
            _parse(manifest, source, reader, version)
            yield manifest
        elif reader.rulebook.settings_in(content):
            about = ObjectName(kind, "", name)
            yield LintedManifest(file, path, about, about, content)


def _lacks_group(source: Source, api: str) -> bool:
    """Tell whether the apiVersion lacks the group, which sets apart kinds of the same name."""
    return source.required and "/" not in api


def _parse(manifest: LintedManifest, source: Source, reader: Reader, version: str) -> None:
    """Set the manifest's `record`, or else its `fault`."""
    about, kind, content = manifest.key, source.kind, _normalize(manifest.content)
    metadata = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
    used_keys = ("name", "namespace", "labels") if kind.is_built_in else ("name", "namespace")
    used_metadata = {key: metadata.get(key) for key in used_keys}
    api_version, spec = content.get("apiVersion"), content.get("spec")
    used_fields = {"apiVersion": api_version, "metadata": used_metadata, "spec": spec}
    unrendered = next(_placeholders(used_fields), None)
    # The API server would fill these in.
    defaults = {"name": about.name, **({"uid": str(about)} if source.is_workload else {})}
    content["metadata"] = defaults | metadata | {"namespace": about.namespace or "unknown"}
    try:
        record = parse_object(reader, kind, msgspec.json.encode(content))
    except UnicodeEncodeError:
        record = UnparsedObject(about.name, about.namespace, "", "it has broken Unicode")
    # A job's command may well have a `$NAME` in it.
    if unrendered and (isinstance(record, UnparsedObject) or not source.is_workload):
        path, placeholder = unrendered
        message = f"It has the unrendered template placeholder `{placeholder}`, and is not checked."
        manifest.fault = UNRENDERED.complete(FindingRecord(about, path, message))
    elif _lacks_group(source, str(content.get("apiVersion", ""))) or not about.name:
        lacking = f"API group, which is {kind.group}" if about.name else "name"
        manifest.fault = unreadable(about, f"it has no {lacking}", is_live=False)
    elif version not in kind.versions:
        known = join_all(kind.versions)
        message = f"It is not checked: Queuedeck reads {known}, and not {version}."
        finding = FindingRecord(about, ("apiVersion",), message, severity=Severity.WARNING)
        manifest.fault = UNREADABLE.complete(finding)
    elif isinstance(record, UnparsedObject):
        fault = unreadable(about, record.message, is_live=False)
        manifest.fault = fault if fault.path else _locate_quantity(fault, spec)
    else:
        manifest.record = _in_namespace(record, about.namespace) if kind.namespaced else record


def _locate_quantity(fault: FindingRecord, spec: Any) -> FindingRecord:
    """Point the finding at the field. The parser says which text is no quantity, but not where."""
    for path, text in _strings(spec, ("spec",)):
        if f"{text!r} {NOT_A_QUANTITY}" in fault.message:
            fix = "Write a number and its suffix with no space, as in `8`, `500m`, `64Gi` or `64G`."
            return fault._replace(path=path, fix=fix)
    return fault


def _in_namespace(record: Any, namespace: str) -> Any:
    if isinstance(record, WorkloadPart):
        record = replace(record, workload=_in_namespace(record.workload, namespace))
    return replace(record, namespace=namespace)


def _normalize(value: Any, key: str = "", *, is_text: bool = False, depth: int = 0) -> Any:
    """Drop the nulls, as the API server does, and give each number the type of its field."""
    if depth == 1 and key == "value":  # This is the value of a priority class.
        key = "priority"
    is_text = is_text or key in _TEXT_FIELDS
    match value:
        case dict():
            return {
                name: _normalize(child, name, is_text=is_text, depth=depth + 1)
                for name, child in value.items()
                if child is not None
            }
        case list():
            return [_normalize(child, is_text=is_text, depth=depth + 1) for child in value]
        case int() | float() if is_text and not isinstance(value, bool):
            return str(value)
        case float() if value.is_integer():  # kubectl sends it as an integer.
            return int(value)
        case str() if key in _NUMBER_FIELDS and not is_text and _WHOLE_NUMBER.fullmatch(value):
            return int(value)
    return value
