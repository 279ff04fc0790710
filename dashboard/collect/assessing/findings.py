"""Runs the rules on what is stored, and records which findings have come, changed and gone."""

from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b
from typing import Any

from django.db.models import Q

from dashboard.collect.bulk import batched, upsert
from dashboard.collect.readings import ChangeSet, PollScope
from dashboard.domain import findings
from dashboard.domain.findings import ObjectName, Severity
from dashboard.domain.queues import Level, QueueKey, QueueState
from dashboard.domain.records import storable
from dashboard.domain.stats import QueueStats
from dashboard.models import Finding, Queue, UnreadableObject, Workload
from dashboard.models.cluster_state import read_cluster_state
from dashboard.models.fields import as_stored
from dashboard.models.findings import UNSILENCED
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.rules import UNREADABLE, Occupant, Rule, RuleContext, unreadable

_MOST_TEXT = 3000


def suspected(scope: PollScope) -> list[tuple[str, str]]:
    """Return the rule and the queue of each finding that the last poll left to be confirmed."""
    rows = scope.rows(Finding).exclude(suspected_at=None)
    return list(rows.values_list("rule", "queue").distinct())


def queues_behind(scope: PollScope, suspects: Iterable[tuple[str, str]]) -> set[QueueKey]:
    """Return the queues whose workloads these suspected findings rest on."""
    workload_rules = {rule.name for rule in scope.adapter.rulebook.rules if rule.reads_work}
    return {
        QueueKey(Level.CLUSTER_QUEUE, name) for rule, name in suspects if rule in workload_rules
    }


def review_settings(scope: PollScope) -> ChangeSet:
    """The rules that compare queues with each other, and with what they name."""
    queues = list(scope.rows(Queue).filter(deleted_at=None))
    held = {usage.flavor for row in queues for usage in row.stats.usage if usage.allocated}
    scene = RuleContext(read_cluster_state(scope, queues), needed_flavors=held)
    rules = _rules(scope, scene, reads_work=False)
    found = [each for rule in rules for each in rule.findings(scene)]
    for row in scope.rows(UnreadableObject):
        about = ObjectName(row.kind, row.namespace, row.name)
        found.append(unreadable(about, row.message, is_live=True))
    scope.cluster.reviewed = sorted({*scope.cluster.reviewed, scope.adapter.name})
    return _record(scope, [*rules, UNREADABLE], found, None)


def review_work(
    scope: PollScope,
    cluster_state: ClusterState,
    stats: Mapping[QueueKey, QueueStats],
    names: Collection[str] | None,
) -> ChangeSet:
    """Of the work in the queues with these names, or in all. Tells whether a finding changed."""
    scene = RuleContext(cluster_state, occupants=_occupants(scope, stats))
    rules = _rules(scope, scene, reads_work=True)
    found = [each for rule in rules for each in rule.findings(scene)]
    return _record(scope, rules, found, names)


def _rules(scope: PollScope, scene: RuleContext, *, reads_work: bool) -> list[Rule]:
    rules = (each for each in scope.adapter.rulebook.rules if each.reads_work == reads_work)
    cluster_state = scene.cluster_state
    return [each for each in rules if each.can_judge(cluster_state.outdated, cluster_state.unread)]


def _occupants(scope: PollScope, stats: Mapping[QueueKey, QueueStats]) -> list[Occupant]:
    names = [
        key.name
        for key, each in stats.items()
        if key.level in scope.adapter.named_levels
        and not key.namespace
        and (key.level == Level.COHORT or each.state == QueueState.CLOSING)
    ]
    rows = scope.rows(Workload).filter(Workload.occupying(), cluster_queue__in=names)
    return [
        Occupant(
            ObjectName(scope.adapter.words.object, namespace, progress.member_of), queue, state
        )
        for namespace, progress, queue, state in rows.values_list(
            "namespace", "progress", "cluster_queue", "state"
        )
    ]


def _record(
    scope: PollScope,
    rules: Iterable[Rule],
    found: Iterable[findings.FindingRecord],
    queues: Collection[str] | None,
) -> ChangeSet:
    rows = scope.rows(Finding).filter(rule__in=[rule.name for rule in rules])
    stored = {row.digest: row for row in rows.filter(Q(resolved_at=None) | ~Q(suspected_at=None))}
    now = {_digest(each): each for each in found}
    gone = [
        row
        for digest, row in stored.items()
        if digest not in now and (queues is None or row.queue in queues)
    ]
    for batch in batched(now.keys() - stored.keys()):
        stored |= {row.digest: row for row in rows.filter(digest__in=batch)}
    changed, worse = [], []
    for digest, finding in now.items():
        row = stored.get(digest) or Finding()
        columns = _texts(finding) | _times(scope, finding, row)
        if not row.pk or any(getattr(row, name) != value for name, value in columns.items()):
            changed.append({**scope.columns, "digest": digest, **columns})
        if row.silenced_at and _is_news(finding, row):
            worse.append(digest)
    upsert(Finding, changed, unique=("cluster_id", "scheduler", "digest"))
    for digests in batched(worse):
        rows.filter(digest__in=digests).update(**UNSILENCED)
    for pks in batched(row.pk for row in gone):
        own = rows.filter(pk__in=pks)
        own.filter(first_seen_at=None).delete()
        own.exclude(suspected_at=None).update(suspected_at=None)
        own.filter(resolved_at=None).update(resolved_at=scope.at)
    return ChangeSet(
        findings={row["digest"] for row in changed} | {row.digest for row in gone} | set(worse)
    )


def _is_news(finding: findings.FindingRecord, row: Finding) -> bool:
    """It has got worse, or is an error that has come back. A warning may come and go."""
    severity = Severity(finding.severity or row.severity)
    is_back = bool(row.resolved_at) and severity == Severity.ERROR
    return is_back or severity.rank < Severity(row.severity).rank


def _digest(finding: findings.FindingRecord) -> str:
    identity = as_stored([finding.rule, finding.about, finding.topic])
    return blake2b(identity.encode(), digest_size=12).hexdigest()


def _texts(finding: findings.FindingRecord) -> dict[str, Any]:
    own = ("rule", "severity", "field", "message", "aside", "fix", "queue")
    texts = finding.about._asdict() | {name: getattr(finding, name) for name in own}
    return {name: storable(str(text), _MOST_TEXT) for name, text in texts.items()}


def _times(scope: PollScope, finding: findings.FindingRecord, row: Finding) -> dict[str, Any]:
    names = ("suspected_at", "first_seen_at", "reopened_at", "resolved_at")
    times = {name: getattr(row, name) for name in names}
    if row.first_seen_at and not row.resolved_at:
        return times
    if not (finding.is_sure or scope.cluster.is_dump or row.suspected_at):
        return times | {"suspected_at": scope.at}
    since = {"reopened_at" if row.first_seen_at else "first_seen_at": row.suspected_at or scope.at}
    return times | since | {"suspected_at": None, "resolved_at": None}
