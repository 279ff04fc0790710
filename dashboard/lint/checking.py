"""Runs every rule on a set of files, and finds the line of each finding."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.nodes import ClusterNodes, NodeRecord
from dashboard.domain.quantity import join_few, pluralize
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
from dashboard.lint.files import File
from dashboard.lint.manifests import LintedManifest, Manifests, manifests_in
from dashboard.lint.placeholders import is_unrendered, name_pattern
from dashboard.lint.recognition import SCHEDULER_OF, Sighting, may_have_queues, sightings_inside
from dashboard.schedulers import autoscalers
from dashboard.schedulers.base import Reader, StoredPart
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.readers import READERS
from dashboard.schedulers.rules import (
    DEFINED_TWICE,
    UNREAD_QUEUE,
    UNREADABLE,
    UNRENDERED,
    QueuedObject,
    RuleContext,
)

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
    flavors, queue_records, workloads, settings, nodes = {}, [], [], [], []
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
            case NodeRecord():
                nodes.append(record)
            case SupportRecord():
                support[manifest.about.kind][record.name] = record
            case WorkloadPart():
                parts_by_uid[record.workload.uid].append((manifest, record.workload))
            case None if not manifest.source:
                settings += reader.rulebook.settings_in(manifest.content)
    kinds_of_signs = (source.kind for source in autoscalers.SOURCES)
    signs = {kind: list(support[kind.name].values()) for kind in kinds_of_signs}
    setup = reader.rulebook.configure(flag, settings)
    setup = replace(setup, autoscaling=autoscalers.autoscaling_in(signs))
    if reader.with_nodes:
        setup = reader.with_nodes(setup, nodes)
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
    unreadable = frozenset(manifest.key for manifest in manifests if manifest.is_unreadable)
    kinds = {manifest.about.kind for manifest in manifests}
    absent_kinds = {source.kind.name for source in reader.sources} - kinds
    unnamed_kinds = {manifest.about.kind for manifest in manifests if not manifest.about.name}
    admitted = (workload for workload in workloads if workload.state in HOLDING_STATES)
    held_flavors = {holding.flavor for workload in admitted for holding in workload.resources.held}
    return RuleContext(
        ClusterState(
            queues,
            groups,
            flavors,
            support,
            setup,
            unreadable=unreadable,
            nodes=ClusterNodes.of(nodes),
        ),
        is_live=False,
        unseen={*absent_kinds, *unnamed_kinds, *repository.hidden_kinds},
        defined_in=repository.defined_in,
        unrendered_names=_unrendered_names(manifests),
        needed_flavors=repository.listed_flavors | held_flavors,
        occupants=occupants,
    )


def _unrendered_names(manifests: Manifests) -> dict[str, re.Pattern[str]]:
    patterns: defaultdict[str, set[str]] = defaultdict(set)
    for kind, _, name in (manifest.about for manifest in manifests):
        if is_unrendered(name):
            patterns[kind].add(name_pattern(name))
    return {kind: re.compile("|".join(options)) for kind, options in patterns.items()}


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
    sizes: dict[File, int]  # The number of queue objects that were checked in each file.
    unchecked: list[FindingRecord]  # These say why each other queue object was not checked.


def check_files(files: Sequence[File], flags: Mapping[str, str]) -> LintResult:
    """Run the rules of every scheduler. `flags` has the values of their command-line flags."""
    by_file: dict[File, list[_FindingAtPath]] = defaultdict(list)
    sizes = dict.fromkeys(files, 0)
    kustomizations = Kustomizations(files)
    _skip_kustomize_inputs(kustomizations)
    by_reader = [(reader, list(manifests_in(files, reader))) for reader in READERS]
    known = [manifest for _, manifests in by_reader for manifest in manifests]
    queue_objects = [manifest for manifest in known if manifest.is_queue_object]
    for manifest in queue_objects:
        if manifest.record:
            sizes[manifest.file] += 1
    _say_what_templates_leave_open(queue_objects)
    unread = list(_unread_queues(files, queue_objects))
    hidden_kinds = {kind for file in files for kind in file.hidden_kinds}
    hidden_kinds |= {sighting.kind.name for file in files for sighting in file.sightings}
    for reader, manifests in by_reader:
        flag = flags.get(reader.rulebook.flag.name, "")
        patched, overlays = kustomizations.patched(manifests), kustomizations.overlays(manifests)
        for manifest, finding in _findings(reader, manifests, flag, hidden_kinds, overlays):
            finding = _downgrade_patched(finding) if manifest.file in patched else finding
            finding = finding._replace(about=manifest.about)
            by_file[manifest.file].append((reader.name, (*manifest.path, *finding.path), finding))
    located = (_locate(file, by_file[file]) for file in files if file in by_file)
    faults = [manifest.fault for manifest in queue_objects if not manifest.record]
    return LintResult([*chain.from_iterable(located), *unread], sizes, list(filter(None, faults)))


def _skip_kustomize_inputs(kustomizations: Kustomizations) -> None:
    for file in kustomizations.data_files:
        if file.problem and not (file.may_hold_queues):
            file.skip("no manifest")
    for file in kustomizations.patch_files:
        file.skip("a Kustomize patch")
        file.is_patch, file.sightings = True, []


def _say_what_templates_leave_open(manifests: Manifests) -> None:
    """Add to the problem of each template which of its objects were checked, and how far."""
    checked: defaultdict[File, list[str]] = defaultdict(list)
    for manifest in manifests:
        if manifest.file.problem and manifest.record:
            exception = f" (but for {manifest.unchecked_fields})" if manifest.unknown else ""
            checked[manifest.file].append(f"{manifest.about}{exception}")
    for file, objects in checked.items():
        assert file.problem
        message = f"{file.problem.message} Of its objects, these were checked: {join_few(objects)}."
        file.problem = file.problem._replace(message=message)


def _unread_queues(files: Sequence[File], queue_objects: Manifests) -> Iterator[LocatedFinding]:
    """Yield one finding for each file that has queue objects where they cannot be checked."""
    recognised = {(manifest.file, manifest.path) for manifest in queue_objects}
    for file in files:
        if file.sightings:
            yield _unread_queue(file, file.sightings[0], f"Its file is {file.skipped}")
        elif file.objects and may_have_queues(file.text):
            nested = [
                (path, content, sighting)
                for path, content in file.objects
                if (file, path) not in recognised
                for sighting in sightings_inside(content)
            ]
            if nested:
                file.sightings = [sighting for *_, sighting in nested]
                path, holder, first = nested[0]
                (line,) = find_lines(file.text, [(*path, *first.path)]).values()
                where = f"the {holder['kind']}" if "kind" in holder else "other data"
                cause = f"It is nested in {where}" if first.path else "It has no metadata"
                yield _unread_queue(file, first._replace(line=line), cause)


def _unread_queue(file: File, first: Sighting, cause: str) -> LocatedFinding:
    message = f"{cause}, so it is not checked."
    if others := [sighting.kind.name for sighting in file.sightings[1:]]:
        count = pluralize(len(others), "more object")
        message += f" The same goes for {count} in the file: {join_few(others)}."
    finding = FindingRecord(ObjectName(first.kind.name, "", first.name), (), message)
    scheduler = SCHEDULER_OF[first.kind]
    return LocatedFinding(file.name, first.line, scheduler, UNREAD_QUEUE.complete(finding))


def _findings(
    reader: Reader, manifests: Manifests, flag: str, hidden_kinds: set[str], overlays: Overlays
) -> Iterator[_ManifestFinding]:
    """Yield one scheduler's findings for every cluster in the files, each with its manifest."""
    for manifest in manifests:
        if manifest.fault and manifest.is_queue_object:
            is_told = manifest.file.problem and manifest.fault.rule == UNRENDERED.name
            if not is_told:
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
        found = (rule.findings(context) for rule in reader.rulebook.rules)
        for finding in chain(_unused_configurations(cluster.values(), context), *found):
            manifest = cluster[finding.about]
            if manifest.unknown and manifest.unknown.affect(finding):
                continue
            key = manifest, finding.rule, finding.topic
            if key not in worst or finding.severity == Severity.ERROR != worst[key].severity:
                worst[key] = finding
    yield from ((manifest, finding) for (manifest, *_), finding in worst.items())


def _unused_configurations(
    manifests: Iterable[LintedManifest], context: RuleContext
) -> Iterator[FindingRecord]:
    if fault := context.cluster_state.setup.configuration_fault:
        message = f"{fault} The rules that depend on it are not run."
        for about in (manifest.about for manifest in manifests if not manifest.source):
            fix = "Correct it, or check each cluster's files by themselves."
            yield UNREADABLE.complete(
                FindingRecord(about, (), message, fix, severity=Severity.WARNING)
            )


def _downgrade_patched(finding: FindingRecord) -> FindingRecord:
    # A patch finds its object by kind and API group, so it does not correct those.
    if finding.severity != Severity.ERROR or finding.path in (("kind",), ("apiVersion",)):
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
