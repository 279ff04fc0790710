"""Holds the queues, jobs and nodes that Volcano's scheduler decides on."""

from collections.abc import Mapping
from decimal import Decimal
from itertools import chain, islice, repeat, zip_longest
from math import ceil, inf
from weakref import WeakValueDictionary

from msgspec import json

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import sort_key, time_and_name_part
from dashboard.domain.placement import Placement
from dashboard.domain.quantity import ENDLESS, devices_first
from dashboard.domain.queues import Level, QueueKey, QueueRecord, ResourceBounds
from dashboard.domain.workloads import COUNTED_STATES, PodSet, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import configuration, model, quota, releases, specs
from dashboard.schedulers.volcano.configuration import (
    CAPACITY_POLICIES,
    Policy,
    is_skipped_at_enqueue,
)
from dashboard.schedulers.volcano.model import PODS, GangSpec, JobInfo, QueueAttr, Resources
from dashboard.schedulers.volcano.nodes import SessionNodes
from dashboard.schedulers.volcano.parsing.messages import UNPLACEABLE_HINTS, MessageHint
from dashboard.schedulers.volcano.parsing.workloads import PodsState
from dashboard.schedulers.volcano.proportion import (
    QueueRequest,
    WeightedShares,
    is_shared_by_weight,
)

EVICTING_ACTIONS = ("preempt", "reclaim")
MAX_PODS = 10_000  # The model leaves out any further pods of one job.
MAX_SEARCHES = 1500  # It gives up after searching this many nodes for victims.
_CRITICAL_PRIORITY = 2_000_000_000  # Kubernetes' own pods have this one or more.
_DEFAULT_CONFIGURATION = {
    "actions": "enqueue, allocate, backfill",
    "overcommit": configuration.DEFAULT_OVERCOMMIT,
    "priority": "on",
    "plugins": "priority gang conformance overcommit drf predicates nodeorder binpack",
    "preempt": "priority conformance",
    "reclaim": "gang conformance, proportion capacity",
}


