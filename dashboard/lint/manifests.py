"""Parses the objects in files as a cluster's are, and says what keeps one from being checked."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import msgspec
from msgspec.structs import replace

from dashboard.domain.findings import FindingRecord, ObjectName, Severity, format_field_path
from dashboard.domain.quantity import NOT_A_QUANTITY, join_all, join_few
from dashboard.domain.records import Record, SupportRecord, UnparsedObject
from dashboard.domain.workloads import WorkloadPart
from dashboard.kube.documents import DocumentPath
from dashboard.kube.kinds import CONFIG_MAP
from dashboard.lint.files import File
from dashboard.lint.placeholders import UnknownFields, is_unrendered, placeholders_in, strings_in
from dashboard.lint.recognition import meant_kind
from dashboard.schedulers import autoscalers
from dashboard.schedulers.base import Reader, Source, Table
from dashboard.schedulers.readers import parse_object
from dashboard.schedulers.rules import UNREADABLE, UNRENDERED, UNSTATED, unreadable

_TEXT_FIELDS = {
    *("labels", "annotations", "matchLabels", "nodeLabels", "values", "name", "namespace", "value"),
    *("clusterQueue", "cohort", "cohortName", "parent", "parentName", "queue", "queueName"),
    *("topologyName", "onFlavors", "nodeGroupAffinity", "nodeGroupAntiAffinity"),
}
_NUMBER_FIELDS = {"weight", "priority", "minMember", "minAvailable", "replicas", "count"}
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
_MAX_LISTED_FIELDS = 10


@dataclass(eq=False)
class LintedManifest:
    file: File
    path: DocumentPath
    about: ObjectName
    key: ObjectName  # Like `about`, but namesakes that state no namespace each get a made-up one.
    content: dict[str, Any]
    source: Source | None = None  # It is None for the scheduler's configuration.
    record: Record | None = None
    fault: FindingRecord | None = None  # Why it has no record, or only a part of one.
    unknown: UnknownFields | None = None  # The fields that the record has only stand-ins for.

    @property
    def is_queue_object(self) -> bool:
        return self.source is not None and not self.source.kind.is_generic

    @property
    def is_unreadable(self) -> bool:
        """Tell whether the rules must not rely on what it names, or on what it leaves out."""
        return bool(self.fault) and not (self.unknown and self.unknown.are_numbers)

    @property
    def unchecked_fields(self) -> str:
        paths = self.unknown.paths if self.unknown else ()
        return join_few(map(format_field_path, paths), _MAX_LISTED_FIELDS)


Manifests = Sequence[LintedManifest]


def manifests_in(files: Iterable[File], reader: Reader) -> Iterator[LintedManifest]:
    """Yield the manifests that concern this scheduler, parsed as a cluster's objects are."""
    unchecked = Table.PODS, Table.DEVICES
    checked = (source for source in reader.sources if source.table not in unchecked)
    sources = {source.kind.name: source for source in checked if not source.named_by}
    namesakes: Counter[ObjectName] = Counter()
    for file, (path, content) in ((origin, entry) for origin in files for entry in origin.objects):
        metadata = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
        name = str(metadata.get("name") or metadata.get("generateName") or "")
        if source := _source_of(content, sources):
            namespace = str(metadata.get("namespace") or "") if source.kind.namespaced else ""
            about = key = ObjectName(source.kind.name, namespace, name)
            if is_unrendered(namespace):
                key = about._replace(namespace=f"{UNSTATED}{namespace}")
            elif source.kind.namespaced and not namespace and namesakes[about]:
                key = about._replace(namespace=f"{UNSTATED}{namesakes[about]}")
            namesakes[about] += 1
            manifest = LintedManifest(file, path, about, key, content, source)
            _parse(manifest, source, reader)
            yield manifest
        elif reader.rulebook.settings_in(content):
            about = ObjectName(str(content.get("kind") or "Helm values"), "", name)
            yield LintedManifest(file, path, about, about, content)


def _source_of(content: dict[str, Any], sources: dict[str, Source]) -> Source | None:
    """Return the source that an object is for, even if its kind or API group is misspelt."""
    group = str(content.get("apiVersion") or "").rpartition("/")[0]
    match content:
        case {"kind": CONFIG_MAP.name, "metadata": {"name": autoscalers.STATUS_NAME}}:
            return autoscalers.STATUS_SOURCE
    source = sources.get(str(content.get("kind")))
    if source and (group == source.kind.group or (source.required and not group)):
        return source
    kind = meant_kind(content) if isinstance(content.get("metadata"), dict) else None
    source = sources.get(kind.name) if kind else None
    return source if source and source.kind == kind else None


