"""Tells what would become of a job if it were submitted now, from what is stored."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from difflib import get_close_matches
from enum import StrEnum
from typing import NamedTuple

from django.db.models import Q, QuerySet
from msgspec import json

from dashboard.domain.edits import BadField
from dashboard.domain.explanations import AdmissionResult, Cause, Obstacle
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import UNKNOWN
from dashboard.domain.placement import Placement, Toleration
from dashboard.domain.quantity import say_all, say_count
from dashboard.domain.workloads import WorkloadGroup, WorkloadResources
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.models import Queue, SupportObject
from dashboard.models.cluster_state import read_holders
from dashboard.queries.access import Access
from dashboard.queries.cluster_state import QueueContext
from dashboard.queries.workloads import competing
from dashboard.queries.workloads.competing import CompetingWorkloads
from dashboard.queries.workloads.estimates import PendingWorkload
from dashboard.queries.workloads.explanations import Explanation, build_explanation
from dashboard.queries.workloads.pending_queues import StoredPendingQueue
from dashboard.schedulers.manifests import (
    KINDS,
    JobManifest,
    Submission,
    pod_set_of,
    read_manifest,
    request_of,
)
from dashboard.schedulers.registry import SCHEDULERS

MOST_MANIFEST_BYTES = 256 * 1024
MOST_BODY_BYTES = 4 * MOST_MANIFEST_BYTES  # With every byte escaped, and the other fields.
MAX_RESOURCES = 100
MOST_PODS = 1_000_000
TOO_LARGE = f"It is larger than the limit of {MOST_MANIFEST_BYTES >> 10} KiB. Paste one job."
MAX_OTHER_QUEUES = 200
_CLOSED = Cause(
    "queue-closed",
    "",
    admin="Open the queue {name}.",
    refusal="The queue {name} is closed, and refuses new jobs.",
    blocks=True,
)


@dataclass(frozen=True)
class FitQuestion:
    """What is given here goes before what the manifest says."""

    cluster: str = ""
    scheduler: str = ""
    namespace: str = ""
    queue: str = ""
    priority: str = ""
    requests: Mapping[str, str] = field(default_factory=dict)  # Of one pod.
    pods: int | None = None
    flavor: str = ""
    manifest: str = ""


def entrances(access: Access) -> QuerySet[Queue]:
    """The queues that a job can name."""
    named = Q()
    for name, adapter in SCHEDULERS.items():
        named |= Q(scheduler=name, level=adapter.named_levels[0])
    return access.queues().filter(named).order_by("cluster__name", "namespace", "name")


def priority_classes(access: Access) -> list[str]:
    """Of all the user's clusters. Kubernetes lets everyone use any."""
    rows = SupportObject.objects.filter(
        cluster__in=access.visible_clusters, kind__endswith="PriorityClass"
    )
    return sorted(set(rows.exclude(name__startswith="system-").values_list("name", flat=True)))


def read_question(access: Access, question: FitQuestion) -> tuple[Queue, Submission]:
    if question.manifest.strip():
        if question.requests or question.pods or question.flavor:
            raise BadField(
                "manifest", "Give either a manifest, or what its pods ask for. Not both."
            )
        manifest = _manifest(question.manifest)
        queue = _queue(access, question, manifest)
        return queue, _read_job(queue.scheduler, manifest)
    queue = _queue(access, question, None)
    if not 0 < len(question.requests) <= MAX_RESOURCES:
        raise BadField("requests", f"Give from 1 to {MAX_RESOURCES} resources, or a manifest.")
    requests = {name: read_amount(name, each) for name, each in question.requests.items()}
    placement = _placement(access, queue, question.flavor) if question.flavor else Placement()
    return queue, Submission(
        (pod_set_of("main", question.pods or 1, requests, placement=placement),)
    )


def read_amount(resource: str, quantity: str) -> Decimal:
    try:
        return request_of(resource, quantity)
    except ValueError as error:
        raise BadField("requests", str(error)) from error


def read_priority(given: str, classes: Mapping[str, int], field_name: str) -> int:
    if given in classes:
        return classes[given]
    if re.fullmatch(r"[-+]?[0-9]{1,10}", given) and -(2**31) <= int(given) < 2**31:
        return int(given)
    near = "".join(f" Did you mean {name}?" for name in get_close_matches(given, classes, n=1))
    raise BadField(
        field_name,
        f"No priority class {given[:60]!r} is known here.{near} Give a class or a whole number "
        "as the priority.",
    )


def _manifest(text: str) -> JobManifest:
    if len(text.encode(errors="replace")) > MOST_MANIFEST_BYTES:
        raise BadField("manifest", TOO_LARGE)
    # As it comes from a chat or a web page.
    lines = text.removeprefix("\ufeff").replace("\xa0", " ").splitlines()
    text = "\n".join("" if line.strip().startswith("```") else line for line in lines)
    try:
        parsed = parse_documents(text, is_json=text.lstrip().startswith("{"))
        documents = [each.content for each in parsed if each.content is not None]
        json.encode(documents)
        jobs = [job for job in map(read_manifest, documents) if job]
    except DumpError as error:
        has_tabs = any(line.lstrip(" ").startswith("\t") for line in lines)
        hint = " YAML is indented with spaces, not tabs." * has_tabs
        words = str(error).partition(": put a line")[0]
        raise BadField("manifest", f"The manifest {words}.{hint}") from error
    except (UnicodeError, OverflowError) as error:
        raise BadField("manifest", "It has a character or a number that is not valid.") from error
    except ValueError as error:
        raise BadField("manifest", str(error)) from error
    if len(jobs) > 1:
        raise BadField("manifest", f"It holds {len(jobs)} jobs. Paste one.")
    if not jobs:
        kinds = (f"{each['kind']} ({each['apiVersion']})" for each in documents[:3])
        raise BadField("manifest", f"It holds {', '.join(kinds) or 'nothing'}, and no {KINDS}.")
    return jobs[0]


