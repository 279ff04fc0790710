"""Filters, searches and sorts lists. A page and its endpoint share one filter set."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import django_filters as filters
from django import forms
from django.core.validators import RegexValidator
from django.db.models import Case, F, OrderBy, Q, QuerySet, Value, When
from django.db.models.lookups import IContains

from dashboard.domain.findings import Severity
from dashboard.domain.history.queue_settings import SettingTopic
from dashboard.domain.nodes import NodeState
from dashboard.domain.pending_queues import NO_CAUSES, PendingCause
from dashboard.domain.queues import Level, QueueState
from dashboard.domain.workloads import WorkloadState
from dashboard.models import ActionOutcome, Cluster, Finding, Installation, PendingQueue, Workload
from dashboard.models.fields import Bytewise
from dashboard.models.findings import FindingStatus
from dashboard.queries import capacity
from dashboard.queries.access import Access, any_of
from dashboard.queries.audit import is_upcoming
from dashboard.queries.lookups.names import generated_from
from dashboard.queries.prices import PriceState
from dashboard.queries.submitters import OwnNames
from dashboard.queries.times import RangeParameters
from dashboard.queries.workloads.attention import Concern, in_a_cohort, with_concern, with_no_queue
from dashboard.queries.workloads.pending_queues import at_position, with_pending_cause
from dashboard.schedulers.readers import RULES
from dashboard.schedulers.registry import SCHEDULERS

Rows = QuerySet[Any]

MAX_SEARCH_LENGTH = 300
CAUSES = [*(cause for adapter in SCHEDULERS.values() for cause in adapter.words.causes), *NO_CAUSES]


class IntegerFilter(filters.NumberFilter):
    field_class = forms.IntegerField


class ConditionFilter(filters.BooleanFilter):
    """Keeps the rows that meet a condition or, if the parameter is false, all the others."""

    def __init__(self, build: Callable[[], Q], help_text: str = "") -> None:
        super().__init__(help_text=help_text)
        self.build = build

    def filter(self, qs: Rows, value: bool | None) -> Rows:
        return qs if value is None else qs.filter(self.build() if value else ~self.build())


class Search(filters.CharFilter):
    """Keeps the rows that have each word in one of the fields, or that `also` selects for it."""

    def __init__(self, *fields: str, also: Callable[[str], Q] | None = None) -> None:
        super().__init__(max_length=MAX_SEARCH_LENGTH, help_text="Words to find, in any case.")
        self.searched, self.also = fields, also

    def filter(self, qs: Rows, value: str) -> Rows:
        for word in set(value.replace("/", " ").split()):
            matches = self.also(word) if self.also else Q()
            for field in self.searched:
                # A Turkish database upper-cases the word's i differently from the column's bytes.
                operands = (Bytewise(field), word.upper()) if word.isascii() else (F(field), word)
                matches |= Q(IContains(*operands))
            qs = qs.filter(matches)
        return qs


class Ordering(filters.OrderingFilter):
    """Sorts nulls last and breaks ties by primary key, so that every database agrees."""

    def __init__(self, *columns: str, **aliases: str) -> None:
        fields = {name: name for name in columns} | {field: name for name, field in aliases.items()}
        super().__init__(fields=fields, error_messages=_choices_error(fields.values()))

    def filter(self, qs: Rows, value: list[str] | None) -> Rows:
        order: dict[str, OrderBy] = {}  # If a field is given twice, its first direction counts.
        for term in map(self.get_ordering_value, filter(None, value or ())):
            field = term.removeprefix("-")
            order.setdefault(field, OrderBy(F(field), descending=term != field, nulls_last=True))
        return qs.order_by(*order.values(), "pk") if order else qs


def _any_of_choices(values: Any, **options: Any) -> filters.MultipleChoiceFilter:
    return filters.MultipleChoiceFilter(distinct=False, **choice_options(values), **options)


def choice_options(values: Any) -> dict[str, Any]:
    """Return the options that make a filter or a form field take only these values."""
    choices = [(str(value), str(value)) for value in values]
    return {"choices": choices, "error_messages": _choices_error(values)}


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


_CLUSTER: dict[str, str] = {"cluster": "cluster__name"}
_QUEUE_ORDER = ("name", "scheduler", "state", "pending", "reserved", "admitted")


class FlavorFilters(_ObjectFilters):
    search = Search("name")
    ordering = Ordering("name", "scheduler", **_CLUSTER)


class CapacityFilters(filters.FilterSet):
    cluster = filters.CharFilter("cluster__name")
    scheduler = filters.CharFilter()
    flavor = filters.CharFilter()
    resource = filters.CharFilter()
    search = Search("flavor", "resource")
    ordering = Ordering("scheduler", "flavor", "resource", **_CLUSTER)


class PriceFilters(filters.FilterSet):
    cluster = filters.CharFilter("cluster__name")
    flavor = filters.CharFilter()
    resource = filters.CharFilter()
    state = _any_of_choices(PriceState)
    search = Search("flavor", "resource")
    ordering = Ordering("flavor", "resource", "starts_at", "entered_at", **_CLUSTER)


class NodeFilters(filters.FilterSet):
    cluster = filters.CharFilter("cluster__name")
    name = filters.CharFilter()
    scheduler = filters.CharFilter(method="has_scheduler", help_text="Its cluster has that one.")
    state = _any_of_choices(NodeState, method="is_in_state")
    flavor = filters.CharFilter(method="is_of_flavor", help_text="That flavor selects it.")
    labels = filters.CharFilter(
        method="has_labels",
        help_text="It has all these: KEY=VALUE, separated by commas.",
        validators=[RegexValidator(r"\A[^=,]+=[^=,]*(,[^=,]+=[^=,]*)*\Z", "Write KEY=VALUE.")],
    )
    search = Search("name")
    ordering = Ordering("name", "state", **_CLUSTER)

    def filter_queryset(self, nodes: Rows) -> Rows:
        """Apply the filters. A node's state is no column, so work it out if the order needs it."""
        if {"state", "-state"}.intersection(self.form.cleaned_data.get("ordering") or ()):
            clusters = self._clusters(nodes)
            others = [state.value for state in NodeState if state != NodeState.READY]
            cases = (When(capacity.in_states(clusters, [state]), Value(state)) for state in others)
            nodes = nodes.annotate(state=Case(*cases, default=Value(NodeState.READY.value)))
        rows: Rows = super().filter_queryset(nodes)
        return rows

    def has_scheduler(self, nodes: Rows, _: str, name: str) -> Rows:
        clusters = self._clusters(nodes)
        return nodes.filter(
            cluster__in=[cluster for cluster in clusters if name in cluster.schedulers]
        )

    def is_in_state(self, nodes: Rows, _: str, states: list[str]) -> Rows:
        return nodes.filter(capacity.in_states(self._clusters(nodes), states))

    def is_of_flavor(self, nodes: Rows, _: str, flavor: str) -> Rows:
        return nodes.filter(capacity.of_flavor(self._clusters(nodes), flavor))

    def has_labels(self, nodes: Rows, _: str, text: str) -> Rows:
        parts = (pair.partition("=") for pair in text.split(","))
        pairs = {(key.strip(), value.strip()) for key, _, value in parts}
        if len(labels := dict(pairs)) < len(pairs):
            return nodes.none()  # No node has two values of one label.
        return nodes.filter(capacity.with_labels(self._clusters(nodes), labels))

    def _clusters(self, nodes: Rows) -> list[Cluster]:
        return list(Cluster.objects.filter(pk__in=nodes.order_by().values("cluster")))


