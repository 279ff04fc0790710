"""Runs the rules on what is stored, and records which findings have come, changed and gone."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from hashlib import blake2b
from typing import Any

from django.db.models import Q

from dashboard.collect.bulk import batched, upsert
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.queues import Level, QueueKey, QueueState
from dashboard.domain.records import storable
from dashboard.domain.stats import QueueStats
from dashboard.kube.kinds import POD
from dashboard.models import Capacity, Finding, Queue, UnreadableObject, Workload
from dashboard.models.cluster_state import read_cluster_state, read_members
from dashboard.models.fields import as_stored
from dashboard.models.findings import UNSILENCED
from dashboard.models.nodes import knows_pods
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.rules import UNREADABLE, QueuedObject, Rule, RuleContext, unreadable

_MAX_TEXT = 3000
_Stats = Mapping[QueueKey, QueueStats]


def suspected(scope: PollScope) -> list[tuple[str, str]]:
    """Return the rule and the queue of each finding that the last poll left to be confirmed."""
    rows = scope.rows(Finding).exclude(suspected_at=None)
    return list(rows.values_list("rule", "queue").distinct())


def queues_behind(scope: PollScope, suspects: Iterable[tuple[str, str]]) -> set[QueueKey]:
    """Return the queues whose workloads these suspected findings rest on."""
    rules = {rule.name for rule in scope.adapter.rulebook.rules if rule.reads_workloads}
    return {QueueKey(Level.CLUSTER_QUEUE, name) for rule, name in suspects if rule in rules}


def review_settings(scope: PollScope) -> ChangeSet:
    """Run the rules that compare queues with each other, and with what they name."""
    queues = list(scope.rows(Queue).filter(deleted_at=None))
    held_flavors = {usage.flavor for row in queues for usage in row.stats.usage if usage.allocated}
    capacity = scope.rows(Capacity).values_list("flavor", "record")
    context = RuleContext(
        read_cluster_state(scope, queues),
        needed_flavors=held_flavors,
        flavor_facts={flavor: record.flavor for flavor, record in capacity},
    )
    rules = _runnable_rules(scope, context.cluster_state, reads_workloads=False)
    found = [finding for rule in rules for finding in rule.findings(context)]
    for row in scope.rows(UnreadableObject):
        about = ObjectName(row.kind, row.namespace, row.name)
        found.append(unreadable(about, row.message, is_live=True))
    scope.cluster.reviewed = sorted({*scope.cluster.reviewed, scope.adapter.name})
    return _store_findings(scope, [*rules, UNREADABLE], found, None)


def review_workloads(
    scope: PollScope, state: ClusterState, stats: _Stats, names: Collection[str] | None
) -> ChangeSet:
    """Run the rules about workloads on the cluster queues in `names`, or on all if that is None."""
    occupants, members_of = _occupants(scope, stats), partial(read_members, scope)
    context = RuleContext(state, occupants=occupants, now=scope.at, members_of=members_of)
    rules = _runnable_rules(scope, state, reads_workloads=True)
    current = [finding for rule in rules for finding in rule.findings(context)]
    return _store_findings(scope, rules, current, names)


def _runnable_rules(scope: PollScope, state: ClusterState, *, reads_workloads: bool) -> list[Rule]:
    rulebook = scope.adapter.rulebook
    rules = (rule for rule in rulebook.rules if rule.reads_workloads == reads_workloads)
    if knows_pods(scope) and not scope.cluster.knows_owners_of_pods:
        rules = (rule for rule in rules if POD not in rule.needs_once_read)
    return [rule for rule in rules if rule.can_run(state.outdated, state.unread)]


def _occupants(scope: PollScope, stats: _Stats) -> list[QueuedObject]:
    """Return the workloads that are in a cohort, or that keep a queue from closing."""
    levels = scope.adapter.named_levels
    named = (key for key in stats if key.level in levels and not key.namespace)
    closing = {key for key in stats if stats[key].state == QueueState.CLOSING}
    names = [key.name for key in named if key.level == Level.COHORT or key in closing]
    rows = scope.rows(Workload).filter(Workload.occupying(), cluster_queue__in=names)
    columns = "namespace", "progress", "cluster_queue", "state"
    kind = scope.adapter.words.object
    return [
        QueuedObject(ObjectName(kind, namespace, progress.member_of), queue, state)
        for namespace, progress, queue, state in rows.values_list(*columns)
    ]


def _store_findings(
    scope: PollScope,
    rules: list[Rule],
    current: list[FindingRecord],
    queues: Collection[str] | None,
) -> ChangeSet:
    """Store the `current` findings, and resolve the rules' other ones in `queues` (None: all)."""
    rows = scope.rows(Finding).filter(rule__in=[rule.name for rule in rules])
    stored = {row.digest: row for row in rows.filter(Q(resolved_at=None) | ~Q(suspected_at=None))}
    by_digest = {_digest(finding): finding for finding in current}
    covered = (row for row in stored.values() if queues is None or row.queue in queues)
    gone = [row for row in covered if row.digest not in by_digest]
    for batch in batched(by_digest.keys() - stored.keys()):
        stored |= {row.digest: row for row in rows.filter(digest__in=batch)}
    changed, to_unsilence = [], []
    for digest, finding in by_digest.items():
        row = stored.get(digest) or Finding()
        columns = _text_columns(finding) | _time_columns(scope, finding, row)
        if not row.pk or any(getattr(row, name) != value for name, value in columns.items()):
            changed.append({**scope.columns, "digest": digest, **columns})
        if row.silenced_at and _ends_silence(finding, row):
            to_unsilence.append(digest)
    upsert(Finding, changed, unique=("cluster_id", "scheduler", "digest"))
    for digests in batched(to_unsilence):
        rows.filter(digest__in=digests).update(**UNSILENCED)
    for pks in batched(row.pk for row in gone):
        ended = rows.filter(pk__in=pks)
        ended.filter(first_seen_at=None).delete()  # No second poll ever confirmed these.
        ended.exclude(suspected_at=None).update(suspected_at=None)
        ended.filter(resolved_at=None).update(resolved_at=scope.at)
    written = {row["digest"] for row in changed} | {row.digest for row in gone}
    return ChangeSet(findings=written.union(to_unsilence))


