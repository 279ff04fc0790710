"""Reads findings with the objects that they are about, and objects with their findings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from django.db.models import Case, Count, Q, QuerySet, When
from django.urls import reverse

from dashboard.domain.findings import ObjectName, Severity
from dashboard.domain.workloads import HOLDING_STATES
from dashboard.models import Finding, Installation, Queue, Workload
from dashboard.models.clusters import ClusterObject
from dashboard.models.findings import FindingStatus
from dashboard.queries.access import Access
from dashboard.queries.consistency import per_data_version
from dashboard.schedulers.readers import RULES

_MAX_ON_A_PAGE = 10


class SeverityCounts(NamedTuple):
    sizes: dict[Severity, int]  # How many findings are open, the worst severity first.

    @property
    def worst(self) -> Severity:
        return next(iter(self.sizes))

    @property
    def total(self) -> int:
        return sum(self.sizes.values())


class ObjectFindings(NamedTuple):
    shown: list[Finding]
    mark: SeverityCounts | None
    silenced: int
    link: str
    above: list[Finding]  # The errors of the queues above the object.

    @property
    def has_error(self) -> bool:
        return bool(self.above or (self.mark and self.mark.worst == Severity.ERROR))

    @property
    def more(self) -> int:
        return self.mark.total - len(self.shown) if self.mark else 0


def worst_first(access: Access) -> QuerySet[Finding]:
    rank = Case(*(When(severity=severity, then=severity.rank) for severity in Severity))
    rows: QuerySet[Any] = access.findings().alias(rank=rank)
    return rows.order_by("rank", "cluster", "rule", "kind", "namespace", "name", "field", "pk")


def attach_targets(access: Access, findings: Sequence[Finding]) -> None:
    """Set each finding's `target` to its queue, flavor or workload, and hide private fields."""
    _hide_private_fields(access, findings)
    in_clusters = Q(cluster__in={finding.cluster_id for finding in findings})
    names = {finding.name for finding in findings}
    queues = access.queues().filter(in_clusters, name__in=names).defer("record", "stats")
    flavors = access.flavors().filter(in_clusters, name__in=names)
    targets: dict[Any, Any] = {_identity(row): row for row in (*queues, *flavors)}
    workloads = access.workloads().filter(in_clusters, Workload.occupying())
    about_jobs = [finding for finding in findings if finding.kind == finding.adapter.words.object]
    unmatched = [finding for finding in about_jobs if not finding.resolved_at]
    # Most findings use their workload's own name. Only the rest need a search of their queues.
    for candidates in (workloads.filter(name__in=names), workloads):
        unmatched = [finding for finding in unmatched if _identity(finding) not in targets]
        rows = candidates.filter(
            cluster_queue__in={finding.queue for finding in unmatched},
            namespace__in={finding.namespace for finding in unmatched},
        )
        targets |= {_identity(row): row for row in rows}
    # A finding about a stall of all queues names no queue.
    stalling = {finding.name for finding in unmatched if not finding.queue}
    holders = access.workloads().filter(in_clusters, state__in=HOLDING_STATES, name__in=stalling)
    targets |= {_identity(row): row for row in holders}
    for finding in findings:
        finding.target = targets.get(_identity(finding))


def object_findings(
    access: Access, target: ClusterObject, above: Sequence[Queue] = ()
) -> ObjectFindings:
    """Return an object's findings, and the errors of the queues above it, which affect it too."""
    queues_above = {_identity(queue): queue for queue in above}
    *_, target_name = _identity(target)
    is_about_target = Q(**target_name._asdict())
    names_above = [queue.name for queue in above]
    is_above = Q(name__in=names_above, severity=Severity.ERROR, silenced_at=None)
    unresolved: list[Finding] = []
    if any(map(_may_have_findings, [target, *above])):
        rows = worst_first(access).filter(is_about_target | is_above, **target.installation.columns)
        unresolved += rows.filter(resolved_at=None)
    for finding in unresolved:
        finding.target = queues_above.get(_identity(finding))
    _hide_private_fields(access, unresolved)
    about_target = [finding for finding in unresolved if _identity(finding) == _identity(target)]
    not_silenced = [finding for finding in about_target if finding.status == FindingStatus.OPEN]
    return ObjectFindings(
        shown=not_silenced[:_MAX_ON_A_PAGE],
        mark=_count_by_severity((finding.severity, 1) for finding in not_silenced),
        silenced=len(about_target) - len(not_silenced),
        link=findings_url(target),
        above=[finding for finding in unresolved if finding.target][:_MAX_ON_A_PAGE],
    )


