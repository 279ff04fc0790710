"""Reads what the fit check is asked: the queue, the job and its priority."""

import re
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from msgspec import json

from dashboard.domain.edits import BadField
from dashboard.domain.placement import Placement, Toleration
from dashboard.domain.spelling import NameSuggester
from dashboard.domain.workloads import ContainerResources, PodResources, WorkloadState
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.models import Queue, SupportObject
from dashboard.queries.access import Access, any_of
from dashboard.schedulers import manifests
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.manifests import KINDS, JobManifest
from dashboard.schedulers.manifests.templates import make_pod_set, parse_request
from dashboard.schedulers.priority_classes import pod_priorities
from dashboard.schedulers.registry import SCHEDULERS
from dashboard.schedulers.resource_quotas import NewPods
from dashboard.schedulers.submissions import NamedQueue, Submission

MAX_MANIFEST_BYTES = 256 * 1024
MAX_BODY_BYTES = 4 * MAX_MANIFEST_BYTES  # With every byte escaped, and the other fields.
MAX_RESOURCES = 100
MAX_PODS = 1_000_000
TOO_LARGE = f"It is larger than the limit of {MAX_MANIFEST_BYTES >> 10} KiB. Paste one job."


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


def read_manifest(question: FitQuestion) -> JobManifest | None:
    """Return the pasted job, or None if the job is given by the other fields. Raise BadField."""
    if not question.manifest.strip():
        return None
    if question.requests or question.pods or question.flavor:
        raise BadField("manifest", "Give either a manifest, or what its pods ask for. Not both.")
    return _parse_manifest(question.manifest)


def read_job(
    access: Access,
    question: FitQuestion,
    manifest: JobManifest | None,
    queue: Queue,
    cluster_state: ClusterState,
) -> Submission:
    """Return the job, from the manifest or else from the fields. Raise BadField."""
    if manifest:
        with _blaming_manifest():
            job = queue.adapter.read_job(manifest, cluster_state)
        return job._replace(quota_entries=manifest.quota_entries)
    if not 0 < len(question.requests) <= MAX_RESOURCES:
        raise BadField("requests", f"Give from 1 to {MAX_RESOURCES} resources, or a manifest.")
    requests = {name: read_amount(name, text) for name, text in question.requests.items()}
    flavor, count = question.flavor, question.pods or 1
    placement = _flavor_placement(access, queue, flavor) if flavor else Placement()
    pod = PodResources((ContainerResources(requests, limits=requests),))
    tolerations = () if cluster_state.flavors else _usual_tolerations(requests, cluster_state)
    pod_set = make_pod_set("main", count, pod, placement.extended({}, tolerations))
    assumptions = [
        f"Its pods tolerate the taint {key}, as running jobs do."
        for key in dict.fromkeys(toleration.key for toleration in tolerations)
    ]
    return Submission((pod_set,), [NewPods(count, pod)], assumptions=assumptions)


def _usual_tolerations(resources: Container[str], state: ClusterState) -> tuple[Toleration, ...]:
    """Return the running jobs' tolerations of the taints that are named after these resources.

    A job that is given by its fields has no other way to get them where there are no flavors."""
    tolerations = (
        toleration
        for group in state.workloads
        if group.state == WorkloadState.ADMITTED
        for pod_set in group.resources.pod_sets
        for toleration in pod_set.placement.tolerations
        if toleration.key in resources
    )
    return tuple(dict.fromkeys(tolerations))


@contextmanager
def _blaming_manifest() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadField("manifest", f"{str(error).rstrip('.')}.") from error


def read_amount(resource: str, quantity: str) -> Decimal:
    try:
        return parse_request(resource, quantity)
    except ValueError as error:
        raise BadField("requests", str(error)) from error


class JobPriority(NamedTuple):
    value: int
    doubt: str = ""  # Why the value is only a guess.