def _ends_silence(finding: FindingRecord, row: Finding) -> bool:
    """Tell whether a finding got worse, or is an error that is back. A warning may come and go."""
    severity = Severity(finding.severity or row.severity)
    is_back = bool(row.resolved_at) and severity == Severity.ERROR
    return is_back or severity.rank < Severity(row.severity).rank


def _digest(finding: FindingRecord) -> str:
    identity = as_stored([finding.rule, finding.about, finding.topic])
    return blake2b(identity.encode(), digest_size=12).hexdigest()


def _text_columns(finding: FindingRecord) -> dict[str, Any]:
    names = ("rule", "severity", "field", "message", "aside", "fix", "queue")
    texts = finding.about._asdict() | {name: getattr(finding, name) for name in names}
    return {name: storable(str(text), _MAX_TEXT) for name, text in texts.items()}


def _time_columns(scope: PollScope, finding: FindingRecord, row: Finding) -> dict[str, Any]:
    """Return the finding's times after this poll. One that is not sure takes two polls to open."""
    names = ("suspected_at", "first_seen_at", "reopened_at", "resolved_at")
    times = {name: getattr(row, name) for name in names}
    if row.first_seen_at and not row.resolved_at:
        return times
    if not (finding.is_sure or scope.cluster.is_dump or row.suspected_at):
        return times | {"suspected_at": scope.at}
    since = {"reopened_at" if row.first_seen_at else "first_seen_at": row.suspected_at or scope.at}
    return times | since | {"suspected_at": None, "resolved_at": None}
