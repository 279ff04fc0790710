"""Asks the scheduler's model about a job, and words the answer with all that it rests on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from django.db.models import Q

from dashboard.domain.edits import BadField
from dashboard.domain.explanations import AdmissionResult, Cause, FitDetails, Obstacle
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import UNKNOWN
from dashboard.domain.quantity import format_time, join_all, pluralize
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import WorkloadGroup
from dashboard.kube.kinds import LIMIT_RANGE, RESOURCE_QUOTA, RUNTIME_CLASS
from dashboard.models import PendingQueue, Queue
from dashboard.models.cluster_state import read_holders
from dashboard.models.nodes import why_unknown
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import QueueContext, competing_queue_keys
from dashboard.queries.fit import questions
from dashboard.queries.fit.unmodelled import may_preempt_pods, unmodelled_constraints
from dashboard.queries.workloads.estimates import PendingWorkload
from dashboard.queries.workloads.explanations import (
    CompetingWorkloads,
    Explanation,
    build_explanation,
    workloads_by_uid,
)
from dashboard.queries.workloads.pending_queues import StoredPendingQueue
from dashboard.schedulers.limit_ranges import NamespaceLimits
from dashboard.schedulers.priority_classes import pod_priorities
from dashboard.schedulers.stalls import obstacles_to_new_job
from dashboard.schedulers.submissions import PodAdmission, Submission, admit_pods

MAX_OTHER_QUEUES = 200
_Holders = Sequence[WorkloadInfo]  # The workloads that hold quota, and so could be preempted.
_CLOSED = Cause(
    "queue-closed",
    "",
    admin="Open the queue {name}.",
    refusal="The queue {name} is closed, and refuses new jobs.",
    blocks=True,
)
# Only the fit check has these causes, since such a job never becomes a workload that shows them.
_REFUSED, _RESOURCE_QUOTA, _SOME_PODS_WAIT = "job-refused", "namespace-quota", "some-pods-wait"
_PASSES_ADMISSION = (
    "Kubernetes accepts the rest of the manifest, and no other webhook changes it. "
    "`kubectl create --dry-run=server` tells."
)
_PLURALS = {
    RESOURCE_QUOTA: "ResourceQuotas",
    LIMIT_RANGE: "LimitRanges",
    RUNTIME_CLASS: "RuntimeClasses",
}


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
    pods: int
    requests: dict[str, Decimal]  # Of all pods.
    priority: int
    outcome: FitOutcome
    verdict: str  # This says what happens once the job is in the queue.
    cause: str | None = None
    # This is what the queue is charged, after the scheduler's own rules. None means unknown.
    counted_requests: dict[str, Decimal] | None = None
    pods_now: int | None = 0  # How many of its pods start at once. None means unknown.
    pods_ever: int | None = None  # How many could run together if nothing else ran.
    placeable_pods: int | None = None  # How many the nodes have room for now, whatever the quota.
    warnings: Sequence[str] = ()  # Why the manifest, as it is written, would not reach the queue.
    notes: Sequence[str] = ()
    assumptions: Sequence[str] = ()
    other_queues: Sequence[Queue] = ()  # The user's other queues that would start it now.
    flavors: Sequence[str] = ()
    victims: CompetingWorkloads | None = None
    resource: str | None = None  # The resource in which the victims' amounts are given.
    position: int | None = None
    explanation: Explanation | None = None

    @property
    def title(self) -> str:
        is_refused = self.cause in (_REFUSED, _CLOSED.label)
        title = "Would be refused" if is_refused else _TITLES[self.outcome]
        if self.outcome != FitOutcome.PREEMPTS and 0 < (self.pods_now or 0) < self.pods:
            title = "Starts in part"
        if self.outcome == FitOutcome.WAITS and self.explanation and self.explanation.is_blocked:
            title = "Waits until someone acts"
        if not self.warnings or self.outcome in (FitOutcome.NEVER, FitOutcome.UNKNOWN):
            return title
        if self.outcome == FitOutcome.WAITS and not self.pods_now:
            return f"{title}, even once corrected"
        return f"{title}, but only once corrected"

    @property
    def room_on_nodes(self) -> str:
        if (count := self.placeable_pods) is None:
            return ""
        if self.pods == 1:
            return f"{'A' if count else 'No'} node has room for it now."
        part = {0: "none", self.pods: "all"}.get(count, f"{count:,}")
        return f"The nodes have room for {part} of them now."

    @property
    def text(self) -> str:
        if not self.warnings:
            return self.verdict
        lead = "As it is written, the job would not reach this queue."
        return " ".join([lead, *self.warnings, "With that corrected:", self.verdict])


class _FitAttempt(NamedTuple):
    group: WorkloadGroup
    obstacles: list[Obstacle]
    admission_result: AdmissionResult | None


def check_fit(access: Access, question: questions.FitQuestion) -> FitAnswer:
    """Tell whether the job would start, preempt, wait or never fit. Raise BadField on bad input."""
    answer = _check_one_cluster(access, question)
    if answer.outcome == FitOutcome.NEVER:
        return answer
    return replace(
        answer, notes=[*answer.notes, *_notes_from_workers(access, question, answer.queue)]
    )


def _notes_from_workers(
    access: Access, question: questions.FitQuestion, queue: Queue
) -> Iterator[str]:
    """Say what the same queue would answer on each visible worker that this one dispatches to."""
    if not queue.installation.setup.dispatch.workers_by_check:
        return
    parents = access.queues().filter(**queue.installation.columns, level=Level.CLUSTER_QUEUE)
    parent = parents.filter(name=queue.parent).first()
    for name, is_connected, _ in parent.workers if parent else ():
        named = access.links.workers_named(queue.cluster, name)
        worker = next((worker for worker in named if access.sees(worker, queue.namespace)), None)
        if is_connected is False:
            yield f"The worker cluster {name} is disconnected."
        elif worker:
            there = replace(question, cluster=worker.name, namespace=queue.namespace)
            stale = " (stale)" if worker.is_stale else ""
            # The worker may lack the queue, or a flavor or priority class that the question names.
            with suppress(BadField):
                answer = _check_one_cluster(access, there)
                yield f"On the worker cluster {worker}{stale}: {answer.title}. {answer.verdict}"


def _check_one_cluster(access: Access, question: questions.FitQuestion) -> FitAnswer:
    manifest = questions.read_manifest(question)
    queue = questions.find_queue(access, question, manifest)
    candidates = _other_queues(access, queue)
    cluster_queues = {row.parent if row.namespace else row.name for row in [queue, *candidates]}
    context = QueueContext(queue.installation, _with_strict_queues(queue, cluster_queues))
    state = context.cluster_state
    job = questions.read_job(access, question, manifest, queue, state)
    priority = questions.read_priority(question, job, queue, state)
    namespace = queue.namespace or question.namespace or (manifest and manifest.metadata.namespace)
    if not (namespace and access.sees(queue.cluster, namespace)):
        namespace = ""  # Nothing in the answer may then depend on that namespace's objects.
    if queue.adapter.counts_created_pods:
        job = job.with_defaults(NamespaceLimits(state, namespace))
    has_limits = any(state.in_namespace(kind, namespace) for kind in (LIMIT_RANGE, RESOURCE_QUOTA))
    if has_limits and not manifest:
        one_container = "Each pod has one container, with limits as its requests."
        job = job._replace(assumptions=[*job.assumptions, one_container])
    elif manifest:
        job = job._replace(assumptions=[*job.assumptions, _PASSES_ADMISSION])
    check = _FitCheck(access, context, job, priority, namespace)
    return replace(
        check.answer(queue),
        warnings=questions.routing_faults(question, manifest, queue, state),
        other_queues=list(filter(check.starts_in, candidates)),
    )


@dataclass(frozen=True)
class _FitCheck:
    """Judges one job by its queue, and by the namespace in which its pods would be created."""

    access: Access
    context: QueueContext
    job: Submission
    priority: questions.JobPriority
    namespace: str  # It is empty if it was not given, or is not the user's.

    def starts_in(self, queue: Queue) -> bool:
        if self.job.refusal:
            return False
        attempt = _try_queue(self.context, queue, self.job, self.priority.value, holders=None)
        if not (result := attempt.admission_result) or result.preempts or result.lack_of_nodes:
            return False
        if self._has_waiting_copies(result) or self._with_stalls([], attempt.group):
            return False
        refusal, room = self._admit_pods(queue)
        return not (refusal or (room.excess and room.now < (result.pods_now or self.job.pod_count)))

    def answer(self, queue: Queue) -> FitAnswer:
        state, job = self.context.cluster_state, self.job
        queue_names = [key.name for key in state.queues if not key.namespace]
        holders = read_holders(queue.installation, Q(cluster_queue__in=queue_names))
        group, obstacles, admission = _try_queue(
            self.context, queue, job, self.priority.value, holders
        )
        details = self.context.explainer.fit_details(group)
        requests, counted = _times(group.resources.requests, job.copies), details.counted_requests
        assumptions = [*job.assumptions, *details.assumptions, *self._assumptions(queue)]
        placeable = details.placeable_pods
        if admission:
            assumptions += admission.assumptions
            placeable = placeable if admission.placeable_pods is None else admission.placeable_pods
        if state.nodes:
            assumptions += unmodelled_constraints(job, holders, state.nodes)
        if missing := why_unknown(queue.installation):
            assumptions.append(missing)
        answer = FitAnswer(
            *(queue, job.pod_count, requests, self.priority.value, FitOutcome.NEVER, job.refusal),
            cause=_REFUSED,
            counted_requests=None if counted is None else _times(counted, job.copies),
            pods_ever=0,
            placeable_pods=placeable,
            notes=list(_notes_on_requests(group)),
            assumptions=list(dict.fromkeys(assumptions)),
        )
        if job.refusal:
            return answer
        obstacles = self._with_stalls([] if admission else obstacles, group)
        if admission and admission.lack_of_nodes and not obstacles:
            judged = self._without_nodes(answer, group, admission, admission.lack_of_nodes, details)
        elif admission and not obstacles:
            judged = self._admitted(answer, admission, details)
        else:
            judged = self._pending(answer, group, obstacles, details)
        if judged.outcome != FitOutcome.NEVER:
            judged = self._within_namespace(judged, refused=answer)
        return replace(judged, verdict=f"{judged.verdict} {_describe_counts(judged)}".strip())

    def _admitted(
        self, answer: FitAnswer, admission: AdmissionResult, details: FitDetails
    ) -> FitAnswer:
        outcome, cause = FitOutcome.PREEMPTS if admission.preempts else FitOutcome.STARTS, None
        if self._has_waiting_copies(admission) and not admission.preempts:
            outcome, cause = FitOutcome.WAITS, _SOME_PODS_WAIT
        pods_now = answer.pods if admission.pods_now is None else admission.pods_now
        pods_ever = answer.pods if details.pods_ever is None else details.pods_ever
        answer = replace(
            answer,
            outcome=outcome,
            verdict=_describe_admission(admission, answer, is_whole=pods_now == answer.pods),
            cause=cause,
            pods_now=pods_now,
            pods_ever=max(pods_now, pods_ever),
            notes=[*answer.notes, *admission.notes],
            flavors=admission.flavors,
        )
        return self._with_victims(answer, admission.victims, details)

    def _without_nodes(
        self,
        answer: FitAnswer,
        group: WorkloadGroup,
        admission: AdmissionResult,
        lack: Obstacle,
        details: FitDetails,
    ) -> FitAnswer:
        """Answer for a job that gets its quota, and then waits for nodes."""
        answer = self._with_victims(answer, admission.victims, details)
        answer = replace(self._pending(answer, group, [lack], details), flavors=admission.flavors)
        if lack.cause.waits_for_capacity and may_preempt_pods(self.context, self.job, admission):
            doubt = "But kube-scheduler may preempt pods of a lower PriorityClass to make room."
            verdict = f"{answer.verdict} {doubt}"
            return replace(answer, outcome=FitOutcome.UNKNOWN, verdict=verdict, pods_now=None)
        placed = admission.pods_now or 0
        if answer.outcome != FitOutcome.WAITS or placed < self._fewest_pods:
            return answer
        return replace(answer, pods_now=placed)

    @property
    def _fewest_pods(self) -> int:
        """Return how many pods the job needs to be of any use."""
        return self.job.min_pods or self.job.pod_count // self.job.copies

    def _pending(
        self,
        answer: FitAnswer,
        group: WorkloadGroup,
        obstacles: Sequence[Obstacle],
        details: FitDetails,
    ) -> FitAnswer:
        obstacles = [obstacle.for_new_job() for obstacle in obstacles]
        context, cause = self.context, obstacles[0].cause
        pending_queue = StoredPendingQueue(context.installation, group.cluster_queue)
        pending = PendingWorkload(group, answer.priority, context.now, pending_queue, obstacles)
        if (outcome := _outcome_of_obstacles(obstacles)) != FitOutcome.NEVER:
            pending = pending._replace(position=_position(context, pending))
        doubts = [obstacle.text for obstacle in obstacles if obstacle.cause.label == UNKNOWN]
        explanation = build_explanation(self.access, context, pending)
        verdict = doubts[0] if outcome == FitOutcome.UNKNOWN else explanation.text
        pods_ever = answer.pods if details.pods_ever is None else details.pods_ever
        may_go_first = cause.waits_for_capacity and not cause.blocks
        if outcome == FitOutcome.WAITS and may_go_first and self.priority.doubt:
            outcome = FitOutcome.UNKNOWN
            verdict += " It may go first or preempt, since its priority is unknown."
        # A job that then waits for an admission check may have preempted others for its quota.
        if isinstance(uids := obstacles[0].facts.get("victim_uids"), list):
            answer = self._with_victims(answer, uids, details)
        return replace(
            answer,
            outcome=outcome,
            verdict=verdict,
            cause=None if cause.label == UNKNOWN else cause.label,
            pods_now=None if outcome == FitOutcome.UNKNOWN else 0,
            pods_ever={FitOutcome.NEVER: 0, FitOutcome.WAITS: pods_ever}.get(outcome),
            position=pending.position,
            explanation=explanation,
        )

    def _with_victims(
        self, answer: FitAnswer, uids: Sequence[str], details: FitDetails
    ) -> FitAnswer:
        bottleneck = details.bottleneck
        victims = workloads_by_uid(self.access, self.context, uids, bottleneck) if uids else None
        resource = bottleneck.resource if bottleneck else None
        return replace(answer, victims=victims, resource=resource)

    def _within_namespace(self, answer: FitAnswer, refused: FitAnswer) -> FitAnswer:
        """Correct the queue's answer for pods that the namespace would not let be created."""
        refusal, room = self._admit_pods(answer.queue)
        if refusal:
            return replace(refused, verdict=refusal)
        if not room.excess:
            return answer
        needed = self._fewest_pods
        if room.ever < min(needed, sum(pods.size for pods in self.job.pods)):
            return replace(refused, verdict=room.excess.text, cause=_RESOURCE_QUOTA)
        answer = replace(answer, pods_ever=answer.pods_ever and min(answer.pods_ever, room.ever))
        # The pods of the jobs that it preempts may be what fills the namespace's quota.
        if room.now >= (answer.pods_now or 0) or answer.outcome == FitOutcome.PREEMPTS:
            return replace(answer, notes=[*answer.notes, room.excess.text])
        return replace(
            answer,
            outcome=FitOutcome.WAITS,
            verdict=room.excess.text,
            cause=_RESOURCE_QUOTA,
            pods_now=room.now if room.now >= needed else 0,
        )

    def _with_stalls(self, obstacles: Sequence[Obstacle], group: WorkloadGroup) -> list[Obstacle]:
        installation = self.context.installation
        sees = partial(self.access.sees, installation.cluster)
        return obstacles_to_new_job(obstacles, group, installation.setup.stalls, sees)

    def _admit_pods(self, queue: Queue) -> PodAdmission:
        return admit_pods(self.context.cluster_state, queue.namespace or self.namespace, self.job)

    def _has_waiting_copies(self, admission: AdmissionResult) -> bool:
        pods_now = admission.pods_now
        return self.job.copies > 1 and pods_now is not None and pods_now < self.job.pod_count

    def _assumptions(self, queue: Queue) -> Iterator[str]:
        """Yield what the answer takes for granted, beyond the job's kind and the scheduler."""
        state, cluster = self.context.cluster_state, queue.cluster
        if self.priority.doubt:
            yield self.priority.doubt
        elif self.priority.value == 0 and pod_priorities(state) is None:
            yield "PriorityClasses were not read, so none is taken to be the global default."
        kinds = [RESOURCE_QUOTA]
        if queue.adapter.counts_created_pods:  # Kueue's model lists these kinds by itself.
            kinds.append(LIMIT_RANGE)
            if any(pods.pod.runtime_class for pods in self.job.pods):
                kinds.append(RUNTIME_CLASS)
        if not self.namespace:
            yield "No LimitRange or ResourceQuota limits it. Name one of your namespaces to check."
        elif unread := [_PLURALS[kind] for kind in kinds if kind in state.outdated]:
            yield f"{join_all(unread)} were not read, so none is taken to apply to its pods."
        if cluster.polled_at and (cluster.is_stale or cluster.is_dump):
            yield f"The cluster is still as it was at {format_time(cluster.polled_at)}."


