"""Works out the PodGroup that each kind of job would get, and whether it would reach a queue.

Volcano's controller makes the PodGroups of vcjobs and of Kubernetes' own kinds. KubeRay, the
Spark operator, Kubeflow's operators and LeaderWorkerSet make their own, from other fields."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from msgspec import convert
from msgspec.structs import replace

from dashboard.domain.quantity import add_into
from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import PodResources, PodSet
from dashboard.kube.kinds import Name
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.manifests import JobManifest, ray, spark, validating
from dashboard.schedulers.manifests.templates import PodSetTemplate, parse_request
from dashboard.schedulers.pods import total_requests
from dashboard.schedulers.submissions import (
    NamedQueue,
    Submission,
    first_pod_priority_class,
    misspelling_of,
    new_pods,
)
from dashboard.schedulers.volcano import releases
from dashboard.schedulers.volcano.kinds import GROUP_NAME, JOB, POD_GROUP, QUEUE_NAME
from dashboard.schedulers.volcano.parsing.workloads import DEFAULT_QUEUE
from dashboard.schedulers.wire import Count, Quantity, Wire

_SCHEDULER_NAME = "volcano"
_RAY_QUEUE_LABEL = "volcano.sh/queue-name"
_MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
_KUBEFLOW, _LEADER_WORKER_SET = "kubeflow.org", "leaderworkerset.x-k8s.io"
_OPERATORS = {
    ray.GROUP: "KubeRay",
    spark.GROUP: "The Spark operator",
    _KUBEFLOW: "Kubeflow's operator",
    _LEADER_WORKER_SET: "LeaderWorkerSet's controller",
}


class _GroupFields(Wire, frozen=True):
    """Holds the fields that a PodGroup's spec, a vcjob's and Spark's options have for a gang."""

    queue: Name | None = None
    priority_class_name: Name | None = None
    scheduler_name: Name | None = None
    min_member: Count | None = None
    min_available: Count | None = None
    min_resources: dict[str, Quantity] | None = None
    resources: dict[str, Quantity] | None = None


class _DependsOn(Wire, frozen=True):
    name: tuple[Name, ...] = ()


class _LifecyclePolicy(Wire, frozen=True):
    event: Name = ""
    events: tuple[Name, ...] = ()


class _TaskRules(Wire, frozen=True):
    policies: tuple[_LifecyclePolicy, ...] = ()
    depends_on: _DependsOn = _DependsOn()


class _JobRules(Wire, frozen=True):
    """Holds the fields of a vcjob that can stop it, though they ask for no resources."""

    tasks: tuple[_TaskRules, ...]
    policies: tuple[_LifecyclePolicy, ...] = ()


class _NewPodGroup(NamedTuple):
    queue: str | None  # It is empty if the manifest names none.
    queue_field: str  # This says where such a job names its queue.
    priority_class: str | None = None
    min_member: int | None = None  # None stands for the minimums of all its roles.
    min_resources: Mapping[str, Quantity] | None = None  # None stands for those of `min_member`.
    scheduler_name: str = ""  # Its pods get this one where their template names none.


def _pod_group(manifest: JobManifest) -> _NewPodGroup:
    metadata, spec, templates = manifest.metadata, manifest.spec, manifest.templates
    of_pods = next(filter(None, (role.metadata.annotation(QUEUE_NAME) for role in templates)), "")
    minimum: tuple[int | None, Mapping[str, Quantity] | None]
    if pasted := _pasted_pod_group(manifest):
        name, minimum = pasted.priority_class_name, (pasted.min_member or 1, pasted.min_resources)
        return _NewPodGroup(pasted.queue, "the PodGroup's `spec.queue`", name, *minimum)
    if manifest.group == JOB.group:
        job = _fields(manifest.kind, spec)
        name, scheduler = job.priority_class_name, job.scheduler_name or _SCHEDULER_NAME
        return _NewPodGroup(job.queue, "`spec.queue`", name, job.min_available, None, scheduler)
    if manifest.group == ray.GROUP:
        queue, field = metadata.label(_RAY_QUEUE_LABEL), f"the label `{_RAY_QUEUE_LABEL}`"
        name = metadata.label("ray.io/priority-class-name")
        return _NewPodGroup(queue or of_pods, field, name, scheduler_name=_SCHEDULER_NAME)
    if manifest.group == spark.GROUP:
        options = _fields(manifest.kind, spec.get("batchSchedulerOptions"))
        field, name = "`spec.batchSchedulerOptions.queue`", options.priority_class_name
        # Its `minMember` is 1, but by default enqueue wants room for all of its first pods.
        min_member, min_resources = (1, options.resources) if options.resources else (None, None)
        queue, scheduler = options.queue or of_pods, str(spec.get("batchScheduler") or "")
        return _NewPodGroup(queue, field, name, min_member, min_resources, scheduler)
    if manifest.group == _KUBEFLOW:
        policy, field = manifest.scheduling_policy, "`spec.runPolicy.schedulingPolicy.queue`"
        of_job = metadata.annotation(QUEUE_NAME) if manifest.kind == "MPIJob" else ""
        queue, name = policy.queue or of_job or of_pods, policy.priority_class
        name = name or first_pod_priority_class(templates)
        minimum = policy.min_available, policy.min_resources
        return _NewPodGroup(queue, field, name, *minimum, _SCHEDULER_NAME)
    name = first_pod_priority_class(templates)
    if manifest.group == _LEADER_WORKER_SET:
        queue, field = metadata.annotation(QUEUE_NAME), f"the annotation `{QUEUE_NAME}`"
        return _NewPodGroup(queue or of_pods, field, name, sum(role.size for role in templates))
    min_member = None if manifest.kind == "Pod" else 1
    return _NewPodGroup(of_pods, f"the pods' annotation `{QUEUE_NAME}`", name, min_member)


