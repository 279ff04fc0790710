"""The tree of queues, and what stands in them."""

from collections import defaultdict
from collections.abc import Iterator

from dashboard.domain.findings import FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import join_few
from dashboard.domain.queues import Level
from dashboard.domain.workloads import WorkloadState
from dashboard.kube.kinds import CONFIG_MAP
from dashboard.schedulers.rules import Occupant, Rule, RuleContext, say_name
from dashboard.schedulers.volcano import hierarchy_check, kinds
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.parsing.queues import HIERARCHY
from dashboard.schedulers.volcano.parsing.workloads import DEFAULT_QUEUE
from dashboard.schedulers.volcano.rules.paths import about, below_root, path_of

_PARENT = ("spec", "parent")
_STALL = "Under the capacity plugin with hierarchy, no job starts in any queue"


@Rule(
    "parent-missing",
    Severity.ERROR,
    "A queue's parent does not exist",
    f"Volcano refuses to create such a Queue. If one exists: {_STALL.lower()}.",
    "Correct `spec.parent`, or create that Queue.",
    needs=(kinds.QUEUE,),
    stops_all=True,
)
def parent_missing(scene: RuleContext) -> Iterator[FindingRecord]:
    known = {each.name for each in scene.queues()}
    known |= set() if scene.is_live else {kinds.ROOT, DEFAULT_QUEUE}  # Volcano makes these.
    harm = _STALL if scene.is_live else "Volcano refuses the queue"
    for queue in below_root(scene):
        if queue.parent and scene.lacks(kinds.QUEUE, queue.parent, known):
            finding = FindingRecord(
                about(queue),
                _PARENT,
                f"Its parent {queue.parent} does not exist. {harm}.",
                topic=queue.parent,
            )
            yield scene.as_missing(finding, kinds.QUEUE, known)


