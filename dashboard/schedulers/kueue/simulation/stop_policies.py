"""The way from a workload to its cluster queue, and what stop policies do to it."""

from collections.abc import Mapping

from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.queues import QueueKey, QueueRecord
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.kueue.quota.states import STOPPED
from dashboard.schedulers.kueue.simulation.backlog import Backlog


class Routes:
    """Queues go by namespace and name here; a cluster queue has no namespace."""

    def __init__(
        self,
        before: Mapping[QueueKey, QueueRecord],
        proposed_change: ProposedChange,
        backlogs: Mapping[str, Backlog],
    ) -> None:
        self._backlogs = backlogs
        self._local = {
            (key.namespace, key.name): proposed_change.queues.get(key, each)
            for key, each in before.items()
            if key.namespace
        }
        self._were_stopped = {
            (key.namespace, key.name) for key, each in before.items() if each.stop_policy in STOPPED
        }
        self._switched = {
            (key.namespace, key.name)
            for key, each in proposed_change.queues.items()
            if each.stop_policy != before[key].stop_policy
        }

    def backlog(self, group: WorkloadGroup) -> Backlog | None:
        """Kueue forgets a stopped local queue, and with it the way to the cluster queue."""
        local = self._local.get((group.namespace, group.local_queue))
        is_open = local and local.stop_policy not in STOPPED
        return self._backlogs.get(local.parent) if local and is_open else None

    def new_stop(self, group: WorkloadGroup) -> str:
        """So the drain of a cluster queue misses the work of a held or deleted local queue."""
        local = group.namespace, group.local_queue
        if local not in self._switched and ("", group.cluster_queue) not in self._switched:
            return ""
        if backlog := self.backlog(group):
            policy = backlog.member.queue.stop_policy
        else:
            policy = self._local[local].stop_policy if local in self._switched else ""
        return policy if policy in STOPPED else ""

    def local_was_stopped(self, group: WorkloadGroup) -> bool:
        return (group.namespace, group.local_queue) in self._were_stopped

    def cluster_was_stopped(self, group: WorkloadGroup) -> bool:
        return ("", group.cluster_queue) in self._were_stopped
