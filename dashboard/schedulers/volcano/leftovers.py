"""Finds the Inqueue PodGroups whose job has ended or is suspended.

Only a vcjob's own state is read. Any other PodGroup looks the same while its operator is about to
create or replace its pods, so it counts as left over only once it has been without them a while."""

from datetime import timedelta

from dashboard.domain.explanations import Obstacle
from dashboard.domain.stalls import StallReason
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes
from dashboard.schedulers.volcano.configuration import has_gang_plugin
from dashboard.schedulers.volcano.namespace_quotas import quota_obstacle
from dashboard.schedulers.volcano.parsing.workloads import PodsState

# A Kubernetes Job waits for up to six minutes before it replaces a failed pod.
WITHOUT_PODS_AFTER = timedelta(minutes=10)
WITHOUT_PODS = (PodsState.ENDED, PodsState.GONE, PodsState.NONE_SEEN)
LEFTOVER_CAUSES = {
    PodsState.OWNER_ENDED.value: causes.OWNER_ENDED,
    PodsState.ENDED.value: causes.PODS_ENDED,
    PodsState.GONE.value: causes.PODS_GONE,
    PodsState.NONE_SEEN.value: causes.NEVER_HAD_PODS,
}


class Leftovers:
    """Tells which groups are left over. It reads no clock, since only a change renews a cause.

    Each poll lists the groups that are too recent in a brief stall, and comes back when it ends."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state = cluster_state
        self._too_recent = {
            group.scheduling_hash
            for stall in cluster_state.setup.stalls
            if stall.reason == StallReason.LEFTOVER_POD_GROUP
            for group in stall.holders
        }

    def obstacle(self, group: WorkloadGroup) -> Obstacle | None:
        state, pods_state = self._cluster_state, group.scheduling_status.pods_state
        cause = LEFTOVER_CAUSES.get(pods_state)
        if not cause or group.scheduling_hash in self._too_recent:
            return None
        if pods_state in WITHOUT_PODS and state.unbound_pods_of(group):
            return None
        # Only the gang plugin's silence shows that there is no pod, and a quota may refuse them.
        has_no_pods = pods_state in (PodsState.GONE, PodsState.NONE_SEEN)
        if has_no_pods and (not has_gang_plugin(state.setup) or quota_obstacle(state, group)):
            return None
        return cause(is_sure=False)
