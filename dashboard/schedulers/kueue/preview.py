"""Previews a change: applies it to a simulated Kueue, schedules, and sums up the result."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from msgspec import json

from dashboard.domain.forecasts import Forecast, ProposedChange, WorkloadInfo
from dashboard.domain.node_fit import PodsToPlace
from dashboard.domain.quantity import add_into, add_up, join_all
from dashboard.domain.queues import Allocation, Level, QueueKey
from dashboard.domain.workloads import HOLDING_STATES, PodSet, WorkloadGroup, WorkloadResources
from dashboard.kube.kinds import NAMESPACE
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.kueue import kinds, node_scope
from dashboard.schedulers.kueue.coverage import ResourceCoverage
from dashboard.schedulers.kueue.flavors import Amounts, with_pod_count
from dashboard.schedulers.kueue.limits import could_fit
from dashboard.schedulers.kueue.parsing.workloads import PendingReason
from dashboard.schedulers.kueue.pod_placer import PodPlacer
from dashboard.schedulers.kueue.policies import DRAIN
from dashboard.schedulers.kueue.simulate import (
    ADMITTED,
    AFTER_ALL_STORED,
    PENDING,
    RESERVED,
    SimulatedKueue,
    SimulatedTree,
    SimulatedWorkload,
    local_queue_key,
)
from dashboard.schedulers.kueue.snapshot import Snapshot
from dashboard.schedulers.kueue.stalls import admits_one_at_a_time
from dashboard.schedulers.kueue.stats import assess
from dashboard.schedulers.kueue.topology.outlook import topology_assumptions
from dashboard.schedulers.kueue.workload_pods import assigned_pods

MAX_EFFORT = 90_000
_MAX_POD_SHAPES = 300  # Each different kind of pod costs a look at every node.
_NEEDED = (kinds.CLUSTER_QUEUE, kinds.LOCAL_QUEUE, kinds.WORKLOAD, kinds.COHORT, kinds.FLAVOR)

# These are the caveats. None may name a workload or a namespace.
TOPOLOGY = "Some workloads also need free nodes close enough together, which only Kueue knows."
CHECKS = "Some that get quota must still pass admission checks before they run."
IN_TURN = "They would start one after another, as Kueue waits for the pods of each to be ready."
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
REQUESTS = "Kueue may count the requests of some otherwise, by settings that cannot be read."
FEWER_PODS = "Some would start with fewer pods than they ask for."
OVER_QUOTA = (
    "The cohort would hold more than its quota until enough jobs have ended. A new job that "
    "reclaims quota meanwhile must also make up that excess, and so preempts more of the workloads "
    "that borrow, in other queues too."
)
ONLY_SIZES = "The nodes may have less free than their sizes and the admitted workloads tell."
AUTOSCALED = "An autoscaler may add nodes for some of those that would find none."
NODE_CHOICE = "Which of them find a node also depends on the nodes that kube-scheduler picks."
UNMODELLED = (
    "Some that would start also need what is not checked, such as other pods' nearness, a host "
    "port, a volume or a DRA device."
)
DEVICE_TAINTS = "Some find a node only if the cluster adds a toleration for their devices' taint."
TOO_MANY_SHAPES = "The pods are of too many kinds for all of them to be compared with the nodes."
GOES_ROUND = "Workloads would preempt each other again and again, so Kueue may not come to rest."


def simulate(
    cluster_state: ClusterState, workloads: Sequence[WorkloadInfo], change: ProposedChange
) -> Forecast:
    """Apply the change to a simulated Kueue, and forecast which workloads start or lose quota.

    A pending workload is `stranded` if it can now never fit, and `unwoken` if it would fit but
    Kueue may not requeue it. The forecast is cut short if the search for victims takes too long."""
    kueue = SimulatedKueue(cluster_state, workloads)
    kueue.max_effort = MAX_EFFORT
    kueue.apply(change)
    starts: dict[str, None] = {}  # This is an ordered set of uids.
    stopped: dict[str, WorkloadInfo] = {}  # These held quota before the change, and lose it.
    for transition in kueue.schedule(AFTER_ALL_STORED):
        info = kueue.workloads[transition.uid].info  # This is as it was before the change.
        starts.pop(info.uid, None)
        if transition.state in HOLDING_STATES:
            starts[info.uid] = None
        elif info.group.state in HOLDING_STATES and not info.is_stopping:
            stopped.setdefault(info.uid, info)
    stats = assess(replace(kueue.cluster_state, workloads=_summed_up(kueue)))
    caveats = list(_unreadable_caveat(cluster_state)) if kueue.trees else []
    if len(starts) > 1 and admits_one_at_a_time(cluster_state):
        caveats.append(IN_TURN)
    nodes = _NodePreview(kueue, workloads, stopped)
    unplaced = dict.fromkeys(nodes.unplaced(starts))
    caveats += nodes.caveats
    stranded: list[str] = []
    is_cut_short = False
    for root, tree in sorted(kueue.trees.items()):
        preview = _TreePreview(cluster_state, tree, starts)
        before = Snapshot.empty(root, kueue.hierarchy, cluster_state)
        stranded += preview.stranded(before)
        if root in before.cohorts and _invites_preemption(root, before, tree.snapshot):
            caveats.append(OVER_QUOTA)
        caveats += (*preview.caveats_on_starts(), *preview.caveats_on_evictions(stopped))
        preempts = any(queue.preempts for queue in tree.snapshot.cluster_queues.values())
        is_cut_short |= tree.snapshot.is_out_of_effort and preempts and not tree.has_preemption_loop
        if tree.may_have_missed:  # Whatever starts only after one more requeue is unwoken.
            tree.must_requeue = True
            tree.run_until_idle()
    transitions = kueue.take_transitions(AFTER_ALL_STORED)
    missed = dict.fromkeys(event.uid for event in transitions if event.uid not in starts)
    return Forecast(
        stats={key: stats[key] for key in stats if not key.namespace},
        starts=[uid for uid in starts if uid not in unplaced],
        unplaced=list(unplaced),
        evicts=[uid for uid, info in stopped.items() if info.group.state == ADMITTED],
        releases=[uid for uid, info in stopped.items() if info.group.state == RESERVED],
        stranded=stranded,
        unwoken=[uid for uid in missed if kueue.workloads[uid].state in HOLDING_STATES],
        caveats=list(dict.fromkeys(caveats)),
        is_cut_short=is_cut_short,
    )


def _invites_preemption(root: QueueKey, before: Snapshot, after: Snapshot) -> bool:
    """Tell whether the change cuts a root cohort's quota below its usage while a queue reclaims."""
    old, new = before.cohorts[root].nodes, after.cohorts[root].nodes
    is_cut_below_usage = any(
        new[key].subtree_quota < min(new[key].usage, old[key].subtree_quota) for key in before.trees
    )
    queues = after.cluster_queues.values()
    return is_cut_below_usage and any(
        queue.reclaim_policy != "Never" and queue.is_active for queue in queues
    )


