"""Kustomize's patches: files that hold only a part of an object, and what they change."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from dashboard.domain.findings import ObjectName
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.lint.files import File

Target = tuple[str, str]  # Kind and name. An empty one stands for any.


def set_patches_aside(files: Sequence[File]) -> set[Target]:
    by_path = {os.path.realpath(file.path): file for file in files}
    parts: list[File] = []
    targets: set[Target] = set()
    for file in files:
        for patch in _patches(file):
            named = str(patch.get("path"))
            part = named.isprintable() and by_path.get(os.path.realpath(file.path.parent / named))
            parts += [part] if part else []
            bodies = [body for _, body in part.objects] if part else _inline(patch.get("patch"))
            targets.update(_targets(patch, bodies))
    for part in parts:
        part.objects, part.problem = [], None
        part.skipped = "a Kustomize patch: check the output of `kustomize build`"
    return targets


def is_patched(about: ObjectName, targets: set[Target]) -> bool:
    return any((kind, name) in targets for kind in (about.kind, "") for name in (about.name, ""))


def _patches(file: File) -> Iterator[dict[str, Any]]:
    for _, found in file.objects if file.path.stem.lower() == "kustomization" else ():
        for key in ("patches", "patchesStrategicMerge", "patchesJson6902"):
            for each in found[key] if isinstance(found.get(key), list) else ():
                yield each if isinstance(each, dict) else {"path": each, "patch": each}


def _inline(text: Any) -> list[Any]:
    with suppress(DumpError):
        return [each.content for each in parse_documents(str(text), is_json=False)]
    return []


def _targets(patch: dict[str, Any], bodies: list[Any]) -> Iterator[Target]:
    if isinstance(target := patch.get("target"), dict):
        kind, name = (str(target.get(key) or "") for key in ("kind", "name"))
        is_pattern = any(each in name for each in "*+?[(|")
        yield kind, "" if is_pattern else name
        return
    for body in bodies:
        match body:
            case {"kind": str(kind), "metadata": {"name": name}}:
                yield kind, str(name)
