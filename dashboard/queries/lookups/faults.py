"""Tells what is wrong with pods, from their status."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from dashboard.schedulers.lookups import ApiObjectMetadata
from dashboard.schedulers.wire import Condition, Wire, find_condition

MAX_FAULTS = 10
MAX_NAMED = 5
_SLOW_AFTER = timedelta(minutes=5)

# Each fault has a title and advice. The most informative faults come first.
FAULTS = {
    "cannot-create": (
        "Pods cannot be created",
        "The API server refuses them. Usual causes are the namespace's ResourceQuota, and a "
        "PriorityClass or service account that does not exist.",
    ),
    "image-pull": (
        "The image cannot be pulled",
        "Check the image's name and tag, and the pull secret if the registry is private.",
    ),
    "bad-config": (
        "A container cannot be set up",
        "Create the Secret or ConfigMap that it needs, or correct the pod spec.",
    ),
    "cannot-start": ("A container cannot start", "Check its command, mounts and hooks."),
    "out-of-memory": ("Out of memory", "Raise the container's memory limit, or use less."),
    "crash-loop": ("A container keeps crashing", "`kubectl logs --previous` shows its last run."),
    "unschedulable": (
        "Not placed on a node",
        "Quota does not promise a node. It waits for one that has room, and suits its "
        "selectors and tolerations.",
    ),
    "evicted": ("Removed from its node", "Its job may start another pod in its place."),
    "failed": ("Failed", "`kubectl logs` shows what it printed."),
    "node-lost": ("Its node does not answer", "An admin can check the node."),
    "slow-start": (
        "Still starting",
        "A large image takes long to pull. The events tell of a volume that cannot be mounted.",
    ),
    "not-ready": ("Running, but not ready", "Check its readiness probe, and its log."),
}
_BY_WAITING_REASON = {
    "ErrImagePull": "image-pull",
    "ImagePullBackOff": "image-pull",
    "ErrImageNeverPull": "image-pull",
    "InvalidImageName": "image-pull",
    "ImageInspectError": "image-pull",
    "RegistryUnavailable": "image-pull",
    "SignatureValidationFailed": "image-pull",
    "CreateContainerConfigError": "bad-config",
    "CreateContainerError": "cannot-start",
    "RunContainerError": "cannot-start",
    "PreStartHookError": "cannot-start",
    "PostStartHookError": "cannot-start",
    "CrashLoopBackOff": "crash-loop",
}
_BY_EXIT_REASON = {
    "OOMKilled": "out-of-memory",
    "StartError": "cannot-start",
    "ContainerCannotRun": "cannot-start",
}


class _StateWaiting(Wire, frozen=True):
    reason: str = ""
    message: str = ""


class _StateTerminated(Wire, frozen=True):
    """Leaves the message unread, because it can be the end of the container's log."""

    reason: str = ""
    exit_code: int = 0


class _ContainerState(Wire, frozen=True):
    waiting: _StateWaiting | None = None
    terminated: _StateTerminated | None = None


class _ContainerStatus(Wire, frozen=True):
    name: str = ""
    restart_count: int = 0
    state: _ContainerState = _ContainerState()
    last_state: _ContainerState = _ContainerState()