def severity_counts(
    access: Access, targets: Sequence[ClusterObject]
) -> dict[ClusterObject, SeverityCounts | None]:
    """Count the open findings of each target."""
    if not any(map(_may_have_findings, targets)):
        return dict.fromkeys(targets)
    open_findings = access.findings().filter(
        Finding.has_status(FindingStatus.OPEN),
        cluster__in={target.cluster_id for target in targets},
        name__in={target.name for target in targets},
    )
    counts: defaultdict[Any, list[tuple[str, int]]] = defaultdict(list)
    groups = open_findings.values_list("cluster", "scheduler", *ObjectName._fields, "severity")
    for cluster, scheduler, *object_name, severity, count in groups.annotate(size=Count("*")):
        counts[cluster, scheduler, ObjectName(*object_name)].append((severity, count))
    return {target: _count_by_severity(counts[_identity(target)]) for target in targets}


def count_open_findings(access: Access, installation: Installation) -> SeverityCounts | None:
    """Count the open errors and warnings of one scheduler in a cluster."""
    if not _names_with_findings(installation):
        return None
    rows = access.findings().filter(Finding.has_status(FindingStatus.OPEN), **installation.columns)
    sizes = rows.exclude(severity=Severity.INFO).values_list("severity").annotate(size=Count("*"))
    return _count_by_severity(sizes)


def unchecked_rules(installation: Installation) -> list[str]:
    """Return the rules that cannot be checked, because a kind that they need cannot be read."""
    rules = installation.adapter.rulebook.rules if installation.is_reviewed else ()
    missing_kinds = installation.outdated_kinds, installation.unread_kinds
    return [rule.name for rule in rules if not rule.can_run(*missing_kinds)]


def has_hidden_error(access: Access, installation: Installation) -> bool:
    """Tell whether an error that the user may not see can still hold up their queues."""
    if access.sees_all(installation.cluster):
        return False
    rules = [rule.name for rule in installation.adapter.rulebook.rules if rule.stops_all]
    errors = Q(Finding.has_status(FindingStatus.OPEN), severity=Severity.ERROR, rule__in=rules)
    stopping = Finding.objects.filter(errors, **installation.columns).exclude(first_seen_at=None)
    return stopping.exists() and not access.findings().filter(pk__in=stopping).exists()


def _may_have_findings(target: ClusterObject) -> bool:
    """Tell from a cache whether a finding has the target's name. A member's query is costly."""
    *_, about = _identity(target)
    return (about.namespace, about.name) in _names_with_findings(target.installation)


@per_data_version
def _names_with_findings(installation: Installation) -> frozenset[tuple[str, str]]:
    rows = Finding.objects.filter(**installation.columns, resolved_at=None)
    return frozenset(rows.values_list("namespace", "name"))


def _count_by_severity(counts: Iterable[tuple[str, int]]) -> SeverityCounts | None:
    totals = dict.fromkeys(Severity, 0)
    for severity, count in counts:
        totals[Severity(severity)] += count
    present = {severity: count for severity, count in totals.items() if count}
    return SeverityCounts(present) if present else None


def _hide_private_fields(access: Access, findings: Iterable[Finding]) -> None:
    for finding in findings:
        if not access.sees_all(finding.cluster):
            finding.aside = finding.silence_reason = ""


def findings_url(target: ClusterObject) -> str:
    *_, about = _identity(target)
    query = {"cluster": target.cluster.name, **about._asdict()}
    return reverse("findings", query={name: value for name, value in query.items() if value})


def workloads_url(finding: Finding) -> str:
    """Return the URL of the workloads that the finding is based on, or "" if there are none."""
    rule = RULES.get(finding.rule)
    if not (rule and rule.reads_workloads) or finding.kind == finding.adapter.words.object:
        return ""
    in_local_queue = {"namespace": finding.namespace, "local_queue": finding.name}
    in_queue = {"cluster_queue": finding.queue} if finding.queue else in_local_queue
    scope = {"cluster": finding.cluster.name, "scheduler": finding.scheduler}
    return reverse("workloads", query=scope | in_queue)


def _identity(row: ClusterObject) -> tuple[int, str, ObjectName]:
    """Return the key by which a finding and the object that it is about are matched."""
    object_name = ObjectName(row.kind, row.namespace, row.name)
    if isinstance(row, Workload):
        name = row.progress.member_of or row.name
        object_name = ObjectName(row.adapter.words.object, row.namespace, name)
    return row.cluster_id, row.scheduler, object_name
