"""Holds the queues, jobs and nodes that Volcano's scheduler decides on."""

from collections.abc import Mapping
from decimal import Decimal
from itertools import chain, islice, repeat, zip_longest
from math import ceil, inf

from msgspec import json

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.pending_queues import sort_key, time_and_name_part
from dashboard.domain.quantity import ENDLESS, devices_first
from dashboard.domain.queues import Level, QueueKey, QueueRecord, ResourceBounds
from dashboard.domain.records import before
from dashboard.domain.workloads import (
    COUNTED_STATES,
    PodSet,
    WorkloadGroup,
    WorkloadResources,
    WorkloadState,
)
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano import configuration, quota, specs
from dashboard.schedulers.volcano.configuration import CAPACITY, DEFAULT_OVERCOMMIT, Policy
from dashboard.schedulers.volcano.model import (
    MIN_RESOURCE,
    PODS,
    GangSpec,
    JobInfo,
    QueueAttr,
    Requests,
    Resources,
    TaskInfo,
    TaskSpec,
    add,
    exceeds,
    fits,
    multiply,
    to_volcano_units,
    zero_resources,
)
from dashboard.schedulers.volcano.nodes import NodePool
from dashboard.schedulers.volcano.parsing.workloads import MessageHint

MAX_PODS = 10_000  # The model leaves out any further pods of one job.
MAX_SEARCHES = 1500  # It gives up after searching this many nodes for victims.
_MAX_ROUNDS = 200
_CRITICAL_PRIORITY = 2_000_000_000  # Kubernetes' own pods have this one or more.
_DEFAULT_CONFIGURATION = {
    "actions": "enqueue, allocate, backfill",
    "overcommit": DEFAULT_OVERCOMMIT,
    "priority": "on",
    "plugins": "priority gang conformance overcommit drf predicates nodeorder binpack",
    "preempt": "priority conformance",
    "reclaim": "gang conformance, proportion capacity",
}