class QueueFilters(_ObjectFilters):
    state = _any_of_choices(QueueState)
    pending = IntegerFilter()
    reserved = IntegerFilter()
    admitted = IntegerFilter()
    search = Search("name", "namespace", "parent")


class CohortFilters(QueueFilters):
    parent = filters.CharFilter()
    implicit = ConditionFilter(partial(Q, kind=""))
    ordering = Ordering(*_QUEUE_ORDER, "parent", **_CLUSTER)


class ClusterQueueFilters(QueueFilters):
    cohort = filters.CharFilter("parent")
    stop_policy = filters.CharFilter()
    ordering = Ordering(*_QUEUE_ORDER, "stop_policy", cohort="parent", **_CLUSTER)


class LocalQueueFilters(QueueFilters):
    namespace = filters.CharFilter()
    cluster_queue = filters.CharFilter("parent")
    stop_policy = filters.CharFilter()
    ordering = Ordering(
        *_QUEUE_ORDER, "namespace", "stop_policy", cluster_queue="parent", **_CLUSTER
    )


class WorkloadFilters(_ObjectFilters):
    namespace = filters.CharFilter()
    uid = filters.CharFilter()
    job_group = filters.CharFilter()
    job_kind = filters.CharFilter()
    job_name = filters.CharFilter(
        method="has_job_name", help_text="Or that of its pod, or of its Deployment or CronJob."
    )
    submitter = filters.CharFilter()
    mine = filters.BooleanFilter(method="is_mine", help_text="Its submitter is one of your names.")
    local_queue = filters.CharFilter()
    cluster_queue = filters.CharFilter()
    state = _any_of_choices(WorkloadState)
    priority = IntegerFilter()
    priority_class = filters.CharFilter()
    flavor = filters.CharFilter(method="holds", max_length=253, help_text="It holds quota on it.")
    no_queue = ConditionFilter(
        lambda: with_no_queue(_installations()),
        "It waits, and the queue that it names does not exist.",
    )
    in_cohort = ConditionFilter(
        lambda: in_a_cohort(_installations()), "It names a Volcano queue that has children."
    )
    occupies_queue = ConditionFilter(
        Workload.occupying, "Its PodGroup exists, and so keeps a queue Closing."
    )
    cause = filters.ChoiceFilter(method="has_cause", **choice_options(CAUSES))
    blocked = filters.BooleanFilter(method="is_blocked")
    worker_cluster = filters.CharFilter(help_text="The manager's name for it.")
    position = IntegerFilter(method="has_position")
    attention = filters.ChoiceFilter(method="needs_attention", **choice_options(Concern))
    search = Search(
        *("job_name", "job_kind", "name", "namespace", "local_queue", "cluster_queue"),
        *("other_names", "submitter"),
        also=generated_from,
    )
    ordering = Ordering(  # For `position`, see `pending_queues.page_with_positions`.
        *("name", "namespace", "uid", "job_kind", "job_name", "local_queue", "cluster_queue"),
        *("scheduler", "state", "priority", "priority_class", "position", "submitter"),
        *("created_at", "reserved_at", "admitted_at", "finished_at", "deleted_at"),
        **_CLUSTER,
    )

    def __init__(self, query: Mapping[str, Any], access: Access) -> None:
        super().__init__(query, access.workloads().order_by("pk"))
        self.links = access.links
        self._access = access

    @cached_property
    def own_names(self) -> OwnNames:
        return OwnNames(self._access)

    def filter_queryset(self, workloads: Rows) -> Rows:
        """Apply the filters. Unless they ask for one cluster's copy, list each job once."""
        given = self.form.cleaned_data
        if not (given.get("cluster") or given.get("uid") or given.get("position")):
            # A worker's queue or flavor may have another name than the manager's.
            in_same_place = Q()
            if given.get("cluster_queue"):
                in_same_place &= Q(cluster_queue=given["cluster_queue"])
            if given.get("flavor"):
                in_same_place &= Workload.holds_quota_on(given["flavor"])
            # Only a worker's copy knows that the job's pods have no node.
            if given.get("attention") == Concern.NOT_READY:
                in_same_place &= self._with_concern(Concern.NOT_READY)
            once = self.links.without_copies(workloads, in_same_place)
            if given.get("cause") or given.get("blocked"):
                once |= workloads.filter(Workload.lacking_nodes(state=WorkloadState.ADMITTED))
            workloads = once
        rows: Rows = super().filter_queryset(workloads)
        return rows

    def has_cause(self, workloads: Rows, _: str, cause: str) -> Rows:
        admitted = Workload.lacking_nodes(node_cause=cause) & Q(state=WorkloadState.ADMITTED)
        return workloads.filter(self._with_cause(lambda pending: pending.cause == cause) | admitted)

    def is_blocked(self, workloads: Rows, _: str, is_wanted: bool) -> Rows:
        blocked = self._with_cause(lambda pending: pending.is_blocked)
        blocked |= Workload.lacking_nodes(node_cause_blocks=True)
        return workloads.filter(blocked if is_wanted else ~blocked)

    def _with_cause(self, is_wanted: Callable[[PendingCause], bool]) -> Q:
        by_own_cause = with_pending_cause(is_wanted, PendingQueue.objects.all())
        return self.links.with_worker_causes(by_own_cause, is_wanted)

    def has_position(self, workloads: Rows, _: str, position: int) -> Rows:
        return workloads.filter(at_position(workloads, position))

    def needs_attention(self, workloads: Rows, _: str, concern: str) -> Rows:
        return workloads.filter(self._with_concern(concern))

    def _with_concern(self, concern: str) -> Q:
        installations = _installations()
        return any_of(with_concern(concern, installed, self._access) for installed in installations)

    def is_mine(self, workloads: Rows, _: str, is_wanted: bool) -> Rows:
        mine = self.own_names.condition()
        return workloads.filter(mine if is_wanted else ~mine)

    def has_job_name(self, workloads: Rows, _: str, name: str) -> Rows:
        return workloads.filter(Q(job_name=name) | Q(other_names__contains=f" {name} "))

    def holds(self, workloads: Rows, _: str, flavor: str) -> Rows:
        return workloads.filter(Workload.holds_quota_on(flavor))


