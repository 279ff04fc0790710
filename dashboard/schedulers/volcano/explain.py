"""Explains why each job waits. Volcano's Events go stale within a minute, so they are not used."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from math import inf

from dashboard.domain.explanations import (
    AdmissionResult,
    Bottleneck,
    FitDetails,
    Obstacle,
    ResourceFit,
)
from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import UNKNOWN, QueueOrder
from dashboard.domain.quantity import ZERO
from dashboard.domain.queues import Level, QueueKey
from dashboard.domain.stats import QueueStats, QuotaRow
from dashboard.domain.workloads import UNSTARTED_STATES, WorkloadGroup, WorkloadState
from dashboard.schedulers.base import PendingExplainer
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import admission, causes, kinds, placement, releases
from dashboard.schedulers.volcano.admission import ResourceCheck, Session, allocate_checks
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.hierarchy_check import certain_stall, possible_stall
from dashboard.schedulers.volcano.holders import StuckQuota, missing_class_obstacle
from dashboard.schedulers.volcano.invalidation import NodeUsageRanges
from dashboard.schedulers.volcano.limits import JobLimits, facts_of
from dashboard.schedulers.volcano.model import JobInfo, from_volcano_units
from dashboard.schedulers.volcano.namespace_quotas import possible_quota_obstacle, quota_obstacle
from dashboard.schedulers.volcano.nodes import stored_nodes
from dashboard.schedulers.volcano.parsing.messages import MessageHint
from dashboard.schedulers.volcano.parsing.workloads import PendingReason
from dashboard.schedulers.volcano.quota import quota_rows
from dashboard.schedulers.volcano.snapshot import Snapshot
from dashboard.schedulers.volcano.submissions import NewJobOutcome, NewJobTrials

_PRECEDENCE = {label: rank for rank, label in enumerate(causes.TITLES)}
_SILENT_ON_NODES = ("", MessageHint.NOT_TRIED, MessageHint.UNDETERMINED, MessageHint.OTHER)
# The nodes' state says more than a message with one of these hints, and does not contradict it.
_REFINED_BY_NODES = (
    *(MessageHint.NOT_TRIED, MessageHint.UNDETERMINED, MessageHint.NODES_UNAVAILABLE),
    *(MessageHint.NODES_FULL, MessageHint.PARTLY_PLACED, MessageHint.UNSUBMITTED),
)


class VolcanoExplainer(PendingExplainer):
    def __init__(self, cluster_state: ClusterState, stats: Mapping[QueueKey, QueueStats]) -> None:
        self._cluster_state, self._setup = cluster_state, cluster_state.setup
        self._snapshot, self._trials = Snapshot(cluster_state), NewJobTrials(cluster_state)
        self._session, self._limits = (
            Session(self._snapshot),
            JobLimits(cluster_state, self._snapshot),
        )
        self._stuck_quota = StuckQuota(cluster_state, self._snapshot, self._limits)
        self.invalidation = self._usage_ranges = NodeUsageRanges(cluster_state, self._snapshot)
        self._stats = stats
        self._nodes = self._limits.nodes
        self._may_share_by_weight = self._setup.policy in (Policy.PROPORTION, None)
        self._priority_classes: defaultdict[str, set[str]] = defaultdict(set)  # By queue.
        self._queues_with_inqueue = set()
        for group in cluster_state.workloads:
            if group.sort_key:
                priority_class = group.scheduling_status.priority_class
                self._priority_classes[group.cluster_queue].add(priority_class)
            if group.state == WorkloadState.RESERVED:
                self._queues_with_inqueue.add(group.cluster_queue)

    def order(self, cluster_queue: str) -> QueueOrder:
        knows_priorities = self._setup.priorities and self._setup.tuning.get("priority") != "off"
        has_one_class = len(self._priority_classes[cluster_queue]) < 2
        if cluster_queue in self._snapshot.queues and (knows_priorities or has_one_class):
            return QueueOrder("priority")
        return QueueOrder("unknown", is_known=False)

    def obstacles(self, group: WorkloadGroup, sort_key: str) -> list[Obstacle]:
        """Return all that keeps a waiting job from starting, the most decisive first."""
        if group.state not in UNSTARTED_STATES:
            return []
        obstacles = list(self._job_obstacles(group))
        if leftover := self._stuck_quota.leftovers.obstacle(group):
            return sorted([*obstacles, leftover], key=_precedence)
        if group.cluster_queue in self._snapshot.queues:
            job = self._snapshot.job_like(group)
            obstacles += self._queue_obstacles(group, job)
            if not any(obstacle.cause.is_pause for obstacle in obstacles):
                obstacles += self._limits_and_shortages(group, job)
        elif self._cluster_state.may_hide(kinds.QUEUE, group.cluster_queue):
            obstacles.append(causes.UNKNOWN(what="its queue cannot be read"))
        else:
            obstacles.append(causes.NO_QUEUE(name=group.cluster_queue, is_sure=False))
        if over_quota := quota_obstacle(self._cluster_state, group):
            # It says more than the guess of the same label at why pods are missing.
            others = [other for other in obstacles if other.cause.label != over_quota.cause.label]
            obstacles = [*others, over_quota]
        return sorted(obstacles or [self._unexplained(group)], key=_precedence)

    def fit_details(self, group: WorkloadGroup) -> FitDetails:
        """Compare the job's minimum with what is available, and name the scarcest resource."""
        snapshot = self._snapshot
        if group.cluster_queue not in snapshot.queues:
            return FitDetails()
        job = snapshot.job_like(group)
        at_enqueue = self._awaits_enqueue(group)
        to_enqueue = list(admission.enqueue_checks(snapshot, job)) if at_enqueue else []
        to_allocate = list(allocate_checks(snapshot, job))
        fits, deciding_checks = [], {}
        for resource, _ in job.gang.minimum:
            needed = (group.resources.minimum or {})[resource]
            checks = [check for check in to_enqueue + to_allocate if check.resource == resource]
            cap = min((check.maximum for check in to_allocate if check in checks), default=None)
            available = maximum = None
            if cap is not None:
                tightest = min(checks, key=lambda check: check.available)
                failed = [check for check in checks if check.fails]
                deciding_checks[resource] = failed[0] if failed else tightest
                available = from_volcano_units(resource, max(0, min(tightest.available, cap)))
                maximum = from_volcano_units(resource, cap)
            fits.append(ResourceFit(None, None, resource, needed, available, maximum))
        scarcest = next(iter([fit for fit in fits if fit.is_short] or fits), None)
        bottleneck = None
        if scarcest and scarcest.maximum and scarcest.available is not None:
            check, hierarchy = deciding_checks[scarcest.resource], snapshot.hierarchy
            competing = hierarchy.below([check.queue] if check.queue else hierarchy.roots)
            amounts = scarcest.available, scarcest.maximum
            names, has_inqueue = tuple(key.name for key in competing), bool(check.inqueue)
            bottleneck = Bottleneck(scarcest.resource, (None,), *amounts, names, has_inqueue)
        is_left_to_nodes = not any(check.fails for check in to_enqueue + to_allocate)
        notes = list(self._notes(group, is_left_to_nodes))
        fits = [self._within_queues_available(job, fit) for fit in fits]
        details = FitDetails(fits, bottleneck, notes=notes, assumptions=[*self._assumptions(group)])
        requests, ignored = group.resources.requests, snapshot.ignored_resources
        counted = {name: amount for name, amount in requests.items() if name not in ignored}
        shortage = self._nodes.present(group)
        if shortage and not is_left_to_nodes and snapshot.evicting_actions:
            shortage = shortage if shortage.fault.outlasts_jobs else None  # It may evict for room.
        details = details._replace(counted_requests=counted, node_shortage=shortage)
        if group.scheduling_status.message_hint != MessageHint.UNSUBMITTED:
            return details
        details = details._replace(placeable_pods=self._nodes.placeable_pods(group))
        if (pods_ever := self._limits.pods_ever(group)) < group.resources.pods:
            return details._replace(pods_ever=pods_ever)
        return details

    def _within_queues_available(self, job: JobInfo, fit: ResourceFit) -> ResourceFit:
        """Offer no more than the queue's own page, which knows its share and the usable nodes."""
        if fit.available is None or job.queue.paused_resources:
            return fit
        rows = self._quota_rows.get(job.queue.key, ())
        shown = (row.available for row in rows if row.resource == fit.resource)
        amounts = [amount for amount in shown if amount is not None]
        return fit._replace(available=min([fit.available, *amounts]))

    def amount_of(self, bottleneck: Bottleneck, group: WorkloadGroup) -> Decimal:
        minimum = group.resources.minimum or {}
        amounts = minimum if any(minimum.values()) else group.resources.requests
        return amounts.get(bottleneck.resource, ZERO)

    def admission_result(
        self, workload: WorkloadInfo, holders: Sequence[WorkloadInfo] | None
    ) -> AdmissionResult | Obstacle | None:
        """Tell how a new job would start, or what stops it. None means that enqueue refuses it."""
        group = workload.group
        job = self._snapshot.job_like(group)
        if not job.queue.is_open:
            return causes.UNKNOWN(what="Volcano has not marked its queue as Open")
        if self._session.try_admit(job, "enqueue", sums_only=True).is_refused:
            return None
        if self._nodes.unavailable(group):  # The trials place no pod that requests nothing.
            return self._idle_obstacles(group)[0]
        by_sums = self._session.try_admit(job, "allocate", sums_only=True)
        if by_sums.is_refused and (holders is None or not self._snapshot.evicting_actions):
            outcome = NewJobOutcome(starts=False, hint=by_sums.hint)
        elif holders is None:
            outcome = self._trials.allocate(workload)
        else:
            outcome = self._trials.run(workload, holders)
        caveats = [placement.why_runs_differ(self._cluster_state)] if outcome.guesses_differ else []
        if not outcome.starts:
            obstacle = self._explain_refusal(group, job, by_sums.failed_checks, outcome.hint)
            text = " ".join([obstacle.cause.text, *caveats])
            return obstacle._replace(cause=replace(obstacle.cause, text=text))
        if outcome.awaits_terminating and not outcome.preempts and self._nodes.present(group):
            return causes.AWAITS_TERMINATING()
        if self._possible_stall:
            return self._possible_stall._replace(cause=causes.MAY_NOT_START)
        if self._setup.capacity is None:
            notes = ["Its queue has room. The nodes cannot be read, and may be full."]
        elif placement.knows_placement(self._cluster_state):
            notes = caveats
        else:
            notes = [placement.NOT_STORED, *caveats]
        if outcome.preempts:
            notes.append("Volcano chooses the pods to evict, node by node.")
        elif self._may_share_by_weight:
            notes.append("Its queue's share by weight shrinks when other queues ask for more.")
        pods = group.resources.pods
        placed = min(pods - outcome.pods_left_out, self._limits.pods_ever(group))
        pods_now = placed if placed < pods else None
        return AdmissionResult(preempts=outcome.preempts, notes=notes, pods_now=pods_now)

    def _explain_refusal(
        self, group: WorkloadGroup, job: JobInfo, failed: Sequence[ResourceCheck], hint: str
    ) -> Obstacle:
        """Return why allocate would refuse a new job."""
        if lack_of_nodes := self._idle_obstacles(group):
            return lack_of_nodes[0]
        if any(check.queue for check in failed):
            return min((self._obstacle_for(check, job, False) for check in failed), key=_precedence)
        if failed:
            return self._nodes.with_numbers(self._obstacle_for(failed[0], job, False), group)
        if hint == MessageHint.NOT_TRIED and self._may_share_by_weight:
            return causes.AT_SHARE(name=group.cluster_queue)
        obstacle = self._from_message(group, job, hint, is_at_capability=False)
        return obstacle or causes.UNKNOWN(what="its queue may not let all of its pods have a node")

    def _job_obstacles(self, group: WorkloadGroup) -> Iterator[Obstacle]:
        """Yield the job's own faults: its phase, or a missing PodGroup or PriorityClass."""
        match group.scheduling_status.pending_reason:
            case PendingReason.ABORTED:
                yield causes.ABORTED()
            case PendingReason.RESTARTING:
                yield causes.RESTARTING()
            case PendingReason.NO_POD_GROUP if kinds.POD_GROUP not in self._cluster_state.outdated:
                yield causes.NO_POD_GROUP(is_sure=False)
            case PendingReason.NO_POD_GROUP:
                yield causes.UNKNOWN_WITHOUT_POSITION(what="PodGroups cannot be read")
        if missing_class := missing_class_obstacle(self._cluster_state, group):
            yield missing_class

    def _queue_obstacles(self, group: WorkloadGroup, job: JobInfo) -> Iterator[Obstacle]:
        """Yield what stops the job's whole queue: it is closed, paused, a parent or stalled."""
        queue, name = job.queue, group.cluster_queue
        state = self._cluster_state.queues[queue.key].reported.state
        is_new = group.scheduling_status.message_hint == MessageHint.UNSUBMITTED
        if state in kinds.CLOSED_STATES and (is_new or not queue.is_open):
            is_certain = is_new or releases.HEEDS_CLOSING.applies(self._cluster_state)
            yield (causes.CLOSED if is_certain else causes.MAY_BE_CLOSED)(name=name, state=state)
        elif not queue.paused_resources.isdisjoint(dict(job.gang.minimum) or ("cpu", "memory")):
            yield causes.PAUSED(name=name)
        # With the plugin unknown, a stall is blamed only for a job that Volcano has not got to.
        is_untouched = group.state == WorkloadState.PENDING and self._setup.policy is None
        if self._setup.policy == Policy.CAPACITY_TREE or is_untouched:
            if queue.key.level == Level.COHORT:
                yield causes.NOT_LEAF(name=name)
            elif self._certain_stall:
                yield self._certain_stall

    def _limits_and_shortages(self, group: WorkloadGroup, job: JobInfo) -> list[Obstacle]:
        """Return what stops the job even on an idle cluster, and any other wait before that."""
        if not (limits := self._idle_obstacles(group)):
            return self._shortages(group, job)
        if self._awaits_enqueue(group) and not any(obstacle.blocks for obstacle in limits):
            return limits + self._shortages(group, job)
        return limits

    def _idle_obstacles(self, group: WorkloadGroup) -> list[Obstacle]:
        """Return what would stop the job if nothing else ran, on the nodes as they are."""
        if limits := self._limits.obstacles(group):
            return limits
        if self._awaits_enqueue(group) or group.scheduling_status.message_hint in _REFINED_BY_NODES:
            return list(filter(None, [self._nodes.unavailable(group)]))
        return []

    def _shortages(self, group: WorkloadGroup, job: JobInfo) -> list[Obstacle]:
        """Return what stops the job in its next action, with one obstacle for each cause."""
        if group.scheduling_status.pending_reason:
            return []
        at_enqueue = self._awaits_enqueue(group)
        action = "enqueue" if at_enqueue else "allocate"
        failed = self._session.try_admit(job, action, sums_only=True).failed_checks
        behind = self._stuck_quota.at_enqueue if at_enqueue else self._stuck_quota.at_allocate
        if blocked := next(filter(None, map(behind, failed)), None):
            return [blocked]
        obstacles: dict[str, Obstacle] = {}
        for check in failed:
            if check.queue or at_enqueue:
                obstacle = self._obstacle_for(check, job, at_enqueue)
                obstacles.setdefault(obstacle.cause.label, obstacle)
        hint = group.scheduling_status.message_hint
        if not at_enqueue and (reported := self._from_message(group, job, hint, bool(obstacles))):
            obstacles.setdefault(reported.cause.label, reported)
        is_open_question = obstacles.keys() <= {UNKNOWN} and hint in _SILENT_ON_NODES
        if is_open_question and not at_enqueue and self._has_room(group) is False:
            return [self._nodes.with_numbers(causes.NODES_FULL(), group)]
        is_short = any(obstacle.cause.waits_for_capacity for obstacle in obstacles.values())
        if is_short and (cluster_full := self._cluster_full(job)):
            if not at_enqueue:
                cluster_full = self._nodes.with_numbers(cluster_full, group)
            obstacles[cluster_full.cause.label] = cluster_full
        return list(obstacles.values())

    def _has_room(self, group: WorkloadGroup) -> bool | None:
        """Tell whether the nodes have room for the gang now, or return None if that is unknown."""
        knows_pods = self._cluster_state.nodes.knows_pods
        if not (knows_pods and (resources := self._nodes.resources_of(group))):
            return None
        has_room = self._nodes.present(group) is None
        self._usage_ranges.watch_room(group, resources, has_room)
        return has_room

    def _obstacle_for(self, check: ResourceCheck, job: JobInfo, at_enqueue: bool) -> Obstacle:
        """Turn a failed check into an obstacle that names whose limit was reached."""
        if not check.needed:
            cause = causes.OVER_CAP_ELSEWHERE if check.queue else causes.OVERUSED_ELSEWHERE
        elif check.queue is None:
            cause = causes.OVERUSED if at_enqueue else causes.CLUSTER_FULL
        elif check.needed <= check.available + check.inqueue:
            cause = causes.RESERVED
        elif check.queue != job.queue.key:
            cause = causes.AT_PARENTS_CAPABILITY
        elif check.maximum == self._snapshot.total[check.resource]:
            cause = causes.AT_NODES_TOTAL
        else:
            cause = causes.AT_CAPABILITY
        return cause(**facts_of(check))

    def _cluster_full(self, job: JobInfo) -> Obstacle | None:
        for check in allocate_checks(self._snapshot, job):
            if check.queue is None and check.fails:
                return causes.CLUSTER_FULL(**facts_of(check))
        return None

    def _from_message(
        self, group: WorkloadGroup, job: JobInfo, hint: str, is_at_capability: bool
    ) -> Obstacle | None:
        """Return the obstacle that a PodGroup's message reports, which `hint` classifies."""
        _, needed = group.scheduling_status.gang or (0, 0)
        match hint:
            case "" if not self._snapshot.has_gang_plugin:  # No other plugin writes a message.
                return self._cluster_full(job)
            case "" if group.state == WorkloadState.RESERVED:
                has_pods = self._cluster_state.unbound_pods_of(group)
                return None if has_pods else causes.NO_PODS(is_sure=False)
            case MessageHint.FEW_PODS:
                return causes.FEW_PODS(needed=needed, is_sure=False)
            case MessageHint.BEING_PLACED:
                return causes.BEING_PLACED()
            case _ if hint in causes.NODE_REFUSALS:
                refusal = causes.NODE_REFUSALS[hint](name=group.cluster_queue)
                return self._limits.with_autoscaler(refusal, group)
            case MessageHint.NODES_FULL:
                return self._nodes.with_numbers(causes.NODES_FULL(), group)
            case _ if is_at_capability:
                return None
            case MessageHint.PARTLY_PLACED:
                return self._nodes.with_numbers(causes.PARTLY_PLACED(needed=needed), group)
            case MessageHint.NOT_TRIED if not releases.SAYS_IF_NODES_WERE_TRIED.applies(
                self._cluster_state
            ):
                return self._nodes_full_or_at_share(group, job)
            case MessageHint.NOT_TRIED | MessageHint.UNDETERMINED if not self._certain_stall:
                if not group.resources.knows_requests and self._setup.policy != Policy.PROPORTION:
                    return causes.AT_SOME_CAP()
                if self._may_be_at_share(job):
                    return causes.AT_SHARE(name=group.cluster_queue)
                return causes.NOT_TRIED() if self._may_share_by_weight else None
        return None

    def _may_be_at_share(self, job: JobInfo) -> bool:
        """Tell whether the job may take its queue above its part by weight, which it deserves."""
        if not self._may_share_by_weight:
            return False
        if not (job.gang.knows_requests and self._setup.capacity):
            return True
        queue, needed = job.queue, dict(job.gang.minimum)
        part = queue.weight / max(queue.weight, self._active_weight)
        for resource, total in self._snapshot.total.items():
            deserved = min(total * part, queue.real_capability[resource])
            allocated = queue.allocated[resource]
            # A PodGroup may leave out a resource that its pods ask for.
            if allocated + needed.get(resource, 0) > deserved or allocated >= deserved > 0:
                return True
        return False

    def _nodes_full_or_at_share(self, group: WorkloadGroup, job: JobInfo) -> Obstacle:
        """Blame full nodes for an unplaced job, unless its queue's share may be the cause.

        From v1.7 to v1.9, the message does not say whether nodes were tried."""
        has_competitors = self._queues_with_inqueue - {job.queue.key.name}
        were_tried = releases.SAYS_UNDETERMINED.applies(self._cluster_state)
        is_clear = were_tried or self._cluster_full(job)
        if self._may_share_by_weight and has_competitors and not is_clear:
            return causes.UNKNOWN(what="its queue may be at its share, or no node may have room")
        if self._has_room(group):
            return causes.NODES_HAVE_ROOM()
        in_use = [self._snapshot.used[resource] for resource, _ in job.gang.minimum]
        if in_use and not any(in_use):
            return causes.REASON_ONLY_ON_PODS()
        return self._nodes.with_numbers(causes.NODES_FULL(), group)

    def _unexplained(self, group: WorkloadGroup) -> Obstacle:
        """Return the best guess at why a job waits although no check stops it."""
        if self._possible_stall:  # A job that waits for no other reason suggests a stall.
            return self._possible_stall
        if self._awaits_enqueue(group):
            return possible_quota_obstacle(self._cluster_state, group) or causes.UNKNOWN(
                what="it seems to pass every check. Pods of other schedulers may fill the nodes, "
                "a plugin may hold it back, or Volcano's scheduler may be down",
                is_sure=False,
            )
        if not (self._snapshot.has_gang_plugin or group.scheduling_status.message_hint):
            return causes.UNKNOWN(what="without its gang plugin, Volcano writes no message")
        if not group.scheduling_status.message_hint:
            what = "its pods exist, and Volcano has written no message about them"
            return causes.UNKNOWN(what=what, is_sure=False)
        return causes.UNKNOWN(what="its queue has room, and Volcano's message names no node")

    def _notes(self, group: WorkloadGroup, is_left_to_nodes: bool) -> Iterator[str]:
        if self._setup.policy is None:
            yield "Volcano's plugins are unknown, so this assumes that each of its checks is on."
        if self._possible_stall:
            yield self._possible_stall.text
        if group.resources.minimum:
            yield "Each job's amount is for the fewest pods that it runs with. It may use more."
        state = self._cluster_state
        if is_left_to_nodes and not state.nodes.knows_pods and len(stored_nodes(state)) > 1:
            yield placement.NOT_STORED
        is_held = not is_left_to_nodes and self._awaits_enqueue(group)
        if is_held and self._setup.autoscaling and self._nodes.autoscaler(group):
            yield "An autoscaler adds no node for a job while Volcano keeps it Pending."

    def _assumptions(self, group: WorkloadGroup) -> Iterator[str]:
        """Yield what the model takes for granted about plugins or a release that are unknown."""
        if group.scheduling_status.message_hint == MessageHint.UNSUBMITTED:
            yield from self._nodes.assumptions(group)
        if self._setup.policy is None:
            yield "Volcano's plugins could not be read, so each of its checks is taken to be on."
        state, queue = self._cluster_state, self._snapshot.queues[group.cluster_queue]
        asks_for_vgpu = not releases.VGPU_RESOURCES.isdisjoint(group.resources.requests)
        if asks_for_vgpu and releases.ignores_vgpu(state) is None:
            yield releases.IGNORES_VGPU.assumption(True)
        if not queue.is_open and releases.HEEDS_CLOSING.applies(state) is None:
            yield releases.HEEDS_CLOSING.assumption(True)
        if self._snapshot.checks_every_resource is None and self._awaits_enqueue(group):
            booked = queue.inelastic.plus(tuple(queue.inqueue.items()))
            if booked.exceeds(queue.real_capability):
                yield releases.ENQUEUE_CHECKS_EVERY_RESOURCE.assumption(False)

    def _awaits_enqueue(self, group: WorkloadGroup) -> bool:
        return group.state == WorkloadState.PENDING and "enqueue" in self._snapshot.actions

    @cached_property
    def _quota_rows(self) -> Mapping[QueueKey, Sequence[QuotaRow]]:
        """Return each queue's rows where pods are known. Otherwise they add nothing to a check."""
        totals = self._cluster_state.nodes.totals
        return quota_rows(self._stats, self._stats, self._setup, totals) if totals else {}

    @cached_property
    def _active_weight(self) -> float:
        return sum(queue.weight for queue in self._snapshot.queues.values() if queue.pod_groups)

    @cached_property
    def _certain_stall(self) -> Obstacle | None:
        return certain_stall(self._cluster_state, self._snapshot.hierarchy)

    @cached_property
    def _possible_stall(self) -> Obstacle | None:
        return possible_stall(self._cluster_state)


def _precedence(obstacle: Obstacle) -> float:
    return _PRECEDENCE.get(obstacle.cause.label, inf)
