"""Reads findings with the objects that they are about, and objects with their findings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from django.db.models import Case, Count, Q, QuerySet, When
from django.urls import reverse

from dashboard.domain.findings import ObjectName, Severity
from dashboard.models import Finding, Installation, Queue, Workload
from dashboard.models.clusters import ClusterObject
from dashboard.models.findings import FindingStatus
from dashboard.queries.access import Access
from dashboard.queries.consistency import per_data_version
from dashboard.schedulers.readers import RULES

_MAX_ON_A_PAGE = 10


class SeverityCounts(NamedTuple):
    """Counts the open findings of one object, or of many."""

    sizes: dict[Severity, int]  # The worst first.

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
    """Return the findings that the user sees, the worst first."""
    rank = Case(*(When(severity=severity, then=severity.rank) for severity in Severity))
    rows: QuerySet[Any] = access.findings().alias(rank=rank)
    return rows.order_by("rank", "cluster", "rule", "kind", "namespace", "name", "field", "pk")


def attach_targets(access: Access, findings: Sequence[Finding]) -> None:
    """Set `target` where the object has a page, and remove what the user may not read."""
    _hide_private_fields(access, findings)
    in_clusters = Q(cluster__in={finding.cluster_id for finding in findings})
    names = {finding.name for finding in findings}
    queues = access.queues().filter(in_clusters, name__in=names).defer("record", "stats")
    flavors = access.flavors().filter(in_clusters, name__in=names)
    targets: dict[Any, Any] = {_identity(row): row for row in (*queues, *flavors)}
    workloads = access.workloads().filter(in_clusters, Workload.occupying())
    objects = [finding for finding in findings if finding.kind == finding.adapter.words.object]
    unmatched = [finding for finding in objects if not finding.resolved_at]
    # Most findings use their workload's own name. Only the rest need a search of their queues.
    for candidates in (workloads.filter(name__in=names), workloads):
        unmatched = [finding for finding in unmatched if _identity(finding) not in targets]
        rows = candidates.filter(
            cluster_queue__in={finding.queue for finding in unmatched},
            namespace__in={finding.namespace for finding in unmatched},
        )
        targets |= {_identity(row): row for row in rows}
    for finding in findings:
        finding.target = targets.get(_identity(finding))


def object_findings(
    access: Access, target: ClusterObject, above: Sequence[Queue] = ()
) -> ObjectFindings:
    """Return an object's findings, and the errors of the queues above it, which affect it too."""
    owners = {_identity(queue): queue for queue in above}
    is_about_target = Q(**_identity(target)[-1]._asdict())
    names = [queue.name for queue in above]
    is_above = Q(name__in=names, severity=Severity.ERROR, silenced_at=None)
    unresolved: list[Finding] = []
    if any(map(_may_have_findings, [target, *above])):
        rows = worst_first(access).filter(is_about_target | is_above, **target.installation.columns)
        unresolved += rows.filter(resolved_at=None)
    for finding in unresolved:
        finding.target = owners.get(_identity(finding))
    _hide_private_fields(access, unresolved)
    about_target = [finding for finding in unresolved if _identity(finding) == _identity(target)]
    not_silenced = [finding for finding in about_target if finding.status == FindingStatus.OPEN]
    return ObjectFindings(
        not_silenced[:_MAX_ON_A_PAGE],
        _count_by_severity((finding.severity, 1) for finding in not_silenced),
        len(about_target) - len(not_silenced),
        findings_url(target),
        [finding for finding in unresolved if finding.target][:_MAX_ON_A_PAGE],
    )


def severity_counts(
    access: Access, targets: Sequence[ClusterObject]
) -> dict[ClusterObject, SeverityCounts | None]:
    """Count the open findings of each target."""
    if not any(map(_may_have_findings, targets)):
        return dict.fromkeys(targets)
    rows = access.findings().filter(
        Finding.has_status(FindingStatus.OPEN),
        cluster__in={target.cluster_id for target in targets},
        name__in={target.name for target in targets},
    )
    sizes: defaultdict[Any, list[tuple[str, int]]] = defaultdict(list)
    groups = rows.values_list("cluster", "scheduler", *ObjectName._fields, "severity")
    for cluster, scheduler, *about, severity, size in groups.annotate(size=Count("*")):
        sizes[cluster, scheduler, ObjectName(*about)].append((severity, size))
    return {target: _count_by_severity(sizes[_identity(target)]) for target in targets}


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
    gaps = installation.outdated_kinds, installation.unread_kinds
    return [rule.name for rule in rules if not rule.can_run(*gaps)]


def has_hidden_error(access: Access, installation: Installation) -> bool:
    """Tell whether an error that the user may not see can still hold up their queues."""
    if access.sees_all(installation.cluster):
        return False
    rules = [rule.name for rule in installation.adapter.rulebook.rules if rule.stops_all]
    errors = Q(Finding.has_status(FindingStatus.OPEN), severity=Severity.ERROR, rule__in=rules)
    stopping = Finding.objects.filter(errors, **installation.columns).exclude(first_seen_at=None)
    return stopping.exists() and not access.findings().filter(pk__in=stopping).exists()


def _may_have_findings(target: ClusterObject) -> bool:
    """Make a cheap check first: few objects have findings, and a member's filter is costly."""
    *_, about = _identity(target)
    return (about.namespace, about.name) in _names_with_findings(target.installation)


@per_data_version
def _names_with_findings(installation: Installation) -> frozenset[tuple[str, str]]:
    rows = Finding.objects.filter(**installation.columns, resolved_at=None)
    return frozenset(rows.values_list("namespace", "name"))


def _count_by_severity(sizes: Iterable[tuple[str, int]]) -> SeverityCounts | None:
    totals = dict.fromkeys(Severity, 0)
    for severity, size in sizes:
        totals[Severity(severity)] += size
    present = {severity: size for severity, size in totals.items() if size}
    return SeverityCounts(present) if present else None


def _hide_private_fields(access: Access, findings: Iterable[Finding]) -> None:
    for finding in findings:
        if not access.sees_all(finding.cluster):
            finding.aside = finding.silence_reason = ""


def findings_url(target: ClusterObject) -> str:
    """Return the URL of the list of the target's findings."""
    *_, about = _identity(target)
    query = {"cluster": target.cluster.name, **about._asdict()}
    return reverse("findings", query={name: value for name, value in query.items() if value})


def workloads_url(finding: Finding) -> str:
    """Return the URL of the workloads that the finding is based on, or "" if there are none."""
    rule = RULES.get(finding.rule)
    if not (rule and rule.reads_workloads) or finding.kind == finding.adapter.words.object:
        return ""
    local = {"namespace": finding.namespace, "local_queue": finding.name}
    in_queue = {"cluster_queue": finding.queue} if finding.queue else local
    scope = {"cluster": finding.cluster.name, "scheduler": finding.scheduler}
    return reverse("workloads", query=scope | in_queue)


def _identity(row: ClusterObject) -> tuple[int, str, ObjectName]:
    """Return the key by which a finding and the object that it is about are matched."""
    about = ObjectName(row.kind, row.namespace, row.name)
    if isinstance(row, Workload):
        name = row.progress.member_of or row.name
        about = ObjectName(row.adapter.words.object, row.namespace, name)
    return row.cluster_id, row.scheduler, about
