"""Runs every rule on a set of files, and finds the line of each finding."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dashboard.domain.findings import FindingRecord, Severity
from dashboard.kube.line_numbers import find_lines
from dashboard.lint.clusters import clusters
from dashboard.lint.files import File
from dashboard.lint.kustomize import Kustomizations
from dashboard.lint.objects import LintedObject, manifests_in
from dashboard.lint.scenes import scene_of, surroundings
from dashboard.schedulers.common_rules import DEFINED_TWICE
from dashboard.schedulers.protocol import Reader
from dashboard.schedulers.readers import READERS


class Located(NamedTuple):
    file: str
    line: int
    scheduler: str
    finding: FindingRecord


class LintResult(NamedTuple):
    findings: list[Located]
    sizes: dict[File, int]  # How many queue objects each has.


def check(files: Sequence[File], flags: Mapping[str, str]) -> LintResult:
    found: dict[File, list[tuple[str, LintedObject, FindingRecord]]] = {file: [] for file in files}
    sizes = dict.fromkeys(files, 0)
    kustomizations = Kustomizations(files)
    for part in kustomizations.patch_files:
        part.objects, part.problem = [], None
        part.skipped = "a Kustomize patch: check the output of `kustomize build`"
    hidden_kinds = {kind for file in files for kind in file.hidden_kinds}
    for reader in READERS:
        manifests = list(manifests_in(files, reader))
        for each in manifests:
            sizes[each.file] += each.is_queue_object
        flag = flags.get(reader.rulebook.flag.name, "")
        patched, overlays = kustomizations.patched(manifests), kustomizations.overlays(manifests)
        for each, finding in _findings(reader, manifests, flag, hidden_kinds, overlays):
            told = _as_patched(finding) if each.file in patched else finding
            found[each.file].append((reader.name, each, told._replace(about=each.about)))
    return LintResult(
        [each for file, own in found.items() if own for each in _locate(file, own)], sizes
    )


def _findings(
    reader: Reader,
    manifests: Sequence[LintedObject],
    flag: str,
    hidden_kinds: set[str],
    overlays: set[frozenset[File]],
) -> Iterator[tuple[LintedObject, FindingRecord]]:
    yield from ((each, each.fault) for each in manifests if each.fault and each.is_queue_object)
    yield from _replaced(manifests)
    around = surroundings(manifests, hidden_kinds)
    # A file that clusters share has each finding once, at its worst.
    worst: dict[tuple[LintedObject, str, str], FindingRecord] = {}
    for objects in clusters(manifests, overlays):
        scene = scene_of(reader, list(objects.values()), flag, around)
        for finding in (each for rule in reader.rulebook.rules for each in rule.findings(scene)):
            key = objects[finding.about], finding.rule, finding.topic
            if key not in worst or finding.severity == Severity.ERROR != worst[key].severity:
                worst[key] = finding
    yield from ((each, finding) for (each, *_), finding in worst.items())


def _as_patched(finding: FindingRecord) -> FindingRecord:
    if finding.severity != Severity.ERROR:
        return finding
    aside = f"{finding.aside} A Kustomize patch may mend it: check the output of `kustomize build`."
    return finding._replace(severity=Severity.WARNING, aside=aside.lstrip())


def _replaced(manifests: Sequence[LintedObject]) -> Iterator[tuple[LintedObject, FindingRecord]]:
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
            yield (
                each,
                DEFINED_TWICE.claim(FindingRecord(each.about, ("metadata", "name"), message)),
            )


def _locate(file: File, found: Sequence[tuple[str, LintedObject, FindingRecord]]) -> list[Located]:
    places = [(*each.place, *finding.path) for _, each, finding in found]
    lines = find_lines(file.text, places)
    located = (
        Located(file.name, lines[place], scheduler, finding)
        for place, (scheduler, _, finding) in zip(places, found, strict=True)
    )
    return sorted(located, key=lambda each: (each.line, each.finding.rule, each.finding.topic))