def _installations() -> list[Installation]:
    return [installed for cluster in Cluster.objects.all() for installed in cluster.installations]


def _in_title(word: str) -> Q:
    return Q(rule__in=[name for name, rule in RULES.items() if word.lower() in rule.title.lower()])


class FindingFilters(_ObjectFilters):
    rule = filters.CharFilter()
    severity = _any_of_choices(Severity)
    kind = filters.CharFilter()
    namespace = filters.CharFilter()
    field = filters.CharFilter()
    message = filters.CharFilter(method="has_message")
    status = _any_of_choices(FindingStatus, method="has_status", help_text="Default: open.")
    search = Search("name", "namespace", "kind", "rule", "field", "message", also=_in_title)
    ordering = Ordering(
        *("rule", "scheduler", "kind", "namespace", "name", "field", "message"),
        *("first_seen_at", "resolved_at"),
        severity="rank",
        **_CLUSTER,
    )

    def filter_queryset(self, findings: Rows) -> Rows:
        statuses = self.form.cleaned_data.get("status")
        rows: Rows = super().filter_queryset(findings)
        return rows if statuses else rows.filter(Finding.has_status(FindingStatus.OPEN))

    def has_status(self, findings: Rows, _: str, statuses: list[str]) -> Rows:
        return findings.filter(any_of(map(Finding.has_status, statuses)))

    def has_message(self, findings: Rows, _: str, text: str) -> Rows:
        """Match only the public start of a message, so that its private rest cannot be guessed."""
        asked: Rows = findings.alias(asked=Value(text))
        return asked.filter(asked__startswith=F("message"))


