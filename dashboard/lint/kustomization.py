"""Reads a kustomization as Kustomize does, which is more lenient than it is with resources."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dashboard.kube.documents import parse_documents
from dashboard.lint.placeholders import strings_in

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")


class Kustomization(NamedTuple):
    """Holds what a kustomization names. Its paths are relative to its folder."""

    includes: list[str]
    patches: list[dict[str, Any]]  # Those that are applied.
    patch_paths: list[str]  # These include the patches that a repeated key has replaced.
    replacements: list[dict[str, Any]]
    other_paths: list[str]  # Any text in it may name a file, as a generator's or a chart's does.


def is_kustomization(path: Path) -> bool:
    return path.name.lower() in map(str.lower, FILE_NAMES)


def parse_kustomization(text: str) -> Kustomization:
    """Read the first document alone. Keys have any case, and of a repeated one the last counts."""
    dropped: list[dict[str, Any]] = []
    documents = parse_documents(text, on_repeat=lambda key, value: dropped.append({key: value}))
    applied = next((document.content for document in documents), None)
    return Kustomization(
        _paths(_entries(applied, "resources", "bases", "components")),
        list(_patches(applied)),
        _paths(patch.get("path") for part in (applied, *dropped) for patch in _patches(part)),
        [_lowercase_keys(entry) for entry in _entries(applied, "replacements")],
        _paths(text.rpartition("=")[2] for _, text in strings_in(applied)),
    )


def _lowercase_keys(value: Any) -> dict[str, Any]:
    return {key.lower(): child for key, child in value.items()} if isinstance(value, dict) else {}


def _entries(content: Any, *keys: str) -> Iterator[Any]:
    fields = _lowercase_keys(content)
    for key in keys:
        yield from fields[key] if isinstance(fields.get(key), list) else ()


def _patches(content: Any) -> Iterator[dict[str, Any]]:
    for patch in _entries(content, "patches", "patchesstrategicmerge", "patchesjson6902"):
        yield _lowercase_keys(patch) or {"path": patch, "patch": patch}


def _paths(values: Iterator[Any]) -> list[str]:
    return [value for value in values if isinstance(value, str) and value.isprintable()]
