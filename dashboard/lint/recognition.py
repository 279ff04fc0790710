"""Recognises queue objects that are misspelt, nested in another object, or in any text."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from dashboard.domain.findings import FieldPath
from dashboard.kube.kinds import Kind
from dashboard.lint.placeholders import is_unrendered
from dashboard.schedulers.readers import READERS

# These are the kinds that configure queues, each with the name of its scheduler. Jobs are not.
SCHEDULER_OF = {
    source.kind: reader.name
    for reader in READERS
    for source in reader.sources
    if not (source.kind.is_generic or source.is_workload)
}
_BY_NAME = {kind.name.lower(): kind for kind in SCHEDULER_OF}
_MAX_NAME_LENGTH = 100
_TELLING_FIELDS = {"resourceGroups", "clusterQueue", "nodeLabels", "capability", "deserved"}
_TELLING_WORDS = re.compile(r"queue|kueue|flavor|volcano", re.IGNORECASE)
# What stands under these keys changes or describes an object, and does not define one.
_NO_DEFINITIONS = {"annotations", "patch", "patches", "patchesStrategicMerge", "status"}
# This matches a key and the start of its value in YAML, JSON, HCL, Jsonnet and CUE, also where
# they are quoted in a string.
_KEY = re.compile(
    r"""(?:\b|(?<=\\n))(apiVersion|api_version|kind|metadata|spec)\\?["']?[ \t]{0,40}"""
    r"""(?:\+?:|=|\{)[ \t]{0,40}\\?["']?([^\s"'\\,]{0,100})"""
)
_LITERAL_API = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)+/")
_NEIGHBOURS = (-1, 1, -2, 2, -3, 3, -4, 4)


class Sighting(NamedTuple):
    """Describes what seems to be a queue object, in a place where it cannot be checked."""

    kind: Kind
    name: str = ""
    path: FieldPath = ()  # In an object, this is the field that holds it.
    line: int = 1  # In a text, this is its line.


def meant_kind(content: Mapping[str, Any]) -> Kind | None:
    """Return the kind of queue object that this is, even with a wrong kind or API group."""
    spec = content.get("spec")
    has_telling_field = isinstance(spec, dict) and not _TELLING_FIELDS.isdisjoint(spec)
    name, api = (str(content.get(key) or "")[:_MAX_NAME_LENGTH] for key in ("kind", "apiVersion"))
    return _meant_kind(name, api, has_telling_field)


@lru_cache(maxsize=1024)
def _meant_kind(name: str, api: str, has_telling_field: bool = False) -> Kind | None:
    group, letters = api.partition("/")[0].lower(), re.sub(r"[\W_]", "", name).lower()
    if letters.endswith("list"):
        return None
    # Other products have kinds such as Queue and Topology, in an API group of their own.
    is_nobodys_group = "." not in group or group.endswith("k8s.io") or is_unrendered(group)
    groups = get_close_matches(group, {kind.group for kind in SCHEDULER_OF}, cutoff=0.85)
    if letters in _BY_NAME and not groups and (is_nobodys_group or has_telling_field):
        return _BY_NAME[letters]
    candidates = {
        known: kind
        for known, kind in _BY_NAME.items()
        if kind.group in groups or SCHEDULER_OF[kind] in group
    }
    if nearest := get_close_matches(letters, candidates, 1, cutoff=0.75):
        return candidates[nearest[0]]
    if groups and (not name or is_unrendered(name) or re.search("queue|flavou?r", letters)):
        return next(iter(candidates.values()))
    return _BY_NAME.get(letters) if groups else None


def may_have_queues(text: str) -> bool:
    """Tell quickly whether a text is worth a closer look."""
    return bool(_TELLING_WORDS.search(text))


def sightings_inside(value: Any, path: FieldPath = ()) -> Iterator[Sighting]:
    """Yield the queue objects that a value holds, as fields or as text."""
    if isinstance(value, str):
        yield from (sighting._replace(path=path) for sighting in sightings_in_text(value))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from sightings_inside(item, (*path, index))
    elif isinstance(value, dict):
        # A reference has only a kind and a name. Kyverno has the rest of an object under `data`.
        has_body = any(isinstance(value.get(key), dict) for key in ("metadata", "spec", "data"))
        if has_body and (kind := meant_kind(value)):
            metadata = value.get("metadata")
            name = (metadata if isinstance(metadata, dict) else value).get("name")
            yield Sighting(kind, name if isinstance(name, str) else "", path)
            return
        for key, child in value.items():
            if key not in _NO_DEFINITIONS:
                yield from sightings_inside(child, (*path, key))


class _KeyInText(NamedTuple):
    name: str
    value: str
    line: int
    column: int


def sightings_in_text(text: str) -> Iterator[Sighting]:
    """Yield each `kind` of a queue object that has `metadata` or `spec` beside it."""
    if "kind" not in text or not may_have_queues(text):
        return
    keys = [
        _KeyInText(match[1], match[2], number, match.start())
        for number, line in enumerate(text.split("\n"), 1)
        if not line.lstrip().startswith("#")
        for match in _KEY.finditer(line)
    ]
    schedulers = {name for name in SCHEDULER_OF.values() if name in text}
    for index, key in enumerate(keys):
        if key.name != "kind":
            continue
        siblings: dict[str, _KeyInText] = {}
        for other in (keys[index + step] for step in _NEIGHBOURS if 0 <= index + step < len(keys)):
            if other.column == key.column or other.line == key.line:
                siblings.setdefault(other.name, other)
        api = siblings.get("apiVersion") or siblings.get("api_version")
        body = siblings.get("metadata") or siblings.get("spec")
        # With no API version, words on one line are a pattern or a sentence rather than an object.
        if not body or (not api and body.line == key.line):
            continue
        literal_api = api.value if api and _LITERAL_API.match(api.value) else ""
        if kind := _meant_kind(key.value, literal_api):
            is_common_word = kind.name.istitle()  # Such as Queue, unlike ClusterQueue.
            if literal_api or not is_common_word or SCHEDULER_OF[kind] in schedulers:
                yield Sighting(kind, line=key.line)