@Rule(
    "parent-cycle",
    Severity.ERROR,
    "Parents form a cycle",
    f"{_STALL}.",
    "Change `spec.parent` of one of these queues.",
    stops_all=True,
)
def parent_cycle(scene: RuleContext) -> Iterator[FindingRecord]:
    for queue in below_root(scene):
        if queue.key in scene.hierarchy.cycles:
            message = f"Through its parent {queue.parent}, it is its own ancestor. {_STALL}."
            yield FindingRecord(about(queue), _PARENT, message)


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
    needs=(kinds.QUEUE,),
    stops_all=True,
)
def scheduler_stalled(scene: RuleContext) -> Iterator[FindingRecord]:
    if not scene.is_live:
        return
    found, caveat = hierarchy_check.check_hierarchy(scene.cluster_state)
    harm = "Because of that, Volcano starts no job in any queue."
    if caveat:
        harm = f"Volcano v1.11 to v1.13 then starts no job in any queue. {caveat}"
    for excess in found:
        yield FindingRecord(
            ObjectName(kinds.QUEUE.name, "", excess.child or excess.parent),
            path_of(excess.field, excess.resource),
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
def hierarchy_in_annotations(scene: RuleContext) -> Iterator[FindingRecord]:
    is_read = scene.cluster_state.setup.tuning.get("drf") == "hierarchy"
    caveat = " It does nothing unless the drf plugin has `enableHierarchy`." * (not is_read)
    for queue in below_root(scene):
        if place := queue.written.get("hierarchy"):
            yield FindingRecord(
                about(queue),
                ("metadata", "annotations", HIERARCHY),
                f"Its place in a tree, {place}, is in the old annotation `{HIERARCHY}`.{caveat} "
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
    needs=(kinds.QUEUE, kinds.POD_GROUP),
    heeds=(CONFIG_MAP,),
    stops_all=True,
    reads_work=True,
)
def podgroup_in_parent_queue(scene: RuleContext) -> Iterator[FindingRecord]:
    parents = {each.name for each in scene.queues(Level.COHORT)} | {kinds.ROOT}
    parents |= {DEFAULT_QUEUE} & {each.parent for each in scene.queues() if not scene.is_live}
    for name, occupants in _by_queue(scene).items():
        found = list(_strays(scene, name, occupants)) if name in parents else []
        yield from found
        # In files, the one place to mend is enough.
        if found and scene.is_live:
            yield min(found, key=lambda each: each.severity == Severity.WARNING)._replace(
                about=ObjectName(kinds.QUEUE.name, "", name),
                path=("metadata", "name"),
                message=f"It has queues below it, and a PodGroup in it. {_STALL} while that lasts.",
                fix="Delete each such PodGroup, with its pods, and submit it to a queue below.",
                aside=f"It holds {join_few(say_name(*each.about[1:]) for each in found)}.",
            )


def _strays(scene: RuleContext, queue: str, occupants: list[Occupant]) -> Iterator[FindingRecord]:
    policy = scene.cluster_state.setup.policy
    for each in occupants:
        is_job = each.about.kind == kinds.JOB.name
        if is_job or policy in (None, Policy.CAPACITY_TREE):
            harm = "Volcano refuses the job" if is_job else f"{_STALL} while this exists"
            is_doubtful = not (is_job or policy or each.state == WorkloadState.PENDING)
            yield FindingRecord(
                each.about,
                ("spec", "queue"),
                f"Its queue {queue} is no leaf: it has queues below it. {harm}.",
                severity=Severity.WARNING if is_doubtful else None,
                queue=queue,
            )


@Rule(
    "queue-missing",
    Severity.WARNING,
    "Jobs are in a queue that does not exist",
    "A queue can be deleted while jobs wait in it. They never start, and no message says why. "
    "Files are not checked for this.",
    "Create the Queue again, or submit those jobs to another.",
    needs=(kinds.QUEUE, kinds.POD_GROUP),
    reads_work=True,
)
def queue_missing(scene: RuleContext) -> Iterator[FindingRecord]:
    known = {each.name for each in scene.queues()}
    for name in {each.cluster_queue for each in scene.cluster_state.counted if scene.is_live}:
        if scene.lacks(kinds.QUEUE, name, known):
            yield FindingRecord(
                ObjectName(kinds.QUEUE.name, "", name),
                ("metadata", "name"),
                "It does not exist, but jobs are in it. Those that wait will never start.",
                is_sure=False,
                queue=name,
            )


@Rule(
    "stuck-closing",
    Severity.WARNING,
    "A queue is stuck Closing",
    "It is Closed only once no PodGroup is left. Nothing runs in it, and one that waits or has "
    "completed does not go by itself. Meanwhile Volcano refuses every edit of the Queue.",
    "Delete those jobs or pods, or open the queue again.",
    needs=(kinds.QUEUE, kinds.POD_GROUP),
    reads_work=True,
)
def stuck_closing(scene: RuleContext) -> Iterator[FindingRecord]:
    by_queue = _by_queue(scene)
    busy = {
        each.cluster_queue
        for each in scene.cluster_state.workloads
        if each.state == WorkloadState.ADMITTED
    }
    for queue in scene.queues():
        if queue.reported.state != "Closing" or queue.name in busy:
            continue
        left = [
            say_name(*each.about[1:])
            for each in by_queue[queue.name]
            if each.about.kind == kinds.POD_GROUP.name
        ]
        if left or scene.is_live:
            why = (
                "Nothing runs in it, and its PodGroups that wait or have completed do not go by "
                "themselves."
                if left
                else "It is empty, but its controller has not noticed."
            )
            yield FindingRecord(
                about(queue),
                ("status", "state"),
                f"It stays Closing, and so refuses jobs and edits. {why}",
                "" if left else "Close it once more, as with `vcctl queue operate --action close`.",
                aside=f"It is held by {join_few(left)}." * bool(left),
                is_sure=False,
                queue=queue.name,
            )


def _by_queue(scene: RuleContext) -> defaultdict[str, list[Occupant]]:
    found = defaultdict(list)
    for each in sorted(scene.occupants):
        found[each.queue].append(each)
    return found
