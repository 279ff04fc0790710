"""Keeps each workload's rows of `Run` in step with its timeline."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from datetime import datetime, timedelta
from functools import cached_property
from itertools import zip_longest
from operator import attrgetter
from typing import NamedTuple

from django.conf import settings
from msgspec import Struct, json
from msgspec.structs import astuple, replace

from dashboard.collect.bulk import Row, Writer, batched
from dashboard.collect.history.dimensions import dimension_ids, template_ids
from dashboard.collect.readings import PollScope
from dashboard.domain.dispatch import NO_WORKER_YET, DispatchSetup
from dashboard.domain.history import run_sizes
from dashboard.domain.history.held_periods import differences_in_holding
from dashboard.domain.history.run_times import RunTimes, run_times
from dashboard.domain.history.runs import RunFlag, RunSpec, SizeChange
from dashboard.domain.history.series import HOUR, MICRO, micros, round_down, to_epoch
from dashboard.domain.history.usage import UsageScope
from dashboard.domain.quantity import add_up
from dashboard.domain.queues import Allocation, QueuePath
from dashboard.domain.records import storable
from dashboard.domain.timeline import MAX_TIMELINE_ENTRIES
from dashboard.domain.workloads import HOLDING_STATES, WorkloadRecord, WorkloadState
from dashboard.models import Retention, Run, UsageDimension, Workload
from dashboard.models.fields import as_stored
from dashboard.models.flavor_choices import FlavorChoices, with_pod_count
from dashboard.models.spans import FOREVER, open_cell, span_columns

_TIMES = ("waiting_since", "reserved_at", "admitted_at", "ready_at")
_COLUMNS = (
    *("dimension_id", "template_id", "since", "until", "cell", "submitted_at", *_TIMES),
    *("flags", "uid", "name", "job_name", "outcome", "reason", "size_changes"),
)
_MAX_REASON = 200


class RunOwner(Struct, frozen=True, array_like=True, gc=False):
    """Holds what, with the poll's queues and setup, makes a run's `UsageDimension`."""

    route: QueuePath
    submitter: str
    origin: str
    worker: str
    checks: tuple[str, ...]

    @classmethod
    def of(cls, record: WorkloadRecord) -> "RunOwner":
        progress = record.progress
        worker = progress.worker_cluster or (NO_WORKER_YET if progress.nominated_workers else "")
        checks = tuple(progress.checks)
        return cls(record.queue_path, record.submitter, progress.origin, worker, checks)

    def usage_scope(self, dispatch: DispatchSetup) -> UsageScope:
        worker = self.worker or (NO_WORKER_YET if dispatch.dispatches(self.checks) else "")
        scope = UsageScope("", *astuple(self.route))
        return scope._replace(worker=worker, origin=self.origin, submitter=self.submitter)


class RunDraft(Struct, array_like=True, gc=False):
    """Holds the row of a run. Its first two values, the dimension and template, are set later."""

    row: Row
    owner: RunOwner | None  # With None, the row has its dimension.
    spec: str  # This is a `RunSpec` as JSON. It is empty if the row has its template.
    lacks_flavors: bool = False
    pk: int | None = None


class _Change(NamedTuple):
    earlier: Workload
    record: WorkloadRecord
    before: list[RunTimes]
    after: list[RunTimes]


class RunLog:
    """Makes and writes the rows of `Run` for one poll."""

    def __init__(self, scope: PollScope) -> None:
        self._scope = scope
        self._writer = Writer(Run, _COLUMNS)
        self._changes: list[_Change] = []
        self._flavor_choices = FlavorChoices(scope)
        self._revised_seconds: list[int] = []  # From each, a stored run now holds other amounts.

    def drafts_for_new(self, record: WorkloadRecord) -> list[RunDraft]:
        """Return the runs of a workload that is seen for the first time. This uses no database."""
        runs = run_times(record)
        return [self._draft(None, record, times, None, times is runs[-1]) for times in runs]

    def note_change(self, earlier: Workload, record: WorkloadRecord) -> None:
        """Have `write` update a stored workload's runs. The record has the whole timeline."""
        before, after = run_times(earlier.record, earlier.deleted_at), run_times(record)
        if before != after or _facts(earlier.record) != _facts(record):
            self._changes.append(_Change(earlier, record, before, after))

    def note_deletion(self, row: Workload) -> None:
        if row.state != WorkloadState.FINISHED:
            record = row.record
            after = run_times(record, self._scope.at)
            self._changes.append(_Change(row, record, run_times(record), after))

    def write(self, new: Iterable[RunDraft], completed: Mapping[QueuePath, QueuePath]) -> None:
        """Write new runs and those noted. `completed` adds a cluster queue to routes without."""
        drafts = list(new)
        self._delete_earlier_rows(drafts)
        drafts += self._changed_drafts()
        if not drafts:
            return
        owners = {draft.owner for draft in drafts if draft.owner}
        scopes = {owner: self._usage_scope(owner, completed) for owner in owners}
        dimensions = dimension_ids(self._scope, scopes.values())
        for draft in drafts:
            if draft.owner:
                draft.row[0] = dimensions[scopes[draft.owner]]
            if draft.owner and draft.lacks_flavors:
                draft.spec = self._with_likely_flavors(
                    scopes[draft.owner].cluster_queue, draft.spec
                )
        templates = template_ids(self._scope, (draft.spec for draft in drafts if draft.spec))
        for draft in drafts:
            if draft.spec:
                draft.row[1] = templates[draft.spec]
        self._writer.insert([draft.row for draft in drafts if draft.pk is None])
        if stored := [[*draft.row, draft.pk] for draft in drafts if draft.pk is not None]:
            Writer(Run, (*_COLUMNS, "id")).upsert(stored, unique=("id",))
        if self._scope.cluster.polled_at:
            since, reserved_at = _COLUMNS.index("since"), _COLUMNS.index("reserved_at")
            last_poll = micros(self._scope.cluster.polled_at)
            rows = (draft.row for draft in drafts if draft.pk is None and draft.row[reserved_at])
            late = [row[since] // MICRO for row in rows if row[reserved_at] < last_poll]
            fold_again(self._scope, [*late, *self._revised_seconds])

    def _delete_earlier_rows(self, new: Iterable[RunDraft]) -> None:
        """Delete the runs of workloads that are new only because retention deleted their rows.

        They would otherwise count twice. Such a workload has been out of sight for a long time."""
        if not self._scope.cluster.polled_at:
            return
        kept_from = micros(self._scope.at - timedelta(days=settings.DETAIL_DAYS))
        since, uid = _COLUMNS.index("since"), _COLUMNS.index("uid")
        uids = {draft.row[uid] for draft in new if draft.row[since] < kept_from}
        earlier = (run.pk for runs in stored_runs(self._scope, uids).values() for run in runs)
        for ids in batched(earlier):
            Run.objects.filter(pk__in=ids).delete()

    def _changed_drafts(self) -> list[RunDraft]:
        """Pair the runs of the noted workloads with their rows, and delete the rows left over."""
        changes, self._changes = self._changes, []
        if not changes:
            return []
        submitters = {
            change.record.uid: change.record.submitter
            for change in changes
            if change.earlier.submitter != change.record.submitter
        }
        follow_submitters(self._scope, submitters)
        rows_by_uid = stored_runs(self._scope, [change.record.uid for change in changes])
        drafts, obsolete = [], []
        for earlier, record, before, after in changes:
            for row, times in zip_longest(*_aligned(rows_by_uid[record.uid], after, record)):
                if times is None:
                    obsolete.append(row.pk)
                elif not (row and times in before and times is not after[-1]):
                    draft = self._draft(earlier, record, times, row, times is after[-1])
                    drafts.append(draft)
        if obsolete:
            Run.objects.filter(pk__in=obsolete).delete()
        return drafts

    def _draft(
        self,
        earlier: Workload | None,
        record: WorkloadRecord,
        times: RunTimes,
        stored: Run | None,
        is_last: bool,
    ) -> RunDraft:
        """Make a run's row. Only the last run can be the one whose admission the record has."""
        times = self._completed_times(earlier, record, times, stored)
        has_admission = is_last and record.state in (*HOLDING_STATES, WorkloadState.FINISHED)
        spec = run_spec(record, times, has_admission)
        keeps_owner = keeps_template = False
        size_changes: tuple[SizeChange, ...] = ()
        if stored and stored.reserved_at is not None:
            keeps_owner = not (has_admission and record.cluster_queue)
            keeps_template = not has_admission or _is_same_admission(stored, spec, record)
            if keeps_template:
                size_changes = run_sizes.kept_changes(stored.size_changes, stored.times, times)
            else:  # Its changes were shares of the old template, so its pods must tell them anew.
                times.flags &= ~RunFlag.FOLLOWS_PODS.value
        if stored:
            before, after = (stored.times, stored.size_changes or ()), (times, size_changes)
            self._revised_seconds += differences_in_holding(
                before, after, has_new_spec=not keeps_template
            )
        has_flavors = self._scope.adapter.flavor_matcher is not None
        lacks_flavors = has_flavors and any(not held.flavor for held in spec.holds or ())
        return RunDraft(
            self._row(record, times, size_changes, stored),
            owner=None if keeps_owner else RunOwner.of(record),
            spec="" if keeps_template else as_stored(spec),
            lacks_flavors=lacks_flavors and not keeps_template,
            pk=stored.pk if stored else None,
        )

    def _completed_times(
        self, earlier: Workload | None, record: WorkloadRecord, times: RunTimes, stored: Run | None
    ) -> RunTimes:
        """Add to the times from a timeline what earlier polls knew, and what a gap has hidden."""
        times = copy(times)
        if stored:
            _keep_earlier_end(stored, times)
            run_sizes.keep_what_pods_told(stored.times, times)
        if stored and stored.ended_at is not None:
            return times
        last_poll = self._scope.cluster.polled_at
        if earlier and last_poll and (self._gap_start or times.flags & RunFlag.MAY_END_LATER):
            end_at_last_poll(times, micros(last_poll))
        was_unobserved = not earlier or self._gap_start is not None
        run_sizes.note_unready_pods(times, record.progress, was_unobserved=was_unobserved)
        if was_unobserved:
            run_sizes.note_unseen_sizes(times, record, earlier.progress if earlier else None)
        return times

    def _row(
        self,
        record: WorkloadRecord,
        times: RunTimes,
        size_changes: tuple[SizeChange, ...],
        stored: Run | None,
    ) -> Row:
        span = span_columns(self._scope.cluster.pk, times.since, _until(times))
        submitted_at = record.created_at and micros(record.created_at)
        return self._writer.row(
            (
                *((stored.dimension_id, stored.template_id) if stored else (None, None)),
                *(*span.values(), submitted_at, times.waiting_since),
                *(times.reserved_at, times.admitted_at, times.ready_at, times.flags),
                *(record.uid, record.name, record.job_name, times.outcome),
                *(storable(times.reason, _MAX_REASON), size_changes or None),
            )
        )

    @cached_property
    def _gap_start(self) -> datetime | None:
        """Return the time of the last poll, if the span since then was not observed."""
        cluster = self._scope.cluster
        return cluster.polled_at if cluster.has_gap_before(self._scope.at) else None

    def _usage_scope(self, owner: RunOwner, completed: Mapping[QueuePath, QueuePath]) -> UsageScope:
        routed = replace(owner, route=completed.get(owner.route, owner.route))
        return routed.usage_scope(self._scope.setup.dispatch)

    def _with_likely_flavors(self, queue: str, encoded: str) -> str:
        spec = json.decode(encoded, type=RunSpec)
        return as_stored(replace(spec, holds=self._flavor_choices.likely_holds(queue, spec)))


def fold_again(scope: PollScope, revised_seconds: Iterable[int]) -> None:
    """Have the daily sums made again from the first of these Unix times, if they can include it.

    The sums have what runs borrowed, and what queues had allocated beyond their runs."""
    first, last_poll = min(revised_seconds, default=None), scope.cluster.polled_at
    if first is not None and last_poll and first < round_down(to_epoch(last_poll), HOUR):
        Retention.fold_again(scope.cluster, first)


def stored_runs(scope: PollScope, uids: Iterable[str]) -> defaultdict[str, list[Run]]:
    """Return the runs of these workloads by uid, the oldest first, with their templates."""
    by_uid: defaultdict[str, list[Run]] = defaultdict(list)
    for batch in batched(uids):
        for run in Run.objects.filter(uid__in=batch).select_related("template"):
            # In the query, this would let SQLite begin with the cluster's templates.
            if run.template.cluster_id == scope.cluster.pk:
                by_uid[run.uid].append(run)
    for runs in by_uid.values():
        runs.sort(key=attrgetter("since", "pk"))
    return by_uid


def follow_submitters(scope: PollScope, submitters_by_uid: Mapping[str, str]) -> None:
    """Give each workload's new submitter to all its runs, also to those that have ended."""
    reservations = []
    for uids in batched(submitters_by_uid):
        columns = "pk", "uid", "reserved_at", "dimension"
        runs = list(Run.objects.filter(uid__in=uids).values_list(*columns))
        stored = UsageDimension.objects.in_bulk({dimension_id for *_, dimension_id in runs})
        runs_by_scope: defaultdict[UsageScope, list[int]] = defaultdict(list)
        for pk, uid, reserved_at, dimension_id in runs:
            dimension = stored[dimension_id]
            if dimension.cluster_id == scope.cluster.pk:  # Another cluster may have the same uids.
                runs_by_scope[dimension.scope._replace(submitter=submitters_by_uid[uid])].append(pk)
                if reserved_at is not None:
                    reservations.append(reserved_at // MICRO)
        for usage_scope, dimension_id in dimension_ids(scope, runs_by_scope).items():
            Run.objects.filter(pk__in=runs_by_scope[usage_scope]).update(dimension=dimension_id)
    fold_again(scope, reservations)


def follow_local_queues(scope: PollScope, queues_by_uid: Mapping[str, str]) -> None:
    """Move the open runs of waiting workloads to the cluster queues that they now wait in."""
    for uids in batched(queues_by_uid):
        rows = Run.objects.filter(uid__in=uids, reserved_at=None).select_related("dimension")
        runs = [run for run in rows if run.cell == open_cell(scope.cluster.pk)]
        scopes = [
            run.dimension.scope._replace(cluster_queue=queues_by_uid[run.uid]) for run in runs
        ]
        dimensions = dimension_ids(scope, scopes)
        for run, usage_scope in zip(runs, scopes, strict=True):
            run.dimension_id = dimensions[usage_scope]
        Run.objects.bulk_update(runs, ["dimension"])


def _aligned(
    rows: list[Run], runs: list[RunTimes], record: WorkloadRecord
) -> tuple[list[Run], list[RunTimes]]:
    """Leave out the early runs that only the rows, or only the timeline, still have."""
    if len(record.timeline) >= MAX_TIMELINE_ENTRIES:  # Its early steps have been dropped.
        cut = micros(record.timeline[MAX_TIMELINE_ENTRIES // 2].at)
        return [row for row in rows if row.since > cut], [run for run in runs if run.since > cut]
    if rows and runs and rows[0].since > runs[0].since:  # Retention has deleted the first.
        return rows, [run for run in runs if _until(run) > rows[0].since] or runs[-1:]
    return rows, runs


def _facts(record: WorkloadRecord) -> tuple[object, ...]:
    """Return all that a run has of its workload, apart from its times."""
    progress = record.progress
    return record.resources, record.priority, progress.detail, RunOwner.of(record)


def _keep_earlier_end(stored: Run, times: RunTimes) -> None:
    """Keep the end of a run that was counted only until a gap began."""
    if times.flags & stored.flags & RunFlag.POLLED_END and times.ended_at is not None:
        times.ended_at = min(times.ended_at, stored.until)
        times.flags |= stored.flags & RunFlag.MAY_END_LATER.value


def end_at_last_poll(times: RunTimes, gap_start: int) -> None:
    """Count a run that ended at an unknown time in a gap only until that gap began."""
    if times.flags & RunFlag.POLLED_END and times.ended_at is not None:
        start = times.ready_at or times.admitted_at or times.reserved_at or times.since
        times.ended_at = max(start, min(times.ended_at, gap_start))
        times.flags |= RunFlag.MAY_END_LATER.value if times.reserved_at is not None else 0


def run_spec(record: WorkloadRecord, times: RunTimes, has_admission: bool) -> RunSpec:
    """Describe a run. Unless the record `has_admission` of this run, it held its requests."""
    resources = record.resources
    if times.reserved_at is None:
        return RunSpec.of(record, ())
    if not resources.knows_requests:
        return RunSpec.of(record, None)
    if has_admission and resources.knows_held:
        return RunSpec.of(record, resources.reserved)
    requests = resources.requests
    if not resources.knows_held:
        requests = add_up(map(with_pod_count, resources.pod_sets))
    holds = (Allocation(None, name, amount) for name, amount in sorted(requests.items()) if amount)
    return RunSpec.of(record, tuple(holds))


def _is_same_admission(stored: Run, spec: RunSpec, record: WorkloadRecord) -> bool:
    """Tell whether the run's template still stands, so that other amounts are a change of size."""
    known = stored.template.spec
    if stored.admitted_at is None and record.state in HOLDING_STATES:
        return known == spec
    return not is_better_known(spec, known)


def is_better_known(spec: RunSpec, known: RunSpec) -> bool:
    """Tell whether a run's new spec has amounts or flavors that its earlier one lacks."""
    if known.holds is None or (known.is_minimum and not spec.is_minimum):
        return True
    has_flavors = bool(spec.holds) and all(held.flavor for held in spec.holds or ())
    return has_flavors and not all(held.flavor for held in known.holds)


def _until(times: RunTimes) -> int:
    return FOREVER if times.ended_at is None else times.ended_at