def _parse(manifest: LintedManifest, source: Source, reader: Reader) -> None:
    """Set the manifest's `record`, its `fault`, or both if only some fields are placeholders."""
    about, kind, content = manifest.key, source.kind, _normalize(manifest.content)
    metadata = content["metadata"] if isinstance(content.get("metadata"), dict) else {}
    used_keys = ("name", "namespace", "labels") if kind.is_generic else ("name", "namespace")
    used = {key: content.get(key) for key in ("apiVersion", "kind", "metadata", "spec", "value")}
    used["metadata"] = {key: metadata[key] for key in used_keys if key in metadata}
    unrendered = next(placeholders_in(used), None)
    unknown = None
    if unrendered and manifest.is_queue_object and not source.is_workload:
        unknown = UnknownFields({key: value for key, value in used.items() if value is not None})
        content = _normalize({key: content[key] for key in content.keys() - used} | unknown.content)
    # Labels are not checked, so it is no fault that a template makes them.
    metadata = {key: value for key, value in metadata.items() if not _is_made_map(key, value)}
    # The API server would fill these in.
    defaults = {"name": about.name, **({"uid": str(about)} if source.is_workload else {})}
    content["metadata"] = defaults | metadata | {"namespace": about.namespace or "unknown"}
    try:
        record = parse_object(reader, kind, msgspec.json.encode(content))
    except UnicodeEncodeError:
        record = UnparsedObject(about.name, about.namespace, "", "it has broken Unicode")
    fault = _identity_fault(manifest, source)
    if isinstance(record, UnparsedObject):
        fault = fault or _parser_fault(about, record.message, content.get("spec"))
    elif not fault and (unknown or not unrendered or source.is_workload):
        # A job's command may well have a `$NAME` in it.
        manifest.record = _in_namespace(record, about.namespace) if kind.namespaced else record
        manifest.unknown = unknown
    manifest.fault = fault
    if unrendered and (manifest.unknown or not manifest.record):
        path, placeholder = unrendered
        message = f"It has the unrendered template placeholder `{placeholder}`"
        if manifest.unknown:
            message += f". Not checked: {manifest.unchecked_fields}. The rest of it is checked."
        else:
            message += ", and is not checked."
        aside = fault.message if fault and unknown and not is_unrendered(fault.message) else ""
        manifest.fault = UNRENDERED.complete(FindingRecord(about, path, message, aside=aside))


def _is_made_map(key: str, value: Any) -> bool:
    return key in ("labels", "annotations") and is_unrendered(value)


def _identity_fault(manifest: LintedManifest, source: Source) -> FindingRecord | None:
    """Return what is wrong with the object's kind, API version, name or `spec` key, if anything."""
    about, kind = manifest.key, source.kind
    api, written_kind = str(manifest.content.get("apiVersion") or ""), manifest.content.get("kind")
    group, _, version = api.rpartition("/")
    if written_kind != (kind.real_name or kind.name):
        why = f"{kind.group} has no kind `{written_kind}`" if written_kind else "it has no kind"
        fix = f"Write the kind that is meant, such as `{kind.name}`."
        return unreadable(about, why, is_live=False)._replace(path=("kind",), fix=fix)
    if group and group != kind.group:
        why = f"its API group is {kind.group}, and not {group}"
        return unreadable(about, why, is_live=False)._replace(path=("apiVersion",))
    if group != kind.group or not about.name:
        lacking = f"API group, which is {kind.group}" if about.name else "name"
        return unreadable(about, f"it has no {lacking}", is_live=False)
    if manifest.is_queue_object and "spec" not in manifest.content:
        keys = {key.lower(): key for key in manifest.content if len(key) < 10}
        if nearest := get_close_matches("spec", keys, n=1, cutoff=0.75):
            why = f"it has `{keys[nearest[0]]}` in place of `spec`"
            return unreadable(about, why, is_live=False)._replace(path=(keys[nearest[0]],))
    if version not in kind.versions:
        known = join_all(kind.versions)
        message = f"It is not checked: Queuedeck reads {known}, and not {version}."
        finding = FindingRecord(about, ("apiVersion",), message, severity=Severity.WARNING)
        return UNREADABLE.complete(finding)
    return None


def _parser_fault(about: ObjectName, why: str, spec: Any) -> FindingRecord:
    """Point the finding at the field. The parser says which text is no quantity, but not where."""
    fault = unreadable(about, why, is_live=False)
    for path, text in () if fault.path else strings_in(spec, ("spec",)):
        if f"{text!r} {NOT_A_QUANTITY}" in fault.message:
            fix = "Write a number and its suffix with no space, as in `8`, `500m`, `64Gi` or `64G`."
            return fault._replace(path=path, fix=fix)
    return fault


def _in_namespace(record: Any, namespace: str) -> Any:
    if isinstance(record, SupportRecord):  # A namespaced one is named NAMESPACE/NAME.
        return replace(record, name=f"{namespace}/{record.name.rpartition('/')[2]}")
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
