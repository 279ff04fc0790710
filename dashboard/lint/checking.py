"""Runs every rule on a set of files, and finds the line of each finding."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import FlavorRecord, SupportRecord
from dashboard.domain.workloads import (
    ENDED_STATES,
    HOLDING_STATES,
    WorkloadGroup,
    WorkloadPart,
    WorkloadRecord,
)
from dashboard.kube.documents import find_lines
from dashboard.lint.clusters import Kustomizations, clusters
from dashboard.lint.files import File, LintedObject, manifests_in
from dashboard.schedulers.base import Reader, StoredPart
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.readers import READERS
from dashboard.schedulers.rules import DEFINED_TWICE, Occupant, RuleContext


class RepositoryFacts(NamedTuple):
    """What all the files tell, whichever cluster they are for."""

    hidden_kinds: Collection[str]
    defined_in: dict[ObjectName, str]
    listed_flavors: set[str | None]


def surroundings(
    manifests: Sequence[LintedObject], hidden_kinds: Collection[str]
) -> RepositoryFacts:
    queues = (each.record for each in manifests if isinstance(each.record, QueueRecord))
    return RepositoryFacts(
        hidden_kinds,
        {each.about: each.file.name for each in manifests},
        {quota.flavor for each in queues for quota in each.quotas},
    )


def scene_of(
    reader: Reader, manifests: Sequence[LintedObject], flag: str, around: RepositoryFacts
) -> RuleContext:
    records = [each.record for each in manifests]
    support: defaultdict[str, dict[str, SupportRecord]] = defaultdict(dict)
    parts: defaultdict[str, list[tuple[LintedObject, WorkloadPart]]] = defaultdict(list)
    for each in manifests:
        if isinstance(each.record, SupportRecord):
            support[each.about.kind][each.record.name] = each.record
        elif isinstance(each.record, WorkloadPart):
            parts[each.record.workload.uid].append((each, each.record))
    book = reader.rulebook
    settings = [s for each in manifests if not each.source for s in book.settings_in(each.content)]
    setup = book.configure(flag, settings, support)
    queues = _queues(reader, [each for each in records if isinstance(each, QueueRecord)])
    workloads = [each for each in records if isinstance(each, WorkloadRecord)]
    occupants = []
    for own in parts.values():
        assert reader.assemble  # Only a reader that has this gives parts.
        stored = [StoredPart(linted.about.kind, part.workload, False) for linted, part in own]
        workloads.append(whole := reader.assemble(stored, setup))
        occupying = [each for each, part in own if part.workload.occupies_queue]
        for each in occupying or [own[0][0]] * (whole.state not in ENDED_STATES):
            occupants.append(Occupant(each.key, whole.cluster_queue, whole.state))
    cluster_state = ClusterState(
        queues,
        [_group(each, queues) for each in workloads if each.state not in ENDED_STATES],
        {each.name: each for each in records if isinstance(each, FlavorRecord)},
        support,
        setup,
        unreadable=frozenset(each.key for each in manifests if each.fault),
    )
    absent = {each.kind.name for each in reader.sources} - {each.about.kind for each in manifests}
    unnamed = {each.about.kind for each in manifests if not each.has_known_name}
    return RuleContext(
        cluster_state,
        is_live=False,
        unseen={*absent, *unnamed, *around.hidden_kinds},
        defined_in=around.defined_in,
        needed_flavors=around.listed_flavors
        | {
            holding.flavor
            for each in workloads
            if each.state in HOLDING_STATES
            for holding in each.resources.held
        },
        occupants=occupants,
    )


def _queues(reader: Reader, records: Sequence[QueueRecord]) -> dict[QueueKey, QueueRecord]:
    parents = {key for queue in records if (key := queue.parent_key)}
    if level_of := reader.level_of:
        records = [
            replace(queue, level=level_of((Level.COHORT, queue.name, "") in parents))
            for queue in records
        ]
    implied = filter(None, map(reader.implied_queue, parents)) if reader.implied_queue else ()
    return {queue.key: queue for queue in (*implied, *records)}


def _group(workload: WorkloadRecord, queues: dict[QueueKey, QueueRecord]) -> WorkloadGroup:
    local = queues.get(QueueKey(Level.LOCAL_QUEUE, workload.local_queue, workload.namespace))
    return WorkloadGroup(
        workload.namespace,
        workload.local_queue,
        workload.cluster_queue or (local.parent if local else ""),
        workload.state,
        workload.resources,
        1,
        workload.scheduling_status,
    )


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
