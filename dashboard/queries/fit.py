"""Tells what would become of a job if it were submitted now, from what is stored."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from difflib import get_close_matches
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from django.db.models import Q, QuerySet
from msgspec import json

from dashboard.domain.edits import BadField
from dashboard.domain.explanations import AdmissionResult, Cause, Obstacle
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import UNKNOWN
from dashboard.domain.placement import Placement, Toleration
from dashboard.domain.quantity import join_all, pluralize
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.workloads import WorkloadGroup, WorkloadResources
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.models import PendingQueue, Queue, SupportObject
from dashboard.models.cluster_state import read_holders
from dashboard.queries.access import Access, any_of
from dashboard.queries.cluster_state import QueueContext, competing_queue_keys
from dashboard.queries.workloads.estimates import PendingWorkload
from dashboard.queries.workloads.explanations import (
    CompetingWorkloads,
    Explanation,
    build_explanation,
    workloads_by_uid,
)
from dashboard.queries.workloads.pending_queues import StoredPendingQueue
from dashboard.schedulers import manifests
from dashboard.schedulers.manifests import KINDS, JobManifest, Submission
from dashboard.schedulers.registry import SCHEDULERS

MAX_MANIFEST_BYTES = 256 * 1024
MAX_BODY_BYTES = 4 * MAX_MANIFEST_BYTES  # With every byte escaped, and the other fields.
MAX_RESOURCES = 100
MAX_PODS = 1_000_000
TOO_LARGE = f"It is larger than the limit of {MAX_MANIFEST_BYTES >> 10} KiB. Paste one job."
MAX_OTHER_QUEUES = 200
_Holders = Sequence[WorkloadInfo]  # The workloads that hold quota, and so could be preempted.
_CLOSED = Cause(
    "queue-closed",
    "",
    admin="Open the queue {name}.",
    refusal="The queue {name} is closed, and refuses new jobs.",
    blocks=True,
)


@dataclass(frozen=True)
class FitQuestion:
    """Describes the job to check. A field that is given here overrides the manifest."""

    cluster: str = ""
    scheduler: str = ""
    namespace: str = ""
    queue: str = ""
    priority: str = ""
    requests: Mapping[str, str] = field(default_factory=dict)  # Of one pod.
    pods: int | None = None
    flavor: str = ""
    manifest: str = ""


def submittable_queues(access: Access) -> QuerySet[Queue]:
    """Return the queues that the user can submit a job to."""
    levels = {name: adapter.named_levels[0] for name, adapter in SCHEDULERS.items()}
    named = any_of(Q(scheduler=name, level=level) for name, level in levels.items())
    return access.queues().filter(named).order_by("cluster__name", "namespace", "name")


def priority_classes(access: Access) -> list[str]:
    """Return the priority classes of all the user's clusters. Kubernetes lets anyone use any."""
    in_clusters = SupportObject.objects.filter(cluster__in=access.visible_clusters)
    rows = in_clusters.filter(kind__endswith="PriorityClass")
    return sorted(set(rows.exclude(name__startswith="system-").values_list("name", flat=True)))


def _read_question(access: Access, question: FitQuestion) -> tuple[Queue, Submission]:
    """Return the queue and the job, from the manifest or else from the fields. Raise BadField."""
    if question.manifest.strip():
        if question.requests or question.pods or question.flavor:
            problem = "Give either a manifest, or what its pods ask for. Not both."
            raise BadField("manifest", problem)
        manifest = _parse_manifest(question.manifest)
        queue = _find_queue(access, question, manifest)
        try:
            return queue, queue.adapter.read_job(manifest)
        except ValueError as error:
            raise BadField("manifest", f"{str(error).rstrip('.')}.") from error
    queue = _find_queue(access, question, None)
    if not 0 < len(question.requests) <= MAX_RESOURCES:
        raise BadField("requests", f"Give from 1 to {MAX_RESOURCES} resources, or a manifest.")
    requests = {name: read_amount(name, text) for name, text in question.requests.items()}
    flavor = question.flavor
    placement = _flavor_placement(access, queue, flavor) if flavor else Placement()
    pod_set = manifests.make_pod_set("main", question.pods or 1, requests, placement=placement)
    return queue, Submission((pod_set,))


def read_amount(resource: str, quantity: str) -> Decimal:
    try:
        return manifests.parse_request(resource, quantity)
    except ValueError as error:
        raise BadField("requests", str(error)) from error


