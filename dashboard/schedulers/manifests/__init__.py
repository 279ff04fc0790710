"""Reads a job's manifest as someone has typed it, for the fit check."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from dashboard.kube.kinds import Name
from dashboard.schedulers.manifests import job_kinds
from dashboard.schedulers.manifests.templates import JobPods, ManifestMetadata, PodSetTemplate
from dashboard.schedulers.wire import TYPE_WORDS, Count, Quantity, Wire, without_nulls

KINDS = (
    "Job, CronJob, JobSet, Pod, Deployment, StatefulSet, LeaderWorkerSet, RayJob, RayCluster, "
    "RayService, SparkApplication, AppWrapper, Kubeflow training job or Volcano Job"
)
_MAX_POD_SETS = 64
# Pods that have the same value under one of these keys are one job, to Kueue or to Volcano.
_GROUP_KEYS = ("kueue.x-k8s.io/pod-group-name", "scheduling.k8s.io/group-name")


class _Object(Wire, frozen=True):
    api_version: Name
    kind: Name
    spec: dict[str, Any] = {}
    metadata: ManifestMetadata = ManifestMetadata()


class _JobTemplate(Wire, frozen=True):
    spec: dict[str, Any]
    metadata: ManifestMetadata = ManifestMetadata()


class _CronJobSpec(Wire, frozen=True):
    job_template: _JobTemplate


class SchedulingPolicy(Wire, frozen=True):
    """Holds what a Kubeflow job tells a gang scheduler."""

    queue: Name = ""
    priority_class: Name = ""
    min_available: Count | None = None
    min_resources: dict[str, Quantity] | None = None


class _RunPolicy(Wire, frozen=True):
    scheduling_policy: SchedulingPolicy | None = None


class JobManifest(NamedTuple):
    group: str
    kind: str
    metadata: ManifestMetadata  # For a CronJob, this and `spec` are what its Jobs get.
    spec: Mapping[str, Any]
    pods: JobPods
    cron_job: ManifestMetadata | None = None  # This is a CronJob's own metadata.
    others: Sequence[Mapping[str, Any]] = ()  # These objects were pasted with it, and are no jobs.

    @property
    def templates(self) -> Sequence[PodSetTemplate]:
        return self.pods.templates

    @property
    def quota_entries(self) -> list[str]:
        """Return the entries of a ResourceQuota that count this object, unless it is a Pod."""
        kinds = [self.kind, "Job"] if self.cron_job else [self.kind]
        return [f"count/{kind.lower()}s.{self.group}" for kind in kinds if self.group]

    @property
    def scheduling_policy(self) -> SchedulingPolicy:
        with validating(self.kind):
            run_policy = msgspec.convert(self.spec.get("runPolicy") or {}, _RunPolicy)
        return run_policy.scheduling_policy or SchedulingPolicy()

    @property
    def pod_group_name(self) -> str:
        """Return the name of the group that a plain Pod belongs to, or an empty string."""
        names = (self.metadata.label(key) or self.metadata.annotation(key) for key in _GROUP_KEYS)
        return next(filter(None, names), "") if self.kind == "Pod" else ""


def read_jobs(documents: Sequence[Any]) -> list[JobManifest]:
    """Return the jobs among the objects. The pods of one group are one job. Raise ValueError."""
    jobs: dict[object, JobManifest] = {}
    others = []
    for index, document in enumerate(documents):
        if (job := read_manifest(document)) is None:
            others.append(document)
            continue
        key = (job.metadata.namespace, job.pod_group_name) if job.pod_group_name else index
        jobs[key] = _with_pod(jobs[key], job.templates[0]) if key in jobs else job
    return [job._replace(others=others) for job in jobs.values()]


def _with_pod(group: JobManifest, pod: PodSetTemplate) -> JobManifest:
    """Add a pod to its group, as one more of a role that is alike or else as a new role."""
    roles = list(group.templates)
    for index, role in enumerate(roles):
        if role.template.spec == pod.template.spec:
            roles[index] = role._replace(size=role.size + 1)
            break
    else:
        roles.append(pod._replace(name=pod.metadata.name or f"role-{len(roles) + 1}"))
    _check_number(roles)
    return group._replace(pods=JobPods(roles))


def read_manifest(document: object) -> JobManifest | None:
    """Read a job, or return None for another kind. Raise ValueError if the job is invalid."""
    if not isinstance(document, dict):
        raise ValueError("This is no Kubernetes object: it needs `apiVersion`, `kind` and `spec`.")
    with validating(str(document.get("kind", "object"))[:60]):
        job = msgspec.convert(without_nulls(document), _Object)
        group = job.api_version.rpartition("/")[0]
        kind, metadata, spec, cron_job = job.kind, job.metadata, job.spec, None
        if kind == "CronJob" and group in ("batch", "batch.volcano.sh"):
            made = msgspec.convert(spec, _CronJobSpec).job_template
            kind, spec, cron_job = "Job", made.spec, metadata
            metadata = msgspec.structs.replace(made.metadata, namespace=metadata.namespace)
        if (pods := job_kinds.pods_of(group, kind, spec, metadata)) is None:
            return None
    if cron_job:
        pods = pods._replace(assumptions=["The CronJob makes one Job, and does so now."])
    _check_number(pods.templates)
    if not (pods.copies and any(template.size for template in pods.templates)):
        raise ValueError("It has no pods: every count in it is 0.")
    return JobManifest(group, job.kind, metadata, spec, pods, cron_job)


def _check_number(templates: Sequence[PodSetTemplate]) -> None:
    if not 0 < len(templates) <= _MAX_POD_SETS:
        raise ValueError(f"It must have from 1 to {_MAX_POD_SETS} pod templates.")


@contextmanager
def validating(kind: str) -> Iterator[None]:
    """Turn the error of a field that has the wrong type into a ValueError in plain words."""
    try:
        yield
    except msgspec.ValidationError as error:
        raise ValueError(f"This is no valid {kind}. {_in_plain_words(str(error))}.") from error


def _in_plain_words(fault: str) -> str:
    fault = re.sub(r"`(\w+)(?: \| null)?`", lambda name: TYPE_WORDS.get(name[1], name[0]), fault)
    fault = fault.replace(" - at `$.", " at `")
    return fault.replace("Object contains", "It has the").replace("Object missing", "It lacks the")
