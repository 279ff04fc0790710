"""Filters and sorts the list of runs, for its page, its endpoint and its CSV."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import Any

import django_filters as filters
from django import forms
from django.conf import settings
from django.core.validators import RegexValidator
from django.db.models import BigIntegerField, BooleanField, ExpressionWrapper, F, OrderBy, Q
from django.db.models.functions import NullIf
from msgspec import json

from dashboard.domain.history.runs import DEACTIVATED, EVICTED, REQUEUED, RunSpec, SizeClass
from dashboard.domain.history.series import MICRO, micros
from dashboard.domain.history.usage import UsageScope
from dashboard.models import Run, RunTemplate
from dashboard.models.fields import as_text
from dashboard.models.scope_history import ScopeHistory
from dashboard.models.spans import FOREVER, open_cell, touching
from dashboard.queries.access import Access, any_of
from dashboard.queries.filters import IntegerFilter, Ordering, Rows, Search, choice_options
from dashboard.queries.reports.base import (
    ReportParameters,
    ReportPeriod,
    namespace_labels,
    resolve_request,
)
from dashboard.queries.reports.dispatched import counted_on_managers, used_on_workers
from dashboard.queries.reports.outcomes import UNKNOWN_REASON
from dashboard.queries.runs.by_gpu_hours import GpuHoursOrder, run_id
from dashboard.queries.runs.rows import (
    PREEMPTED,
    WAIT_END,
    RunPeriod,
    WaitState,
    last_poll,
    wait_conditions,
    wait_seconds,
)
from dashboard.queries.submitters import OwnNames
from dashboard.queries.times import BadParameters
from dashboard.queries.workloads.pending_queues import sql_list
from dashboard.schedulers.registry import SCHEDULERS

PERIOD_PARAMETERS = ("period", "from", "to", "tz")
GPU_HOURS = "gpu_hours"

_LATEST_TIME = 2**38 * MICRO  # It is far away, and the index of spans still has a cell for it.
_MAX_ALTERNATIVES = 200  # SQLite refuses an expression that is 1,000 levels deep.
_MAX_SORTED_AT_ONCE = 250_000
_PREEMPTIONS = [
    reason for scheduler in SCHEDULERS.values() if (reason := scheduler.words.preemption)
]
_SIZES = {
    str(SizeClass(has_gpus, (1 << power) // 2)) for has_gpus in (True, False) for power in range(32)
}
_SCOPE_FIELDS = ("namespace", "local_queue", "cluster_queue", "submitter")
_CAN_BE_MISSING = ("submitter", "cohort", "cluster_queue", "local_queue", "flavor", "priority")
_LABEL = RegexValidator(r"\A(![^=!]+|[^=!]+(=[^=]*)?)\Z", "Write KEY=VALUE, KEY or !KEY.")
_Dimension = tuple[int, int, str, UsageScope]  # Its id, its cluster's id, its scheduler and scope.


class Shown(StrEnum):
    RUNS = "runs"
    ALL = "all"
    USAGE = "usage"
    WAITS = "waits"
    OUTCOMES = "outcomes"


_WITH_QUOTA = (Shown.RUNS, Shown.USAGE)


class _TextsField(forms.MultipleChoiceField):
    def valid_value(self, value: str) -> bool:
        return "\x00" not in value


class _TextsFilter(filters.MultipleChoiceFilter):
    """Takes any texts, in a parameter that may be repeated."""

    field_class = _TextsField


def _validate_size(size: str) -> None:
    if size not in _SIZES:
        raise forms.ValidationError("Not a size such as `1 GPU`, `5 to 8 GPUs` or `2 cores`.")


class RunFilters(filters.FilterSet):
    """Declares the parameters. Most select a run's dimension or template, so `RunList` applies
    them."""

    show = filters.ChoiceFilter(
        help_text="`runs`, the default: those that held quota. `all` adds the waits that never got "
        "any. `usage`, `waits` and `outcomes`: what those reports count in the period.",
        **choice_options(Shown),
    )
    cluster = filters.CharFilter()
    scheduler = filters.CharFilter()
    cohort = filters.CharFilter(help_text="Its cluster queue's direct parent, at the time.")
    cluster_queue = filters.CharFilter()
    namespace = filters.CharFilter()
    local_queue = filters.CharFilter()
    label = filters.CharFilter(
        help_text="Its namespace's, at the time: KEY=VALUE, KEY for any value, or !KEY for none.",
        validators=[_LABEL],
    )
    submitter = filters.CharFilter()
    mine = filters.BooleanFilter(help_text="Its submitter is one of your names.")
    worker_cluster = filters.CharFilter(help_text="The manager's name for it.")
    copies = filters.BooleanFilter(
        help_text="Whether to list a worker's copy whose manager has the run too. "
        "Default: only with `cluster` or `workload`."
    )
    workload = filters.CharFilter(help_text="Its uid.")
    uid = filters.CharFilter(help_text="The same as `workload`.")
    name = filters.CharFilter()
    job_group = filters.CharFilter()
    job_kind = filters.CharFilter()
    job_name = filters.CharFilter()
    flavor = filters.CharFilter(help_text="It held quota on it.")
    resource = filters.CharFilter(help_text="It held it or, if it got no quota, requested it.")
    priority = IntegerFilter()
    priority_class = filters.CharFilter()
    size = filters.CharFilter(help_text="As in the waits report.", validators=[_validate_size])
    without = filters.MultipleChoiceFilter(
        help_text="It has no such value, or that is unknown.", **choice_options(_CAN_BE_MISSING)
    )
    outcome = _TextsFilter(help_text="Such as succeeded or preempted; `running` if it has none.")
    reason = filters.CharFilter(help_text=f"For its eviction. `{UNKNOWN_REASON}` if none is known.")
    wait = filters.ChoiceFilter(help_text="What became of its wait.", **choice_options(WaitState))
    search = Search("name", "job_name")
    ordering = Ordering(
        *("created_at", "waiting_since", "reserved_at", "admitted_at", "ready_at", "ended_at"),
        *("wait_seconds", GPU_HOURS, "name", "job_name", "uid", "id"),
    )

    class Meta:
        model = Run
        fields = ()


@lru_cache(maxsize=4096)
def _decode_spec(stored: str) -> RunSpec:
    return json.decode(stored, type=RunSpec)


class RunList:
    """Selects the runs that a query asks for, among those that the user sees."""

    def __init__(self, query: Mapping[str, Any], access: Access, *, newest_first: bool) -> None:
        """Read the query, or raise BadParameters. `newest_first` reverses the default order."""
        form = RunFilters(query).form
        if not form.is_valid():
            raise BadParameters(form.errors)
        self.access, self.asked = access, form.cleaned_data
        self.shown = Shown(self.asked["show"] or Shown.RUNS)
        by_age = "reserved_at" if self.shown in _WITH_QUOTA else "id"
        default_order = f"-{by_age}" if newest_first else by_age
        self.order = [term for term in self.asked["ordering"] or () if term] or [default_order]
        if len(self.order) > 1 and {GPU_HOURS, f"-{GPU_HOURS}"} & set(self.order):
            raise BadParameters({"ordering": [f"Give `{GPU_HOURS}` alone."]})
        wanted = self.asked["cluster"]
        visible = access.visible_clusters
        self.clusters = [cluster for cluster in visible if wanted in ("", cluster.name)]
        times = ReportParameters({name: query.get(name) for name in PERIOD_PARAMETERS}).read()
        self._request = resolve_request(times, self.clusters)
        self.zone, self.period = times["tz"], self._period(times)

    def _period(self, times: Mapping[str, Any]) -> RunPeriod:
        """Resolve the period as a report does, but leave open each end that is not given."""
        cuts_waits = self.shown == Shown.WAITS
        if not (times["period"] or times["from"]):
            return RunPeriod(0, micros(times["to"]) if times["to"] else FOREVER, cuts_waits)
        request = self._request
        end = request.end * MICRO if times["period"] or times["to"] else FOREVER
        return RunPeriod(request.start * MICRO, end, cuts_waits)

    @cached_property
    def gpu_hours_order(self) -> GpuHoursOrder | None:
        """Return what sorts the runs if the order is by GPU-hours, which SQL cannot work out."""
        if self.order[0].removeprefix("-") != GPU_HOURS:
            return None
        is_descending = self.order[0] != GPU_HOURS
        return GpuHoursOrder(
            self.matching, self._specs, self.clusters, self.period, is_descending=is_descending
        )

    def ids(self, start: int, end: int) -> list[int]:
        """Return the ids of this part of the list."""
        if order := self.gpu_hours_order:
            return [run_id(place) for place in order.first(end)[start:]]
        return list(self.sorted_by_columns().values_list("pk", flat=True)[start:end])

    def all_ids(self) -> Sequence[int]:
        """Return the ids of the whole list, in eight bytes for each."""
        if not (order := self.gpu_hours_order):
            ids = self.sorted_by_columns().values_list("pk", flat=True)
            return array("q", ids.iterator(10_000))
        sorted_ids, last = array("q"), None
        while True:
            places = order.first(_MAX_SORTED_AT_ONCE, last)
            sorted_ids.extend(map(run_id, places))
            if len(places) < _MAX_SORTED_AT_ONCE:
                return sorted_ids
            last = places[-1]

    def sorted_by_columns(self) -> Rows:
        """Return the runs in their order. Nulls sort last, and the id breaks ties."""
        rows, order = self.matching, {}
        for term in self.order:
            field, is_descending = term.removeprefix("-"), term.startswith("-")
            if field in order:
                continue
            rows = rows.alias(**{f"by_{field}": self._sort_key(field)})
            # To ask for nulls last would keep PostgreSQL from reading an index backwards.
            has_nulls = field != "id" and (field != "reserved_at" or self.shown not in _WITH_QUOTA)
            order[field] = OrderBy(F(f"by_{field}"), is_descending, nulls_last=has_nulls or None)
        return rows.order_by(*order.values(), "-pk" if self.order[0].startswith("-") else "pk")

    def _sort_key(self, field: str) -> Any:
        if field == "wait_seconds":
            return wait_seconds(self.clusters, self.period)
        if field == "ended_at":
            return NullIf("until", FOREVER, output_field=BigIntegerField())
        if field in ("reserved_at", "id"):
            return self._indexed_column(field)
        return F("submitted_at" if field == "created_at" else field)

    def _indexed_column(self, name: str) -> Any:
        """Return a column. Hide its index if the database would walk all of it to find few runs."""
        asked = self.asked
        if self.period.start or self._uids or asked["search"] or asked["name"] or asked["job_name"]:
            return ExpressionWrapper(F(name) + 0, BigIntegerField())
        return F(name)

    @cached_property
    def matching(self) -> Rows:
        return self._with_nameless.exclude(uid="")

    def has_nameless(self) -> bool:
        """Tell whether reports count rows here of which an earlier release kept no names."""
        return not self.period.is_whole and self._with_nameless.filter(uid="").exists()

    def resources(self) -> list[str]:
        """Return the names of all resources that the listed runs held."""
        templates = RunTemplate.objects.filter(pk__in=self.matching.values("template"))
        specs = map(_decode_spec, templates.values_list(as_text("spec"), flat=True).iterator())
        return sorted({held.resource for spec in specs for held in spec.holds or ()})

    @cached_property
    def _with_nameless(self) -> Rows:
        asked = self.asked
        rows = self.access.runs(self.clusters).alias(
            wait_end=WAIT_END, held_since=self._indexed_column("reserved_at")
        )
        rows = rows.filter(self._in_period(), self._by_scope(), self._by_spec(), self._by_outcome())
        rows = rows.filter(*(Q(uid=uid) for uid in self._uids))
        rows = rows.filter(**{name: asked[name] for name in ("name", "job_name") if asked[name]})
        is_usage = self.shown == Shown.USAGE
        elsewhere = self._used_on_workers() if is_usage else self._counted_on_managers()
        rows = rows.filter(self._by_cohort_and_label(), ~elsewhere)
        if asked["wait"]:
            rows = rows.filter(wait_conditions(self.period)[asked["wait"]])
        return Search("name", "job_name", also=self._in_scope_names).filter(rows, asked["search"])

    @property
    def _uids(self) -> list[str]:
        return [self.asked[name] for name in ("workload", "uid") if self.asked[name]]

    def _in_period(self) -> Q:
        start, end, _ = self.period
        condition = self._within(start, end)
        if self.shown == Shown.WAITS:
            condition &= any_of(wait_conditions(self.period).values())
        if start:
            last = min(end, _LATEST_TIME)
            parts = (touching(cluster.pk, start, last) for cluster in self.clusters)
            condition &= _any_in_groups(list(chain.from_iterable(parts)))
        return condition

    def _within(self, start: int, end: int) -> Q:
        """Select the rows that belong to this span of time, by what the list shows."""
        if self.shown == Shown.WAITS:
            # A wait that is open at the period's end belongs to its last moment.
            before_end = Q(wait_end__lt=end) if end < self.period.end else Q()
            return Q(wait_end__gte=start) & before_end
        if self.shown == Shown.OUTCOMES:
            return Q(until__gte=start, until__lt=end) & ~Q(outcome__in=(DEACTIVATED, REQUEUED))
        first_column = "held_since" if self.shown in _WITH_QUOTA else "since"
        # A run that ends as the span begins has no part in it, unless it has no length at all.
        reaches_start = Q(until__gt=start) | Q(**{f"{first_column}__gte": start})
        return Q(**{f"{first_column}__lt": end}) & (reaches_start if start else Q())

    def _by_outcome(self) -> Q:
        open_cells = [open_cell(cluster.pk) for cluster in self.clusters]
        by_word = {
            PREEMPTED: Q(outcome=EVICTED, reason__in=_PREEMPTIONS),
            EVICTED: Q(outcome=EVICTED) & ~Q(reason__in=_PREEMPTIONS),
            "running": Q(outcome="", held_since__isnull=False, cell__in=open_cells),
        }
        condition = Q()
        for word in set(filter(None, self.asked["outcome"])):
            condition |= by_word.get(word, Q(outcome=word))
        if reason := self.asked["reason"]:
            condition &= Q(outcome=EVICTED, reason="" if reason == UNKNOWN_REASON else reason)
        return condition

    @cached_property
    def _dimensions(self) -> list[_Dimension]:
        rows = self.access.usage_dimensions(self.clusters)
        return list(rows.values_list("pk", "cluster", "scheduler", "scope"))

    def _by_scope(self) -> Q:
        asked = self.asked
        wanted = [(name, asked[name]) for name in _SCOPE_FIELDS if asked[name]]
        wanted += [(name, "") for name in _SCOPE_FIELDS if name in asked["without"]]
        if asked["worker_cluster"]:
            wanted.append(("worker", asked["worker_cluster"]))
        # With a member's dimensions written out, PostgreSQL finds their few runs in the index.
        sees_all = all(map(self.access.sees_all, self.clusters))
        if sees_all and not (wanted or asked["scheduler"]) and asked["mine"] is None:
            return Q()
        own_names = None if asked["mine"] is None else OwnNames(self.access)
        ids = (
            pk
            for pk, _, scheduler, scope in self._dimensions
            if asked["scheduler"] in ("", scheduler)
            and all(getattr(scope, name) == value for name, value in wanted)
            and (own_names is None or asked["mine"] == own_names.matches(scope.submitter))
        )
        return Q(dimension__in=sql_list(ids))

    def _by_cohort_and_label(self) -> Q:
        """Select the runs that had the cohort and the label at some time in the period."""
        asked = self.asked
        if not (asked["cohort"] or asked["label"] or "cohort" in asked["without"]):
            return Q()
        histories = {cluster.pk: ScopeHistory(cluster) for cluster in self.clusters}
        start, end = self.period.start // MICRO, self.period.end // MICRO
        always: list[int] = []
        by_span: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for pk, cluster, scheduler, scope in self._dimensions:
            history = histories[cluster]
            edges = [start, *history.changes(scheduler, scope, start, end), end]
            spans = [
                span
                for span in pairwise(edges)
                if self._has_cohort_and_label(history.at(scheduler, scope, span[0]))
            ]
            if len(spans) == len(edges) - 1:
                always.append(pk)
                continue
            for first, last in _joined(spans):
                by_span[first * MICRO, self.period.end if last == end else last * MICRO].append(pk)
        sometimes = (
            Q(dimension__in=sql_list(ids)) & self._within(*span) for span, ids in by_span.items()
        )
        return _any_in_groups([Q(dimension__in=sql_list(always)), *sometimes])

    def _has_cohort_and_label(self, scope: UsageScope) -> bool:
        asked = self.asked
        if asked["cohort"] not in ("", scope.cohort):
            return False
        if scope.cohort and "cohort" in asked["without"]:
            return False
        key, has_value, value = asked["label"].partition("=")
        found = namespace_labels(scope).get(key.removeprefix("!"), "")
        if has_value:
            return bool(found == value)
        return not key or bool(found) != key.startswith("!")

    def _used_on_workers(self) -> Q:
        """Select the managers' runs that have no use of their own in the usage report."""
        conditions = []
        for cluster in self.clusters:
            end = min(self.period.end, last_poll(cluster) + MICRO) // MICRO
            request = replace(self._request, start=self.period.start // MICRO, end=end)
            conditions.append(used_on_workers(ReportPeriod(self.access, cluster, request)))
        return any_of(conditions)

    def _counted_on_managers(self) -> Q:
        """Select the workers' copies that the list leaves out, since their managers have them."""
        asked = self.asked
        with_copies = asked["copies"]
        if with_copies is None:
            with_copies = bool(asked["cluster"] or self._uids)
        if with_copies or len(self.access.visible_clusters) < 2:
            return any_of([])
        start = self.period.start // MICRO
        request = replace(self._request, start=start, end=self.period.end // MICRO)
        column = "until" if self.shown == Shown.OUTCOMES else "wait_end"
        conditions = []
        for cluster in self.clusters:
            period = ReportPeriod(self.access, cluster, request, is_alone=False)
            for (first, last), ids in counted_on_managers(period).items():
                was_seen = Q(**{f"{column}__range": (first * MICRO, last * MICRO - 1)})
                # A wait that goes on is the manager's as long as that is polled too.
                waited_until = min(self.period.end, last_poll(cluster)) // MICRO
                if first <= waited_until < last + settings.STALE_SECONDS:
                    was_seen |= Q(wait_end__gte=self.period.end)
                conditions.append(Q(dimension__in=sql_list(ids)) & was_seen)
        return any_of(conditions)

    def _in_scope_names(self, word: str) -> Q:
        ids = (
            pk
            for pk, *_, scope in self._dimensions
            if any(word.casefold() in getattr(scope, name).casefold() for name in _SCOPE_FIELDS)
        )
        return Q(dimension__in=sql_list(ids))

    @cached_property
    def _specs(self) -> dict[int, RunSpec]:
        templates = RunTemplate.objects.filter(cluster__in=self.clusters)
        return {pk: _decode_spec(text) for pk, text in templates.values_list("pk", as_text("spec"))}

    def _by_spec(self) -> Q:
        asked = self.asked
        tests: list[Callable[[RunSpec], bool]] = []
        wanted = [
            (name, asked[name])
            for name in ("job_group", "job_kind", "priority", "priority_class")
            if asked[name] not in ("", None)
        ]
        if "priority" in asked["without"]:
            wanted.append(("priority", None))
        if wanted:
            tests.append(lambda spec: all(getattr(spec, name) == value for name, value in wanted))
        if asked["size"]:
            tests.append(lambda spec: str(spec.size) == asked["size"])
        if asked["flavor"] or asked["resource"]:
            tests.append(lambda spec: _holds(spec, asked["flavor"], asked["resource"]))
        if "flavor" in asked["without"]:
            tests.append(lambda spec: spec.holds is None or _holds(spec, None, asked["resource"]))
        if not tests:
            return Q()
        ids = (pk for pk, spec in self._specs.items() if all(test(spec) for test in tests))
        return Q(template__in=sql_list(ids))


def _joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Join each span that begins where the last one ends with that one."""
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        continues = joined and joined[-1][1] == start
        joined.append((joined.pop()[0] if continues else start, end))
    return joined


def _any_in_groups(conditions: Sequence[Q]) -> Q:
    """Join any number of conditions with OR. Many are put in parentheses, a group at a time."""
    if len(conditions) <= _MAX_ALTERNATIVES:
        return any_of(conditions)
    starts = range(0, len(conditions), _MAX_ALTERNATIVES)
    groups = (any_of(conditions[start : start + _MAX_ALTERNATIVES]) for start in starts)
    return any_of(Q(ExpressionWrapper(group, BooleanField())) for group in groups)


def _holds(spec: RunSpec, flavor: str | None, resource: str) -> bool:
    """Tell whether a run held the resource on the flavor. An empty name stands for any."""
    if not (spec.holds or flavor):
        return not resource or bool((spec.requests or {}).get(resource))
    holds = spec.holds or ()
    return any(flavor in ("", held.flavor) and resource in ("", held.resource) for held in holds)
