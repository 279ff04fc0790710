"""Checks the tree of queues, the jobs that are in them, and the fields that Volcano ignores."""

from collections import defaultdict
from collections.abc import Iterator

from dashboard.domain.findings import FieldPath, FindingRecord, Severity
from dashboard.domain.quantity import join_few
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import Setup
from dashboard.domain.workloads import WorkloadState
from dashboard.kube.kinds import CONFIG_MAP
from dashboard.schedulers.rules import QueuedObject, Rule, RuleContext, full_name
from dashboard.schedulers.volcano import hierarchy_check, releases
from dashboard.schedulers.volcano.configuration import CAPACITY_POLICIES, Policy
from dashboard.schedulers.volcano.kinds import JOB, POD_GROUP, QUEUE, ROOT
from dashboard.schedulers.volcano.parsing.queues import HIERARCHY
from dashboard.schedulers.volcano.parsing.workloads import DEFAULT_QUEUE
from dashboard.schedulers.volcano.rules import quotas
from dashboard.schedulers.volcano.rules.quotas import field_amounts, non_root_queues, queue_ref

_NAME, _PARENT = ("metadata", "name"), ("spec", "parent")
_STALL = "Under the capacity plugin with hierarchy, no job starts in any queue"


@Rule(
    "parent-missing",
    Severity.ERROR,
    "A queue's parent does not exist",
    f"Volcano refuses to create such a Queue. If one exists: {_STALL.lower()}.",
    "Correct `spec.parent`, or create that Queue.",
    needs=(QUEUE,),
    stops_all=True,
)
def parent_missing(context: RuleContext) -> Iterator[FindingRecord]:
    known = {queue.name for queue in context.queues()}
    if not context.is_live:
        known |= {ROOT, DEFAULT_QUEUE}  # Volcano makes these itself.
    harm = _STALL if context.is_live else "Volcano refuses the queue"
    for queue in non_root_queues(context):
        if queue.parent and context.lacks(QUEUE, queue.parent, known):
            message = f"Its parent {queue.parent} does not exist. {harm}."
            finding = FindingRecord(queue_ref(queue.name), _PARENT, message, topic=queue.parent)
            yield context.as_missing(finding, QUEUE, known)


