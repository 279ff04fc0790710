"""Finds what keeps Kueue from admitting anything: its controller, or `blockAdmission`."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from dashboard.domain.pending_queues import key_timestamp
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.records import DeploymentStatus
from dashboard.domain.stalls import MAX_STORED_WORKLOADS, Stall, StallingWorkload, StallReason
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers import stalls
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.configuration import Configuration, configuration_of
from dashboard.schedulers.kueue.parsing.messages import MessageHint
from dashboard.schedulers.kueue.stuck_evictions import find_stuck_evictions
from dashboard.schedulers.stalls import QuotaHolder, StallContext

UNREADY_GRACE = timedelta(minutes=2)  # Pods normally take some time to become ready.
SILENCE_GRACE = timedelta(minutes=5)  # A running controller gives a new object a status at once.
_SHUTDOWN_TIME = timedelta(minutes=1)
_EFFECT = "Meanwhile its webhooks refuse new Jobs, and edits of cluster queues and workloads."


def find_stalls(context: StallContext) -> list[Stall]:
    deployment = stalls.current_deployment(context.cluster_state)
    down = stalls.controller_down("Kueue", deployment, _EFFECT)
    if down and not _works_all_the_same(context, deployment):
        return [down]
    found = [_unready_workloads(context), *find_stuck_evictions(context)]
    if deployment is None:
        found.append(_unresponsive_controller(context))
    return [stall for stall in found if stall]


def admits_one_at_a_time(cluster_state: ClusterState) -> bool:
    """Tell whether `blockAdmission` is on, by the configuration or else by Kueue's message."""
    if configuration := configuration_of(cluster_state.setup):
        return configuration.blocks_admission
    reasons = {stall.reason for stall in cluster_state.setup.stalls}
    return StallReason.UNREADY_WORKLOADS in reasons or bool(_queues_told_to_wait(cluster_state))


def _works_all_the_same(context: StallContext, deployment: DeploymentStatus | None) -> bool:
    """Tell whether Kueue works all the same, as a pod does that only fails its readiness probe."""
    if not (deployment and deployment.unavailable_since):
        return False
    last_sign = context.last_sign_of_life()
    return bool(last_sign and last_sign > deployment.unavailable_since + _SHUTDOWN_TIME)


def _queues_told_to_wait(cluster_state: ClusterState) -> set[str]:
    """Return the cluster queues in which Kueue has told a workload to wait for others' pods."""
    return {
        group.cluster_queue
        for group in cluster_state.workloads
        if group.scheduling_status.message_hint == MessageHint.UNREADY_PODS
    }


def _unready_workloads(context: StallContext) -> Stall | None:
    """Return the wait of `blockAdmission`, if any workload is not ready.

    Kueue counts each workload that holds quota and whose PodsReady condition is not true. That
    includes one that only waits for an admission check, and one that has no such condition."""
    configuration = configuration_of(context.cluster_state.setup)
    witnesses = set() if configuration else _queues_told_to_wait(context.cluster_state)
    if not (configuration.blocks_admission if configuration else witnesses):
        return None

    def unready_since(holder: QuotaHolder) -> datetime:
        return holder.progress.recovering_since or holder.reserved_at or context.now

    unready = [holder for holder in context.quota_holders() if not holder.progress.has_ready_pods]
    if not unready:
        return None
    unready.sort(key=lambda holder: (unready_since(holder), holder.namespace, holder.name))
    since = unready_since(unready[0])
    return Stall(
        StallReason.UNREADY_WORKLOADS,
        "Kueue is waiting for unready jobs",
        "Kueue admits nothing in any queue while a job that holds quota has unready pods, because "
        "`waitForPodsReady.blockAdmission` is on.",
        "Find out why the pods of the unready jobs do not start, or deactivate those jobs.",
        since=since,
        counts_from=stalls.counts_from(since, UNREADY_GRACE, context.now),
        workloads=tuple(
            StallingWorkload(*holder[:4], _eviction_time(holder, configuration))
            for holder in unready[:MAX_STORED_WORKLOADS]
        ),
        workload_count=len(unready),
        workloads_heading="Not ready",
        witnesses=tuple(sorted(witnesses or {unready[0].cluster_queue})),
    )


def _eviction_time(holder: QuotaHolder, configuration: Configuration | None) -> datetime | None:
    """Return when Kueue's timeout evicts an unready workload. It runs only once it is admitted."""
    if not (configuration and holder.admitted_at):
        return None
    start, seconds = holder.admitted_at, configuration.pods_ready_timeout_seconds
    if holder.progress.recovering_since:
        start, seconds = holder.progress.recovering_since, configuration.recovery_timeout_seconds
    return start + timedelta(seconds=seconds) if seconds else None


def _unresponsive_controller(context: StallContext) -> Stall | None:
    """Suspect the controller if it has ignored a new object, and has done nothing else since."""
    ignored = list(_ignored_objects(context.cluster_state))
    # A poll often sees an object just before Kueue does, which is not worth a search.
    if any(created + SILENCE_GRACE <= context.now for created, _ in ignored):
        # With no sign of life at all, these are rather manifests that never had a status.
        last_sign = context.last_sign_of_life() or context.now
        ignored = [(created, queue) for created, queue in ignored if created > last_sign]
    if not ignored:
        return None
    since, witness = min(ignored)
    return Stall(
        StallReason.CONTROLLER_UNRESPONSIVE,
        "Kueue may be down",
        "Kueue may not be running: it has taken no notice of a new queue or workload for minutes, "
        "and has admitted nothing since. The state of its Deployment is not known.",
        "Check that Kueue's controller runs. Queuedeck can tell for certain if it may read the "
        "Deployment that QUEUEDECK_KUEUE_DEPLOYMENT names.",
        since=since,
        is_certain=False,
        counts_from=stalls.counts_from(since, SILENCE_GRACE, context.now),
        witnesses=(witness,),
    )


def _ignored_objects(cluster_state: ClusterState) -> Iterator[tuple[datetime, str]]:
    """Yield the creation time and the cluster queue of each object that Kueue has not seen."""
    if not cluster_state.outdated.isdisjoint((kinds.LOCAL_QUEUE, kinds.WORKLOAD)):
        return
    for queue in cluster_state.queues.values():
        if queue.level != Level.COHORT and queue.reported.active is None and queue.created_at:
            yield queue.created_at, queue.parent if queue.namespace else queue.name
    for group in cluster_state.workloads:
        status = group.scheduling_status
        if group.state != WorkloadState.PENDING or status.message_hint or status.pending_reason:
            continue
        # Kueue leaves many workloads without a condition, but it counts them in their local queue.
        key = QueueKey(Level.LOCAL_QUEUE, group.local_queue, group.namespace)
        local_queue = cluster_state.queues.get(key)
        if local_queue and local_queue.reported.active and local_queue.reported.pending == 0:
            yield datetime.fromtimestamp(key_timestamp(group.sort_key), UTC), group.cluster_queue
