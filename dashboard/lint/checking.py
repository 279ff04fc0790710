"""Runs every rule on a set of files, and finds the line of each finding."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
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
from dashboard.kube.documents import DocumentPath, find_lines
from dashboard.lint.clusters import Kustomizations, Overlays, split_into_clusters
from dashboard.lint.files import File, LintedManifest, Manifests, manifests_in
from dashboard.schedulers.base import Reader, StoredPart
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.readers import READERS
from dashboard.schedulers.rules import DEFINED_TWICE, QueuedObject, RuleContext

_ManifestFinding = tuple[LintedManifest, FindingRecord]
_FindingAtPath = tuple[str, DocumentPath, FindingRecord]  # The first is the scheduler's name.


class RepositoryFacts(NamedTuple):
    """Holds what all the files tell, whichever cluster they are for."""

    hidden_kinds: Collection[str]  # Those that a file which cannot be read may have.
    defined_in: dict[ObjectName, str]
    listed_flavors: set[str | None]


def _rule_context(
    reader: Reader, manifests: Manifests, flag: str, repository: RepositoryFacts
) -> RuleContext:
    """Build what the rules see of one cluster from its manifests, as a poll would from objects."""
    flavors, queue_records, workloads, settings = {}, [], [], []
    support: defaultdict[str, dict[str, SupportRecord]] = defaultdict(dict)
    parts_by_uid: defaultdict[str, list[tuple[LintedManifest, WorkloadRecord]]] = defaultdict(list)
    for manifest in manifests:
        match record := manifest.record:
            case FlavorRecord():
                flavors[record.name] = record
            case QueueRecord():
                queue_records.append(record)
            case WorkloadRecord():
                workloads.append(record)
            case SupportRecord():
                support[manifest.about.kind][record.name] = record
            case WorkloadPart():
                parts_by_uid[record.workload.uid].append((manifest, record.workload))
            case None if not manifest.source:
                settings += reader.rulebook.settings_in(manifest.content)
    setup = reader.rulebook.configure(flag, settings, support)
    occupants = []
    for parts in parts_by_uid.values():
        assert reader.assemble  # Only a reader that has this gives parts.
        stored = [StoredPart(manifest.about.kind, part, False) for manifest, part in parts]
        workloads.append(whole := reader.assemble(stored, setup))
        keys = [manifest.key for manifest, part in parts if part.occupies_queue]
        if not keys and whole.state not in ENDED_STATES:
            keys = [parts[0][0].key]
        occupants += [QueuedObject(key, whole.cluster_queue, whole.state) for key in keys]
    queues = _queues(reader, queue_records)
    active = [workload for workload in workloads if workload.state not in ENDED_STATES]
    groups = [_group(workload, queues) for workload in active]
    unreadable = frozenset(manifest.key for manifest in manifests if manifest.fault)
    kinds = {manifest.about.kind for manifest in manifests}
    absent_kinds = {source.kind.name for source in reader.sources} - kinds
    unnamed_kinds = {manifest.about.kind for manifest in manifests if not manifest.has_known_name}
    admitted = (workload for workload in workloads if workload.state in HOLDING_STATES)
    held_flavors = {holding.flavor for workload in admitted for holding in workload.resources.held}
    return RuleContext(
        ClusterState(queues, groups, flavors, support, setup, unreadable=unreadable),
        is_live=False,
        unseen={*absent_kinds, *unnamed_kinds, *repository.hidden_kinds},
        defined_in=repository.defined_in,
        needed_flavors=repository.listed_flavors | held_flavors,
        occupants=occupants,
    )


def _queues(reader: Reader, records: Sequence[QueueRecord]) -> dict[QueueKey, QueueRecord]:
    """Give each queue its level, and add the parents that exist only by being named."""
    parents = {key for queue in records if (key := queue.parent_key)}
    if level_of := reader.level_of:
        has_children = {name for level, name, _ in parents if level == Level.COHORT}
        records = [replace(queue, level=level_of(queue.name in has_children)) for queue in records]
    implied = filter(None, map(reader.implied_queue, parents)) if reader.implied_queue else ()
    return {queue.key: queue for queue in (*implied, *records)}


def _group(workload: WorkloadRecord, queues: dict[QueueKey, QueueRecord]) -> WorkloadGroup:
    local_queue = queues.get(QueueKey(Level.LOCAL_QUEUE, workload.local_queue, workload.namespace))
    cluster_queue = workload.cluster_queue or (local_queue.parent if local_queue else "")
    route = workload.namespace, workload.local_queue, cluster_queue
    return WorkloadGroup(*route, workload.state, workload.resources, 1, workload.scheduling_status)


class LocatedFinding(NamedTuple):
    file: str
    line: int
    scheduler: str
    finding: FindingRecord


class LintResult(NamedTuple):
    findings: list[LocatedFinding]
    sizes: dict[File, int]  # The number of queue objects in each file.


def check_files(files: Sequence[File], flags: Mapping[str, str]) -> LintResult:
    """Run the rules of every scheduler. `flags` has the values of their command-line flags."""
    by_file: dict[File, list[_FindingAtPath]] = defaultdict(list)
    sizes = dict.fromkeys(files, 0)
    kustomizations = Kustomizations(files)
    for file in kustomizations.patch_files:
        file.objects, file.problem = [], None
        file.skipped = "a Kustomize patch: check the output of `kustomize build`"
    hidden_kinds = {kind for file in files for kind in file.hidden_kinds}
    for reader in READERS:
        manifests = list(manifests_in(files, reader))
        for manifest in manifests:
            if manifest.is_queue_object:
                sizes[manifest.file] += 1
        flag = flags.get(reader.rulebook.flag.name, "")
        patched, overlays = kustomizations.patched(manifests), kustomizations.overlays(manifests)
        for manifest, finding in _findings(reader, manifests, flag, hidden_kinds, overlays):
            finding = _downgrade_patched(finding) if manifest.file in patched else finding
            finding = finding._replace(about=manifest.about)
            by_file[manifest.file].append((reader.name, (*manifest.path, *finding.path), finding))
    located = (_locate(file, by_file[file]) for file in files if file in by_file)
    return LintResult(list(chain.from_iterable(located)), sizes)


def _findings(
    reader: Reader, manifests: Manifests, flag: str, hidden_kinds: set[str], overlays: Overlays
) -> Iterator[_ManifestFinding]:
    """Yield one scheduler's findings for every cluster in the files, each with its manifest."""
    for manifest in manifests:
        if manifest.fault and manifest.is_queue_object:
            yield manifest, manifest.fault
    yield from _defined_twice(manifests)
    queues = (manifest.record for manifest in manifests if isinstance(manifest.record, QueueRecord))
    flavors = {quota.flavor for queue in queues for quota in queue.quotas}
    defined_in = {manifest.about: manifest.file.name for manifest in manifests}
    repository = RepositoryFacts(hidden_kinds, defined_in, flavors)
    # A file that clusters share has each finding once, at its worst.
    worst: dict[tuple[LintedManifest, str, str], FindingRecord] = {}
    for cluster in split_into_clusters(manifests, overlays):
        context = _rule_context(reader, list(cluster.values()), flag, repository)
        for finding in chain(*(rule.findings(context) for rule in reader.rulebook.rules)):
            key = cluster[finding.about], finding.rule, finding.topic
            if key not in worst or finding.severity == Severity.ERROR != worst[key].severity:
                worst[key] = finding
    yield from ((manifest, finding) for (manifest, *_), finding in worst.items())