def _summed_up(kueue: SimulatedKueue) -> list[WorkloadGroup]:
    """Return two groups for each cluster queue and state, which `assess` counts much faster.

    In the first, one workload has the sum of all. The second has the rest, with nothing."""
    sizes: Counter[tuple[str, str]] = Counter()
    usage: defaultdict[tuple[str, str], Amounts] = defaultdict(dict)
    templates: dict[bytes, PodSet] = {}  # One pod set for each choice of flavors.
    requests: defaultdict[tuple[str, bytes], dict[str, Decimal]] = defaultdict(dict)
    pods: Counter[tuple[str, bytes]] = Counter()
    pending_by_id: defaultdict[int, list[WorkloadGroup]] = defaultdict(list)
    by_queue: defaultdict[str, dict[int, WorkloadGroup]] = defaultdict(dict)
    for workload in kueue.workloads.values():
        queue, state = workload.group.cluster_queue, workload.state
        by_queue[queue][id(workload.group)] = workload.group
        sizes[queue, state] += 1
        if state == PENDING:
            pending_by_id[id(workload.group)].append(workload.group)
        else:
            add_into(usage[queue, state], workload.usage)
    coverages = {}
    for queue, members in by_queue.items():
        record = kueue.cluster_state.queues.get(QueueKey(Level.CLUSTER_QUEUE, queue))
        quotas = record.quotas if record else ()
        coverages[queue] = ResourceCoverage(quotas, list(members.values()), kueue.counting)
    for copies in pending_by_id.values():
        queue, size = copies[0].cluster_queue, len(copies)
        for pod_set in coverages[queue].demand(copies[0]):
            templates[key := json.encode((pod_set.placement, pod_set.refused_flavors))] = pod_set
            pods[queue, key] += pod_set.count * size
            total = {resource: amount * size for resource, amount in pod_set.requests.items()}
            add_into(requests[queue, key], total)
    pod_sets: defaultdict[tuple[str, str], list[PodSet]] = defaultdict(list)
    for (queue, key), total in requests.items():
        placement, refused = templates[key].placement, templates[key].refused_flavors
        summed = PodSet("", pods[queue, key], total, placement, refused_flavors=refused)
        pod_sets[queue, PENDING].append(summed)
    groups = []
    for (queue, state), size in sizes.items():
        held = tuple(Allocation(*key, amount) for key, amount in usage[queue, state].items())
        resources = WorkloadResources(tuple(pod_sets[queue, state]), held)
        groups.append(WorkloadGroup("", "", queue, state, resources, 1))
        groups.append(WorkloadGroup("", "", queue, state, WorkloadResources(), size - 1))
    return groups


