"""What would become of a job if it were submitted now. It reads only what is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from dashboard.domain.explanations import AdmissionResult, AdmittedWorkload, Cause, Obstacle
from dashboard.domain.lines import UNKNOWN
from dashboard.domain.queues import Allocation
from dashboard.domain.units import say_all, say_count
from dashboard.domain.workloads import HOLDING_STATES, STOPPING, WorkloadGroup, WorkloadResources
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.queries.fit.question import FitQuestion, entrances, read_priority, read_question
from dashboard.queries.inventory import QueueContext
from dashboard.queries.workloads import rivals
from dashboard.queries.workloads.estimates import PendingWorkload
from dashboard.queries.workloads.explanations import Explanation, describe
from dashboard.queries.workloads.lines import StoredPendingQueue
from dashboard.queries.workloads.rivals import Rivals
from dashboard.schedulers.manifests import Submission

MOST_OTHER_QUEUES = 200
_CLOSED = Cause(
    "queue-closed",
    "",
    admin="Open the queue {name}.",
    refusal="The queue {name} is closed, and refuses new jobs.",
    blocks=True,
)


class FitOutcome(StrEnum):
    STARTS = "starts"
    PREEMPTS = "preempts"
    WAITS = "waits"
    NEVER = "never"
    UNKNOWN = "unknown"


_TITLES = {
    FitOutcome.STARTS: "Starts now",
    FitOutcome.PREEMPTS: "Would preempt",
    FitOutcome.WAITS: "Waits",
    FitOutcome.NEVER: "Can never fit",
    FitOutcome.UNKNOWN: "Cannot tell",
}


@dataclass(frozen=True)
class FitAnswer:
    queue: Queue
    resources: WorkloadResources
    priority: int
    outcome: FitOutcome
    text: str
    notes: Sequence[str]
    other_queues: Sequence[Queue]  # Those that would start it now.
    flavors: Sequence[str] = ()
    victims: Rivals | None = None
    resource: str | None = None  # What the victims' amounts are of.
    position: int | None = None
    explanation: Explanation | None = None

    @property
    def title(self) -> str:
        return _TITLES[self.outcome]

    @property
    def cause(self) -> str | None:
        label = self.explanation.obstacles[0].cause.label if self.explanation else UNKNOWN
        return None if label == UNKNOWN else label


class _Trial(NamedTuple):
    group: WorkloadGroup
    obstacles: list[Obstacle]
    admission_result: AdmissionResult | None


def check_fit(access: Access, question: FitQuestion) -> FitAnswer:
    """Raises BadField."""
    queue, job = read_question(access, question)
    others = _others(access, queue)
    situation = QueueContext(queue.installation, set(map(_line_of, [queue, *others])))
    priority = read_priority(
        question.priority or job.priority,
        queue.adapter.priority_classes(situation.cluster_state),
        "priority" if question.priority else "manifest",
    )
    group, obstacles, admission_result = _try(
        situation, queue, job, priority, list(_holders(situation))
    )
    trials = ((each, _try(situation, each, job, priority, ()).admission_result) for each in others)
    willing = [each for each, found in trials if found and not found.preempts]
    notes = list(_caveats(group.resources))
    asked = queue, group.resources, priority
    if admission_result:
        bottleneck = situation.explainer.fit_details(group).bottleneck
        victims = (
            rivals.among(access, situation, admission_result.victims, bottleneck)
            if admission_result.victims
            else None
        )
        return FitAnswer(
            *asked,
            FitOutcome.PREEMPTS if admission_result.preempts else FitOutcome.STARTS,
            _words(admission_result),
            [*notes, *admission_result.notes],
            willing,
            admission_result.flavors,
            victims,
            bottleneck.resource if bottleneck else None,
        )
    line = StoredPendingQueue(queue.installation, group.cluster_queue)
    outcome = _outcome(obstacles)
    position = None if outcome == FitOutcome.NEVER else _position(situation, line, group, obstacles)
    waiter = PendingWorkload(group, priority, situation.now)
    explanation = describe(access, situation, line, waiter, obstacles, position)
    unknown = [each.text for each in obstacles if each.cause.label == UNKNOWN]
    return FitAnswer(
        *asked,
        outcome,
        unknown[0] if outcome == FitOutcome.UNKNOWN else explanation.text,
        notes,
        willing,
        position=position,
        explanation=explanation,
    )


def _caveats(resources: WorkloadResources) -> Iterator[str]:
    if not any(resources.requests.values()):
        yield "It asks for no resources at all."
    if any(0 < each.each.get("memory", 0) < 2**20 for each in resources.pod_sets):
        yield "A pod asks for less than 1 MiB of memory. Is a unit such as Gi missing?"


def _line_of(queue: Queue) -> str:
    return queue.parent if queue.namespace else queue.name


def _others(access: Access, queue: Queue) -> list[Queue]:
    """For someone who sees every queue, theirs are those of the job's namespace."""
    found = entrances(access).filter(**queue.installation.columns).exclude(pk=queue.pk)
    if access.sees_all(queue.cluster):
        found = found.filter(namespace=queue.namespace)
    return list(found[:MOST_OTHER_QUEUES])


