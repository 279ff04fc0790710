"""Why each job waits. Volcano's Events go stale within a minute, so they are not asked."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from math import inf
from typing import Any

from msgspec.structs import replace

from dashboard.domain.explanations import (
    AdmissionResult,
    Bottleneck,
    FitDetails,
    Obstacle,
    ResourceFit,
)
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import QueueOrder
from dashboard.domain.quantity import ZERO, say_amount, say_number, scarce_first
from dashboard.domain.queues import Level, QueueKey, QueueRecord
from dashboard.domain.records import before
from dashboard.domain.stats import QueueStats
from dashboard.domain.workloads import (
    UNSTARTED_STATES,
    SchedulingStatus,
    WorkloadGroup,
    WorkloadState,
)
from dashboard.kube.kinds import NODE
from dashboard.schedulers.base import PendingExplainer
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import causes, kinds, specs, versions
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.kinds import SHUT_STATES
from dashboard.schedulers.volcano.parsing.conditions import MessageHint, PendingReason
from dashboard.schedulers.volcano.quota.ledger import Ledger, Limit, booking_of, minimum_of
from dashboard.schedulers.volcano.waiting.new_job import admission_result
from dashboard.schedulers.volcano.waiting.nodes import Nodes
from dashboard.schedulers.volcano.waiting.stalls import possible_stall, stall

_PRECEDENCE = {label: place for place, label in enumerate(causes.TITLES)}


class VolcanoExplainer(PendingExplainer):
    def __init__(self, cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats]) -> None:
        self._cluster_state, self._setup = cluster_state, cluster_state.setup
        self._ledger = Ledger(cluster_state, stats)
        self._releases = versions.possible(cluster_state)
        self._classes: defaultdict[str, set[str]] = defaultdict(set)
        for group in cluster_state.workloads:
            if group.first:
                self._classes[group.cluster_queue].add(group.scheduling_status.priority_class)

    def order(self, cluster_queue: str) -> QueueOrder:
        knows_priorities = self._setup.priorities and self._setup.tuning.get("priority") != "off"
        is_hidden = cluster_queue not in self._ledger.keys
        if not is_hidden and (knows_priorities or len(self._classes[cluster_queue]) < 2):
            return QueueOrder("priority")
        return QueueOrder("unknown", is_known=False)

    def obstacles(self, group: WorkloadGroup, key: str) -> list[Obstacle]:
        if group.state not in UNSTARTED_STATES:
            return []
        found = list(self._of_job(group))
        if queue := self._ledger.keys.get(group.cluster_queue):
            found += self._of_queue(self._cluster_state.queues[queue], group)
            if not any(each.cause.is_pause for each in found):
                found += self._of_size(group, queue) or self._of_room(group, queue)
        elif self._cluster_state.may_hide(kinds.QUEUE, group.cluster_queue):
            found.append(causes.UNTOLD(what="its queue cannot be read"))
        else:
            found.append(causes.NO_QUEUE(name=group.cluster_queue, is_sure=False))
        return sorted(
            found or [self._unexplained(group)],
            key=lambda each: _PRECEDENCE.get(each.cause.label, inf),
        )

    def fit_details(self, group: WorkloadGroup) -> FitDetails:
        if (queue := self._ledger.keys.get(group.cluster_queue)) is None:
            return FitDetails()
        fits, tightest = [], {}
        for resource, needed in self._needs(group):
            to_place = list(self._ledger.to_place(queue, resource))
            limits = [*self._limits(group, queue, resource), *to_place]
            most = min((each.maximum for each in to_place), default=None)
            limit = min(limits, key=lambda each: each.room, default=None)
            tightest[resource] = next((each for each in limits if needed > each.room), limit)
            room = None if limit is None or most is None else max(ZERO, min(limit.room, most))
            fits.append(ResourceFit(None, None, resource, needed, room, most))
        scarce = next(iter([fit for fit in fits if fit.is_short] or fits), None)
        bottleneck = None
        if scarce and scarce.maximum and scarce.available is not None:
            limit = tightest[scarce.resource]
            tops = [limit.queue] if limit and limit.queue else self._ledger.hierarchy.roots
            rivals = tuple(key.name for key in self._ledger.hierarchy.below(tops))
            bottleneck = Bottleneck(
                scarce.resource,
                (None,),
                scarce.available,
                scarce.maximum,
                rivals,
                bool(limit and limit.reserved),
            )
        return FitDetails(fits, bottleneck, notes=list(self._notes(group)))

    def stake(self, bottleneck: Bottleneck, group: WorkloadGroup) -> Decimal:
        return (minimum_of(group) or group.resources.requests).get(bottleneck.resource, ZERO)

    def admission_result(
        self, workload: WorkloadInfo, holders: Sequence[WorkloadInfo] | None
    ) -> AdmissionResult | Obstacle | None:
        group, priority = workload.group, workload.priority
        queue = self._ledger.keys[group.cluster_queue]
        if self._awaits_enqueue(group) and self._of_room(group, queue):
            return None
        found = admission_result(
            minimum_of(group), priority, queue, self._ledger, holders or (), self._cluster_state
        )
        if found and self._possible_stall:
            return self._possible_stall._replace(cause=causes.MAY_NOT_START)
        inqueue = replace(
            group,
            state=WorkloadState.RESERVED,
            scheduling_status=SchedulingStatus(hint=MessageHint.NODES_FULL),
        )
        return found or self._of_room(inqueue, queue)[0]

    def _of_job(self, group: WorkloadGroup) -> Iterator[Obstacle]:
        scheduling_status, priorities = group.scheduling_status, self._setup.priorities
        match scheduling_status.hold:
            case PendingReason.ABORTED:
                yield causes.ABORTED()
            case PendingReason.RESTARTING:
                yield causes.RESTARTING()
            case PendingReason.NO_POD_GROUP if kinds.POD_GROUP not in self._cluster_state.outdated:
                yield causes.NO_POD_GROUP(is_sure=False)
            case PendingReason.NO_POD_GROUP:
                yield causes.UNPLACED(what="PodGroups cannot be read")
        has_pods = scheduling_status.hint not in ("", MessageHint.FEW_PODS)
        if (
            priorities
            and scheduling_status.subject not in ("", *priorities.by_class)
            and not has_pods
        ):
            yield causes.NO_CLASS(name=scheduling_status.subject, is_sure=False)

    def _of_queue(self, queue: QueueRecord, group: WorkloadGroup) -> Iterator[Obstacle]:
        is_new = group.scheduling_status.hint == MessageHint.UNSUBMITTED
        heeds_closing = not self._releases.are_all(before(1, 12))
        if queue.reported.state in SHUT_STATES and (is_new or heeds_closing):
            exception = " (before Volcano v1.12, it does)" * (queue.reported.state == "Closing")
            yield causes.CLOSED(name=queue.name, state=queue.reported.state, exception=exception)
        elif any(
            specs.is_capped_by_pause(queue, name)
            for name in minimum_of(group) or specs.PAUSED_CAPABILITY
        ):
            yield causes.PAUSED(name=queue.name)
        if not self._may_stall(group):
            return
        if queue.level == Level.COHORT:
            yield causes.NOT_LEAF(name=queue.name)
        elif self._stall:
            yield self._stall

    def _may_stall(self, group: WorkloadGroup) -> bool:
        """With the plugin unknown, only for a job that Volcano has not got to."""
        is_untouched = group.state == WorkloadState.PENDING and self._setup.policy is None
        return self._setup.policy == Policy.CAPACITY_TREE or is_untouched

    @cached_property
    def _stall(self) -> Obstacle | None:
        return stall(self._cluster_state, self._ledger.hierarchy)

    @cached_property
    def _possible_stall(self) -> Obstacle | None:
        return possible_stall(self._cluster_state)

    def _needs(self, group: WorkloadGroup) -> list[tuple[str, Decimal]]:
        return sorted(minimum_of(group).items(), key=lambda each: scarce_first(each[0]))

    def _limits(self, group: WorkloadGroup, queue: QueueKey, resource: str) -> list[Limit]:
        if not self._awaits_enqueue(group):
            return list(self._ledger.to_place(queue, resource))
        is_checked = resource in booking_of(group)
        return list(self._ledger.to_enqueue(queue, resource)) if is_checked else []

    def _awaits_enqueue(self, group: WorkloadGroup) -> bool:
        actions = self._setup.tuning.get("actions", "enqueue")
        return group.state == WorkloadState.PENDING and "enqueue" in actions

    def _of_size(self, group: WorkloadGroup, queue: QueueKey) -> list[Obstacle]:
        found = []
        for resource, needed in self._needs(group):
            passed = [
                each for each in self._ledger.to_place(queue, resource) if needed > each.maximum
            ]
            if passed:
                limit = min(passed, key=lambda each: (bool(each.queue), each.maximum))
                cause = causes.EXCEEDS_CAPABILITY if limit.queue else causes.EXCEEDS_CLUSTER
                found.append(cause(**_facts(limit, needed)))
        too_large = None if found else self._nodes.obstacle(group)
        return [too_large] if too_large else found

    @cached_property
    def _nodes(self) -> Nodes:
        nodes = self._cluster_state.support.get(NODE.name, {}) if self._setup.capacity else {}
        return Nodes(nodes.values())

    def _of_room(self, group: WorkloadGroup, queue: QueueKey) -> list[Obstacle]:
        if group.scheduling_status.hold:
            return []
        short = [
            (limit, needed)
            for resource, needed in self._needs(group)
            for limit in self._limits(group, queue, resource)
            if needed > limit.room
        ]
        found: dict[str, Obstacle] = {}
        for limit, needed in short:
            if limit.queue or self._awaits_enqueue(group):
                obstacle = self._at_limit(limit, needed, queue)
                found.setdefault(obstacle.cause.label, obstacle)
        is_told = not self._awaits_enqueue(group)
        if told := is_told and self._as_told(group, queue, bool(found)):
            found.setdefault(told.cause.label, told)
        if any(each.cause.needs_room for each in found.values()) and (
            full := self._on_nodes(group, queue)
        ):
            found[full.cause.label] = full
        return list(found.values())

    def _on_nodes(self, group: WorkloadGroup, queue: QueueKey) -> Obstacle | None:
        for resource, needed in self._needs(group):
            for limit in self._ledger.to_place(queue, resource):
                if limit.queue is None and needed > limit.room:
                    return causes.CLUSTER_FULL(**_facts(limit, needed))
        return None

    def _at_limit(self, limit: Limit, needed: Decimal, queue: QueueKey) -> Obstacle:
        if limit.queue is None:
            cause = causes.OVERUSED
        elif needed <= limit.room + limit.reserved:
            cause = causes.RESERVED
        elif limit.queue == queue and limit.maximum == self._ledger.total(limit.resource):
            cause = causes.AT_NODES_TOTAL
        else:
            cause = causes.AT_CAPABILITY if limit.queue == queue else causes.AT_PARENTS_CAPABILITY
        return cause(**_facts(limit, needed))

    def _as_told(self, group: WorkloadGroup, queue: QueueKey, is_capped: bool) -> Obstacle | None:
        """Only the PodGroup's message tells what became of its pods."""
        needed = group.scheduling_status.gang[1] if group.scheduling_status.gang else 0
        match group.scheduling_status.hint:
            case "" if group.state == WorkloadState.RESERVED:
                return causes.NO_PODS(is_sure=False)
            case MessageHint.FEW_PODS:
                return causes.FEW_PODS(needed=needed, is_sure=False)
            case MessageHint.BEING_PLACED:
                return causes.BEING_PLACED()
            case MessageHint.NO_NODE:
                return causes.NO_NODE()
            case MessageHint.PARTLY_PLACED if not is_capped:
                return causes.PARTLY_PLACED(needed=needed)
            case MessageHint.NODES_FULL:
                return causes.NODES_FULL()
            case MessageHint.NOT_TRIED if not is_capped and self._releases.are_all(before(1, 11)):
                return self._of_nodes_or_share(group, queue)
            case MessageHint.NOT_TRIED | MessageHint.UNDETERMINED if (
                not is_capped and not self._stall
            ):
                if not group.resources.knows_requests and self._setup.policy != Policy.PROPORTION:
                    return causes.AT_SOME_CAP()
                return causes.AT_SHARE(name=queue.name) if self._ledger.goes_by_weight else None
        return None

    def _of_nodes_or_share(self, group: WorkloadGroup, queue: QueueKey) -> Obstacle:
        """From v1.7 to v1.9, the message is the same whether the nodes were tried or not.

        No object tells v1.10 from those."""
        has_rivals = self._ledger.goes_by_weight and self._queues_with_inqueue - {queue.name}
        if has_rivals and not (
            self._releases.are_all(before(1, 7)) or self._on_nodes(group, queue)
        ):
            return causes.UNTOLD(what="its queue may be at its share, or no node may have room")
        return causes.NODES_FULL()

    @cached_property
    def _queues_with_inqueue(self) -> set[str]:
        groups = self._cluster_state.workloads
        return {each.cluster_queue for each in groups if each.state == WorkloadState.RESERVED}

    def _unexplained(self, group: WorkloadGroup) -> Obstacle:
        if self._possible_stall:  # That it waits with nothing else in its way bears this out.
            return self._possible_stall
        if self._awaits_enqueue(group):
            return causes.UNTOLD(
                what="it seems to pass every check. Pods of other schedulers may fill the nodes, "
                "a plugin may hold it back, or Volcano's scheduler may be down",
                is_sure=False,
            )
        return causes.UNTOLD(what="its queue has room, and Volcano's message names no node")

    def _notes(self, group: WorkloadGroup) -> Iterator[str]:
        if self._setup.policy is None:
            yield "Volcano's plugins are unknown, so this assumes that each of its checks is on."
        if self._possible_stall:
            yield self._possible_stall.text
        if group.resources.minimum:
            yield "Each job's amount is for the fewest pods that it runs with. It may use more."


def _facts(limit: Limit, needed: Decimal) -> dict[str, Any]:
    resource = limit.resource
    return {
        "name": limit.queue.name if limit.queue else "",
        "resource": resource,
        "needed": say_amount(resource, needed),
        "available": say_number(resource, limit.room) if limit.room > 0 else "none",
        "missing": say_number(resource, needed - limit.room),
        "booked": say_number(resource, limit.used + limit.reserved),
        "reserved": say_number(resource, limit.reserved),
        "maximum": say_number(resource, limit.maximum),
    }