def _fields(kind: str, given: object) -> _GroupFields:
    with validating(kind):
        return convert(given or {}, _GroupFields)


def _joined_group(manifest: JobManifest) -> str:
    """Return the name of the PodGroup that the pods ask to join, or an empty string."""
    return manifest.templates[0].metadata.annotation(GROUP_NAME)


def _pasted_pod_group(manifest: JobManifest) -> _GroupFields | None:
    for other in manifest.others:
        match other:
            case {"kind": POD_GROUP.name, "apiVersion": str(api), "metadata": {"name": name}}:
                if api.startswith(POD_GROUP.group) and name == _joined_group(manifest):
                    return _fields(POD_GROUP.name, other.get("spec"))
    return None


def queue_named_by(manifest: JobManifest) -> NamedQueue:
    group = _pod_group(manifest)
    if group.queue:
        return NamedQueue(_printable(group.queue))
    advice = f"The queue belongs in {group.queue_field}."
    of_jobs = [manifest.metadata, *filter(None, [manifest.cron_job])]
    for metadata in (*of_jobs, *(role.metadata for role in manifest.templates)):
        for noun, given in (("annotation", metadata.annotations), ("label", metadata.labels)):
            for key in (QUEUE_NAME, _RAY_QUEUE_LABEL):
                if given and given.get(key):
                    fault = f"The {noun} `{key}` is not read where it stands. {advice}"
                    return NamedQueue(_printable(given[key]), fault=fault)
    fault = ""
    for metadata in (manifest.metadata, manifest.templates[0].metadata):
        given = (metadata.labels or {}) | (metadata.annotations or {})
        misspelt = misspelling_of(QUEUE_NAME, given) or misspelling_of(_RAY_QUEUE_LABEL, given)
        if misspelt and "kueue" not in misspelt:
            fault = f"Volcano does not read `{misspelt}`. {advice}"
    names = {role.template.spec.scheduler_name for role in manifest.templates}
    is_for_volcano = manifest.group == JOB.group or _SCHEDULER_NAME in names
    is_for_volcano |= manifest.spec.get("batchScheduler") == _SCHEDULER_NAME
    is_for_volcano |= manifest.metadata.label("ray.io/scheduler-name") == _SCHEDULER_NAME
    return NamedQueue(DEFAULT_QUEUE if is_for_volcano else "", is_default=True, fault=fault)


def _printable(name: object) -> str:
    return ascii(str(name)[:300])[1:-1]


def routing_faults(
    manifest: JobManifest | None, queue: QueueKey, state: ClusterState
) -> Iterator[str]:
    """Yield each reason why the manifest, as it is written, would not reach this queue."""
    if manifest is None:
        return
    named, group = queue_named_by(manifest), _pod_group(manifest)
    joins_unknown_group = _joined_group(manifest) and not _pasted_pod_group(manifest)
    # A name that is not read does no harm if it is that of the queue which the job gets anyway.
    is_harmless = not named.is_default and named.name == queue.name == DEFAULT_QUEUE
    if named.fault and not is_harmless:
        yield named.fault
    elif (group.queue or DEFAULT_QUEUE) != queue.name and not joins_unknown_group:
        goes = f"names the queue “{named.name}”" if group.queue else "names no queue"
        yield f"The manifest {goes}. Put “{queue.name}” in {group.queue_field}."
    for role in manifest.templates:
        name = role.template.spec.scheduler_name or group.scheduler_name
        if role.size and name != _SCHEDULER_NAME:
            field = "batchScheduler" if manifest.group == spark.GROUP else "schedulerName"
            yield (
                f"Without `{field}: {_SCHEDULER_NAME}`, its pods go to "
                f"{name or 'the default scheduler'}, which ignores Volcano's queues."
            )
            return


