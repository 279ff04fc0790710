"""Tells which LocalQueue a manifest leads to, and why it would not reach the chosen one."""

from collections.abc import Iterator

from dashboard.domain.queues import QueueKey
from dashboard.kube.kinds import NAMESPACE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import releases
from dashboard.schedulers.kueue.configuration import configuration_of
from dashboard.schedulers.kueue.kinds import QUEUE_LABEL
from dashboard.schedulers.manifests import JobManifest
from dashboard.schedulers.submissions import NamedQueue, misspelling_of

DEFAULT_QUEUE = "default"
_NAME_LABEL = "kubernetes.io/metadata.name"
_SELECTOR = "`managedJobsNamespaceSelector`"
# Each of these integrations also switches on the one for pods.
_BUILT_ON_PODS = {"deployment", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset"}


def queue_named_by(manifest: JobManifest) -> NamedQueue:
    if name := manifest.metadata.label(QUEUE_LABEL) or queue_of_plain_pods(manifest):
        return NamedQueue(name)
    return NamedQueue(DEFAULT_QUEUE, is_default=True, fault=_unread_label(manifest))


def queue_of_plain_pods(manifest: JobManifest) -> str:
    """Return the queue of a Deployment's or StatefulSet's pods, if Kueue takes them one by one."""
    if manifest.group != "apps":
        return ""
    if manifest.kind == "StatefulSet" and manifest.metadata.label(QUEUE_LABEL):
        return ""
    return manifest.templates[0].metadata.label(QUEUE_LABEL)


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


def routing_faults(
    manifest: JobManifest | None, queue: QueueKey, state: ClusterState
) -> Iterator[str]:
    """Yield each reason why a job, with this manifest if any, would not reach the queue."""
    is_pod_based = manifest is not None and _integration(manifest) in {"pod", *_BUILT_ON_PODS}
    is_filtered = is_pod_based or releases.IGNORES_UNMANAGED_NAMESPACE.is_assumed(state.setup)
    if is_filtered and _is_managed(queue.namespace, state) is False:
        yield (
            f"Kueue ignores jobs in the namespace {queue.namespace}: an admin must first make it "
            f"match {_SELECTOR} in Kueue's configuration."
        )
    if manifest:
        yield from _manifest_faults(manifest, queue, state)


def namespace_assumption(namespace: str, state: ClusterState) -> str:
    """Say what is taken for granted about whether Kueue manages the namespace, if anything is."""
    is_managed = _is_managed(namespace, state)
    if is_managed is None:
        return f"Its namespace, whose labels were not read, matches Kueue's {_SELECTOR}."
    return "" if is_managed else releases.IGNORES_UNMANAGED_NAMESPACE.assumption(state.setup)


def _is_managed(namespace: str, state: ClusterState) -> bool | None:
    """Tell whether the configuration selects the namespace, or return None if that is unknown."""
    configuration = configuration_of(state.setup)
    selector = configuration.managed_namespaces if configuration else ()
    record = state.support.get(NAMESPACE.name, {}).get(namespace)
    labels = {_NAME_LABEL: namespace} | (record.facts["labels"] if record else {})
    known = [requirement for requirement in selector if record or requirement.key in labels]
    if not all(requirement.matches(labels) for requirement in known):
        return False
    return True if len(known) == len(selector) else None


def _manifest_faults(manifest: JobManifest, queue: QueueKey, state: ClusterState) -> Iterator[str]:
    named, configuration = queue_named_by(manifest), configuration_of(state.setup)
    label = f"`{QUEUE_LABEL}: {queue.name}`"
    if not named.is_default:
        if named.name != queue.name:
            yield f"The manifest's label names the queue “{named.name}”. Change it to {label}."
    elif queue.name != DEFAULT_QUEUE or not releases.DEFAULT_LOCAL_QUEUE.is_assumed(state.setup):
        fate = "run outside every queue"
        if configuration and configuration.manages_jobs_without_queue_name:
            fate = "stay suspended"
        if releases.DEFAULT_LOCAL_QUEUE.is_assumed(state.setup):
            fate += f", or go to the queue “{DEFAULT_QUEUE}” if its namespace has one"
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
    if queue_of_plain_pods(manifest):
        return "pod"
    kind = manifest.kind.lower()
    return kind if manifest.group in ("", "apps") else f"{manifest.group}/{kind}"
