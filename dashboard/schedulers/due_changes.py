"""Tells which obstacles will end by themselves, because Queuedeck is due to change a queue.

It asks the scheduler's own explainer again, on the queues as those changes will leave them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any, cast

from dashboard.domain.due_changes import DueTime
from dashboard.domain.explanations import AdmissionResult, FitDetails, Obstacle
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.queues import Hierarchy, Level, QueueKey
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import WorkloadGroup
from dashboard.schedulers.base import PendingExplainer, Scheduler
from dashboard.schedulers.cluster_state import ClusterState

MAX_TIMES = 24  # Of more times than this, only the first ones and the last are tried.
_NO_QUEUES = ClusterState({})
_Stats = Mapping[QueueKey, QueueStats]
# A stage is the state after a time. It is given by the indexes of the changes that come later.
_Stage = tuple[DueTime, frozenset[int]]


def build_explainer(scheduler: Scheduler, state: ClusterState, stats: _Stats) -> PendingExplainer:
    """Return the scheduler's explainer, in which an obstacle that is due to end does not block."""
    if any(change.queue in state.queues for change in state.setup.due_changes):
        return cast(PendingExplainer, _DueChangesExplainer(scheduler, state, stats))
    return scheduler.explainer(state, stats)


class _DueChangesExplainer:
    """Wraps the explainer of the present state, which answers all that is not defined here."""

    def __init__(self, scheduler: Scheduler, state: ClusterState, stats: _Stats) -> None:
        self._scheduler, self._state, self._stats = scheduler, state, stats
        self._present = scheduler.explainer(state, stats)
        due_changes = state.setup.due_changes
        self._changes = [change for change in due_changes if change.queue in state.queues]
        self._stages: dict[str, list[_Stage]] = {}  # By cluster queue.
        self._explainers: dict[frozenset[int], PendingExplainer] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._present, name)

    def obstacles(self, group: WorkloadGroup, sort_key: str) -> list[Obstacle]:
        """Follow the workload through the due changes, until nothing blocks it or none is left."""
        obstacles = self._present.obstacles(group, sort_key)
        blocking = [obstacle for obstacle in obstacles if obstacle.blocks]
        present_labels = {obstacle.cause.label for obstacle in blocking}
        ends: dict[str, DueTime] = {}
        for time, later in self._stages_of(group.cluster_queue) if blocking else ():
            by_then = self._explainer_without(later).obstacles(group, sort_key)
            blocking = [obstacle for obstacle in by_then if obstacle.blocks]
            ended = present_labels.difference(obstacle.cause.label for obstacle in blocking)
            ends = {label: ends.get(label, time) for label in ended}
            if not blocking:
                break
        # A pause can hide what else blocks, and a quota that goes back down can add to that.
        added = [obstacle for obstacle in blocking if obstacle.cause.label not in present_labels]
        return [
            obstacle.ending(ends[obstacle.cause.label])
            if obstacle.blocks and obstacle.cause.label in ends
            else obstacle
            for obstacle in obstacles
        ] + [_in_the_end(obstacle) for obstacle in added]

    def fit_details(self, group: WorkloadGroup) -> FitDetails:
        """Give the present numbers, but the most pods that could run at any stage."""
        details = self._present.fit_details(group)
        for _, later in self._stages_of(group.cluster_queue):
            if details.pods_ever is None:
                break
            by_then = self._explainer_without(later).fit_details(group).pods_ever
            if by_then is None or by_then > details.pods_ever:
                details = details._replace(pods_ever=by_then)
        return details

    def admission_result(
        self, workload: WorkloadInfo, holders: Sequence[WorkloadInfo] | None
    ) -> AdmissionResult | Obstacle | None:
        """Tell how a new workload starts at once. It does not, if it must wait for a due change."""
        obstacles = self._present.obstacles(workload.group, workload.sort_key)
        if any(obstacle.blocks for obstacle in obstacles):
            return None
        return self._present.admission_result(workload, holders)

    def _stages_of(self, cluster_queue: str) -> list[_Stage]:
        """Return the stages that matter to the workloads of a cluster queue, the earliest first.

        Other queues' pauses count as over in each, so that most queues share their explainers."""
        if cluster_queue not in self._stages:
            key = QueueKey(Level.CLUSTER_QUEUE, cluster_queue)
            root = self._scheduler.quota_root(self._hierarchy, key)
            holds, quotas = self._holds_by_queue[cluster_queue], self._quotas_by_root[root]
            later, stages = sorted([*holds, *quotas]), []
            times = [self._changes[index].time for index in later]
            for time, simultaneous in groupby(times):
                later = later[len(list(simultaneous)) :]
                stages.append((time, frozenset(later)))
            self._stages[cluster_queue] = [*stages[:-1][: MAX_TIMES - 1], *stages[-1:]]
        return self._stages[cluster_queue]

    @cached_property
    def _hierarchy(self) -> Hierarchy:
        return Hierarchy.of(self._state.queues)

    @cached_property
    def _holds_by_queue(self) -> defaultdict[str, list[int]]:
        """Index the resumes and opens by cluster queue, with those of its local queues."""
        indexes = defaultdict(list)
        for index, change in enumerate(self._changes):
            if not change.sets_quota:
                queue = self._state.queues[change.queue]
                indexes[queue.parent if queue.namespace else queue.name].append(index)
        return indexes

    @cached_property
    def _quotas_by_root(self) -> defaultdict[QueueKey | None, list[int]]:
        """Index the changes of quota by the top of the queues that compete for that quota."""
        indexes = defaultdict(list)
        for index, change in enumerate(self._changes):
            if change.sets_quota:
                indexes[self._scheduler.quota_root(self._hierarchy, change.queue)].append(index)
        return indexes

    def _explainer_without(self, later: frozenset[int]) -> PendingExplainer:
        """Return an explainer of the state in which all changes but these have been made."""
        if later not in self._explainers:
            queues, stats = dict(self._state.queues), self._stats
            made = [change for index, change in enumerate(self._changes) if index not in later]
            for change in made:
                # With no other queues, planning skips its checks, which go through all of them.
                plan = self._scheduler.actor.plan(change.edit, queues[change.queue], _NO_QUEUES)
                queues.update(plan.proposed_change.queues)
            state = replace(self._state, queues=queues)
            if any(change.sets_quota for change in made):
                # What the queues hold now has no bearing on what blocks a workload.
                stats = {**stats, **self._scheduler.assess(replace(state, workloads=()))}
            self._explainers[later] = self._scheduler.explainer(state, stats)
        return self._explainers[later]


def _in_the_end(obstacle: Obstacle) -> Obstacle:
    text = f"{obstacle.cause.text} That is so once the temporary changes have ended."
    return obstacle._replace(cause=replace(obstacle.cause, text=text))
