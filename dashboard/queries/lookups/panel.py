"""Reads a workload's pods, events and YAML live from its cluster. Each part fails by itself."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, TypeVar

from django.utils import timezone

from dashboard.domain.workloads import HOLDING_STATES
from dashboard.kube.kinds import EVENT, POD, Time
from dashboard.kube.selecting import Selection
from dashboard.kube.threads import in_thread
from dashboard.models import Workload
from dashboard.queries.access import Access
from dashboard.queries.lookups.clusters import (
    ClusterLookup,
    ClusterLookups,
    LookupFailed,
    LookupProblem,
)
from dashboard.queries.lookups.faults import LivePod, PodFault, pod_faults, pod_symptoms
from dashboard.queries.lookups.names import could_have_created
from dashboard.queries.lookups.redaction import Redactor, redacted_yaml
from dashboard.schedulers.lookups import ApiObject, WorkloadNames, WorkloadObjectRef
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.wire import MAX_MESSAGE, Metadata, Wire

MAX_EVENTS = 50
FAILED_CREATE = "FailedCreate"

_LONG_AGO = datetime.min.replace(tzinfo=UTC)
# The kubelet quotes a probe's or hook's command, address and output, and the API server a value
# that it refuses.
_QUOTED_SECRETS = (
    (re.compile(r"(\bprobe (failed|errored|warning)|\blifecycle hook)\b.*", re.DOTALL), r"\1"),
    (
        re.compile(r"""(\.(env|command|args)\b\S*: \w+ value: )("(\\.|[^"\\])*("|$)|\S+)"""),
        r"\1(hidden)",
    ),
)
T = TypeVar("T")

_PODS_ASKED_ABOUT = 3  # Each costs the API server a scan of the namespace's events.
_GONE = LookupProblem("gone", "It is no longer in the cluster.")


