"""Findings with their objects, and objects with their findings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from django.db.models import Case, Count, Q, QuerySet, When
from django.urls import reverse

from dashboard.domain.findings import ObjectName, Severity
from dashboard.models import Finding, Installation, Workload
from dashboard.models.clusters import ClusterObject
from dashboard.models.findings import Status
from dashboard.queries.access import Access

_MOST_ON_A_PAGE = 10


class Mark(NamedTuple):
    """The open findings of one object, or of many."""

    sizes: dict[Severity, int]  # The worst first.

    @property
    def worst(self) -> Severity:
        return next(iter(self.sizes))

    @property
    def total(self) -> int:
        return sum(self.sizes.values())


class OfObject(NamedTuple):
    shown: list[Finding]
    mark: Mark | None
    silenced: int
    link: str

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
    in_work = {each.queue for each in findings if each.kind == each.rules.words.object} - {""}
    rows: list[Any] = [
        access.queues().filter(near, name__in=names).defer("record", "figures"),
        access.flavors().filter(near, name__in=names),
        access.workloads().filter(near, Workload.occupying(), cluster_queue__in=in_work),
    ]
    targets = {_identity(row): row for own in rows for row in own}
    for each in findings:
        each.target = targets.get(_identity(each))


def findings_of(access: Access, target: ClusterObject) -> OfObject:
    *_, about = _identity(target)
    rows = ranked(access).filter(**target.installation.columns, **about._asdict(), resolved_at=None)
    found = list(rows.prefetch_related(None))
    for each in found:
        each.cluster = target.cluster
    _keep_private(access, found)
    told = [each for each in found if each.status == Status.OPEN]
    mark = _mark((each.severity, 1) for each in told)
    return OfObject(told[:_MOST_ON_A_PAGE], mark, len(found) - len(told), list_address(target))


def marks(access: Access, targets: Sequence[ClusterObject]) -> dict[ClusterObject, Mark | None]:
    rows = access.findings().filter(
        Finding.has_status(Status.OPEN),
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
    rows = access.findings().filter(Finding.has_status(Status.OPEN), **installation.columns)
    sizes = rows.exclude(severity=Severity.INFO).values_list("severity").annotate(size=Count("*"))
    return _mark(sizes)


def unjudged(installation: Installation) -> list[str]:
    """The rules that wait for a kind that cannot be read."""
    return [
        rule.name
        for rule in installation.rules.rulebook.rules
        if installation.is_reviewed
        and not all(installation.state_of(kind).is_current for kind in rule.needs)
    ]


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


def _identity(row: ClusterObject) -> tuple[int, str, ObjectName]:
    about = ObjectName(row.kind, row.namespace, row.name)
    if isinstance(row, Workload):
        about = ObjectName(
            row.rules.words.object, row.namespace, row.progress.member_of or row.name
        )
    return row.cluster_id, row.scheduler, about
