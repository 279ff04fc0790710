"""Everything that has some words in its names, across all clusters."""

import re
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum, StrEnum
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import Case, F, Q, QuerySet, When

from dashboard.domain.workloads import ENDED_STATES
from dashboard.kube.kinds import is_object_name
from dashboard.models import Cluster, Installation, Queue, Workload, past
from dashboard.queries import findings
from dashboard.queries.access import Access
from dashboard.queries.consistency import per_data_version
from dashboard.queries.filters import FindingFilters, FlavorFilters, QueueFilters, WorkloadFilters
from dashboard.queries.lookups.names import generated_from
from dashboard.queries.outline import outline_of
from dashboard.queries.queues.first_workloads import whole_workloads
from dashboard.queries.workloads.pending_queues import attach_lines

_MAX_GUESSES = 5
_QUOTES = str.maketrans("", "", "\"'`“”\u2018\u2019")
_KUBECTL_KIND = re.compile(r"^(pod|[a-z]+(\.[-a-z0-9]+)+)/", re.IGNORECASE)


class SearchTopic(StrEnum):
    CLUSTERS = "clusters"
    QUEUES = "queues"
    NAMESPACES = "namespaces"
    WORKLOADS = "workloads"
    FLAVORS = "flavors"
    FINDINGS = "findings"


class Rank(IntEnum):
    """A workload that has ended ranks one lower."""

    EXACT = 0
    BY_ITS_POD = 2
    PARTIAL = 4


class NamespaceMatch(NamedTuple):
    cluster: Cluster
    name: str


class Matches:
    """The best first. Only the slices that are asked for are loaded."""

    def __init__(
        self, ranked: Iterable[tuple[Any, int]], load: Callable[[list[Any]], list[Any]] = list
    ) -> None:
        self._ranked, self._load = sorted(ranked, key=itemgetter(1)), load

    def __len__(self) -> int:
        return len(self._ranked)

    def __getitem__(self, part: slice) -> list[Any]:
        return self._load([key for key, _ in self._ranked[part]])

    def first_ranks(self, count: int) -> list[int]:
        return [rank for _, rank in self._ranked[:count]]


def bare_name(pasted: str) -> str:
    """kubectl prints names such as `pod/train-x7k2p`, and messages put them in quotes."""
    return _KUBECTL_KIND.sub("", pasted.translate(_QUOTES).strip())


def search(access: Access, words: str, topic: SearchTopic) -> Matches:
    if not _split(words):
        return Matches([])
    asked = {"search": words}
    match topic:
        case SearchTopic.CLUSTERS:
            return _among_names(words, access.visible_clusters)
        case SearchTopic.QUEUES:
            queues = QueueFilters(asked, access.queues()).qs
            return _among_rows(words, queues.order_by("namespace", "name", "pk"), access.queues())
        case SearchTopic.NAMESPACES:
            return _among_names(words, _namespaces(access))
        case SearchTopic.WORKLOADS:
            return _workloads(access, words)
        case SearchTopic.FLAVORS:
            flavors = FlavorFilters(asked, access.flavors()).qs
            return _among_rows(words, flavors.order_by("name", "pk"), access.flavors())
        case SearchTopic.FINDINGS if past.shown():  # They are not kept for past moments.
            return Matches([])
        case SearchTopic.FINDINGS:
            pks = FindingFilters(asked, findings.ranked(access)).qs.values_list("pk", flat=True)
            return Matches([(pk, Rank.PARTIAL) for pk in pks], _loader(access.findings()))


def job_addresses(access: Access, words: str) -> list[tuple[str, str]]:
    """The namespaces and names that the words may mean: a member need not give their own."""
    *given, name = _split(words) or [""]
    if len(given) > 1 or not all(map(is_object_name, [*given, name])):
        return []
    own = sorted({each for grant in access.grants for each in grant.namespaces if each})
    return [(namespace, name) for namespace in given or own[:_MAX_GUESSES]]


def _split(words: str) -> list[str]:
    return words.lower().replace("/", " ").split()


def _among_names(words: str, things: Iterable[Cluster | NamespaceMatch]) -> Matches:
    wanted = _split(words)
    return Matches(
        [
            (each, Rank.EXACT if _split(each.name) == wanted else Rank.PARTIAL)
            for each in things
            if all(word in each.name.lower() for word in wanted)
        ]
    )


def _among_rows(words: str, found: QuerySet[Any], every: QuerySet[Any]) -> Matches:
    *before, name = _split(words)
    is_named = Q(name=name) & (_is_in(before) if found.model is Queue else Q())
    rank = Case(When(is_named, then=Rank.EXACT.value), default=Rank.PARTIAL.value)
    return Matches(found.values_list("pk", rank), _loader(every))


def _is_in(before_name: Sequence[str]) -> Q:
    """The word before a name is its namespace, which must then be whole too."""
    return Q(namespace=before_name[-1]) if before_name else Q()


def _loader(rows: QuerySet[Any]) -> Callable[[list[int]], list[Any]]:
    return lambda pks: list(map(rows.in_bulk(pks).__getitem__, pks))


def _workloads(access: Access, words: str) -> Matches:
    def load(pks: list[int]) -> list[Workload]:
        rows = whole_workloads(access, pks)
        attach_lines(rows)
        return rows

    *before, name = _split(words)
    is_its_pod = generated_from(name) | Q(other_names__contains=f" {name} ")
    by_name = Case(
        When(_is_in(before) & (Q(job_name=name) | Q(name=name)), then=Rank.EXACT.value),
        When(_is_in(before) & is_its_pod, then=Rank.BY_ITS_POD.value),
        default=Rank.PARTIAL.value,
    )
    has_ended = Case(When(state__in=ENDED_STATES, then=1), default=0)
    # One scan, in the order of an index, both counts and ranks them.
    found = WorkloadFilters({"search": words}, access.workloads()).qs
    newest = found.order_by(F("created_at").desc(nulls_last=True), "pk")
    return Matches(newest.values_list("pk", by_name + has_ended), load)


def _namespaces(access: Access) -> list[NamespaceMatch]:
    return [
        NamespaceMatch(cluster, name)
        for cluster in access.visible_clusters
        for name in sorted(set().union(*map(_namespaces_in_use, cluster.installations)))
        if name and access.sees(cluster, name)
    ]


@per_data_version
def _namespaces_in_use(installation: Installation) -> frozenset[str]:
    with_work = Workload.objects.filter(**installation.columns).values_list("namespace", flat=True)
    return frozenset([*with_work.distinct(), *(key.namespace for key in outline_of(installation))])
