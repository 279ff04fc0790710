"""A set of manifests, as the cluster that applying them would make."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from dashboard.domain.findings import ObjectName
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import FlavorRecord, SupportRecord
from dashboard.domain.setup import Setup
from dashboard.domain.workloads import (
    ENDED_STATES,
    HOLDING_STATES,
    WorkloadGroup,
    WorkloadPart,
    WorkloadRecord,
)
from dashboard.lint.objects import LintedObject
from dashboard.schedulers.inventory import ClusterState
from dashboard.schedulers.protocol import Reader, StoredPart
from dashboard.schedulers.rules import Occupant, RuleContext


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
        workloads.append(whole := _assembled(reader, own, setup))
        scheduling_status = [each for each, part in own if part.workload.occupies_queue]
        for each in scheduling_status or [own[0][0]] * (whole.state not in ENDED_STATES):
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


def _assembled(
    reader: Reader, parts: Iterable[tuple[LintedObject, WorkloadPart]], setup: Setup
) -> WorkloadRecord:
    return reader.assemble(
        [StoredPart(each.about.kind, part.workload, False) for each, part in parts], setup
    )


def _queues(reader: Reader, records: Sequence[QueueRecord]) -> dict[QueueKey, QueueRecord]:
    named = {key for each in records if (key := each.parent_key)}
    levelled = (
        replace(
            each, level=Level(reader.level_of(each.key, (Level.COHORT, each.name, "") in named))
        )
        for each in records
    )
    implied = filter(None, map(reader.implied_queue, named))
    return {each.key: each for each in (*implied, *levelled)}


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