class _LivePodStatus(Wire, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class LivePod(Wire, frozen=True):
    metadata: ApiObjectMetadata
    status: _LivePodStatus = _LivePodStatus()

    @property
    def stage(self) -> str:
        """Return the pod's phase, unless it is terminating or has a scheduling gate."""
        scheduled = find_condition(self.status.conditions, "PodScheduled")
        if self.metadata.deletion_timestamp:
            return "Terminating"
        return "Gated" if scheduled and scheduled.reason == "SchedulingGated" else self.status.phase


class Symptom(NamedTuple):
    """Shows one of the `FAULTS` in one pod or container."""

    label: str
    reason: str
    message: str = ""
    container: str = ""


class PodFault(NamedTuple):
    """Groups the pods that have one fault. The reason and the message are the first pod's."""

    label: str
    reason: str
    message: str
    container: str = ""
    pods: tuple[str, ...] = ()  # The first few.
    pod_count: int = 0
    seen_at: datetime | None = None  # Set if it comes from an event, and not from the pods' status.

    @property
    def title(self) -> str:
        return FAULTS[self.label][0]

    @property
    def advice(self) -> str:
        return FAULTS[self.label][1]


def pod_faults(
    pods: Iterable[LivePod], now: datetime, redact: Callable[[str], str]
) -> list[PodFault]:
    """Group the pods' symptoms by fault and container, the most informative fault first."""
    groups: defaultdict[tuple[str, str], list[tuple[str, Symptom]]] = defaultdict(list)
    for pod in pods:
        for symptom in pod_symptoms(pod, now):
            groups[symptom.label, symptom.container].append((pod.metadata.name, symptom))
    faults = []
    for key in sorted(groups, key=lambda key: ([*FAULTS].index(key[0]), key))[:MAX_FAULTS]:
        names, first = [name for name, _ in groups[key]], groups[key][0][1]
        message, named = redact(first.message), tuple(names[:MAX_NAMED])
        label, container = key
        faults.append(PodFault(label, first.reason, message, container, named, len(names)))
    return faults


def pod_symptoms(pod: LivePod, now: datetime) -> list[Symptom]:
    """Return what is wrong with a pod: an eviction, or else its containers or its status."""
    status = pod.status
    if status.phase == "Succeeded":
        return []
    disrupted = find_condition(status.conditions, "DisruptionTarget")
    if disrupted and disrupted.holds:
        return [Symptom("evicted", disrupted.reason, disrupted.message)]
    if status.reason in ("Evicted", "Preempting"):
        return [Symptom("evicted", status.reason, status.message)]
    if pod.metadata.deletion_timestamp:  # Its containers are killed on purpose.
        return []
    containers = (*status.init_container_statuses, *status.container_statuses)
    symptoms = [symptom for container in containers for symptom in _container_symptoms(container)]
    return symptoms or list(_status_symptoms(status, now))


def _container_symptoms(container: _ContainerStatus) -> Iterator[Symptom]:
    waiting, ended = container.state.waiting, container.state.terminated
    restarts = container.restart_count
    label = _BY_WAITING_REASON.get(waiting.reason) if waiting else None
    if waiting and label and label != "crash-loop":
        # The message about a container that cannot start quotes its command.
        message = "" if label == "cannot-start" else waiting.message
        yield Symptom(label, waiting.reason, message, container.name)
    elif waiting and label:
        last = container.last_state.terminated
        message = _describe_exit(last, restarts) if last else ""
        label = _BY_EXIT_REASON.get(last.reason if last else "", label)
        yield Symptom(label, waiting.reason, message, container.name)
    elif ended and ended.exit_code:
        label = _BY_EXIT_REASON.get(ended.reason, "crash-loop" if restarts else "failed")
        yield Symptom(label, ended.reason, _describe_exit(ended, restarts), container.name)


def _describe_exit(ended: _StateTerminated, restarts: int) -> str:
    again = f" Restarts so far: {restarts}." if restarts else ""
    return f"It ended with exit code {ended.exit_code} ({ended.reason or 'Error'}).{again}"


def _status_symptoms(status: _LivePodStatus, now: datetime) -> Iterator[Symptom]:
    scheduled = find_condition(status.conditions, "PodScheduled")
    ready = find_condition(status.conditions, "Ready")

    def is_old(condition: Condition) -> bool:
        return now - (condition.last_transition_time or now) > _SLOW_AFTER

    if status.phase == "Failed":
        yield Symptom("failed", status.reason or status.phase, status.message)
    elif status.phase == "Unknown" or status.reason == "NodeLost":
        yield Symptom("node-lost", status.reason or status.phase, status.message)
    elif scheduled and not scheduled.holds:
        if scheduled.reason != "SchedulingGated":
            yield Symptom("unschedulable", scheduled.reason, scheduled.message)
    elif status.phase == "Pending" and scheduled and is_old(scheduled):
        yield Symptom("slow-start", status.phase, "It has had a node for over 5 minutes.")
    elif status.phase == "Running" and ready and not ready.holds and is_old(ready):
        yield Symptom("not-ready", ready.reason, ready.message)