def _times(requests: Mapping[str, Decimal], copies: int) -> dict[str, Decimal]:
    return {name: amount * copies for name, amount in requests.items()}


def _notes_on_requests(group: WorkloadGroup) -> Iterator[str]:
    if not any(group.resources.requests.values()):
        yield "It asks for no resources at all."
    pod_memory = (pod_set.per_pod_requests.get("memory", 0) for pod_set in group.resources.pod_sets)
    if any(0 < amount < 2**20 for amount in pod_memory):
        yield "A pod asks for less than 1 MiB of memory. Is a unit such as Gi missing?"


def _with_strict_queues(queue: Queue, names: set[str]) -> set[str]:
    """Add to `names` each competing cluster queue whose head workload can keep quota from a job."""
    keys = [QueueKey(Level.CLUSTER_QUEUE, name) for name in names]
    competing = [key.name for key in competing_queue_keys(queue.installation, keys) or ()]
    rows = PendingQueue.objects.filter(**queue.installation.columns, name__in=competing)
    records = rows.values_list("name", "record")
    return names | {name for name, record in records if record.order.head}


def _other_queues(access: Access, queue: Queue) -> list[Queue]:
    """Return the user's other queues or, if they see all queues, those of the job's namespace."""
    queues = questions.submittable_queues(access).filter(**queue.installation.columns)
    queues = queues.exclude(pk=queue.pk)
    if access.sees_all(queue.cluster):
        queues = queues.filter(namespace=queue.namespace)
    return list(queues[:MAX_OTHER_QUEUES])