class _InvolvedObject(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    api_version: str = ""


class _EventSeries(Wire, frozen=True):
    count: int = 1
    last_observed_time: Time | None = None


class WireEvent(Wire, frozen=True):
    metadata: Metadata
    involved_object: _InvolvedObject = _InvolvedObject()
    type: str = ""
    reason: str = ""
    message: str = ""
    count: int | None = None
    first_timestamp: Time | None = None
    last_timestamp: Time | None = None
    event_time: Time | None = None  # The newer events API writes this and `series` instead.
    series: _EventSeries | None = None

    @property
    def last_at(self) -> datetime | None:
        repeated = self.series.last_observed_time if self.series else None
        first = self.event_time or self.metadata.creation_timestamp
        return repeated or self.last_timestamp or first

    def is_about(self, subject: WorkloadObjectRef) -> bool:
        """Tell whether the event is about this very object, and not another of the same name."""
        involved, kind = self.involved_object, subject.kind
        return (
            (involved.kind, involved.name) == (kind.name, subject.name)
            and (not involved.api_version or involved.api_version.rpartition("/")[0] == kind.group)
            and (not subject.uid or involved.uid in ("", subject.uid))
        )


class VisibleEvent(NamedTuple):
    type: str
    reason: str
    message: str
    kind: str
    name: str
    times: int
    first_at: datetime | None
    last_at: datetime | None


@dataclass
class EventList:
    problem: LookupProblem | None = None  # If there are items too, only some reads have failed.
    items: list[VisibleEvent] = field(default_factory=list)
    is_cut: bool = False


_EventsFuture = Future[tuple[list[WireEvent], bool]]  # The events, and whether there are more.
_ObjectsOrProblem = list[ApiObject] | LookupProblem


def events_about(namespace: str, subject: WorkloadObjectRef) -> Selection:
    fields = f"involvedObject.kind={subject.kind.name},involvedObject.name={subject.name}"
    return Selection(EVENT, namespace, fields=fields)


def visible_events(events: Iterable[WireEvent], redact: Callable[[str], str]) -> list[VisibleEvent]:
    """Return the newest events, each once, with redacted messages."""
    unique = {event.metadata.name: event for event in events}.values()
    ordered = sorted(unique, key=lambda event: event.last_at or _LONG_AGO, reverse=True)
    # A failure to create pods is never crowded out.
    kept = ordered[:MAX_EVENTS]
    kept += [event for event in ordered[MAX_EVENTS:] if event.reason == FAILED_CREATE][:1]
    return [
        VisibleEvent(
            event.type or "Normal",
            event.reason[:MAX_MESSAGE],
            redact(event.message),
            event.involved_object.kind,
            event.involved_object.name,
            event.series.count if event.series else event.count or 1,
            event.first_timestamp or event.event_time,
            event.last_at,
        )
        for event in kept
    ]


def clean_message(message: str) -> str:
    """Shorten and tidy a message, and remove the commands and values that it quotes."""
    message = message[:MAX_MESSAGE]
    for scheduler in SCHEDULERS.values():
        if simplify := scheduler.lookups.simplify_message:
            message = simplify(message)
    for pattern, replacement in _QUOTED_SECRETS:
        message = pattern.sub(replacement, message)
    return message


@dataclass
class PodSummary:
    problem: LookupProblem | None = None
    total: int | None = None
    stages: dict[str, int] = field(default_factory=dict)
    faults: list[PodFault] = field(default_factory=list)
    is_cut: bool = False  # There may be more than were read.


@dataclass
class ManifestYaml:
    kind: str
    name: str
    problem: LookupProblem | None = None
    yaml: str = ""


@dataclass
class LivePanel:
    read_at: datetime
    pods: PodSummary
    events: EventList
    manifests: list[ManifestYaml]
    problem: LookupProblem | None = None  # Set when every part has this same problem.


def live_panel(access: Access, workload: Workload) -> LivePanel:
    """Read the panel of a workload, which must be one of `access.workloads()`."""
    redactor = Redactor(access, workload.cluster, workload.namespace)
    workload_objects = workload.adapter.lookups.workload_objects(_workload_names(workload))
    with ClusterLookups() as cluster_lookups:
        try:
            kinds = [subject.kind for subject in workload_objects]
            lookup = cluster_lookups.open(workload.cluster, kinds)
        except LookupFailed as error:
            problem = error.as_problem(redactor.sees_all)
            pods, events = PodSummary(problem), EventList(problem)
            manifests = [ManifestYaml(ref.kind.name, ref.name, problem) for ref in workload_objects]
            return LivePanel(timezone.now(), pods, events, manifests, problem)
        panel = _PanelReader(lookup, workload, workload_objects, redactor).panel()
    problems = {manifest.problem for manifest in panel.manifests}
    problems |= {panel.pods.problem, panel.events.problem}
    if len(problems) == 1 and not panel.events.items:
        panel.problem = problems.pop()
    return panel


def _workload_names(workload: Workload) -> WorkloadNames:
    job = workload.job_group, workload.job_kind, workload.job_name
    return WorkloadNames(workload.uid, workload.name, *job, workload.progress.member_of)


_Subjects = list[WorkloadObjectRef]  # The scheduler's own object comes first.


class _PanelReader:
    """Asks for everything at once, so that what hangs costs the rest no time."""

    def __init__(
        self,
        lookup: ClusterLookup,
        workload: Workload,
        workload_objects: _Subjects,
        redactor: Redactor,
    ) -> None:
        self._lookup, self._redactor = lookup, redactor
        self._workload, self._subjects = workload, workload_objects
        self._now = timezone.now()
        self._own_uids = {workload.uid}
        namespace = workload.namespace
        named = (Selection(subject.kind, namespace, subject.name) for subject in workload_objects)
        self._objects = [in_thread(partial(lookup.objects, selection)) for selection in named]
        event_selections = (events_about(namespace, ref) for ref in workload_objects)
        self._events = [self._start_events(selection) for selection in event_selections]
        # FailedCreate is reported on whatever creates the pods, such as a JobSet's Jobs.
        failures = Selection(EVENT, namespace, fields=f"reason={FAILED_CREATE}")
        self._events.append(self._start_events(failures))
        self._pods = in_thread(self._read_pods)

    def panel(self) -> LivePanel:
        """Wait for the reads, and put together the workload's pods, events and manifests."""
        objects = [self._result_or_problem(future) for future in self._objects]
        workload_objects, is_gone = self._identify(objects)
        self._own_uids |= {subject.uid for subject in workload_objects}
        if is_gone:  # Whatever has its job's name now is not known to belong to it.
            own_object = workload_objects[0]
            events = self._collect_events([own_object], self._events[:1], with_children=False)
            manifest = ManifestYaml(own_object.kind.name, own_object.name, _GONE)
            problem = None if events.items or events.problem else _GONE
            return LivePanel(self._now, PodSummary(_GONE), events, [manifest], problem)
        listed = self._result_or_problem(self._pods)
        pods, is_cut, pod_events = ([], False, {}) if isinstance(listed, LookupProblem) else listed
        pods = [pod for pod in pods if not _is_left_over(pod, workload_objects)]
        pod_uids = {pod.metadata.uid for pod in pods}
        self._own_uids |= pod_uids
        about = [*workload_objects, *(pod for pod in pod_events if pod.uid in pod_uids)]
        futures = [*self._events, *pod_events.values()]
        events = self._collect_events(about, futures, with_children=True)
        if isinstance(listed, LookupProblem):
            summary = PodSummary(listed)
        else:
            faults = self._creation_failure(pods, events)
            faults += pod_faults(pods, self._now, self._redact)
            stages = dict(Counter(pod.stage for pod in pods).most_common())
            summary = PodSummary(None, len(pods), stages, faults, is_cut)
        manifests = list(map(self._manifest, workload_objects, objects))
        return LivePanel(self._now, summary, events, manifests)

    def _start_events(self, selection: Selection) -> _EventsFuture:
        return in_thread(partial(self._lookup.read, WireEvent, selection))

    def _read_pods(self) -> tuple[list[LivePod], bool, dict[WorkloadObjectRef, _EventsFuture]]:
        """Return the pods and whether there are more. Ask for the events of a few, faulty first."""
        workload, namespace = self._workload, self._workload.namespace
        pods: dict[str, LivePod] = {}
        is_cut = False
        for search in workload.adapter.lookups.pod_searches(_workload_names(workload)):
            selection = Selection(POD, namespace, search.name, search.labels)
            listed, has_more = self._lookup.read(LivePod, selection)
            pods |= {pod.metadata.name: pod for pod in listed if search.where(pod.metadata)}
            is_cut |= has_more
        ordered = [pods[name] for name in sorted(pods)]
        faulty_first = sorted(ordered, key=lambda pod: not pod_symptoms(pod, self._now))
        chosen = [pod.metadata for pod in faulty_first[:_PODS_ASKED_ABOUT]]
        pod_refs = (WorkloadObjectRef(POD, pod.name, pod.uid) for pod in chosen)
        events = {ref: self._start_events(events_about(namespace, ref)) for ref in pod_refs}
        return ordered, is_cut, events

    def _result_or_problem(self, future: Future[T]) -> T | LookupProblem:
        try:
            return self._lookup.result(future)
        except LookupFailed as error:
            return error.as_problem(self._redactor.sees_all)

    def _identify(self, objects: Sequence[_ObjectsOrProblem]) -> tuple[_Subjects, bool]:
        """Return the workload's objects with their live UIDs, and whether the workload is gone."""
        first, *others = self._subjects
        if isinstance(objects[0], LookupProblem):
            return self._subjects, bool(self._workload.deleted_at)
        live = _find_by_uid(first, objects[0])
        if live is None:
            return self._subjects, True
        uids = {(owner.kind, owner.name): owner.uid for owner in live.metadata.owner_references}
        known = (ref._replace(uid=uids.get((ref.kind.name, ref.name), "")) for ref in others)
        return [first, *known], False

    def _collect_events(
        self, workload_objects: _Subjects, futures: list[_EventsFuture], with_children: bool
    ) -> EventList:
        """Wait for the reads. Keep the events about the subjects and, if asked, their children."""
        result, relevant = EventList(), []
        for outcome in map(self._result_or_problem, futures):
            if isinstance(outcome, LookupProblem):
                result.problem = outcome
                continue
            events, has_more = outcome
            result.is_cut |= has_more
            for event in events:
                is_about_subject = any(map(event.is_about, workload_objects))
                if is_about_subject or (with_children and self._is_child_failure(event)):
                    relevant.append(event)
        result.items = visible_events(relevant, self._redact)
        result.is_cut |= len(result.items) < len({event.metadata.name for event in relevant})
        return result

    def _is_child_failure(self, event: WireEvent) -> bool:
        workload, at = self._workload, event.last_at
        return (
            event.reason == FAILED_CREATE
            and not (at and workload.created_at and at < workload.created_at)
            and could_have_created(workload, event.involved_object.name)
        )

    def _creation_failure(self, pods: list[LivePod], events: EventList) -> list[PodFault]:
        """Return the last failure to create a pod, unless a pod has been created since."""
        own_kind = self._subjects[0].kind
        job = self._workload.job_group, self._workload.job_kind
        # A failure that is reported on the scheduler's own object is not about pods.
        makes_no_pods = "" if (own_kind.group, own_kind.name) == job else own_kind.name
        failures = (event for event in events.items if event.reason == FAILED_CREATE)
        failure = next((event for event in failures if event.kind != makes_no_pods), None)
        if failure is None or self._workload.state not in HOLDING_STATES:
            return []
        created = (pod.metadata.creation_timestamp for pod in pods)
        if failure.last_at and any(at and at > failure.last_at for at in created):
            return []
        return [PodFault("cannot-create", failure.reason, failure.message, seen_at=failure.last_at)]

    def _manifest(self, subject: WorkloadObjectRef, objects: _ObjectsOrProblem) -> ManifestYaml:
        kind, name = subject.kind.name, subject.name
        if isinstance(objects, LookupProblem):
            return ManifestYaml(kind, name, objects)
        if live := _find_by_uid(subject, objects):
            return ManifestYaml(kind, name, yaml=redacted_yaml(live.body, self._redact))
        return ManifestYaml(kind, name, _GONE)

    def _redact(self, message: str) -> str:
        return self._redactor.redact(clean_message(message), self._own_uids)


def _find_by_uid(subject: WorkloadObjectRef, objects: Iterable[ApiObject]) -> ApiObject | None:
    return next((live for live in objects if subject.uid in ("", live.metadata.uid)), None)


def _is_left_over(pod: LivePod, workload_objects: Sequence[WorkloadObjectRef]) -> bool:
    """Tell whether an earlier job of the same name has left the pod behind."""
    owner = pod.metadata.controller
    return owner is not None and any(
        (owner.kind, owner.name) == (ref.kind.name, ref.name) and ref.uid not in ("", owner.uid)
        for ref in workload_objects
    )