def _read_priority(given: str, classes: Mapping[str, int], field_name: str) -> int:
    """Return the value of a priority class, or the given 32-bit number."""
    if given in classes:
        return classes[given]
    if re.fullmatch(r"[-+]?[0-9]{1,10}", given) and -(2**31) <= int(given) < 2**31:
        return int(given)
    hint = "".join(f" Did you mean {name}?" for name in get_close_matches(given, classes, n=1))
    problem = f"No priority class {given[:60]!r} is known here.{hint}"
    raise BadField(field_name, f"{problem} Give a class or a whole number as the priority.")


def _parse_manifest(text: str) -> JobManifest:
    """Return the one job in pasted YAML or JSON. Raise BadField with the cause otherwise."""
    if len(text.encode(errors="replace")) > MAX_MANIFEST_BYTES:
        raise BadField("manifest", TOO_LARGE)
    # Text from a chat or a web page may have a BOM, non-breaking spaces and code fences.
    lines = text.removeprefix("\ufeff").replace("\xa0", " ").splitlines()
    text = "\n".join("" if line.strip().startswith("```") else line for line in lines)
    try:
        parsed = parse_documents(text, is_json=text.lstrip().startswith("{"))
        documents = [document.content for document in parsed if document.content is not None]
        json.encode(documents)  # This raises for characters and numbers that JSON cannot hold.
        jobs = [job for job in map(manifests.read_manifest, documents) if job]
    except DumpError as error:
        has_tabs = any(line.lstrip(" ").startswith("\t") for line in lines)
        hint = " YAML is indented with spaces, not tabs." if has_tabs else ""
        problem, _, _advice_for_dumps = str(error).partition(": put a line")
        raise BadField("manifest", f"The manifest {problem}.{hint}") from error
    except (UnicodeError, OverflowError) as error:
        raise BadField("manifest", "It has a character or a number that is not valid.") from error
    except ValueError as error:
        raise BadField("manifest", str(error)) from error
    if len(jobs) > 1:
        raise BadField("manifest", f"It holds {len(jobs)} jobs. Paste one.")
    if not jobs:
        kinds = (f"{document['kind']} ({document['apiVersion']})" for document in documents[:3])
        raise BadField("manifest", f"It holds {', '.join(kinds) or 'nothing'}, and no {KINDS}.")
    return jobs[0]


def _find_queue(access: Access, question: FitQuestion, manifest: JobManifest | None) -> Queue:
    """Find the job's queue. A hidden queue gets the same answer as one that does not exist."""
    namespace = question.namespace or (manifest and manifest.metadata.namespace) or ""
    queue_names = {
        name: question.queue or (adapter.queue_named_by(manifest) if manifest else "")
        for name, adapter in SCHEDULERS.items()
        if question.scheduler in ("", name)
    }
    if not any(queue_names.values()):
        hint = " The manifest names none." if manifest else ""
        raise BadField("queue", f"Choose a queue.{hint}")
    wanted = any_of(Q(scheduler=scheduler, name=name) for scheduler, name in queue_names.items())
    queues = submittable_queues(access).filter(wanted)
    if namespace:
        queues = queues.filter(namespace__in=(namespace, ""))
    if question.cluster:
        queues = queues.filter(cluster__name=question.cluster)
    match list(queues[:2]):
        case [queue]:
            return queue
        case []:
            where = f" in the namespace {namespace}" if namespace else ""
            raise BadField("queue", f"You have no queue “{max(queue_names.values())}”{where}.")
    problem = "Several queues have that name. Choose one by its cluster and namespace."
    raise BadField("queue", problem)


def _flavor_placement(access: Access, queue: Queue, name: str) -> Placement:
    """Return the node selector and tolerations that put a job on the named flavor."""
    flavor = access.flavors().filter(**queue.installation.columns, name=name).first()
    if flavor is None:
        raise BadField("flavor", f"None of your queues there has a flavor “{name}”.")
    taints = flavor.record.taints
    tolerations = (Toleration(taint.key, "Equal", taint.value, taint.effect) for taint in taints)
    return Placement(flavor.record.node_labels, tolerations=tuple(tolerations))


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
    other_queues: Sequence[Queue]  # The user's other queues that would start it now.
    flavors: Sequence[str] = ()
    victims: CompetingWorkloads | None = None
    resource: str | None = None  # The resource in which the victims' amounts are given.
    position: int | None = None
    explanation: Explanation | None = None

    @property
    def title(self) -> str:
        return _TITLES[self.outcome]

    @property
    def cause(self) -> str | None:
        label = self.explanation.obstacles[0].cause.label if self.explanation else UNKNOWN
        return None if label == UNKNOWN else label


class _FitAttempt(NamedTuple):
    group: WorkloadGroup
    obstacles: list[Obstacle]
    admission_result: AdmissionResult | None


