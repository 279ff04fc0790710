"""What comes of a change under one guess at the pods' nodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from dashboard.domain.forecasts import ProposedChange
from dashboard.domain.quantity import add_into
from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import WorkloadState
from dashboard.schedulers.volcano.simulation.cluster import Cluster
from dashboard.schedulers.volcano.simulation.cycles import come_to_rest
from dashboard.schedulers.volcano.simulation.entities import Pod
from dashboard.schedulers.volcano.simulation.pod_placement import lacks_class
from dashboard.schedulers.volcano.simulation.shares import set_quotas


@dataclass(frozen=True)
class Outcome:
    starts: list[str]
    evicts: list[str]
    states: Mapping[str, str]  # Of the jobs whose state has changed.
    gains: Mapping[QueueKey, Mapping[str, Decimal]]  # In allocation, with those of descendants.
    is_cut_short: bool = False

    @property
    def events(self) -> set[str]:
        return {*self.starts, *self.evicts}


NOTHING = Outcome([], [], {}, {})


def play(cluster: Cluster, proposed_change: ProposedChange) -> Outcome:
    scene = cluster.scene
    set_quotas(scene, cluster.queues, {**scene.cluster_state.queues, **proposed_change.queues})
    mended = {
        each.uid
        for each in scene.work
        if each.uid in proposed_change.priorities and lacks_class(scene, each)
    }
    for job in cluster.jobs:
        job.priority = proposed_change.priorities.get(job.uid, job.priority)
        if job.uid in mended:
            job.may_have_pods, job.has_pods = True, job.state == WorkloadState.RESERVED
    before = {job: (job.state, tuple(job.placed)) for job in cluster.jobs}
    moved, struck = come_to_rest(cluster)

    pods: defaultdict[QueueKey, Counter[Pod]] = defaultdict(Counter)
    for job in {*moved, *struck}:
        own = pods[job.queue.key]
        for sign, indexes in (1, job.placed), (-1, before[job][1]):
            for index in indexes:
                own[job.shape.pods[index]] += sign
    gains: defaultdict[QueueKey, dict[str, Decimal]] = defaultdict(dict)
    for key, counts in pods.items():
        gained: dict[str, Decimal] = {}
        for pod, count in counts.items():
            add_into(gained, {name: each * count for name, each in pod.amounts.items()})
        for step in scene.hierarchy.path(key):
            add_into(gains[step], gained)
    states = {job.uid: job.state for job in (*moved, *struck) if job.state != before[job][0]}
    ran = {job for job, (state, _) in before.items() if state == WorkloadState.ADMITTED}
    return Outcome(
        starts=[
            job.uid
            for job in moved
            if job not in ran
            and states.get(job.uid, WorkloadState.PENDING) != WorkloadState.PENDING
        ],
        evicts=[job.uid for job in struck if job in ran],
        states=states,
        gains=gains,
        is_cut_short=cluster.is_cut_short,
    )
