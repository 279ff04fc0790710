"""Loads jobs into a snapshot with the pods that they really have, on the nodes where those run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from operator import attrgetter

from msgspec import json, structs

from dashboard.domain.forecasts import WorkloadInfo
from dashboard.domain.nodes import PodRecord
from dashboard.domain.placement import Placement
from dashboard.domain.workloads import PodSet, WorkloadGroup, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.volcano.model import (
    GangSpec,
    JobInfo,
    PodTraits,
    QueueAttr,
    Resources,
    TaskInfo,
    TaskSpec,
)
from dashboard.schedulers.volcano.pod_placements import has_templates, tolerating
from dashboard.schedulers.volcano.snapshot import MAX_PODS, Snapshot


class RealPods:
    """Reads the pods once, and loads them into any number of snapshots."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._nodes = cluster_state.nodes
        self._by_job: defaultdict[str, list[PodRecord]] = defaultdict(list)
        self.count = 0
        for pod in self._nodes.pods():
            self._by_job[pod.workload_uid].append(pod)
            self.count += 1

    def load(self, snapshot: Snapshot, workloads: Sequence[WorkloadInfo]) -> None:
        """Add the jobs, which must have a queue, and count their queues' usage from their pods.

        All other pods only take room. Terminating ones do not, since Volcano plans without them."""
        loader = _PodLoader(snapshot)
        for pods in self._by_job.values():
            for pod in pods:
                if pod.is_terminating:
                    loader.release(pod)
        bound: dict[TaskInfo, int] = {}
        incomplete: set[QueueAttr] = set()
        for workload in sorted(workloads, key=attrgetter("uid")):
            job, pods = snapshot.add_job(workload), self._by_job.get(workload.uid, [])
            hosts = [self._nodes.by_name.get(name) for name in {pod.node for pod in pods} - {""}]
            if job.state == WorkloadState.ADMITTED and (not pods or None in hosts):
                incomplete.add(job.queue)
            bound |= loader.give_pods(job, workload.group, pods)
        for task, node in bound.items():
            snapshot.nodes.take_off(node, task.spec)
        _clear_usage(snapshot, bound, incomplete)
        for task, node in bound.items():
            snapshot.assign(task, node)


class _PodLoader:
    """Turns pods into the tasks of one snapshot. Pods and jobs that are alike share their specs."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._nodes = snapshot, snapshot.nodes
        self._specs: dict[bytes, TaskSpec] = {}
        self._gangs: dict[tuple[GangSpec, tuple[TaskSpec, ...], int], GangSpec] = {}

    def release(self, pod: PodRecord) -> None:
        if (node := self._nodes.numbers.get(pod.node)) is not None:
            self._nodes.take_off(node, self._spec(pod, Placement()))
            self._nodes.releasing |= 1 << node

    def give_pods(
        self, job: JobInfo, group: WorkloadGroup, pods: Sequence[PodRecord]
    ) -> dict[TaskInfo, int]:
        """Make these pods the job's tasks, and return the node of each that is bound."""
        numbers = self._nodes.numbers
        # A vcjob's controller creates a terminating pod again under its name.
        pods = [
            structs.replace(pod, node="", created_at=None) if pod.is_terminating else pod
            for pod in pods
            if has_templates(group) or not pod.is_terminating
        ]
        pods = [pod for pod in pods if not pod.node or pod.node in numbers]
        _, min_member = group.scheduling_status.gang or (0, 0)
        has_started = job.state == WorkloadState.ADMITTED or any(pod.node for pod in pods)
        if not has_started and len(pods) < max(1, min_member):
            return {}  # Its pods are yet to be created, so it keeps the tasks that it declares.
        placements = self._placements(group, pods)
        sized = [(pod, self._spec(pod, placements[pod.pod_set])) for pod in pods]
        sized = [(pod, spec) for pod, spec in sized if spec.requests]
        sized.sort(key=lambda task: (not task[0].node, _traits(task[0]).order))
        bound = {
            TaskInfo(job, number): numbers[pod.node]
            for number, (pod, _) in enumerate(sized)
            if pod.node
        }
        tasks = tuple(spec for _, spec in sized[: max(MAX_PODS, len(bound))])
        needed = max(0, min(max(1, min_member) - (len(pods) - len(sized)), len(tasks)))
        if (key := (job.gang, tasks, needed)) not in self._gangs:
            gang = replace(job.gang, tasks=tasks, min_available=needed, knows_requests=True)
            self._gangs[key] = gang
        self._snapshot.set_has_pods(job, False)
        job.gang, job.may_create_pods = self._gangs[key], True
        job.pods = {number: _traits(pod) for number, (pod, _) in enumerate(sized)}
        self._snapshot.set_has_pods(job, True)
        return bound

    def _placements(self, group: WorkloadGroup, pods: Sequence[PodRecord]) -> dict[str, Placement]:
        """Return a placement for each task's name. Its pods tolerate the nodes that they run on."""
        templates = {pod_set.name: pod_set for pod_set in group.resources.pod_sets}
        by_task, placements = defaultdict(list), {}
        for pod in pods:
            by_task[pod.pod_set].append(pod)
        for name, alike in by_task.items():
            template = templates.get(name) or next(iter(templates.values()), None)
            if not (template and has_templates(group)):
                requests = {key: amount for pod in alike for key, amount in pod.requests.items()}
                template = PodSet(name, 1, requests)
            placement = self._nodes.placements.of(group, template)
            hosts = (
                self._nodes.records[self._nodes.numbers[pod.node]] for pod in alike if pod.node
            )
            placements[name] = tolerating(placement, hosts)
        return placements

    def _spec(self, pod: PodRecord, placement: Placement) -> TaskSpec:
        if (key := json.encode((pod.requests, placement))) not in self._specs:
            self._specs[key] = self._snapshot.task_spec(PodSet("", 1, pod.requests), placement)
        return self._specs[key]


def _traits(pod: PodRecord) -> PodTraits:
    index = pod.name.rpartition("-")[2]
    return PodTraits(
        pod.priority,
        int(index) if index.isascii() and index.isdigit() else 0,
        pod.created_at.timestamp() if pod.created_at else inf,
        pod.is_preemptable,
        is_starting=bool(pod.node) and pod.phase != "Running",
    )


def _clear_usage(
    snapshot: Snapshot, bound: dict[TaskInfo, int], incomplete: set[QueueAttr]
) -> None:
    """Take the bound pods out of all sums, since assigning them adds them again.

    A queue in `incomplete` runs a job whose pods were not read, and keeps the rest of its usage."""
    counted: defaultdict[QueueAttr, Resources] = defaultdict(Resources)
    for (queue, spec), count in Counter((task.job.queue, task.spec) for task in bound).items():
        counted[queue].add(spec.requests, count)
    unexplained = {
        queue: [
            (name, max(0, held - counted[queue][name])) for name, held in queue.allocated.items()
        ]
        for queue in incomplete
    }
    for queue in snapshot.queues.values():
        queue.allocated = Resources()
    snapshot.used, in_queues = Resources(snapshot.nodes.requested), Resources()
    for queue, rest in unexplained.items():
        for total in (in_queues, queue.request, *(ancestor.allocated for ancestor in queue.path)):
            total.add(rest)
    # The nodes' usage may lack the rest too, as where a dump has the pods of one namespace.
    for name, amount in in_queues.items():
        snapshot.used[name] = max(snapshot.used[name], amount)
