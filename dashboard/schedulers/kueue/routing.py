"""Tells which LocalQueue a manifest leads to, and why it would not reach the chosen one."""

from collections.abc import Iterator

from dashboard.domain.queues import QueueKey
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.configuration import configuration_of
from dashboard.schedulers.kueue.kinds import QUEUE_LABEL
from dashboard.schedulers.manifests import JobManifest
from dashboard.schedulers.submissions import NamedQueue, misspelling_of

_DEFAULT_QUEUE = "default"
# Each of these integrations also switches on the one for pods.
_BUILT_ON_PODS = {"deployment", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset"}


def queue_named_by(manifest: JobManifest) -> NamedQueue:
    name = manifest.metadata.label(QUEUE_LABEL)
    if not name and manifest.kind == "Deployment":  # Kueue then queues its pods as plain ones.
        name = manifest.templates[0].metadata.label(QUEUE_LABEL)
    if name:
        return NamedQueue(name)
    return NamedQueue(_DEFAULT_QUEUE, is_default=True, fault=_unread_label(manifest))


def _unread_label(manifest: JobManifest) -> str:
    """Say where the manifest has the queue label, or something like it, that Kueue overlooks."""
    if manifest.cron_job and manifest.cron_job.label(QUEUE_LABEL):
        return f"The label `{QUEUE_LABEL}` is on the CronJob, and belongs on its `jobTemplate`."
    if any(role.metadata.label(QUEUE_LABEL) for role in manifest.templates):
        owner = "jobTemplate" if manifest.cron_job else manifest.kind
        return f"The label `{QUEUE_LABEL}` is on a pod template, and belongs on the {owner} itself."
    if manifest.metadata.annotation(QUEUE_LABEL):
        return f"`{QUEUE_LABEL}` is given as an annotation, and must be a label."
    if misspelt := misspelling_of(QUEUE_LABEL, manifest.metadata.labels):
        return f"Kueue does not read the label `{misspelt}`. Its key must be `{QUEUE_LABEL}`."
    return ""


def routing_faults(manifest: JobManifest, queue: QueueKey, state: ClusterState) -> Iterator[str]:
    """Yield each reason why the manifest, as it is written, would not reach this queue."""
    named, configuration = queue_named_by(manifest), configuration_of(state.setup)
    label = f"`{QUEUE_LABEL}: {queue.name}`"
    if not named.is_default:
        if named.name != queue.name:
            yield f"The manifest's label names the queue “{named.name}”. Change it to {label}."
    elif queue.name != _DEFAULT_QUEUE or not releases.DEFAULT_LOCAL_QUEUE.is_assumed(state.setup):
        fate = "run outside every queue"
        if configuration and configuration.manages_jobs_without_queue_name:
            fate = "stay suspended"
        if releases.DEFAULT_LOCAL_QUEUE.is_assumed(state.setup):
            fate += f", or go to the queue “{_DEFAULT_QUEUE}” if its namespace has one"
        yield named.fault or f"The manifest lacks the label {label}, so the job would {fate}."
    elif named.fault:
        yield named.fault
    frameworks = set(configuration.frameworks) if configuration else set()
    if frameworks & _BUILT_ON_PODS:
        frameworks.add("pod")
    if frameworks and (needed := _integration(manifest)) not in frameworks:
        yield (
            f"Kueue would not queue a {manifest.kind}: an admin must first add `{needed}` to "
            "`integrations.frameworks` in its configuration."
        )


def _integration(manifest: JobManifest) -> str:
    """Return the name by which Kueue's configuration switches on this kind of job."""
    if manifest.group == "batch":
        return "batch/job"
    if manifest.kind == "Deployment" and manifest.templates[0].metadata.label(QUEUE_LABEL):
        return "pod"
    kind = manifest.kind.lower()
    return kind if manifest.group in ("", "apps") else f"{manifest.group}/{kind}"
