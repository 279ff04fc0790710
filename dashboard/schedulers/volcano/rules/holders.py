"""Finds the jobs that hold quota and cannot move, and those that a ResourceQuota stops."""

from collections.abc import Iterator, Sequence

from dashboard.domain.explanations import Obstacle
from dashboard.domain.findings import FieldPath, FindingRecord, ObjectName, Severity
from dashboard.domain.quantity import format_amount, format_number, join_few, pluralize
from dashboard.domain.workloads import WorkloadGroup, WorkloadState
from dashboard.kube.kinds import CONFIG_MAP, NODE, RESOURCE_QUOTA
from dashboard.schedulers.rules import Rule, RuleContext, full_name
from dashboard.schedulers.volcano import causes
from dashboard.schedulers.volcano.deadlocks import WITH_FIRST_PODS_ONLY, Deadlock, find_deadlocks
from dashboard.schedulers.volcano.kinds import POD_GROUP, QUEUE
from dashboard.schedulers.volcano.leftovers import Leftovers
from dashboard.schedulers.volcano.limits import JobLimits
from dashboard.schedulers.volcano.model import from_volcano_units
from dashboard.schedulers.volcano.namespace_quotas import quota_obstacle
from dashboard.schedulers.volcano.parsing.workloads import PodsState
from dashboard.schedulers.volcano.rules.quotas import queue_ref
from dashboard.schedulers.volcano.snapshot import Snapshot

_MIN_RESOURCES = ("spec", "minResources")
_ON_A_CLUSTER = "Files are not checked for this."


@Rule(
    "leftover-podgroup",
    Severity.WARNING,
    "A PodGroup reserves quota for a job that has ended or is suspended",
    "An Inqueue PodGroup keeps its `minResources` from later jobs until it is deleted, and some "
    "operators leave theirs behind. That is certain if its vcjob has ended or is aborted. It is "
    "likely once it has been Inqueue for ten minutes and has no pod that runs or waits. Its queue "
    f"gets a finding too. {_ON_A_CLUSTER}",
    "Check that its job has ended or is suspended, and delete the PodGroup.",
    needs=(QUEUE, POD_GROUP),
    reads_workloads=True,
)
def leftover_podgroup(context: RuleContext) -> Iterator[FindingRecord]:
    if not context.is_live:
        return
    leftovers = Leftovers(context.cluster_state)
    found = ((group, leftovers.obstacle(group)) for group in context.cluster_state.workloads)
    texts = [(group, obstacle.text) for group, obstacle in found if obstacle]
    findings = _about_pod_groups(context, texts, ("status", "phase"))
    yield from findings
    yield from _about_queues(
        context,
        findings,
        "A PodGroup reserves a part of its quota for a job that seems to have ended or to be "
        "suspended. Later jobs cannot have that part.",
    )


@Rule(
    "namespace-quota-stops-job",
    Severity.WARNING,
    "A namespace's ResourceQuota stops a job",
    "The resourcequota plugin keeps the PodGroup Pending, or it is Inqueue and reserves its "
    "queue's quota while the API server refuses its pods. It is only information if the job "
    f"would pass once other pods of the namespace have ended. {_ON_A_CLUSTER}",
    "Raise the ResourceQuota, or make the job smaller.",
    needs=(POD_GROUP,),
    needs_once_read=(RESOURCE_QUOTA, CONFIG_MAP),
    reads_workloads=True,
)
def namespace_quota_stops_job(context: RuleContext) -> Iterator[FindingRecord]:
    state = context.cluster_state
    found = ((group, quota_obstacle(state, group)) for group in state.workloads)
    stopped = [(group, obstacle) for group, obstacle in found if obstacle]
    lasting = [(group, _without_use(obstacle)) for group, obstacle in stopped if obstacle.blocks]
    yield from _about_pod_groups(context, lasting, _MIN_RESOURCES)
    # A namespace at its quota is no fault, so its many waiting jobs share one finding.
    full = {(group.namespace, group.cluster_queue) for group, why in stopped if not why.blocks}
    for namespace, queue in sorted(full) if context.is_live else ():
        message = "Jobs in it wait until a ResourceQuota of their namespace has room for them."
        yield FindingRecord(
            queue_ref(queue),
            ("metadata", "name"),
            message,
            aside=f"That namespace is {namespace}.",
            topic=namespace,
            severity=Severity.INFO,
            is_sure=False,
            queue=queue,
        )


def _without_use(obstacle: Obstacle) -> str:
    """Return the obstacle's text without amounts that change, which would rewrite the finding."""
    if obstacle.cause is causes.COUNTED_TWICE:
        return obstacle._replace(facts={"excess": "Its namespace's ResourceQuota stops it."}).text
    return obstacle.text


