from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from msgspec import json

from dashboard.domain.forecasts import Forecast, ProposedChange, WorkloadInfo
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ZERO, add_into, say_all
from dashboard.domain.queues import (
    Allocation,
    FlavorResource,
    Hierarchy,
    Level,
    QueueKey,
    held_by_flavor_resource,
)
from dashboard.domain.quota_tree import quota_trees
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadResources, WorkloadState
from dashboard.kube.kinds import NAMESPACE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds
from dashboard.schedulers.kueue.cycles import Backlog
from dashboard.schedulers.kueue.flavors import Amounts, could_fit
from dashboard.schedulers.kueue.parsing.conditions import MessageHint, PendingReason
from dashboard.schedulers.kueue.simulate import Routes, TreeRun, is_edited
from dashboard.schedulers.kueue.snapshot import Tenant
from dashboard.schedulers.kueue.stats import DRAIN, assess

_NEEDED = (kinds.CLUSTER_QUEUE, kinds.LOCAL_QUEUE, kinds.WORKLOAD, kinds.COHORT, kinds.FLAVOR)

TOPOLOGY = "Some workloads also need free nodes close enough together, which only Kueue knows."
CHECKS = "Some that get quota must still pass admission checks before they run."
UNREADY_PODS = "Kueue admits nothing more until the pods of all admitted workloads are ready."
NAMESPACES = "Namespaces cannot be read, so a queue may not select some of those that would start."
TIES = "Workloads of the same priority and age compete, and Kueue picks among them by chance."
BY_USAGE = "Local queues take turns by their recent use, which changes with each start."
UNDER_WAY = "Some workloads are already being evicted. What follows from that is counted in."
RESTARTS = "Which other flavors would suit the evicted workloads is a guess."
RETURNING = "Drained workloads return to the line one by one, so a later one may get in first."
LATE_DRAIN = (
    "The cluster queue is drained, so Kueue evicts the work of a local queue that is resumed. "
    "It may do so at once, or only when each workload next changes."
)
BACKOFF = "Workloads that are backing off are left out. They may return first."
FEWER_PODS = "Some would start with fewer pods than they ask for."
GOES_ROUND = "Workloads would preempt each other again and again, so Kueue may not come to rest."
Waiting = list[tuple[str, WorkloadGroup]]  # By uid.
_PENDING, _INACTIVE = WorkloadState.PENDING, WorkloadState.INACTIVE


def of_cluster_state(cluster_state: ClusterState) -> Iterator[str]:
    unreadable = {kind for kind, _, _ in cluster_state.unreadable}
    lacking = [
        each for each in _NEEDED if each in cluster_state.outdated or each.name in unreadable
    ]
    if lacking:
        names = say_all(f"{each.name}s" for each in lacking)
        yield f"Not all {names} can be read, so the real outcome may differ."


def of_run(run: TreeRun, cluster_state: ClusterState) -> Iterator[str]:
    cycles, work = run.cycles, run.work.values()
    started = cycles.started.values()
    backlogs = [run.backlogs[name] for name in {each.member.queue.name for each in started}]
    flavors = {flavor or "" for each in started for flavor, _ in each.held}
    scheduling_statuses = {
        (each.group.scheduling_status.hold, each.group.scheduling_status.hint) for each in work
    }
    holds, hints = (
        {hold for hold, _ in scheduling_statuses},
        {hint for _, hint in scheduling_statuses},
    )
    applies = {
        TOPOLOGY: any(
            cluster_state.flavors[each].topology for each in flavors & {*cluster_state.flavors}
        ),
        CHECKS: any(each.member.admission.checks for each in backlogs),
        UNREADY_PODS: started and MessageHint.UNREADY_PODS in hints,
        NAMESPACES: NAMESPACE in cluster_state.outdated
        and any(each.member.admission.namespaces for each in backlogs),
        TIES: cycles.lost_ties - cycles.started.keys(),
        BY_USAGE: any(len(each.turns) > 1 for each in backlogs),
        UNDER_WAY: any(each.is_stopping for each in work),
        RESTARTS: run.guesses_flavors,
        RETURNING: started and not cycles.started.keys() >= set(run.returning),
        LATE_DRAIN: run.may_drain_late,
        BACKOFF: started and holds & {PendingReason.BACKOFF, PendingReason.RETRY},
        FEWER_PODS: cycles.is_partial & cycles.started.keys(),
        GOES_ROUND: run.goes_round,
    }
    return (text for text, holds_here in applies.items() if holds_here)


