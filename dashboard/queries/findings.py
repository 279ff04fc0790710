"""Findings with their objects, and objects with their findings."""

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


class Mark(NamedTuple):
    """The open findings of one object, or of many."""

    sizes: dict[Severity, int]  # The worst first.

    @property
    def worst(self) -> Severity:
        return next(iter(self.sizes))

    @property
    def total(self) -> int:
        return sum(self.sizes.values())


class ObjectFindings(NamedTuple):
    shown: list[Finding]
    mark: Mark | None
    silenced: int
    link: str
    above: list[Finding]

    @property
    def has_error(self) -> bool:
        return bool(self.above or (self.mark and self.mark.worst == Severity.ERROR))

    @property
    def more(self) -> int:
        return self.mark.total - len(self.shown) if self.mark else 0


def ranked(access: Access) -> QuerySet[Finding]:
    """The worst first."""
    rank = Case(*(When(severity=each, then=each.rank) for each in Severity))
    rows: QuerySet[Any] = access.findings().alias(rank=rank)
    order = ("rank", "cluster", "rule", "kind", "namespace", "name", "field", "pk")
    return rows.order_by(*order)


def complete(access: Access, findings: Sequence[Finding]) -> None:
    """Sets `target`, where the object has a page, and takes out what the user may not read."""
    _keep_private(access, findings)
    near = Q(cluster__in={each.cluster_id for each in findings})
    names = {each.name for each in findings}
    rows: list[Any] = [
        access.queues().filter(near, name__in=names).defer("record", "stats"),
        access.flavors().filter(near, name__in=names),
    ]
    targets = {_identity(row): row for own in rows for row in own}
    work = access.workloads().filter(near, Workload.occupying())
    # Most go by the name of the object that stands in the queue. Only the rest take a search.
    for narrowed in (work.filter(name__in=names), work):
        lacking = [
            each
            for each in findings
            if each.kind == each.adapter.words.object
            and not (each.resolved_at or _identity(each) in targets)
        ]
        own = narrowed.filter(
            cluster_queue__in={each.queue for each in lacking},
            namespace__in={each.namespace for each in lacking},
        )
        targets |= {_identity(row): row for row in own}
    for each in findings:
        each.target = targets.get(_identity(each))


def findings_of(
    access: Access, target: ClusterObject, above: Sequence[Queue] = ()
) -> ObjectFindings:
    """With the errors of the queues above it, which hold up its work too."""
    owners = {_identity(each): each for each in above}
    is_own = Q(**_identity(target)[-1]._asdict())
    is_above = Q(name__in=[each.name for each in above], severity=Severity.ERROR, silenced_at=None)
    found: list[Finding] = []
    if any(map(_may_have_findings, [target, *above])):
        rows = ranked(access).filter(is_own | is_above, **target.installation.columns)
        found += rows.filter(resolved_at=None)
    for each in found:
        each.target = owners.get(_identity(each))
    _keep_private(access, found)
    own = [each for each in found if _identity(each) == _identity(target)]
    told = [each for each in own if each.status == FindingStatus.OPEN]
    return ObjectFindings(
        told[:_MAX_ON_A_PAGE],
        _mark((each.severity, 1) for each in told),
        len(own) - len(told),
        list_address(target),
        [each for each in found if each.target][:_MAX_ON_A_PAGE],
    )


def marks(access: Access, targets: Sequence[ClusterObject]) -> dict[ClusterObject, Mark | None]:
    if not any(map(_may_have_findings, targets)):
        return dict.fromkeys(targets)
    rows = access.findings().filter(
        Finding.has_status(FindingStatus.OPEN),
        cluster__in={each.cluster_id for each in targets},
        name__in={each.name for each in targets},
    )
    sizes: defaultdict[Any, list[tuple[str, int]]] = defaultdict(list)
    for cluster, scheduler, *about, severity, size in rows.values_list(
        "cluster", "scheduler", *ObjectName._fields, "severity"
    ).annotate(size=Count("*")):
        sizes[cluster, scheduler, ObjectName(*about)].append((severity, size))
    return {each: _mark(sizes[_identity(each)]) for each in targets}


def open_in(access: Access, installation: Installation) -> Mark | None:
    """Those that need attention."""
    if not _with_findings(installation):
        return None
    rows = access.findings().filter(Finding.has_status(FindingStatus.OPEN), **installation.columns)
    sizes = rows.exclude(severity=Severity.INFO).values_list("severity").annotate(size=Count("*"))
    return _mark(sizes)


def unjudged(installation: Installation) -> list[str]:
    """The rules that wait for a kind that cannot be read."""
    rules = installation.adapter.rulebook.rules if installation.is_reviewed else ()
    gaps = installation.outdated_kinds, installation.unread_kinds
    return [rule.name for rule in rules if not rule.can_judge(*gaps)]


def is_stopped_unseen(access: Access, installation: Installation) -> bool:
    """Whether an error that the user may not see can hold up their queues all the same."""
    if access.sees_all(installation.cluster):
        return False
    rules = [each.name for each in installation.adapter.rulebook.rules if each.stops_all]
    errors = Q(Finding.has_status(FindingStatus.OPEN), severity=Severity.ERROR, rule__in=rules)
    every = Finding.objects.filter(errors, **installation.columns).exclude(first_seen_at=None)
    return every.exists() and not access.findings().filter(pk__in=every).exists()


def _may_have_findings(target: ClusterObject) -> bool:
    """Most objects have none, and a member's rights to findings take long to work out."""
    *_, about = _identity(target)
    return (about.namespace, about.name) in _with_findings(target.installation)


@per_data_version
def _with_findings(installation: Installation) -> frozenset[tuple[str, str]]:
    rows = Finding.objects.filter(**installation.columns, resolved_at=None)
    return frozenset(rows.values_list("namespace", "name"))


def _mark(sizes: Iterable[tuple[str, int]]) -> Mark | None:
    added = dict.fromkeys(Severity, 0)
    for severity, size in sizes:
        added[Severity(severity)] += size
    found = {severity: size for severity, size in added.items() if size}
    return Mark(found) if found else None


def _keep_private(access: Access, findings: Iterable[Finding]) -> None:
    for each in findings:
        if not access.sees_all(each.cluster):
            each.aside = each.silence_reason = ""


def list_address(target: ClusterObject) -> str:
    """Of the page with its findings."""
    *_, about = _identity(target)
    query = {"cluster": target.cluster.name, **about._asdict()}
    return reverse("findings", query={name: value for name, value in query.items() if value})


def work_address(finding: Finding) -> str:
    """Of the list of the workloads that it rests on, if it does."""
    rule = RULES.get(finding.rule)
    if not (rule and rule.reads_work) or finding.kind == finding.adapter.words.object:
        return ""
    local = {"namespace": finding.namespace, "local_queue": finding.name}
    place = {"cluster_queue": finding.queue} if finding.queue else local
    scope = {"cluster": finding.cluster.name, "scheduler": finding.scheduler}
    return reverse("workloads", query=scope | place)


def _identity(row: ClusterObject) -> tuple[int, str, ObjectName]:
    about = ObjectName(row.kind, row.namespace, row.name)
    if isinstance(row, Workload):
        about = ObjectName(
            row.adapter.words.object, row.namespace, row.progress.member_of or row.name
        )
    return row.cluster_id, row.scheduler, about