def _holders(situation: QueueContext) -> Iterator[AdmittedWorkload]:
    names = [key.name for key in situation.cluster_state.queues if not key.namespace]
    rows = situation.workloads.filter(cluster_queue__in=names, state__in=HOLDING_STATES)
    fields = ("uid", "cluster_queue", "priority", "reserved_at", "resources", "progress")
    for uid, queue, priority, since, resources, progress in rows.values_list(*fields):
        least = tuple(Allocation(None, *each) for each in (resources.minimum or {}).items())
        yield AdmittedWorkload(
            uid, queue, priority or 0, since, resources.held or least, progress.detail == STOPPING
        )


def _try(
    situation: QueueContext,
    queue: Queue,
    job: Submission,
    priority: int,
    holders: Sequence[AdmittedWorkload],
) -> _Trial:
    group = queue.adapter.foresee(job, queue.key, queue.parent, priority)
    found = situation.explainer.obstacles(group, group.first)
    if queue.record.is_closed:
        found = [_CLOSED(name=queue.name)]
    # That it has room and still waits is true only of a workload that exists.
    obstacles = [each for each in found if each.is_sure or each.cause.blocks]
    if refusing := next((each for each in obstacles if each.cause.refusal), None):
        cause = replace(
            refusing.cause, text=refusing.cause.refusal, is_pause=False, leaves_line=True
        )
        return _Trial(group, [refusing._replace(cause=cause)], None)
    if any(each.cause.blocks or each.cause.label == UNKNOWN for each in obstacles):
        return _Trial(group, obstacles, None)
    admission_result = situation.explainer.admission_result(group, priority, holders)
    if isinstance(admission_result, Obstacle):
        return _Trial(group, [admission_result], None)
    return _Trial(group, obstacles or found, admission_result)


def _outcome(obstacles: Sequence[Obstacle]) -> FitOutcome:
    causes = [each.cause for each in obstacles]
    if any(each.blocks and not (each.is_pause or each.needs_room) for each in causes):
        return FitOutcome.NEVER
    return FitOutcome.UNKNOWN if any(each.label == UNKNOWN for each in causes) else FitOutcome.WAITS


def _position(
    situation: QueueContext,
    line: StoredPendingQueue,
    group: WorkloadGroup,
    obstacles: Sequence[Obstacle],
) -> int | None:
    order = situation.explainer.order(group.cluster_queue)
    if not order.is_known or any(each.cause.leaves_line for each in obstacles):
        return None
    own = order.rank(group.namespace, group.local_queue, group.first)
    keys = dict(line.queued.values_list("pk", "sort_key"))
    return 1 + sum(
        order.rank(*line.homes[scheduling_hash], keys[pk]) < own
        for pk, scheduling_hash in zip(*line.lineup, strict=True)
    )


def _words(admission_result: AdmissionResult) -> str:
    flavors = admission_result.flavors
    where = f" on the flavor{'s' * (len(flavors) > 1)} {say_all(flavors)}" if flavors else ""
    if not admission_result.preempts:
        return f"There is room for it{where}."
    victims = (
        say_count(len(admission_result.victims), "running job")
        if admission_result.victims
        else "running jobs"
    )
    return f"It would start{where} by evicting {victims}."