def _unreadable_caveat(cluster_state: ClusterState) -> Iterator[str]:
    partial = {kind for kind, _, _ in cluster_state.unreadable}
    lacking = [kind for kind in _NEEDED if kind in cluster_state.outdated or kind.name in partial]
    if lacking:
        names = join_all(f"{kind.name}s" for kind in lacking)
        yield f"Not all {names} can be read, so the real outcome may differ."


class _NodePreview:
    """Places the pods of the workloads that gain quota, once the evicted ones' pods have gone."""

    def __init__(
        self, kueue: SimulatedKueue, workloads: Sequence[WorkloadInfo], stopped: Collection[str]
    ) -> None:
        self._kueue, self._state = kueue, kueue.cluster_state
        holders = [info for info in workloads if info.group.state in HOLDING_STATES]
        stopping = (info.uid for info in holders if info.is_stopping)
        leaving = [*stopped, *(uid for uid in stopping if not kueue.workloads[uid].is_stuck)]
        self._placer = PodPlacer(self._state, holders, leaving)
        self.caveats: dict[str, None] = {}  # This is an ordered set.

    def unplaced(self, starts: Iterable[str]) -> Iterator[str]:
        """Yield the workloads of which some pod finds no node, taking them in the order given."""
        state, placer = self._state, self._placer
        shapes: set[bytes] = set()
        for uid in starts:
            if not (pod_sets := self._pods_to_place(self._kueue.workloads[uid])):
                continue
            shapes.update(json.encode((pods.requests, pods.placement)) for pods in pod_sets)
            if len(shapes) > _MAX_POD_SHAPES:
                self.caveats[TOO_MANY_SHAPES] = None
                return
            if placer.start(pod_sets):
                doubts = {
                    ONLY_SIZES: not state.nodes.knows_pods,
                    UNMODELLED: any(pods.placement.unmodelled for pods in pod_sets),
                    DEVICE_TAINTS: None in placer.tolerations.needed_by(pod_sets).values(),
                }
            else:
                yield uid
                could_add = state.setup.autoscaling.could_add
                doubts = {
                    AUTOSCALED: any(could_add(pods.placement, pods.requests) for pods in pod_sets),
                    NODE_CHOICE: len(shapes) > 1,
                    DEVICE_TAINTS: False in placer.tolerations.needed_by(pod_sets).values(),
                }
            self.caveats |= dict.fromkeys(caveat for caveat, applies in doubts.items() if applies)

    def _pods_to_place(self, workload: SimulatedWorkload) -> list[PodsToPlace]:
        """Return its pods, unless Kueue, an admission check or another cluster places them."""
        group, assignment, state = workload.group, workload.assignment, self._state
        if not (assignment and state.nodes):
            return []
        root = self._kueue.hierarchy.path(QueueKey(Level.CLUSTER_QUEUE, group.cluster_queue))[-1]
        pending = self._kueue.trees[root].pending[group.cluster_queue]
        queue = pending.queue
        if node_scope.runs_elsewhere(queue.record, state) or any(
            flavor not in state.flavors
            or (queue.resource_groups.has_topology(flavor) and not assignment.domains)
            or node_scope.provisions_nodes(queue.record, flavor, state)
            for _, flavor in assignment.flavors
        ):
            return []
        pod_sets = pending.rules.counter.resources(group).pod_sets
        return assigned_pods(pod_sets, assignment, group.namespace, state)