def _try_queue(
    context: QueueContext, queue: Queue, job: Submission, priority: int, holders: _Holders | None
) -> _FitAttempt:
    """Ask the scheduler's model whether this queue would admit the job, or what is in the way."""
    group = queue.adapter.workload_for(job, queue.key, queue.parent, priority)
    possible = context.explainer.obstacles(group, group.sort_key)
    if queue.record.is_closed:
        possible = [_closed(context, queue)]
    # Drop mere guesses at why a workload that fits still waits: this job does not exist yet.
    obstacles = [obstacle for obstacle in possible if obstacle.is_sure or obstacle.cause.blocks]
    if refused := next((obstacle for obstacle in obstacles if obstacle.cause.refusal), None):
        # Even a close that is due to end refuses the job, which then does not wait for that.
        cause = replace(refused.cause, text=refused.cause.refusal, blocks=True)
        cause = replace(cause, is_pause=False, has_no_position=True)
        return _FitAttempt(group, [refused._replace(cause=cause)], None)
    if any(obstacle.cause.blocks or obstacle.cause.label == UNKNOWN for obstacle in obstacles):
        return _FitAttempt(group, obstacles, None)
    workload = WorkloadInfo("", group, group.sort_key, priority, context.now, None, None, False)
    admission_result = context.explainer.admission_result(workload, holders)
    if isinstance(admission_result, Obstacle):
        return _FitAttempt(group, [admission_result], None)
    return _FitAttempt(group, obstacles or possible, admission_result)


