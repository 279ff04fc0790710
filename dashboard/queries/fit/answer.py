"""What would become of a job if it were submitted now. It reads only what is stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from dashboard.domain.explanations import Cause, Holder, Obstacle, Prospect
from dashboard.domain.lines import UNKNOWN
from dashboard.domain.queues import Holding
from dashboard.domain.units import say_all, say_count
from dashboard.domain.workloads import HOLDING_STATES, STOPPING, Claim, WorkloadGroup
from dashboard.models import Queue
from dashboard.queries.access import Access
from dashboard.queries.fit.question import Question, entrances, read_priority, read_question
from dashboard.queries.inventory import Situation
from dashboard.queries.workloads import rivals
from dashboard.queries.workloads.estimates import Waiter
from dashboard.queries.workloads.explanations import Explanation, describe
from dashboard.queries.workloads.lines import StoredLine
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


class Outcome(StrEnum):
    STARTS = "starts"
    PREEMPTS = "preempts"
    WAITS = "waits"
    NEVER = "never"
    UNKNOWN = "unknown"


_TITLES = {
    Outcome.STARTS: "Starts now",
    Outcome.PREEMPTS: "Would preempt",
    Outcome.WAITS: "Waits",
    Outcome.NEVER: "Can never fit",
    Outcome.UNKNOWN: "Cannot tell",
}


@dataclass(frozen=True)
class Answer:
    queue: Queue
    claim: Claim
    priority: int
    outcome: Outcome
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
    prospect: Prospect | None


def check_fit(access: Access, question: Question) -> Answer:
    """Raises BadField."""
    queue, job = read_question(access, question)
    others = _others(access, queue)
    situation = Situation(queue.installation, set(map(_line_of, [queue, *others])))
    priority = read_priority(
        question.priority or job.priority,
        queue.adapter.priority_classes(situation.inventory),
        "priority" if question.priority else "manifest",
    )
    group, obstacles, prospect = _try(situation, queue, job, priority, list(_holders(situation)))
    trials = ((each, _try(situation, each, job, priority, ()).prospect) for each in others)
    willing = [each for each, found in trials if found and not found.preempts]
    notes = list(_doubts(group.claim))
    asked = queue, group.claim, priority
    if prospect:
        contest = situation.examiner.survey(group).contest
        victims = (
            rivals.among(access, situation, prospect.victims, contest) if prospect.victims else None
        )
        return Answer(
            *asked,
            Outcome.PREEMPTS if prospect.preempts else Outcome.STARTS,
            _words(prospect),
            [*notes, *prospect.notes],
            willing,
            prospect.flavors,
            victims,
            contest.resource if contest else None,
        )
    line = StoredLine(queue.installation, group.cluster_queue)
    outcome = _outcome(obstacles)
    position = None if outcome == Outcome.NEVER else _position(situation, line, group, obstacles)
    waiter = Waiter(group, priority, situation.now)
    explanation = describe(access, situation, line, waiter, obstacles, position)
    unknown = [each.text for each in obstacles if each.cause.label == UNKNOWN]
    return Answer(
        *asked,
        outcome,
        unknown[0] if outcome == Outcome.UNKNOWN else explanation.text,
        notes,
        willing,
        position=position,
        explanation=explanation,
    )


def _doubts(claim: Claim) -> Iterator[str]:
    if not any(claim.requests.values()):
        yield "It asks for no resources at all."
    if any(0 < each.each.get("memory", 0) < 2**20 for each in claim.pod_sets):
        yield "A pod asks for less than 1 MiB of memory. Is a unit such as Gi missing?"


def _line_of(queue: Queue) -> str:
    return queue.parent if queue.namespace else queue.name


def _others(access: Access, queue: Queue) -> list[Queue]:
    """For someone who sees every queue, theirs are those of the job's namespace."""
    found = entrances(access).filter(**queue.installation.columns).exclude(pk=queue.pk)
    if access.sees_all(queue.cluster):
        found = found.filter(namespace=queue.namespace)
    return list(found[:MOST_OTHER_QUEUES])


def _holders(situation: Situation) -> Iterator[Holder]:
    names = [key.name for key in situation.inventory.queues if not key.namespace]
    rows = situation.workloads.filter(cluster_queue__in=names, state__in=HOLDING_STATES)
    fields = ("uid", "cluster_queue", "priority", "reserved_at", "claim", "progress")
    for uid, queue, priority, since, claim, progress in rows.values_list(*fields):
        least = tuple(Holding(None, *each) for each in (claim.minimum or {}).items())
        yield Holder(
            uid, queue, priority or 0, since, claim.held or least, progress.detail == STOPPING
        )


def _try(
    situation: Situation, queue: Queue, job: Submission, priority: int, holders: Sequence[Holder]
) -> _Trial:
    group = queue.adapter.foresee(job, queue.key, queue.parent, priority)
    found = situation.examiner.obstacles(group, group.first)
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
    prospect = situation.examiner.prospect(group, priority, holders)
    if isinstance(prospect, Obstacle):
        return _Trial(group, [prospect], None)
    return _Trial(group, obstacles or found, prospect)


def _outcome(obstacles: Sequence[Obstacle]) -> Outcome:
    causes = [each.cause for each in obstacles]
    if any(each.blocks and not (each.is_pause or each.needs_room) for each in causes):
        return Outcome.NEVER
    return Outcome.UNKNOWN if any(each.label == UNKNOWN for each in causes) else Outcome.WAITS


def _position(
    situation: Situation, line: StoredLine, group: WorkloadGroup, obstacles: Sequence[Obstacle]
) -> int | None:
    order = situation.examiner.order(group.cluster_queue)
    if not order.is_known or any(each.cause.leaves_line for each in obstacles):
        return None
    own = order.rank(group.namespace, group.local_queue, group.first)
    keys = dict(line.queued.values_list("pk", "line_key"))
    return 1 + sum(
        order.rank(*line.homes[shape], keys[pk]) < own
        for pk, shape in zip(*line.lineup, strict=True)
    )


def _words(prospect: Prospect) -> str:
    flavors = prospect.flavors
    where = f" on the flavor{'s' * (len(flavors) > 1)} {say_all(flavors)}" if flavors else ""
    if not prospect.preempts:
        return f"There is room for it{where}."
    victims = (
        say_count(len(prospect.victims), "running job") if prospect.victims else "running jobs"
    )
    return f"It would start{where} by evicting {victims}."
