"""Which files belong together, where a repository has the queues of several clusters.

Where the paths of two rival definitions part, as into `dev` and `prod`, those names are marks. A
cluster is a set of marks, and has each file whose path has no other mark.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dashboard.domain.findings import ObjectName
from dashboard.domain.queues import Level, QueueRecord
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.lint.files import File, LintedObject

Target = tuple[str, str]  # Kind and name. An empty one stands for any.
Way = tuple[str, ...]
Marks = frozenset[str]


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


def clusters(
    manifests: Sequence[LintedObject], rival_files: Iterable[Collection[File]]
) -> Iterator[dict[ObjectName, LintedObject]]:
    rivals = (*_rivals(manifests), *rival_files)
    marks = {mark for files in rivals for mark in _partings({_way_to(each) for each in files})}
    ways = {file: _way_to(file) for file in {each.file for each in manifests}}
    top = len(
        Path(os.path.commonpath([Path(*way[:-1]) for way in ways.values()] or [Path()])).parts
    )
    of_file = {file: _marks_of(way[top:], marks) for file, way in ways.items()}
    marked: defaultdict[Marks, list[LintedObject]] = defaultdict(list)
    for each in manifests:
        marked[of_file[each.file]].append(each)
    with_mark: defaultdict[str, list[Marks]] = defaultdict(list)
    for own in marked:
        for mark in own:
            with_mark[mark].append(own)
    covered: set[Marks] = set()
    for own in sorted(marked, key=len, reverse=True):
        if own not in covered:
            near = dict.fromkeys(each for mark in sorted(own) for each in with_mark[mark])
            parts = sorted((each for each in (Marks(), *near) if each <= own), key=len)
            objects = _by_name([each for part in parts for each in marked[part]])
            covered |= {part for part in parts if _all_stand(marked[part], objects, of_file)}
            yield objects


def _all_stand(
    manifests: Sequence[LintedObject],
    objects: dict[ObjectName, LintedObject],
    of_file: dict[File, Marks],
) -> bool:
    """Whether none has given way to a rival with more marks, and so is still to be checked."""
    winners = ((each, objects.get(each.key, each)) for each in manifests)
    return all(
        one.record == other.record or of_file[one.file] == of_file[other.file]
        for one, other in winners
    )


def _by_name(manifests: Sequence[LintedObject]) -> dict[ObjectName, LintedObject]:
    """The last counts. Of a Namespace or a Node that is told in two ways, nothing is known."""
    last = {each.key: each for each in manifests}
    unclear = {
        each.key
        for each in manifests
        if each.source and each.source.kind.is_built_in and each.record != last[each.key].record
    }
    return {key: each for key, each in last.items() if key not in unclear}


def _rivals(manifests: Sequence[LintedObject]) -> Iterator[set[File]]:
    """Folders of one cluster may each carry a copy of a flavor, but not of a cluster queue."""
    alike: defaultdict[ObjectName, list[LintedObject]] = defaultdict(list)
    for each in manifests:
        if not (each.source and (each.source.kind.is_built_in or each.source.is_work)):
            alike[each.key].append(each)
    for first, *others in alike.values():
        record = first.record
        is_queue = isinstance(record, QueueRecord) and record.level == Level.CLUSTER_QUEUE
        if any(
            (each.record != record if each.source else each.content != first.content)
            or (is_queue and each.file.path.parent != first.file.path.parent)
            for each in others
        ):
            yield {each.file for each in (first, *others)}


def _partings(ways: Iterable[Way]) -> Iterator[str]:
    branches: defaultdict[Way, set[Way]] = defaultdict(set)
    for way in ways:
        for depth, name in enumerate(way, 1):
            branches[way[: depth - 1]].add(_words(name) if depth == len(way) else (name,))
    for names in (each for each in branches.values() if len(each) > 1):
        # Files such as dev-queues.yaml and prod-queues.yaml part by less than their whole names.
        for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
            while min(map(len, names)) > 1 and len({each[end] for each in names}) == 1:
                names = {each[rest] for each in names}
        yield from map("-".join, names)


def _marks_of(way: Way, marks: set[str]) -> Marks:
    *folders, name = way
    words = _words(name)
    ends = (
        "-".join(each)
        for size in range(len(words), 0, -1)
        for each in (words[:size], words[-size:])
    )
    longest = next((each for each in ends if each in marks), None)
    return Marks(each for each in (*folders, longest) if each and each in marks)


def _words(file_name: str) -> Way:
    return tuple(re.split("[-_.]", Path(file_name).stem))


def _way_to(file: File) -> Way:
    return Path(os.path.abspath(file.path)).parts  # noqa: PTH100  A link counts where it stands.
