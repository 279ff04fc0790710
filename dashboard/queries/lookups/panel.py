"""A workload as its cluster has it now: pods, events and YAML. Each part fails by itself."""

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
from dashboard.queries.lookups.redaction import Discretion, redacted_yaml
from dashboard.schedulers.lookups import LiveObject, PodSearch, WorkloadNames, WorkloadObjectRef
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.wire import MOST_MESSAGE, Metadata, Wire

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
    event_time: Time | None = None  # With `series`, what the newer events API writes instead.
    series: _EventSeries | None = None

    @property
    def last_at(self) -> datetime | None:
        repeated = self.series.last_observed_time if self.series else None
        return (
            repeated or self.last_timestamp or self.event_time or self.metadata.creation_timestamp
        )

    def is_about(self, subject: WorkloadObjectRef) -> bool:
        """Not about an earlier object of that name, or another group's kind of that name."""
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
    problem: LookupProblem | None = None  # With some events, not all could be read.
    items: list[VisibleEvent] = field(default_factory=list)
    is_cut: bool = False


def events_about(namespace: str, subject: WorkloadObjectRef) -> Selection:
    fields = f"involvedObject.kind={subject.kind.name},involvedObject.name={subject.name}"
    return Selection(EVENT, namespace, fields=fields)


def failures_to_create(namespace: str) -> Selection:
    """They are told on whatever makes the pods, such as a JobSet's Jobs."""
    return Selection(EVENT, namespace, fields=f"reason={FAILED_CREATE}")


def visible_events(events: Iterable[WireEvent], say: Callable[[str], str]) -> list[VisibleEvent]:
    unique = {each.metadata.name: each for each in events}.values()
    ordered = sorted(unique, key=lambda each: each.last_at or _LONG_AGO, reverse=True)
    # A failure to create pods is never crowded out.
    kept = ordered[:MAX_EVENTS]
    kept += [each for each in ordered[MAX_EVENTS:] if each.reason == FAILED_CREATE][:1]
    return [
        VisibleEvent(
            each.type or "Normal",
            each.reason[:MOST_MESSAGE],
            say(each.message),
            each.involved_object.kind,
            each.involved_object.name,
            each.series.count if each.series else each.count or 1,
            each.first_timestamp or each.event_time,
            each.last_at,
        )
        for each in kept
    ]


def clean_message(message: str) -> str:
    """Short, readable, and without the commands and values that it quotes."""
    message = message[:MOST_MESSAGE]
    for scheduler in SCHEDULERS.values():
        message = scheduler.lookups.tidy(message)
    for pattern, words in _QUOTED_SECRETS:
        message = pattern.sub(words, message)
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
    problem: LookupProblem | None = None  # Set when no part has anything else to tell.


def live_panel(access: Access, workload: Workload) -> LivePanel:
    """`workload` is one of `access.workloads()`."""
    redactor = Discretion(access, workload.cluster, workload.namespace)
    subjects = workload.adapter.lookups.subjects(_stored(workload))
    with ClusterLookups() as cluster_lookups:
        try:
            lookup = cluster_lookups.to(workload.cluster, [each.kind for each in subjects])
        except LookupFailed as error:
            problem = error.as_problem(redactor.sees_all)
            manifests = [ManifestYaml(each.kind.name, each.name, problem) for each in subjects]
            return LivePanel(
                timezone.now(), PodSummary(problem), EventList(problem), manifests, problem
            )
        panel = _PanelReader(lookup, workload, subjects, redactor).panel()
    problems = {panel.pods.problem, panel.events.problem, *(m.problem for m in panel.manifests)}
    if len(problems) == 1 and not panel.events.items:
        panel.problem = problems.pop()
    return panel


def _stored(workload: Workload) -> WorkloadNames:
    job = workload.job_group, workload.job_kind, workload.job_name
    return WorkloadNames(workload.uid, workload.name, *job, workload.progress.member_of)


