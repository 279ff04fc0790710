"""What kustomizations tell of the files around them, short of being built."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.lint.files import File
from dashboard.lint.objects import LintedObject

Target = tuple[str, str]  # Kind and name. An empty one stands for any.


class Kustomizations:
    def __init__(self, files: Sequence[File]) -> None:
        own = [each for each in files if each.path.stem.lower() == "kustomization"]
        self._by_path = {os.path.realpath(each.path): each for each in files}
        self._by_path |= {os.path.realpath(each.path.parent): each for each in own}
        self._includes = {
            each: self._named(each, "resources", "bases", "components") for each in own
        }
        self._reach = {each: self._reached_from(each) for each in own}
        self._targets = {each: set(self._targets_of(each)) for each in own}
        self.patch_files = {
            part
            for each in own
            for patch in _patches(each)
            if (part := self._file(each, patch.get("path")))
        }

    def patched(self, manifests: Sequence[LintedObject]) -> set[File]:
        """The files of each kustomization that patches one of these objects."""
        offered: defaultdict[File, set[Target]] = defaultdict(set)
        for each in manifests:
            kind, _, name = each.about
            offered[each.file] |= {(kind, name), (kind, ""), ("", name), ("", "")}
        return {
            file
            for own, reach in self._reach.items()
            if any(self._targets[own] & offered[each] for each in reach)
            for file in reach
        }

    def overlays(self, manifests: Sequence[LintedObject]) -> set[frozenset[File]]:
        """Each set of kustomizations that build on the same objects, and so for other clusters."""
        included = {each for files in self._includes.values() for each in files}
        users: dict[File, set[File]] = {each.file: set() for each in manifests}
        for own in self._reach.keys() - included:
            for file in self._reach[own] & users.keys():
                users[file].add(own)
        return set(map(frozenset, users.values()))

    def _reached_from(self, start: File) -> set[File]:
        reached, left = {start}, [start]
        while left:
            new = self._includes.get(left.pop(), set()) - reached
            reached |= new
            left += new
        return reached

    def _named(self, own: File, *keys: str) -> set[File]:
        return {file for each in _listed(own, *keys) if (file := self._file(own, each))}

    def _file(self, own: File, path: Any) -> File | None:
        is_path = isinstance(path, str) and path.isprintable()
        return self._by_path.get(os.path.realpath(own.path.parent / path)) if is_path else None

    def _targets_of(self, own: File) -> Iterator[Target]:
        for patch in _patches(own):
            if isinstance(target := patch.get("target"), dict):
                kind, name = (str(target.get(key) or "") for key in ("kind", "name"))
                yield kind, "" if any(each in name for each in "*+?[(|") else name
                continue
            part = self._file(own, patch.get("path"))
            for body in [each for _, each in part.objects] if part else _inline(patch.get("patch")):
                match body:
                    case {"kind": str(kind), "metadata": {"name": name}}:
                        yield kind, str(name)


def _listed(own: File, *keys: str) -> Iterator[Any]:
    for _, found in own.objects:
        for key in keys:
            yield from found[key] if isinstance(found.get(key), list) else ()


def _patches(own: File) -> Iterator[dict[str, Any]]:
    for each in _listed(own, "patches", "patchesStrategicMerge", "patchesJson6902"):
        yield each if isinstance(each, dict) else {"path": each, "patch": each}


def _inline(text: Any) -> list[Any]:
    with suppress(DumpError):
        return [each.content for each in parse_documents(str(text), is_json=False)]
    return []
