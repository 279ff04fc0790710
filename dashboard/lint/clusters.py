"""Works out which files belong together, where a repository has the queues of several clusters.

Two files conflict if they define one object in different ways. The names at which their paths
diverge, such as `dev` and `prod`, are taken for the names of environments. A cluster is a set of
environments, and has every file whose path names no other environment."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dashboard.domain.findings import ObjectName
from dashboard.domain.queues import Level, QueueRecord
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.lint.files import File
from dashboard.lint.kustomization import Kustomization
from dashboard.lint.manifests import LintedManifest, Manifests

Overlays = set[frozenset[File]]  # Each is a set of overlays that share a base.
PatchTarget = tuple[str, str]  # A kind and a name. An empty one stands for any.
PathParts = tuple[str, ...]
Environments = frozenset[str]
ManifestsByName = dict[ObjectName, LintedManifest]


class Kustomizations:
    """Tells what the kustomizations among the files include and patch."""

    def __init__(self, files: Sequence[File]) -> None:
        kustomizations = {file: file.kustomization for file in files if file.kustomization}
        self._by_path = {os.path.realpath(file.path): file for file in files}
        self._by_path |= {os.path.realpath(file.path.parent): file for file in kustomizations}
        self._includes: dict[File, set[File]] = {}
        self.patch_files: set[File] = set()
        self.data_files: set[File] = set()  # Such as a generator's. They need not be YAML.
        self._targets: dict[File, set[PatchTarget]] = {}
        for file, kustomization in kustomizations.items():
            self._includes[file] = self._resolve(file, kustomization.includes)
            self.patch_files |= self._resolve(file, kustomization.patch_paths)
            self.data_files |= self._resolve(file, kustomization.other_paths)
            self._targets[file] = set(self._patch_targets(file, kustomization))
        self.data_files.difference_update(*self._includes.values())
        self._closures = {file: self._closure(file) for file in kustomizations}

    def patched(self, manifests: Manifests) -> set[File]:
        """Return all the files of each kustomization that patches one of these manifests."""
        matching: defaultdict[File, set[PatchTarget]] = defaultdict(set)
        for manifest in manifests:
            kind, _, name = manifest.about
            matching[manifest.file] |= {(kind, name), (kind, ""), ("", name), ("", "")}
        patched: set[File] = set()
        for kustomization, files in self._closures.items():
            if any(self._targets[kustomization] & matching[file] for file in files):
                patched |= files
        return patched

    def overlays(self, manifests: Manifests) -> Overlays:
        """Return the sets of overlays that share a base, and so are for different clusters."""
        overlays: dict[File, set[File]] = {manifest.file: set() for manifest in manifests}
        for overlay in set(self._closures).difference(*self._includes.values()):
            for file in self._closures[overlay] & overlays.keys():
                overlays[file].add(overlay)
        return set(map(frozenset, overlays.values()))

    def _closure(self, kustomization: File) -> set[File]:
        """Return the kustomization and all that it includes, directly or not."""
        reached, to_visit = {kustomization}, [kustomization]
        while to_visit:
            new = self._includes.get(to_visit.pop(), set()) - reached
            reached |= new
            to_visit += new
        return reached

    def _resolve(self, kustomization: File, paths: Iterable[Any]) -> set[File]:
        """Return those of our files that the kustomization names by these relative paths."""
        valid = (path for path in paths if isinstance(path, str) and path.isprintable())
        absolute = (os.path.realpath(kustomization.path.parent / path) for path in valid)
        return {self._by_path[path] for path in absolute if path in self._by_path}

    def _patch_targets(self, file: File, kustomization: Kustomization) -> Iterator[PatchTarget]:
        for patch in kustomization.patches:
            if isinstance(target := patch.get("target"), dict):
                yield _selected_by(target)
                continue
            texts = [named.text for named in self._resolve(file, [patch.get("path")])]
            for body in _parse_patch(texts[0] if texts else patch.get("patch")):
                match body:
                    case {"kind": str(kind), "metadata": {"name": name}}:
                        yield kind, str(name)
        for entry in kustomization.replacements:
            files = self._resolve(file, [entry.get("path")])
            for replacement in (entry, *(body for named in files for _, body in named.objects)):
                targets = replacement.get("targets")
                for target in targets if isinstance(targets, list) else ():
                    if isinstance(target, dict) and isinstance(target.get("select"), dict):
                        yield _selected_by(target["select"])


def _selected_by(selector: dict[str, Any]) -> PatchTarget:
    kind, name = (str(selector.get(key) or "") for key in ("kind", "name"))
    return kind, "" if re.search(r"[*+?\[(|]", name) else name  # It may be a pattern.


def _parse_patch(text: Any) -> list[Any]:
    with suppress(DumpError):
        documents = parse_documents(str(text), is_json=False, on_repeat=lambda key, value: None)
        return [document.content for document in documents]
    return []


def split_into_clusters(manifests: Manifests, overlays: Overlays) -> Iterator[ManifestsByName]:
    """Yield the manifests of each cluster, so that every manifest is checked in at least one."""
    environments = _environments_by_file(manifests, overlays)
    groups: defaultdict[Environments, list[LintedManifest]] = defaultdict(list)
    for manifest in manifests:
        groups[environments[manifest.file]].append(manifest)
    groups_with: defaultdict[str, list[Environments]] = defaultdict(list)
    for group in groups:
        for environment in group:
            groups_with[environment].append(group)
    checked: set[Environments] = set()
    for cluster in sorted(groups, key=len, reverse=True):
        if cluster in checked:
            continue
        related = dict.fromkeys(group for name in sorted(cluster) for group in groups_with[name])
        # The more specific groups come last, so that their definitions win.
        parts = sorted((group for group in (Environments(), *related) if group <= cluster), key=len)
        winners = _by_name([manifest for part in parts for manifest in groups[part]])
        checked |= {part for part in parts if _none_overridden(groups[part], winners, environments)}
        yield winners


def _environments_by_file(manifests: Manifests, overlays: Overlays) -> dict[File, Environments]:
    """Return the environments, such as `dev` or `prod`, that each file's path names."""
    conflicts = (*_conflicting_files(manifests), *overlays)
    known = {name for files in conflicts for name in _diverging_names(set(map(_parts, files)))}
    paths = {file: _parts(file) for file in {manifest.file for manifest in manifests}}
    root = Path(os.path.commonpath([Path(*path[:-1]) for path in paths.values()] or [Path()]))
    return {file: _environments_in(path[len(root.parts) :], known) for file, path in paths.items()}


