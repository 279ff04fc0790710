"""Works out the Workload that Kueue would make of a job that has not been submitted."""

from functools import partial

from msgspec.structs import replace

from dashboard.domain.pending_queues import new_workload_key
from dashboard.domain.queues import QueueKey
from dashboard.domain.records import Setup
from dashboard.domain.workloads import (
    PodResources,
    PodSet,
    SchedulingStatus,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds, releases
from dashboard.schedulers.kueue.configuration import configuration_of
from dashboard.schedulers.kueue.parsing.messages import MessageHint
from dashboard.schedulers.kueue.parsing.topology import request_in_annotations, with_request
from dashboard.schedulers.kueue.rounding import rounded
from dashboard.schedulers.kueue.routing import DEFAULT_QUEUE, queue_named_by, queue_of_plain_pods
from dashboard.schedulers.manifests import JobManifest, ray, spark
from dashboard.schedulers.manifests.templates import JobPods, PodSetTemplate
from dashboard.schedulers.priority_classes import pod_priorities
from dashboard.schedulers.submissions import Submission, first_pod_priority_class, new_pods

_PREFIX = "kueue.x-k8s.io/"
_ELASTIC_JOB = f"{_PREFIX}elastic-job"
_MIN_PARALLELISM = f"{_PREFIX}job-min-parallelism"


def read_job(manifest: JobManifest, cluster_state: ClusterState) -> Submission:
    if manifest.group == "batch.volcano.sh":
        raise ValueError("Kueue does not queue Volcano's Jobs. Choose one of Volcano's queues.")
    setup, metadata = cluster_state.setup, manifest.metadata
    created = _workload_pods(manifest)
    counted = _as_counted(manifest, created, setup)
    fewest = _number(metadata.annotation(_MIN_PARALLELISM))
    if manifest.group != "batch" or not releases.PARTIAL_ADMISSION.is_assumed(setup):
        fewest = None
    own_class = metadata.label(kinds.PRIORITY_CLASS_LABEL)
    if manifest.kind == "Deployment" or queue_of_plain_pods(manifest):
        own_class = own_class or manifest.templates[0].metadata.label(kinds.PRIORITY_CLASS_LABEL)
    policy_class = manifest.scheduling_policy.priority_class
    too_many, doubt = _check_pod_set_count(len(counted.templates), setup)
    doubts = [doubt]
    if not own_class and "default" in priority_classes(cluster_state):
        doubts.append(releases.DEFAULT_PRIORITY_CLASS.assumption(setup))
    local_queues = {key.name for key in cluster_state.queues if key.namespace}
    if queue_named_by(manifest).is_default and DEFAULT_QUEUE in local_queues:
        doubts.append(releases.DEFAULT_LOCAL_QUEUE.assumption(setup))
    pod_sets = tuple(_pod_set(role, fewest) for role in counted.templates)
    if _is_made_from_pods(manifest, setup):
        pod_sets = tuple(map(_with_limits_as_requests, pod_sets))
    return Submission(
        pod_sets,
        new_pods(created.templates, created.copies),
        created.copies,
        min_pods=1 if manifest.group == "batch" else None,  # A Job gets on with the pods it has.
        priority=own_class or _default_class(cluster_state),
        pod_priority_class=policy_class or first_pod_priority_class(counted.templates),
        refusal=_refusal(manifest, setup) or too_many,
        assumptions=[*counted.assumptions, *filter(None, doubts)],
    )


def _is_made_from_pods(manifest: JobManifest, setup: Setup) -> bool:
    """Tell whether Kueue makes the Workload from pods that exist, and not from a template."""
    if manifest.kind == "StatefulSet" and not queue_of_plain_pods(manifest):
        # Where the release is unknown, this reading refuses no job that Kubernetes would take.
        return not releases.STATEFUL_SET_FROM_TEMPLATE.applies(setup)
    return manifest.kind in ("Pod", "Deployment", "StatefulSet")


def _with_limits_as_requests(pod_set: PodSet) -> PodSet:
    """Fill in missing requests as the API server does, before any default of a LimitRange."""
    pod = pod_set.pod or PodResources()
    containers = tuple(
        replace(container, requests=container.limits | container.requests)
        for container in pod.containers
    )
    return replace(pod_set, pod=replace(pod, containers=containers))


def _number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _workload_pods(manifest: JobManifest) -> JobPods:
    """Return the job's pods, divided into workloads as Kueue divides them."""
    if manifest.pod_group_name:
        return _whole_group(manifest)
    if queue_of_plain_pods(manifest):
        (role,) = manifest.templates
        return JobPods([role._replace(size=1)], role.size * manifest.pods.copies)
    return manifest.pods


def _check_pod_set_count(count: int, setup: Setup) -> tuple[str, str]:
    """Return why a Workload cannot have this many pod sets, and what that answer assumes."""
    most, assumption = 8, ""
    for behavior, raised in ((releases.TEN_POD_SETS, 10), (releases.EIGHTEEN_POD_SETS, 18)):
        if count > most and behavior.is_assumed(setup):
            most, assumption = raised, behavior.assumption(setup)
    if count <= most:
        return "", assumption
    return f"Kueue would refuse it: it has {count} pod sets, and a Workload may have {most}.", ""


def _whole_group(manifest: JobManifest) -> JobPods:
    """Return all pods of a group. Those that were not pasted are like the last role."""
    roles = list(manifest.templates)
    pasted = sum(role.size for role in roles)
    left = total = _number(manifest.metadata.annotation(kinds.POD_GROUP_SIZE)) or pasted
    if manifest.metadata.annotation(kinds.POD_GROUP_FAST_ADMISSION) == "true":
        roles = roles[:1]  # Kueue then makes the Workload from the first pod alone.
    for index, role in enumerate(roles):
        size = left if index == len(roles) - 1 else min(left, role.size)
        roles[index], left = role._replace(size=size), left - size
    if pasted >= total:
        return JobPods(roles)
    assumption = f"The group has {total:,} pods. Those not pasted are like the last one that is."
    return JobPods(roles, assumptions=[assumption])


def _as_counted(manifest: JobManifest, created: JobPods, setup: Setup) -> JobPods:
    """Return the pods as this release of Kueue counts them, which may not be as they are made."""
    behaviors = []
    if manifest.group == ray.GROUP:
        additions = releases.RAY_AUTOSCALER, releases.RAY_SIDECAR_SUBMITTER, releases.RAY_CLEANUP
        count = partial(ray.pods_of, manifest.kind, manifest.spec, manifest.metadata)
        assumed = (addition.is_assumed(setup) for addition in additions)
        counting = ray.Counting(*assumed)._replace(replica_bounds=False)
        counted = count(counting)
        for index, addition in enumerate(additions):  # Only those that matter here are mentioned.
            otherwise = counting._replace(**{counting._fields[index]: not counting[index]})
            if count(otherwise).templates != counted.templates:
                behaviors.append(addition)
    elif manifest.group == spark.GROUP:
        behaviors.append(releases.SPARK_REQUESTS)
        fields = spark.without_template_specs(manifest.spec)
        is_exact = releases.SPARK_REQUESTS.is_assumed(setup)
        counted = spark.pods_of(fields) if is_exact else spark.pods_from_fields(fields)
        if fields != manifest.spec:
            ignored = "Kueue counts nothing that is in a Spark role's `template.spec`."
            counted = counted._replace(assumptions=[*counted.assumptions, ignored])
    else:
        return created
    doubts = filter(None, (behavior.assumption(setup) for behavior in behaviors))
    return counted._replace(assumptions=[*counted.assumptions, *doubts])


def _refusal(manifest: JobManifest, setup: Setup) -> str:
    """Say why Kueue would refuse the job, or return an empty string."""
    spec, metadata, fault = manifest.spec, manifest.metadata, ""
    # With the configuration unread, the feature gate for elastic jobs may have been switched on.
    has_no_slices = configuration_of(setup) and releases.ELASTIC_JOBS.applies(setup) is False
    may_grow = metadata.annotation(_ELASTIC_JOB) == "true" and not has_no_slices
    elastic = f'an elastic job, with `{_ELASTIC_JOB}: "true"` and its feature gate on'
    if manifest.kind == "RayJob" and spec.get("shutdownAfterJobFinishes") is not True:
        fault = "a RayJob must have `shutdownAfterJobFinishes: true`"
    elif manifest.group == ray.GROUP and ray.has_autoscaling(manifest.kind, spec) and not may_grow:
        fault = f"`enableInTreeAutoscaling` needs {elastic}"
    elif manifest.group == spark.GROUP:
        size = spark.foreign_memory_size(spec)
        if spec.get("mode") == "client":
            fault = "a SparkApplication must have `mode: cluster`"
        elif spec.get("dynamicAllocation", {}).get("enabled") and not may_grow:
            fault = f"`dynamicAllocation` needs {elastic}"
        elif size and releases.SPARK_REQUESTS.applies(setup):
            fault = f"the memory size {size} must be in Java's units, such as 512m or 2g"
    elif manifest.group == "batch" and (fewest := metadata.annotation(_MIN_PARALLELISM)):
        pods = manifest.templates[0].size
        if not 0 < (_number(fewest) or 0) < pods:
            fault = f"`{_MIN_PARALLELISM}` must be above 0, and below its {pods:,} pods"
    elif manifest.kind == "Pod":
        name, size = kinds.POD_GROUP_LABEL, metadata.annotation(kinds.POD_GROUP_SIZE)
        has_name = metadata.label(name) or metadata.annotation(name)
        if (has_name or size) and not (has_name and _number(size)):
            fault = f"a pod of a group needs `{name}`, and a number in `{kinds.POD_GROUP_SIZE}`"
    return f"Kueue would refuse it: {fault}." if fault else ""


def _default_class(cluster_state: ClusterState) -> str:
    """Return the WorkloadPriorityClass that a job gets if it names none, or an empty string."""
    exists = "default" in cluster_state.support.get(kinds.PRIORITY_CLASS.name, {})
    is_applied = exists and releases.DEFAULT_PRIORITY_CLASS.is_assumed(cluster_state.setup)
    return "default" if is_applied else ""


def priority_classes(cluster_state: ClusterState) -> dict[str, int]:
    records = cluster_state.support.get(kinds.PRIORITY_CLASS.name, {})
    classes = {name: record.facts["value"] for name, record in records.items()}
    of_pods = pod_priorities(cluster_state)
    return {
        "": classes.get(_default_class(cluster_state), of_pods.default if of_pods else 0)
    } | classes


def workload_for(job: Submission, queue: QueueKey, parent: str, priority: int) -> WorkloadGroup:
    resources = WorkloadResources(tuple(map(_rounded, job.pod_sets)))
    route = queue.namespace, queue.name, parent
    status = SchedulingStatus(message_hint=MessageHint.NOT_TRIED)
    key = new_workload_key(priority)
    return WorkloadGroup(*route, WorkloadState.PENDING, resources, job.copies, status, sort_key=key)


def _rounded(pod_set: PodSet) -> PodSet:
    """Round the requests of each pod up as Kueue does. It counts `pods` by itself."""
    requests = {
        name: rounded(name, rounded(name, total / pod_set.count) * pod_set.count)
        for name, total in pod_set.requests.items()
        if pod_set.count and name != "pods"
    }
    return replace(pod_set, requests=requests)


def _pod_set(pods: PodSetTemplate, min_count: int | None) -> PodSet:
    pod_set = replace(pods.pod_set, min_count=min_count)
    return with_request(pod_set, request_in_annotations(pods.metadata.annotation))