class _PanelReader:
    """Asks for everything at once, so that what hangs costs the rest no time."""

    def __init__(
        self,
        lookup: ClusterLookup,
        workload: Workload,
        subjects: list[WorkloadObjectRef],
        redactor: Discretion,
    ) -> None:
        self._lookup = lookup
        self._workload = workload
        self._subjects = subjects
        self._redactor = redactor
        self._now = timezone.now()
        self._own_uids = {workload.uid}
        namespace = workload.namespace
        self._objects = [
            lookup.start(partial(lookup.objects, Selection(each.kind, namespace, each.name)))
            for each in subjects
        ]
        self._events = [self._ask(events_about(namespace, each)) for each in subjects]
        self._events.append(self._ask(failures_to_create(namespace)))
        self._pods = lookup.start(self._read_pods)

    def panel(self) -> LivePanel:
        found = [self._outcome(each) for each in self._objects]
        subjects, is_gone = self._identify(found)
        self._own_uids |= {each.uid for each in subjects}
        if is_gone:  # Whatever has its job's name now is not known to be its own.
            told = self._told(subjects[:1], self._events[:1], with_children=False)
            gone = ManifestYaml(subjects[0].kind.name, subjects[0].name, _GONE)
            whole = None if told.items or told.problem else _GONE
            return LivePanel(self._now, PodSummary(_GONE), told, [gone], whole)
        listed = self._outcome(self._pods)
        pods, is_cut, asked = ([], False, {}) if isinstance(listed, LookupProblem) else listed
        pods = [pod for pod in pods if not _is_of_namesake(pod, subjects)]
        own_uids = {pod.metadata.uid for pod in pods}
        self._own_uids |= own_uids
        about = [*subjects, *(each for each in asked if each.uid in own_uids)]
        told = self._told(about, [*self._events, *asked.values()], with_children=True)
        return LivePanel(
            self._now,
            PodSummary(listed)
            if isinstance(listed, LookupProblem)
            else self._judge(pods, is_cut, told),
            told,
            [self._manifest(*each) for each in zip(subjects, found, strict=True)],
        )

    def _ask(self, selection: Selection) -> Future[tuple[list[WireEvent], bool]]:
        return self._lookup.start(partial(self._lookup.read, WireEvent, selection))

    def _read_pods(
        self,
    ) -> tuple[list[LivePod], bool, dict[WorkloadObjectRef, Future[tuple[list[WireEvent], bool]]]]:
        """Also asks for the events of a few, the faulty first."""
        workload, namespace = self._workload, self._workload.namespace
        searches: Sequence[PodSearch] = workload.adapter.lookups.pod_searches(_stored(workload))
        pods: dict[str, LivePod] = {}
        is_cut = False
        for search in searches:
            selection = Selection(POD, namespace, search.name, search.labels)
            some, has_more = self._lookup.read(LivePod, selection)
            pods |= {pod.metadata.name: pod for pod in some if search.keeps(pod.metadata)}
            is_cut |= has_more
        ordered = [pods[name] for name in sorted(pods)]
        telling = sorted(ordered, key=lambda pod: not pod_symptoms(pod, self._now))
        subjects = (
            WorkloadObjectRef(POD, pod.metadata.name, pod.metadata.uid)
            for pod in telling[:_PODS_ASKED_ABOUT]
        )
        asked = {each: self._ask(events_about(namespace, each)) for each in subjects}
        return ordered, is_cut, asked

    def _outcome(self, work: Future[T]) -> T | LookupProblem:
        try:
            return self._lookup.result(work)
        except LookupFailed as error:
            return error.as_problem(self._redactor.sees_all)

    def _identify(
        self, found: Sequence[list[LiveObject] | LookupProblem]
    ) -> tuple[list[WorkloadObjectRef], bool]:
        """The subjects with the UIDs that the first gives its owners, and whether it is gone."""
        first, *others = self._subjects
        if isinstance(found[0], LookupProblem):
            return self._subjects, bool(self._workload.deleted_at)
        own = _the_one(first, found[0])
        if own is None:
            return self._subjects, True
        uids = {(each.kind, each.name): each.uid for each in own.metadata.owner_references}
        known = (each._replace(uid=uids.get((each.kind.name, each.name), "")) for each in others)
        return [first, *known], False

    def _told(
        self,
        subjects: Sequence[WorkloadObjectRef],
        asked: Iterable[Future[tuple[list[WireEvent], bool]]],
        with_children: bool,
    ) -> EventList:
        told, own = EventList(), []
        for outcome in map(self._outcome, asked):
            if isinstance(outcome, LookupProblem):
                told.problem = outcome
                continue
            told.is_cut |= outcome[1]
            own += [
                each
                for each in outcome[0]
                if any(map(each.is_about, subjects)) or (with_children and self._is_of_child(each))
            ]
        told.items = visible_events(own, self._say)
        told.is_cut |= len(told.items) < len({each.metadata.name for each in own})
        return told

    def _is_of_child(self, event: WireEvent) -> bool:
        workload, at = self._workload, event.last_at
        return (
            event.reason == FAILED_CREATE
            and not (at and workload.created_at and at < workload.created_at)
            and could_have_created(workload, event.involved_object.name)
        )

    def _judge(self, pods: list[LivePod], is_cut: bool, told: EventList) -> PodSummary:
        faults = [*self._refusal(pods, told), *pod_faults(pods, self._now, self._say)]
        stages = Counter(pod.stage for pod in pods)
        return PodSummary(None, len(pods), dict(stages.most_common()), faults, is_cut)

    def _refusal(self, pods: list[LivePod], told: EventList) -> list[PodFault]:
        """The last failure to create a pod, unless one has been created since."""
        first = self._subjects[0].kind
        job = self._workload.job_group, self._workload.job_kind
        # One that is told on the scheduler's own object is not about pods.
        makes_no_pods = "" if (first.group, first.name) == job else first.name
        failures = (
            each
            for each in told.items
            if each.reason == FAILED_CREATE and each.kind != makes_no_pods
        )
        last = next(failures, None)
        if last is None or self._workload.state not in HOLDING_STATES:
            return []
        made = (pod.metadata.creation_timestamp for pod in pods)
        if last.last_at and any(at and at > last.last_at for at in made):
            return []
        return [PodFault("cannot-create", last.reason, last.message, seen_at=last.last_at)]

    def _manifest(
        self, subject: WorkloadObjectRef, found: list[LiveObject] | LookupProblem
    ) -> ManifestYaml:
        made: Callable[..., ManifestYaml] = partial(ManifestYaml, subject.kind.name, subject.name)
        if isinstance(found, LookupProblem):
            return made(found)
        own = _the_one(subject, found)
        return made(yaml=redacted_yaml(own.body, self._say)) if own else made(_GONE)

    def _say(self, message: str) -> str:
        return self._redactor.say(clean_message(message), self._own_uids)


def _the_one(subject: WorkloadObjectRef, found: Iterable[LiveObject]) -> LiveObject | None:
    return next((each for each in found if subject.uid in ("", each.metadata.uid)), None)


def _is_of_namesake(pod: LivePod, subjects: Sequence[WorkloadObjectRef]) -> bool:
    """An earlier job of the same name may have left it behind."""
    owner = pod.metadata.controller
    return owner is not None and any(
        (owner.kind, owner.name) == (each.kind.name, each.name) and each.uid not in ("", owner.uid)
        for each in subjects
    )