class Census:
    """Adds the work up by cluster queue, since figures cost as much for a sum as for one."""

    def __init__(self, proposed_change: ProposedChange) -> None:
        self._active = proposed_change.active
        self._sizes: Counter[tuple[str, str]] = Counter()  # By cluster queue and state.
        self._held: defaultdict[tuple[str, str], Amounts] = defaultdict(dict)
        self._placements: dict[bytes, Placement] = {}
        self._pods: Counter[tuple[str, bytes]] = Counter()  # By cluster queue and placement.
        self._asked: defaultdict[tuple[str, bytes], dict[str, Decimal]] = defaultdict(dict)

    def add(
        self,
        work: Iterable[WorkloadInfo],
        started: Mapping[str, Tenant],
        requeued: Mapping[str, WorkloadGroup],
    ) -> Waiting:
        waiting: Waiting = []
        for each in work:
            group, active = requeued.get(each.uid, each.group), self._active.get(each.uid)
            if tenant := started.get(each.uid):
                has_checks = tenant.member.admission.checks
                state = WorkloadState.RESERVED if has_checks else WorkloadState.ADMITTED
                self._hold(tenant.member.queue.name, state, tenant.held)
            elif active is False:
                continue
            elif group.state == _PENDING or (active and _can_return(group)):
                waiting.append((each.uid, group))
                self._wait(group)
            elif group.state != _INACTIVE:
                self._hold(
                    group.cluster_queue, group.state, held_by_flavor_resource(group.resources.held)
                )
        return waiting

    def groups(self) -> list[WorkloadGroup]:
        """In each queue and state, one workload has the sum, and the others nothing."""
        pod_sets = defaultdict(list)
        for (queue, key), asked in self._asked.items():
            pod_sets[queue].append(PodSet("", self._pods[queue, key], asked, self._placements[key]))
        groups = []
        for (queue, state), size in self._sizes.items():
            held = tuple(
                Allocation(*flavor_resource, each)
                for flavor_resource, each in self._held[queue, state].items()
            )
            resources = WorkloadResources(tuple(pod_sets[queue]) if state == _PENDING else (), held)
            groups.append(WorkloadGroup("", "", queue, state, resources, 1))
            groups.append(WorkloadGroup("", "", queue, state, WorkloadResources(), size - 1))
        return groups

    def _hold(self, queue: str, state: str, held: Amounts) -> None:
        self._sizes[queue, state] += 1
        add_into(self._held[queue, state], held)

    def _wait(self, group: WorkloadGroup) -> None:
        queue = group.cluster_queue
        self._sizes[queue, _PENDING] += 1
        for pod_set in group.resources.pod_sets:
            key = json.encode(pod_set.placement)
            self._placements[key] = pod_set.placement
            self._pods[queue, key] += pod_set.count
            add_into(self._asked[queue, key], pod_set.requests)


def _can_return(group: WorkloadGroup) -> bool:
    return group.state == _INACTIVE and group.scheduling_status.hold != PendingReason.NOT_WAITING


def stranded(
    waiting: Waiting, backlogs: Mapping[str, Backlog], hierarchy: Hierarchy, before: ClusterState
) -> Iterator[str]:
    quotas = ((key, each) for key in hierarchy.top_down for each in before.queues[key].quotas)
    trees = quota_trees(hierarchy, quotas)
    by_queue: defaultdict[str, Waiting] = defaultdict(list)
    for uid, group in waiting:
        by_queue[group.cluster_queue].append((uid, group))
    for name, its_own in by_queue.items():
        member = backlogs[name].member
        flavor_resources = [(each.flavor, each.resource) for each in member.queue.quotas]
        old = {
            flavor_resource: trees[flavor_resource].maximum(member.queue.key)
            for flavor_resource in flavor_resources
        }
        new = {
            flavor_resource: member.accounts[flavor_resource].maximum
            for flavor_resource in flavor_resources
        }
        if any(new[flavor_resource] < old[flavor_resource] for flavor_resource in flavor_resources):
            yield from _outgrown(its_own, backlogs[name], old, new)