def _closed(context: QueueContext, queue: Queue) -> Obstacle:
    obstacle = _CLOSED(name=queue.name)
    for change in context.cluster_state.setup.due_changes:
        if change.opens and change.queue == queue.key:
            return obstacle.ending(change.time)
    return obstacle


def _outcome_of_obstacles(obstacles: Sequence[Obstacle]) -> FitOutcome:
    """Return NEVER if an obstacle blocks the job and is neither a pause nor lack of capacity."""
    causes = [obstacle.cause for obstacle in obstacles]
    if any(cause.blocks and not (cause.is_pause or cause.waits_for_capacity) for cause in causes):
        return FitOutcome.NEVER
    is_unknown = any(cause.label == UNKNOWN for cause in causes)
    return FitOutcome.UNKNOWN if is_unknown else FitOutcome.WAITS


def _position(context: QueueContext, pending: PendingWorkload) -> int | None:
    """Return the position that the job would get among the pending workloads, if that is known."""
    group, queue, obstacles = pending.group, pending.queue, pending.obstacles
    order = context.explainer.order(group.cluster_queue)
    if not order.is_known or any(obstacle.cause.has_no_position for obstacle in obstacles):
        return None
    job_rank = order.rank(group.namespace, group.local_queue, group.sort_key)
    sort_keys = dict(queue.queued.values_list("pk", "sort_key"))
    return 1 + sum(
        order.rank(*queue.local_queues[scheduling_hash], sort_keys[pk]) < job_rank
        for pk, scheduling_hash in zip(*queue.ordered, strict=True)
    )


def _describe_admission(admission: AdmissionResult, answer: FitAnswer, is_whole: bool) -> str:
    flavors, victims = admission.flavors, admission.victims
    noun = "flavors" if len(flavors) > 1 else "flavor"
    where = f" on the {noun} {join_all(flavors)}" if flavors else ""
    if not admission.preempts:
        what = "it" if is_whole else "only a part of it"
        if answer.placeable_pods is None:
            return f"There is quota for {what}{where}. Whether a node has room is not known."
        return f"There is room for {what}{where}."
    evicted = pluralize(len(victims), "running job") if victims else "running jobs"
    return f"It would start{where} by evicting {evicted}."


def _describe_counts(answer: FitAnswer) -> str:
    """Say how many pods start now and how many ever can, unless that is all of them or none."""
    pods, now, ever = answer.pods, answer.pods_now, answer.pods_ever
    sentences = []
    if now and now < pods:
        sentences.append(f"{now:,} of its {pods:,} pods {'starts' if now == 1 else 'start'} now.")
    if ever and ever < pods:
        sentences.append(f"At most {ever:,} of the {pods:,} can ever run at the same time.")
    elif sentences and ever:
        sentences.append(f"All {pods:,} can run once there is room.")
    return " ".join(sentences)