def _downgrade_patched(finding: FindingRecord) -> FindingRecord:
    if finding.severity != Severity.ERROR:
        return finding
    aside = f"{finding.aside} A Kustomize patch may mend it: check the output of `kustomize build`."
    return finding._replace(severity=Severity.WARNING, aside=aside.lstrip())


def _defined_twice(manifests: Manifests) -> Iterator[_ManifestFinding]:
    """Report each definition that a later, different one in the same folder would replace."""
    named = [
        manifest
        for manifest in manifests
        if manifest.source and manifest.is_queue_object and manifest.record
        if manifest.content["metadata"].get("name")
        if manifest.about.namespace or not manifest.source.kind.namespaced
    ]
    last = {(manifest.about, manifest.file.path.parent): manifest for manifest in named}
    for manifest in named:
        if (winner := last[manifest.about, manifest.file.path.parent]).record != manifest.record:
            where = "further down" if winner.file is manifest.file else f"in {winner.file.name}"
            message = f"It is defined again {where}. If both are applied, this one is lost."
            finding = FindingRecord(manifest.about, ("metadata", "name"), message)
            yield manifest, DEFINED_TWICE.complete(finding)


def _locate(file: File, findings: Sequence[_FindingAtPath]) -> list[LocatedFinding]:
    lines = find_lines(file.text, [path for _, path, _ in findings])
    located = []
    for scheduler, path, finding in findings:
        located.append(LocatedFinding(file.name, lines[path], scheduler, finding))
    return sorted(located, key=lambda entry: (entry.line, entry.finding.rule, entry.finding.topic))