class Snapshot:
    """Starts with the sums of each queue, which are all that a poll needs.

    If it is given `nodes`, it can also hold single jobs and put their pods on those nodes."""

    def __init__(self, cluster_state: ClusterState, nodes: NodePool | None = None) -> None:
        self.setup, self.records = cluster_state.setup, cluster_state.queues
        self.configuration = _DEFAULT_CONFIGURATION | self.setup.tuning
        self.actions = self.configuration["actions"].split(", ")
        self.plugins = self.configuration["plugins"].split()
        self.policy = likely_policy(cluster_state)
        # Before v1.12, a Closing queue still starts its waiting jobs.
        self.heeds_closing = not configuration.possible_releases(cluster_state).is_within(
            before(1, 12)
        )
        self.hierarchy = quota.hierarchy_of(self.records)
        self.nodes = nodes or NodePool(ClusterState({}))
        self.has_nodes = nodes is not None
        self.jobs: dict[str, JobInfo] = {}
        self.total: Resources = {}  # What the nodes offer. It is infinite where that is unknown.
        self.used = zero_resources()  # By all queues. Pods of other schedulers are not in it.
        self.inqueue = zero_resources()
        self.searches_left = MAX_SEARCHES
        self._gangs: dict[bytes, GangSpec] = {}
        # Keeping each group alive ensures that no other takes its id.
        self._group_gangs: dict[int, tuple[WorkloadGroup, GangSpec]] = {}
        self._resources_in_use = {
            allocation.resource
            for record in self.records.values()
            for allocation in record.reported.allocated or ()
            if allocation.amount
        }
        self.queues = self._new_queues()
        self.set_queues(self.records)
        self._count_workloads(cluster_state)

    def _new_queues(self) -> dict[str, QueueAttr]:
        by_age = sorted(
            self.records.values(), key=lambda queue: (sort_key(0, queue.created_at, ""), queue.name)
        )
        queues = {record.name: QueueAttr(record.key, rank) for rank, record in enumerate(by_age)}
        is_tree = self.policy == Policy.CAPACITY_TREE
        for queue in queues.values():
            path = self.hierarchy.path(queue.key) if is_tree else [queue.key]
            queue.path = [queues[key.name] for key in reversed(path)]
        return queues

    def set_queues(self, records: Mapping[QueueKey, QueueRecord]) -> None:
        """Take the specs and states of all queues from these records. The tree stays as it is."""
        self.records = records
        is_enforced = self.policy != Policy.NEITHER
        self._paused = {key for key, record in records.items() if specs.shows_saved_quota(record)}
        self._bounds = {
            key: {bounds.resource: bounds for bounds in record.bounds}
            for key, record in records.items()
        }
        for queue in self.queues.values():
            record = records[queue.key]
            queue.priority = int(record.policies.get("priority", 0))
            queue.weight = max(1, record.weight or 1)
            ignores_state = not (is_enforced and self.heeds_closing)
            queue.is_open = record.reported.state == "Open" or ignores_state
            queue.is_reclaimable = specs.is_reclaimable(record)
            queue.allocatable = queue.real_capability
            queue.paused_resources = queue.deserved_resources = frozenset()
        listed = (resource for by_resource in self._bounds.values() for resource in by_resource)
        for resource in sorted({"cpu", "memory", *self.total, *listed}):
            self._compute_quotas(resource)

    def _compute_quotas(self, resource: str) -> None:
        """Set the nodes' total, and each queue's real capability, guarantee and deserved."""
        total = quota.nodes_total(self.setup, resource, resource in self._resources_in_use)
        total = ENDLESS if total is None else total
        self.total[resource] = to_volcano_units(resource, total)
        unlisted = ResourceBounds(resource)
        bounds = {key: listed.get(resource, unlisted) for key, listed in self._bounds.items()}
        # With the plugin unknown, a queue can get as much as either plugin would let it.
        policies = [self.setup.policy] if self.setup.policy else CAPACITY
        capabilities = [
            quota.real_capabilities(self.hierarchy, bounds, self._paused, total, policy)
            for policy in policies
        ]
        for queue in self.queues.values():
            key, spec = queue.key, bounds[queue.key]
            if_cut_off = ENDLESS if spec.capability is None else spec.capability
            capability = max([by_queue.get(key, if_cut_off) for by_queue in capabilities])
            queue.real_capability[resource] = to_volcano_units(resource, capability)
            queue.guarantee[resource] = queue.deserved[resource] = 0
            if self.policy == Policy.NEITHER:
                continue
            if specs.is_capped_by_pause(self.records[key], resource):
                queue.paused_resources |= {resource}
            if key in self._paused or (spec.deserved is None and not spec.guarantee):
                continue
            deserved = spec.deserved or spec.guarantee
            if self.policy == Policy.CAPACITY_FLAT:
                deserved = min(deserved, capability)
            queue.guarantee[resource] = to_volcano_units(resource, spec.guarantee)
            queue.deserved[resource] = to_volcano_units(resource, max(deserved, spec.guarantee))
            if spec.deserved or spec.guarantee or resource not in specs.ALWAYS_LISTED:
                queue.deserved_resources |= {resource}

    def _count_workloads(self, cluster_state: ClusterState) -> None:
        """Add up what each queue holds. Its status may lag, or lack `allocated` before v1.7."""
        held = {name: zero_resources() for name in self.queues}
        for group in cluster_state.workloads:
            if queue := self.queue_of(group):
                queue.pod_groups += group.size
                if group.state != WorkloadState.PENDING:
                    gang, jobs = self.gang_of(group), _counted_part(group) * group.size
                    self._count_min_resources(queue, gang, group.state, jobs)
                    if group.state == WorkloadState.ADMITTED:
                        add(held[queue.key.name], multiply(gang.minimum, jobs))
        in_subtree: dict[QueueKey, Resources] = {}
        for key in reversed(self.hierarchy.top_down):
            children, allocated = self.hierarchy.children[key], held[key.name].copy()
            for child in children:
                add(allocated, in_subtree[child].items())
            for allocation in self.records[key].reported.allocated or ():
                if allocation.amount and (resource := allocation.resource) != PODS:
                    reported = to_volcano_units(resource, allocation.amount)
                    allocated[resource] = max(reported, 0 if children else allocated[resource])
            in_subtree[key] = allocated
            counts_subtree = self.policy == Policy.CAPACITY_TREE or not children
            self.queues[key.name].allocated = allocated if counts_subtree else held[key.name]
        for key in quota.top_queues(self.hierarchy) or self.hierarchy.roots:
            add(self.used, in_subtree[key].items())

    def _count_min_resources(
        self, queue: QueueAttr, gang: GangSpec, state: str, jobs: float
    ) -> None:
        """Count the `minResources` of that many jobs for the enqueue action."""
        if state == WorkloadState.RESERVED:
            totals = [self.inqueue, *(ancestor.inqueue for ancestor in queue.path)]
        elif state == WorkloadState.ADMITTED:
            totals = [ancestor.inelastic for ancestor in queue.path]
        else:
            return
        amounts = multiply(gang.min_resources or (), jobs)
        for total in totals:
            add(total, amounts)

    def queue_of(self, group: WorkloadGroup) -> QueueAttr | None:
        """Return the queue of these workloads, if the scheduler sees them through a PodGroup."""
        is_seen = group.scheduling_status.gang is not None and group.state in COUNTED_STATES
        return self.queues.get(group.cluster_queue) if is_seen else None

    def gang_of(self, group: WorkloadGroup) -> GangSpec:
        """Return one object for all groups that request the same."""
        if id(group) not in self._group_gangs:
            _, min_member = group.scheduling_status.gang or (0, 0)
            if (key := json.encode((group.resources, min_member))) not in self._gangs:
                self._gangs[key] = self._new_gang(group.resources, min_member)
            self._group_gangs[id(group)] = group, self._gangs[key]
        return self._group_gangs[id(group)][1]

    def _new_gang(self, resources: WorkloadResources, min_member: int) -> GangSpec:
        gang = GangSpec(
            self._requests(resources.minimum or {}),
            None
            if resources.enqueue_amounts is None
            else self._requests(resources.enqueue_amounts),
            resources.knows_requests,
        )
        if self.has_nodes:
            without_min_member = [PodSet("minimum", 1, resources.minimum or {})]
            pod_sets = resources.pod_sets if resources.pods else without_min_member
            counts = {self._task_spec(pod_set): pod_set.count for pod_set in pod_sets}
            sized = [task for task in counts if task.requests or not resources.knows_requests]
            # Volcano takes the first pod of each task, then the second, and so on.
            turns = zip_longest(*(repeat(task, counts[task]) for task in sized))
            gang.tasks = tuple(islice(filter(None, chain.from_iterable(turns)), MAX_PODS))
            best_effort_pods = sum(counts.values()) - sum(counts[task] for task in sized)
            gang.min_available = max(0, min(max(1, min_member) - best_effort_pods, len(gang.tasks)))
        return gang

    def _requests(self, amounts: Mapping[str, Decimal]) -> Requests:
        """Convert amounts, devices first. Volcano rounds each up to a whole unit."""
        names = sorted(
            (name for name in amounts if amounts[name] and name != PODS), key=devices_first
        )
        for name in names:
            if name not in self.total:
                self._compute_quotas(name)
        return tuple((name, float(ceil(to_volcano_units(name, amounts[name])))) for name in names)

    def _task_spec(self, pod_set: PodSet) -> TaskSpec:
        amounts = pod_set.per_pod_requests
        # Rounding down keeps the pods within their sum, where a PodGroup gives only that.
        requests = tuple(
            (name, total // pod_set.count or 1.0)
            for name, total in self._requests(pod_set.requests if pod_set.count else {})
        )
        on_nodes = [request for request in requests if self.total[request[0]] < inf]
        return TaskSpec(
            amounts | {PODS: Decimal(1)},
            requests,
            (*on_nodes, (PODS, to_volcano_units(PODS, Decimal(1)))),
            self.nodes.selected_by(pod_set.placement),
        )

    def job_like(self, group: WorkloadGroup) -> JobInfo:
        """Return a job that stands for any of these workloads. The snapshot does not hold it."""
        queue = self.queues[group.cluster_queue]
        return JobInfo(queue, self.gang_of(group), group.state, _counted_part(group))

    def add_job(self, workload: WorkloadInfo) -> JobInfo:
        """Hold a job whose workload is already in the sums of its queue."""
        group, status = workload.group, workload.group.scheduling_status
        job = self.jobs[workload.uid] = self.job_like(group)
        job.uid, job.priority = workload.uid, workload.priority
        job.age = time_and_name_part(workload.sort_key or sort_key(0, workload.created_at, ""))
        job.is_critical = group.namespace == "kube-system" or job.priority >= _CRITICAL_PRIORITY
        job.may_enqueue = not status.hold
        if status.hint in (MessageHint.NO_NODE, MessageHint.FEW_PODS):
            job.may_allocate = job.may_evict = False
        elif not status.hint:  # The scheduler has seen no pod of it.
            known = self.setup.priorities
            if known and status.subject:
                job.lacks_priority_class = status.subject not in known.by_class
            job.may_create_pods = not (
                job.lacks_priority_class or job.state == WorkloadState.RESERVED
            )
        job.queue.waiting[job] = None
        self.set_has_pods(job, job.may_create_pods and not awaits_pods(group))
        return job

    def submit(self, workload: WorkloadInfo) -> JobInfo:
        """Hold a Pending job that was not in the stored state."""
        job = self.add_job(workload)
        job.queue.pod_groups += 1
        return job

    def remove_job(self, job: JobInfo) -> None:
        for number in list(job.placed):
            self.unassign(TaskInfo(job, number))
        self.set_state(job, WorkloadState.FINISHED)
        self.set_has_pods(job, False)
        job.queue.pod_groups -= 1
        job.queue.waiting.pop(job, None)
        del self.jobs[job.uid]

    def set_state(self, job: JobInfo, state: str) -> None:
        self._count_min_resources(job.queue, job.gang, job.state, -job.counted_part)
        job.state, job.counted_part = state, 1
        if state == WorkloadState.ADMITTED and not job.is_ready:
            job.counted_part = len(job.placed) / job.gang.min_available
        self._count_min_resources(job.queue, job.gang, state, job.counted_part)

    def set_has_pods(self, job: JobInfo, has_pods: bool) -> None:
        if has_pods != job.has_pods:
            job.has_pods = has_pods
            add(job.queue.request, job.gang.total_requests, 1 if has_pods else -1)

    def assign(self, task: TaskInfo, node: int) -> None:
        job, spec = task.job, task.spec
        job.placed[task.number] = node
        self.nodes.add_task(node, task, spec)
        self._count_task(job, spec, 1)

    def unassign(self, task: TaskInfo) -> int:
        """Take a pod off its node, and return that node."""
        job, spec = task.job, task.spec
        node = job.placed.pop(task.number)
        self.nodes.remove_task(node, task, spec)
        self._count_task(job, spec, -1)
        return node

    def _count_task(self, job: JobInfo, spec: TaskSpec, sign: int) -> None:
        for resource, amount in spec.requests:
            change = amount * sign
            job.allocated[resource] += change
            self.used[resource] += change
            for queue in job.queue.path:
                queue.allocated[resource] += change

    def find_node(self, task: TaskSpec) -> int | None:
        """Choose a node for a pod. The sum over all nodes also counts pods that no job explains."""
        return self.nodes.choose(task) if fits(task.requests, self.used, self.total) else None

    def update_shares(self) -> None:
        """Work out what each queue deserves and has of it, as the plugins do in every cycle."""
        if self.policy == Policy.PROPORTION:
            _share_by_weight(
                [queue for queue in self.queues.values() if queue.pod_groups], self.total
            )
        for queue in self.queues.values():
            self.update_share(queue)

    def update_allocatable(self, job: JobInfo) -> None:
        """Under proportion, update as much as is needed to tell whether the job's queue allows it.

        A queue deserves at least its part by weight. If nothing is scarce, it gets all it asks."""
        queue, needs = job.queue, job.gang.minimum
        active = [other for other in self.queues.values() if other.pod_groups]
        part = queue.weight / sum(other.weight for other in active)
        if all(
            queue.allocated[name] + amount <= self.total[name] * part
            or sum(other.request[name] + other.guarantee[name] for other in active)
            < self.total[name]
            for name, amount in needs
        ):
            queue.allocatable = queue.real_capability
        else:
            _share_by_weight(active, self.total)

    def update_share(self, queue: QueueAttr) -> None:
        parts = [
            queue.allocated[resource] / deserved
            for resource, deserved in queue.deserved.items()
            if deserved >= MIN_RESOURCE
        ]
        queue.share = max(parts, default=1 if self.policy in CAPACITY else 0)

    def queue_order(self, queue: QueueAttr) -> tuple[float, ...]:
        """Return a sort key. In a tree, the two queues at which two paths part are compared."""
        order: list[float] = [-queue.priority]
        for ancestor in queue.path:
            order += ancestor.share, not any(ancestor.deserved.values()), ancestor.age_rank
        return tuple(order)

    def job_order(self, job: JobInfo) -> tuple[int, bool, float, str]:
        """Return a sort key that follows the priority, gang and drf plugins, and then age."""
        priority = 0 if self.configuration["priority"] == "off" else job.priority
        share = self.dominant_share(job.allocated) if job.placed and "drf" in self.plugins else 0
        return -priority, job.is_ready, share, job.age

    def dominant_share(self, amounts: Resources) -> float:
        total = self.total
        return max((amounts[name] / total[name] for name in amounts if total[name]), default=0)


def awaits_pods(group: WorkloadGroup) -> bool:
    """Tell whether these are Pending vcjobs, whose pods are created only once they are Inqueue."""
    is_vcjob = group.resources.knows_requests and not group.resources.is_minimum
    return is_vcjob and group.state == WorkloadState.PENDING and not group.scheduling_status.hint


def _counted_part(group: WorkloadGroup) -> float:
    placed, needed = group.scheduling_status.gang or (0, 0)
    return placed / needed if needed and group.state == WorkloadState.ADMITTED else 1


def likely_policy(cluster_state: ClusterState) -> str:
    """Return the plugin, or guess it. Only capacity reads `deserved` or a parent's capability."""
    if cluster_state.setup.policy:
        return cluster_state.setup.policy
    for queue in cluster_state.queues.values():
        for bounds in queue.bounds:
            if bounds.deserved or (queue.level == Level.COHORT and bounds.capability is not None):
                return Policy.CAPACITY_TREE
    return Policy.PROPORTION


def _share_by_weight(queues: list[QueueAttr], total: Resources) -> None:
    """Set `deserved` as the proportion plugin does.

    What a queue cannot use is shared again, round by round, among the queues that want more."""
    ceilings = {}
    for queue in queues:
        queue.allocatable = queue.deserved = dict.fromkeys(total, 0.0)
        ceilings[queue] = {
            resource: 0
            if resource in queue.paused_resources
            else min(most, queue.request[resource])
            for resource, most in queue.real_capability.items()
        }
    remaining = total
    for _ in range(_MAX_ROUNDS):
        total_weight = sum(queue.weight for queue in queues)
        given, unmet = dict.fromkeys(total, 0.0), []
        for queue in queues:
            deserved, part, has_grown = queue.deserved, queue.weight / total_weight, False
            for resource, ceiling in ceilings[queue].items():
                old = deserved[resource]
                new = max(queue.guarantee[resource], min(old + remaining[resource] * part, ceiling))
                if new != old:
                    deserved[resource], has_grown = new, True
                    given[resource] += new - old
            if has_grown and exceeds(queue.request, deserved):
                unmet.append(queue)
        left = {name: max(0, amount - given[name]) for name, amount in remaining.items()}
        is_stuck = left == remaining and inf not in left.values()
        if not unmet or max(left.values()) < MIN_RESOURCE or is_stuck:
            return
        queues, remaining = unmet, left
