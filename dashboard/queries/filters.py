"""Filtering, searching and sorting of lists. A page and its endpoint share one filter set."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import or_
from typing import Any

import django_filters as filters
from django import forms
from django.db.models import F, OrderBy, Q, QuerySet, Value
from django.db.models.lookups import IContains

from dashboard.domain.findings import Severity
from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.domain.pending_queues import NO_CAUSES
from dashboard.domain.queues import Level, QueueState
from dashboard.domain.workloads import WorkloadState
from dashboard.models import (
    ActionOutcome,
    AuditEntry,
    Cluster,
    Finding,
    Installation,
    PendingQueue,
    Workload,
)
from dashboard.models.fields import Bytewise
from dashboard.models.findings import FindingStatus
from dashboard.queries.audit import is_upcoming
from dashboard.queries.lookups.names import generated_from
from dashboard.queries.times import RangeParameters
from dashboard.queries.workloads import pending_queues
from dashboard.queries.workloads.attention import Concern, in_a_cohort, of_concern, with_no_queue
from dashboard.schedulers.readers import RULES
from dashboard.schedulers.registry import SCHEDULERS

Rows = QuerySet[Any]

MOST_SEARCH = 300
CAUSES = [*(cause for adapter in SCHEDULERS.values() for cause in adapter.words.causes), *NO_CAUSES]


class IntegerFilter(filters.NumberFilter):
    field_class = forms.IntegerField


class Search(filters.CharFilter):
    """Each word must be in one of the fields."""

    def __init__(self, *fields: str, also: Callable[[str], Q] | None = None) -> None:
        super().__init__(max_length=MOST_SEARCH, help_text="Words to find, in any case.")
        self.searched, self.also = fields, also

    def filter(self, qs: Rows, value: str) -> Rows:
        for word in set(value.replace("/", " ").split()):
            matches = self.also(word) if self.also else Q()
            for field in self.searched:
                # A Turkish database would make another letter of the word's i than of a byte's.
                pair = (Bytewise(field), word.upper()) if word.isascii() else (F(field), word)
                matches |= Q(IContains(*pair))
            qs = qs.filter(matches)
        return qs


class Ordering(filters.OrderingFilter):
    """Unknown values come last and ties go by row, alike on every database and every read."""

    def __init__(self, *same: str, **renamed: str) -> None:
        fields = {name: name for name in same} | {field: name for name, field in renamed.items()}
        super().__init__(fields=fields, error_messages=_choices_error(fields.values()))

    def filter(self, qs: Rows, value: list[str] | None) -> Rows:
        order: dict[str, OrderBy] = {}
        for term in map(self.get_ordering_value, filter(None, value or ())):
            field = term.removeprefix("-")
            order.setdefault(field, OrderBy(F(field), descending=term != field, nulls_last=True))
        return qs.order_by(*order.values(), "pk") if order else qs


def _one_of(values: Any, **options: Any) -> filters.MultipleChoiceFilter:
    choices = [(each.value, each.value) for each in values]
    return filters.MultipleChoiceFilter(
        choices=choices, distinct=False, error_messages=_choices_error(values), **options
    )


def _choices_error(names: Iterable[str]) -> dict[str, str]:
    return {"invalid_choice": f"%(value)s is not one of {', '.join(names)}."}


class ClusterFilters(filters.FilterSet):
    name = filters.CharFilter()
    cluster = filters.CharFilter("name")
    search = Search("name")
    ordering = Ordering("name", "polled_at")


class _ObjectFilters(filters.FilterSet):
    cluster = filters.CharFilter("cluster__name")
    scheduler = filters.CharFilter()
    name = filters.CharFilter()


_SCOPE: dict[str, str] = {"cluster": "cluster__name"}
_QUEUE_ORDER = ("name", "scheduler", "state", "pending", "reserved", "admitted")


class FlavorFilters(_ObjectFilters):
    search = Search("name")
    ordering = Ordering("name", "scheduler", **_SCOPE)


class QueueFilters(_ObjectFilters):
    state = _one_of(QueueState)
    pending = IntegerFilter()
    reserved = IntegerFilter()
    admitted = IntegerFilter()
    search = Search("name", "namespace", "parent")


class CohortFilters(QueueFilters):
    parent = filters.CharFilter()
    implicit = filters.BooleanFilter(method="is_implicit")
    ordering = Ordering(*_QUEUE_ORDER, "parent", **_SCOPE)

    def is_implicit(self, cohorts: Rows, _: str, value: bool) -> Rows:
        return cohorts.filter(kind="") if value else cohorts.exclude(kind="")


class ClusterQueueFilters(QueueFilters):
    cohort = filters.CharFilter("parent")
    stop_policy = filters.CharFilter()
    ordering = Ordering(*_QUEUE_ORDER, "stop_policy", cohort="parent", **_SCOPE)


class LocalQueueFilters(QueueFilters):
    namespace = filters.CharFilter()
    cluster_queue = filters.CharFilter("parent")
    stop_policy = filters.CharFilter()
    ordering = Ordering(*_QUEUE_ORDER, "namespace", "stop_policy", cluster_queue="parent", **_SCOPE)


class WorkloadFilters(_ObjectFilters):
    namespace = filters.CharFilter()
    uid = filters.CharFilter()
    job_group = filters.CharFilter()
    job_kind = filters.CharFilter()
    job_name = filters.CharFilter()
    local_queue = filters.CharFilter()
    cluster_queue = filters.CharFilter()
    state = _one_of(WorkloadState)
    priority = IntegerFilter()
    priority_class = filters.CharFilter()
    flavor = filters.CharFilter(method="holds", max_length=253, help_text="It holds quota on it.")
    no_queue = filters.BooleanFilter(
        method="has_no_queue", help_text="It waits, and the queue that it names does not exist."
    )
    in_cohort = filters.BooleanFilter(
        method="is_in_cohort", help_text="It names a Volcano queue that has children."
    )
    occupies_queue = filters.BooleanFilter(
        method="occupies", help_text="Its PodGroup exists, and so keeps a queue Closing."
    )
    cause = filters.ChoiceFilter(
        method="has_cause",
        choices=[(each, each) for each in CAUSES],
        error_messages=_choices_error(CAUSES),
    )
    blocked = filters.BooleanFilter(method="is_blocked")
    position = IntegerFilter(method="is_at")
    attention = filters.ChoiceFilter(
        method="needs_attention",
        choices=[(each.value, each.value) for each in Concern],
        error_messages=_choices_error(Concern),
    )
    search = Search(
        "job_name",
        "job_kind",
        "name",
        "namespace",
        "local_queue",
        "cluster_queue",
        "other_names",
        also=generated_from,
    )
    ordering = Ordering(  # For `position`, see `positions.for_page`.
        *("name", "namespace", "uid", "job_kind", "job_name", "local_queue", "cluster_queue"),
        *("scheduler", "state", "priority", "priority_class", "position"),
        *("created_at", "reserved_at", "admitted_at", "finished_at", "deleted_at"),
        **_SCOPE,
    )

    def has_cause(self, workloads: Rows, _: str, cause: str) -> Rows:
        return workloads.filter(
            pending_queues.judged(
                lambda verdict: verdict.cause == cause, PendingQueue.objects.all()
            )
        )

    def is_blocked(self, workloads: Rows, _: str, value: bool) -> Rows:
        return _either(
            workloads,
            pending_queues.judged(lambda verdict: verdict.is_blocked, PendingQueue.objects.all()),
            value,
        )

    def is_at(self, workloads: Rows, _: str, position: int) -> Rows:
        return workloads.filter(pending_queues.at_position(workloads, position))

    def needs_attention(self, workloads: Rows, _: str, concern: str) -> Rows:
        found = Q(pk__in=[])
        for each in _installations():
            found |= of_concern(concern, each)
        return workloads.filter(found)

    def holds(self, workloads: Rows, _: str, flavor: str) -> Rows:
        return workloads.filter(Workload.holds_quota_on(flavor))

    def has_no_queue(self, workloads: Rows, _: str, value: bool) -> Rows:
        return _either(workloads, with_no_queue(_installations()), value)

    def is_in_cohort(self, workloads: Rows, _: str, value: bool) -> Rows:
        return _either(workloads, in_a_cohort(_installations()), value)

    def occupies(self, workloads: Rows, _: str, value: bool) -> Rows:
        return _either(workloads, Workload.occupying(), value)


def _either(rows: Rows, condition: Q, holds: bool) -> Rows:
    return rows.filter(condition if holds else ~condition)


def _installations() -> list[Installation]:
    return [each for cluster in Cluster.objects.all() for each in cluster.installations]


def _in_title(word: str) -> Q:
    return Q(rule__in=[name for name, rule in RULES.items() if word.lower() in rule.title.lower()])


class FindingFilters(_ObjectFilters):
    rule = filters.CharFilter()
    severity = _one_of(Severity)
    kind = filters.CharFilter()
    namespace = filters.CharFilter()
    field = filters.CharFilter()
    message = filters.CharFilter(method="says")
    status = _one_of(FindingStatus, method="has_status", help_text="Default: open.")
    search = Search("name", "namespace", "kind", "rule", "field", "message", also=_in_title)
    ordering = Ordering(
        *("rule", "scheduler", "kind", "namespace", "name", "field", "message"),
        *("first_seen_at", "resolved_at"),
        severity="rank",
        **_SCOPE,
    )

    def filter_queryset(self, findings: Rows) -> Rows:
        is_asked = self.form.cleaned_data.get("status")
        rows: Rows = super().filter_queryset(findings)
        return rows if is_asked else rows.filter(Finding.has_status(FindingStatus.OPEN))

    def has_status(self, findings: Rows, _: str, statuses: list[str]) -> Rows:
        return findings.filter(reduce(or_, map(Finding.has_status, statuses)))

    def says(self, findings: Rows, _: str, text: str) -> Rows:
        """By the part that everyone may read, so that the rest cannot be guessed at."""
        asked: Rows = findings.alias(asked=Value(text))
        return asked.filter(asked__startswith=F("message"))


class ChangeFilters(_ObjectFilters):
    kind = filters.CharFilter()
    level = _one_of(Level, field_name="queue__level")
    namespace = filters.CharFilter()
    topic = _one_of(SettingTopic)
    field = filters.CharFilter()
    before = filters.CharFilter()
    after = filters.CharFilter()
    manager = filters.CharFilter()
    search = Search("name", "namespace", "field", "before", "after", "manager")
    ordering = Ordering("at", "name", "namespace", "topic", "field", "manager", **_SCOPE)

    def filter_queryset(self, changes: Rows) -> Rows:
        """Raises BadParameters."""
        asked = RangeParameters(self.data).read()
        bounds = {"at__gte": asked["from"], "at__lte": asked["to"]}
        rows: Rows = super().filter_queryset(changes)
        return rows.filter(**{lookup: time for lookup, time in bounds.items() if time})


class AuditFilters(filters.FilterSet):
    cluster = filters.CharFilter("cluster__name")
    scheduler = filters.CharFilter()
    kind = filters.CharFilter()
    namespace = filters.CharFilter()
    name = filters.CharFilter(method="keep_naming", help_text="Either queue of a move.")
    who = filters.CharFilter()
    what = filters.CharFilter()
    why = filters.CharFilter()
    before = filters.CharFilter()
    after = filters.CharFilter()
    outcome = _one_of(ActionOutcome)
    upcoming = filters.BooleanFilter(
        method="keep_upcoming", help_text="It has steps left, or an undo to come."
    )
    search = Search("who", "why", "name", "namespace", "to_name")
    ordering = Ordering("when", "who", "what", "outcome", "until")

    def keep_naming(self, rows: QuerySet[AuditEntry], _: str, name: str) -> QuerySet[AuditEntry]:
        return rows.filter(Q(name=name) | Q(to_name=name))

    def keep_upcoming(
        self, rows: QuerySet[AuditEntry], _: str, wanted: bool
    ) -> QuerySet[AuditEntry]:
        return rows.filter(is_upcoming() if wanted else ~is_upcoming())


class AccessChangeFilters(filters.FilterSet):
    who = filters.CharFilter()
    what = filters.CharFilter()
    kind = filters.CharFilter()
    name = filters.CharFilter()
    detail = filters.CharFilter()
    cluster = filters.CharFilter()
    search = Search("who", "what", "name", "detail")
    ordering = Ordering("when", "who", "what", "name")