@Rule(
    "parent-cycle",
    Severity.ERROR,
    "Parents form a cycle",
    f"{_STALL}.",
    "Change `spec.parent` of one of these queues.",
    stops_all=True,
)
def parent_cycle(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in non_root_queues(context):
        if queue.key in context.hierarchy.cycles:
            message = f"Through its parent {queue.parent}, it is its own ancestor. {_STALL}."
            yield FindingRecord(queue_ref(queue.name), _PARENT, message)


@Rule(
    "scheduler-stalled",
    Severity.ERROR,
    "A quota stops all scheduling",
    "Volcano v1.11 to v1.13 accepts a capability above the parent's, and children's deserved or "
    "guarantees that add up to more than their parent's. The root has the nodes' total. Before "
    f"v1.13, even a capability of 0 is too much if the parent does not list it. {_STALL}, and only "
    "the scheduler's log says why. Where the release or the plugin is unknown, it is a warning. "
    "Files are not checked for this.",
    "Lower or remove that amount, raise the parent's, or upgrade Volcano to v1.14.",
    needs=(QUEUE,),
    stops_all=True,
)
def scheduler_stalled(context: RuleContext) -> Iterator[FindingRecord]:
    if not context.is_live:
        return
    excesses, caveat = hierarchy_check.check_hierarchy(context.cluster_state)
    harm = "Because of that, Volcano starts no job in any queue."
    if caveat:
        harm = f"Volcano v1.11 to v1.13 then starts no job in any queue. {caveat}"
    for excess in excesses:
        yield FindingRecord(
            queue_ref(excess.child or excess.parent),
            quotas.amount_path(excess.field, excess.resource),
            f"There is {excess.text}. {harm}",
            topic=f"{excess.field} {excess.resource}",
            severity=Severity.WARNING if caveat else None,
        )


@Rule(
    "hierarchy-in-annotations",
    Severity.WARNING,
    "A tree is written in the old annotations",
    f"Only the drf plugin, with `enableHierarchy`, reads `{HIERARCHY}`. Queuedeck shows such "
    "queues flat. Where that plugin is known to be on, it is only information.",
    "From v1.11, write the tree with `spec.parent`, under the capacity plugin with "
    "`enableHierarchy: true`.",
)
def hierarchy_in_annotations(context: RuleContext) -> Iterator[FindingRecord]:
    is_read = context.cluster_state.setup.tuning.get("drf") == "hierarchy"
    caveat = "" if is_read else " It does nothing unless the drf plugin has `enableHierarchy`."
    for queue in non_root_queues(context):
        if path := queue.raw_fields.get("hierarchy"):
            yield FindingRecord(
                queue_ref(queue.name),
                ("metadata", "annotations", HIERARCHY),
                f"Its place in a tree, {path}, is in the old annotation `{HIERARCHY}`.{caveat} "
                "Queuedeck shows these queues flat.",
                severity=Severity.INFO if is_read else None,
            )


@Rule(
    "podgroup-in-parent-queue",
    Severity.ERROR,
    "A PodGroup is in a queue that has children",
    f"{_STALL}, and only the scheduler's log says why. Where the plugin is unknown and the "
    "PodGroup has got past Pending, it is a warning. A vcjob for such a queue is refused.",
    "Delete it, with its pods, and submit it to a queue that has no children.",
    needs=(QUEUE, POD_GROUP),
    needs_once_read=(CONFIG_MAP,),
    stops_all=True,
    reads_workloads=True,
)
def podgroup_in_parent_queue(context: RuleContext) -> Iterator[FindingRecord]:
    parents = {queue.name for queue in context.queues(Level.COHORT)} | {ROOT}
    if not context.is_live and any(queue.parent == DEFAULT_QUEUE for queue in context.queues()):
        parents.add(DEFAULT_QUEUE)  # Volcano makes this queue, so files need not have it.
    for name, occupants in _occupants_by_queue(context).items():
        findings = list(_non_leaf_findings(context, occupants)) if name in parents else []
        yield from findings
        # On a cluster, the queue gets a finding too. In files, the one place to mend is enough.
        if findings and context.is_live:
            names = join_few(full_name(*finding.about[1:]) for finding in findings)
            worst = min(findings, key=lambda finding: finding.severity == Severity.WARNING)
            yield worst._replace(
                about=queue_ref(name),
                path=_NAME,
                message=f"It has queues below it, and a PodGroup in it. {_STALL} while that lasts.",
                fix="Delete each such PodGroup, with its pods, and submit it to a queue below.",
                aside=f"It holds {names}.",
            )


def _non_leaf_findings(
    context: RuleContext, occupants: list[QueuedObject]
) -> Iterator[FindingRecord]:
    """Yield a finding for each occupant of a parent queue that Volcano refuses or stalls on."""
    policy = context.cluster_state.setup.policy
    for about, queue, state in occupants:
        is_job = about.kind == JOB.name
        if is_job or policy in (None, Policy.CAPACITY_TREE):
            harm = "Volcano refuses the job" if is_job else f"{_STALL} while this exists"
            message = f"Its queue {queue} is no leaf: it has queues below it. {harm}."
            is_certain = is_job or policy or state == WorkloadState.PENDING
            severity = None if is_certain else Severity.WARNING
            yield FindingRecord(about, ("spec", "queue"), message, severity=severity, queue=queue)


@Rule(
    "queue-missing",
    Severity.WARNING,
    "Jobs are in a queue that does not exist",
    "A queue can be deleted while jobs wait in it. They never start, and no message says why. "
    "Files are not checked for this.",
    "Create the Queue again, or submit those jobs to another.",
    needs=(QUEUE, POD_GROUP),
    reads_workloads=True,
)
def queue_missing(context: RuleContext) -> Iterator[FindingRecord]:
    known = {queue.name for queue in context.queues()}
    message = "It does not exist, but jobs are in it. Those that wait will never start."
    for name in {group.cluster_queue for group in context.cluster_state.counted}:
        if context.is_live and context.lacks(QUEUE, name, known):
            yield FindingRecord(queue_ref(name), _NAME, message, is_sure=False, queue=name)


@Rule(
    "stuck-closing",
    Severity.WARNING,
    "A queue is stuck Closing",
    "It is Closed only once no PodGroup is left. Nothing runs in it, and one that waits or has "
    "completed does not go by itself. Meanwhile Volcano refuses every edit of the Queue.",
    "Delete those jobs or pods, or open the queue again.",
    needs=(QUEUE, POD_GROUP),
    reads_workloads=True,
)
def stuck_closing(context: RuleContext) -> Iterator[FindingRecord]:
    occupants, workloads = _occupants_by_queue(context), context.cluster_state.workloads
    busy = {group.cluster_queue for group in workloads if group.state == WorkloadState.ADMITTED}
    due_changes = context.cluster_state.setup.due_changes
    due_to_open = {change.queue for change in due_changes if change.opens}
    for queue in context.queues():
        if queue.reported.state != "Closing" or queue.name in busy or queue.key in due_to_open:
            continue
        objects = (occupant.about for occupant in occupants[queue.name])
        holders = [full_name(*about[1:]) for about in objects if about.kind == POD_GROUP.name]
        if holders:
            why = (
                "Nothing runs in it, and its PodGroups that wait or have completed do not go by "
                "themselves."
            )
            fix, aside = "", f"It is held by {join_few(holders)}."
        elif context.is_live:
            why = "It is empty, but its controller has not noticed."
            fix, aside = "Close it once more, as with `vcctl queue operate --action close`.", ""
        else:
            continue
        message = f"It stays Closing, and so refuses jobs and edits. {why}"
        about, path = queue_ref(queue.name), ("status", "state")
        yield FindingRecord(about, path, message, fix, aside, is_sure=False, queue=queue.name)


def _occupants_by_queue(context: RuleContext) -> defaultdict[str, list[QueuedObject]]:
    by_queue = defaultdict(list)
    for occupant in sorted(context.occupants):
        by_queue[occupant.queue].append(occupant)
    return by_queue


@Rule(
    "field-ignored",
    Severity.WARNING,
    "A field that the active plugin ignores",
    "Proportion ignores `deserved`, and capacity ignores `weight`. Only capacity with hierarchy "
    "enforces a parent's quota, and only nodegroup reads `affinity`. Nothing reads a capability of "
    "`pods`, or `dequeueStrategy`. From v1.8 to v1.12, nothing reads one of vGPU memory or cores. "
    "A `deserved` that Volcano demands beside a guarantee is fine.",
    "Remove the field, or switch to a plugin that reads it.",
    needs_once_read=(CONFIG_MAP,),
)
def field_ignored(context: RuleContext) -> Iterator[FindingRecord]:
    for queue in non_root_queues(context):
        for path, message, fix in _ignored_fields(queue, context.cluster_state.setup):
            finding = FindingRecord(queue_ref(queue.name), path, message, fix, topic=str(path[-1]))
            if path[-1] == "deserved":
                names = field_amounts(queue, "deserved")
                guarantees = (quotas.amount_path("guarantee", name) for name in names)
                finding = finding._replace(rests_on=tuple(guarantees))
            yield finding
        yield from _ignored_vgpu_caps(context, queue)


def _ignored_vgpu_caps(context: RuleContext, queue: QueueRecord) -> Iterator[FindingRecord]:
    capped = releases.VGPU_RESOURCES.intersection(field_amounts(queue, "capability"))
    if capped and context.is_live and releases.IGNORES_VGPU.applies(context.cluster_state):
        for resource in sorted(capped):
            path = quotas.amount_path("capability", resource)
            message = f"This release of Volcano does not count {resource}, so no cap limits it."
            fix = "Cap `volcano.sh/vgpu-number`, or upgrade Volcano to v1.13."
            yield FindingRecord(queue_ref(queue.name), path, message, fix, topic=resource)


def _ignored_fields(queue: QueueRecord, setup: Setup) -> Iterator[tuple[FieldPath, str, str]]:
    """Yield the path, the message and the fix for each field of the queue that has no effect."""
    policy, written = setup.policy, quotas.written_quota(queue)
    has_weight = queue.weight not in (None, 0, 1)
    if policy == Policy.NEITHER:
        fields = [field for field in written if written[field]]
        for field in [*fields, "weight"] if has_weight else fields:
            cause = "Volcano runs with neither the proportion nor the capacity plugin"
            fix = "Add one of them to the scheduler's ConfigMap."
            yield ("spec", field), f"{cause}, so its {field} does nothing.", fix
    if policy in quotas.FLAT_POLICIES and queue.level == Level.COHORT and written["capability"]:
        yield (
            ("spec", "capability"),
            "The active plugin does not enforce the tree, so its capability does not limit the "
            "queues below it.",
            "Switch to the capacity plugin with `enableHierarchy: true`, or remove it.",
        )
    if policy == Policy.PROPORTION:
        guarantee, deserved = field_amounts(queue, "guarantee"), field_amounts(queue, "deserved")
        if any(amount > guarantee.get(name, 0) for name, amount in deserved.items()):
            yield (
                ("spec", "deserved"),
                "The proportion plugin ignores `deserved`. Its share follows from the weights.",
                "Use `weight`, with `deserved` no higher than the guarantee, or switch to the "
                "capacity plugin.",
            )
    if policy in CAPACITY_POLICIES and has_weight:
        text = f"The capacity plugin ignores its weight of {queue.weight}. Its share is `deserved`."
        yield ("spec", "weight"), text, "Use `deserved`, or switch to the proportion plugin."
    if "pods" in written["capability"] and policy != Policy.NEITHER:
        text = "Volcano ignores a capability of `pods`, so it does not limit their number."
        fix = "Remove it. A ResourceQuota can limit the pods of a namespace."
        yield ("spec", "capability", "pods"), text, fix
    if queue.raw_fields.get("is_fifo"):
        cause = "Volcano v1.15 does not read `dequeueStrategy`"
        text = f"{cause}, so later jobs still pass one that does not fit."
        yield ("spec", "dequeueStrategy"), text, "Remove it."
    plugins = setup.tuning.get("plugins", "nodegroup").split()
    if queue.raw_fields.get("has_affinity") and "nodegroup" not in plugins:
        text = "Without the nodegroup plugin, its `affinity` keeps no job off any node."
        fix = "Add the nodegroup plugin to the scheduler's ConfigMap, or remove it."
        yield ("spec", "affinity"), text, fix