@Rule(
    "pods-never-start",
    Severity.ERROR,
    "Running jobs have pods that can never start",
    "Their first pods fill a cap and leave no room for their others, as Spark's drivers do to "
    "their executors, so none of the jobs ends. Or a running vcjob has a task whose pod is too "
    "large for its queue or for every node, which is a warning. The jobs are listed under "
    f"`attention=not-ready`. {_ON_A_CLUSTER}",
    "Delete some of those jobs, or raise the cap. To prevent it, set `minResources` to cover the "
    "driver and its executors, and keep the enqueue action on.",
    needs=(QUEUE, POD_GROUP),
    needs_once_read=(CONFIG_MAP, NODE),
    reads_workloads=True,
    marks_not_ready=True,
)
def pods_never_start(context: RuleContext) -> Iterator[FindingRecord]:
    state = context.cluster_state
    running = [group for group in state.workloads if group.state == WorkloadState.ADMITTED]
    pods_states = {group.scheduling_status.pods_state for group in running}
    if not context.is_live or pods_states.isdisjoint(
        [*WITH_FIRST_PODS_ONLY, PodsState.SOME_MISSING]
    ):
        return
    snapshot = Snapshot(state)
    deadlocks = find_deadlocks(state, snapshot)
    described = ((deadlock.groups, _describe(deadlock)) for deadlock in deadlocks)
    texts = [(group, text) for groups, text in described for group in groups]
    findings = _about_pod_groups(context, texts, _MIN_RESOURCES)
    yield from findings
    yield from _about_queues(
        context,
        findings,
        "The first pods of its running jobs seem to leave no room for their other pods, so none of "
        "those jobs is likely to end.",
    )
    limits, texts = JobLimits(state, snapshot), []
    for group in running:
        lacks_pods = group.scheduling_status.pods_state == PodsState.SOME_MISSING
        if (
            lacks_pods
            and snapshot.queue_of(group)
            and (task := limits.pod_set_that_never_starts(group))
        ):
            why = "one is larger than its queue's cap, or fits on no node that it selects"
            texts.append((group, f"It runs, but no pod of its task {task.name} can start: {why}."))
    fix = "Submit it again with smaller pods, or raise the cap or add a node that suits them."
    for finding in _about_pod_groups(context, texts, _MIN_RESOURCES):
        yield finding._replace(fix=fix, severity=Severity.WARNING)


def _describe(deadlock: Deadlock) -> str:
    resource = deadlock.resource
    amounts = deadlock.allocated, deadlock.maximum, deadlock.needed
    allocated, maximum, needed = (from_volcano_units(resource, amount) for amount in amounts)
    limit = "its queue may have" if deadlock.queue else "the nodes have"
    jobs = pluralize(sum(group.size for group in deadlock.groups), "running job")
    verb = "is" if deadlock.is_certain else "may be"
    return (
        f"It runs, but there {verb} no room for its other pods, such as Spark's executors. The "
        f"first pods of {jobs} take {format_amount(resource, allocated)} of the "
        f"{format_number(resource, maximum)} that {limit}, and their `minResources` come to "
        f"{format_number(resource, needed)}. A job ends only once it has those pods."
    )


def _about_pod_groups(
    context: RuleContext, texts: Sequence[tuple[WorkloadGroup, str]], path: FieldPath
) -> list[FindingRecord]:
    """Return a finding with its group's text for the PodGroup of each of these workloads."""
    text_by_group = {id(group): text for group, text in texts}
    return [
        FindingRecord(
            ObjectName(POD_GROUP.name, member.group.namespace, member.queued_object),
            path,
            text_by_group[id(member.group)],
            is_sure=False,
            queue=member.group.cluster_queue,
        )
        for member in context.members_of([group for group, _ in texts])
    ]


def _about_queues(
    context: RuleContext, findings: Sequence[FindingRecord], message: str
) -> Iterator[FindingRecord]:
    """Yield a finding for each queue that these PodGroups are in, for its other users to see."""
    names_by_queue: dict[str, list[str]] = {}
    for finding in findings:
        names_by_queue.setdefault(finding.queue, []).append(full_name(*finding.about[1:]))
    for queue in context.queues() if findings else ():
        if names := names_by_queue.get(queue.name):
            about, aside = queue_ref(queue.name), f"See {join_few(sorted(names))}."
            path = ("metadata", "name")
            yield FindingRecord(about, path, message, aside=aside, is_sure=False, queue=queue.name)
