"""From what someone has typed or pasted to a job and its queue, or to a message at a field."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches

from django.db.models import Q, QuerySet
from msgspec import json

from dashboard.domain.edits import BadField
from dashboard.domain.placement import Placement, Toleration
from dashboard.domain.queues import Level
from dashboard.kube.documents import parse_documents
from dashboard.kube.errors import DumpError
from dashboard.models import Queue, SupportObject
from dashboard.queries.access import Access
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
MOST_RESOURCES = 100
MOST_PODS = 1_000_000
TOO_LARGE = f"It is larger than the limit of {MOST_MANIFEST_BYTES >> 10} KiB. Paste one job."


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
    direct = [name for name, adapter in SCHEDULERS.items() if adapter.direct_levels]
    named = Q(level=Level.LOCAL_QUEUE) | Q(level=Level.CLUSTER_QUEUE, scheduler__in=direct)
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
    if not 0 < len(question.requests) <= MOST_RESOURCES:
        raise BadField("requests", f"Give from 1 to {MOST_RESOURCES} resources, or a manifest.")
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