def _outgrown(
    waiting: Waiting,
    backlog: Backlog,
    old: Mapping[FlavorResource, Decimal],
    new: Mapping[FlavorResource, Decimal],
) -> Iterator[str]:
    intake = backlog.intake
    lowered = [
        (flavor_resource[1], most)
        for flavor_resource, most in new.items()
        if most < old[flavor_resource]
    ]
    verdicts: dict[int, bool] = {}

    def is_outgrown(group: WorkloadGroup) -> bool:
        resources = intake.resources_of(group)
        asked = resources.requests | {"pods": Decimal(resources.pods)}
        if all(asked.get(name, ZERO) <= most for name, most in lowered) or intake.uncovered(
            resources
        ):
            return False
        needs = intake.offer.needs(resources, smallest=True)
        return not could_fit(needs, new.__getitem__) and could_fit(needs, old.__getitem__)

    for uid, group in waiting:
        if id(group) not in verdicts:
            verdicts[id(group)] = is_outgrown(group)
        if verdicts[id(group)]:
            yield uid


def simulate(
    cluster_state: ClusterState, work: Sequence[WorkloadInfo], proposed_change: ProposedChange
) -> Forecast:
    after = replace(cluster_state, queues={**cluster_state.queues, **proposed_change.queues})
    hierarchy = Hierarchy.of({key: each for key, each in after.queues.items() if not key.namespace})
    roots = {
        key.name: hierarchy.path(key)[-1]
        for key in hierarchy.top_down
        if key.level == Level.CLUSTER_QUEUE
    }
    by_root: defaultdict[QueueKey | None, list[WorkloadInfo]] = defaultdict(list)
    for each in work:
        by_root[roots.get(each.group.cluster_queue)].append(each)
    touched = {
        hierarchy.path(key)[-1]
        for key in _touched(cluster_state, work, proposed_change)
        if key in hierarchy
    }
    census = Census(proposed_change)
    starts: list[str] = []
    stopped: list[WorkloadInfo] = []
    too_big: list[str] = []
    unwoken: list[str] = []
    unsure = list(of_cluster_state(cluster_state)) if touched else []
    is_cut_short = False
    for root in sorted(touched):
        run = TreeRun(root, hierarchy, cluster_state, after, by_root.pop(root, []), proposed_change)
        run.settle()
        started = dict(run.cycles.started)
        waiting = census.add(run.work.values(), started, run.requeued)
        starts += started
        stopped += (run.work[uid] for uid in run.stopped)
        too_big += stranded(waiting, run.backlogs, hierarchy, cluster_state)
        unsure += of_run(run, cluster_state)
        is_cut_short |= run.is_cut_short
        if run.needs_waking:
            run.wake()
            run.settle()
            unwoken += (uid for uid in run.cycles.started if uid not in started)
    for rest in by_root.values():
        census.add(rest, {}, {})
    stopped += _stopped_outside_trees(cluster_state, by_root[None], proposed_change)
    stats = assess(replace(after, workloads=census.groups()))
    return Forecast(
        stats={key: each for key, each in stats.items() if not key.namespace},
        starts=starts,
        evicts=[each.uid for each in stopped if each.group.state == WorkloadState.ADMITTED],
        releases=[each.uid for each in stopped if each.group.state == WorkloadState.RESERVED],
        stranded=too_big,
        unwoken=unwoken,
        caveats=list(dict.fromkeys(unsure)),
        is_cut_short=is_cut_short,
    )


def _stopped_outside_trees(
    cluster_state: ClusterState, work: Sequence[WorkloadInfo], proposed_change: ProposedChange
) -> Iterator[WorkloadInfo]:
    """Their cluster queue has gone, or cannot be read."""
    routes = Routes(cluster_state.queues, proposed_change, {})
    for each in work:
        policy = "" if each.is_stopping else routes.new_stop(each.group)
        is_released = policy and each.group.state == WorkloadState.RESERVED
        if proposed_change.active.get(each.uid) is False or policy == DRAIN or is_released:
            yield each


def _touched(
    cluster_state: ClusterState, work: Sequence[WorkloadInfo], proposed_change: ProposedChange
) -> Iterator[QueueKey]:
    """The cohorts and cluster queues in which the scheduler would notice something."""
    for key, queue in proposed_change.queues.items():
        if is_edited(cluster_state.queues[key], queue):
            yield QueueKey(Level.CLUSTER_QUEUE, queue.parent) if key.namespace else key
    for each in work:
        if each.uid in proposed_change.priorities or each.uid in proposed_change.active:
            yield QueueKey(Level.CLUSTER_QUEUE, each.group.cluster_queue)