class Snapshot:
    """Starts with the sums of each queue, which are all that a poll needs.

    If it is given `nodes`, it can also hold single jobs and put their pods on those nodes."""

    def __init__(self, cluster_state: ClusterState, nodes: SessionNodes | None = None) -> None:
        self.setup, self.records = cluster_state.setup, cluster_state.queues
        self._read_configuration(cluster_state)
        self.hierarchy = quota.hierarchy_of(self.records)
        self.nodes, self._has_nodes = nodes or SessionNodes(ClusterState({})), nodes is not None
        self.jobs: dict[str, JobInfo] = {}
        self.total = Resources()  # What the nodes offer. It is infinite where that is unknown.
        self.used = Resources()  # By all queues and, where pods are known, by `outside`.
        self.outside = Resources()  # By the other pods on the nodes, such as other schedulers'.
        self._unshared = Resources()  # The part of `total` that proportion does not see.
        self.inqueue = Resources()
        self.searches_left = MAX_SEARCHES
        self._gangs: WeakValueDictionary[bytes, GangSpec] = WeakValueDictionary()
        # Keeping each group alive ensures that no other takes its id.
        self._group_gangs: dict[int, tuple[WorkloadGroup, GangSpec]] = {}
        records = self.records.values()
        allocations = chain.from_iterable(queue.reported.allocated or () for queue in records)
        self._resources_in_use = {held.resource for held in allocations if held.amount}
        by_age = sorted(records, key=lambda queue: (sort_key(0, queue.created_at, ""), queue.name))
        self.queues = {queue.name: QueueAttr(queue.key, rank) for rank, queue in enumerate(by_age)}
        for queue in self.queues.values():
            path = self.hierarchy.path(queue.key) if self.is_tree else [queue.key]
            queue.path = [self.queues[key.name] for key in reversed(path)]
        self.set_queues(self.records)
        self._count_workloads(cluster_state)
        self._count_pods(cluster_state)

    def _read_configuration(self, cluster_state: ClusterState) -> None:
        """Set the actions, plugins and tiers from the scheduler's configuration or defaults."""
        tuning = _DEFAULT_CONFIGURATION | self.setup.tuning
        self.actions = tuning["actions"].split(", ")
        self.evicting_actions = [action for action in self.actions if action in EVICTING_ACTIONS]
        self.plugins = tuning["plugins"].split()
        self.has_gang_plugin = "gang" in self.plugins
        skips_overcommit = is_skipped_at_enqueue(self.setup, "overcommit")
        self.overcommit_factor = 0.0 if skips_overcommit else float(tuning["overcommit"] or 0)
        self.enqueue_heeds_caps = not is_skipped_at_enqueue(self.setup, "proportion", "capacity")
        self._orders_by_priority = tuning["priority"] != "off"
        self.policy = likely_policy(cluster_state)
        self.is_tree = self.policy == Policy.CAPACITY_TREE
        self.tiers: dict[str, list[list[str]]] = {}  # The plugins that vote on an action's victims.
        tier_numbers = dict.fromkeys(self.plugins, 0)
        for action in EVICTING_ACTIONS:
            self.tiers[action] = [tier.split() for tier in tuning[action].split(",")]
            for number, tier in enumerate(self.tiers[action]):
                tier_numbers |= {plugin: number for plugin in tier if plugin in self.plugins}
        self.heeds_closing = releases.HEEDS_CLOSING.applies(cluster_state) is not False
        self.tries_nominated_node = (
            releases.TRIES_NOMINATED_NODE.applies(cluster_state) is not False
        )
        self.preempts_once = releases.PREEMPTS_ONCE.applies(cluster_state) is not False
        self.ignored_resources = releases.ignored_resources(cluster_state)
        self.checks_every_resource = releases.ENQUEUE_CHECKS_EVERY_RESOURCE.applies(cluster_state)
        # The first tier with the gang or priority plugin tells who is starving, and so may evict.
        # To priority alone, that is a job with any pending pod, as it is to reclaim before v1.11.
        reclaims_for_any_pod = releases.RECLAIMS_FOR_ANY_POD.applies(cluster_state)
        self._evicts_for_any_pod = {"reclaim"} if reclaims_for_any_pod else set()
        if tier_numbers.get("priority", inf) < tier_numbers.get("gang", inf):
            self._evicts_for_any_pod = set(EVICTING_ACTIONS)

    def set_queues(self, records: Mapping[QueueKey, QueueRecord]) -> None:
        """Take the specs and states of all queues from these records. The tree stays as it is."""
        self.records = records
        self._paused = {key for key, record in records.items() if specs.shows_saved_quota(record)}
        self._bounds: dict[QueueKey, dict[str, ResourceBounds]] = {}
        ignores_state = self.policy == Policy.NEITHER or not self.heeds_closing
        for queue in self.queues.values():
            record = records[queue.key]
            self._bounds[queue.key] = {bounds.resource: bounds for bounds in record.bounds}
            queue.priority = int(record.policies.get("priority", 0))
            queue.weight = max(1, record.weight or 1)
            queue.is_open = record.reported.state == "Open" or ignores_state
            queue.is_reclaimable = specs.is_reclaimable(record)
            queue.allocatable = queue.real_capability
            queue.paused_resources = queue.deserved_resources = frozenset()
        resources = {"cpu", "memory", *self.total}.union(*self._bounds.values())
        for resource in sorted(resources - self.ignored_resources):
            self._compute_quotas(resource)

    def _compute_quotas(self, resource: str) -> None:
        """Set the nodes' total, and each queue's real capability, guarantee and deserved."""
        total = quota.nodes_total(self.setup, resource, resource in self._resources_in_use)
        total = ENDLESS if total is None else total
        self.total[resource] = model.to_volcano_units(resource, total)
        unlisted = ResourceBounds(resource)
        bounds = {key: listed.get(resource, unlisted) for key, listed in self._bounds.items()}
        # With the plugin unknown, a queue can get as much as either plugin would let it.
        capabilities = [
            quota.real_capabilities(self.hierarchy, bounds, self._paused, total, policy)
            for policy in ([self.setup.policy] if self.setup.policy else CAPACITY_POLICIES)
        ]
        for queue in self.queues.values():
            key, spec = queue.key, bounds[queue.key]
            # A queue that is cut off from the root has only its own capability.
            own_cap = ENDLESS if spec.capability is None else spec.capability
            capability = max([by_queue.get(key, own_cap) for by_queue in capabilities])
            queue.real_capability[resource] = model.to_volcano_units(resource, capability)
            queue.guarantee[resource] = queue.deserved[resource] = 0
            if self.policy == Policy.NEITHER:
                continue
            if specs.is_capped_by_pause(self.records[key], resource):
                queue.paused_resources |= {resource}
            if key in self._paused or (spec.deserved is None and not spec.guarantee):
                continue
            ceiling = capability if self.policy == Policy.CAPACITY_FLAT else ENDLESS
            deserved = max(min(spec.deserved or spec.guarantee, ceiling), spec.guarantee)
            queue.guarantee[resource] = model.to_volcano_units(resource, spec.guarantee)
            queue.deserved[resource] = model.to_volcano_units(resource, deserved)
            if spec.deserved or spec.guarantee or resource not in specs.ALWAYS_LISTED:
                queue.deserved_resources |= {resource}

    def _count_workloads(self, cluster_state: ClusterState) -> None:
        """Sum each queue's jobs, since `status.allocated` may lag and is absent before v1.7."""
        for group in cluster_state.workloads:
            if queue := self.queue_of(group):
                queue.pod_groups += group.size
                if group.state != WorkloadState.PENDING:
                    gang, job_count = self.gang_of(group), _counted_part(group) * group.size
                    self._count_min_resources(queue, gang, group.state, job_count)
                    if group.state == WorkloadState.ADMITTED:
                        queue.allocated.add(_multiply(gang.minimum, job_count))
            elif self.reserves_quota(group):
                queue, gang = self.queues[group.cluster_queue], self.gang_of(group)
                self._count_min_resources(queue, gang, WorkloadState.RESERVED, group.size)
        in_subtree: dict[QueueKey, Resources] = {}
        for key in reversed(self.hierarchy.top_down):
            queue, children = self.queues[key.name], self.hierarchy.children[key]
            allocated = in_subtree[key] = Resources(queue.allocated)
            for child in children:
                allocated.add(in_subtree[child].items())
            for held in self.records[key].reported.allocated or ():
                if held.amount and held.resource != PODS:
                    from_jobs = 0 if children else allocated[held.resource]
                    reported = model.to_volcano_units(held.resource, held.amount)
                    allocated[held.resource] = max(reported, from_jobs)
            if self.is_tree or not children:
                queue.allocated = allocated
        for key in quota.top_queues(self.hierarchy) or self.hierarchy.roots:
            self.used.add(in_subtree[key].items())

    def _count_pods(self, cluster_state: ClusterState) -> None:
        """Add what only nodes and pods tell, if they are known."""
        if not (totals := cluster_state.nodes.totals):
            return
        for resource in totals.requested.keys() - self.ignored_resources - {PODS}:
            requested = model.to_volcano_units(resource, totals.requested[resource])
            self.outside[resource] = max(0, requested - self.used[resource])
        self.used.add(self.outside.items())
        if releases.SKIPS_UNREADY_NODES.applies(cluster_state):
            for resource, amount in totals.not_ready.items():
                self._unshared[resource] = model.to_volcano_units(resource, amount)
        if self._has_nodes and cluster_state.queue_pods and self.policy == Policy.PROPORTION:
            # A queue takes part in the shares even if all of its PodGroups have completed.
            for name in cluster_state.queue_pods().keys() & self.queues.keys():
                self.queues[name].pod_groups = max(1, self.queues[name].pod_groups)

    def _count_min_resources(
        self, queue: QueueAttr, gang: GangSpec, state: str, jobs: float
    ) -> None:
        """Add `minResources`, times `jobs`, to the sums that the enqueue action checks."""
        amounts = _multiply(gang.min_resources or (), jobs)
        if state == WorkloadState.RESERVED:
            for total in (self.inqueue, *(ancestor.inqueue for ancestor in queue.path)):
                total.add(amounts)
        elif state == WorkloadState.ADMITTED:
            for ancestor in queue.path:
                ancestor.inelastic.add(amounts)

    def queue_of(self, group: WorkloadGroup) -> QueueAttr | None:
        """Return the queue of these workloads, if the scheduler sees them through a PodGroup."""
        is_seen = group.scheduling_status.gang is not None and group.state in COUNTED_STATES
        return self.queues.get(group.cluster_queue) if is_seen else None

    def reserves_quota(self, group: WorkloadGroup) -> bool:
        """Tell whether their PodGroups are Inqueue, as even that of an aborted vcjob can be."""
        is_left_behind = group.scheduling_status.pods_state == PodsState.OWNER_ENDED
        is_inqueue = group.state == WorkloadState.RESERVED or is_left_behind
        return is_inqueue and group.cluster_queue in self.queues

    def gang_of(self, group: WorkloadGroup) -> GangSpec:
        """Return the GangSpec of a group. Groups that request the same share one object."""
        if id(group) not in self._group_gangs:
            _, min_member = group.scheduling_status.gang or (0, 0)
            node_groups = self.nodes.placements.node_groups_of(group)
            key = json.encode((group.resources, min_member, node_groups))
            if not (gang := self._gangs.get(key)):
                gang = self._gangs[key] = self._new_gang(group, min_member)
            self._group_gangs[id(group)] = group, gang
        _, gang = self._group_gangs[id(group)]
        return gang

    def _new_gang(self, group: WorkloadGroup, min_member: int) -> GangSpec:
        """Build a GangSpec. Best-effort pods are left out, as backfill places them."""
        resources, minimum = group.resources, group.resources.minimum or {}
        gang = GangSpec(self._requests(minimum), None, resources.knows_requests)
        if resources.enqueue_amounts is not None:
            gang.min_resources = self._requests(resources.enqueue_amounts)
        if self._has_nodes:
            pod_sets = resources.pod_sets if resources.pods else [PodSet("minimum", 1, minimum)]
            counts = {
                self.task_spec(pod_set, self.nodes.placements.of(group, pod_set)): pod_set.count
                for pod_set in pod_sets
            }
            sized = [task for task in counts if task.requests or not resources.knows_requests]
            # Volcano takes the first pod of each task, then the second, and so on.
            turns = zip_longest(*(repeat(task, counts[task]) for task in sized))
            gang.tasks = tuple(islice(filter(None, chain.from_iterable(turns)), MAX_PODS))
            best_effort_pods = sum(counts.values()) - sum(counts[task] for task in sized)
            gang.min_available = max(0, min(max(1, min_member) - best_effort_pods, len(gang.tasks)))
            best_effort = counts.keys() - set(sized)
            gang.can_backfill = not best_effort or any(task.open_nodes for task in best_effort)
        return gang

    def _requests(self, amounts: Mapping[str, Decimal]) -> model.Requests:
        """Convert amounts, devices first. Volcano rounds each up to a whole unit."""
        requests = []
        for name in sorted(amounts, key=devices_first):
            if amounts[name] and name != PODS and name not in self.ignored_resources:
                if name not in self.total:
                    self._compute_quotas(name)
                requests.append((name, float(ceil(model.to_volcano_units(name, amounts[name])))))
        return tuple(requests)

    def pod_requests(self, pod_set: PodSet) -> model.Requests:
        """Return what one pod of a pod set takes from its queue."""
        totals = self._requests(pod_set.requests if pod_set.count else {})
        # Rounding down keeps the pods within their sum, where a PodGroup gives only that.
        return tuple((name, total // pod_set.count or 1.0) for name, total in totals)

    def task_spec(self, pod_set: PodSet, placement: Placement) -> model.TaskSpec:
        """Describe one pod of a pod set: what it takes from its queue, and from a node."""
        requests = self.pod_requests(pod_set)
        on_node = [(name, amount) for name, amount in requests if self.total[name] < inf]
        on_node.append((PODS, model.to_volcano_units(PODS, Decimal(1))))
        per_pod = pod_set.per_pod_requests | {PODS: Decimal(1)}
        amounts = {name: per_pod[name] for name in per_pod if name not in self.ignored_resources}
        return model.TaskSpec(amounts, requests, tuple(on_node), *self.nodes.nodes_for(placement))

    def job_like(self, group: WorkloadGroup) -> JobInfo:
        """Return a job that stands for any of these workloads. The snapshot does not hold it."""
        queue = self.queues[group.cluster_queue]
        return JobInfo(queue, self.gang_of(group), group.state, _counted_part(group))

    def add_job(self, workload: WorkloadInfo) -> JobInfo:
        """Add a job that its queue's sums already count. The caller must `requeue` the job."""
        group, status = workload.group, workload.group.scheduling_status
        job = self.jobs[workload.uid] = self.job_like(group)
        job.uid, job.priority = workload.uid, workload.priority
        job.age = time_and_name_part(workload.sort_key or sort_key(0, workload.created_at, ""))
        job.is_critical = group.namespace == "kube-system" or job.priority >= _CRITICAL_PRIORITY
        job.may_enqueue = not status.pending_reason
        if status.message_hint in (*UNPLACEABLE_HINTS, MessageHint.FEW_PODS):
            job.may_allocate = job.may_evict = False
        elif not status.message_hint:  # The gang plugin writes a message once it sees a pod.
            if status.subject and (known := self.setup.priorities):
                job.lacks_priority_class = status.subject not in known.by_class
            is_refused_pods = job.state == WorkloadState.RESERVED and self.has_gang_plugin
            job.may_create_pods = not (job.lacks_priority_class or is_refused_pods)
        self.set_has_pods(job, job.may_create_pods and not awaits_pods(group))
        return job

    def submit(self, workload: WorkloadInfo) -> JobInfo:
        """Add a Pending job that was not in the stored state, and let it wait for enqueue."""
        job = self.add_job(workload)
        del self._group_gangs[id(workload.group)]  # So nothing is left once the job is removed.
        job.queue.pod_groups += 1
        self.requeue(job)
        return job

    def remove_job(self, job: JobInfo) -> None:
        self.end_job(job)
        del self.jobs[job.uid]

    def end_job(self, job: JobInfo) -> None:
        """Take a job's pods and its PodGroup out of all sums."""
        for number in list(job.placed):
            self.unassign(model.TaskInfo(job, number))
        self.set_has_pods(job, False)
        self.set_state(job, WorkloadState.FINISHED)
        job.queue.pod_groups -= 1

    def set_state(self, job: JobInfo, state: str) -> None:
        """Move a job to a state, and move its `minResources` to the sums of that state."""
        self._count_min_resources(job.queue, job.gang, job.state, -job.counted_part)
        job.state, job.counted_part = state, 1
        if state == WorkloadState.ADMITTED and not job.is_ready:
            job.counted_part = len(job.placed) / job.gang.min_available
        self._count_min_resources(job.queue, job.gang, state, job.counted_part)
        self.requeue(job)

    def set_has_pods(self, job: JobInfo, has_pods: bool) -> None:
        if has_pods != job.has_pods:
            job.has_pods = has_pods
            job.queue.request.add(job.gang.total_requests, 1 if has_pods else -1)

    def requeue(self, job: JobInfo) -> None:
        """Put a changed job on the waiting list of each action that would now try it."""
        for waiting in job.queue.waiting.values():
            waiting.discard(job)
        actions = []
        if job.state == WorkloadState.PENDING:
            actions = ["enqueue"] if job.may_enqueue else []
        elif job.state == WorkloadState.RESERVED and job.is_ready:  # Its gang requests nothing.
            actions = ["backfill"] if job.has_pods and job.may_allocate else []
        if job.state != WorkloadState.PENDING and job.has_pending_pods:
            if job.may_allocate:
                actions.append("allocate")
            if job.may_evict and job.gang.knows_requests:
                actions += [name for name in self.evicting_actions if self.is_starving(job, name)]
        for action in dict.fromkeys(actions):
            job.queue.waiting[action].add(job, self.job_order(job))

    def is_starving(self, job: JobInfo, action: str) -> bool:
        """Tell whether the action would evict others for a pending pod of the job."""
        return action in self._evicts_for_any_pod or (self.has_gang_plugin and not job.is_ready)

    def assign(self, task: model.TaskInfo, node: int) -> None:
        task.job.placed[task.number] = node
        self.nodes.add_task(node, task)
        self._count_task(task, 1)

    def unassign(self, task: model.TaskInfo) -> int:
        """Take a pod off its node, and return that node."""
        node = task.job.placed.pop(task.number)
        self.nodes.remove_task(node, task)
        self._count_task(task, -1)
        return node

    def _count_task(self, task: model.TaskInfo, sign: int) -> None:
        job = task.job
        for resource, amount in task.spec.requests:
            change = amount * sign
            job.allocated[resource] += change
            self.used[resource] += change
            for queue in job.queue.path:
                queue.allocated[resource] += change

    def find_node(self, task: model.TaskSpec, nominated: int | None = None) -> int | None:
        """Choose a node for a pod. The sum over all nodes also counts pods that no job explains."""
        if not self.used.can_grow(task.requests, self.total):
            return None
        is_tried = self.tries_nominated_node
        if nominated is not None and is_tried and self.nodes.has_room(nominated, task):
            return nominated
        return self.nodes.choose(task)

    def update_shares(self) -> None:
        """Update each queue's deserved amounts and share, as the plugins do in every cycle."""
        if self.policy == Policy.PROPORTION:
            self._share_by_weight()
        for queue in self.queues.values():
            self.update_share(queue)

    def update_allocatable(self, job: JobInfo) -> None:
        """Under proportion, set what the job's queue may allocate, sharing anew only if needed.

        A queue deserves at least its part by weight. If nothing is scarce, it gets all it asks."""
        queue, active = job.queue, [other for other in self.queues.values() if other.pod_groups]
        part = queue.weight / sum([other.weight for other in active])
        queue.allocatable = queue.real_capability
        for name, amount in job.gang.minimum:
            total = self.total[name] - self._unshared[name]
            if queue.allocated[name] + amount > total * part:
                wanted = sum([other.request[name] + other.guarantee[name] for other in active])
                if wanted >= total:
                    self._share_by_weight()
                    return

    def _share_by_weight(self) -> None:
        """Set `deserved` as the proportion plugin does."""
        queues = [queue for queue in self.queues.values() if queue.pod_groups]
        for queue in queues:
            queue.allocatable = queue.deserved = Resources()
        for resource, total in self.total.items():
            requests = {}
            for queue in queues:
                capability = queue.real_capability[resource]
                is_paused = resource in queue.paused_resources
                ceiling = 0 if is_paused else min(capability, queue.request[resource])
                requests[queue] = QueueRequest(queue.weight, queue.guarantee[resource], ceiling)
            shares = WeightedShares(total - self._unshared[resource], requests)
            for queue in queues:
                is_shared = is_shared_by_weight(resource)
                queue.deserved[resource] = shares.deserved(queue) if is_shared else inf

    def update_share(self, queue: QueueAttr) -> None:
        """Set the queue's share: its highest ratio of allocated to deserved over all resources."""
        deserved, least = queue.deserved.items(), Resources.TOLERANCE
        parts = [queue.allocated[name] / amount for name, amount in deserved if amount >= least]
        queue.share = max(parts, default=1 if self.policy in CAPACITY_POLICIES else 0)

    def queue_order(self, queue: QueueAttr) -> tuple[float, ...]:
        """Return a sort key. In a tree, the two queues at which two paths part are compared."""
        order: list[float] = [-queue.priority]
        for ancestor in queue.path:
            order += ancestor.share, not any(ancestor.deserved.values()), ancestor.age_rank
        return tuple(order)

    def job_order(self, job: JobInfo) -> model.JobOrder:
        """Return a sort key that follows the priority, gang and drf plugins, and then age."""
        priority = job.priority if self._orders_by_priority else 0
        share = self.dominant_share(job.allocated) if job.placed and "drf" in self.plugins else 0
        return -priority, self.has_gang_plugin and job.is_ready, share, job.age

    def dominant_share(self, amounts: Resources) -> float:
        total = self.total
        return max((amounts[name] / total[name] for name in amounts if total[name]), default=0)


def awaits_pods(group: WorkloadGroup) -> bool:
    """Tell whether these are Pending vcjobs, whose pods are created only once they are Inqueue."""
    is_vcjob = group.resources.knows_requests and not group.resources.is_minimum
    has_no_pods = group.scheduling_status.message_hint in ("", MessageHint.UNSUBMITTED)
    return is_vcjob and has_no_pods and group.state == WorkloadState.PENDING


def _counted_part(group: WorkloadGroup) -> float:
    placed, needed = group.scheduling_status.gang or (0, 0)
    return placed / needed if needed and group.state == WorkloadState.ADMITTED else 1


def _multiply(requests: model.Requests, factor: float) -> model.Requests:
    """Round the products to whole units, so that sums of them stay exact."""
    return tuple([(resource, round(amount * factor)) for resource, amount in requests])


def likely_policy(cluster_state: ClusterState) -> str:
    """Return the plugin, or guess it. Only capacity reads `deserved` or a parent's capability."""
    if cluster_state.setup.policy:
        return cluster_state.setup.policy
    for queue in cluster_state.queues.values():
        for bounds in queue.bounds:
            if bounds.deserved or (queue.level == Level.COHORT and bounds.capability is not None):
                return Policy.CAPACITY_TREE
    return Policy.PROPORTION