def check_fit(access: Access, question: FitQuestion) -> FitAnswer:
    """Tell whether the job would start, preempt, wait or never fit. Raise BadField on bad input."""
    queue, job = _read_question(access, question)
    candidates = _other_queues(access, queue)
    cluster_queues = {row.parent if row.namespace else row.name for row in [queue, *candidates]}
    context = QueueContext(queue.installation, _with_strict_queues(queue, cluster_queues))
    classes = queue.adapter.priority_classes(context.cluster_state)
    field_name = "priority" if question.priority else "manifest"
    priority = _read_priority(question.priority or job.priority, classes, field_name)
    queue_names = [key.name for key in context.cluster_state.queues if not key.namespace]
    holders = read_holders(queue.installation, Q(cluster_queue__in=queue_names))
    group, obstacles, admission = _try_queue(context, queue, job, priority, holders)
    alternatives = []
    for candidate in candidates:
        result = _try_queue(context, candidate, job, priority, holders=None).admission_result
        if result and not result.preempts:
            alternatives.append(candidate)
    notes = []
    if not any(group.resources.requests.values()):
        notes.append("It asks for no resources at all.")
    pod_memory = (pod_set.per_pod_requests.get("memory", 0) for pod_set in group.resources.pod_sets)
    if any(0 < amount < 2**20 for amount in pod_memory):
        notes.append("A pod asks for less than 1 MiB of memory. Is a unit such as Gi missing?")
    answer = partial(FitAnswer, queue, group.resources, priority, other_queues=alternatives)
    if admission:
        bottleneck = context.explainer.fit_details(group).bottleneck
        uids = admission.victims
        return answer(
            outcome=FitOutcome.PREEMPTS if admission.preempts else FitOutcome.STARTS,
            text=_describe_admission(admission),
            notes=[*notes, *admission.notes],
            flavors=admission.flavors,
            victims=workloads_by_uid(access, context, uids, bottleneck) if uids else None,
            resource=bottleneck.resource if bottleneck else None,
        )
    pending_queue = StoredPendingQueue(queue.installation, group.cluster_queue)
    pending = PendingWorkload(group, priority, context.now, pending_queue, obstacles)
    if (outcome := _outcome_of_obstacles(obstacles)) != FitOutcome.NEVER:
        pending = pending._replace(position=_position(context, pending))
    explanation = build_explanation(access, context, pending)
    doubts = [obstacle.text for obstacle in obstacles if obstacle.cause.label == UNKNOWN]
    text = doubts[0] if outcome == FitOutcome.UNKNOWN else explanation.text
    return answer(outcome, text, notes, position=pending.position, explanation=explanation)


def _with_strict_queues(queue: Queue, names: set[str]) -> set[str]:
    """Add to `names` each competing cluster queue whose head workload can keep quota from a job."""
    keys = [QueueKey(Level.CLUSTER_QUEUE, name) for name in names]
    competing = [key.name for key in competing_queue_keys(queue.installation, keys) or ()]
    rows = PendingQueue.objects.filter(**queue.installation.columns, name__in=competing)
    records = rows.values_list("name", "record")
    return names | {name for name, record in records if record.order.head}


def _other_queues(access: Access, queue: Queue) -> list[Queue]:
    """Return the user's other queues or, if they see all queues, those of the job's namespace."""
    queues = submittable_queues(access).filter(**queue.installation.columns).exclude(pk=queue.pk)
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
        possible = [_CLOSED(name=queue.name)]
    # Drop mere guesses at why a workload that fits still waits: this job does not exist yet.
    obstacles = [obstacle for obstacle in possible if obstacle.is_sure or obstacle.cause.blocks]
    if refused := next((obstacle for obstacle in obstacles if obstacle.cause.refusal), None):
        refusal = refused.cause.refusal
        cause = replace(refused.cause, text=refusal, is_pause=False, has_no_position=True)
        return _FitAttempt(group, [refused._replace(cause=cause)], None)
    if any(obstacle.cause.blocks or obstacle.cause.label == UNKNOWN for obstacle in obstacles):
        return _FitAttempt(group, obstacles, None)
    workload = WorkloadInfo("", group, group.sort_key, priority, context.now, None, None, False)
    admission_result = context.explainer.admission_result(workload, holders)
    if isinstance(admission_result, Obstacle):
        return _FitAttempt(group, [admission_result], None)
    return _FitAttempt(group, obstacles or possible, admission_result)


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


def _describe_admission(admission: AdmissionResult) -> str:
    flavors, victims = admission.flavors, admission.victims
    noun = "flavors" if len(flavors) > 1 else "flavor"
    where = f" on the {noun} {join_all(flavors)}" if flavors else ""
    if not admission.preempts:
        return f"There is room for it{where}."
    evicted = pluralize(len(victims), "running job") if victims else "running jobs"
    return f"It would start{where} by evicting {evicted}."