def read_priority(
    question: FitQuestion, job: Submission, queue: Queue, cluster_state: ClusterState
) -> JobPriority:
    """Return the priority that was given, or else the one that the scheduler would find."""
    classes = queue.adapter.priority_classes(cluster_state)
    of_pods, given, name = pod_priorities(cluster_state), question.priority, job.pod_priority_class
    if given:
        if re.fullmatch(r"[-+]?[0-9]{1,10}", given) and -(2**31) <= int(given) < 2**31:
            return JobPriority(classes.get(given, int(given)))
        known = (of_pods.by_class if of_pods else {}) | classes
        return JobPriority(_class_value(given, known, "priority"))
    if job.priority or not name:
        return JobPriority(_class_value(job.priority, classes, "manifest"))
    if of_pods:
        return JobPriority(_class_value(name, of_pods.by_class, "manifest"))
    doubt = (
        f"PriorityClasses cannot be read, so {name} counts as 0. Give its value as the priority."
    )
    return JobPriority(0, doubt)


def _class_value(given: str, classes: Mapping[str, int], field_name: str) -> int:
    if given in classes:
        return classes[given]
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
        documents = [item for document in parsed for item in _items(document.content)]
        json.encode(documents)  # This raises for characters and numbers that JSON cannot hold.
        jobs = manifests.read_jobs(documents)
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


def _items(content: Any) -> list[Any]:
    """Return the objects of a List, as `kubectl get` prints it, or else the document itself."""
    match content:
        case {"kind": "List", "items": list(items)} | list(items):
            return items
    return [] if content is None else [content]


def find_queue(access: Access, question: FitQuestion, manifest: JobManifest | None) -> Queue:
    """Find the job's queue. A hidden queue gets the same answer as one that does not exist."""
    namespace = question.namespace or (manifest and manifest.metadata.namespace) or ""
    named = _named_queues(question, manifest)
    # A scheduler's default queue is tried only if the manifest names none for either of them.
    outright = {scheduler: queue for scheduler, queue in named.items() if not queue.is_default}
    tried = (outright or named).items()
    wanted = any_of(Q(scheduler=scheduler, name=queue.name) for scheduler, queue in tried)
    queues = submittable_queues(access)
    if namespace:
        queues = queues.filter(namespace__in=(namespace, ""))
    if question.cluster:
        queues = queues.filter(cluster__name=question.cluster)
    match list(queues.filter(wanted)[:2]):
        case [queue]:
            return queue
        case _ if not outright:
            fault = next((queue.fault for queue in named.values() if queue.fault), "")
            hint = f" {fault or 'The manifest names none.'}" if manifest else ""
            raise BadField("queue", f"Choose a queue.{hint}")
        case []:
            name = max(queue.name for queue in outright.values())
            where = f" in the namespace {namespace}" if namespace else ""
            similar = NameSuggester(set(queues.values_list("name", flat=True))).nearest(name)
            hint = f" Did you mean {similar}?" if similar else ""
            raise BadField("queue", f"You have no queue “{name}”{where}.{hint}")
    problem = "Several queues have that name. Choose one by its cluster and namespace."
    raise BadField("queue", problem)


def _named_queues(question: FitQuestion, manifest: JobManifest | None) -> dict[str, NamedQueue]:
    """Return the queue that is asked for under each scheduler that may be meant."""
    schedulers = [name for name in SCHEDULERS if question.scheduler in ("", name)]
    if question.queue:
        return dict.fromkeys(schedulers, NamedQueue(question.queue))
    if manifest is None:
        return {}
    with _blaming_manifest():
        return {name: SCHEDULERS[name].queue_named_by(manifest) for name in schedulers}


def routing_faults(
    question: FitQuestion, manifest: JobManifest | None, queue: Queue, cluster_state: ClusterState
) -> list[str]:
    """Return each reason why the job, as it is written, would not reach the queue."""
    faults = list(queue.adapter.routing_faults(manifest, queue.key, cluster_state))
    written, chosen = manifest and manifest.metadata.namespace, question.namespace
    if written and chosen and written != chosen:
        faults.insert(0, f"The manifest is for the namespace {written}. Change that to {chosen}.")
    return faults


def _flavor_placement(access: Access, queue: Queue, name: str) -> Placement:
    """Return the node selector and tolerations that put a job on the named flavor."""
    flavor = access.flavors().filter(**queue.installation.columns, name=name).first()
    if flavor is None:
        raise BadField("flavor", f"None of your queues there has a flavor “{name}”.")
    taints = flavor.record.taints
    tolerations = (Toleration(taint.key, "Equal", taint.value, taint.effect) for taint in taints)
    return Placement(flavor.record.node_labels, tolerations=tuple(tolerations))
