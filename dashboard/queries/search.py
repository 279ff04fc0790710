"""Queues and workloads by name, across all clusters."""

from heapq import nsmallest
from operator import itemgetter
from typing import NamedTuple

from django.db.models import Case, F, Q, When

from dashboard.domain.workloads import ENDED_STATES
from dashboard.kube.kinds import is_object_name
from dashboard.models import Queue, Workload
from dashboard.queries.access import Access
from dashboard.queries.filters import QueueFilters, WorkloadFilters
from dashboard.queries.queues.first_workloads import whole_workloads
from dashboard.queries.queues.quotas import attach_quotas
from dashboard.queries.workloads.lines import attach_lines

MOST_FOUND = 20
_MOST_GUESSES = 5


class Found(NamedTuple):
    queues: list[Queue]
    queue_count: int
    workloads: list[Workload]
    workload_count: int


def search(access: Access, words: str) -> Found:
    """The first few of each, beginning with those that have exactly that name."""
    queues = QueueFilters({"search": words}, access.queues()).qs
    workloads = WorkloadFilters({"search": words}, access.workloads()).qs
    best_queues = queues.alias(is_exact=Q(name__iexact=words)).order_by(
        "-is_exact", "namespace", "name", "pk"
    )
    matches = workloads.order_by(F("created_at").desc(nulls_last=True), "pk").values_list(
        "pk",
        Case(When(Q(job_name__iexact=words) | Q(name__iexact=words), then=0), default=2)
        + Case(When(state__in=ENDED_STATES, then=1), default=0),
    )
    shown = list(best_queues[:MOST_FOUND])
    attach_quotas(shown)
    # One scan, in the order of an index, both counts and ranks them.
    best = nsmallest(MOST_FOUND, matches, key=itemgetter(1))
    found = whole_workloads(access, [pk for pk, _ in best])
    attach_lines(found)
    return Found(shown, queues.count(), found, len(matches))


def job_addresses(access: Access, words: str) -> list[tuple[str, str]]:
    """The namespaces and names that the words may mean: a member need not give their own."""
    *given, name = words.lower().replace("/", " ").split() or [""]
    if len(given) > 1 or not all(map(is_object_name, [*given, name])):
        return []
    own = sorted({each for grant in access.grants for each in grant.namespaces if each})
    return [(namespace, name) for namespace in given or own[:_MOST_GUESSES]]