def _none_overridden(
    group: Manifests, winners: ManifestsByName, by_file: dict[File, Environments]
) -> bool:
    """Tell whether no manifest has lost to a different one from a more specific environment."""
    for manifest in group:
        winner = winners.get(manifest.key, manifest)
        if manifest.record != winner.record and by_file[manifest.file] != by_file[winner.file]:
            return False
    return True


def _by_name(manifests: Manifests) -> ManifestsByName:
    """Let the last definition win, but drop a Namespace or Node that is defined in two ways."""
    last = {manifest.key: manifest for manifest in manifests}
    built_in = (other for other in manifests if other.source and other.source.kind.is_generic)
    ambiguous = {other.key for other in built_in if other.record != last[other.key].record}
    return {key: manifest for key, manifest in last.items() if key not in ambiguous}


def _conflicting_files(manifests: Manifests) -> Iterator[set[File]]:
    """Yield the sets of files that cannot be for one cluster, as they define the same object.

    The folders of one cluster may each have an equal copy of a flavor, but not of a queue."""
    namesakes: defaultdict[ObjectName, list[LintedManifest]] = defaultdict(list)
    for manifest in manifests:
        if not ((source := manifest.source) and (source.kind.is_generic or source.is_workload)):
            namesakes[manifest.key].append(manifest)
    for first, *later_ones in namesakes.values():
        record = first.record
        is_queue = isinstance(record, QueueRecord) and record.level == Level.CLUSTER_QUEUE
        if any(
            (other.record != record if other.source else other.content != first.content)
            or (is_queue and other.file.path.parent != first.file.path.parent)
            for other in later_ones
        ):
            yield {manifest.file for manifest in (first, *later_ones)}


def _diverging_names(paths: Iterable[PathParts]) -> Iterator[str]:
    """Yield the names of the folders or files at which these paths go different ways."""
    children: defaultdict[PathParts, set[PathParts]] = defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path, 1):
            children[path[: depth - 1]].add(_words(name) if depth == len(path) else (name,))
    for names in (siblings for siblings in children.values() if len(siblings) > 1):
        # Drop the words that all begin or end with, as in dev-queues.yaml and prod-queues.yaml.
        for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
            while min(map(len, names)) > 1 and len({words[end] for words in names}) == 1:
                names = {words[rest] for words in names}
        yield from map("-".join, names)


def _environments_in(path: PathParts, known: set[str]) -> Environments:
    """Find environments among the folders, and at the start or end of the file's name."""
    *folders, file_name = path
    words = _words(file_name)
    ends = (end for size in range(len(words), 0, -1) for end in (words[:size], words[-size:]))
    longest = next((name for name in map("-".join, ends) if name in known), None)
    return Environments(name for name in (*folders, longest) if name and name in known)


def _words(file_name: str) -> PathParts:
    return tuple(re.split("[-_.]", Path(file_name).stem))


def _parts(file: File) -> PathParts:
    return Path(os.path.abspath(file.path)).parts  # noqa: PTH100  Links are not followed.
