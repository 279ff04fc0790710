"""Searches all clusters for the objects that have some words in their names."""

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
from dashboard.queries.filters import (
    FindingFilters,
    FlavorFilters,
    NodeFilters,
    QueueFilters,
    WorkloadFilters,
)
from dashboard.queries.lookups.names import generated_from
from dashboard.queries.queue_index import queue_index
from dashboard.queries.queues.first_workloads import load_workloads
from dashboard.queries.workloads.pending_queues import attach_causes_and_positions

_MAX_GUESSES = 5
_QUOTES = str.maketrans("", "", "\"'`“”\u2018\u2019")
_KUBECTL_KIND = re.compile(r"^(pod|[a-z]+(\.[-a-z0-9]+)+)/", re.IGNORECASE)


class SearchTopic(StrEnum):
    CLUSTERS = "clusters"
    QUEUES = "queues"
    NAMESPACES = "namespaces"
    WORKLOADS = "workloads"
    FLAVORS = "flavors"
    NODES = "nodes"
    FINDINGS = "findings"


class Rank(IntEnum):
    """Orders the matches, lowest first. A workload that has ended gets one more."""

    EXACT = 0
    BY_ITS_POD = 2
    PARTIAL = 4


class NamespaceMatch(NamedTuple):
    cluster: Cluster
    name: str


class Matches:
    """Holds the matches, best first, and loads only the slices that are asked for."""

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


def clean_pasted_name(pasted: str) -> str:
    """Strip the quotes and the kind from a pasted name such as `"pod/train-x7k2p"`."""
    return _KUBECTL_KIND.sub("", pasted.translate(_QUOTES).strip())


def search(access: Access, words: str, topic: SearchTopic) -> Matches:
    """Return the objects of one topic that the user sees and that match all the words."""
    if not _split(words):
        return Matches([])
    query = {"search": words}
    match topic:
        case SearchTopic.CLUSTERS:
            return _match_names(words, access.visible_clusters)
        case SearchTopic.QUEUES:
            queues = QueueFilters(query, access.queues()).qs
            return _rank_rows(words, queues.order_by("namespace", "name", "pk"), access.queues())
        case SearchTopic.NAMESPACES:
            return _match_names(words, _visible_namespaces(access))
        case SearchTopic.WORKLOADS:
            return _search_workloads(access, words)
        case SearchTopic.FLAVORS:
            flavors = FlavorFilters(query, access.flavors()).qs
            return _rank_rows(words, flavors.order_by("name", "pk"), access.flavors())
        case SearchTopic.NODES:
            nodes = NodeFilters(query, access.nodes()).qs
            return _rank_rows(words, nodes.order_by("name", "pk"), access.nodes())
        case SearchTopic.FINDINGS if past.shown():  # Findings have no history.
            return Matches([])
        case SearchTopic.FINDINGS:
            matching = FindingFilters(query, findings.worst_first(access)).qs
            ranked = [(pk, Rank.PARTIAL) for pk in matching.values_list("pk", flat=True)]
            return Matches(ranked, _loader(access.findings()))


def possible_job_names(access: Access, words: str) -> list[tuple[str, str]]:
    """Return each (namespace, name) that the words may mean. Members may omit the namespace."""
    *typed, name = _split(words) or [""]
    if len(typed) > 1 or not all(map(is_object_name, [*typed, name])):
        return []
    granted = {namespace for grant in access.grants for namespace in grant.namespaces if namespace}
    return [(namespace, name) for namespace in typed or sorted(granted)[:_MAX_GUESSES]]


def _split(words: str) -> list[str]:
    return words.lower().replace("/", " ").split()


def _match_names(words: str, candidates: Iterable[Cluster | NamespaceMatch]) -> Matches:
    wanted = _split(words)
    return Matches(
        (candidate, Rank.EXACT if _split(candidate.name) == wanted else Rank.PARTIAL)
        for candidate in candidates
        if all(word in candidate.name.lower() for word in wanted)
    )


def _rank_rows(words: str, matching: QuerySet[Any], visible: QuerySet[Any]) -> Matches:
    """Rank a row as exact if the last word is its name and, for a queue, the namespace fits."""
    *prefix, name = _split(words)
    is_named = Q(name=name) & (_in_typed_namespace(prefix) if matching.model is Queue else Q())
    rank = Case(When(is_named, then=Rank.EXACT.value), default=Rank.PARTIAL.value)
    return Matches(matching.values_list("pk", rank), _loader(visible))


def _in_typed_namespace(before_name: Sequence[str]) -> Q:
    """Take the word before a name, if there is one, as the exact namespace."""
    return Q(namespace=before_name[-1]) if before_name else Q()


def _loader(rows: QuerySet[Any]) -> Callable[[list[int]], list[Any]]:
    return lambda pks: list(map(rows.in_bulk(pks).__getitem__, pks))


def _search_workloads(access: Access, words: str) -> Matches:
    """Rank workloads: exact names, then owners of a pod of that name, then partial matches."""

    def load(pks: list[int]) -> list[Workload]:
        rows = load_workloads(access, pks)
        attach_causes_and_positions(rows)
        access.links.attach(rows)
        return rows

    *prefix, name = _split(words)
    owns_named_pod = generated_from(name) | Q(other_names__contains=f" {name} ")
    in_namespace = _in_typed_namespace(prefix)
    name_rank = Case(
        When(in_namespace & (Q(job_name=name) | Q(name=name)), then=Rank.EXACT.value),
        When(in_namespace & owns_named_pod, then=Rank.BY_ITS_POD.value),
        default=Rank.PARTIAL.value,
    )
    ended_penalty = Case(When(state__in=ENDED_STATES, then=1), default=0)
    # One scan, in the order of an index, both counts and ranks the matches.
    matching = WorkloadFilters({"search": words}, access).qs
    newest = matching.order_by(F("created_at").desc(nulls_last=True), "pk")
    return Matches(newest.values_list("pk", name_rank + ended_penalty), load)


def _visible_namespaces(access: Access) -> list[NamespaceMatch]:
    return [
        NamespaceMatch(cluster, name)
        for cluster in access.visible_clusters
        for name in sorted(set().union(*map(_namespaces_in_use, cluster.installations)))
        if name and access.sees(cluster, name)
    ]


@per_data_version
def _namespaces_in_use(installation: Installation) -> frozenset[str]:
    used = Workload.objects.filter(**installation.columns).values_list("namespace", flat=True)
    return frozenset([*used.distinct(), *(key.namespace for key in queue_index(installation))])
