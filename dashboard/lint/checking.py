"""Runs every rule on a set of files, and finds the line of each finding."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dashboard.domain.findings import Finding, ObjectName
from dashboard.kube.positions import find_lines
from dashboard.lint.files import File
from dashboard.lint.objects import Manifest, manifests_in
from dashboard.lint.scenes import scene_of
from dashboard.schedulers.common_rules import DEFINED_TWICE
from dashboard.schedulers.protocol import Reader
from dashboard.schedulers.readers import READERS


class Located(NamedTuple):
    file: str
    line: int
    scheduler: str
    finding: Finding


class Outcome(NamedTuple):
    findings: list[Located]
    sizes: dict[File, int]  # How many queue objects each has.


def check(files: Sequence[File], flags: Mapping[str, str]) -> Outcome:
    found: dict[File, list[tuple[str, Manifest, Finding]]] = {file: [] for file in files}
    sizes = dict.fromkeys(files, 0)
    hidden_kinds = {kind for file in files for kind in file.hidden_kinds}
    for reader in READERS:
        manifests = [each for file in files for each in manifests_in(file, reader)]
        for each in manifests:
            sizes[each.file] += each.is_queue_object
        flag = flags.get(reader.rulebook.flag.name, "")
        for each, finding in _findings(reader, manifests, flag, hidden_kinds):
            found[each.file].append((reader.name, each, finding))
    return Outcome(
        [each for file, own in found.items() if own for each in _locate(file, own)], sizes
    )


def _findings(
    reader: Reader, manifests: Sequence[Manifest], flag: str, hidden_kinds: set[str]
) -> Iterator[tuple[Manifest, Finding]]:
    yield from ((each, each.fault) for each in manifests if each.fault and each.is_queue_object)
    yield from _replaced(manifests)
    for view, files in _views(manifests):
        scene = scene_of(reader, list(view.values()), flag, hidden_kinds)
        for rule in reader.rulebook.rules:
            for finding in rule.findings(scene):
                if view[finding.about].file in files:
                    yield view[finding.about], finding


def _replaced(manifests: Sequence[Manifest]) -> Iterator[tuple[Manifest, Finding]]:
    named = [
        each
        for each in manifests
        if each.is_queue_object
        and each.record
        and each.content["metadata"].get("name")
        and (each.about.namespace or not (each.source and each.source.kind.namespaced))
    ]
    last = {(each.about, each.file.path.parent): each for each in named}
    for each in named:
        if (winner := last[each.about, each.file.path.parent]).record != each.record:
            where = "further down" if winner.file is each.file else f"in {winner.file.name}"
            message = f"It is defined again {where}. If both are applied, this one is lost."
            yield each, DEFINED_TWICE.claim(Finding(each.about, ("metadata", "name"), message))


def _views(manifests: Sequence[Manifest]) -> Iterator[tuple[dict[ObjectName, Manifest], set[File]]]:
    """A repository may have one name for several clusters. Each file goes with the nearest."""
    last = {each.about: each for each in manifests}
    repeated = {each.about for each in manifests if last[each.about].file is not each.file}
    within: defaultdict[Path, dict[ObjectName, Manifest]] = defaultdict(dict)
    ways = {file: _way_down(file) for file in dict.fromkeys(each.file for each in manifests)}
    for each in (each for each in manifests if each.about in repeated):
        for step in ways[each.file]:
            within[step][each.about] = each
    groups: defaultdict[frozenset[Manifest], set[File]] = defaultdict(set)
    for file, way in ways.items():
        nearest = {name: each for step in way for name, each in within[step].items()}
        groups[frozenset(nearest.values())].add(file)
    for chosen, files in groups.items():
        yield last | {each.about: each for each in chosen}, files


def _way_down(file: File) -> list[Path]:
    path = Path(os.path.abspath(file.path))  # noqa: PTH100  A link counts where it stands.
    return [*reversed(path.parents), path]


def _locate(file: File, found: Sequence[tuple[str, Manifest, Finding]]) -> list[Located]:
    places = [(*each.place, *finding.path) for _, each, finding in found]
    lines = find_lines(file.text, places)
    located = (
        Located(file.name, lines[place], scheduler, finding)
        for place, (scheduler, _, finding) in zip(places, found, strict=True)
    )
    return sorted(located, key=lambda each: (each.line, each.finding.rule, each.finding.topic))
