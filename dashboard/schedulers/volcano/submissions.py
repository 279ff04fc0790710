"""Works out what Volcano would make of a job that has not been submitted."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from dashboard.domain import workloads
from dashboard.domain.forecasts import ProposedChange, WorkloadInfo
from dashboard.domain.pending_queues import new_workload_key
from dashboard.domain.quantity import add_into
from dashboard.domain.queues import QueueKey
from dashboard.domain.workloads import WorkloadGroup, WorkloadResources, WorkloadState
from dashboard.schedulers.cluster_state import ClusterState
from dashboard.schedulers.submissions import Submission
from dashboard.schedulers.volcano import placement, simulate
from dashboard.schedulers.volcano.admission import AdmissionAttempt, Session
from dashboard.schedulers.volcano.configuration import Policy
from dashboard.schedulers.volcano.model import GangSpec
from dashboard.schedulers.volcano.parsing.messages import MessageHint
from dashboard.schedulers.volcano.parsing.workloads import WAITING_RANKS
from dashboard.schedulers.volcano.snapshot import MAX_PODS, Snapshot


def priority_classes(cluster_state: ClusterState) -> dict[str, int]:
    known = cluster_state.setup.priorities
    return {"": known.default} | known.by_class if known else {"": 0}


def workload_for(job: Submission, queue: QueueKey, parent: str, priority: int) -> WorkloadGroup:
    """Describe an unsubmitted job as a Pending workload, whose minimum is its first pods."""
    pods = sum(pod_set.count for pod_set in job.pod_sets)
    pods_left = min_member = min(pods, job.min_pods or pods)
    minimum: dict[str, Decimal] = {}
    for pod_set in job.pod_sets:
        if pod_set.count:
            count = min(pods_left, pod_set.count)
            pods_left -= count
            requests = pod_set.requests.items()
            add_into(minimum, {name: total * count / pod_set.count for name, total in requests})
    resources = WorkloadResources(
        job.pod_sets, knows_held=False, minimum=minimum, enqueue_minimum=job.enqueue_minimum
    )
    status = workloads.SchedulingStatus(message_hint=MessageHint.UNSUBMITTED, gang=(0, min_member))
    state = WorkloadState.PENDING
    key = new_workload_key(priority, WAITING_RANKS[state])
    return WorkloadGroup("", "", queue.name, state, resources, 1, status, sort_key=key)


class NewJobOutcome(NamedTuple):
    starts: bool
    preempts: bool = False
    hint: str = ""  # What allocate would write in its PodGroup's message, if it waits.
    guesses_differ: bool = False
    pods_left_out: int = 0  # If it starts, this many of its pods find no room.
    awaits_terminating: bool = False  # It takes room on a node that has terminating pods.


class NewJobTrials:
    """Tries a new job, which passes enqueue, on the snapshots that previews use.

    The fit check tries the same job in many queues, so it keeps those snapshots while it can."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._cluster_state = cluster_state
        self._snapshots: list[Snapshot] = []
        self._holders: Sequence[WorkloadInfo] = ()
        # What the nodes say of a gang is the same in every queue that lets it have them.
        self._on_nodes: dict[GangSpec, AdmissionAttempt] = {}

    def run(self, workload: WorkloadInfo, holders: Sequence[WorkloadInfo]) -> NewJobOutcome:
        """Run the cycles of a preview, and choose among the guesses as a preview does."""
        self._holders = holders
        self._snapshots, uid = self._guess(workload, holders), workload.uid
        runs = []
        for snapshot in self._snapshots:
            snapshot.submit(workload)
            runs.append(simulate.run_cycles(self._cluster_state, snapshot, ProposedChange()))
        run = simulate.most_typical(runs)
        starts, hint = run.starts.get(uid) == WorkloadState.ADMITTED, ""
        if not starts:
            session = Session(run.snapshot, whole_gangs=True)
            hint = session.try_admit(run.snapshot.jobs[uid], "allocate").hint
        job = run.snapshot.jobs[uid]
        left_out = len(job.gang.tasks) - len(job.placed)
        if left_out and len(job.gang.tasks) == MAX_PODS:  # Its further pods were not even tried.
            left_out = workload.group.resources.pods - len(job.placed)
        awaits_terminating = run.snapshot.nodes.has_releasing(job.placed.values())
        for snapshot in self._snapshots:
            snapshot.remove_job(snapshot.jobs[uid])
        if any(other.evicts or other.starts.keys() - {uid} for other in runs):
            self._snapshots = []  # Other jobs have moved, so the snapshots cannot be used again.
        guesses_differ = any(other.outcome != run.outcome for other in runs)
        preempts = bool(run.evicts)
        return NewJobOutcome(starts, preempts, hint, guesses_differ, left_out, awaits_terminating)

    def allocate(self, workload: WorkloadInfo) -> NewJobOutcome:
        """Ask only allocate, which is quick and tells whether the job starts without evicting."""
        self._snapshots = self._snapshots or self._guess(
            workload, self._holders or self._stand_ins()
        )
        attempts = [self._try_allocate(snapshot, workload) for snapshot in self._snapshots]
        hints = [attempt.hint for attempt in attempts if attempt.is_refused]
        starts, guesses_differ = 2 * len(hints) < len(attempts), 0 < len(hints) < len(attempts)
        return NewJobOutcome(starts, False, hints[0] if hints else "", guesses_differ)

    def _try_allocate(self, snapshot: Snapshot, workload: WorkloadInfo) -> AdmissionAttempt:
        """Add the new job to the snapshot, ask allocate about it, and remove it again."""
        job, session = snapshot.submit(workload), Session(snapshot, whole_gangs=True)
        snapshot.set_has_pods(job, True)
        if snapshot.policy == Policy.PROPORTION:
            snapshot.update_allocatable(job)
        if not (attempt := session.try_admit(job, "allocate", sums_only=True)).is_refused:
            attempt = self._on_nodes.get(job.gang) or session.try_admit(job, "allocate")
            if attempt.hint != MessageHint.NOT_TRIED:
                self._on_nodes[job.gang] = attempt
        snapshot.remove_job(job)
        return attempt

    def _guess(self, workload: WorkloadInfo, holders: Sequence[WorkloadInfo]) -> list[Snapshot]:
        pods = workload.group.resources.pods + 1
        guesses = placement.likely_placements(self._cluster_state, holders, pods)
        return [guess.snapshot for guess in guesses]

    def _stand_ins(self) -> list[WorkloadInfo]:
        """Make a placeholder for each workload that holds quota, so as to fill the nodes."""
        return [
            WorkloadInfo(f"{index}/{number}", group, "", 0, None, None, None, False)
            for index, group in enumerate(self._cluster_state.workloads)
            if group.state in workloads.HOLDING_STATES
            for number in range(group.size)
        ]