def _read_job(scheduler: str, manifest: JobManifest) -> Submission:
    try:
        return SCHEDULERS[scheduler].read_job(manifest)
    except ValueError as error:
        raise BadField("manifest", f"{str(error).rstrip('.')}.") from error


def _queue(access: Access, question: FitQuestion, manifest: JobManifest | None) -> Queue:
    """One that the user may not see gets the same answer as one that does not exist."""
    namespace = question.namespace or (manifest and manifest.metadata.namespace) or ""
    names = {
        name: question.queue or (adapter.queue_named_by(manifest) if manifest else "")
        for name, adapter in SCHEDULERS.items()
        if question.scheduler in ("", name)
    }
    if not any(names.values()):
        raise BadField("queue", "Choose a queue." + " The manifest names none." * bool(manifest))
    wanted = Q(pk__in=[])
    for scheduler, name in names.items():
        wanted |= Q(scheduler=scheduler, name=name)
    found = entrances(access).filter(wanted)
    if namespace:
        found = found.filter(namespace__in=(namespace, ""))
    if question.cluster:
        found = found.filter(cluster__name=question.cluster)
    match list(found[:2]):
        case [queue]:
            return queue
        case []:
            where = f" in the namespace {namespace}" if namespace else ""
            raise BadField("queue", f"You have no queue “{max(names.values())}”{where}.")
    raise BadField(
        "queue", "Several queues have that name. Choose one by its cluster and namespace."
    )


def _placement(access: Access, queue: Queue, name: str) -> Placement:
    """Of a job that is written for that flavor."""
    flavor = access.flavors().filter(**queue.installation.columns, name=name).first()
    if flavor is None:
        raise BadField("flavor", f"None of your queues there has a flavor “{name}”.")
    tolerations = (
        Toleration(each.key, "Equal", each.value, each.effect) for each in flavor.record.taints
    )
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
    other_queues: Sequence[Queue]  # Those that would start it now.
    flavors: Sequence[str] = ()
    victims: CompetingWorkloads | None = None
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
    context = QueueContext(queue.installation, set(map(_line_of, [queue, *others])))
    priority = read_priority(
        question.priority or job.priority,
        queue.adapter.priority_classes(context.cluster_state),
        "priority" if question.priority else "manifest",
    )
    names = [key.name for key in context.cluster_state.queues if not key.namespace]
    holders = read_holders(queue.installation, Q(cluster_queue__in=names))
    group, obstacles, admission_result = _try(context, queue, job, priority, holders)
    trials = ((each, _try(context, each, job, priority, None).admission_result) for each in others)
    willing = [each for each, found in trials if found and not found.preempts]
    notes = list(_caveats(group.resources))
    asked = queue, group.resources, priority
    if admission_result:
        bottleneck = context.explainer.fit_details(group).bottleneck
        victims = (
            competing.workloads_by_uid(access, context, admission_result.victims, bottleneck)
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
    position = None if outcome == FitOutcome.NEVER else _position(context, line, group, obstacles)
    waiter = PendingWorkload(group, priority, context.now)
    explanation = build_explanation(access, context, line, waiter, obstacles, position)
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
    return list(found[:MAX_OTHER_QUEUES])


def _try(
    context: QueueContext,
    queue: Queue,
    job: Submission,
    priority: int,
    holders: Sequence[WorkloadInfo] | None,
) -> _Trial:
    group = queue.adapter.workload_for(job, queue.key, queue.parent, priority)
    found = context.explainer.obstacles(group, group.first)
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
    workload = WorkloadInfo("", group, group.first, priority, context.now, None, None, False)
    admission_result = context.explainer.admission_result(workload, holders)
    if isinstance(admission_result, Obstacle):
        return _Trial(group, [admission_result], None)
    return _Trial(group, obstacles or found, admission_result)


def _outcome(obstacles: Sequence[Obstacle]) -> FitOutcome:
    causes = [each.cause for each in obstacles]
    if any(each.blocks and not (each.is_pause or each.needs_room) for each in causes):
        return FitOutcome.NEVER
    return FitOutcome.UNKNOWN if any(each.label == UNKNOWN for each in causes) else FitOutcome.WAITS


def _position(
    context: QueueContext,
    line: StoredPendingQueue,
    group: WorkloadGroup,
    obstacles: Sequence[Obstacle],
) -> int | None:
    order = context.explainer.order(group.cluster_queue)
    if not order.is_known or any(each.cause.leaves_line for each in obstacles):
        return None
    own = order.rank(group.namespace, group.local_queue, group.first)
    keys = dict(line.queued.values_list("pk", "sort_key"))
    return 1 + sum(
        order.rank(*line.local_queues[scheduling_hash], keys[pk]) < own
        for pk, scheduling_hash in zip(*line.ordered, strict=True)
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
