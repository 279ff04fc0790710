"""Describes a job that has not been submitted, and tells what its namespace makes of its pods."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from dashboard.domain.workloads import PodResources, PodSet
from dashboard.kube.kinds import PRIORITY_CLASS, RESOURCE_QUOTA, RUNTIME_CLASS
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.limit_ranges import NamespaceLimits
from dashboard.schedulers.manifests.templates import PodSetTemplate, make_pod_set
from dashboard.schedulers.priority_classes import pod_priorities
from dashboard.schedulers.resource_quotas import NewPods, QuotaRoom, excess_of, room_for

_MAX_COMPARED_KEYS = 100


class NamedQueue(NamedTuple):
    """Tells which of a scheduler's queues a manifest asks for."""

    name: str = ""
    is_default: bool = False  # The manifest names none, and jobs like it may be sent to this one.
    fault: str = ""  # How the manifest tries to name a queue, in a way that is not read.


class Submission(NamedTuple):
    """Describes a job that does not exist yet."""

    pod_sets: tuple[PodSet, ...]  # This is what the scheduler counts for one of its workloads.
    pods: Sequence[NewPods] = ()  # These would be created, for all of its workloads together.
    copies: int = 1  # It becomes this many workloads, which are admitted one by one.
    min_pods: int | None = None  # It is of use with this few pods. None stands for all of one copy.
    priority: str = ""  # This is one of the scheduler's own classes.
    pod_priority_class: str = ""  # This PriorityClass applies where `priority` is empty.
    enqueue_minimum: dict[str, Decimal] | None = None  # Volcano's, if not that of `min_pods`.
    refusal: str = ""  # Why the job would be refused, or could run in no queue.
    assumptions: Sequence[str] = ()
    quota_entries: Sequence[str] = ()  # These count the object itself, as `count/jobs.batch` does.

    @property
    def pod_count(self) -> int:
        return sum(pod_set.count for pod_set in self.pod_sets) * self.copies

    def with_defaults(self, limits: NamespaceLimits) -> "Submission":
        """Return the job with the requests that its pods have once they are created."""
        pod_sets = []
        for pod_set in self.pod_sets:
            pod = limits.with_defaults(pod_set.pod or PodResources(), limits_first=True)
            placement = limits.with_runtime(pod_set.placement, pod)
            pod_sets.append(make_pod_set(pod_set.name, pod_set.count, pod, placement))
        return self._replace(pod_sets=tuple(pod_sets))


def new_pods(templates: Iterable[PodSetTemplate], copies: int = 1) -> list[NewPods]:
    return [
        NewPods(
            role.size * copies,
            role.pod_set.pod or PodResources(),
            role.template.spec.priority_class_name,
            role.template.spec.active_deadline_seconds is not None,
        )
        for role in templates
    ]


def first_pod_priority_class(templates: Iterable[PodSetTemplate]) -> str:
    return next(filter(None, (role.template.spec.priority_class_name for role in templates)), "")


def misspelling_of(key: str, given: Mapping[str, object] | None) -> str:
    """Return the one among a manifest's labels or annotations that was meant to be this key."""
    # A near miss must resemble the name too, since unrelated keys share long prefixes. The cutoff
    # lies between `group-name`, which is another key, and a bare `queue`.
    name = key.rpartition("/")[2]
    alike = {
        other.lower(): other
        for other in islice(given or (), _MAX_COMPARED_KEYS)
        if other != key and len(other) < 100
        if get_close_matches(name, [other.lower().rpartition("/")[2][-len(name) :]], cutoff=0.65)
    }
    if name in alike:
        return alike[name]
    return "".join(alike[other] for other in get_close_matches(key, alike, n=1, cutoff=0.7))


class PodAdmission(NamedTuple):
    """Tells whether the API server would create a job and its pods in a namespace."""

    refusal: str  # Why it would refuse the job itself, or some pod however much room there is.
    room: QuotaRoom


def admit_pods(cluster_state: ClusterState, namespace: str, job: Submission) -> PodAdmission:
    limits, priorities = NamespaceLimits(cluster_state, namespace), pod_priorities(cluster_state)
    quotas = cluster_state.in_namespace(RESOURCE_QUOTA, namespace)
    runtime_classes = cluster_state.support.get(RUNTIME_CLASS.name, {})
    created, refusals = [], []
    if excess := excess_of(quotas, dict.fromkeys(job.quota_entries, Decimal(1))):
        refusals.append(f"Kubernetes would refuse to create it. {excess.text}")
    for pods in (pods for pods in job.pods if pods.size):
        pod, name = limits.with_defaults(pods.pod, limits_first=True), pods.priority_class
        if violation := limits.refusal(pod):
            refusals.append(f"Kubernetes would refuse its pods: {violation}.")
        missing = []
        if priorities and name and name not in priorities.by_class:
            missing.append((PRIORITY_CLASS, name))
        if pod.runtime_class and pod.runtime_class not in runtime_classes:
            missing.append((RUNTIME_CLASS, pod.runtime_class))
        refusals += (
            f"Kubernetes would refuse its pods: there is no {kind.name} {class_name}."
            for kind, class_name in missing
            if not cluster_state.may_hide(kind, class_name)
        )
        default_class = priorities.default_class if priorities else ""
        created.append(pods._replace(pod=pod, priority_class=name or default_class))
    return PodAdmission(next(iter(refusals), ""), room_for(quotas, created))
