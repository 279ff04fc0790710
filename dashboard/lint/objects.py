"""One scheduler's objects in a file, read as those of a cluster are."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import NO_QUANTITY, say_all
from dashboard.domain.records import Record, Unreadable
from dashboard.domain.workloads import WorkloadPart
from dashboard.kube.documents import Place
from dashboard.lint.files import File, placeholders, texts
from dashboard.schedulers.base import Reader, Source
from dashboard.schedulers.readers import parse_object
from dashboard.schedulers.rules import UNREADABLE, UNRENDERED, UNSTATED, unreadable

_TEXT_FIELDS = {
    *("labels", "annotations", "matchLabels", "nodeLabels", "values", "name", "namespace", "value"),
    *("clusterQueue", "cohort", "cohortName", "parent", "parentName", "queue", "queueName"),
    *("topologyName", "onFlavors"),
}
_NUMBER_FIELDS = {"weight", "priority", "minMember", "minAvailable", "replicas", "count"}
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")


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