def read_job(manifest: JobManifest, cluster_state: ClusterState) -> Submission:
    group, copies = _pod_group(manifest), manifest.pods.copies
    roles = [role._replace(size=role.size * copies) for role in manifest.templates]
    min_member = group.min_member or sum(role.minimum for role in roles)
    assumptions = [*manifest.pods.assumptions, *_assumptions(manifest, group)]
    annotated = manifest.metadata.annotation(_MIN_MEMBER)
    has_gang_annotation = annotated.isdecimal() and len(annotated) < 10
    if has_gang_annotation and manifest.group in ("apps", "batch") and not _joined_group(manifest):
        is_read = releases.READS_GROUP_MIN_MEMBER.applies(cluster_state)
        if is_read is None:
            assumptions.append(releases.READS_GROUP_MIN_MEMBER.assumption(is_assumed=True))
        if is_read is not False:
            min_member = int(annotated)
    if manifest.kind == "Pod" and min_member > (pasted := sum(role.size for role in roles)):
        roles[-1] = roles[-1]._replace(size=roles[-1].size + min_member - pasted)
        assumptions.append("The group's pods that were not pasted are like the last one that is.")
    refusal = _refusal(manifest, roles, min_member)
    if manifest.group == JOB.group and not refusal:
        refusal = _vcjob_refusal(manifest, min_member, cluster_state)
    if min_member >= sum(role.minimum for role in roles):
        roles = _minimums_first(roles)
    pod_sets = tuple(role.pod_set for role in roles)
    enqueue_minimum = None
    if group.min_resources is not None:
        given = group.min_resources.items()
        enqueue_minimum = {name: parse_request(name, quantity) for name, quantity in given}
    elif manifest.group == JOB.group:
        enqueue_minimum = _written_requests(pod_sets, min_member)
    return Submission(
        pod_sets,
        new_pods(roles),
        min_pods=max(1, min_member),
        pod_priority_class=group.priority_class or "",
        enqueue_minimum=enqueue_minimum,
        refusal=refusal,
        assumptions=assumptions,
    )


def _assumptions(manifest: JobManifest, group: _NewPodGroup) -> Iterator[str]:
    if (name := _joined_group(manifest)) and not _pasted_pod_group(manifest):
        yield f"The PodGroup {_printable(name)} is in this queue. Paste it too to have it checked."
    elif not group.queue and manifest.group != JOB.group:
        yield f"Its namespace names no queue for it, with the annotation `{QUEUE_NAME}`."
    if manifest.group in _OPERATORS:
        yield f"{_OPERATORS[manifest.group]} has been set up to make PodGroups for Volcano."


def _refusal(manifest: JobManifest, roles: Sequence[PodSetTemplate], min_member: int) -> str:
    """Say why the gang could never be complete, or return an empty string."""
    total = sum(role.size for role in roles)
    for role in roles:
        if role.minimum > role.size:
            fault = f"`minAvailable` is {role.minimum:,}, but `replicas` is only {role.size:,}"
            return f"Volcano would refuse it: in the task “{role.name}”, {fault}."
    if min_member <= total:
        return ""
    has_min_available = manifest.group in (JOB.group, _KUBEFLOW)
    field = "`minAvailable`" if has_min_available else "`minMember`"
    fate = "Volcano would refuse it" if manifest.group == JOB.group else "It could never start"
    return f"{fate}: its {field} is {min_member:,}, but it has only {total:,} replicas in all."


def _vcjob_refusal(manifest: JobManifest, min_member: int, cluster_state: ClusterState) -> str:
    """Say why a vcjob's task names, policies or dependencies stop it, or return an empty string."""
    with validating(manifest.kind):
        job = convert(manifest.spec, _JobRules)
    names = Counter(role.name for role in manifest.templates)
    if repeated := [name for name, count in names.items() if count > 1]:
        return f"Volcano would refuse it: two tasks have the name “{repeated[0]}”."
    for policies in (job.policies, *(task.policies for task in job.tasks)):
        events = Counter(event for rule in policies for event in {rule.event, *rule.events} - {""})
        if repeated := [event for event, count in events.items() if count > 1]:
            return f"Volcano would refuse it: two of its `policies` have the event {repeated[0]}."
    tasks = list(zip(manifest.templates, job.tasks, strict=True))
    if unknown := [name for _, task in tasks for name in task.depends_on.name if name not in names]:
        return f"Volcano would refuse it: `dependsOn` names “{unknown[0]}”, which is no task."
    first_pods = sum(role.size for role, task in tasks if not task.depends_on.name)
    has_gang_plugin = "gang" in cluster_state.setup.tuning.get("plugins", "").split()
    if has_gang_plugin and first_pods < min_member:
        return (
            f"It could never start: its `minAvailable` is {min_member:,}, but until some of its "
            f"pods run, `dependsOn` lets only {first_pods:,} be created."
        )
    return ""


def _minimums_first(roles: Sequence[PodSetTemplate]) -> list[PodSetTemplate]:
    """Split off the pods that each role can do without, since a gang is a job's first pods."""
    needed = [role._replace(size=min(role.size, role.minimum)) for role in roles]
    optional = [role._replace(size=role.size - role.minimum) for role in roles]
    return [role for role in needed + optional if role.size > 0]


def _written_requests(pod_sets: Sequence[PodSet], pods_left: int) -> dict[str, Decimal]:
    """Return a vcjob's `minResources`. No limit or default stands in for a request there."""
    total: dict[str, Decimal] = {}
    for pod_set in pod_sets:
        pod, count = pod_set.pod or PodResources(), min(pods_left, pod_set.count)
        containers = tuple(replace(container, limits={}) for container in pod.containers)
        requests = total_requests(replace(pod, containers=containers))
        if count:
            add_into(total, {name: amount * count for name, amount in requests.items()})
        pods_left -= count
    return total
