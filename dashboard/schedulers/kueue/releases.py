"""Which releases of Kueue are possible, and what the older ones cannot do."""

from dashboard.domain.edits import Operation, TargetRecord
from dashboard.domain.queues import Level, QueueRecord
from dashboard.domain.records import Releases, Setup, before, releases_for_tag, since
from dashboard.schedulers.kueue import kinds

# The releases in which that is the newest API version of the kind, by the CRDs of each tag.
_SERVING = {
    (kinds.CLUSTER_QUEUE.name, "v1beta1"): before(0, 15),
    (kinds.CLUSTER_QUEUE.name, "v1beta2"): since(0, 15),
    (kinds.COHORT.name, "v1alpha1"): since(0, 9) & before(0, 13),
    (kinds.COHORT.name, "v1beta1"): since(0, 13),
    (kinds.TOPOLOGY.name, "v1alpha1"): since(0, 9) & before(0, 14),
    (kinds.TOPOLOGY.name, "v1beta1"): since(0, 14),
}
# These follow the job's label only if the Workload already has a WorkloadPriorityClass.
_IGNORING_A_FIRST_CLASS = (since(0, 13, 7) & before(0, 14), since(0, 14, 2) & before(0, 15, 3))
_STOPPING = (Operation.PAUSE, Operation.DRAIN, Operation.RESUME)


def possible(setup: Setup) -> Releases:
    if told := releases_for_tag(setup.release):
        return told
    releases = Releases()
    for served in setup.api_versions.items():
        # An upgrade may leave the CRD of a kind behind.
        releases = releases & _SERVING.get(served, releases) or releases
    return releases


def unsupported(subject: TargetRecord, setup: Setup) -> dict[str, str]:
    """Return the operations that no possible release has, each with the reason."""
    releases = possible(setup)
    if isinstance(subject, QueueRecord):
        if subject.level == Level.LOCAL_QUEUE and releases.is_within(before(0, 8)):
            return dict.fromkeys(_STOPPING, "A LocalQueue has no stop policy before Kueue v0.8.")
        if subject.level == Level.CLUSTER_QUEUE and releases.is_within(before(0, 6)):
            return dict.fromkeys(_STOPPING, "A ClusterQueue has no stop policy before Kueue v0.6.")
        return {}
    reasons: dict[str, str] = {}
    if releases.is_within(before(0, 6)):
        reasons |= dict.fromkeys(
            (Operation.DEACTIVATE, Operation.REACTIVATE),
            "A Workload cannot be deactivated before Kueue v0.6.",
        )
    if releases.is_within(before(0, 12)):
        reasons[Operation.SET_PRIORITY] = (
            "Before v0.12, Kueue refuses any change of a job's priority class."
        )
    elif not subject.priority_class and any(map(releases.is_within, _IGNORING_A_FIRST_CLASS)):
        reasons[Operation.SET_PRIORITY] = (
            "It has no priority class, and this release of Kueue ignores one that is added. "
            "That works from v0.15.3."
        )
    return reasons