class _TreePreview:
    """Reads what a change has done to one tree of cohorts, and where that is uncertain."""

    def __init__(self, before: ClusterState, tree: SimulatedTree, starts: Container[str]) -> None:
        self._before, self._tree = before, tree
        self._workloads = tree.kueue.workloads_in(tree.pending)
        self._started = [workload for workload in self._workloads if workload.info.uid in starts]
        self._waiting = [workload for workload in self._workloads if workload.state == PENDING]

    def stranded(self, before: Snapshot) -> Iterator[str]:
        """Yield the pending workloads that could have fitted some day, but now cannot."""
        lowered: defaultdict[str, list[tuple[str, Decimal]]] = defaultdict(list)
        for name, queue in self._tree.snapshot.cluster_queues.items():
            for key in queue.flavor_resources:
                _flavor, resource = key
                maximum = queue.nodes[key].potential_available
                if maximum < before.cluster_queues[name].nodes[key].potential_available:
                    lowered[name].append((resource, maximum))
        for workload in self._waiting:
            if (name := workload.group.cluster_queue) not in lowered:
                continue
            rules, queue = self._tree.pending[name].rules, self._tree.pending[name].queue
            resources = rules.counter.resources(workload.group)
            total = add_up(map(with_pod_count, resources.pod_sets))
            is_large = any(total.get(resource, 0) > maximum for resource, maximum in lowered[name])
            if is_large and not rules.is_refused(workload.group):
                requests = queue.resource_groups.smallest_requests(resources)
                fitted = could_fit(requests, before.cluster_queues[name].limits.maximum)
                if fitted and not could_fit(requests, queue.limits.maximum):
                    yield workload.info.uid

    def caveats_on_starts(self) -> Iterator[str]:
        """Yield each reason why other workloads may start than the simulation says."""
        if self._tree.cycles.lost_ties & {workload.info.uid for workload in self._waiting}:
            yield TIES
        if not self._started:
            return
        queues = {self._tree.pending[workload.group.cluster_queue] for workload in self._started}
        unplaced = (workload for workload in self._started if not workload.domains)
        used = {flavor for workload in unplaced for flavor, _ in workload.usage}
        statuses = [workload.info.group.scheduling_status for workload in self._workloads]
        if any(flavor.topology for flavor in self._before.flavors.values() if flavor.name in used):
            yield TOPOLOGY
        if topologies := self._tree.snapshot.topologies:
            assignments = filter(None, (workload.assignment for workload in self._started))
            placed = (pods for assignment in assignments for pods in assignment.topology_pods)
            yield from topology_assumptions(placed, topologies, self._before.setup)
        if any(workload.state == RESERVED for workload in self._started):
            yield CHECKS
        if any(map(self._has_unknown_requests, self._started)):
            yield REQUESTS
        has_selectors = any(pending.queue.admission.namespaces for pending in queues)
        if has_selectors and NAMESPACE in self._before.outdated:
            yield NAMESPACES
        if any(len(pending.turns) > 1 for pending in queues):
            yield BY_USAGE
        if any(map(self._returns_from_drain, self._waiting)):
            yield RETURNING
        backoff_reasons = PendingReason.BACKOFF, PendingReason.RETRY
        if any(status.pending_reason in backoff_reasons for status in statuses):
            yield BACKOFF
        if any(workload.is_partial for workload in self._started):
            yield FEWER_PODS

    def caveats_on_evictions(self, stopped: Container[str]) -> Iterator[str]:
        """Yield what is uncertain about evictions. `stopped` has the uids that lose quota."""
        for workload in self._workloads:
            info = workload.info
            if info.is_stopping and not workload.is_stuck:
                yield UNDER_WAY
            elif info.uid not in stopped:
                continue
            if not (workload.is_active and (pending := self._tree.pending_for(info.group))):
                continue
            covered = pending.queue.resource_groups.covered
            if pending.queue.is_active and any(len(flavors) > 1 for flavors in covered.values()):
                yield RESTARTS
            # One of Kueue's controllers looks at the workload while another is still putting its
            # resumed local queue back, and the drain reaches it only if the latter comes first.
            is_drained = pending.queue.record.stop_policy == DRAIN and info.group.state == ADMITTED
            if is_drained and self._before.queues[local_queue_key(info.group)].is_stopped:
                yield LATE_DRAIN
        if self._tree.has_preemption_loop:
            yield GOES_ROUND

    def _has_unknown_requests(self, workload: SimulatedWorkload) -> bool:
        group = workload.group
        rules = self._tree.pending[group.cluster_queue].rules
        return bool(rules.counter.count(group).unknown or rules.coverage.uncovered(group).doubtful)

    def _returns_from_drain(self, workload: SimulatedWorkload) -> bool:
        if workload.info.group.scheduling_status.pending_reason != PendingReason.DRAINED:
            return False
        if not (pending := self._tree.pending_for(workload.group)):
            return False
        return pending.queue.is_active and self._before.queues[pending.queue.record.key].is_stopped