class ChangeFilters(_ObjectFilters):
    kind = filters.CharFilter()
    level = _any_of_choices(Level, field_name="queue__level")
    namespace = filters.CharFilter()
    topic = _any_of_choices(SettingTopic)
    field = filters.CharFilter()
    before = filters.CharFilter()
    after = filters.CharFilter()
    manager = filters.CharFilter()
    search = Search("name", "namespace", "field", "before", "after", "manager")
    ordering = Ordering("at", "name", "namespace", "topic", "field", "manager", **_CLUSTER)

    def filter_queryset(self, changes: Rows) -> Rows:
        """Apply the filters and the times `from` and `to`. Raise BadParameters for a bad time."""
        parameters = RangeParameters(self.data).read()
        bounds = {"at__gte": parameters["from"], "at__lte": parameters["to"]}
        rows: Rows = super().filter_queryset(changes)
        return rows.filter(**{lookup: time for lookup, time in bounds.items() if time})


class AuditFilters(filters.FilterSet):
    cluster = filters.CharFilter("cluster__name")
    scheduler = filters.CharFilter()
    kind = filters.CharFilter()
    namespace = filters.CharFilter()
    name = filters.CharFilter(method="names_queue", help_text="Either queue of a move.")
    who = filters.CharFilter()
    what = filters.CharFilter()
    why = filters.CharFilter()
    before = filters.CharFilter()
    after = filters.CharFilter()
    outcome = _any_of_choices(ActionOutcome)
    upcoming = ConditionFilter(is_upcoming, "It has steps left, or an undo to come.")
    search = Search("who", "why", "name", "namespace", "to_name")
    ordering = Ordering("when", "who", "what", "outcome", "until")

    def names_queue(self, rows: Rows, _: str, name: str) -> Rows:
        return rows.filter(Q(name=name) | Q(to_name=name))


class AccessChangeFilters(filters.FilterSet):
    who = filters.CharFilter()
    what = filters.CharFilter()
    kind = filters.CharFilter()
    name = filters.CharFilter()
    detail = filters.CharFilter()
    cluster = filters.CharFilter()
    search = Search("who", "what", "name", "detail")
    ordering = Ordering("when", "who", "what", "name")
